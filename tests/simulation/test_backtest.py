"""The backtest against the truth, with no Prometheus. test_history.py has the command."""

from dataclasses import replace

import numpy as np
import pytest

from sla_planner.planning.snapshot import Batch
from sla_planner.simulation.backtest import calibrated
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import no_progress
from sla_planner.simulation.traffic.recorded import Recording
from tests.simulation.histories import backtest_of, calibration_of, daily_trace, scraped
from tests.simulation.small import AGGREGATED, HARDWARE, PROFILE, poisson_trace, setup_of, slower


@pytest.mark.slow
def test_its_range_holds_the_true_fixed_fleet_when_bursts_are_shorter_than_a_scrape():
    bursts_and_lulls_s = np.random.default_rng(0).exponential((5, 20), (48, 2))
    trace = poisson_trace(*(stretch for on_s, off_s in bursts_and_lulls_s for stretch in ((on_s, 25), (off_s, 1))))
    setup = setup_of(ttft_s=1, itl_s=0.04, aggregated=True, startup_s=60)
    fleet = RequestFleet(trace, {AGGREGATED: HARDWARE}, 15)
    true = Rivals(setup, fleet, no_progress).best_fixed()
    report = backtest_of(setup, fleet, {AGGREGATED: round(1.5 * true.peak_replicas[AGGREGATED])}).report()
    low, high = report.data["fixed"]["gpu_hours_range"]
    assert low < true.gpu_hours < high < 2.5 * low
    assert "true need is likely" in report.verdict


@pytest.mark.slow
def test_the_hardware_is_fitted_to_the_whole_history_although_it_ends_in_a_quiet_night():
    fleet = RequestFleet(daily_trace(4, 0.6, 2000, 400), {AGGREGATED: Hardware(slower(PROFILE, 10, 4))}, 60)
    calibration = calibration_of(setup_of(ttft_s=10, itl_s=0.2, aggregated=True), fleet, {AGGREGATED: 3})
    assert not calibration.is_poor, calibration.check


@pytest.mark.slow
def test_batch_requests_load_the_replicas_that_ran_but_are_not_demand():
    setup = setup_of(ttft_s=1, itl_s=0.04, aggregated=True)
    fleet = RequestFleet(poisson_trace((600, 8), (600, 16)), {AGGREGATED: HARDWARE}, 15)
    whole, halved = scraped(fleet, {AGGREGATED: 3}), []
    for each in whole:
        half = each.readings.traffic.arrivals_per_s / 2
        traffic = replace(each.readings.traffic, arrivals_per_s=half)
        halved.append(
            replace(each, readings=replace(each.readings, traffic=traffic, batch=Batch(half, half, 1000, 100)))
        )
    covered, mixed = (calibrated(setup, Recording(setup.policy, each), no_progress) for each in (whole, halved))
    assert mixed.history.tokens() == pytest.approx((covered.history.tokens()[0] / 2,) * 2, rel=0.05)
    room = [(each.service.spare_per_s(0.05) + each.service.requests / 60)[:8].mean() for each in (covered, mixed)]
    assert room[1] == pytest.approx(room[0], rel=0.15)
