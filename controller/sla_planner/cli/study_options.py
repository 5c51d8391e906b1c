"""What the simulating commands share: where the hardware comes from, and how the result is printed."""

import functools
import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from sla_planner.cli.options import Command, Duration, option, prometheus_options
from sla_planner.errors import InputError, PlannerError

if TYPE_CHECKING:
    from sla_planner.planning import Profile
    from sla_planner.policy import Policy, WorkloadId
    from sla_planner.simulation.report.comparison import Comparison
    from sla_planner.simulation.run import Progress
    from sla_planner.simulation.setup import Setup
    from sla_planner.simulation.studies.backtest import Backtest

_TIME = click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M%z", "%Y-%m-%dT%H:%M:%S%z"])
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_HISTORY_OPTIONS = (
    option("name", "Which policy, where the file holds several.", metavar="[NAMESPACE/]NAME"),
    option("since", "How much history to use.", default="7d", type=Duration("1m", "35d")),
    option("until", "Where it ends, such as 2025-06-01T12:00, in UTC. By default, now.", type=_TIME, metavar="TIME"),
    option("kubeconfig", "Read GPU counts and start-up times from this cluster. By default, $KUBECONFIG.", type=_FILE),
)
_PLAN_FIELDS = {"ttft": "ttft_s", "itl": "itl_s", "e2e": "e2e_s", "startup": "startup_s"} | {
    name: name for name in ("attainment", "aggregated", "gpus_per_replica", "max_replicas")
}
Function = Callable[..., Any]


def _share(text: str) -> float:
    from sla_planner.policy import parse_share

    return parse_share(text)


_HARDWARE_OPTIONS = (
    option(
        "profile", "A folder from Dynamo's profiler, one with such a folder for each variant, or demo.", metavar="DIR"
    ),
    option(
        "policy",
        "Take the objective from this policy and, without --profile, learn the hardware from its history.",
        type=click.Path(path_type=Path),
        metavar="FILE",
    ),
    option("ttft", "The longest acceptable time to first token.", type=Duration("1ms", "1h")),
    option("itl", "The longest acceptable inter-token latency.", type=Duration("0.1ms", "1m")),
    option("e2e", "The longest acceptable time to the last token.", type=Duration("1ms", "1h")),
    option("attainment", "The share of requests that must meet them.", default="95%", type=_share, metavar="SHARE"),
    option("aggregated", "One component does both prefill and decode.", is_flag=True),
    option("gpus-per-replica", "As in the profiled replica.", default=1, type=click.IntRange(1, 1024)),
)


def history_options(command: Function) -> Function:
    for add in reversed(_HISTORY_OPTIONS):
        command = add(command)
    return command


def hardware_options(command: Function) -> Function:
    """Add the options for a profile or a policy's history. `prometheus` is None where no URL is given."""
    connected = prometheus_options(command)

    @functools.wraps(connected)
    def with_either(**options: Any) -> Any:
        if options["prometheus_url"] and not options["profile"]:
            return connected(**options)
        return command(prometheus=None, **{k: v for k, v in options.items() if not k.startswith("prometheus_")})

    for parameter in vars(with_either)["__click_params__"]:
        parameter.required &= parameter.name != "prometheus_url"
    decorated = history_options(with_either)
    for add in reversed(_HARDWARE_OPTIONS):
        decorated = add(decorated)
    return decorated


def source_of(given: dict[str, Any]) -> "tuple[Setup, Backtest | dict[WorkloadId, Profile]]":
    """What to simulate, and the history or the profiles that give its hardware."""
    from sla_planner.policy import Role
    from sla_planner.profiles import load_profile
    from sla_planner.simulation.setup import Setup
    from sla_planner.simulation.studies.simulate import DEMO_PLAN, DEMO_PROFILE, Plan

    origin, folder = click.get_current_context().get_parameter_source, Path(given["profile"] or "")
    if not (given["profile"] or (given["policy"] and given["prometheus"])):
        raise click.UsageError("give --profile DIR or --profile demo, or --policy with --prometheus-url")
    is_demo = given["profile"] == "demo" and not folder.is_dir()
    fields: dict[str, Any] = {"gpus_per_replica": DEMO_PLAN.gpus_per_replica} if is_demo else {}
    for name, field in _PLAN_FIELDS.items():
        if name in given and origin(name) != ParameterSource.DEFAULT:
            fields[field] = given[name]
    # A policy that is exported for other commands does not change a run on a profile.
    if not given["profile"] or origin("policy") == ParameterSource.COMMANDLINE:
        asked = history_of(given)
        setup = Setup.of(asked.subject.policy, asked.workloads).changed(**fields)
        if given["aggregated"] and Role.AGGREGATED not in setup.policy.spec.components:
            raise InputError("the policy has prefill and decode components; leave out --aggregated or --policy")
        if not given["profile"]:
            return setup, asked
    elif given["ttft"] or given["itl"] or given["e2e"]:
        setup = Plan(**{"max_replicas": given.get("max_replicas", 1000)} | fields).setup("simulation")
    else:
        raise click.UsageError("give the objective with --ttft, --itl or --e2e, or with --policy")
    return setup, {key: DEMO_PROFILE if is_demo else load_profile(folder / key.variant) for key in setup.workloads}


def history_of(given: dict[str, Any]) -> "Backtest":
    from sla_planner.simulation.studies.backtest import Backtest
    from sla_planner.telemetry.attribution.series import Subject

    policy, now_s = _choose(given["policy"], given["name"]), time.time()
    until: datetime | None = given["until"]
    until_s = min(until.replace(tzinfo=until.tzinfo or UTC).timestamp(), now_s) if until else now_s
    if given["kubeconfig"] or os.environ.get("KUBECONFIG"):
        try:
            return _located(policy, given["kubeconfig"], given["since"], until_s)
        except PlannerError as error:
            if given["kubeconfig"]:
                raise
            click.echo(f"Warning: going on without the cluster in $KUBECONFIG: {error}", err=True)
    return Backtest(Subject(policy), given["since"], until_s)


def _choose(path: Path, name: str | None) -> "Policy":
    from sla_planner.policy import load_policies

    policies = load_policies(path)
    named = [policy for policy in policies if name in (None, policy.key, policy.metadata.name)]
    if len(named) != 1:
        raise InputError(f"{path} holds {', '.join(policy.key for policy in policies)}; choose one of them with --name")
    return named[0]


def _located(policy: "Policy", kubeconfig: Path | None, since_s: float, until_s: float) -> "Backtest":
    from sla_planner.kube.workloads.cluster import connect, subject_of
    from sla_planner.kube.workloads.observed import Observed
    from sla_planner.simulation.studies.backtest import Backtest

    with connect(kubeconfig) as cluster:
        observed = cluster.observe([policy])[policy.key]
    workloads = {}
    for key, part in observed.items():
        if not isinstance(part, Observed):
            raise PlannerError(f"cannot read {key}'s workload: {part.detail}. {part.reason.advice}")
        workloads[key] = part.workload
    return Backtest(subject_of(policy, observed), since_s, until_s, workloads)


def output_options(command: Command) -> Command:
    file = click.Path(dir_okay=False, writable=True, path_type=Path)
    command = option("report", "Also write a self-contained HTML report.", type=file, callback=_check_report)(command)
    command = option("json", "Print the result as JSON.", "as_json", is_flag=True)(command)
    return option("gpu-price", "Dollars for a GPU-hour, to show money too.", type=_price, metavar="PRICE")(command)


def _check_report(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    """Refuse now what would otherwise fail, or overwrite an input, only after the whole run."""
    if path and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise click.BadParameter(f"{path.parent} is not a folder that can be written to")
    if path and path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} exists and is not an .html file; choose another name")
    return path


def _price(text: str) -> float:
    if not re.fullmatch(r"\$?\d{0,6}\.?\d{1,6}", text.strip()):
        raise ValueError(f"{text!r} is not a price; write it like 2.50")
    return float(text.strip().removeprefix("$"))


def show(
    compare: "Callable[[Progress], Comparison]", gpu_price: float | None, as_json: bool, report: Path | None
) -> None:
    """Run `compare` under a progress bar, then print its result."""
    from rich.console import Console

    from sla_planner.simulation.report.comparison import to_json
    from sla_planner.simulation.report.html import write_report
    from sla_planner.simulation.report.terminal import print_comparison, progress_bar

    with progress_bar(Console(stderr=True)) as progress:
        comparison = replace(compare(progress), gpu_price=gpu_price)
    if as_json:
        click.echo(to_json(comparison))
    else:
        print_comparison(comparison, Console())
    if report:
        write_report(comparison, report)
        click.echo(f"Wrote {report}", err=True)
