"""One cycle's reading: the queries that all policies share, then each policy's own."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass

from sla_planner import threads
from sla_planner.planning import Readings
from sla_planner.telemetry.attribution.frontends import Attribution, attribute
from sla_planner.telemetry.attribution.inventory import Inventory, own_cluster
from sla_planner.telemetry.attribution.series import Subject, grouped
from sla_planner.telemetry.engines import Measure, load_engines
from sla_planner.telemetry.gather import PolicyMemory, PolicySamples, SeriesMemory, gather, readings_at
from sla_planner.telemetry.prometheus.client import OWN_LIMIT, Deadline, Querier
from sla_planner.telemetry.queries import custom as own_queries
from sla_planner.telemetry.queries.custom import Answers
from sla_planner.telemetry.queries.rounds import (
    QueryOptions,
    Samples,
    find_engines,
    measure_scrape_intervals,
    scrape_interval_s,
    scrape_scope,
)
from sla_planner.telemetry.readings.scrapes import RateWindow, live_window, window_for
from sla_planner.telemetry.readings.source import Source
from sla_planner.telemetry.readings.traffic import in_flight

LONGEST_SCOPE_CHARS = 250  # a few policies' pods: a query repeats its scope a dozen times, and should fit in a URL
_BY_POD = frozenset({Measure.LIVE_TOKENS, Measure.STEPS, Measure.COMPLETIONS})  # they show each replica's progress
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


def collect(
    querier: Querier, subjects: Sequence[Subject], interval_s: float, memory: SeriesMemory
) -> list[PolicySamples]:
    """The shared queries. Raises if the first round fails."""
    time_s, engines = querier.end_s, load_engines(querier.client.connection.engine_files)
    memory.start_cycle((subject.policy.key for subject in subjects), time_s)
    scope = scrape_scope(querier.client.connection, subjects, memory.owned)
    found = find_engines(querier, dict.fromkeys(engines, ""), scope)
    cluster = memory.cluster = own_cluster(subjects, found.series) or memory.cluster
    series, scrapes, doubts = found.within(cluster)
    inventory = Inventory(engines, memory.with_vanished(series, scrapes, time_s), scrapes)
    attributions = attribute(subjects, inventory, {key: one.models for key, one in memory.policies.items()})
    memory.owned = [one for attribution in attributions for one in attribution.timed_series]
    for attribution in attributions:
        if models := attribution.models:
            memory.policies[attribution.subject.policy.key].models = models
    due = memory.due_for_measuring(memory.owned, time_s)
    memory.note_intervals(measure_scrape_intervals(querier, due, cluster), time_s)
    windows = _windows(attributions, memory, interval_s, time_s)
    gathered = [PolicySamples.of(*pair, doubts, engines, live=True) for pair in zip(attributions, windows, strict=True)]
    gather(querier, gathered, QueryOptions(LONGEST_SCOPE_CHARS, cluster, by_pod=_BY_POD))
    return gathered


def _windows(
    attributions: Sequence[Attribution], memory: SeriesMemory, interval_s: float, time_s: float
) -> list[RateWindow]:
    """Policies that are scraped equally often share a window, and so share their queries."""
    kinds = []
    ages_s: dict[float | None, list[float]] = {}
    for one in attributions:
        scrape_s, serving = scrape_interval_s(one, memory.scrape_intervals_s), one.serving_series
        by_target = grouped((s.target, s.values[time_s]) for s in serving if s.values and not s.failed_at_s)
        ages_s.setdefault(scrape_s, []).extend(map(min, by_target.values()))  # a target's older series have ended
        remembered = memory.policies[one.subject.policy.key]
        if any(series.failed_at_s for series in serving):
            remembered.scrape_failed_at_s = time_s
        kinds.append((scrape_s, time_s - remembered.scrape_failed_at_s <= window_for(scrape_s, interval_s).range_s))
    windows = {kind: live_window(kind[0], interval_s, ages_s[kind[0]], scrape_failed=kind[1]) for kind in set(kinds)}
    return [windows[kind] for kind in kinds]


def with_answers(
    querier: Querier, gathered: Sequence[PolicySamples], interval_s: float, memory: SeriesMemory
) -> Iterator[tuple[PolicySamples, Answers]]:
    """Each policy as soon as its own queries are answered; those that have none come first."""
    own = Deadline.after(min(querier.deadline.left_s, max(_OWN_SHARE * interval_s, _LEAST_OWN_S)))
    slow = Deadline.after(min(own.left_s, _SLOW_SHARE * interval_s))
    asking = [
        (one, memory.policies[one.subject.policy.key])
        for one in gathered
        if own_queries.has_queries(one.subject.policy)
    ]
    asking.sort(key=lambda pair: pair[1].overruns)  # a query that was slow once goes before those that always hang
    pending: dict[Future[Answers], PolicySamples] = {}
    for overran, members in grouped((pair[1].overruns > 0, pair) for pair in asking).items():
        lane = Querier(querier.client, querier.when, slow if overran else own, OWN_LIMIT)
        tasks = [functools.partial(_ask_own, one, lane, remembered) for one, remembered in members]
        futures = threads.start(tasks, _SLOW_QUERY_THREADS if overran else _OWN_QUERY_THREADS)
        pending |= zip(futures, (one for one, _ in members), strict=True)
    yield from ((one, {}) for one in gathered if not own_queries.has_queries(one.subject.policy))
    with contextlib.suppress(TimeoutError):
        for future in as_completed(list(pending), own.left_s):
            yield pending.pop(future), future.result()
    for one in pending.values():
        yield one, own_queries.unanswered(one.subject.policy, own.passed(querier.client.connection).cause)


def observe(gathered: PolicySamples, answers: Answers, time_s: float, memory: SeriesMemory) -> Observation:
    readings, sources = readings_at(gathered, answers, time_s, memory.policies[gathered.subject.policy.key].timer)
    by_pod = (_in_flight_by_pod(gathered.workers[key], source) for key, source in sources.items())
    return Observation(gathered.subject, readings, {pod: count for counts in by_pod for pod, count in counts.items()})


def _in_flight_by_pod(samples: Samples, source: Source) -> dict[str, float]:
    counts, pods = in_flight(source), {one.target: one.pod for one in samples.owned.series if one.pod}
    by_pod = grouped((pod, counts[target]) for target, pod in pods.items() if target in counts)
    return {pod: sum(some) for pod, some in by_pod.items()}


def _ask_own(gathered: PolicySamples, querier: Querier, remembered: PolicyMemory) -> Answers:
    if querier.deadline.left_s:  # a query that starts after the deadline does not count as slow
        remembered.overruns += 1
    answers = own_queries.ask_own_queries(gathered.subject, querier, gathered.window.range_s)
    if querier.deadline.left_s:
        remembered.overruns = 0
    return answers
