"""The planner beside the other options in a demo, a simulation or a backtest, and the report that is made of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, starmap
from math import inf
from typing import TypeVar

import numpy as np

from sla_planner import report
from sla_planner.planning import Reason
from sla_planner.planning.constants import DAY_S
from sla_planner.report import Axis, Chart, Floats, Report, Section, Series, clock, downsample, highest, part_starts
from sla_planner.simulation.calibration import Calibration
from sla_planner.simulation.outcome import FOOTNOTE, Outcome, amount, dollars, rounded, windows_in_words
from sla_planner.simulation.run import Fit, Timeline
from sla_planner.simulation.setup import Setup
from sla_planner.words import duration, number, percent

T = TypeVar("T")

_NAMES = {"planner": "sla-planner", "actual": "What ran", "fixed": "Best fixed fleet", "hpa": "Tuned HPA"}
_PHRASES = {"actual": "what ran", "fixed": "the best fixed fleet", "hpa": "an HPA tuned with hindsight"}
_COLOURS = {"planner": report.BLUE, "actual": report.BLACK, "fixed": report.GREY, "hpa": report.ORANGE}
_LIMITS = (Reason.AT_MAXIMUM, Reason.GPU_BUDGET, Reason.OBJECTIVE_UNREACHABLE)
_SAME_COST = 0.005  # options this close are said to cost the same
_MISS_POINTS = 168  # a week's hours
_JSON_POINTS = 96  # enough to see the shape, and few enough to read
_TIMELINE_NOTE = (
    "Starting replicas count, as they are paid for. Latency is that under the planner, and may pass the objective for "
    "short times. A correction factor is observed over predicted latency, and is 1 while the model is right."
)
_RECORDED_NOTE = (
    "Starting replicas count, as they are paid for. Misses may pass the budget for short times, as the objective is "
    "judged over whole windows. Latency is that of what ran."
)


@dataclass(frozen=True)
class Comparison:
    title: str
    setup: Setup
    options: dict[str, Outcome]  # keyed and ordered as in `_NAMES`
    timeline: Timeline
    assumptions: Sequence[str]
    warnings: Sequence[str] = ()
    calibration: Calibration | None = None  # of a backtest

    @property
    def requests(self) -> float:
        return float(np.nansum(self.timeline.requests_per_s)) * self.timeline.interval_s

    @property
    def baseline(self) -> str:
        """What the planner would replace."""
        return "actual" if "actual" in self.options else "fixed"

    def meets(self, key: str) -> bool:
        return self.options[key].meets

    @property
    def in_dollars(self) -> bool:
        """Options are ranked by cost where the policy prices its workloads, and otherwise by GPU-hours."""
        has_prices = any(settings.cost_per_hour for settings in self.setup.workloads.values())
        return has_prices and self.setup.priced and self.options[self.baseline].cost > 0

    def spent(self, key: str) -> float:
        return self.options[key].cost if self.in_dollars else self.options[key].gpu_hours

    @property
    def saving(self) -> float:
        """The share of the baseline's spending that the planner saves. Negative where it spends more."""
        return 1 - self.spent("planner") / self.spent(self.baseline)

    @property
    def cheapest(self) -> str | None:
        """The cheapest option that meets the objective. The planner wins a tie."""
        spent = {key: self.spent(key) for key in self.options if self.meets(key)}
        return next((key for key in spent if spent[key] <= min(spent.values()) * (1 + _SAME_COST)), None)

    @property
    def needs_more_gpus(self) -> bool:
        """What ran missed the objective, and a larger fleet does better or the planner is held at its maximum."""
        if "actual" not in self.options or self.meets("actual"):
            return False
        fixed, actual = self.options["fixed"], self.options["actual"]
        larger = any(replicas > actual.peak_replicas[key] for key, replicas in fixed.peak_replicas.items())
        return (larger and fixed.attainment > actual.attainment) or Reason.AT_MAXIMUM in self.limits

    @property
    def limits(self) -> dict[Reason, float]:
        """Each limit that held the planner back for long enough to matter, with its share of the time."""
        return self.options["planner"].held_back(*_LIMITS)

    def stretches(self, values: Iterable[T | None]) -> list[tuple[T, float, float]]:
        """Each run of intervals with one true value, with its start and its end in seconds."""
        found, index = [], 0
        for value, run in groupby(values):
            start, index = index, index + len(list(run))
            if value:
                found.append((value, start * self.timeline.interval_s, index * self.timeline.interval_s))
        return found

    def report(self) -> Report:
        setup, length_s = self.setup, self.timeline.intervals * self.timeline.interval_s
        gaps = self.stretches(np.isnan(self.timeline.requests_per_s))
        cells = {key: _cells(self, key) for key in self.options}
        rows = [[_NAMES[key], *cells[key].values(), each.description] for key, each in self.options.items()]
        fits, check = self.timeline.fits, [self.calibration.check] if self.calibration else []
        note = _RECORDED_NOTE if self.calibration else _TIMELINE_NOTE
        sections = [
            Section("Load, replicas and latency", note, timeline=_time_charts(self, length_s)),
            Section(
                "Cost against attainment",
                "The best choice is the one furthest left that is still above the line.",
                plots=[_cost_chart(self)],
                table=[["", *cells["planner"], ""], *rows],
            ),
            Section(
                "The model over its data",
                "Each dot is one interval. The fleet's latency is set against the planner's model at the same load.",
                plots=[_fit_chart(latency, fit) for latency, fit in fits.items()],
            ),
            Section("Fallback", lines=[] if self.calibration else _fallbacks(self, length_s)),
            Section("Gaps", lines=[f"{duration(end - at)} from {clock(setup.start_s, at)}" for _, at, end in gaps]),
            Section("Check", lines=check),
        ]
        baseline = cells[self.baseline]
        return Report(
            title=self.title,
            summary=f"{self.requests:,.0f} requests in {duration(length_s)}. {setup.describe_objective()}",
            verdict=_verdict(self),
            good_news=self.meets("planner"),
            sections=sections,
            warnings=_warnings(self),
            assumptions=self.assumptions,
            data=_data(self),
            footnote=FOOTNOTE,
            headlines=[
                (name, cell, f"{_NAMES[self.baseline]}: {baseline[name]}") for name, cell in cells["planner"].items()
            ],
        )


def _verdict(result: Comparison) -> str:
    """A run that missed the objective is not said to save anything."""

    def spending(key: str) -> str:
        return f"{'for' if result.in_dollars else 'on'} {amount(result.spent(key), result.in_dollars)}"

    def when(key: str) -> str:
        missed, count = result.options[key].missed_windows, len(result.options[key].windows)
        return f" in {missed} of {windows_in_words(result.setup, count)}" * (missed > 0 and count > 1)

    sentences, saving, baseline, planner = [], result.saving, result.baseline, result.options["planner"]
    if baseline == "actual" and not result.meets(baseline):
        peak = " at the peak" * (planner.meets and saving > 0)
        lead = f"More GPUs are needed{peak}: what" if result.needs_more_gpus else "What"
        overall, days = percent(result.options[baseline].attainment), when(baseline)
        how = f"missed the objective{days} ({overall} overall)" if days else f"attained only {overall}"
        sentences.append(f"{lead} ran {how}.")
    overall = percent(planner.attainment) + " overall" * bool(when("planner"))
    outcome = f"the objective{when('planner')} ({overall}) {spending('planner')}"
    same, less = ("as much", "less") if result.in_dollars else ("as many", "fewer")
    if not result.meets("planner"):
        against = f", against {spending(baseline).partition(' ')[2]} for {_PHRASES[baseline]}" * bool(when("planner"))
        sentences.append(f"The planner misses {outcome}{against}.")
    elif abs(saving) < _SAME_COST:
        sentences.append(f"The planner meets {outcome}, {same} as {_PHRASES[baseline]}.")
    else:
        change, verb = (less, "saving") if saving > 0 else ("more", "costing another")
        money = f", {verb} {dollars(abs(saving) * result.options[baseline].cost)}" * result.setup.priced
        sentences.append(
            f"The planner meets {outcome}, {percent(abs(saving))} {change} than {_PHRASES[baseline]}{money}."
        )
    if (cheapest := result.cheapest) and cheapest != "planner":
        sentences.append(f"The cheapest option that passes is {_PHRASES[cheapest]}, {spending(cheapest)}.")
    else:
        sentences.append("It is the cheapest option that passes." if cheapest else "No option passes.")
    if hours := planner.likely:
        sentences.append(f"The planner's true need is likely {' to '.join(map(number, hours))} GPU-hours.")
    if result.setup.gpus_assumed:
        sentences.append("This assumes 1 GPU a replica.")
    return " ".join(sentences)


def _warnings(result: Comparison) -> list[str]:
    warnings = [*result.setup.warnings.values(), *result.warnings]
    if not result.meets("fixed"):
        warnings.append(
            "No fixed fleet within the replica limits meets the objective, so the one shown only comes close to "
            "the best that is possible. Allow more GPUs, relax the objective or use faster replicas."
        )
    for reason, share in result.limits.items():
        warnings.append(f"The planner reported {reason} for {percent(share)} of the time. {reason.advice}")
    return warnings


def _cells(result: Comparison, key: str) -> dict[str, str]:
    option = result.options[key]
    missed = "Days missed" if result.setup.objective.window_s == DAY_S else "Windows missed"
    return {
        "Attainment": percent(option.attainment) + " (missed)" * (not option.meets and len(option.windows) == 1),
        **({missed: f"{option.missed_windows} of {len(option.windows)}"} if len(option.windows) > 1 else {}),
        "GPU-hours": number(option.gpu_hours),
        **({"Cost": dollars(option.cost)} if result.setup.priced else {}),
        "Peak GPUs": str(option.peak_gpus),
    }


def _fallbacks(result: Comparison, length_s: float) -> list[str]:
    """One line for each time that the flag rose, with its reasons in turn."""
    lines, causes = [], result.stretches(result.timeline.fallback)
    for _, start_s, end_s in result.stretches(map(bool, result.timeline.fallback)):
        reasons = dict.fromkeys(reason for reason, at_s, _ in causes if start_s <= at_s < end_s)
        ending = f"cleared at {clock(result.setup.start_s, end_s)}" if end_s < length_s else "up at the end"
        lines.append(f"Raised at {clock(result.setup.start_s, start_s)} ({', then '.join(reasons)}), {ending}")
    return lines


def _time_charts(result: Comparison, length_s: float) -> list[Chart]:
    timeline, objective, time = result.timeline, result.setup.objective, Axis.time(result.setup.start_s, length_s)
    flags = {
        ("Fallback flag", report.YELLOW): [bool(reason and not result.calibration) for reason in timeline.fallback],
        ("No data", report.PALE_GREY): np.isnan(timeline.requests_per_s).tolist(),
    }
    bands = [Series(*look, "band", np.where(on, inf, np.nan)) for look, on in flags.items() if any(on)]
    charts = [area_chart("Requests a second", time, timeline.requests_per_s, bands)]
    for key in result.setup.workloads:
        counts = {name: option.replicas[key] for name, option in result.options.items()}
        charts.append(counts_chart(f"{key.variant or key.capitalize()} replicas", time, counts, bands))
    whose = "actual" if result.calibration else "planner"
    if result.calibration:
        charts.append(misses_chart(result.options, time))
    for name, limit_s in objective.limits_s.items():
        tail = replace(_line(whose, timeline.tail_s[name]), style="line")
        series = [tail, Series("Objective", report.RED, "dashed", [limit_s]), *bands]
        title = f"{name.upper()} p{objective.attainment * 100:g}"
        charts.append(Chart(title, time, Axis.latency(limit_s, highest([tail.y])), series, limit_s))
    for name, factors in () if result.calibration else timeline.correction.items():
        reach = max(highest([abs(factors - 1)]), 0.1)  # at least this, so that noise looks like noise
        series = [Series("", report.PURPLE, "line", factors), *bands]
        charts.append(Chart(f"{name.upper()} correction", time, Axis.linear(max(1 - reach, 0), 1 + reach), series))
    return charts


def _line(option: str, values: Floats) -> Series:
    return Series(_NAMES[option], _COLOURS[option], "bold" if option == "planner" else "line", values)


def area_chart(title: str, time: Axis, values: Floats, bands: Sequence[Series] = ()) -> Chart:
    area = Series("", report.GREEN, "area", values)
    return Chart(title, time, Axis.linear(0, 1.05 * highest([values])), [area, *bands])


def counts_chart(title: str, time: Axis, counts: Mapping[str, Floats], bands: Sequence[Series] = ()) -> Chart:
    axis = Axis.linear(0, max(1.15 * highest(counts.values()), 3))  # at least 3, so that ticks are whole
    return Chart(title, time, axis, [*starmap(_line, counts.items()), *bands])


def misses_chart(options: Mapping[str, Outcome], time: Axis) -> Chart:
    """Of the planner and of what ran, each over parts of the time that are long enough to read."""
    requests, budget = options["actual"].requests, 1 - options["actual"].goal
    total = downsample(requests, _MISS_POINTS)
    shares = {
        key: downsample(each.misses * requests, _MISS_POINTS) / np.where(total, total, np.nan)
        for key, each in options.items()
        if key in ("planner", "actual")
    }
    axis = Axis.linear(0, min(max(1.05 * highest(shares.values()), 2 * budget), 1), partial(percent, up=True))
    lines = [*starmap(_line, shares.items()), Series("Objective", report.RED, "dashed", [budget])]
    return Chart("Requests that miss", time, axis, lines, budget)


def _cost_chart(result: Comparison) -> Chart:
    goal, options = result.setup.objective.attainment, result.options
    x = Axis.linear(0, 1.1 * max(map(result.spent, options)), title="Dollars" if result.in_dollars else "GPU-hours")
    lowest = min(goal, *(option.worst for option in options.values()))
    y = Axis.linear(max(lowest - (1 - lowest) / 2, 0), 1, percent)
    points = [Series(_NAMES[k], _COLOURS[k], "points", [options[k].worst], [result.spent(k)]) for k in options]
    title = "Attainment" + " in the worst window" * (len(options["planner"].windows) > 1)
    return Chart(title, x, y, [*points, Series("Objective", report.RED, "dashed", [goal])])


def _fit_chart(latency: str, fit: Fit) -> Chart:
    """Above twice the median the axis goes in ratios, as an overloaded interval can be a hundred times slower."""
    load, observed_s, modelled_s = np.array(fit)[:, np.isfinite(fit).all(axis=0)]
    x = Axis.linear(0, 1.05 * highest([load]), title="Requests a second to each replica")
    usual_s = float(f"{2 * np.median(observed_s):.1g}") if observed_s.any() else 0
    dots = [
        Series("Modelled", report.BLUE, "dots", modelled_s, load),
        Series("Observed", report.GREY, "dots", observed_s, load),
    ]
    return Chart(f"Mean {latency.upper()}", x, Axis.latency(usual_s or 1, highest([observed_s, modelled_s])), dots)


def _data(result: Comparison) -> dict[str, object]:
    objective, timeline = result.setup.objective, result.timeline
    fallbacks = result.stretches(timeline.fallback)
    data: dict[str, object] = {
        "objective": {f"{name}_s": objective.limits_s.get(name) for name in timeline.tail_s}
        | {"attainment": objective.attainment},
        "requests": round(result.requests),
        "start_unix_s": result.setup.start_s or None,
        "duration_s": timeline.intervals * timeline.interval_s,
        "interval_s": timeline.interval_s,
        **{key: option.data(result.setup.priced) for key, option in result.options.items()},
        "saving": rounded(result.saving) if result.meets("planner") else None,
        "cheapest": result.cheapest,
        "fallbacks": [{"reason": reason, "start_s": start_s, "end_s": end_s} for reason, start_s, end_s in fallbacks],
    }
    if calibration := result.calibration:
        gaps = result.stretches(np.isnan(timeline.requests_per_s))
        data["needs_more_gpus"] = result.needs_more_gpus
        data["gaps"] = [{"start_s": start_s, "end_s": end_s} for _, start_s, end_s in gaps]
        data["reproduction"] = {
            "observed_attainment": rounded(calibration.actual.attainment),
            "simulated_attainment": rounded(calibration.simulated_attainment),
            **{f"{latency}_error": rounded(error) for latency, error in calibration.errors.items()},
        }
    series = {
        "requests_per_s": timeline.requests_per_s,
        **{f"{key}_replicas": counts for key, counts in result.options["planner"].replicas.items()},
        **{f"{latency}_tail_s": values for latency, values in timeline.tail_s.items()},
        **{f"{latency}_correction": values for latency, values in timeline.correction.items()},
    }
    data["timeline"] = {
        "start_s": [index * timeline.interval_s for index in part_starts(timeline.intervals, _JSON_POINTS)],
        **{name: list(map(rounded, downsample(values, _JSON_POINTS))) for name, values in series.items()},
    }
    return data
