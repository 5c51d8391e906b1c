"""`sla-planner init`: a first policy from what is running."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sla_planner.cli._options import kubeconfig_option, option
from sla_planner.cli._prometheus import prometheus_options

if TYPE_CHECKING:
    from sla_planner.telemetry import Connection


@click.command()
@option(
    "namespace",
    "Where the model is served. By default, the namespace of the kubeconfig's context.",
    "-n",
    metavar="NAME",
)
@kubeconfig_option
@prometheus_options
def init(namespace: str | None, kubeconfig: Path | None, prometheus: "Connection") -> None:
    """Write a policy from what is running.

    Finds the serving workloads and their roles, and prints a commented policy in dry-run mode for each model. It
    changes nothing. Save the output with > policy.yaml, then run doctor on it.
    """
    from sla_planner.checks import draft_policies

    if namespace and not re.fullmatch("[-a-z0-9]{1,63}", namespace):
        raise click.BadParameter("a namespace has only lower-case letters, digits and '-'", param_hint="--namespace")
    click.echo(draft_policies(namespace, kubeconfig, prometheus))
