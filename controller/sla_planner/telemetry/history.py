"""Past snapshots, for the loop's warm start, `doctor`, `init` and the studies.

They are read by the same queries and attribution as the present, a stretch at a time and for several policies at once.
Prometheus knows how many replicas served, but not their GPUs, start-up time or pod template. Those are the present
ones, except that a snapshot from before the last rollout has `EARLIER_TEMPLATE`.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from sla_planner.planning import Missing, Reason, Snapshot, Workload
from sla_planner.policy import Policy, WorkloadId
from sla_planner.telemetry.attribution.frontends import attribute
from sla_planner.telemetry.attribution.inventory import ClusterLabel, Inventory, own_cluster
from sla_planner.telemetry.attribution.series import ScrapeTarget, Subject, grouped
from sla_planner.telemetry.attribution.workers import ConditionTimer
from sla_planner.telemetry.engines import load_engines
from sla_planner.telemetry.gather import PolicySamples, gather, readings_at
from sla_planner.telemetry.prometheus.client import OWN_HISTORY_LIMIT, Client, Deadline, PrometheusError, Querier
from sla_planner.telemetry.queries import custom as own_queries
from sla_planner.telemetry.queries.promql import in_charge, scope_of
from sla_planner.telemetry.queries.rounds import QueryOptions, find_engines, measure_scrape_intervals, scrape_interval_s
from sla_planner.telemetry.readings.scrapes import window_for
from sla_planner.telemetry.readings.source import Place

_log = logging.getLogger(__name__)

EARLIER_TEMPLATE = "earlier"  # planning forgets its model where this gives way to the present template

# Steps in one stretch: at most a few megabytes a reply, whether for one policy or for many.
_MOST_STEPS, _MOST_POLICY_STEPS = 1_500, 2_000
_FEWEST_STEPS = 20  # a stretch that fails is halved down to this
_LONGEST_STRETCH_S = 2 * 86_400  # Prometheus holds a query's samples in memory
_SEARCHES = 40  # times in a stretch at which all of Prometheus is searched for the policies' series
_RUN_UP_S = 60  # start this early, since VictoriaMetrics gives no timestamp() at the start of a range
_LONGEST_SCOPE_CHARS = 4_000  # narrowing the data matters more here than fitting in a URL
_LEAST_STRETCH_TIMEOUT_S = 120.0  # Prometheus's own limit on a query


@dataclass(frozen=True, slots=True)
class HistoryChunk:
    times: range
    snapshots: dict[str, list[Snapshot]]  # by policy key, oldest first
    progress: float  # the share of the whole span that has been read, with this chunk


def read_history(
    client: Client, subjects: Sequence[Subject], start_s: float, end_s: float, step_s: float
) -> Iterator[HistoryChunk]:
    """Snapshots at each multiple of `step_s`, oldest first. Raises `PrometheusError`."""
    step, end_s = max(1, round(step_s)), end_s - client.connection.delay_s
    # On multiples of the step, since caching frontends and VictoriaMetrics would move the times there.
    times = range(math.ceil(start_s / step) * step, math.floor(end_s) + 1, step)
    if not (times and subjects):
        return
    reader = _Reader(client, subjects, times)
    size = max(_FEWEST_STEPS, min(_MOST_STEPS, _MOST_POLICY_STEPS // len(subjects), _LONGEST_STRETCH_S // step))
    done = 0
    while stretch := times[done : done + size]:
        try:
            snapshots = reader.read(stretch)
        except PrometheusError as error:
            if len(stretch) <= _FEWEST_STEPS or not error.too_large:
                raise
            size = len(stretch) // 2
            continue
        done += len(stretch)
        yield HistoryChunk(stretch, snapshots, done / len(times))


def past_snapshots(
    client: Client,
    subject: Subject,
    start_s: float,
    end_s: float,
    step_s: float,
    progress: Callable[[float, float], None] = lambda done, total: None,
) -> list[Snapshot]:
    """All of one policy's history at once."""
    snapshots = []
    for chunk in read_history(client, [subject], start_s, end_s, step_s):
        snapshots += chunk.snapshots[subject.policy.key]
        progress(chunk.progress, 1)
    return snapshots


def times_in_charge(client: Client, policies: Sequence[Policy], times: range) -> dict[str, set[float]]:
    """By policy key, the times at which a planner's own metrics show it setting the count; none if that is unknown."""
    querier = Querier(client, times, Deadline.after(client.connection.timeout_s))
    try:
        (reply,) = querier.all([in_charge(policies, client.connection.scope)])
    except PrometheusError as error:
        _log.debug("the planner's own metrics cannot be read: %s", error)
        return {}
    return {f"{labels['policy_namespace']}/{labels['policy']}": set(values) for labels, values in reply.rows}


class _Reader:
    def __init__(self, client: Client, subjects: Sequence[Subject], times: range) -> None:
        self._client = client
        self._subjects = subjects
        self._engines = load_engines(client.connection.engine_files)
        self._existing = _metric_names(client, times)
        self._cluster = self._own_cluster(times[-1])
        self._scrape_intervals_s: dict[Place, float] = {}
        self._models: dict[str, frozenset[str]] = {}
        self._timers = {subject.policy.key: ConditionTimer() for subject in subjects}

    def read(self, times: range) -> dict[str, list[Snapshot]]:
        querier = Querier(self._client, times, self._deadline())
        gathered = self._find_series(querier.deadline, times)
        gather(querier, gathered, QueryOptions(_LONGEST_SCOPE_CHARS, self._cluster, self._existing))
        for error in (error for one in gathered for samples in one.samples for error in samples.failures.values()):
            raise error
        return {one.subject.policy.key: self._snapshots(one, times) for one in gathered}

    def _deadline(self) -> Deadline:
        return Deadline.after(max(self._client.connection.timeout_s, _LEAST_STRETCH_TIMEOUT_S))

    def _own_cluster(self, end_s: float) -> ClusterLabel | None:
        """Which cluster of a shared store is ours. It is recognised by today's pods, so search at the span's end."""
        if not any(subject.places for subject in self._subjects):
            return None
        found = find_engines(Querier(self._client, end_s, self._deadline()), dict.fromkeys(self._engines, ""))
        return own_cluster(self._subjects, found.series)

    def _find_series(self, deadline: Deadline, times: range) -> list[PolicySamples]:
        """Search everything at a few times to find the policies' series, then read the age of those at every step."""
        searcher = Querier(self._client, _search_times(times), deadline)
        seen = find_engines(searcher, dict.fromkeys(self._engines, "")).within(self._cluster).series
        attributions = attribute(self._subjects, Inventory(self._engines, seen, (), past=True), self._models)
        owned = [one for found in attributions for one in found.series]
        self._scrape_intervals_s |= measure_scrape_intervals(searcher, owned, self._cluster)
        by_engine = grouped((one.engine, one) for one in owned)
        variants = _variant_pods(self._subjects)  # one may have run only between two searches
        scopes = {one: scope_of([*some, *variants], _LONGEST_SCOPE_CHARS) for one, some in by_engine.items()}
        run_up = math.ceil(_RUN_UP_S / times.step) * times.step
        querier = Querier(self._client, range(times.start - run_up, times.stop, times.step), deadline)
        scrapes = scope_of(owned, _LONGEST_SCOPE_CHARS) if owned else None
        series, _, doubts = find_engines(querier, scopes, scrapes, failed_only=True).within(self._cluster)
        # Keep other workloads' series too: a frontend may turn out to serve them and not these policies.
        known = {(one.engine, one.target) for one in series}
        series += [one for one in seen if (one.engine, one.target) not in known]
        gathered = []
        for found in attribute(self._subjects, Inventory(self._engines, series, (), past=True), self._models):
            if models := found.models:
                self._models[found.subject.policy.key] = models
            window = window_for(scrape_interval_s(found, self._scrape_intervals_s), times.step)
            # Drop today's pods, or each would be reported as not scraped at times before it existed.
            found = replace(found, subject=replace(found.subject, pods={}))
            gathered.append(PolicySamples.of(found, window, doubts, self._engines, live=False))
        return gathered

    def _snapshots(self, gathered: PolicySamples, times: range) -> list[Snapshot]:
        policy = gathered.subject.policy
        querier = Querier(self._client, times, self._deadline(), OWN_HISTORY_LIMIT)  # a slow one takes no other's time
        answers = own_queries.ask_own_queries(gathered.subject, querier, gathered.window.range_s)
        return [
            Snapshot(
                float(time_s),
                readings_at(gathered, answers, time_s, self._timers[policy.key])[0],
                {key: _serving(gathered, key, time_s) for key in gathered.workers},
            )
            for time_s in times
        ]


def _serving(gathered: PolicySamples, key: WorkloadId, time_s: float) -> Workload | Missing:
    samples = gathered.workers[key]
    series = samples.owned.fresh(time_s, samples.window)
    replicas = {samples.owned.leaders.get(one.pod, one.pod) for one in series if one.pod}
    podless = grouped((one.engine, (one.target, one.labels.get("worker_id"))) for one in series if not one.pod)
    count = len(replicas) or max((len(set(workers)) for workers in podless.values()), default=0)
    if not (count or gathered.other_variant_serves(key, time_s)):
        return Missing(Reason.NO_SERIES, f"no {key} replica has samples at this time")
    if (now := gathered.subject.workloads.get(key)) is None:
        return Workload(desired=count, ready=count)
    is_earlier = time_s - gathered.window.length_s < gathered.subject.template_since_s.get(key, 0.0)
    template = EARLIER_TEMPLATE if is_earlier else now.template
    return Workload(count, count, gpus_per_replica=now.gpus_per_replica, startup_s=now.startup_s, template=template)


def _variant_pods(subjects: Sequence[Subject]) -> list[ScrapeTarget]:
    """A made-up pod for each variant, so that a query's pod name filter lets its real pods through."""
    return [
        ScrapeTarget({"namespace": policy.metadata.namespace, "pod": f"{variant.scale_target_ref.name}-0"}, {})
        for policy in (subject.policy for subject in subjects)
        for key, variant in policy.workloads.items()
        if key.variant
    ]


def _search_times(times: range) -> range:
    """Evenly spaced, and ending with the last."""
    stride = math.ceil(len(times) / _SEARCHES)
    return times[(len(times) - 1) % stride :: stride]


def _metric_names(client: Client, times: range) -> frozenset[str] | None:
    """The names that exist, to leave the others out of queries. None if a proxy refuses to list them."""
    try:
        return (
            client.metric_names(times[0] - times.step, times[-1], Deadline.after(client.connection.timeout_s)) or None
        )
    except PrometheusError:
        return None
