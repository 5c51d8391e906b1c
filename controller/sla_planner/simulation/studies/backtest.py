"""What the planner and its rivals would have done with the demand in a Prometheus's history."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

import numpy as np

from sla_planner import planning
from sla_planner.errors import PlannerError
from sla_planner.policy import WorkloadId
from sla_planner.simulation.report.comparison import Comparison
from sla_planner.simulation.rivals import Rival, Rivals, describe_counts
from sla_planner.simulation.run import Outcome, Progress, choose_interval_s, no_progress, run_planner
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.studies.calibration import Calibration, beyond_history, calibrate
from sla_planner.simulation.traffic.recorded import Recording
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.history import past_snapshots
from sla_planner.telemetry.prometheus.client import Client
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.words import duration, format_time, percent

_SHORT_HISTORY = 0.95  # of what was asked for
_ERROR = 0.25  # of the GPU-hours: about the largest that bench/backtest_accuracy.py finds on smooth traffic


@dataclass(frozen=True)
class Backtest:
    """Which history to read."""

    subject: Subject
    since_s: float
    until_s: float  # Unix time
    workloads: Mapping[WorkloadId, planning.Workload] = field(default_factory=dict)  # as the cluster has them now


def read_calibrated(connection: Connection, asked: Backtest, progress: Progress) -> Calibration:
    """One model cannot fit two pod templates, so the history starts after the last rollout in it."""
    rollout_s = max((at_s for at_s in asked.subject.template_since_s.values() if at_s < asked.until_s), default=0.0)
    if rollout_s <= asked.until_s - asked.since_s:
        return _read_calibrated(Client(connection), asked, progress)
    note = (
        f"A rollout ended at {format_time(rollout_s)}, so the history before it is left out. "
        "To include it, run without --kubeconfig and KUBECONFIG."
    )
    try:
        calibration = _read_calibrated(Client(connection), replace(asked, since_s=asked.until_s - rollout_s), progress)
    except PlannerError as error:
        raise PlannerError(f"{error}\n{note}") from None
    return replace(calibration, cautions=[note, *calibration.cautions])


def _read_calibrated(client: Client, asked: Backtest, progress: Progress) -> Calibration:
    """Where Prometheus holds much less than was asked for, what it does hold is read again in finer steps."""
    start_s, policy = asked.until_s - asked.since_s, asked.subject.policy
    reading = partial(progress, "Reading the history")
    while True:
        interval_s = choose_interval_s(asked.until_s - start_s)
        snapshots = past_snapshots(client, asked.subject, start_s, asked.until_s, interval_s, reading)
        start_s = max(start_s, Recording(policy, snapshots, interval_s).start_s - interval_s)
        if choose_interval_s(asked.until_s - start_s) == interval_s:
            break
    # Where scrapes are slower than the steps, each reading is repeated. Keep it once.
    stride = max(round(median(snapshot.readings.window_s for snapshot in snapshots) / interval_s), 1)
    calibration = calibrated(Setup.of(policy, {}), snapshots[::-stride][::-1], interval_s * stride, progress)
    return replace(calibration, cautions=list(_cautions(calibration, asked.since_s)))


def calibrated(setup: Setup, snapshots: Sequence[planning.Snapshot], step_s: float, progress: Progress) -> Calibration:
    def counted() -> Iterator[planning.Snapshot]:
        for done, snapshot in enumerate(snapshots, 1):
            progress("Learning the hardware", done, len(snapshots))
            yield snapshot

    history = Recording(setup.policy, snapshots, step_s)
    state = planning.warm_start(setup.policy, counted(), planning.State())
    models = {key: model for key in setup.workloads if (model := planning.model_of(state, key))}
    if len(models) == len(setup.workloads):
        return calibrate(history, models, setup.objective, progress)
    if (at_best := history.attainment(history.miss_bounds(setup.objective)[0])) < setup.objective.attainment:
        raise PlannerError(
            f"more GPUs are needed: what ran attained at most {percent(at_best)}. It was never calm enough to "
            "learn the hardware from, so how many more cannot be said; add replicas, then try again"
        )
    unknown = " and ".join(key for key in setup.workloads if key.variant and key not in models)
    where, fix = (f" on {unknown}", ", or leave that variant out of the policy") if unknown else ("", "")
    raise PlannerError(
        f"the history has too little steady traffic{where} to learn the hardware from; choose a longer --since{fix}"
    )


def _cautions(calibration: Calibration, since_s: float) -> Iterator[str]:
    """What the history lacks, and whether the simulation fits it."""
    history = calibration.history
    if (held_s := len(history.arrivals) * history.interval_s) + 2 * history.interval_s < _SHORT_HISTORY * since_s:
        yield f"The history goes back only {duration(held_s)} of the {duration(since_s)} asked for."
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


def backtest(connection: Connection, asked: Backtest, progress: Progress = no_progress) -> Comparison:
    calibration = read_calibrated(connection, asked, progress)
    setup = Setup.of(asked.subject.policy, asked.workloads, calibration.history.start_s)
    return compare(setup, calibration, progress)


def compare(setup: Setup, calibration: Calibration, progress: Progress) -> Comparison:
    fleet, history = calibration.fleet, calibration.history
    start = {
        key: min(max(int(history.replicas[key][0]), settings.min_replicas), settings.max_replicas)
        for key, settings in setup.workloads.items()
    }
    planner = run_planner(setup, fleet, start, progress)
    rivals = Rivals(setup, fleet, progress)
    fixed = rivals.best_fixed()
    hpa = rivals.tuned_hpa(fixed.outcome.peak_replicas, start)
    ran = Outcome.of(setup, history.interval_s, calibration.reproduction.observed_attainment, history.replicas)
    others = {"actual": Rival(ran, _describe_fleet(history)), "fixed": fixed, "hpa": hpa}
    title, cautions = (
        f"Backtest of {setup.policy.key}",
        [*calibration.cautions, *_extrapolation(calibration, planner[0])],
    )
    error = max(_ERROR, 1 / max(sum(fixed.levels.values()), 2))  # a small fleet can be one replica out
    return replace(
        Comparison.of(title, setup, fleet, planner, others, _assumptions(calibration), cautions),
        fits=calibration.fits,
        reproduction=calibration.reproduction,
        error_range=(1 / (1 + error), 1 + error + fleet.spread),  # bursts can need more than the means show
    )


def _describe_fleet(history: Recording) -> str:
    least, most = ({r: int(pick(counts)) for r, counts in history.replicas.items()} for pick in (np.nanmin, np.nanmax))
    return describe_counts(most) if least == most else ", ".join(f"{least[r]} to {most[r]} {r}" for r in most)


def _assumptions(calibration: Calibration) -> list[str]:
    fleet = calibration.fleet
    return [
        "The simulated hardware is fitted to the whole history, which the planner is never shown. Each interval's "
        "demand is served at its mean load, in bursts where the record shows them, and what is beyond capacity queues.",
        f"The recorded latencies are fitted best by bursts that move the rate by {fleet.spread:.0%} within an "
        f"interval, and {fleet.overhead_s * 1000:,.0f} ms of TTFT outside the engines.",
        "What ran is not simulated. Its attainment is estimated from the recorded histograms, and its GPU-hours count "
        "the replicas that were serving, but not those that were starting.",
    ]


def _extrapolation(calibration: Calibration, planner: Outcome) -> Iterator[str]:
    ratios = beyond_history(calibration.fleet, calibration.history, planner.replicas)
    if beyond := [f"{key} replicas {ratio:.1f} times" for key, ratio in ratios.items()]:
        yield (
            f"The planner loads {' and '.join(beyond)} as heavily as they were seen, so their latency there is "
            "extrapolated. To be surer, shrink the real fleet part of the way and backtest again."
        )
