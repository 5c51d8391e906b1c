"""How right is `plan`? Check its answers on the fleet that serves every request, with measured timings.

Each case asks for the fleet at the present traffic and at twice that, and for the most that the first fleet holds. It
asks once from the profile, for a steady load, and once from the metrics of a swell served by half as many replicas
again as it needs. Exits 1 if an answer is out by more than one replica and by more than 10%.

    python -m bench.plan_accuracy [--seed N]
"""

import argparse
import math
import sys
from itertools import product

import numpy as np

from bench.variants import hardware_of, profile_of
from sla_planner.simulation.capacity import Answer, Capacity, plan
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import no_progress, run
from sla_planner.simulation.traffic.demand import generate_trace, poisson_arrivals_s
from tests.simulation.histories import calibration_of
from tests.simulation.small import setup_of

TOTAL_S, SCRAPE_S = 1800, 15
TRAFFIC = {"chat": (10, 1000, 250), "documents": (4, 3000, 150)}  # requests a second, input and output tokens
OBJECTIVES = {"h100x4": {"ttft_s": 1.5, "itl_s": 0.06}, "a100x4": {"ttft_s": 3.0, "itl_s": 0.09}}


def check(name, kind, aggregated, from_history, rng):
    """Print the case's row, and return for each answer whether it is within the tolerance."""
    rate, *lengths = TRAFFIC[kind]
    setup, seconds = setup_of(aggregated, **OBJECTIVES[name]), np.arange(TOTAL_S)
    shape = 1 + 0.4 * from_history * np.sin(2 * np.pi * seconds / TOTAL_S)

    def fleet_at(rate_per_s):
        trace = generate_trace(rng, poisson_arrivals_s(rng, rate_per_s * shape), *lengths)
        return RequestFleet(trace, dict.fromkeys(setup.workloads, hardware_of(name)), SCRAPE_S)

    fleets = fleet_at(rate), fleet_at(2 * rate)
    true = [Rivals(setup, fleet, no_progress).best_fixed().peak_replicas for fleet in fleets]
    if from_history:
        ran = {key: math.ceil(1.5 * count) for key, count in true[0].items()}
        capacity = Capacity.of_history(calibration_of(setup, fleets[0], ran), no_progress)
    else:
        profiles = dict.fromkeys(setup.workloads, profile_of(name))
        capacity = Capacity.of_profiles(profiles, rate, *lengths, no_progress)
    data = plan(capacity, setup, times=[2], rates_per_s=[], gpu_budgets=[]).data
    *traffic, most = (Answer(**fields) for fields in data["traffic"] + data["limits"])
    pairs = [(answer.gpus, sum(counts.values())) for answer, counts in zip(traffic, true, strict=True)]
    below, above = (run(setup, fleet_at(most.requests_per_s * f), most.replicas).attainment for f in (0.9, 1.1))
    marks = ", ".join(answer.question for answer in (*traffic, most) if answer.extrapolated)
    print(
        f"| {name}, {kind}, {'aggregated' if aggregated else 'prefill and decode'} "
        f"| {'History' if from_history else 'Profile'} | {' | '.join(f'{said} for {real}' for said, real in pairs)} "
        f"| {below:.1%}, {above:.1%} | {marks} |",
        flush=True,
    )
    return [*(abs(said - real) <= max(1, 0.1 * real) for said, real in pairs), below >= 0.95 > above]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    rng = np.random.default_rng(parser.parse_args().seed)
    print("| Case | From | Replicas, said for true | At 2x | Attainment at 0.9 and 1.1 of the limit | Extrapolated |")
    print("|---|---|---|---|---|---|")
    within = np.array([check(*case, rng) for case in product(OBJECTIVES, TRAFFIC, (True, False), (False, True))])
    print(f"Within the tolerance, of {len(within)}: {within.sum(axis=0).tolist()}")
    return int(not within.all())


if __name__ == "__main__":
    sys.exit(main())
