"""Holds the latest value of every metric, and encodes the /metrics page."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version

from prometheus_client import Histogram, Metric, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from sla_planner.metrics import CYCLE_DURATION, POLICY_LABELS, POLICY_METRICS, PROCESS_METRICS, Series, gauges_of
from sla_planner.planning import Decision, Missing, Reason, Workload
from sla_planner.policy import Policy, WorkloadId

_CYCLE_EDGES_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 30, 60)
_WRITE_RESULTS = {None: "succeeded", Reason.WRITE_CONFLICT: "conflict", Reason.WRITE_FAILED: "failed"}
# A request rate is counted for at most this many intervals, because the traffic during a longer stall is unknown.
_MAX_INTERVALS_COUNTED = 3

disable_created_metrics()  # type: ignore[no-untyped-call]


@dataclass
class _PolicySeries:
    gauges: dict[Series, float] = field(default_factory=dict)
    counters: defaultdict[Series, float] = field(default_factory=lambda: defaultdict(float))
    decided_at_s: float = math.inf


class Exporter(Collector):
    """Safe to call from any thread. Only the leader exports the policies' series, so a sum counts each policy once."""

    def __init__(self, interval_s: float, lease: str = "") -> None:
        self._interval_s, self._leader = interval_s, ("leader", lease)
        self._lock = threading.Lock()
        self._policies: defaultdict[str, _PolicySeries] = defaultdict(_PolicySeries)
        self._process: defaultdict[Series, float] = defaultdict(float, {self._leader: 1})
        self._process["build_info", version("sla-planner")] = 1
        self._process["interval_seconds",] = interval_s
        self._process["errors_total", Reason.INTERNAL_ERROR] = 0
        self._cycles = Histogram(CYCLE_DURATION.name, CYCLE_DURATION.help, buckets=_CYCLE_EDGES_S, registry=None)
        self._usage = ProcessCollector(registry=None)

    def publish(self, policy: Policy, decision: Decision, workloads: Mapping[WorkloadId, Workload | Missing]) -> None:
        values = gauges_of(policy, decision, workloads)
        gauges = {series: value for series, value in values if value is not None and math.isfinite(value)}
        with self._lock:
            own = self._policies[policy.key]
            own.gauges = gauges
            self._count_requests(own, decision)
            # A counter that first appears at 1 shows no increase, so the first failure would raise no alert.
            for role in policy.spec.components:
                for result in _WRITE_RESULTS.values():
                    own.counters.setdefault(("writes_total", role, result), 0)

    def publish_failure(self, key: str, reason: Reason) -> None:
        """Replace a policy's gauges with the reason why no decision could be made."""
        with self._lock:
            self._policies[key].gauges = {("fallback_active",): 1, ("fallback_reason", reason): 1}

    def publish_note(self, key: str, reason: Reason) -> None:
        """Replace all series of a deleted policy with one note."""
        with self._lock:
            self._policies[key] = _PolicySeries({("note", reason): 1})

    def publish_pool(self, name: str, size_gpus: int, used_gpus: int) -> None:
        with self._lock:
            self._process |= {("pool_size_gpus", name): size_gpus, ("pool_used_gpus", name): used_gpus}

    def forget(self, key: str) -> None:
        with self._lock:
            self._policies.pop(key, None)

    def count_write(self, policy: Policy, key: WorkloadId, failure: Reason | None = None) -> None:
        with self._lock:
            self._policies[policy.key].counters["writes_total", key.role, _WRITE_RESULTS.get(failure, "failed")] += 1

    def count_error(self, reason: Reason) -> None:
        with self._lock:
            self._process["errors_total", reason] += 1

    def finish_cycle(self, duration_s: float, now_s: float) -> None:
        with self._lock:
            self._process["last_cycle_timestamp_seconds",] = now_s
        self._cycles.observe(duration_s)

    def render(self, accept_header: str = "", leading: bool = True) -> tuple[bytes, str]:
        """The body of a scrape and its content type."""
        with self._lock:
            self._process[self._leader] = leading
        encode, content_type = choose_encoder(accept_header)
        return encode(self), content_type

    def collect(self) -> Iterator[Metric]:
        """Called by prometheus_client's encoder."""
        with self._lock:
            owners: dict[tuple[str, ...], dict[Series, float]] = {(): dict(self._process)}
            if self._process[self._leader]:
                owners |= {tuple(key.split("/", 1)): own.gauges | own.counters for key, own in self._policies.items()}
        families = {}
        for metric in PROCESS_METRICS + POLICY_METRICS:
            family = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
            labels = (POLICY_LABELS if metric in POLICY_METRICS else ()) + metric.labels
            families[metric.suffix] = family(metric.name, metric.help, labels=labels)
        for owner, values in owners.items():
            for series, value in values.items():
                families[series[0]].add_metric(owner + series[1:], value)
        yield from (each for each in families.values() if each.samples)
        yield from (*self._cycles.collect(), *self._usage.collect())

    def _count_requests(self, own: _PolicySeries, decision: Decision) -> None:
        """Integrate the rates into counters, so that a burn rate over any window weighs each request alike."""
        elapsed_s, own.decided_at_s = max(decision.time_s - own.decided_at_s, 0.0), decision.time_s
        if decision.arrivals_per_s is None or decision.miss_share is None:
            return
        requests = decision.arrivals_per_s * min(elapsed_s, _MAX_INTERVALS_COUNTED * self._interval_s)
        if math.isfinite(missed := requests * decision.miss_share):
            own.counters["requests_total",] += requests
            own.counters["missed_requests_total",] += missed
