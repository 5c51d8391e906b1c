"""The attainment over the objective's window, and how far the misses are ahead of the plan."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.decision import Latency
from sla_planner.planning.evidence.replicas import RequestCounts
from sla_planner.planning.latency.objective import MissShare
from sla_planner.policy import Objective

_SLICES = 48  # the window slides in this many steps


class _Misses(NamedTuple):
    ttft: float
    ttft_low: float
    ttft_high: float
    itl_only: float  # among the requests that met TTFT
    itl_low: float
    itl_high: float
    planned_requests: float  # while the planner set the counts and more replicas could have helped
    planned_misses: float


_COUNTS = len(RequestCounts._fields)


@dataclass(frozen=True, slots=True)
class Attainment:
    estimate: float  # among the requests that were observed
    low: float  # what was not observed counts as missed
    high: float
    coverage: float


@dataclass(frozen=True, slots=True)
class ErrorBudget:
    limits: tuple[float, ...] = ()  # that the misses were measured against
    # A row for each slice of the window: when it began, its `RequestCounts`, then its `_Misses`.
    slices: Array = field(default_factory=lambda: np.empty((0, 1 + _COUNTS + len(_Misses._fields))))

    def after(
        self,
        objective: Objective,
        time_s: float,
        requests: RequestCounts,
        shares: dict[Latency, MissShare],
        accountable: bool,
    ) -> "ErrorBudget":
        """Only misses that the planner is `accountable` for count as overspent. Other limits start a new record."""
        limits = tuple(objective.limits_s.get(name, 0.0) for name in ("ttft", "itl", "e2e"))
        slices = self.slices[(self.slices[:, 0] > time_s - objective.window_s) & (limits == self.limits)]
        ttft, itl = shares.get("ttft", MissShare()), shares.get("itl", MissShare())
        late, slow = requests.with_ttft * ttft.estimate, requests.with_itl * itl.estimate * (1 - ttft.estimate)
        misses = _Misses(
            late,
            requests.with_ttft * ttft.low,
            requests.with_ttft * ttft.high,
            slow,
            requests.with_itl * itl.low,
            requests.with_itl * itl.high,
            planned_requests=(requests.with_ttft + requests.refused) * accountable,
            planned_misses=(late + slow + requests.refused) * accountable,
        )
        row = np.array([time_s, *requests, *misses])
        if len(slices) and time_s - slices[-1, 0] < objective.window_s / _SLICES:
            slices, row = slices[:-1], np.concatenate([slices[-1, :1], slices[-1, 1:] + row[1:]])
        return ErrorBudget(limits, np.concatenate([slices, row[None]]))

    def attainment(self) -> Attainment | None:
        requests, misses = self._totals()
        if requests.judged < 1:
            return None
        total, unserved, finished = (
            requests.total,
            requests.refused + requests.failed,
            requests.with_itl + requests.one_token,
        )
        served_misses = misses.ttft / max(requests.with_ttft, TINY) + misses.itl_only / max(finished, TINY)
        # A request surely met the objective only if it met both limits. At worst the two kinds of miss never coincide.
        surely_met = min(requests.with_ttft, finished) - misses.ttft_high - misses.itl_high
        low = max(surely_met, 0.0) / total
        high = max(1 - (max(misses.ttft_low, misses.itl_low) + unserved) / total, low)
        estimate = (1 - served_misses) * (1 - unserved / total)
        return Attainment(min(max(estimate, low), high), low, high, requests.judged / total)

    def overspent(self, planned: float, budget: float) -> float:
        """The misses beyond the `planned` share, as a share of the budget of all the window's requests so far."""
        requests, misses = self._totals()
        allowed = max(budget, planned) * requests.total + constants.ENOUGH_REQUESTS  # a few misses are chance
        return max((misses.planned_misses - planned * misses.planned_requests) / allowed, -1.0)

    def _totals(self) -> tuple[RequestCounts, _Misses]:
        _, *totals = self.slices.sum(axis=0).tolist()
        return RequestCounts(*totals[:_COUNTS]), _Misses(*totals[_COUNTS:])
