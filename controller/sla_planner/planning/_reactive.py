"""Sizing without a model: add on queues and misses, and remove one at a time on ample slack."""

import math
from dataclasses import dataclass

from sla_planner.planning._evidence import known, queue_of
from sla_planner.planning._learning import Window
from sla_planner.planning._model import LATENCIES
from sla_planner.planning._snapshot import Histogram, Readings
from sla_planner.policy import Objective, Role

_MAX_GROWTH = 4.0  # throughput under overload is a poor measure, so it is not multiplied further than this at once
_MISS_GROWTH = 1.25
_MANY_MISSES = 3.0  # in budgets, and also in requests: fewer may be chance
_SLACK_LATENCY = 0.6  # of the limit
_SLACK_BUSY = {Role.PREFILL: 0.25, Role.DECODE: 2.0, Role.AGGREGATED: 1.0}  # requests running on each replica


@dataclass(frozen=True, slots=True)
class Symptoms:
    """What one component shows in one window. `serving` leaves out replicas that have only just become ready."""

    role: Role
    objective: Objective
    readings: Readings
    window: Window
    serving: int

    @property
    def queue(self) -> float:
        return queue_of(self.role, self.readings)

    @property
    def queued(self) -> bool:
        return self.queue > max(self.serving, 1)

    @property
    def missing(self) -> bool:
        """Many requests miss on replicas busy enough that another would help."""
        running = known(self.readings.engines[self.role].running)
        busy = running is None or running + self.queue > 2 * _SLACK_BUSY[self.role] * self.serving
        many = self._miss_share > _MANY_MISSES * (1 - self.objective.attainment)
        return busy and many and self._miss_share * self.window.requests >= _MANY_MISSES

    @property
    def slack(self) -> bool:
        traffic, running = self.readings.traffic, known(self.readings.engines[self.role].running)
        latencies = {"ttft": (traffic.ttft_s, self.objective.ttft_s), "itl": (traffic.itl_s, self.objective.itl_s)}
        own = [latencies[name] for name in LATENCIES[self.role]]
        quick = all(seen.mean < _SLACK_LATENCY * limit_s for seen, limit_s in own if isinstance(seen, Histogram))
        return quick and not self.queue and running is not None and running <= _SLACK_BUSY[self.role] * self.serving

    def relief(self, drain_s: float) -> tuple[int, str] | None:
        """The count that would end the pressure, and why; None without pressure.

        It is reckoned from the replicas that serve, so those still starting count towards it.
        """
        traffic, serving = self.readings.traffic, self.serving
        if not serving:
            return None
        if self.queued:
            arrivals, completions = known(traffic.arrivals_per_s), known(traffic.completions_per_s)
            growth, why = _MISS_GROWTH, f"{self.queue:.0f} requests wait"
            if arrivals and completions:
                growth = (arrivals + self.queue / drain_s) / completions
                why += f"; {arrivals:.3g} arrive a second and {completions:.3g} finish"
            if growth > 1:
                return math.ceil(serving * min(growth, _MAX_GROWTH)), why
        if self.missing:
            return math.ceil(serving * _MISS_GROWTH), f"{self._miss_share:.0%} of requests miss"
        return None

    @property
    def _miss_share(self) -> float:
        return max((self.window.misses[name] for name in LATENCIES[self.role] if name in self.window.misses), default=0)
