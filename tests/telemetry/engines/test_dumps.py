"""The pages of a real Dynamo frontend and its workers, scraped by each server."""

import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sla_planner.planning import NO_REQUESTS
from sla_planner.policy import Role
from sla_planner.telemetry.live import Telemetry
from sla_planner.telemetry.prometheus.connection import Connection
from tests.stack import Prometheus, wait_for
from tests.telemetry.scenes import Scene, Stage, about, pod, subject

pytestmark = pytest.mark.public_data
APART = subject(prefill=["p-1"], decode=["d-1"])
PAGES = {
    ("serving", "front-1"): "disagg_frontend_during",
    ("serving", "p-1"): "disagg_prefill_during",
    ("serving", "d-1"): "disagg_decode_during",
    ("alone", "a-1"): "aggregated_worker_during",
    ("asleep", "front-1"): "disagg_frontend_before",
}


class _Pages(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        return "text/plain; version=0.0.4"

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def pages(shared_data):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Pages, directory=shared_data / "metrics")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def steady(path, every_s):
    """The page as it would be if its traffic came again in each `every_s`."""
    page = {}
    for family in text_string_to_metric_families(path.read_text()):
        for name, labels, value, *_ in family.samples:
            series = name + "{" + ",".join(f'{label}="{text}"' for label, text in labels.items()) + "}"
            page[series] = value if family.type == "gauge" else lambda time_s, step=value: step * (1 + time_s / every_s)
    return page


@pytest.fixture(scope="module")
def server(module_flavor, pages, shared_data):
    """Scrapes the pages as they are, and has a past in which their counters moved."""
    targets = [
        pod(name, steady(shared_data / f"metrics/dynamo_{page}.prom", 10), namespace)
        for (namespace, name), page in PAGES.items()
    ]
    scene = Scene(*targets, length_s=90)
    flags = ["-search.latencyOffset=1s", "-search.disableCache"] if module_flavor == "victoriametrics" else []
    prometheus = Prometheus(module_flavor, history="".join(scene.lines()), flags=flags)
    prometheus.set_targets(
        (pages, {"namespace": namespace, "pod": name, "__metrics_path__": f"/dynamo_{page}.prom"})
        for (namespace, name), page in PAGES.items()
    )
    with prometheus:
        yield Stage(prometheus.url, scene)


def test_the_frontend_s_traffic_is_read(server):
    readings = server.read(APART)
    traffic = readings.traffic
    assert (traffic.arrivals_per_s, traffic.completions_per_s) == about((8.2, 4.3))
    assert (traffic.input_tokens.mean, traffic.output_tokens.mean, traffic.cached_share) == about((2030, 100, 0))
    assert (traffic.ttft_s.mean, traffic.itl_s.mean) == about((49.38 / 60, 0.3116 / 43))
    assert dict(zip(traffic.ttft_s.edges, traffic.ttft_s.rates, strict=False))[2.2] == about(2.1)
    assert not traffic.itl_s.per_token
    assert readings.engines[Role.DECODE].tokens_per_s == about(515.7)
    assert readings.doubts == readings.notes == ()


def test_a_lone_worker_s_traffic_is_read(server):
    traffic = server.read(subject(namespace="alone", aggregated=["a-1"])).traffic
    assert (traffic.arrivals_per_s, traffic.completions_per_s) == about((8.2, 1.8))
    assert (traffic.ttft_s.mean, traffic.itl_s.mean) == about((43.348 / 59, 50.586 / 1972))


def test_the_pages_are_read_as_they_are_scraped(server):
    telemetry = Telemetry(Connection(server.url, timeout_s=60), interval_s=1)
    subjects = [APART, subject(namespace="alone", aggregated=["a-1"]), subject(namespace="asleep", aggregated=[])]

    def sound_readings():
        found = list(telemetry.read(subjects, time.time()))
        return all(one.readings.traffic.arrivals_per_s == 0 and not one.readings.doubts for one in found) and found

    apart, alone, asleep = wait_for(sound_readings, "readings that raise no doubt", timeout_s=120)
    prefill, decode = apart.readings.engines.values()
    assert (prefill.running, prefill.waiting, decode.running, decode.waiting) == (1, 18, 20, 0)
    assert (decode.kv_usage, decode.kv_capacity_tokens, decode.batch_limit) == (about(0.0403), 16384 * 64, 256)
    assert (apart.in_flight, apart.readings.traffic.gateway_queue) == ({"p-1": 19, "d-1": 20}, 3)
    engine = alone.readings.engines[Role.AGGREGATED]
    assert (engine.running, engine.waiting, alone.readings.traffic.counted_at_frontend) == (42, 22, False)
    assert (asleep.readings.traffic.counted_at_frontend, asleep.readings.traffic.ttft_s) == (True, NO_REQUESTS)
