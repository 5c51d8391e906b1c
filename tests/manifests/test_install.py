"""The whole install: the chart, two planners with its arguments and its token, Prometheus and Alertmanager.

The engines are simulated, and the planners run as processes beside the Pods that would hold them.
"""

import json
import math
import re
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from string import Template

import pytest
import yaml

from tests.stack import ROOT, Alertmanager, Cluster, Prometheus, run, wait_for
from tests.stack.kubelet import Kubelet
from tests.stack.planner import ForkedPlanner
from tests.stack.serving import Serving

PATIENCE_S = 120


@pytest.fixture(scope="module")
def cluster():
    """One of its own: the chart must bring the CRD, and the planners follow every namespace."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.alerts += json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.alerts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def prometheus(webhook, tmp_path_factory):
    """With the committed rules and routes. Only their waits and the receivers' addresses are changed."""
    routes = re.sub(r"(group_wait|group_interval): \w+", r"\1: 1s", (ROOT / "alerts/alertmanager.yaml").read_text())
    routes = re.sub(r"http://[\w.-]+", f"http://127.0.0.1:{webhook.server_port}", routes)
    rules = tmp_path_factory.mktemp("rules") / "rules.yaml"
    rules.write_text(re.sub(r"for: \d+[mh]\n", "for: 3s\n", (ROOT / "alerts/rules.yaml").read_text()))
    with Alertmanager(yaml.safe_load(routes)) as alertmanager:
        alerting = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]}
        with Prometheus(config={"rule_files": [rules], "alerting": alerting}) as prometheus:
            yield prometheus


@pytest.fixture
def planners(cluster, prometheus):
    cluster.apply(ROOT / "manifests/namespace.yaml")
    values = [f"--set={value}" for value in (f"prometheus.url={prometheus.url}", "interval=1s", "gpuPools.h100=12")]
    values.append('--set-json=allowPools={"*": ["h100"]}')
    with Kubelet(cluster, "sla-planner", startup_s=0):
        where = (f"--kubeconfig={cluster.kubeconfig}", "--namespace=sla-planner")
        run("helm", "install", "sla-planner", ROOT / "manifests/chart", *where, *values, "--wait")
    with ExitStack() as stack:
        planners = []
        for pod in cluster.get("pods", namespace="sla-planner")["items"]:
            kubeconfig = cluster.service_account_kubeconfig("sla-planner", pod["spec"]["serviceAccountName"])
            command, *arguments = pod["spec"]["containers"][0]["args"]
            assert command == "run"
            # Planner puts a loopback address in place of the chart's --listen.
            planners.append(stack.enter_context(ForkedPlanner(kubeconfig, prometheus.url, *arguments)))
        for planner in planners:
            planner.wait_cycles(1)
        prometheus.set_targets([(f"127.0.0.1:{each.port}", {"job": "sla-planner"}) for each in planners], "planners")
        yield planners


@pytest.fixture
def serving(cluster, prometheus, namespace):
    """Started before the planners, so that its first scrapes are taken while they start."""
    with Kubelet(cluster, namespace), Serving(cluster, prometheus, namespace, rate_per_s=4) as serving:
        yield serving


def status(cluster, namespace):
    path = f"/apis/sla-planner.dev/v1alpha1/namespaces/{namespace}/slapolicies/llama"
    return cluster.request("GET", path).json().get("status", {})


def wait_until_trusted(cluster, namespace):
    wait_for(lambda: status(cluster, namespace).get("fallback") == "None", "the fallback to clear", PATIENCE_S)


def test_a_policy_from_its_first_mistake_to_its_deletion(cluster, prometheus, webhook, serving, planners):
    """One policy goes through every step, because each new one would first have to learn its model."""
    serving.wait_until_scraped()
    start_s, namespace = time.time(), serving.namespace
    check_a_selector_mismatch_reaches_the_webhook_and_resolves(cluster, webhook, serving)
    check_the_probes_pass_and_one_planner_leads(cluster, planners)
    check_load_gives_scaling_status_and_events(cluster, serving)
    check_the_maximum_and_another_autoscaler_raise_alerts(cluster, prometheus, serving)
    check_a_dry_run_beside_that_autoscaler_gives_a_verdict(cluster, prometheus, serving.namespace)
    check_every_dashboard_query_has_a_result_and_every_rule_evaluates(prometheus, namespace, start_s)

    cluster.kubectl("delete", "slapolicy", "llama", "-n", namespace)
    wait_for(lambda: not prometheus.query(f'{{policy_namespace="{namespace}", job="sla-planner"}}'), "its series to go")
    assert not [planner.output() for planner in planners if re.search("PermissionDenied|forbidden", planner.output())]


def check_a_selector_mismatch_reaches_the_webhook_and_resolves(cluster, webhook, serving):
    def notified(state):
        subject = {"alertname": "SLAPlannerFallbackHeld", "policy_namespace": serving.namespace, "policy": "llama"}
        return [
            each for each in webhook.alerts if subject.items() <= each["labels"].items() and each["status"] == state
        ]

    policy = serving.policy({"maxReplicas": 2}, gpuBudget={"pool": "h100"})
    policy["spec"]["components"]["decode"]["selector"] = {"dynamo_component": "worker"}
    cluster.apply(policy)
    alert, *_ = wait_for(lambda: notified("firing"), "the alert", PATIENCE_S)
    assert alert["annotations"]["summary"] == f"{serving.namespace}/llama is in fallback."
    assert "(SelectorMatchesNothing)" in alert["annotations"]["description"]
    assert not notified("resolved")

    del policy["spec"]["components"]["decode"]["selector"]
    cluster.apply(policy)
    wait_until_trusted(cluster, serving.namespace)
    wait_for(lambda: notified("resolved"), "the alert to resolve", PATIENCE_S)


def check_the_probes_pass_and_one_planner_leads(cluster, planners):
    (container,) = cluster.get("deployment", "sla-planner", "sla-planner")["spec"]["template"]["spec"]["containers"]
    paths = [container[probe]["httpGet"]["path"] for probe in ("startupProbe", "livenessProbe", "readinessProbe")]
    wait_for(lambda: all(planner.get(path).ok for planner in planners for path in paths), "the probes to pass")
    assert sorted(planner.gauge("leader") for planner in planners) == [0, 1]


def check_load_gives_scaling_status_and_events(cluster, serving):
    namespace = serving.namespace
    serving.rate_per_s = 30
    wait_for(lambda: min(serving.replicas()) > 1, "both components to grow", PATIENCE_S)
    wait_for(lambda: status(cluster, namespace)["components"]["decode"]["readyReplicas"] > 1, "the status to follow")
    assert status(cluster, namespace)["observedGeneration"] == 2
    assert "Ready" in [each["type"] for each in status(cluster, namespace)["conditions"] if each["status"] == "True"]
    assert re.search(r"500ms +25ms +95% +[\d.]+% +prefill \d/\d", cluster.kubectl("get", "sla", "-n", namespace).stdout)
    wait_for(lambda: "ScaledUp" in cluster.kubectl("describe", "sla", "-n", namespace).stdout, "an Event")


def check_the_maximum_and_another_autoscaler_raise_alerts(cluster, prometheus, serving):
    def wait_for_alert(name):
        query = f'ALERTS{{alertname="{name}", policy_namespace="{serving.namespace}"}}'
        wait_for(lambda: prometheus.query(query), name, PATIENCE_S)

    wait_for_alert("SLAPlannerAtMaximum")
    cluster.kubectl("autoscale", "deployment", "llama-decode", "--max=2", "-n", serving.namespace)
    wait_for_alert("SLAPlannerCompetingAutoscaler")


def check_a_dry_run_beside_that_autoscaler_gives_a_verdict(cluster, prometheus, namespace):
    cluster.kubectl("patch", "sla", "llama", "-n", namespace, "--type=merge", '--patch={"spec": {"mode": "DryRun"}}')
    wait_for(lambda: "estimatedAttainment" in status(cluster, namespace).get("dryRun", {}), "a verdict", PATIENCE_S)
    scraped = f'count_over_time(sla_planner_dry_run_start_timestamp_seconds{{policy_namespace="{namespace}"}}[1m]) > 3'
    wait_for(lambda: prometheus.query(scraped), "its gauges", PATIENCE_S)


def finite_samples(prometheus, query, start_s):
    """The (labels, value) pairs of each second since `start_s`."""
    form = {"query": query, "start": start_s, "end": time.time(), "step": 1}
    result = prometheus.request("POST", "/api/v1/query_range", data=form).json()["data"]["result"]
    samples = [(series["metric"], float(value)) for series in result for _, value in series["values"]]
    return [(labels, value) for labels, value in samples if math.isfinite(value)]


def check_every_dashboard_query_has_a_result_and_every_rule_evaluates(prometheus, namespace, start_s):
    variables = {"namespace": namespace, "policy": "llama", "gpu_price": "3600"}  # so the cost is in GPU-seconds
    variables |= {"__range": "1h", "__interval": "1s", "__interval_ms": "1000", "__rate_interval": "10s"}

    def samples(query):
        return finite_samples(prometheus, Template(query).substitute(variables), start_s)

    for name in ("fleet", "policy"):
        dashboard, shown = json.loads((ROOT / f"dashboards/{name}.json").read_text()), {}
        for panel in dashboard["panels"]:
            for target in panel.get("targets", ()):
                if re.search("sla_planner_(variant|batch|spare)_", target["expr"]):  # see tests/dashboards
                    continue
                found = samples(target["expr"])
                assert found, f"{panel['title']}: {target['expr']}"
                assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= set(found[0][0]), panel["title"]
                shown[panel["title"]] = [value for _, value in found]
        assert 2 < max(shown["GPUs"]) <= 4  # two planners are scraped, and count once
        assert shown["GPU cost"][-1] == pytest.approx(sum(shown["GPUs"]), rel=0.5)
        for variable in dashboard["templating"]["list"]:
            if choices := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
                assert variables[variable["name"]] in {labels[choices[2]] for labels, _ in samples(choices[1])}

    groups = prometheus.request("GET", "/api/v1/rules").json()["data"]["groups"]
    assert [rule["lastError"] for group in groups for rule in group["rules"] if "lastError" in rule] == []
    assert samples('sla_planner:miss_ratio:rate5m{policy_namespace="$namespace"}')
    assert not samples('ALERTS{alertname=~"SLAPlanner(ShardsOverlap|WritesFailing)", alertstate="firing"}')
