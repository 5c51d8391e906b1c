"""One component's variants: what each shows of itself, and their average replica."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array, average_weight
from sla_planner.planning.evidence.assessment import Evidence, EvidenceState, Grade, assess
from sla_planner.planning.latency.learning import LatencyState, Window, learn
from sla_planner.planning.latency.model import MissCurve, WorkloadModel
from sla_planner.planning.reasons import Reason
from sla_planner.planning.sizing.proposals import WorkloadSignals
from sla_planner.planning.snapshot import (
    NOT_EXPOSED,
    Cause,
    EngineReadings,
    Missing,
    Reading,
    Readings,
    Snapshot,
    Traffic,
    Workload,
    known,
)
from sla_planner.policy import Policy, Role, WorkloadId

_LEAST_WEIGHT = 0.01  # a variant that the router ignores must still divide


@dataclass(frozen=True, slots=True)
class Supply:
    ceiling: int | None = None  # the replicas that can be had, since more were asked for in vain
    short_s: float = 0.0  # when that was last seen
    placed: int = 0  # replicas that have a node
    ready: int = 0
    waiting_s: float = 0.0  # since when some of those have been starting, with no progress

    def after(self, workload: Workload, time_s: float) -> "Supply":
        """A pod that takes twice its start-up time counts as one that has no node."""
        placed, ready = workload.expected, workload.ready
        waiting_s = self.waiting_s if ready <= self.ready < min(placed, self.placed) else time_s
        if time_s - waiting_s > 2 * (workload.startup_s or constants.ASSUMED_STARTUP_S) + constants.PERSISTENCE_S:
            return Supply(ready, time_s, placed, ready, waiting_s)
        if workload.is_stalled:
            return Supply(placed, time_s, placed, ready, waiting_s)
        holds = self.ceiling is not None and placed <= self.ceiling and time_s - self.short_s < constants.RETRY_S
        return Supply(self.ceiling if holds else None, self.short_s, placed, ready, waiting_s)


@dataclass(frozen=True, slots=True)
class VariantState:
    evidence: EvidenceState = field(default_factory=EvidenceState)
    latency: LatencyState = field(default_factory=LatencyState)
    supply: Supply = field(default_factory=Supply)
    weight: float = 1.0  # the requests that the router gives one replica, relative to the other variants'
    weighed: float = 0.0  # the decaying count of the requests that showed it
    planned: int | None = None  # its part of the mix, without replicas that are on trial, leaving or not to be had
    trial_s: float | None = None  # when its trial began
    ran: tuple[float, Array] | None = None  # when it last did, and on what mix of requests


def learn_variants(
    policy: Policy, snapshot: Snapshot, evidence: Evidence, window: Window, states: dict[WorkloadId, VariantState]
) -> tuple[dict[WorkloadId, WorkloadSignals], dict[WorkloadId, VariantState]]:
    """Each variant is assessed and modelled as if its pods were the whole fleet, and believed when the whole is."""
    symptoms, states = {}, {key: states.get(key) or VariantState() for key in snapshot.workloads if key.variant}
    for key, state in states.items():
        if not isinstance(workload := snapshot.workloads[key], Workload):
            continue
        traffic = _own_traffic(key, snapshot.readings)
        readings = Readings(snapshot.readings.window_s, traffic, {key: snapshot.readings.engines[key]})
        alone = Snapshot(snapshot.time_s, readings, {key: workload})
        own, assessed = assess(policy, alone, state.latency.lifetime_s, state.evidence)
        # A trial's backlog stays on its first replica, and would be taken for the misses of the mean load on all.
        new = state.trial_s is not None or state.latency.windows_since(0.0) < constants.TRUST_WINDOWS
        grade = Grade.PARTIAL if new and own.workloads[key].overloaded else evidence.grade
        seen, latency = learn(policy, alone, replace(own, grade=grade), state.latency, window.limits)
        symptoms[key] = WorkloadSignals(
            key.role, policy.spec.objective, traffic, own.requests, seen, own.workloads[key]
        )
        supply = state.supply.after(workload, snapshot.time_s)
        returned = state.supply.ceiling is not None and supply.placed > state.supply.placed
        ran = (snapshot.time_s, latency.mix) if workload.ready and latency.mix is not None else state.ran
        planned = None if returned and state.trial_s is None else state.planned  # pods that waited join the mix
        states[key] = replace(state, evidence=assessed, latency=latency, supply=supply, ran=ran, planned=planned)
    for role in Role if evidence.grade is Grade.SOUND else ():
        states |= _weighed({key: one for key, one in symptoms.items() if key.role is role}, states, evidence.elapsed_s)
    return symptoms, states


def _own_traffic(key: WorkloadId, readings: Readings) -> Traffic:
    """The router does not choose by length, so the whole's lengths stand in for any that a variant cannot see."""
    own, whole = readings.engines[key].traffic or Traffic.missing(NOT_EXPOSED), readings.traffic
    unseen = key.role is Role.PREFILL or isinstance(own.output_tokens, Missing)
    return replace(
        own,
        input_tokens=whole.input_tokens if isinstance(own.input_tokens, Missing) else own.input_tokens,
        output_tokens=whole.output_tokens if unseen else own.output_tokens,
        cached_share=whole.cached_share if isinstance(own.cached_share, Missing) else own.cached_share,
    )


def _weighed(
    symptoms: dict[WorkloadId, WorkloadSignals], states: dict[WorkloadId, VariantState], elapsed_s: float
) -> dict[WorkloadId, VariantState]:
    """Variants that serve side by side divide their total weight as the router divides their requests."""
    rates = {key: known(one.traffic.arrivals_per_s) for key, one in symptoms.items() if one.workload.steady}
    arrivals = {key: rate for key, rate in rates.items() if rate is not None}
    if len(arrivals) < 2 or not (total_per_s := sum(arrivals.values())):
        return {}
    total_weight = sum(states[key].weight * symptoms[key].workload.ready for key in arrivals)
    count, keep, result = total_per_s * elapsed_s, 1 - average_weight(elapsed_s, constants.ROUTING_MEMORY_S), {}
    for key, rate in arrivals.items():
        state, latest = states[key], total_weight * rate / total_per_s / symptoms[key].workload.ready
        weighed = state.weighed * keep + count
        weight = state.weight + (latest - state.weight) * count / (weighed + TINY)
        result[key] = replace(state, weight=max(weight, _LEAST_WEIGHT), weighed=weighed)
    return result


@dataclass(frozen=True, slots=True)
class Member:
    key: WorkloadId
    workload: Workload
    state: VariantState
    symptoms: WorkloadSignals
    model: WorkloadModel
    cost: float
    fewest: int
    most: int  # by the policy
    capacity_per_s: float | None  # of one replica, within the objective

    @property
    def obtainable(self) -> int:
        ceiling = self.state.supply.ceiling
        return self.most if ceiling is None else min(ceiling, self.most)

    @property
    def present(self) -> int:
        """Serving or starting."""
        return min(self.workload.desired, self.obtainable)

    @property
    def planned(self) -> int:
        return self.present if self.state.planned is None else min(self.state.planned, self.present)

    @property
    def cost_per_request(self) -> float:
        return self.cost / (self.capacity_per_s or TINY)


def members_of(
    policy: Policy,
    snapshot: Snapshot,
    symptoms: dict[WorkloadId, WorkloadSignals],
    states: dict[WorkloadId, VariantState],
    models: dict[WorkloadId, WorkloadModel],
    costs: dict[WorkloadId, float],
) -> dict[Role, list[Member]]:
    """The variants that could be read, by component."""
    members: dict[Role, list[Member]] = {}
    for key, workload in snapshot.workloads.items():
        if key.variant and isinstance(workload, Workload):
            settings, curve, budget = policy.workloads[key], models[key].curve, 1 - policy.spec.objective.attainment
            bounds = (workload.desired,) * 2 if workload.blocked else (settings.min_replicas, settings.max_replicas)
            capacity = curve.rate_at(budget) if curve else None
            capacity = 0.0 if models[key].unreachable else capacity
            member = Member(key, workload, states[key], symptoms[key], models[key], costs[key], *bounds, capacity)
            members.setdefault(key.role, []).append(member)
    return members


def mean_cost(members: list[Member]) -> float:
    return float(np.average([one.cost for one in members], weights=[one.planned + TINY for one in members]))


def blended_model(members: list[Member]) -> WorkloadModel:
    """The planned mix as if all its replicas were alike. It is trusted as far as its busiest variant's model is."""
    main = max(members, key=lambda one: (one.planned * one.state.weight, one.model.curve is not None))
    if not (curve := main.model.curve):
        return main.model
    used = [(one.planned or 1, one.state.weight, one.model.curve) for one in members if one.planned or one is main]
    parts: list[tuple[int, float, MissCurve]] = [(count, weight, own) for count, weight, own in used if own]
    total = sum(count * weight for count, weight, _ in parts)
    mean = total / sum(count for count, _, _ in parts)
    capacity = min(own.capacity_per_s * mean / weight for _, weight, own in parts)
    rates = curve.rates * (capacity / curve.capacity_per_s)
    shares = [n * weight / total * np.interp(rates * weight / mean, own.rates, own.shares) for n, weight, own in parts]
    seen = min(own.seen_per_s * mean / weight for _, weight, own in parts)
    hopeless = all(one.model.unreachable for one in members if one.obtainable)
    return replace(
        main.model,
        curve=MissCurve(rates, np.sum(shares, axis=0), capacity, seen, curve.work),
        unreachable=main.model.unreachable if hopeless else None,
    )


def notes_on(members: list[Member]) -> Iterator[Cause]:
    for one in members:
        if one.model.unreachable:
            yield Cause(Reason.VARIANT_TOO_SLOW, f"{one.key}: {one.model.unreachable.detail}")
    weighed = [one for one in members if one.capacity_per_s and one.state.weighed >= constants.ENOUGH_REQUESTS]
    for fast, slow in permutations(weighed, 2):
        speed, share = (fast.capacity_per_s or 0) / (slow.capacity_per_s or 1), fast.state.weight / slow.state.weight
        useful = slow.planned or slow.cost_per_request < fast.cost_per_request
        if fast.planned and useful and math.log(speed) > 2 * constants.CAPACITY_DOUBT > 4 * math.log(share):
            detail = f"a replica of {fast.key} can take {speed:.1f} times the requests of {slow.key}'s"
            yield Cause(Reason.ROUTING_WASTES_MIX, f"{detail}, and gets {share:.1f} times as many")
            return


def pooled(policy: Policy, snapshot: Snapshot) -> Snapshot:
    """A variant that cannot be read is a doubt, so the others may still grow."""
    if not any(key.variant for key in snapshot.workloads):
        return snapshot
    readings, doubts = snapshot.readings, list(snapshot.readings.doubts)
    workloads: dict[WorkloadId, Workload | Missing] = {}
    engines: dict[WorkloadId, EngineReadings] = {}
    for role in dict.fromkeys(key.role for key in snapshot.workloads):
        own = {key: one for key, one in snapshot.workloads.items() if key.role is role}
        read = {key: one for key, one in own.items() if isinstance(one, Workload)}
        if role in own or not read:
            first = next(iter(own))
            workloads[role], engines[role] = own[first], readings.engines[first]
            continue
        doubts += [one for one in own.values() if isinstance(one, Missing)]
        serving = [key for key, one in read.items() if one.ready or isinstance(readings.engines[key].running, float)]
        workloads[role] = _workload(policy, read)
        engines[role] = _engine([readings.engines[key] for key in serving or read])
    return replace(snapshot, workloads=workloads, readings=replace(readings, engines=engines, doubts=tuple(doubts)))


def _workload(policy: Policy, variants: dict[WorkloadId, Workload]) -> Workload:
    """Stalled pods are no capacity, and count as stalled only when no variant can stand in."""
    each = variants.values()
    full = all(one.is_stalled or one.desired >= policy.workloads[key].max_replicas for key, one in variants.items())
    return Workload(
        desired=sum(one.expected for one in each),
        ready=sum(one.ready for one in each),
        stalled=sum(one.desired - one.expected for one in each) if full else 0,
        startup_s=max(one.startup_s or 0.0 for one in [one for one in each if one.desired] or each),
    )


def _engine(engines: list[EngineReadings]) -> EngineReadings:
    return EngineReadings(
        running=_total([engine.running for engine in engines]),
        waiting=_total([engine.waiting for engine in engines]),
        tokens_per_s=_total([engine.tokens_per_s for engine in engines]),
        replicas=tuple(replica for engine in engines for replica in engine.replicas),
    )


def _total(readings: list[Reading]) -> Reading:
    numbers = [reading for reading in readings if not isinstance(reading, Missing)]
    return next((reading for reading in readings if isinstance(reading, Missing)), float(sum(numbers)))
