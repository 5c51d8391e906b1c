"""What one way of scaling attained and cost."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from sla_planner.planning import Reason, constants
from sla_planner.planning.constants import DAY_S, HOUR_S, MINUTE_S
from sla_planner.policy import WorkloadId
from sla_planner.report import Floats
from sla_planner.simulation.fleet.service import Replicas, Service, either, prolonged
from sla_planner.simulation.setup import Counts, Setup
from sla_planner.words import duration, number

MONTH_H = 730
FOOTNOTE = (
    "Attainment is the share of requests within every limit. TTFT is the time to the first token, ITL that between "
    "later tokens, and E2E that to the last. The figures of any fleet that did not really run are simulated."
)
_NOTABLE_SHARE = 0.02  # of the time; a limit that binds for less explains little


@dataclass(frozen=True)
class Outcome:
    attainment: float
    windows: Mapping[float, float]  # the attainment in each of the objective's windows with requests, by its start
    goal: float
    replicas: dict[WorkloadId, Floats]  # held in each interval, starting and draining ones too; NaN in a gap
    gpus: Floats  # that those hold
    gpu_hours: float
    cost: float  # in the unit of `Setup.cost_per_hour`
    description: str = ""
    requests: Floats = field(default_factory=lambda: np.zeros(0))  # in each minute, if the fleet is fluid or recorded
    misses: Floats = field(default_factory=lambda: np.zeros(0))  # the share of those
    limits: Mapping[Reason, float] = field(default_factory=dict)  # the share of the time that each guard was in force
    likely: tuple[float, float] | None = None  # the least and the most GPU-hours, given the simulation's error

    @classmethod
    def of(cls, setup: Setup, interval_s: float, attainment: float, replicas: dict[WorkloadId, Floats]) -> "Outcome":
        """A run that is judged as one window."""
        gpus = np.sum([counts * setup.gpus(key) for key, counts in replicas.items()], axis=0)
        cost = setup.cost_per_hour({key: float(np.nansum(counts)) for key, counts in replicas.items()})
        hours, goal = interval_s / HOUR_S, setup.objective.attainment
        return cls(attainment, {0.0: attainment}, goal, replicas, gpus, float(np.nansum(gpus)) * hours, cost * hours)

    @classmethod
    def by_minute(cls, setup: Setup, requests: Floats, misses: Floats, held: Replicas) -> "Outcome":
        """`requests` is NaN in a gap. Windows count back from the end, and less than half of one joins the next."""
        length, counted = round(setup.objective.window_s / MINUTE_S), np.nan_to_num(requests)
        starts = [0, *range(len(requests) - length, length // 2 - 1, -length)[::-1]]
        totals, missed = (np.add.reduceat(each, starts) for each in (counted, counted * misses))
        replicas = {key: np.where(np.isnan(requests), np.nan, counts) for key, counts in held.items()}
        whole = cls.of(setup, MINUTE_S, float(1 - missed.sum() / totals.sum()) if totals.any() else np.nan, replicas)
        each = zip(starts, missed.tolist(), totals.tolist(), strict=True)
        windows = {float(start * MINUTE_S): 1 - count / total for start, count, total in each if total}
        return replace(whole, windows=windows, requests=requests, misses=misses)

    @classmethod
    def joined(cls, setup: Setup, parts: Mapping[int, "Outcome"]) -> "Outcome":
        """Stretches of one period, by their first minutes. One that has no likely range is taken as certain."""
        length = max(start + len(part.requests) for start, part in parts.items())
        rows, limits = np.full((2 + len(setup.workloads), length), np.nan), defaultdict[Reason, float](float)
        for start, part in parts.items():
            counts = (part.replicas[key] for key in setup.workloads)
            rows[:, start : start + len(part.requests)] = part.requests, part.misses, *counts
            for reason, share in part.limits.items():
                limits[reason] += share * len(part.requests) / length
        whole = cls.by_minute(setup, rows[0], np.nan_to_num(rows[1]), dict(zip(setup.workloads, rows[2:], strict=True)))
        low, high = np.sum([part.likely or (part.gpu_hours,) * 2 for part in parts.values()], axis=0).tolist()
        return replace(whole, limits=limits, likely=(low, high))

    @property
    def hours(self) -> float:
        """Those of its minutes that are not in a gap."""
        return float(np.isfinite(self.requests).sum()) * MINUTE_S / HOUR_S

    @property
    def worst(self) -> float:
        return min(self.windows.values(), default=1.0)

    @property
    def missed_windows(self) -> int:
        return sum(attainment < self.goal for attainment in self.windows.values())

    @property
    def meets(self) -> bool:
        return self.worst >= self.goal

    @property
    def peak_gpus(self) -> int:
        return round(np.nanmax(self.gpus))

    @property
    def peak_replicas(self) -> Counts:
        return {key: round(np.nanmax(counts)) for key, counts in self.replicas.items()}

    def held_back(self, *reasons: Reason) -> dict[Reason, float]:
        """Those of these limits that were in force for long enough to matter, with their share of the time."""
        return {reason: self.limits[reason] for reason in reasons if self.limits.get(reason, 0) >= _NOTABLE_SHARE}

    def data(self, priced: bool) -> dict[str, object]:
        return {
            "description": self.description,
            "attainment": rounded(self.attainment),
            "meets_objective": self.meets,
            "windows": [{"start_s": at_s, "attainment": rounded(share)} for at_s, share in self.windows.items()],
            "missed_windows": self.missed_windows,
            "gpu_hours": rounded(self.gpu_hours),
            "gpu_hours_range": self.likely and list(map(rounded, self.likely)),
            "cost": round(self.cost, 2) if priced else None,
            "peak_gpus": self.peak_gpus,
            "mean_replicas": {key: rounded(np.nanmean(counts)) for key, counts in self.replicas.items()},
            "peak_replicas": self.peak_replicas,
        }


def scored(setup: Setup, service: Service, asked: Replicas) -> Outcome:
    """These counts on the fluid fleet. A replica is billed from when it is asked for until its last request ends."""
    startups_s, judged = setup.startups_s, slice(service.first, None)
    ready = {key: service.fluid(key, startups_s[key]).ready(counts) for key, counts in asked.items()}
    misses = either(service.misses(ready, startups_s, slice(None)))
    drains_s = {key: constants.LONG_REQUEST * one.lifetime_s for key, one in service.replicas.items()}
    held = {key: prolonged(counts[judged], drains_s[key]) for key, counts in asked.items()}
    return Outcome.by_minute(setup, np.where(service.known, service.requests, np.nan)[judged], misses[judged], held)


def windows_in_words(setup: Setup, count: int) -> str:
    window_s, plural = setup.objective.window_s, "s" * (count != 1)
    return f"{count} day{plural}" if window_s == DAY_S else f"{count} window{plural} of {duration(window_s)}"


def dollars(value: float) -> str:
    size = abs(value)
    return "-" * (value < 0) + (f"${size:.2f}" if 1 <= size < 100 else f"${number(size)}")


def amount(value: float, priced: bool) -> str:
    return dollars(value) if priced else f"{number(value)} GPU-hours"


def rounded(value: float | np.floating) -> float | None:
    return round(float(value), 4) if np.isfinite(value) else None
