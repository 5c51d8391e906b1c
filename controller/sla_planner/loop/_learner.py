"""One policy's learned state, and the course of its warm start."""

import time

from sla_planner.loop._warm import Lesson
from sla_planner.planning import Missing, Readings, Reason, State, Workload
from sla_planner.policy import Policy, Role
from sla_planner.telemetry import Subject

_PATIENCE_S = 20.0  # after this a policy decides without its history, which then joins in when it comes
_FIRST_RETRY_S = 5.0  # doubled each time, so that a Prometheus that cannot bear range queries is soon left alone


def basis_of(policy: Policy) -> object:
    """What a state was learned from or admitted under. When this changes, the policy starts afresh."""
    spec = policy.spec
    components = {role: (part.scale_target_ref, part.selector, part.queries) for role, part in spec.components.items()}
    return components, spec.engine, spec.frontend, spec.queries, spec.profile, spec.gpu_budget.pool


class Learner:
    def __init__(self, policy: Policy, initial: State) -> None:
        self.basis = basis_of(policy)
        self.state = self._initial = initial
        self.waiting = True  # for its history, and so not deciding yet
        self.outage: Reason | None = None  # of Prometheus, at the last reading
        self._lesson: Lesson | None = None
        self._next_lesson_at: float | None = 0.0  # None once there is no more need
        self._retry_s = _FIRST_RETRY_S
        self._patient_until = time.monotonic() + _PATIENCE_S

    def lesson_due(self, subject: Subject, workloads: dict[Role, Workload | Missing]) -> Lesson | None:
        due = self._next_lesson_at is not None and time.monotonic() >= self._next_lesson_at
        if self._lesson or not due or self.outage:
            return None
        self._lesson = Lesson(subject, workloads, self._initial)
        return self._lesson

    def catch_up(self, readings: Readings) -> None:
        """Take up a finished warm start, and settle whether to wait for one. An outage is not waited out in silence."""
        arrivals = readings.traffic.arrivals_per_s
        self.outage = arrivals.reason if isinstance(arrivals, Missing) and arrivals.reason.is_outage else None
        if self._lesson and self._lesson.result.done():
            self._take_up(self._lesson.result.result())
        if not self._lesson or self.outage or time.monotonic() >= self._patient_until:
            self.waiting = False

    def abandon_lesson(self) -> None:
        if self._lesson:
            self._lesson.result.cancel()
        self._lesson = self._next_lesson_at = None

    def _take_up(self, learned: State | None) -> None:
        self._lesson = None
        if learned is None:
            self._next_lesson_at = time.monotonic() + self._retry_s
            self._retry_s *= 2
        else:
            self.state, self._next_lesson_at = learned, None
