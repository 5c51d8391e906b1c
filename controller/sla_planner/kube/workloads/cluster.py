"""Reading the cluster: the watches on each namespace in use, and each policy's workloads as they show them."""

import time
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from sla_planner.kube.client import objects
from sla_planner.kube.client.api import Api, Json, KubeError, open_api
from sla_planner.kube.client.objects import Kind, Selector, adapter_name, kind_of, kinds_needed
from sla_planner.kube.client.watch import MALFORMED, Watch
from sla_planner.kube.workloads.access import Permission, denied_of, permissions_for
from sla_planner.kube.workloads.autoscalers import (
    Autoscaler,
    TargetKey,
    as_autoscaler,
    conflict,
    read_autoscaler,
    target_key,
    unconsumed,
)
from sla_planner.kube.workloads.observed import Observed, WorkloadMemory, measure
from sla_planner.kube.workloads.pods import Pod
from sla_planner.kube.workloads.targets import READERS, Adapter, Target, latest_refusal, read_scalable
from sla_planner.planning import Missing, Reason
from sla_planner.policy import Mode, Policy, ScaleTargetRef, WorkloadId
from sla_planner.telemetry.attribution.series import Pods, Subject, grouped

_FIRST_LIST_S = 15.0  # longer than one request's deadline, so that a failure is reported with its own cause
_UNUSED_S = 600.0  # a watch outlives its last policy by this long, in case the policy is only being replaced
_OPTIONAL = (*objects.AUTOSCALERS, objects.FAILED_CREATE)
_READERS = READERS | dict.fromkeys(objects.AUTOSCALERS, read_autoscaler)
_OWNERS = (objects.LEADER_WORKER_SET, *objects.ADAPTERS)  # their operators create other workloads
_SURVEYED = (objects.DEPLOYMENT, objects.STATEFUL_SET, *_OWNERS)
_NAMES_SHOWN = 5
_NEIGHBOURS = 20  # only this many names before and after it are compared; a thousand would take 50 ms a cycle

_Watches = dict[tuple[str, Kind], Watch[Any]]  # by namespace and kind


class Cluster:
    def __init__(self, api: Api, namespace: str) -> None:
        self.api = api
        self.address = api.address
        self.namespace = namespace  # of the kubeconfig's context, or of the pod
        self._watches: _Watches = {}
        self._used_at: dict[tuple[str, Kind], float] = {}
        self._memories: dict[tuple[str, ScaleTargetRef], WorkloadMemory] = {}

    def version(self) -> str:
        version = self.api.get("/version").get("gitVersion")
        if not isinstance(version, str):
            raise self.api.bad_reply("does not answer as Kubernetes does")
        return version

    def denied(self, policy: Policy) -> list[Permission]:
        """The permissions that the policy needs and these credentials lack."""
        return denied_of(self.api, permissions_for(self.api, policy))

    def observe(
        self, policies: Sequence[Policy], wait_s: float = _FIRST_LIST_S
    ) -> dict[str, dict[WorkloadId, Observed | Missing]]:
        """Every policy's workloads, from the watches. Only a kind or a namespace that is new is waited for."""
        refs = {(one.metadata.namespace, each.scale_target_ref) for one in policies for each in one.workloads.values()}
        self._memories = {key: self._memories.get(key) or WorkloadMemory() for key in refs}
        self._watch({(namespace, kind) for namespace, ref in refs for kind in _kinds_for(ref)}, wait_s)
        own = grouped((policy.metadata.namespace, as_autoscaler(policy)) for policy in policies)
        views = {name: _Namespace(name, self._watches, autoscalers) for name, autoscalers in own.items()}
        return {one.key: {key: self._observe(views, one, key) for key in one.workloads} for one in policies}

    def survey(self, namespace: str) -> list[Observed]:
        """The workloads in a namespace that a policy could name, without those that another of them owns."""
        self._watch({(namespace, each) for kind in _SURVEYED for each in kinds_needed(kind)}, _FIRST_LIST_S)
        view = _Namespace(namespace, self._watches, [])
        found = [view.observe(target, None, WorkloadMemory()) for kind in _SURVEYED for target in view.targets(kind)]
        wholes = [each for each in found if each.target.ref.kind in {kind.name for kind in _OWNERS}]
        return [each for each in found if not any(_is_part(each, whole) for whole in wholes)]

    def close(self) -> None:
        for watch in self._watches.values():
            watch.close()

    def _watch(self, wanted: set[tuple[str, Kind]], wait_s: float) -> None:
        """Start the watches that are wanted and wait for the new ones; close those that have long been unwanted."""
        now, new = time.monotonic(), wanted - self._watches.keys()
        for namespace, kind in new:
            read = partial(_read_or_missing, _READERS.get(kind) or partial(read_scalable, self.api))
            self._watches[namespace, kind] = Watch(self.api, kind, namespace, read, kind in _OPTIONAL)
        self._used_at.update(dict.fromkeys(wanted, now))
        for key in [key for key, used_at in self._used_at.items() if now - used_at > _UNUSED_S]:
            self._watches.pop(key).close()
            del self._used_at[key]
        for key in new:
            self._watches[key].wait(now + wait_s)

    def _observe(self, views: Mapping[str, "_Namespace"], policy: Policy, key: WorkloadId) -> Observed | Missing:
        namespace, settings = policy.metadata.namespace, policy.workloads[key]
        view, memory = views[namespace], self._memories[namespace, settings.scale_target_ref]
        try:
            return view.observe(view.target(settings.scale_target_ref), policy, memory, settings.startup_s)
        except KubeError as error:
            return error.cause


def connect(kubeconfig: Path | None) -> closing[Cluster]:
    """The cluster of `kubeconfig`, $KUBECONFIG or the pod that this runs in. Nothing is sent until it is asked."""
    return closing(Cluster(*open_api(kubeconfig)))


def subject_of(policy: Policy, observed: Mapping[WorkloadId, Observed | Missing]) -> Subject:
    """A workload whose pods are not known is found by its selector or by pod names."""
    known = {key: each for key, each in observed.items() if isinstance(each, Observed)}
    return Subject(
        policy,
        pods={key: _pod_names(each.pods) for key, each in known.items() if each.pods or not each.workload.ready},
        workloads={key: each.workload for key, each in known.items()},
        template_since_s={key: each.target.template_since_s(each.pods) for key, each in known.items()},
    )


def _pod_names(pods: Sequence[Pod]) -> Pods:
    incomplete = {pod.replica for pod in pods if not pod.ready}
    serving = frozenset(pod.name for pod in pods if pod.serves and pod.replica not in incomplete)
    leaders = {pod.replica: pod.name for pod in pods if pod.serves}
    return Pods(
        ready=serving,
        unready=frozenset(pod.name for pod in pods) - serving,
        leaders={pod.name: leaders[pod.replica] for pod in pods if not pod.serves and pod.replica in leaders},
    )


def _kinds_for(ref: ScaleTargetRef) -> tuple[Kind, ...]:
    with suppress(KubeError):  # raised again when the target is looked up
        return kinds_needed(kind_of(ref))
    return ()


def _is_part(part: Observed, whole: Observed) -> bool:
    if part.target.owner is None or part is whole:
        return False
    selected = whole.target.selector is not None and whole.target.selector.matches(part.target.labels)
    return selected or part.target.owner == (whole.target.ref.kind, whole.target.ref.name)


def _read_or_missing(reader: Callable[[Kind, Json], object], kind: Kind, item: Json) -> object:
    """One malformed object must not hide the others of its kind."""
    try:
        return reader(kind, item)
    except MALFORMED as error:
        return Missing(Reason.TARGET_NOT_FOUND, f"{kind.name} {item['metadata']['name']} cannot be read ({error!r})")


class _Namespace:
    """What one namespace's watches show at one moment. Every method raises KubeError when that is not known."""

    def __init__(self, name: str, watches: _Watches, own_policies: list[Autoscaler]) -> None:
        self._name, self._watches, self._own_policies = name, watches, own_policies
        self._items: dict[Kind, dict[str, Any]] = {}

    def target(self, ref: ScaleTargetRef) -> Target:
        kind = kind_of(ref)
        found = self._find(kind, ref.name)
        if kind in objects.ADAPTERS:
            return self._component(kind, ref.name, ref.component, found)
        if isinstance(found, Adapter):
            composite, name = found.composite
            component = self._if_available(composite).get(name, {}).get(found.component)
            return replace(component, replicas=found.target.replicas) if component else found.target
        target: Target = found
        return target

    def targets(self, kind: Kind) -> list[Target]:
        """All of one kind; none of a kind that is not installed, or not ours to list."""
        if kind in objects.ADAPTERS:
            composites = self._if_available(kind).values()
            return [self._through_adapter(kind, each) for components in composites for each in components.values()]
        return list((_readable(self._all(kind)) if kind == objects.DEPLOYMENT else self._if_available(kind)).values())

    def observe(
        self, target: Target, policy: Policy | None, memory: WorkloadMemory, given_startup_s: float | None = None
    ) -> Observed:
        reverting = memory.competing_writer(target.replicas) if policy and policy.spec.mode is Mode.SCALE else None
        kind, pods = target.replicas.holder.kind, self._matching(target.selector) if target.selector else []
        if kind in (objects.DEPLOYMENT, objects.STATEFUL_SET):  # their selectors may overlap
            pods = [pod for pod in pods if pod.owner in (None, (target.ref.kind, target.ref.name))]
        if kind != objects.DEPLOYMENT:  # Events only explain why pods are missing, so a workload is read without them
            events = self._watches[self._name, objects.FAILED_CREATE].last_known() or {}
            target = replace(target, refusal=latest_refusal(target, pods, _readable(events).values()))
        own = (objects.POLICY.name, policy.metadata.name) if policy else None
        others = tuple(
            each for each in self._autoscalers.get(target_key(target.ref), ()) if (each.kind, each.name) != own
        )
        observed = measure(target, pods, conflict(target, others, policy) or reverting, memory, given_startup_s)
        if policy and policy.spec.mode is Mode.PUBLISH and self._shows_autoscalers:
            of_owner = self._autoscalers.get(target.owner, ()) if target.owner else ()
            observed = replace(observed, unconsumed=unconsumed(target, (*others, *of_owner)))
        return replace(observed, autoscalers=others)

    @cached_property
    def _shows_autoscalers(self) -> bool:
        for kind in (objects.HPA, objects.SCALED_OBJECT):
            try:
                self._all(kind)
            except KubeError as error:
                if error.status != 404:  # a kind that is not installed has no objects
                    return False
        return True

    @cached_property
    def _autoscalers(self) -> Mapping[TargetKey, list[Autoscaler]]:
        autoscalers = list(self._own_policies)
        own_names = {each.name for each in autoscalers}
        for kind in objects.AUTOSCALERS:
            # Autoscalers seldom change, so if only their watch is failing, the last known list is used.
            known = self._watches[self._name, kind].last_known()
            found = self._if_available(kind) if known is None else _readable(known)
            autoscalers.extend(each for each in found.values() if kind != objects.POLICY or each.name not in own_names)
        return grouped((key, each) for each in autoscalers for key in each.targets)

    def _matching(self, selector: Selector) -> list[Pod]:
        shortlists = (self._pods_by_label.get(label, []) for label in (*selector.required_labels(), None))
        return [pod for pod in min(shortlists, key=len) if selector.matches(pod.labels)]

    @cached_property
    def _pods_by_label(self) -> Mapping[tuple[str, str] | None, list[Pod]]:
        """So that finding a workload's pods does not take longer with more workloads. None has them all."""
        pods = filter(None, _readable(self._all(objects.POD)).values())
        return grouped((label, pod) for pod in pods for label in (*pod.labels.items(), None))

    def _component(self, kind: Kind, name: str, component: str | None, components: dict[str, Target]) -> Target:
        if component is None or component not in components:
            problem = f"has no component {component!r}; it has {', '.join(components)}"
            raise KubeError(Reason.TARGET_NOT_FOUND, f"{kind.name} {name} {problem}")
        target = self._through_adapter(kind, components[component])
        if target.needs_adapter:
            self._find(objects.ADAPTERS[kind], adapter_name(name, component))  # raises, and says why it is not there
        return target

    def _through_adapter(self, kind: Kind, target: Target) -> Target:
        name = adapter_name(target.ref.name, target.ref.component or "")
        adapter: Adapter | None = self._if_available(objects.ADAPTERS[kind]).get(name)
        return replace(target, replicas=adapter.target.replicas, needs_adapter=False) if adapter else target

    def _find(self, kind: Kind, name: str) -> Any:
        items = self._all(kind)
        if isinstance(found := items.get(name), Missing):
            raise KubeError(found.reason, found.detail)
        if name in items:
            return found
        names = sorted(items)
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
        if kind not in self._items:
            self._items[kind] = self._watches[self._name, kind].items()
        return self._items[kind]


def _readable(items: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in items.items() if not isinstance(each, Missing)}
