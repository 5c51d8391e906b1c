"""How right is a backtest? Compare what it infers from metrics alone with the truth, on the league's traffic.

Each case is served request by request on a fleet half as large again as it needs, and scraped every 15 s. The backtest
sees only those readings. The truth is `simulate`, which has the requests and the real timings. Both route round robin,
with no prefix cache. The fixed fleet is also the first answer of `plan`. Exits 1 if a printed range misses the truth.

    python -m bench.backtest_accuracy [CASE...]
"""

import argparse
import math
import sys

from bench.fleet_fidelity import referee, setup_of, trace_of
from sla_planner.profiles import load_profile
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import RequestFleet, Router
from sla_planner.simulation.run import no_progress
from sla_planner.simulation.simulate import simulate
from sla_planner.simulation.traffic.trace_files import TraceFile
from tests.simulation.histories import backtest_of

SCRAPE_S = 15
OPTIONS = ("planner", "fixed", "hpa")


def check(number, size):
    """Print the case's row, and return whether every range holds the truth."""
    case = referee("draw").draw(number)
    scenario = case.scenario
    profile, trace = load_profile(scenario.hardware.folder), trace_of(scenario)
    setup = setup_of("league", scenario)
    profiles, file = dict.fromkeys(setup.workloads, profile), TraceFile(case.title, trace)
    truth = simulate(profiles, file, setup_of("simulation", scenario), Router.ROUND_ROBIN, no_progress)
    ran = {key: math.ceil(size * count) for key, count in truth.options["fixed"].peak_replicas.items()}
    inferred = backtest_of(setup, RequestFleet(trace, dict.fromkeys(ran, Hardware(profile)), SCRAPE_S), ran)
    errors = [inferred.options[key].gpu_hours / truth.options[key].gpu_hours for key in OPTIONS]
    low, high = inferred.error_range
    held = all(low <= 1 / error <= high for error in errors)
    cells = " | ".join(f"{error - 1:+.0%}" for error in errors)
    print(f"| {number} | {case.title} | {cells} | {low:.2f} to {high:.2f} | {'yes' if held else 'no'} |", flush=True)
    return held


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", type=int, default=range(12))
    parser.add_argument("--size", type=float, default=1.5, help="of the recorded fleet, against the best fixed one")
    args = parser.parse_args()
    print("| Case | Traffic | Error in GPU-hours: planner | Fixed fleet | HPA | Printed range | Holds the truth |")
    print("|---|---|---|---|---|---|---|")
    held = [check(number, args.size) for number in args.cases]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
