"""A component's proposed count as a proposal for each of its variants.

The router gives each replica of a variant its weight over the fleet's total weight. So a variant misses what a fleet of
its own kind would, with as many replicas as that total over its weight. Under round-robin all weights are 1, and the
slowest variant limits all. Where the weights follow speed, capacities add.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.constants import DAY_S
from sla_planner.planning.decision import Proposal
from sla_planner.planning.latency.forms import OUTPUT, PROMPT
from sla_planner.planning.latency.model import MissCurve
from sla_planner.planning.reasons import Reason
from sla_planner.planning.sizing.needs import Need, SizingInput
from sla_planner.planning.sizing.proposals import Sizing
from sla_planner.planning.snapshot import known
from sla_planner.planning.variants.members import Member, VariantState
from sla_planner.policy import Mode, WorkloadId
from sla_planner.words import number

_MAX_COUNTS = 24  # of one variant in one round of the search
_FORBIDDEN = 1e6  # in dearest replicas
_MAX_LISTED = 48


@dataclass(frozen=True, slots=True)
class ExcessCost:
    """How much of the cost of each kind of change has been lost by not making it. At 1, it is made."""

    shrink: float = 0.0
    switch: float = 0.0


@dataclass(frozen=True, slots=True)
class Mixes:
    """The arrays have an entry for each variant. The methods take one mix, or a row for each of many."""

    curves: list[MissCurve]
    costs: Array
    weights: Array
    gpus: Array
    wanted_per_s: float
    held_per_s: float
    allowed: float  # the share that may miss at those loads

    def misses(self, counts: Array, per_s: float) -> Array:
        """The share of requests that miss. Past 1 it goes on rising with the overload, so that a search can follow."""
        weight = counts @ self.weights + TINY
        shares: Array = 1.0 * (counts.sum(axis=-1) == 0) / TINY
        for index, (own, curve) in enumerate(zip(self.weights, self.curves, strict=True)):
            each = per_s * own / weight
            share = np.interp(each, curve.rates, curve.shares) + np.maximum(each / curve.capacity_per_s - 1, 0.0)
            shares = shares + counts[..., index] * own / weight * share
        return shares

    def total(self, counts: Array, held: bool = True) -> Array:
        """The cost, with a penalty for a mix that is too small."""
        excess = np.maximum(self.misses(counts, self.held_per_s if held else self.wanted_per_s) - self.allowed, 0.0)
        total: Array = counts @ self.costs + _FORBIDDEN * float(self.costs.max()) * excess
        return total

    def best(self, start: Array, low: Array, high: Array, total: Callable[[Array], Array] | None = None) -> Array:
        """Vary two variants at a time, from the best mix so far and from the smallest, until nothing is gained."""
        best, starts = start, [start, low]
        for _ in range(2 * len(start)):
            values = [_counts(*bounds) for bounds in zip(low, best, high, strict=True)]
            rows = [best[None]]
            for first, second in combinations(range(len(start)), 2) if len(start) > 1 else [(0, 0)]:
                grid = np.array(np.meshgrid(values[first], values[second])).reshape(2, -1).T
                for origin in starts:
                    rows.append(np.tile(origin, (len(grid), 1)))
                    rows[-1][:, [first, second]] = grid
            mixes = np.concatenate(rows)
            if not (index := int((total or self.total)(mixes).argmin())):
                break
            best, starts = mixes[index], [mixes[index]]
        return best

    def grown(self, now: Array, high: Array, gpus: float) -> Array:
        """The best mix that removes nothing and holds at most `gpus`."""

        def total(counts: Array) -> Array:
            return np.where(counts @ self.gpus <= gpus, self.total(counts, held=False), np.inf)

        return self.best(now, now, high, total)

    def changed(self, now: Array, start: Array, bounds: tuple[Array, Array], gpus: float, added: float) -> Array:
        """The best mix that adds at most the cost `added`, and holds at most `gpus` until the old replicas go.

        Where `gpus` hold growth back, one replica may go before its replacement comes.
        """

        def total(counts: Array) -> Array:
            meanwhile = np.maximum(counts, now) @ self.gpus - self.gpus.max() * starved
            fits = (np.maximum(meanwhile, counts @ self.gpus) <= gpus) & (self._added(counts, now) <= added + TINY)
            return np.where(fits, self.total(counts), np.inf)

        starved = gpus < np.inf and self.grown(now, bounds[1], np.inf) @ self.gpus > gpus
        return self.best(start, *bounds, total)

    def next(
        self, now: Array, bounds: tuple[Array, Array], gpus: float, regret: ExcessCost, elapsed: float
    ) -> tuple[Array, ExcessCost]:
        """Grow at once. Shrink or switch once not doing so has cost as much as doing so. `elapsed` is in start-ups."""
        grown = self.grown(now, bounds[1], gpus)
        if added := float(self._added(grown, now)):
            return self.changed(now, grown, bounds, gpus, added), ExcessCost(0.0, regret.switch)
        shrunk = self.best(now, bounds[0], now)
        switched = self.changed(now, shrunk, bounds, gpus, np.inf)
        switched = switched if (switched < shrunk).any() else shrunk

        def after(share: float, before: Array, counts: Array) -> float:
            gain = float(self.total(before) - self.total(counts))
            cost = float(self._added(counts, now) + self._added(before, counts))
            return max(share + elapsed * (gain / cost if gain > 0 else -1), 0.0)

        regret = ExcessCost(after(regret.shrink, now, shrunk), after(regret.switch, shrunk, switched))
        if regret.switch >= 1:
            return switched, ExcessCost()
        return (shrunk, ExcessCost(0.0, regret.switch)) if regret.shrink >= 1 else (now, regret)

    def _added(self, counts: Array, now: Array) -> Array:
        return np.maximum(counts - now, 0.0) @ self.costs


def _counts(low: float, near: float, high: float) -> Array:
    """Those about the present one, and a selection of the rest that is finer among the small."""
    spread = low - 1 + np.rint(np.geomspace(1, high - low + 1, _MAX_COUNTS))
    return np.unique(np.concatenate([spread, np.clip(near + np.arange(-3, 4), low, high)]))


def is_due(member: Member, mix: Array | None, time_s: float) -> bool:
    if member.workload.desired or not member.obtainable or mix is None:
        return False
    ran_s, ran_mix = member.state.ran or (-math.inf, mix)
    change = float(np.abs(np.log(mix[[PROMPT, OUTPUT]] / ran_mix[[PROMPT, OUTPUT]])).max())
    return time_s - ran_s > DAY_S or change > math.log(constants.OTHER_REQUESTS)


def trial_replicas(member: Member, members: list[Member], time_s: float, drain_s: float) -> int:
    """The replicas that its trial needs now; 0 once it is over.

    The router decides what the replica gets, and one that misses does not show how much it can take. Then more are
    added, once, to share the load, unless a whole fleet of them would cost more than the present one even when full.
    """
    since_s, own, traffic = member.state.trial_s, member.symptoms.workload, member.symptoms.traffic
    if since_s is None:
        return 0
    measured = member.state.latency.windows_since(since_s) >= constants.RECENT_WINDOWS
    given_up = time_s - since_s > constants.RETRY_S + 3 * drain_s or own.queued_s > 2 * drain_s
    if given_up or (measured and member.model.curve):
        return 0
    strained = own.overloaded or member.symptoms.missing
    if not (own.warm == member.present == 1 and (strained or measured)):
        return max(member.present, 1)
    arrivals, completions = known(traffic.arrivals_per_s) or 0.0, known(traffic.completions_per_s) or 0.0
    alike = sum(one.workload.ready * one.state.weight for one in members) / member.state.weight
    full = alike * max(arrivals / (completions + TINY), 1.0)
    if strained and full * member.cost > sum(one.planned * one.cost for one in members):
        return 0
    return min(1 + math.ceil(full / constants.SLACK - alike), member.obtainable)


@dataclass(frozen=True, slots=True)
class Mix:
    proposals: dict[WorkloadId, Proposal]
    expected_misses: dict[WorkloadId, dict[int, float]]  # with the other variants as proposed
    states: dict[WorkloadId, VariantState]
    regret: ExcessCost


@dataclass(slots=True)
class _Plan:
    counts: Array
    ideal: Array  # if every pod could be had
    reason: Reason
    detail: str
    unbudgeted: Array | None = None  # what would be added but for the GPU budget
    trials: dict[int, int] = field(default_factory=dict)  # replicas, by the variant's place
    mixes: Mixes | None = None
    forecast_per_s: float = 0.0
    regret: ExcessCost = field(default_factory=ExcessCost)


def mix(now: SizingInput, sizing: Sizing, members: list[Member], regret: ExcessCost) -> Mix:
    role, time_s = members[0].key.role, now.snapshot.time_s
    whole = sizing.proposals[role]
    sized = whole.adjustments[0].reason in (Reason.SIZED, Reason.UNDER_PRESSURE, Reason.SCHEDULED_MINIMUM)
    if role in sizing.needs and sized:
        plan = _by_model(now, sizing, members, regret)
        _add_trials(now, members, plan)
    else:
        plan = _by_count(whole, members)
    proposals, states = _proposals(now, whole, members, plan), {}
    for index, one in enumerate(members):
        trial_s = (one.state.trial_s or time_s) if index in plan.trials else None
        states[one.key] = replace(one.state, planned=int(plan.counts[index]), trial_s=trial_s)
    misses = {one.key: _expected_misses(plan, index, one, proposals[one.key]) for index, one in enumerate(members)}
    return Mix(proposals, misses, states, plan.regret)


def _by_model(now: SizingInput, sizing: Sizing, members: list[Member], regret: ExcessCost) -> _Plan:
    role = members[0].key.role
    whole, need = sizing.proposals[role], sizing.needs[role]
    mixes, forecast_per_s = _mixes(now, need, members), need.forecast_per_s
    low, high, most = _bounds(members, forecast_per_s)
    # Replicas that have finished their trial are there to be used.
    start = np.clip([one.present if _has_passed(now, one, members) else one.planned for one in members], low, high)
    gpus = max(_gpus_left(now, members), float(start @ mixes.gpus))
    counts, regret = mixes.next(start, (low, high), gpus, regret, now.evidence.elapsed_s / now.horizon_s(role))
    queued = now.evidence.workloads[role].queued_s >= 0
    if (
        queued
        and (counts <= start).all()
        and mixes.misses(counts, forecast_per_s) > mixes.misses(start, forecast_per_s)
    ):
        counts = start
    ideal = mixes.best(counts, low, most) if (high < most).any() else counts
    named = " and ".join(f"{n:.0f} {one.key.variant}" for n, one in zip(counts, members, strict=True) if n) or "none"
    misses = min(float(mixes.misses(counts, forecast_per_s)), 1.0)
    expected = "expected by a schedule" if need.scheduled else "expected"
    detail = f"{number(forecast_per_s)} requests/s {expected}; {named} would miss on {misses:.1%} of them"
    plan = _Plan(counts, ideal, Reason.CHEAPEST_MIX, detail, mixes=mixes, forecast_per_s=forecast_per_s, regret=regret)
    if gpus < math.inf and (wanted := mixes.grown(counts, high, math.inf)) @ mixes.gpus > gpus:
        plan.unbudgeted = wanted - counts
    first = whole.adjustments[0]
    if first.reason is Reason.UNDER_PRESSURE and first.after > first.before:
        needed = float(start @ mixes.weights) * first.after / max(first.before, 1)
        plan.counts, plan.reason, plan.detail = _filled(members, counts, needed, True), first.reason, first.detail
    return plan


def _has_passed(now: SizingInput, member: Member, members: list[Member]) -> bool:
    tried = member.state.trial_s is not None and member.model.curve is not None
    return tried and not _trial_replicas(now, member, members)


def _trial_replicas(now: SizingInput, member: Member, members: list[Member]) -> int:
    return trial_replicas(member, members, now.snapshot.time_s, now.drain_s(member.key.role))


def _mixes(now: SizingInput, need: Need, members: list[Member]) -> Mixes:
    """A variant with no model is taken to be like the dearest known one, and a little dearer: it is the last resort."""
    known = [one for one in members if one.model.curve]
    dearest = max(known, key=lambda one: (not one.model.unreachable, one.cost_per_request))
    likes = [one if one.model.curve else replace(dearest, cost=dearest.cost * 1.05) for one in members]
    curves = [curve for one in likes if (curve := one.model.curve)]
    return Mixes(
        curves,
        np.array([one.cost for one in likes]),
        np.array([one.state.weight for one in likes]),
        np.array([one.workload.gpus_per_replica or 1.0 for one in members]),
        min(need.wanted_per_s, need.forecast_per_s) if need.falling else need.wanted_per_s,
        need.held_per_s,
        now.budget + min(curve.unloaded for curve in curves),
    )


def _bounds(members: list[Member], forecast_per_s: float) -> tuple[Array, Array, Array]:
    """The fewest replicas, the most that can be had, and the most if any could.

    A variant that is too slow stays at its minimum, unless all that the others can give would be overloaded.
    """
    bounds: Array = np.array([(one.fewest, one.obtainable, one.most) for one in members], dtype=float)
    low, high, most = bounds[:, 0], bounds[:, 1], bounds[:, 2]
    slow = np.array([one.model.unreachable is not None for one in members])
    needed = any(one.planned > one.fewest and one.model.unreachable for one in members)
    able = [(one, curve) for one in members if (curve := one.model.curve) and not one.model.unreachable]
    enough = sum(one.obtainable * ((one.capacity_per_s or 0) if needed else own.capacity_per_s) for one, own in able)
    low = np.minimum(low, high)
    if enough > forecast_per_s:
        return low, np.where(slow, low, high), np.where(slow, low, most)
    able_at_most = np.array([bool(one.capacity_per_s) for one in members]) & slow.any()
    return np.where(able_at_most, high, low), high, most


def _gpus_left(now: SizingInput, members: list[Member]) -> float:
    """What the budget and the pool leave after the other component."""
    limits = [gpus for gpus in (now.policy.spec.gpu_budget.max, now.snapshot.gpu_allowance) if gpus is not None]
    others = (one for key, one in now.workloads.items() if key is not members[0].key.role)
    return min(limits, default=math.inf) - sum(one.desired * (one.gpus_per_replica or 1) for one in others)


def _add_trials(now: SizingInput, members: list[Member], plan: _Plan) -> None:
    """A trial begins when no other runs, the budgets have room, and no model says that its replica would drown."""
    plan.trials = {i: count for i, one in enumerate(members) if (count := _trial_replicas(now, one, members))}
    for index, one in enumerate(members):
        if one.planned and not one.model.curve and one.state.trial_s is None:
            plan.trials[index] = one.present
    if now.policy.spec.mode is Mode.DRY_RUN:  # an imagined replica cannot be measured
        return
    attainment = now.error_budget.attainment()
    spent = attainment is not None and attainment.estimate <= now.policy.spec.objective.attainment
    room = not spent or not any(one.capacity_per_s for one in members)
    running = any(members[index].obtainable for index in plan.trials)
    if running or now.fallback or not room or not (mixes := plan.mixes) or now.evidence.idle_s >= 0:
        return
    for index, one in sorted(enumerate(members), key=lambda item: item[1].cost):
        counts = plan.counts + (np.arange(len(members)) == index)
        before, after = mixes.misses(np.array([plan.counts, counts]), plan.forecast_per_s)
        drowns = one.model.curve and after > before + now.budget
        fits = counts @ mixes.gpus <= _gpus_left(now, members)
        if is_due(one, now.latency.mix, now.snapshot.time_s) and fits and not drowns:
            plan.trials[index] = 1
            return


def _by_count(whole: Proposal, members: list[Member]) -> _Plan:
    """Without a model, or without traffic, the mix changes only as far as the component's count does."""
    first, change = whole.adjustments[0], whole.replicas - whole.current
    desired = np.array([one.workload.desired for one in members], dtype=float)
    low = np.array([min(one.fewest, one.obtainable) for one in members], dtype=float)
    counts = np.maximum([one.present for one in members], low)
    if whole.may_sleep:
        counts = desired = 0 * counts
    elif first.reason in (Reason.IDLE, Reason.WAKING) and len(whole.adjustments) == 1:
        counts = desired = _filled(members, low, whole.replicas, afresh=True)
    elif change < 0:
        counts[np.argmax([one.cost for one in members] * (counts > low))] -= (counts > low).any()
    else:
        lost = sum(max(min(one.state.planned or 0, one.workload.desired) - one.obtainable, 0) for one in members)
        counts = _filled(members, counts, counts.sum() + max(change, lost))
    return _Plan(counts, desired, first.reason, first.detail)


def _filled(members: list[Member], counts: Array, total: float, weighed: bool = False, afresh: bool = False) -> Array:
    """Add replicas, or their weights, up to a total: where some already run unless `afresh`, and the cheapest first."""
    counts, units = counts.copy(), np.array([one.state.weight if weighed else 1.0 for one in members])

    def rank(index: int) -> tuple[bool | float, ...]:
        one = members[index]
        running = () if afresh else (counts[index] >= one.present, not counts[index])
        return one.model.unreachable is not None, *running, not one.model.curve, one.cost / units[index]

    for index in sorted(range(len(members)), key=rank):
        lacking = math.ceil((total - counts @ units) / units[index] - 1e-9)
        counts[index] += max(min(lacking, members[index].obtainable - counts[index]), 0)
    return counts


def _proposals(now: SizingInput, whole: Proposal, members: list[Member], plan: _Plan) -> dict[WorkloadId, Proposal]:
    role, counts = members[0].key.role, plan.counts
    minimum = 0 if whole.may_sleep else now.policy.spec.components[role].min_replicas
    floor = _filled(members, counts, minimum)
    scheduled = _filled(members, floor, now.scheduled[role])
    short = [one.key for one, ideal in zip(members, plan.ideal, strict=True) if one.obtainable < min(ideal, one.most)]
    full = all(count >= one.obtainable or one.model.unreachable for one, count in zip(members, counts, strict=True))
    lacking = max(whole.adjustments[0].after - int(counts.sum()), 0) if full else 0
    starting = [one.key for one, count in zip(members, scheduled, strict=True) if count > one.workload.ready]
    proposals = {}
    for index, one in enumerate(members):
        count, reason, detail, desired = int(counts[index]), plan.reason, plan.detail, one.workload.desired
        if short and count > plan.ideal[index]:
            reason, detail = Reason.SPILL_OVER, f"{short[0]} cannot get its pods; {detail}".removesuffix("; ")
        if plan.trials.get(index, 0) > count:
            count, reason, detail = plan.trials[index], Reason.TRYING_VARIANT, "its speed is being measured"
        count += len(one.symptoms.workload.stuck) if plan.mixes and count else 0
        unbudgeted = 0 if plan.unbudgeted is None else int(plan.unbudgeted[index])
        proposal = Proposal.of(desired, count + unbudgeted + lacking * (count >= one.most), reason, detail)
        if unbudgeted:
            proposal = proposal.adjusted(count, Reason.GPU_BUDGET)
        for counted, why in ((floor, Reason.AT_MINIMUM), (scheduled, Reason.SCHEDULED_MINIMUM)):
            proposal = proposal.adjusted(max(proposal.replicas, int(counted[index])), why)
        if one.key in short and count >= one.obtainable:
            # Pods that wait show when capacity returns. They count against a GPU budget, so there one must do.
            waiting = max(desired if _gpus_left(now, members) == math.inf else 0, count + 1)
            why = one.workload.stalls[0].reason if one.workload.stalls else Reason.UNSCHEDULABLE
            proposal = proposal.adjusted(waiting, why, "pods wait for capacity to return")
        if others := [key for key in starting if key != one.key]:
            proposal = proposal.kept_up_to(one.workload.ready, Reason.AWAITING_REPLACEMENT, f"{others[0]} is starting")
        from_policy = whole.from_policy or bool(scheduled[index] > counts[index])
        proposals[one.key] = replace(proposal, may_sleep=whole.may_sleep, from_policy=from_policy)
    return proposals


def _expected_misses(plan: _Plan, index: int, member: Member, proposal: Proposal) -> dict[int, float]:
    if plan.mixes is None:
        return {}
    most = max(proposal.replicas, proposal.current, proposal.adjustments[0].after) + 1
    listed = sorted({proposal.current, proposal.replicas, *range(0, most + 1, math.ceil(most / _MAX_LISTED))})
    counts = np.tile(plan.counts, (len(listed), 1))
    counts[:, index] = listed if member.obtainable == member.most else np.minimum(listed, member.obtainable)
    shares = np.minimum(plan.mixes.misses(counts, plan.forecast_per_s), 1.0)
    return dict(zip(listed, shares.round(6).tolist(), strict=True))
