import json
from dataclasses import replace

import numpy as np
import pytest

from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.report.comparison import Comparison, to_json
from sla_planner.simulation.rivals import Rival
from sla_planner.simulation.run import Outcome, Timeline
from sla_planner.simulation.studies.simulate import Plan
from tests.simulation.small import AGGREGATED, HARDWARE, poisson_trace


def comparison(**options):
    """Each option is its attainment, against 95%, and its GPU-hours."""
    rivals = {key: Rival(Outcome(*each, {AGGREGATED: np.array(each[1:])}), "") for key, each in options.items()}
    timeline = Timeline.empty(1)
    timeline.fallback.append(None)
    setup = Plan(1, 0.05, aggregated=True).setup("test")
    fleet = RequestFleet(poisson_trace((1, 9)), {AGGREGATED: HARDWARE}, 3600)
    return replace(Comparison.of("", setup, fleet, (rivals.pop("planner").outcome, timeline), rivals, []), gpu_price=2)


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        (
            {"planner": (0.96, 100), "fixed": (0.97, 200), "hpa": (0.9, 50)},
            "The planner meets the objective (96.0%) on 100 GPU-hours, 50% fewer than the best fixed fleet, "
            "saving $200. It is the cheapest option that passes.",
        ),
        (
            {"planner": (0.96, 150), "fixed": (0.97, 200), "hpa": (0.95, 120)},
            "The planner meets the objective (96.0%) on 150 GPU-hours, 25% fewer than the best fixed fleet, "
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
    assert comparison(**options).verdict == verdict


def test_json_gives_no_saving_for_a_run_that_missed():
    missed, met = (json.loads(to_json(comparison(planner=(share, 100), fixed=(0.97, 200)))) for share in (0.9, 0.96))
    assert [(each["saving"], each["cheapest"]) for each in (missed, met)] == [(None, "fixed"), (0.5, "planner")]
