"""`sla-planner explain`: why the last decision was what it was."""

import math
from datetime import UTC, datetime
from pathlib import Path

import click

from sla_planner.cli._options import option


def _parse_time(_context: click.Context, _option: click.Parameter, text: str | None) -> float:
    if text is None:
        return math.inf
    try:
        moment = datetime.fromisoformat(text.removesuffix("UTC").strip())
    except ValueError:
        raise click.BadParameter('write a time like "2026-03-01 14:05" (UTC) or 2026-03-01T15:05+01:00') from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@click.command()
@click.argument("policy", required=False)
@option("url", "A running planner: its --listen address.", metavar="URL")
@option(
    "record", "Read a file from run --record, where there is no --url.", type=click.Path(path_type=Path), metavar="FILE"
)
@option(
    "at",
    'With --record, the decision in force at this time, such as "2026-03-01 14:05" (UTC).',
    "at_s",
    callback=_parse_time,
    metavar="TIME",
)
@option("json", "Print each record as a JSON line.", "as_json", is_flag=True)
def explain(policy: str | None, url: str | None, record: Path | None, at_s: float, as_json: bool) -> None:
    """Show why the last decision was what it was.

    Prints the readings, the forecast, the model and its correction, the expected misses around the chosen count, and
    each guard that changed it. POLICY is NAME or NAMESPACE/NAME; it is needed only where there are many.
    """
    from sla_planner import records

    if url and at_s == math.inf:
        found = records.fetch_records(url, policy)
    elif record:
        found = records.find_records(record, policy, at_s)
    elif url:
        raise click.UsageError("a running planner keeps only its last decision; --at needs --record FILE")
    else:
        raise click.UsageError("give --url, the address that the planner listens on, or --record FILE")
    if as_json:
        click.echo(b"\n".join(map(records.encode_record, found)))
    else:
        click.echo("\n\n\n".join(map(records.explain, found)))
