"""Who else writes a workload's replica count. Two writers undo each other's work, so the planner yields."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from sla_planner.kube._api import Json, dig
from sla_planner.kube._dynamo import adapter_name
from sla_planner.kube._kinds import ADAPTER, DEPLOYMENT, GRAPH, POLICY, Kind
from sla_planner.kube._targets import Target
from sla_planner.planning import Cause, Reason
from sla_planner.policy import Mode, Policy

_SCALE_OWNED = "sla-planner.dev/scale-owned"

_TargetKey: TypeAlias = tuple[str, str]  # kind and name; a graph's component goes by its adapter's


@dataclass(frozen=True, slots=True)
class Claim:
    """An autoscaler, and the workloads in its namespace that it scales."""

    kind: str
    name: str
    targets: tuple[_TargetKey, ...]


def read_claim(kind: Kind, item: Json) -> Claim:
    """From a HorizontalPodAutoscaler, a ScaledObject or an SLAPolicy."""
    if kind != POLICY:
        refs = [dig(item, "spec", "scaleTargetRef")]
    elif dig(item, "spec", "mode") == Mode.DRY_RUN:
        refs = []
    else:
        refs = [dig(component, "scaleTargetRef") for component in (dig(item, "spec", "components") or {}).values()]
    keys = (_key(ref.get("kind") or DEPLOYMENT.name, ref.get("name", ""), ref.get("component")) for ref in refs if ref)
    return Claim(kind.name, item["metadata"]["name"], tuple(keys))


def claim_of(policy: Policy) -> Claim:
    refs = [component.scale_target_ref for component in policy.spec.components.values()]
    keys = () if policy.spec.mode is Mode.DRY_RUN else tuple(_key(ref.kind, ref.name, ref.component) for ref in refs)
    return Claim(POLICY.name, policy.metadata.name, keys)


class Rivals:
    """The claims in one namespace."""

    def __init__(self, claims: Iterable[Claim]) -> None:
        self._claims: dict[_TargetKey, set[tuple[str, str]]] = defaultdict(set)
        for claim in claims:
            for key in claim.targets:
                self._claims[key].add((claim.kind, claim.name))

    def objection(self, target: Target, policy: Policy | None) -> Cause | None:
        """Why `policy`, or a policy yet to be written, must leave the target alone."""
        ref = target.ref
        publishes = policy is not None and policy.spec.mode is Mode.PUBLISH
        others = [
            f"{kind} {name}"
            for kind, name in sorted(self._claims.get(_key(ref.kind, ref.name, ref.component), ()))
            if (policy is None or name != policy.metadata.name if kind == POLICY.name else not publishes)
        ]
        if target.built_in_autoscaler:
            others.append(target.built_in_autoscaler)
        if others:
            return Cause(Reason.COMPETING_WRITER, f"{ref.kind} {ref.name} is also scaled by {' and '.join(others)}")
        allowed = policy is not None and policy.metadata.annotations.get(_SCALE_OWNED, "").lower() == "true"
        if target.owner and not (publishes or allowed):
            return Cause(Reason.TARGET_OWNED, f"{ref.kind} {ref.name} belongs to {_owner_of(target)}")
        return None


def _owner_of(target: Target) -> str:
    owner = " ".join(target.owner or ())
    graph, component = (target.labels.get(f"nvidia.com/dynamo-{key}") for key in ("graph-deployment-name", "component"))
    if graph and component:
        return f"{owner}; use scaleTargetRef: {{kind: {GRAPH.name}, name: {graph}, component: {component}}}"
    return f'{owner}; if that leaves the count alone, annotate the policy with {_SCALE_OWNED}: "true"'


def _key(kind: str, name: str, component: str | None) -> _TargetKey:
    return (ADAPTER.name, adapter_name(name, component or "")) if kind == GRAPH.name else (kind, name)
