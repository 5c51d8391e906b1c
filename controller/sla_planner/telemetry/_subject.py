"""What to read: a policy, with what Kubernetes knows of its pods."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from sla_planner.policy import Policy, Role, ScaleTargetRef

_GENERATED_PREFIX_CHARS = 58  # Kubernetes cuts a generated name here, then adds five random characters
# A pod template's hash has no vowels, or at least a digit; a word such as "prefill" belongs to another workload.
_HASH = r"(?:[b-df-hj-np-tv-xz]{5,10}|(?=[a-z]*\d)[a-z0-9]{5,10})"
_RANDOM = r"[a-z0-9]{5}"


@dataclass(frozen=True, slots=True)
class Pods:
    """One component's pods, by name."""

    ready: frozenset[str]  # those that must be exposing metrics
    unready: frozenset[str] = frozenset()  # all the others: starting, terminating, or led by another
    pattern: str | None = None  # matches the names of its past pods; by default, made from the scale target


@dataclass(frozen=True, slots=True)
class Subject:
    """A role is left out of `pods` when Kubernetes cannot say."""

    policy: Policy
    pods: Mapping[Role, Pods] = field(default_factory=dict)


def workload_name(target: ScaleTargetRef) -> str:
    return f"{target.name}-{target.component.lower()}" if target.component else target.name


def replica_of(pod: str, target: ScaleTargetRef) -> str:
    """A LeaderWorkerSet's replica is a leader, `<name>-0`, with its workers, `<name>-0-1` and so on."""
    leader = target.kind == "LeaderWorkerSet" and re.match(rf"{re.escape(target.name)}-\d+", pod)
    return leader[0] if leader else pod


def pod_pattern(target: ScaleTargetRef) -> str:
    """The names that Kubernetes gives to this workload's pods, and not to those of `<name>-prefill`."""
    name = workload_name(target)
    ordinal = rf"{re.escape(name)}-\d+"
    if target.kind in ("StatefulSet", "LeaderWorkerSet"):
        return ordinal if target.kind == "StatefulSet" else rf"{ordinal}(?:-\d+)?"
    generated = rf"{re.escape(name)}-{_HASH}-{_RANDOM}"
    if (room := _GENERATED_PREFIX_CHARS - len(name) - 1) <= 10:
        generated += rf"|{re.escape(f'{name}-'[:_GENERATED_PREFIX_CHARS])}[a-z0-9]{{{max(room, 0) + 5}}}"
    return generated if target.kind == "Deployment" else f"{generated}|{ordinal}"
