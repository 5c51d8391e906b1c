"""The figures and notes that a decision carries, for a person to judge it by. Nothing here changes a count."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.decision import LATENCIES, ComponentDecision, Decision, Latency, LatencyEstimate, Proposal
from sla_planner.planning.evidence.assessment import Grade
from sla_planner.planning.latency.forms import OUTPUT, PROMPT
from sla_planner.planning.reasons import Reason
from sla_planner.planning.sizing.needs import Need, SizingInput
from sla_planner.planning.sizing.proposals import Sizing
from sla_planner.planning.snapshot import Cause, Histogram, Readings, Resources, Snapshot, Workload, known
from sla_planner.planning.variants.members import Member, notes_on
from sla_planner.policy import Role, WorkloadId

_TOKEN_COLUMNS = {Role.PREFILL: [PROMPT], Role.DECODE: [OUTPUT], Role.AGGREGATED: [PROMPT, OUTPUT]}
_MAX_LISTED = 48


def expected_misses(need: Need | None, proposal: Proposal) -> dict[int, float]:
    """For the counts up to one above the present and the proposed; in a large fleet, for a selection of them."""
    if need is None:
        return {}
    most = max(proposal.replicas, proposal.current) + 1
    near = {proposal.current, *range(proposal.replicas - 1, proposal.replicas + 2)}
    listed = sorted(near.union(range(1, most + 1, math.ceil(most / _MAX_LISTED))) - {-1, 0})
    return dict(zip(listed, need.misses(np.array(listed)).round(6).tolist(), strict=True))


def decision_of(
    now: SizingInput,
    given: Snapshot,
    resources: dict[WorkloadId, Resources],
    sizing: Sizing,
    members: dict[Role, list[Member]],
    proposals: dict[WorkloadId, Proposal],
    misses: dict[WorkloadId, dict[int, float]],
    price: float | None,
) -> Decision:
    """`given` is the snapshot before any default was filled in."""
    arrivals, mix, components = known(given.readings.traffic.arrivals_per_s), now.latency.mix, {}
    variants = {one.key: one for each in members.values() for one in each}
    for key in given.workloads:
        latencies = {name: _estimate(now, key, name) for name in LATENCIES[key.role]}
        if key not in proposals:
            components[key] = ComponentDecision(None, None, (), latencies)
            continue
        workload, need = now.workloads[key], sizing.needs.get(key.role)
        member = variants.get(key)
        tokens = None if mix is None else float(mix[_TOKEN_COLUMNS[key.role]].sum())
        components[key] = ComponentDecision(
            current=workload.desired,
            ready=workload.ready,
            adjustments=_credited(now, proposals[key]).adjustments,
            latencies=latencies,
            gpus_per_replica=workload.gpus_per_replica,
            startup_s=workload.startup_s,
            demand_tokens_per_s=arrivals * tokens if arrivals and tokens else (0.0 if arrivals == 0 else None),
            forecast_tokens_per_s=need.forecast_per_s * tokens if need and tokens else None,
            expected_misses=misses[key],
            stuck_pods=(member.symptoms.workload if member else now.evidence.workloads[key]).silent,
            cost_per_hour=_price(resources[key]),
            load_share=_load_share(member, members[key.role]) if member else None,
            capacity_per_s=member.capacity_per_s if member else None,
            rule=need.settings if need else None,
        )
    attainment, cost = now.error_budget.attainment(), _cost_per_hour(given, resources)
    return Decision(
        time_s=given.time_s,
        components=components,
        fallback=now.fallback,
        notes=(
            *_notes(now, given, resources),
            *(note for each in members.values() for note in notes_on(each)),
            *now.evidence.notes,
            *sizing.notes,
            *given.readings.notes,
        ),
        model_trusted=not any(model.doubt for key, model in now.models.items() if not key.variant),
        arrivals_per_s=arrivals,
        miss_share=_miss_share(now),
        attainment=attainment.estimate if attainment else None,
        error_budget_left=1 - (1 - attainment.estimate) / now.budget if attainment else None,
        miss_price=price,
        attainment_bounds=(attainment.low, attainment.high) if attainment else None,
        attainment_coverage=attainment.coverage if attainment else None,
        cost_per_hour=cost,
        cost_per_million_tokens=_per_million_tokens(cost, given.readings),
        waiting=_waiting(now),
        batch_tokens_per_s=_batch_tokens_per_s(given.readings),
        backlog=None if given.readings.backlog is None else known(given.readings.backlog),
    )


def _credited(now: SizingInput, proposal: Proposal) -> Proposal:
    """When a model wakes with no request, the cause is a schedule, whichever rule proposed the count."""
    first, *guards = proposal.adjustments
    spec, idle = now.policy.spec, now.evidence.grade is Grade.IDLE
    scheduled = idle and spec.may_sleep and (any(now.scheduled.values()) or not spec.scale_to_zero)
    if not (scheduled and first.after > first.before == 0):
        return proposal
    first = replace(first, reason=Reason.SCHEDULED_MINIMUM, detail="a schedule wakes the model")
    return replace(proposal, adjustments=(first, *guards))


def _waiting(now: SizingInput) -> float | None:
    readings = now.snapshot.readings
    queues = [known(readings.traffic.gateway_queue), *(known(engine.waiting) for engine in readings.engines.values())]
    return None if set(queues) == {None} else sum(filter(None, queues))


def _load_share(member: Member, members: list[Member]) -> float | None:
    total = sum(one.workload.ready * one.state.weight for one in members)
    return member.workload.ready * member.state.weight / total if total else None


def _price(replica: Resources) -> float | None:
    return replica.cost_per_hour if replica.priced or replica.gpus else None


def _cost_per_hour(snapshot: Snapshot, resources: dict[WorkloadId, Resources]) -> float | None:
    """In money if every workload has a price, in GPUs if none has, and otherwise unknown."""
    total = 0.0
    for key, workload in snapshot.workloads.items():
        if not isinstance(workload, Workload) or (price := _price(resources[key])) is None:
            return None
        total += price * workload.held
    return total if len({one.priced for one in resources.values()}) == 1 else None


def _batch_tokens_per_s(readings: Readings) -> float | None:
    if not (batch := readings.batch):
        return None
    return batch.finished_per_s * ((known(batch.input_tokens) or 0.0) + (known(batch.output_tokens) or 0.0))


def _per_million_tokens(cost_per_hour: float | None, readings: Readings) -> float | None:
    traffic = readings.traffic
    served, lengths = known(traffic.completions_per_s), (traffic.input_tokens, traffic.output_tokens)
    tokens = [length.mean for length in lengths if isinstance(length, Histogram)]
    if cost_per_hour is None or not served or len(tokens) < len(lengths) or not sum(tokens):
        return None
    return cost_per_hour * 1e6 / (3600 * (served * sum(tokens) + (_batch_tokens_per_s(readings) or 0.0)))


def _miss_share(now: SizingInput) -> float | None:
    """The two kinds of miss are taken as independent, which errs high: they tend to hit the same requests."""
    requests, misses = now.evidence.requests, now.window.judged
    unserved = (requests.refused + requests.failed) / requests.ended if requests.ended else 0.0
    if not (misses or unserved):
        return None
    return 1 - (1 - unserved) * math.prod(1 - share.estimate for share in misses.values())


def _estimate(now: SizingInput, key: WorkloadId, latency: Latency) -> LatencyEstimate:
    readings = now.snapshot.readings
    traffic, accuracy = readings.engines[key].traffic or readings.traffic, now.models[key].accuracy.get(latency)
    seen = traffic.ttft_s if latency == "ttft" else traffic.itl_s
    observed_s = seen.mean if isinstance(seen, Histogram) else None
    if accuracy is None or observed_s == 0:
        return LatencyEstimate(observed_s)
    return LatencyEstimate(observed_s, accuracy.predicted_s, accuracy.correction, accuracy.error)


def _notes(now: SizingInput, given: Snapshot, resources: dict[WorkloadId, Resources]) -> Iterator[Cause]:
    for key, workload in given.workloads.items():
        if not isinstance(workload, Workload):
            continue
        if workload.blocked:
            yield workload.blocked
        for stall in workload.stalls:
            detail = f"{workload.ready} of {workload.desired} replicas are ready: {stall.detail}"
            yield Cause(stall.reason, detail.removesuffix(": "))
        if workload.unschedulable and all(stall.reason is not Reason.UNSCHEDULABLE for stall in workload.stalls):
            yield Cause(Reason.UNSCHEDULABLE, f"{workload.unschedulable} of {key}'s replicas cannot be scheduled")
        if resources[key].startup_assumed:
            yield Cause(Reason.STARTUP_ASSUMED, f"{key} is taken to start in {constants.ASSUMED_STARTUP_S:.0f} s")
    yield from (model.unreachable for key, model in now.models.items() if model.unreachable and not key.variant)
