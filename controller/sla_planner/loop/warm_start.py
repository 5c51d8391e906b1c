"""Rebuilding policies' states from Prometheus's history, in batches on a background thread."""

import logging
import queue
import threading
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

from sla_planner.errors import PlannerError
from sla_planner.kube.workloads.cluster import Observed
from sla_planner.planning import Missing, Reason, Snapshot, State, Workload, history_spans, warm_start, with_rules
from sla_planner.policy import Mode, Policy, WorkloadId
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.prometheus.client import Client, Deadline, PrometheusError
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.telemetry.reader import Telemetry

_log = logging.getLogger(__name__)

_BATCH = 25  # policies that share their range queries; one batch is read at a time
_YIELD_S = 1.0  # the longest wait for a cycle to end, so that reading goes on even if cycles never pause
_EARLIER_TEMPLATE = "earlier"  # planning forgets its model where this gives way to the present template
_NOT_WRITING = (Reason.PAUSED, Reason.COMPETING_WRITER, Reason.TARGET_OWNED)
_LONGEST_WAIT_S = 20.0  # after this a policy decides without its history, and switches to it when it arrives
_FIRST_RETRY_S = 5.0  # doubled each time, so that a Prometheus that cannot serve range queries is soon left alone


@dataclass
class Job:
    """One policy's history to learn from. The result is None if it could not be read."""

    subject: Subject
    observed: Mapping[WorkloadId, Observed | Missing]
    state: State
    last: Snapshot | None = None  # the latest that it has learned from
    result: Future[State | None] = field(default_factory=Future)


class HistoryReader:
    def __init__(self, telemetry: Telemetry, connection: Connection, interval_s: float) -> None:
        self._telemetry, self._client, self._interval_s = telemetry, Client(connection), interval_s
        self._batches: queue.SimpleQueue[list[Job]] = queue.SimpleQueue()
        self._between_cycles = threading.Event()
        self._between_cycles.set()
        threading.Thread(target=self._run, daemon=True, name="warm-start").start()

    def submit(self, jobs: list[Job]) -> None:
        """A batch shares its spans. A policy with its own PromQL goes last and alone, since that may be slow."""
        ordered = sorted(jobs, key=lambda job: (self._spans(job), job.subject.policy.key))
        for _, group in groupby((job for job in ordered if not _has_own_queries(job.subject.policy)), self._spans):
            while batch := list(islice(group, _BATCH)):
                self._batches.put(batch)
        for job in ordered:
            if _has_own_queries(job.subject.policy):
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
        subjects = [job.subject for job in jobs]
        for chunk in self._telemetry.history(subjects, start_s, end_s, step_s):
            times_s = sorted({past.time_s for snapshots in chunk.snapshots.values() for past in snapshots})
            in_charge = self._times_in_charge([subject.policy for subject in subjects], times_s)
            for job in jobs:
                self._between_cycles.wait(_YIELD_S)
                policy = job.subject.policy
                history = list(_with_hardware(chunk.snapshots.get(policy.key, ()), job.observed))
                job.state = _learn_stretches(policy, history, in_charge.get(policy.key, ()), job.state)
                job.last = history[-1] if history else job.last

    def _times_in_charge(self, policies: Sequence[Policy], times_s: Sequence[float]) -> dict[str, dict[float, float]]:
        """For each policy, those of the evenly spaced times at which a planner's own metrics show it setting the count.

        Only misses at such times are the planner's to make up for. Where that is not known, none is.
        """
        if not times_s:
            return {}
        connection = self._client.connection
        # In these names only "." is special to a regular expression, and all it does is match a few more policies.
        namespaces = "|".join({policy.metadata.namespace: None for policy in policies})
        names = "|".join({policy.metadata.name: None for policy in policies})
        scope = ",".join(filter(None, [f'policy_namespace=~"{namespaces}",policy=~"{names}"', connection.scope]))
        promql = (
            f'max by (policy_namespace, policy) (sla_planner_policy_info{{{scope},mode!="{Mode.DRY_RUN}"}}) '
            f"unless on (policy_namespace, policy) (sla_planner_paused{{{scope}}} == 1 "
            f'or sla_planner_limited_by{{{scope},reason=~"{"|".join(_NOT_WRITING)}"}})'
        )
        step_s = round(times_s[1] - times_s[0]) if len(times_s) > 1 else 1
        when = range(round(times_s[0]), round(times_s[-1]) + 1, step_s)
        try:
            rows = self._client.query(promql, when, Deadline.after(connection.timeout_s)).rows
        except PrometheusError as error:
            _log.debug("the planner's own metrics cannot be read: %s", error)
            return {}
        return {f"{labels['policy_namespace']}/{labels['policy']}": values for labels, values in rows}


def in_mode(policy: Policy, mode: Mode) -> Policy:
    return policy.model_copy(update={"spec": policy.spec.model_copy(update={"mode": mode})})


def _learn_stretches(policy: Policy, history: Iterable[Snapshot], in_charge: Container[float], state: State) -> State:
    """Learn from each stretch under the mode that held then, whatever the policy's mode and pause are now."""
    unpaused = policy.model_copy(update={"metadata": policy.metadata.model_copy(update={"annotations": {}})})
    for mode, stretch in groupby(history, lambda past: Mode.SCALE if past.time_s in in_charge else Mode.DRY_RUN):
        state = warm_start(in_mode(unpaused, mode), stretch, state)
    return state


def _has_own_queries(policy: Policy) -> bool:
    return bool(policy.spec.queries) or any(settings.queries for settings in policy.workloads.values())


def _with_hardware(history: Sequence[Snapshot], now: Mapping[WorkloadId, Observed | Missing]) -> Iterator[Snapshot]:
    """Prometheus knows how many replicas there were, but not their GPUs, start-up time or pod template."""
    known = {
        key: (each.workload, each.target.template_since_s(each.pods))
        for key, each in now.items()
        if isinstance(each, Observed)
    }
    for past in history:
        workloads = dict(past.workloads)
        for key, (present, since_s) in known.items():
            if isinstance(then := workloads.get(key), Workload):
                is_earlier = past.time_s - past.readings.window_s < since_s
                workloads[key] = replace(
                    then,
                    gpus_per_replica=present.gpus_per_replica,
                    startup_s=present.startup_s,
                    template=_EARLIER_TEMPLATE if is_earlier else present.template,
                )
        yield replace(past, workloads=workloads)


class WarmStart:
    def __init__(self, initial: State) -> None:
        self.waiting = True  # the policy makes no decision yet
        self._initial = initial
        self._job: Job | None = None
        self._next_job_at: float | None = 0.0  # None once the history has been read
        self._retry_s = _FIRST_RETRY_S
        self._wait_until = time.monotonic() + _LONGEST_WAIT_S

    def job_due(self, subject: Subject, observed: Mapping[WorkloadId, Observed | Missing]) -> Job | None:
        if self._job or self._next_job_at is None or time.monotonic() < self._next_job_at:
            return None
        self._job = Job(subject, observed, self._initial)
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
