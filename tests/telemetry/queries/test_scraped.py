"""What only real scrapes make: native histograms, and the stale markers that a failed scrape leaves."""

import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sla_planner.policy import Role
from sla_planner.telemetry.history import read_history
from sla_planner.telemetry.live import Telemetry
from sla_planner.telemetry.prometheus.connection import Connection
from tests.stack import Prometheus, wait_for
from tests.telemetry.scenes import about, subject, vllm

ONE = subject(aggregated=["a-1"])
FAILING_SCRAPE = 9
HISTOGRAM_ENDINGS = ("_bucket", "_sum", "_count")


class _Engine(BaseHTTPRequestHandler):
    """Each scrape shows one more second of traffic."""

    scrapes = 0

    def do_GET(self):
        _Engine.scrapes += 1
        lines, typed = [], set()
        for series, value in vllm().items():
            name = series.partition("{")[0]
            if name.endswith(HISTOGRAM_ENDINGS) and (family := name.rpartition("_")[0]) not in typed:
                typed.add(family)
                lines.append(f"# TYPE {family} histogram\n")
            lines.append(f"{series} {value(_Engine.scrapes) if callable(value) else value}\n")
        self.send_response(500 if _Engine.scrapes == FAILING_SCRAPE else 200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("".join(lines).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def scraped():
    """A Prometheus that stores only native histograms, and the time of its one failed scrape."""
    config = {"global": {"scrape_interval": "1s", "convert_classic_histograms_to_nhcb": True}}
    flags = ["--enable-feature=native-histograms", "--web.enable-remote-write-receiver"]
    prometheus = Prometheus("prometheus3", config=config, flags=flags)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Engine) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        prometheus.set_targets([(f"127.0.0.1:{server.server_port}", {"namespace": "serving", "pod": "a-1"})])
        with prometheus:
            wait_for(lambda: _Engine.scrapes > FAILING_SCRAPE + 1, "the scrapes", timeout_s=120)
            (up,) = prometheus.request("GET", "/api/v1/query?query=up[5m]").json()["data"]["result"]
            yield prometheus, next(time_s for time_s, value in up["values"] if value == "0")
        server.shutdown()


def test_native_histograms_are_read_live_and_in_the_past(scraped):
    prometheus, failed_s = scraped
    assert prometheus.query("vllm:time_to_first_token_seconds_bucket", time.time()) == []
    telemetry = Telemetry(Connection(prometheus.url, timeout_s=60), interval_s=5)
    (live,) = telemetry.read([ONE], failed_s - 0.5)
    (chunk,) = read_history(telemetry.client, [ONE], failed_s - 1.5, failed_s - 0.5, 1)
    for traffic in (live.readings.traffic, chunk.snapshots["serving/llama"][-1].readings.traffic):
        ttft = traffic.ttft_s
        assert (ttft.edges, ttft.rates, ttft.mean) == ((0.1, 0.25), about((0, 5, 0), rel=0.25), about(0.2))
        assert (traffic.itl_s.mean, traffic.input_tokens.mean, traffic.output_tokens.mean) == about((0.02, 1000, 100))


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def protobuf(*fields):
    """A message from pairs of a field's number and its value."""

    def encoded(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        if isinstance(value, float):
            return varint(number << 3 | 1) + struct.pack("<d", value)
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(encoded(*field) for field in fields)


def pushed(pod, bucket, end_s):
    """A minute of 4 requests a second, for remote write. Each TTFT lies in (2 ** (bucket - 1), 2 ** bucket] seconds."""

    def series(name, field, points):
        labels = (b"__name__", name), (b"namespace", b"pushed"), (b"pod", pod)
        named = [(1, protobuf((1, key), (2, value))) for key, value in labels]
        return protobuf((1, protobuf(*named, *((field, point) for point in points))))

    times_ms = {n: (end_s - 60 + n) * 1000 for n in range(0, 61, 15)}
    span = protobuf((1, bucket << 1 ^ bucket >> 31), (2, 1))  # signed numbers are zigzag-encoded, which doubles them
    counts = [
        protobuf((1, 4 * n), (3, 3.0 * n * 2**bucket), (11, span), (12, 8 * n), (15, at)) for n, at in times_ms.items()
    ]
    running = [protobuf((1, 8.0), (2, at)) for at in times_ms.values()]
    return series(b"vllm:num_requests_running", 2, running) + series(b"vllm:time_to_first_token_seconds", 4, counts)


def test_exponential_buckets_are_read_and_added_across_pods(scraped):
    prometheus, end_s = scraped[0], int(time.time()) - 5
    body = pushed(b"a-1", -2, end_s) + pushed(b"a-2", 1, end_s)
    snappy = varint(len(body)) + struct.pack("<BH", 61 << 2, len(body) - 1) + body  # one literal, uncompressed
    prometheus.request("POST", "/api/v1/write", data=snappy).raise_for_status()
    telemetry = Telemetry(Connection(prometheus.url, timeout_s=60))
    (live,) = telemetry.read([subject(namespace="pushed", aggregated=["a-1", "a-2"])], end_s + 1)
    ttft = live.readings.traffic.ttft_s
    assert (ttft.edges, ttft.rates) == ((0.125, 0.25, 1, 2), about((0, 4, 0, 4, 0)))
    assert ttft.mean == about((0.1875 + 1.5) / 2)


def test_series_that_a_failed_scrape_has_ended_are_still_read(scraped):
    prometheus, failed_s = scraped
    assert prometheus.query('vllm:num_requests_running{namespace="serving"}', failed_s + 0.1) == []
    telemetry = Telemetry(Connection(prometheus.url, timeout_s=60), interval_s=5)
    _, during = (next(telemetry.read([ONE], time_s)).readings for time_s in (failed_s - 0.5, failed_s + 0.1))
    assert (during.doubts, during.engines[Role.AGGREGATED].running) == ((), 8)
    assert (during.traffic.arrivals_per_s, during.traffic.ttft_s.mean) == (about(5, rel=0.5), about(0.2))
