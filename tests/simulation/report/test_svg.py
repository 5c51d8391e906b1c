import numpy as np
import pytest

from sla_planner.simulation.report.html import Axis, Panel, Series


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [(0, 7, "0 2 4 6"), (0.93, 1.005, "0.94 0.96 0.98 1"), (0, 0, "0 0.5 1"), (0, 1900, "0 500 1000 1500")],
)
def test_ticks_are_round(low, high, ticks):
    assert list(Axis.over(low, high, "{:g}".format).ticks.values()) == ticks.split()


def test_a_missing_value_breaks_the_line_and_is_not_drawn_as_zero():
    line = Series("", "", "line", [0, 1, 2, 4], [10, 5, np.nan, 0])
    panel = Panel("", Axis(0, 4, {}), Axis(0, 10, {}), [line], height=100, width=484)
    assert panel.path(line) == "M0,0 100,50h0M400,100h0"
