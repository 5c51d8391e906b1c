"""Requests that the objective does not cover: their load, the capacity that is spare for them, and their deadline.

They are no demand, so the rule does not see them. They add replicas only for a deadline, or when they take more than
is spare and the covered requests miss. Rates of batch requests are at the batch's own lengths.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from sla_planner.planning import constants, schedules
from sla_planner.planning.arrays import NEGLIGIBLE, TINY, Array, average_weight
from sla_planner.planning.constants import DAY_S, MINUTE_S
from sla_planner.planning.demand import History, averaged, highest
from sla_planner.planning.latency.forms import KV_READS, LOAD_COLUMNS, OUTPUT, REQUESTS, mix_of
from sla_planner.planning.reasons import Reason
from sla_planner.planning.sizing.needs import Need, SizingInput
from sla_planner.planning.sizing.proposals import Sizing
from sla_planner.planning.snapshot import Cause, Missing, Snapshot, known
from sla_planner.policy import Role, WorkloadId
from sla_planner.policy.schema import BatchWork
from sla_planner.words import duration, number

_MOMENTS = 200  # at which the time until a deadline is sampled


@dataclass(frozen=True, slots=True)
class BatchState:
    history: History = field(default_factory=History)  # of the load that reached the engines
    mix: Array | None = None
    offered_per_s: float = 0.0  # the spare capacity while there was a backlog, averaged like the second of `averages`
    excess_misses: float = 0.0  # a decaying count of the covered requests that missed beyond what is allowed
    crowding_per_s: float = 0.0  # the rate that counts as demand, since it made covered requests miss
    floors: dict[Role, int] = field(default_factory=dict)  # for the deadline

    def without_queue(self, snapshot: Snapshot, covered: History) -> Snapshot:
        """A queue that holds both kinds of request is divided as their arrivals are."""
        readings, arrivals = snapshot.readings, known(snapshot.readings.traffic.arrivals_per_s)
        if not (readings.batch and readings.batch.in_queues) or arrivals is None:
            return snapshot
        own = max(arrivals, float(covered.averages[0, REQUESTS])) + TINY
        share = own / (own + max(readings.batch.started_per_s, float(self.history.averages[0, REQUESTS])))
        engines = {
            key: one if isinstance(one.waiting, Missing) else replace(one, waiting=one.waiting * share)
            for key, one in readings.engines.items()
        }
        return replace(snapshot, readings=replace(readings, engines=engines))

    def after(self, snapshot: Snapshot, elapsed_s: float, covered_mix: Array | None) -> tuple[Array, "BatchState"]:
        """Also returns the batch load. Until a batch request has finished, its lengths are taken to be the others'."""
        batch, mix, load = snapshot.readings.batch, self.mix, np.zeros(LOAD_COLUMNS)
        if batch and (prompt := known(batch.input_tokens)) and (answer := known(batch.output_tokens)):
            cached = min(known(snapshot.readings.traffic.cached_share) or 0.0, 0.999)
            measured, count = mix_of(prompt, answer, cached), batch.finished_per_s * elapsed_s
            mix = measured if mix is None else mix + (measured - mix) * count / (count + constants.ENOUGH_REQUESTS)
        if batch and (lengths := covered_mix if mix is None else mix) is not None:
            load = batch.started_per_s * lengths
        if not (elapsed_s and (batch or self.history.chunks)):
            return load, self
        return load, replace(self, mix=mix, history=self.history.after(load, {}, snapshot.time_s, elapsed_s, True))


class _Capacity:
    """What one component's replicas can give to batch requests. Loads are in covered requests a second."""

    def __init__(self, now: SizingInput, role: Role, need: Need, work: Array, mix: Array, batch_mix: Array) -> None:
        self._now, self._role, self._need, self._work = now, role, need, work / float(work @ mix)
        self.cost = float(self._work @ batch_mix)  # of a batch request
        latest, self.usual, _ = (now.history.averages @ self._work).tolist()
        self.load = max(need.forecast_per_s, latest)

    def each(self, replicas: Array | int) -> Array:
        """The load that one of this many replicas may be filled to."""
        need, share = self._need, constants.FILLED_MISSES * self._need.budget
        load = np.minimum(need.knee.load_at(share, np.maximum(replicas, 1)), constants.FULLEST)
        each: Array = need.replica_per_s * load / need.knee.safe_load(need.budget) / max(need.settings.margin, 1.0)
        return each

    def spare(self, replicas: Array | int, load: Array | float) -> Array:
        return np.maximum(replicas * self.each(replicas) - load, 0.0) / self.cost

    def coming(self, times_s: Array) -> tuple[Array, Array]:
        """The rule's count and the load at these times, as the present ones give way to those of a day earlier."""
        now, rule, fewest = self._now, self._need.settings, self._now.policy.spec.components[self._role].min_replicas
        past_s, loads = now.history.loads()
        load = averaged(loads @ self._work, rule.memory_s)
        held = highest(load, math.ceil(rule.hold_s / MINUTE_S)) / self._need.replica_per_s
        counts = np.maximum(np.ceil(rule.headroom * held + rule.spare * np.sqrt(np.minimum(held, 1.0))), fewest)
        then_s = past_s[-1] + (times_s - past_s[-1]) % DAY_S - DAY_S
        later = -np.expm1((times_s[0] - times_s) / constants.LOAD_MEMORIES_S[-1])
        counts, load = (x[-1] + later * (np.interp(then_s, past_s, x, left=x[-1]) - x[-1]) for x in (counts, load))
        return counts, load


def _capacities(now: SizingInput, needs: Mapping[Role, Need], state: BatchState) -> dict[Role, _Capacity]:
    """Empty unless the data and every component's model can be trusted."""
    mix, roles = now.latency.mix, now.policy.spec.components
    curves = {role: one.curve for role in needs if (one := now.models[role]).curve and not one.doubt}
    if now.fallback or mix is None or len(curves) < len(roles):
        return {}
    batch_mix = mix if state.mix is None else state.mix
    return {role: _Capacity(now, role, needs[role], curve.work, mix, batch_mix) for role, curve in curves.items()}


def spare_tokens_per_s(
    now: SizingInput,
    needs: Mapping[Role, Need],
    targets: Mapping[WorkloadId, int],
    unaided: Mapping[Role, int],
    state: BatchState,
) -> tuple[float | None, BatchState]:
    """The input and output tokens of all batch requests together that fit on the warm replicas that are to stay."""
    if not (capacities := _capacities(now, needs, state)) or (mix := now.latency.mix) is None:
        return None, state
    own, mix = now.evidence.workloads, mix if state.mix is None else state.mix
    per_s = math.inf if all(one.queued_s < 0 for one in own.values()) else 0.0
    for role, one in capacities.items():
        warm, staying = own[role].warm, [count for key, count in targets.items() if key.role is role]
        per_s = min(per_s, float(one.spare(min(warm, sum(staying or [warm]), unaided.get(role, warm)), one.load)))
    change = per_s * (now.snapshot.readings.backlog != 0) - state.offered_per_s
    offered = state.offered_per_s + change * average_weight(now.evidence.elapsed_s, constants.LOAD_MEMORIES_S[1])
    return per_s * float(mix[KV_READS] / mix[OUTPUT] + mix[OUTPUT] / 2), replace(state, offered_per_s=offered)


def size_for_batch(now: SizingInput, sizing: Sizing, state: BatchState) -> tuple[Sizing, dict[Role, int], BatchState]:
    """Also returns the counts before any is added for crowding: offering those replicas would keep them for ever."""
    capacities, backlog = _capacities(now, sizing.needs, state), now.policy.spec.batch
    floors, risk = _deadline(now, backlog, capacities, state) if backlog else ({}, "")
    left = now.snapshot.readings.backlog
    detail = f"{left:,.0f} batch requests are left" if isinstance(left, float) else "the backlog cannot be read"
    sizing = _raised(sizing, floors, Cause(Reason.BATCH_DEADLINE, detail))
    notes = [Cause(Reason.DEADLINE_AT_RISK, risk)] if risk else []
    state, unaided = _crowding(now, capacities, replace(state, floors=floors)), {}
    if state.crowding_per_s and capacities:
        per_s = min(state.crowding_per_s, float(state.history.averages[1, REQUESTS]))
        detail = f"{number(per_s)} batch requests a second count as demand, as they exceed the spare capacity"
        notes.append(Cause(Reason.BATCH_CROWDING, detail))
        unaided, floors = {role: sizing.proposals[role].replicas for role in capacities}, {}
        for role, one in capacities.items():
            load = max(sizing.needs[role].held_per_s, one.load) + per_s * one.cost
            floors[role] = math.ceil(load / float(one.each(now.workloads[role].desired)))
        sizing = _raised(sizing, floors, notes[-1])
    return replace(sizing, notes=(*sizing.notes, *notes)), unaided, state


def _raised(sizing: Sizing, floors: Mapping[Role, int], cause: Cause) -> Sizing:
    """Variants are chosen for a load and not for a count, so the need is raised too."""
    proposals, needs = dict(sizing.proposals), dict(sizing.needs)
    for role, floor in floors.items():
        if role in proposals and floor > proposals[role].replicas:
            proposals[role] = replace(proposals[role].adjusted(floor, cause.reason, cause.detail), may_sleep=False)
        if (need := needs.get(role)) and floor > need.replicas(need.wanted_per_s):
            needs[role] = need.raised(floor * need.replica_per_s)
    return replace(sizing, proposals=proposals, needs=needs)


def _crowding(now: SizingInput, capacities: Mapping[Role, _Capacity], state: BatchState) -> BatchState:
    """From when the covered requests miss beside more batch than was spare, until the batch fits again."""
    if not (capacities and state.history.chunks):
        return state
    requests, attainment = now.evidence.requests, now.error_budget.attainment()
    spent = attainment is not None and attainment.estimate < 1 - now.budget
    missed = max((share.estimate for share in now.window.judged.values()), default=0.0)
    excess = (missed - now.budget * (1 if spent else constants.WORST_MOMENT)) * requests.with_ttft
    excess = max(excess + state.excess_misses * math.exp(-now.evidence.elapsed_s / constants.SETTLING_S), 0.0)
    per_s, crowding = float(state.history.averages[1, REQUESTS]), state.crowding_per_s
    if (
        per_s
        <= state.offered_per_s * math.exp(constants.CAPACITY_DOUBT) + constants.FEW_REQUESTS / constants.SETTLING_S
    ):
        crowding = 0.0
    elif excess > constants.FEW_REQUESTS:
        crowding = max(crowding, per_s)
    return replace(state, excess_misses=excess, crowding_per_s=crowding)


def _deadline(
    now: SizingInput, backlog: BatchWork, capacities: Mapping[Role, _Capacity], state: BatchState
) -> tuple[dict[Role, int], str]:
    """The counts to keep for the backlog, and why its deadline is at risk, if it is."""
    left, left_s = now.snapshot.readings.backlog, _seconds_left(backlog, now.snapshot.time_s)
    if left is None or isinstance(left, Missing):
        return state.floors, f"the backlog cannot be read: {left.detail if left else ''}".removesuffix(": ")
    if not left:
        return {}, ""
    work = f"{left:,.0f} batch requests are due in {duration(left_s)}"
    awake = {role: part.min_replicas for role, part in now.policy.spec.components.items()}
    before = awake | state.floors
    if not capacities:
        passing = now.fallback and now.fallback.reason in (Reason.RECOVERING, Reason.NO_READY_WORKERS)
        return before, "" if passing else f"{work}, and nothing can be planned without a trusted model"
    lead_s = schedules.lead_s(now.snapshot)
    reserve_s = lead_s + constants.DEADLINE_RESERVE_S
    usable_s = max(left_s - reserve_s, left_s / 3)
    lacking, enough, per_s = _counts(now, capacities, left / (usable_s * constants.DEADLINE_SHARE), usable_s)
    if left_s < 2 * reserve_s:  # too late to leave a replica for later, or to get one back
        floors = {role: max(before[role], enough[role]) for role in enough}
    else:
        floors = {role: max(min(before[role], enough[role]), lacking[role]) for role in enough}
        floors = {role: max(floor, awake[role]) for role, floor in _matched(now, capacities, floors).items()}
    kept = {role: min(floor, before[role]) for role, floor in floors.items()}
    sent_per_s, offered = float(state.history.averages[1, REQUESTS]), state.offered_per_s
    spare = min(float(one.spare(now.evidence.workloads[role].warm, one.load)) for role, one in capacities.items())
    unused = offered - sent_per_s > max(offered, spare, constants.ENOUGH_REQUESTS / constants.AVERAGE_S) / 2
    if unused and sent_per_s * left_s < left:
        seen = f"{number(sent_per_s)} a second are seen to start, where {number(offered)} could"
        return kept, f"{work}, but {seen}; check the dispatcher, and that its requests have a batch priority"
    short = f"{work}, and the most replicas that are allowed can finish {per_s * left_s:,.0f}"
    return kept if left_s < lead_s else floors, short if per_s * left_s < left else ""


def _matched(now: SizingInput, capacities: Mapping[Role, _Capacity], floors: Mapping[Role, int]) -> dict[Role, int]:
    """Prefill and decode serve the same requests, so a replica waits while the other component could not match it."""
    each = capacities.items()
    both = min(float(one.spare(max(floors[role], now.workloads[role].desired), one.usual)) for role, one in each)
    return {role: floors[role] - bool(one.spare(floors[role] - 1, one.usual) >= both) for role, one in each}


def _counts(
    now: SizingInput, capacities: Mapping[Role, _Capacity], wanted_per_s: float, usable_s: float
) -> tuple[dict[Role, int], dict[Role, int], float]:
    """The last counts that would fall short if kept from now on, the first that would not, and the rate on those.

    Keeping the former starts each replica as late as it can be, without ever needing more than the latter.
    """
    times_s = now.snapshot.time_s + np.linspace(0, usable_s, _MOMENTS)
    coming = {role: one.coming(times_s) for role, one in capacities.items()}
    most = {role: now.policy.spec.components[role].max_replicas for role in capacities}
    gpus = {role: now.workloads[role].gpus_per_replica or 1 for role in capacities}
    lacking = counts = dict.fromkeys(capacities, 0)
    while True:
        rates = {
            role: one.spare(np.clip(coming[role][0], counts[role], most[role]), coming[role][1])
            for role, one in capacities.items()
        }
        per_s = float(np.min([*rates.values()], axis=0).mean())
        if per_s >= wanted_per_s:
            return lacking, counts, per_s
        role, lacking = min(rates, key=lambda role: rates[role].mean()), counts
        counts = counts | {role: max(counts[role], int(coming[role][0].min())) + 1}
        held = sum(max(count, coming[each][0].min()) * gpus[each] for each, count in counts.items())
        if counts[role] > most[role] or held > (now.policy.spec.gpu_budget.max or math.inf):
            return lacking, lacking, per_s


def _seconds_left(backlog: BatchWork, time_s: float) -> float:
    zone = ZoneInfo(backlog.time_zone)
    today = datetime.fromtimestamp(time_s, zone).date()
    due = (datetime.combine(today + timedelta(days=days), backlog.deadline, zone) for days in (0, 1))
    return next(left_s for one in due if (left_s := one.timestamp() - time_s) > NEGLIGIBLE)
