"""From Prometheus's numbers to readings. NaN, infinite and negative values stop here."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

from sla_planner.planning import NO_REQUESTS, Histogram, Missing, Reading, Reason
from sla_planner.telemetry._promql import REQUEST_COUNT, SUM, TOKEN_COUNT

Values: TypeAlias = Mapping[float, float]  # by time

_LARGEST = 1e15  # nothing real is this large, and the squares that planning takes stay finite


def first_invalid(values: Iterable[float], signed: bool = False) -> float | None:
    least = -_LARGEST if signed else 0.0
    for value in values:
        if not least <= value <= _LARGEST:
            return value
    return None


def invalid(what: str, value: float) -> Missing:
    return Missing(Reason.INVALID_VALUE, f"{what} gave {value:g}")


class Buckets:
    """Cumulative bucket rates over time, from any number of histograms whose edges may differ."""

    def __init__(self, histograms: Iterable[Mapping[str, Values]], what: str) -> None:
        """Each histogram maps `le` to its values."""
        self._histograms = [_Parts(histogram) for histogram in histograms]
        self._what = what

    def at(self, time_s: float) -> Histogram | Missing | None:
        counts = {parts: count for parts in self._histograms if (count := parts.count(time_s)) is not None}
        if not (used := [parts for parts, count in counts.items() if count]):
            return NO_REQUESTS if counts else None
        edges, cumulative = _merge([parts.cumulative(time_s) for parts in used])
        sums = [parts.sum[time_s] for parts in used if time_s in parts.sum]
        if (bad := first_invalid((*counts.values(), *cumulative, *sums))) is not None:
            return invalid(self._what, bad)
        count = sum(counts.values())
        rates = _by_bucket(cumulative, count)
        if len(sums) < len(used):
            if not edges:
                return None
            sums = [rate * (a + b) / 2 for rate, (a, b) in zip(rates, pairwise((0, *edges, edges[-1])), strict=True)]
        if first_invalid([mean := sum(sums) / count]) is not None:
            return invalid(self._what, mean)
        return Histogram(edges, rates, mean, per_token=any(time_s in parts.token_count for parts in used))


def _by_bucket(cumulative: Iterable[float], count: float) -> tuple[float, ...]:
    """Each bucket's rate is extrapolated by itself, so the cumulative rates may dip a little, or pass the count."""
    rates, below = [], 0.0
    for value in (*cumulative, count):
        reached = below if value < below else count if value > count else value
        rates.append(reached - below)
        below = reached
    return tuple(rates)


class _Parts:
    def __init__(self, by_le: Mapping[str, Values]) -> None:
        self.sum = by_le.get(SUM, {})
        self.token_count = by_le.get(TOKEN_COUNT, {})
        by_edge: dict[float, Values] = {}
        for le, values in by_le.items():
            # Across an upgrade to Prometheus 3, one bucket is both "1" and "1.0".
            if (edge := _edge(le)) > 0:
                by_edge[edge] = _added(by_edge[edge], values) if edge in by_edge else values
        self._counts = (by_edge.pop(math.inf, {}), by_le.get(REQUEST_COUNT, {}), self.token_count)
        self._edges = tuple(sorted(by_edge))
        self._buckets = [by_edge[edge] for edge in self._edges]

    def count(self, time_s: float) -> float | None:
        return next((values[time_s] for values in self._counts if time_s in values), None)

    def cumulative(self, time_s: float) -> tuple[tuple[float, ...], list[float]]:
        rates = [values[time_s] for values in self._buckets if time_s in values]
        if len(rates) == len(self._edges):
            return self._edges, rates
        return tuple(e for e, values in zip(self._edges, self._buckets, strict=True) if time_s in values), rates


@lru_cache(maxsize=1024)
def _edge(le: str) -> float:
    try:
        return float(le)
    except ValueError:
        return math.nan


def _added(one: Values, other: Values) -> Values:
    return {time_s: one.get(time_s, 0.0) + other.get(time_s, 0.0) for time_s in {*one, *other}}


def _merge(histograms: Sequence[tuple[tuple[float, ...], list[float]]]) -> tuple[tuple[float, ...], list[float]]:
    """Add cumulative rates at the edges that all have."""
    edges, rates = histograms[0]
    for other_edges, other_rates in histograms[1:]:
        other = dict(zip(other_edges, other_rates, strict=True))
        rates = [rate + other[edge] for edge, rate in zip(edges, rates, strict=True) if edge in other]
        edges = edges if edges == other_edges else tuple(edge for edge in edges if edge in other)
    return edges, rates


def bare_mean(mean: float, per_s: float) -> Histogram:
    return Histogram((), (per_s,), mean)


def positive(reading: Reading | None) -> bool:
    return isinstance(reading, float) and reading > 0
