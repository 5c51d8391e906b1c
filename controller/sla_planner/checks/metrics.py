"""Checks on what Prometheus shows: the series, the signals, and whether the objective can be measured and met."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from sla_planner.checks import Check, Status
from sla_planner.planning import (
    NOT_EXPOSED,
    Cause,
    Decision,
    Histogram,
    Missing,
    Readings,
    Reason,
    Snapshot,
    miss_share,
)
from sla_planner.policy import Policy, Role, Signal, WorkloadId, format_duration
from sla_planner.telemetry.attribution.inventory import OwnedSeries
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.engines import Measure
from sla_planner.telemetry.live import Telemetry
from sla_planner.telemetry.queries.custom import FIELDS, HISTOGRAM_SIGNALS
from sla_planner.telemetry.queries.rounds import Samples, fetch
from sla_planner.telemetry.readings.scrapes import window_for
from sla_planner.words import duration, number, percent

_FRONTEND = "frontend"
# Where each signal comes from: the first of these sets of measures that has series.
_MADE_FROM = {
    Signal.ARRIVALS: (
        (Measure.ARRIVALS,),
        (Measure.DISPATCHES, Measure.BACKLOG_GROWTH, Measure.REFUSED),
        (Measure.RESPONSES, Measure.BACKLOG_GROWTH),
        (Measure.COMPLETIONS, Measure.BACKLOG_GROWTH, Measure.REFUSED),
    ),
    Signal.COMPLETIONS: ((Measure.COMPLETIONS,),),
    Signal.INPUT_TOKENS: ((Measure.INPUT_TOKENS,), (Measure.PROMPT_TOKENS,)),
    Signal.OUTPUT_TOKENS: ((Measure.OUTPUT_TOKENS,), (Measure.FINISHED_TOKENS,)),
    Signal.CACHED_SHARE: ((Measure.CACHE_HITS, Measure.CACHE_LOOKUPS), (Measure.CACHED_TOKENS,)),
    Signal.TTFT: ((Measure.TTFT,), (Measure.QUEUE_TIME,), (Measure.DURATION,)),
    Signal.ITL: ((Measure.ROUTER_ITL,), (Measure.ITL,)),
    Signal.E2E: ((Measure.DURATION,),),
    Signal.GATEWAY_QUEUE: ((Measure.GATEWAY_QUEUE,), (Measure.BEFORE_FIRST_TOKEN,)),
    Signal.RUNNING: ((Measure.RUNNING,), (Measure.HELD,)),
    Signal.WAITING: ((Measure.WAITING,), (Measure.HELD,)),
    Signal.KV_USAGE: ((Measure.KV_USAGE,),),
}
_OF_COMPONENTS = (Signal.RUNNING, Signal.WAITING, Signal.KV_USAGE)
_OF_ANSWERS = (Signal.COMPLETIONS, Signal.OUTPUT_TOKENS, Signal.ITL, Signal.E2E)
_DURATIONS_OVER_S = 3600.0  # long requests are rare, and they are the ones that a grace period cuts
_SLOW_SCRAPE_S = 60.0  # the longest scrape interval that the planner is designed for
_FAILING_NOTES = (Reason.SIGNAL_MISSING, Reason.PRIORITY_NOT_FOUND)
_OPTIONAL = (Signal.CACHED_SHARE, Signal.GATEWAY_QUEUE, Signal.KV_USAGE)
_LATENCIES = (Signal.TTFT, Signal.ITL, Signal.E2E)
_TRANSIENT = (Reason.LEARNING, Reason.RECOVERING, Reason.MODEL_INACCURATE)
_UNITS = {
    Signal.ARRIVALS: " requests/s",
    Signal.COMPLETIONS: " requests/s",
    Signal.INPUT_TOKENS: " tokens",
    Signal.OUTPUT_TOKENS: " tokens",
}
_DISTANT_EDGES = 1.5  # the ratio of a bucket's edges, above which an estimate within it is too rough
_NEARLY_ALL = 0.9  # when this share misses, typical requests are too slow, and not only the tail
_SMALL_BATCH = 2.0  # requests on each replica; batches this small add little to ITL


class Inspection:
    """One policy, read as a planner's first cycle would read it. Raises `PrometheusError`."""

    def __init__(self, telemetry: Telemetry, subject: Subject, time_s: float) -> None:
        """`telemetry` must have read nothing yet."""
        self._telemetry, self._querier = telemetry, telemetry.querier(time_s)
        ((self._gathered, observation),) = telemetry.sample([subject], self._querier)
        self._policy, self.readings = subject.policy, observation.readings
        self._sources = {str(key): samples for key, samples in self._gathered.workers.items()}
        if self._gathered.frontend.owned.series:
            self._sources[_FRONTEND] = self._gathered.frontend

    def checks(self) -> Iterator[Check]:
        engines = [check for name, one in self._sources.items() for check in _engine(name, one.owned, self.readings)]
        yield from engines
        if self._telemetry.scrape_intervals_s:
            interval_s = self._gathered.window.scrape_s
            detail = f"every {duration(interval_s)}, read over windows of {duration(self.readings.window_s)}"
            if interval_s > _SLOW_SCRAPE_S * 1.05:
                yield Check("scrape interval", Status.WARN, detail, "Scrape every 60 s or less, to react in time.")
            else:
                yield Check("scrape interval", Status.OK, detail)
        for signal in FIELDS:
            if signal in _OF_COMPONENTS:
                yield from (self._signal(signal, key) for key in self._gathered.workers)
            elif signal is not Signal.E2E or signal in self._policy.spec.objective.limits_s:
                yield self._signal(signal, None)
        if isinstance(backlog := self.readings.backlog, Missing):
            yield Check.of("batch backlog", backlog)
        elif backlog is not None:
            yield Check("batch backlog", Status.OK, f"{backlog:,.0f} requests")
        if all(check.status is not Status.FAIL for check in engines):  # otherwise these only repeat that failure
            yield from _data_problems(self._policy, self.readings)

    def request_durations(self) -> Histogram | Missing:
        """Over the last hour."""
        window = window_for(self._gathered.window.scrape_s, _DURATIONS_OVER_S)
        generating = [samples for key, samples in self._gathered.workers.items() if key.role is not Role.PREFILL]
        candidates = [Samples(samples.owned, window) for samples in (*generating, self._gathered.frontend)]
        fetch(self._querier, [(samples, {Measure.DURATION}) for samples in candidates], self._telemetry.options)
        histograms = (samples.source(self._querier.end_s).histogram(Measure.DURATION) for samples in candidates)
        return next(filter(None, histograms), NOT_EXPOSED)

    def _signal(self, signal: Signal, key: WorkloadId | None) -> Check:
        """A signal of one workload, or of the traffic, with the queries that it came from."""
        value = getattr(self.readings.engines[key] if key else self.readings.traffic, FIELDS[signal])
        value = value.mean if isinstance(value, Histogram) else value
        if answer := self._gathered.answers.get((key, signal)):
            series = 0 if isinstance(answer.reply, Missing) else len(answer.reply.rows)
            return replace(_value(key or "policy", signal, value, self._policy), query=answer.promql, series=series)
        owners = [str(key)] if key else self._traffic_owners(signal, value)
        options = [(name, self._sources[name], measures) for name in owners for measures in _MADE_FROM[signal]]
        answered = [option for option in options if option[2][0] in option[1].cells]
        asked = [option for option in options if option[2][0] in option[1].queries]
        owner, samples, measures = (answered or asked or options)[0]
        query = "\n".join(query for measure in measures for query in samples.queries.get(measure, ())) or None
        series = sum(map(len, samples.cells.get(measures[0], {}).values()))
        ages_s = (max(age_s, 0.0) for one in samples.owned.series if series for age_s in one.values.values())
        check = _value(owner, signal, value, self._policy)
        return replace(check, query=query, series=series, age_s=min(ages_s, default=None))

    def _traffic_owners(self, signal: Signal, value: float | Missing) -> list[str]:
        """Where a signal of the traffic may have been read, likeliest first. Of variants, the largest is shown."""
        workers = self._gathered.workers
        role = list(workers)[-1 if signal in _OF_ANSWERS else 0].role
        key = max((key for key in workers if key.role is role), key=lambda key: len(workers[key].owned.series))
        source = workers[key].source(self._querier.end_s)
        # A frontend's histogram gives way to the workers' when it misses requests.
        from_workers = signal in HISTOGRAM_SIGNALS and any(source.mean(one) == value for one, *_ in _MADE_FROM[signal])
        if from_workers or _FRONTEND not in self._sources:
            return [str(key)]
        return [str(key), _FRONTEND] if signal is Signal.CACHED_SHARE else [_FRONTEND, str(key)]


def _data_problems(policy: Policy, readings: Readings) -> Iterator[Check]:
    for doubt in readings.doubts:
        yield Check.of("data", doubt, Status.WARN if doubt.reason in _TRANSIENT else Status.FAIL)
    for note in readings.notes:
        yield Check.of("data", note, Status.FAIL if note.reason in _FAILING_NOTES else Status.WARN)
    if policy.spec.scale_to_zero and not readings.traffic.counted_at_frontend:
        yield Check.of("scale to zero", Cause(Reason.ARRIVALS_NOT_COUNTED, "nothing could wake the model"))


def check_trust(decision: Decision) -> Check:
    """Whether the planner would raise its fallback flag, which it also does when signals contradict each other."""
    if decision.fallback is None:
        return Check("fallback", Status.OK, "the planner would trust this data")
    if decision.fallback.reason in _TRANSIENT:
        return Check("fallback", Status.OK, "the data is sound; the planner scales on queues until it has a model")
    return Check.of("fallback", decision.fallback)


def _engine(owner: str, owned: OwnedSeries, readings: Readings) -> Iterator[Check]:
    name = f"{owner} engine"
    if not owned.series:
        running = next((each.running for key, each in readings.engines.items() if key == owner), None)
        yield Check.of(name, running) if isinstance(running, Missing) else Check(name, Status.SKIP, "none is read")
        return
    engines, targets = " and ".join(engine.name for engine in owned.by_engine), len({one.name for one in owned.series})
    serving = f" serving {', '.join(sorted(owned.models))}" if owned.models else ""
    yield Check(name, Status.OK, f"{engines}{serving}, on {targets} scrape target{'s' * (targets != 1)}")
    if labels := owned.duplicated_by:
        detail = f"pods are scraped more than once, with different {' and '.join(labels)}; each counts once"
        fix = "No action is needed for a pair of Prometheus replicas; otherwise remove the extra scrape job."
        yield Check(f"{owner} duplicates", Status.WARN, detail, fix)


def _value(owner: str, signal: Signal, value: float | Missing, policy: Policy) -> Check:
    name, limits = f"{owner} {signal}", policy.spec.objective.limits_s
    if not isinstance(value, Missing):
        shown = f"mean {duration(value)}" if signal in _LATENCIES else f"{number(value)}{_UNITS.get(signal, '')}"
        return Check(name, Status.OK, shown, value=value)
    if value.reason is Reason.IDLE:
        return Check(name, Status.OK, "no requests in the window")
    if value.reason is not Reason.SIGNAL_MISSING:
        return Check.of(name, value)
    if signal in _OPTIONAL or (signal in _LATENCIES and signal not in limits and Signal.E2E not in limits):
        return Check(name, Status.SKIP, "not exposed, and not required")
    return Check.of(name, value, Status.WARN)  # `check_trust` fails if the planner needs it


def check_objective(policy: Policy, snapshot: Snapshot, decision: Decision) -> Iterator[Check]:
    objective, traffic = policy.spec.objective, snapshot.readings.traffic
    unreachable = [note for note in decision.notes if note.reason is Reason.OBJECTIVE_UNREACHABLE]
    yield from (Check.of("objective", note) for note in unreachable)
    for latency, limit_s in objective.limits_s.items():
        name, histogram = latency.upper(), getattr(traffic, f"{latency}_s")
        if isinstance(histogram, Missing):
            yield Check(f"{name} objective", Status.SKIP, f"{duration(limit_s)}, with no latency to compare it to")
            continue
        unloaded = _nothing_waits(snapshot) and (name == "TTFT" or _batches_are_small(snapshot))
        yield _reachable(f"{name} objective", limit_s, histogram, unloaded)
        yield _buckets(f"{name} buckets", limit_s, histogram)


def _reachable(name: str, limit_s: float, histogram: Histogram, unloaded: bool) -> Check:
    missing = miss_share(histogram, limit_s).estimate
    now = f"requests average {duration(histogram.mean)} now, and about {percent(1 - missing)} meet it"
    detail = f"{duration(limit_s)}; {now}"
    if histogram.mean <= limit_s:
        return Check(name, Status.OK, detail)
    reason = Reason.OBJECTIVE_UNREACHABLE
    if unloaded and missing >= _NEARLY_ALL:
        return Check(name, Status.FAIL, f"{detail}; that is below the unloaded latency", reason.advice, reason)
    fix = "Add replicas and look again. If it stays so, it is below the unloaded latency, and must be relaxed."
    return Check(name, Status.WARN, detail, fix)


def _buckets(name: str, limit_s: float, histogram: Histogram) -> Check:
    if not histogram.edges or histogram.per_token:
        source = "its histogram counts tokens, not requests" if histogram.per_token else "there is no histogram"
        return Check(name, Status.SKIP, f"{source}, so misses are estimated from the mean")
    if any(math.isclose(edge, limit_s) for edge in histogram.edges):
        return Check(name, Status.OK, f"{duration(limit_s)} is a bucket edge, so misses are counted exactly")
    edges = (0.0, *(edge for edge in histogram.edges if edge > 0), math.inf)
    above = bisect_left(edges, limit_s)
    lower, upper = edges[above - 1], edges[above]
    between = f"the bucket edges {duration(lower)} and {duration(upper)}"
    if upper <= lower * _DISTANT_EDGES:
        return Check(name, Status.OK, f"{duration(limit_s)} lies between {between}")
    nearest = " or ".join(format_duration(edge) for edge in (lower, upper) if 0 < edge < math.inf)
    fix = f"To count them exactly, use {nearest}, or add a bucket edge at the objective."
    return Check(name, Status.WARN, f"{duration(limit_s)} lies between {between}, so misses are estimated", fix)


def _nothing_waits(snapshot: Snapshot) -> bool:
    queues = [each.waiting for each in snapshot.readings.engines.values()]
    at_gateway = snapshot.readings.traffic.gateway_queue
    queues += [] if isinstance(at_gateway, Missing) else [at_gateway]
    return all(not isinstance(queue, Missing) and queue < 1 for queue in queues)


def _batches_are_small(snapshot: Snapshot) -> bool:
    for key, workload in snapshot.workloads.items():
        running = snapshot.readings.engines[key].running
        if key.role is not Role.PREFILL and (
            isinstance(workload, Missing) or isinstance(running, Missing) or running > _SMALL_BATCH * workload.ready
        ):
            return False
    return True


def check_variants(policy: Policy, decision: Decision) -> Iterator[Check]:
    unpriced = [key for key, workload in policy.workloads.items() if workload.cost_per_hour is None]
    variants = {key: part for key, part in decision.components.items() if key.variant}
    if unpriced and (variants or len(unpriced) < len(policy.workloads)):
        price = "the mean of the other GPUs" if len(unpriced) < len(policy.workloads) else "1"
        detail = f"{' and '.join(unpriced)}: with no costPerHour, a GPU of any type costs {price}"
        yield Check("prices", Status.WARN, detail, "Give every workload a costPerHour, in one currency.")
    for key, part in variants.items():
        if part.capacity_per_s is None:
            yield Check(f"{key} capacity", Status.SKIP, "not learned yet")
            continue
        detail = f"one replica takes {number(part.capacity_per_s)} requests/s"
        if part.load_share is not None:
            detail += f"; it gets {percent(part.load_share)} of requests, with {part.ready} ready"
        yield Check(f"{key} capacity", Status.OK, detail)
    for name, reason in (("variant speed", Reason.VARIANT_TOO_SLOW), ("routing", Reason.ROUTING_WASTES_MIX)):
        yield from (Check.of(name, note, Status.WARN) for note in decision.notes if note.reason is reason)
