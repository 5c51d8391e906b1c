"""A run with two variants: what `explain` and the status show of it, and that its record replays."""

import re
from types import SimpleNamespace

import pytest

from sla_planner.loop.left_behind import LeftBehind
from sla_planner.loop.publisher import status_of
from sla_planner.records.explain import explain, find_records
from sla_planner.records.files import Recorder
from sla_planner.records.replay import replay
from tests.records.planner_run import PlannerRun

PRICES = {"h100": 9.8, "a100": 2.9}
VARIANTS = [
    {"name": name, "scaleTargetRef": {"name": name}, "minReplicas": 2, "maxReplicas": 16, "costPerHour": price}
    for name, price in PRICES.items()
]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The file and its last record. It starts in mid-run, so a replay needs what each variant had learned."""
    path = tmp_path_factory.mktemp("variants") / "decisions.jsonl"
    run = PlannerRun(objective={"ttft": "1s", "itl": "70ms"}, components={"aggregated": {"variants": VARIANTS}})
    run.decide(cycles=20)
    return path, run.decide(Recorder(path), cycles=10)


def test_the_record_reads_back_whole_and_replays(recorded):
    path, record = recorded
    result = replay([path])
    assert find_records(path, None, record.decision.time_s)[0].decision == record.decision
    assert (result.notes, result.differences) == ([], [])
    assert set(result.policies["serving/llama"].replayed_mean_replicas) == {"aggregated/h100", "aggregated/a100"}


def test_explain_gives_each_variant_its_share_price_capacity_and_latency(recorded):
    _, record = recorded
    summary, _, *sections = explain(record).split("\n\n")
    assert re.search(r"Cost +[\d.]+ an hour, [\d.]+ for a million tokens", summary)
    for (name, price), section in zip(PRICES.items(), sections, strict=True):
        assert section.startswith(f"aggregated/{name} ")
        assert re.search(rf"gets [\d.]+% of the requests; one replica costs {price} an hour and can take \d", section)
        assert re.search(r"TTFT +mean \d", section)


def test_the_status_gives_the_cost_and_each_variants_share(recorded):
    _, record = recorded
    status = status_of(SimpleNamespace(generation=1, status={}), record, None, LeftBehind())
    cost = sum(PRICES[key.variant] * workload.desired for key, workload in record.snapshot.workloads.items())
    shares = [float(status["components"][f"aggregated/{name}"]["loadShare"].rstrip("%")) for name in PRICES]
    assert float(status["costPerHour"]) == pytest.approx(cost)
    assert sum(shares) == pytest.approx(100, abs=1)
