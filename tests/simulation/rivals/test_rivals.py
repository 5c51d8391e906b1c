from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from sla_planner.simulation.fleet.flow import FlowFleet
from sla_planner.simulation.fleet.interface import Finished, Gauges, Period
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.rivals import Hpa, HpaMetric, Rivals, hold
from sla_planner.simulation.run import no_progress, run
from sla_planner.simulation.studies.simulate import Plan
from sla_planner.simulation.traffic.demand import Demand
from tests.simulation.small import AGGREGATED, DECODE, HARDWARE, PREFILL, poisson_trace


def aggregated(trace, **plan):
    setup = Plan(**{"ttft_s": 0.6, "itl_s": 0.04, "aggregated": True, "startup_s": 30} | plan).setup("test")
    return setup, RequestFleet(trace, dict.fromkeys(setup.workloads, HARDWARE), 15)


def test_a_replica_is_billed_from_when_it_is_asked_for_and_serves_a_start_up_later():
    setup, service = aggregated(poisson_trace((120, 2)), gpus_per_replica=4)
    seen = []

    def script(index, period, ready, desired):
        seen.append(ready[AGGREGATED])
        return {AGGREGATED: {0: 3, 4: 4, 5: 3}.get(index, desired[AGGREGATED])}

    outcome = run(setup, service, {AGGREGATED: 1}, script)
    assert seen == [1, 1, 1, 3, 3, 3, 3, 3]
    assert outcome.replicas[AGGREGATED].tolist() == [1, 3, 3, 3, 3, 4, 3, 3]
    assert outcome.gpu_hours == pytest.approx(23 * 4 * 15 / 3600)


def test_a_replica_with_no_node_is_not_billed_and_needs_a_new_start_up_when_one_returns():
    setup, service = aggregated(poisson_trace((120, 0.2)))
    setup, seen = replace(setup, room=lambda key, offset_s: 2 if 30 <= offset_s < 75 else 9), []
    outcome = run(setup, service, {AGGREGATED: 4}, lambda index, period, ready, _: seen.append(ready[AGGREGATED]) or {})
    assert seen == [4, 4, 2, 2, 2, 2, 2, 4]
    assert outcome.replicas[AGGREGATED].tolist() == [4, 4, 2, 2, 2, 4, 4, 4]


def test_the_hpa_has_a_tolerance_a_growth_limit_and_a_five_minute_memory():
    setup, _ = aggregated(poisson_trace((1, 9)))
    hpa, counts = Hpa(setup, 15, HpaMetric.CONCURRENCY, {AGGREGATED: 10}, [AGGREGATED]), [2]
    for index, running in enumerate([21] * 4 + [400] * 8 + [10] * 30):
        period = Period(0, 0, Finished.of([]), 0, 0, {AGGREGATED: Gauges(running, 0, 0)})
        counts.append(hpa(index, period, {}, {AGGREGATED: counts[-1]})[AGGREGATED])
    assert counts[:9] == [2, 2, 2, 2, 2, 6, 12, 24, 40]
    assert set(counts[8:32]) == {40}
    assert counts[-1] == 1


@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize(("rate", "ttft_s", "itl_s"), [(20, 0.5, 0.03), (30, 1.0, 0.05), (12, 0.35, 0.02)])
def test_the_fixed_fleet_found_is_the_cheapest_of_all(rate, ttft_s, itl_s, guided):
    trace, setup = poisson_trace((60, rate / 2), (60, rate)), Plan(ttft_s, itl_s).setup("test")
    service = RequestFleet(trace, dict.fromkeys(setup.workloads, HARDWARE), 15)
    guide = FlowFleet(Demand.of(trace, 15), dict.fromkeys(setup.workloads, HARDWARE)) if guided else None
    best = Rivals(setup, service, no_progress, guide).best_fixed()
    assert best.outcome.attainment >= 0.95
    total = sum(best.levels.values())
    cheaper = [{PREFILL: p, DECODE: d} for p, d in product(range(1, total), repeat=2) if p + d == total - 1]
    assert cheaper
    assert all(run(setup, service, fleet, hold).attainment < 0.95 for fleet in cheaper)


def test_an_itl_objective_is_not_met_by_a_queue_that_only_grows():
    setup = Plan(itl_s=1).setup("test")
    fleet = RequestFleet(poisson_trace((200, 19)), dict.fromkeys(setup.workloads, HARDWARE), 15)
    assert Rivals(setup, fleet, no_progress).best_fixed().levels[PREFILL] == 2


def test_an_objective_out_of_reach_is_not_chased_to_the_maximum():
    setup, service = aggregated(poisson_trace((120, 5)), ttft_s=0.15)
    best = Rivals(setup, service, no_progress).best_fixed()
    assert 0.7 < best.outcome.attainment < 0.95
    assert best.levels[AGGREGATED] < 16


def test_the_tuned_hpa_passes_and_beats_the_fixed_fleet_on_a_slow_swell():
    setup, service = aggregated(poisson_trace(*((300, rate) for rate in np.r_[2:12:2, 12:0:-2, 1, 1, 1])))
    rivals = Rivals(setup, service, no_progress)
    fixed = rivals.best_fixed()
    hpa = rivals.tuned_hpa(fixed.levels, fixed.levels)
    assert hpa.outcome.attainment >= 0.95
    assert hpa.outcome.gpu_hours < 0.85 * fixed.outcome.gpu_hours
