"""`sla-planner run`: the control loop."""

import signal
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from sla_planner.cli import options as shared
from sla_planner.cli.options import FILE, NAMESPACE, Duration, match, option, parse_grants, parse_lease, split
from sla_planner.words import quoted


def _address(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, port = match(r"\[?([\w.:-]*)\]?:([0-9]{1,5})", text, "HOST:PORT, or :PORT for every address")
    if int(port) >= 2**16:
        raise click.BadParameter(f"there is no port {port}")
    return host, int(port)


def _namespaces(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(match(f"({NAMESPACE})", name, "a namespace's name")[0] for name in split(texts))


def _pools(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    pairs = [match(r"([^=\s]+)\s*=\s*([0-9]{1,9})", text, "NAME=GPUS, such as h100=64") for text in split(texts)]
    pools = {name: int(gpus) for name, gpus in pairs}
    if len(pools) < len(pairs):
        raise click.BadParameter("a pool is named twice")
    return pools


@click.command()
@option("policy", "A file of policies. By default, the cluster's SLAPolicy resources.", "policy_file", type=FILE)
@shared.prometheus_options
@shared.kubeconfig_option
@option("interval", "How often to decide.", "interval_s", default="15s", type=Duration("100ms", "1h"))
@option(
    "listen",
    "Serve /metrics, /healthz, /readyz and /decisions here. Without it, nothing is served.",
    callback=_address,
    metavar="HOST:PORT",
)
@option("dry-run", "Decide, but write nothing to the cluster.", is_flag=True)
@option(
    "namespace",
    "Serve only this namespace's policies. Repeatable. By default, all namespaces.",
    "namespaces",
    multiple=True,
    callback=_namespaces,
    metavar="NAME",
)
@option("selector", "Serve only the policies with these labels, written as for kubectl.", default="", metavar="LABELS")
@option(
    "lease",
    "Write only while holding this Lease, so that a second planner can stand by. One for each shard.",
    callback=parse_lease,
    metavar="NAMESPACE/NAME",
)
@option(
    "gpu-pool",
    "A budget for the policies whose gpuBudget.pool names it. Repeatable.",
    "gpu_pools",
    multiple=True,
    callback=_pools,
    metavar="NAME=GPUS",
)
@option(
    "allow-pool",
    "Let the SLAPolicy resources in NAMESPACE, or in * for all, join POOL. Repeatable. "
    "A pool that is not named here is open only to the namespaces of --namespace.",
    "allow_pools",
    multiple=True,
    callback=parse_grants,
    metavar="NAMESPACE=POOL",
)
@shared.allow_metrics_option
@shared.profile_dir_option
@option("record", "Append each decision and its inputs, for replay.", "record_file", type=FILE)
@option("record-max-mb", "The most that FILE and the older FILE.1 take together.", type=click.IntRange(1), default=256)
@option("log-format", "How each line of the log is written.", type=click.Choice(["text", "json"]), default="text")
def run(record_file: Path | None, record_max_mb: int, log_format: str, **options: Any) -> None:
    """Scale each policy's replicas to meet its objective."""
    for _, pool in options["allow_pools"]:
        if pool not in options["gpu_pools"]:
            raise click.UsageError(f"--allow-pool names {quoted(pool)}, which is no pool; add --gpu-pool {pool}=GPUS")
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, partial(_interrupt_once, stopping))
    with suppress(KeyboardInterrupt):
        from sla_planner.loop.process import run
        from sla_planner.loop.settings import Settings

        record = (record_file, record_max_mb * 2**20) if record_file else None
        run(Settings(record=record, json_logs=log_format == "json", **options), stopping)


def _interrupt_once(stopping: threading.Event, *_: object) -> None:
    """Break out of whatever the loop is waiting for. A second signal must not cut the handover short."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    stopping.set()
    raise KeyboardInterrupt
