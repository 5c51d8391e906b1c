"""`init` on real servers: from nothing to a passing `doctor` in two commands."""

import time

import pytest
import yaml

from sla_planner.kube.workloads.targets import Target
from sla_planner.policy import parse_duration
from tests.kube.objects import fetch, install_crds
from tests.stack import deployment


@pytest.fixture
def draft(command, cluster, namespace):
    """What `init` makes of these resources, whose pods never start."""

    def draft(*resources):
        cluster.apply(*resources, namespace=namespace)
        result = command("init", "--namespace", namespace)
        assert result.exit_code == 0, result.output
        return result.stdout

    return draft


def targets(text):
    return {
        policy["metadata"]["name"]: {
            role: component["scaleTargetRef"].get("component", component["scaleTargetRef"]["name"])
            for role, component in policy["spec"]["components"].items()
        }
        for policy in yaml.safe_load_all(text)
    }


@pytest.mark.parametrize("setup", ["vllm", "vllm-apart", "sglang", "dynamo", "dynamo-idle"])
def test_doctor_passes_on_the_untouched_draft(command, doctor, models, setup):
    model = models[setup]
    text = command("init", "--namespace", model.namespace).stdout
    assert text.count("no request was seen" if "idle" in setup else "in the last 24 hours: mean") == 2
    assert doctor(text, history=True).failures == {}
    assert list(targets(text).values()) == [{role: f"llama-{role}" for role in model.roles}]
    assert yaml.safe_load(text)["spec"]["mode"] == "DryRun"


def test_the_limits_allow_for_the_traffic_of_an_hour_ago(command, models):
    """Both models have an ITL near 10 ms now. One served most of its requests eight times slower."""
    drafts = (command("init", "-n", models[setup].namespace).stdout for setup in ("vllm", "slow-earlier"))
    always_fast, slow_earlier = (parse_duration(yaml.safe_load(text)["spec"]["objective"]["itl"]) for text in drafts)
    assert always_fast == 0.05
    assert 0.15 <= slow_earlier <= 0.3


def test_the_limits_leave_out_the_traffic_of_before_a_rollout(command, models, monkeypatch):
    monkeypatch.setattr(Target, "template_since_s", lambda *_: time.time() - 1800)
    text = command("init", "-n", models["slow-earlier"].namespace).stdout
    assert parse_duration(yaml.safe_load(text)["spec"]["objective"]["itl"]) == 0.05
    assert text.count("since the last rollout: mean") == 2


def test_answers_of_one_token_get_no_itl_limit(command, doctor, models):
    text = command("init", "--namespace", models["one-token"].namespace).stdout
    assert list(yaml.safe_load(text)["spec"]["objective"]) == ["ttft", "attainment"]
    assert "# e2e: 1s" in text
    assert doctor(text).failures == {}


def test_workloads_that_serve_one_model_are_offered_as_variants(command, models):
    text = command("init", "--namespace", models["mixed"].namespace).stdout
    assert text.startswith("# llama-fast and llama-slow serve one model")


def test_series_with_no_pod_label_get_a_selector(command, doctor, models):
    text = command("init", "--namespace", models["no-pod-label"].namespace).stdout
    assert yaml.safe_load(text)["spec"]["components"]["aggregated"]["selector"] == {"job": "llama-aggregated"}
    assert doctor(text).failures == {}


def test_the_namespace_is_the_contexts_by_default(command, cluster, namespace):
    cluster.apply(deployment("llama", args=["vllm", "serve", "llama"]), namespace=namespace)
    text = command("init", kubeconfig=cluster.write_kubeconfig(namespace=namespace)).stdout
    assert yaml.safe_load(text)["metadata"]["namespace"] == namespace


def test_roles_come_from_arguments_and_labels_and_pairs_from_the_model(draft):
    sglang = ["python", "-m", "sglang.launch_server", "--model-path"]
    text = draft(
        deployment("one", args=[*sglang, "llama", "--disaggregation-mode", "prefill"]),
        deployment("two", args=[*sglang, "qwen", "--disaggregation-mode=prefill"]),
        deployment("one-b", args=[*sglang, "qwen", "--disaggregation-mode=decode"]),
        deployment("two-b", args=[*sglang, "llama"], labels={"llm-d.ai/role": "decode"}),
        deployment("whole", args=["sh", "-c", "vllm serve mistral --port 8000"]),
        deployment("lonely", args=[*sglang, "gemma", "--disaggregation-mode=prefill"]),
        deployment("frontend", gpus=0, args=["python", "-m", "dynamo.frontend"]),
        deployment("redis", gpus=0),
    )
    assert sorted(targets(text).values(), key=str) == [
        {"aggregated": "whole"},
        {"prefill": "one", "decode": "two-b"},
        {"prefill": "two", "decode": "one-b"},
    ]
    assert "# Left out: lonely does prefill" in text
    assert "Prometheus has no series" in text


def test_a_dynamo_graph_is_scaled_by_its_services(command, doctor, cluster, models):
    namespace = models["dynamo-graph"].namespace
    install_crds(cluster, "dynamographdeployments")
    roles = {"prefill": "VllmPrefillWorker", "decode": "VllmDecodeWorker"}
    services = {name: {"componentType": "worker", "subComponentType": role} for role, name in roles.items()}
    spec = {"services": services | {"Frontend": {"componentType": "frontend"}}}
    graph = {"apiVersion": "nvidia.com/v1alpha1", "kind": "DynamoGraphDeployment", "spec": spec}
    cluster.apply(graph | {"metadata": {"name": "llama"}}, graph | {"metadata": {"name": "qwen"}}, namespace=namespace)
    uid = fetch(cluster, "DynamoGraphDeployment", "llama", namespace)["metadata"]["uid"]
    owner = {"apiVersion": graph["apiVersion"], "kind": graph["kind"], "name": "llama", "uid": uid, "controller": True}
    for role, service in roles.items():  # as the operator marks what it creates
        labels = ("nvidia.com/dynamo-graph-deployment-name=llama", f"nvidia.com/dynamo-component={service}")
        cluster.kubectl("label", "pods", "--namespace", namespace, "--selector", f"app=llama-{role}", *labels)
        path = f"/apis/apps/v1/namespaces/{namespace}/deployments/llama-{role}"
        cluster.request("PATCH", path, json={"metadata": {"ownerReferences": [owner]}})
    text = command("init", "--namespace", namespace).stdout
    assert targets(text) == {"llama": roles, "qwen": roles}
    policies = {policy["metadata"]["name"]: policy for policy in yaml.safe_load_all(text)}
    assert doctor(policies["llama"]).failures == {}


def test_names_from_the_cluster_stay_text(draft):
    text = draft(deployment("123", args=["vllm", "serve", "a\x1b[2J\x85kind:"]))
    assert targets(text) == {"123": {"aggregated": "123"}}


def test_a_namespace_with_no_engine_says_what_is_there(command, cluster, namespace):
    assert "has no workload" in command("init", "--namespace", namespace).stderr
    cluster.apply(deployment("redis", gpus=0), namespace=namespace)
    result = command("init", "--namespace", namespace)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "(there are redis)" in result.stderr
