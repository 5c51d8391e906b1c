"""The same counters give the same readings through a real Prometheus and through `ScrapeReader`."""

import dataclasses
from itertools import accumulate

import numpy as np
import pytest

from sla_planner.planning import Reason
from sla_planner.policy import Role
from sla_planner.telemetry.engines import Measure
from sla_planner.telemetry.readings.scrapes import BucketCounts, Scrape, ScrapeReader
from tests.telemetry.scenes import ITL_EDGES, TOKEN_EDGES, TTFT_EDGES, Scene, Stage, about, pod, reasons, subject

LENGTH_S = 240
POD = "llama-5c8d7f9b4-aaaaa"
OF_FRONTEND = {
    Measure.ARRIVALS: 'dynamo_frontend_requests_started_total{model="llama"}',
    Measure.COMPLETIONS: 'dynamo_frontend_requests_total{model="llama",status="success"}',
    Measure.REFUSED: 'dynamo_frontend_requests_total{model="llama",status="error",error_type="overload"}',
    Measure.TTFT: "dynamo_frontend_time_to_first_token_seconds",
    Measure.ROUTER_ITL: "dynamo_component_router_inter_token_latency_seconds",
    Measure.INPUT_TOKENS: "dynamo_frontend_input_sequence_tokens",
    Measure.OUTPUT_TOKENS: "dynamo_frontend_output_sequence_tokens",
}
OF_WORKER = {
    Measure.RUNNING: 'vllm:num_requests_running{model_name="llama"}',
    Measure.WAITING: 'vllm:num_requests_waiting{model_name="llama"}',
    Measure.KV_USAGE: 'vllm:kv_cache_usage_perc{model_name="llama"}',
    Measure.LIVE_TOKENS: 'vllm:generation_tokens_total{model_name="llama"}',
    Measure.CACHE_HITS: 'vllm:prefix_cache_hits_total{model_name="llama"}',
    Measure.CACHE_LOOKUPS: 'vllm:prefix_cache_queries_total{model_name="llama"}',
}


def bursty_scrapes():
    """What is exposed at each second. No two seconds are alike, so a window that is one sample off shows."""
    rng = np.random.default_rng(0)

    def total(most):
        return 10_000 + np.cumsum(rng.integers(0, most, LENGTH_S + 1) * rng.integers(0, 3, LENGTH_S + 1))

    def observed(edges):
        counts = np.array([total(5) for _ in range(len(edges) + 1)]).T
        return [BucketCounts(edges, row.tolist(), float(row @ (*edges, 2 * edges[-1]))) for row in counts]

    frontend = {Measure.ARRIVALS: total(30), Measure.COMPLETIONS: total(20), Measure.REFUSED: total(4)}
    frontend |= {Measure.TTFT: observed(TTFT_EDGES), Measure.ROUTER_ITL: observed(ITL_EDGES)}
    frontend |= {Measure.INPUT_TOKENS: observed(TOKEN_EDGES), Measure.OUTPUT_TOKENS: observed(TOKEN_EDGES)}
    worker = {measure: rng.integers(0, 50, LENGTH_S + 1) for measure in (Measure.RUNNING, Measure.WAITING)}
    worker |= {Measure.KV_USAGE: rng.random(LENGTH_S + 1), Measure.LIVE_TOKENS: total(900)}
    worker |= {Measure.CACHE_HITS: total(100), Measure.CACHE_LOOKUPS: total(900)}
    return [
        Scrape(t, {m: v[t] for m, v in frontend.items()}, {Role.AGGREGATED: {m: v[t] for m, v in worker.items()}})
        for t in range(LENGTH_S + 1)
    ]


SCRAPES = bursty_scrapes()


def as_page(names, pages, lost_s):
    series = {}
    for time_s, page in enumerate(pages):
        for measure, value in page.items():
            name, samples = names[measure], {names[measure]: value}
            if isinstance(value, BucketCounts):
                labels = 'router_id="1"' if measure is Measure.ROUTER_ITL else 'model="llama"'
                buckets = zip((*value.edges, "+Inf"), accumulate(value.counts), strict=True)
                samples = {f'{name}_bucket{{{labels},le="{le}"}}': count for le, count in buckets}
                samples |= {f"{name}_sum{{{labels}}}": value.sum, f"{name}_count{{{labels}}}": sum(value.counts)}
            for key, number in samples.items():
                series.setdefault(key, {})[time_s] = None if time_s == lost_s else number
    return {key: by_time.get for key, by_time in series.items()}


def scraped(every_s, lost_s=None):
    pages = {
        "front-1": as_page(OF_FRONTEND, [scrape.frontend for scrape in SCRAPES], lost_s),
        POD: as_page(OF_WORKER, [scrape.workloads[Role.AGGREGATED] for scrape in SCRAPES], lost_s),
    }
    targets = (pod(name, page, up=lambda time_s: int(time_s != lost_s)) for name, page in pages.items())
    return Scene(*targets, scrape_s=every_s, length_s=LENGTH_S), lost_s


def offline(scene, lost_s, at_s):
    reader = ScrapeReader(interval_s=15, scrape_s=scene.scrape_s)
    for scrape in SCRAPES[: int(at_s) + 1 : scene.scrape_s]:
        if scrape.time_s != lost_s:
            reader.add(scrape)
            reader.add(scrape)
    return reader.read(at_s)


def flat(value, path=""):
    if dataclasses.is_dataclass(value) and not hasattr(value, "reason"):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for name, part in items for key, leaf in flat(part, f"{path}.{name}").items()}
    return {path: getattr(value, "reason", value)}


def comparable(readings):
    """Only the live loop reads each pod, and only the past has the spread of output lengths."""
    leaves = flat(readings) | {"outputs": sum(readings.traffic.output_tokens.rates)}
    skipped = (".replicas", "output_tokens.edges", "output_tokens.rates")
    return {key: leaf for key, leaf in leaves.items() if not any(part in key for part in skipped)}


CASES = {"5s": scraped(5), "15s": scraped(15), "30s": scraped(30), "60s": scraped(60), "one_lost": scraped(15, 165)}


@pytest.mark.parametrize(("scene", "lost_s"), CASES.values(), ids=CASES)
@pytest.mark.every_store
def test_live_past_and_simulated_readings_are_the_same(store, scene, lost_s):
    if store.flavor == "victoriametrics" and scene.scrape_s < 15:
        pytest.skip("its rate() also takes the sample before the range")
    stage, llama = Stage(store.url, scene), subject(aggregated=[POD])
    for at_s in (152, 167, 182, 197):
        assert comparable(stage.read(llama, at_s)) == about(comparable(offline(scene, lost_s, at_s)), rel=1e-6)
    for snapshot in stage.history(llama, step_s=15, since_s=150)[0]:
        expected = offline(scene, lost_s, snapshot.time_s - scene.start_s)
        if store.flavor != "prometheus2" or scene.scrape_s >= 15:  # its range includes a sample at the very start
            assert comparable(snapshot.readings) == about(comparable(expected), rel=1e-6)


def requests(time_s, total):
    pages = {Role.AGGREGATED: {Measure.RUNNING: 1, Measure.WAITING: 0}}
    return Scrape(time_s, {Measure.ARRIVALS: total, Measure.TTFT: BucketCounts((1,), [total, 0], total / 2)}, pages)


def test_a_simulated_counter_that_restarts_is_no_spike_and_old_scrapes_are_stale():
    reader = ScrapeReader(interval_s=15, scrape_s=15)
    reader.add(requests(0, 9000))
    assert reasons(reader.read(1).doubts) == [Reason.RECOVERING]
    reader.add(requests(15, 30))
    traffic = reader.read(16).traffic
    assert (traffic.arrivals_per_s, traffic.ttft_s.rates, traffic.ttft_s.mean) == (2, (2, 0), 0.5)
    assert reasons(reader.read(100).doubts) == [Reason.STALE_DATA]
