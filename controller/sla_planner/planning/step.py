"""The one function that decides: weigh the evidence, learn, size, guard, and say why."""

from dataclasses import replace

from sla_planner.planning import constants
from sla_planner.planning.account import decision_of, expected_misses
from sla_planner.planning.decision import Decision, Proposal
from sla_planner.planning.evidence.assessment import Evidence, Grade, validated
from sla_planner.planning.evidence.replicas import WorkloadEvidence, cut_notes
from sla_planner.planning.guards.gpus import floors_under, keep_floors, keep_within_budget
from sla_planner.planning.guards.growth import GrowthState
from sla_planner.planning.guards.limits import Limits, guard
from sla_planner.planning.latency.model import WorkloadModel, workload_model
from sla_planner.planning.reasons import Reason
from sla_planner.planning.schedules import lead_s, scheduled_minimums
from sla_planner.planning.sizing.batch import size_for_batch, spare_tokens_per_s
from sla_planner.planning.sizing.needs import SizingInput, needs_of
from sla_planner.planning.sizing.proposals import size
from sla_planner.planning.snapshot import Cause, Missing, Resources, Snapshot, Workload, resources_of
from sla_planner.planning.state import State, observe, refitted, under
from sla_planner.planning.variants.members import blended_model, mean_cost, members_of, pooled
from sla_planner.planning.variants.mix import ExcessCost, mix
from sla_planner.policy import Policy, WorkloadId


def step(policy: Policy, snapshot: Snapshot, state: State) -> tuple[Decision, State]:
    """Decide each component's replicas. The same arguments always give the same result."""
    given = validated(policy, snapshot)
    resources = resources_of(policy, given.workloads)
    real = replace(given, workloads={key: _with(resources[key], one) for key, one in given.workloads.items()})
    evidence, window, symptoms, state = observe(policy, real, under(policy, state, real.time_s))
    state, costs, dry_run = refitted(state), _costs(resources), state.dry_run
    snapshot = dry_run.fleet(real) if dry_run else real
    models = {key: _model(policy, key, state, snapshot.time_s) for key in snapshot.workloads}
    members = members_of(policy, snapshot, symptoms, state.variants, models, costs)

    # Each component is sized as one workload.
    whole = pooled(policy, snapshot)
    blended = {key: blended_model(members[key.role]) if key in members else models.get(key) for key in whole.workloads}
    component_models = {key: model for key, model in blended.items() if model}
    fallback, recovering = _fallback(evidence, component_models, state.recovering)
    seen = SizingInput(
        policy,
        whole,
        evidence,
        window,
        component_models,
        state.history,
        state.latency,
        state.error_budget,
        fallback,
        scheduled_minimums(policy, snapshot.time_s, lead_s(snapshot)),
        costs | {role: mean_cost(each) for role, each in members.items()},
        state.batch.history,
    )
    now = dry_run.shown(seen) if dry_run else seen
    needs, rules = needs_of(now, state.tuning)
    sizing, unaided, batch = size_for_batch(now, size(now, needs, state.slack_s), state.batch)
    mixes = {role: mix(now, sizing, each, state.regrets.get(role) or ExcessCost()) for role, each in members.items()}

    proposals, misses, peaks, variants = {}, {}, dict(state.peaks), dict(state.variants)
    for key, workload in snapshot.workloads.items():
        if isinstance(workload, Workload):
            mixed = mixes.get(key.role)
            replicas = symptoms[key].workload if mixed else now.evidence.workloads[key]
            limits = _limits(now, key, workload, replicas, key.role in needs, state.growth[key.role])
            proposals[key], peaks[key] = guard(
                (mixed or sizing).proposals[key], limits, peaks.get(key), snapshot.time_s
            )
            if mixed:
                misses[key], variants[key] = mixed.expected_misses[key], mixed.states[key]
            else:
                misses[key] = expected_misses(needs.get(key.role), proposals[key])
    doubt = None if fallback is None or fallback.reason is Reason.LEARNING else fallback
    floors = floors_under(doubt, policy, snapshot.workloads, now.scheduled)
    proposals = keep_within_budget(policy, snapshot, proposals, now.scheduled, floors, misses)
    proposals = keep_floors(proposals, floors)  # last, so that it holds whatever came before

    each = replace(seen, snapshot=real, models=component_models | models)
    decision = decision_of(
        each, given, resources, sizing, members, proposals, misses, rules.price if rules and needs else None
    )
    limited = _is_limited(now, proposals)
    dry_run = dry_run and dry_run.after(now, needs, real, decision, limited)
    notes = (*decision.notes, *cut_notes(real, state.streams))
    spare, batch = spare_tokens_per_s(seen, needs, {} if dry_run else decision.targets, unaided, batch)
    decision = replace(decision, notes=notes, dry_run=dry_run.verdict if dry_run else None, spare_tokens_per_s=spare)
    return decision, replace(
        state,
        models=models,
        tuning=rules,
        slack_s=sizing.slack_s,
        peaks=peaks,
        variants=variants,
        regrets={role: mixed.regret for role, mixed in mixes.items()},
        recovering=recovering,
        limited=limited,
        dry_run=dry_run,
        batch=batch,
    )


def with_rules(policy: Policy, last: Snapshot, state: State) -> State:
    """Choose the rules at the end of a warm start, so that the first cycle does not wait for that."""
    return replace(state, tuning=step(policy, last, state)[1].tuning)


def _model(policy: Policy, key: WorkloadId, state: State, time_s: float) -> WorkloadModel:
    """A variant that does not run now is modelled for the requests that it would get."""
    latency = state.latency
    if key.variant:
        latency = replace(latency, hardware=state.variants[key].latency.hardware)
    return workload_model(key, latency, 1 - policy.spec.objective.attainment, time_s, state.models.get(key))


def _costs(resources: dict[WorkloadId, Resources]) -> dict[WorkloadId, float]:
    """Each replica's price, scaled so that they add up as their GPUs do. A free one counts as very cheap."""
    gpus, prices = (
        sum(one.gpus or 1 for one in resources.values()),
        {key: one.cost_per_hour for key, one in resources.items()},
    )
    least = max(prices.values(), default=0.0) / 100 or 1.0
    prices = {key: max(price, least) for key, price in prices.items()}
    return {key: price * gpus / sum(prices.values()) for key, price in prices.items()}


def _with(resources: Resources, workload: Workload | Missing) -> Workload | Missing:
    if isinstance(workload, Missing):
        return workload
    return replace(workload, startup_s=resources.startup_s, gpus_per_replica=resources.gpus)


def _fallback(evidence: Evidence, models: dict[WorkloadId, WorkloadModel], recovering: int) -> tuple[Cause | None, int]:
    """The cause in force, and the good readings that must still follow before the flag clears."""
    needed = constants.RECOVERY_READINGS
    if evidence.cause:
        return evidence.cause, needed
    left = max(recovering - 1, 0)
    doubt = next((model.doubt for model in models.values() if model.doubt), None)
    if doubt and evidence.grade is not Grade.IDLE:
        return doubt, left if doubt.reason is Reason.LEARNING else needed
    return Cause(Reason.RECOVERING, f"{needed - left} of {needed} good cycles") if left else None, left


def _limits(
    now: SizingInput,
    key: WorkloadId,
    workload: Workload,
    replicas: WorkloadEvidence,
    modelled: bool,
    growth: GrowthState,
) -> Limits:
    policy, settings, hold = now.policy, now.policy.workloads[key], growth.hold
    # Without a model, a replica is removed only after a long run of sound readings, so learning need not forbid it.
    learning = now.fallback is not None and now.fallback.reason is Reason.LEARNING and not modelled
    if now.evidence.workloads[key.role].unused and not replicas.unused:
        hold = None  # the router ignores the pods of another variant
    return Limits(
        held=Cause(Reason.PAUSED) if policy.paused else workload.blocked,
        distrust=None if learning else now.fallback,
        replicas=replicas,
        futile=hold.cause if hold else None,
        unproven=growth.hides_load and not hold,
        room=max(hold.ceiling(now.snapshot.time_s) - now.workloads[key.role].desired, 0) if hold else 0,
        delay_s=policy.spec.scale_down_delay_s or 0.0,
        minimum=settings.min_replicas,
        scheduled=0 if key.variant else now.scheduled[key.role],
        maximum=settings.max_replicas,
    )


def _is_limited(now: SizingInput, proposals: dict[WorkloadId, Proposal]) -> bool:
    """Whether more replicas cannot be had, or would not help. The misses that follow then add no margin."""
    capped = any(one.replicas <= one.current < one.adjustments[0].after for one in proposals.values())
    stalled = any(workload.stalled or workload.unschedulable for workload in now.workloads.values())
    return capped or stalled or any(model.unreachable for model in now.models.values())
