"""`sla-planner run`: the control loop."""

import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from sla_planner.cli._options import kubeconfig_option, profile_dir_option
from sla_planner.cli._prometheus import prometheus_options

_NAMESPACE = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_INTERVAL_RANGE_S = (0.1, 3600.0)


def _interval(_: click.Context, __: click.Parameter, text: str) -> float:
    from sla_planner.policy import parse_duration

    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not _INTERVAL_RANGE_S[0] <= seconds <= _INTERVAL_RANGE_S[1]:
        raise click.BadParameter("it must be between 100ms and 1h")
    return seconds


def _address(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, port = _match(r"\[?([\w.:-]*)\]?:([0-9]{1,5})", text, "HOST:PORT, or :PORT for every address")
    if int(port) >= 2**16:
        raise click.BadParameter(f"there is no port {port}")
    return host, int(port)


def _namespaces(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_match(f"({_NAMESPACE})", name, "a namespace's name")[0] for name in _split(texts))


def _lease(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, str] | None:
    if text is None:
        return None
    namespace, _tail, name = _match(f"({_NAMESPACE})/([a-z0-9.-]+)", text, "NAMESPACE/NAME, in lower case")
    return namespace, name


def _pools(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    pairs = [_match(r"([^=\s]+)\s*=\s*([0-9]{1,9})", text, "NAME=GPUS, such as h100=64") for text in _split(texts)]
    pools = {name: int(gpus) for name, gpus in pairs}
    if len(pools) < len(pairs):
        raise click.BadParameter("a pool is named twice")
    return pools


def _split(texts: tuple[str, ...]) -> list[str]:
    """An option that may be repeated also takes a list with commas. An empty value stays, to be refused."""
    return [part for text in texts for part in text.strip(",").split(",")]


def _match(pattern: str, text: str, form: str) -> tuple[str, ...]:
    match = re.fullmatch(pattern, text.strip())
    if match is None:
        raise click.BadParameter(f"{text!r} is not {form}")
    return match.groups()


@click.command()
@click.option(
    "--policy",
    "policy_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    envvar="SLA_PLANNER_POLICY",
    help="A file of policies. Without it, the cluster's SLAPolicy resources are followed.",
)
@prometheus_options
@kubeconfig_option
@click.option(
    "--interval",
    "interval_s",
    default="15s",
    callback=_interval,
    metavar="DURATION",
    envvar="SLA_PLANNER_INTERVAL",
    help="How often to decide.",
)
@click.option(
    "--listen",
    callback=_address,
    metavar="HOST:PORT",
    envvar="SLA_PLANNER_LISTEN",
    help="Serve /metrics, /healthz, /readyz and /decisions here. Without it, nothing is served.",
)
@click.option("--dry-run", is_flag=True, envvar="SLA_PLANNER_DRY_RUN", help="Decide, but write nothing to the cluster.")
@click.option(
    "--namespace",
    "namespaces",
    multiple=True,
    callback=_namespaces,
    metavar="NAME",
    envvar="SLA_PLANNER_NAMESPACE",
    help="Serve only this namespace's policies. Repeatable. By default, all namespaces.",
)
@click.option(
    "--selector",
    default="",
    metavar="LABELS",
    envvar="SLA_PLANNER_SELECTOR",
    help="Serve only the policies with these labels, written as for kubectl.",
)
@click.option(
    "--lease",
    callback=_lease,
    metavar="NAMESPACE/NAME",
    envvar="SLA_PLANNER_LEASE",
    help="Write only while holding this Lease, so that a second planner can stand by. One for each shard.",
)
@click.option(
    "--gpu-pool",
    "gpu_pools",
    multiple=True,
    callback=_pools,
    metavar="NAME=GPUS",
    envvar="SLA_PLANNER_GPU_POOL",
    help="A budget for the policies whose gpuBudget.pool names it. Repeatable.",
)
@profile_dir_option
@click.option(
    "--record",
    "record_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    envvar="SLA_PLANNER_RECORD",
    help="Append each decision and its inputs, for replay.",
)
@click.option(
    "--record-max-mb",
    type=click.IntRange(min=1),
    default=256,
    envvar="SLA_PLANNER_RECORD_MAX_MB",
    help="The most that FILE and the older FILE.1 take together.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    envvar="SLA_PLANNER_LOG_FORMAT",
    help="How each line of the log is written.",
)
def run(record_file: Path | None, record_max_mb: int, log_format: str, **options: Any) -> None:
    """Keep each policy's replicas at the fewest that meet its objective."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _interrupt_once)
    with suppress(KeyboardInterrupt):
        from sla_planner import loop

        record = (record_file, record_max_mb * 2**20) if record_file else None
        loop.run(loop.Settings(record=record, json_logs=log_format == "json", **options))


def _interrupt_once(*_: object) -> None:
    """Break out of whatever the loop is waiting for. A second signal must not cut the handover short."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
