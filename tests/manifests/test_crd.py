"""The CRD on a real API server: it takes what a policy file takes, and refuses what a file refuses."""

import copy
import json
from functools import reduce

import pytest
import yaml

from sla_planner.errors import InputError
from sla_planner.policy import parse_policy
from tests.stack import ROOT

EVERY_FIELD = yaml.safe_load((ROOT / "tests/policy/v1alpha1.yaml").read_text())
AGGREGATED = {"scaleTargetRef": {"name": "llama"}, "maxReplicas": 4}


@pytest.fixture(scope="module", autouse=True)
def _crd(cluster):
    cluster.apply(ROOT / "manifests/chart/crds/slapolicies.yaml")


def changed(path, value):
    policy = copy.deepcopy(EVERY_FIELD)
    policy["metadata"]["namespace"] = "default"
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    reduce(lambda section, key: section[key], parents, policy["spec"])[last] = value
    return policy


def submit(cluster, policy):
    path = "/apis/sla-planner.dev/v1alpha1/namespaces/default/slapolicies"
    return cluster.request("POST", path, json=policy, params={"dryRun": "All", "fieldValidation": "Strict"})


@pytest.mark.parametrize(
    ("path", "value"),
    [
        *(("objective.attainment", value) for value in ("95%", "99.9 %", 0.95, "0.95", None)),
        *(("objective.ttft", value) for value in ("0.5s", "500 ms", ".5s")),
        ("components.prefill.minReplicas", "2"),
        ("components.prefill.maxReplicas", "16"),
        ("components.decode.minReplicas", 12),
        ("components.decode.startupTime", "1h30m"),
        ("gpuBudget.priority", 2),
        ("gpuBudget.priority", "0.5"),
        ("scaleToZero", {}),
        ("fallback", {}),
        ("schedules", None),
        ("schedules.0.start", "8:30"),
        ("schedules", [{"date": "2027-03-15", "expect": "3x"}, {"start": "22:00", "end": "6:00", "sleep": True}]),
    ],
)
def test_the_server_stores_what_a_file_accepts_with_the_same_meaning(cluster, path, value):
    policy = changed(path, value)
    response = submit(cluster, policy)
    assert response.ok, response.text
    assert parse_policy(response.json()) == parse_policy(policy)


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("objective.ttft", "500", "write a latency like 500ms"),
        ("objective.ttft", 500, "must be of type string"),
        ("objective.itl", "50m", "write a latency like 500ms"),
        ("objective.ttft", f"1{'0' * 60}s", "from 0.001ms to a year"),
        ("objective.itl", "0ms", "from 0.001ms to a year"),
        ("objective", {"attainment": "95%"}, "ttft"),
        ("objective.attainment", 95, "less than 1"),
        ("objective.attainment", "95", "spec.objective.attainment"),
        ("objective.attainment", "100%", "spec.objective.attainment"),
        ("objective.tfft", "1s", "unknown field"),
        ("components.prefill.minReplicas", 17, "above maxReplicas"),
        ("components.prefill.minReplicas", "100", "above maxReplicas"),
        ("components.prefill.minReplicas", 0, "greater than or equal to 1"),
        ("components.prefill.maxReplicas", 1001, "less than or equal to 1000"),
        ("components.prefill.maxReplicas", "many", "spec.components.prefill.maxReplicas"),
        ("components.prefill.scaleTargetRef.component", None, "needs the name of the service"),
        ("components.decode.scaleTargetRef.component", "Decode", "no other kind has one"),
        ("components.prefill.scaleTargetRef", {"name": "llama-decode"}, "the same target"),
        ("components.prefill", None, "prefill and decode, or aggregated alone"),
        ("components.aggregated", AGGREGATED, "prefill and decode, or aggregated alone"),
        ("components", {}, "prefill and decode, or aggregated alone"),
        ("components.worker", AGGREGATED, "unknown field"),
        ("components.prefill.queries.ttft", "up", "unknown field"),
        ("fallback.replicas.decode", 13, "must not be above its maxReplicas"),
        ("fallback.replicas.aggregated", 1, "needs that component"),
        ("schedules.0.minReplicas.decode", 13, "must not be above its maxReplicas"),
        ("schedules.0.start", "25:00", "write a time of day"),
        ("schedules.0.expect", "3x", "exactly one of minReplicas, expect and sleep"),
        ("schedules", [{"date": "15 March", "expect": "3x"}], "write a date like"),
        ("schedules", [{"expect": "3x"}], "give a start and an end, or a date"),
        ("scaleDownDelay", "300", "write a duration"),
        ("mode", "Auto", "Unsupported value"),
    ],
)
def test_the_server_refuses_what_a_file_refuses_and_says_why(cluster, path, value, complaint):
    policy = changed(path, value)
    with pytest.raises(InputError):
        parse_policy(policy)
    response = submit(cluster, policy)
    assert not response.ok
    assert complaint in response.json()["message"]


def test_kubectl_shows_objective_attainment_replicas_and_fallback(cluster, namespace):
    spec = {"objective": {"ttft": "500ms", "itl": "50ms", "attainment": 0.99}, "components": {"aggregated": AGGREGATED}}
    cluster.apply(EVERY_FIELD | {"metadata": {"name": "llama"}, "spec": spec}, namespace=namespace)
    status = json.dumps({"status": {"attainment": "99.4%", "replicas": "aggregated 2/3", "fallback": "Learning"}})
    cluster.kubectl("-n", namespace, "patch", "sla/llama", "--subresource=status", "--type=merge", "-p", status)
    header, row = cluster.kubectl("-n", namespace, "get", "slapolicies").stdout.splitlines()
    assert " ".join(header.split()) == "NAME TTFT ITL OBJECTIVE ATTAINMENT REPLICAS FALLBACK MODE AGE"
    assert " ".join(row.split()[:-1]) == "llama 500ms 50ms 0.99 99.4% aggregated 2/3 Learning Scale"


def test_the_server_stores_the_fields_added_since_the_first_release(cluster):
    for policy in yaml.safe_load_all((ROOT / "tests/policy/v1alpha1-additions.yaml").read_text()):
        response = submit(cluster, policy)
        assert response.ok, response.text
        assert parse_policy(response.json()) == parse_policy(policy)
