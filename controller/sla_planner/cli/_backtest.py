"""`sla-planner backtest`: what the planner would have done on this Prometheus's history."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sla_planner.cli._comparison import output_options, show
from sla_planner.cli._options import Duration, option
from sla_planner.cli._prometheus import prometheus_options
from sla_planner.errors import InputError, PlannerError

if TYPE_CHECKING:
    from sla_planner.planning import Workload
    from sla_planner.policy import Policy, Role
    from sla_planner.telemetry import Connection, Subject

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_TIME = click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M%z", "%Y-%m-%dT%H:%M:%S%z"])


@click.command()
@option("policy", "The policy to try.", required=True, type=click.Path(path_type=Path), metavar="FILE")
@option("name", "Which policy, where the file holds several.", metavar="[NAMESPACE/]NAME")
@option("since", "How much history to use.", default="7d", type=Duration("1m", "35d"))
@option("until", "Where it ends, such as 2025-06-01T12:00, in UTC. By default, now.", type=_TIME, metavar="TIME")
@option("kubeconfig", "Read GPU counts and start-up times from this cluster. By default, none is asked.", type=_FILE)
@prometheus_options
@output_options
def backtest(
    policy: Path,
    name: str | None,
    since: float,
    until: datetime | None,
    kubeconfig: Path | None,
    prometheus: "Connection",
    gpu_price: float | None,
    as_json: bool,
    report: Path | None,
) -> None:
    """See what the planner would have saved on your own history.

    Learns the hardware from Prometheus, replays the recorded demand on a simulated fleet, and sets the planner against
    what really ran, the best fixed fleet and a tuned HPA. Nothing is changed.
    """
    subject, workloads = _locate(_choose(policy, name), kubeconfig)

    from sla_planner import simulation

    until_s = min(until.replace(tzinfo=until.tzinfo or UTC).timestamp(), time.time()) if until else time.time()
    asked = simulation.Backtest(subject, since, until_s, workloads)
    show(lambda progress: simulation.backtest(prometheus, asked, progress), gpu_price, as_json, report)


def _choose(path: Path, name: str | None) -> "Policy":
    from sla_planner.policy import load_policies

    policies = load_policies(path)
    named = [policy for policy in policies if name in (None, policy.key, policy.metadata.name)]
    if len(named) != 1:
        raise InputError(f"{path} holds {', '.join(policy.key for policy in policies)}; choose one of them with --name")
    return named[0]


def _locate(policy: "Policy", kubeconfig: Path | None) -> "tuple[Subject, dict[Role, Workload]]":
    from sla_planner.telemetry import Subject

    if kubeconfig is None:
        return Subject(policy), {}

    from sla_planner import kube

    with kube.connect(kubeconfig) as cluster:
        observed = cluster.observe([policy])[policy.key]
    workloads = {}
    for role, part in observed.items():
        if not isinstance(part, kube.Observed):
            raise PlannerError(f"cannot read {role}'s workload: {part.detail}. {part.reason.advice}")
        workloads[role] = part.workload
    return kube.subject_of(policy, observed), workloads
