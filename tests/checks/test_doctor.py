"""`doctor` on real servers: a sound setup passes, and each fault is named with its fix."""

import json
import ssl
from contextlib import contextmanager

import pytest

from tests.stack import deployment, free_port, shared_data, wait_for
from tests.stack.faults import Fault, FaultProxy
from tests.stack.kubelet import Kubelet
from tests.stack.serving import AGGREGATED, Serving


@pytest.fixture(scope="module")
def models(cluster, prometheus):
    namespace = cluster.new_namespace()
    with (
        Kubelet(cluster, namespace, startup_s=0),
        Serving(cluster, prometheus, namespace, "llama", rate_per_s=5) as llama,
        Serving(cluster, prometheus, namespace, "quiet", "vllm", AGGREGATED) as quiet,
    ):
        llama.wait_until_scraped()
        quiet.wait_until_scraped()
        yield llama, quiet


@pytest.fixture
def llama(models):
    return models[0]


@pytest.fixture
def quiet(models):
    return models[1]


@contextmanager
def applied(cluster, namespace, resource):
    cluster.apply(resource, namespace=namespace)
    try:
        yield
    finally:
        cluster.kubectl("delete", resource["kind"], resource["metadata"]["name"], "--namespace", namespace)


def retargeted(policy, name):
    policy["spec"]["components"]["decode"]["scaleTargetRef"]["name"] = name
    return policy


def test_a_sound_setup_passes_and_shows_each_signal(doctor, llama, prometheus):
    checks = doctor(llama.policy())
    assert checks.failures == {}
    assert "dynamo" in checks["frontend engine"]["detail"]
    assert "counts tokens" in checks["ITL buckets"]["detail"]
    signals = [check for check in checks.values() if check["value"] is not None]
    assert {"frontend arrivals", "frontend ttft", "frontend itl", "decode running"} <= {
        each["name"] for each in signals
    }
    assert all(each["series"] >= 1 and each["age_s"] < 60 and each["query"] for each in signals)
    assert all(prometheus.query(each["query"].splitlines()[0]) for each in signals)
    assert 500 < checks["frontend inputTokens"]["value"] < 2000


def test_an_idle_model_is_not_a_failure(doctor, quiet):
    checks = doctor(quiet.policy())
    assert checks.failures == {}
    assert checks["TTFT objective"]["status"] == "skip"


def test_it_only_reads(doctor, llama, cluster):
    with FaultProxy(cluster.url, upstream_tls=ssl.create_default_context(cafile=cluster.ca)) as proxy:
        assert doctor(llama.policy(), kubeconfig=cluster.write_kubeconfig(server=proxy.url)).failures == {}
        posted = {request.path.partition("?")[0] for request in proxy.requests if request.method != "GET"}
    assert posted == {"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"}


def test_a_wrong_selector_is_one_failure_with_the_values_that_exist(doctor, llama):
    policy = llama.policy()
    policy["spec"]["components"]["decode"]["selector"] = {"dynamo_component": "worker"}
    (detail,) = doctor(policy).failures.values()
    assert '"prefill"' in detail
    assert 'try selector: {dynamo_component: "backend"}' in detail


def test_a_misspelt_query_is_named_with_the_nearest_metric(doctor, llama):
    checks = doctor(llama.policy(queries={"arrivals": "sum(rate(dynamo_frontend_request_started_total[1m]))"}))
    assert any("dynamo_frontend_requests_started_total" in detail for detail in checks.failures.values())


def test_a_missing_target_fails(doctor, llama):
    assert doctor(retargeted(llama.policy(), "llama-decod"))["decode workload"]["reason"] == "TargetNotFound"


def test_missing_permissions_are_listed(doctor, llama, cluster):
    checks = doctor(llama.policy(), kubeconfig=cluster.service_account_kubeconfig(llama.namespace, "nobody"))
    assert f"patch deployments/scale.apps in {llama.namespace}" in checks.failures["permissions"]


def test_a_competing_autoscaler_fails_except_in_a_dry_run(doctor, llama, cluster):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "llama-decode"}
    hpa = {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "old-scaler"},
        "spec": {"scaleTargetRef": target, "maxReplicas": 4},
    }
    with applied(cluster, llama.namespace, hpa):
        assert "old-scaler" in doctor(llama.policy()).failures["decode other writers"]
        assert doctor(llama.policy(mode="DryRun"))["decode other writers"]["status"] == "warn"


def test_an_unreadable_gpu_count_fails_only_under_a_budget(doctor, llama, cluster):
    with applied(cluster, llama.namespace, deployment("claims-gpus", replicas=0, gpus=0)):
        statuses = [
            doctor(retargeted(llama.policy(**options), "claims-gpus"))["decode GPU count"]["status"]
            for options in (
                {},
                {"gpuBudget": {"max": 8}},
                {"gpuBudget": {"max": 8}, "component": {"gpusPerReplica": 2}},
            )
        ]
    assert statuses == ["warn", "fail", "ok"]


def test_a_grace_period_shorter_than_requests_is_a_warning(doctor, llama, cluster):
    assert doctor(llama.policy())["decode grace period"]["status"] == "ok"
    hasty = deployment("hasty", replicas=0)
    hasty["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
    policy = retargeted(llama.policy(), "hasty")
    policy["spec"]["components"]["decode"]["selector"] = {"dynamo_component": "backend"}
    with applied(cluster, llama.namespace, hasty):
        check = doctor(policy)["decode grace period"]
    assert check["status"] == "warn"
    assert "terminationGracePeriodSeconds on hasty" in check["fix"]


@pytest.mark.parametrize(("grace", "status"), [("0.1", "warn"), ("25", "ok")])
def test_a_dynamo_worker_that_aborts_its_streams_early_is_a_warning(doctor, llama, cluster, grace, status):
    worker = deployment(name := f"worker-{status}", args=["python3 -m dynamo.vllm --model llama"])
    variable = {"name": "DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS", "value": grace}
    worker["spec"]["template"]["spec"]["containers"][0]["env"] = [variable]
    policy = retargeted(llama.policy(), name)
    policy["spec"]["components"]["decode"]["selector"] = {"dynamo_component": "backend"}
    with applied(cluster, llama.namespace, worker):
        pods = f"/api/v1/namespaces/{llama.namespace}/pods?labelSelector=app={name}"
        wait_for(lambda: cluster.request("GET", pods).json()["items"], "its pod")
        check = doctor(policy, hiccups=())["decode grace period"]
    assert check["status"] == status
    assert check["detail"].startswith(f"{grace} s")
    assert (variable["name"] in (check["fix"] or "")) == (status == "warn")


def test_a_profile_is_read_from_beside_the_policy(doctor, llama, tmp_path):
    assert list(doctor(llama.policy(profile="h200")).failures) == ["profile"]
    (tmp_path / "h200").symlink_to(shared_data() / "gpu/h200-llama8b")
    assert doctor(llama.policy(profile="h200"))["profile"]["status"] == "ok"


def test_an_objective_between_distant_edges_is_a_warning_that_offers_them(doctor, llama):
    between, on_edge = (doctor(llama.policy(objective={"ttft": ttft, "itl": "1s"})) for ttft in ("700ms", "1s"))
    assert (between["TTFT buckets"]["status"], on_edge["TTFT buckets"]["status"]) == ("warn", "ok")
    assert "470ms or 1s" in between["TTFT buckets"]["fix"]


def test_an_objective_below_the_unloaded_latency_fails(doctor, llama):
    def unreachable():
        checks = doctor(llama.policy(objective={"ttft": "5ms", "itl": "1s"}))
        return [checks[name]["reason"] for name in checks.failures]

    assert set(wait_for(unreachable, "a moment with no queue")) == {"ObjectiveUnreachable"}


def test_scale_to_zero_needs_a_frontend(doctor, llama, quiet):
    assert list(doctor(quiet.policy(scaleToZero={})).failures) == ["scale to zero"]
    assert doctor(llama.policy(scaleToZero={})).failures == {}


def test_each_server_is_checked_though_the_other_is_down(doctor, llama, cluster, prometheus):
    with FaultProxy(prometheus.url) as proxy:
        proxy.fault = Fault.HTML
        checks = doctor(llama.policy(), url=proxy.url)
    assert (list(checks.failures), checks["decode workload"]["status"]) == (["Prometheus"], "ok")
    checks = doctor(llama.policy(), kubeconfig=cluster.write_kubeconfig(server=f"https://127.0.0.1:{free_port()}"))
    assert (list(checks.failures), checks["decode running"]["status"]) == (["Kubernetes"], "ok")


def test_the_list_shows_fixes_and_no_secret_or_control_character(command, llama, prometheus, tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text(json.dumps(llama.policy(component={"selector": {"model": "[red]\x1b[2J\n  OK"}})))
    result = command("doctor", "--policy", path, url=prometheus.url.replace("//", "//user:hunter2@"))
    assert result.exit_code == 1
    assert "Fix: Correct the selector" in result.output
    assert "[red]" in result.output
    assert [text for text in ("hunter2", "\x1b", '\n  OK"') if text in result.output] == []


def test_pods_scraped_twice_are_a_warning(doctor, quiet, prometheus):
    (target,) = [
        each
        for each in prometheus.request("GET", "/api/v1/targets").json()["data"]["activeTargets"]
        if each["labels"]["job"] == "quiet"
    ]
    labels = target["labels"] | {"job": "again", "__metrics_path__": f"/{target['labels']['pod']}"}
    prometheus.set_targets([(target["discoveredLabels"]["__address__"], labels)], group="again")
    check = wait_for(lambda: doctor(quiet.policy()).get("aggregated duplicates"), "the second job to scrape")
    assert check["status"] == "warn"
    assert "job" in check["detail"]
