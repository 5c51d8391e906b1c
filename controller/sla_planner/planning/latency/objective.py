"""The objective as limits on the two modelled latencies, and the share of requests that miss them.

A limit that is not given leaves only throughput: a request misses it when its replica is overloaded. An `e2e` limit
leaves TTFT what a typical answer does not need, and leaves ITL the time after an idle replica's first token, spread
over the answer's tokens. The model of ITL is then calibrated on the requests that really ended late.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import NEGLIGIBLE, TINY, Array, weighted_mean
from sla_planner.planning.decision import LATENCIES, Latency
from sla_planner.planning.latency import forms
from sla_planner.planning.latency.forms import LOAD_COLUMNS, DecodeForm, PromptLengths, lognormal_share_above
from sla_planner.planning.latency.regression import BUSY, COUNT, LATENCY, MISSES, SURE_MISSES, TIME, Regression
from sla_planner.planning.snapshot import Histogram
from sla_planner.policy import Objective, Role

_SPREADS = np.geomspace(0.08, 1.6, 20)
_LOG_PRIOR = -0.5 * (np.log(_SPREADS / 0.45) / 0.5) ** 2
_MEMORY_WINDOWS = 60  # the spread follows the traffic mix
_INDEPENDENT_REQUESTS = 30  # requests in one window share its luck, so more of them add little evidence
# A bucket far above the mean holds long prompts and queued ones, which fill it more evenly than a lognormal's tail.
_FAR_ABOVE_MEAN, _EVENNESS = 1.3, 0.55
_SURPRISE = 1e-3  # no bucket is impossible, so one odd window cannot rule a spread out
NO_LIMIT_S = 1e8  # above any limit that a policy can give; unlike infinity, it can be stored as JSON


@dataclass(frozen=True, slots=True)
class MissShare:
    estimate: float = 0.0
    low: float = 0.0
    high: float = 0.0


@dataclass(frozen=True, slots=True)
class BucketReader:
    """Estimates the share of requests above a limit that falls between two bucket edges.

    The counts above the two edges are exact, and bound the answer. Between them, latency is taken as a floor plus a
    lognormal excess with the window's exact mean. Its spread is learned from how requests fall about those two edges.
    """

    log_likelihood: Array = field(default_factory=lambda: np.zeros(len(_SPREADS)))

    def read(
        self, histogram: Histogram, limit_s: float, floor_s: float, requests: float
    ) -> tuple[MissShare, "BucketReader"]:
        lower_s, upper_s, high, low = _bracket(histogram, limit_s)
        floor_s = min(floor_s, 0.98 * histogram.mean)
        excesses_s = np.array([[lower_s - floor_s], [limit_s - floor_s], [upper_s - floor_s]])
        lower, at_limit, upper = lognormal_share_above(excesses_s, histogram.mean - floor_s, _SPREADS)
        expected = np.array([1 - lower, lower - upper, upper])
        evidence = np.array([1 - high, high - low, low]) @ np.log(expected + _SURPRISE)
        learned = self.log_likelihood * (1 - 1 / _MEMORY_WINDOWS) + evidence * min(requests, _INDEPENDENT_REQUESTS)
        if high == low:
            return MissShare(low, low, high), BucketReader(learned)
        log_belief = learned + _LOG_PRIOR
        belief = np.exp(log_belief - log_belief.max())
        beyond = (at_limit - upper + TINY * (histogram.mean > limit_s)) / (lower - upper + TINY)
        part = weighted_mean(beyond, belief)
        if _FAR_ABOVE_MEAN * histogram.mean < lower_s < upper_s < 1 / TINY:
            even = math.log(upper_s / limit_s) / math.log(upper_s / lower_s)
            part += _EVENNESS * max(even - part, 0.0)
        estimate = low + (high - low) * part
        return MissShare(min(max(estimate, low), high), low, high), BucketReader(learned)


def miss_share(histogram: Histogram, limit_s: float) -> MissShare:
    """The share of requests above a limit, from one histogram alone, with the bounds that its buckets prove."""
    return BucketReader().read(histogram, limit_s, 0.0, _INDEPENDENT_REQUESTS)[0]


def _bracket(histogram: Histogram, limit_s: float) -> tuple[float, float, float, float]:
    """The edges on either side of the limit, and the share of requests above each.

    Buckets of tokens prove nothing about a request's mean, so they count as no buckets.
    """
    total = sum(histogram.rates)
    if histogram.per_token or total <= 0:
        return 0.0, 1 / TINY, 1.0, 0.0
    edges = (0.0, *histogram.edges, 1 / TINY)
    upper = bisect_left(edges, limit_s * (1 - NEGLIGIBLE))
    lower = upper if edges[upper] <= limit_s * (1 + NEGLIGIBLE) else upper - 1
    return edges[lower], edges[upper], sum(histogram.rates[lower:]) / total, sum(histogram.rates[upper:]) / total


@dataclass(frozen=True, slots=True)
class AnswerForm(DecodeForm):
    """A request misses if its ITL is too long, or its length times its ITL. Its limit is for the mean length."""

    itl_ratio: float  # the objective's own limit on ITL, over that one
    spread: float  # the log-deviation of length times ITL

    def misses(self, coefficients: Array, load: Array, lengths: PromptLengths, limit_s: float, tail: Array) -> Array:
        late = lognormal_share_above(limit_s, self.mean_s(coefficients, load), self.spread * tail)
        return np.maximum(late, DecodeForm.misses(self, coefficients, load, lengths, limit_s * self.itl_ratio, tail))


@dataclass(frozen=True, slots=True)
class LatencyLimits:
    given_s: dict[str, float] = field(default_factory=dict)
    modelled_s: dict[Latency, float] = field(default_factory=dict)  # under `e2e`, these follow the request lengths
    answers: tuple[float, float] | None = None  # under `e2e`, the fields of `AnswerForm`

    @classmethod
    def of(
        cls, objective: Objective, idle_ttft_s: float, lifetime_s: float, output_tokens: float, output_cv2: float
    ) -> "LatencyLimits":
        ttft_s, itl_s, e2e_s = min(objective.ttft_s, NO_LIMIT_S), min(objective.itl_s, NO_LIMIT_S), objective.e2e_s
        if e2e_s == math.inf:
            return cls(objective.limits_s, {"ttft": ttft_s, "itl": itl_s})
        # Each keeps at least half. Rounding lets a curve serve for several cycles.
        wait_s, answer_s = (e2e_s - min(other_s, e2e_s / 2) for other_s in (lifetime_s, idle_ttft_s))
        wait_s, token_s = float(f"{wait_s:.2g}"), float(f"{answer_s / max(output_tokens - 1, 1):.2g}")
        spread = math.sqrt(math.log1p(output_cv2) + (constants.ITL_TAIL / 2) ** 2)
        return cls(objective.limits_s, {"ttft": min(ttft_s, wait_s), "itl": token_s}, (itl_s / token_s, spread))


def blamed(measured: dict[str, MissShare]) -> dict[Latency, MissShare]:
    """The misses that each latency answers for. A late end is put down to ITL, unless the first token was late."""
    misses = {name: measured[name] for name in LATENCIES[Role.AGGREGATED] if name in measured}
    if "e2e" in measured and "itl" in measured:
        late = max(measured["e2e"].estimate - measured.get("ttft", MissShare()).estimate, measured["itl"].estimate)
        misses["itl"] = MissShare(late, 0.0, 1.0)
    return misses


def judged(measured: dict[str, MissShare], objective: Objective) -> dict[Latency, MissShare]:
    """The misses of the limits that are given. Like TTFT, `e2e` applies to every request, so it is counted with it."""
    misses = {
        name: measured[name] for name in LATENCIES[Role.AGGREGATED] if name in measured and name in objective.limits_s
    }
    if late := measured.get("e2e"):
        first = misses.get("ttft", MissShare())
        either = 1 - (1 - first.estimate) * (1 - late.estimate)
        misses["ttft"] = MissShare(either, max(first.low, late.low), min(first.high + late.high, 1.0))
    return misses


class Reach(Enum):
    UNTRIED = auto()  # only busy replicas at about one load were seen
    POSSIBLE = auto()
    UNREACHABLE = auto()


def reach_of(regression: Regression, mix: Array, work: Array, budget: float, time_s: float) -> Reach:
    """Only recent windows count, and only those with the present limit and requests like the present ones.

    A limit is unreachable if the latest windows miss it, and so do those in which replicas were nearly idle. Failing
    such windows, a line from the most loaded through the least loaded must miss it at no load. The line is of
    1 / latency, which queueing makes straight or concave in load, so the latency that it gives errs low.
    """
    samples, columns = regression.calm_samples, [forms.PROMPT, forms.OUTPUT]
    unlike = np.abs(np.log((samples[:, columns] + TINY) / (samples[:, [forms.REQUESTS]] * mix[columns] + TINY))).max(
        axis=1
    )
    usable = (samples[:, MISSES] >= 0) & (samples[:, TIME] > time_s - constants.DAY_S)  # then growth is tried again
    samples = samples[usable & (unlike < np.log(constants.PROVING_RANGE))]
    if len(samples) < constants.TRUST_WINDOWS or samples[:, COUNT].sum() < constants.ENOUGH_REQUESTS:
        return Reach.UNTRIED
    by_load = samples[np.argsort(samples[:, :LOAD_COLUMNS] @ work)]
    latest, light, heavy = _first(samples[::-1]), _first(by_load), _first(by_load[::-1])
    if min(latest[SURE_MISSES], light[SURE_MISSES]) <= budget:
        return Reach.POSSIBLE
    if light[BUSY] <= 1:
        return Reach.UNREACHABLE
    low, high = (float(one[:LOAD_COLUMNS] @ work) for one in (light, heavy))
    if high < constants.PROVING_RANGE * low:
        return Reach.UNTRIED
    # Once most requests miss, their share no longer follows load, and only the mean does.
    if light[SURE_MISSES] > 1 / 2:
        missed = (high / light[LATENCY] - low / heavy[LATENCY]) / (high - low) < 1 / regression.limit_s
    else:
        missed = (high * light[SURE_MISSES] - low * heavy[SURE_MISSES]) / (high - low) > budget
    return Reach.UNREACHABLE if missed else Reach.POSSIBLE


def _first(samples: Array) -> Array:
    """The mean of the first windows: enough of them, with enough requests, that it is not chance."""
    count = max(
        int(np.searchsorted(samples[:, COUNT].cumsum(), constants.ENOUGH_REQUESTS)) + 1, constants.TRUST_WINDOWS
    )
    mean: Array = np.average(samples[:count], axis=0, weights=samples[:count, COUNT])
    return mean
