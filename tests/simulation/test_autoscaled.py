"""The planner on the fluid fleet: a day of history, then a day that is judged."""

from dataclasses import replace

import numpy as np
import pytest

from sla_planner.planning import Reason
from sla_planner.policy import parse_policy
from sla_planner.simulation.backtest import planned
from sla_planner.simulation.run import no_progress
from sla_planner.simulation.setup import Setup
from tests.simulation.histories import daily_rates, fluid_service
from tests.simulation.small import AGGREGATED, setup_of

SETUP, RATES = setup_of(aggregated=True, ttft_s=1), daily_rates(2)


def planner(rates=RATES, setup=SETUP, **spec):
    resource = setup.policy.to_resource()
    resource["spec"] |= spec
    return planned(Setup(parse_policy(resource)), fluid_service(rates, 12, first=1440), no_progress)[0]


@pytest.fixture(scope="module")
def usual():
    return planner()


def test_it_follows_the_load_and_spends_most_of_the_budget(usual):
    assert 0.95 <= usual.attainment < 0.98
    assert usual.replicas[AGGREGATED][:60].max() <= 3 < 8 <= usual.replicas[AGGREGATED][690:750].min()
    assert usual.likely[0] < usual.gpu_hours < usual.likely[1]


def test_no_count_depends_on_the_load_of_its_own_minute_or_later(usual):
    surge = planner(np.where(np.arange(len(RATES)) >= 1440 + 500, 3 * RATES, RATES)).replicas[AGGREGATED]
    assert surge[:501].tolist() == usual.replicas[AGGREGATED][:501].tolist()
    assert surge[501] > usual.replicas[AGGREGATED][501]


def test_the_counts_and_their_range_keep_within_the_bounds():
    outcome = planner(setup=SETUP.changed(min_replicas=5, max_replicas=6))
    assert 5 * 24 <= outcome.likely[0] < outcome.gpu_hours < outcome.likely[1] <= 6 * 24
    assert set(outcome.held_back(*Reason)) == {Reason.AT_MINIMUM, Reason.AT_MAXIMUM}
    assert not outcome.meets


def test_a_gpu_budget_and_a_schedule_hold():
    schedule = {"start": "02:00", "end": "03:00", "minReplicas": {"aggregated": 6}}
    outcome = planner(gpuBudget={"max": 7}, schedules=[schedule])
    assert outcome.peak_gpus == 7
    assert outcome.held_back(Reason.GPU_BUDGET)
    assert set(outcome.gpus[120:180]) == {6}


def test_an_idle_night_goes_to_the_minimum_or_to_zero_and_waking_misses():
    rates = RATES * (np.arange(len(RATES)) % 1440 > 300)
    awake, asleep = planner(rates), planner(rates, scaleToZero={"after": "10m"})
    assert (set(awake.gpus[30:290]), set(asleep.gpus[30:290])) == ({1}, {0})
    assert asleep.misses[301] == 1


def test_misses_that_no_count_removes_are_reported():
    service = fluid_service(RATES, first=1440)
    replica = replace(one := service.replicas[AGGREGATED], knee=replace(one.knee, floor=0.2))
    outcome, _ = planned(SETUP, replace(service, replicas={AGGREGATED: replica}), no_progress)
    assert outcome.held_back(Reason.OBJECTIVE_UNREACHABLE)
