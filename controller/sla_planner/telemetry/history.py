"""Past snapshots, for the loop's warm start, `doctor`, `init` and the studies.

They are read by the same queries and attribution as the present, a stretch at a time and for several policies at once.
Prometheus knows how many replicas served, but not their GPUs, start-up time or pod template. Those are the present
ones, except that a snapshot from before the last rollout has `EARLIER_TEMPLATE`.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sla_planner.planning import Missing, Reason, Snapshot, Workload
from sla_planner.policy import Policy, WorkloadId
from sla_planner.telemetry.attribution.frontends import attribute
from sla_planner.telemetry.attribution.inventory import Inventory, own_cluster
from sla_planner.telemetry.attribution.series import ScrapeTarget, Subject, grouped
from sla_planner.telemetry.gather import PolicyMemory, PolicySamples, attribute_remembering, gather, readings_at
from sla_planner.telemetry.prometheus.client import OWN_HISTORY_LIMIT, Client, PrometheusError, Querier
from sla_planner.telemetry.queries.custom import ask_own_queries
from sla_planner.telemetry.queries.promql import in_charge, scope_of
from sla_planner.telemetry.queries.rounds import QueryOptions, find_engines, measure_scrape_intervals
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
    reader = _StretchReader(client, subjects, times)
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
    try:
        (reply,) = client.at(times).all([in_charge(policies, client.connection.scope)])
    except PrometheusError as error:
        _log.debug("the planner's own metrics cannot be read: %s", error)
        return {}
    return {f"{labels['policy_namespace']}/{labels['policy']}": set(values) for labels, values in reply.rows}


class _StretchReader:
    """Reads successive stretches of one span."""

    def __init__(self, client: Client, subjects: Sequence[Subject], times: range) -> None:
        self._client, self._timeout_s = client, max(client.connection.timeout_s, _LEAST_STRETCH_TIMEOUT_S)
        self._subjects = subjects
        self._everywhere = dict.fromkeys(client.engines, "")
        self._scrape_intervals_s: dict[Place, float] = {}
        self._policies = {subject.policy.key: PolicyMemory() for subject in subjects}
        existing, self._cluster = None, None
        with suppress(PrometheusError):  # a proxy may refuse to list the names
            existing = client.at(times).metric_names(times[0] - times.step) or None
        if any(subject.places for subject in subjects):  # today's pods show which cluster of a shared store is ours
            found = find_engines(client.at(times[-1], self._timeout_s), self._everywhere)
            self._cluster = own_cluster(subjects, found.series)
        self._options = QueryOptions(_LONGEST_SCOPE_CHARS, self._cluster, existing)

    def read(self, times: range) -> dict[str, list[Snapshot]]:
        querier = self._client.at(times, self._timeout_s)
        gathered = self._find_series(querier, times)
        gather(querier, gathered, self._options)
        for error in (error for one in gathered for samples in one.samples for error in samples.failures.values()):
            raise error
        return {one.subject.policy.key: list(self._snapshots(one, times)) for one in gathered}

    def _find_series(self, querier: Querier, times: range) -> list[PolicySamples]:
        """Search everything at a few times to find the policies' series, then read the age of those at every step."""
        engines, stride = self._client.engines, math.ceil(len(times) / _SEARCHES)
        searcher = replace(querier, when=times[(len(times) - 1) % stride :: stride])  # it ends with the last time
        seen = find_engines(searcher, self._everywhere).within(self._cluster).series
        models = {key: memory.models for key, memory in self._policies.items()}
        attributions = attribute(self._subjects, Inventory(engines, seen, (), past=True), models)
        owned = [one for found in attributions for one in found.series]
        self._scrape_intervals_s |= measure_scrape_intervals(searcher, owned, self._cluster)
        by_engine = grouped((one.engine, one) for one in owned)
        variants = _variant_pods(self._subjects)  # one may have run only between two searches
        scopes = {one: scope_of([*some, *variants], _LONGEST_SCOPE_CHARS) for one, some in by_engine.items()}
        run_up = math.ceil(_RUN_UP_S / times.step) * times.step
        querier = replace(querier, when=range(times.start - run_up, times.stop, times.step))
        scrapes = scope_of(owned, _LONGEST_SCOPE_CHARS) if owned else None
        series, _, doubts = find_engines(querier, scopes, scrapes, failed_only=True).within(self._cluster)
        # Keep other workloads' series too: a frontend may turn out to serve them and not these policies.
        known = {(one.engine, one.target) for one in series}
        series += [one for one in seen if (one.engine, one.target) not in known]
        gathered = []
        for found in attribute_remembering(self._subjects, Inventory(engines, series, (), past=True), self._policies):
            window = window_for(found.scrape_interval_s(self._scrape_intervals_s), times.step)
            # Drop today's pods, or each would be reported as not scraped at times before it existed.
            found = replace(found, subject=replace(found.subject, pods={}))
            gathered.append(PolicySamples(found, window, doubts, engines, live=False))
        return gathered

    def _snapshots(self, gathered: PolicySamples, times: range) -> Iterator[Snapshot]:
        querier = self._client.at(times, self._timeout_s, OWN_HISTORY_LIMIT)  # a slow one takes no other's time
        gathered.answers = ask_own_queries(gathered.subject, querier, gathered.window.range_s)
        has_data = gathered.answers or any(samples.owned.series for samples in gathered.samples)
        timer = self._policies[gathered.subject.policy.key].timer
        for time_s in times:
            if has_data or time_s == times[0]:  # a stretch with no series reads the same throughout
                readings, _ = readings_at(gathered, time_s, timer)
                workloads = {key: _serving(gathered, key, time_s) for key in gathered.workers}
            yield Snapshot(float(time_s), readings, workloads)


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
