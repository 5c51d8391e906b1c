"""The one function that decides: weigh the evidence, learn, size, guard, and say why."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from sla_planner.planning._decision import ComponentDecision, Decision, Latency, LatencyEstimate
from sla_planner.planning._demand import DAY_S, SLOT_S, Demand
from sla_planner.planning._evidence import Evidence, Grade, known, weigh
from sla_planner.planning._gpus import gpus_of, keep_within_budget
from sla_planner.planning._guards import Proposal
from sla_planner.planning._learning import Window, learn, refit
from sla_planner.planning._load import OUTPUT, PROMPT, REQUESTS
from sla_planner.planning._model import LATENCIES, LatencyModel, latency_models
from sla_planner.planning._outlook import Outlook, outlook_of
from sla_planner.planning._proposals import ASSUMED_STARTUP_S, Situation, decide_count
from sla_planner.planning._reasons import Reason
from sla_planner.planning._sizing import miss_price
from sla_planner.planning._snapshot import Cause, EngineReadings, Histogram, Missing, Snapshot, Workload
from sla_planner.planning._state import State
from sla_planner.planning._trust import cross_checked, distrust, fallback, with_spells
from sla_planner.planning._validity import validated
from sla_planner.policy import Policy, Role

_WARM_CYCLES = 240
_WARM_REFIT_EVERY = 64
_TOKEN_COLUMNS = {Role.PREFILL: [PROMPT], Role.DECODE: [OUTPUT], Role.AGGREGATED: [PROMPT, OUTPUT]}


def step(policy: Policy, snapshot: Snapshot, state: State) -> tuple[Decision, State]:
    """Decide each component's replicas. The same arguments always give the same result."""
    snapshot = _complete(policy, snapshot)
    evidence, window, seen, kept_demand = _observe(policy, snapshot, state)
    state = refit(policy, seen)
    models = latency_models(policy, state)
    doubt = distrust(models, state)
    cause, spells = fallback(evidence, doubt, state.spells)
    now = Situation(policy, snapshot, evidence, window, cause, replace(state, spells=spells))

    outlooks = _outlooks(now, models) if doubt is None else {}
    if outlooks:
        now = replace(now, price=_price(now, outlooks, models))
    workloads = {role: workload for role, workload in snapshot.workloads.items() if isinstance(workload, Workload)}
    counts = {role: decide_count(now, role, workload, outlooks.get(role)) for role, workload in workloads.items()}
    proposals = {role: proposal for role, (proposal, _) in counts.items()}
    misses = {role: _expected_misses(outlooks.get(role), proposal) for role, proposal in proposals.items()}
    if budgets := [gpus for gpus in (policy.spec.gpu_budget.max, snapshot.gpu_allowance) if gpus is not None]:
        proposals = keep_within_budget(policy, min(budgets), snapshot.workloads, proposals, misses)

    attainment = state.budget.attainment
    decision = Decision(
        time_s=snapshot.time_s,
        components={
            role: _component(now, role, models, outlooks.get(role), proposals.get(role), misses.get(role, {}))
            for role in snapshot.workloads
        },
        fallback=cause,
        notes=(*_notes(now, models if doubt is None else {}), *snapshot.readings.notes),
        model_trusted=doubt is None,
        arrivals_per_s=known(snapshot.readings.traffic.arrivals_per_s),
        miss_share=window.miss_share,
        attainment=attainment,
        error_budget_left=None if attainment is None else 1 - (1 - attainment) / (1 - policy.spec.objective.attainment),
        miss_price=now.price,
    )
    components = state.components | {role: memory for role, (_, memory) in counts.items()}
    return decision, replace(now.state, components=components, demand=kept_demand)


def history_spans(interval_s: float) -> tuple[tuple[float, float], ...]:
    """The history that `warm_start` wants, as (how far back, step), oldest first: yesterday coarsely, then in full."""
    recent = (_WARM_CYCLES * interval_s, interval_s)
    return ((DAY_S + 3600.0, float(SLOT_S)), recent) if recent[0] < DAY_S and interval_s < SLOT_S else (recent,)


def warm_start(policy: Policy, history: Iterable[Snapshot], state: State) -> State:
    """Learn from past snapshots, oldest first, without deciding."""
    for snapshot in history:
        _, _, state, demand = _observe(policy, _complete(policy, snapshot), state)
        state = replace(state, demand=demand)
        if state.itl.unfitted >= (_WARM_REFIT_EVERY if state.itl.experienced else 8):
            state = refit(policy, state, force=True)
    return refit(policy, state, force=True)


def _complete(policy: Policy, snapshot: Snapshot) -> Snapshot:
    """The snapshot with exactly the policy's components, and no impossible value."""
    roles = [role for role in Role if role in policy.spec.components]
    unread = Missing(Reason.NO_SERIES, "the component was not read")
    engines = {role: snapshot.readings.engines.get(role) or EngineReadings.missing(unread) for role in roles}
    workloads = {role: snapshot.workloads.get(role, Missing(Reason.TARGET_NOT_FOUND, unread.detail)) for role in roles}
    return replace(snapshot, readings=validated(replace(snapshot.readings, engines=engines)), workloads=workloads)


def _observe(policy: Policy, snapshot: Snapshot, state: State) -> tuple[Evidence, Window, State, Demand]:
    """Also gives the demand to remember: demand that may be too low serves this cycle, and is then forgotten."""
    evidence = weigh(policy, snapshot)
    window, learned = learn(policy, snapshot, evidence, state)
    learned = replace(learned, spells=with_spells(policy, snapshot, evidence, state.spells))
    demand = state.demand if snapshot.readings.doubts else learned.demand
    return cross_checked(policy, snapshot, evidence, learned), window, learned, demand


def _outlooks(now: Situation, models: dict[Latency, LatencyModel]) -> dict[Role, Outlook]:
    policy, snapshot = now.policy, now.snapshot
    if isinstance(snapshot.readings.traffic.arrivals_per_s, Missing):
        return {}
    return {
        role: outlook_of(policy, role, snapshot, workload, now.startup_s(role, workload), models, now.state)
        for role, workload in snapshot.workloads.items()
        if isinstance(workload, Workload)
    }


def _price(now: Situation, outlooks: dict[Role, Outlook], models: dict[Latency, LatencyModel]) -> float:
    state, budget = now.state, 1 - now.policy.spec.objective.attainment
    cycle_s = state.clock.cycle_s
    requests_a_cycle = float(state.demand.recent(cycle_s)[-60:, REQUESTS].mean()) * cycle_s
    hopeless = any(model.unreachable for model in models.values())  # a debt that no count can repay is not chased
    urgency = 1.0 if hopeless else state.budget.urgency(budget, requests_a_cycle)
    return miss_price(list(outlooks.values()), budget, urgency)


def _expected_misses(outlook: Outlook | None, proposal: Proposal) -> dict[int, float]:
    if outlook is None:
        return {}
    counts, most = outlook.counts, max(proposal.replicas, proposal.current) + 1
    around = np.arange(max(proposal.replicas - 1, 1), proposal.replicas + 2)
    listed = np.union1d(counts[counts <= most], around)
    shares = np.interp(listed, counts, outlook.ahead)
    return dict(zip(listed.astype(int).tolist(), shares.round(6).tolist(), strict=True))


def _component(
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


def _notes(now: Situation, models: dict[Latency, LatencyModel]) -> Iterator[Cause]:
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
