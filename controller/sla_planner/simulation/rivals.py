"""What a team would run instead, tuned with hindsight: the cheapest fixed fleet and the cheapest HPA that pass."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import permutations
from math import ceil, log
from typing import NamedTuple, TypeAlias

import numpy as np

from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.constants import HOUR_S, MINUTE_S
from sla_planner.planning.demand import highest
from sla_planner.planning.latency.forms import OUTPUT, PROMPT
from sla_planner.policy import Role, WorkloadId
from sla_planner.simulation.fleet.interface import Period
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.fleet.service import Service
from sla_planner.simulation.fleet.steady import SteadyFleet
from sla_planner.simulation.outcome import Outcome, scored
from sla_planner.simulation.run import Progress, run
from sla_planner.simulation.setup import Counts, Setup, Totals, describe_counts, totals_of
from sla_planner.words import number

Fleet: TypeAlias = RequestFleet | Service | SteadyFleet

# The defaults of Kubernetes's HPA.
_SYNC_S = 15
_TOLERANCE = 0.1
_DOWN_WINDOW_S = 300

_METRIC_WINDOW_S = 60  # the usual range in the PromQL that feeds one
_NEAR_BEST = 0.01  # where no fleet meets the objective, the rivals aim this far below what the largest one attains
_HPA_NOTCH = 1.05  # the ratio between neighbouring HPA targets that are tried
_HPA_STRIDE = 8  # notches: the search's first steps change a target by about half
_HPA_REACH = 56  # notches: an HPA that fails with 15 times the best fixed fleet's headroom is given up


class HpaMetric(StrEnum):
    TOKENS = "tokens/s"
    CONCURRENCY = "requests in flight"

    def read(self, role: Role, period: Period, interval_s: float) -> float:
        if self == HpaMetric.CONCURRENCY:
            return sum(each.running + each.waiting for key, each in period.gauges.items() if key.role == role)
        tokens = period.mean_output_tokens if role == Role.DECODE else period.mean_input_tokens
        return period.arrivals * tokens / interval_s


@dataclass
class Hpa:
    setup: Setup
    interval_s: float
    metric: HpaMetric
    targets: dict[Role, float]  # for each replica
    order: Sequence[WorkloadId]  # in which a component's replicas fill its variants

    def __post_init__(self) -> None:
        self._values = {role: deque[float](maxlen=ceil(_METRIC_WINDOW_S / self.interval_s)) for role in self.targets}
        self._proposals = {role: deque[int](maxlen=ceil(_DOWN_WINDOW_S / self.interval_s)) for role in self.targets}

    def __call__(self, index: int, period: Period, ready: Counts, desired: Counts) -> Counts:
        totals = {role: self._scale(role, period, max(count, 1)) for role, count in totals_of(desired).items()}
        return self.setup.filled(totals, self.order)

    def _scale(self, role: Role, period: Period, current: int) -> int:
        values, proposals = self._values[role], self._proposals[role]
        values.append(self.metric.read(role, period, self.interval_s))
        need = sum(values) / len(values) / self.targets[role]
        proposal = current if abs(need / current - 1) <= _TOLERANCE else ceil(need)
        proposals.extend((proposal,) if proposals else (current, proposal))
        stable = min(max(current, proposal), max(proposals))
        return min(stable, max(current + 4, 2 * current) << (ceil(self.interval_s / _SYNC_S) - 1))

    def on_fluid(self, service: Service) -> dict[WorkloadId, Array]:
        """The counts for every minute at once. They follow the last minute's tokens, with no tolerance."""
        asked: dict[WorkloadId, Array] = {}
        for role, target in self.targets.items():
            needs = np.ceil(np.roll(_tokens(service, role), 1) / target).clip(min=1)
            totals, places = np.unique(highest(needs, _DOWN_WINDOW_S // MINUTE_S), return_inverse=True)
            filled = [self.setup.filled(dict.fromkeys(self.targets, int(total)), self.order) for total in totals]
            asked |= {
                key: np.array([each[key] for each in filled], float)[places] for key in filled[0] if key.role == role
            }
        return asked


def run_fixed(setup: Setup, fleet: Fleet, counts: Counts, goal: float = 0.0) -> Outcome:
    if isinstance(fleet, RequestFleet):
        outcome = run(setup, fleet, counts, goal=goal)
    elif isinstance(fleet, Service):
        outcome = scored(setup, fleet, {key: np.full(len(fleet.loads), float(count)) for key, count in counts.items()})
    else:
        hour = {key: np.array([float(count)]) for key, count in counts.items()}
        outcome = Outcome.of(setup, HOUR_S, fleet.attainment(counts, setup.objective), hour)
    return replace(outcome, description=describe_counts(counts))


@dataclass(frozen=True)
class _Family:
    """Autoscalers that differ by one level for each component. Higher levels cost more and miss less."""

    name: str
    run: Callable[[Fleet, Totals, float], Outcome]  # at these levels, and with this goal
    clamp: Callable[[Totals], Totals]


class _Rival(NamedTuple):
    levels: Totals  # replicas for a fixed fleet, notches for an HPA
    outcome: Outcome


def _cost(outcome: Outcome) -> tuple[float, float]:
    """GPU-hours break a tie, as when the price is 0."""
    return outcome.cost, outcome.gpu_hours


class Rivals:
    """`guide` is a faster, approximate fleet. If given, each search runs on it first, then finishes on `fleet`."""

    def __init__(self, setup: Setup, fleet: Fleet, progress: Progress, guide: Fleet | None = None) -> None:
        self._setup, self._fleet, self._progress, self._guide = setup, fleet, progress, guide
        self._goal = setup.objective.attainment

    def cheapest_fixed(self, near: Counts | None = None) -> Outcome | None:
        """None if no fleet within the replica limits meets the goal."""
        found = []
        for family in map(self._fixed_family, self._setup.orders()):
            start = family.clamp(totals_of(near or dict.fromkeys(self._setup.workloads, 0)))
            guess = self._search(family, self._guide, start, 1) if self._guide else None
            found.append(self._search(family, self._fleet, guess.levels if guess else start, 1))
        return min((each.outcome for each in found if each), key=_cost, default=None)

    def best_fixed(self, near: Counts | None = None) -> Outcome:
        """Where the objective cannot be met, this lowers the goal, for the HPA too."""
        setup = self._setup
        most = totals_of({key: settings.max_replicas for key, settings in setup.workloads.items()})
        while not (best := self.cheapest_fixed(near)):
            largest = (run_fixed(setup, self._fleet, setup.filled(most, order)) for order in self._setup.orders())
            self._goal = max(outcome.worst for outcome in largest) - _NEAR_BEST
        return best

    def tuned_hpa(self, fixed: Counts, start: Counts) -> Outcome:
        """The better of HPAs on token rate and on concurrency. At level 0 one holds `fixed` under the mean load."""
        rough = self._guide or self._fleet
        means = _mean_metrics(rough, fixed)
        families = [self._hpa_family(metric, means[metric], fixed, start) for metric in means]
        origin = dict.fromkeys(totals_of(fixed), 0)
        found = [(f, best) for f in families if (best := self._search(f, rough, origin, _HPA_STRIDE))]
        family, best = min(found, key=lambda pair: _cost(pair[1].outcome), default=(families[0], None))
        if self._guide:
            best = self._search(family, self._fleet, best.levels if best else origin, 1)
        return best.outcome if best else family.run(self._fleet, origin, 0)

    def _fixed_family(self, order: Sequence[WorkloadId]) -> _Family:
        def run_filled(fleet: Fleet, levels: Totals, goal: float) -> Outcome:
            return run_fixed(self._setup, fleet, self._setup.filled(levels, order), goal)

        return _Family("Sizing a fixed fleet", run_filled, lambda levels: totals_of(self._setup.filled(levels, order)))

    def _hpa_family(self, metric: HpaMetric, means: dict[Role, float], fixed: Counts, start: Counts) -> _Family:
        """HPAs that use the same variants as `fixed`, and first fill the one that is nearest its maximum there."""
        setup, totals = self._setup, totals_of(fixed)
        order = sorted(filter(fixed.get, fixed), key=lambda key: -fixed[key] / setup.workloads[key].max_replicas)
        lowest = {role: -_HPA_REACH - ceil(log(replicas, _HPA_NOTCH)) for role, replicas in totals.items()}

        def run_hpa(fleet: Fleet, levels: Totals, goal: float) -> Outcome:
            targets = {role: means[role] / totals[role] / _HPA_NOTCH**level for role, level in levels.items()}
            if isinstance(fleet, RequestFleet):
                outcome = run(setup, fleet, start, Hpa(setup, fleet.interval_s, metric, targets, order), goal)
            else:
                assert isinstance(fleet, Service)
                outcome = scored(setup, fleet, Hpa(setup, MINUTE_S, metric, targets, order).on_fluid(fleet))
            each = ", ".join(f"{role} {number(target)}" for role, target in targets.items())
            variants = ", then ".join(key.variant for key in order if key.variant)
            return replace(outcome, description=f"{metric} a replica: {each}{variants and f'; on {variants}'}")

        def clamp(levels: Totals) -> Totals:
            return {role: min(max(level, lowest[role]), _HPA_REACH) for role, level in levels.items()}

        return _Family("Tuning an HPA", run_hpa, clamp)

    def _search(self, family: _Family, fleet: Fleet, start: Totals, stride: int) -> _Rival | None:
        """Raise the levels from `start` until the goal is met, then lower or trade them while it is still met."""
        failed: list[Totals] = []

        def trial(levels: Totals) -> _Rival | None:
            if any(all(levels[key] <= known[key] for key in levels) for known in failed):
                return None
            self._progress(family.name, 0)
            if (outcome := family.run(fleet, levels, self._goal)).worst >= self._goal:
                return _Rival(levels, outcome)
            failed.append(levels)
            return None

        def moved(levels: Totals, steps: Totals) -> Totals:
            return family.clamp({role: level + steps.get(role, 0) for role, level in levels.items()})

        def improved(rival: _Rival, steps: Totals) -> _Rival:
            levels = moved(rival.levels, steps)
            other = trial(levels) if levels != rival.levels else None
            return other if other and _cost(other.outcome) < _cost(rival.outcome) else rival

        levels, climb = start, stride
        while not (best := trial(levels)):
            levels, lower = moved(levels, dict.fromkeys(levels, climb)), levels
            if levels == lower:
                return None
            stride, climb = climb, climb * 2
        finishing = self._guide is not None and fleet is self._fleet  # trades were already tried on the guide
        trades = [] if finishing else [{down: -2, up: 1} for down, up in permutations(levels, 2)]
        while stride:
            before = best
            for key in levels:
                best = improved(best, {key: -stride})
            for steps in trades if stride == 1 and best is before else ():
                best = improved(best, steps)
            stride //= 2 if best is before else 1
        return best


def _mean_metrics(fleet: Fleet, fixed: Counts) -> dict[HpaMetric, dict[Role, float]]:
    """Those that this fleet has. None is zero, as targets divide."""
    if isinstance(fleet, Service):
        return {HpaMetric.TOKENS: {role: float(_tokens(fleet, role).mean()) + TINY for role in totals_of(fixed)}}
    assert isinstance(fleet, RequestFleet)  # a steady load needs no autoscaler
    means = {metric: dict.fromkeys(totals_of(fixed), 1e-9) for metric in HpaMetric}
    for period in fleet.serve(fixed):
        for metric, by_role in means.items():
            for role in by_role:
                by_role[role] += metric.read(role, period, fleet.interval_s) / fleet.intervals
    return means


def _tokens(service: Service, role: Role) -> Array:
    return service.loads[:, OUTPUT if role == Role.DECODE else PROMPT]
