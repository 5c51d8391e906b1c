"""What the planner and its rivals would have done with the demand in a Prometheus's history."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sla_planner.errors import PlannerError
from sla_planner.planning import Reason, Snapshot, history_spans
from sla_planner.planning.constants import HOUR_S, MINUTE_S
from sla_planner.simulation.autoscaled import autoscale
from sla_planner.simulation.calibration import Calibration, calibrate
from sla_planner.simulation.comparison import Comparison
from sla_planner.simulation.fleet.service import Service, burstiness
from sla_planner.simulation.outcome import Outcome
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import Progress, Timeline
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.recorded import NoHistoryError, Recording
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.history import past_snapshots
from sla_planner.telemetry.prometheus.client import Client, PrometheusError
from sla_planner.words import duration, format_time, percent

_FINE_STEP_S, _FINELY_READ_S = 15, 4 * HOUR_S  # a history this short is read finely, to give the model more windows
_SHORT_HISTORY = 0.95  # of what was asked for
# The likely error in GPU-hours, which bench/backtest_accuracy.py checks: always; for each unit of the log of the load
# by which a replica passes any that was seen; and upwards for each unit of burstiness, as a minute's mean hides peaks.
_ERROR, _ERROR_BEYOND, _ERROR_BURSTS = 0.1, 0.2, 0.5

RULE = (
    "The planner chooses its rule at least daily, by its own search on earlier traffic alone, and sets the counts "
    "each minute. Live, it chooses hourly and decides every 15 s."
)
METHOD = (
    "The hardware is learned from the whole history, and is served as a fluid, a minute at a time: the share of "
    "requests that miss follows the load on a replica, by a curve that is fitted to the misses that really happened.",
    RULE,
    "What ran is recorded. Its attainment is estimated from the histograms, and each replica that was added is taken "
    "to have held its GPUs for one start-up before it served.",
)


def read_recording(
    client: Client, subject: Subject, start_s: float, end_s: float, progress: Progress, whole: bool = False
) -> Recording:
    """The period, and what a live start would have read before it.

    Unless the `whole` period is wanted, what came before the last rollout teaches only the pattern of the load.
    """
    rollout_s = max((at_s for at_s in subject.template_since_s.values() if at_s < end_s), default=0.0)
    note = (
        f"A rollout ended at {format_time(rollout_s)}, so the history before it is left out. "
        "review includes it, as does a run without --kubeconfig and KUBECONFIG."
    )
    notes, start_s = ([note], rollout_s) if rollout_s > start_s and not whole else ([], start_s)

    def read(from_s: float, until_s: float, step_s: float, stage: str = "Reading the history") -> list[Snapshot]:
        snapshots = past_snapshots(client, subject, from_s + 1, until_s, step_s, lambda done, _: progress(stage, done))
        return list(_once_each(snapshots, step_s))

    try:
        snapshots = read(start_s, end_s, MINUTE_S if end_s - start_s > _FINELY_READ_S else _FINE_STEP_S)
        usable = Recording.usable(snapshots)
    except NoHistoryError as error:
        raise NoHistoryError("\n".join([str(error), *notes])) from None
    first_s, last_s = max(usable[0].time_s - 2 * MINUTE_S, start_s, rollout_s), min(usable[-1].time_s + MINUTE_S, end_s)
    if 0 < last_s - first_s <= _FINELY_READ_S < end_s - start_s:  # the present pods have little of that period
        kept = [each for each in snapshots if not first_s < each.time_s <= last_s]
        snapshots = sorted(kept + read(first_s, last_s, _FINE_STEP_S), key=lambda each: each.time_s)
    (week_s, coarse_s), (days_s, _), _ = history_spans(_FINE_STEP_S)
    with suppress(PrometheusError):  # as in a live start, the older spans are optional
        for back_s, later_s, step_s in ((days_s, 0, MINUTE_S), (week_s, days_s, coarse_s)):
            snapshots[:0] = read(start_s - back_s, start_s - later_s, step_s, "Reading the week before")
    history = Recording(subject.policy, snapshots, start_s, rollout_s)
    history.warnings += [*notes, *_lacks(history, end_s - start_s)]
    return history


def _once_each(snapshots: Sequence[Snapshot], step_s: float) -> Iterator[Snapshot]:
    """Where scrapes are slower than the steps, each reading is repeated."""
    last_s = -math.inf
    for snapshot in snapshots:
        if snapshot.time_s - last_s >= snapshot.readings.window_s - step_s / 2:
            last_s = snapshot.time_s
            yield snapshot


def _lacks(history: Recording, asked_s: float) -> Iterator[str]:
    known = history.known[history.first :]
    if (held_s := len(known) * MINUTE_S) + 2 * history.snapshots[0].readings.window_s < _SHORT_HISTORY * asked_s:
        yield f"The history goes back only {duration(held_s)} of the {duration(asked_s)} asked for."
    covered, batch = history.tokens()
    if batch:
        yield (
            f"Batch requests took {percent(batch / (covered + batch))} of the tokens. The simulated fleets serve only "
            "the others, so batch work that does not fit in their spare capacity would cost more."
        )
    if not known.all():
        yield (
            f"{duration(int((~known).sum()) * MINUTE_S)} of the history has no usable data "
            f"({', '.join(reason for reason, _ in history.gap_causes.most_common())}). "
            "These gaps are left out of every figure."
        )


def calibrated(setup: Setup, history: Recording, progress: Progress) -> Calibration:
    progress("Learning the hardware", 0)
    try:
        calibration = calibrate(setup, history)
    except PlannerError as error:
        raise PlannerError("\n".join([str(error), *history.warnings])) from None
    poor = (
        "The simulation reproduces what ran poorly, so take these figures as rough. If the model, the engine or "
        "the GPUs changed in this period, choose a --since that starts after the change."
    )
    return replace(calibration, warnings=[*history.warnings, *[poor] * calibration.is_poor])


def with_range(outcome: Outcome, setup: Setup, service: Service) -> Outcome:
    """The range is wider beyond the loads that were seen and for a small fleet, and keeps within the replica bounds."""
    ends, heavier = np.zeros(2), service.heavier(outcome.replicas, service)
    bursts = burstiness(service.loads[service.first :])
    for key, counts in outcome.replicas.items():
        settings, error = setup.workloads[key], _ERROR + _ERROR_BEYOND * math.log(max(heavier[key], 1))
        change = np.maximum(counts * error, (counts > 0) / 2)  # in a small fleet, half a replica on average
        both = np.array([counts - change / (1 + error), counts + change + counts * _ERROR_BURSTS * bursts])
        both = both.clip(np.minimum(settings.min_replicas, counts), settings.max_replicas)
        ends += np.nansum(both, axis=1) * setup.gpus(key) * MINUTE_S / HOUR_S
    return replace(outcome, likely=(float(ends[0]), float(ends[1])))


def planned(setup: Setup, service: Service, progress: Progress) -> tuple[Outcome, list[str]]:
    """The planner's outcome, and what to doubt about it."""
    planner, warnings = with_range(autoscale(setup, service, progress), setup, service), []
    if ratios := service.beyond(planner.replicas, service):
        loads = " and ".join(f"{key} replicas {ratio:.1f} times" for key, ratio in ratios.items())
        warnings.append(
            f"The planner loads {loads} as heavily as they were seen, so their latency there is "
            "extrapolated. To be surer, shrink the real fleet part of the way and backtest again."
        )
    if service.first < HOUR_S / MINUTE_S:
        warnings.append("There is no earlier history, so the planner starts cold and keeps more spare at first.")
    return planner, warnings


def backtest(calibration: Calibration, progress: Progress) -> Comparison:
    service, history = calibration.service, calibration.history
    setup = replace(calibration.setup, start_s=service.start_s + service.first * MINUTE_S)
    planner, doubts = planned(setup, service, progress)
    rivals = Rivals(setup, service, progress)
    fixed = rivals.best_fixed(calibration.actual.peak_replicas)
    hpa = rivals.tuned_hpa(fixed.peak_replicas, fixed.peak_replicas)
    options = {"planner": planner, "actual": calibration.actual}
    options |= {"fixed": with_range(fixed, setup, service), "hpa": with_range(hpa, setup, service)}
    judged = slice(service.first, None)
    known = np.where(service.known, 1.0, np.nan)[judged]
    timeline = Timeline(len(known), MINUTE_S)
    timeline.requests_per_s = history.judged_requests / MINUTE_S
    timeline.tail_s = {name: history.tail_s(name)[judged] * known for name in timeline.tail_s}
    cause: Reason | None = next((reason for reason, _ in history.gap_causes.most_common()), None)
    timeline.fallback, timeline.fits = [None if each else cause for each in service.known[judged]], calibration.fits
    assumptions = [
        *METHOD,
        setup.describe_replicas(),
        "The rivals are tuned with hindsight on this very traffic, which nobody can do beforehand.",
    ]
    warnings = [*calibration.warnings, *doubts]
    return Comparison(f"Backtest of {setup.policy.key}", setup, options, timeline, assumptions, warnings, calibration)
