"""The views of a decision: the log, gauges, the record, Events and the policy's status."""

import logging
import math
import time
from collections.abc import Callable, Iterable

from sla_planner.exporter import Exporter
from sla_planner.kube.client.api import Json
from sla_planner.kube.policies import PolicyResource, Reporter
from sla_planner.loop.actuator import LeftBehind
from sla_planner.loop.status import (
    Condition,
    advise,
    condition_json,
    decided_status,
    failed_status,
    limits_of,
    objective_met,
    stable_fields,
)
from sla_planner.loop.tracked import Tracked
from sla_planner.planning import Cause, Decision, Missing, Reason, State, describe
from sla_planner.planning.reasons import EXPECTED, OF_EDITS, WARNING_NOTES
from sla_planner.records.files import Record, Recorder

_log = logging.getLogger(__name__)

_WARNING_GAP_S = 600.0  # a lasting problem is reported again this often, well within the hour for which Events are kept
_DRIFT_GAP_S = 300.0  # attainment and messages drift all the time; at 500 policies this makes two writes a second


class Publisher:
    def __init__(
        self,
        exporter: Exporter,
        reporter: Reporter,
        recorder: Recorder | None,
        leading: Callable[[], bool],
        left: LeftBehind,
    ) -> None:
        self._left = left
        self._exporter, self._reporter, self._recorder, self._leading = exporter, reporter, recorder, leading

    def decision(self, tracked: Tracked, record: Record, before: State, after: State) -> None:
        policy, decision = record.policy, record.decision
        tracked.record = record
        self._exporter.publish(policy, decision, record.snapshot.workloads)
        if self._recorder:
            self._recorder.write(record, before, after)
        fields = {
            "policy": policy.key,
            "targets": decision.targets,
            "fallback": decision.fallback.reason if decision.fallback else None,
            "outcome": record.outcome,
        }
        _log.info("%s%s", describe(policy, decision), record.outcome and f" [{record.outcome}]", extra=fields)
        for problem in _problems(decision, tracked.obstacle):
            self._warn(tracked, problem)
        self._follow_objective(tracked, record)
        if resource := tracked.entry.resource:
            self._report(
                tracked, resource, decided_status(resource, policy, decision, tracked.entry.refused or tracked.obstacle)
            )

    def warming(self, tracked: Tracked) -> None:
        key = tracked.entry.key
        _log.info("%s: holding while it learns from Prometheus's history", key, extra={"policy": key})

    def failure(self, tracked: Tracked, cause: Cause, error: Exception | None = None) -> None:
        """No decision could be made."""
        key = tracked.entry.key
        tracked.record = None
        self._exporter.publish_failure(key, cause.reason)
        _log.info("%s: holding (%s): %s", key, cause.reason, cause.detail, extra={"policy": key})
        self._warn(tracked, cause, error)
        if resource := tracked.entry.resource:
            self._report(tracked, resource, failed_status(resource, cause))

    def outages(self, policies: Iterable[Tracked]) -> None:
        """Count each outage once a cycle. A standby exports no policy's series, so only this shows its outages."""
        reasons: set[Reason] = set()
        for tracked in policies:
            reasons.update(each.reason for each in tracked.observed.values() if isinstance(each, Missing))
            if tracked.running and tracked.running.outage:
                reasons.add(tracked.running.outage)
        for reason in reasons - {Reason.TARGET_NOT_FOUND}:
            self._exporter.count_error(reason)

    def forget(self, key: str) -> None:
        self._exporter.forget(key)
        if self._recorder:
            self._recorder.forget(key)
        _log.info("%s: the policy is gone; its replicas stay as they are", key, extra={"policy": key})

    def orphans(self, key: str) -> None:
        """Report what a policy that is gone has left behind. The Events go on the workloads."""
        if cause := self._left.cause(key):
            self._exporter.publish_note(key, cause.reason)
            for view in self._left.views(key):
                self._warn(view, cause)
        else:
            self._exporter.forget(key)

    def _follow_objective(self, tracked: Tracked, record: Record) -> None:
        """Warn while the objective is missed, and say when it is met again."""
        met, reason, message = objective_met(record.policy, record.decision)
        if met is False or (met and tracked.misses_objective):
            self._tell(tracked, reason, message, logging.INFO if met else logging.WARNING)
            tracked.misses_objective = not met

    def _warn(self, tracked: Tracked, cause: Cause, error: Exception | None = None) -> None:
        self._tell(tracked, cause.reason, advise(cause), logging.WARNING, error)

    def _tell(self, tracked: Tracked, reason: str, message: str, level: int, error: Exception | None = None) -> None:
        """Log it and send an Event, unless that was done lately for the same reason."""
        now, occasion, key = time.monotonic(), (reason, self._leading()), tracked.entry.key
        told_at, told = tracked.told_at.get(occasion, (-math.inf, ""))
        if now - told_at < _WARNING_GAP_S and (reason not in OF_EDITS or message == told):
            return
        tracked.told_at[occasion] = now, message
        _log.log(level, "%s: %s: %s", key, reason, message, exc_info=error, extra={"policy": key, "reason": reason})
        if about := tracked.event_object():
            self._reporter.event(about, reason, message, warning=level >= logging.WARNING)

    def _report(self, tracked: Tracked, resource: PolicyResource, status: Json) -> None:
        now = time.monotonic()
        if tracked.accepted:
            status["lastValid"] = tracked.accepted.as_status()
        if cause := self._left.cause(resource.key):
            status["leftBehind"] = self._left.as_status(resource.key)
            status["conditions"].append(condition_json(resource, cause.reason.value, Condition.of(True, cause)))
        may_drift = tracked.status_sent_at is None or now - tracked.status_sent_at >= _DRIFT_GAP_S
        changed = status != resource.status if may_drift else stable_fields(status) != stable_fields(resource.status)
        if changed and not tracked.entry.stale:
            tracked.status_sent_at = now
            self._reporter.status(resource, status)


def _problems(decision: Decision, obstacle: Cause | None) -> list[Cause]:
    noted = [note for note in decision.notes if note.reason in WARNING_NOTES]
    causes = filter(None, [obstacle, decision.fallback, *limits_of(decision), *noted])
    return [cause for cause in causes if cause.reason not in EXPECTED]
