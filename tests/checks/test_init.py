"""`init` on real servers: from nothing to a passing `doctor` in two commands."""

import time
from random import Random

import pytest
import yaml

from sla_planner.checks.adopted import weekly_windows
from sla_planner.kube.workloads.targets import Target
from sla_planner.policy import parse_duration, parse_policy
from tests.kube.objects import fetch, hpa, install_crds, scaled_object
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
    reviewed = command("review", "-n", models["slow-earlier"].namespace, "--since", "5m", "--json").stdout
    assert yaml.safe_load(reviewed)["models"][0]["objective"]["itl_s"] > 0.05  # it judges the earlier pods too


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


def test_the_maximum_allows_for_the_largest_fleet_of_the_week(command, models):
    text = command("init", "--namespace", models["larger-earlier"].namespace).stdout
    assert "maxReplicas: 20  # it has 1 now, and has had 10" in text


def cron(start, end, replicas="6", zone="Europe/Berlin"):
    return {"type": "cron", "metadata": {"start": start, "end": end, "timezone": zone, "desiredReplicas": replicas}}


def test_bounds_start_up_and_schedules_come_from_the_autoscaler(draft, cluster):
    install_crds(cluster, "scaledobjects")
    old = hpa("old", target="a")
    slowly = {"scaleUp": {"policies": [{"type": "Pods", "value": 2, "periodSeconds": 240}]}}
    old["spec"] |= {"minReplicas": 2, "maxReplicas": 10, "behavior": slowly}
    triggers = [cron("30 8 * * 1-5", "0 18 * * mon-fri"), cron("0 22 * * *", "0 2 * * *", "40", "UTC")]
    unusable = [cron("0 8 1 * *", "0 9 1 * *"), cron("0 8 * * *", "0 9 * * *", zone="Mars\nkind: x"), {"type": "cron"}]
    text = draft(
        *(deployment(name, args=["vllm", "serve", name]) for name in "abcd"),
        old,
        hpa("keda-hpa-b", target="b"),
        scaled_object("b", "b", triggers + unusable, minReplicaCount=3, maxReplicaCount=12, initialCooldownPeriod=300),
        scaled_object("c", "c", annotations={"paused": "true"}),
        scaled_object("d", "d", triggers, advanced={"scalingModifiers": {"formula": "day * 2"}}),
    )
    specs = {each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(text) if parse_policy(each)}
    fields = ("minReplicas", "maxReplicas", "startupTime")
    taken = {name: tuple(map(spec["components"]["aggregated"].get, fields)) for name, spec in specs.items()}
    assert taken == {"a": (2, 10, "240s"), "b": (3, 12, "300s"), "c": (1, 100, None), "d": (1, 100, None)}
    weekdays = {"days": ["Mon", "Tue", "Wed", "Thu", "Fri"], "start": "08:30", "end": "18:00"}
    assert specs["b"]["schedules"] == [
        weekdays | {"timeZone": "Europe/Berlin", "minReplicas": {"aggregated": 6}},
        {"start": "22:00", "end": "02:00", "timeZone": "UTC", "minReplicas": {"aggregated": 12}},
    ]
    assert "schedules" not in specs["d"]
    assert (text.count("since it is not a weekly time"), text.count("since a formula decides")) == (3, 2)


@pytest.mark.parametrize("seed", range(20))
def test_a_drafted_schedule_is_open_exactly_while_keda_s_cron_trigger_is_active(seed):
    random, names = Random(seed), ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"]
    start, end = ((random.randrange(24), random.sample(range(7), random.randint(1, 7))) for _ in range(2))
    opened = set()
    for window in weekly_windows(*(f"0 {hour} * * {','.join(map(str, days))}" for hour, days in (start, end))):
        first, last = (int(window[key][:2]) for key in ("start", "end"))
        days = [day for day in range(7) if names[day] in window.get("days", names)]
        opened |= {(24 * day + first + hour) % 168 for day in days for hour in range((last - first) % 24 or 24)}

    def next_of(trigger, now):
        return next(at for at in range(now + 1, now + 169) if at % 24 == trigger[0] and at // 24 % 7 in trigger[1])

    assert opened == {hour for hour in range(168) if next_of(end, hour) <= next_of(start, hour)}


def test_names_from_the_cluster_stay_text(draft):
    text = draft(deployment("123", args=["vllm", "serve", "a\x1b[2J\x85kind:"]))
    assert targets(text) == {"123": {"aggregated": "123"}}


def test_a_namespace_with_no_engine_says_what_is_there(command, cluster, namespace):
    assert "has no workload" in command("init", "--namespace", namespace).stderr
    cluster.apply(deployment("redis", gpus=0), namespace=namespace)
    result = command("init", "--namespace", namespace)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "(there are redis)" in result.stderr
