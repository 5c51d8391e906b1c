"""What the planner and its rivals would have done with the demand in a Prometheus's history."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

import numpy as np

from sla_planner.errors import PlannerError
from sla_planner.simulation.calibration import Calibration, beyond_history, calibrate
from sla_planner.simulation.comparison import Comparison
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import Outcome, Progress, choose_interval_s, run_planner
from sla_planner.simulation.setup import Setup, describe_counts
from sla_planner.simulation.traffic.recorded import Recording
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.history import past_snapshots
from sla_planner.telemetry.prometheus.client import Client
from sla_planner.words import duration, format_time, percent

_READING = "Reading the history"
_SHORT_HISTORY = 0.95  # of what was asked for
_ERROR = 0.25  # of the GPU-hours; seven of the eight cases of bench/backtest_accuracy.py are within it


def read_calibrated(client: Client, subject: Subject, start_s: float, end_s: float, progress: Progress) -> Calibration:
    """One model cannot fit two pod templates, so the history starts after the last rollout in it."""
    rollout_s = max((at_s for at_s in subject.template_since_s.values() if at_s < end_s), default=0.0)
    note = (
        f"A rollout ended at {format_time(rollout_s)}, so the history before it is left out. "
        "To include it, run without --kubeconfig and KUBECONFIG."
    )
    notes, start_s = [note] * (rollout_s > start_s), max(start_s, rollout_s)
    try:
        calibration = calibrate(subject.policy, _read(client, subject, start_s, end_s, progress), progress)
    except PlannerError as error:
        raise PlannerError(f"{error}\n{note}") if notes else error from None
    return replace(calibration, warnings=[*notes, *_warnings(calibration, end_s - start_s)])


def _read(client: Client, subject: Subject, start_s: float, end_s: float, progress: Progress) -> Recording:
    """Where Prometheus holds much less than was asked for, what it does hold is read again in finer steps."""
    step_s = choose_interval_s(end_s - start_s)
    snapshots = past_snapshots(client, subject, start_s, end_s, step_s, lambda done, _: progress(_READING, done))
    first_s = max(start_s, Recording(subject.policy, snapshots, step_s).start_s - step_s)
    if choose_interval_s(end_s - first_s) < step_s:
        return _read(client, subject, first_s, end_s, progress)
    # Where scrapes are slower than the steps, each reading is repeated. Keep it once.
    stride = max(round(median(snapshot.readings.window_s for snapshot in snapshots) / step_s), 1)
    return Recording(subject.policy, snapshots[::-stride][::-1], step_s * stride)


def _warnings(calibration: Calibration, asked_s: float) -> Iterator[str]:
    """What the history lacks, and whether the simulation fits it."""
    history = calibration.history
    if (held_s := len(history.arrivals) * history.interval_s) + 2 * history.interval_s < _SHORT_HISTORY * asked_s:
        yield f"The history goes back only {duration(held_s)} of the {duration(asked_s)} asked for."
    if causes := history.gap_causes:
        yield (
            f"{duration(causes.total() * history.interval_s)} of the history has no usable data "
            f"({', '.join(reason for reason, _ in causes.most_common())}). These gaps are left out of every figure."
        )
    if calibration.is_poor:
        yield (
            "The simulation reproduces what ran poorly, so take these figures as rough. If the model, the engine or "
            "the GPUs changed in this period, choose a --since that starts after the change."
        )


def backtest(setup: Setup, calibration: Calibration, progress: Progress) -> Comparison:
    fleet, history, warnings = calibration.fleet, calibration.history, list(calibration.warnings)
    setup = replace(setup, start_s=history.start_s)
    start = {
        key: min(max(int(history.replicas[key][0]), settings.min_replicas), settings.max_replicas)
        for key, settings in setup.workloads.items()
    }
    planner, timeline = run_planner(setup, fleet, start, progress)
    rivals = Rivals(setup, fleet, progress)
    fixed = rivals.best_fixed()
    ran = Outcome.of(setup, history.interval_s, calibration.observed_attainment, history.replicas)
    least, most = {key: int(np.nanmin(counts)) for key, counts in ran.replicas.items()}, ran.peak_replicas
    ranges = describe_counts(most) if least == most else ", ".join(f"{least[key]} to {most[key]} {key}" for key in most)
    hpa = rivals.tuned_hpa(fixed.peak_replicas, start)
    options = {"planner": planner, "actual": replace(ran, description=ranges), "fixed": fixed, "hpa": hpa}
    if ratios := beyond_history(fleet, history, planner.replicas):
        loads = " and ".join(f"{key} replicas {ratio:.1f} times" for key, ratio in ratios.items())
        warnings.append(
            f"The planner loads {loads} as heavily as they were seen, so their latency there is "
            "extrapolated. To be surer, shrink the real fleet part of the way and backtest again."
        )
    assumptions = [
        "The simulated hardware is fitted to the whole history, which the planner is never shown. Each interval's "
        "demand is served at its mean load, in bursts where the record shows them, and what is beyond capacity queues.",
        f"The recorded latencies are fitted best by bursts that move the rate by {percent(fleet.spread)} within an "
        f"interval, and {duration(fleet.overhead_s)} of TTFT outside the engines.",
        "What ran is not simulated. Its attainment is estimated from the recorded histograms, and its GPU-hours count "
        "the replicas that were serving, but not those that were starting.",
    ]
    error = max(_ERROR, 1 / max(sum(fixed.peak_replicas.values()), 2))  # a small fleet can be one replica out
    error_range = 1 / (1 + error), 1 + error + fleet.spread  # bursts can need more than the means show
    title = f"Backtest of {setup.policy.key}"
    return Comparison(title, setup, fleet, options, timeline, assumptions, warnings, calibration, error_range)
