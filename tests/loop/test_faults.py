"""Faults put into one running planner. Its model is idle, so with sound evidence it would shrink at once."""

from types import SimpleNamespace

import pytest

from tests.kube.objects import LEAST_PERMISSIONS, api_proxy, deployment_path, grant, replicas_of, set_replicas
from tests.stack import Prometheus, deployment, wait_for
from tests.stack.faults import Fault, FaultProxy
from tests.stack.kubelet import Kubelet
from tests.stack.planner import ForkedPlanner
from tests.stack.serving import AGGREGATED, Serving

LLAMA, MISTRAL = "llama-aggregated", "mistral-aggregated"
CONSTANTS = {
    "sla_planner.kube.client.watch._WATCH_S": 2,
    "sla_planner.kube.client.watch._GRACE_S": 2.0,
    "sla_planner.kube.client.watch._LAST_RETRY_S": 0.5,
    "sla_planner.kube.workloads.observed._REVERTS_ALLOWED": 1000,  # each test sets the count back to get a write
}
BAD_PROMETHEUS = ("PrometheusUnreachable", "PrometheusBadReply")


@pytest.fixture(scope="module")
def running(cluster):
    namespace = cluster.new_namespace()
    grant(cluster, namespace, LEAST_PERMISSIONS)
    with (
        Prometheus() as prometheus,
        FaultProxy(prometheus.url) as metrics,
        api_proxy(cluster) as api,
        Kubelet(cluster, namespace, startup_s=3600) as kubelet,
        Serving(cluster, prometheus, namespace, "llama", "vllm", AGGREGATED) as llama,
        Serving(cluster, prometheus, namespace, "mistral", "vllm", AGGREGATED) as mistral,
    ):
        kubelet.startup_s = 0
        llama.wait_until_scraped()
        mistral.wait_until_scraped()
        kubelet.startup_s = 3600  # the pods that the tests add never serve, so no scrape of them is waited for
        kubeconfig = cluster.service_account_kubeconfig(namespace, "planner", server=api.url)
        policies = [model.policy(scaleDownDelay="1s") for model in (llama, mistral)]
        with ForkedPlanner(
            kubeconfig, metrics.url, "--prometheus-timeout=2s", policies=policies, interval="300ms", constants=CONSTANTS
        ) as planner:
            yield SimpleNamespace(
                planner=planner,
                api=api,
                metrics=metrics,
                namespace=namespace,
                replicas=lambda name=LLAMA: replicas_of(cluster, namespace, name),
                set_replicas=lambda count, name=LLAMA: set_replicas(cluster, namespace, name, count),
            )


@pytest.fixture
def stack(running):
    wait_for(lambda: running.replicas() == running.replicas(MISTRAL) == 1, "both models to be at their minimum")
    running.planner.wait_for_fallback("", policy="llama")
    yield running
    for proxy in (running.api, running.metrics):
        proxy.fault = proxy.only = proxy.intercept = None
    assert "Traceback" not in running.planner.output()


def is_write_to_llama(request):
    return request.path.endswith(f"{LLAMA}/scale")


def holds_and_then_recovers(stack, proxy, reasons):
    stack.planner.wait_for_fallback(*reasons, policy="llama")
    stack.set_replicas(3)
    stack.planner.wait_cycles(3)
    assert stack.replicas() == 3
    assert stack.planner.get("/healthz").ok
    assert stack.planner.gauge("errors_total", reason=stack.planner.fallback(policy="llama")) >= 3
    proxy.fault = None
    wait_for(lambda: stack.replicas() == 1, "the planner to act again")


@pytest.mark.parametrize("fault", Fault, ids=lambda fault: fault.value)
def test_replicas_hold_through_a_bad_prometheus(stack, fault):
    stack.metrics.fault = fault
    holds_and_then_recovers(stack, stack.metrics, ["ReplyTooLarge"] if fault is Fault.OVERSIZED else BAD_PROMETHEUS)


@pytest.mark.parametrize("fault", Fault, ids=lambda fault: fault.value)
def test_replicas_hold_through_a_bad_api_server(stack, fault):
    stack.api.fault = fault
    holds_and_then_recovers(stack, stack.api, ["KubernetesUnreachable"])


@pytest.mark.parametrize("fault", [Fault.HANG, Fault.HTML, Fault.TOO_MANY_REQUESTS], ids=lambda fault: fault.value)
def test_one_policys_failing_writes_are_counted_and_stop_no_other(stack, fault):
    def failures():
        return stack.planner.gauge("writes_total", policy="llama", result="failed")

    before = failures()
    stack.api.only, stack.api.fault = is_write_to_llama, fault
    stack.set_replicas(3)
    stack.set_replicas(3, MISTRAL)
    wait_for(lambda: failures() > before and stack.replicas(MISTRAL) == 1, "one write to fail and the other to land")
    assert stack.replicas() == 3
    stack.planner.wait_for_log("WriteFailed")


def test_a_write_that_meets_a_newer_count_is_refused(stack):
    counts_met = []

    def get_in_first(request):
        if is_write_to_llama(request):
            counts_met.append(stack.replicas())
            if len(counts_met) == 1:
                stack.set_replicas(6)

    stack.api.intercept = get_in_first
    stack.set_replicas(3)
    wait_for(lambda: len(counts_met) > 1, "a second write")
    assert counts_met[:2] == [3, 6]
    assert stack.planner.gauge("writes_total", policy="llama", result="conflict") >= 1


def test_permission_that_is_taken_away_is_named_and_scaling_resumes_with_it(cluster, stack):
    grant(cluster, stack.namespace, LEAST_PERMISSIONS | {"deployments/scale": "get"})
    stack.set_replicas(3)
    stack.planner.wait_for_log('cannot patch resource "deployments/scale"')
    assert stack.replicas() == 3
    grant(cluster, stack.namespace, {"pods": "list watch"})
    stack.planner.wait_for_fallback("PermissionDenied", policy="llama")
    grant(cluster, stack.namespace, LEAST_PERMISSIONS)
    wait_for(lambda: stack.replicas() == 1, "the planner to act again")


def test_a_deleted_target_is_named_and_stops_no_other_policy(cluster, stack):
    cluster.request("DELETE", deployment_path(stack.namespace, LLAMA))
    stack.planner.wait_for_fallback("TargetNotFound", policy="llama")
    stack.set_replicas(3, MISTRAL)
    wait_for(lambda: stack.replicas(MISTRAL) == 1, "the other policy to be served")
    cluster.apply(deployment(LLAMA, replicas=0), namespace=stack.namespace)
    wait_for(lambda: stack.replicas() == 1, "the new Deployment to be raised to its minimum")
