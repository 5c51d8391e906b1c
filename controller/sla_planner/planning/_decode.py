"""ITL as a function of one replica's load.

A step takes ITL = a + b*B + c*KV + d*P + e*B^2 + f*sqrt(B), for batch B, cached tokens KV and prefill tokens P. By
Little's law B, KV and P are each a rate times ITL, so the equation is solved for ITL from the load alone: a batch
derived from the measured ITL would flatter the fit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from sla_planner.planning._arrays import TINY, Array
from sla_planner.planning._load import KV_READS, OUTPUT, PROMPT, PromptLengths

_SATURATED_SLOWDOWN = 50  # where no batch keeps up, ITL is taken as this many times `a`, so that it stays finite
_ROOT_PASSES = 3  # sqrt(B) is solved by substitution, and its error at least halves with each pass
_BASE_SPREAD = 0.4  # the log-deviation of requests' excess ITL, before calibration


@dataclass(frozen=True, slots=True)
class DecodeForm:
    """Coefficients: a, b, c, d, e, f."""

    prefills_too: bool

    def mean_s(self, coefficients: Array, load: Array) -> Array:
        a, _, _, _, e, f = coefficients
        output = load[..., OUTPUT]
        spare = 1 - load @ self._linear(coefficients)
        itl_s: Array = np.full_like(output, a)
        for _ in range(_ROOT_PASSES if f else 1):
            fixed_s = a + f * np.sqrt(output * itl_s)
            root = np.sqrt(np.maximum(spare**2 - 4 * fixed_s * e * output**2, 0.0))
            itl_s = 2 * fixed_s / np.maximum(spare + root, 2 / _SATURATED_SLOWDOWN)
        return itl_s

    def step_s(self, coefficients: Array, batch: Array, context_tokens: Array) -> Array:
        a, b, c, _, e, f = coefficients
        itl_s: Array = a + batch * (b + c * context_tokens + e * batch) + f * np.sqrt(batch)
        return itl_s

    def guess(self, load: Array, latency_s: float) -> tuple[Array, Array]:
        """Coefficients that would explain one load's latency, and how far each may well be from the truth.

        The share put down to load errs high, so that the first guess is cautious about more load.
        """
        output, reads, prompt = np.maximum(load[[OUTPUT, KV_READS, PROMPT]], TINY)
        batch = output * latency_s
        loaded = 0.4 * batch / (batch + 10)
        scale = np.array([1, 1 / batch, 1 / (reads * latency_s), 1 / (prompt * latency_s), batch**-2, batch**-0.5])
        shares = [0.4, 0.3, 0.25, 0.05, 0] if self.prefills_too else [0.5, 0.45, 0, 0.05, 0]
        doubts = [1, 1, 1 if self.prefills_too else TINY, 0.1, 0.1]
        centre = latency_s * scale * [1 - loaded, *(loaded * share for share in shares)]
        return centre, latency_s * scale * [0.5, *(loaded * doubt for doubt in doubts)]

    def work(self, coefficients: Array) -> Array:
        """Replica-seconds for each unit of load. The terms that bend count as at a batch of one."""
        work = self._linear(coefficients)
        work[OUTPUT] += coefficients[4] + coefficients[5] + TINY
        return work

    def floor_s(self, coefficients: Array) -> float:
        return float(coefficients[0])

    def misses(self, coefficients: Array, load: Array, lengths: PromptLengths, limit_s: float, tail: Array) -> Array:
        """Each request's excess over `a` is lognormal; `tail` widens it."""
        floor_s = self.floor_s(coefficients)
        return lognormal_share_above(limit_s - floor_s, self.mean_s(coefficients, load) - floor_s, _BASE_SPREAD * tail)

    def _linear(self, coefficients: Array) -> Array:
        return np.array([0.0, coefficients[3] * self.prefills_too, 0.0, coefficients[1], coefficients[2]])


def lognormal_share_above(limit: Array | float, mean: Array | float, sigma: Array) -> Array:
    distance = np.log(np.maximum(mean, TINY) / np.maximum(limit, TINY**2))
    share: Array = ndtr(distance / sigma - sigma / 2)
    return share
