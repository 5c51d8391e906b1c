from dataclasses import replace

import numpy as np
import pytest

from sla_planner.planning import DecodePoint
from sla_planner.policy import WorkloadId
from sla_planner.simulation.fleet.interface import Finished, Hardware
from sla_planner.simulation.fleet.requests import FOREVER_S, Pipeline, RequestFleet, Router
from sla_planner.simulation.traffic.demand import Trace
from tests.simulation.small import AGGREGATED, DECODE, HARDWARE, PREFILL, PROFILE, poisson_trace


def fleet_of(replicas, hardware=HARDWARE, router=Router.ROUND_ROBIN):
    fleet = Pipeline(dict.fromkeys(replicas, hardware), router)
    fleet.resize(replicas)
    return fleet


def requests_of(*rows):
    times, prompts, answers = map(np.array, zip(*rows, strict=True))
    return Trace(times.astype(float), prompts, answers).requests()


def serve(replicas, *rows, hardware=HARDWARE, slowdown=1.0):
    requests = requests_of(*rows)
    assert len(fleet_of(replicas, hardware).serve(requests, FOREVER_S, slowdown)) == len(rows)
    return Finished.of(requests)


def test_tables_follow_the_measurements_and_their_last_slope():
    sweeps = {1000: {1: 0.01, 8: 0.01, 16: 0.026}, 3000: {1: 0.01, 8: 0.02, 16: 0.05}}
    points = tuple(DecodePoint(batch, size, s) for size, sweep in sweeps.items() for batch, s in sweep.items())
    hardware = Hardware(replace(PROFILE, decode=points))
    assert hardware.step_time_s(12, 12 * 1000) == pytest.approx(0.018, rel=0.01)
    assert hardware.step_time_s(16, 16 * 2000) == pytest.approx(0.038, rel=0.01)
    assert hardware.step_time_s(32, 32 * 1000) == pytest.approx(0.058, rel=0.01)
    assert hardware.prefill_time_s(5000) == pytest.approx(0.5)


@pytest.mark.parametrize(("replicas", "ttft_s"), [({AGGREGATED: 1}, 0.1), ({PREFILL: 1, DECODE: 1}, 0.111)])
@pytest.mark.parametrize("slowdown", [1.0, 1.3])
def test_a_lone_request_takes_what_the_tables_say(replicas, ttft_s, slowdown):
    finished = serve(replicas, (5, 1000, 50), slowdown=slowdown)
    assert (finished.ttft_s[0], finished.itl_s[0]) == pytest.approx((ttft_s * slowdown, 0.011 * slowdown))


def test_prompts_that_wait_share_the_next_pass():
    finished = serve({AGGREGATED: 1}, (0, 1000, 1), (0.01, 2000, 1), (0.02, 3000, 1))
    assert finished.ttft_s == pytest.approx([0.1, 0.59, 0.58])


def test_a_long_prompt_is_read_in_chunks():
    assert serve({AGGREGATED: 1}, (0, 20_000, 1)).ttft_s == pytest.approx([2.0])


def test_a_prefill_stalls_decoding_only_on_the_same_replica():
    rows = (0, 10, 101), (0.5, 5000, 1)
    assert serve({AGGREGATED: 1}, *rows).itl_s[0] == pytest.approx(0.011 + 0.5 / 100)
    assert serve({PREFILL: 1, DECODE: 1}, *rows).itl_s[0] == pytest.approx(0.011, rel=0.01)


def test_requests_are_dealt_out_in_turn():
    assert serve({AGGREGATED: 2}, *[(0, 10, 100)] * 10).itl_s == pytest.approx([0.015] * 10)


@pytest.mark.parametrize(
    "hardware", [Hardware(PROFILE, batch_limit=2), Hardware(replace(PROFILE, kv_capacity_tokens=250))]
)
def test_a_request_waits_for_room_in_the_batch_and_the_cache(hardware):
    finished = serve({AGGREGATED: 1}, *[(0, 10, 101)] * 3, hardware=hardware)
    assert finished.ttft_s == pytest.approx([0.002, 0.002, 0.002 + 100 * 0.012 + 0.001])


def test_a_retired_replica_finishes_its_requests_and_takes_no_more():
    fleet = fleet_of({AGGREGATED: 2})
    pool = fleet.pools[AGGREGATED]
    fleet.serve(requests_of((0, 10, 200), (0, 10, 200)), 1)
    pool.resize(AGGREGATED, 1)
    fleet.serve(requests_of((1.1, 10, 200), (1.2, 10, 200)), 2)
    assert [replica.running for replica in (*pool.ready, *pool.draining)] == [3, 1]
    assert len(fleet.serve([], 10)) == 4
    assert not pool.draining


def test_requests_wait_while_no_replica_is_ready():
    fleet = fleet_of({AGGREGATED: 0})
    assert not fleet.serve(requests_of((1, 1000, 1)), 60)
    fleet.pools[AGGREGATED].resize(AGGREGATED, 1)
    assert Finished.of(fleet.serve([], 61)).ttft_s == pytest.approx([59.1])


@pytest.mark.parametrize("replicas", [{AGGREGATED: 3}, {PREFILL: 2, DECODE: 2}])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("router", Router)
def test_the_size_of_the_steps_changes_nothing(replicas, seed, router):
    trace = poisson_trace((30, 5), (10, 40), (30, 2), seed=seed)
    whole, stepped, fleet = trace.requests(), [], fleet_of(replicas, router=router)
    fleet_of(replicas, router=router).serve(whole, FOREVER_S)
    for end_s in np.arange(0.25, 200, 0.25):
        finished = fleet.serve(trace.requests(end_s - 0.25, end_s), end_s)
        assert all(end_s - 0.25 <= request.finish_s <= end_s for request in finished)
        stepped += finished
    assert sorted(r.finish_s for r in stepped) == pytest.approx(sorted(r.finish_s for r in whole), abs=1e-6)


def test_the_least_loaded_router_passes_over_a_busy_replica():
    rows = (0, 8000, 1), (0.1, 100, 1), (0.2, 100, 1)
    fleet_of({AGGREGATED: 2}, router=Router.LEAST_LOADED).serve(requests := requests_of(*rows), FOREVER_S)
    assert Finished.of(requests).ttft_s == pytest.approx([0.8, 0.01, 0.01])
    assert serve({AGGREGATED: 2}, *rows).ttft_s[2] > 0.6


@pytest.mark.parametrize("replicas", [{AGGREGATED: 1}, {PREFILL: 1, DECODE: 1}])
def test_with_one_replica_the_routers_agree(replicas):
    trace = poisson_trace((30, 3), (10, 20), (30, 1))
    finishes = []
    for router in Router:
        fleet_of(replicas, router=router).serve(requests := trace.requests(), FOREVER_S)
        finishes.append([request.finish_s for request in requests])
    assert finishes[0] == pytest.approx(finishes[1], abs=1e-6)


@pytest.mark.parametrize(
    ("router", "least", "most"), [(Router.ROUND_ROBIN, 0.49, 0.51), (Router.LEAST_LOADED, 0.1, 0.4)]
)
def test_workloads_of_one_role_share_a_router_and_are_counted_apart(router, least, most):
    fast, slow = (WorkloadId.of(AGGREGATED, name) for name in ("fast", "slow"))
    slower = replace(PROFILE, decode=tuple(replace(point, itl_s=3 * point.itl_s) for point in PROFILE.decode))
    trace = poisson_trace((60, 6))
    fleet = RequestFleet(trace, {fast: HARDWARE, slow: Hardware(slower)}, 60, router)
    (period,) = fleet.serve({fast: 2, slow: 2})
    on_fast, on_slow = (period.variants[key][1].itl_s for key in (fast, slow))
    assert len(on_fast) + len(on_slow) == len(trace)
    assert least < len(on_slow) / len(trace) < most
    assert on_slow.mean() > 2 * on_fast.mean()
