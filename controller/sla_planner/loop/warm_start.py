"""Rebuilding policies' states from Prometheus's history, in batches on a background thread."""

import logging
import queue
import threading
import time
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby, islice

from sla_planner.errors import PlannerError
from sla_planner.planning import Snapshot, State, history_spans, warm_start, with_rules
from sla_planner.policy import Mode, Policy
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.history import read_history, times_in_charge
from sla_planner.telemetry.prometheus.client import Client
from sla_planner.telemetry.queries.custom import has_queries

_log = logging.getLogger(__name__)

_BATCH = 25  # policies that share their range queries; one batch is read at a time
_YIELD_S = 1.0  # the longest wait for a cycle to end, so that reading goes on even if cycles never pause
_LONGEST_WAIT_S = 20.0  # after this a policy decides without its history, and switches to it when it arrives
_FIRST_RETRY_S = 5.0  # doubled each time, so that a Prometheus that cannot serve range queries is soon left alone


@dataclass
class Job:
    """One policy's history to learn from. The result is None if it could not be read."""

    subject: Subject
    state: State
    last: Snapshot | None = None  # the latest that it has learned from
    result: Future[State | None] = field(default_factory=Future)


class WarmStartQueue:
    def __init__(self, client: Client, interval_s: float) -> None:
        self._client, self._interval_s = client, interval_s
        self._batches: queue.SimpleQueue[list[Job]] = queue.SimpleQueue()
        self._between_cycles = threading.Event()
        self._between_cycles.set()
        threading.Thread(target=self._run, daemon=True, name="warm-start").start()

    def submit(self, jobs: list[Job]) -> None:
        """A batch shares its spans. A policy with its own PromQL goes last and alone, since that may be slow."""
        ordered = sorted(jobs, key=lambda job: (self._spans(job), job.subject.policy.key))
        for _, group in groupby((job for job in ordered if not has_queries(job.subject.policy)), self._spans):
            while batch := list(islice(group, _BATCH)):
                self._batches.put(batch)
        for job in ordered:
            if has_queries(job.subject.policy):
                self._batches.put([job])

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pause during a cycle. While this thread is busy, the cycle waits 5 ms for the GIL after each I/O call."""
        self._between_cycles.clear()
        try:
            yield
        finally:
            self._between_cycles.set()

    def _spans(self, job: Job) -> tuple[tuple[float, float], ...]:
        return history_spans(self._interval_s, job.subject.policy.spec.objective.window_s)

    def _run(self) -> None:
        while True:
            jobs = [job for job in self._batches.get() if job.result.set_running_or_notify_cancel()]
            try:
                learned = bool(jobs) and self._learn(jobs)
            except Exception:
                _log.exception("the warm start failed, so these policies learn from live traffic")
                learned = False
            for job in jobs:
                job.result.set_result(job.state if learned else None)

    def _learn(self, jobs: list[Job]) -> bool:
        """Whether the latest span was read. The older ones cost the most to query, and are optional."""
        started_s, spans = time.time(), self._spans(jobs[0])
        failure = None
        for (lookback_s, step_s), later in zip(spans, [*spans[1:], None], strict=True):
            end_s = started_s - later[0] if later else time.time()
            try:
                self._learn_span(jobs, started_s - lookback_s, end_s, step_s)
                failure = None
            except PlannerError as error:
                failure = error
        if failure:
            first = jobs[0].subject.policy.key
            names = first if len(jobs) == 1 else f"{first} and {len(jobs) - 1} more"
            _log.warning("no warm start for %s yet: %s", names, failure)
            return False
        for job in jobs:
            self._between_cycles.wait(_YIELD_S)
            job.state = with_rules(job.subject.policy, job.last, job.state) if job.last else job.state
        return True

    def _learn_span(self, jobs: list[Job], start_s: float, end_s: float, step_s: float) -> None:
        for chunk in read_history(self._client, [job.subject for job in jobs], start_s, end_s, step_s):
            in_charge = times_in_charge(self._client, [job.subject.policy for job in jobs], chunk.times)
            for job in jobs:
                self._between_cycles.wait(_YIELD_S)
                policy = job.subject.policy
                history = chunk.snapshots[policy.key]
                job.state = _learn_stretches(policy, history, in_charge.get(policy.key, ()), job.state)
                job.last = history[-1]


def in_mode(policy: Policy, mode: Mode) -> Policy:
    return policy.model_copy(update={"spec": policy.spec.model_copy(update={"mode": mode})})


def _learn_stretches(policy: Policy, history: Iterable[Snapshot], in_charge: Container[float], state: State) -> State:
    """Learn from each stretch under the mode that held then: the planner owes only the misses of its own counts."""
    unpaused = policy.model_copy(update={"metadata": policy.metadata.model_copy(update={"annotations": {}})})
    for mode, stretch in groupby(history, lambda past: Mode.SCALE if past.time_s in in_charge else Mode.DRY_RUN):
        state = warm_start(in_mode(unpaused, mode), stretch, state)
    return state


class WarmStart:
    def __init__(self, initial: State) -> None:
        self.waiting = True  # the policy makes no decision yet
        self._initial = initial
        self._job: Job | None = None
        self._next_job_at: float | None = 0.0  # None once the history has been read
        self._retry_s = _FIRST_RETRY_S
        self._wait_until = time.monotonic() + _LONGEST_WAIT_S

    def job_due(self, subject: Subject) -> Job | None:
        if self._job or self._next_job_at is None or time.monotonic() < self._next_job_at:
            return None
        self._job = Job(subject, self._initial)
        return self._job

    def poll(self, prometheus_is_down: bool) -> State | None:
        """The learned state, once. An outage ends the wait, so that the policy reports it."""
        learned = None
        if self._job and self._job.result.done():
            learned, self._job = self._job.result.result(), None
            self._next_job_at = time.monotonic() + self._retry_s if learned is None else None
            self._retry_s *= 2
        if not self._job or prometheus_is_down or time.monotonic() >= self._wait_until:
            self.waiting = False
        return learned

    def cancel(self) -> None:
        if self._job:
            self._job.result.cancel()
