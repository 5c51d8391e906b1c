"""One cycle over all policies: observe them together, then decide, act and publish each on its own."""

import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sla_planner.errors import InputError
from sla_planner.exporter import Exporter
from sla_planner.kube import Cluster, subject_of
from sla_planner.loop._actuator import Actuator
from sla_planner.loop._learner import Learner, basis_of
from sla_planner.loop._pools import allowances
from sla_planner.loop._publisher import Publisher
from sla_planner.loop._settings import Settings
from sla_planner.loop._sources import Entry, admit
from sla_planner.loop._tracked import Tracked
from sla_planner.loop._warm import Warmer
from sla_planner.planning import Cause, Reason, Snapshot, State, Workload, step
from sla_planner.records import Record
from sla_planner.telemetry import Observation, Subject, Telemetry

_NEW_WATCH_WAIT_S = 3.0  # for the first list of a new namespace or kind; a slower one is picked up next cycle
_FIRST_LESSON_WAIT_S = 3.0  # usually enough for a few policies' history, which saves them a whole interval
_SHORTEST_READ_S = 4.0  # reading may take the whole interval, but a busy Prometheus needs this long at any interval
_WRITE_WAIT_S = 0.5  # so that the cycle's sentence can tell how a write went; a slower one is told next cycle


@dataclass(frozen=True, slots=True)
class _Decided:
    tracked: Tracked
    record: Record
    before: State
    after: State


class Cycle:
    def __init__(
        self, settings: Settings, cluster: Cluster, actuator: Actuator, publisher: Publisher, exporter: Exporter
    ) -> None:
        self._settings, self._cluster = settings, cluster
        self._actuator, self._publisher, self._exporter = actuator, publisher, exporter
        self._telemetry = Telemetry(settings.prometheus, settings.interval_s)
        self._read_s = min(settings.prometheus.timeout_s, max(settings.interval_s, _SHORTEST_READ_S))
        self._warmer = Warmer(self._telemetry, settings.interval_s)
        self._tracked: dict[str, Tracked] = {}

    def records(self) -> dict[str, Record]:
        """Each policy's last decision. Safe to call from another thread."""
        return {key: record for key, tracked in self._tracked.items() if (record := tracked.record)}

    def run(self, entries: list[Entry]) -> bool:
        """Returns whether no policy is still waiting for its history."""
        self._track(entries)
        self._observe_workloads()
        subjects = [
            subject_of(policy, tracked.observed)
            for tracked in self._tracked.values()
            if tracked.learner and (policy := tracked.entry.policy)
        ]
        self._start_lessons(subjects)
        with self._warmer.yielding():
            writing = []
            for decided in self._decide_all(subjects):
                if decided.tracked.writing:
                    writing.append(decided)
                else:
                    self._publish(decided)
            wait([write for decided in writing if (write := decided.tracked.write)], _WRITE_WAIT_S)
            for decided in writing:
                self._publish(decided)
        self._publisher.outages(self._tracked.values())
        return not any(tracked.learner and tracked.learner.waiting for tracked in self._tracked.values())

    def _track(self, entries: list[Entry]) -> None:
        previous = self._tracked
        self._tracked = {entry.key: previous.get(entry.key) or Tracked(entry) for entry in entries}
        for key in previous.keys() - self._tracked.keys():
            if learner := previous[key].learner:
                learner.abandon_lesson()
            self._publisher.forget(key)
        for entry in entries:
            tracked = self._tracked[entry.key]
            tracked.entry = entry
            with self._boundary(tracked):
                self._admit(tracked)

    def _admit(self, tracked: Tracked) -> None:
        policy, invalid = tracked.entry.policy, tracked.entry.invalid
        if tracked.learner and (invalid or policy is None or tracked.learner.basis != basis_of(policy)):
            tracked.learner.abandon_lesson()
            tracked.learner = tracked.record = None
        if policy and not invalid and tracked.learner is None:
            try:
                tracked.learner = Learner(policy, admit(policy, self._settings))
            except InputError as error:
                invalid = Cause(Reason.INVALID_POLICY, str(error))
        if invalid:
            self._publisher.failure(tracked, invalid)

    def _observe_workloads(self) -> None:
        policies = [policy for tracked in self._tracked.values() if (policy := tracked.entry.policy)]
        for key, observed in self._cluster.observe(policies, _NEW_WATCH_WAIT_S).items():
            doubt = self._tracked[key].entry.doubt
            self._tracked[key].observed = dict.fromkeys(observed, doubt) if doubt else observed

    def _start_lessons(self, subjects: list[Subject]) -> None:
        lessons = []
        for subject in subjects:
            tracked = self._tracked[subject.policy.key]
            if tracked.learner and (lesson := tracked.learner.lesson_due(subject, tracked.workloads)):
                lessons.append(lesson)
        self._warmer.submit(lessons)
        if not self.records():  # no policy is kept waiting
            wait([lesson.result for lesson in lessons], _FIRST_LESSON_WAIT_S)

    def _decide_all(self, subjects: list[Subject]) -> Iterator[_Decided]:
        shares = allowances(self._settings.gpu_pools, self._tracked.values(), self._exporter)
        time_s = time.time()
        for observation in self._telemetry.read(subjects, time_s, self._read_s):
            key = observation.subject.policy.key
            tracked = self._tracked[key]
            with self._boundary(tracked):
                assert tracked.learner is not None  # or it would be no subject
                tracked.learner.catch_up(observation.readings)
                if tracked.learner.waiting:
                    self._publisher.warming(tracked)
                else:
                    snapshot = Snapshot(time_s, observation.readings, tracked.workloads, shares.get(key))
                    yield self._decide(tracked, tracked.learner, observation, snapshot)

    def _decide(self, tracked: Tracked, learner: Learner, observation: Observation, snapshot: Snapshot) -> _Decided:
        policy, before = observation.subject.policy, learner.state
        if self._actuator.is_dry(policy):
            snapshot = _unblocked(snapshot)
        decision, learner.state = step(policy, snapshot, before)
        withheld = self._actuator.act(tracked, policy, decision, observation.in_flight)
        return _Decided(tracked, Record(policy, snapshot, decision, withheld or ""), before, learner.state)

    def _publish(self, decided: _Decided) -> None:
        with self._boundary(decided.tracked):
            record = replace(decided.record, outcome=decided.record.outcome or _outcome(decided.tracked))
            self._publisher.decision(decided.tracked, record, decided.before, decided.after)

    @contextmanager
    def _boundary(self, tracked: Tracked) -> Iterator[None]:
        """A fault of the planner's own costs one policy one cycle."""
        try:
            yield
        except Exception as error:
            self._exporter.count_error(Reason.INTERNAL_ERROR)
            self._publisher.failure(tracked, Cause(Reason.INTERNAL_ERROR, repr(error)), error)


def _outcome(tracked: Tracked) -> str:
    if tracked.writing:
        return "the write is under way"
    if failure := tracked.write_failure:
        return f"not written ({failure.reason}): {failure.detail}"
    return "written" if tracked.write else ""


def _unblocked(snapshot: Snapshot) -> Snapshot:
    """A dry run beside another autoscaler is there to show what the planner would do in its place."""
    blocked = {role: each for role, each in snapshot.workloads.items() if isinstance(each, Workload) and each.blocked}
    notes = (*snapshot.readings.notes, *(each.blocked for each in blocked.values() if each.blocked))
    workloads = snapshot.workloads | {role: replace(each, blocked=None) for role, each in blocked.items()}
    return replace(snapshot, readings=replace(snapshot.readings, notes=notes), workloads=workloads)
