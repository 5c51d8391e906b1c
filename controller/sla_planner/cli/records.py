"""`explain` and `replay`: why a decision was made, and what is decided now from the same inputs."""

import json
import math
import re
import time
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sla_planner.cli.options import FILE, Duration, connection_of, connection_options, option
from sla_planner.cli.studies import report_path
from sla_planner.words import format_time

if TYPE_CHECKING:
    from sla_planner.records.replay import ReplayResult

_SHOWN_DIFFERENCES = 10
_SPAN_S, _DAY_S = 3600.0, 86_400.0  # a timeline without --since covers an hour


def _time_s(text: str) -> float:
    """A time of day alone is the last such time."""
    text, now = text.removesuffix("UTC").strip(), datetime.now(UTC)
    undated = bool(re.match(r"\d\d?:", text))
    try:
        moment = datetime.fromisoformat(f"{now:%F} {'0' * (text[1] == ':')}{text}" if undated else text)
    except ValueError:
        raise ValueError('write a time like 03:10 or "2026-03-01 14:05" (UTC), or 2026-03-01T15:05+01:00') from None
    time_s = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if time_s < 0:
        raise ValueError("that is before 1970; check the year")
    return now.timestamp() - (now.timestamp() - time_s) % _DAY_S if undated else time_s


@click.command()
@click.argument("policy", required=False)
@option("url", "A running planner: its --listen address.", metavar="URL")
@option("record", "Read a file from run --record, where there is no --url.", type=FILE)
@option("at", 'A past time, such as 03:10 or "2026-03-01 14:05" (UTC).', "at_s", type=_time_s, metavar="TIME")
@option("since", "How much of the past to show, up to --at or now.", type=Duration("1m", "7d"))
@connection_options(required=False)
@option("json", "Print the timeline as JSON, or each record as a JSON line.", is_flag=True)
@option("report", "Also write the timeline as a self-contained HTML page.", type=report_path, metavar="FILE")
def explain(policy: str | None, url: str | None, record: Path | None, at_s: float | None, **given: Any) -> None:
    """Show why a decision was what it was, or why requests missed.

    With --prometheus-url, gives a timeline of the hour around --at, or of --since, from the planner's own gauges: load,
    misses, replicas and reasons, with the cause of each incident and the error budget that it cost.

    With --url or --record, prints one decision in full: the readings, the forecast, the model, the expected misses
    around the chosen count, and each guard. POLICY is NAME or NAMESPACE/NAME; it is needed only where there are many.
    """
    from sla_planner.records.explain import explain, fetch_records, find_records
    from sla_planner.records.files import encode_record

    one_decision = not (given["since"] or given["report"])
    if one_decision and url and at_s is None:
        found = fetch_records(url, policy)
    elif one_decision and record:
        found = find_records(record, policy, math.inf if at_s is None else at_s)
    elif given["prometheus_url"]:
        _show_timeline(policy, at_s, given)
        return
    elif not one_decision:
        raise click.UsageError("--since and --report read the planner's gauges; give --prometheus-url")
    elif at_s is not None:
        raise click.UsageError("a planner keeps only its last decision; --at needs --record FILE or --prometheus-url")
    else:
        raise click.UsageError("give --url, the address that the planner listens on, --record FILE or --prometheus-url")
    if given["json"]:
        click.echo(b"\n".join(map(encode_record, found)))
    else:
        click.echo("\n\n\n".join(map(explain, found)))


def _show_timeline(policy: str | None, at_s: float | None, given: dict[str, Any]) -> None:
    from sla_planner.cli.study_runs import show
    from sla_planner.records.gauges import read_past
    from sla_planner.records.timeline import timeline
    from sla_planner.telemetry.prometheus.client import Client

    client = Client(connection_of(given))
    now_s = time.time() - client.connection.delay_s
    if at_s is not None and at_s > now_s:
        raise click.UsageError(f"--at is in the future: the data ends at {format_time(now_s)}, and a bare time is UTC")
    end_s = now_s if at_s is None else at_s if given["since"] else at_s + _SPAN_S / 2
    past = read_past(client, policy, end_s - (given["since"] or _SPAN_S), min(end_s, now_s))
    show(lambda *_: timeline(past, at_s), given)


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
