"""The traffic that a schedule expects, and the history without it."""

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.constants import DAY_S
from sla_planner.planning.demand import KEPT_S, History, averaged
from sla_planner.planning.latency.forms import REQUESTS
from sla_planner.planning.schedules import expect_windows, expectations
from sla_planner.policy import Policy


def expected_rate(policy: Policy, history: History, now_s: float, lead_s: float) -> float:
    """The highest rate of requests that a window expects within `lead_s`, or 0.

    A multiple is of the usual traffic, at its highest from 20 minutes ago until then, so that the count is steady.
    """
    active = expectations(policy, now_s, lead_s)
    rates = [each.per_s for each in active]
    if history.chunks and (times := max((each.times for each in active), default=0.0)):
        around_s = np.arange(now_s - constants.USUAL_HOLD_S, now_s + lead_s, constants.MINUTE_S)
        rates.append(times * float(_usual(policy, history, around_s).max()))
    return max(rates, default=0.0)


def without_expected_traffic(policy: Policy, history: History, now_s: float) -> History:
    """Each `expect` window that has closed is scaled down to the usual traffic, so that it is not expected again."""
    scaled = history
    for opens_s, closes_s in expect_windows(policy, now_s - KEPT_S, now_s):
        if closes_s > now_s:
            continue
        times_s, loads = scaled.loads()
        if (inside := (opens_s <= times_s) & (times_s < closes_s)).any():
            usual = _usual(policy, history, times_s[inside]).sum()
            scaled = scaled.scaled(opens_s, closes_s, min(usual / (loads[inside, REQUESTS].sum() + TINY), 1.0) or 1.0)
    return scaled


def _usual(policy: Policy, history: History, at_s: Array) -> Array:
    """The median rate of requests at these times of day, over the past week and outside `expect` windows.

    For a time of day that has not been seen, it is the mean of all that has.
    """
    times_s, loads = history.loads()
    rates, ordinary = averaged(loads[:, REQUESTS], constants.LOAD_MEMORIES_S[1]), np.full(len(loads), True)
    for opens_s, closes_s in expect_windows(policy, times_s[0], times_s[-1]):
        ordinary &= (times_s < opens_s) | (closes_s <= times_s)
    then_s = times_s[-1] - (times_s[-1] - at_s) % DAY_S - np.arange(0, KEPT_S, DAY_S)[:, None]
    minutes = np.searchsorted(times_s, then_s)
    seen = np.where((then_s >= times_s[0]) & ordinary[minutes], rates[minutes], np.nan)
    seen[0, np.isnan(seen).all(axis=0)] = rates @ ordinary / max(ordinary.sum(), 1)
    usual: Array = np.nanmedian(seen, axis=0)
    return usual
