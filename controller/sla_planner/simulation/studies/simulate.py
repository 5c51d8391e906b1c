"""The planner and its rivals on a request trace, or on the demo's generated day."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf
from typing import TypeAlias

import numpy as np

from sla_planner.planning import DecodePoint, PrefillPoint, Profile
from sla_planner.policy import Role, WorkloadId, parse_policy
from sla_planner.simulation.fleet.flow import FlowFleet
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import RequestFleet, Router
from sla_planner.simulation.report.comparison import Comparison
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import Progress, choose_interval_s, no_progress, run_planner
from sla_planner.simulation.setup import DEFAULT_STARTUP_S, Counts, Setup, objective_of
from sla_planner.simulation.studies.calibration import Calibration
from sla_planner.simulation.traffic.demand import Demand, Trace, generate_trace
from sla_planner.simulation.traffic.trace_files import TraceFile

Source: TypeAlias = Calibration | Mapping[WorkloadId, Profile]  # where the hardware's timings come from

_GUIDED_REQUESTS = 40_000  # past this, a search that served every request of every trial would take over ten seconds
_BEYOND_PROFILE = 0.05  # the share of requests longer than any that was measured, above which it is worth a warning
_HOUR_S = 3600
_INTERVAL_S = 120.0  # with a modest request rate, this keeps the run to a few seconds


@dataclass(frozen=True)
class Plan:
    """The deployment to simulate. A limit that is not given is infinite."""

    ttft_s: float = inf
    itl_s: float = inf
    attainment: float = 0.95
    aggregated: bool = False
    gpus_per_replica: int = 1
    startup_s: float = DEFAULT_STARTUP_S
    max_replicas: int = 256
    e2e_s: float = inf

    def setup(self, name: str) -> Setup:
        roles = (Role.AGGREGATED,) if self.aggregated else (Role.PREFILL, Role.DECODE)
        components = {r.value: {"scaleTargetRef": {"name": r.value}, "maxReplicas": self.max_replicas} for r in roles}
        resource = {"apiVersion": "sla-planner.dev/v1alpha1", "kind": "SLAPolicy", "metadata": {"name": name}}
        policy = parse_policy(resource | {"spec": {"objective": objective_of(vars(self)), "components": components}})
        return Setup(policy, dict.fromkeys(roles, self.gpus_per_replica), dict.fromkeys(roles, self.startup_s))


def simulate(file: TraceFile, profile: Profile, plan: Plan, progress: Progress = no_progress) -> Comparison:
    setup = plan.setup("simulation")
    return simulate_on(dict.fromkeys(setup.workloads, profile), file, setup, Router.ROUND_ROBIN, progress)


def simulate_on(source: Source, file: TraceFile, setup: Setup, router: Router, progress: Progress) -> Comparison:
    if isinstance(source, Calibration):
        hardware, overhead_s, demand = source.fleet.hardware, source.fleet.overhead_s, source.fleet.demand
        longest = float(demand.input_tokens.max() * np.quantile(demand.input_shape, 1 - _BEYOND_PROFILE / 5))
        origin, cautions = f"the history of {setup.policy.key}", [*file.cautions, *source.cautions]
    else:
        hardware, overhead_s = {key: Hardware(profile) for key, profile in source.items()}, 0.0
        origin, cautions, longest = "the profile", [*file.cautions], longest_measured(source.values())
    trace, guide = file.trace, None
    if (share := (trace.input_tokens > longest).mean()) > _BEYOND_PROFILE:
        cautions.append(
            f"{share:.0%} of the prompts pass the {longest:,.0f} tokens of {origin}, so their timings are extrapolated."
        )
    interval_s = choose_interval_s(trace.arrival_s[-1])
    fleet = RequestFleet(trace, hardware, interval_s, router, overhead_s=overhead_s)
    if len(trace) > _GUIDED_REQUESTS:
        guide = FlowFleet(Demand.of(trace, interval_s), hardware).tuned(overhead_s)
    rivals = Rivals(setup, fleet, progress, guide)
    fixed = rivals.best_fixed()
    start = fixed.outcome.peak_replicas
    others = {"fixed": fixed, "hpa": rivals.tuned_hpa(start, start)}
    assumptions = [
        f"Prompts average {trace.input_tokens.mean():,.0f} tokens and answers {trace.output_tokens.mean():,.0f}. "
        f"Every request is served on timings from {origin}, with no prefix cache.",
        "The autoscalers start from the best fixed fleet, and are not shown those timings.",
    ]
    planner = run_planner(setup, fleet, start, progress)
    return Comparison.of(f"Simulation of {file.name}", setup, fleet, planner, others, assumptions, cautions)


def longest_measured(profiles: Iterable[Profile]) -> float:
    return min(
        min(max(p.input_tokens for p in each.prefill), max(p.context_tokens for p in each.decode)) for each in profiles
    )


DEMO_PLAN = Plan(ttft_s=5.0, itl_s=0.06, gpus_per_replica=4, startup_s=120.0, max_replicas=16)
_INPUT_TOKENS, _OUTPUT_TOKENS = 6000, 900
_HOURS = (0, 3, 6, 8, 10, 11, 12.5, 14.5, 17, 19, 21, 24)
_REQUESTS_PER_S = (0.35, 0.2, 0.3, 0.8, 1.5, 1.7, 1.1, 1.6, 1.0, 0.55, 0.75, 0.35)
_OUTAGE_H = (12.0, 12.5)
_SLOW_H, _SLOWDOWN = (18.0, 20.0), 1.15
_NEAR_BEST_FIXED: Counts = {Role.PREFILL: 5, Role.DECODE: 5}  # where the search for it starts

# Invented, to resemble a 70B model on four older GPUs. Steps get dearer once the batch passes 16.
_PREFILL_S = {100: 0.06, 1000: 0.22, 2000: 0.42, 4000: 0.86, 8000: 1.9}
_STEP_S = {
    1000: {1: 0.036, 8: 0.038, 16: 0.040, 32: 0.048, 64: 0.070},
    6000: {1: 0.037, 8: 0.044, 16: 0.052, 32: 0.072, 64: 0.118},
}
DEMO_PROFILE = Profile(
    prefill=tuple(PrefillPoint(*point) for point in _PREFILL_S.items()),
    decode=tuple(DecodePoint(batch, size, s) for size, sweep in _STEP_S.items() for batch, s in sweep.items()),
    kv_capacity_tokens=480_000,
)


def demo(progress: Progress = no_progress) -> Comparison:
    setup = DEMO_PLAN.setup("demo")
    hardware = dict.fromkeys(setup.workloads, Hardware(DEMO_PROFILE))
    fleet = RequestFleet(_day(), hardware, _INTERVAL_S, slowdown=_slowdown)
    fixed = Rivals(setup, fleet, progress).best_fixed(near=_NEAR_BEST_FIXED)
    outage = range(*(round(hour * _HOUR_S / _INTERVAL_S) for hour in _OUTAGE_H))
    planner = run_planner(setup, fleet, fixed.outcome.peak_replicas, progress, outage)
    assumptions = [
        f"The traffic is generated, with prompts of {_INPUT_TOKENS:,} tokens and answers of {_OUTPUT_TOKENS} on "
        "average, and the hardware is invented. Neither says what your own fleet would save: backtest does.",
        f"Prometheus is down from {_clock(_OUTAGE_H)}, and the GPUs run {_SLOWDOWN - 1:.0%} slow "
        f"from {_clock(_SLOW_H)}.",
    ]
    return Comparison.of("A simulated day", setup, fleet, planner, {"fixed": fixed}, assumptions)


def _day() -> Trace:
    rng = np.random.default_rng(0)
    seconds = np.arange(24 * _HOUR_S)
    counts = rng.poisson(np.interp(seconds / _HOUR_S, _HOURS, _REQUESTS_PER_S))
    arrival_s = np.sort(np.repeat(seconds, counts) + rng.random(counts.sum()))
    return generate_trace(rng, arrival_s, _INPUT_TOKENS, _OUTPUT_TOKENS)


def _slowdown(time_s: float) -> float:
    return _SLOWDOWN if _SLOW_H[0] < time_s / _HOUR_S <= _SLOW_H[1] else 1.0


def _clock(hours: tuple[float, float]) -> str:
    return " to ".join(f"{int(hour):02}:{round(hour % 1 * 60):02}" for hour in hours)
