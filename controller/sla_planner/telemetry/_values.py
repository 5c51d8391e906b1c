"""From Prometheus's numbers to readings. NaN, infinite and negative values stop here."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

from sla_planner.planning import NO_REQUESTS, Histogram, Missing, Reading, Reason
from sla_planner.telemetry._promql import REQUEST_COUNT, SUM, TOKEN_COUNT

Values: TypeAlias = Mapping[float, float]  # by time

_LARGEST = 1e15  # nothing real is this large, and the squares that planning takes stay finite


def total(values: Iterable[float], what: str, signed: bool = False) -> Reading:
    result = 0.0
    for value in values:
        if not (-_LARGEST if signed else 0) <= value <= _LARGEST:
            return Missing(Reason.INVALID_VALUE, f"{what} gave {value:g}")
        result += value
    return result


class Buckets:
    """Cumulative bucket rates over time, from any number of histograms whose edges may differ."""

    def __init__(self, histograms: Iterable[Mapping[str, Values]], what: str) -> None:
        """Each histogram maps `le` to its values."""
        self._histograms = [_Parts(histogram) for histogram in histograms]
        self._what = what

    def at(self, time_s: float) -> Histogram | Missing | None:
        present = [(parts, n) for parts in self._histograms if (n := parts.count(time_s)) is not None]
        if not present:
            return None
        count = total((n for _, n in present), self._what)
        if isinstance(count, Missing):
            return count
        if not count:
            return NO_REQUESTS
        used = [parts for parts, n in present if n]
        edges, cumulative = _merge([parts.cumulative(time_s) for parts in used])
        sums = [value for parts in used if (value := parts.sum.get(time_s)) is not None]
        for checked in (total(cumulative, self._what), amount := total(sums, self._what)):
            if isinstance(checked, Missing):
                return checked
        # Each bucket's rate is extrapolated by itself, so the cumulative rates can dip a little.
        rates = tuple(b - a for a, b in pairwise((0.0, *(min(c, count) for c in accumulate(cumulative, max)), count)))
        if len(sums) == len(used) and not isinstance(amount, Missing):
            mean = amount / count
        elif edges:
            mean = sum(rate * (a + b) / 2 for rate, (a, b) in zip(rates, pairwise((0, *edges, edges[-1])), strict=True))
            mean /= count
        else:
            return None
        return Histogram(edges, rates, mean, per_token=any(time_s in parts.token_count for parts in used))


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
