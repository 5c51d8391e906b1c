"""One cycle over all policies: observe them together, then decide, act and publish each on its own."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from sla_planner.kube.workloads.cluster import Cluster, subject_of
from sla_planner.kube.workloads.observed import Observed
from sla_planner.kube.workloads.writes import Scaler
from sla_planner.loop.policies import Entry, Running, Tracked
from sla_planner.loop.publisher import Publisher, resumed_dry_run
from sla_planner.loop.settings import Settings
from sla_planner.loop.warm_start import WarmStartQueue, in_mode
from sla_planner.planning import (
    Cause,
    Missing,
    Reason,
    Snapshot,
    State,
    Workload,
    describe,
    resources_of,
    share_gpus,
    step,
)
from sla_planner.policy import Mode, WorkloadId
from sla_planner.records.files import Record
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.live import Observation, Telemetry

_log = logging.getLogger(__name__)

_NEW_WATCH_WAIT_S = 3.0  # for the first list of a new namespace or kind; a slower one is picked up next cycle
_FIRST_HISTORY_WAIT_S = 3.0  # usually enough for a few policies' history, which saves them a whole interval
_SHORTEST_READ_S = 4.0  # reading may take the whole interval, but a busy Prometheus needs this long at any interval
_RETUNES_A_CYCLE = 20  # one takes up to 0.2 s, so policies take turns: with 500, each has one every 25 cycles
_WRITE_WAIT_S = 0.5  # so that the log line can give a write's outcome; a slower write is reported next cycle
_WRITERS = 16  # scales 500 policies in a few seconds, with room left when an admission webhook hangs on some
_WITHHELD = {Mode.DRY_RUN: "dry run: nothing written", Mode.PUBLISH: "published for another autoscaler to apply"}
_STANDING_BY = "standing by: nothing written"

_Loads: TypeAlias = Mapping[str, float]  # by pod


class _Decided(NamedTuple):
    tracked: Tracked
    record: Record
    before: State
    after: State


class Cycle:
    def __init__(self, settings: Settings, cluster: Cluster, scaler: Scaler, publisher: Publisher) -> None:
        self._settings, self._cluster, self._scaler, self._publisher = settings, cluster, scaler, publisher
        self._writers = ThreadPoolExecutor(_WRITERS, thread_name_prefix="scale")
        self._telemetry = Telemetry(settings.prometheus, settings.interval_s)
        self._read_s = min(settings.prometheus.timeout_s, max(settings.interval_s, _SHORTEST_READ_S))
        self._history = WarmStartQueue(self._telemetry.client, settings.interval_s)
        self._tracked: dict[str, Tracked] = {}
        self._deleted: dict[str, Tracked] = {}  # kept while a workload that they left behind is reported
        self._cycles = 0

    def close(self) -> None:
        self._writers.shutdown(cancel_futures=True)

    def records(self) -> dict[str, Record]:
        """Each policy's last decision. Safe to call from another thread."""
        return {key: record for key, tracked in self._tracked.items() if (record := tracked.record)}

    def run(self, entries: list[Entry]) -> bool:
        """Returns whether no policy is still waiting for its history."""
        self._track(entries)
        self._observe_workloads()
        readable = self._settings.access.readable
        subjects = [
            replace(subject_of(policy, tracked.observed), namespaces=readable(policy.metadata.namespace))
            for tracked in self._tracked.values()
            if tracked.running and (policy := tracked.entry.policy)
        ]
        self._start_warm_starts(subjects)
        with self._history.paused():
            writing = []
            for decided in self._decide_all(subjects):
                if decided.tracked.writing:
                    writing.append(decided)
                else:
                    self._publish(*decided)
            wait([write for decided in writing if (write := decided.tracked.write)], _WRITE_WAIT_S)
            for decided in writing:
                self._publish(*decided)
        self._publisher.outages(self._tracked.values())
        return not any(tracked.running and tracked.running.warm_start.waiting for tracked in self._tracked.values())

    def _track(self, entries: list[Entry]) -> None:
        previous = self._tracked
        self._tracked = {entry.key: previous.get(entry.key) or Tracked(entry) for entry in entries}
        for key in previous.keys() - self._tracked.keys():
            tracked = previous[key]
            tracked.stop()
            if tracked.entry.policy:
                tracked.left.deleted(tracked.entry.policy, tracked.observed)
            self._deleted[key] = Tracked(tracked.entry, left=tracked.left, deleted=True)
            self._publisher.forget(key)
        for entry in entries:
            tracked = self._tracked[entry.key]
            with self._boundary(tracked):
                self._follow(tracked, entry, is_new=entry.key not in previous)

    def _follow(self, tracked: Tracked, entry: Entry, is_new: bool) -> None:
        if earlier := self._deleted.pop(entry.key, None):
            tracked.left = earlier.left
        if is_new and entry.resource and (accepted := entry.resource.accepted):  # an earlier planner's status
            tracked.accepted = accepted
            for ref, replicas in entry.resource.left_behind.items():
                tracked.left.add(accepted.policy, ref, replicas)
        before = tracked.accepted.policy if tracked.accepted else None if entry.resource else tracked.entry.policy
        tracked.follow(entry, self._settings)
        if is_new and entry.resource and tracked.running and tracked.entry.policy:
            dry_run = resumed_dry_run(entry.resource, tracked.entry.policy)
            tracked.running.state = replace(tracked.running.state, dry_run=dry_run)
        if invalid := tracked.entry.invalid:
            self._publisher.failure(tracked, invalid)
        elif before and tracked.entry.policy and before is not tracked.entry.policy:
            tracked.left.edited(before, tracked.entry.policy)

    def _observe_workloads(self) -> None:
        policies = [policy for tracked in self._tracked.values() if (policy := tracked.entry.policy)]
        left = [tracked.left for tracked in (self._tracked | self._deleted).values()]
        observed = self._cluster.observe([*policies, *(p for each in left for p in each.to_observe)], _NEW_WATCH_WAIT_S)
        for policy in policies:
            tracked, found = self._tracked[policy.key], observed[policy.key]
            tracked.observed = dict.fromkeys(found, tracked.entry.stale) if tracked.entry.stale else found
        for each in left:
            each.update(observed)
        for tracked in self._deleted.values():
            self._publisher.left_by_deleted(tracked)
        self._deleted = {key: tracked for key, tracked in self._deleted.items() if tracked.left.to_observe}

    def _pool_shares(self) -> dict[str, int]:
        """Each member's part of its pool. Members that are invalid or not yet deciding count too: they hold GPUs."""
        shares: dict[str, int] = {}
        for name, size_gpus in self._settings.gpu_pools.items():
            members = [
                (policy, tracked.workloads, tracked.record.decision if tracked.record else None)
                for tracked in self._tracked.values()
                if (policy := tracked.entry.policy) and policy.spec.gpu_budget.pool == name
                if self._settings.access.may_join(policy.metadata.namespace, name)
            ]
            shares |= share_gpus(size_gpus, members)
            used_gpus = sum(
                workload.held * (resources.gpus or 0)
                for policy, workloads, _ in members
                for key, resources in resources_of(policy, workloads).items()
                if isinstance(workload := workloads.get(key), Workload)
            )
            self._publisher.exporter.publish_pool(name, size_gpus, used_gpus)
        return shares

    def _start_warm_starts(self, subjects: list[Subject]) -> None:
        jobs = []
        for subject in subjects:
            tracked = self._tracked[subject.policy.key]
            running = tracked.running
            if running and not running.outage and (job := running.warm_start.job_due(subject)):
                jobs.append(job)
        self._history.submit(jobs)
        if not self.records():  # no policy is deciding yet, so this delays none
            wait([job.result for job in jobs], _FIRST_HISTORY_WAIT_S)

    def _decide_all(self, subjects: list[Subject]) -> Iterator[_Decided]:
        shares = self._pool_shares()
        time_s, self._cycles = time.time(), self._cycles + 1
        turns = math.ceil(len(subjects) / _RETUNES_A_CYCLE) or 1
        retuning = {subject.policy.key for subject in subjects[self._cycles % turns :: turns]}
        for observation in self._telemetry.read(subjects, time_s, self._read_s):
            key = observation.subject.policy.key
            tracked = self._tracked[key]
            with self._boundary(tracked):
                running, arrivals = tracked.running, observation.readings.traffic.arrivals_per_s
                assert running is not None  # only running policies are subjects
                failed = arrivals.reason if isinstance(arrivals, Missing) else None
                running.outage = failed if failed and (failed.is_outage or failed is Reason.REPLY_TOO_LARGE) else None
                if learned := running.warm_start.poll(running.outage is not None):
                    running.state = replace(learned, dry_run=running.state.dry_run)
                if running.warm_start.waiting:
                    self._publisher.warming(tracked)
                else:
                    readings, may_retune = observation.readings, key in retuning
                    snapshot = Snapshot(time_s, readings, tracked.workloads, shares.get(key), may_retune)
                    yield self._decide(tracked, running, observation, snapshot)

    def _decide(self, tracked: Tracked, running: Running, observation: Observation, snapshot: Snapshot) -> _Decided:
        policy, before = observation.subject.policy, running.state
        if self._settings.dry_run:  # planning, the record and the gauges must all know that nothing is written
            policy = in_mode(policy, Mode.DRY_RUN)
        unconsumed = tracked.unconsumed()
        if policy.spec.mode is Mode.DRY_RUN:
            snapshot, unconsumed = _unblocked(snapshot), []
        if notes := tuple(filter(None, (tracked.entry.refused, tracked.left.cause, *unconsumed))):
            snapshot = replace(snapshot, readings=replace(snapshot.readings, notes=snapshot.readings.notes + notes))
        decision, running.state = step(policy, snapshot, before)
        record = Record(policy, snapshot, decision)
        withheld = self._act(tracked, record, observation.in_flight)
        return _Decided(tracked, replace(record, outcome=withheld), before, running.state)

    def _act(self, tracked: Tracked, record: Record, load_by_pod: _Loads) -> str:
        """Start writing the counts that change, on a thread so as to delay no other policy; or say why none may be."""
        withheld = _WITHHELD.get(record.policy.spec.mode) or ("" if self._publisher.leading() else _STANDING_BY)
        if tracked.writing and not withheld:
            return "an earlier write is still under way"
        targets = record.decision.targets
        changed = {
            key: now
            for key, now in tracked.observed.items()
            if isinstance(now, Observed) and key in targets and targets[key] != now.workload.desired
        }
        if withheld or not changed:
            tracked.write = tracked.write_failure = None
            return withheld
        stuck = (pod for part in record.decision.components.values() for pod in part.stuck_pods)
        loads = {**load_by_pod, **dict.fromkeys(stuck, -math.inf)}  # stuck pods are removed first
        for key, now in changed.items():
            now.memory.writing(targets[key])  # they count as holding GPUs from now on
        tracked.write = self._writers.submit(self._write, tracked, record, changed, loads)
        return ""

    def _write(self, tracked: Tracked, record: Record, changed: dict[WorkloadId, Observed], loads: _Loads) -> None:
        policy, decision = record.policy, record.decision
        grows = {key: decision.targets[key] > now.workload.desired for key, now in changed.items()}
        failure, events = None, set()  # on a policy resource, one Event covers all workloads that moved the same way
        try:
            for key in sorted(changed, key=grows.__getitem__):  # shrinks first, to free GPUs for the growth
                refused = self._scaler.scale(changed[key], decision.targets[key], loads)
                self._publisher.exporter.count_write(policy, key, refused.reason if refused else None)
                failure = failure or refused
                if not refused and (about := tracked.event_object(key)):
                    events.add((about, "ScaledUp" if grows[key] else "ScaledDown"))
            for about, reason in events:
                self._publisher.reporter.event(
                    about, reason, describe(policy, decision).removeprefix(f"{policy.key}: ")
                )
        except Exception as error:
            _log.exception("%s: scaling failed", policy.key)
            failure = Cause(Reason.INTERNAL_ERROR, repr(error))
        tracked.write_failure = failure

    def _publish(self, tracked: Tracked, record: Record, before: State, after: State) -> None:
        with self._boundary(tracked):
            record = replace(record, outcome=record.outcome or _outcome(tracked))
            self._publisher.decision(tracked, record, before, after)

    @contextmanager
    def _boundary(self, tracked: Tracked) -> Iterator[None]:
        """Confine an unexpected exception to one policy and one cycle."""
        try:
            yield
        except Exception as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # pydantic wraps one that comes while it serializes
                raise error.__cause__ from None
            self._publisher.exporter.count_error(Reason.INTERNAL_ERROR)
            self._publisher.failure(tracked, Cause(Reason.INTERNAL_ERROR, repr(error)), error)


def _outcome(tracked: Tracked) -> str:
    if tracked.writing:
        return "the write is under way"
    if failure := tracked.write_failure:
        return f"not written ({failure.reason}): {failure.detail}"
    return "written" if tracked.write else ""


def _unblocked(snapshot: Snapshot) -> Snapshot:
    """A dry run writes nothing, so another writer does not hold its counts."""
    found = {key: replace(each, blocked=None) for key, each in snapshot.workloads.items() if isinstance(each, Workload)}
    return replace(snapshot, workloads=snapshot.workloads | found)
