"""What one frontend or workload measured in one window, and the arithmetic on its histograms.

NaN, infinite and negative values become `Missing` here.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import TypeAlias

from sla_planner.planning import NO_REQUESTS, NOT_EXPOSED, Histogram, Missing, Reading, Reason
from sla_planner.telemetry.engines import Engine, Measure, MeasureSpec

Place: TypeAlias = tuple[str, str]  # a namespace, and a pod, an address or a family of pods; either may be empty
Values: TypeAlias = Mapping[float, float]  # by time
MaybeHistogram: TypeAlias = Histogram | Missing | None  # None where there is no series

# A histogram's sum and count travel with its buckets, under these values of `le`.
SUM, REQUEST_COUNT, TOKEN_COUNT = "sum", "requests", "tokens"

_LARGEST = 1e15  # nothing real is this large, and the squares that planning takes stay finite
_FULLEST_SHARE = 1.5  # engines overshoot 1 a little; far beyond it, the value is in percent or is not a share at all
_ROUNDING = 1e-9  # two rates that are this close, as a share, count the same observations


@dataclass(slots=True)
class Source:
    """Counters are rates a second. A measure that has no series is absent, and the methods give None for it."""

    amounts: Mapping[Measure, Mapping[Place, float] | Missing] = field(default_factory=dict)
    histograms: Mapping[Measure, Histogram | Missing] = field(default_factory=dict)
    missing: Missing | None = None  # why nothing of it could be read
    fresh: bool = True  # false if no pod has fresh series
    engines: Collection[Engine] = ()  # in order of precedence
    name: Callable[[Measure], str] = str  # a measure's metric, for a message
    replicas: Mapping[str, Sequence[Place]] = field(default_factory=dict)  # the targets of each, by its leader
    ready: Sequence[str] = ()  # the replicas to report one by one
    ranks: int = 1  # data-parallel ranks in a replica
    batch: "Source | None" = None  # the part of it that the objective does not cover, in the measures that show that

    def by_target(self, measure: Measure) -> Mapping[Place, float] | Missing:
        return self.amounts.get(measure, {})

    def total(self, measure: Measure) -> Reading | None:
        values = self.missing or self.amounts.get(measure)
        return values if values is None or isinstance(values, Missing) else sum(values.values())

    def histogram(self, measure: Measure) -> MaybeHistogram:
        return self.missing or self.histograms.get(measure)

    def mean(self, measure: Measure) -> Reading | None:
        histogram = self.histogram(measure)
        return histogram.mean if isinstance(histogram, Histogram) else histogram

    def spec(self, measure: Measure) -> MeasureSpec | None:
        return next((engine.measures[measure] for engine in self.engines if measure in engine.measures), None)

    def absent(self, measure: Measure, context: str) -> Missing:
        """Say that a needed measure has no series, and which setting turns it on."""
        spec = self.spec(measure)
        fix = f"; set {spec.needs} on the engine" if spec and spec.needs else ""
        return Missing(Reason.SIGNAL_MISSING, f"{context} {self.name(measure)} has no series{fix}")


def readable(variants: Sequence[Source]) -> Sequence[Source]:
    """Those of a component's workloads that could be read, or else the one that best says why none could."""
    at_fault = (one for one in variants if one.missing and one.missing.reason is not Reason.NO_READY_WORKERS)
    return [one for one in variants if not one.missing] or [next(at_fault, variants[0])]


def first_invalid(values: Iterable[float], signed: bool = False) -> float | None:
    least = -_LARGEST if signed else 0.0
    for value in values:
        if not least <= value <= _LARGEST:
            return value
    return None


def invalid(what: str, value: float) -> Missing:
    return Missing(Reason.INVALID_VALUE, f"{what} gave {value:g}")


def share(value: float, what: str) -> Reading:
    if value > _FULLEST_SHARE:
        return Missing(Reason.INVALID_VALUE, f"{what} gave {value:g}, which is not a share from 0 to 1")
    return min(value, 1.0)


def positive(reading: Reading | None) -> bool:
    return isinstance(reading, float) and reading > 0


def first_known(*readings: Reading | None) -> Reading:
    for reading in readings:
        if reading is not None:
            return reading
    return NOT_EXPOSED


def ratio(part: Reading | None, whole: Reading | None) -> Reading | None:
    if not isinstance(part, float):
        return part
    if not isinstance(whole, float):
        return whole
    return part / whole if whole else NO_REQUESTS


class Buckets:
    """Cumulative bucket rates over time, from any number of histograms whose edges may differ."""

    def __init__(self, histograms: Iterable[Mapping[str, Values]], what: str) -> None:
        """Each histogram maps `le` to its values."""
        self._histograms = [_OneHistogram(histogram, what) for histogram in histograms]

    def at(self, time_s: float) -> MaybeHistogram:
        return added([histogram.at(time_s) for histogram in self._histograms])


class _OneHistogram:
    def __init__(self, by_le: Mapping[str, Values], what: str) -> None:
        self._what = what
        self._sum = by_le.get(SUM, {})
        self._token_count = by_le.get(TOKEN_COUNT, {})
        by_edge: dict[float, Values] = {}
        for le, values in by_le.items():
            if (edge := _edge(le)) > 0:
                # Across an upgrade to Prometheus 3, one bucket is both "1" and "1.0".
                by_edge[edge] = _sum_by_time(by_edge[edge], values) if edge in by_edge else values
        self._counts = (by_edge.pop(math.inf, {}), by_le.get(REQUEST_COUNT, {}), self._token_count)
        self._edges = tuple(sorted(by_edge))
        self._buckets = [by_edge[edge] for edge in self._edges]

    def at(self, time_s: float) -> MaybeHistogram:
        count = next((values[time_s] for values in self._counts if time_s in values), None)
        if not count:
            return None if count is None else NO_REQUESTS
        edges, cumulative = self._edges, [values[time_s] for values in self._buckets if time_s in values]
        if len(cumulative) < len(edges):
            edges = tuple(edge for edge, values in zip(edges, self._buckets, strict=True) if time_s in values)
        total = self._sum.get(time_s)
        if (bad := first_invalid((count, total or 0.0, *cumulative))) is not None:
            return invalid(self._what, bad)
        rates = _by_bucket(cumulative, count)
        if total is None:  # the sum was dropped, so take each bucket's middle
            if not edges:
                return None
            total = sum(
                rate * (a + b) / 2 for rate, (a, b) in zip(rates, pairwise((0, *edges, edges[-1])), strict=True)
            )
        if first_invalid([mean := total / count]) is not None:
            return invalid(self._what, mean)
        return Histogram(edges, rates, mean, per_token=time_s in self._token_count)


@lru_cache(maxsize=1024)
def _edge(le: str) -> float:
    try:
        return float(le)
    except ValueError:
        return math.nan


def _sum_by_time(one: Values, other: Values) -> Values:
    return {time_s: one.get(time_s, 0.0) + other.get(time_s, 0.0) for time_s in {*one, *other}}


def _by_bucket(cumulative: Iterable[float], count: float) -> tuple[float, ...]:
    """Each bucket's rate is worked out by itself, so the cumulative rates may dip a little, or pass the count."""
    rates, below = [], 0.0
    for value in (*cumulative, count):
        reached = below if value < below else count if value > count else value
        rates.append(reached - below)
        below = reached
    return tuple(rates)


def added(parts: Sequence[MaybeHistogram]) -> MaybeHistogram:
    """The sum of histograms. Where their edges differ, it keeps those that split no bucket with anything in it."""
    if len(parts) == 1:
        return parts[0]
    if broken := [part for part in parts if isinstance(part, Missing) and part != NO_REQUESTS]:
        return broken[0]
    if not (used := [part for part in parts if isinstance(part, Histogram)]):
        return NO_REQUESTS if any(parts) else None
    edges, counts = used[0].edges, [sum(part.rates) for part in used]
    if all(part.edges == edges for part in used):
        rates = tuple(map(math.fsum, zip(*(part.rates for part in used), strict=True)))
    else:
        candidates = sorted({edge for part in used for edge in part.edges})
        known = [_rates_below(part, candidates) for part in used]
        edges = tuple(edge for edge in candidates if all(edge in below for below in known))
        rates = _by_bucket((sum(below[edge] for below in known) for edge in edges), sum(counts))
    mean = sum(part.mean * count for part, count in zip(used, counts, strict=True)) / sum(counts)
    return Histogram(edges, rates, mean, per_token=any(part.per_token for part in used))


def _rates_below(histogram: Histogram, edges: Iterable[float]) -> dict[float, float]:
    """The cumulative rate at each of these edges at which it is known exactly."""
    cumulative = list(accumulate(histogram.rates))
    buckets = ((edge, bisect_left(histogram.edges, edge)) for edge in edges)
    return {edge: cumulative[at] for edge, at in buckets if not histogram.rates[at] or edge in histogram.edges}


def bare_mean(mean: float, per_s: float) -> Histogram:
    return Histogram((), (per_s,), mean)


def shifted(histogram: Histogram, by_s: float) -> Histogram:
    return replace(histogram, edges=tuple(edge + by_s for edge in histogram.edges), mean=histogram.mean + by_s)


def less(whole: Histogram | Missing, part: Histogram | Missing) -> Histogram | Missing:
    """Nothing is taken out unless both have the same edges."""
    if not (isinstance(whole, Histogram) and isinstance(part, Histogram) and whole.edges == part.edges):
        return whole
    rates = tuple(max(a - b, 0.0) for a, b in zip(whole.rates, part.rates, strict=True))
    total = whole.mean * sum(whole.rates) - part.mean * sum(part.rates)
    some = sum(rates) > _ROUNDING * sum(whole.rates)
    return replace(whole, rates=rates, mean=max(total, 0.0) / sum(rates)) if some else NO_REQUESTS


def thinned(whole: Histogram | Missing, kept: float) -> Histogram | Missing:
    if not isinstance(whole, Histogram):
        return whole
    return replace(whole, rates=tuple(rate * kept for rate in whole.rates)) if kept > _ROUNDING else NO_REQUESTS


def without_zeros(histogram: Histogram, zeros_per_s: float) -> Histogram | Missing:
    """Take out observations of 0. They lie in the first bucket, and add nothing to the sum."""
    count, zeros_per_s = sum(histogram.rates), min(zeros_per_s, histogram.rates[0])
    if count - zeros_per_s <= _ROUNDING * count or not histogram.mean:
        return NO_REQUESTS
    rates = (histogram.rates[0] - zeros_per_s, *histogram.rates[1:])
    return replace(histogram, rates=rates, mean=histogram.mean * count / (count - zeros_per_s))
