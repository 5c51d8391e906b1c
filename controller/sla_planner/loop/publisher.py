"""The views of a decision: the log, gauges, the record, Events and the policy's status."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sla_planner.exporter import Exporter
from sla_planner.kube.policies import Reporter
from sla_planner.loop.policies import Tracked
from sla_planner.loop.status import advise, dry_run_verdict, limits_of, objective_met, stable_fields, status_of
from sla_planner.planning import Cause, Missing, Reason, State, describe
from sla_planner.planning.decision import observed
from sla_planner.planning.reasons import EXPECTED, OF_EDITS, WARNING_NOTES
from sla_planner.records.files import Record, Recorder

_log = logging.getLogger(__name__)

_WARNING_GAP_S = 600.0  # a lasting problem is reported again this often, well within the hour for which Events are kept
# The planner spends its error budget unevenly on purpose, so one window is worth a warning only if it is far over.
_HIGH_BURN, _HIGH_SHARE = 6, 0.5  # the fast-burn alert's thresholds for a window of a day
_FEWEST_MISSES = 5  # in one window; fewer may be chance
_DRIFT_GAP_S = 300.0  # attainment and messages drift all the time; at 500 policies this makes two writes a second


@dataclass(frozen=True)
class Publisher:
    exporter: Exporter
    reporter: Reporter
    recorder: Recorder | None
    leading: Callable[[], bool]

    def decision(self, tracked: Tracked, record: Record, before: State, after: State) -> None:
        policy, decision = record.policy, record.decision
        tracked.record = record
        self.exporter.publish(policy, decision, record.snapshot.workloads)
        if self.recorder:
            self.recorder.write(record, before, after)
        fields = {
            "policy": policy.key,
            "targets": decision.targets,
            "fallback": decision.fallback.reason if decision.fallback else None,
            "outcome": record.outcome,
        }
        _log.info("%s%s", describe(policy, decision), record.outcome and f" [{record.outcome}]", extra=fields)
        noted = [note for note in decision.notes if note.reason in WARNING_NOTES]
        for cause in filter(None, [tracked.obstacle, decision.fallback, *limits_of(decision), *noted]):
            if cause.reason not in EXPECTED:
                self._warn(tracked, cause)
        met, reason, message = objective_met(policy, decision)
        if met is False or (met and tracked.misses_objective):  # warn while it is missed, and say when it is met again
            self._tell(tracked, reason, message, logging.INFO if met else logging.WARNING)
            tracked.misses_objective = not met
        if _misses_are_high(record):
            self._tell(tracked, "MissesHigh", observed(policy, decision), logging.WARNING)
        if (verdict := dry_run_verdict(policy, decision)) and verdict.holds is not None:
            self._tell(tracked, verdict.reason, verdict.message, logging.INFO)
        self._report(tracked, record)

    def warming(self, tracked: Tracked) -> None:
        key = tracked.entry.key
        _log.info("%s: holding while it learns from Prometheus's history", key, extra={"policy": key})

    def failure(self, tracked: Tracked, cause: Cause, error: Exception | None = None) -> None:
        """No decision could be made."""
        key = tracked.entry.key
        tracked.record = None
        self.exporter.publish_failure(key, cause.reason)
        _log.info("%s: holding (%s): %s", key, cause.reason, cause.detail, extra={"policy": key})
        self._warn(tracked, cause, error)
        self._report(tracked, cause)

    def outages(self, policies: Iterable[Tracked]) -> None:
        """Count each outage once a cycle. A standby exports no policy's series, so only this shows its outages."""
        reasons: set[Reason] = set()
        for tracked in policies:
            reasons.update(each.reason for each in tracked.observed.values() if isinstance(each, Missing))
            if tracked.running and tracked.running.outage:
                reasons.add(tracked.running.outage)
        for reason in reasons - {Reason.TARGET_NOT_FOUND}:
            self.exporter.count_error(reason)

    def forget(self, key: str) -> None:
        self.exporter.forget(key)
        if self.recorder:
            self.recorder.forget(key)
        _log.info("%s: the policy is gone; its replicas stay as they are", key, extra={"policy": key})

    def left_by_deleted(self, tracked: Tracked) -> None:
        """The policy is gone, so the Events go on the workloads that it left behind."""
        if cause := tracked.left.cause:
            self.exporter.publish_note(tracked.entry.key, cause.reason)
            self._warn(tracked, cause)
        else:
            self.exporter.forget(tracked.entry.key)

    def _warn(self, tracked: Tracked, cause: Cause, error: Exception | None = None) -> None:
        self._tell(tracked, cause.reason, advise(cause), logging.WARNING, error)

    def _tell(self, tracked: Tracked, reason: str, message: str, level: int, error: Exception | None = None) -> None:
        """Log it and send an Event, unless that was done lately for the same reason."""
        now, occasion, key = time.monotonic(), (reason, self.leading()), tracked.entry.key
        told_at, told = tracked.told_at.get(occasion, (-math.inf, ""))
        if now - told_at < _WARNING_GAP_S and (reason not in OF_EDITS or message == told):
            return
        tracked.told_at[occasion] = now, message
        _log.log(level, "%s: %s: %s", key, reason, message, exc_info=error, extra={"policy": key, "reason": reason})
        for about in tracked.left.holders() if tracked.deleted else filter(None, [tracked.event_object()]):
            self.reporter.event(about, reason, message, warning=level >= logging.WARNING)

    def _report(self, tracked: Tracked, result: Record | Cause) -> None:
        """Write a resource's status if it has changed."""
        if not (resource := tracked.entry.resource):
            return
        obstacle, now = tracked.entry.refused or tracked.obstacle, time.monotonic()
        status = status_of(resource, result, obstacle, tracked.left)
        if tracked.accepted:
            status["lastValid"] = tracked.accepted.as_status()
        may_drift = now - tracked.status_sent_at >= _DRIFT_GAP_S
        changed = status != resource.status if may_drift else stable_fields(status) != stable_fields(resource.status)
        if changed and not tracked.entry.stale:
            tracked.status_sent_at = now
            self.reporter.status(resource, status)


def _misses_are_high(record: Record) -> bool:
    share, allowed = record.decision.miss_share or 0.0, 1 - record.policy.spec.objective.attainment
    misses = share * (record.decision.arrivals_per_s or 0.0) * record.snapshot.readings.window_s
    return share > max(min(_HIGH_BURN * allowed, _HIGH_SHARE), allowed) and misses >= _FEWEST_MISSES
