"""Attainment so far, and the share of requests that may miss from here on."""

import math
from dataclasses import dataclass

_PERIOD_S = 6 * 3600  # how long a miss is remembered
_REPAY_CYCLES = 80  # a surplus is spent, or a debt repaid, over about this many cycles
_MARGIN = 0.05  # the part of the budget that is never planned for, as misses are only estimated
_RESERVE_CYCLES = 20  # this many cycles' budget is saved up first, to pay for the next surprise
_LEANEST, _MOST_CAUTIOUS = 1.6, 0.35  # in budgets: a debt is not repaid at any price, nor a surplus gambled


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

    def allowed_miss_share(self, budget: float, requests_a_cycle: float) -> float:
        a_cycle = budget * max(requests_a_cycle, 1e-6)
        surplus = (1 - _MARGIN) * budget * self.requests - self.misses - _RESERVE_CYCLES * a_cycle
        return budget * min(max(1 - _MARGIN + surplus / (_REPAY_CYCLES * a_cycle), _MOST_CAUTIOUS), _LEANEST)
