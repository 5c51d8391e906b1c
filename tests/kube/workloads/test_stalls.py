"""Pods that do not come or do not go, and how long the others took, on a real API server."""

import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from sla_planner.kube.workloads.cluster import connect
from sla_planner.planning import Reason
from tests.kube import objects
from tests.kube.objects import COMPONENT_LABEL, GRAPH_LABEL, custom, gated, limit_pods, policy_for, set_replicas
from tests.stack import deployment, wait_for
from tests.stack.kubelet import Kubelet

HOUR_S = 3600


@pytest.fixture
def clock(monkeypatch):
    """The planner's clock, which runs `ahead_s` before the cluster's."""
    clock = SimpleNamespace(ahead_s=0, monotonic=time.monotonic, time=lambda: time.time() + clock.ahead_s)
    monkeypatch.setattr("sla_planner.kube.workloads.observed.time", clock)
    return clock


@pytest.fixture
def report(cluster, namespace):
    """Put a pod on a node and give it a status, as the scheduler and the kubelet would."""

    def report(pod, ready, after_s=0, **status):
        path = f"/api/v1/namespaces/{namespace}/pods/{pod.name}"
        cluster.request("POST", f"{path}/binding", json={"metadata": {"name": pod.name}, "target": {"name": "node"}})
        conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": stamp(pod.created_s + after_s)}]
        cluster.request(
            "PATCH", f"{path}/status", json={"status": {"conditions": conditions, **status}}
        ).raise_for_status()

    return report


def stamp(time_s):
    return datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def container(**fields):
    return [{"name": "engine", "image": "engine", "imageID": "", "ready": False, "restartCount": 0} | fields]


def has_pods(count):
    return lambda found: len(found.pods) == count


def only_stall(observed, reason):
    (stall,) = observed.workload.stalls
    assert stall.reason is reason
    return stall.detail


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_pods_that_a_quota_refuses_are_stalled_and_hold_nothing(cluster, namespace, observe, kind):
    limit_pods(cluster, namespace, 2)
    cluster.apply(deployment("llama", replicas=7) | {"kind": kind}, namespace=namespace)
    policy = policy_for(namespace, kind=kind)
    with Kubelet(cluster, namespace, startup_s=0):
        refused = observe(policy, desired=7, ready=2, stalled=5, holding=2, unschedulable=0)
    assert "exceeded quota: gpus" in only_stall(refused, Reason.PODS_REFUSED)
    cluster.kubectl("scale", kind, "llama", "--replicas=2", "-n", namespace)
    observe(policy, desired=2, stalled=0, stalls=())


def test_an_admission_checks_answer_is_quoted(cluster, namespace, observe):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.request("PATCH", f"/api/v1/namespaces/{namespace}", json={"metadata": {"labels": labels}})
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    assert "violates PodSecurity" in only_stall(
        observe(policy_for(namespace), stalled=2, holding=0), Reason.PODS_REFUSED
    )


def test_a_group_whose_workers_are_refused_is_stalled_and_its_leader_holds_gpus(cluster, namespace, observe):
    objects.install_crds(cluster, "leaderworkersets")
    limit_pods(cluster, namespace, 1)
    group = {"size": 2, "workerTemplate": objects.template("worker")}
    lws = custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llama", replicas=1, leaderWorkerTemplate=group)
    labels = {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in (("name", "llama"), ("group-index", "0"))}
    policy = policy_for(namespace, kind="LeaderWorkerSet")
    with Kubelet(cluster, namespace, startup_s=HOUR_S):
        cluster.apply(lws, objects.pod("llama-0", labels), namespace=namespace)
        cluster.apply(deployment("llama-other") | {"kind": "StatefulSet"}, namespace=namespace)
        events = f"/api/v1/namespaces/{namespace}/events?fieldSelector=reason=FailedCreate"
        wait_for(lambda: cluster.request("GET", events).json()["items"], "another workload to be refused")
        assert observe(policy, holding=1).workload.stalls == ()
        cluster.apply(deployment("llama-0") | {"kind": "StatefulSet"}, namespace=namespace)  # as its operator would
        assert "exceeded quota" in only_stall(observe(policy, ready=0, stalled=1, holding=1), Reason.PODS_REFUSED)


def test_a_refusal_is_laid_to_the_right_component_of_a_graph(cluster, namespace, observe):
    objects.install_crds(cluster, "dynamographdeployments", "dynamographdeploymentscalingadapters")
    limit_pods(cluster, namespace, 0)
    part = deployment("llama-decode", 3, {GRAPH_LABEL: "llama", COMPONENT_LABEL: "Decode"})
    cluster.apply(objects.graph(Prefill={"replicas": 1}, Decode={"replicas": 3}), part, namespace=namespace)
    decode, prefill = (policy_for(namespace, kind="DynamoGraphDeployment", component=c) for c in ("Decode", "Prefill"))
    assert "llama/Decode: " in only_stall(observe(decode, stalled=3, holding=0), Reason.PODS_REFUSED)
    assert observe(prefill).workload.stalls == ()


def test_pods_that_are_never_created_are_stalled_even_if_events_cannot_be_read(cluster, namespace, observe, clock):
    limit_pods(cluster, namespace, 1)
    cluster.apply(deployment("llama", replicas=3) | {"kind": "StatefulSet"}, namespace=namespace)
    policy, allowed = policy_for(namespace, kind="StatefulSet"), {"statefulsets": "list watch", "pods": "list watch"}
    with connect(objects.grant(cluster, namespace, allowed)) as kube:
        with Kubelet(cluster, namespace, startup_s=HOUR_S) as kubelet:
            observe(policy, through=kube, holding=1)
            clock.ahead_s = 60
            assert observe(policy, through=kube).workload.stalled == 0  # they wait their turn behind the first
            kubelet.startup_s = 0
            assert observe(policy, through=kube, ready=1).workload.stalled == 0
        clock.ahead_s = 120
        assert "not been created" in only_stall(observe(policy, through=kube, stalled=2), Reason.POD_NOT_STARTING)


def test_pods_that_stay_at_a_scheduling_gate_are_stalled(cluster, namespace, observe, clock):
    cluster.apply(gated(deployment("llama", replicas=2)), namespace=namespace)
    policy, clock.ahead_s = policy_for(namespace), -60
    assert observe(policy, until=has_pods(2)).workload.stalled == 0
    clock.ahead_s = 15
    observed = observe(policy, stalled=2, holding=0, unschedulable=0)
    assert "kueue.x-k8s.io/admission" in only_stall(observed, Reason.SCHEDULING_GATED)


@pytest.mark.parametrize(
    ("field", "waiting"),
    [
        ("containerStatuses", "ImagePullBackOff"),
        ("containerStatuses", "CreateContainerConfigError"),
        ("initContainerStatuses", "CrashLoopBackOff"),
    ],
)
def test_a_pod_that_cannot_start_is_stalled_but_holds_its_gpus(cluster, namespace, observe, report, field, waiting):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    failing, starting = observe(policy := policy_for(namespace), until=has_pods(2)).pods
    report(starting, False, containerStatuses=container(state={"waiting": {"reason": "ContainerCreating"}}))
    report(failing, False, **{field: container(state={"waiting": {"reason": waiting, "message": "the\n\x1bwhy"}})})
    detail = only_stall(observe(policy, stalled=1, holding=2), Reason.POD_NOT_STARTING)
    assert detail.endswith(f"{failing.name}, container engine: {waiting}: the \\x1bwhy")


def test_a_crash_loop_is_stalled_while_it_runs_but_old_restarts_are_not(cluster, namespace, observe, report):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    looping, busy = observe(policy := policy_for(namespace), until=has_pods(2)).pods
    for pod, unready_after_s in ((busy, 100), (looping, 0)):
        last = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "startedAt": stamp(pod.created_s + 10)}}
        report(pod, False, unready_after_s, containerStatuses=container(restartCount=2, lastState=last))
    detail = only_stall(observe(policy, stalled=1, holding=2), Reason.POD_NOT_STARTING)
    assert looping.name in detail
    assert "OOMKilled" in detail


def test_a_pod_is_late_by_the_start_up_of_its_own_workload(cluster, namespace, observe, report, clock):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    first, late = observe(policy := policy_for(namespace), until=has_pods(2)).pods
    report(late, False)
    report(first, True, after_s=2 * HOUR_S)
    clock.ahead_s = 3 * HOUR_S
    assert observe(policy, ready=1, startup_s=2 * HOUR_S).workload.stalled == 0
    clock.ahead_s = 5 * HOUR_S
    assert late.name in only_stall(observe(policy, stalled=1, holding=2), Reason.POD_NOT_STARTING)
    policy["spec"]["components"]["aggregated"]["startupTime"] = "3h"
    assert observe(policy).workload.stalled == 0


@pytest.mark.parametrize(
    ("probe_s", "took_s", "startup_s"),
    [
        (None, [5000, 5400], 5200),
        (20 * HOUR_S, [15 * HOUR_S], 15 * HOUR_S),
        (600, [5000], None),  # the probe would have restarted it, so it was ready before
        (None, [100, 5000], 100),  # its twin shows that it was ready before
        (None, [72 * HOUR_S], None),
    ],
)
def test_a_long_start_up_is_used_unless_the_pod_only_regained_readiness(
    cluster, namespace, observe, report, probe_s, took_s, startup_s
):
    workload = deployment("llama", replicas=len(took_s))
    if probe_s:
        probe = {"tcpSocket": {"port": 8000}, "periodSeconds": 10, "failureThreshold": probe_s // 10}
        workload["spec"]["template"]["spec"]["containers"][0]["startupProbe"] = probe
    cluster.apply(workload, namespace=namespace)
    policy = policy_for(namespace)
    for pod, after_s in zip(observe(policy, until=has_pods(len(took_s))).pods, took_s, strict=True):
        report(pod, True, after_s)
    assert observe(policy, ready=len(took_s)).workload.startup_s == startup_s


def test_a_rollouts_stuck_pod_is_named_but_takes_no_replica_away(cluster, namespace, observe):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    policy = policy_for(namespace)
    with Kubelet(cluster, namespace, startup_s=0, capacity=2):
        observe(policy, ready=2)
        cluster.apply(deployment("llama", replicas=2, args=["--new"]), namespace=namespace)
        observed = observe(policy, until=lambda found: found.workload.stalls)
    only_stall(observed, Reason.UNSCHEDULABLE)
    assert (observed.workload.ready, observed.workload.stalled, observed.workload.holding) == (2, 0, 2)


def test_a_deleted_pod_that_never_had_a_node_holds_nothing(cluster, namespace, observe):
    workload = gated(deployment("llama"))
    workload["spec"]["template"]["metadata"]["finalizers"] = ["kueue.x-k8s.io/managed"]
    cluster.apply(workload, namespace=namespace)
    observe(policy := policy_for(namespace), until=has_pods(1))
    set_replicas(cluster, namespace, "llama", 0)
    observe(policy, until=lambda found: found.pods[0].terminating)
    observe(policy, desired=0, draining=0, holding=0)


def test_a_pod_far_past_its_grace_period_is_named_and_no_longer_counted(cluster, namespace, observe, clock):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    policy = policy_for(namespace)
    with Kubelet(cluster, namespace, startup_s=0, drain_s=HOUR_S):
        observe(policy, ready=2)
        set_replicas(cluster, namespace, "llama", 1)
        observe(policy, desired=1, ready=1, draining=1, holding=2, stalls=())
    clock.ahead_s = 120
    only_stall(observe(policy, draining=0, holding=1, stalled=0), Reason.POD_NOT_STOPPING)
