"""The loop scales, reports and records each variant's workload. The decisions are scripted here."""

from sla_planner.loop import cycle
from sla_planner.planning import Adjustment, ComponentDecision, Decision, Reason
from sla_planner.records.files import decode_record
from tests.kube.objects import policy_for, policy_path, replicas_of
from tests.stack import deployment, wait_for

VARIANTS = [
    {"name": name, "scaleTargetRef": {"name": f"llama-{name}"}, "minReplicas": 0, "maxReplicas": 8}
    for name in ("h100", "a100")
]


def test_each_variant_is_scaled_reported_and_recorded(
    cluster, namespace, policy_crd, in_process, monkeypatch, tmp_path
):
    wanted, record, gpus = {"h100": 0, "a100": 3}, tmp_path / "decisions.jsonl", {}

    def step(policy, snapshot, state):
        gpus.update({key: workload.gpus_per_replica for key, workload in snapshot.workloads.items()})
        parts = {
            key: ComponentDecision(
                now.desired, now.ready, (Adjustment(Reason.SIZED, now.desired, wanted[key.variant]),), {}
            )
            for key, now in snapshot.workloads.items()
        }
        return Decision(snapshot.time_s, parts, None), state

    def status():
        return cluster.request("GET", policy_path(namespace)).json().get("status")

    monkeypatch.setattr(cycle, "step", step)
    policy = policy_for(namespace)
    policy["spec"]["components"]["aggregated"] = {"variants": VARIANTS}
    cluster.apply(deployment("llama-h100", 2, gpus=4), deployment("llama-a100", 0, gpus=2), policy, namespace=namespace)
    with in_process(record=(record, 2**20)):
        wait_for(
            lambda: {name: replicas_of(cluster, namespace, f"llama-{name}") for name in wanted} == wanted, "writes"
        )
        assert wait_for(status, "the status")["replicas"] == "aggregated/h100 0/0, aggregated/a100 0/3"
    assert gpus == {"aggregated/h100": 4, "aggregated/a100": 2}
    recorded, _ = decode_record(record.read_text().splitlines()[-1])
    assert {key.variant: count for key, count in recorded.decision.targets.items()} == wanted
    assert all(key.variant for key in recorded.snapshot.readings.engines)
