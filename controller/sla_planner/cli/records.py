"""`explain` and `replay`: why a decision was made, and what is decided now from the same inputs."""

import json
import math
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sla_planner.cli.options import FILE, option
from sla_planner.words import format_time

if TYPE_CHECKING:
    from sla_planner.records.replay import ReplayResult

_SHOWN_DIFFERENCES = 10


def _time_s(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.removesuffix("UTC").strip())
    except ValueError:
        raise ValueError('write a time like "2026-03-01 14:05" (UTC) or 2026-03-01T15:05+01:00') from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@click.command()
@click.argument("policy", required=False)
@option("url", "A running planner: its --listen address.", metavar="URL")
@option("record", "Read a file from run --record, where there is no --url.", type=FILE)
@option("at", 'With --record: a time, such as "2026-03-01 14:05" (UTC).', "at_s", type=_time_s, metavar="TIME")
@option("json", "Print each record as a JSON line.", "as_json", is_flag=True)
def explain(policy: str | None, url: str | None, record: Path | None, at_s: float | None, as_json: bool) -> None:
    """Show why the last decision was what it was.

    Prints the readings, the forecast, the model and its correction, the expected misses around the chosen count, and
    each guard that changed it. POLICY is NAME or NAMESPACE/NAME; it is needed only where there are many.
    """
    from sla_planner.records.explain import explain, fetch_records, find_records
    from sla_planner.records.files import encode_record

    if url and at_s is None:
        found = fetch_records(url, policy)
    elif record:
        found = find_records(record, policy, math.inf if at_s is None else at_s)
    elif url:
        raise click.UsageError("a running planner keeps only its last decision; --at needs --record FILE")
    else:
        raise click.UsageError("give --url, the address that the planner listens on, or --record FILE")
    if as_json:
        click.echo(b"\n".join(map(encode_record, found)))
    else:
        click.echo("\n\n\n".join(map(explain, found)))


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@option("policy", "What if: decide with these policies in place of the recorded ones of the same names.", type=FILE)
@option("json", "Print the result as JSON.", "as_json", is_flag=True)
def replay(files: tuple[Path, ...], policy: Path | None, as_json: bool) -> None:
    """Decide again from recorded inputs.

    FILE comes from run --record; give several oldest first. Exits 1 if a decision differs, unless --policy asked for
    a change.
    """
    from sla_planner.policy import load_policies
    from sla_planner.records.replay import replay

    result = replay(files, load_policies(policy) if policy else ())
    if as_json:
        click.echo(json.dumps(asdict(result), indent=2))
    else:
        _print(result, what_if=policy is not None)
    if result.differences and not policy:
        raise SystemExit(1)


def _print(result: "ReplayResult", what_if: bool) -> None:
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
