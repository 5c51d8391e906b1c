"""A real vLLM's counters, through a real Prometheus, against what its client saw.

`python -m bench.capture_vllm` made the dumps. Here each mix of requests repeats every 30 s, in a namespace of its name.
"""

import json

import pytest

from sla_planner.policy import Role, parse_policy
from sla_planner.telemetry.attribution.series import Pods, Subject
from sla_planner.telemetry.live import Telemetry
from sla_planner.telemetry.prometheus.connection import Connection
from tests.stack import ROOT, Prometheus
from tests.stack.serving import AGGREGATED, policy

FOLDER = ROOT / "tests/fixtures/vllm"
CLIENT = json.loads((FOLDER / "client.json").read_text())
MIX_S, SCRAPE_S = 30, 15
START_S, LENGTH_S = 1_700_000_000, 300
POD = "llama-aggregated-7d9f8b6c5d-x2k4q"

each_mix = pytest.mark.parametrize("mix", CLIENT)


def page(name):
    lines = (FOLDER / f"{name}.prom").read_text().splitlines()
    return {series: float(value) for series, value in (line.rsplit(" ", 1) for line in lines)}


def scrapes(mix):
    before, target = page(CLIENT[mix]["before"]), f'namespace="{mix}",pod="{POD}",job="vllm",instance="{mix}:8000"'
    for series, value in (page(mix) | {"up{}": 1}).items():
        name, labels = series.removesuffix("}").split("{", 1)
        growth = value - before.get(series, 0) if name.endswith(("_total", "_bucket", "_sum", "_count")) else 0
        for at_s in range(0, LENGTH_S + 1, SCRAPE_S):
            yield f"{name}{{{target}{labels and ','}{labels}}} {value + growth * at_s / MIX_S} {START_S + at_s}\n"


@pytest.fixture(scope="module")
def prometheus():
    with Prometheus(history="".join(line for mix in CLIENT for line in scrapes(mix))) as prometheus:
        yield prometheus


@pytest.fixture
def subject(mix):
    document = policy(mix, roles=AGGREGATED, objective=CLIENT[mix]["objective"])
    return Subject(parse_policy(document), {Role.AGGREGATED: Pods(frozenset([POD]))})


@pytest.fixture
def readings(prometheus, subject):
    (observation,) = Telemetry(Connection(prometheus.url, timeout_s=60)).read([subject], START_S + LENGTH_S + 1)
    return observation.readings


@each_mix
def test_every_request_is_counted_by_how_it_ended(readings, mix):
    traffic, client = readings.traffic, CLIENT[mix]
    rates = {
        "sent": traffic.arrivals_per_s,
        "completed": traffic.completions_per_s,
        "refused": traffic.refused_per_s,
        "aborted": traffic.aborted_per_s,
        "one_token": traffic.one_token_per_s,
    }
    assert rates == {name: pytest.approx(client[name] / MIX_S, rel=0.005, abs=1e-6) for name in rates}
    assert readings.doubts == ()


@each_mix
def test_the_latencies_are_the_clients(readings, mix):
    traffic, client = readings.traffic, CLIENT[mix]
    assert traffic.itl_s.mean == pytest.approx(client["mean_itl_s"], rel=0.02)
    assert sum(traffic.itl_s.rates) == pytest.approx((client["completed"] - client["one_token"]) / MIX_S, rel=0.005)
    assert traffic.ttft_s.mean == pytest.approx(client["mean_ttft_s"], abs=0.03)  # the client's includes HTTP
    assert sum(traffic.ttft_s.rates) == pytest.approx((client["sent"] - client["refused"]) / MIX_S, rel=0.005)
