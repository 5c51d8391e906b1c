from dataclasses import replace

import numpy as np
import pytest

from sla_planner.planning.constants import FILLED_MISSES
from sla_planner.simulation.fleet.service import burstiness
from sla_planner.simulation.outcome import scored
from tests.simulation.histories import fluid_service
from tests.simulation.small import AGGREGATED, setup_of

SETUP = setup_of(aggregated=True, ttft_s=1, startup_s=120)


def served(service, counts):
    return scored(SETUP, service, {AGGREGATED: np.array(counts, dtype=float)})


def test_an_overload_queues_and_delays_those_who_come_after_it():
    misses = served(fluid_service([0.2, 3.5, *[0.2] * 8]), [1] * 10).misses
    assert misses[0] < 0.01 < 0.9 < misses[1:4].min()
    assert misses[-1] < 0.01


def test_a_replica_is_billed_through_its_start_up_and_its_drain_and_without_one_all_miss():
    outcome = served(fluid_service([0.2] * 6), [0, 1, 1, 1, 1, 0])
    assert outcome.misses.round(1).tolist() == [1, 1, 1, 0, 0, 1]
    assert outcome.replicas[AGGREGATED].tolist() == [0, 1, 1, 1, 1, 0.5]


def test_a_gap_is_neither_served_nor_billed():
    service = replace(fluid_service([1, 1, 2.9, 1]), known=np.array([True, True, False, True]))
    outcome = served(service, [3] * 4)
    assert outcome.gpu_hours == pytest.approx(3 * 3 / 60)
    assert outcome.attainment > 0.99


def test_on_off_traffic_is_bursty_and_sparse_random_traffic_is_not():
    assert burstiness(fluid_service([8, 0.1, 0.1] * 20).loads) > 0.5
    assert burstiness(fluid_service(np.random.default_rng(0).poisson(3, 500) / 60).loads) < 0.15


def test_more_traffic_keeps_its_pattern_and_does_not_multiply_chance():
    counts = np.random.default_rng(0).poisson(np.repeat([7.5, 22.5], 200))
    requests = fluid_service(counts / 60).scaled(25).requests
    assert (requests[:190].mean(), requests[210:].mean()) == pytest.approx((25 * 7.5, 25 * 22.5), rel=0.06)
    assert requests[210:].std() < 0.6 * 25 * np.sqrt(22.5)


@pytest.mark.parametrize("replicas", [2, 20])
def test_the_spare_capacity_is_the_load_that_would_spend_the_share_of_the_budget_that_batch_may(replicas):
    rates = np.full(60, 0.2 * replicas)
    filled = fluid_service(rates + fluid_service(rates, replicas).spare_per_s(0.05), replicas)
    misses = filled.misses(filled.ran, {AGGREGATED: 60}, slice(None))[AGGREGATED]
    assert misses[-1] == pytest.approx(FILLED_MISSES * 0.05 + filled.floor, rel=0.01)
    assert not fluid_service(5 * rates, replicas).spare_per_s(0.05).any()
