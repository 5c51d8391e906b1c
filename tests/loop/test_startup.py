"""What `run` does when it starts with something wrong: one message with the fix, and no change."""

import json
import signal

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.loop import process
from tests.kube.objects import LEAST_PERMISSIONS, grant, policy_for, replicas_of
from tests.stack import deployment
from tests.stack.planner import Planner, write_policies


@pytest.fixture
def policy(cluster, namespace):
    """It raises the Deployment to two replicas, if it runs."""
    cluster.apply(deployment("llama"), namespace=namespace)
    policy = policy_for(namespace)
    policy["spec"]["components"]["aggregated"]["minReplicas"] = 2
    return policy


@pytest.fixture
def refusal(cluster, namespace, nowhere, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(process, "configure_logs", lambda _: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def refusal(kubeconfig, *args, policies=()):
        source = [f"--policy={write_policies(tmp_path, policies)}"] if policies else []
        options = [f"--kubeconfig={kubeconfig}", f"--prometheus-url={nowhere}", *source, *args]
        result = CliRunner().invoke(main, ["run", *options], catch_exceptions=False)
        assert replicas_of(cluster, namespace) == 1
        (message,) = [*caplog.messages, *result.output.splitlines()]
        return result.exit_code, message

    return refusal


def test_a_policy_that_names_an_unknown_pool_is_refused(cluster, policy, refusal):
    policy["spec"]["gpuBudget"] = {"pool": "h100"}
    code, message = refusal(cluster.kubeconfig, "--gpu-pool=a100=8", policies=[policy])
    assert code == 2
    assert 'no pool "h100" (it has a100)' in message


def test_a_target_that_does_not_exist_is_named_with_those_that_do(cluster, namespace, policy, refusal):
    code, message = refusal(cluster.kubeconfig, policies=[policy_for(namespace, name="lama")])
    assert code == 2
    assert "no Deployment lama" in message
    assert "nearest names are llama. Correct scaleTargetRef" in message


def test_an_unreachable_api_server_is_named(cluster, policy, refusal, nowhere):
    code, message = refusal(cluster.write_kubeconfig(server=nowhere), policies=[policy])
    assert code == 1
    assert f"{nowhere} cannot be reached: Connection refused. Check that the API server is up" in message


@pytest.mark.parametrize(
    ("permissions", "words"),
    [
        ({"pods": "list"}, 'cannot list resource "deployments"'),
        ({"deployments": "list", "pods": "list"}, "patch deployments/scale"),
    ],
)
def test_a_missing_permission_is_named(cluster, namespace, policy, refusal, permissions, words):
    code, message = refusal(grant(cluster, namespace, permissions), policies=[policy])
    assert code == 1
    assert words in message


def test_a_lease_that_can_never_be_held_is_an_error_and_not_a_standby(cluster, namespace, policy, refusal):
    code, message = refusal(grant(cluster, namespace, LEAST_PERMISSIONS), f"--lease={namespace}/a", policies=[policy])
    assert code == 1
    assert 'cannot get resource "leases"' in message


def test_policy_resources_that_cannot_be_listed_are_an_error(cluster, namespace, policy, refusal):
    code, message = refusal(grant(cluster, namespace, LEAST_PERMISSIONS))
    assert code == 1
    assert 'cannot list resource "slapolicies"' in message


def test_neither_a_bad_policy_nor_a_dead_prometheus_stops_a_policy_that_can_run(
    cluster, namespace, policy, nowhere, kubelet
):
    policies = [policy_for(namespace, "lost", name="gone"), policy]
    secret_url = nowhere.replace("//", "//me:hunter2@")
    with Planner(cluster.kubeconfig, secret_url, "--log-format=json", policies=policies, interval="200ms") as planner:
        planner.wait_for_fallback("PrometheusUnreachable", policy="llama")
        planner.wait_cycles(3)
        assert planner.get("/healthz").ok
        assert planner.get("/readyz").ok
        assert planner.stop() == 0
    warnings = [line for line in map(json.loads, planner.output().splitlines()) if "reason" in line]
    told = [(line["policy"].removeprefix(f"{namespace}/"), line["reason"]) for line in warnings]
    assert told.count(("llama", "PrometheusUnreachable")) == told.count(("lost", "TargetNotFound")) == 1
    assert "hunter2" not in planner.output()


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--interval=15", "unit"),
        ("--interval=0s", "between"),
        ("--listen=8080", "HOST:PORT"),
        ("--listen=127.0.0.1:99999", "no port"),
        ("--lease=planner", "NAMESPACE/NAME"),
        ("--namespace=", "namespace's name"),
        ("--gpu-pool=h100", "NAME=GPUS"),
        ("--gpu-pool=h100=8,h100=16", "named twice"),
    ],
)
def test_a_malformed_option_is_bad_usage(nowhere, option, words):
    result = CliRunner().invoke(main, ["run", f"--prometheus-url={nowhere}", option])
    assert result.exit_code == 2
    assert words in result.output
