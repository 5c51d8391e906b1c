"""One run: an autoscaler sizes a simulated fleet, interval by interval, and pays for every replica it holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import TypeAlias

import numpy as np

from sla_planner.policy import Policy, Role
from sla_planner.simulation._hardware import Floats
from sla_planner.simulation._service import Period, Service

Counts: TypeAlias = dict[Role, int]

# Given an interval's index, what happened in it, and the ready and desired replicas, it returns new desired counts.
Autoscaler: TypeAlias = Callable[[int, Period | None, Counts, Counts], Counts]

# Told what is being done, how much of that is done and, where known, how much there is.
Progress: TypeAlias = Callable[[str, float, float | None], None]

DEFAULT_STARTUP_S = 120.0  # to load a model's weights on a node that has the image

_INTERVALS_S = (15.0, 30.0, 60.0, 120.0)  # beyond two minutes an autoscaler no longer behaves as it does live
_MAX_INTERVALS = 6000  # a decision takes a few milliseconds, so this many take about 20 s


def no_progress(task: str, done: float, total: float | None) -> None:
    """For callers that show none."""


def choose_interval_s(duration_s: float) -> float:
    """The live planner's interval, or a longer one where the decisions would be too many to wait for."""
    return next((step_s for step_s in _INTERVALS_S if duration_s / step_s <= _MAX_INTERVALS), _INTERVALS_S[-1])


@dataclass(frozen=True)
class Setup:
    """What all the alternatives of one comparison share."""

    policy: Policy
    gpus_per_replica: Counts
    startup_s: dict[Role, float]
    start_s: float = 0.0  # Unix time, where the traffic has one

    @property
    def roles(self) -> list[Role]:
        return [role for role in Role if role in self.policy.spec.components]

    def bounded(self, role: Role, replicas: int) -> int:
        component = self.policy.spec.components[role]
        return min(max(replicas, component.min_replicas), component.max_replicas)

    def startup_intervals(self, role: Role, interval_s: float) -> int:
        return ceil(self.startup_s[role] / interval_s)


@dataclass(frozen=True)
class Outcome:
    attainment: float
    gpu_hours: float
    replicas: dict[Role, Floats]  # held in each interval, starting and draining ones too; NaN in a gap

    @property
    def peak_replicas(self) -> Counts:
        return {role: round(np.nanmax(counts)) for role, counts in self.replicas.items()}

    @classmethod
    def of(cls, setup: Setup, interval_s: float, attainment: float, replicas: dict[Role, Floats]) -> "Outcome":
        gpu_intervals = sum(np.nansum(counts) * setup.gpus_per_replica[role] for role, counts in replicas.items())
        return cls(attainment, float(gpu_intervals) * interval_s / 3600, replicas)


def run(setup: Setup, service: Service, start: Counts, autoscaler: Autoscaler) -> Outcome:
    return _score(setup, service, list(_intervals(setup, service, start, autoscaler)))


def run_to_goal(setup: Setup, service: Service, start: Counts, autoscaler: Autoscaler, goal: float) -> Outcome | None:
    """The outcome, or None as soon as the attainment can no longer reach `goal`."""
    allowed_misses = (1 - goal) * service.requests
    rows = []
    for row in _intervals(setup, service, start, autoscaler):
        allowed_misses -= row[1]
        if allowed_misses < -1e-6:
            return None
        rows.append(row)
    outcome = _score(setup, service, rows)
    return outcome if outcome.attainment >= goal else None


def _intervals(setup: Setup, service: Service, start: Counts, autoscaler: Autoscaler) -> Iterator[tuple[float, ...]]:
    """For each interval: the requests that met the objective, those that missed, and each role's replicas."""
    roles, objective = setup.roles, setup.policy.spec.objective
    delays = {role: setup.startup_intervals(role, service.interval_s) for role in roles}
    ready, desired = dict(start), dict(start)
    starting: dict[Role, list[int]] = {role: [] for role in roles}  # the interval after which each will be ready
    for index, period in enumerate(service.serve(ready)):
        if period is None:
            yield 0.0, 0.0, *(np.nan for _ in roles)
        else:
            misses = period.misses(objective)
            yield period.completions - misses, misses, *(desired[r] + period.gauges[r].draining for r in roles)
        desired |= autoscaler(index, period, ready, desired)
        for role in roles:
            lacking = max(desired[role] - ready[role], 0)
            due = (starting[role] + [index + delays[role]] * lacking)[:lacking]
            starting[role] = [at for at in due if at > index]
            ready[role] = desired[role] - len(starting[role])


def _score(setup: Setup, service: Service, rows: list[tuple[float, ...]]) -> Outcome:
    met, _, *replicas = np.array(rows, dtype=float).T
    attainment = min(float(met.sum()) / service.requests, 1.0)
    return Outcome.of(setup, service.interval_s, attainment, dict(zip(setup.roles, replicas, strict=True)))
