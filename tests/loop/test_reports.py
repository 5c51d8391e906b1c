"""What the operator reads in status and Events, and how a decision is carried out. Decisions are scripted here."""

import logging
from dataclasses import replace

import pytest

from sla_planner.loop import cycle, policies
from sla_planner.planning import Adjustment, Reason, Verdict
from sla_planner.policy import Role
from tests.kube.objects import policy_for, policy_path, published_example, replicas_of, set_replicas
from tests.stack import deployment, wait_for

pytestmark = pytest.mark.usefixtures("policy_crd")


@pytest.fixture
def script(monkeypatch):
    """Fields that replace those of each decision. Those under "part" replace its one workload's."""
    script, real_step = {"part": {}}, cycle.step

    def step(*arguments):
        decision, state = real_step(*arguments)
        fields = dict(script)
        part = replace(decision.components[Role.AGGREGATED], **fields.pop("part"))
        return replace(decision, components={Role.AGGREGATED: part}, **fields), state

    monkeypatch.setattr(cycle, "step", step)
    return script


@pytest.fixture
def status(cluster, namespace):
    """Wait for a condition to have a reason, and return the whole status with its conditions by type."""

    def current(kind, reason):
        status = cluster.request("GET", policy_path(namespace)).json().get("status", {})
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        assert all(each["message"] for each in conditions.values())
        return conditions.get(kind, {}).get("reason") == reason and status | conditions

    return lambda kind, reason: wait_for(lambda: current(kind, reason), f"{kind} to be {reason}")


def test_a_missed_objective_is_a_condition_and_an_event(cluster, namespace, in_process, script, status, events):
    cluster.apply(deployment("llama"), policy_for(namespace), namespace=namespace)
    with in_process():
        assert status("ObjectiveMet", "NotMeasured")["ObjectiveMet"]["status"] == "Unknown"
        script |= {"attainment": 0.94999, "fallback": None}
        missed = status("ObjectiveMet", "ObjectiveMissed")["ObjectiveMet"]
        script["attainment"] = 0.95
        assert status("ObjectiveMet", "ObjectiveMet")["ObjectiveMet"]["status"] == "True"
        (warning,), (recovery,) = events("ObjectiveMissed"), events("ObjectiveMet")
    assert missed["status"] == "False"
    assert missed["message"].startswith(
        "94.9% of the requests measured in the last 24 h met the objective, and 95% must"
    )
    assert (warning["type"], warning["message"], recovery["type"]) == ("Warning", missed["message"], "Normal")


@pytest.mark.parametrize(("mode", "column"), [("DryRun", "1/1 (would set 8)"), ("Publish", "1/1 (asks for 8)")])
def test_the_log_status_and_event_agree_on_what_is_wanted_and_what_runs(
    cluster, namespace, kubelet, in_process, script, status, events, caplog, mode, column
):
    caplog.set_level(logging.INFO, "sla_planner")
    cluster.apply(deployment("llama"), policy_for(namespace, mode=mode), namespace=namespace)
    steps = (Reason.SIZED, 1, 12), (Reason.RATE_LIMITED, 12, 9), (Reason.AT_MAXIMUM, 9, 8)
    script["part"] = {"adjustments": tuple(Adjustment(*step) for step in steps), "ready": 1}
    with in_process():
        limited, (event,) = status("ScalingLimited", "AtMaximum"), events("AtMaximum")
    assert event["message"] == limited["ScalingLimited"]["message"]
    assert event["message"].startswith("aggregated: 12 wanted, 8 allowed, 1 ready now.")
    assert limited["components"]["aggregated"]["wantedReplicas"] == 12
    logged = [record.getMessage() for record in caplog.records if hasattr(record, "targets")]
    assert {"; not 12 (AtMaximum)" in line for line in logged} == {True}
    assert f"aggregated {column}" in cluster.kubectl("get", "slapolicies", "-n", namespace).stdout
    assert replicas_of(cluster, namespace) == 1


def test_a_dry_run_s_verdict_and_counts_outlast_the_planner_but_not_an_edit(
    cluster, namespace, in_process, script, status, events
):
    policy = policy_for(namespace, mode="DryRun")
    cluster.apply(deployment("llama", replicas=6), policy, namespace=namespace)
    script["dry_run"] = Verdict(1_700_000_000, 20, 80, 1000, 1000, 30, 10)
    script["part"] = {"adjustments": (Adjustment(Reason.SIZED, 3, 2),)}
    with in_process():
        first, (event,) = status("DryRunVerdict", "WouldMeetObjective"), events("WouldMeetObjective")
    assert first["DryRunVerdict"]["message"] == event["message"]
    assert event["message"].endswith(
        "-hours, against 80 really held (75% fewer). An estimated 97.0% of requests would have met the objective; "
        "99.0% really did, and 95% must."
    )
    assert (first["dryRun"]["estimatedAttainment"], first["dryRun"]["actualAttainment"]) == ("97.0%", "99.0%")

    script.clear()
    script |= {"part": {}, "attainment": 0.99}  # a changed condition shows that the new planner has written
    with in_process():
        resumed = status("ObjectiveMet", "ObjectiveMet")
        policy["spec"]["objective"]["attainment"] = "90%"
        cluster.apply(policy, namespace=namespace)
        edited = status("DryRunVerdict", "NotEstimated")
    assert resumed["replicas"].endswith("/6 (would set 2)")
    assert resumed["dryRun"]["since"] == "2023-11-14T22:13:20Z" != edited["dryRun"]["since"]
    assert 20 < resumed["dryRun"]["gpuHours"] < 21
    assert edited["dryRun"]["gpuHours"] < 1
    assert replicas_of(cluster, namespace) == 6


def test_it_warns_at_once_when_misses_are_far_over_the_allowed_share(cluster, namespace, in_process, script, events):
    cluster.apply(deployment("llama"), policy_for(namespace), namespace=namespace)
    script |= {"arrivals_per_s": 700.0, "waiting": 153.0, "miss_share": 0.4}
    with in_process():
        (event,) = events("MissesHigh")
    assert event["type"] == "Warning"
    assert event["message"] == "700 requests/s arrive, 153 wait, 40.0% miss, OVER the 5.0% allowed"


def test_counts_that_nothing_applies_are_reported_until_they_are_followed(
    cluster, namespace, in_process, status, events, monkeypatch
):
    policy = policy_for(namespace, mode="Publish", name="gemma")
    policy["spec"]["components"]["aggregated"]["minReplicas"] = 3
    cluster.apply(deployment("gemma"), policy, namespace=namespace)
    with in_process():
        alone, (event,) = status("Ready", "NotConsumed")["Ready"], events("NotConsumed")
        cluster.apply(published_example("hpa"), namespace=namespace)  # no controller runs it
        status("Ready", "Publish")
        monkeypatch.setattr(policies, "_APPLY_S", 0.3)
        ignored = status("Ready", "NotConsumed")["Ready"]
        set_replicas(cluster, namespace, "gemma", 3)
        status("Ready", "Publish")
    assert (alone["status"], event["type"], event["message"]) == ("False", "Warning", alone["message"])
    assert "it has no HPA or ScaledObject" in alone["message"]
    assert ignored["message"].startswith("Deployment gemma has stayed at 1 for over 300 ms, and 3 is published")


def test_a_misspelt_pause_holds_the_count_and_names_the_annotation(cluster, namespace, in_process, status, events):
    policy = policy_for(namespace)
    policy["metadata"]["annotations"] = {"sla-planner.dev/pause": "true"}
    cluster.apply(deployment("llama", replicas=9), policy, namespace=namespace)
    with in_process():
        assert "did you mean sla-planner.dev/paused?" in status("Ready", "InvalidPolicy")["Ready"]["message"]
        assert "did you mean sla-planner.dev/paused?" in events("InvalidPolicy")[0]["message"]
    assert replicas_of(cluster, namespace) == 9


def test_a_writer_that_reverts_each_write_is_named_and_left_alone(cluster, namespace, in_process, status, events):
    policy = policy_for(namespace)
    policy["spec"]["components"]["aggregated"]["minReplicas"] = 3
    cluster.apply(deployment("llama"), policy, namespace=namespace)
    with in_process(interval_s=0.5):
        for _ in range(3):
            wait_for(lambda: replicas_of(cluster, namespace) == 3, "a write")
            set_replicas(cluster, namespace, "llama", 1, manager="llmkube")
        assert '"llmkube" set Deployment llama back to 1' in status("Ready", "CompetingWriter")["Ready"]["message"]
        assert "llmkube" in events("CompetingWriter")[0]["message"]
    assert replicas_of(cluster, namespace) == 1


def test_a_stuck_pod_goes_first_though_it_looks_the_busiest(
    cluster, namespace, kubelet, in_process, script, monkeypatch
):
    def pods():
        items = cluster.request("GET", f"/api/v1/namespaces/{namespace}/pods").json()["items"]
        return sorted(pod["metadata"]["name"] for pod in items if pod["status"]["phase"] == "Running")

    cluster.apply(deployment("llama", replicas=4), policy_for(namespace), namespace=namespace)
    stuck, *healthy = wait_for(lambda: len(pods()) == 4 and pods(), "the pods")
    load, real_read = {stuck: 40, **dict.fromkeys(healthy, 1)}, cycle.Telemetry.read
    monkeypatch.setattr(
        cycle.Telemetry, "read", lambda *arguments: (replace(each, in_flight=load) for each in real_read(*arguments))
    )
    script["part"] = {"adjustments": (Adjustment(Reason.SIZED, 4, 3),), "stuck_pods": (stuck,)}
    with in_process():
        wait_for(lambda: len(pods()) == 3, "a pod to go")
    assert pods() == healthy
