"""A result as one HTML file that needs no script and no network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from math import ceil, floor, log10
from pathlib import Path
from typing import ClassVar, Literal

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from sla_planner.errors import PlannerError
from sla_planner.simulation.report.comparison import Comparison
from sla_planner.simulation.traffic.demand import Floats, downsample
from sla_planner.words import duration, number, percent

PAGE_WIDTH = 960
COLOURS = {"planner": "#1f63d6", "actual": "#1c2430", "fixed": "#8a94a3", "hpa": "#d9822b"}
LOAD, LIMIT = "#2a9d8f", "#c8372d"
_FALLBACK, _GAP, _ITL = "#f6d86b", "#d9dde3", "#7b4fc9"
_POINTS = 480  # in one series: two pixels each, which keeps the file small enough to mail
_LATENCY_CEILING = 2.5  # times the objective; one overload would otherwise flatten the rest
_DAY_S = 86_400
_TICK_MINUTES = (0.25, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 7 * 1440, 14 * 1440, 28 * 1440)
_MAX_TICKS = 10


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]
    title: str = ""

    @classmethod
    def over(
        cls, low: float, high: float, label: Callable[[float], str], title: str = "", ticks: int = 4, least: float = 0
    ) -> "Axis":
        """With at most about `ticks` steps of 1, 2 or 5 times a power of ten, each of `least` or more."""
        high = high if high > low else low + 1
        rough = max((high - low) / ticks, least)
        power = 10.0 ** floor(log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        values = (round(index * step, 12) for index in range(ceil(low / step), floor(high / step) + 1))
        return cls(low, high, {value: label(value) for value in values}, title)


@dataclass(frozen=True)
class Series:
    """A value that is NaN leaves a gap. A band is shaded between each pair of `x`, and has no `y`."""

    label: str
    colour: str
    style: Literal["line", "bold", "dashed", "area", "band", "dots", "points"]
    x: ArrayLike
    y: ArrayLike = ()


@dataclass(frozen=True)
class Panel:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    height: int = 100  # of the plot, in pixels
    width: int = PAGE_WIDTH  # with the margins

    left: ClassVar[int] = 62
    top: ClassVar[int] = 26

    @property
    def plot_width(self) -> int:
        return self.width - self.left - 22

    def across(self, values: ArrayLike) -> list[float]:
        return _pixels(values, self.x.low, self.x.high, self.plot_width)

    def down(self, values: ArrayLike) -> list[float]:
        return _pixels(values, self.y.high, self.y.low, self.height)

    def path(self, series: Series) -> str:
        xs = self.across(series.x)
        if series.style == "band":
            return "".join(f"M{a:g} 0H{b:g}V{self.height}H{a:g}Z" for a, b in zip(xs[::2], xs[1::2], strict=True))
        stretches: list[list[tuple[float, float]]] = [[]]
        for x, y in zip(xs, self.down(series.y), strict=True):
            if np.isfinite(x + y):
                stretches[-1].append((x, y))
            elif stretches[-1]:
                stretches.append([])
        if series.style in ("dots", "points"):  # a line of no length with round ends is a dot
            return "".join(f"M{x:g} {y:g}h0" for stretch in stretches for x, y in stretch)
        paths = []
        for stretch in filter(None, stretches):
            if series.style == "area":
                stretch = [(stretch[0][0], self.height), *stretch, (stretch[-1][0], self.height)]
            paths.append("M" + " ".join(f"{x:g},{y:g}" for x, y in stretch) + "h0")
        return "".join(paths)


def _pixels(values: ArrayLike, start: float, end: float, length: int) -> list[float]:
    shares = (np.asarray(values, dtype=float) - start) / (end - start)
    pixels: list[float] = ((shares * length).round(1) + 0.0).tolist()  # adding 0.0 turns -0.0 into 0.0
    return pixels


def charts_of(comparison: Comparison) -> dict[str, list[Panel]]:
    charts = {"fleet": _fleet, "latency": _latency, "cost": _cost, "model": _model, "correction": _correction}
    return {name: chart(comparison) for name, chart in charts.items()}


def _fleet(comparison: Comparison) -> list[Panel]:
    load = Series("", LOAD, "area", *_points(comparison, comparison.timeline.requests_per_s))
    panels = [("Requests a second", Axis.over(0, 1.05 * _highest([load]), "{:,g}".format), [load])]
    for key in comparison.setup.workloads:
        lines = []
        for name, alternative in reversed(comparison.alternatives.items()):
            times_s, counts = _points(comparison, alternative.outcome.replicas[key])
            edges_s = np.r_[0, (times_s[1:] + times_s[:-1]) / 2, comparison.duration_s]
            line = Series(alternative.name, COLOURS[name], "line", edges_s.repeat(2)[1:-1], counts.repeat(2))
            lines.append(replace(line, style="bold" if name == "planner" else "dashed" if name == "fixed" else "line"))
        panels.append(
            (f"{key.capitalize()} replicas", Axis.over(0, 1.15 * _highest(lines), "{:g}".format, least=1), lines)
        )
    return _over_time(comparison, panels)


def _latency(comparison: Comparison) -> list[Panel]:
    panels = []
    for latency, limit_s in comparison.objective.limits_s.items():
        tail = Series(
            "sla-planner", COLOURS["planner"], "line", *_points(comparison, comparison.timeline.tail_s[latency])
        )
        limit = Series("Objective", LIMIT, "dashed", (0, comparison.duration_s), (limit_s, limit_s))
        top_s = min(max(1.05 * _highest([tail]), 1.25 * limit_s), _LATENCY_CEILING * limit_s)
        title = f"{latency.upper()}, p{comparison.objective.attainment * 100:g}"
        panels.append((title, Axis.over(0, top_s, duration), [tail, limit]))
    return _over_time(comparison, panels)


def _correction(comparison: Comparison) -> list[Panel]:
    factors = comparison.timeline.correction
    lines = [
        Series(latency.upper(), colour, "line", *_points(comparison, factors[latency]))
        for latency, colour in zip(factors, (LOAD, _ITL), strict=True)
    ]
    lowest = float(np.nanmin(np.r_[0.95, *(line.y for line in lines)]))
    axis = Axis.over(lowest - 0.03, max(_highest(lines), 1.05) + 0.03, "{:g}".format, ticks=5)
    return _over_time(comparison, [("Correction factors", axis, lines)])


def _cost(comparison: Comparison) -> list[Panel]:
    goal, options = comparison.objective.attainment, comparison.alternatives.values()
    unit = "Dollars" if comparison.in_dollars else "GPU-hours"
    x = Axis.over(0, 1.1 * max(map(comparison.spent, options)), "{:,g}".format, unit, ticks=8)
    lowest = min(goal, *(each.outcome.attainment for each in options))
    margin = (1 - lowest) / 5
    y = Axis.over(max(lowest - 2 * margin, -0.05), 1 + margin / 2, lambda share: f"{share * 100:g}%", ticks=6)
    points = [
        Series(each.name, COLOURS[name], "points", [comparison.spent(each)], [each.outcome.attainment])
        for name, each in comparison.alternatives.items()
    ]
    return [Panel("Attainment", x, y, [*points, Series("Objective", LIMIT, "dashed", (0, x.high), (goal, goal))], 190)]


def _model(comparison: Comparison) -> list[Panel]:
    panels = []
    for latency, fit in comparison.fits.items():
        known = np.flatnonzero(np.isfinite(fit.requests_per_replica_s + fit.observed_s + fit.modelled_s))
        shown = known[:: len(known) // _POINTS + 1]
        load, observed_s = fit.requests_per_replica_s[shown], fit.observed_s[shown]
        x = Axis.over(0, 1.05 * load.max(initial=0), "{:,g}".format, "Requests a second to each replica", ticks=6)
        y = Axis.over(0, 1.5 * float(np.quantile(observed_s, 0.95)) if len(shown) else 1, duration, ticks=5)
        dots = [
            Series("Observed", COLOURS["fixed"], "dots", load, observed_s),
            Series("Modelled", COLOURS["planner"], "dots", load, fit.modelled_s[shown]),
        ]
        panels.append(Panel(f"Mean {latency.upper()}", x, y, dots, 200, PAGE_WIDTH // 2))
    return panels


def _over_time(comparison: Comparison, panels: Sequence[tuple[str, Axis, list[Series]]]) -> list[Panel]:
    """Panels that share a time axis, with the planner's fallbacks and the gaps in the history shaded."""
    spans = (("Fallback", _FALLBACK, [span[1:] for span in comparison.fallbacks]), ("No data", _GAP, comparison.gaps))
    bands = [Series(label, colour, "band", np.ravel(times_s)) for label, colour, times_s in spans if times_s]
    time = _time_axis(comparison.setup.start_s, comparison.duration_s)
    axes = [replace(time, ticks=dict.fromkeys(time.ticks, ""), title="")] * (len(panels) - 1) + [time]
    return [Panel(title, x, y, [*bands, *series]) for x, (title, y, series) in zip(axes, panels, strict=True)]


def _time_axis(start_s: float, duration_s: float) -> Axis:
    """In UTC where the traffic has a date, and otherwise counted from its start."""
    step_s = 60 * next((size for size in _TICK_MINUTES if duration_s <= 60 * size * _MAX_TICKS), _TICK_MINUTES[-1])
    offsets_s = np.arange(ceil(start_s / step_s) * step_s - start_s, duration_s + 1, step_s).tolist()
    if start_s:
        times = {at: datetime.fromtimestamp(round(start_s + at), UTC) for at in offsets_s}
        ticks = {at: f"{time:%H:%M}" if time.timestamp() % _DAY_S else f"{time:%b %d}" for at, time in times.items()}
        return Axis(0, duration_s, ticks, "UTC")
    unit, unit_s = ("Days", _DAY_S) if step_s >= _DAY_S else ("Hours", 3600) if step_s >= 3600 else ("Minutes", 60)
    return Axis(0, duration_s, {at: f"{at / unit_s:g}" for at in offsets_s}, f"{unit} from the start")


def _points(comparison: Comparison, values: Floats) -> tuple[Floats, Floats]:
    offsets_s = (np.arange(len(values)) + 0.5) * comparison.interval_s
    return downsample(offsets_s, _POINTS), downsample(values, _POINTS)


def _highest(series: Sequence[Series]) -> float:
    return float(np.nanmax(np.r_[0, *(each.y for each in series)]))


def write_report(comparison: Comparison, path: Path) -> None:
    write_page(path, "comparison.html", result=comparison, charts=charts_of(comparison))


def write_page(path: Path, template: str, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"amount": number, "share": percent, "span": duration}
    environment.globals |= {"colours": COLOURS, "page_width": PAGE_WIDTH, "version": version("sla-planner")}
    try:
        path.write_text(environment.get_template(template).render(values), encoding="utf-8", errors="replace")
    except OSError as error:
        raise PlannerError(f"cannot write the report {path}: {error.strerror}; choose another place") from error
