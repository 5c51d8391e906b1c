"""What the history keeps."""

import numpy as np
import pytest

from sla_planner.planning.constants import DAY_S
from sla_planner.planning.demand import History, Served
from sla_planner.planning.latency.forms import LOAD_COLUMNS, REQUESTS
from tests.planning.world import MONDAY_S, D, P


def after(rates, cycle_s=15, history=None, sound=True):
    history = history or History()
    for rate in rates:
        served = {P: Served(2 * cycle_s, rate * cycle_s, 0.0), D: Served(3 * cycle_s, rate * cycle_s, 1.0)}
        time_s = MONDAY_S + history.seen_s + cycle_s
        history = history.after(rate * np.eye(LOAD_COLUMNS)[REQUESTS], served, time_s, cycle_s, sound)
    return history


def test_cycles_add_up_to_minutes():
    history = after([1, 2, 3, 6, 8, 8, 8, 8])
    times_s, loads = history.loads()
    assert loads[:, REQUESTS].tolist() == [3, 8]
    assert np.array(history.served(D, times_s)).tolist() == [[3, 3], [180, 480], [4, 4]]
    assert np.array(history.served(P, times_s)).tolist() == [[2, 2], [180, 480], [0, 0]]


def test_partial_data_never_lowers_the_load():
    history = after([2, 20, 2, 20], history=after([10] * 4), sound=False)
    assert history.loads()[1][:, REQUESTS].tolist() == [10, 15]


def test_one_wild_reading_counts_as_three_times_the_peak():
    assert after([10] * 8 + [1e9]).latest[REQUESTS] == pytest.approx(30, rel=0.01)


def test_two_days_are_kept_by_the_minute_and_a_week_in_all():
    history = after([5] * 9 * 1440, cycle_s=60)
    times_s, loads = history.loads()
    assert 7 * DAY_S < times_s[-1] - times_s[0] < 7.25 * DAY_S
    assert loads[:, REQUESTS] == pytest.approx(5)
    assert 2 * 1440 < sum(map(len, history.chunks)) < 2.7 * 1440
