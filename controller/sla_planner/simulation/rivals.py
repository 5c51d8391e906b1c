"""What a team would run instead, tuned with hindsight: the cheapest fixed fleet and the cheapest HPA that pass."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain, count, permutations, product
from math import ceil, log

import numpy as np

from sla_planner.policy import Role, WorkloadId
from sla_planner.simulation.fleet.interface import Fleet, Period
from sla_planner.simulation.run import Autoscaler, Outcome, Progress, run, run_to_goal
from sla_planner.simulation.setup import Counts, Setup, Totals, totals_of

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


class Hpa:
    """A component's replicas fill its variants in `order`."""

    def __init__(
        self,
        setup: Setup,
        interval_s: float,
        metric: HpaMetric,
        targets: dict[Role, float],
        order: Sequence[WorkloadId],
    ) -> None:
        self._setup, self._interval_s, self._metric, self._targets = setup, interval_s, metric, targets
        self._order = order
        self._values = {role: deque[float](maxlen=ceil(_METRIC_WINDOW_S / interval_s)) for role in targets}
        self._proposals = {role: deque[int](maxlen=ceil(_DOWN_WINDOW_S / interval_s)) for role in targets}

    def __call__(self, index: int, period: Period | None, ready: Counts, desired: Counts) -> Counts:
        if period is None:
            return {}
        totals = {role: self._scale(role, period, max(count, 1)) for role, count in totals_of(desired).items()}
        return self._setup.filled(totals, self._order)

    def _scale(self, role: Role, period: Period, current: int) -> int:
        values, proposals = self._values[role], self._proposals[role]
        values.append(self._metric.read(role, period, self._interval_s))
        need = sum(values) / len(values) / self._targets[role]
        proposal = current if abs(need / current - 1) <= _TOLERANCE else ceil(need)
        proposals.extend((proposal,) if proposals else (current, proposal))
        stable = min(max(current, proposal), max(proposals))
        return min(stable, max(current + 4, 2 * current) << (ceil(self._interval_s / _SYNC_S) - 1))


@dataclass(frozen=True)
class Rival:
    outcome: Outcome
    description: str
    levels: Totals = field(default_factory=dict)  # replicas for a fixed fleet, notches for an HPA


def describe_counts(replicas: Counts) -> str:
    return " + ".join(f"{count} {key}" for key, count in replicas.items() if count or not key.variant)


def hold(index: int, period: Period | None, ready: Counts, desired: Counts) -> Counts:
    return {}


@dataclass(frozen=True)
class _Family:
    """Autoscalers that differ by one level for each component. Higher levels cost more and miss less."""

    name: str
    make: Callable[[Totals], tuple[Counts, Autoscaler]]  # the fleet to start from, and what scales it
    describe: Callable[[Totals], str]
    clamp: Callable[[Totals], Totals]


class Rivals:
    """`guide` is a faster, approximate fleet. If given, each search runs on it first, then finishes on `fleet`."""

    def __init__(self, setup: Setup, fleet: Fleet, progress: Progress, guide: Fleet | None = None) -> None:
        self._setup, self._fleet, self._progress, self._guide = setup, fleet, progress, guide
        self._goal = setup.objective.attainment
        self._trials = count(1)

    def cheapest_fixed(self, near: Counts | None = None) -> Rival | None:
        """None if no fleet within the replica limits meets the goal."""
        found = []
        for family in map(self._fixed_family, self._orders()):
            start = family.clamp(totals_of(near or dict.fromkeys(self._setup.workloads, 0)))
            guess = self._search(family, self._guide, start, 1) if self._guide else None
            found.append(self._search(family, self._fleet, guess.levels if guess else start, 1))
        return min(filter(None, found), key=self._cost, default=None)

    def best_fixed(self, near: Counts | None = None) -> Rival:
        """Where the objective cannot be met, this lowers the goal, for the HPA too."""
        setup = self._setup
        most = totals_of({key: settings.max_replicas for key, settings in setup.workloads.items()})
        while not (best := self.cheapest_fixed(near)):
            largest = (run(setup, self._fleet, setup.filled(most, order), hold) for order in self._orders())
            self._goal = max(outcome.attainment for outcome in largest) - _NEAR_BEST
        return best

    def tuned_hpa(self, fixed: Counts, start: Counts) -> Rival:
        """The better of HPAs on token rate and on concurrency. At level 0 one holds `fixed` under the mean load."""
        rough = self._guide or self._fleet
        means = _mean_metrics(rough, fixed)
        families = [self._hpa_family(metric, means[metric], fixed, start) for metric in HpaMetric]
        origin = dict.fromkeys(totals_of(fixed), 0)
        found = [(f, best) for f in families if (best := self._search(f, rough, origin, _HPA_STRIDE))]
        family, best = min(found, key=lambda pair: self._cost(pair[1]), default=(families[0], None))
        if self._guide:
            best = self._search(family, self._fleet, best.levels if best else origin, 1)
        return best or Rival(run(self._setup, self._fleet, *family.make(origin)), family.describe(origin))

    def _orders(self) -> Iterator[Sequence[WorkloadId]]:
        """In each component, one variant alone, or one that overflows into each of the others, or into them all."""
        choices = []
        for role in self._setup.policy.spec.components:
            keys = [key for key in self._setup.workloads if key.role == role]
            by_price = tuple(sorted(keys, key=lambda key: self._setup.cost_per_hour({key: 1})))
            choices.append(dict.fromkeys([*permutations(keys, 1), *permutations(keys, 2), by_price]))
        return (tuple(chain(*orders)) for orders in product(*choices))

    def _fixed_family(self, order: Sequence[WorkloadId]) -> _Family:
        def counts(levels: Totals) -> Counts:
            return self._setup.filled(levels, order)

        return _Family(
            "Sizing a fixed fleet",
            lambda levels: (counts(levels), hold),
            lambda levels: describe_counts(counts(levels)),
            lambda levels: totals_of(counts(levels)),
        )

    def _hpa_family(self, metric: HpaMetric, means: dict[Role, float], fixed: Counts, start: Counts) -> _Family:
        """HPAs that use the same variants as `fixed`, and first fill the one that is nearest its maximum there."""
        setup, totals = self._setup, totals_of(fixed)
        order = sorted(filter(fixed.get, fixed), key=lambda key: -fixed[key] / setup.workloads[key].max_replicas)
        lowest = {role: -_HPA_REACH - ceil(log(replicas, _HPA_NOTCH)) for role, replicas in totals.items()}

        def targets(levels: Totals) -> dict[Role, float]:
            return {role: means[role] / totals[role] / _HPA_NOTCH**level for role, level in levels.items()}

        def describe(levels: Totals) -> str:
            parts = (f"{role} {float(f'{target:.3g}'):,g}" for role, target in targets(levels).items())
            variants = ", then ".join(key.variant for key in order if key.variant)
            return f"{metric} a replica: {', '.join(parts)}{variants and f'; on {variants}'}"

        return _Family(
            "Tuning an HPA",
            lambda levels: (start, Hpa(setup, self._fleet.interval_s, metric, targets(levels), order)),
            describe,
            lambda levels: {role: min(max(level, lowest[role]), _HPA_REACH) for role, level in levels.items()},
        )

    def _cost(self, rival: Rival) -> tuple[float, float]:
        """GPU-hours break a tie, as when the price is 0."""
        held = {key: float(np.nansum(counts)) for key, counts in rival.outcome.replicas.items()}
        return self._setup.cost_per_hour(held), rival.outcome.gpu_hours

    def _search(self, family: _Family, fleet: Fleet, start: Totals, stride: int) -> Rival | None:
        """Raise the levels from `start` until the goal is met, then lower or trade them while it is still met."""
        failed: list[Totals] = []

        def trial(levels: Totals) -> Rival | None:
            if any(all(levels[key] <= known[key] for key in levels) for known in failed):
                return None
            self._progress(family.name, next(self._trials), None)
            if outcome := run_to_goal(self._setup, fleet, *family.make(levels), self._goal):
                return Rival(outcome, family.describe(levels), levels)
            failed.append(levels)
            return None

        def moved(levels: Totals, steps: Totals) -> Totals:
            return family.clamp({role: level + steps.get(role, 0) for role, level in levels.items()})

        def improved(rival: Rival, steps: Totals) -> Rival:
            levels = moved(rival.levels, steps)
            other = trial(levels) if levels != rival.levels else None
            return other if other and self._cost(other) < self._cost(rival) else rival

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
    means = {metric: dict.fromkeys(totals_of(fixed), 1e-9) for metric in HpaMetric}  # never zero, as targets divide
    for period in filter(None, fleet.serve(fixed)):
        for metric, by_role in means.items():
            for role in by_role:
                by_role[role] += metric.read(role, period, fleet.interval_s) / fleet.intervals
    return means
