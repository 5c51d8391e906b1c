"""`review` on a real API server, and a real Prometheus that holds an hour of several models."""

import csv
import io
import json
import time
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from tests import stack
from tests.kube.objects import POLICY_CRD, policy_path
from tests.simulation.small import AGGREGATED, HARDWARE
from tests.stack.exposition import ExposedFleet
from tests.stack.kubelet import Kubelet, is_ready
from tests.stack.serving import policy

SCRAPE_S, REPLICAS = 60, 4
RATES = {"chat": 1, "applied": 1, "unused": 0, "1e3": None}  # requests a second; the last is not scraped
OBJECTIVE = {"ttft": "1s", "itl": "50ms"}


def ready_pods(cluster, namespace):
    kubelet = Kubelet(cluster, namespace, startup_s=0)

    def ready():
        kubelet.sync()
        pods = cluster.request("GET", f"/api/v1/namespaces/{namespace}/pods").json()["items"]
        return sum(map(is_ready, pods)) == REPLICAS * len(RATES) and [pod["metadata"]["name"] for pod in pods]

    return stack.wait_for(ready, "the pods")


def scrapes(namespace, name, pods, end_s):
    fleet = ExposedFleet("vllm", [AGGREGATED], HARDWARE, model=name)
    fleet.set_pods(AGGREGATED, [pod for pod in pods if pod.startswith(name)])
    for time_s in range(end_s - 3600, end_s + 1, SCRAPE_S):
        fleet.advance(SCRAPE_S, RATES[name])
        yield fleet.scrape(namespace, time_s)


@pytest.fixture(scope="module")
def home(cluster):
    return cluster.new_namespace()


@pytest.fixture(scope="module")
def review(cluster, home):
    """Each model has four replicas of two GPUs, and needs one. Only `applied` has a policy, with a minimum of two."""
    for name in RATES:
        cluster.apply(
            stack.deployment(f"{name}-aggregated", REPLICAS, gpus=2, args=["vllm", "serve", name]), namespace=home
        )
    cluster.apply(POLICY_CRD)
    cluster.apply(policy(home, "applied", [AGGREGATED], {"minReplicas": 2}, objective=OBJECTIVE, mode="DryRun"))
    pods, end_s = ready_pods(cluster, home), int(time.time()) // SCRAPE_S * SCRAPE_S
    pages = (page for name, rate in RATES.items() if rate is not None for page in scrapes(home, name, pods, end_s))
    with stack.Prometheus(history="".join(pages)) as prometheus:

        def review(*more, namespace=home, url=prometheus.url):
            until = f"{datetime.fromtimestamp(end_s, UTC):%Y-%m-%dT%H:%M}"
            options = ["--kubeconfig", cluster.kubeconfig, "--prometheus-url", url, "--since", "1h", "--until", until]
            return CliRunner().invoke(
                main, ["review", *map(str, (*options, "-n", namespace, *more))], catch_exceptions=False
            )

        yield review
    cluster.request("DELETE", policy_path(home, "applied"))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return tmp_path_factory.mktemp("review") / "review.html"


@pytest.fixture(scope="module")
def result(review, page):
    outcome = review("--json", "--gpu-price", 2, "--report", page)
    assert outcome.exit_code == 0, outcome.output
    assert "(1 of 4): Reading the history" in outcome.stderr
    return json.loads(outcome.stdout)


@pytest.fixture(scope="module")
def models(result):
    return {model["name"].removesuffix("-aggregated"): model for model in result["models"]}


def test_every_model_is_found_and_ranked_by_its_saving(result, models):
    assert [(name, model["policy"]) for name, model in models.items()] == [
        ("unused", "drafted"),
        ("chat", "drafted"),
        ("applied", "applied"),
        ("1e3", "drafted"),
    ]
    chat, totals = models["chat"], result["totals"]
    assert chat["actual"]["gpu_hours"] == pytest.approx(REPLICAS * 2, rel=0.05)
    assert chat["actual"]["cost_per_million_tokens"] == pytest.approx(2 * REPLICAS * 2 / (3600 * 1100 / 1e6), rel=0.1)
    assert chat["actual"]["spare_tokens_per_s"] > 3 * 1100  # one of its four replicas serves 1,100
    assert chat["planner"]["meets_objective"]
    assert chat["planner"]["gpu_hours"] < chat["actual"]["gpu_hours"] / 2
    assert (totals["models"], totals["judged"]) == (4, 3)
    assert totals["saved_cost"] == pytest.approx(totals["actual"]["cost"] - totals["planner"]["cost"], abs=0.02)


def test_what_stands_in_the_way_is_named(models):
    kinds = {name: [each["kind"] for each in model["obstacles"]] for name, model in models.items()}
    assert kinds == {
        "unused": ["Unused"],
        "chat": ["Oversized"],
        "applied": ["Oversized", "AtMinimum"],
        "1e3": ["NoMetrics"],
    }
    assert (models["1e3"]["actual"], models["1e3"]["planner"]) == (None, None)
    assert "NoSeries" in models["1e3"]["reason"]
    at_the_minimum = 2 * 2 * models["applied"]["duration_s"] / 3600
    assert models["applied"]["planner"]["gpu_hours_range"][0] >= at_the_minimum - 0.001


def test_the_page_has_the_total_first_and_then_each_model(result, page, home):
    text = page.read_text()
    places = [text.index(part) for part in ("<h1>The planner would have saved $", "<table>", f"<h2>{home}/chat")]
    assert places == sorted(places)


def test_a_file_replaces_the_applied_policy_and_csv_keeps_a_name_as_text(review, home, tmp_path):
    given = policy(home, "applied", [AGGREGATED], objective=OBJECTIVE | {"itl": "5ms"})
    (path := tmp_path / "policy.yaml").write_text(json.dumps(given))
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(review("--csv", "--policy", path).stdout))}
    assert list(rows)[-1] == "'1e3-aggregated"
    assert (rows["applied"]["policy"], rows["applied"]["actual_attainment"], len(rows)) == ("file", "0.0", 4)
    assert rows["applied"]["in_the_way"].startswith("No count of replicas meets the limits")


def test_nothing_to_review_is_one_message(review, namespace):
    empty, unreachable = review(namespace=namespace), review(url=f"http://127.0.0.1:{stack.free_port()}")
    assert [(outcome.exit_code, outcome.stdout) for outcome in (empty, unreachable)] == [(1, "")] * 2
    assert "runs a known engine" in empty.stderr
    assert "Prometheus" in unreachable.stderr
