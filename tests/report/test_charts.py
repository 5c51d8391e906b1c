from datetime import UTC, datetime

import numpy as np
import pytest

from sla_planner.report import Axis, Chart, Series
from sla_planner.report.html import svg_path


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [
        (0, 7, "0 2 4 6"),
        (0.93, 1.005, "0.94 0.96 0.98 1"),
        (0, 0, "0 0.2 0.4 0.6 0.8 1"),
        (0, 1900, "0 500 1,000 1,500"),
    ],
)
def test_ticks_are_round(low, high, ticks):
    assert list(Axis.linear(low, high).ticks.values()) == ticks.split()


def test_a_missing_value_breaks_the_line_and_is_not_drawn_as_zero():
    line = Series("", "", "line", [10, 5, np.nan, 0])
    chart = Chart("", Axis((0, 4), {}), Axis((0, 10), {}), [line])
    assert svg_path(chart, line) == "M0,0 250,0 250,500 500,500M750,1000 1000,1000"


@pytest.mark.parametrize("peak_s", [0.2, 1.4, 1.6, 3, 50, 4000])
def test_a_latency_axis_holds_the_peak_and_keeps_room_below_the_limit(peak_s):
    axis = Axis.latency(1, peak_s)
    assert axis.stops[-1] >= peak_s
    assert axis.place(1) >= 0.5


def test_a_time_axis_marks_midnight_with_the_date():
    start_s = datetime(2025, 6, 1, 18, 30, tzinfo=UTC).timestamp()
    assert list(Axis.time(start_s, 12 * 3600).ticks.values()) == ["20:00", "22:00", "Jun 02", "02:00", "04:00", "06:00"]
