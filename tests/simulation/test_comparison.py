from dataclasses import replace

import numpy as np
import pytest

from sla_planner.simulation.comparison import Comparison
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.run import Outcome, Timeline
from tests.simulation.small import AGGREGATED, HARDWARE, poisson_trace, setup_of


def report_of(**options):
    """Each option is its attainment, against 95%, and its GPU-hours."""
    setup = replace(setup_of(aggregated=True, ttft_s=1, itl_s=0.05), gpu_price=2)
    fleet = RequestFleet(poisson_trace((1, 9)), {AGGREGATED: HARDWARE}, 3600)
    outcomes = {key: Outcome.of(setup, 3600, met, {AGGREGATED: np.array([n])}) for key, (met, n) in options.items()}
    return Comparison("", setup, fleet, outcomes, Timeline(1), []).report()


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
