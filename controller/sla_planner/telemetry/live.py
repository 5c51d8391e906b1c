"""One cycle's reading: the queries that all policies share, then each policy's own."""

import contextlib
import copy
import functools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass

from sla_planner import threads
from sla_planner.planning import Missing, Readings, Reason
from sla_planner.policy import ScaleTargetRef
from sla_planner.telemetry.attribution.frontends import Attribution
from sla_planner.telemetry.attribution.inventory import ClusterLabel, Inventory, own_cluster
from sla_planner.telemetry.attribution.series import EngineTarget, ScrapeTarget, Subject, grouped
from sla_planner.telemetry.engines import Engine, Measure
from sla_planner.telemetry.gather import PolicyMemory, PolicySamples, attribute_remembering, gather, readings_at
from sla_planner.telemetry.prometheus.client import OWN_LIMIT, Client, PrometheusError, Querier
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.telemetry.queries import rounds
from sla_planner.telemetry.queries.custom import Answers, ask_own_queries, has_queries, unanswered
from sla_planner.telemetry.readings.scrapes import RateWindow, live_window, window_for
from sla_planner.telemetry.readings.source import Place
from sla_planner.telemetry.readings.traffic import nothing_read

_log = logging.getLogger(__name__)

_LONGEST_SCOPE_CHARS = 250  # a few policies' pods: a query repeats its scope a dozen times, and should fit in a URL
_BY_POD = frozenset({Measure.LIVE_TOKENS, Measure.STEPS, Measure.COMPLETIONS})  # they show each replica's progress
_KEEP_S = 600.0  # longer than any window, and long enough to page someone about a frontend that is no longer scraped
_REMEASURE_S = 60.0  # scrape intervals change only with Prometheus's configuration
_OWN_QUERY_THREADS = 6
_SLOW_QUERY_THREADS = 2
# A policy's own queries get most of an interval, so that the next cycle starts on time, but never so little that a
# busy moment fails them. After running out of time they get half an interval, on threads of their own.
_OWN_SHARE, _LEAST_OWN_S, _SLOW_SHARE = 0.8, 3.0, 0.5


@dataclass(frozen=True, slots=True)
class Observation:
    subject: Subject
    readings: Readings
    in_flight: dict[str, float]  # requests by pod, for the pods of which it is known


class Telemetry:
    """Reads the present, and remembers what it saw in earlier cycles. Call it from one thread."""

    def __init__(self, connection: Connection, interval_s: float = 15.0) -> None:
        self.client = Client(connection)
        self.scrape_intervals_s: dict[Place, float] = {}  # by family
        self._measured_at_s: dict[Place, float] = {}
        self._interval_s = interval_s
        self._policies: dict[str, PolicyMemory] = defaultdict(PolicyMemory)
        self._owned: Sequence[ScrapeTarget] = ()  # the series of all policies in the last cycle
        self._pods_at_s: dict[tuple[ScaleTargetRef, Place], float] = {}  # when each workload last had each pod
        self._cluster: ClusterLabel | None = None  # remembered, since with no pods running it cannot be recognised
        self._last_seen: dict[tuple[Engine, frozenset[tuple[str, str]]], tuple[EngineTarget, float]] = {}

    @property
    def options(self) -> rounds.QueryOptions:
        return rounds.QueryOptions(_LONGEST_SCOPE_CHARS, self._cluster, by_pod=_BY_POD)

    def querier(self, time_s: float, timeout_s: float | None = None) -> Querier:
        return self.client.at(time_s - self.client.connection.delay_s, timeout_s)

    def read(self, subjects: Sequence[Subject], time_s: float, timeout_s: float | None = None) -> Iterator[Observation]:
        """One observation for each subject, as soon as it is ready. A failure is in the readings, never raised."""
        unread = {subject.policy.key: subject for subject in subjects}
        try:
            for _, observation in self.sample(subjects, self.querier(time_s, timeout_s)) if subjects else ():
                unread.pop(observation.subject.policy.key, None)
                yield observation
        except Exception as error:
            if not isinstance(error, PrometheusError):
                _log.exception("reading Prometheus failed")
            cause = error.cause if isinstance(error, PrometheusError) else Missing(Reason.INTERNAL_ERROR, repr(error))
            for subject in unread.values():
                yield Observation(subject, nothing_read(subject.policy.workloads, cause, self._interval_s), {})

    def sample(self, subjects: Sequence[Subject], querier: Querier) -> Iterator[tuple[PolicySamples, Observation]]:
        """As `read`, with the samples behind each observation. Raises if the search for series fails."""
        for one, answers in self._with_answers(querier, self._collect(querier, subjects)):
            one.answers, timer = answers, self._policies[one.subject.policy.key].timer
            yield one, Observation(one.subject, *readings_at(one, querier.end_s, timer))

    def _collect(self, querier: Querier, subjects: Sequence[Subject]) -> list[PolicySamples]:
        time_s, engines = querier.end_s, self.client.engines
        for subject in subjects:
            self._policies[subject.policy.key].read_at_s = time_s
        for key in [key for key, memory in self._policies.items() if time_s - memory.read_at_s > _KEEP_S]:
            del self._policies[key]
        scope = rounds.scrape_scope(self.client.connection, subjects, self._owned)
        found = rounds.find_engines(querier, dict.fromkeys(engines, ""), scope)
        self._cluster = own_cluster(subjects, found.series) or self._cluster
        series, scrapes, doubts = found.within(self._cluster)
        removed = self._removed_pods(subjects, time_s)
        series = [one for one in self._with_vanished(series, scrapes, time_s) if one.target not in removed]
        inventory = Inventory(engines, series, scrapes)
        attributions = attribute_remembering(subjects, inventory, self._policies)
        self._owned = [one for attribution in attributions for one in attribution.timed_series]
        self._measure_scrape_intervals(querier)
        windows = zip(attributions, self._windows(attributions, time_s), strict=True)
        gathered = [PolicySamples(one, window, doubts, engines, live=True) for one, window in windows]
        gather(querier, gathered, self.options)
        return gathered

    def _removed_pods(self, subjects: Sequence[Subject], time_s: float) -> set[Place]:
        """A pod's series outlast it. Taken for another's worker, it would make the frontend look like a shared one."""
        listed = {
            (subject.policy.metadata.namespace, subject.policy.workloads[key].scale_target_ref): pods.ready
            | pods.unready
            for subject in subjects
            for key, pods in subject.pods.items()
        }
        now = {(ref, (namespace, pod)): time_s for (namespace, ref), pods in listed.items() for pod in pods}
        self._pods_at_s = {pod: at_s for pod, at_s in self._pods_at_s.items() if time_s - at_s <= _KEEP_S} | now
        return {place for ref, place in self._pods_at_s if (place[0], ref) in listed} - {place for _, place in now}

    def _with_vanished(
        self, current: Sequence[EngineTarget], scrapes: Sequence[ScrapeTarget], time_s: float
    ) -> list[EngineTarget]:
        """Add the series that were there lately, with no values."""
        present = {(one.engine, one.target, one.routed) for one in current}
        failing = {(up.target, up.instance) for up in scrapes if 0 in up.values.values()}
        kept = {}
        for key, (one, seen_s) in self._last_seen.items():
            if (one.engine, one.target, one.routed) not in present and time_s - seen_s <= _KEEP_S:
                gone = copy.copy(one)
                gone.values, gone.sampled_at_s = {}, one.last_sample_s(time_s)
                gone.failed_at_s = frozenset([time_s] if (one.target, one.instance) in failing else ())
                kept[key] = gone, seen_s
        self._last_seen = kept | {(one.engine, frozenset(one.labels.items())): (one, time_s) for one in current}
        return [*current, *(one for one, _ in kept.values())]

    def _measure_scrape_intervals(self, querier: Querier) -> None:
        time_s = querier.end_s
        recent = {family for family, at_s in self._measured_at_s.items() if abs(time_s - at_s) <= _REMEASURE_S}
        due = [one for one in self._owned if one.values and one.family not in recent]
        measured = rounds.measure_scrape_intervals(querier, due, self._cluster)
        self._measured_at_s |= dict.fromkeys(measured, time_s)
        self.scrape_intervals_s |= measured
        for family in [family for family, at_s in self._measured_at_s.items() if time_s - at_s > _KEEP_S]:
            del self._measured_at_s[family], self.scrape_intervals_s[family]

    def _windows(self, attributions: Sequence[Attribution], time_s: float) -> list[RateWindow]:
        """Policies that are scraped equally often share a window, and so share their queries."""
        kinds, interval_s = [], self._interval_s
        ages_s: dict[float | None, list[float]] = defaultdict(list)
        for one in attributions:
            scrape_s, serving = one.scrape_interval_s(self.scrape_intervals_s), one.serving_series
            by_target = grouped((s.target, s.values[time_s]) for s in serving if s.values and not s.failed_at_s)
            ages_s[scrape_s] += map(min, by_target.values())  # a target's older series have ended
            memory = self._policies[one.subject.policy.key]
            if any(series.failed_at_s for series in serving):
                memory.scrape_failed_at_s = time_s
            kinds.append((scrape_s, time_s - memory.scrape_failed_at_s <= window_for(scrape_s, interval_s).range_s))
        windows = {kind: live_window(kind[0], interval_s, ages_s[kind[0]], kind[1]) for kind in set(kinds)}
        return [windows[kind] for kind in kinds]

    def _with_answers(self, querier: Querier, gathered: list[PolicySamples]) -> Iterator[tuple[PolicySamples, Answers]]:
        """Each policy as soon as its own queries are answered; those that have none come first."""
        own_s = min(querier.left_s, max(_OWN_SHARE * self._interval_s, _LEAST_OWN_S))
        own = self.client.at(querier.when, own_s, OWN_LIMIT)
        slow = self.client.at(querier.when, min(own_s, _SLOW_SHARE * self._interval_s), OWN_LIMIT)
        asking = [(one, self._policies[one.subject.policy.key]) for one in gathered if has_queries(one.subject.policy)]
        asking.sort(key=lambda pair: pair[1].overruns)  # a query that was slow once goes before those that always hang
        pending: dict[Future[Answers], PolicySamples] = {}
        for overran, members in grouped((pair[1].overruns > 0, pair) for pair in asking).items():
            tasks = [functools.partial(_ask_own, slow if overran else own, *member) for member in members]
            futures = threads.start(tasks, _SLOW_QUERY_THREADS if overran else _OWN_QUERY_THREADS)
            pending |= zip(futures, (one for one, _ in members), strict=True)
        yield from ((one, {}) for one in gathered if not has_queries(one.subject.policy))
        with contextlib.suppress(TimeoutError):
            for future in as_completed(list(pending), own.left_s):
                yield pending.pop(future), future.result()
        yield from ((one, unanswered(one.subject.policy, own.timed_out().cause)) for one in pending.values())


def _ask_own(querier: Querier, gathered: PolicySamples, memory: PolicyMemory) -> Answers:
    if querier.left_s:  # a query that starts after the deadline does not count as slow
        memory.overruns += 1
    answers = ask_own_queries(gathered.subject, querier, gathered.window.range_s)
    if querier.left_s:
        memory.overruns = 0
    return answers
