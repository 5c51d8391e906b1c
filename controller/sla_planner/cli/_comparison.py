"""What demo, simulate and backtest share: the options for their output, the progress bar and the printing."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from sla_planner.simulation import Comparison, Progress

Command = TypeVar("Command", bound=Callable[..., None])


class Duration(click.ParamType[float]):
    name = "duration"

    def __init__(self, least: str, most: str) -> None:
        self._least, self._most = least, most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from sla_planner.policy import parse_duration

        try:
            seconds = parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if not parse_duration(self._least) <= seconds <= parse_duration(self._most):
            self.fail(f"it must be between {self._least} and {self._most}", param, ctx)
        return seconds


def output_options(command: Command) -> Command:
    report = click.option(
        "--report",
        envvar="SLA_PLANNER_REPORT",
        type=click.Path(dir_okay=False, writable=True, path_type=Path),
        callback=_check_report,
        help="Also write a self-contained HTML report to this file.",
    )
    as_json = click.option(
        "--json", "as_json", envvar="SLA_PLANNER_JSON", is_flag=True, help="Print the result as JSON."
    )
    price = click.option(
        "--gpu-price",
        envvar="SLA_PLANNER_GPU_PRICE",
        type=click.FloatRange(min=0),
        callback=_check_price,
        metavar="DOLLARS",
        help="What one GPU costs for an hour, to show money too.",
    )
    return price(as_json(report(command)))


def _check_report(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    """Refuse now what would otherwise fail, or overwrite an input, only after the whole run."""
    if path and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise click.BadParameter(f"{path.parent} is not a folder that can be written to")
    if path and path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} exists and is not an .html file; choose another name")
    return path


def _check_price(ctx: click.Context, param: click.Parameter, price: float | None) -> float | None:
    if price is not None and not math.isfinite(price):
        raise click.BadParameter("write it like 2.50")
    return price


def show(
    compare: "Callable[[Progress], Comparison]", gpu_price: float | None, as_json: bool, report: Path | None
) -> None:
    """Run `compare` under a progress bar, then print its result."""
    from rich.console import Console

    from sla_planner import simulation

    with simulation.progress_bar(Console(stderr=True)) as progress:
        comparison = replace(compare(progress), gpu_price=gpu_price)
    if as_json:
        click.echo(simulation.to_json(comparison))
    else:
        simulation.print_comparison(comparison, Console(markup=False, highlight=False, emoji=False))
    if report:
        simulation.write_report(comparison, report)
        click.echo(f"Wrote {report}", err=True)
