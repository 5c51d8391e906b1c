from dataclasses import replace

import numpy as np
import pytest

from sla_planner.simulation.comparison import Comparison
from sla_planner.simulation.outcome import Outcome
from sla_planner.simulation.run import Timeline
from tests.simulation.small import AGGREGATED, setup_of


def report_of(**options):
    """Each option is its attainment, against 95%, and its GPU-hours."""
    setup = replace(setup_of(aggregated=True, ttft_s=1, itl_s=0.05), gpu_price=2)
    outcomes = {key: Outcome.of(setup, 3600, met, {AGGREGATED: np.array([n])}) for key, (met, n) in options.items()}
    return Comparison("", setup, outcomes, Timeline(1, 3600), []).report()


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        (
            {"planner": (0.96, 100), "fixed": (0.97, 200), "hpa": (0.9, 50)},
            "The planner meets the objective (96.0%) on 100 GPU-hours, 50.0% fewer than the best fixed fleet, "
            "saving $200. It is the cheapest option that passes.",
        ),
        (
            {"planner": (0.96, 150), "fixed": (0.97, 200), "hpa": (0.95, 120)},
            "The planner meets the objective (96.0%) on 150 GPU-hours, 25.0% fewer than the best fixed fleet, "
            "saving $100. The cheapest option that passes is an HPA tuned with hindsight, on 120 GPU-hours.",
        ),
        (
            {"planner": (0.9499, 100), "fixed": (0.97, 200), "hpa": (0.96, 300)},
            "The planner misses the objective (94.9%) on 100 GPU-hours. "
            "The cheapest option that passes is the best fixed fleet, on 200 GPU-hours.",
        ),
        (
            {"planner": (0.8, 100), "actual": (0.7, 200), "fixed": (0.8, 200)},
            "What ran attained only 70.0%. The planner misses the objective (80.0%) on 100 GPU-hours. "
            "No option passes.",
        ),
    ],
)
def test_the_verdict_names_the_cheapest_option_that_passes(options, verdict):
    assert report_of(**options).verdict == verdict


def test_json_gives_no_saving_for_a_run_that_missed():
    missed, met = (report_of(planner=(share, 100), fixed=(0.97, 200)).data for share in (0.9, 0.96))
    assert [(each["saving"], each["cheapest"]) for each in (missed, met)] == [(None, "fixed"), (0.5, "planner")]


def test_one_bad_day_is_a_miss_although_the_week_as_a_whole_passes():
    setup, minutes = setup_of(aggregated=True, ttft_s=1), 7 * 1440
    misses = {"planner": np.where(np.arange(minutes) // 1440 == 2, 0.1, 0.01), "fixed": np.full(minutes, 0.01)}
    held = {"planner": np.full(minutes, 1.0), "fixed": np.full(minutes, 2.0)}
    options = {key: Outcome.by_minute(setup, np.ones(minutes), misses[key], {AGGREGATED: held[key]}) for key in held}
    report = Comparison("", setup, options, Timeline(minutes, 60), []).report()
    assert report.data["planner"]["windows"][1:3] == [
        {"start_s": 86_400, "attainment": 0.99},
        {"start_s": 2 * 86_400, "attainment": 0.9},
    ]
    assert (report.data["planner"]["meets_objective"], report.data["cheapest"]) == (False, "fixed")
    assert report.verdict.startswith("The planner misses the objective in 1 of 7 days (97.7% overall) on 168 GPU-hours")
