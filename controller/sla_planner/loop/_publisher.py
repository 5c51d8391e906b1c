"""The views of a decision: the log, gauges, the record, Events and the policy's status."""

import logging
import time
from collections.abc import Callable, Iterable

from sla_planner.exporter import Exporter
from sla_planner.kube import Json, PolicyResource, Reporter
from sla_planner.loop._status import advise, decided_status, essence, failed_status, limits_of
from sla_planner.loop._tracked import Tracked
from sla_planner.planning import Cause, Decision, Missing, Reason, State, describe
from sla_planner.records import Record, Recorder

_log = logging.getLogger(__name__)

_WARNING_GAP_S = 600.0  # a lasting problem is told again this often, well within the hour for which Events are kept
_DRIFT_GAP_S = 300.0  # attainment and messages drift all the time; at 500 policies this makes two writes a second
_NOT_PROBLEMS = (Reason.LEARNING, Reason.RECOVERING, Reason.PAUSED, Reason.WAITING_FOR_GPUS)
_NOTED_PROBLEMS = (Reason.UNSCHEDULABLE, Reason.OBJECTIVE_UNREACHABLE)


class Publisher:
    def __init__(
        self, exporter: Exporter, reporter: Reporter, recorder: Recorder | None, leading: Callable[[], bool]
    ) -> None:
        self._exporter, self._reporter, self._recorder, self._leading = exporter, reporter, recorder, leading

    def decision(self, tracked: Tracked, record: Record, before: State, after: State) -> None:
        policy, decision = record.policy, record.decision
        tracked.record = record
        self._exporter.publish(policy, decision)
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
        if resource := tracked.entry.resource:
            self._report(tracked, resource, decided_status(resource, policy, decision, tracked.obstacle))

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
        """Count each once a cycle. A standby exports no policy's series, so this is its only sign of being blind."""
        reasons: set[Reason] = set()
        for tracked in policies:
            reasons.update(each.reason for each in tracked.observed.values() if isinstance(each, Missing))
            if tracked.learner and tracked.learner.outage:
                reasons.add(tracked.learner.outage)
        for reason in reasons - {Reason.TARGET_NOT_FOUND}:
            self._exporter.count_error(reason)

    def forget(self, key: str) -> None:
        self._exporter.forget(key)
        if self._recorder:
            self._recorder.forget(key)
        _log.info("%s: the policy is gone; its replicas stay as they are", key, extra={"policy": key})

    def _warn(self, tracked: Tracked, cause: Cause, error: Exception | None = None) -> None:
        now, occasion, key = time.monotonic(), (cause.reason, self._leading()), tracked.entry.key
        if occasion in tracked.warned_at and now - tracked.warned_at[occasion] < _WARNING_GAP_S:
            return
        tracked.warned_at[occasion] = now
        fields = {"policy": key, "reason": cause.reason}
        _log.warning("%s: %s: %s", key, cause.reason, advise(cause), exc_info=error, extra=fields)
        if about := tracked.event_object():
            self._reporter.event(about, cause.reason, advise(cause), warning=True)

    def _report(self, tracked: Tracked, resource: PolicyResource, status: Json) -> None:
        now = time.monotonic()
        may_drift = tracked.status_sent_at is None or now - tracked.status_sent_at >= _DRIFT_GAP_S
        changed = status != resource.status if may_drift else essence(status) != essence(resource.status)
        if changed and not tracked.entry.doubt:
            tracked.status_sent_at = now
            self._reporter.status(resource, status)


def _problems(decision: Decision, obstacle: Cause | None) -> list[Cause]:
    noted = [note for note in decision.notes if note.reason in _NOTED_PROBLEMS]
    causes = filter(None, [obstacle, decision.fallback, *limits_of(decision), *noted])
    return [cause for cause in causes if cause.reason not in _NOT_PROBLEMS]
