"""One cycle's reading: the queries that all policies share, then each policy's own."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass

from sla_planner.planning import Readings
from sla_planner.telemetry import _background, _custom, _survey
from sla_planner.telemetry._background import Asker
from sla_planner.telemetry._claims import Census
from sla_planner.telemetry._client import Deadline, PrometheusError
from sla_planner.telemetry._custom import Answers
from sla_planner.telemetry._engines import ENGINES
from sla_planner.telemetry._memory import Memory
from sla_planner.telemetry._readings import PolicySamples, gather, readings_at
from sla_planner.telemetry._series import grouped
from sla_planner.telemetry._subject import Subject
from sla_planner.telemetry._timing import live_timing
from sla_planner.telemetry._workers import in_flight_by_pod

LONGEST_SCOPE_CHARS = 250  # a few policies' pods; a query repeats its scope a dozen times and should fit in a URL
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


def collect(asker: Asker, subjects: Sequence[Subject], interval_s: float, memory: Memory) -> list[PolicySamples]:
    """The shared queries. Raises if not even the census can be taken."""
    time_s = asker.end_s
    memory.recall((subject.policy.key for subject in subjects), time_s)
    scope = _survey.scrape_scope(subjects, memory.claimed)
    series, scrapes, doubts = _survey.take_census(asker, dict.fromkeys(ENGINES, ""), scope)
    census = Census(memory.with_vanished(series, scrapes, time_s), scrapes)
    attributions = _survey.attribute(subjects, census, {key: one.models for key, one in memory.policies.items()})
    claimed = memory.claimed = [one for attribution in attributions for one in attribution.timed_series]
    for attribution in attributions:
        if models := attribution.models:
            memory.policies[attribution.subject.policy.key].models = models
    memory.note_intervals(_survey.measure_scrape_intervals(asker, memory.due_for_measuring(claimed, time_s)), time_s)
    intervals_s = [_survey.scrape_interval_s(one, memory.scrape_intervals_s) for one in attributions]
    ages_s = grouped(
        (scrape_s, age_s)
        for attribution, scrape_s in zip(attributions, intervals_s, strict=True)
        for one in attribution.series
        for age_s in one.values.values()
    )
    timings = {scrape_s: live_timing(scrape_s, interval_s, ages_s.get(scrape_s, ())) for scrape_s in set(intervals_s)}
    gathered = [PolicySamples.of(one, timings[s], doubts) for one, s in zip(attributions, intervals_s, strict=True)]
    gather(asker, gathered, LONGEST_SCOPE_CHARS)
    return gathered


def with_answers(
    asker: Asker, gathered: Sequence[PolicySamples], interval_s: float, memory: Memory
) -> Iterator[tuple[PolicySamples, Answers]]:
    """Each policy as soon as its own queries are answered; those that have none come first."""
    own = Deadline.after(min(asker.deadline.left_s, max(_OWN_SHARE * interval_s, _LEAST_OWN_S)))
    lanes = {
        False: (own, _OWN_QUERY_THREADS),
        True: (Deadline.after(min(own.left_s, _SLOW_SHARE * interval_s)), _SLOW_QUERY_THREADS),
    }
    asking = [one for one in gathered if _custom.has_queries(one.subject.policy)]
    pending: dict[Future[Answers], PolicySamples] = {}
    for slow, members in grouped((memory.policies[one.subject.policy.key].slow, one) for one in asking).items():
        deadline, threads = lanes[slow]
        lane = Asker(asker.client, asker.when, deadline)
        tasks = [functools.partial(_ask_own, one, lane, memory) for one in members]
        pending |= zip(_background.start(tasks, threads), members, strict=True)
    yield from ((one, {}) for one in gathered if not _custom.has_queries(one.subject.policy))
    with contextlib.suppress(TimeoutError):
        for future in as_completed(list(pending), own.left_s):
            yield pending.pop(future), future.result()
    for future, one in pending.items():
        answers = _background.finish(future, asker.client, own)
        yield (
            one,
            _custom.unanswered(one.subject.policy, answers.cause) if isinstance(answers, PrometheusError) else answers,
        )


def observe(gathered: PolicySamples, answers: Answers, time_s: float, memory: Memory) -> Observation:
    readings = readings_at(gathered, answers, time_s, memory.policies[gathered.subject.policy.key].patience)
    in_flight = {
        pod: n for samples in gathered.workers.values() for pod, n in in_flight_by_pod(samples, time_s).items()
    }
    return Observation(gathered.subject, readings, in_flight)


def _ask_own(gathered: PolicySamples, asker: Asker, memory: Memory) -> Answers:
    policy = gathered.subject.policy
    remembered, had_time = memory.policies[policy.key], asker.deadline.left_s > 0
    if had_time:  # one that never got its turn is not to blame
        remembered.slow = True
    answers = _custom.ask_own_queries(policy, asker, gathered.timing.window_s)
    if asker.deadline.left_s:
        remembered.slow = False
    return answers
