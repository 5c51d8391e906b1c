"""A DisaggregatedSet's roles as targets."""

import pytest

from sla_planner.kube.workloads.cluster import subject_of
from sla_planner.kube.workloads.writes import Scaler
from sla_planner.planning import Missing, Reason
from sla_planner.policy import Role, parse_policy
from tests.kube import objects
from tests.kube.objects import custom, fetch, policy_for, template
from tests.stack.kubelet import Kubelet

GROUP, KIND = "disaggregatedset.x-k8s.io", "DisaggregatedSet"
LABELS = {f"{GROUP}/name": "llama", f"{GROUP}/role": "decode"}
PODS = {"size": 2, "workerTemplate": template("worker", gpus=4)}


@pytest.fixture(scope="module", autouse=True)
def crds(cluster):
    objects.install_crds(cluster)


@pytest.fixture
def create(cluster, namespace):
    def create(decode=None, **spec):
        roles = [
            {"name": name, "spec": {"replicas": 2, "leaderWorkerTemplate": PODS}} for name in ("prefill", "decode")
        ]
        roles[1] |= decode or {}
        cluster.apply(custom(f"{GROUP}/v1", KIND, "llama", roles=roles, **spec), namespace=namespace)
        return fetch(cluster, KIND, "llama", namespace)

    return create


@pytest.fixture
def policy(namespace):
    return policy_for(namespace, kind=KIND, component="decode")


def counts(cluster, namespace):
    return [role["spec"]["replicas"] for role in fetch(cluster, KIND, "llama", namespace)["spec"]["roles"]]


def test_a_role_counts_the_groups_of_all_its_revisions_and_is_patched(
    cluster, namespace, kube, observe, create, policy
):
    def member(revision, worker):
        lws = {"name": f"llama-0-{revision}-decode", "group-index": "0", "worker-index": str(worker)}
        labels = LABELS | {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in lws.items()}
        return objects.pod(f"{lws['name']}-0-{worker}", labels, gpus=4)

    create()
    cluster.apply(*(member(rev, worker) for rev in ("6ad7c921", "0b1f22e4") for worker in (0, 1)), namespace=namespace)
    with Kubelet(cluster, namespace, startup_s=0):
        observed = observe(policy, desired=2, ready=2, gpus_per_replica=8, blocked=None)
    names = subject_of(parse_policy(policy), {Role.AGGREGATED: observed}).pods[Role.AGGREGATED]
    assert names.leaders["llama-0-6ad7c921-decode-0-1"] == "llama-0-6ad7c921-decode-0-0"
    scaler = Scaler(kube.api, lambda: True)
    assert scaler.scale(observed, 5, {}) is None
    assert scaler.scale(observed, 3, {}).reason is Reason.WRITE_CONFLICT
    assert counts(cluster, namespace) == [2, 5]


def test_an_external_role_is_scaled_only_through_its_scaler(cluster, namespace, kube, observe, create, policy):
    owner = create({"scaling": {"mode": "External"}})
    assert "there is no DisaggregatedSetRoleScaler llama-decode" in observe(policy, until=bool).detail
    scaler = custom(f"{GROUP}/v1", f"{KIND}RoleScaler", "llama-decode", replicas=3)
    cluster.apply(objects.owned_by(scaler, owner), namespace=namespace)
    assert Scaler(kube.api, lambda: True).scale(observe(policy, desired=3, blocked=None), 4, {}) is None
    assert fetch(cluster, scaler["kind"], "llama-decode", namespace)["spec"]["replicas"] == 4
    assert counts(cluster, namespace) == [2, 2]
    observe(policy_for(namespace, kind=scaler["kind"], name="llama-decode"), desired=4, gpus_per_replica=8)

    cluster.apply(objects.hpa("other", scaler["kind"], "llama-decode", f"{GROUP}/v1"), namespace=namespace)
    assert observe(policy, until=lambda found: found.workload.blocked).workload.blocked.detail.endswith("other")


def test_one_of_its_leader_worker_sets_names_the_target_to_use(cluster, namespace, kube, observe, create):
    part = custom(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llama-0-6ad7c921-decode", leaderWorkerTemplate=PODS
    )
    part["metadata"]["labels"] = LABELS
    cluster.apply(objects.owned_by(part, create()), namespace=namespace)
    blocked = observe(policy_for(namespace, kind="LeaderWorkerSet", name=part["metadata"]["name"])).workload.blocked
    assert blocked.reason is Reason.TARGET_OWNED
    assert "{kind: DisaggregatedSet, name: llama, component: decode}" in blocked.detail
    assert [each.target.ref.component for each in kube.survey(namespace)] == ["prefill", "decode"]


def test_a_set_with_several_slices_is_refused(observe, create, policy):
    create(slices=3)
    assert "has 3 slices" in observe(policy, until=lambda found: isinstance(found, Missing)).detail
