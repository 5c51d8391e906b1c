"""Edits that are refused, edits that leave a workload behind, and what a policy resource may reach."""

import json
from functools import partial

import pytest
from click.testing import CliRunner

from sla_planner.cli.checks import doctor
from tests.kube.objects import planner_events, policy_for, policy_path, replicas_of, set_replicas
from tests.stack import deployment, wait_for
from tests.stack.planner import ForkedPlanner, write_policies
from tests.stack.serving import AGGREGATED, Serving

MISSPELT = [{"start": "08:00", "end": "09:00", "timeZone": "Europe/Berln", "minReplicas": {"aggregated": 1}}]


@pytest.fixture
def start(cluster, namespace, prometheus, policy_crd):
    yield partial(ForkedPlanner, cluster.kubeconfig, prometheus.url, f"--namespace={namespace}", interval="200ms")
    cluster.request("DELETE", policy_path(namespace))


@pytest.fixture
def condition(condition):
    """These tests need only the message."""
    return lambda kind, reason: condition(kind, reason)["message"]


def at_least(namespace, fewest, annotations=None, **spec):
    document = policy_for(namespace)
    document["metadata"]["annotations"] = annotations or {}
    document["spec"] |= spec
    document["spec"]["components"]["aggregated"]["minReplicas"] = fewest
    return document


def test_a_misspelt_time_zone_in_an_overload_stops_neither_scaling_nor_counting(
    cluster, namespace, prometheus, kubelet, start, condition, events
):
    with Serving(cluster, prometheus, namespace, engine="vllm", roles=AGGREGATED, rate_per_s=60) as serving:
        cluster.apply(serving.policy({"maxReplicas": 2}))
        with start() as planner:
            condition("Ready", "Scale")
            cluster.apply(serving.policy({"maxReplicas": 5}, schedules=MISSPELT))
            assert "generation 1 is still followed: spec.schedules[0].timeZone" in condition("Ready", "InvalidPolicy")
            assert "Europe/Berln" in events("InvalidPolicy")[0]["message"]
            missed = planner.gauge("missed_requests_total") or 0
            wait_for(lambda: (planner.gauge("missed_requests_total") or 0) > missed, "more misses to be counted")
        set_replicas(cluster, namespace, "llama-aggregated", 1)
        with start() as restarted:
            wait_for(lambda: restarted.gauge("limited_by", reason="AtMaximum"), "the last valid maximum to hold")
            wait_for(lambda: serving.replicas() == (2,), "the last valid spec to be followed")
            wait_for(lambda: restarted.gauge("missed_requests_total"), "misses to be counted")
            assert restarted.gauge("note", reason="InvalidPolicy") == 1


def test_a_refused_policy_can_be_paused_and_mended_and_is_not_inherited(cluster, namespace, start, condition):
    cluster.apply(deployment("llama"), at_least(namespace, 2), namespace=namespace)
    with start() as planner:
        condition("Ready", "Scale")
        cluster.apply(at_least(namespace, 3, {"sla-planner.dev/paused": "true"}, gpuBudget={"pool": "none"}))
        assert "spec.gpuBudget.pool" in condition("Ready", "InvalidPolicy")
        assert (planner.gauge("paused"), planner.gauge("min_replicas")) == (1, 2)
        cluster.apply(at_least(namespace, 3, {"sla-planner.dev/pasued": "true"}))
        assert "did you mean" in condition("Ready", "InvalidPolicy")
        assert (planner.gauge("paused"), replicas_of(cluster, namespace)) == (1, 2)
        cluster.apply(at_least(namespace, 3))
        wait_for(lambda: replicas_of(cluster, namespace) == 3, "the mended policy to act")
        assert planner.gauge("note", reason="InvalidPolicy") is None

        cluster.request("DELETE", policy_path(namespace))
        cluster.apply(at_least(namespace, 4, schedules=MISSPELT))
        assert "still followed" not in condition("Ready", "InvalidPolicy")
        assert (planner.fallback(), replicas_of(cluster, namespace)) == ("InvalidPolicy", 3)


def test_a_file_is_followed_as_of_its_last_valid_version(cluster, namespace, start, events, tmp_path):
    cluster.apply(deployment("llama"), namespace=namespace)
    file = write_policies(tmp_path, [at_least(namespace, 2)])
    with start(f"--policy={file}") as planner:
        wait_for(lambda: replicas_of(cluster, namespace) == 2, "the first version to act")
        write_policies(tmp_path, [at_least(namespace, 3, schedules=MISSPELT)])
        assert "Europe/Berln" in events("InvalidPolicy")[0]["message"]
        file.unlink()
        planner.wait_for_log("cannot read the policy file")
        set_replicas(cluster, namespace, "llama", 1)
        wait_for(lambda: replicas_of(cluster, namespace) == 2, "the first version to act again")
        write_policies(tmp_path, [at_least(namespace, 3)])
        wait_for(lambda: replicas_of(cluster, namespace) == 3, "the mended file to act")
        wait_for(lambda: planner.gauge("note", reason="InvalidPolicy") is None, "the note to go")


def test_a_removed_variant_is_reported_across_restarts_until_it_is_scaled(cluster, namespace, start, condition, events):
    def with_variants(*names):
        document = policy_for(namespace)
        variants = [{"name": name, "scaleTargetRef": {"name": name}, "maxReplicas": 4} for name in names]
        document["spec"]["components"]["aggregated"] = {"variants": variants}
        return document

    cluster.apply(deployment("h100"), deployment("a100", 3), deployment("l4", 2), namespace=namespace)
    cluster.apply(with_variants("h100", "a100", "l4"))
    with start():
        condition("Ready", "Scale")
        cluster.apply(with_variants("h100", "l4"))
        assert "Deployment a100 left the policy with its count at 3" in events("ReplicasLeftBehind")[0]["message"]
        condition("ReplicasLeftBehind", "ReplicasLeftBehind")
    cluster.apply(with_variants("h100"))
    with start() as planner:
        told = condition("ReplicasLeftBehind", "ReplicasLeftBehind")
        assert ("a100" in told, "l4" in told, planner.gauge("note", reason="ReplicasLeftBehind")) == (True, True, 1)
        assert replicas_of(cluster, namespace, "a100") == 3
        set_replicas(cluster, namespace, "a100", 0)
        cluster.apply(with_variants("h100", "l4"))
        wait_for(
            lambda: "leftBehind" not in cluster.request("GET", policy_path(namespace)).json()["status"], "it to go"
        )
        assert planner.gauge("note", reason="ReplicasLeftBehind") is None


def test_a_model_that_sleeps_when_its_policy_is_deleted_is_reported(cluster, namespace, start, condition, events):
    cluster.apply(deployment("llama", 0), namespace=namespace)
    cluster.apply(at_least(namespace, 1, {"sla-planner.dev/paused": "true"}, scaleToZero={}))
    with start() as planner:
        condition("Ready", "Paused")
        cluster.request("DELETE", policy_path(namespace))
        told = events("ReplicasLeftBehind")[0]
        assert (told["type"], told["involvedObject"]["kind"]) == ("Warning", "Deployment")
        assert "no request will wake it" in told["message"]
        assert (planner.gauge("note", reason="ReplicasLeftBehind"), replicas_of(cluster, namespace)) == (1, 0)
        set_replicas(cluster, namespace, "llama", 1)
        wait_for(lambda: namespace not in planner.get("/metrics").text, "its gauge to go")


def test_another_namespace_s_series_reach_a_policy_only_where_that_is_allowed(
    cluster, namespace, prometheus, start, condition
):
    itself = prometheus.url.removeprefix("http://")
    prometheus.set_targets([(itself, {"namespace": "other", "customer": "acme"})], group=namespace)
    wait_for(lambda: prometheus.query('up{customer="acme"} == 1'), "the other namespace's series")
    cluster.apply(deployment("llama"), namespace=namespace)
    named, unnamed = (
        at_least(namespace, 1, queries={"arrivals": f"up{{{matcher}}} + 4241.625"})
        for matcher in ('namespace="other"', 'customer=~"a.*"')
    )
    cluster.apply(named)
    with start() as planner:
        assert "--allow-metrics" in condition("Ready", "InvalidPolicy")
        cluster.apply(unnamed)
        condition("Ready", "Scale")
        decision = planner.get(f"/decisions/{namespace}/llama").text
        assert "spec.queries.arrivals" in decision
        shown = planner.output(), cluster.get("slapolicy", "llama", namespace), planner_events(cluster, namespace)
        assert not any(word in decision + json.dumps(shown) for word in ("acme", "4242.625"))
    cluster.apply(named)
    where = "-n", namespace, f"--kubeconfig={cluster.kubeconfig}", f"--prometheus-url={prometheus.url}"
    refused, allowed = (CliRunner().invoke(doctor, ["llama", *where, *more]) for more in ([], ["--allow-metrics=*=*"]))
    assert (refused.exit_code, "--allow-metrics" in refused.output) == (1, True)
    assert ("--allow-metrics" in allowed.output, "arrivals" in allowed.output) == (False, True)
    with start(f"--allow-metrics={namespace}=other") as planner:
        wait_for(planner.fallback, "a decision")
        assert "4242.625" in planner.get(f"/decisions/{namespace}/llama").text
    prometheus.set_targets([], group=namespace)


def test_a_pool_neither_admits_nor_counts_a_namespace_that_is_not_allowed(cluster, namespace, start, condition):
    cluster.apply(deployment("llama"), at_least(namespace, 2, gpuBudget={"pool": "h100"}), namespace=namespace)
    with start("--gpu-pool=h100=8", "--allow-pool=research=h100") as planner:
        assert f"--allow-pool {namespace}=h100" in condition("Ready", "InvalidPolicy")
        planner.wait_cycles(2)
        assert (planner.gauge("pool_used_gpus"), replicas_of(cluster, namespace)) == (0, 1)
    with start("--gpu-pool=h100=8", f"--allow-pool={namespace}=h100"):
        wait_for(lambda: replicas_of(cluster, namespace) == 2, "the member to grow")
