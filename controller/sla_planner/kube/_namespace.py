"""One namespace as the caches show it at one moment."""

from bisect import bisect
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from sla_planner.kube._api import KubeError
from sla_planner.kube._caches import RIVAL_KINDS, Caches
from sla_planner.kube._dynamo import Adapter, adapter_name
from sla_planner.kube._kinds import ADAPTER, DEPLOYMENT, GRAPH, POD, POLICY, STATEFUL_SET, Kind, kind_of
from sla_planner.kube._pods import Pod, PodIndex
from sla_planner.kube._rivals import Claim, Rivals
from sla_planner.kube._targets import Target
from sla_planner.planning import Missing, Reason
from sla_planner.policy import ScaleTargetRef

_NAMES_SHOWN = 5
_NEIGHBOURS = 20  # names compared on each side in the alphabet: a thousand would take 50 ms, in every cycle


def kinds_needed(kind: Kind) -> tuple[Kind, ...]:
    """What must be watched in order to scale this kind."""
    return POD, *RIVAL_KINDS, *((GRAPH, ADAPTER) if kind in (GRAPH, ADAPTER) else (kind,))


class Namespace:
    """Every method raises KubeError when what it needs is not known."""

    def __init__(self, name: str, caches: Caches, own_claims: list[Claim]) -> None:
        self._name, self._caches, self._own_claims = name, caches, own_claims
        self._objects: dict[Kind, dict[str, Any]] = {}

    def target(self, ref: ScaleTargetRef) -> Target:
        kind = kind_of(ref)
        found = self._find(kind, ref.name)
        if isinstance(found, Missing):
            raise KubeError(found.reason, found.detail)
        if kind == GRAPH:
            return self._component(ref.name, ref.component, found)
        if isinstance(found, Adapter):
            component = self._if_available(GRAPH).get(found.graph, {}).get(found.component)
            return replace(component, replicas=found.target.replicas) if component else found.target
        target: Target = found
        return target

    def targets(self, kind: Kind) -> list[Target]:
        """All of one kind; none of a kind that is not installed, or not ours to list."""
        if kind == GRAPH:
            graphs = self._if_available(GRAPH)
            return [self._component(name, part, graph) for name, graph in graphs.items() for part in graph]
        return list((_readable(self._all(kind)) if kind == DEPLOYMENT else self._if_available(kind)).values())

    def pods(self, target: Target) -> list[Pod]:
        pods = self._pod_index.matching(target.selector) if target.selector else []
        if target.replicas.holder.kind in (DEPLOYMENT, STATEFUL_SET):  # their selectors may overlap
            return [pod for pod in pods if pod.owner in (None, (target.ref.kind, target.ref.name))]
        return pods

    @cached_property
    def rivals(self) -> Rivals:
        claims = list(self._own_claims)
        own_names = {claim.name for claim in claims}
        for kind in RIVAL_KINDS:
            # These seldom change, so an outage that touches only them is bridged with the last that was seen.
            known = self._caches.watch(self._name, kind).last_known()
            found = self._if_available(kind) if known is None else _readable(known)
            claims.extend(claim for claim in found.values() if kind != POLICY or claim.name not in own_names)
        return Rivals(claims)

    @cached_property
    def _pod_index(self) -> PodIndex:
        return PodIndex(_readable(self._all(POD)).values())

    def _component(self, graph: str, name: str | None, components: dict[str, Target]) -> Target:
        if name is None or name not in components:
            problem = f"has no component {name!r}"
            raise KubeError(Reason.TARGET_NOT_FOUND, f"{GRAPH.name} {graph} {problem}; it has {', '.join(components)}")
        adapter: Adapter | None = self._if_available(ADAPTER).get(adapter_name(graph, name))
        return replace(components[name], replicas=adapter.target.replicas) if adapter else components[name]

    def _find(self, kind: Kind, name: str) -> Any:
        objects = self._all(kind)
        if name in objects:
            return objects[name]
        names = sorted(objects)
        place = bisect(names, name)
        alike = names[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
        nearest = get_close_matches(name, alike, _NAMES_SHOWN, cutoff=0)
        found = f"; the nearest names are {', '.join(nearest)}" if nearest else ""
        raise KubeError(Reason.TARGET_NOT_FOUND, f"there is no {kind.name} {name} in namespace {self._name}{found}")

    def _if_available(self, kind: Kind) -> dict[str, Any]:
        try:
            return _readable(self._all(kind))
        except KubeError as error:
            if error.status not in (403, 404):
                raise
            return {}

    def _all(self, kind: Kind) -> dict[str, Any]:
        if kind not in self._objects:
            self._objects[kind] = self._caches.watch(self._name, kind).items()
        return self._objects[kind]


def _readable(objects: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in objects.items() if not isinstance(each, Missing)}
