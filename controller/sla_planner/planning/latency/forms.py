"""TTFT and ITL as functions of one replica's load.

A load is five rates that add up across requests and divide between replicas. A *mix* is the load of one request a
second, so `rate * mix` is a load.
"""

import math
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from scipy.special import ndtr

from sla_planner.planning import constants
from sla_planner.planning.arrays import NEGLIGIBLE, TINY, Array
from sla_planner.planning.snapshot import Histogram

REQUESTS, PROMPT, PROMPT_SQUARED, OUTPUT, KV_READS, LOAD_COLUMNS = range(6)

_BUSY_PERIOD_PROMPTS = 40  # how long a window's load is taken to last: long enough that an overload shows as one
_BUCKET_BLUR = 0.15  # the lengths in one bucket lie about this far apart
_SATURATED_SLOWDOWN = 50  # where no batch keeps up, ITL is taken as this many times `a`, so that it stays finite
_KNEE_BATCH = 32  # compute does not saturate below about this, so smaller batches say nothing of the squared term
# First guesses: each coefficient's likeliest share of a prefill or of the ITL that load adds, then its deviation.
# The guessed burstiness lies between Poisson arrivals (1) and the evener stream that a router hands each replica.
_PREFILL_PRIOR = np.array([(0.1, 0.05, 0.9, 0.05, 0.7), (0.1, 0.1, 0.5, 0.1, 0.7)])
_DECODE_PRIOR = np.array([(1, 0.5, 0.45, 0, 0.05), (0.5, 1, 1, TINY, 0.1)])
_AGGREGATED_PRIOR = np.array([(1, 0.4, 0.3, 0.25, 0.05), (0.5, 1, 1, 1, 0.1)])


def mix_of(input_tokens: float, output_tokens: float, cached_share: float = 0.0, input_cv2: float = 0.0) -> Array:
    """Cached tokens cost no prefill, but each output token reads them all: on average input + output / 2."""
    prompt = input_tokens * (1 - cached_share)
    reads = output_tokens * (input_tokens + output_tokens / 2)
    return np.array([1.0, prompt, prompt**2 * (1 + input_cv2), output_tokens, reads])


@dataclass(frozen=True, slots=True)
class PromptLengths:
    """How prompt lengths are spread: each length over the mean, with its share of requests."""

    relative: Array = field(default_factory=lambda: np.ones(1))
    shares: Array = field(default_factory=lambda: np.ones(1))

    @classmethod
    def of(cls, histogram: Histogram) -> "PromptLengths":
        """Each bucket stands at one length, and the whole is scaled to the exact mean.

        Long prompts are rarer than short ones, so that length is below the middle, and far below it in the last bucket.
        """
        if not histogram.edges:
            return cls()
        edges = np.array([0.0, *histogram.edges, 2 * histogram.edges[-1]])
        shares = np.array(histogram.rates) / sum(histogram.rates)
        from_top = shares[::-1].cumsum()[::-1]
        lengths = edges[:-1] + (edges[1:] - edges[:-1]) * np.sqrt(from_top).clip(0.1, 1 / 2)
        return cls(lengths / max(float(lengths @ shares), TINY), shares)

    @property
    def cv2(self) -> float:
        """The squared coefficient of variation."""
        return max(float(self.relative**2 @ self.shares) - 1, 0.0)

    def blended(self, other: "PromptLengths", weight: float) -> "PromptLengths":
        """Both come from the same buckets."""
        shares = self.shares + weight * (other.shares - self.shares)
        mass = self.relative * self.shares * (1 - weight) + other.relative * other.shares * weight
        return PromptLengths(mass / np.maximum(shares, TINY), shares)


@dataclass(frozen=True, slots=True)
class PrefillForm:
    """Mean TTFT is an overhead, plus the prefill, plus a wait. The coefficients are overhead, s0, s1, s2 and v.

    A prompt takes S = s0 + s1*ISL + s2*ISL^2 on its uncached tokens, so the replica is busy for rho = r*S of the time.
    Below saturation the wait is Kingman's, v*R*rho/(1 - rho), where R is the work left in the prompt being served and v
    the learned burstiness. Past saturation it grows as (rho - 1)*T over a busy period T. One root joins the two, so the
    prediction is finite at any load.
    """

    engine_time_s: float | None = None  # the engine's own measure of a prefill, which tells service from waiting

    def mean_s(self, coefficients: Array, load: Array) -> Array:
        service_s, wait_s, _ = self._queue(coefficients, load)
        total_s: Array = coefficients[0] + service_s + wait_s
        return total_s

    def prior(self, load: Array, latency_s: float) -> Array:
        """Coefficients that would explain one load's latency, and in a second row their deviations.

        Little is put down to overhead, because that would overstate capacity.
        """
        rate = load[REQUESTS]
        if self.engine_time_s:
            service_s = 0.9 * min(self.engine_time_s, latency_s, 1 / rate)
            overhead_s = min(self.engine_time_s, latency_s) - service_s
        else:  # a replica that keeps up without a queue has some slack
            service_s = min(0.85 * latency_s / (1 + rate * latency_s / 2), constants.SLACK / rate)
            overhead_s = max(latency_s - 2 * service_s, _PREFILL_PRIOR[0, 0] * service_s)
        per_token_s = service_s / np.maximum(load[[PROMPT, PROMPT_SQUARED]] / rate, 1.0)
        prior: Array = _PREFILL_PRIOR * [overhead_s + service_s, service_s, *per_token_s, 1.0]
        prior[0, 0] = overhead_s
        return prior

    def work(self, coefficients: Array) -> Array:
        """Replica-seconds for each unit of load."""
        return np.array([*coefficients.tolist()[1:-1], 0.0, 0.0])

    def saturating_rate(self, coefficients: Array, mix: Array) -> float:
        """The requests a second that keep a replica busy all the time."""
        return 1 / max(float(self.work(coefficients) @ mix), TINY)

    def misses(self, coefficients: Array, load: Array, lengths: PromptLengths, limit_s: float, tail: Array) -> Array:
        """A share rho of prompts waits, for an exponential time; `tail` stretches it. Long prompts have less slack.

        Every load must have the same mix.
        """
        service_s, wait_s, busy = self._queue(coefficients, load)
        waiting, present = np.minimum(busy + TINY, 1.0), lengths.shares > NEGLIGIBLE
        alone_s = coefficients[0] + coefficients[1] + (service_s.flat[0] - coefficients[1]) * lengths.relative[present]
        blur = _BUCKET_BLUR * min(lengths.cv2, 1.0) + TINY
        too_long = ndtr(np.log(np.maximum(alone_s, TINY) / limit_s) / blur)
        scale_s = np.maximum(constants.TTFT_TAIL * tail * wait_s / waiting, TINY)[..., None]
        delayed = waiting[..., None] * np.exp(-np.maximum(limit_s - alone_s, 0.0) / scale_s)
        late: Array = (too_long + (1 - too_long) * delayed) @ lengths.shares[present]
        return late

    def _queue(self, coefficients: Array, load: Array) -> tuple[Array, Array, Array]:
        busy = load @ self.work(coefficients)
        requests = np.maximum(load[..., REQUESTS], TINY)
        service_s = busy / requests
        unevenness = np.maximum(load[..., PROMPT_SQUARED] * requests / np.maximum(load[..., PROMPT] ** 2, TINY), 1.0)
        excess = (busy - 1) * _BUSY_PERIOD_PROMPTS
        random = 2 * coefficients[-1] * unevenness * busy * _BUSY_PERIOD_PROMPTS
        return service_s, service_s * (excess + np.sqrt(excess**2 + random)) / 2, busy


@dataclass(frozen=True, slots=True)
class DecodeForm:
    """A step takes ITL = a + b*B + c*KV + d*P + e*B^2, for batch B, cached tokens KV and prefill tokens P.

    By Little's law B, KV and P are each a rate times ITL, so the equation is solved for ITL from the load alone. A
    batch derived from the measured ITL would flatter the fit.
    """

    prefills_too: bool

    def mean_s(self, coefficients: Array, load: Array) -> Array:
        a, *_, e = coefficients.tolist()
        spare = 1 - load @ self._linear(coefficients)
        root = np.sqrt(np.maximum(spare**2 - a * e * (2 * load[..., OUTPUT]) ** 2, 0.0))
        itl_s: Array = 2 * a / np.maximum(spare + root, 2 / _SATURATED_SLOWDOWN)
        return itl_s

    def step_s(self, coefficients: Array, batch: Array, context_tokens: Array) -> Array:
        a, b, c, _, e = coefficients
        itl_s: Array = a + batch * (b + c * context_tokens + e * batch)
        return itl_s

    def prior(self, load: Array, latency_s: float) -> Array:
        """The share that is put down to load errs high, so that the first guess is cautious about more load."""
        batch, cached, prompt = np.maximum(load[[OUTPUT, KV_READS, PROMPT]], TINY) * latency_s
        loaded = 0.4 * batch / (batch + 10)
        prior: Array = (_AGGREGATED_PRIOR if self.prefills_too else _DECODE_PRIOR) * latency_s
        prior[:, 1:] *= loaded / np.array([batch, cached, prompt, max(batch, _KNEE_BATCH) ** 2])
        prior[0, 0] *= 1 - loaded
        return prior

    def work(self, coefficients: Array) -> Array:
        """Replica-seconds for each unit of load. The squared term counts as at a batch of one."""
        work = self._linear(coefficients)
        work[OUTPUT] += coefficients[-1] + TINY
        return work

    def saturating_rate(self, coefficients: Array, mix: Array) -> float:
        """The requests a second beyond which no batch keeps up: there the equation for ITL has no root."""
        squared = 2 * math.sqrt(coefficients[0] * coefficients[-1]) * mix[OUTPUT]
        return 1 / max(float(self._linear(coefficients) @ mix + squared), TINY)

    def rate_at_batch(self, coefficients: Array, mix: Array, batch: float) -> float:
        """The requests a second that keep this many running. By Little's law, B = rate * OSL * ITL."""
        itl_s = coefficients[0] + self._linear(coefficients) @ mix * batch / mix[OUTPUT] + coefficients[-1] * batch**2
        return batch / max(float(mix[OUTPUT] * itl_s), TINY)

    def misses(self, coefficients: Array, load: Array, lengths: PromptLengths, limit_s: float, tail: Array) -> Array:
        """Each request's excess over `a` is lognormal; `tail` widens it."""
        floor_s = float(coefficients[0])
        return lognormal_share_above(
            limit_s - floor_s, self.mean_s(coefficients, load) - floor_s, constants.ITL_TAIL * tail
        )

    def _linear(self, coefficients: Array) -> Array:
        _, b, c, d, _ = coefficients.tolist()
        return np.array([0.0, d * self.prefills_too, 0.0, b, c])


Form: TypeAlias = PrefillForm | DecodeForm


def lognormal_share_above(limit: Array | float, mean: Array | float, sigma: Array) -> Array:
    distance = np.log(np.maximum(mean, TINY) / np.maximum(limit, TINY**2))
    share: Array = ndtr(distance / sigma - sigma / 2)
    return share
