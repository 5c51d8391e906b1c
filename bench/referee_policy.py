"""The planner as the referee sees it: each `View` becomes a `Snapshot` for `step`, with default settings."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "controller"))

from sla_planner.planning import (
    NO_REQUESTS,
    EngineReadings,
    Histogram,
    Readings,
    Snapshot,
    State,
    Traffic,
    Workload,
    step,
)
from sla_planner.policy import Role, parse_policy


def make_policy(brief):
    objective = {"ttft": f"{brief.ttft_s}s", "itl": f"{brief.itl_s}s", "attainment": brief.attainment}
    components = {
        role: {"scaleTargetRef": {"kind": "Deployment", "name": role}, "maxReplicas": brief.max_replicas}
        for role in brief.roles
    }
    policy = parse_policy(
        {
            "apiVersion": "sla-planner.dev/v1alpha1",
            "kind": "SLAPolicy",
            "metadata": {"name": "model", "namespace": "referee"},
            "spec": {"objective": objective, "components": components},
        }
    )
    state, earlier = State(), None

    def decide(view):
        nonlocal state, earlier
        workloads = {
            Role(role): Workload(
                desired=replicas.ready + replicas.starting,
                ready=replicas.ready,
                draining=replicas.draining,
                gpus_per_replica=brief.gpus_per_replica,
                startup_s=brief.startup_s,
            )
            for role, replicas in view.replicas.items()
        }
        readings = _readings(earlier or type(view.scrape)(), view.scrape)
        decision, state = step(policy, Snapshot(view.now_s, readings, workloads), state)
        earlier = view.scrape
        return {role.value: target for role, target in decision.targets.items()}

    return decide


def _readings(old, new):
    """What PromQL's rate() makes of two scrapes."""
    window_s = new.time_s - old.time_s

    def histogram(name):
        before, after = getattr(old, name), getattr(new, name)
        counts = [now - then for then, now in zip(before.counts, after.counts, strict=True)]
        if not sum(counts):
            return NO_REQUESTS
        return Histogram(after.edges, tuple(n / window_s for n in counts), (after.sum - before.sum) / sum(counts))

    traffic = Traffic(
        arrivals_per_s=(new.requests_started - old.requests_started) / window_s,
        completions_per_s=(new.requests_finished - old.requests_finished) / window_s,
        input_tokens=histogram("input_tokens"),
        output_tokens=histogram("output_tokens"),
        ttft_s=histogram("ttft"),
        itl_s=histogram("itl"),
        counted_at_frontend=True,
    )
    engines = {
        Role(role): EngineReadings(
            running=in_flight - new.waiting[role],
            waiting=new.waiting[role],
            **({} if role == "prefill" else {"kv_usage": new.kv_usage}),
        )
        for role, in_flight in new.in_flight.items()
    }
    return Readings(window_s, traffic, engines)
