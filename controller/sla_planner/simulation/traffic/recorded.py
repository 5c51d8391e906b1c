"""What really ran, interval by interval: the demand, the replicas and the latencies. A gap is NaN, never zero."""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from itertools import dropwhile

import numpy as np
from scipy.special import ndtri

from sla_planner.errors import PlannerError
from sla_planner.planning import Cause, Histogram, Latency, Missing, Snapshot, Traffic, miss_share
from sla_planner.policy import Objective, Policy, WorkloadId
from sla_planner.report import Floats
from sla_planner.simulation.traffic.demand import DRAWN, Demand, length_shape

_STRETCHES = 20  # parts of the history; the length histograms are pooled within each
_RAREST = 1e-4  # the share of requests that is taken to lie beyond the outermost bucket that has any


class Recording:
    """The recorded intervals, from the first that has data."""

    def __init__(self, policy: Policy, snapshots: Sequence[Snapshot], interval_s: float) -> None:
        recorded = list(dropwhile(_gap, snapshots))
        self.gap_causes = Counter(cause.reason for snapshot in recorded if (cause := _gap(snapshot)))
        if not recorded:
            raise _nothing_recorded(snapshots)
        self.interval_s, self.start_s = interval_s, recorded[0].time_s - interval_s
        self.snapshots = snapshots  # with the gaps
        self._usable = [None if _gap(snapshot) else snapshot for snapshot in recorded]
        self.replicas = {key: self._replicas(key) for key in policy.workloads}
        self._read_requests(None)
        if not np.nansum(self.arrivals):
            raise PlannerError("no request arrived in this history; choose a longer --since, or a busier model")
        if not self.answered_per_s.any():
            raise PlannerError("the history holds no TTFT; sla-planner doctor shows what is missing")

    def _read_requests(self, variant: WorkloadId | None) -> None:
        self._variant = variant
        self.arrivals = self._traffic(lambda traffic: traffic.arrivals_per_s) * self.interval_s
        self.mean_s: dict[Latency, Floats] = {
            "ttft": self._traffic(lambda traffic: traffic.ttft_s),
            "itl": self._traffic(lambda traffic: traffic.itl_s),
        }
        self.answered_per_s = np.nan_to_num(
            self._traffic(lambda traffic: sum(traffic.ttft_s.rates) if isinstance(traffic.ttft_s, Histogram) else 0)
        )

    def of(self, key: WorkloadId) -> "Recording":
        """The history of only the requests that this workload served."""
        if not key.variant:
            return self
        own = copy(self)
        own._read_requests(key)
        return own

    def weights(self) -> dict[WorkloadId, float]:
        """For each variant that ran beside another: the requests that it got, over what round robin would give it."""
        weights = {}
        for key, own in self.replicas.items():
            total = sum(counts for other, counts in self.replicas.items() if other.role == key.role)
            got = self.of(key).arrivals
            mixed = (own > 0) & (own < total) & (self.arrivals > 0) & (got >= 0)
            if got[mixed].any():
                weights[key] = float(got[mixed].sum() / (self.arrivals * own / np.maximum(total, 1))[mixed].sum())
        return weights

    def demand(self) -> Demand:
        prompts, answers = (lambda traffic: traffic.input_tokens), (lambda traffic: traffic.output_tokens)
        cached_share = self._traffic(lambda traffic: traffic.cached_share)
        return Demand(
            interval_s=self.interval_s,
            arrivals=self.arrivals,
            input_tokens=_filled(self._traffic(prompts), "the length of prompts"),
            output_tokens=_filled(self._traffic(answers), "the length of answers"),
            cached_share=np.nan_to_num(cached_share).clip(max=0.99),  # if unknown, assume no cache hits
            input_shape=self._shape(prompts, seed=1),
            output_shape=self._shape(answers, seed=2),
        )

    def batch_limit(self, key: WorkloadId) -> int | None:
        """The latest batch limit that the engines exposed."""
        limits = self._column(lambda snapshot: snapshot.readings.engines[key].batch_limit)
        return int(limits[limits >= 1][-1]) if (limits >= 1).any() else None

    def miss_bounds(self, objective: Objective) -> tuple[Floats, Floats]:
        """The least and the most that the buckets allow for the share of each interval's requests that missed."""
        bounds = np.zeros((2, len(self._usable)))
        for index, snapshot in enumerate(self._usable):
            if snapshot and self.answered_per_s[index]:
                traffic = snapshot.readings.traffic
                limits = ((getattr(traffic, f"{name}_s"), limit_s) for name, limit_s in objective.limits_s.items())
                if shares := [miss_share(seen, limit_s) for seen, limit_s in limits if isinstance(seen, Histogram)]:
                    bounds[:, index] = max(share.low for share in shares), min(sum(share.high for share in shares), 1)
                else:
                    bounds[1, index] = 1
        return bounds[0], bounds[1]

    def attainment(self, miss_shares: Floats) -> float:
        return 1 - float(np.average(miss_shares, weights=self.answered_per_s))

    def _column(self, read: Callable[[Snapshot], float | Histogram | Missing | None]) -> Floats:
        values = (read(snapshot) if snapshot else None for snapshot in self._usable)
        means = (value.mean if isinstance(value, Histogram) else value for value in values)
        return np.array([mean if isinstance(mean, int | float) else np.nan for mean in means], dtype=float)

    def _traffic(self, read: Callable[[Traffic], float | Histogram | Missing]) -> Floats:
        if key := self._variant:
            return self._column(lambda each: read(own) if (own := each.readings.engines[key].traffic) else None)
        return self._column(lambda snapshot: read(snapshot.readings.traffic))

    def _replicas(self, key: WorkloadId) -> Floats:
        return self._column(lambda snapshot: w if isinstance(w := snapshot.workloads[key], Missing) else w.ready)

    def _shape(self, read: Callable[[Traffic], Histogram | Missing], seed: int) -> Floats:
        """A sample of lengths, each divided by the mean. Each stretch has its own mean, as the mix may shift."""
        rng = np.random.default_rng(seed)
        readings = (read(snapshot.readings.traffic) for snapshot in self._usable if snapshot)
        histograms = [each for each in readings if isinstance(each, Histogram) and each.edges and sum(each.rates)]
        if not histograms:
            return length_shape(rng, DRAWN)
        edges = histograms[-1].edges
        rates = np.array([each.rates for each in histograms if each.edges == edges])
        before = np.r_[0, rates.sum(axis=1).cumsum()]
        starts = before.searchsorted(np.arange(_STRETCHES) / _STRETCHES * before[-1], side="right") - 1
        pooled = np.add.reduceat(rates, starts)  # stretches with equal numbers of requests
        return rng.permutation(np.concatenate([_draw_shape(rng, edges, each, DRAWN // _STRETCHES) for each in pooled]))


def _gap(snapshot: Snapshot) -> Cause | None:
    """Why this interval's demand or fleet is unknown, or may read too low."""
    readings = snapshot.readings
    parts = (*readings.doubts, readings.traffic.arrivals_per_s, *snapshot.workloads.values())
    return next((part for part in parts if isinstance(part, Cause)), None)


def _nothing_recorded(snapshots: Sequence[Snapshot]) -> PlannerError:
    if not (causes := Counter(filter(None, map(_gap, snapshots)))):
        return PlannerError("Prometheus holds no history for this policy; choose a longer --since")
    cause = causes.most_common(1)[0][0]
    return PlannerError(
        f"no part of the history can be used ({cause.reason}): {cause.detail}. {cause.reason.advice} "
        "If they have been scraped for only a few minutes, choose a shorter --since."
    )


def _filled(means: Floats, what: str) -> Floats:
    """An interval in which nothing finished takes its neighbours' lengths."""
    known = np.flatnonzero(means > 0)
    if not len(known):
        raise PlannerError(f"the history does not hold {what}; sla-planner doctor shows what is missing")
    return np.interp(np.arange(len(means)), known, means[known])


def _draw_shape(rng: np.random.Generator, edges: tuple[float, ...], rates: Floats, count: int) -> Floats:
    """Between two edges, lengths follow the lognormal that has the recorded shares below both.

    Spreading them evenly would overstate the tails, and so the misses. An open bucket spans a factor of two.
    """
    bounds = np.maximum([edges[0] / 2, *edges, edges[-1] * 2], 1)
    scores = ndtri((np.r_[0, rates.cumsum()] / rates.sum()).clip(_RAREST, 1 - _RAREST))
    drawn = ndtri(((np.arange(count) + rng.random(count)) / count).clip(2 * _RAREST, 1 - 2 * _RAREST))
    lengths = np.exp(np.interp(drawn, scores, np.log(bounds)))
    return np.asarray(lengths / lengths.mean())
