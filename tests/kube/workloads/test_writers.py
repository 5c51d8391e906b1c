"""A workload that something else scales, or whose owner undoes writes, is left alone and the other is named."""

import pytest
import yaml

from sla_planner.kube.workloads.cluster import connect
from sla_planner.kube.workloads.writes import Scaler
from sla_planner.planning import Reason
from tests.kube import objects
from tests.kube.objects import COMPONENT_LABEL, GRAPH_LABEL, custom, fetch, hpa, policy_for, replicas_of, set_replicas
from tests.stack import ROOT, deployment

SCALED_OBJECT = objects.scaled_object("other")
POD_AUTOSCALER = custom(
    "autoscaling.aibrix.ai/v1alpha1", "PodAutoscaler", "other", scaleTargetRef=hpa("other")["spec"]["scaleTargetRef"]
)


@pytest.fixture(scope="module", autouse=True)
def crds(cluster):
    objects.install_crds(cluster)
    cluster.apply(objects.POLICY_CRD)


def is_blocked(found):
    return found.workload.blocked


@pytest.mark.parametrize("other", [hpa("other"), SCALED_OBJECT, POD_AUTOSCALER], ids=lambda other: other["kind"])
def test_another_autoscaler_blocks_until_it_goes_but_is_expected_when_publishing(cluster, namespace, observe, other):
    cluster.apply(deployment("llama"), hpa("unrelated", target="mistral"), other, namespace=namespace)
    blocked = observe(policy_for(namespace)).workload.blocked
    assert blocked.reason is Reason.COMPETING_WRITER
    assert blocked.detail == f"Deployment llama is also scaled by {other['kind']} other"
    assert observe(policy_for(namespace, mode="Publish")).workload.blocked is None
    cluster.kubectl("delete", other["kind"], "other", "-n", namespace)
    observe(policy_for(namespace), blocked=None)


@pytest.mark.parametrize(
    ("annotations", "blocks"),
    [
        ({"paused": "true"}, False),
        ({"paused": "yes"}, False),
        ({"paused": "false"}, True),
        ({"paused": "0"}, True),
        ({"paused-replicas": "2"}, True),
        ({"paused": "true", "paused-replicas": "0"}, True),
        ({"paused-scale-in": "true", "paused-scale-out": "true"}, True),
    ],
    ids=str,
)
def test_only_a_pause_that_stops_keda_from_writing_lets_the_planner(cluster, namespace, observe, annotations, blocks):
    cluster.apply(deployment("llama"), objects.scaled_object("old", annotations=annotations), namespace=namespace)
    blocked = observe(policy_for(namespace)).workload.blocked
    assert bool(blocked) == blocks
    assert ("paused-replicas" in str(blocked)) == ("paused-replicas" in annotations)


def test_the_hpa_of_a_paused_scaled_object_blocks_until_it_goes_and_so_does_resuming(cluster, namespace, observe):
    left, paused = hpa("keda-hpa-old"), objects.scaled_object("old", annotations={"paused": "true"})
    left["metadata"]["labels"] = {"scaledobject.keda.sh/name": "old"}
    cluster.apply(deployment("llama"), paused, left, namespace=namespace)
    policy = policy_for(namespace)
    detail = observe(policy).workload.blocked.detail
    assert detail.endswith("by HorizontalPodAutoscaler keda-hpa-old (KEDA's; it writes until it is deleted)")
    cluster.kubectl("delete", "hpa", "keda-hpa-old", "-n", namespace)
    observe(policy, blocked=None)
    cluster.kubectl("annotate", "scaledobject", "old", "autoscaling.keda.sh/paused-", "-n", namespace)
    assert observe(policy, until=is_blocked).workload.blocked.detail.endswith("ScaledObject old")


def test_another_policy_blocks_whether_it_is_in_the_file_or_in_another_shard(cluster, namespace, observe):
    cluster.apply(deployment("llama"), policy_for(namespace), namespace=namespace)
    ours, other = policy_for(namespace), policy_for(namespace, "other")
    assert observe(ours).workload.blocked is None
    assert observe(ours, beside=[other]).workload.blocked.detail.endswith("SLAPolicy other")
    cluster.apply(other)
    assert observe(ours, until=is_blocked).workload.blocked.detail.endswith("SLAPolicy other")
    cluster.apply(policy_for(namespace, "other", mode="DryRun"))
    observe(ours, blocked=None)


def test_a_deployment_of_a_dynamo_graph_names_the_target_to_use(cluster, namespace, observe):
    cluster.apply(objects.graph(Worker={}), namespace=namespace)
    part = deployment("llama", labels={GRAPH_LABEL: "llama", COMPONENT_LABEL: "Worker"})
    cluster.apply(
        objects.owned_by(part, fetch(cluster, "DynamoGraphDeployment", "llama", namespace)), namespace=namespace
    )
    blocked = observe(policy_for(namespace)).workload.blocked
    assert blocked.reason is Reason.TARGET_OWNED
    assert "{kind: DynamoGraphDeployment, name: llama, component: Worker}" in blocked.detail


def test_a_policy_can_vouch_for_an_owner_that_leaves_the_count_alone(cluster, namespace, observe):
    owner = fetch(cluster, "ServiceAccount", "default", namespace)
    cluster.apply(objects.owned_by(deployment("llama"), owner), namespace=namespace)
    policy = policy_for(namespace)
    assert "sla-planner.dev/scale-owned" in observe(policy).workload.blocked.detail
    policy["metadata"]["annotations"] = {"sla-planner.dev/scale-owned": "true"}
    assert observe(policy).workload.blocked is None


def test_a_graph_is_blocked_by_an_hpa_on_its_adapter_and_by_its_own_planner(cluster, namespace, observe):
    other = hpa("other", "DynamoGraphDeploymentScalingAdapter", "llama-worker", "nvidia.com/v1alpha1")
    cluster.apply(objects.graph(Worker={}, Planner={"componentType": "planner"}), other, namespace=namespace)
    blocked = observe(policy_for(namespace, kind="DynamoGraphDeployment", component="Worker")).workload.blocked
    assert blocked.detail.endswith("HorizontalPodAutoscaler other and the graph's own planner (Planner)")


@pytest.mark.parametrize("ref", [{}, {"kind": "DynamoGraphDeployment", "component": "Worker"}], ids=["scale", "graph"])
def test_a_manager_that_reverts_three_writes_is_named_and_tried_again_later(cluster, namespace, kube, observe, ref):
    manifest = objects.graph(Worker={"replicas": 1}) if ref else deployment("llama", replicas=1)
    policy, scaler = policy_for(namespace, **ref), Scaler(kube.api, lambda: True, pause_s=1)

    def write_and_have_it_reverted():
        assert scaler.scale(observe(policy, desired=1, blocked=None), 4, {}) is None
        cluster.apply(manifest, namespace=namespace, manager="argocd-controller")
        return observe(policy, desired=1).workload.blocked

    cluster.apply(manifest, namespace=namespace, manager="helm")
    first, second, third, after_the_pause = (write_and_have_it_reverted() for _ in range(4))
    assert first is second is None
    assert third.reason is after_the_pause.reason is Reason.COMPETING_WRITER
    assert third.detail.startswith(f'the field manager "argocd-controller" set {manifest["kind"]} llama back to 1')
    assert observe(policy_for(namespace, mode="Publish", **ref)).workload.blocked is None


def test_resets_with_lasting_writes_between_them_are_no_competing_writer(cluster, namespace, kube, observe):
    cluster.apply(deployment("llama", replicas=1), namespace=namespace)
    policy, scaler = policy_for(namespace), Scaler(kube.api, lambda: True)
    for count in range(1, 5):
        assert scaler.scale(observe(policy, desired=count), count + 1, {}) is None
        assert scaler.scale(observe(policy, desired=count + 1), 9, {}) is None
        set_replicas(cluster, namespace, "llama", count + 1)
        assert observe(policy, desired=count + 1).workload.blocked is None
    assert replicas_of(cluster, namespace) == 5


def test_another_policys_variant_blocks_its_workload(cluster, namespace, observe):
    other = policy_for(namespace, "other")
    other["spec"]["components"]["aggregated"] = {
        "variants": [other["spec"]["components"]["aggregated"] | {"name": "a"}]
    }
    cluster.apply(deployment("llama"), other, namespace=namespace)
    assert observe(policy_for(namespace)).workload.blocked.detail.endswith("SLAPolicy other")


def test_published_counts_need_an_autoscaler_that_runs_and_reads_them(cluster, namespace, observe):
    policy = policy_for(namespace, mode="Publish", name="mistral")

    def expect(words):
        observe(policy, until=lambda found: words in str(found.unconsumed))

    cluster.apply(deployment("mistral"), namespace=namespace)
    expect("it has no HPA or ScaledObject")
    assert observe(policy_for(namespace, name="mistral")).unconsumed is None
    with connect(objects.grant(cluster, namespace, objects.LEAST_PERMISSIONS)) as unable_to_list:
        assert observe(policy, through=unable_to_list).unconsumed is None
    cluster.apply(hpa("cpu", target="mistral"), namespace=namespace)
    expect("no sla_planner metric is named in HorizontalPodAutoscaler cpu")
    cluster.apply(objects.published_example("keda"), namespace=namespace)
    observe(policy, until=lambda found: found.unconsumed is None)
    cluster.kubectl("annotate", "scaledobject", "mistral", "autoscaling.keda.sh/paused=true", "-n", namespace)
    expect("ScaledObject mistral is paused")


def test_the_kserve_example_publishes_for_the_objects_that_kserve_makes_of_it(cluster, namespace, observe):
    """No operator runs, so the Deployment and the ScaledObject are made here, under KServe's names."""
    policy, service = yaml.safe_load_all((ROOT / "manifests/examples/publish-kserve.yaml").read_text())
    policy["metadata"]["namespace"] = service["metadata"]["namespace"] = namespace
    crds = yaml.safe_load_all((ROOT / "tests/manifests/crds.yaml").read_text())
    cluster.apply(next(crd for crd in crds if crd["spec"]["names"]["kind"] == service["kind"]))
    cluster.apply(service)
    owner, name = fetch(cluster, service["kind"], "phi", namespace), "phi-kserve"
    made = deployment(name), objects.scaled_object(f"{name}-keda", name, **owner["spec"]["scaling"]["keda"])
    cluster.apply(*(objects.owned_by(each, owner) for each in made), namespace=namespace)
    found = observe(policy)
    assert (found.target.owner, found.workload.blocked, found.unconsumed) == ((service["kind"], "phi"), None, None)
