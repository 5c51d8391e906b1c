"""Every kind of target, read and scaled on a real API server."""

import re

import pytest

from sla_planner.kube.workloads.cluster import subject_of
from sla_planner.kube.workloads.writes import Scaler
from sla_planner.planning import Missing, Reason
from sla_planner.policy import Role, parse_policy
from tests.kube import objects
from tests.kube.objects import (
    COMPONENT_LABEL,
    GRAPH_LABEL,
    custom,
    fetch,
    policy_for,
    replicas_of,
    set_replicas,
    template,
)
from tests.stack import deployment
from tests.stack.kubelet import Kubelet

GRAPH = "DynamoGraphDeployment"


def is_missing(found):
    return isinstance(found, Missing)


def scale(kube, observed, count, load_by_pod=None):
    return Scaler(kube.api, lambda: True).scale(observed, count, load_by_pod or {})


@pytest.fixture
def dynamo(cluster):
    objects.install_crds(cluster, "dynamographdeployments", "dynamographdeploymentscalingadapters")


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_workload_is_read_and_scaled_down_to_zero_and_back(cluster, namespace, kube, observe, kind):
    cluster.apply(deployment("llama", replicas=2, gpus=4) | {"kind": kind}, namespace=namespace)
    policy = policy_for(namespace, kind=kind)
    with Kubelet(cluster, namespace, startup_s=2):
        running = observe(policy, desired=2, ready=2, draining=0, gpus_per_replica=4, blocked=None)
        assert running.workload.startup_s >= 2
        assert scale(kube, running, 0) is None
        asleep = observe(policy, desired=0, ready=0, draining=0)
        assert asleep.workload.startup_s == running.workload.startup_s
        assert scale(kube, asleep, 1) is None
    assert fetch(cluster, kind, "llama", namespace)["spec"]["replicas"] == 1


def test_replicas_that_are_leaving_still_hold_their_gpus(cluster, namespace, kube, observe):
    cluster.apply(deployment("llama", replicas=3), namespace=namespace)
    policy = policy_for(namespace)
    with Kubelet(cluster, namespace, startup_s=0, drain_s=3600) as kubelet:
        scale(kube, observe(policy, ready=3), 1)
        at_once = observe(policy).workload
        assert (at_once.desired, at_once.draining) == (1, 2)
        observe(policy, desired=1, ready=1, draining=2)
        kubelet.drain_s = 0
        observe(policy, draining=0)


def test_a_rollout_surge_leaves_the_desired_count_alone_and_changes_the_template(cluster, namespace, observe):
    cluster.apply(deployment("llama", replicas=4), namespace=namespace)
    policy = policy_for(namespace)
    with Kubelet(cluster, namespace, startup_s=0) as kubelet:
        before = observe(policy, ready=4)
        kubelet.startup_s = 3600
        cluster.kubectl("rollout", "restart", "deployment/llama", "-n", namespace)
        surging = observe(policy, until=lambda found: len(found.pods) == 5)
        assert (surging.workload.desired, surging.workload.template) == (4, before.workload.template)
        cluster.apply(deployment("llama", replicas=4, args=["--quantize"]), namespace=namespace)
        observe(policy, until=lambda found: found.workload.template != before.workload.template)


def test_pods_without_room_are_unschedulable(cluster, namespace, observe):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    with Kubelet(cluster, namespace, startup_s=0, capacity=1):
        observe(policy_for(namespace), desired=2, ready=1, unschedulable=1)


def test_a_template_without_gpus_is_unknown_and_not_zero(cluster, namespace, observe):
    cluster.apply(deployment("llama", gpus=0), namespace=namespace)
    assert observe(policy_for(namespace)).workload.gpus_per_replica is None


def test_deployments_with_the_same_selector_keep_their_own_pods(cluster, namespace, observe):
    twin = deployment("llama", replicas=3, args=["--twin"]) | {"metadata": {"name": "llama-twin"}}
    cluster.apply(deployment("llama", replicas=1), twin, namespace=namespace)
    with Kubelet(cluster, namespace, startup_s=0):
        observe(policy_for(namespace, name="llama-twin"), ready=3, draining=0)
        assert len(observe(policy_for(namespace), ready=1, draining=0).pods) == 1


def test_the_least_busy_pod_is_the_one_that_goes(cluster, namespace, kube, observe):
    cluster.apply(deployment("llama", replicas=4), namespace=namespace)
    policy = policy_for(namespace)
    with Kubelet(cluster, namespace, startup_s=0):
        observed = observe(policy, ready=4)
        load = dict(zip(sorted(pod.name for pod in observed.pods), (40, 0, 12, 3), strict=True))
        assert scale(kube, observed, 2, load) is None
        assert sorted(load[pod.name] for pod in observe(policy, ready=2, draining=0).pods) == [12, 40]


def test_a_count_that_changed_since_it_was_read_is_not_overwritten(cluster, namespace, kube, observe):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    observed = observe(policy_for(namespace))
    set_replicas(cluster, namespace, "llama", 7)
    assert scale(kube, observed, 3).reason is Reason.WRITE_CONFLICT
    assert replicas_of(cluster, namespace) == 7


def test_a_workload_that_was_replaced_since_it_was_read_is_not_written(cluster, namespace, kube, observe):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    observed = observe(policy_for(namespace))
    cluster.request("DELETE", objects.deployment_path(namespace))
    assert scale(kube, observed, 3).reason is Reason.TARGET_NOT_FOUND
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    assert scale(kube, observed, 3).reason is Reason.WRITE_CONFLICT


def test_a_planner_that_may_not_write_does_not(cluster, namespace, kube, observe):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    assert Scaler(kube.api, lambda: False).scale(observe(policy_for(namespace)), 3, {}).reason is Reason.WRITE_FAILED
    assert replicas_of(cluster, namespace) == 2


@pytest.mark.parametrize(
    ("ref", "words"),
    [
        ({"name": "lama"}, "there is no Deployment lama in namespace .*; the nearest names are llama"),
        ({"kind": "Rollout"}, "kind 'Rollout' needs an apiVersion"),
        ({"kind": "Rollout", "apiVersion": "rollouts.test/v1"}, "the cluster has no kind Rollout in rollouts.test/v1"),
        ({"kind": "DaemonSet", "apiVersion": "apps/v1"}, "a DaemonSet has no scale subresource"),
    ],
)
def test_a_target_that_is_not_there_is_named(cluster, namespace, observe, ref, words):
    cluster.apply(deployment("llama"), namespace=namespace)
    missing = observe(policy_for(namespace, **ref), until=is_missing)
    assert missing.reason is Reason.TARGET_NOT_FOUND
    assert re.search(words, missing.detail)


def test_a_leader_worker_set_counts_groups_and_the_gpus_of_all_their_pods(cluster, namespace, kube, observe):
    objects.install_crds(cluster, "leaderworkersets")
    group = {"size": 3, "leaderTemplate": template("leader", gpus=2), "workerTemplate": template("worker", gpus=4)}
    lws = custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llama", replicas=2, leaderWorkerTemplate=group)

    def member(group, worker):
        labels = {"name": "llama", "group-index": str(group), "worker-index": str(worker)}
        return objects.pod(
            f"llama-{group}-{worker}", {f"leaderworkerset.sigs.k8s.io/{k}": v for k, v in labels.items()}
        )

    *all_but_one, last = (member(group, worker) for group in range(2) for worker in range(3))
    policy = policy_for(namespace, kind="LeaderWorkerSet")
    with Kubelet(cluster, namespace, startup_s=0):
        cluster.apply(lws, *all_but_one, namespace=namespace)
        assert observe(policy, until=lambda found: sum(pod.ready for pod in found.pods) == 5).workload.ready == 1
        cluster.apply(last, namespace=namespace)
        observed = observe(policy, desired=2, ready=2, draining=0, gpus_per_replica=10)
    pods = subject_of(parse_policy(policy), {Role.AGGREGATED: observed}).pods[Role.AGGREGATED]
    assert (pods.ready, len(pods.unready)) == ({"llama-0-0", "llama-1-0"}, 4)
    assert scale(kube, observed, 3) is None
    assert fetch(cluster, "LeaderWorkerSet", "llama", namespace)["spec"]["replicas"] == 3


def test_any_kind_with_a_scale_subresource_is_scaled(cluster, namespace, kube, observe):
    paths = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size", "labelSelectorPath": ".spec.pods"}
    cluster.apply(objects.open_crd("herds.test", "v1", "Herd", "herden", subresources={"scale": paths}))
    herd = custom("herds.test/v1", "Herd", "llama", size=2, pods="herd in (llama),!retired")
    sizeless = custom("herds.test/v1", "Herd", "sizeless")
    pods = objects.pod("grazing", {"herd": "llama"}, gpus=8), objects.pod("old", {"herd": "llama", "retired": "yes"})
    cluster.apply(herd, sizeless, *pods, namespace=namespace)
    policy = policy_for(namespace, kind="Herd", apiVersion="herds.test/v1")
    with Kubelet(cluster, namespace, startup_s=0):
        assert scale(kube, observe(policy, desired=2, ready=1, gpus_per_replica=8), 5) is None
    assert cluster.get("herden", "llama", namespace)["spec"]["size"] == 5
    observe(policy, desired=5)


def test_a_graph_without_an_adapter_is_patched_directly(cluster, namespace, kube, observe, dynamo):
    worker = {"resources": {"limits": {"gpu": "4"}}, "multinode": {"nodeCount": 2}}
    cluster.apply(objects.graph(Worker=worker, Frontend={"replicas": 3}), namespace=namespace)
    policy = policy_for(namespace, kind=GRAPH, component="Worker")
    unset = observe(policy, desired=1, gpus_per_replica=8)
    assert scale(kube, unset, 4) is None
    assert scale(kube, unset, 2).reason is Reason.WRITE_CONFLICT
    services = fetch(cluster, GRAPH, "llama", namespace)["spec"]["services"]
    assert (services["Worker"]["replicas"], services["Frontend"]["replicas"]) == (4, 3)
    assert observe(policy, desired=4).workload.template == unset.workload.template
    wrong = observe(policy_for(namespace, kind=GRAPH, component="decode"), until=is_missing)
    assert wrong.detail.endswith("has no component 'decode'; it has Frontend, Worker")


@pytest.mark.parametrize(
    "ref", [{"kind": GRAPH, "component": "Worker"}, {"kind": f"{GRAPH}ScalingAdapter", "name": "llama-worker"}]
)
def test_a_graph_with_an_adapter_is_scaled_through_it(cluster, namespace, kube, observe, dynamo, ref):
    graph = objects.graph(Worker={"replicas": 1, "resources": {"limits": {"gpu": "2"}}})
    cluster.apply(graph, objects.pod("w", {GRAPH_LABEL: "llama", COMPONENT_LABEL: "Worker"}), namespace=namespace)
    adapter = objects.owned_by(objects.adapter("llama", "Worker", 2), fetch(cluster, GRAPH, "llama", namespace))
    cluster.apply(adapter, namespace=namespace)
    policy = policy_for(namespace, **ref)
    with Kubelet(cluster, namespace, startup_s=0):
        assert scale(kube, observe(policy, desired=2, ready=1, gpus_per_replica=2, blocked=None), 3) is None
    assert fetch(cluster, adapter["kind"], "llama-worker", namespace)["spec"]["replicas"] == 3
    assert fetch(cluster, GRAPH, "llama", namespace)["spec"]["services"]["Worker"]["replicas"] == 1


def test_a_survey_lists_a_graphs_components_in_place_of_their_deployments(cluster, namespace, kube, dynamo):
    container = {"mainContainer": {"name": "main", "args": ["--is-prefill-worker"]}}
    cluster.apply(objects.graph(Worker={"subComponentType": "prefill", "extraPodSpec": container}), namespace=namespace)
    part = deployment("llama-worker", labels={GRAPH_LABEL: "llama", COMPONENT_LABEL: "Worker"})
    part = objects.owned_by(part, fetch(cluster, GRAPH, "llama", namespace))
    cluster.apply(part, deployment("mistral", args=["serve"]), namespace=namespace)
    targets = {each.target.ref.component or each.target.ref.name: each.target for each in kube.survey(namespace)}
    assert {name: each.command for name, each in targets.items()} == {
        "mistral": ("serve",),
        "Worker": ("--is-prefill-worker",),
    }
    assert targets["Worker"].labels["nvidia.com/dynamo-sub-component-type"] == "prefill"


def test_a_graph_on_grove_counts_groups_and_expects_metrics_only_of_leaders(cluster, namespace, observe, dynamo):
    def member(group, part):
        clique = f"llama-0-worker-{group}-worker-{part}"
        labels = {"grove.io/podclique": clique, "grove.io/podcliquescalinggroup-replica-index": str(group)}
        return objects.pod(f"{clique}-x7k2p", labels | {GRAPH_LABEL: "llama", COMPONENT_LABEL: "Worker"})

    pods = (member(group, part) for group in range(2) for part in ("ldr", "wkr"))
    cluster.apply(objects.graph(Worker={"replicas": 2, "multinode": {"nodeCount": 2}}), *pods, namespace=namespace)
    policy = policy_for(namespace, kind=GRAPH, component="Worker")
    with Kubelet(cluster, namespace, startup_s=0):
        observed = observe(policy, desired=2, ready=2, draining=0, gpus_per_replica=2)
    names = subject_of(parse_policy(policy), {Role.AGGREGATED: observed}).pods[Role.AGGREGATED]
    assert names.ready == {"llama-0-worker-0-worker-ldr-x7k2p", "llama-0-worker-1-worker-ldr-x7k2p"}
