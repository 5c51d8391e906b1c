"""One run: an autoscaler sizes a fleet that serves every request, and is billed for every replica."""

from collections import Counter, deque
from collections.abc import Callable, Container
from dataclasses import replace
from math import ceil
from typing import NamedTuple, TypeAlias, get_args

import numpy as np

from sla_planner import planning
from sla_planner.planning import Decision, Latency, Missing, Reason, Snapshot, State, Workload
from sla_planner.policy import Mode, WorkloadId, parse_policy
from sla_planner.report import Floats
from sla_planner.simulation.fleet.interface import Counters, Period, longest_wait_s
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.outcome import Outcome
from sla_planner.simulation.setup import Counts, Setup
from sla_planner.telemetry.readings.scrapes import ScrapeReader
from sla_planner.telemetry.readings.traffic import nothing_read

# Given an interval's index, what happened in it, and the ready and desired replicas, it returns new desired counts.
Autoscaler: TypeAlias = Callable[[int, Period, Counts, Counts], Counts]

# Called with a stage's name and the share of it that is done, which is 0 where that is not known.
Progress: TypeAlias = Callable[[str, float], None]

_INTERVALS_S = (15.0, 30.0, 60.0, 120.0, 180.0)  # beyond three minutes an autoscaler no longer behaves as it does live
_MAX_INTERVALS = 2000  # a decision takes a few milliseconds, so this many take about ten seconds
_OUTAGE = Missing(Reason.PROMETHEUS_UNREACHABLE, "a simulated outage")
_SHORTEST_WINDOW_S = 600  # that a policy allows


def no_progress(stage: str, share: float) -> None:
    """A `Progress` that shows nothing."""


def choose_interval_s(duration_s: float) -> float:
    """The live planner's interval, or a longer one where the decisions would be too many to wait for."""
    return next((step_s for step_s in _INTERVALS_S if duration_s / step_s <= _MAX_INTERVALS), _INTERVALS_S[-1])


def run(
    setup: Setup, fleet: RequestFleet, start: Counts, autoscaler: Autoscaler | None = None, goal: float = 0.0
) -> Outcome:
    """Without an autoscaler the fleet is fixed. The run stops as soon as its attainment cannot reach `goal`.

    A replica with no node is not billed. One whose node is taken away drains, as it does after a spot notice.
    """
    workloads, objective = setup.workloads, setup.objective
    met, missed, billed = 0.0, 0.0, []
    delays = {key: setup.startup_intervals(key, fleet.interval_s) for key in workloads}
    ready, scheduled, desired = dict(start), dict(start), dict(start)
    starting: dict[WorkloadId, list[int]] = {key: [] for key in workloads}  # the interval after which each is ready
    recent_arrivals = deque[float](maxlen=ceil(longest_wait_s(objective) / fleet.interval_s))
    for index, period in enumerate(fleet.serve(ready)):
        billed.append([scheduled[key] + period.gauges[key].draining for key in workloads])
        misses = period.misses(objective)
        recent_arrivals.append(period.arrivals)
        met += period.completions - misses
        missed += misses
        # Requests that have waited longer than the limit will miss, although they have not finished yet.
        overdue = max(sum(gauges.waiting for gauges in period.gauges.values()) - sum(recent_arrivals), 0)
        if goal > 0 and missed + overdue > (1 - goal) * fleet.requests + 0.5:
            break
        if autoscaler:
            desired |= autoscaler(index, period, ready, desired)
        for key in workloads:
            scheduled[key] = setup.scheduled(key, desired[key], (index + 1) * fleet.interval_s)
            lacking = max(scheduled[key] - ready[key], 0)
            due = (starting[key] + [index + delays[key]] * lacking)[:lacking]
            starting[key] = [at for at in due if at > index]
            ready[key] = scheduled[key] - len(starting[key])
    replicas = dict(zip(workloads, np.array(billed, dtype=float).T, strict=True))
    return Outcome.of(setup, fleet.interval_s, min(float(met) / fleet.requests, 1.0), replicas)


class Fit(NamedTuple):
    """One mean latency in each interval, as observed and as modelled, with the load that caused it."""

    requests_per_replica_s: Floats
    observed_s: Floats
    modelled_s: Floats


class Timeline:
    """One entry for each interval of the planner's run. NaN is a gap, or nothing to measure."""

    def __init__(self, intervals: int, interval_s: float) -> None:
        self.intervals, self.interval_s = intervals, interval_s
        self.requests_per_s = np.full(intervals, np.nan)
        self.tail_s = {name: np.full(intervals, np.nan) for name in ("ttft", "itl", "e2e")}  # the objective's quantile
        self.correction = {latency: np.full(intervals, np.nan) for latency in get_args(Latency)}
        self.fits = {latency: Fit(*np.full((3, intervals), np.nan)) for latency in get_args(Latency)}
        self.fallback: list[Reason | None] = [None] * intervals
        self.limits = Counter[Reason]()  # the intervals in which each guard or note was in force

    def add_period(self, index: int, period: Period, quantile: float) -> None:
        self.requests_per_s[index] = period.arrivals / self.interval_s
        if count := len(period.finished.ttft_s):
            rank = int(quantile * count)
            for name, tails_s in self.tail_s.items():
                tails_s[index] = np.partition(period.finished.latency_s(name), rank)[rank]

    def add_decision(self, index: int, decision: Decision) -> None:
        self.fallback[index] = decision.fallback.reason if decision.fallback else None
        guards = {step.reason for part in decision.components.values() for step in part.adjustments}
        self.limits.update(guards | {note.reason for note in decision.notes})
        for part in sorted(decision.components.values(), key=lambda part: part.ready or 0):  # the largest variant stays
            for latency, estimate in part.latencies.items():
                self.correction[latency][index] = estimate.correction
                if part.ready and decision.arrivals_per_s and estimate.observed_s and estimate.predicted_s:
                    fit = self.fits[latency]
                    fit.requests_per_replica_s[index] = decision.arrivals_per_s * (part.load_share or 1) / part.ready
                    fit.observed_s[index], fit.modelled_s[index] = estimate.observed_s, estimate.predicted_s


def run_planner(
    setup: Setup,
    fleet: RequestFleet,
    start: Counts,
    progress: Progress,
    outage: Container[int] = (),  # intervals in which the fleet serves on, but the planner cannot see it
    warm: State | None = None,  # what it learned before `setup.start_s`; without it, the planner starts cold
) -> tuple[Outcome, Timeline]:
    """The simulated planner is in charge, even if the real one is paused or in a dry run.

    The run is judged as a whole, so the objective's window is shortened to the run's length.
    """
    window_s = min(setup.objective.window_s, max(fleet.intervals * fleet.interval_s, _SHORTEST_WINDOW_S))
    resource = setup.changed(window_s=window_s).policy.to_resource()
    resource["spec"]["mode"], resource["metadata"]["annotations"] = Mode.SCALE.value, {}
    policy, state, timeline = parse_policy(resource), warm or State(), Timeline(fleet.intervals, fleet.interval_s)
    counters, reader = Counters(fleet.hardware), ScrapeReader(fleet.interval_s, fleet.interval_s)
    reader.add(counters.scrape(setup.start_s))

    def decide(index: int, period: Period, ready: Counts, desired: Counts) -> Counts:
        nonlocal state
        progress("Running the planner", (index + 1) / fleet.intervals)
        now_s = setup.start_s + (index + 1) * fleet.interval_s
        counters.count(period)
        timeline.add_period(index, period, setup.objective.attainment)
        reader.add(counters.scrape(now_s))
        readings = nothing_read(setup.workloads, _OUTAGE, fleet.interval_s) if index in outage else reader.read(now_s)
        if fleet.dispatcher:
            readings = replace(readings, backlog=float(len(fleet.dispatcher.backlog)))
        workloads: dict[WorkloadId, Workload | Missing] = {
            key: Workload(
                desired=desired[key],
                ready=ready[key],
                draining=period.gauges[key].draining,
                unschedulable=desired[key] - setup.scheduled(key, desired[key], index * fleet.interval_s),
                gpus_per_replica=setup.gpus(key),
                startup_s=setup.startup_intervals(key, fleet.interval_s) * fleet.interval_s,
            )
            for key in setup.workloads
        }
        decision, state = planning.step(policy, Snapshot(now_s, readings, workloads), state)
        timeline.add_decision(index, decision)
        if fleet.dispatcher:
            fleet.dispatcher.spare_tokens_per_s = decision.spare_tokens_per_s or 0.0
        return decision.targets

    outcome = run(setup, fleet, start, decide)
    limits = {reason: count / fleet.intervals for reason, count in timeline.limits.items()}
    return replace(outcome, description="default settings", limits=limits), timeline
