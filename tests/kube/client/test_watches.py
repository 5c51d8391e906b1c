"""The caches cost little, and say so when they can no longer be trusted."""

from contextlib import closing

import pytest

from sla_planner.kube.client import watch
from sla_planner.kube.client.objects import Selector
from sla_planner.kube.policies import PolicyResources
from sla_planner.kube.workloads.cluster import connect
from sla_planner.kube.workloads.observed import Observed
from sla_planner.kube.workloads.writes import Scaler
from sla_planner.planning import Missing, Reason
from sla_planner.policy import parse_policy
from tests.kube.objects import LEAST_PERMISSIONS, POLICY_CRD, api_proxy, grant, policy_for, replicas_of, set_replicas
from tests.stack import deployment, wait_for
from tests.stack.faults import Fault


def is_missing(found):
    return isinstance(found, Missing)


def is_watch(request):
    return "watch" in request.params


@pytest.fixture
def proxy(cluster, namespace):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    with api_proxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def kube(proxy):
    with connect(proxy.kubeconfig) as kube:
        yield kube


def test_more_policies_and_more_cycles_cost_no_more_reads(cluster, namespace, proxy, kube, monkeypatch):
    monkeypatch.setattr(watch, "_PAGE_SIZE", 10)
    names = [f"model-{number}" for number in range(24)]
    cluster.apply(*(deployment(name, replicas=0) for name in names), namespace=namespace)
    policies = [parse_policy(policy_for(namespace, name, name=name)) for name in names]
    for _ in range(5):
        assert all(isinstance(each, Observed) for found in kube.observe(policies).values() for each in found.values())
    assert sum("/deployments" in request.path and not is_watch(request) for request in proxy.requests) == 3


def test_a_watch_that_hangs_in_silence_is_not_taken_for_a_quiet_one(cluster, namespace, proxy, observe, monkeypatch):
    monkeypatch.setattr(watch, "_WATCH_S", 1)
    monkeypatch.setattr(watch, "_GRACE_S", 1.5)
    observe(policy_for(namespace), desired=2)
    proxy.intercept = lambda request: proxy.changed.wait() and None  # cuts no connection, unlike a fault
    set_replicas(cluster, namespace, "llama", 3)
    assert observe(policy_for(namespace), until=is_missing).reason is Reason.KUBERNETES_UNREACHABLE
    set_replicas(cluster, namespace, "llama", 4)
    proxy.intercept = None
    proxy.fault = Fault.UNAVAILABLE
    proxy.fault = None
    observe(policy_for(namespace), desired=4)


@pytest.mark.parametrize("body", [b"{}", b"[]", b'{"items": [{}], "metadata": {}}', b'{"items": 3}', b""])
def test_a_reply_of_the_wrong_shape_is_an_outage_and_not_an_empty_namespace(namespace, proxy, observe, body):
    proxy.intercept = lambda request: (200, body)
    assert observe(policy_for(namespace), until=is_missing).reason is Reason.KUBERNETES_UNREACHABLE


def test_the_planners_own_write_shows_before_the_cache_has_it(cluster, namespace, proxy, kube, observe):
    proxy.only, proxy.fault = is_watch, Fault.HANG
    assert Scaler(kube.api, lambda: True).scale(observe(policy_for(namespace), desired=2), 5, {}) is None
    assert observe(policy_for(namespace)).workload.desired == 5


def test_growth_whose_write_got_no_answer_counts_as_holding_gpus(namespace, proxy, kube, observe):
    proxy.only, proxy.fault = lambda request: request.method == "PATCH", Fault.REFUSE
    scaler, observed = Scaler(kube.api, lambda: True), observe(policy_for(namespace), desired=2)
    observed.memory.writing(5)
    assert scaler.scale(observed, 5, {}).reason is Reason.WRITE_FAILED
    workload = observe(policy_for(namespace)).workload
    assert (workload.desired, workload.draining) == (2, 3)


def test_the_least_permissions_are_enough_to_scale(cluster, namespace, observe):
    policy = policy_for(namespace)
    with connect(grant(cluster, namespace, LEAST_PERMISSIONS)) as kube:
        assert Scaler(kube.api, lambda: True).scale(observe(policy, through=kube, blocked=None), 3, {}) is None
        lacking = kube.denied(parse_policy(policy))
    assert replicas_of(cluster, namespace) == 3
    assert f"list horizontalpodautoscalers.autoscaling in {namespace}" in map(str, lacking)
    assert not any(permission.required for permission in lacking)


def test_without_permission_to_watch_it_polls(cluster, namespace, observe):
    with connect(grant(cluster, namespace, {"deployments": "list", "pods": "list"})) as kube:
        observe(policy_for(namespace), through=kube, desired=2)
        set_replicas(cluster, namespace, "llama", 3)
        observe(policy_for(namespace), through=kube, desired=3)


def test_a_policy_that_may_have_been_paused_unseen_is_marked_as_doubtful(cluster, namespace, proxy, kube):
    cluster.apply(POLICY_CRD)
    cluster.apply(policy_for(namespace))
    with closing(PolicyResources(kube.api, [namespace], Selector())) as resources:
        assert not resources.problems()
        assert [(resource.key, doubt) for resource, doubt in resources] == [(f"{namespace}/llama", None)]
        proxy.fault = Fault.UNAVAILABLE
        wait_for(lambda: any(doubt for _, doubt in resources), "the doubt")
