"""A report as one HTML file that needs no script and no network."""

from importlib.metadata import version
from pathlib import Path

import jinja2
import numpy as np

from sla_planner.errors import PlannerError
from sla_planner.report import Chart, Floats, Report, Series, downsample

_SIDE = 1000  # of the square in which a plot is drawn; the page stretches it to fit, and leaves the text as it is
_POINTS = 480  # in one series: two pixels each, which keeps the file small enough to mail


def write_html(report: Report, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals |= {"svg_path": svg_path, "side": _SIDE, "version": version("sla-planner")}
    try:
        path.write_text(environment.get_template("page.html").render(report=report), "utf-8", errors="replace")
    except OSError as error:
        raise PlannerError(f"cannot write the report {path}: {error.strerror}; choose another place") from error


def svg_path(chart: Chart, series: Series) -> str:
    across: Floats
    if series.x is None:
        values = downsample(series.y, _POINTS)
        across, up = np.linspace(0, 1, len(values) + 1).repeat(2)[1:-1], chart.y.place(values).repeat(2)
    else:
        every = slice(None, None, np.size(series.y) // _POINTS + 1)
        across, up = chart.x.place(series.x)[every], chart.y.place(series.y)[every]
    points = np.rint(_SIDE * np.c_[across, 1 - up])
    known = np.flatnonzero(np.isfinite(points).all(axis=1))
    if series.style in ("dots", "points"):  # a line of no length with round ends is a dot
        return "".join(f"M{x:g} {y:g}h0" for x, y in points[known])
    path = ""
    for stretch in filter(len, np.split(points[known], np.flatnonzero(np.diff(known) > 1) + 1)):
        path += "M" + " ".join(f"{x:g},{y:g}" for x, y in stretch)
        if series.style in ("area", "band"):
            path += f"V{_SIDE}H{stretch[0, 0]:g}Z"
    return path
