"""Graphs whose components are a list keyed by name, as in Dynamo's v1beta1. They need a cluster of their own."""

import json
from contextlib import closing

import pytest

from sla_planner.errors import PlannerError
from sla_planner.kube.client.objects import Selector
from sla_planner.kube.policies import PolicyResources
from sla_planner.kube.workloads.writes import Scaler
from sla_planner.planning import Missing, Reason
from tests.kube.objects import OPEN, custom, fetch, open_crd, policy_for, template
from tests.stack import Cluster, wait_for

GRAPH = "DynamoGraphDeployment"
COMPONENTS = {
    "type": "array",
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["name"],
    "items": OPEN | {"required": ["name"], "properties": {"name": {"type": "string"}, "replicas": {"type": "integer"}}},
}
CRD = open_crd(
    "nvidia.com",
    "v1beta1",
    GRAPH,
    "dynamographdeployments",
    {"spec": OPEN | {"properties": {"components": COMPONENTS}}},
)
FRONTEND = {"name": "Frontend", "type": "frontend", "replicas": 2}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(controllers=False) as cluster:
        yield cluster


@pytest.fixture
def policy(namespace):
    return policy_for(namespace, kind=GRAPH, component="decode")


def worker(gpus=2, **fields):
    return {"name": "decode", "type": "decode", "podTemplate": template("decode", gpus), **fields}


def graph(*components):
    return custom("nvidia.com/v1beta1", GRAPH, "llama", components=components)


def counts(cluster, namespace):
    return [each.get("replicas") for each in fetch(cluster, GRAPH, "llama", namespace)["spec"]["components"]]


def test_a_cluster_without_the_policy_crd_says_how_to_go_on(kube):
    with (
        closing(PolicyResources(kube.api, [], Selector())) as resources,
        pytest.raises(PlannerError, match=r"no kind SLAPolicy.*Install its CRD, or pass --policy"),
    ):
        resources.problems()


def test_a_graph_is_patched_only_while_the_component_is_in_its_place(cluster, namespace, kube, observe, policy):
    assert "the cluster has no kind" in observe(policy, until=lambda found: isinstance(found, Missing)).detail
    cluster.apply(CRD)
    cluster.apply(graph(FRONTEND, worker(replicas=2)), namespace=namespace)
    observed, scaler = observe(policy, desired=2, gpus_per_replica=2), Scaler(kube.api, lambda: True)
    cluster.apply(graph(worker(replicas=2), FRONTEND), namespace=namespace)
    assert scaler.scale(observed, 5, {}).reason is Reason.WRITE_CONFLICT
    wait_for(lambda: scaler.scale(observe(policy), 5, {}) is None, "the write")
    assert counts(cluster, namespace) == [5, 2]


@pytest.mark.parametrize(("flags", "count"), [(["--server-side", "--force-conflicts"], 5), ([], None)])
def test_only_a_server_side_apply_keeps_a_count_that_the_manifest_leaves_out(
    cluster, namespace, kube, observe, policy, flags, count
):
    """Flux applies on the server. Argo CD applies on the client, which replaces the list, unless told otherwise."""

    def sync(gpus):
        cluster.kubectl("apply", *flags, "-n", namespace, "-f", "-", stdin=json.dumps(graph(FRONTEND, worker(gpus))))

    cluster.apply(CRD)
    sync(gpus=2)
    assert Scaler(kube.api, lambda: True).scale(observe(policy, desired=1), 5, {}) is None
    sync(gpus=4)
    assert counts(cluster, namespace) == [2, count]
    assert observe(policy, gpus_per_replica=4).target.replicas.managers == ("sla-planner",) * bool(count)
