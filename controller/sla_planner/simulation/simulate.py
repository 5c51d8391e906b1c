"""The planner and its rivals on a request trace, or on the demo's generated day."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sla_planner.planning import DecodePoint, PrefillPoint, Profile
from sla_planner.policy import WorkloadId
from sla_planner.report import clock
from sla_planner.simulation.calibration import Calibration
from sla_planner.simulation.comparison import Comparison
from sla_planner.simulation.fleet.flow import FlowFleet
from sla_planner.simulation.fleet.interface import Hardware, longest_measured
from sla_planner.simulation.fleet.requests import RequestFleet, Router
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import Progress, choose_interval_s, run_planner
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.demand import Demand, generate_trace, poisson_arrivals_s
from sla_planner.simulation.traffic.trace_files import TraceFile
from sla_planner.words import percent

_GUIDED_REQUESTS = 40_000  # past this, a search that served every request of every trial would take over ten seconds
_BEYOND_PROFILE = 0.05  # the share of requests longer than any that was measured, above which it is worth a warning


def simulate(
    timings: Calibration | Mapping[WorkloadId, Profile],
    file: TraceFile,
    setup: Setup,
    router: Router,
    progress: Progress,
) -> Comparison:
    trace, warnings = file.trace, list(file.warnings)
    if isinstance(timings, Calibration):
        hardware, overhead_s, demand = timings.fleet.hardware, timings.fleet.overhead_s, timings.fleet.demand
        longest = float(demand.input_tokens.max() * np.quantile(demand.input_shape, 1 - _BEYOND_PROFILE / 5))
        origin, warnings = f"the history of {setup.policy.key}", [*warnings, *timings.warnings]
    else:
        hardware, overhead_s = {key: Hardware(profile) for key, profile in timings.items()}, 0.0
        origin, longest = "the profile", longest_measured(timings.values())
    if (share := (trace.input_tokens > longest).mean()) > _BEYOND_PROFILE:
        passing = f"{percent(share)} of the prompts pass the {longest:,.0f} tokens of {origin}"
        warnings.append(f"{passing}, so their timings are extrapolated.")
    interval_s = choose_interval_s(trace.arrival_s[-1])
    fleet = RequestFleet(trace, hardware, interval_s, router, overhead_s=overhead_s)
    guided = len(trace) > _GUIDED_REQUESTS
    guide = FlowFleet(Demand.of(trace, interval_s), hardware).tuned(overhead_s) if guided else None
    rivals = Rivals(setup, fleet, progress, guide)
    fixed = rivals.best_fixed()
    hpa = rivals.tuned_hpa(fixed.peak_replicas, fixed.peak_replicas)
    planner, timeline = run_planner(setup, fleet, fixed.peak_replicas, progress)
    assumptions = [
        f"Prompts average {trace.input_tokens.mean():,.0f} tokens and answers {trace.output_tokens.mean():,.0f}. "
        f"Every request is served on timings from {origin}, with no prefix cache.",
        "The autoscalers start from the best fixed fleet, and are not shown those timings.",
    ]
    options = {"planner": planner, "fixed": fixed, "hpa": hpa}
    return Comparison(f"Simulation of {file.name}", setup, fleet, options, timeline, assumptions, warnings)


# Invented, to resemble a 70B model on four older GPUs. Steps get dearer once the batch passes 16.
DEMO_GPUS = 4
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
_POLICY = {"ttft_s": 5, "itl_s": 0.06, "gpus_per_replica": DEMO_GPUS, "startup_s": 120, "max_replicas": 16}
_HOUR_S = 3600
_INTERVAL_S = 120.0  # with a modest request rate, this keeps the run to a few seconds
_INPUT_TOKENS, _OUTPUT_TOKENS = 6000, 900
_HOURS = (0, 3, 6, 8, 10, 11, 12.5, 14.5, 17, 19, 21, 24)
_REQUESTS_PER_S = (0.35, 0.2, 0.3, 0.8, 1.5, 1.7, 1.1, 1.6, 1.0, 0.55, 0.75, 0.35)
_OUTAGE_S = (12 * _HOUR_S, 12 * _HOUR_S + 1800)
_SLOW_S, _SLOWDOWN = (18 * _HOUR_S, 20 * _HOUR_S), 1.15


def demo(gpu_price: float | None, progress: Progress) -> Comparison:
    setup = replace(Setup.drafted("demo", aggregated=False, **_POLICY), gpu_price=gpu_price)
    rng = np.random.default_rng(0)
    rates = np.interp(np.arange(24 * _HOUR_S) / _HOUR_S, _HOURS, _REQUESTS_PER_S)
    fleet = RequestFleet(
        generate_trace(rng, poisson_arrivals_s(rng, rates), _INPUT_TOKENS, _OUTPUT_TOKENS),
        dict.fromkeys(setup.workloads, Hardware(DEMO_PROFILE)),
        _INTERVAL_S,
        slowdown=lambda time_s: _SLOWDOWN if _SLOW_S[0] < time_s <= _SLOW_S[1] else 1.0,
    )
    fixed = Rivals(setup, fleet, progress).best_fixed(near=dict.fromkeys(setup.workloads, 5))
    outage = range(*(round(time_s / _INTERVAL_S) for time_s in _OUTAGE_S))
    planner, timeline = run_planner(setup, fleet, fixed.peak_replicas, progress, outage)
    down, slow = (" to ".join(clock(0, time_s) for time_s in span) for span in (_OUTAGE_S, _SLOW_S))
    assumptions = [
        f"The traffic is generated, with prompts of {_INPUT_TOKENS:,} tokens and answers of {_OUTPUT_TOKENS} on "
        "average, and the hardware is invented. Neither says what your own fleet would save: backtest does.",
        f"Prometheus is down from {down}, and the GPUs run {percent(_SLOWDOWN - 1)} slow from {slow}.",
    ]
    return Comparison("A simulated day", setup, fleet, {"planner": planner, "fixed": fixed}, timeline, assumptions)
