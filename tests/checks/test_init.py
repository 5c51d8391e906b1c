"""`init` on real servers: from nothing to a passing `doctor` in two commands."""

import pytest
import yaml

from tests.stack import deployment, wait_for
from tests.stack.kubelet import Kubelet
from tests.stack.serving import AGGREGATED, DISAGGREGATED, Serving

SETUPS = {
    "vllm": {"engine": "vllm", "roles": AGGREGATED, "rate_per_s": 4},
    "vllm-apart": {"engine": "vllm", "roles": DISAGGREGATED, "rate_per_s": 4},
    "sglang": {"engine": "sglang", "roles": DISAGGREGATED, "rate_per_s": 4},
    "dynamo": {"engine": "dynamo", "roles": DISAGGREGATED, "rate_per_s": 4},
    "dynamo-idle": {"engine": "dynamo", "roles": AGGREGATED},
}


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


@pytest.mark.parametrize("setup", SETUPS)
def test_doctor_passes_on_the_untouched_draft(command, doctor, cluster, prometheus, namespace, setup):
    with Kubelet(cluster, namespace, startup_s=0), Serving(cluster, prometheus, namespace, **SETUPS[setup]) as model:
        model.wait_until_scraped()

        def guided_draft():
            text = command("init", "--namespace", namespace).stdout
            return text.count("# now: mean" if model.rate_per_s else "no request was seen") == 2 and text

        text = wait_for(guided_draft, "a draft with both latencies")
        assert doctor(text).failures == {}
    assert list(targets(text).values()) == [{role: f"llama-{role}" for role in model.roles}]
    assert yaml.safe_load(text)["spec"]["mode"] == "DryRun"


def test_series_with_no_pod_label_get_a_selector(command, doctor, cluster, prometheus, namespace):
    class StaticTargets:
        """Scrapes as a static configuration does: with a job, and nothing from Kubernetes."""

        def set_targets(self, targets, group):
            static = [(at, {"job": "llama-aggregated", "__metrics_path__": f"/{its['pod']}"}) for at, its in targets]
            prometheus.set_targets(static, group)

    with Kubelet(cluster, namespace, startup_s=0), Serving(cluster, StaticTargets(), namespace, **SETUPS["vllm"]):
        wait_for(lambda: prometheus.query('sum_over_time(up{job="llama-aggregated"}[1m]) > 6'), "some scrapes")
        text = command("init", "--namespace", namespace).stdout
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


def test_a_dynamo_graph_is_scaled_by_its_services(command, doctor, cluster, prometheus, namespace, shared_data):
    cluster.apply(shared_data / "crds/nvidia.com_dynamographdeployments.yaml")
    roles = {"prefill": "VllmPrefillWorker", "decode": "VllmDecodeWorker"}
    services = {name: {"componentType": "worker", "subComponentType": role} for role, name in roles.items()}
    spec = {"services": services | {"Frontend": {"componentType": "frontend"}}}
    graph = {"apiVersion": "nvidia.com/v1alpha1", "kind": "DynamoGraphDeployment", "spec": spec}
    cluster.apply(graph | {"metadata": {"name": "llama"}}, graph | {"metadata": {"name": "qwen"}}, namespace=namespace)
    uid = cluster.get("dynamographdeployment", "llama", namespace)["metadata"]["uid"]
    owner = {"apiVersion": graph["apiVersion"], "kind": graph["kind"], "name": "llama", "uid": uid, "controller": True}
    with Kubelet(cluster, namespace, startup_s=0), Serving(cluster, prometheus, namespace, rate_per_s=4) as model:
        model.wait_until_scraped()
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
