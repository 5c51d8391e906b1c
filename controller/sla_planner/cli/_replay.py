"""`sla-planner replay`: decide again from recorded inputs."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sla_planner.cli._options import option

if TYPE_CHECKING:
    from sla_planner.records import Replay

_SHOWN_DIFFERENCES = 10


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@option(
    "policy",
    "What if: decide with these policies in place of the recorded ones of the same names.",
    type=click.Path(path_type=Path),
    metavar="FILE",
)
@option("json", "Print the result as JSON.", "as_json", is_flag=True)
def replay(files: tuple[Path, ...], policy: Path | None, as_json: bool) -> None:
    """Decide again from recorded inputs.

    FILE comes from run --record; give several oldest first. Exits 1 if a decision differs, unless --policy asked for
    a change.
    """
    from sla_planner import records
    from sla_planner.policy import load_policies

    result = records.replay(files, load_policies(policy) if policy else ())
    if as_json:
        click.echo(json.dumps(asdict(result), indent=2))
    else:
        _print(result, what_if=policy is not None)
    if result.differences and not policy:
        raise SystemExit(1)


def _print(result: "Replay", what_if: bool) -> None:
    from sla_planner.records import format_time

    for note in result.notes:
        click.echo(f"Note: {note}")
    for difference in result.differences[:_SHOWN_DIFFERENCES]:
        click.echo(f"{difference.place}: {difference.policy} at {format_time(difference.time_s)}")
        click.echo(f"  recorded  {difference.recorded}\n  replayed  {difference.replayed}")
    if len(result.differences) > _SHOWN_DIFFERENCES:
        click.echo("... and more; --json lists them.")
    for key, tally in result.policies.items():
        if not tally.different:
            click.echo(f"{key}: all {tally.decisions:,} decisions are the same")
            continue
        click.echo(f"{key}: {tally.different:,} of {tally.decisions:,} decisions differ")
        for role, recorded in tally.recorded_mean_replicas.items():
            click.echo(
                f"  mean {role} target: {recorded:.2f} recorded, {tally.replayed_mean_replicas[role]:.2f} replayed"
            )
    if what_if:
        click.echo("The inputs are those of the fleet that really ran. For attainment and cost, use backtest.")
