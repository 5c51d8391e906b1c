"""The watches on each namespace in use, and what they show at one moment."""

import time
from bisect import bisect
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any

from sla_planner.kube.client import objects as kinds
from sla_planner.kube.client.api import Api, Json, KubeError
from sla_planner.kube.client.objects import (
    ADAPTERS,
    AUTOSCALERS,
    DEPLOYMENT,
    FAILED_CREATE,
    POD,
    POLICY,
    STATEFUL_SET,
    Kind,
    adapter_name,
    kind_of,
)
from sla_planner.kube.client.watch import MALFORMED, Watch
from sla_planner.kube.workloads.census import latest_refusal, read_refusal
from sla_planner.kube.workloads.pods import Pod, PodIndex, read_pod
from sla_planner.kube.workloads.targets import (
    Adapter,
    Target,
    read_deployment,
    read_disaggregated_set,
    read_graph,
    read_graph_adapter,
    read_leader_worker_set,
    read_role_scaler,
    read_scalable,
    read_workload,
)
from sla_planner.kube.workloads.writes import Autoscaler, Writers, read_autoscaler
from sla_planner.planning import Missing, Reason
from sla_planner.policy import ScaleTargetRef

_UNUSED_S = 600.0  # a watch outlives its last policy by this long, in case the policy is only being replaced
_OPTIONAL = (*kinds.AUTOSCALERS, kinds.FAILED_CREATE)
_READERS: dict[Kind, Callable[[Kind, Json], Any]] = {
    kinds.POD: read_pod,
    kinds.FAILED_CREATE: read_refusal,
    kinds.DEPLOYMENT: read_deployment,
    kinds.STATEFUL_SET: read_workload,
    kinds.LEADER_WORKER_SET: read_leader_worker_set,
    kinds.GRAPH: read_graph,
    kinds.GRAPH_ADAPTER: read_graph_adapter,
    kinds.DISAGGREGATED_SET: read_disaggregated_set,
    kinds.ROLE_SCALER: read_role_scaler,
    **dict.fromkeys(kinds.AUTOSCALERS, read_autoscaler),
}
_NAMES_SHOWN = 5
_NEIGHBOURS = 20  # only this many names before and after it are compared; a thousand would take 50 ms a cycle


class Caches:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._watches: dict[tuple[str, Kind], Watch[Any]] = {}
        self._used_at: dict[tuple[str, Kind], float] = {}

    def prepare(self, wanted: set[tuple[str, Kind]], wait_s: float) -> None:
        """Start the watches that are wanted and wait for the new ones; close those that have long been unwanted."""
        now = time.monotonic()
        new = wanted - self._watches.keys()
        for namespace, kind in new:
            reader = _READERS.get(kind) or partial(read_scalable, self._api)
            self._watches[namespace, kind] = Watch(
                self._api, kind, namespace, partial(_read_or_missing, reader), kind in _OPTIONAL
            )
        self._used_at.update(dict.fromkeys(wanted, now))
        for key in [key for key, used_at in self._used_at.items() if now - used_at > _UNUSED_S]:
            self._watches.pop(key).close()
            del self._used_at[key]
        for key in new:
            self._watches[key].wait(now + wait_s)

    def watch(self, namespace: str, kind: Kind) -> Watch[Any]:
        return self._watches[namespace, kind]

    def close(self) -> None:
        for watch in self._watches.values():
            watch.close()


def _read_or_missing(reader: Callable[[Kind, Json], object], kind: Kind, item: Json) -> object:
    """One malformed object must not hide the others of its kind."""
    try:
        return reader(kind, item)
    except MALFORMED as error:
        return Missing(Reason.TARGET_NOT_FOUND, f"{kind.name} {item['metadata']['name']} cannot be read ({error!r})")


class Namespace:
    """Every method raises KubeError when what it needs is not known."""

    def __init__(self, name: str, caches: Caches, own_policies: list[Autoscaler]) -> None:
        self._name, self._caches, self._own_policies = name, caches, own_policies
        self._objects: dict[Kind, dict[str, Any]] = {}

    def target(self, ref: ScaleTargetRef) -> Target:
        kind = kind_of(ref)
        found = self._find(kind, ref.name)
        if kind in ADAPTERS:
            return self._component(kind, ref.name, ref.component, found)
        if isinstance(found, Adapter):
            composite, name = found.composite
            component = self._if_available(composite).get(name, {}).get(found.component)
            return replace(component, replicas=found.target.replicas) if component else found.target
        target: Target = found
        return target

    def targets(self, kind: Kind) -> list[Target]:
        """All of one kind; none of a kind that is not installed, or not ours to list."""
        if kind in ADAPTERS:
            composites = self._if_available(kind).values()
            return [self._through_adapter(kind, each) for components in composites for each in components.values()]
        return list((_readable(self._all(kind)) if kind == DEPLOYMENT else self._if_available(kind)).values())

    def pods(self, target: Target) -> list[Pod]:
        pods = self._pod_index.matching(target.selector) if target.selector else []
        if target.replicas.holder.kind in (DEPLOYMENT, STATEFUL_SET):  # their selectors may overlap
            return [pod for pod in pods if pod.owner in (None, (target.ref.kind, target.ref.name))]
        return pods

    def refusal(self, target: Target, pods: list[Pod]) -> str | None:
        """Events only explain why pods are missing, so a workload is still read without them."""
        if target.replicas.holder.kind == DEPLOYMENT:
            return target.refusal
        events = self._caches.watch(self._name, FAILED_CREATE).last_known() or {}
        return latest_refusal(target, pods, _readable(events).values())

    @cached_property
    def writers(self) -> Writers:
        autoscalers = list(self._own_policies)
        own_names = {each.name for each in autoscalers}
        for kind in AUTOSCALERS:
            # Autoscalers seldom change, so if only their watch is failing, the last known list is used.
            known = self._caches.watch(self._name, kind).last_known()
            found = self._if_available(kind) if known is None else _readable(known)
            autoscalers.extend(each for each in found.values() if kind != POLICY or each.name not in own_names)
        return Writers(autoscalers)

    @cached_property
    def _pod_index(self) -> PodIndex:
        return PodIndex(_readable(self._all(POD)).values())

    def _component(self, kind: Kind, name: str, component: str | None, components: dict[str, Target]) -> Target:
        if component is None or component not in components:
            problem = f"has no component {component!r}; it has {', '.join(components)}"
            raise KubeError(Reason.TARGET_NOT_FOUND, f"{kind.name} {name} {problem}")
        target = self._through_adapter(kind, components[component])
        if target.needs_adapter:
            self._find(ADAPTERS[kind], adapter_name(name, component))  # raises, and says why it is not there
        return target

    def _through_adapter(self, kind: Kind, target: Target) -> Target:
        name = adapter_name(target.ref.name, target.ref.component or "")
        adapter: Adapter | None = self._if_available(ADAPTERS[kind]).get(name)
        return replace(target, replicas=adapter.target.replicas, needs_adapter=False) if adapter else target

    def _find(self, kind: Kind, name: str) -> Any:
        objects = self._all(kind)
        if isinstance(found := objects.get(name), Missing):
            raise KubeError(found.reason, found.detail)
        if name in objects:
            return found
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
