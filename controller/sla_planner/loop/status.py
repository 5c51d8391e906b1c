"""An SLAPolicy's status, and the sentences that its conditions share with the Events."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from sla_planner.kube.client.api import Json
from sla_planner.kube.client.watch import MALFORMED
from sla_planner.kube.policies import PolicyResource
from sla_planner.loop.left_behind import LeftBehind
from sla_planner.planning import Cause, ComponentDecision, Decision, Reason, Verdict
from sla_planner.planning.decision import describe_verdict
from sla_planner.planning.dry_run import DryRun
from sla_planner.planning.reasons import LIMITS, NOT_ARRIVING, STALLS
from sla_planner.policy import Mode, Policy
from sla_planner.records.files import Record
from sla_planner.words import duration, percent

_CONDITIONS = ("Ready", "ObjectiveMet", "Fallback", "ScalingLimited", "PodsStalled", "StreamsAtRisk")
_TOTALS = {to_camel(name): name for name in Verdict.__match_args__ if name != "since_s"}  # of status.dryRun
_MODES = {
    Mode.SCALE: "The planner sets the replica counts.",
    Mode.DRY_RUN: "The planner decides, but writes no replica count.",
    Mode.PUBLISH: "The planner publishes its counts for another autoscaler to apply.",
}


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
    mode, limits = policy.spec.mode, limits_of(decision)
    ready = Condition.of(True, Cause(Reason.PAUSED)) if policy.paused else Condition(True, mode.value, _MODES[mode])
    sound = Condition(False, "EvidenceSound", "The planner has the evidence that it needs.")
    within = Condition(False, "WithinLimits", "No maximum, GPU budget, router, pause or stalled pod holds a count.")
    moving = Condition(False, "NoneStalled", "No pod is known to be refused, gated or stuck.")
    draining = Condition(False, "NoCutExpected", "No request is known to outlast a pod that is removed.")
    obstacle = obstacle or _shortage(decision)
    return {
        "Ready": Condition.of(False, obstacle) if obstacle else ready,
        "ObjectiveMet": objective_met(policy, decision),
        "Fallback": Condition.of(True, decision.fallback) if decision.fallback else sound,
        "ScalingLimited": Condition.of(True, limits[0]) if limits else within,
        "PodsStalled": _noted(decision, *STALLS) or moving,
        "StreamsAtRisk": _noted(decision, Reason.STREAMS_CUT) or draining,
    } | ({"DryRunVerdict": verdict} if (verdict := dry_run_verdict(policy, decision)) else {})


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


def dry_run_verdict(policy: Policy, decision: Decision) -> Condition | None:
    if not (verdict := decision.dry_run):
        return None
    meets = verdict.attainments[0] >= policy.spec.objective.attainment if verdict.attainments else None
    reason = {True: "WouldMeetObjective", False: "WouldMissObjective", None: "NotEstimated"}[meets]
    return Condition(meets, reason, describe_verdict(policy, decision, verdict))


def objective_met(policy: Policy, decision: Decision) -> Condition:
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


def limits_of(decision: Decision) -> list[Cause]:
    """Stalled pods come first: while they last, raising a maximum or a budget brings no replica."""
    guards = [
        Cause(reason, f"{key}: {_wanted(part)} wanted, {part.target} allowed, {part.ready} ready now")
        for key, part in decision.components.items()
        if (reason := _limit(part))
    ]
    return [shortage, *guards] if (shortage := _shortage(decision)) else guards


def advise(cause: Cause) -> str:
    return f"{cause.detail.rstrip('.')}. {cause.reason.advice}" if cause.detail else cause.reason.advice


def stable_fields(status: Json) -> object:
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
