"""The autoscalers and policies that name a workload, and whether they or its owner would write its count too."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from sla_planner.kube.client import objects
from sla_planner.kube.client.api import Json, dig
from sla_planner.kube.client.objects import Kind, adapter_name
from sla_planner.kube.workloads.targets import PART_LABELS, Target
from sla_planner.planning import Cause, Reason
from sla_planner.policy import SCALE_OWNED_ANNOTATION, Mode, Policy, ScaleTargetRef

_ADAPTER_KINDS = {composite.name: adapter.name for composite, adapter in objects.ADAPTERS.items()}
_KEDA_PAUSED, _KEDA_PINNED = "autoscaling.keda.sh/paused", "autoscaling.keda.sh/paused-replicas"
_KEDA_FALSE = ("0", "f", "F", "false", "False", "FALSE")  # Go's ParseBool; KEDA takes any other text as true

TargetKey: TypeAlias = tuple[str, str]  # kind and name; for a composite's component, those of its adapter


@dataclass(frozen=True, slots=True)
class Autoscaler:
    """An autoscaler or a policy, and the workloads in its namespace that it scales."""

    kind: str
    name: str
    targets: frozenset[TargetKey]
    spec: Json = field(default_factory=dict)  # empty for a policy
    paused: bool = False  # it writes nothing
    remark: str = ""  # why it writes, though it may look paused

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def read_autoscaler(kind: Kind, item: Json) -> Autoscaler:
    metadata, spec = item["metadata"], item.get("spec") or {}
    if kind == objects.POLICY:
        components = () if spec.get("mode") == Mode.DRY_RUN else (spec.get("components") or {}).values()
        workloads = (each for component in components for each in component.get("variants") or [component])
        return Autoscaler(kind.name, metadata["name"], _keys(workloads))
    annotations = metadata.get("annotations", {}) if kind == objects.SCALED_OBJECT else {}
    paused = annotations.get(_KEDA_PAUSED, "false") not in _KEDA_FALSE and _KEDA_PINNED not in annotations
    remark = f" ({_KEDA_PINNED} makes KEDA set the count)" if _KEDA_PINNED in annotations else ""
    if dig(metadata, "labels", "scaledobject.keda.sh/name") and kind == objects.HPA:
        remark = " (KEDA's; it writes until it is deleted)"
    return Autoscaler(kind.name, metadata["name"], _keys([spec]), spec, paused, remark)


def as_autoscaler(policy: Policy) -> Autoscaler:
    workloads = () if policy.spec.mode is Mode.DRY_RUN else policy.workloads.values()
    keys = frozenset(target_key(each.scale_target_ref) for each in workloads)
    return Autoscaler(objects.POLICY.name, policy.metadata.name, keys)


def target_key(ref: ScaleTargetRef) -> TargetKey:
    adapter = _ADAPTER_KINDS.get(ref.kind)
    return (adapter, adapter_name(ref.name, ref.component or "")) if adapter else (ref.kind, ref.name)


def _keys(holders: Iterable[Json]) -> frozenset[TargetKey]:
    refs = (ref for each in holders if (ref := dig(each, "scaleTargetRef")))
    return frozenset(target_key(ScaleTargetRef.model_construct(**{"name": ""} | ref)) for ref in refs)


def conflict(target: Target, autoscalers: Sequence[Autoscaler], policy: Policy | None) -> Cause | None:
    """Why `policy`, or a policy yet to be written, must leave the target alone."""
    name = f"{target.ref.kind} {target.ref.name}"
    publishes = policy is not None and policy.spec.mode is Mode.PUBLISH
    others = sorted(
        f"{each}{each.remark}"
        for each in autoscalers
        if each.kind == objects.POLICY.name or not (publishes or each.paused)
    )
    if target.built_in_autoscaler:
        others.append(target.built_in_autoscaler)
    if others:
        return Cause(Reason.COMPETING_WRITER, f"{name} is also scaled by {' and '.join(others)}")
    allowed = policy is not None and policy.metadata.annotations.get(SCALE_OWNED_ANNOTATION, "").lower() == "true"
    if target.owner and not (publishes or allowed):
        return Cause(Reason.TARGET_OWNED, f"{name} belongs to {' '.join(target.owner)}; {_remedy(target)}")
    return None


def unconsumed(target: Target, autoscalers: Sequence[Autoscaler]) -> Cause | None:
    """Set unless one of them runs and names a metric of the planner."""
    others = [each for each in autoscalers if each.kind != objects.POLICY.name]
    readers = [each for each in others if "sla_planner" in str(each.spec)]
    if any(not (each.paused or each.remark) for each in readers):
        return None
    why = "it has no HPA or ScaledObject"
    if readers:
        why = f"{readers[0]} is paused{readers[0].remark}"
    elif others:
        why = f"no sla_planner metric is named in {' or '.join(sorted(map(str, others)))}"
    return Cause(Reason.NOT_CONSUMED, f"nothing applies the count of {target.ref.kind} {target.ref.name}: {why}")


def _remedy(owned: Target) -> str:
    for kind, labels in PART_LABELS.items():
        name, component = map(owned.labels.get, labels)
        if name and component:
            return f"use scaleTargetRef: {{kind: {kind.name}, name: {name}, component: {component}}}"
    return f'if that leaves the count alone, annotate the policy with {SCALE_OWNED_ANNOTATION}: "true"'
