"""Which samples a rate is taken from, and readings from scrapes held in memory, as PromQL gives them live."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from sla_planner.planning import NO_REQUESTS, Histogram, Missing, Readings, Reason
from sla_planner.policy import WorkloadId
from sla_planner.telemetry.engines import GAUGES, GROWTHS, Measure
from sla_planner.telemetry.readings.source import Place, Source
from sla_planner.telemetry.readings.traffic import nothing_read, read_sources
from sla_planner.words import duration

_ASSUMED_SCRAPE_S = 60.0  # Prometheus's default, until a second sample shows the real one
_SHORTEST_WINDOW_S = 5.0  # in less time, the scrapes' own jitter is a large part of a rate
_MARGIN_S = 3.0  # a sample is stored only when its scrape ends, and a busy Prometheus skips a 1 s scrape or two
_LONGEST_LAG_S = 25.0  # Azure's collector publishes every 20 s, and remote write every 5 s
_LAG_QUANTILE = 0.9  # one slow pod does not hold back a large fleet's window


@dataclass(frozen=True)
class RateWindow:
    scrape_s: float
    length_s: float  # from the first sample of a rate to its last: a whole number of scrapes
    oldest_fresh_s: float  # a target whose newest sample is older is not read
    lag_s: float = 0.0  # how long before the reading the window ends

    @property
    def last_two(self) -> bool:
        """Whether a rate is that of the last two samples."""
        return self.length_s == self.scrape_s

    @property
    def range_s(self) -> float:
        """The range to give PromQL's `rate`: it holds the window's samples, and at least three."""
        return max(self.length_s + self.scrape_s, 3 * self.scrape_s)

    @property
    def reach_s(self) -> float:
        """How far back the last two samples may lie, if one scrape failed."""
        return self.oldest_fresh_s + 2 * self.scrape_s

    @property
    def stale_s(self) -> float:
        """The age beyond which a sample cannot be explained by a slow store or one lost scrape."""
        return 2 * self.scrape_s + _LONGEST_LAG_S


def window_for(scrape_s: float | None, interval_s: float) -> RateWindow:
    """The fewest scrapes that span the time between two readings, so that no request falls between windows."""
    scrape_s = scrape_s or _ASSUMED_SCRAPE_S
    scrapes = math.ceil(max(interval_s, _SHORTEST_WINDOW_S) / scrape_s)
    return RateWindow(scrape_s, scrapes * scrape_s, oldest_fresh_s=scrape_s + _MARGIN_S)


def live_window(scrape_s: float | None, interval_s: float, ages_s: Iterable[float], scrape_failed: bool) -> RateWindow:
    """Allow for samples that are still on their way, given the ages of the newest ones.

    PromQL's `rate` understates a series that lacks a sample at either end of its range. So after a failed scrape the
    last two samples are used, and where samples come late the range ends that much earlier.
    """
    window = window_for(scrape_s, interval_s)
    ages = sorted(age_s for age_s in ages_s if age_s <= window.stale_s) or [0.0]
    if window.last_two or scrape_failed:
        return RateWindow(window.scrape_s, window.scrape_s, max(window.oldest_fresh_s, math.floor(ages[-1]) + 1.0))
    lag_s = float(max(0, math.ceil(ages[int(len(ages) * _LAG_QUANTILE)] - 1.1 * window.scrape_s)))
    return replace(window, oldest_fresh_s=min(window.stale_s, lag_s + window.length_s), lag_s=lag_s)


class BucketCounts(NamedTuple):
    """A histogram's totals since the start. `counts[i]` fell in (`edges[i-1]`, `edges[i]`]; the last is the rest."""

    edges: tuple[float, ...]
    counts: Sequence[float]
    sum: float


Page: TypeAlias = Mapping[Measure, float | BucketCounts]  # counters are totals since the start


@dataclass(frozen=True, slots=True)
class Scrape:
    """What a frontend and each workload expose at one time. The reader keeps it, so do not change it afterwards."""

    time_s: float
    frontend: Page  # empty where there is none
    workloads: Mapping[WorkloadId, Page]
    batch: Page = field(default_factory=dict)  # the part of the frontend's that the objective does not cover


class ScrapeReader:
    """Give it each scrape as it is taken, and ask it for readings once in each `interval_s`."""

    def __init__(self, interval_s: float, scrape_s: float) -> None:
        self._window = window_for(scrape_s, interval_s)
        self._scrapes: deque[Scrape] = deque(maxlen=round(self._window.length_s / scrape_s) + 1)

    def add(self, scrape: Scrape) -> None:
        """A scrape that was seen before is ignored."""
        if not self._scrapes or scrape.time_s > self._scrapes[-1].time_s:
            self._scrapes.append(scrape)

    def read(self, time_s: float) -> Readings:
        old, new, window_s = self._scrapes[0], self._scrapes[-1], self._window.length_s
        if (age_s := time_s - new.time_s) > self._window.stale_s:
            cause = Missing(Reason.STALE_DATA, f"the newest sample is {duration(age_s)} old")
            return nothing_read(new.workloads, cause, window_s)
        if old is new:
            return nothing_read(new.workloads, Missing(Reason.RECOVERING, "a rate needs two scrapes"), window_s)
        span_s = new.time_s - old.time_s
        frontend = _source(("", "frontend"), old.frontend, new.frontend, span_s) if new.frontend else None
        if frontend and new.batch:
            frontend.batch = _source(("", "frontend"), old.batch, new.batch, span_s)
        workloads = {
            key: _source(("", key), old.workloads.get(key, {}), page, span_s) for key, page in new.workloads.items()
        }
        return read_sources(frontend, workloads, window_s)


def _source(place: Place, old: Page, new: Page, span_s: float) -> Source:
    """As in PromQL, a counter that went down has restarted from zero."""
    amounts: dict[Measure, dict[Place, float]] = {}
    histograms: dict[Measure, Histogram | Missing] = {}
    for measure, now in new.items():
        then = old.get(measure, 0.0)
        if isinstance(now, BucketCounts):
            histograms[measure] = _histogram(then if isinstance(then, BucketCounts) else None, now, span_s)
        elif measure in GAUGES:
            amounts[measure] = {place: float(now)}
        elif not isinstance(then, BucketCounts):
            restarted = now < then and measure not in GROWTHS
            amounts[measure] = {place: float(now if restarted else now - then) / span_s}
    return Source(amounts, histograms)


def _histogram(then: BucketCounts | None, now: BucketCounts, span_s: float) -> Histogram | Missing:
    counts, total = now.counts, now.sum
    if then and sum(then.counts) <= sum(counts):
        counts, total = [after - before for before, after in zip(then.counts, counts, strict=True)], total - then.sum
    if not (count := sum(counts)):
        return NO_REQUESTS
    return Histogram(now.edges, tuple([float(n) / span_s for n in counts]), float(total / count))
