"""A comparison as text, and the progress bar that runs before it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sla_planner.policy import format_duration
from sla_planner.simulation.report.comparison import Comparison
from sla_planner.simulation.run import Progress
from sla_planner.simulation.traffic.demand import Floats, downsample, stretches
from sla_planner.words import duration, number, percent, printable

_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ..::||##"
_LABEL_WIDTH = 20
_MAX_WIDTH = 96
_LISTED = 5  # gaps and fallbacks; the rest are counted
_CORRECTION_RANGE = 0.1  # the least that its chart spans on each side of 1, so that noise looks like noise


@contextmanager
def progress_bar(console: Console) -> Iterator[Progress]:
    """A bar on a terminal; elsewhere, a line for each stage."""
    columns = bars.SpinnerColumn("line"), "{task.description}", bars.BarColumn(), bars.TaskProgressColumn()
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        tasks: dict[str, bars.TaskID] = {}

        def update(stage: str, done: float, total: float | None) -> None:
            if stage not in tasks:
                for earlier in tasks.values():
                    bar.update(earlier, completed=1, total=1)
                tasks[stage] = bar.add_task(stage, total=total)
                if bar.disable:
                    console.print(f"{stage}...")
            bar.update(tasks[stage], completed=done)

        yield update


def print_comparison(comparison: Comparison, console: Console) -> None:
    console.width = min(console.width, _LABEL_WIDTH + _MAX_WIDTH)
    console.print(Text(printable(comparison.title), "bold"))
    console.print(Text(comparison.summary), end="\n\n")
    print_section(console, "Assumed", comparison.assumptions, "dim")
    for line in _Charts(comparison, console).lines():
        console.print(line, no_wrap=True, overflow="crop")
    console.print()
    print_section(console, "Fallback", _fallbacks(comparison))
    print_section(console, "Gaps", _gaps(comparison))
    print_section(console, "Check", [str(comparison.reproduction)] if comparison.reproduction else [])
    print_section(console, "Warning", comparison.warnings, "yellow")
    console.print(_table(comparison))
    good = comparison.meets(comparison.alternatives["planner"])
    console.print(Text(f"\n{comparison.verdict}", "bold green" if good else "bold yellow"), soft_wrap=True)


class _Charts:
    def __init__(self, comparison: Comparison, console: Console) -> None:
        self._comparison = comparison
        room = max(console.width - _LABEL_WIDTH, 24) // 12 * 12  # so that a day's hours fall evenly
        self._width = min(room, len(comparison.timeline.fallback))
        self._blocks = _ASCII_BLOCKS if console.options.ascii_only else _BLOCKS

    def lines(self) -> Iterator[Text]:
        comparison, timeline = self._comparison, self._comparison.timeline
        load = downsample(timeline.requests_per_s, self._width)
        busiest = float(np.nanmax(load))
        yield from self._chart("Requests a second", f"0 to {number(busiest)}", load / busiest, 3, "cyan")
        for key, replicas in comparison.alternatives["planner"].outcome.replicas.items():
            peak, title = np.nanmax(replicas), key.variant or key.capitalize()
            span, heights = f"{np.nanmin(replicas):g} to {peak:g}", downsample(replicas, self._width) / (peak or 1)
            yield from self._chart(f"{title[: _LABEL_WIDTH - 10]} replicas", span, heights, 3, "blue")
        for latency, limit_s in comparison.objective.limits_s.items():
            yield from self._latency(latency, limit_s)
        for latency, factors in timeline.correction.items():
            means = downsample(factors, self._width)
            if np.isnan(means).all():
                continue
            reach = max(np.nanmax(np.abs(means - 1)), _CORRECTION_RANGE)
            span = f"{np.nanmin(means):.2f} to {np.nanmax(means):.2f}"
            yield from self._chart(f"{latency.upper()} correction", span, 0.5 + (means - 1) / reach / 2, 2, "magenta")
        flags = downsample(np.array([reason is not None for reason in timeline.fallback], dtype=float), self._width)
        yield from self._chart("Fallback flag", "", np.ceil(flags), 1, "yellow")
        yield self._axis()

    def _latency(self, latency: str, limit_s: float) -> Iterator[Text]:
        tails = downsample(self._comparison.timeline.tail_s[latency], self._width) / limit_s
        title = f"{latency.upper()} p{self._comparison.objective.attainment * 100:g}"
        for line in self._chart(title, f"top is {format_duration(limit_s)}", tails, 2, "green"):
            for column in np.flatnonzero(tails > 1).tolist():
                line.stylize("red", _LABEL_WIDTH + column, _LABEL_WIDTH + column + 1)
            yield line

    def _chart(self, title: str, scale: str, heights: Floats, rows: int, colour: str) -> Iterator[Text]:
        """Bars of `heights`, from 0 to 1, in eighths of a row. The top row keeps a sliver clear of the chart above."""
        eighths = np.rint(np.nan_to_num(heights).clip(0, 1) * (rows * 8 - 2)).astype(int).clip(min=heights > 0)
        for row, label in zip(range(rows), (Text(title, "bold"), Text(scale, "dim"), Text()), strict=False):
            label.pad_right(_LABEL_WIDTH - len(label))
            cells = (eighths - 8 * (rows - 1 - row)).clip(0, 8)
            yield Text.assemble(label, ("".join(self._blocks[cell] for cell in cells), colour))

    def _axis(self) -> Text:
        comparison = self._comparison
        count = 2 if comparison.setup.start_s else 4 if self._width >= 32 else 1
        labels = (comparison.format_time(comparison.duration_s * tick / count) for tick in range(count))
        return Text(" " * _LABEL_WIDTH + "".join(f"|{label}".ljust(self._width // count) for label in labels), "dim")


def _fallbacks(comparison: Comparison) -> list[str]:
    """One line for each time that the flag rose, with its reasons in turn."""
    lines = []
    for _, start_s, end_s in stretches(map(bool, comparison.timeline.fallback), comparison.interval_s):
        reasons = dict.fromkeys(reason for reason, at_s, _ in comparison.fallbacks if start_s <= at_s < end_s)
        ending = f"cleared at {comparison.format_time(end_s)}" if end_s < comparison.duration_s else "up at the end"
        lines.append(f"raised at {comparison.format_time(start_s)} ({', then '.join(reasons)}), {ending}")
    return _first_few(lines)


def _gaps(comparison: Comparison) -> list[str]:
    return _first_few(
        [f"{duration(end_s - start_s)} from {comparison.format_time(start_s)}" for start_s, end_s in comparison.gaps]
    )


def _first_few(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _LISTED else [*lines[:_LISTED], f"and {len(lines) - _LISTED} more"]


def print_section(console: Console, heading: str, items: Sequence[str], style: str = "") -> None:
    if items:
        grid = Table.grid()
        grid.add_column(width=10, style=f"bold {style}")
        grid.add_column(style=style, overflow="fold")
        grid.add_row(heading, Text("\n".join(map(printable, items))))
        console.print(grid)
        console.print()


def _table(comparison: Comparison) -> Table:
    table, priced = Table(box=None, pad_edge=False), comparison.cost(comparison.baseline) is not None
    table.add_column(no_wrap=True, overflow="crop")
    for title in ("Attainment", "GPU-hours", *["Cost"] * priced, "Peak GPUs"):
        table.add_column(title, justify="right", no_wrap=True, overflow="crop")
    table.add_column(style="dim", overflow="fold")
    for alternative in comparison.alternatives.values():
        cost = comparison.cost(alternative)
        table.add_row(
            alternative.name,
            Text(percent(alternative.outcome.attainment), "green" if comparison.meets(alternative) else "red"),
            number(alternative.outcome.gpu_hours),
            *(() if cost is None else (f"${number(cost)}",)),
            str(comparison.peak_gpus(alternative)),
            alternative.description,
        )
    return table
