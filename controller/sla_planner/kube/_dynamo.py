"""Dynamo graphs as targets. The operator undoes writes to its Deployments, so the graph or its adapter is scaled."""

from dataclasses import dataclass, replace

from sla_planner.kube._api import Json, dig
from sla_planner.kube._kinds import Kind
from sla_planner.kube._labels import Selector
from sla_planner.kube._targets import Target, digest, read_count, with_template

_LABEL = "nvidia.com/dynamo-"
_NOT_TEMPLATE = ("replicas", "scalingAdapter", "autoscaling")


@dataclass(frozen=True, slots=True)
class Adapter:
    graph: str
    component: str
    target: Target


def adapter_name(graph: str, component: str) -> str:
    return f"{graph}-{component.lower()}"


def read_adapter(kind: Kind, item: Json) -> Adapter:
    ref = item["spec"]["dgdRef"]
    graph, component = ref["name"], ref.get("serviceName") or ref["componentName"]
    target = replace(
        read_count(kind, item),
        reported_ready=dig(item, "status", "replicas") or 0,
        selector=_pod_selector(graph, component),
        owner=None,  # the graph owns its adapters, which exist to be written
    )
    return Adapter(graph, component, target)


def read_graph(kind: Kind, item: Json) -> dict[str, Target]:
    """Each component: `spec.components` is a list from v1beta1 on, and `spec.services` a mapping before."""
    listed = enumerate(dig(item, "spec", "components") or ())
    places = {spec["name"]: (f"/spec/components/{index}", spec) for index, spec in listed}
    for name, spec in (dig(item, "spec", "services") or {}).items():
        places[name] = f"/spec/services/{name.replace('~', '~0').replace('/', '~1')}", spec
    planners = [name for name, (_, spec) in places.items() if _type(spec) == "planner" and spec.get("replicas") != 0]
    return {
        name: replace(
            _read_component(kind, item, name, pointer, spec),
            built_in_autoscaler=f"the graph's own planner ({planners[0]})" if planners else None,
        )
        for name, (pointer, spec) in places.items()
    }


def _read_component(kind: Kind, item: Json, name: str, pointer: str, spec: Json) -> Target:
    graph = with_template(read_count(kind, item), spec.get("podTemplate") or _v1alpha1_template(spec))
    status = dig(item, "status", "components", name) or dig(item, "status", "services", name) or {}
    count, nodes = spec.get("replicas"), dig(spec, "multinode", "nodeCount") or 1
    same_place = ((f"{pointer}/name", name),) if "name" in spec else ()
    types = {"component-type": _type(spec), "sub-component-type": spec.get("subComponentType")}
    return replace(
        graph,
        ref=graph.ref.model_copy(update={"component": name}),
        replicas=replace(
            graph.replicas,
            count=1 if count is None else count,
            pointer=f"{pointer}/replicas",
            tests=(*same_place, (f"{pointer}/replicas", count)),
        ),
        reported_ready=status.get("availableReplicas", status.get("readyReplicas", 0)),
        selector=_pod_selector(graph.ref.name, name),
        pods_per_replica=nodes,
        gpus_per_replica=status.get("gpusPerReplica") or graph.gpus_per_replica * nodes,
        template=digest({key: value for key, value in spec.items() if key not in _NOT_TEMPLATE}),
        owner=None,  # a deployment request only creates its graph
        labels=graph.labels | {_LABEL + key: value for key, value in types.items() if value},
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


def _pod_selector(graph: str, component: str) -> Selector:
    labels = {f"{_LABEL}graph-deployment-name": graph, f"{_LABEL}component": component}
    return Selector.from_resource({"matchLabels": labels})
