"""Attainment so far, and how it moves the price of a miss."""

import math
from dataclasses import dataclass

_PERIOD_S = 6 * 3600  # how long a miss is remembered
_MARGIN = 0.14  # the part of the budget that is never planned for, as misses are only estimated
_REPAY_CYCLES = 80  # a debt of this many cycles' budget raises the price e-fold...
_REPAY_SHARE = 0.1  # ...plus this share of all the budget so far: a long record can take its time
_CHEAPEST, _DEAREST = 0.05, 6.0  # a surplus is not gambled, nor a debt repaid at any price


@dataclass(frozen=True, slots=True)
class ErrorBudget:
    requests: float = 0.0
    misses: float = 0.0

    def after(self, requests: float, miss_share: float, elapsed_s: float) -> "ErrorBudget":
        keep = math.exp(-elapsed_s / _PERIOD_S)
        return ErrorBudget(self.requests * keep + requests, self.misses * keep + requests * miss_share)

    @property
    def attainment(self) -> float | None:
        return 1 - self.misses / self.requests if self.requests >= 1 else None

    def urgency(self, budget: float, requests_a_cycle: float) -> float:
        """The factor on the price of a miss: above 1 while the budget is behind, below 1 while it is ahead."""
        a_cycle, earned = budget * max(requests_a_cycle, 1e-6), budget * self.requests
        debt = self.misses - (1 - _MARGIN) * earned
        exponent = debt / (_REPAY_CYCLES * a_cycle + _REPAY_SHARE * earned)
        return math.exp(min(max(exponent, math.log(_CHEAPEST)), math.log(_DEAREST)))
