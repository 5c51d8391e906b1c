"""Workloads that an edit or a deletion left without a policy.

The planner writes nothing to them. Each is reported until someone changes its count, deletes it or scales it otherwise.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from sla_planner.kube.client.api import Json
from sla_planner.kube.client.objects import ObjectRef
from sla_planner.kube.workloads.observed import Observed
from sla_planner.planning import Cause, Missing, Reason
from sla_planner.policy import Component, Mode, Policy, Role, ScaleTargetRef, WorkloadId


@dataclass
class _Left:
    policy: Policy  # a dry run on this workload alone, by which it is observed
    replicas: int | None  # its count when it was left; None until it is first seen
    asleep: bool
    holder: ObjectRef | None = None
    scaled_otherwise: bool = False

    def is_still_left(self, found: Observed | Missing) -> bool:
        if isinstance(found, Missing):
            return found.reason is not Reason.TARGET_NOT_FOUND
        self.holder, desired, blocked = found.target.replicas.holder, found.workload.desired, found.workload.blocked
        self.scaled_otherwise = blocked is not None and blocked.reason is Reason.COMPETING_WRITER
        self.replicas = desired if self.replicas is None else self.replicas
        return desired == self.replicas and (self.asleep or desired > 0)


class LeftBehind:
    """The workloads that one policy has left."""

    def __init__(self) -> None:
        self._left: dict[ScaleTargetRef, _Left] = {}

    def add(self, policy: Policy, ref: ScaleTargetRef, replicas: int | None, asleep: bool = False) -> None:
        components = {Role.AGGREGATED: Component.model_validate({"scaleTargetRef": ref, "maxReplicas": 1})}
        name = f"{policy.metadata.name}:{ref.kind}:{ref.name}:{ref.component}"  # no real policy has such a name
        metadata = policy.metadata.model_copy(update={"name": name})
        spec = policy.spec.model_copy(update={"components": components, "mode": Mode.DRY_RUN})
        self._left[ref] = _Left(policy.model_copy(update={"metadata": metadata, "spec": spec}), replicas, asleep)

    def edited(self, before: Policy, after: Policy) -> None:
        old, new = ({each.scale_target_ref for each in policy.workloads.values()} for policy in (before, after))
        self._left = {ref: left for ref, left in self._left.items() if ref not in new}
        if before.spec.mode is not Mode.DRY_RUN:
            for ref in old - new:
                self.add(before, ref, None)

    def deleted(self, policy: Policy, observed: Mapping[WorkloadId, Observed | Missing]) -> None:
        """A component that slept is left, since only its policy could wake it."""
        if policy.spec.may_sleep and policy.spec.mode is not Mode.DRY_RUN:
            awake = {key.role for key, each in observed.items() if isinstance(each, Observed) and each.workload.desired}
            for key, settings in policy.workloads.items():
                if key in observed and key.role not in awake:
                    self.add(policy, settings.scale_target_ref, 0, asleep=True)

    @property
    def to_observe(self) -> list[Policy]:
        return [left.policy for left in self._left.values()]

    def update(self, observed: Mapping[str, Mapping[WorkloadId, Observed | Missing]]) -> None:
        found = {ref: observed[left.policy.key][Role.AGGREGATED] for ref, left in self._left.items()}
        self._left = {ref: left for ref, left in self._left.items() if left.is_still_left(found[ref])}

    @property
    def cause(self) -> Cause | None:
        details = [_describe(ref, left) for ref, left in self._reported()]
        return Cause(Reason.REPLICAS_LEFT_BEHIND, "; ".join(details)) if details else None

    def holders(self) -> list[ObjectRef]:
        return [left.holder for _, left in self._reported() if left.holder]

    def as_status(self) -> list[Json]:
        return [
            {"scaleTargetRef": ref.model_dump(mode="json", exclude_none=True)}
            | ({} if left.replicas is None else {"replicas": left.replicas})
            for ref, left in self._reported()
        ]

    def _reported(self) -> list[tuple[ScaleTargetRef, _Left]]:
        return [(ref, self._left[ref]) for ref in sorted(self._left, key=repr) if not self._left[ref].scaled_otherwise]


def _describe(ref: ScaleTargetRef, left: _Left) -> str:
    name = " ".join(filter(None, (ref.kind, ref.name, ref.component)))
    if left.asleep:
        return f"{name} was asleep when its policy went, and no request will wake it"
    return f"{name} left the policy" + (f" with its count at {left.replicas}" if left.replicas else "")
