"""Rebuilding state from history, so that the first decision is a trained one."""

from collections.abc import Iterable
from dataclasses import replace

from sla_planner.planning._demand import DAY_S, SLOT_S
from sla_planner.planning._learning import refit
from sla_planner.planning._observation import completed, observe
from sla_planner.planning._snapshot import Snapshot
from sla_planner.planning._state import State
from sla_planner.policy import Policy

_WARM_CYCLES = 240  # an hour at the default interval
_REFIT_EVERY, _EARLY_REFIT_EVERY = 64, 8  # reading ITL buckets needs a rough model soon; after that, refits can wait


def history_spans(interval_s: float) -> tuple[tuple[float, float], ...]:
    """The history that `warm_start` wants, as (how far back, step), oldest first: yesterday coarsely, then in full."""
    recent = (_WARM_CYCLES * interval_s, interval_s)
    return ((DAY_S + 3600.0, float(SLOT_S)), recent) if recent[0] < DAY_S and interval_s < SLOT_S else (recent,)


def warm_start(policy: Policy, history: Iterable[Snapshot], state: State) -> State:
    """Learn from past snapshots, oldest first, without deciding."""
    for snapshot in history:
        _, _, state, demand = observe(policy, completed(policy, snapshot), state)
        state = state if demand is state.demand else replace(state, demand=demand)
        if state.itl.unfitted >= (_REFIT_EVERY if state.itl.experienced else _EARLY_REFIT_EVERY):
            state = refit(policy, state, force=True)
    return refit(policy, state, force=True)
