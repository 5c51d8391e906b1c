"""`doctor` on real servers: a sound setup passes, and each fault is named with its fix."""

import json
from contextlib import contextmanager

import pytest
import yaml

from tests.kube.objects import (
    LEAST_PERMISSIONS,
    POLICY_CRD,
    api_proxy,
    custom,
    grant,
    hpa,
    limit_pods,
    open_crd,
    policy_for,
    published_example,
)
from tests.stack import deployment, free_port, wait_for
from tests.stack.faults import Fault, FaultProxy


@pytest.fixture
def llama(models):
    return models["dynamo"]


@pytest.fixture
def quiet(models):
    return models["vllm-idle"]


@contextmanager
def applied(cluster, namespace, resource):
    cluster.apply(resource, namespace=namespace)
    try:
        yield
    finally:
        plural = "slapolicies" if resource["kind"] == "SLAPolicy" else f"{resource['kind'].lower()}s"
        path = f"/apis/{resource['apiVersion']}/namespaces/{namespace}/{plural}/{resource['metadata']['name']}"
        cluster.request("DELETE", path).raise_for_status()


def retargeted(policy, name):
    policy["spec"]["components"]["decode"]["scaleTargetRef"]["name"] = name
    return policy


def test_a_sound_setup_passes_and_shows_each_signal(doctor, llama, backfilled, scraped_until_s):
    checks = doctor(llama.policy(), history=True)
    assert checks.failures == {}
    assert "dynamo" in checks["frontend engine"]["detail"]
    assert "counts tokens" in checks["ITL buckets"]["detail"]
    signals = [check for check in checks.values() if check["value"] is not None]
    assert {"frontend arrivals", "frontend ttft", "frontend itl", "decode running"} <= {
        each["name"] for each in signals
    }
    assert all(each["series"] >= 1 and each["age_s"] < 60 and each["query"] for each in signals)
    assert all(backfilled.query(each["query"].splitlines()[0], scraped_until_s) for each in signals)
    assert 500 < checks["frontend inputTokens"]["value"] < 2000


def test_an_idle_model_is_not_a_failure(doctor, quiet):
    checks = doctor(quiet.policy(), history=True)
    assert checks.failures == {}
    assert checks["TTFT objective"]["status"] == "skip"


def test_it_only_reads(doctor, llama, cluster):
    with api_proxy(cluster) as proxy:
        assert doctor(llama.policy(), kubeconfig=proxy.kubeconfig).failures == {}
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


def test_the_flag_that_turns_metrics_on_is_named(doctor, models):
    failures = doctor(models["metrics-off"].policy(engine="sglang")).failures
    assert failures["aggregated engine"].endswith("SGLang needs --enable-metrics")


def test_pods_that_are_scraped_and_show_no_engine_fail(doctor, models):
    check = doctor(models["stats-off"].policy())["aggregated engine"]
    assert (check["status"], check["reason"]) == ("fail", "SignalMissing")
    assert "--disable-log-stats" in check["detail"]


def test_a_matcher_that_hides_the_series_is_named(doctor, llama, policy_file):
    checks = doctor(args=["--policy", policy_file(llama.policy()), "--prometheus-matcher", "cluster=prd"])
    assert checks["decode engine"]["reason"] == "NoSeries"
    assert checks["matcher"]["detail"] == 'only series with cluster="prd" are read'


def test_a_missing_target_fails(doctor, llama):
    assert doctor(retargeted(llama.policy(), "llama-decod"))["decode workload"]["reason"] == "TargetNotFound"


def test_missing_permissions_are_listed(doctor, llama, cluster):
    checks = doctor(llama.policy(), kubeconfig=cluster.service_account_kubeconfig(llama.namespace, "nobody"))
    assert f"patch deployments/scale.apps in {llama.namespace}" in checks.failures["permissions"]


def test_the_lease_the_policys_status_and_reading_a_scale_are_checked(doctor, cluster, namespace, policy_file):
    paths = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}
    cluster.apply(open_crd("flocks.test", "v1", "Flock", "flocks", subresources={"scale": paths}))
    cluster.apply(custom("flocks.test/v1", "Flock", "llama", size=1), namespace=namespace)
    path = policy_file(policy_for(namespace, kind="Flock", apiVersion="flocks.test/v1"))

    def examined(**more):
        kubeconfig = grant(cluster, namespace, LEAST_PERMISSIONS | {"flocks": "list watch"} | more)
        return doctor(args=["--policy", path, "--lease", f"{namespace}/planner"], kubeconfig=kubeconfig)

    failures = examined(leases="get create", **{"flocks/scale": "patch"}).failures
    assert failures["Lease"] == f"may not update leases.coordination.k8s.io in {namespace}"
    assert failures["permissions"].startswith("may not get flocks/scale")
    checks = examined(leases="get create update", **{"flocks/scale": "get patch"})
    assert (checks["Lease"]["status"], checks["permissions"]["status"]) == ("ok", "warn")
    assert "patch slapolicies/status" in checks["permissions"]["detail"]


def test_a_quota_that_refuses_every_pod_is_a_failure_that_names_it(doctor, cluster, namespace):
    limit_pods(cluster, namespace, 0)
    cluster.apply(deployment("llama"), namespace=namespace)
    cluster.kubectl("wait", "deployment/llama", "--for=condition=ReplicaFailure", "--namespace", namespace)
    check = doctor(policy_for(namespace))["aggregated workload"]
    assert (check["status"], check["reason"]) == ("fail", "PodsRefused")
    assert "exceeded quota: gpus" in check["detail"]


def test_a_competing_autoscaler_fails_except_in_a_dry_run(doctor, llama, cluster):
    with applied(cluster, llama.namespace, hpa("old-scaler", target="llama-decode")):
        assert "old-scaler" in doctor(llama.policy()).failures["decode other writers"]
        beside = doctor(llama.policy(mode="DryRun"))["decode other writers"]
    assert (beside["status"], beside["fix"]) == ("ok", None)
    assert "old-scaler" in beside["detail"]


def test_publishing_fails_until_an_autoscaler_reads_the_count(doctor, quiet, cluster):
    consumer = published_example("hpa")
    consumer["spec"]["scaleTargetRef"]["name"] = "llama-aggregated"
    assert list(doctor(quiet.policy(mode="Publish")).failures) == ["aggregated consumer"]
    with applied(cluster, quiet.namespace, consumer):
        assert doctor(quiet.policy(mode="Publish")).failures == {}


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
        check = doctor(policy)["decode grace period"]
    assert check["status"] == status
    assert check["detail"].startswith("100 ms" if status == "warn" else "25 s")
    assert (variable["name"] in (check["fix"] or "")) == (status == "warn")


@pytest.mark.parametrize(("flags", "status"), [("", "warn"), ("--shutdown-timeout 25", "ok")])
def test_a_vllm_that_aborts_its_streams_at_sigterm_is_a_warning(doctor, llama, cluster, flags, status):
    policy = retargeted(llama.policy(), name := f"vllm-{status}")
    policy["spec"]["components"]["decode"]["selector"] = {"dynamo_component": "backend"}
    with applied(cluster, llama.namespace, deployment(name, replicas=0, args=[f"vllm serve llama {flags}"])):
        check = doctor(policy)["decode grace period"]
    assert (check["status"], check["reason"]) == (status, "StreamsCut" if status == "warn" else None)
    assert ("--shutdown-timeout" in (check["fix"] or "")) == (status == "warn")


def test_a_profile_is_read_from_beside_the_policy(doctor, llama, tmp_path):
    assert list(doctor(llama.policy(profile="h200")).failures) == ["profile"]
    (folder := tmp_path / "h200").mkdir()
    (folder / "prefill_raw_data.json").write_text(json.dumps({"prefill_isl": [100, 1000], "prefill_ttft": [20, 60]}))
    decode = {"x_kv_usage": [0.1, 0.5], "y_context_length": [1000, 1000], "z_itl": [10, 20], "max_kv_tokens": 100_000}
    (folder / "decode_raw_data.json").write_text(json.dumps(decode))
    assert doctor(llama.policy(profile="h200"))["profile"]["status"] == "ok"


def test_an_objective_between_distant_edges_is_a_warning_that_offers_them(doctor, llama):
    between, on_edge = (doctor(llama.policy(objective={"ttft": ttft, "itl": "1s"})) for ttft in ("700ms", "1s"))
    assert (between["TTFT buckets"]["status"], on_edge["TTFT buckets"]["status"]) == ("warn", "ok")
    assert "470ms or 1s" in between["TTFT buckets"]["fix"]


def test_an_objective_below_the_unloaded_latency_fails(doctor, llama):
    checks = doctor(llama.policy(objective={"ttft": "5ms", "itl": "1s"}), history=True)
    assert {checks[name]["reason"] for name in checks.failures} == {"ObjectiveUnreachable"}


@pytest.mark.parametrize(
    "limit", [{"ttft": "500ms"}, {"itl": "25ms"}, {"e2e": "5s"}], ids=lambda limit: next(iter(limit))
)
def test_only_the_limits_that_are_given_are_checked(doctor, models, limit):
    checks, (name,) = doctor(models["vllm"].policy(objective=limit), history=True), limit
    assert checks.failures == {}
    assert [each for each in checks if each.endswith(" objective")] == [f"{name.upper()} objective"]
    assert "is a bucket edge" in checks[f"{name.upper()} buckets"]["detail"]
    assert checks[f"aggregated {name}"]["value"] > 0


def with_variants(model, **prices):
    variants = [
        {"name": name, "scaleTargetRef": {"name": f"llama-{name}"}, "minReplicas": 0, "maxReplicas": 8}
        | {"costPerHour": price}
        for name, price in prices.items()
    ]
    return model.policy(components={"aggregated": {"variants": variants}})


def test_each_variant_is_checked_and_one_at_zero_is_no_failure(doctor, models, cluster):
    mixed = models["mixed"]
    with applied(cluster, mixed.namespace, deployment("llama-spare", replicas=0)):
        checks = doctor(with_variants(mixed, spare=None, fast=4, slow=1), history=True)
    assert checks.failures == {}
    assert [checks[f"aggregated/{name} engine"]["status"] for name in ("spare", "fast", "slow")] == ["skip", "ok", "ok"]
    assert checks["aggregated/spare capacity"]["status"] == "skip"
    assert checks["prices"]["detail"].startswith("aggregated/spare: with no costPerHour")
    assert checks["aggregated/fast arrivals"]["value"] > 0


def test_round_robin_over_a_fast_and_a_slow_variant_is_a_warning(doctor, models):
    checks = doctor(with_variants(models["mixed"], fast=4, slow=1), history=True)
    assert (checks["routing"]["status"], checks["routing"]["reason"]) == ("warn", "RoutingWastesMix")
    assert "of requests" in checks["aggregated/fast capacity"]["detail"]


def test_scale_to_zero_needs_a_frontend(doctor, llama, quiet):
    assert list(doctor(quiet.policy(scaleToZero={})).failures) == ["scale to zero"]
    assert doctor(llama.policy(scaleToZero={})).failures == {}


def test_a_date_in_the_past_names_its_field(doctor, llama):
    checks = doctor(llama.policy(schedules=[{"date": "2001-02-03", "expect": "3x"}]))
    assert list(checks.failures) == ["schedules"]
    assert "spec.schedules[0].date" in checks["schedules"]["detail"]


def test_each_server_is_checked_though_the_other_is_down(doctor, llama, cluster, backfilled):
    with FaultProxy(backfilled.url) as proxy:
        proxy.fault = Fault.HTML
        checks = doctor(llama.policy(), url=proxy.url)
    assert (list(checks.failures), checks["decode workload"]["status"]) == (["Prometheus"], "ok")
    checks = doctor(llama.policy(), kubeconfig=cluster.write_kubeconfig(server=f"https://127.0.0.1:{free_port()}"))
    assert (list(checks.failures), checks["decode running"]["status"]) == (["Kubernetes"], "ok")


def test_the_list_shows_fixes_and_no_secret_or_control_character(command, llama, backfilled, policy_file):
    path = policy_file(llama.policy(component={"selector": {"model": "[red]\x1b[2J\n  OK"}}))
    result = command("doctor", "--policy", path, url=backfilled.url.replace("//", "//user:hunter2@"))
    assert result.exit_code == 1
    assert "Fix: Correct the selector" in result.output
    assert "[red]" in result.output
    assert [text for text in ("hunter2", "\x1b", '\n  OK"') if text in result.output] == []


def test_pods_scraped_twice_are_a_warning(doctor, models):
    check = doctor(models["scraped-twice"].policy())["aggregated duplicates"]
    assert check["status"] == "warn"
    assert "job" in check["detail"]


def test_promql_is_shown_only_for_a_failure_or_on_request(command, llama, policy_file):
    def queries(policy, *flags):
        lines = command("doctor", "--policy", policy_file(policy), *flags).stdout.splitlines()
        return [line.strip() for line in lines if "Query: " in line]

    assert queries(llama.policy()) == []
    assert any("time_to_first_token" in query for query in queries(llama.policy(), "--show-queries"))
    assert queries(llama.policy(queries={"arrivals": "sum(rate(absent[1m]))"})) == ["Query: sum(rate(absent[1m]))"]


def test_an_applied_policy_is_checked_by_name_with_what_its_planner_reports(doctor, llama, cluster):
    def report(ready, reason):
        condition = {"type": "Ready", "status": ready, "reason": reason, "message": ""}
        condition["lastTransitionTime"] = "2025-01-01T00:00:00Z"
        path = f"/apis/sla-planner.dev/v1alpha1/namespaces/{llama.namespace}/slapolicies/llama/status"
        status = {"observedGeneration": 1, "conditions": [condition]}
        cluster.request("PATCH", path, json={"status": status}).raise_for_status()
        return doctor(args=["llama"], kubeconfig=cluster.write_kubeconfig(namespace=llama.namespace))["planner"]

    cluster.apply(yaml.safe_load(POLICY_CRD.read_text()))
    with applied(cluster, llama.namespace, llama.policy(profile="h200")):
        checks = doctor(args=["llama", "--namespace", llama.namespace])
        assert report("False", "NotConsumed")["status"] == "fail"
        denied, running = report("False", "PermissionDenied"), report("True", "Scale")
    assert checks.failures == {}
    assert [checks[name]["status"] for name in ("decode running", "profile", "planner")] == ["ok", "skip", "warn"]
    assert (denied["status"], running["status"]) == ("warn", "ok")
    assert "PermissionDenied" in denied["detail"]


def test_an_applied_policy_that_is_invalid_or_absent_is_named(doctor, command, llama, cluster):
    schedule = {"start": "08:00", "end": "09:00", "timeZone": "Europe/Berlim", "minReplicas": {"decode": 2}}
    cluster.apply(yaml.safe_load(POLICY_CRD.read_text()))
    with applied(cluster, llama.namespace, llama.policy(schedules=[schedule])):
        assert "Europe/Berlim" in doctor(args=["llama", "-n", llama.namespace]).failures["policy"]
        absent = command("doctor", "lama", "-n", llama.namespace)
    assert absent.exit_code == 1
    assert "has no SLAPolicy lama; it has llama" in absent.stderr


@pytest.mark.parametrize("args", [[], ["llama", "--policy", "policy.yaml"]])
def test_it_takes_either_a_name_or_a_file(command, args):
    result = command("doctor", *args)
    assert (result.exit_code, "NAME" in result.stderr, "--policy FILE" in result.stderr) == (2, True, True)
