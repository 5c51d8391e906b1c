"""The planner as a process: putting its parts together, cycling until it is interrupted, and taking them apart."""

import gc
import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count

from pythonjsonlogger.json import JsonFormatter
from threadpoolctl import threadpool_limits

from sla_planner.exporter import Exporter
from sla_planner.kube.client.lease import Lease
from sla_planner.kube.client.objects import Selector
from sla_planner.kube.policies import PolicyResources, Reporter
from sla_planner.kube.workloads.cluster import Cluster, connect
from sla_planner.kube.workloads.writes import Scaler
from sla_planner.loop.cycle import Cycle
from sla_planner.loop.policies import Entry, PolicyFile
from sla_planner.loop.publisher import Publisher
from sla_planner.loop.server import Endpoints, Server
from sla_planner.loop.settings import Settings
from sla_planner.planning import Reason
from sla_planner.records.files import Recorder
from sla_planner.words import duration, printable

_log = logging.getLogger(__name__)

# Python looks for garbage after every 700 allocations, which at 500 policies took a fifth of the CPU. A cycle makes few
# reference cycles, so it is enough to collect every few cycles, and after this many allocations within one.
_CYCLES_BETWEEN_COLLECTIONS = 8
_ALLOCATIONS_BETWEEN_COLLECTIONS = 1_000_000
_INTERVALS_PAUSED = 40  # before the next try at a count that something keeps reverting; ten minutes by default


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))  # messages quote label values and servers' answers


def configure_logs(as_json: bool) -> None:
    layout, time_layout = "%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"
    names = {"asctime": "time", "levelname": "level"}
    formatter = JsonFormatter(layout, time_layout, rename_fields=names) if as_json else _OneLine(layout, time_layout)
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("sla_planner").setLevel(logging.INFO)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # its warnings repeat ours, with whole URLs


def run(settings: Settings, stopping: threading.Event) -> None:
    """Runs until KeyboardInterrupt, and lets that through once the writes have ended and the Lease is handed over.

    A library can swallow the interrupt, so it also ends after a cycle in which `stopping` was set.
    """
    configure_logs(settings.json_logs)
    file = PolicyFile(settings.policy_file, settings) if settings.policy_file else None
    recorder = Recorder(*settings.record) if settings.record else None
    lease_name = None if settings.dry_run else settings.lease  # a dry run must never keep a real planner waiting
    exporter = Exporter(settings.interval_s, "/".join(lease_name or ()))

    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))  # the fits are tiny, and idle BLAS threads spin
        cluster = stack.enter_context(connect(settings.kubeconfig))
        entries = _open_source(stack, cluster, file, settings)
        lease = Lease(cluster.api, *lease_name, settings.shard, exporter.count_error) if lease_name else None
        leading, sleep = (lease.held, lease.sleep) if lease else (lambda: True, time.sleep)
        reporter = Reporter(cluster.api, lambda: leading() and not settings.dry_run, exporter.count_error)
        pause_s = _INTERVALS_PAUSED * settings.interval_s
        scaler = Scaler(cluster.api, lambda: leading() and not stopping.is_set(), pause_s)
        cycle = Cycle(settings, cluster, scaler, Publisher(exporter, reporter, recorder, leading))
        # Leadership is checked at each scrape, so that two planners never export the same policy.
        endpoints = Endpoints(settings.interval_s, lambda accept: exporter.render(accept, leading()), cycle.records)
        if settings.listen:
            stack.callback(stack.enter_context(Server(*settings.listen, endpoints)).shutdown)
        if lease:
            stack.enter_context(lease)
        stack.enter_context(reporter)
        stack.callback(cycle.close)
        stack.callback(stopping.set)
        stack.callback(_log.info, "stopping; replicas stay as they are")

        every, source = duration(settings.interval_s), settings.policy_file or settings.shard
        _log.info("deciding every %s for %s on %s, from %s", every, source, cluster.address, settings.prometheus)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        stack.callback(gc.unfreeze)
        gc.freeze()  # the collector need not scan the imported modules
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        for number in count(1):
            started = time.monotonic()
            _run_cycle(cycle, entries, endpoints, exporter)
            if stopping.is_set():
                return
            if number % _CYCLES_BETWEEN_COLLECTIONS == 0:
                gc.collect()
            sleep(max(0.0, started + settings.interval_s - time.monotonic()))


def _open_source(
    stack: ExitStack, cluster: Cluster, file: PolicyFile | None, settings: Settings
) -> Callable[[], list[Entry]]:
    if file:
        file.check_some_can_run(cluster)
        return file.entries
    resources = PolicyResources(cluster.api, settings.namespaces, Selector.parse(settings.selector))
    stack.callback(resources.close)
    for problem in resources.problems():
        _log.warning("%s", problem)
    return lambda: [Entry(each.key, each.policy, each, each.invalid, stale) for each, stale in resources]


def _run_cycle(cycle: Cycle, entries: Callable[[], list[Entry]], endpoints: Endpoints, exporter: Exporter) -> None:
    started = time.monotonic()
    try:
        endpoints.cycle_ended(all_decided=cycle.run(entries()))
    except Exception:
        # The cycle does not count as ended, so a lasting fault fails /healthz and the planner is restarted.
        _log.exception("the cycle failed. %s", Reason.INTERNAL_ERROR.advice)
        exporter.count_error(Reason.INTERNAL_ERROR)
    else:
        exporter.finish_cycle(time.monotonic() - started, time.time())
