"""What a team would run instead, tuned with hindsight: the cheapest fixed fleet and the cheapest HPA that pass."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, permutations
from math import ceil, log

from sla_planner.policy import Role
from sla_planner.simulation._hpa import Hpa, Metric
from sla_planner.simulation._run import Autoscaler, Counts, Outcome, Progress, Setup, run, run_to_goal
from sla_planner.simulation._service import Period, Service

_NEAR_BEST = 0.01  # where no fleet meets the objective, the rivals aim this far below what the largest one attains
_HPA_NOTCH = 1.05  # the ratio between neighbouring HPA targets that are tried
_HPA_STRIDE = 8  # notches: the search's first steps change a target by about half
_HPA_REACH = 56  # notches: an HPA that fails with 15 times the best fixed fleet's headroom is given up


@dataclass(frozen=True)
class Rival:
    levels: Counts  # replicas for a fixed fleet, notches for an HPA
    outcome: Outcome
    description: str


def describe_counts(replicas: Counts) -> str:
    return " + ".join(f"{replicas[role]} {role}" for role in replicas)


def hold(index: int, period: Period | None, ready: Counts, desired: Counts) -> Counts:
    return {}


@dataclass(frozen=True)
class _Family:
    """Autoscalers that differ by one level for each role. Higher levels cost more and miss less."""

    name: str
    make: Callable[[Counts], tuple[Counts, Autoscaler]]  # the fleet to start from, and what scales it
    describe: Callable[[Counts], str]
    clamp: Callable[[Role, int], int]


class Rivals:
    """With a `guide`, a cheaper likeness of the service, searches run there and are only finished on the service."""

    def __init__(self, setup: Setup, service: Service, progress: Progress, guide: Service | None = None) -> None:
        self._setup, self._service, self._progress, self._guide = setup, service, progress, guide
        self._goal = setup.policy.spec.objective.attainment
        self._trials = count(1)

    def best_fixed(self, near: Counts | None = None) -> Rival:
        setup = self._setup
        family = _Family("Sizing a fixed fleet", lambda levels: (levels, hold), describe_counts, setup.bounded)
        start = near or {role: setup.bounded(role, 1) for role in setup.roles}
        guess = self._search(family, self._guide, start, 1) if self._guide else None
        if best := self._search(family, self._service, guess.levels if guess else start, 1):
            return best
        largest = {role: setup.policy.spec.components[role].max_replicas for role in setup.roles}
        self._goal = run(setup, self._service, largest, hold).attainment - _NEAR_BEST
        return self.best_fixed(near)

    def tuned_hpa(self, fixed: Counts, start: Counts) -> Rival:
        """The better of HPAs on token rate and on concurrency. At level 0 one holds `fixed` under the mean load."""
        rough = self._guide or self._service
        means = _mean_metrics(rough, fixed)
        families = [self._hpa_family(metric, means[metric], fixed, start) for metric in Metric]
        origin = dict.fromkeys(fixed, 0)
        found = [(f, best) for f in families if (best := self._search(f, rough, origin, _HPA_STRIDE))]
        family, best = min(found, key=lambda pair: pair[1].outcome.gpu_hours, default=(families[0], None))
        if self._guide:
            best = self._search(family, self._service, best.levels if best else origin, 1)
        return best or Rival(origin, run(self._setup, self._service, *family.make(origin)), family.describe(origin))

    def _hpa_family(self, metric: Metric, means: dict[Role, float], fixed: Counts, start: Counts) -> _Family:
        def targets(levels: Counts) -> dict[Role, float]:
            return {role: means[role] / fixed[role] / _HPA_NOTCH**level for role, level in levels.items()}

        def describe(levels: Counts) -> str:
            parts = (f"{role} {float(f'{target:.3g}'):,g}" for role, target in targets(levels).items())
            return f"{metric} a replica: {', '.join(parts)}"

        return _Family(
            "Tuning an HPA",
            lambda levels: (start, Hpa(self._setup, self._service.interval_s, metric, targets(levels))),
            describe,
            lambda role, level: min(max(level, -_HPA_REACH - ceil(log(fixed[role], _HPA_NOTCH))), _HPA_REACH),
        )

    def _search(self, family: _Family, service: Service, start: Counts, stride: int) -> Rival | None:
        """Climb from `start` until the goal is met, then take whatever steps down, or trades, still meet it."""
        failed: list[Counts] = []

        def trial(levels: Counts) -> Rival | None:
            if any(all(levels[role] <= known[role] for role in levels) for known in failed):
                return None
            self._progress(family.name, next(self._trials), None)
            if outcome := run_to_goal(self._setup, service, *family.make(levels), self._goal):
                return Rival(levels, outcome, family.describe(levels))
            failed.append(levels)
            return None

        def moved(levels: Counts, steps: Counts) -> Counts:
            return {role: family.clamp(role, level + steps.get(role, 0)) for role, level in levels.items()}

        def improved(rival: Rival, steps: Counts) -> Rival:
            levels = moved(rival.levels, steps)
            other = trial(levels) if levels != rival.levels else None
            return other if other and other.outcome.gpu_hours < rival.outcome.gpu_hours else rival

        levels, climb = start, stride
        while not (best := trial(levels)):
            levels, lower = moved(levels, dict.fromkeys(levels, climb)), levels
            if levels == lower:
                return None
            stride, climb = climb, climb * 2
        finishing = self._guide is not None and service is self._service  # the guide has weighed the trades
        trades = [] if finishing else [{down: -2, up: 1} for down, up in permutations(levels, 2)]
        while stride:
            before = best
            for role in levels:
                best = improved(best, {role: -stride})
            for steps in trades if stride == 1 and best is before else ():
                best = improved(best, steps)
            stride //= 2 if best is before else 1
        return best


def _mean_metrics(service: Service, fixed: Counts) -> dict[Metric, dict[Role, float]]:
    means = {metric: dict.fromkeys(fixed, 1e-9) for metric in Metric}  # never zero, as targets divide
    for period in filter(None, service.serve(fixed)):
        for metric, by_role in means.items():
            for role in fixed:
                by_role[role] += metric.read(role, period, service.interval_s) / service.intervals
    return means
