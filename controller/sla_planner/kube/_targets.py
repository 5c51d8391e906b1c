"""What a policy scales, in one shape whatever its kind, and where its replica count is written."""

import hashlib
import json
from dataclasses import dataclass, field, replace

from sla_planner.kube._api import Api, Json, KubeError, dig
from sla_planner.kube._kinds import Kind
from sla_planner.kube._labels import Selector
from sla_planner.kube._pods import LWS_NAME_LABEL, count_gpus
from sla_planner.planning import Missing, Reason
from sla_planner.policy import ScaleTargetRef

DEFAULT_GRACE_PERIOD_S = 30.0  # Kubernetes' own
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


@dataclass(frozen=True, slots=True)
class ObjectRef:
    """One object, exactly enough for a patch or an Event."""

    kind: Kind
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, kind: Kind, item: Json) -> "ObjectRef":
        return cls(kind, item["metadata"]["namespace"], item["metadata"]["name"], item["metadata"]["uid"])

    @property
    def path(self) -> str:
        return self.kind.path(self.namespace, self.name)


@dataclass(frozen=True, slots=True)
class Replicas:
    """A replica count as it was read, and how to change it."""

    holder: ObjectRef
    version: str  # the holder's resourceVersion
    count: int
    pointer: str | None = None  # the JSON pointer to the field; None to go through the scale subresource
    tests: tuple[tuple[str, object], ...] = ()  # with a pointer: the fields that must still be as they were read


@dataclass(frozen=True, slots=True)
class Target:
    ref: ScaleTargetRef
    replicas: Replicas
    reported_ready: int  # the object's own account, for when its pods cannot be found
    selector: Selector | None = None
    pods_per_replica: int = 1
    gpus_per_replica: int = 0  # 0 when the template shows none
    template: str = ""
    owner: tuple[str, str] | None = None  # kind and name
    built_in_autoscaler: str | None = None
    labels: dict[str, str] = field(default_factory=dict)  # its own and its pods'
    command: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    grace_period_s: float = DEFAULT_GRACE_PERIOD_S


def read_workload(kind: Kind, item: Json) -> Target:
    """A Deployment or a StatefulSet."""
    target = with_template(read_count(kind, item), item["spec"]["template"])
    return replace(target, selector=Selector.from_resource(item["spec"]["selector"]))


def read_leader_worker_set(kind: Kind, item: Json) -> Target:
    name, group = item["metadata"]["name"], item["spec"]["leaderWorkerTemplate"]
    worker, size = group["workerTemplate"], group.get("size", 1)
    leader = group.get("leaderTemplate", worker)
    return replace(
        with_template(read_count(kind, item), leader),
        selector=Selector.from_resource({"matchLabels": {LWS_NAME_LABEL: name}}),
        pods_per_replica=size,
        gpus_per_replica=count_gpus(leader.get("spec")) + (size - 1) * count_gpus(worker.get("spec")),
        template=digest([_without_restarts(leader), _without_restarts(worker), size]),
    )


def read_scalable(api: Api, kind: Kind, item: Json) -> Target | Missing:
    """Any other kind. Only its scale subresource knows its count and pods, so that is read whenever it changes."""
    template = item["spec"]["template"] if dig(item, "spec", "template", "spec", "containers") else {}
    target = with_template(read_count(kind, item), template)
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


def read_count(kind: Kind, item: Json) -> Target:
    """What objects with a `spec.replicas` have in common."""
    metadata, count = item["metadata"], dig(item, "spec", "replicas")
    owners = [
        (owner["kind"], owner["name"])
        for owner in metadata.get("ownerReferences", ())
        if owner.get("controller") or owner["kind"].startswith("Dynamo")
    ]
    return Target(
        ref=ScaleTargetRef.model_construct(kind=kind.name, name=metadata["name"]),
        replicas=Replicas(ObjectRef.of(kind, item), metadata["resourceVersion"], 1 if count is None else count),
        reported_ready=dig(item, "status", "readyReplicas") or 0,
        owner=owners[0] if owners else None,
        labels=metadata.get("labels", {}),
    )


def with_template(target: Target, template: Json) -> Target:
    containers = dig(template, "spec", "containers") or ()
    grace_period_s = dig(template, "spec", "terminationGracePeriodSeconds")
    return replace(
        target,
        gpus_per_replica=count_gpus(template.get("spec")),
        template=digest(_without_restarts(template)) if template else "",
        labels=target.labels | (dig(template, "metadata", "labels") or {}),
        command=tuple(word for each in containers for word in (*each.get("command", ()), *each.get("args", ()))),
        images=tuple(each["image"] for each in containers if "image" in each),
        grace_period_s=DEFAULT_GRACE_PERIOD_S if grace_period_s is None else grace_period_s,
    )


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _without_restarts(template: Json) -> list[object]:
    """`kubectl rollout restart` changes the template but not how fast the pods are, so nothing need be relearned."""
    annotations = dig(template, "metadata", "annotations") or {}
    return [template.get("spec"), {key: value for key, value in annotations.items() if key != _RESTARTED_AT}]
