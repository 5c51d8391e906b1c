"""`doctor` and `init`: check a policy, and draft one from what is running."""

import json
from collections import Counter
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from sla_planner.cli import options as shared
from sla_planner.cli.options import FILE, option, parse_lease
from sla_planner.words import duration, printable

if TYPE_CHECKING:
    from sla_planner.checks import Check
    from sla_planner.telemetry.prometheus.connection import Connection

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": None}


@click.command()
@click.argument("name", required=False)
@option("policy", "A file of policies to check, in place of NAME.", type=FILE)
@shared.namespace_option
@shared.kubeconfig_option
@shared.prometheus_options
@shared.profile_dir_option
@option("lease", "The planner's --lease, to check that it may be held.", callback=parse_lease, metavar="NAMESPACE/NAME")
@shared.allow_metrics_option
@option("show-queries", "Print each signal's PromQL. By default, only that of a failed check.", is_flag=True)
@option("json", "Print the checks as JSON.", "as_json", is_flag=True)
def doctor(
    name: str | None,
    policy: Path | None,
    namespace: str | None,
    kubeconfig: Path | None,
    prometheus: "Connection",
    profile_dir: Path | None,
    lease: tuple[str, str] | None,
    allow_metrics: tuple[tuple[str, str], ...],
    show_queries: bool,
    as_json: bool,
) -> None:
    """Check a policy before trusting it.

    Checks the SLAPolicy NAME in the cluster, or the policies in a file. Looks at the connections, permissions,
    workloads, metrics and objective as the planner would see them, and gives a fix for each problem. It changes
    nothing, and exits 1 if a check fails.
    """
    if name and click.get_current_context().get_parameter_source("policy") is not ParameterSource.COMMANDLINE:
        from sla_planner.checks.doctor import examine_applied
        from sla_planner.loop.settings import UNLIMITED

        access = replace(UNLIMITED, metrics=allow_metrics)  # the planner itself reports a pool that may not be joined
        checks = list(examine_applied(namespace, name, kubeconfig, prometheus, profile_dir, lease=lease, access=access))
    elif policy and not name:
        from sla_planner.policy import load_policies

        policies = load_policies(policy)  # before the slow imports, so that a bad file fails at once

        from sla_planner.checks.doctor import examine

        checks = list(examine(policies, kubeconfig, prometheus, profile_dir or policy.parent, lease=lease))
    else:
        raise click.UsageError("give either the NAME of an SLAPolicy in the cluster, or --policy FILE")
    counts = Counter(str(check.status) for check in checks)
    if as_json:
        click.echo(json.dumps({"ok": not counts["fail"], "checks": [asdict(check) for check in checks]}, indent=2))
    else:
        _print(checks, show_queries)
        click.echo(f"{counts['ok']} ok, {counts['warn']} to consider, {counts['fail']} failed")
    if counts["fail"]:
        raise SystemExit(1)


def _print(checks: list["Check"], show_queries: bool) -> None:
    width = max(len(check.name) for check in checks) + 2
    indent = " " * (8 + width)
    for policy, group in groupby(checks, key=lambda check: check.policy):
        click.secho(policy or "Connections", bold=True)
        for check in group:
            status = click.style(f"{check.status.upper():<6}", fg=_COLOURS[check.status])
            click.echo(f"  {status}{check.name:<{width}}{printable(_finding(check))}")
            if check.fix:
                click.echo(f"{indent}Fix: {printable(check.fix)}")
            if check.query and (show_queries or check.status == "fail"):
                for query in check.query.splitlines():
                    click.secho(f"{indent}Query: {printable(query)}", dim=True)
        click.echo()


def _finding(check: "Check") -> str:
    reason = f"{check.reason}: " if check.reason and check.fix else ""
    age = "" if check.age_s is None else f", {duration(round(check.age_s))} old"
    return f"{reason}{check.detail}" + (f" ({check.series} series{age})" if check.query else "")


@click.command()
@shared.namespace_option
@shared.kubeconfig_option
@shared.prometheus_options
def init(namespace: str | None, kubeconfig: Path | None, prometheus: "Connection") -> None:
    """Write a policy from what is running.

    Finds the serving workloads and their roles, and prints a commented policy in dry-run mode for each model, with
    limits that the last 24 hours of traffic met. It changes nothing. Save the output with > policy.yaml, then run
    doctor on it.
    """
    from sla_planner.checks.draft import draft_policies

    click.echo(draft_policies(namespace, kubeconfig, prometheus))
