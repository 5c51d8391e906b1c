"""GPU budgets and scale to zero, judged by the Pods that really exist."""

from tests.kube.objects import api_proxy, policy_for, replicas_of
from tests.stack import deployment, wait_for
from tests.stack.faults import Fault
from tests.stack.planner import ForkedPlanner
from tests.stack.serving import AGGREGATED, Serving, policy


def test_growth_waits_for_a_shrink_that_fails_and_then_for_its_pod_to_go(cluster, namespace, prometheus, kubelet):
    cluster.apply(deployment("llama-prefill", 4), deployment("llama-decode", 4), namespace=namespace)
    document = policy(namespace, gpuBudget={"max": 8})
    document["spec"]["components"]["prefill"]["maxReplicas"] = 3
    document["spec"]["components"]["decode"]["minReplicas"] = 5
    kubelet.drain_s = 2

    def replicas():
        return tuple(replicas_of(cluster, namespace, f"llama-{role}") for role in ("prefill", "decode"))

    with api_proxy(cluster) as api:
        api.only, api.fault = lambda request: request.path.endswith("prefill/scale"), Fault.UNAVAILABLE
        with ForkedPlanner(api.kubeconfig, prometheus.url, policies=[document], interval="200ms") as planner:
            planner.wait_for_log("WriteFailed")
            planner.wait_cycles(3)
            assert replicas() == (4, 4)
            api.fault = None
            wait_for(lambda: replicas() == (3, 5), "the exchange")
            planner.wait_cycles(2)
    assert kubelet.most_pods == 8


def test_a_pool_counts_an_invalid_members_gpus_and_hands_on_what_is_freed(
    cluster, namespace, prometheus, kubelet, policy_crd
):
    def member(name, bounds, **spec):
        document = policy_for(namespace, name, name=name)
        document["spec"] |= {"gpuBudget": {"pool": "h100"}} | spec
        document["spec"]["components"]["aggregated"] |= bounds
        return document

    on_mars = [{"start": "08:00", "end": "09:00", "timeZone": "Mars", "minReplicas": {"aggregated": 1}}]
    cluster.apply(deployment("broken", 4), deployment("hungry", 1), namespace=namespace)
    cluster.apply(member("broken", {}, schedules=on_mars), member("hungry", {"minReplicas": 4}))
    kubelet.drain_s = 2
    options = f"--namespace={namespace}", "--gpu-pool=h100=6"
    with ForkedPlanner(cluster.kubeconfig, prometheus.url, *options, interval="200ms") as planner:
        wait_for(lambda: planner.gauge("pool_used_gpus") == 6, "the pool to fill")
        planner.wait_cycles(3)
        assert planner.fallback(policy="broken") == "InvalidPolicy"
        assert replicas_of(cluster, namespace, "hungry") == 2
        cluster.apply(member("broken", {"maxReplicas": 2}))
        wait_for(lambda: replicas_of(cluster, namespace, "hungry") == 4, "the freed GPUs to be handed on")
        planner.wait_cycles(2)
    assert kubelet.most_pods == 6


def test_prefill_and_decode_sleep_and_wake_together_and_stay_up_until_ready(cluster, namespace, prometheus, kubelet):
    with Serving(cluster, prometheus, namespace, rate_per_s=3) as serving:
        document = serving.policy(scaleToZero={"after": "3s"})
        with ForkedPlanner(cluster.kubeconfig, prometheus.url, policies=[document], interval="500ms") as planner:
            serving.wait_until_scraped()
            serving.rate_per_s = 0
            wait_for(lambda: serving.replicas() == (0, 0), "the model to sleep")
            planner.wait_for_fallback("")

            kubelet.startup_s, serving.rate_per_s = 3600, 3
            wait_for(lambda: min(serving.replicas()) >= 1, "the model to wake")
            serving.rate_per_s = 0
            for _ in range(20):  # well past `after` and the window of the last arrival
                planner.wait_cycles(1)
                assert min(serving.replicas()) >= 1


def test_plain_vllm_sleeps_by_a_schedule_with_no_fallback_and_wakes_when_it_ends(
    cluster, namespace, prometheus, kubelet, policy_crd
):
    with Serving(cluster, prometheus, namespace, engine="vllm", roles=AGGREGATED) as serving:
        always = {"start": "00:00", "end": "00:00", "sleep": True}
        serving.wait_until_scraped()
        cluster.apply(serving.policy(schedules=[always]))
        with ForkedPlanner(cluster.kubeconfig, prometheus.url, f"--namespace={namespace}", interval="500ms") as planner:
            wait_for(lambda: serving.replicas() == (0,), "the model to sleep")
            wait_for(lambda: not prometheus.value(f'count(up{{namespace="{namespace}"}})'), "its series to end")
            planner.wait_cycles(3)
            assert (serving.replicas(), planner.fallback()) == ((0,), "")
            cluster.apply(serving.policy(schedules=[{"date": "2099-01-01", "sleep": True}]))
            wait_for(lambda: serving.replicas() == (1,), "the model to wake")
