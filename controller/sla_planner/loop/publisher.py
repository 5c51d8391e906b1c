"""The views of a decision: the log, gauges, the record, Events and the policy's status."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from sla_planner.exporter import Exporter
from sla_planner.kube.client.api import Json
from sla_planner.kube.client.watch import MALFORMED
from sla_planner.kube.policies import PolicyResource, Reporter
from sla_planner.loop.left_behind import LeftBehind
from sla_planner.loop.policies import Tracked, advise
from sla_planner.planning import Cause, ComponentDecision, Decision, Missing, Reason, State, Verdict, describe
from sla_planner.planning.decision import describe_verdict, observed
from sla_planner.planning.dry_run import DryRun
from sla_planner.planning.reasons import EXPECTED, LIMITS, NOT_ARRIVING, OF_EDITS, STALLS, WARNING_NOTES
from sla_planner.policy import Mode, Policy
from sla_planner.records.files import Record, Recorder
from sla_planner.words import duration, percent

_log = logging.getLogger(__name__)

_WARNING_GAP_S = 600.0  # a lasting problem is reported again this often, well within the hour for which Events are kept
# The planner spends its error budget unevenly on purpose, so one window is worth a warning only if it is far over.
_HIGH_BURN, _HIGH_SHARE = 6, 0.5  # the fast-burn alert's thresholds for a window of a day
_FEWEST_MISSES = 5  # in one window; fewer may be chance
_DRIFT_GAP_S = 300.0  # attainment and messages drift all the time; at 500 policies this makes two writes a second
_CONDITIONS = ("Ready", "ObjectiveMet", "Fallback", "ScalingLimited", "PodsStalled", "StreamsAtRisk")
_TOTALS = {to_camel(name): name for name in Verdict.__match_args__ if name != "since_s"}  # of status.dryRun
_MODES = {
    Mode.SCALE: "The planner sets the replica counts.",
    Mode.DRY_RUN: "The planner decides, but writes no replica count.",
    Mode.PUBLISH: "The planner publishes its counts for another autoscaler to apply.",
}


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
        for cause in filter(None, [tracked.obstacle, decision.fallback, *_limits_of(decision), *noted]):
            if cause.reason not in EXPECTED:
                self._warn(tracked, cause)
        met, reason, message = _objective_met(policy, decision)
        if met is False or (met and tracked.misses_objective):  # warn while it is missed, and say when it is met again
            self._tell(tracked, reason, message, logging.INFO if met else logging.WARNING)
            tracked.misses_objective = not met
        if _misses_are_high(record):
            self._tell(tracked, "MissesHigh", observed(policy, decision), logging.WARNING)
        if (verdict := _dry_run_verdict(policy, decision)) and verdict.holds is not None:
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
        changed = status != resource.status if may_drift else _stable_fields(status) != _stable_fields(resource.status)
        if changed and not tracked.entry.stale:
            tracked.status_sent_at = now
            self.reporter.status(resource, status)


def _misses_are_high(record: Record) -> bool:
    share, allowed = record.decision.miss_share or 0.0, 1 - record.policy.spec.objective.attainment
    misses = share * (record.decision.arrivals_per_s or 0.0) * record.snapshot.readings.window_s
    return share > max(min(_HIGH_BURN * allowed, _HIGH_SHARE), allowed) and misses >= _FEWEST_MISSES


class Condition(NamedTuple):
    holds: bool | None  # None for Unknown
    reason: str
    message: str

    @classmethod
    def of(cls, holds: bool | None, cause: Cause) -> "Condition":
        return cls(holds, cause.reason.value, advise(cause))


def status_of(resource: PolicyResource, result: Record | Cause, obstacle: Cause | None, left: LeftBehind) -> Json:
    """`result` is the decision, or why none was made. `obstacle` is what keeps a decision from being carried out."""
    if isinstance(result, Record):
        conditions, status = _conditions(result.policy, result.decision, obstacle), _figures(result)
    else:
        unknown, status = Condition(None, result.reason.value, "No decision was made."), {}
        conditions = dict.fromkeys(_CONDITIONS, unknown)
        conditions |= {"Ready": Condition.of(False, result), "Fallback": Condition.of(True, result)}
    if left.cause:
        conditions["ReplicasLeftBehind"], status["leftBehind"] = Condition.of(True, left.cause), left.as_status()
    return status | {
        "observedGeneration": resource.generation,
        "fallback": conditions["Fallback"].reason if conditions["Fallback"].holds else "None",
        "conditions": [_condition_json(resource, kind, condition) for kind, condition in conditions.items()],
    }


def _conditions(policy: Policy, decision: Decision, obstacle: Cause | None) -> dict[str, Condition]:
    mode, limits = policy.spec.mode, _limits_of(decision)
    ready = Condition.of(True, Cause(Reason.PAUSED)) if policy.paused else Condition(True, mode.value, _MODES[mode])
    sound = Condition(False, "EvidenceSound", "The planner has the evidence that it needs.")
    within = Condition(False, "WithinLimits", "No maximum, GPU budget, router, pause or stalled pod holds a count.")
    moving = Condition(False, "NoneStalled", "No pod is known to be refused, gated or stuck.")
    draining = Condition(False, "NoCutExpected", "No request is known to outlast a pod that is removed.")
    unconsumed = next((note for note in decision.notes if note.reason is Reason.NOT_CONSUMED), None)
    obstacle = obstacle or unconsumed or _shortage(decision)
    conditions = {
        "Ready": Condition.of(False, obstacle) if obstacle else ready,
        "ObjectiveMet": _objective_met(policy, decision),
        "Fallback": Condition.of(True, decision.fallback) if decision.fallback else sound,
        "ScalingLimited": Condition.of(True, limits[0]) if limits else within,
        "PodsStalled": _noted(decision, *STALLS) or moving,
        "StreamsAtRisk": _noted(decision, Reason.STREAMS_CUT) or draining,
        "ScaleToZeroBlocked": _noted(decision, Reason.ARRIVALS_NOT_COUNTED),
        "DryRunVerdict": _dry_run_verdict(policy, decision),
    }
    return {kind: condition for kind, condition in conditions.items() if condition}


def _figures(record: Record) -> Json:
    decision, mode = record.decision, record.policy.spec.mode
    status: Json = {}
    if known := {str(key): part for key, part in decision.components.items() if part.target is not None}:
        status["replicas"] = ", ".join(f"{name} {_replicas(part, mode)}" for name, part in known.items())
        status["components"] = {name: _component(part) for name, part in known.items()}
    if decision.attainment is not None:
        status["attainment"] = percent(decision.attainment)
    if record.price_per_hour is not None:
        status["costPerHour"] = f"{record.price_per_hour:.2f}"
    if verdict := decision.dry_run:
        status["dryRun"] = {key: round(getattr(verdict, name), 6) for key, name in _TOTALS.items()}
        status["dryRun"]["since"] = _timestamp(datetime.fromtimestamp(verdict.since_s, UTC))
        if shares := verdict.attainments:
            status["dryRun"] |= {"estimatedAttainment": percent(shares[0]), "actualAttainment": percent(shares[1])}
    return status


def resumed_dry_run(resource: PolicyResource, policy: Policy) -> DryRun | None:
    """The totals and counts that an earlier planner left in the status, unless the policy has been edited since."""
    with suppress(*MALFORMED):
        kept, parts = resource.status["dryRun"], resource.status.get("components", {})
        totals = {name: float(kept[key]) for key, name in _TOTALS.items()}
        ready_at_s = {key: (0.0,) * parts[key]["desiredReplicas"] for key in policy.workloads if key in parts}
        if resource.status["observedGeneration"] == resource.generation:
            return DryRun(policy.spec, Verdict(datetime.fromisoformat(kept["since"]).timestamp(), **totals), ready_at_s)
    return None


def _dry_run_verdict(policy: Policy, decision: Decision) -> Condition | None:
    if not (verdict := decision.dry_run):
        return None
    meets = verdict.attainments[0] >= policy.spec.objective.attainment if verdict.attainments else None
    reason = {True: "WouldMeetObjective", False: "WouldMissObjective", None: "NotEstimated"}[meets]
    return Condition(meets, reason, describe_verdict(policy, decision, verdict))


def _objective_met(policy: Policy, decision: Decision) -> Condition:
    objective = policy.spec.objective
    if decision.attainment is None:
        return Condition(None, "NotMeasured", "No request's latency has been measured in the objective's window.")
    message = (
        f"{percent(decision.attainment)} of the requests measured in the last {duration(objective.window_s)} "
        f"met the objective, and {objective.attainment * 100:g}% must."
    )
    if decision.attainment >= objective.attainment:
        return Condition(True, "ObjectiveMet", message)
    if policy.spec.mode is Mode.DRY_RUN:
        return Condition(False, "ObjectiveMissed", f"{message} In this dry run, the planner did not set the counts.")
    return Condition(False, "ObjectiveMissed", f"{message} Run sla-planner explain to see what decides the counts.")


def _limits_of(decision: Decision) -> list[Cause]:
    """Stalled pods come first: while they last, raising a maximum or a budget brings no replica."""
    guards = [
        Cause(reason, f"{key}: {_wanted(part)} wanted, {part.target} allowed, {part.ready} ready now")
        for key, part in decision.components.items()
        if (reason := _limit(part))
    ]
    return [shortage, *guards] if (shortage := _shortage(decision)) else guards


def _stable_fields(status: Json) -> object:
    """A status without the figures that drift from one cycle to the next."""
    conditions = [(each["type"], each["status"], each["reason"]) for each in status.get("conditions", ())]
    wanted = [part.get("wantedReplicas") for _, part in sorted(status.get("components", {}).items())]
    return status.get("observedGeneration"), conditions, status.get("replicas"), wanted


def _noted(decision: Decision, *reasons: Reason) -> Condition | None:
    notes = [note for note in decision.notes if note.reason in reasons]
    return Condition(True, notes[0].reason.value, " ".join(map(advise, notes))) if notes else None


def _shortage(decision: Decision) -> Cause | None:
    """Why pods do not come, if replicas are lacking. A variant lacks none once the others have taken its load."""
    for key, part in decision.components.items():
        if part.target is not None and (part.ready or 0) < min(part.target, _wanted(part) if key.variant else math.inf):
            return next((note for note in decision.notes if note.reason in NOT_ARRIVING), None)
    return None


def _limit(part: ComponentDecision) -> Reason | None:
    return next((guard.reason for guard in reversed(part.adjustments[1:]) if guard.reason in LIMITS), None)


def _wanted(part: ComponentDecision) -> int:
    """The count before any guard, which is the one that the log and `explain` give."""
    return part.adjustments[0].after


def _replicas(part: ComponentDecision, mode: Mode) -> str:
    """Ready over requested, as kubectl shows a Deployment. A count that the planner does not write is set apart."""
    if mode is Mode.SCALE or part.target == part.current:
        return f"{part.ready}/{part.target}"
    return f"{part.ready}/{part.current} ({'would set' if mode is Mode.DRY_RUN else 'asks for'} {part.target})"


def _component(part: ComponentDecision) -> Json:
    counts: Json = {"desiredReplicas": part.target, "readyReplicas": part.ready}
    counts |= {"wantedReplicas": _wanted(part)} if _limit(part) else {}
    counts |= {} if part.load_share is None else {"loadShare": percent(part.load_share)}
    return counts | ({"limitedBy": part.limited_by.value} if part.limited_by else {})


def _condition_json(resource: PolicyResource, kind: str, condition: Condition) -> Json:
    status = "Unknown" if condition.holds is None else str(condition.holds)
    unchanged_since = (
        each.get("lastTransitionTime")
        for each in resource.status.get("conditions", ())
        if (each["type"], each["status"]) == (kind, status)
    )
    return {
        "type": kind,
        "status": status,
        "reason": condition.reason,
        "message": condition.message,
        "observedGeneration": resource.generation,
        "lastTransitionTime": next(unchanged_since, None) or _timestamp(datetime.now(UTC)),
    }


def _timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
