"""The figures and notes that a decision carries, for a person to judge it by. Nothing here changes a count."""

from collections.abc import Iterator

import numpy as np

from sla_planner.planning._decision import ComponentDecision, Latency, LatencyEstimate
from sla_planner.planning._evidence import Grade, known
from sla_planner.planning._gpus import gpus_of
from sla_planner.planning._guards import Proposal
from sla_planner.planning._load import OUTPUT, PROMPT
from sla_planner.planning._model import LATENCIES, LatencyModel
from sla_planner.planning._outlook import Outlook
from sla_planner.planning._reasons import Reason
from sla_planner.planning._situation import ASSUMED_STARTUP_S, Situation
from sla_planner.planning._snapshot import Cause, Histogram, Missing
from sla_planner.policy import Role

_TOKEN_COLUMNS = {Role.PREFILL: [PROMPT], Role.DECODE: [OUTPUT], Role.AGGREGATED: [PROMPT, OUTPUT]}


def expected_misses_near(outlook: Outlook | None, proposal: Proposal) -> dict[int, float]:
    if outlook is None:
        return {}
    most, around = (
        max(proposal.replicas, proposal.current) + 1,
        range(max(proposal.replicas - 1, 1), proposal.replicas + 2),
    )
    listed = sorted({*around, *(int(count) for count in outlook.counts.tolist() if count <= most)})
    return dict(zip(listed, np.interp(listed, outlook.counts, outlook.ahead).round(6).tolist(), strict=True))


def component_decision(
    now: Situation,
    role: Role,
    models: dict[Latency, LatencyModel],
    outlook: Outlook | None,
    proposal: Proposal | None,
    expected_misses: dict[int, float],
) -> ComponentDecision:
    traffic, workload, mix = now.snapshot.readings.traffic, now.snapshot.workloads[role], now.state.demand.mix
    latencies = {}
    for name in LATENCIES[role]:
        seen = traffic.ttft_s if name == "ttft" else traffic.itl_s
        observed_s = seen.mean if isinstance(seen, Histogram) else None
        modelled = name in models and observed_s != 0
        latencies[name] = models[name].estimate(observed_s) if modelled else LatencyEstimate(observed_s)
    if proposal is None or isinstance(workload, Missing):
        return ComponentDecision(None, None, (), latencies)
    tokens = None if mix is None else float(mix[_TOKEN_COLUMNS[role]].sum())
    arrivals = known(traffic.arrivals_per_s)
    return ComponentDecision(
        current=workload.desired,
        ready=workload.ready,
        adjustments=proposal.adjustments,
        latencies=latencies,
        gpus_per_replica=gpus_of(now.policy, role, workload),
        startup_s=now.startup_s(role, workload),
        demand_tokens_per_s=arrivals * tokens if arrivals and tokens else (0.0 if arrivals == 0 else None),
        forecast_tokens_per_s=outlook.forecast_per_s * tokens if outlook and tokens else None,
        expected_misses=expected_misses,
    )


def notes_on(now: Situation, models: dict[Latency, LatencyModel]) -> Iterator[Cause]:
    spec = now.policy.spec
    for role, workload in now.snapshot.workloads.items():
        if isinstance(workload, Missing):
            continue
        if workload.blocked:
            yield workload.blocked
        if workload.unschedulable:
            yield Cause(Reason.UNSCHEDULABLE, f"{workload.unschedulable} of {role}'s replicas cannot be scheduled")
        if workload.startup_s is None and spec.components[role].startup_s is None:
            yield Cause(Reason.STARTUP_ASSUMED, f"{role} is taken to start in {ASSUMED_STARTUP_S:.0f} s")
    for name, model in models.items():
        if model.unreachable:
            detail = f"{name.upper()} averages {model.unloaded_s * 1000:.0f} ms on an idle replica"
            yield Cause(Reason.OBJECTIVE_UNREACHABLE, f"{detail}; sizing to stay under {model.limit_s * 1000:.0f} ms")
    if (
        spec.scale_to_zero
        and now.evidence.grade is Grade.IDLE
        and not now.snapshot.readings.traffic.counted_at_frontend
    ):
        yield Cause(Reason.SIGNAL_MISSING, "no frontend counts arrivals, so nothing could wake the model from zero")
