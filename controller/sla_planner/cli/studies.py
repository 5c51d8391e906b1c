"""`review`, `demo`, `backtest`, `simulate` and `plan`, which `study_runs` carries out on a simulated fleet."""

import os
import re
from pathlib import Path
from typing import Any

import click

from sla_planner.cli.options import (
    EXISTING_FILE,
    FILE,
    Duration,
    connection_options,
    kubeconfig_option,
    option,
    parse_namespace,
    together,
)
from sla_planner.words import quoted

_TIME = click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M%z", "%Y-%m-%dT%H:%M:%S%z"])
_TOKENS, _GPUS = click.IntRange(1, 1_000_000), click.IntRange(1, 100_000)
_ROUTERS = click.Choice(["round-robin", "least-loaded"])


def _share(text: str) -> float:
    from sla_planner.policy import parse_share

    return parse_share(text)


def _price(text: str) -> float:
    if not re.fullmatch(r"\$?\d{0,6}\.?\d{1,6}", text.strip()):
        raise ValueError(f"{quoted(text)} is not a price; write it like 2.50")
    return float(text.strip().removeprefix("$"))


def _amount(text: str) -> float:
    if not (re.fullmatch(r"\d*\.?\d+(e-?\d+)?x?", text) and 0.001 <= float(text.removesuffix("x")) <= 100_000):
        raise ValueError(f"{quoted(text)} is not a number from 0.001 to 100000; write it like 2 or 0.5")
    return float(text.removesuffix("x"))


def report_path(text: str) -> Path:
    """Refuse now what would otherwise fail, or overwrite an input, only after the whole run."""
    path = Path(text)
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ValueError(f"{path.parent} is not a folder that can be written to")
    if path.is_dir() or (path.is_file() and path.suffix.lower() not in (".html", ".htm")):
        raise ValueError(f"{path} exists and is not an .html file; choose another name")
    return path


_output_options = together(
    option("gpu-price", "Dollars for a GPU-hour, to show money too.", type=_price, metavar="PRICE"),
    option("json", "Print the result as JSON.", is_flag=True),
    option("report", "Also write a self-contained HTML report.", type=report_path, metavar="FILE"),
)
_period_options = together(
    option("since", "How much history to use.", default="7d", type=Duration("1m", "35d")),
    option("until", "Where it ends, such as 2025-06-01T12:00, in UTC. By default, now.", type=_TIME, metavar="TIME"),
)
_history_options = together(
    option("name", "Which policy, where the file holds several.", metavar="[NAMESPACE/]NAME"),
    _period_options,
    option("kubeconfig", "Read GPU counts and start-up times from here. By default, $KUBECONFIG.", type=EXISTING_FILE),
)
_hardware_options = together(
    option("profile", "A folder from Dynamo's profiler, a folder of those for variants, or demo.", metavar="DIR"),
    option("policy", "Gives the objective and, without --profile, the history to learn the hardware from.", type=FILE),
    option("ttft", "The longest acceptable time to first token.", "ttft_s", type=Duration("1ms", "1h")),
    option("itl", "The longest acceptable inter-token latency.", "itl_s", type=Duration("0.1ms", "1m")),
    option("e2e", "The longest acceptable time to the last token.", "e2e_s", type=Duration("1ms", "1h")),
    option("attainment", "The share of requests that must meet them.", default="95%", type=_share, metavar="SHARE"),
    option("aggregated", "One component does both prefill and decode.", is_flag=True),
    option("gpus-per-replica", "As in the profiled replica.", default=1, type=click.IntRange(1, 1024)),
    _history_options,
    connection_options(required=False),
)


@click.command()
@option("namespace", "Review only this namespace. By default, all.", "-n", callback=parse_namespace, metavar="NAME")
@option("policy", "Policies to use in place of applied or drafted ones.", type=FILE)
@_period_options
@kubeconfig_option
@connection_options(required=True)
@_output_options
@option("csv", "Print a row for each model, for a spreadsheet.", is_flag=True)
def review(**given: Any) -> None:
    """See what every served model cost, and what the planner would have saved.

    Finds the models in the cluster, and backtests each against its SLAPolicy, or against limits that its recent traffic
    met. It needs no policy and nothing installed, and changes nothing.
    """
    if given["json"] and given["csv"]:
        raise click.UsageError("give --json or --csv, not both")
    from sla_planner.cli.study_runs import review_report, show

    show(review_report, given)


@click.command()
@_output_options
def demo(**given: Any) -> None:
    """Review an invented fleet, and watch the planner run a simulated day. No cluster is needed."""
    from sla_planner.cli.study_runs import demo_report, show

    show(demo_report, given)


@click.command()
@option("policy", "The policy to try.", required=True, type=FILE)
@_history_options
@connection_options(required=True)
@_output_options
def backtest(**given: Any) -> None:
    """See what the planner would have saved on your own history.

    Learns the hardware from Prometheus, replays the recorded demand on a simulated fleet, and compares the planner with
    what really ran, the best fixed fleet and a tuned HPA. Nothing is changed.
    """
    from sla_planner.cli.study_runs import backtest_report, show

    show(backtest_report, given)


@click.command()
@click.argument("trace", type=FILE)
@option("startup", "How long a new replica takes to serve.", "startup_s", default="2m", type=Duration("0s", "2h"))
@option("max-replicas", "The most replicas of each component.", default=256, type=click.IntRange(1, 1000))
@option("router", "How requests are dealt out.", default="round-robin", type=_ROUTERS)
@option("time-column", "For another format: the column or key of the arrival time.", metavar="NAME")
@option("input-column", "That of the input tokens.", metavar="NAME")
@option("output-column", "That of the output tokens.", metavar="NAME")
@option("time-unit", "The unit of times that are plain numbers.", type=click.Choice(["s", "ms", "us", "ns"]))
@_hardware_options
@_output_options
def simulate(**given: Any) -> None:
    """Compare the planner with the best fixed fleet and a tuned HPA on a request trace.

    TRACE is Azure's or BurstGPT's CSV, Mooncake's JSON Lines, or either kind of file with its columns named by the
    options. The hardware comes from --profile, or is learned from the history of --policy in Prometheus.
    """
    from sla_planner.cli.study_runs import show, simulate_report

    show(simulate_report, given)


@click.command()
@option("times", "Size for N times the traffic. Repeatable. [default: 2]", type=_amount, multiple=True, metavar="N")
@option("rate", "Size for N requests a second, on average. Repeatable.", type=_amount, multiple=True, metavar="N")
@option("gpus", "Find the most traffic that this many GPUs hold. Repeatable.", type=_GPUS, multiple=True)
@option("startup", "Price this start-up time too. Repeatable.", "startups_s", type=Duration("0s", "2h"), multiple=True)
@option("input-tokens", "With --profile: the mean length of a prompt.", type=_TOKENS)
@option("output-tokens", "With --profile: the mean length of an answer.", type=_TOKENS)
@_hardware_options
@_output_options
def plan(**given: Any) -> None:
    """Answer a capacity review: what more traffic, another objective or a faster start-up would cost.

    Works from a policy's history in Prometheus, and prices the planner's fleet beside a fixed one. With --profile
    it takes a steady load instead, at the first --rate.
    """
    from sla_planner.cli.study_runs import plan_report, show

    show(plan_report, given)
