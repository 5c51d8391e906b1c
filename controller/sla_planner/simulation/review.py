"""Every served model's history beside what the planner would have used, ranked by the saving."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

import numpy as np

from sla_planner.errors import PlannerError
from sla_planner.planning import Reason
from sla_planner.planning.constants import DAY_S, HOUR_S, MINUTE_S
from sla_planner.report import Axis, Cell, Floats, Report, Section
from sla_planner.simulation.backtest import METHOD, calibrated, planned
from sla_planner.simulation.calibration import what_ran
from sla_planner.simulation.comparison import area_chart, counts_chart, misses_chart
from sla_planner.simulation.outcome import FOOTNOTE, MONTH_H, Outcome, amount, dollars, rounded, windows_in_words
from sla_planner.simulation.run import Progress
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.recorded import Recording
from sla_planner.words import duration, format_time, number, percent

SPARE = (
    "Spare capacity is the tokens that the replicas which ran could have read and written for batch work, with no "
    "danger to the objective."
)
_NIGHT_H = 8  # the quietest hours in a row
_QUIET = 0.5  # they are a night if their load is below this share of the other hours'
_NOTABLE = 0.03  # of a model's GPU-hours; less than this is not worth a sentence
_LISTED_WINDOWS = 7
_CSV_FIGURES = ("gpu_hours", "cost", "attainment", "missed_windows", "peak_gpus")
_CSV_ACTUAL = (*_CSV_FIGURES, "cost_per_million_tokens", "spare_tokens_per_s")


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
    tokens: float = 0.0  # read and written
    actual: Outcome | None = None
    planner: Outcome | None = None
    spare: Floats | None = None  # tokens a second in each minute from `setup.start_s`; NaN where it is not known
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
        return rounded(self.actual.cost / self.tokens * 1e6) if self.actual and self.priced and self.tokens else None

    @property
    def mean_spare(self) -> int | None:
        return None if self.spare is None else round(np.nanmean(self.spare))

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        """The most valuable first."""
        if not (self.setup and self.actual and self.planner):
            return [Obstacle("NoMetrics" if self.no_metrics else "NotJudged", None, self.reason or "")]
        found = *_waste(self.setup, self.actual, self.planner), *_limits(self.setup, self.actual, self.planner)
        return sorted(found, key=lambda each: -(each.gpu_hours or 0))


def review_model(model: Reviewed, setup: Setup, history: Recording, progress: Progress) -> Reviewed:
    """Each side of a rollout is judged on its own hardware. One that cannot be judged counts as it ran."""
    setup = replace(setup, start_s=history.start_s + history.first * MINUTE_S)
    requests, nothing = history.judged_requests, np.zeros(len(history.known))
    tokens, batch_tokens = history.tokens()
    notes = [*setup.warnings.values(), *history.warnings]
    model = replace(
        model, setup=setup, tokens=tokens + batch_tokens, actual=(whole := what_ran(setup, history, nothing))
    )
    if not (np.nansum(requests) or batch_tokens):
        fewest = setup.filled(dict.fromkeys(setup.policy.spec.components, 0), next(setup.orders()))
        held = {key: np.full(len(requests), 0 if setup.policy.spec.scale_to_zero else n) for key, n in fewest.items()}
        idle = Outcome.by_minute(setup, requests, whole.misses, held)
        return replace(model, planner=Outcome.joined(setup, {0: idle}), warnings=notes)
    ran, would, reasons, spare = {}, {}, [], np.full(len(requests), np.nan)
    if len(stretches := history.stretches()) > 1:
        notes.append(f"A rollout ended at {format_time(history.since_s)}. Each side of it is judged by itself.")
    for part, side in zip(stretches, ("before", "after"), strict=False):
        at = part.first - history.first
        try:
            calibration = calibrated(setup, part, progress)
        except PlannerError as error:
            reasons.append(str(error).partition("\n")[0])
            if part is not history:
                notes.append(f"The time {side} the rollout counts as it ran: {reasons[-1].partition(';')[0]}.")
            ran[at] = would[at] = what_ran(setup, part, part.misses()[0])
            continue
        ran[at], (would[at], doubts) = calibration.actual, planned(setup, calibration.service, progress)
        spare[at : at + len(part.judged_requests)] = calibration.service.spare_per_s(1 - whole.goal)
        notes += [*calibration.warnings, *doubts]
    actual = replace(Outcome.joined(setup, ran), description=whole.description, likely=None)
    model = replace(model, actual=actual, warnings=list(dict.fromkeys(notes)))
    if len(reasons) == len(stretches):
        return replace(model, reason=reasons[0])
    planner = replace(Outcome.joined(setup, would), description="default settings")
    return replace(model, planner=planner, spare=spare * tokens / np.nansum(requests))


def _waste(setup: Setup, actual: Outcome, planner: Outcome) -> Iterator[Obstacle]:
    if not np.nansum(requests := actual.requests):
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
        hours = share * planner.hours * min(map(setup.gpus, setup.workloads))  # at least one replica, for that time
        way = "up" if reason is Reason.AT_MINIMUM else "down"
        yield Obstacle(reason, hours, f"{settings[reason]} holds the planner {way} for {percent(share)} of the time.")
    if not actual.meets:
        lacking = float((planner.gpus - actual.gpus)[actual.gpus >= actual.peak_gpus].clip(min=0).sum())
        worst = _minute(setup, min(actual.windows, key=actual.windows.__getitem__))
        detail = (
            f"It missed in {actual.missed_windows} of {windows_in_words(setup, len(actual.windows))}, "
            f"and attained {percent(actual.worst)} in the worst, from {worst} UTC."
        )
        detail += f" It stopped at {actual.peak_gpus} GPUs, and the planner takes {planner.peak_gpus}." * (lacking > 0)
        yield Obstacle("TooFewAtPeak" if lacking else "Missed", lacking * MINUTE_S / HOUR_S or None, detail)


def review(title: str, models: Sequence[Reviewed], since_s: float, warnings: Sequence[str] = ()) -> Report:
    totals = _Totals(models)
    unit, ran = totals.unit, [model for model in models if model.actual]
    ranked = sorted(models, key=lambda one: (one.saved(unit) is None, -(one.saved(unit) or 0), not one.actual, one.key))
    daily = all(model.setup.objective.window_s == DAY_S for model in models if model.setup)
    rows = [*(_row(model, unit, "Days" if daily else "Windows") for model in ranked), totals.row()]
    titles = [title for title in max(rows, key=len) if not title or any(row.get(title) for row in rows)]
    table = [titles, *([row.get(title, "") for title in titles] for row in rows)]
    obstacles = [(model.key, each) for model in ranked for each in model.obstacles]
    in_the_way = [
        f"{key}: {each.detail}" + (f" ({number(each.gpu_hours)} GPU-hours)" if each.gpu_hours else "")
        for key, each in sorted(obstacles, key=lambda pair: -(pair[1].gpu_hours or 0))
    ]
    notes, warnings = [f"{model.key}: {note}" for model in ranked for note in model.warnings], list(warnings)
    if drafted := ", ".join(model.key for model in ran if model.origin == "drafted"):
        fix = "Give your own with --policy."
        warnings.append(f"No policy was found for {drafted}, so the limits are ones that recent traffic met. {fix}")
    longest_s = max((len(each.gpus) * MINUTE_S for each in totals.actual), default=since_s)
    return Report(
        title=title,
        summary=f"{_models(len(models))} over {duration(longest_s)}.",
        verdict=totals.verdict(),
        good_news=totals.saved(unit) > 0,
        sections=[
            Section("Each model, by saving", table=table if ran else ()),
            Section("In the way", "The most valuable first.", lines=in_the_way, listed=len(in_the_way)),
            Section("Notes", lines=notes, listed=len(notes)),
            *filter(None, map(_week, ranked)),
        ],
        warnings=warnings + ["Give --gpu-price to see money."] * (bool(ran) and not totals.priced),
        assumptions=[*METHOD, SPARE],
        data={"since_s": since_s, "models": list(map(_data, ranked)), "totals": totals.data()},
        headlines=totals.headlines() if ran else (),
        csv=list(map(_csv_row, ranked)),
        footnote=FOOTNOTE,
    )


class _Totals:
    """Of the models whose history could be read. One for which no saving is claimed counts as it ran."""

    def __init__(self, models: Sequence[Reviewed]) -> None:
        self.models, self.judged = models, sum(bool(model.planner) for model in models)
        self.actual = [model.actual for model in models if model.actual]
        self.priced = bool(self.actual) and all(model.priced for model in models if model.actual)
        self.amount, self.unit = partial(amount, priced=self.priced), "cost" if self.priced else "gpu_hours"
        self.hours = sum(each.gpu_hours for each in self.actual)
        self.cost = sum(each.cost for each in self.actual)
        self.spent = self.cost if self.priced else self.hours
        counted = (model.actual if model.saved("gpu_hours") is None else model.planner for model in models)
        ranges = [each.likely or (each.gpu_hours,) * 2 for each in counted if each]
        self.likely = [sum(each[end] for each in ranges) for end in (0, 1)]
        self.planned_hours = self.hours - self.saved("gpu_hours")

    def saved(self, what: str) -> float:
        return sum(model.saved(what) or 0.0 for model in self.models)

    def verdict(self) -> str:
        if not self.judged:
            return "No model could be judged."
        saved, left = self.saved(self.unit), len(self.models) - self.judged
        size = f"{self.amount(abs(saved))} ({percent(abs(saved) / (self.spent or 1))})"
        change = f"saved {size} of" if saved >= 0 else f"needed {size} beyond"
        rest = f" {_models(left)} could not be judged." * (left > 0)
        return f"The planner would have {change} the {self.amount(self.spent)} spent.{rest}"

    def headlines(self) -> list[tuple[str, str, str]]:
        hourly = sum((model.saved(self.unit) or 0.0) / model.actual.hours for model in self.models if model.actual)
        monthly, missing = self.amount(float(f"{hourly * MONTH_H:.2g}")), sum(not each.meets for each in self.actual)
        return [
            ("Saving", self.amount(self.saved(self.unit)), f"About {monthly} a month"),
            ("GPU-hours held", number(self.hours), dollars(self.cost) if self.priced else "Starting ones included"),
            ("With the planner", number(self.planned_hours), f"Likely {_range(self.likely)}"),
            ("Models that missed", f"{missing} of {len(self.actual)}", "In at least one window"),
        ]

    def row(self) -> dict[str, str]:
        ran = {"Model": "Total", "GPU-hours\nheld": number(self.hours), "Cost": dollars(self.cost) * self.priced}
        return ran | _planner_cells(self.planned_hours, self.likely, self.saved(self.unit), self.unit)

    def data(self) -> dict[str, object]:
        def money(value: float) -> float | None:
            return round(value, 2) if self.priced else None

        planner = {"gpu_hours": rounded(self.planned_hours), "cost": money(self.cost - self.saved("cost"))}
        return {
            "models": len(self.models),
            "judged": self.judged,
            "actual": {"gpu_hours": rounded(self.hours), "cost": money(self.cost)},
            "planner": planner | {"gpu_hours_range": list(map(rounded, self.likely))},
            "saving": rounded(self.saved(self.unit) / self.spent) if self.spent else None,
            "saved_gpu_hours": rounded(self.saved("gpu_hours")),
            "saved_cost": money(self.saved("cost")),
        }


def _models(count: int) -> str:
    return f"{count} model{'s' * (count != 1)}"


def _range(hours: Sequence[float] | None) -> str:
    return " to ".join(map(number, hours or ()))


def _minute(setup: Setup, offset_s: float) -> str:
    return f"{datetime.fromtimestamp(setup.start_s + offset_s, UTC):%b %d %H:%M}"


def _planner_cells(hours: float, likely: Sequence[float] | None, saved: float | None, unit: str) -> dict[str, str]:
    saving = "none" if saved is None else dollars(saved) if unit == "cost" else number(saved)
    return {"Planner's\nGPU-hours": number(hours), "Likely\nrange": _range(likely), "Saving": saving}


def _row(model: Reviewed, unit: str, windows: str) -> dict[str, str]:
    row, actual, planner = {"Model": model.key}, model.actual, model.planner
    if actual:
        row |= {
            "GPU-hours\nheld": number(actual.gpu_hours),
            "Cost": dollars(actual.cost) * model.priced,
            "Attained": percent(actual.attainment) if actual.windows else "",
            f"{windows}\nmissed": f"{actual.missed_windows} of {len(actual.windows)}" * bool(actual.windows),
            "Per million\ntokens": dollars(cost) if (cost := model.cost_per_million_tokens) else "",
            "Spare\ntokens/s": "" if model.mean_spare is None else number(model.mean_spare),
        }
    if not planner:
        return row | {"": "no metrics" if model.no_metrics else "not judged"}
    note = f"planner misses {planner.missed_windows} of {len(planner.windows)}" * (not planner.meets)
    return row | _planner_cells(planner.gpu_hours, planner.likely, model.saved(unit), unit) | {"": note}


def _week(model: Reviewed) -> Section | None:
    if not ((setup := model.setup) and (actual := model.actual)):
        return None
    options = {key: outcome for key, outcome in (("planner", model.planner), ("actual", actual)) if outcome}
    time = Axis.time(setup.start_s, len(actual.requests) * MINUTE_S)
    charts = [
        area_chart("Requests a second", time, actual.requests / MINUTE_S),
        counts_chart("GPUs held", time, {key: outcome.gpus for key, outcome in options.items()}),
        misses_chart(options, time),
        *([] if model.spare is None else [area_chart("Spare tokens a second", time, model.spare)]),
    ]
    note = f"{setup.describe_objective()} It ran on {actual.description}."
    if missed := [_minute(setup, start_s) for start_s, share in actual.windows.items() if share < actual.goal]:
        times, later = ", ".join(missed[:_LISTED_WINDOWS]), ", and in later ones" * (len(missed) > _LISTED_WINDOWS)
        note += f" It missed in the windows from {times} UTC{later}."
    if model.planner and model.planner.windows:
        note += f" The planner attains {percent(model.planner.attainment)} on up to {model.planner.peak_gpus} GPUs."
    return Section(model.key, note, timeline=charts, page_only=True)


def _data(model: Reviewed) -> dict[str, Any]:
    actual, planner, setup, saved = model.actual, model.planner, model.setup, model.saved("gpu_hours")
    own = {"cost_per_million_tokens": model.cost_per_million_tokens, "spare_tokens_per_s": model.mean_spare}
    obstacles = [asdict(each) | {"gpu_hours": each.gpu_hours and rounded(each.gpu_hours)} for each in model.obstacles]
    return {
        "namespace": model.namespace,
        "name": model.name,
        "policy": model.origin or None,
        "objective": setup and setup.objective_data(),
        "start_unix_s": setup and setup.start_s,
        "duration_s": actual and len(actual.requests) * MINUTE_S,
        "actual": actual and actual.data(model.priced) | own,
        "planner": planner and planner.data(model.priced),
        "saving": rounded(saved / actual.gpu_hours) if actual and actual.gpu_hours and saved is not None else None,
        "saved_gpu_hours": saved and rounded(saved),
        "saved_cost": (cost := model.saved("cost")) and round(cost, 2),
        "obstacles": obstacles,
        "reason": model.reason,
        "warnings": model.warnings,
    }


def _csv_row(model: Reviewed) -> dict[str, Cell]:
    data = _data(model)
    actual, planner = data["actual"] or {}, data["planner"] or {}
    low, high = planner.get("gpu_hours_range") or (None, None)
    return {
        **{key: data[key] for key in ("namespace", "name", "policy")},
        **{f"actual_{key}": actual.get(key) for key in _CSV_ACTUAL},
        **{f"planner_{key}": planner.get(key) for key in _CSV_FIGURES},
        "planner_gpu_hours_low": low,
        "planner_gpu_hours_high": high,
        **{key: data[key] for key in ("saving", "saved_gpu_hours", "saved_cost")},
        "in_the_way": " ".join(each.detail for each in model.obstacles),
    }
