"""What a command found, as one `Report`. The terminal, the JSON and the HTML page are views of it."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import ceil, floor, inf, log2, log10
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sla_planner.words import duration, format_time, number, printable

Floats = NDArray[np.float64]
Cell = str | float | None

BLUE, BLACK, GREY, ORANGE, GREEN = "#1f63d6", "#1c2430", "#8a94a3", "#d9822b", "#2a9d8f"
RED, PURPLE, YELLOW, PALE_GREY = "#c8372d", "#7b4fc9", "#f6d86b", "#d9dde3"
_TICK_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 240, 720, 1440, 2880, 7 * 1440, 28 * 1440)
_MOST_TIME_STEPS = 6  # more labels would overlap on a phone


@dataclass(frozen=True)
class Axis:
    stops: Sequence[float]  # the values at evenly spaced places, from one end to the other
    ticks: Mapping[float, str]
    title: str = ""
    label: Callable[[float], str] = number

    def place(self, values: ArrayLike) -> Floats:
        """From 0 at the start of the axis to 1 at its end."""
        return np.asarray(np.interp(np.asarray(values, dtype=float), self.stops, np.linspace(0, 1, len(self.stops))))

    @classmethod
    def linear(cls, low: float, high: float, label: Callable[[float], str] = number, title: str = "") -> "Axis":
        """With up to five steps of 1, 2 or 5 times a power of ten."""
        high = high if high > low else low + 1
        rough = (high - low) / 5
        power = 10.0 ** floor(log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        values = (round(index * step, 12) for index in range(ceil(low / step), floor(high / step) + 1))
        return cls((low, high), {value: label(value) for value in values}, title, label)

    @classmethod
    def latency(cls, limit_s: float, highest_s: float) -> "Axis":
        """Linear up to the limit and in ratios above it, so that an overload is drawn whole and flattens nothing.

        With a limit of 1 s and a peak of 50 s, the stops are 0, 0.5, 1, 8 and 64 s.
        """
        ratio = 2 ** ceil(log2(max(highest_s / limit_s, 2)) / 2)
        above = (limit_s * ratio, limit_s * ratio**2) if highest_s > 1.5 * limit_s else (1.5 * limit_s,)
        stops = (0, limit_s / 2, limit_s, *above)
        return cls(stops, {stop_s: duration(stop_s) for stop_s in stops}, label=duration)

    @classmethod
    def time(cls, start_s: float, length_s: float) -> "Axis":
        """Seconds after `start_s`, which is a Unix time, or 0 for traffic that has no date."""
        step_s = 60 * next((n for n in _TICK_MINUTES if length_s <= 60 * n * _MOST_TIME_STEPS), _TICK_MINUTES[-1])
        offsets_s = np.arange(-start_s % step_s, length_s + 1, step_s).tolist()
        if not start_s:
            return cls((0, length_s), {at: clock(0, at) for at in offsets_s}, "Hours and minutes from the start")
        times = {at: datetime.fromtimestamp(round(start_s + at), UTC) for at in offsets_s}
        ticks = {at: f"{time:%H:%M}" if time.hour or time.minute else f"{time:%b %d}" for at, time in times.items()}
        return cls((0, length_s), ticks, f"From {format_time(start_s)}")


@dataclass(frozen=True)
class Series:
    """NaN leaves a gap. Without `x`, each value holds for an equal part of the axis. A band shades the whole height."""

    label: str
    colour: str
    style: Literal["line", "bold", "dashed", "area", "band", "dots", "points"]
    y: ArrayLike
    x: ArrayLike | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]  # the first is drawn on top, and is the one that a terminal shows
    limit: float = inf  # a terminal shows higher values in red


@dataclass(frozen=True)
class Section:
    heading: str
    note: str = ""  # how to read the charts
    timeline: Sequence[Chart] = ()  # one above another, on the same time axis
    plots: Sequence[Chart] = ()  # side by side; a terminal leaves them out
    lines: Sequence[str] = ()
    table: Sequence[Sequence[str]] = ()  # titles, then rows: each has a name, some figures and a description
    listed: int = 5  # the lines that a terminal shows; the rest are counted
    page_only: bool = False  # a terminal leaves it out


@dataclass(frozen=True)
class Report:
    title: str
    summary: str
    verdict: str
    good_news: bool
    sections: Sequence[Section]
    warnings: Sequence[str]
    assumptions: Sequence[str]
    data: Mapping[str, object]  # the JSON's other keys
    headlines: Sequence[tuple[str, str, str]] = ()  # a name, a figure and one to compare
    csv: Sequence[Mapping[str, Cell]] = ()
    footnote: str = ""  # at the foot of the page
    appendix: "Report | None" = None  # the page shows it below, and a terminal above

    @property
    def sentences(self) -> dict[str, object]:
        return {key: getattr(self, key) for key in ("title", "summary", "verdict", "warnings", "assumptions")}

    def to_json(self) -> str:
        return json.dumps({**self.sentences, **self.data}, indent=2)

    def to_csv(self) -> str:
        file = io.StringIO()
        csv.writer(file, lineterminator="\n").writerows(
            [self.csv[0], *(map(_as_cell, row.values()) for row in self.csv)]
        )
        return file.getvalue()


def _as_cell(value: Cell) -> Cell:
    """A spreadsheet takes text that begins with a sign or a digit for a formula, a number or a date, unless ' leads."""
    return "'" * (not value[:1].isalpha() and bool(value)) + printable(value) if isinstance(value, str) else value


def clock(start_s: float, offset_s: float) -> str:
    """The UTC time, or without a `start_s` the hours and minutes from the start."""
    return format_time(start_s + offset_s) if start_s else f"{offset_s // 3600:02.0f}:{offset_s % 3600 // 60:02.0f}"


def highest(arrays: Iterable[ArrayLike]) -> float:
    return float(np.nanmax(np.r_[0, *arrays]))


def downsample(values: ArrayLike, points: int) -> Floats:
    """The mean of each of at most `points` parts, of nearly equal length. NaN where a part has no value."""
    array = np.asarray(values, dtype=float)
    parts = (part[~np.isnan(part)] for part in np.split(array, part_starts(len(array), points)[1:]))
    return np.array([part.mean() if len(part) else np.nan for part in parts])


def part_starts(length: int, points: int) -> list[int]:
    return [index * length // min(points, length) for index in range(min(points, length))]
