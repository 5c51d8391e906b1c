"""A report as text, and the progress bar that runs before it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sla_planner.report import Chart, Floats, Report, downsample
from sla_planner.words import printable

_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ..::||##"
_LABEL_WIDTH, _CHART_WIDTH, _NOTE_WIDTH = 20, 96, 12


@contextmanager
def progress_bar(console: Console) -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal; elsewhere, a line for each stage."""
    columns = bars.SpinnerColumn("line"), "{task.description}", bars.BarColumn(), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, stages = bar.add_task("", total=1), set()

        def update(stage: str, share: float) -> None:
            if bar.disable and stage not in stages:
                console.print(f"{stage}...")
            stages.add(stage)
            bar.update(task, description=stage, completed=min(share, 0.99))  # a finished task stops its spinner

        yield update


def print_report(report: Report, console: Console) -> None:
    """The end of the output stays in view, so the tables and the verdict come last."""
    console.width = min(console.width, _LABEL_WIDTH + _CHART_WIDTH + _NOTE_WIDTH)
    if report.appendix:
        print_report(report.appendix, console)
        console.print()
    console.print(Text(printable(report.title), "bold"))
    console.print(Text(report.summary), end="\n\n")
    _print_lines(console, "Assumed", report.assumptions, "dim")
    for section in (section for section in report.sections if not section.page_only):
        for line in _timeline(section.timeline, console) if section.timeline else ():
            console.print(line, no_wrap=True, overflow="crop")
        more = len(section.lines) - section.listed
        _print_lines(console, section.heading, [*section.lines[: section.listed], *[f"and {more} more"] * (more > 0)])
    _print_lines(console, "Warning", report.warnings, "yellow")
    _print_tables(console, [section.table for section in report.sections if section.table])
    console.print(Text(report.verdict, "bold green" if report.good_news else "bold yellow"), soft_wrap=True)


def _print_tables(console: Console, tables: Sequence[Sequence[Sequence[str]]]) -> None:
    """As one, so that their columns line up. Where the figures do not fit side by side, each row is a paragraph."""
    table = Table(box=None, pad_edge=False, show_header=False)
    for titles, *rows in tables:
        table.add_row(*map(Text, titles), style="bold")
        for row in (*rows, ()):
            table.add_row(*(Text(printable(cell)) for cell in row))
    for place, column in enumerate(table.columns[:-1]):
        column.justify, column.no_wrap = "right" if place else "left", True
    for column in table.columns:
        column.overflow = "fold"
    widths = [max(len(line) for cell in column.cells for line in str(cell).split("\n")) + 2 for column in table.columns]
    if sum(widths[:-1]) + min(sum(widths[-1:]), _NOTE_WIDTH) <= console.width:
        console.print(table)
        return
    for titles, *rows in tables:
        for name, *cells in rows:
            figures = (
                f"{' '.join(title.split())} {cell}".strip()
                for title, cell in zip(titles[1:], cells, strict=True)
                if cell
            )
            console.print(
                Text.assemble((printable(f"{titles[0]} {name}".strip()), "bold"), ": ", printable("; ".join(figures)))
            )
        console.print()


def _print_lines(console: Console, heading: str, lines: Sequence[str], style: str = "") -> None:
    if lines:
        grid = Table.grid()
        grid.add_column(width=12, style=f"bold {style}")
        grid.add_column(style=style, overflow="fold")
        grid.add_row(heading, Text("\n".join(map(printable, lines))))
        console.print(grid, "")


def _timeline(charts: Sequence[Chart], console: Console) -> Iterator[Text]:
    """Each chart's first series as bars, then a row for each band, and the time axis."""
    room = min(max(console.width - _LABEL_WIDTH, 24), _CHART_WIDTH) // 12 * 12  # so that a day's hours fall evenly
    width = min(room, np.size(charts[0].series[0].y))
    blocks = _ASCII_BLOCKS if console.options.ascii_only else _BLOCKS

    def rows(labels: Sequence[str], heights: Floats, colours: Sequence[str]) -> Iterator[Text]:
        """Heights from 0 to 1, in eighths of a row. The top two eighths stay clear of the chart above."""
        eighths = np.rint(np.nan_to_num(heights) * (len(labels) * 8 - 2)).astype(int).clip(min=heights > 0)
        for row, label in enumerate(labels):
            cells = (blocks[cell] for cell in (eighths - 8 * (len(labels) - 1 - row)).clip(0, 8))
            padded = label[: _LABEL_WIDTH - 1].ljust(_LABEL_WIDTH)
            yield Text.assemble((padded, "dim" if row else "bold"), *zip(cells, colours, strict=True))

    for chart in charts:
        series = chart.series[0]
        if not np.isnan(values := downsample(series.y, width)).all():
            span = " to ".join(chart.y.label(float(pick(np.asarray(series.y)))) for pick in (np.nanmin, np.nanmax))
            colours = ["red" if value > chart.limit else series.colour for value in values]
            yield from rows((chart.title, span, ""), chart.y.place(values), colours)
    for band in (series for series in charts[0].series if series.style == "band"):
        yield from rows((band.label,), charts[0].y.place(downsample(band.y, width)), [band.colour] * width)
    axis, ticks = charts[0].x, ""
    for offset_s, label in axis.ticks.items():
        if len(ticks) <= (column := round(float(axis.place(offset_s)) * width)) < width:
            ticks = f"{ticks.ljust(column)}|{label}"
    yield Text("".join(f"{' ' * _LABEL_WIDTH}{line}\n" for line in (ticks, axis.title)), "dim")
