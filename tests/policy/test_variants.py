"""A component that several workloads serve, in a file and on a real API server."""

import json

import pytest
from pydantic import TypeAdapter

from sla_planner.errors import InputError
from sla_planner.policy import Policy, Role, WorkloadId, parse_policy
from tests.kube.objects import POLICY_CRD

H100 = {"name": "h100", "scaleTargetRef": {"name": "llama-h100"}, "maxReplicas": 4, "costPerHour": 9.8}
SPOT = {"name": "a100-spot", "scaleTargetRef": {"name": "llama-a100"}, "minReplicas": 0, "maxReplicas": 16}


def mixed(spot=None, beside=None, **spec):
    component = {"variants": [H100, SPOT | (spot or {})]} | (beside or {})
    return {
        "apiVersion": "sla-planner.dev/v1alpha1",
        "kind": "SLAPolicy",
        "metadata": {"name": "llama", "namespace": "default"},
        "spec": {"objective": {"ttft": "500ms", "itl": "50ms"}, "components": {"aggregated": component}} | spec,
    }


@pytest.fixture(scope="module")
def cluster(cluster):
    cluster.apply(POLICY_CRD)
    return cluster


def submit(cluster, policy):
    path = "/apis/sla-planner.dev/v1alpha1/namespaces/default/slapolicies"
    return cluster.request("POST", path, json=policy, params={"dryRun": "All", "fieldValidation": "Strict"})


def test_each_variant_is_a_workload_with_the_settings_of_a_plain_component():
    workloads = parse_policy(mixed()).workloads
    assert [(key.role, key.variant, str(key)) for key in workloads] == [
        (Role.AGGREGATED, "h100", "aggregated/h100"),
        (Role.AGGREGATED, "a100-spot", "aggregated/a100-spot"),
    ]
    settings = [(w.scale_target_ref.name, w.min_replicas, w.max_replicas, w.cost_per_hour) for w in workloads.values()]
    assert settings == [("llama-h100", 1, 4, 9.8), ("llama-a100", 0, 16, None)]


def test_a_policy_and_its_keys_round_trip_through_json():
    policy = parse_policy(mixed())
    assert parse_policy(json.loads(json.dumps(policy.to_resource()))) == policy
    assert Policy.model_validate_json(policy.model_dump_json()) == policy
    counts, adapter = {Role.PREFILL: 1, WorkloadId("decode/h100"): 2}, TypeAdapter(dict[WorkloadId, int])
    read = adapter.validate_json(adapter.dump_json(counts))
    assert (read, list(map(type, read))) == (counts, [Role, WorkloadId])


def test_the_server_stores_variants_with_the_same_meaning(cluster):
    policy = mixed(fallback={"replicas": {"aggregated": 20}})
    response = submit(cluster, policy)
    assert response.ok, response.text
    assert parse_policy(response.json()) == parse_policy(policy)


REFUSED_BY_BOTH = [
    (
        mixed({"scaleTargetRef": H100["scaleTargetRef"]}),
        r"variants\[1\].scaleTargetRef: aggregated/h100 has",
        "same target",
    ),
    (mixed({"costPerHour": -2.9}), r"variants\[1\].costPerHour: ", "variants[1].costPerHour"),
    (mixed(beside={"scaleTargetRef": {"name": "llama"}}), "scaleTargetRef: it cannot stand beside", "beside variants"),
    (mixed(beside={"maxReplicas": 3}), "aggregated.maxReplicas: it cannot stand beside", "beside variants"),
    (mixed({"name": "h100"}), r"variants\[1\].name: another variant is named h100", "Duplicate value"),
    (mixed({"name": "A100/spot"}), "is not a variant's name", "variants[1].name"),
    (mixed({"minReplicas": 17}), r"variants\[1\].minReplicas: 17 is above", "above maxReplicas"),
    (mixed({"maxReplica": 1}), "did you mean maxReplicas", "unknown field"),
    (mixed(beside={"variants": []}), "variants: is empty", "at least 1"),
    (mixed(components={"aggregated": {"variant": [H100]}}), "did you mean variants", "unknown field"),
    (mixed(components={"aggregated": {"maxReplicas": 1}}), "scaleTargetRef: required", "Required value"),
]
REFUSED_BY_THE_PLANNER = [
    (mixed(beside={"minReplicas": 21}), r"minReplicas: 21 is above the variants' maxReplicas together \(20\)"),
    (mixed(fallback={"replicas": {"aggregated": 21}}), r"fallback.replicas.aggregated: 21 is above"),
    (mixed({"minReplicas": 2, "gpusPerReplica": 4}, gpuBudget={"max": 8}), "need at least 9 GPUs"),
]


@pytest.mark.parametrize(("policy", "words"), [case[:2] for case in REFUSED_BY_BOTH] + REFUSED_BY_THE_PLANNER)
def test_bad_variants_are_refused_with_the_field(policy, words):
    with pytest.raises(InputError, match=words):
        parse_policy(policy)


def test_the_server_refuses_bad_variants_too(cluster):
    for policy, _, words in REFUSED_BY_BOTH:
        response = submit(cluster, policy)
        assert not response.ok
        assert words in response.json()["message"]
