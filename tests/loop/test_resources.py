"""One planner that follows SLAPolicy resources. Most policies here have no metrics, so their bounds move them."""

import json
import secrets

import pytest

from tests.kube.objects import hpa, planner_events, policy_for, policy_path, replicas_of, set_replicas
from tests.stack import deployment, wait_for
from tests.stack.planner import ForkedPlanner

SHARD = {"shard": secrets.token_hex(4)}  # other tests' policies are in the same cluster
PROFILE = {
    "prefill": {"prefill_isl": [100, 1000], "prefill_ttft": [20, 80]},
    "decode": {"x_kv_usage": [0.01, 0.5], "y_context_length": [1000, 1000], "z_itl": [5, 25], "max_kv_tokens": 100_000},
}


@pytest.fixture(scope="module")
def planner(cluster, prometheus, policy_crd, tmp_path_factory):
    profile = tmp_path_factory.mktemp("profiles") / "small"
    profile.mkdir()
    for phase, fields in PROFILE.items():
        (profile / f"{phase}_raw_data.json").write_text(json.dumps(fields))
    options = f"--selector=shard={SHARD['shard']}", f"--profile-dir={profile.parent}"
    with ForkedPlanner(cluster.kubeconfig, prometheus.url, *options, interval="200ms") as planner:
        wait_for(lambda: planner.gauge("leader"), "the planner to start")
        yield planner


@pytest.fixture
def apply(cluster, namespace):
    cluster.apply(deployment("llama"), namespace=namespace)

    def apply(fewest=2, annotations=None, labels=SHARD, **spec):
        policy = policy_for(namespace)
        policy["metadata"] |= {"labels": labels, "annotations": annotations or {}}
        policy["spec"] |= spec
        policy["spec"]["components"]["aggregated"]["minReplicas"] = fewest
        cluster.apply(policy)

    yield apply
    cluster.request("DELETE", policy_path(namespace))


def test_a_policy_is_followed_as_it_is_added_changed_and_deleted(cluster, namespace, planner, apply, condition):
    apply(fewest=2)
    wait_for(lambda: replicas_of(cluster, namespace) == 2, "the new policy to act")
    apply(fewest=3)
    wait_for(lambda: replicas_of(cluster, namespace) == 3, "the change to act")
    assert condition("Ready", "Scale")["status"] == "True"

    planner.wait_cycles(3)
    settled = cluster.get("slapolicy", "llama", namespace)
    assert settled["status"]["replicas"] == "aggregated 0/3"
    assert settled["status"]["fallback"] == planner.fallback(policy_namespace=namespace) != ""
    planner.wait_cycles(5)
    assert cluster.get("slapolicy", "llama", namespace) == settled
    scalings = [event for event in planner_events(cluster, namespace) if event["reason"] == "ScaledUp"]
    assert [event["involvedObject"]["uid"] for event in scalings] == [settled["metadata"]["uid"]] * 2

    cluster.request("DELETE", policy_path(namespace))
    wait_for(lambda: namespace not in planner.get("/metrics").text, "its gauges to go")
    assert replicas_of(cluster, namespace) == 3


def test_a_paused_policy_writes_nothing_until_it_is_resumed(cluster, namespace, planner, apply, condition):
    apply(annotations={"sla-planner.dev/paused": "true"})
    condition("Ready", "Paused")
    planner.wait_cycles(2)
    assert replicas_of(cluster, namespace) == 1
    apply()
    wait_for(lambda: replicas_of(cluster, namespace) == 2, "scaling to resume")


@pytest.mark.parametrize("mode", ["DryRun", "Publish"])
def test_beside_an_hpa_it_yields_unless_it_only_shows_its_target(cluster, namespace, planner, apply, condition, mode):
    cluster.apply(hpa("legacy"), namespace=namespace)
    apply()
    assert "HorizontalPodAutoscaler legacy" in condition("Ready", "CompetingWriter")["message"]
    apply(mode=mode)
    wait_for(lambda: planner.gauge("desired_replicas", policy_namespace=namespace) == 2, "the target to be shown")
    planner.wait_cycles(2)
    assert replicas_of(cluster, namespace) == 1


def test_a_dry_run_beside_an_hpa_is_ready_and_warns_of_no_other_writer(cluster, namespace, planner, apply, condition):
    cluster.apply(hpa("legacy"), namespace=namespace)
    apply(mode="DryRun")
    assert condition("Ready", "DryRun")["status"] == "True"
    planner.wait_cycles(2)
    assert "CompetingWriter" not in str(planner_events(cluster, namespace))
    assert "CompetingWriter" not in planner.get(f"/decisions/{namespace}/llama").text


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"gpuBudget": {"pool": "h100"}}, "--gpu-pool h100=GPUS"),
        ({"profile": "../small"}, "inside the planner's --profile-dir"),
        ({"profile": "missing"}, "missing"),
        (
            {"schedules": [{"start": "08:00", "end": "09:00", "timeZone": "Mars", "minReplicas": {"aggregated": 2}}]},
            "Mars",
        ),
    ],
)
def test_an_invalid_policy_says_why_and_recovers_when_mended(
    cluster, namespace, planner, apply, condition, spec, words
):
    apply(**spec)
    assert words in condition("Ready", "InvalidPolicy")["message"]
    assert planner.fallback(policy_namespace=namespace) == "InvalidPolicy"
    assert replicas_of(cluster, namespace) == 1
    apply(profile="small")
    wait_for(lambda: replicas_of(cluster, namespace) == 2, "the mended policy to act")


def test_shards_lead_side_by_side_and_a_policy_moves_with_its_label(cluster, namespace, prometheus, planner, apply):
    def shard(name):
        options = f"--namespace={namespace}", f"--selector=shard={name}", f"--lease={namespace}/{name}"
        return ForkedPlanner(cluster.kubeconfig, prometheus.url, *options, interval="200ms")

    apply(labels={"shard": "a"})
    with shard("a") as a, shard("b") as b:
        wait_for(lambda: replicas_of(cluster, namespace) == 2, "shard a to act")
        b.wait_cycles(1)
        assert (a.gauge("leader"), b.gauge("leader"), b.fallback()) == (1, 1, None)
        apply(labels={"shard": "b"})
        wait_for(lambda: a.fallback() is None, "shard a to let go")
        set_replicas(cluster, namespace, "llama", 1)
        wait_for(lambda: b.gauge("writes_total", result="succeeded"), "shard b to act")
    assert planner.fallback(policy_namespace=namespace) is None


def test_a_dry_run_writes_nothing_at_all(cluster, namespace, prometheus, policy_crd, apply):
    apply(labels={})
    options = "--dry-run", f"--namespace={namespace}", f"--lease={namespace}/planner"
    with ForkedPlanner(cluster.kubeconfig, prometheus.url, *options, interval="200ms") as planner:
        wait_for(lambda: planner.gauge("desired_replicas") == 2, "a decision")
        planner.wait_cycles(2)
    assert replicas_of(cluster, namespace) == 1
    assert "status" not in cluster.get("slapolicy", "llama", namespace)
    assert not planner_events(cluster, namespace)
    assert not cluster.get("leases", namespace=namespace)["items"]
