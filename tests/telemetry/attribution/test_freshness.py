"""Idle, missing, stale and invalid data are told apart."""

import math

import pytest
from hypothesis import given as for_all
from hypothesis import settings, strategies

from sla_planner.planning import NO_REQUESTS, Histogram, Reason
from sla_planner.policy import Role
from sla_planner.telemetry.live import Telemetry
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.telemetry.readings.source import Buckets
from tests.telemetry.scenes import (
    Scene,
    Stage,
    about,
    counter,
    each_of,
    frontend,
    given,
    pod,
    reason,
    reasons,
    static,
    subject,
    until,
    vllm,
    without,
)

ONE = subject(aggregated=["a-1"])
TWO = subject(aggregated=["a-1", "a-2"])
SUCCESSES = 'vllm:request_success_total{engine="0",model_name="llama",finished_reason="stop"}'


@each_of(
    **{
        f"{s}s": Scene(pod("a-1", vllm(), phase_s=-0.3 * s), scrape_s=s, length_s=6 * s + 15)
        for s in (1, 5, 15, 30, 60)
    }
)
@pytest.mark.every_store
def test_the_window_follows_the_scrape_interval(stage):
    stage = Stage(stage.url, stage.scene, interval_s=1)
    readings = stage.read(ONE, at_s=6 * stage.scene.scrape_s + 0.5)
    assert readings.window_s == max(5, stage.scene.scrape_s)
    assert (readings.traffic.arrivals_per_s, readings.doubts) == (about(5), ())


@given(pod("a-1", vllm()), scrape_s=1, length_s=40)
def test_the_window_covers_the_planner_s_interval_and_waits_for_late_samples(stage):
    readings = stage.read(ONE, at_s=48)
    assert (readings.window_s, readings.traffic.arrivals_per_s, readings.doubts) == (15, about(5), ())


@given(pod("a-1", vllm()))
@pytest.mark.every_store
def test_old_samples_are_stale_unless_the_store_is_known_to_lag(stage):
    readings = stage.read(ONE, at_s=360)
    assert reason(readings.engines[Role.AGGREGATED].running) is Reason.STALE_DATA
    assert readings.traffic.arrivals_per_s.detail == "aggregated: the newest sample is 60 s old"
    stage.telemetry = Telemetry(Connection(stage.url, delay_s=60, timeout_s=60))
    assert stage.read(ONE, at_s=360).traffic.arrivals_per_s == about(5)


@given(pod("a-1", vllm(), end_s=20), pod("a-1", vllm(), start_s=25), scrape_s=1, length_s=30)
def test_a_window_with_most_of_its_scrapes_missed_is_a_doubt(stage):
    stage = Stage(stage.url, stage.scene, interval_s=1)
    assert (reasons(stage.read(ONE, at_s=25.5).doubts), stage.read(ONE).doubts) == ([Reason.RECOVERING], ())


@given(pod("a-1", vllm(), start_s=240))
@pytest.mark.every_store
def test_a_window_that_the_samples_do_not_fill_is_a_doubt(stage):
    assert reasons(stage.read(ONE, at_s=241).doubts) == [Reason.RECOVERING]
    second = stage.read(ONE, at_s=256)
    assert (second.doubts, second.traffic.arrivals_per_s) == ((), about(5))


@given(
    pod(
        "a-1",
        without(vllm(), "request_success") | {SUCCESSES: lambda time_s: 5 * (time_s % 270) + 1e6 * (time_s < 270)},
    )
)
@pytest.mark.every_store
def test_a_counter_that_resets_is_no_spike(stage):
    assert 2 <= stage.read(ONE, at_s=290).traffic.arrivals_per_s <= 5


@each_of(
    with_counters_at_rest=Scene(pod("a-1", vllm(rate=0, running=0, kv=0))),
    with_gauges_alone=Scene(pod("a-1", without(vllm(running=0), "_total", "_seconds", "_tokens"))),
)
def test_a_pod_that_is_scraped_and_has_no_requests_is_idle(stage):
    (observation,) = stage.observe(ONE)
    traffic, engine = observation.readings.traffic, observation.readings.engines[Role.AGGREGATED]
    assert (traffic.arrivals_per_s, traffic.ttft_s, engine.running, engine.waiting) == (0, NO_REQUESTS, 0, 0)
    assert (observation.readings.doubts, observation.in_flight) == ((), {"a-1": 0})


@given(pod("a-1", vllm(waiting=2)), pod("a-2", {}))
def test_a_pod_with_no_series_beside_a_busy_one_may_hold_anything(stage):
    (observation,) = stage.observe(TWO)
    assert (reasons(observation.readings.doubts), observation.in_flight) == ([Reason.SIGNAL_MISSING], {"a-1": 10})
    assert 'scrapes "a-2", but finds no series' in observation.readings.doubts[0].detail


@given(pod("a-1", vllm()), pod("a-2", {}))
def test_a_new_pod_has_time_to_show_its_series(stage):
    stage.read(ONE, at_s=200)
    assert [reasons(stage.read(TWO, at_s).doubts) for at_s in (215, 290)] == [[], [Reason.SIGNAL_MISSING]]


@given(static("10.0.0.1:80", vllm()), static("10.0.0.2:80", {}))
def test_an_address_with_no_series_is_a_doubt_too(stage):
    readings = stage.read(subject(aggregated={"selector": {"job": "llm"}, "pods": ["a-1", "a-2"]}))
    assert reasons(readings.doubts) == [Reason.SIGNAL_MISSING]


@given(pod("a-1", vllm(waiting=30)), pod("a-2", vllm(waiting=30)))
def test_pods_that_serve_are_read_though_none_is_ready(stage):
    engine = stage.read(subject(aggregated={"pods": [], "unready": ["a-1", "a-2"]})).engines[Role.AGGREGATED]
    assert (engine.running, engine.waiting, engine.tokens_per_s) == (16, 60, about(1000))


@given(pod("a-1", {}), pod("front-1", frontend()))
def test_a_pod_with_no_series_is_not_idle_while_requests_arrive(stage):
    readings = stage.read(ONE)
    assert reasons(readings.doubts) == [Reason.SIGNAL_MISSING]
    assert reason(readings.engines[Role.AGGREGATED].running) is Reason.SIGNAL_MISSING


@given(pod("a-1", until(120, vllm())), scrape_s=60, length_s=1500)
def test_series_that_vanish_from_a_healthy_target_never_come_to_look_idle(stage):
    stage.read(ONE, at_s=121)
    for at_s in (600, 1500):
        readings = stage.read(ONE, at_s)
        assert readings == Stage(stage.url, stage.scene).read(ONE, at_s)
        assert reason(readings.traffic.arrivals_per_s) is Reason.SIGNAL_MISSING
    past = stage.history(ONE, step_s=60, since_s=600)[0]
    assert {reason(one.readings.engines[Role.AGGREGATED].running) for one in past} == {Reason.NO_SERIES}


@each_of(
    alone=Scene(pod("a-1", {}, up=0)),
    beside_a_sidecar_that_answers=Scene(pod("a-1", {}, up=0), pod("a-1", {}, labels={"job": "mesh"})),
)
def test_a_pod_that_fails_its_scrapes_is_not_idle(stage):
    assert stage.read(ONE).traffic.arrivals_per_s.detail.startswith('aggregated: Prometheus fails to scrape "a-1"')


@given(pod("a-1", vllm()), pod("a-2", until(150, vllm()), up=lambda time_s: int(time_s <= 150)))
def test_a_ready_pod_that_is_lost_is_a_doubt_and_one_that_was_removed_is_not(stage):
    readings = stage.read(TWO)
    assert [doubt.detail for doubt in readings.doubts] == ['aggregated: no fresh samples from "a-2"']
    assert (readings.traffic.arrivals_per_s, readings.engines[Role.AGGREGATED].running) == (about(5), 8)
    assert stage.read(ONE).doubts == ()


@given(pod("a-1", vllm()))
def test_a_new_pod_has_time_to_be_discovered(stage):
    stage.read(ONE, at_s=200)
    early = stage.read(TWO, at_s=215)
    assert (early.doubts, reasons(early.notes)) == ((), [Reason.PODS_NOT_SCRAPED])
    assert reasons(stage.read(TWO, at_s=290).doubts) == [Reason.PODS_NOT_SCRAPED]


@given(static("10.0.0.1:80", vllm()), static("10.0.0.2:80", until(150, vllm()), up=lambda time_s: int(time_s <= 150)))
def test_targets_with_no_pod_label_are_counted_against_the_ready_pods(stage):
    def doubts(*pods):
        return reasons(stage.read(subject(aggregated={"selector": {"job": "llm"}, "pods": pods})).doubts)

    assert (doubts("a-1", "a-2"), doubts("a-1")) == ([Reason.PODS_NOT_SCRAPED], [])


@given(pod("a-1", vllm()), pod("front-1", frontend(), end_s=120))
def test_a_frontend_that_is_lost_is_a_doubt_and_the_workers_stand_in(stage):
    readings = stage.read(ONE)
    assert reasons(readings.doubts) == [Reason.STALE_DATA]
    assert (readings.traffic.arrivals_per_s, readings.traffic.counted_at_frontend) == (about(5), False)


@given(pod("a-1", vllm(rate=40)), pod("front-1", frontend(rate=10)))
def test_workers_that_finish_far_more_than_the_frontend_sees_contradict_it(stage):
    readings = stage.read(ONE)
    assert (reasons(readings.doubts), readings.traffic.arrivals_per_s) == ([Reason.CONTRADICTORY_DATA], about(40))


STARTED = 'dynamo_frontend_requests_started_total{model="llama"}'


@given(
    pod(
        "front-1",
        {'dynamo_frontend_model_ready{model="llama"}': 0, STARTED: lambda time_s: 1 if time_s >= 285 else None},
    )
)
@pytest.mark.every_store
def test_with_no_workers_the_frontend_still_sees_the_very_first_request(stage):
    asleep = subject(prefill=[], decode=[])
    before, after = stage.read(asleep, at_s=271), stage.read(asleep, at_s=286)
    assert (before.traffic.arrivals_per_s, before.traffic.counted_at_frontend, before.doubts) == (0, True, ())
    assert before.engines[Role.DECODE].running == 0
    assert after.traffic.arrivals_per_s > 0


@given(
    pod("a-1", vllm(), end_s=60), pod("front-1", frontend(3) | frontend(99, model="qwen")), length_s=900, scrape_s=60
)
def test_a_model_is_remembered_while_it_has_no_workers(stage):
    stage.read(ONE, at_s=61)
    stage.read(subject(aggregated=[]), at_s=481)
    assert stage.read(subject(aggregated=[])).traffic.arrivals_per_s == about(3)


@given(pod("other-1", vllm(model="qwen")))
def test_with_no_workers_and_no_frontend_demand_is_unknown(stage):
    assert reason(stage.read(subject(aggregated=[])).traffic.arrivals_per_s) is Reason.NO_READY_WORKERS


@each_of(
    infinite=Scene(pod("a-1", vllm(waiting="+Inf")), pod("a-2", vllm(waiting=50))),
    negative=Scene(pod("a-1", vllm(waiting=-3)), pod("a-2", vllm(waiting=50))),
    absurd=Scene(pod("a-1", vllm(waiting=1e200), labels={"job": "absurd"}), pod("a-2", vllm(waiting=50))),
)
def test_one_pod_s_impossible_value_is_not_hidden_in_a_sum(stage):
    engine = stage.read(TWO).engines[Role.AGGREGATED]
    assert (reason(engine.waiting), engine.running) == (Reason.INVALID_VALUE, 16)
    assert "vllm:num_requests_waiting" in engine.waiting.detail


@given(pod("a-1", vllm(waiting="NaN")), pod("a-2", vllm(waiting=50)))
@pytest.mark.every_store
def test_nan_is_never_read_as_zero(stage):
    """Prometheus returns it, and VictoriaMetrics drops the series."""
    assert reason(stage.read(TWO).engines[Role.AGGREGATED].waiting) is Reason.INVALID_VALUE


@given(pod("a-1", vllm(kv=63) | {SUCCESSES: counter(4)}))
def test_a_share_in_percent_is_invalid(stage):
    assert reason(stage.read(ONE).engines[Role.AGGREGATED].kv_usage) is Reason.INVALID_VALUE


NUMBERS = strategies.one_of(strategies.floats(0, 100), strategies.floats())
LES = strategies.sampled_from(["0", "0.5", "1", "1.0", "2.5", "+Inf", "NaN", "-1", "x", "sum", "requests"])


@settings(derandomize=True, deadline=None, max_examples=300)
@for_all(strategies.lists(strategies.dictionaries(LES, NUMBERS), max_size=3))
def test_any_buckets_make_a_well_formed_histogram_or_none(histograms):
    result = Buckets(({le: {0: value} for le, value in one.items()} for one in histograms), "it").at(0)
    if isinstance(result, Histogram):
        assert list(result.edges) == sorted(set(result.edges))
        assert len(result.rates) == len(result.edges) + 1
        assert all(0 <= number < math.inf for number in (*result.edges, *result.rates, result.mean))
        assert sum(result.rates) > 0


def lost_at(*times_s):
    page = {
        name: lambda t, v=value: None if t in times_s else v(t) if callable(v) else v for name, value in vllm().items()
    }
    return pod("a-1", page, up=lambda time_s: int(time_s not in times_s))


@each_of(**{f"{s}s": Scene(lost_at(180), pod("a-2", vllm()), scrape_s=s) for s in (5, 15, 60)})
@pytest.mark.every_store
def test_one_failed_scrape_loses_no_cycle(stage):
    scrape_s = stage.scene.scrape_s
    for at_s in (181, 179 + scrape_s, 181 + scrape_s, 181 + 2 * scrape_s):
        readings = stage.read(TWO, at_s)
        assert (readings.traffic.arrivals_per_s, readings.engines[Role.AGGREGATED].running) == (about(10), 16)
        assert readings.doubts == ()


@given(lost_at(180, 195), pod("a-2", vllm()))
def test_two_failed_scrapes_in_a_row_are_a_doubt(stage):
    assert reasons(stage.read(TWO, at_s=200).doubts) == [Reason.PODS_NOT_SCRAPED]


@given(pod("a-1", vllm()), pod("a-2", vllm(), end_s=180))
@pytest.mark.every_store
def test_a_pod_that_is_gone_does_not_keep_its_last_rate(stage):
    leaving = subject(aggregated={"pods": ["a-1"], "unready": ["a-2"]})
    assert [stage.read(leaving, at_s).traffic.arrivals_per_s for at_s in (190, 200)] == about([10, 5])


@given(pod("a-1", vllm()), pod("front-1", frontend() | {STARTED: lambda time_s: 20 * max(0, time_s - 285)}))
def test_a_surge_is_seen_whole_one_scrape_later(stage):
    assert [stage.read(ONE, at_s).traffic.arrivals_per_s for at_s in (286, 301)] == about([10, 30])
