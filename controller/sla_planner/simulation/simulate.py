"""The planner and its rivals on a request trace."""

from collections.abc import Mapping
from dataclasses import replace

from sla_planner.planning import Profile
from sla_planner.policy import WorkloadId
from sla_planner.simulation.calibration import Calibration
from sla_planner.simulation.comparison import Comparison
from sla_planner.simulation.fleet.interface import Hardware, longest_measured
from sla_planner.simulation.fleet.requests import RequestFleet, Router
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import Progress, choose_interval_s, run_planner
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.trace_files import TraceFile
from sla_planner.words import duration, percent

_GUIDE_REQUESTS = 20_000  # a search starts on this many of a long trace's requests, which takes a few seconds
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
        (hardware, overhead_s), longest = timings.hardware(), timings.history.long_prompt()
        origin, warnings = f"the history of {setup.policy.key}", [*warnings, *timings.warnings]
    else:
        hardware, overhead_s = {key: Hardware(profile) for key, profile in timings.items()}, 0.0
        origin, longest = "the profile", longest_measured(timings.values())
    if (share := (trace.input_tokens > longest).mean()) > _BEYOND_PROFILE:
        passing = f"{percent(share)} of the prompts pass the {longest:,.0f} tokens of {origin}"
        warnings.append(f"{passing}, so their timings are extrapolated.")
    interval_s = choose_interval_s(trace.arrival_s[-1])
    fleet = RequestFleet(trace, hardware, interval_s, router, overhead_s=overhead_s)
    every = len(trace) // _GUIDE_REQUESTS
    guide = replace(fleet, trace=trace.abridged(interval_s, every)) if every > 1 else None
    rivals = Rivals(setup, fleet, progress, guide)
    fixed = rivals.best_fixed()
    hpa = rivals.tuned_hpa(fixed.peak_replicas, fixed.peak_replicas)
    planner, timeline = run_planner(setup, fleet, fixed.peak_replicas, progress)
    assumptions = [
        f"Prompts average {trace.input_tokens.mean():,.0f} tokens and answers {trace.output_tokens.mean():,.0f}. "
        f"Every request is served on timings from {origin}, with no prefix cache.",
        "The autoscalers start from the best fixed fleet, and are not shown those timings.",
        *assumptions_of(setup, fleet),
    ]
    options = {"planner": planner, "fixed": fixed, "hpa": hpa}
    return Comparison(f"Simulation of {file.name}", setup, options, timeline, assumptions, warnings)


def assumptions_of(setup: Setup, fleet: RequestFleet) -> list[str]:
    batch_limit = min(each.batch_limit for each in fleet.hardware.values())
    return [
        setup.describe_replicas(fleet.interval_s),
        f"Autoscalers decide every {duration(fleet.interval_s)}, and start-ups are rounded up to a multiple of that.",
        f"Requests are routed {fleet.routing}. Engines batch up to {batch_limit}, first come first served.",
        "The planner starts cold, sees only past metrics, and has an objective window no longer than this run. Its "
        "rivals are tuned with hindsight on this very traffic, which nobody can do beforehand.",
    ]
