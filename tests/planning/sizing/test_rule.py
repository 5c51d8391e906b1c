"""The rule's arithmetic, on exact numbers."""

import numpy as np
import pytest

from sla_planner.planning.demand import History
from sla_planner.planning.sizing.fluid import FluidFleet, Knee
from sla_planner.planning.sizing.needs import Need
from sla_planner.planning.sizing.rule import Rule, Shape

KNEE = Knee(capacity=1.0, knee=0.9, steepness=8.0, pooling=0.5, floor=0.0)


def rule(hold_s=600.0, deepest_fall=np.inf):
    weights = np.eye(5)[0]  # one request a second is one replica's work
    shape = Shape(average=0, hold_s=hold_s, period_weight=1.0, spare=0.0)
    return Rule(shape, 1.0, weights, weights, KNEE, 60.0, None, 86_400.0, np.zeros(0), 0.0, 1.0, deepest_fall)


@pytest.mark.parametrize(
    ("average", "period_weight", "spare", "averages", "rise", "signal"),
    [
        (0, 1.0, 0.0, (6, 4, 3), 0, 6.0),
        (1, 1.0, 0.0, (6, 4, 3), 0, 4.0),
        (0, 1.0, 0.7, (6, 4, 3), 0, 6.7),
        (0, 1.0, 0.7, (0.25, 4, 3), 0, 0.6),  # a quarter of a replica's work gets half of the spare
        (0, 1.0, 0.7, (0, 0, 0), 0, 0.0),
        (0, 1.0, 0.0, (2, 2, 3), 5, 8.0),  # a rise is counted from the slowest average
        (0, 1.2, 0.0, (2, 2, 3), 5, 9.6),
        (0, 1.2, 0.0, (2, 2, 3), 0, 2.0),
        (0, 1.0, 0.0, (12, 2, 3), 5, 12.0),
    ],
)
def test_the_signal_is_the_average_or_the_expected_rise_plus_the_spare(
    average, period_weight, spare, averages, rise, signal
):
    assert Shape(average, 600.0, period_weight, spare).signal(np.array(averages), rise) == pytest.approx(signal)


@pytest.mark.parametrize(
    ("signals", "hold_s", "deepest_fall", "peak"),
    [
        ((9, 5, 7, 3), 600, np.inf, 9),
        ((9, 5, 7, 3), 180, np.inf, 7),
        ((9, 5, 7, 3), 60, np.inf, 3),
        ((3, 5, 7, 9), 600, np.inf, 9),
        ((9, 5, 7, 3), 600, 2.0, 6),  # no more than twice the load of the last few minutes
    ],
)
def test_a_peak_is_held_for_the_hold_time(signals, hold_s, deepest_fall, peak):
    held = rule(hold_s, deepest_fall).with_peaks(60.0 * np.arange(len(signals)), np.array(signals, dtype=float))
    assert held.peak(History(averages=np.full((3, 5), float(signals[-1])))) == peak


@pytest.mark.parametrize(("per_s", "replicas"), [(0, 1), (0.1, 1), (4, 1), (4.01, 2), (12, 3), (400, 100)])
def test_a_count_is_rounded_up_and_is_at_least_one(per_s, replicas):
    assert Need(0.0, 0.0, 0.0, 4.0, False, False, KNEE, 0.05, None).replicas(per_s) == replicas


@pytest.mark.parametrize(
    ("startup_s", "ready"), [(0, [1, 3, 3, 3, 2]), (60, [1, 1, 3, 3, 2]), (90, [1, 1, 2, 3, 2]), (600, [1, 1, 1, 1, 1])]
)
def test_a_replayed_replica_serves_after_its_start_up_and_leaves_at_once(startup_s, ready):
    assert FluidFleet(startup_s, 0.0).ready(np.array([1.0, 3, 3, 3, 2])).tolist() == ready


def test_replayed_work_beyond_capacity_waits_for_later_minutes():
    loads = FluidFleet(60.0, 0.0).loads(np.array([1.0, 4, 1, 1, 1]), np.full(5, 2.0))
    assert loads.tolist() == pytest.approx([0.5, 2, 1.5, 1, 0.5])
