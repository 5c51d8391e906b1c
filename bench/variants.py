"""Does mixing GPU types save money? The planner with three variants, against the planner on the best single type.

The three serve Llama 2 70B with measured timings, request by request, behind each router. The single type is chosen
with hindsight: the cheapest on which the planner met the objective. A type that is capped or loses half of its nodes
cannot hold the load alone, so it is not tried. Every run starts cold on an oversized fleet, and the mix starts on H100s
alone. Attainment counts the whole run, and cost the time after the first hour. Exits 1 if a case misses its target.

    python -m bench.variants [CASE...] [--router ROUTER] [--seed N] [--timeline]
"""

import argparse
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from sla_planner.planning import Workload
from sla_planner.policy import parse_policy
from sla_planner.profiles import load_profile
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import RequestFleet, Router
from sla_planner.simulation.run import no_progress, run_planner
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.demand import Trace, generate_trace

PROFILES = Path(__file__).resolve().parents[2] / "shared/data/gpu"
GPUS = {"h100x4": 4, "a100x4": 4, "a100x2": 2}
PRICES = {"h100x4": 12.0, "a100x4": 5.2, "a100x2": 2.6}  # a replica: $3.00 for an H100-hour, $1.30 for a spot A100's
START = {"h100x4": 5, "a100x4": 8, "a100x2": 13}
OBJECTIVE = {"ttft": "2.5s", "itl": "120ms", "attainment": "95%", "window": "4h"}
HOUR_S, TOTAL_S, INTERVAL_S, STARTUP_S, MAX_REPLICAS = 3600, 4 * 3600, 15.0, 120.0, 64
LOSS_S = (2 * HOUR_S, 3 * HOUR_S)
CHAT, DOCUMENTS = (10.0, 600, 250), (3.0, 4000, 200)  # requests a second, and mean input and output tokens
CHEAP = ("a100x4", "a100x2")


@dataclass(frozen=True)
class Case:
    title: str
    target: float  # the most that the mix may cost, against the single type
    turns: bool = False
    caps: tuple[tuple[str, int], ...] = ()
    loses: bool = False


CASES = {
    "open": Case("Chat, no limits", 1.05),
    "capped": Case("Chat, A100s capped", 1.0, caps=(("a100x4", 2), ("a100x2", 6))),
    "turns": Case("Chat turns to documents", 1.0, turns=True),
    "spot": Case("Chat, half the A100s gone for an hour", 1.0, loses=True),
}


def profile_of(name):
    if not PROFILES.is_dir():
        sys.exit("The profiles are expected in ../shared/data/gpu, beside the checkout.")
    return load_profile(PROFILES / f"{name}-llama70b")


@cache
def hardware_of(name):
    return Hardware(profile_of(name))


@cache
def traffic(seed, turns):
    """A slow swell with a random period and phase. Where it turns, documents replace chat in the third hour."""
    rng, seconds = np.random.default_rng(seed), np.arange(TOTAL_S)
    swell = rng.uniform(0.85, 1.15) * (1 + 0.25 * np.sin(seconds / rng.uniform(900, 1800) + rng.uniform(0, 2 * np.pi)))
    turned = np.interp(seconds, (2.2 * HOUR_S, 2.7 * HOUR_S), (0, 1)) * turns
    parts = []
    for (rate, *lengths), share in ((CHAT, 1 - turned), (DOCUMENTS, turned)):
        counts = rng.poisson(rate * swell * share)
        parts.append(generate_trace(rng, np.repeat(seconds, counts) + rng.random(counts.sum()), *lengths))
    columns = [np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])]
    return Trace(*(column[columns[0].argsort()] for column in columns))


def policy_of(names, caps):
    variants = {
        name: {
            "scaleTargetRef": {"name": name},
            "maxReplicas": caps.get(name, MAX_REPLICAS),
            "costPerHour": PRICES[name],
        }
        for name in names
    }
    several = {"variants": [{"name": name, "minReplicas": 0} | fields for name, fields in variants.items()]}
    spec = {"objective": OBJECTIVE, "components": {"aggregated": several if len(names) > 1 else variants[names[0]]}}
    resource = {"apiVersion": "sla-planner.dev/v1alpha1", "kind": "SLAPolicy", "metadata": {"name": "llama"}}
    return parse_policy(resource | {"spec": spec})


@cache
def serve(names, router, seed, turns, caps=(), left=()):
    """The attainment, the dollars after the first hour, and each type's replicas. `left` is the room in the loss."""
    policy = policy_of(names, dict(caps))
    types = dict(zip(policy.workloads, names, strict=True))

    def room(key, offset_s):
        return dict(left).get(types[key], MAX_REPLICAS) if LOSS_S[0] <= offset_s < LOSS_S[1] else MAX_REPLICAS

    found = {key: Workload(0, 0, gpus_per_replica=GPUS[name], startup_s=STARTUP_S) for key, name in types.items()}
    setup = Setup(policy, found, room=room)
    fleet = RequestFleet(traffic(seed, turns), {k: hardware_of(name) for k, name in types.items()}, INTERVAL_S, router)
    start = {key: START[name] * (name == names[0]) for key, name in types.items()}
    outcome, _ = run_planner(setup, fleet, start, no_progress)
    replicas = {types[key]: counts for key, counts in outcome.replicas.items()}
    scored = slice(round(HOUR_S / INTERVAL_S), None)
    dollars = sum(PRICES[name] * counts[scored].sum() for name, counts in replicas.items()) * INTERVAL_S / HOUR_S
    return outcome.attainment, dollars, replicas


def serve_case(case, names, router, seed):
    """In a loss, each A100 type keeps nodes for half of the replicas that it had just before."""
    limits = {"caps": case.caps} if case.caps and len(names) > 1 else {}  # so that other cases share the run
    result = serve(names, router, seed, case.turns, **limits)
    before = round(LOSS_S[0] / INTERVAL_S) - 1
    left = tuple((name, int(result[2][name][before]) // 2) for name in names if name in CHEAP and case.loses)
    return serve(names, router, seed, case.turns, left=left) if left else result


def check(case, router, seed, timeline):
    """Print the case's row, and return whether it meets its target."""
    attainment, dollars, replicas = serve_case(case, tuple(GPUS), router, seed)
    whole = [name for name in GPUS if name not in CHEAP or not (case.caps or case.loses)]
    singles = {name: serve_case(case, (name,), router, seed) for name in whole}
    best = min(singles, key=lambda name: (singles[name][0] < 0.95, singles[name][1]))
    ratio = dollars / singles[best][1]
    passed = attainment >= 0.95 and ratio < case.target
    mix = ", ".join(f"{counts[round(HOUR_S / INTERVAL_S) :].mean():.1f}" for counts in replicas.values())
    print(
        f"| {case.title} | {router} | {attainment:.1%} | ${dollars:.0f} | {mix} | {best}: {singles[best][0]:.1%}, "
        f"${singles[best][1]:.0f} | {ratio:.2f} | {'yes' if passed else 'no'} |",
        flush=True,
    )
    for name, counts in replicas.items() if timeline else ():
        print(f"    {name}, every 5 minutes:", *(f"{count:2.0f}" for count in counts[:: round(300 / INTERVAL_S)]))
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--router", type=Router, choices=list(Router))
    parser.add_argument("--seed", type=int, default=0, help="0 to 99 are for development")
    parser.add_argument("--timeline", action="store_true", help="also print the replicas over time")
    args = parser.parse_args()
    print(f"| Case | Router | Attainment | Cost | Mean {', '.join(GPUS)} | Best single type | Ratio | On target |")
    print("|---|---|--:|--:|---|---|--:|---|")
    routers = [args.router] if args.router else Router
    passed = [check(CASES[name], router, args.seed, args.timeline) for name in args.cases for router in routers]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
