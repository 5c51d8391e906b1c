"""Warm start: rebuilding each policy's state from Prometheus's history, in the background."""

import logging
import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from sla_planner.errors import PlannerError
from sla_planner.planning import Missing, Snapshot, State, Workload, history_spans, warm_start
from sla_planner.policy import Policy, Role
from sla_planner.telemetry import Subject, Telemetry

_log = logging.getLogger(__name__)

_BATCH = 25  # policies that share their range queries; one batch is read at a time
_YIELD_S = 1.0  # the longest that warming waits for a cycle to end, so that it moves on even if cycles never pause


@dataclass
class Lesson:
    """One policy's warm start. Its result is None if the history could not be read."""

    subject: Subject
    workloads: dict[Role, Workload | Missing]
    state: State
    result: Future[State | None] = field(default_factory=Future)


class Warmer:
    def __init__(self, telemetry: Telemetry, interval_s: float) -> None:
        self._telemetry = telemetry
        self._spans = history_spans(interval_s)
        self._batches: queue.SimpleQueue[list[Lesson]] = queue.SimpleQueue()
        self._between_cycles = threading.Event()
        self._between_cycles.set()
        threading.Thread(target=self._run, daemon=True, name="warm-start").start()

    def submit(self, lessons: list[Lesson]) -> None:
        """A policy with its own PromQL goes last and alone, since its queries may be slow."""
        ordered = sorted(lessons, key=lambda lesson: lesson.subject.policy.key)
        plain = [lesson for lesson in ordered if not _has_own_queries(lesson.subject.policy)]
        for first in range(0, len(plain), _BATCH):
            self._batches.put(plain[first : first + _BATCH])
        for lesson in ordered:
            if _has_own_queries(lesson.subject.policy):
                self._batches.put([lesson])

    @contextmanager
    def yielding(self) -> Iterator[None]:
        """Leave the interpreter to a cycle: beside a busy thread, each of its many short waits would take 5 ms."""
        self._between_cycles.clear()
        try:
            yield
        finally:
            self._between_cycles.set()

    def _run(self) -> None:
        while True:
            lessons = [lesson for lesson in self._batches.get() if lesson.result.set_running_or_notify_cancel()]
            try:
                learned = bool(lessons) and self._learn(lessons)
            except Exception:
                _log.exception("the warm start failed, so these policies learn from live traffic")
                learned = False
            for lesson in lessons:
                lesson.result.set_result(lesson.state if learned else None)

    def _learn(self, lessons: list[Lesson]) -> bool:
        """Whether the latest span was read. The older ones are the costliest to query, and can be done without."""
        started_s = time.time()
        failure = None
        for (lookback_s, step_s), later in zip(self._spans, [*self._spans[1:], None], strict=True):
            end_s = started_s - later[0] if later else time.time()
            try:
                self._learn_span(lessons, started_s - lookback_s, end_s, step_s)
                failure = None
            except PlannerError as error:
                failure = error
        if failure:
            _log.warning("no warm start for %s yet: %s", _names(lessons), failure)
        return failure is None

    def _learn_span(self, lessons: list[Lesson], start_s: float, end_s: float, step_s: float) -> None:
        for chunk in self._telemetry.history([lesson.subject for lesson in lessons], start_s, end_s, step_s):
            for lesson in lessons:
                self._between_cycles.wait(_YIELD_S)
                policy = lesson.subject.policy
                history = (_with_hardware(past, lesson.workloads) for past in chunk.snapshots.get(policy.key, ()))
                lesson.state = warm_start(policy, history, lesson.state)


def _has_own_queries(policy: Policy) -> bool:
    return bool(policy.spec.queries) or any(component.queries for component in policy.spec.components.values())


def _with_hardware(past: Snapshot, now: dict[Role, Workload | Missing]) -> Snapshot:
    """Prometheus knows how many replicas there were, but not their GPUs or start-up time."""
    workloads = dict(past.workloads)
    for role, then in past.workloads.items():
        if isinstance(then, Workload) and isinstance(present := now[role], Workload):
            workloads[role] = replace(then, gpus_per_replica=present.gpus_per_replica, startup_s=present.startup_s)
    return replace(past, workloads=workloads)


def _names(lessons: list[Lesson]) -> str:
    first = lessons[0].subject.policy.key
    return first if len(lessons) == 1 else f"{first} and {len(lessons) - 1} more"
