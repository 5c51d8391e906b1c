"""Kubernetes objects and small operations on them, for the tests of kube and of the loop."""

import ssl
from contextlib import contextmanager

import yaml

from tests.stack import ROOT, deployment
from tests.stack.faults import FaultProxy
from tests.stack.serving import AGGREGATED, policy

POLICY_CRD = ROOT / "manifests/chart/crds/slapolicies.yaml"
CRDS = ROOT / "tests/kube/crds.yaml"
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
GRAPH_LABEL, COMPONENT_LABEL = "nvidia.com/dynamo-graph-deployment-name", "nvidia.com/dynamo-component"


def install_crds(cluster, *plurals):
    """Install these of the CRDs in crds.yaml, or all of them."""
    definitions = {each["spec"]["names"]["plural"]: each for each in yaml.safe_load_all(CRDS.read_text())}
    cluster.apply(*(definitions[plural] for plural in plurals or definitions))


def policy_for(namespace, called="llama", mode="Scale", **ref):
    """An aggregated policy, by default for the Deployment `llama`."""
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "llama"} | ref}
    return policy(namespace, called, AGGREGATED, target, mode=mode)


def template(name, gpus=1):
    return deployment(name, gpus=gpus)["spec"]["template"]


def pod(name, labels, gpus=1):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}} | {
        "spec": template(name, gpus)["spec"]
    }


def custom(api_version, kind, name, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def open_crd(group, version, kind, plural, properties=None, **extra):
    """A CRD that keeps whatever `properties` does not describe."""
    schema = {"openAPIV3Schema": OPEN | ({"properties": properties} if properties else {})}
    return custom(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"{plural}.{group}",
        group=group,
        scope="Namespaced",
        names={"kind": kind, "plural": plural},
        versions=[{"name": version, "served": True, "storage": True, "schema": schema, **extra}],
    )


def hpa(name, kind="Deployment", target="llama", api_version="apps/v1"):
    ref = {"apiVersion": api_version, "kind": kind, "name": target}
    return custom("autoscaling/v2", "HorizontalPodAutoscaler", name, scaleTargetRef=ref, maxReplicas=9)


def scaled_object(name, target="llama", triggers=({"type": "cpu", "metadata": {}},), annotations=None, **spec):
    """`annotations` are KEDA's own, without their prefix."""
    item = custom(
        "keda.sh/v1alpha1", "ScaledObject", name, scaleTargetRef={"name": target}, triggers=[*triggers], **spec
    )
    item["metadata"]["annotations"] = {f"autoscaling.keda.sh/{key}": text for key, text in (annotations or {}).items()}
    return item


def published_example(name):
    """The second document of an example for mode: Publish, without its namespace."""
    item = list(yaml.safe_load_all((ROOT / f"manifests/examples/publish-{name}.yaml").read_text()))[1]
    del item["metadata"]["namespace"]
    return item


def graph(name="llama", **services):
    return custom("nvidia.com/v1alpha1", "DynamoGraphDeployment", name, services=services)


def adapter(graph_name, service, replicas):
    return custom(
        "nvidia.com/v1alpha1",
        "DynamoGraphDeploymentScalingAdapter",
        f"{graph_name}-{service.lower()}",
        replicas=replicas,
        dgdRef={"name": graph_name, "serviceName": service},
    )


def owned_by(item, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    item["metadata"]["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    return item


def fetch(cluster, kind, name, namespace):
    """A Deployment, a StatefulSet, a ServiceAccount or a custom resource, ten times faster than kubectl gives it."""
    paths = {"Deployment": "apis/apps/v1", "StatefulSet": "apis/apps/v1", "ServiceAccount": "api/v1"}
    root, plural = paths.get(kind), f"{kind.lower()}s"
    if root is None:
        crds = cluster.request("GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions").json()["items"]
        spec = next(crd["spec"] for crd in crds if crd["spec"]["names"]["kind"] == kind)
        root, plural = f"apis/{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["plural"]
    response = cluster.request("GET", f"/{root}/namespaces/{namespace}/{plural}/{name}")
    response.raise_for_status()
    return response.json()


def deployment_path(namespace, name="llama"):
    return f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}"


def policy_path(namespace, name="llama"):
    return f"/apis/sla-planner.dev/v1alpha1/namespaces/{namespace}/slapolicies/{name}"


def replicas_of(cluster, namespace, name="llama"):
    return cluster.request("GET", deployment_path(namespace, name)).json()["spec"]["replicas"]


def set_replicas(cluster, namespace, name, count, manager="tests"):
    patch, query = {"spec": {"replicas": count}}, {"fieldManager": manager}
    cluster.request("PATCH", deployment_path(namespace, name), json=patch, params=query).raise_for_status()


def limit_pods(cluster, namespace, most):
    """A ResourceQuota named `gpus`, on a namespace with no pods yet. No controller runs to fill in its status."""
    hard = {"pods": str(most)}
    cluster.apply(custom("v1", "ResourceQuota", "gpus", hard=hard), namespace=namespace)
    path, status = f"/api/v1/namespaces/{namespace}/resourcequotas/gpus/status", {"hard": hard, "used": {"pods": "0"}}
    cluster.request("PATCH", path, json={"status": status}).raise_for_status()


def gated(workload):
    workload["spec"]["template"]["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
    return workload


def planner_events(cluster, namespace):
    events = cluster.request("GET", f"/api/v1/namespaces/{namespace}/events").json()["items"]
    return [event for event in events if event["source"].get("component") == "sla-planner"]


def grant(cluster, namespace, verbs_by_resource):
    """Give the ServiceAccount `planner` exactly these permissions, and return its kubeconfig."""
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "planner"}}
    rules = [
        {"apiGroups": ["*"], "resources": [resource], "verbs": verbs.split()}
        for resource, verbs in verbs_by_resource.items()
    ]
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "planner"},
        "subjects": [{"kind": "ServiceAccount", "name": "planner", "namespace": namespace}],
    }
    cluster.apply(
        rbac | {"kind": "Role", "rules": rules}, rbac | {"kind": "RoleBinding"} | binding, namespace=namespace
    )
    return cluster.service_account_kubeconfig(namespace, "planner")


LEAST_PERMISSIONS = {"deployments": "list watch", "pods": "list watch", "deployments/scale": "patch"}


@contextmanager
def api_proxy(cluster):
    """A fault proxy before the API server, with `kubeconfig` to go through it."""
    with FaultProxy(cluster.url, upstream_tls=ssl.create_default_context(cafile=cluster.ca)) as proxy:
        proxy.kubeconfig = cluster.write_kubeconfig(server=proxy.url)
        yield proxy
