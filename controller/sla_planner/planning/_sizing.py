"""Choose each count to minimise GPUs plus a price times expected misses.

The price is the lowest at which the same rule, run over the recent past's forecasts, would miss no more than the error
budget allows. One price serves both components, so the budget goes where a miss is dearest to prevent.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sla_planner.planning._arrays import TINY, Array
from sla_planner.planning._outlook import Outlook

_PRICES = np.geomspace(0.005, 50, 48)  # in units of one request's GPU time over the budget; the top ends any chase
_PRICE_CYCLES = 6
_WORST_MOMENT = 3.0  # in budgets: a quiet hour's users are not given up because they are few
_REACHABLE = 0.25  # in budgets: what is allowed above the misses that no count would save
_KEEP_PREMIUM = 1.5  # a running replica is worth more than a new one, whose start-up must be paid for


@dataclass(frozen=True, slots=True)
class Option:
    """One component, as the price sees it."""

    outlook: Outlook
    gpus: int
    min_replicas: int

    def cheapest(self, shares: Array, requests_per_s: Array, price: Array, budget: float) -> NDArray[np.intp]:
        """The index of the best count, along the last axis of `shares`."""
        counts = self.outlook.counts
        worst = np.maximum(self.outlook.unloaded + _WORST_MOMENT * budget, shares[..., -1:])
        cost = np.where(shares <= worst, self.gpus * counts, np.inf) + price * (requests_per_s[..., None] * shares)
        best: NDArray[np.intp] = np.argmin(cost, axis=-1)
        return best

    def replicas(self, current: int, price: float, budget: float) -> int:
        outlook = self.outlook
        rate = outlook.past_requests_per_s[-1]
        wanted = outlook.counts[self.cheapest(outlook.ahead, rate, np.array(price), budget)]
        kept = outlook.counts[self.cheapest(outlook.busiest, rate, np.array(price * _KEEP_PREMIUM), budget)]
        return max(int(wanted), min(current, int(kept)))


def miss_price(options: list[Option], budget: float, allowed: float, previous: float | None) -> float:
    """In GPU-seconds a request."""
    prices = _PRICES * sum(option.gpus / option.outlook.capacity_per_s for option in options) / budget
    missed = np.zeros(len(prices))
    for option in options:
        outlook = option.outlook
        best = option.cheapest(outlook.past, outlook.past_requests_per_s, prices[:, None, None], budget)
        fewest = min(int(np.searchsorted(outlook.counts, option.min_replicas)), len(outlook.counts) - 1)
        shares = outlook.past[np.arange(len(outlook.past)), np.maximum(best, fewest)]
        missed += np.average(shares, axis=1, weights=outlook.past_requests_per_s + TINY)
    allowed = max(allowed, sum(option.outlook.unloaded for option in options) + _REACHABLE * budget)
    price = float(prices[np.argmax(missed <= max(allowed, missed[-1]))])
    return price if previous is None else float(previous * (price / previous) ** (1 / _PRICE_CYCLES))
