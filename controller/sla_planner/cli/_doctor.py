"""`sla-planner doctor`: a read-only check list, with a fix for each failure."""

import json
from collections import Counter
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sla_planner.cli._options import kubeconfig_option, option, profile_dir_option
from sla_planner.cli._prometheus import prometheus_options

if TYPE_CHECKING:
    from sla_planner.checks import Check
    from sla_planner.telemetry import Connection

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": None}
_NAME_WIDTH = 26


@click.command()
@option("policy", "The policies to check.", type=click.Path(path_type=Path), metavar="FILE", required=True)
@kubeconfig_option
@prometheus_options
@profile_dir_option
@option("json", "Print the checks as JSON.", "as_json", is_flag=True)
def doctor(
    policy: Path, kubeconfig: Path | None, prometheus: "Connection", profile_dir: Path | None, as_json: bool
) -> None:
    """Check a policy before trusting it.

    Looks at the connections, permissions, workloads, metrics and objective as the planner would see them, and gives a
    fix for each problem. It changes nothing, and exits 1 if a check fails.
    """
    from sla_planner.policy import load_policies

    policies = load_policies(policy)

    from sla_planner.checks import examine

    checks = list(examine(policies, kubeconfig, prometheus, profile_dir or policy.parent))
    counts = Counter(str(check.status) for check in checks)
    if as_json:
        click.echo(json.dumps({"ok": not counts["fail"], "checks": [asdict(check) for check in checks]}, indent=2))
    else:
        _print(checks)
        click.echo(f"{counts['ok']} ok, {counts['warn']} to consider, {counts['fail']} failed")
    if counts["fail"]:
        raise SystemExit(1)


def _print(checks: list["Check"]) -> None:
    """The queries are long, so they come first and leave the findings on the screen."""
    from sla_planner.records import printable

    if asked := [check for check in checks if check.query]:
        click.secho("Queries", bold=True)
        for check in asked:
            for query in str(check.query).splitlines():
                click.secho(f"  {check.policy} {check.name}: {printable(query)}", dim=True)
        click.echo()
    for policy, group in groupby(checks, key=lambda check: check.policy):
        click.secho(policy or "Connections", bold=True)
        for check in group:
            status = click.style(f"{check.status.upper():<6}", fg=_COLOURS[check.status])
            click.echo(f"  {status}{check.name:<{_NAME_WIDTH}}{printable(_finding(check))}")
            if check.fix:
                click.echo(f"{'':<{8 + _NAME_WIDTH}}Fix: {printable(check.fix)}")
        click.echo()


def _finding(check: "Check") -> str:
    reason = f"{check.reason}: " if check.reason and check.fix else ""
    age = "" if check.age_s is None else f", {check.age_s:.0f} s old"
    return f"{reason}{check.detail}" + (f" ({check.series} series{age})" if check.query else "")
