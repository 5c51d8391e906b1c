"""The whole loop on a real API server and Prometheus, when pods cannot come, drain or sleep. Nothing is scripted."""

import logging
import math

import pytest

from sla_planner.kube.workloads import observed
from sla_planner.records.explain import explain, find_records
from tests.kube.objects import gated, limit_pods, planner_events, policy_path, replicas_of
from tests.stack import deployment, wait_for
from tests.stack.serving import AGGREGATED, Serving

pytestmark = pytest.mark.usefixtures("policy_crd")


@pytest.fixture
def reported(cluster, namespace, caplog, events):
    """Wait for a reason to be in a true condition, an Event and the log. Gives the status, with conditions by type."""
    caplog.set_level(logging.INFO, "sla_planner")

    def status_with(kind, reason):
        status = cluster.request("GET", policy_path(namespace)).json().get("status", {})
        status |= {each["type"]: (each["status"], each["reason"]) for each in status.get("conditions", ())}
        return status.get(kind) == ("True", reason) and status

    def reported(kind, reason, words):
        status = wait_for(lambda: status_with(kind, reason), f"{kind} to be {reason}")
        assert words in events(reason)[0]["message"]
        assert words in next(each["message"] for each in status["conditions"] if each["type"] == kind)
        assert any(words in record.getMessage() for record in caplog.records if getattr(record, "reason", "") == reason)
        return status

    return reported


def test_a_quota_that_refuses_growth_is_named_and_only_its_two_pods_are_billed(
    cluster, namespace, prometheus, kubelet, in_process, reported
):
    limit_pods(cluster, namespace, 2)
    with Serving(cluster, prometheus, namespace, engine="vllm", roles=AGGREGATED, replicas=2, rate_per_s=40) as serving:
        cluster.apply(serving.policy({"costPerHour": 3}), namespace=namespace)
        with in_process(prometheus_url=prometheus.url, interval_s=0.5):
            status = reported("ScalingLimited", "PodsRefused", "exceeded quota: gpus")
        assert serving.replicas()[0] > 2
    assert (status["Ready"], status["PodsStalled"]) == (("False", "PodsRefused"), ("True", "PodsRefused"))
    assert (status["costPerHour"], status["components"]["aggregated"]["readyReplicas"]) == ("6.00", 2)


def test_the_dear_variant_takes_over_from_pods_at_a_gate_without_waiting_out_their_start_up(
    cluster, namespace, prometheus, kubelet, in_process, reported, monkeypatch
):
    monkeypatch.setattr(observed, "_GATE_S", 1)
    with Serving(cluster, prometheus, namespace, engine="vllm", roles=AGGREGATED, rate_per_s=40) as serving:
        variants = [
            {"name": name, "scaleTargetRef": {"name": target}, "costPerHour": price, "startupTime": "10m"}
            | {"minReplicas": 0, "maxReplicas": 8}
            for name, target, price in (("cheap", "llama-aggregated", 1), ("dear", "llama-dear", 4))
        ]
        serving.wait_until_scraped()
        # Kueue's webhook gates new pods only. A paused Deployment keeps its ReplicaSet, whose template can be edited.
        cluster.kubectl("rollout", "pause", "deployment/llama-aggregated", "-n", namespace)
        (replica_set,) = cluster.get("replicasets", namespace=namespace)["items"]
        path = f"/apis/apps/v1/namespaces/{namespace}/replicasets/{replica_set['metadata']['name']}"
        cluster.request("PATCH", path, json={"spec": gated(replica_set)["spec"]}).raise_for_status()
        cluster.apply(deployment("llama-dear", 0), namespace=namespace)
        cluster.apply(serving.policy(components={"aggregated": {"variants": variants}}), namespace=namespace)
        with in_process(prometheus_url=prometheus.url, interval_s=0.5):
            reported("PodsStalled", "SchedulingGated", "kueue.x-k8s.io/admission")
            wait_for(lambda: replicas_of(cluster, namespace, "llama-dear") > 1, "the dear variant to grow", 60)
            wait_for(lambda: "cheap cannot get its pods" in str(planner_events(cluster, namespace)), "the reason")


def test_a_vllm_that_would_cut_its_streams_is_reported_until_the_setting_is_raised(
    cluster, namespace, prometheus, kubelet, in_process, reported
):
    def serve(flags):
        cluster.apply(deployment("llama-aggregated", args=[f"vllm serve llama {flags}"]), namespace=namespace)

    with Serving(cluster, prometheus, namespace, engine="vllm", roles=AGGREGATED, rate_per_s=4) as serving:
        serve("")
        cluster.apply(serving.policy({"maxReplicas": 1}), namespace=namespace)
        with in_process(prometheus_url=prometheus.url, interval_s=0.5):
            assert reported("StreamsAtRisk", "StreamsCut", "--shutdown-timeout")["Ready"] == ("True", "Scale")
            serve("--shutdown-timeout 25")
            cluster.kubectl("wait", "slapolicy/llama", "--for=condition=StreamsAtRisk=False", "-n", namespace)


def test_scale_to_zero_on_plain_vllm_is_reported_before_the_model_is_ever_idle(
    cluster, namespace, prometheus, kubelet, in_process, reported, tmp_path
):
    record = tmp_path / "decisions.jsonl"
    with Serving(cluster, prometheus, namespace, engine="vllm", roles=AGGREGATED, rate_per_s=2) as serving:
        cluster.apply(serving.policy({"maxReplicas": 1}, scaleToZero={}), namespace=namespace)
        serving.wait_until_scraped()
        with in_process(prometheus_url=prometheus.url, interval_s=0.5, record=(record, 2**24)):
            reported("ScaleToZeroBlocked", "ArrivalsNotCounted", "Set frontend.selector or queries.arrivals")
    page = explain(*find_records(record, None, math.inf))
    assert "ArrivalsNotCounted: scaleToZero has no effect" in page
    assert "SignalMissing" not in page
