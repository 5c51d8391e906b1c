from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from sla_planner.simulation.fleet.interface import Finished, Gauges, Period
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.rivals import Hpa, HpaMetric, Rivals, run_fixed
from sla_planner.simulation.run import no_progress, run
from tests.simulation.histories import daily_rates, fluid_service
from tests.simulation.small import AGGREGATED, DECODE, HARDWARE, PREFILL, aggregated, poisson_trace, setup_of


def test_the_hpa_has_a_tolerance_a_growth_limit_and_a_five_minute_memory():
    setup, _ = aggregated(poisson_trace((1, 9)))
    hpa, counts = Hpa(setup, 15, HpaMetric.CONCURRENCY, {AGGREGATED: 10}, [AGGREGATED]), [2]
    for index, running in enumerate([21] * 4 + [400] * 8 + [10] * 30):
        period = Period(0, 0, Finished.of([]), 0, 0, {AGGREGATED: Gauges(running, 0, 0)})
        counts.append(hpa(index, period, {}, {AGGREGATED: counts[-1]})[AGGREGATED])
    assert counts[:9] == [2, 2, 2, 2, 2, 6, 12, 24, 40]
    assert set(counts[8:32]) == {40}
    assert counts[-1] == 1


@pytest.mark.parametrize(
    ("rate", "ttft_s", "itl_s", "guided"),
    [(20, 0.5, 0.03, False), (30, 1.0, 0.05, False), (12, 0.35, 0.02, False), (12, 0.35, 0.02, True)],
)
def test_the_fixed_fleet_found_is_the_cheapest_of_all(rate, ttft_s, itl_s, guided):
    trace, setup = poisson_trace((60, rate / 2), (60, rate)), setup_of(ttft_s=ttft_s, itl_s=itl_s)
    service = RequestFleet(trace, dict.fromkeys(setup.workloads, HARDWARE), 15)
    guide = replace(service, trace=trace.abridged(15, 2)) if guided else None
    best = Rivals(setup, service, no_progress, guide).best_fixed()
    assert best.attainment >= 0.95
    total = best.peak_gpus
    cheaper = [{PREFILL: p, DECODE: d} for p, d in product(range(1, total), repeat=2) if p + d == total - 1]
    assert cheaper
    assert all(run(setup, service, fleet).attainment < 0.95 for fleet in cheaper)


def test_an_itl_objective_is_not_met_by_a_queue_that_only_grows():
    setup = setup_of(itl_s=1)
    fleet = RequestFleet(poisson_trace((200, 19)), dict.fromkeys(setup.workloads, HARDWARE), 15)
    assert Rivals(setup, fleet, no_progress).best_fixed().peak_replicas[PREFILL] == 2


def test_an_objective_out_of_reach_is_not_chased_to_the_maximum():
    setup, service = aggregated(poisson_trace((120, 5)), ttft_s=0.15)
    best = Rivals(setup, service, no_progress).best_fixed()
    assert 0.7 < best.attainment < 0.95
    assert best.peak_replicas[AGGREGATED] < 16


@pytest.mark.slow
def test_the_tuned_hpa_passes_and_beats_the_fixed_fleet_on_a_slow_swell():
    setup, service = aggregated(poisson_trace(*((300, rate) for rate in np.r_[2:12:2, 12:0:-2, 1, 1, 1])))
    rivals = Rivals(setup, service, no_progress)
    fixed = rivals.best_fixed()
    hpa = rivals.tuned_hpa(fixed.peak_replicas, fixed.peak_replicas)
    assert hpa.attainment >= 0.95
    assert hpa.gpu_hours < 0.85 * fixed.gpu_hours


def test_on_the_fluid_fleet_both_rivals_pass_on_the_busiest_day_too():
    rates = daily_rates(3) * np.repeat([1, 1.5, 1], 1440)
    setup, service = setup_of(aggregated=True, ttft_s=1), fluid_service(rates)
    rivals = Rivals(setup, service, no_progress)
    fixed = rivals.best_fixed()
    smaller = run_fixed(setup, service, {AGGREGATED: fixed.peak_gpus - 1})
    assert fixed.worst >= 0.95 > smaller.worst
    assert smaller.attainment > 0.95
    hpa = rivals.tuned_hpa(fixed.peak_replicas, fixed.peak_replicas)
    assert hpa.meets
    assert hpa.gpu_hours < 0.7 * fixed.gpu_hours
