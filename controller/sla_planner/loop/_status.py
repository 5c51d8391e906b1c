"""An SLAPolicy's status, and whether it differs enough from the one in the cluster to be written."""

from datetime import UTC, datetime

from sla_planner.kube import Json, PolicyResource
from sla_planner.planning import Cause, ComponentDecision, Decision, Reason
from sla_planner.policy import Policy

# What holds a count below what the objective needs, or stops it from moving at all.
LIMITS = (Reason.AT_MAXIMUM, Reason.GPU_BUDGET, Reason.WAITING_FOR_GPUS, Reason.GPU_COUNT_UNKNOWN, Reason.PAUSED)


def decided_status(resource: PolicyResource, policy: Policy, decision: Decision, obstacle: Cause | None) -> Json:
    known = {role.value: part for role, part in decision.components.items() if part.target is not None}
    activity = "Paused" if policy.paused else policy.spec.mode.value
    status = _status(resource, obstacle, activity, decision.fallback, next(iter(limits_of(decision)), None))
    if known:
        status["replicas"] = ", ".join(f"{role} {part.ready}/{part.target}" for role, part in known.items())
        status["components"] = {role: _component(part) for role, part in known.items()}
    if decision.attainment is not None:
        status["attainment"] = f"{decision.attainment:.1%}"
    return status


def failed_status(resource: PolicyResource, cause: Cause) -> Json:
    return _status(resource, cause, "", cause, None)


def limits_of(decision: Decision) -> list[Cause]:
    return [
        Cause(adjustment.reason, f"{role} is held at {adjustment.after}, where {adjustment.before} are wanted")
        for role, part in decision.components.items()
        for adjustment in part.adjustments[1:]
        if adjustment.reason in LIMITS
    ]


def advise(cause: Cause) -> str:
    return f"{cause.detail.rstrip('.')}. {cause.reason.advice}" if cause.detail else cause.reason.advice


def essence(status: Json) -> object:
    """A status without the figures that drift from one cycle to the next."""
    conditions = [(each["type"], each["status"], each["reason"]) for each in status.get("conditions", ())]
    components = {
        role: (part.get("desiredReplicas"), part.get("readyReplicas"))
        for role, part in status.get("components", {}).items()
    }
    return status.get("observedGeneration"), conditions, components


def _status(
    resource: PolicyResource, obstacle: Cause | None, activity: str, fallback: Cause | None, limit: Cause | None
) -> Json:
    conditions = [
        _condition(resource, "Ready", obstacle is None, obstacle, activity),
        _condition(resource, "Fallback", fallback is not None, fallback, "EvidenceSound"),
        _condition(resource, "ScalingLimited", limit is not None, limit, "WithinLimits"),
    ]
    return {
        "observedGeneration": resource.generation,
        "fallback": fallback.reason.value if fallback else "None",
        "conditions": conditions,
    }


def _condition(resource: PolicyResource, kind: str, holds: bool, cause: Cause | None, usual_reason: str) -> Json:
    unchanged_since = (
        each.get("lastTransitionTime")
        for each in resource.status.get("conditions", ())
        if (each["type"], each["status"]) == (kind, str(holds))
    )
    return {
        "type": kind,
        "status": str(holds),
        "reason": cause.reason.value if cause else usual_reason,
        "message": advise(cause) if cause else "",
        "observedGeneration": resource.generation,
        "lastTransitionTime": next(unchanged_since, None) or datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }


def _component(part: ComponentDecision) -> Json:
    counts: Json = {"desiredReplicas": part.target, "readyReplicas": part.ready}
    return counts | ({"limitedBy": part.limited_by.value} if part.limited_by else {})
