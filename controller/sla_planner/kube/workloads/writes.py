"""Writing a replica count, and finding the autoscalers and owners that would write it too."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from sla_planner.kube.client import objects
from sla_planner.kube.client.api import Api, Json, KubeError, dig
from sla_planner.kube.client.objects import Kind, adapter_name
from sla_planner.kube.workloads.observed import Observed, Write
from sla_planner.kube.workloads.pods import DELETION_COST
from sla_planner.kube.workloads.targets import GRAPH_LABELS, SET_LABELS, Replicas, Target
from sla_planner.planning import Cause, Reason
from sla_planner.policy import SCALE_OWNED_ANNOTATION, Mode, Policy
from sla_planner.telemetry.attribution.series import grouped

_log = logging.getLogger(__name__)

_GOES_FIRST = "-1013"  # below the default of 0, and unusual, so that it can be told from other tools' values
_FAILED_TEST = "the server rejected our request due to an error in our request"  # all that a failed `test` op says
_ADAPTER_KINDS = {composite.name: adapter.name for composite, adapter in objects.ADAPTERS.items()}

_TargetKey: TypeAlias = tuple[str, str]  # kind and name; for a composite's component, those of its adapter


class Scaler:
    """`pause_s` is how long a workload is left alone once something keeps reverting the writes to it."""

    def __init__(self, api: Api, may_write: Callable[[], bool], pause_s: float = 600.0) -> None:
        self._api, self._may_write, self._pause_s = api, may_write, pause_s

    def reserve(self, observed: Observed, count: int) -> None:
        """Count the replicas as holding GPUs from now on, though `scale` may be called later and on another thread."""
        observed.memory.writing(count)

    def scale(self, observed: Observed, count: int, load_by_pod: Mapping[str, float]) -> Cause | None:
        """Write the count, or return why it was not written. In a shrink, the pods with the least load go first."""
        replicas = observed.target.replicas
        name = f"{replicas.holder.kind.name} {replicas.holder.name}"
        if count < replicas.count:
            self._mark_least_busy(observed, count, load_by_pod)
        if not self._may_write():
            observed.memory.answered(None)
            return Cause(Reason.WRITE_FAILED, "this planner is stopping, or is no longer the leader")
        try:
            version = dig(self._api.patch(*_compare_and_swap(replicas, count)), "metadata", "resourceVersion")
            if not isinstance(version, str):
                raise self._api.bad_reply("did not confirm the write")
        except KubeError as error:
            if error.status is not None and error.status < 500:
                observed.memory.answered(None)
            if error.status == 409 or (error.status == 422 and _FAILED_TEST in error.cause.detail):
                detail = f"{name} no longer has the {replicas.count} replicas that were read"
                return Cause(Reason.WRITE_CONFLICT, detail)
            reason = error.cause.reason if error.status in (401, 403, 404) else Reason.WRITE_FAILED
            return Cause(reason, error.cause.detail)
        written = replace(replicas, count=count, version=version)
        observed.memory.answered(Write(replicas.count, written, self._pause_s, time.monotonic()))
        return None

    def _mark_least_busy(self, observed: Observed, count: int, load_by_pod: Mapping[str, float]) -> None:
        """A ReplicaSet removes unready pods first, and then those with the lowest deletion cost."""
        ready = [pod for pod in observed.pods if pod.ready and pod.owner and pod.owner[0] == objects.DEPLOYMENT.name]
        ours = [pod for pod in ready if pod.deletion_cost in (None, _GOES_FIRST)]
        by_load = sorted((pod.name for pod in ours if pod.name in load_by_pod), key=load_by_pod.__getitem__)
        leaving = by_load[: max(0, len(ready) - count)]
        try:
            for pod in ours:
                cost = _GOES_FIRST if pod.name in leaving else None
                if cost != pod.deletion_cost and self._may_write():
                    path = objects.POD.path(observed.target.replicas.holder.namespace, pod.name)
                    self._api.patch(path, {"metadata": {"annotations": {DELETION_COST: cost}}})
        except KubeError as error:
            name = observed.target.ref.name
            _log.warning("Kubernetes will choose which pod of %s goes: %s", name, error.cause.detail)


def _compare_and_swap(replicas: Replicas, count: int) -> tuple[str, list[Json]]:
    """A path and a JSON patch. A resourceVersion would not do: it conflicts whenever the status has moved."""
    if replicas.pointer:
        path, pointer, tests = replicas.holder.path, replicas.pointer, replicas.tests
    else:
        path, pointer = f"{replicas.holder.path}/scale", "/spec/replicas"
        tests = (("/spec", {"replicas": replicas.count} if replicas.count else {}),)  # a Scale leaves a zero out
    unchanged = [("/metadata/uid", replicas.holder.uid), *tests]
    patch: list[Json] = [{"op": "test", "path": field, "value": value} for field, value in unchanged]
    return path, [*patch, {"op": "add", "path": pointer, "value": count}]


@dataclass(frozen=True, slots=True)
class Autoscaler:
    """An autoscaler or a policy, and the workloads in its namespace that it scales."""

    kind: str
    name: str
    targets: tuple[_TargetKey, ...]


def read_autoscaler(kind: Kind, item: Json) -> Autoscaler:
    if kind != objects.POLICY:
        refs = [dig(item, "spec", "scaleTargetRef")]
    elif dig(item, "spec", "mode") == Mode.DRY_RUN:
        refs = []
    else:
        components = (dig(item, "spec", "components") or {}).values()
        workloads = (each for component in components for each in component.get("variants") or [component])
        refs = [dig(each, "scaleTargetRef") for each in workloads]
    keys = (
        _key(ref.get("kind") or objects.DEPLOYMENT.name, ref.get("name", ""), ref.get("component"))
        for ref in refs
        if ref
    )
    return Autoscaler(kind.name, item["metadata"]["name"], tuple(keys))


def as_autoscaler(policy: Policy) -> Autoscaler:
    refs = [settings.scale_target_ref for settings in policy.workloads.values()]
    keys = () if policy.spec.mode is Mode.DRY_RUN else tuple(_key(ref.kind, ref.name, ref.component) for ref in refs)
    return Autoscaler(objects.POLICY.name, policy.metadata.name, keys)


class Writers:
    """The autoscalers in one namespace, by the workload that they scale."""

    def __init__(self, autoscalers: Iterable[Autoscaler]) -> None:
        self._by_target = grouped((key, (each.kind, each.name)) for each in autoscalers for key in set(each.targets))

    def conflict(self, target: Target, policy: Policy | None) -> Cause | None:
        """Why `policy`, or a policy yet to be written, must leave the target alone."""
        ref = target.ref
        publishes = policy is not None and policy.spec.mode is Mode.PUBLISH
        others = [
            f"{kind} {name}"
            for kind, name in sorted(self._by_target.get(_key(ref.kind, ref.name, ref.component), ()))
            if (policy is None or name != policy.metadata.name if kind == objects.POLICY.name else not publishes)
        ]
        if target.built_in_autoscaler:
            others.append(target.built_in_autoscaler)
        if others:
            return Cause(Reason.COMPETING_WRITER, f"{ref.kind} {ref.name} is also scaled by {' and '.join(others)}")
        allowed = policy is not None and policy.metadata.annotations.get(SCALE_OWNED_ANNOTATION, "").lower() == "true"
        if target.owner and not (publishes or allowed):
            owner = " ".join(target.owner)
            return Cause(Reason.TARGET_OWNED, f"{ref.kind} {ref.name} belongs to {owner}; {_remedy(target)}")
        return None


def _remedy(owned: Target) -> str:
    for kind, labels in ((objects.GRAPH, GRAPH_LABELS), (objects.DISAGGREGATED_SET, SET_LABELS)):
        name, component = map(owned.labels.get, labels)
        if name and component:
            return f"use scaleTargetRef: {{kind: {kind.name}, name: {name}, component: {component}}}"
    return f'if that leaves the count alone, annotate the policy with {SCALE_OWNED_ANNOTATION}: "true"'


def _key(kind: str, name: str, component: str | None) -> _TargetKey:
    return (_ADAPTER_KINDS[kind], adapter_name(name, component or "")) if kind in _ADAPTER_KINDS else (kind, name)
