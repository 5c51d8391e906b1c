"""What is known about one policy in one cycle, after learning and before deciding."""

from dataclasses import dataclass

from sla_planner.planning._evidence import Evidence
from sla_planner.planning._learning import Window
from sla_planner.planning._snapshot import Cause, Snapshot, Workload
from sla_planner.planning._state import State
from sla_planner.policy import Policy, Role

ASSUMED_STARTUP_S = 120.0  # a mid-sized model loading from a local disk


@dataclass(frozen=True, slots=True)
class Situation:
    policy: Policy
    snapshot: Snapshot
    evidence: Evidence
    window: Window
    fallback: Cause | None
    state: State
    price: float | None = None  # of a miss, while the model sizes
    urgency: float = 1.0  # the error budget's factor in that price

    @property
    def budget(self) -> float:
        """The share of requests that may miss."""
        return 1 - self.policy.spec.objective.attainment

    def startup_s(self, role: Role, workload: Workload) -> float:
        choices = (self.policy.spec.components[role].startup_s, workload.startup_s, ASSUMED_STARTUP_S)
        return next(seconds for seconds in choices if seconds is not None and 0 <= seconds < 1e6)

    def lasted_s(self, start_s: float | None) -> float:
        return -1.0 if start_s is None else self.snapshot.time_s - start_s
