"""Holds the latest value of every metric, and encodes the /metrics page."""

import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import starmap
from typing import TypeAlias

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from sla_planner import metrics as table
from sla_planner.planning import Decision, Reason
from sla_planner.policy import Policy, WorkloadId

Samples: TypeAlias = list[tuple[tuple[str, ...], float]]  # the values of the labels, and the value
_CYCLE_EDGES_S = ("0.05", "0.1", "0.25", "0.5", "1.0", "2.5", "5.0", "10.0", "15.0", "30.0", "60.0", "+Inf")
_WRITE_RESULTS = {None: "succeeded", Reason.WRITE_CONFLICT: "conflict"}
_OTHER_WRITE_RESULT = "failed"
# A request rate is counted for at most this many intervals, because the traffic during a longer stall is unknown.
_MAX_INTERVALS_COUNTED = 3

_Series: TypeAlias = dict[tuple[table.Metric, tuple[str, ...]], float]


@dataclass(frozen=True)
class _Families:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Page:
    def __init__(self) -> None:
        self._last: dict[table.Metric, tuple[str, Samples, bytes]] = {}  # the content type, the samples, their text

    def render(self, accept: str, metrics: Mapping[table.Metric, Samples], others: list[Metric]) -> tuple[bytes, str]:
        encode, content_type = choose_encoder(accept)
        ending, parts = encode(_Families([])), []
        for metric, samples in metrics.items():
            last = self._last.get(metric)
            if last is None or last[:2] != (content_type, samples):
                text = encode(_Families([family_of(metric, samples)])).removesuffix(ending)
                last = self._last[metric] = content_type, samples, text
            parts.append(last[2])
        return b"".join([*parts, encode(_Families(others))]), content_type


def family_of(metric: table.Metric, samples: Samples) -> Metric:
    names = (table.POLICY_LABELS if metric in table.POLICY_METRICS else ()) + metric.labels
    family = (CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily)(
        metric.name, metric.help, labels=names
    )
    for labels, value in samples:
        family.add_metric(labels, value)
    return family


@dataclass
class _PolicySeries:
    gauges: _Series = field(default_factory=dict)
    counters: _Series = field(default_factory=dict)
    decided_at_s: float | None = None


class Exporter(Collector):
    """The planner's metrics. It is safe to call from any thread.

    Only the leader exports the policies' series, so that a sum over them counts each policy once.
    """

    def __init__(self, interval_s: float, lease: str = "") -> None:
        self._interval_s = interval_s
        self._lease = lease
        self._lock = threading.Lock()
        self._policies: dict[str, _PolicySeries] = {}
        self._process: _Series = {
            (table.BUILD_INFO, (version("sla-planner"),)): 1,
            (table.LEADER, (lease,)): 1,
            (table.INTERVAL, ()): interval_s,
            (table.ERRORS, (Reason.INTERNAL_ERROR.value,)): 0,
        }
        self._cycles_within = dict.fromkeys(_CYCLE_EDGES_S, 0)
        self._cycles_total_s = 0.0
        self._usage = ProcessCollector(registry=None)
        self._page = Page()

    def publish(self, policy: Policy, decision: Decision, workloads: table.Workloads | None = None) -> None:
        read = [(metric, samples(policy, decision)) for metric, samples in table.DECISION_GAUGES.items()]
        read += table.workload_gauges(decision, workloads or {}).items()
        gauges = {
            (metric, labels): float(value)
            for metric, samples in read
            for labels, value in samples
            if value is not None and math.isfinite(value)
        }
        with self._lock:
            series = self._policies.setdefault(policy.key, _PolicySeries())
            series.gauges = gauges
            self._count_requests(series, decision)
            # A counter that first appears at 1 shows no increase, so the first failure would raise no alert.
            for role in policy.spec.components:
                for result in (*_WRITE_RESULTS.values(), _OTHER_WRITE_RESULT):
                    _add(series.counters, table.WRITES, (role.value, result), 0)

    def publish_failure(self, key: str, reason: Reason) -> None:
        """Replace a policy's gauges with the reason why no decision could be made."""
        gauges: _Series = {(table.FALLBACK_ACTIVE, ()): 1, (table.FALLBACK_REASON, (reason.value,)): 1}
        with self._lock:
            self._policies.setdefault(key, _PolicySeries()).gauges = gauges

    def publish_note(self, key: str, reason: Reason) -> None:
        """The only series of a policy that is gone."""
        with self._lock:
            self._policies[key] = _PolicySeries({(table.NOTE, (reason.value,)): 1})

    def publish_pool(self, name: str, size_gpus: int, used_gpus: int) -> None:
        with self._lock:
            self._process[table.POOL_SIZE, (name,)] = size_gpus
            self._process[table.POOL_USED, (name,)] = used_gpus

    def forget(self, key: str) -> None:
        with self._lock:
            self._policies.pop(key, None)

    def count_write(self, policy: Policy, role: WorkloadId, failure: Reason | None = None) -> None:
        result = _WRITE_RESULTS.get(failure, _OTHER_WRITE_RESULT)
        with self._lock:
            series = self._policies.setdefault(policy.key, _PolicySeries())
            _add(series.counters, table.WRITES, (role.role.value, result), 1)

    def count_error(self, reason: Reason) -> None:
        with self._lock:
            _add(self._process, table.ERRORS, (reason.value,), 1)

    def finish_cycle(self, duration_s: float, now_s: float) -> None:
        with self._lock:
            self._process[table.LAST_CYCLE, ()] = now_s
            self._cycles_total_s += duration_s
            for edge_s in _CYCLE_EDGES_S:
                self._cycles_within[edge_s] += duration_s <= float(edge_s)

    def set_leader(self, leading: bool) -> None:
        with self._lock:
            self._process[table.LEADER, (self._lease,)] = leading

    def render(self, accept_header: str = "") -> tuple[bytes, str]:
        """The body of a scrape and its content type."""
        return self._page.render(accept_header, self._samples(), [self._cycles(), *self._usage.collect()])

    def collect(self) -> Iterator[Metric]:
        """The same metrics, for a caller that registers the exporter with its own `CollectorRegistry`."""
        yield self._cycles()
        yield from starmap(family_of, self._samples().items())

    def _samples(self) -> dict[table.Metric, Samples]:
        with self._lock:
            owners: dict[tuple[str, ...], _Series] = {(): dict(self._process)}
            if self._process[table.LEADER, (self._lease,)]:
                owners |= {tuple(key.split("/", 1)): one.gauges | one.counters for key, one in self._policies.items()}
        found: dict[table.Metric, Samples] = {metric: [] for metric in (*table.PROCESS_METRICS, *table.POLICY_METRICS)}
        for owner, series in owners.items():
            for (metric, labels), value in series.items():
                found[metric].append((owner + labels, value))
        return {metric: samples for metric, samples in found.items() if samples}

    def _cycles(self) -> Metric:
        with self._lock:
            buckets, total_s = list(self._cycles_within.items()), self._cycles_total_s
        return HistogramMetricFamily(table.CYCLE_DURATION.name, table.CYCLE_DURATION.help, buckets, total_s)

    def _count_requests(self, series: _PolicySeries, decision: Decision) -> None:
        """Integrate the rates into counters, so that a burn rate over any window weighs each request alike."""
        previous_s, series.decided_at_s = series.decided_at_s, decision.time_s
        if decision.arrivals_per_s is None or decision.miss_share is None:
            return
        elapsed_s = 0.0 if previous_s is None else decision.time_s - previous_s
        requests = decision.arrivals_per_s * min(max(elapsed_s, 0.0), _MAX_INTERVALS_COUNTED * self._interval_s)
        if math.isfinite(missed := requests * decision.miss_share):
            _add(series.counters, table.REQUESTS, (), requests)
            _add(series.counters, table.MISSED_REQUESTS, (), missed)


def _add(series: _Series, metric: table.Metric, labels: tuple[str, ...], amount: float) -> None:
    series[metric, labels] = series.get((metric, labels), 0) + amount
