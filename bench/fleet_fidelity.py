"""Is the simulated fleet right? Serve the referee's scenarios on it and on NVIDIA's simulator, and compare.

Fixed fleets are tried at the referee's best size and with one replica fewer of each role, which is where attainment
is steepest. The planner runs as `simulate` runs it here, and through bench/referee_policy.py there. Exits 1 unless
GPU-hours agree within 5%, and attainment within 3 points wherever either side is within 5 points of the objective.

    pip install . -r ../shared/referee/requirements.txt    # in a virtual environment of its own
    python -m bench.fleet_fidelity [SCENARIO...]
"""

import argparse
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from bench.referee_policy import make_policy
from sla_planner.policy import Role
from sla_planner.profiles import load_profile
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.run import no_progress, run, run_planner
from sla_planner.simulation.setup import Setup, describe_counts
from sla_planner.simulation.traffic.demand import Trace

REFEREE = Path(__file__).resolve().parents[2] / "shared" / "referee"
INTERVAL_S = 15.0
MAX_ATTAINMENT_GAP, MAX_COST_GAP, NEAR_OBJECTIVE = 0.03, 0.05, 0.05


def referee(module):
    if not REFEREE.is_dir():
        sys.exit(f"skipped: the referee is not at {REFEREE}")
    if str(REFEREE) not in sys.path:
        sys.path.append(str(REFEREE))
    return import_module(module)


def referee_scenarios():
    return referee("scenarios").SCENARIOS


def trace_of(scenario):
    arrival_s, input_tokens, output_tokens = scenario.requests(np.random.default_rng(0)).T
    return Trace(arrival_s.copy(), input_tokens.astype(int), output_tokens.astype(int))


def setup_of(name, scenario):
    fields = {key: getattr(scenario, key) for key in ("ttft_s", "itl_s", "attainment", "startup_s", "max_replicas")}
    fields["gpus_per_replica"] = scenario.hardware.gpus_per_replica
    return Setup.drafted(name, "aggregated" in scenario.start, **fields)


def pairs(scenario, with_planner):
    """For each fleet: its name, our outcome and the referee's score."""
    cluster, requests = referee("cluster"), scenario.requests(np.random.default_rng(0))
    best = {Role(role): count for role, count in scenario.start.items()}
    setup = setup_of("fidelity", scenario)
    service = RequestFleet(
        trace_of(scenario), dict.fromkeys(best, Hardware(load_profile(scenario.hardware.folder))), INTERVAL_S
    )
    for fleet in (best, *(best | {role: count - 1} for role, count in best.items())):
        theirs = cluster.simulate(replace(scenario, start=fleet), requests, None)
        yield describe_counts(fleet), run(setup, service, fleet), theirs
    if with_planner:
        observer = cluster.Observer(scenario, make_policy(referee("run").Brief.of(scenario)))
        ours, _ = run_planner(setup, service, best, no_progress)
        yield "the planner", ours, cluster.simulate(scenario, requests, observer)


def main():
    scenarios = referee_scenarios()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", default=list(scenarios))
    parser.add_argument("--fixed-only", action="store_true", help="leave out the planner")
    args = parser.parse_args()
    print("| Scenario | Fleet | Attainment, ours | NVIDIA's | Points | GPU-hours, ours | NVIDIA's | Difference |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    failures = 0
    for name in args.names:
        for fleet, ours, theirs in pairs(scenarios[name], not args.fixed_only):
            gap, cost_gap = ours.attainment - theirs.attainment, ours.gpu_hours / theirs.gpu_hours - 1
            near = max(ours.attainment, theirs.attainment) >= scenarios[name].attainment - NEAR_OBJECTIVE
            failures += (near and abs(gap) > MAX_ATTAINMENT_GAP) or abs(cost_gap) > MAX_COST_GAP
            print(
                f"| `{name}` | {fleet} | {ours.attainment:.1%} | {theirs.attainment:.1%} | {gap * 100:+.1f} "
                f"| {ours.gpu_hours:.1f} | {theirs.gpu_hours:.1f} | {cost_gap:+.1%} |",
                flush=True,
            )
    print(f"{failures} outside the tolerance")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
