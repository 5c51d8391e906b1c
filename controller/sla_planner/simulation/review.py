"""Every served model's history beside what the planner would have used, ranked by the saving."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sla_planner import report
from sla_planner.errors import PlannerError
from sla_planner.planning import Reason
from sla_planner.planning.constants import DAY_S, HOUR_S, MINUTE_S
from sla_planner.report import Axis, Cell, Chart, Floats, Report, Section, Series, highest
from sla_planner.simulation.backtest import METHOD, calibrated, planned
from sla_planner.simulation.calibration import what_ran
from sla_planner.simulation.comparison import line, misses_chart
from sla_planner.simulation.outcome import MONTH_H, Outcome, rounded, windows_in_words
from sla_planner.simulation.run import Progress
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.recorded import Recording
from sla_planner.words import duration, format_time, number, percent

_NIGHT_H = 8  # the quietest hours in a row
_QUIET = 0.5  # they are a night if their load is below this share of the other hours'
_NOTABLE = 0.03  # of a model's GPU-hours; less than this is not worth a sentence
_LISTED_WINDOWS = 7
_CSV_FIGURES = ("gpu_hours", "cost", "attainment", "missed_windows", "peak_gpus")


@dataclass(frozen=True)
class Obstacle:
    kind: str
    gpu_hours: float | None  # that are at stake
    detail: str


@dataclass(frozen=True)
class Reviewed:
    """One model. Without `planner` it could not be judged, and `reason` says why."""

    namespace: str
    name: str
    origin: str = ""  # of its policy: applied, file or drafted
    setup: Setup | None = None
    requests: Floats | None = None  # in each minute from `setup.start_s`; NaN in a gap
    tokens: float = 0.0  # read and written
    actual: Outcome | None = None
    planner: Outcome | None = None
    reason: str | None = None
    no_metrics: bool = False
    warnings: Sequence[str] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def priced(self) -> bool:
        return bool(self.setup and self.setup.priced)

    def saved(self, what: str) -> float | None:
        """`gpu_hours` or `cost`. None where the planner attains less than both the objective and what ran."""
        actual, planner = self.actual, self.planner
        if not (actual and planner) or planner.attainment < min(planner.goal, actual.attainment):
            return None
        return None if what == "cost" and not self.priced else float(getattr(actual, what) - getattr(planner, what))

    @property
    def cost_per_million_tokens(self) -> float | None:
        return self.actual.cost / self.tokens * 1e6 if self.actual and self.priced and self.tokens else None

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        """The most valuable first."""
        if not (self.setup and self.actual and self.planner and self.requests is not None):
            return [Obstacle("NoMetrics" if self.no_metrics else "NotJudged", None, self.reason or "")]
        found = (
            *_waste(self.setup, self.requests, self.actual, self.planner),
            *_limits(self.setup, self.actual, self.planner),
        )
        return sorted(found, key=lambda each: -(each.gpu_hours or 0))


def review_model(model: Reviewed, setup: Setup, history: Recording, progress: Progress) -> Reviewed:
    """What ran is kept even where the planner cannot be judged."""
    judged, setup = slice(history.first, None), replace(setup, start_s=history.start_s + history.first * MINUTE_S)
    requests = np.where(history.known, history.requests, np.nan)[judged]
    tokens = float(np.nansum(requests * (history.input_tokens + history.output_tokens)[judged]))
    notes = [*setup.warnings.values(), *history.warnings]
    model = replace(model, setup=setup, requests=requests, tokens=tokens, warnings=notes)
    if not np.nansum(requests):
        asleep, nothing = bool(setup.policy.spec.scale_to_zero), np.zeros(len(history.known))
        fewest = setup.filled(dict.fromkeys(setup.policy.spec.components, 0), next(setup.orders()))
        planner = Outcome.by_minute(
            setup, requests, nothing[judged], {key: nothing[judged] + n * (not asleep) for key, n in fewest.items()}
        )
        return replace(
            model, actual=what_ran(setup, history, nothing), planner=replace(planner, likely=(planner.gpu_hours,) * 2)
        )
    try:
        calibration = calibrated(setup, history, progress)
    except PlannerError as error:
        return replace(
            model, actual=what_ran(setup, history, history.misses()[0]), reason=str(error).partition("\n")[0]
        )
    planner, doubts = planned(setup, calibration.service, progress)
    warnings = [*setup.warnings.values(), *calibration.warnings, *doubts]
    return replace(model, actual=calibration.actual, planner=planner, warnings=warnings)


def _waste(setup: Setup, requests: Floats, actual: Outcome, planner: Outcome) -> Iterator[Obstacle]:
    if not np.nansum(requests):
        yield Obstacle("Unused", actual.gpu_hours, "No request arrived. Remove it, or set scaleToZero.")
        return
    known = ~np.isnan(requests)
    hours = ((setup.start_s + np.arange(len(requests)) * MINUTE_S) % DAY_S // HOUR_S).astype(int)
    nights = [known & ((hours - first) % 24 < _NIGHT_H) for first in range(24)] if len(set(hours[known])) == 24 else []
    first = min(range(len(nights)), key=lambda first: float(requests[nights[first]].mean()), default=None)
    parts = {"Oversized": (known, "On average")}
    if first is not None and requests[nights[first]].mean() < _QUIET * requests[known & ~nights[first]].mean():
        when = f"Idle from {first:02}:00 to {(first + _NIGHT_H) % 24:02}:00 UTC, when"
        parts = {"IdleAtNight": (nights[first], when), "Oversized": (known & ~nights[first], "In the busier hours")}
    for kind, (minutes, when) in parts.items():
        held, needed = (float(each.gpus[minutes].mean()) for each in (actual, planner))
        if (spare := (held - needed) * minutes.sum() * MINUTE_S / HOUR_S) > _NOTABLE * actual.gpu_hours:
            yield Obstacle(kind, spare, f"{when} it holds {number(held)} GPUs and needs {number(needed)}.")


def _limits(setup: Setup, actual: Outcome, planner: Outcome) -> Iterator[Obstacle]:
    if planner.held_back(Reason.OBJECTIVE_UNREACHABLE):
        detail = "No count of replicas meets the limits: too many requests miss on an idle one. Loosen them."
        yield Obstacle(Reason.OBJECTIVE_UNREACHABLE, actual.gpu_hours, detail)
        return
    settings = {Reason.AT_MAXIMUM: "maxReplicas", Reason.GPU_BUDGET: "gpuBudget.max", Reason.AT_MINIMUM: "minReplicas"}
    for reason, share in planner.held_back(*settings).items():
        # At least one replica is lacking, or spare, for that time.
        hours = share * len(planner.gpus) * MINUTE_S / HOUR_S * min(map(setup.gpus, setup.workloads))
        direction = "up" if reason is Reason.AT_MINIMUM else "down"
        yield Obstacle(
            reason, hours, f"{settings[reason]} holds the planner {direction} for {percent(share)} of the time."
        )
    if not actual.meets:
        lacking = float((planner.gpus - actual.gpus)[actual.gpus >= actual.peak_gpus].clip(min=0).sum())
        worst_s = setup.start_s + min(actual.windows, key=actual.windows.__getitem__)
        detail = (
            f"It missed in {actual.missed_windows} of {windows_in_words(setup, len(actual.windows))}, "
            f"at worst {percent(actual.worst)} from {format_time(worst_s)}."
        )
        detail += f" It stopped at {actual.peak_gpus} GPUs, and the planner takes {planner.peak_gpus}." * (lacking > 0)
        yield Obstacle("TooFewAtPeak" if lacking else "Missed", lacking * MINUTE_S / HOUR_S or None, detail)


def review(title: str, models: Sequence[Reviewed], since_s: float, warnings: Sequence[str] = ()) -> Report:
    ran = [model for model in models if model.actual]
    priced = bool(ran) and all(model.priced for model in ran)
    unit = "cost" if priced else "gpu_hours"
    ranked = sorted(
        models, key=lambda each: (each.saved(unit) is None, -(each.saved(unit) or 0), not each.actual, each.key)
    )
    totals = _Totals(ran, priced)
    titles = ["Model", "GPU-hours\nheld", "Cost", "Attained", "Days\nmissed", "Per million\ntokens"]
    if any(model.setup and model.setup.objective.window_s != DAY_S for model in ran):
        titles[4] = "Windows\nmissed"
    rows = [
        [*titles, "Planner's\nGPU-hours", "Likely\nrange", "Saving", ""],
        *(_row(each, priced) for each in ranked),
        totals.row(),
    ]
    table = [
        [cell for place, cell in enumerate(row) if any(each.priced for each in ran) or place not in (2, 5)]
        for row in rows
    ]
    obstacles = [(model, each) for model in ranked for each in model.obstacles]
    obstacles.sort(key=lambda pair: -(pair[1].gpu_hours or 0))
    drafted = [model.key for model in ran if model.origin == "drafted"]
    notes = [
        f"No policy was found for {', '.join(drafted)}, so the limits are ones that recent traffic met. "
        "Give your own with --policy."
    ] * bool(drafted)
    notes += ["Give --gpu-price to see money."] * (bool(ran) and not priced)
    doubted = [model.key for model in ranked if model.warnings]
    return Report(
        title=title,
        summary=f"{_models(len(models))} over {duration(since_s)}.",
        verdict=totals.verdict(len(models)),
        good_news=totals.saved(unit) > 0,
        sections=[
            Section("Each model, by saving", table=table if ran else ()),
            Section(
                "In the way",
                "The most valuable first.",
                lines=[f"{model.key}: {each.detail}{_stake(each)}" for model, each in obstacles],
                listed=len(obstacles),
            ),
            Section(
                "Notes",
                lines=[f"{each.key}: {note}" for each in ranked for note in each.warnings],
                listed=2 * len(doubted) + 3,
            ),
            *filter(None, map(_week, ranked)),
        ],
        warnings=[*warnings, *notes],
        assumptions=METHOD,
        data={"since_s": since_s, "models": list(map(_data, ranked)), "totals": totals.data(len(models))},
        headlines=totals.headlines() if ran else (),
        csv=[_csv_row(model) for model in ranked],
    )


@dataclass(frozen=True)
class _Totals:
    models: Sequence[Reviewed]  # whose history could be read
    priced: bool

    def of(self, option: str, what: str) -> float:
        """A model on which the planner could not be judged counts as it ran."""
        return sum(getattr(getattr(model, option) or model.actual, what) for model in self.models)

    def saved(self, what: str) -> float:
        return sum(model.saved(what) or 0.0 for model in self.models)

    @property
    def likely(self) -> list[float]:
        ranges = [model.planner.likely for model in self.models if model.planner and model.planner.likely]
        unjudged = sum(model.actual.gpu_hours for model in self.models if model.actual and not model.planner)
        return [unjudged + sum(each[end] for each in ranges) for end in (0, 1)]

    @property
    def missing(self) -> int:
        return sum(not model.actual.meets for model in self.models if model.actual)

    def amount(self, value: float) -> str:
        return f"${number(value)}" if self.priced else f"{number(value)} GPU-hours"

    def verdict(self, count: int) -> str:
        unit, judged = "cost" if self.priced else "gpu_hours", sum(bool(model.planner) for model in self.models)
        if not judged:
            return "No model could be judged."
        saved, held = self.saved(unit), self.of("actual", unit)
        change = f"saved {self.amount(saved)} of" if saved >= 0 else f"needed {self.amount(-saved)} more than"
        share, left = percent(abs(saved) / (held or 1)), f" {_models(count - judged)} could not be judged."
        return f"The planner would have {change} the {self.amount(held)} that ran ({share}).{left * (judged < count)}"

    def headlines(self) -> list[tuple[str, str, str]]:
        unit = "cost" if self.priced else "gpu_hours"
        hours = [(each, np.isfinite(each.actual.gpus).sum() * MINUTE_S / HOUR_S) for each in self.models if each.actual]
        monthly = sum((model.saved(unit) or 0.0) * MONTH_H / length_h for model, length_h in hours)
        spent = f"${number(self.of('actual', 'cost'))}" if self.priced else "Starting replicas included"
        return [
            ("Saving", self.amount(self.saved(unit)), f"About {self.amount(float(f'{monthly:.2g}'))} a month"),
            ("GPU-hours held", number(self.of("actual", "gpu_hours")), spent),
            ("With the planner", number(self.of("planner", "gpu_hours")), f"Likely {_range(self.likely)}"),
            ("Models that missed", f"{self.missing} of {len(self.models)}", "In at least one window"),
        ]

    def row(self) -> list[str]:
        held, planner = (number(self.of(option, "gpu_hours")) for option in ("actual", "planner"))
        cost, saved = (
            (self.of("actual", "cost") if self.priced else None),
            self.saved("cost" if self.priced else "gpu_hours"),
        )
        return [
            "Total",
            held,
            _dollars(cost),
            "",
            "",
            "",
            planner,
            _range(self.likely),
            _dollars(saved) if self.priced else number(saved),
            "",
        ]

    def data(self, count: int) -> dict[str, object]:
        def spent(option: str) -> dict[str, object]:
            cost = round(self.of(option, "cost"), 2) if self.priced else None
            return {"gpu_hours": rounded(self.of(option, "gpu_hours")), "cost": cost}

        unit = "cost" if self.priced else "gpu_hours"
        return {
            "models": count,
            "judged": sum(bool(model.planner) for model in self.models),
            "actual": spent("actual"),
            "planner": spent("planner") | {"gpu_hours_range": list(map(rounded, self.likely))},
            "saving": rounded(self.saved(unit) / held) if (held := self.of("actual", unit)) else None,
            "saved_gpu_hours": rounded(self.saved("gpu_hours")),
            "saved_cost": round(self.saved("cost"), 2) if self.priced else None,
        }


def _models(count: int) -> str:
    return f"{count} model{'s' * (count != 1)}"


def _dollars(value: float | None) -> str:
    return "" if value is None else f"{'-' * (value < 0)}${number(abs(value))}"


def _range(hours: Sequence[float] | None) -> str:
    return " to ".join(map(number, hours or ()))


def _stake(obstacle: Obstacle) -> str:
    return f" ({number(obstacle.gpu_hours)} GPU-hours)" if obstacle.gpu_hours else ""


def _row(model: Reviewed, priced: bool) -> list[str]:
    ran, would = [""] * 5, [""] * 3
    if actual := model.actual:
        judged = (
            [percent(actual.attainment), f"{actual.missed_windows} of {len(actual.windows)}"]
            if actual.windows
            else ["", ""]
        )
        cost = _dollars(actual.cost if model.priced else None)
        ran = [number(actual.gpu_hours), cost, *judged, _dollars(model.cost_per_million_tokens)]
    if planner := model.planner:
        saved = model.saved("cost" if priced else "gpu_hours")
        saving = "none" if saved is None else _dollars(saved) if priced else number(saved)
        would = [number(planner.gpu_hours), _range(planner.likely), saving]
    if not planner:
        note = "no metrics" if model.no_metrics else "not judged"
    else:
        note = f"planner misses {planner.missed_windows} of {len(planner.windows)}" * (not planner.meets)
    return [model.key, *ran, *would, note]


def _week(model: Reviewed) -> Section | None:
    if not (model.setup and model.actual and model.requests is not None):
        return None
    options = {key: outcome for key, outcome in (("planner", model.planner), ("actual", model.actual)) if outcome}
    time, load = Axis.time(model.setup.start_s, len(model.requests) * MINUTE_S), model.requests / MINUTE_S
    lines = [line(key, outcome.gpus) for key, outcome in options.items()]
    charts = [
        Chart(
            "Requests a second", time, Axis.linear(0, 1.05 * highest([load])), [Series("", report.GREEN, "area", load)]
        ),
        Chart("GPUs held", time, Axis.linear(0, max(1.15 * highest(each.y for each in lines), 3)), lines),
        misses_chart(options, model.requests, time),
    ]
    note = f"{model.setup.describe_objective()} It ran on {model.actual.description}."
    if missed_s := model.actual.missed_starts_s:
        times = (format_time(model.setup.start_s + each) for each in missed_s[:_LISTED_WINDOWS])
        note += f" It missed in the windows from {', '.join(times)}{' and later' * (len(missed_s) > _LISTED_WINDOWS)}."
    if model.planner and model.planner.windows:
        note += f" The planner attains {percent(model.planner.attainment)} on up to {model.planner.peak_gpus} GPUs."
    return Section(model.key, note, timeline=charts, page_only=True)


def _data(model: Reviewed) -> dict[str, object]:
    actual, planner, setup = model.actual, model.planner, model.setup
    saved, per_million = model.saved("gpu_hours"), model.cost_per_million_tokens
    return {
        "namespace": model.namespace,
        "name": model.name,
        "policy": model.origin or None,
        "objective": setup and setup.objective_data(),
        "start_unix_s": setup.start_s if setup and actual else None,
        "duration_s": None if model.requests is None else len(model.requests) * MINUTE_S,
        "actual": actual
        and actual.data(model.priced) | {"cost_per_million_tokens": per_million and rounded(per_million)},
        "planner": planner and planner.data(model.priced),
        "saving": rounded(saved / actual.gpu_hours) if actual and actual.gpu_hours and saved is not None else None,
        "saved_gpu_hours": saved and rounded(saved),
        "saved_cost": (cost := model.saved("cost")) and round(cost, 2),
        "obstacles": [
            asdict(each) | {"gpu_hours": each.gpu_hours and rounded(each.gpu_hours)} for each in model.obstacles
        ],
        "reason": model.reason,
        "warnings": model.warnings,
    }


def _csv_row(model: Reviewed) -> dict[str, Cell]:
    data: dict[str, Any] = _data(model)
    actual, planner = data["actual"] or {}, data["planner"] or {}
    low, high = planner.get("gpu_hours_range") or (None, None)
    return {
        **{name: data[name] for name in ("namespace", "name", "policy")},
        **{f"actual_{name}": actual.get(name) for name in (*_CSV_FIGURES, "cost_per_million_tokens")},
        **{f"planner_{name}": planner.get(name) for name in _CSV_FIGURES},
        "planner_gpu_hours_low": low,
        "planner_gpu_hours_high": high,
        **{name: data[name] for name in ("saving", "saved_gpu_hours", "saved_cost")},
        "in_the_way": " ".join(each.detail for each in model.obstacles),
    }
