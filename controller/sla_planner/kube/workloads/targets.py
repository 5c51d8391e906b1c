"""What a policy scales, in one shape whatever its kind, and where its replica count is written."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sla_planner.kube.client import objects
from sla_planner.kube.client.api import Api, Json, KubeError, dig, one_line
from sla_planner.kube.client.objects import Kind, ObjectRef, Selector
from sla_planner.kube.workloads.pods import LWS_NAME_LABEL, Drain, Pod, count_gpus, read_drain, read_pod, unix_time
from sla_planner.planning import Missing, Reason
from sla_planner.policy import ScaleTargetRef

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_LONGEST_ROLLOUT_S = 3600.0  # assumed for a kind that does not record when its rollout ended
_TIMESTAMP_ERROR_S = 1.0  # an object's timestamps are whole seconds, and are not all taken at one moment
_LABEL = "nvidia.com/dynamo-"
PART_LABELS = {  # on the pods of a composite kind: its name, and the component's
    objects.GRAPH: (f"{_LABEL}graph-deployment-name", f"{_LABEL}component"),
    objects.DISAGGREGATED_SET: ("disaggregatedset.x-k8s.io/name", "disaggregatedset.x-k8s.io/role"),
}
_NOT_TEMPLATE = ("replicas", "scalingAdapter", "autoscaling")


@dataclass(frozen=True, slots=True)
class Replicas:
    """A replica count as it was read, and how to change it."""

    holder: ObjectRef
    version: str  # the holder's resourceVersion
    count: int
    pointer: str | None = None  # the JSON pointer to the field; None to go through the scale subresource
    tests: tuple[tuple[str, object], ...] = ()  # with a pointer: the fields that must still be as they were read
    managers: tuple[str, ...] = ()  # who set the field, from managedFields


@dataclass(frozen=True, slots=True)
class Target:
    ref: ScaleTargetRef
    replicas: Replicas
    reported_ready: int  # from the object's status, for when its pods cannot be found
    selector: Selector | None = None
    pods_per_replica: int = 1
    gpus_per_replica: int = 0  # 0 when the template shows none
    template: str = ""
    owner: tuple[str, str] | None = None  # kind and name
    built_in_autoscaler: str | None = None
    labels: dict[str, str] = field(default_factory=dict)  # its own and its pods'
    command: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    drain: Drain | None = None  # by its pod template
    refusal: str | None = None  # why pods cannot be created, from its status or from an Event
    edited_s: float | None = None  # the latest time at which its template may have changed; None if it never has
    rollout_ended_s: float | None = None  # for a kind that records it; infinite during a rollout
    needs_adapter: bool = False  # a component whose own count its operator ignores

    def template_since_s(self, pods: Sequence[Pod]) -> float:
        """The Unix time since which only pods of the present template have served. An estimate errs on the late side.

        It is 0 if the template never changed, and infinite during a rollout.
        """
        if self.rollout_ended_s is not None:
            return self.rollout_ended_s
        if self.edited_s is None:
            return 0.0
        if len({pod.revision for pod in pods}) > 1:
            return math.inf
        ready_s = sorted(pod.ready_since_s for pod in pods if pod.ready_since_s) or [math.inf]
        if ready_s[0] < self.edited_s:  # the last edit replaced no pod, but an earlier one may have
            return ready_s[0]
        return min(ready_s[-1], self.edited_s + _LONGEST_ROLLOUT_S)


@dataclass(frozen=True, slots=True)
class Adapter:
    """An object that provides /scale for one component of a composite kind."""

    composite: tuple[Kind, str]  # kind and name
    component: str
    target: Target


def _read_workload(kind: Kind, item: Json) -> Target:
    """A Deployment or a StatefulSet."""
    target = _with_template(_read_count(kind, item), item["spec"]["template"])
    return replace(target, selector=Selector.from_resource(item["spec"]["selector"]))


def _read_deployment(kind: Kind, item: Json) -> Target:
    ended_s: float | None = 0.0
    if (dig(item, "metadata", "annotations", "deployment.kubernetes.io/revision") or "1") != "1":
        conditions = {each.get("reason"): each for each in dig(item, "status", "conditions") or ()}
        ended_s = unix_time(dig(conditions, "NewReplicaSetAvailable", "lastUpdateTime")) or math.inf
    return replace(_read_workload(kind, item), rollout_ended_s=ended_s)


def read_scalable(api: Api, kind: Kind, item: Json) -> Target | Missing:
    """Any other kind. Only its scale subresource knows its count and pods, so that is read whenever it changes."""
    template = item["spec"]["template"] if dig(item, "spec", "template", "spec", "containers") else {}
    target = _with_template(_read_count(kind, item), template)
    try:
        scale = api.get(f"{target.replicas.holder.path}/scale")
    except KubeError as error:
        if error.status not in (404, 500):  # 500 is the answer for an object that leaves its count unset
            raise
        return Missing(Reason.TARGET_NOT_FOUND, f"{kind.name} {target.ref.name} has no scale: {error.cause.detail}")
    selector, ready = dig(scale, "status", "selector"), dig(item, "status", "readyReplicas")
    return replace(
        target,
        replicas=replace(target.replicas, count=dig(scale, "spec", "replicas") or 0),
        reported_ready=ready if isinstance(ready, int) else dig(scale, "status", "replicas") or 0,
        selector=Selector.parse(selector) if selector else None,
    )


def _read_count(kind: Kind, item: Json) -> Target:
    """What objects with a `spec.replicas` have in common."""
    metadata, count = item["metadata"], dig(item, "spec", "replicas")
    owners = [
        (owner["kind"], owner["name"])
        for owner in metadata.get("ownerReferences", ())
        if owner.get("controller") or owner["kind"].startswith("Dynamo")
    ]
    return Target(
        ref=ScaleTargetRef.model_construct(kind=kind.name, name=metadata["name"]),
        replicas=Replicas(
            ObjectRef.of(kind, item),
            metadata["resourceVersion"],
            1 if count is None else count,
            managers=_managers(item, ["f:spec", "f:replicas"]),
        ),
        reported_ready=dig(item, "status", "readyReplicas") or 0,
        owner=owners[0] if owners else None,
        labels=metadata.get("labels", {}),
        edited_s=_edited_s(metadata),
        refusal=_refusal(item),
    )


def _read_component(kind: Kind, item: Json, name: str, path: Sequence[str | int]) -> Target:
    """One component of a composite kind. `path` leads to its count; a number in it is the place in a list."""
    whole, pointer, managed = _read_count(kind, item), "", []
    tests: list[tuple[str, object]] = []
    value: Any = item
    for step in path:
        pointer += f"/{str(step).replace('~', '~0').replace('/', '~1')}"
        if isinstance(step, int):
            tests.append((f"{pointer}/name", name))  # the list may be reordered before the write
            managed.append(f'k:{{"name":{json.dumps(name)}}}')
            value = value[step]
        else:
            managed.append(f"f:{step}")
            value = dig(value, step)
    return replace(
        whole,
        ref=whole.ref.model_copy(update={"component": name}),
        replicas=replace(
            whole.replicas,
            count=1 if value is None else value,
            pointer=pointer,
            tests=(*tests, (pointer, value)),
            managers=_managers(item, managed),
        ),
        owner=None,  # whatever creates a composite, such as a Dynamo deployment request, leaves its counts alone
    )


def _read_adapter(kind: Kind, item: Json, composite: Kind, name: str, component: str) -> Adapter:
    """The owner is dropped: a composite owns its adapters, which exist to be written."""
    ready, selector = dig(item, "status", "replicas") or 0, _selector(PART_LABELS[composite], name, component)
    target = replace(_read_count(kind, item), reported_ready=ready, selector=selector, owner=None)
    return Adapter((composite, name), component, target)


def _with_template(target: Target, template: Json) -> Target:
    containers = dig(template, "spec", "containers") or ()
    return replace(
        target,
        gpus_per_replica=count_gpus(template.get("spec")),
        template=_digest(_without_restarts(template)) if template else "",
        labels=target.labels | (dig(template, "metadata", "labels") or {}),
        command=tuple(word for each in containers for word in (*each.get("command", ()), *each.get("args", ()))),
        images=tuple(each["image"] for each in containers if "image" in each),
        drain=read_drain(template["spec"]) if containers else None,
    )


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _without_restarts(template: Json) -> list[object]:
    """`kubectl rollout restart` changes the template but not how fast the pods are, so nothing need be relearned."""
    annotations = dig(template, "metadata", "annotations") or {}
    return [template.get("spec"), {key: value for key, value in annotations.items() if key != _RESTARTED_AT}]


def _refusal(item: Json) -> str | None:
    for condition in dig(item, "status", "conditions") or ():
        if (dig(condition, "type"), dig(condition, "status")) == ("ReplicaFailure", "True"):
            return one_line(condition.get("message")) if condition.get("reason") == "FailedCreate" else None
    return None


def _managers(item: Json, path: Sequence[str]) -> tuple[str, ...]:
    """The managers that own the field at `path`; failing that, those that own an atomic list or map around it."""
    entries = item["metadata"].get("managedFields", ())
    for depth in range(len(path), 0, -1):
        if owners := [each.get("manager", "") for each in entries if dig(each, "fieldsV1", *path[:depth]) == {}]:
            return tuple(dict.fromkeys(owners))
    return ()


def _edited_s(metadata: Json) -> float | None:
    """The last write after its creation by a manager that owns more of the spec than replica counts."""
    times_s = [
        unix_time(entry.get("time")) or 0.0
        for entry in metadata.get("managedFields", ())
        if not entry.get("subresource") and set(_leaves(dig(entry, "fieldsV1", "f:spec") or {})) - {"f:replicas"}
    ]
    created_s = unix_time(metadata.get("creationTimestamp")) or 0.0
    return max((time_s for time_s in times_s if time_s > created_s + _TIMESTAMP_ERROR_S), default=None)


def _leaves(fields: Json) -> Iterator[str]:
    for key, children in fields.items():
        yield from _leaves(children) if children else [key]


def _read_graph_adapter(kind: Kind, item: Json) -> Adapter:
    ref = item["spec"]["dgdRef"]
    return _read_adapter(kind, item, objects.GRAPH, ref["name"], ref.get("serviceName") or ref["componentName"])


def _read_graph(kind: Kind, item: Json) -> dict[str, Target]:
    """Each component: `spec.components` is a list from v1beta1 on, and `spec.services` a mapping before."""
    listed = enumerate(dig(item, "spec", "components") or ())
    places = {spec["name"]: (("components", index), spec) for index, spec in listed}
    places |= {name: (("services", name), spec) for name, spec in (dig(item, "spec", "services") or {}).items()}
    planners = [name for name, (_, spec) in places.items() if _type(spec) == "planner" and spec.get("replicas") != 0]
    return {
        name: replace(
            _with_details(_read_component(kind, item, name, ("spec", *place, "replicas")), item, name, spec),
            built_in_autoscaler=f"the graph's own planner ({planners[0]})" if planners else None,
        )
        for name, (place, spec) in places.items()
    }


def _with_details(target: Target, graph: Json, name: str, spec: Json) -> Target:
    target = _with_template(target, spec.get("podTemplate") or _v1alpha1_template(spec))
    status = dig(graph, "status", "components", name) or dig(graph, "status", "services", name) or {}
    nodes = dig(spec, "multinode", "nodeCount") or 1
    types = {"component-type": _type(spec), "sub-component-type": spec.get("subComponentType")}
    return replace(
        target,
        reported_ready=status.get("availableReplicas", status.get("readyReplicas", 0)),
        selector=_selector(PART_LABELS[objects.GRAPH], target.ref.name, name),
        pods_per_replica=nodes,
        gpus_per_replica=status.get("gpusPerReplica") or target.gpus_per_replica * nodes,
        template=_digest({key: value for key, value in spec.items() if key not in _NOT_TEMPLATE}),
        labels=target.labels | {_LABEL + key: value for key, value in types.items() if value},
    )


def _v1alpha1_template(service: Json) -> Json:
    """The pod template that the operator builds from a service, as far as the planner reads it."""
    pod = service.get("extraPodSpec", {})
    main = pod.get("mainContainer", {})
    gpus = dig(service, "resources", "limits", "gpu") or dig(service, "resources", "requests", "gpu")
    if gpus:
        main = main | {"resources": {"limits": {"nvidia.com/gpu": gpus}}}
    return {"spec": pod | {"containers": [main, *pod.get("containers", ())]}}


def _type(spec: Json) -> str | None:
    return spec.get("type") or spec.get("componentType")


def _read_leader_worker_set(kind: Kind, item: Json) -> Target:
    selector = _selector([LWS_NAME_LABEL], item["metadata"]["name"])
    return replace(_with_group(_read_count(kind, item), item["spec"]), selector=selector)


def _read_disaggregated_set(kind: Kind, item: Json) -> dict[str, Target] | Missing:
    name, roles = item["metadata"]["name"], item["spec"]["roles"]
    if (slices := item["spec"].get("slices", 1)) > 1:  # each slice runs every role's count
        return Missing(Reason.TARGET_NOT_FOUND, f"{kind.name} {name} has {slices} slices, and only 1 is supported")
    ready = {each["name"]: each.get("readyReplicas", 0) for each in dig(item, "status", "roleStatuses") or ()}
    return {
        role["name"]: replace(
            _with_group(
                _read_component(kind, item, role["name"], ("spec", "roles", index, "spec", "replicas")), role["spec"]
            ),
            reported_ready=ready.get(role["name"], 0),
            selector=_selector(PART_LABELS[objects.DISAGGREGATED_SET], name, role["name"]),
            needs_adapter=dig(role, "scaling", "mode") == "External",
        )
        for index, role in enumerate(roles)
    }


def _read_role_scaler(kind: Kind, item: Json) -> Adapter:
    """It is named `<set>-<role>`, and the set is its controller."""
    _, name = _read_count(kind, item).owner or ("", "")
    role = item["metadata"]["name"].removeprefix(f"{name}-")
    return _read_adapter(kind, item, objects.DISAGGREGATED_SET, name, role)


def _with_group(target: Target, spec: Json) -> Target:
    group = spec["leaderWorkerTemplate"]
    worker, size = group["workerTemplate"], group.get("size", 1)
    leader = group.get("leaderTemplate", worker)
    return replace(
        _with_template(target, leader),
        pods_per_replica=size,
        gpus_per_replica=count_gpus(leader.get("spec")) + (size - 1) * count_gpus(worker.get("spec")),
        template=_digest([_without_restarts(leader), _without_restarts(worker), size]),
    )


def _selector(labels: Sequence[str], *values: str) -> Selector:
    return Selector.from_resource({"matchLabels": dict(zip(labels, values, strict=True))})


@dataclass(frozen=True, slots=True)
class Refusal:
    creator: str  # the name of the ReplicaSet, StatefulSet or other object that could not create a pod
    at_s: float
    answer: str


def _read_refusal(_: Kind, event: Json) -> Refusal:
    last = (event.get("series") or {}).get("lastObservedTime") or event.get("lastTimestamp")
    at_s = unix_time(last or event["metadata"]["creationTimestamp"]) or 0.0
    return Refusal(event["involvedObject"].get("name", ""), at_s, one_line(event.get("message")))


def latest_refusal(target: Target, pods: Sequence[Pod], refusals: Iterable[Refusal]) -> str | None:
    """An Event outlives its cause, so one from before the newest pod was admitted is not believed."""
    admitted_s = max((pod.created_s for pod in pods), default=0.0)
    own = [each for each in refusals if each.at_s >= admitted_s and _creates_for(each.creator, target)]
    return max(own, key=lambda each: each.at_s).answer if own else target.refusal


def _creates_for(creator: str, target: Target) -> bool:
    """Operators name what they create after the workload, and after its component if it has several."""
    ref = target.ref
    suffix = {objects.STATEFUL_SET.name: "", objects.LEADER_WORKER_SET.name: r"(-\d+)?"}.get(ref.kind, "(-.+)?")
    if ref.component:
        suffix = f"(-.+)?-{re.escape(ref.component.lower())}(-.+)?"
    return re.fullmatch(re.escape(ref.name) + suffix, creator) is not None


# What a watch keeps of each object, by kind.
READERS: dict[Kind, Callable[[Kind, Json], object]] = {
    objects.POD: read_pod,
    objects.FAILED_CREATE: _read_refusal,
    objects.DEPLOYMENT: _read_deployment,
    objects.STATEFUL_SET: _read_workload,
    objects.LEADER_WORKER_SET: _read_leader_worker_set,
    objects.GRAPH: _read_graph,
    objects.GRAPH_ADAPTER: _read_graph_adapter,
    objects.DISAGGREGATED_SET: _read_disaggregated_set,
    objects.ROLE_SCALER: _read_role_scaler,
}
