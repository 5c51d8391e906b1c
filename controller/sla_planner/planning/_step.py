"""The one function that decides: weigh the evidence, learn, size, guard, and say why."""

from dataclasses import replace

from sla_planner.planning._account import component_decision, expected_misses_near, notes_on
from sla_planner.planning._decision import Decision, Latency
from sla_planner.planning._evidence import known
from sla_planner.planning._gpus import keep_within_budget
from sla_planner.planning._learning import refit
from sla_planner.planning._load import REQUESTS
from sla_planner.planning._model import LatencyModel, latency_models
from sla_planner.planning._observation import completed, observe
from sla_planner.planning._outlook import Outlook, outlook_of
from sla_planner.planning._proposals import decide_count
from sla_planner.planning._situation import Situation
from sla_planner.planning._sizing import miss_price
from sla_planner.planning._snapshot import Missing, Snapshot, Workload
from sla_planner.planning._state import State
from sla_planner.planning._trust import distrust, fallback
from sla_planner.policy import Policy, Role


def step(policy: Policy, snapshot: Snapshot, state: State) -> tuple[Decision, State]:
    """Decide each component's replicas. The same arguments always give the same result."""
    snapshot = completed(policy, snapshot)
    evidence, window, seen, kept_demand = observe(policy, snapshot, state)
    state = refit(policy, seen)
    models = latency_models(policy, state)
    doubt = distrust(models, state)
    cause, spells = fallback(evidence, doubt, state.spells)
    now = Situation(policy, snapshot, evidence, window, cause, state)

    outlooks = _outlooks(now, models) if doubt is None else {}
    if outlooks:
        urgency = _urgency(now, models)
        now = replace(now, price=miss_price(list(outlooks.values()), now.budget, urgency), urgency=urgency)
    workloads = {role: workload for role, workload in snapshot.workloads.items() if isinstance(workload, Workload)}
    counts = {role: decide_count(now, role, workload, outlooks.get(role)) for role, workload in workloads.items()}
    proposals = {role: proposal for role, (proposal, _) in counts.items()}
    misses = {role: expected_misses_near(outlooks.get(role), proposal) for role, proposal in proposals.items()}
    if budgets := [gpus for gpus in (policy.spec.gpu_budget.max, snapshot.gpu_allowance) if gpus is not None]:
        proposals = keep_within_budget(policy, min(budgets), snapshot.workloads, proposals, misses)

    attainment = state.budget.attainment
    decision = Decision(
        time_s=snapshot.time_s,
        components={
            role: component_decision(now, role, models, outlooks.get(role), proposals.get(role), misses.get(role, {}))
            for role in snapshot.workloads
        },
        fallback=cause,
        notes=(*notes_on(now, models if doubt is None else {}), *snapshot.readings.notes),
        model_trusted=doubt is None,
        arrivals_per_s=known(snapshot.readings.traffic.arrivals_per_s),
        miss_share=window.miss_share,
        attainment=attainment,
        error_budget_left=None if attainment is None else 1 - (1 - attainment) / now.budget,
        miss_price=now.price,
    )
    components = state.components | {role: memory for role, (_, memory) in counts.items()}
    return decision, replace(state, components=components, demand=kept_demand, spells=spells)


def _outlooks(now: Situation, models: dict[Latency, LatencyModel]) -> dict[Role, Outlook]:
    if isinstance(now.snapshot.readings.traffic.arrivals_per_s, Missing):
        return {}
    return {
        role: outlook_of(now, role, workload, models)
        for role, workload in now.snapshot.workloads.items()
        if isinstance(workload, Workload)
    }


def _urgency(now: Situation, models: dict[Latency, LatencyModel]) -> float:
    if any(model.unreachable for model in models.values()):  # a debt that no count can repay is not chased
        return 1.0
    state, cycle_s = now.state, now.state.clock.cycle_s
    requests_a_cycle = float(state.demand.recent(cycle_s)[-60:, REQUESTS].mean()) * cycle_s
    return state.budget.urgency(now.budget, requests_a_cycle)
