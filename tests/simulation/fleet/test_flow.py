from dataclasses import replace

import numpy as np
import pytest

from sla_planner.simulation.fleet.flow import FlowFleet
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.run import run
from sla_planner.simulation.traffic.demand import Demand, in_bursts
from tests.simulation.small import AGGREGATED, DECODE, HARDWARE, PREFILL, poisson_trace, setup_of

INTERVAL_S = 60
SETUP = setup_of(ttft_s=0.6, itl_s=0.04, aggregated=True)


@pytest.mark.parametrize("fleet", [{PREFILL: 3, DECODE: 4}, {PREFILL: 5, DECODE: 3}, {AGGREGATED: 7}])
def test_it_agrees_with_serving_every_request(fleet):
    trace = poisson_trace((600, 8), (600, 20), (600, 14))
    setup = setup_of(ttft_s=0.6, itl_s=0.04, aggregated=AGGREGATED in fleet)
    exact = run(setup, RequestFleet(trace, dict.fromkeys(fleet, HARDWARE), INTERVAL_S), fleet)
    flow = run(setup, FlowFleet(Demand.of(trace, INTERVAL_S), dict.fromkeys(fleet, HARDWARE)), fleet)
    assert 0.8 < exact.attainment < 0.999
    assert flow.attainment == pytest.approx(exact.attainment, abs=0.03)


@pytest.fixture(scope="module")
def demand():
    return Demand.of(poisson_trace((600, 2)), INTERVAL_S)


def test_an_overload_queues_and_delays_those_who_come_after_it(demand):
    arrivals = np.array([60.0, 900, 60, 60, 60, 60, 60, 60, 60, 60])
    periods = list(
        FlowFleet(replace(demand, arrivals=arrivals), dict.fromkeys([AGGREGATED], HARDWARE)).serve({AGGREGATED: 1})
    )
    assert periods[1].completions < 300 < periods[1].gauges[AGGREGATED].waiting
    assert periods[2].finished.ttft_s.min() > 30
    assert periods[-1].finished.ttft_s.mean() < 0.2
    assert sum(period.completions for period in periods) == pytest.approx(arrivals.sum())


def test_requests_that_arrive_at_no_replica_wait_for_one(demand):
    ready = {AGGREGATED: 0}
    periods = FlowFleet(demand, dict.fromkeys(ready, HARDWARE)).serve(ready)
    assert (next(periods).completions, next(periods).completions) == (0, 0)
    ready[AGGREGATED] = 8
    assert next(periods).finished.ttft_s.max() == pytest.approx(2 * INTERVAL_S, abs=2)


def test_a_gap_is_neither_served_nor_billed(demand):
    arrivals = np.array([60, 60, np.nan, np.nan, 60, 60, 60, 60, 0, 60])
    fleet = {AGGREGATED: 3}
    outcome = run(SETUP, FlowFleet(replace(demand, arrivals=arrivals), dict.fromkeys(fleet, HARDWARE)), fleet)
    assert outcome.gpu_hours == pytest.approx(3 * 8 / 60)
    assert outcome.attainment > 0.99


def test_cached_prompts_and_burstier_arrivals_move_ttft(demand):
    def mean_ttft_s(service):
        return next(service.serve({PREFILL: 1, DECODE: 2})).finished.ttft_s.mean()

    plain = FlowFleet(demand, dict.fromkeys([PREFILL, DECODE], HARDWARE))
    cached = FlowFleet(replace(demand, cached_share=np.full(10, 0.8)), dict.fromkeys([PREFILL, DECODE], HARDWARE))
    assert 2 * mean_ttft_s(cached) < mean_ttft_s(plain) < mean_ttft_s(plain.tuned(0, spread=0.7)) / 1.5


def test_the_spread_of_on_off_traffic_is_high_and_that_of_sparse_random_traffic_is_not():
    assert Demand.of(poisson_trace(*[(20, 8), (25, 0.1)] * 20), 15).spread > 0.5
    assert Demand.of(poisson_trace((7200, 0.2)), 15).spread < 0.15


def test_bursts_within_an_interval_are_served_as_the_exact_fleet_serves_them():
    steady = poisson_trace((1800, 14))
    bursty = replace(steady, arrival_s=in_bursts(steady.arrival_s, INTERVAL_S, 0.4))
    fleet, demand = {AGGREGATED: 7}, Demand.of(bursty, INTERVAL_S)
    assert demand.arrivals.tolist() == Demand.of(steady, INTERVAL_S).arrivals.tolist()
    assert Demand.of(bursty, INTERVAL_S / 16).spread > 0.35
    exact = run(SETUP, RequestFleet(bursty, dict.fromkeys(fleet, HARDWARE), INTERVAL_S), fleet).attainment
    flow = FlowFleet(demand, dict.fromkeys(fleet, HARDWARE))
    assert run(SETUP, flow, fleet).attainment > exact + 0.2
    assert run(SETUP, flow.tuned(0, 0.4), fleet).attainment == pytest.approx(exact, abs=0.06)


def test_more_traffic_keeps_its_pattern_and_does_not_multiply_chance():
    arrivals = Demand.of(poisson_trace((3000, 0.5), (3000, 1.5)), 15).scaled(25).arrivals
    assert (arrivals[:190].mean(), arrivals[210:].mean()) == pytest.approx((25 * 7.5, 25 * 22.5), rel=0.06)
    assert arrivals[210:].std() < 0.6 * 25 * np.sqrt(22.5)
