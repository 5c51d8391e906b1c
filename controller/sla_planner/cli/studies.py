"""`demo`, `backtest`, `simulate` and `plan`: the planner on a simulated fleet."""

import math
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import click

from sla_planner.cli.options import Duration, option, prometheus_options
from sla_planner.cli.study_options import hardware_options, history_of, history_options, output_options, show, source_of

_TOKENS = click.IntRange(1, 1_000_000)


@click.command()
@output_options
def demo(gpu_price: float | None, as_json: bool, report: Path | None) -> None:
    """Watch the planner run a simulated day. No cluster is needed."""
    from sla_planner.simulation.studies.simulate import demo

    show(demo, gpu_price, as_json, report)


@click.command()
@option("policy", "The policy to try.", required=True, type=click.Path(path_type=Path), metavar="FILE")
@history_options
@prometheus_options
@output_options
def backtest(gpu_price: float | None, as_json: bool, report: Path | None, **given: Any) -> None:
    """See what the planner would have saved on your own history.

    Learns the hardware from Prometheus, replays the recorded demand on a simulated fleet, and compares the planner with
    what really ran, the best fixed fleet and a tuned HPA. Nothing is changed.
    """
    asked = history_of(given)

    from sla_planner.simulation.studies.backtest import backtest

    show(lambda progress: backtest(given["prometheus"], asked, progress), gpu_price, as_json, report)


@click.command()
@click.argument("trace", type=click.Path(dir_okay=False, path_type=Path))
@option("startup", "How long a new replica takes to serve.", default="2m", type=Duration("0s", "2h"))
@option("max-replicas", "The most replicas of each component.", default=256, type=click.IntRange(1, 1000))
@option(
    "router", "How requests are dealt out.", default="round-robin", type=click.Choice(["round-robin", "least-loaded"])
)
@option("time-column", "For another format: the column or key of the arrival time.", metavar="NAME")
@option("input-column", "That of the input tokens.", metavar="NAME")
@option("output-column", "That of the output tokens.", metavar="NAME")
@option("time-unit", "The unit of times that are plain numbers.", type=click.Choice(["s", "ms", "us", "ns"]))
@hardware_options
@output_options
def simulate(trace: Path, gpu_price: float | None, as_json: bool, report: Path | None, **given: Any) -> None:
    """Compare the planner with the best fixed fleet and a tuned HPA on a request trace.

    TRACE is Azure's or BurstGPT's CSV, Mooncake's JSON Lines, or either kind of file with its columns named by the
    options. The hardware comes from --profile, or is learned from the history of --policy in Prometheus.
    """
    from sla_planner.simulation.fleet.requests import Router
    from sla_planner.simulation.report.comparison import Comparison
    from sla_planner.simulation.run import Progress
    from sla_planner.simulation.studies.backtest import read_calibrated
    from sla_planner.simulation.studies.simulate import simulate_on
    from sla_planner.simulation.traffic.trace_files import Columns, read_trace

    setup, source = source_of(given)
    file = read_trace(trace, Columns(*itemgetter("time_column", "input_column", "output_column", "time_unit")(given)))

    def compare(progress: Progress) -> Comparison:
        timings = source if isinstance(source, dict) else read_calibrated(given["prometheus"], source, progress)
        return simulate_on(timings, file, setup, Router(given["router"]), progress)

    show(compare, gpu_price, as_json, report)


def _amount(text: str) -> float:
    try:
        amount = float(text.removesuffix("x"))
    except ValueError:
        amount = math.nan
    if not 0.001 <= amount <= 100_000:
        raise ValueError(f"{text!r} is not a number from 0.001 to 100000; write it like 2 or 0.5")
    return amount


@click.command()
@option(
    "times", "Size for this multiple of the traffic. Repeatable. [default: 2]", type=_amount, multiple=True, metavar="N"
)
@option(
    "rate", "Size for this many requests a second, on average. Repeatable.", type=_amount, multiple=True, metavar="N"
)
@option(
    "gpus",
    "Find the most traffic that this many GPUs hold. Repeatable.",
    type=click.IntRange(1, 100_000),
    multiple=True,
)
@option("input-tokens", "With --profile: the mean length of a prompt.", type=_TOKENS)
@option("output-tokens", "With --profile: the mean length of an answer.", type=_TOKENS)
@hardware_options
@output_options
def plan(gpu_price: float | None, as_json: bool, report: Path | None, **given: Any) -> None:
    """Answer a capacity review: what more traffic or another objective would cost.

    Works from a policy's history in Prometheus. With --profile it takes a steady load instead, at the first --rate.
    """
    from rich.console import Console

    from sla_planner.simulation.report.terminal import progress_bar
    from sla_planner.simulation.studies.backtest import read_calibrated
    from sla_planner.simulation.studies.capacity import Questions, plan_from_history, plan_from_profiles
    from sla_planner.simulation.traffic.demand import Demand

    rates, lengths = given["rate"], (given["input_tokens"], given["output_tokens"])
    if given["profile"] and not (rates and all(lengths)):
        raise click.UsageError("with --profile, give the traffic with --rate, --input-tokens and --output-tokens")
    if not given["profile"] and (any(lengths) or given["aggregated"]):
        raise click.UsageError("--input-tokens, --output-tokens and --aggregated need --profile; a history has its own")
    (setup, source), others = source_of(given), rates[1:] if given["profile"] else rates
    if given["gpus"] and setup.has_variants:
        raise click.UsageError("--gpus does not say which type of GPU, and the policy has variants; use --rate")
    setup = replace(setup, gpu_price=gpu_price)
    questions = Questions(given["times"] or (() if others else (2,)), others, given["gpus"])
    with progress_bar(Console(stderr=True)) as progress:
        if isinstance(source, dict):
            result = plan_from_profiles(source, setup, Demand.steady(rates[0], *lengths), questions, progress)
        else:
            calibration = read_calibrated(given["prometheus"], source, progress)
            result = plan_from_history(calibration, setup, questions, progress)
    if as_json:
        click.echo(result.to_json())
    else:
        result.print(Console())
    if report:
        result.write_report(report)
        click.echo(f"Wrote {report}", err=True)
