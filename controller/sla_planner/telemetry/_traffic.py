"""A model's `Traffic`: from its frontend where that measures a signal, and from its workers where not."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

from sla_planner.planning import NO_REQUESTS, NOT_EXPOSED, EngineReadings, Histogram, Missing, Reading, Reason, Traffic
from sla_planner.policy import Role
from sla_planner.telemetry._claims import Claim
from sla_planner.telemetry._coverage import Coverage
from sla_planner.telemetry._engines import Measure
from sla_planner.telemetry._samples import Samples
from sla_planner.telemetry._values import bare_mean, positive
from sla_planner.telemetry._workers import LIMITS, first_known, mean_of, ratio

_LENGTHS_AND_LATENCIES = (Measure.INPUT_TOKENS, Measure.OUTPUT_TOKENS, Measure.TTFT, Measure.ITL)
_COMMON = {Measure.ARRIVALS, Measure.BACKLOG_GROWTH, Measure.WINDOW_FILLED}
_FRONTEND_MEASURES = (
    _COMMON
    | LIMITS
    | {
        *_LENGTHS_AND_LATENCIES,
        Measure.DISPATCHES,
        Measure.FIRST_REQUESTS,
        Measure.COMPLETIONS,
        Measure.GATEWAY_QUEUE,
        Measure.BEFORE_FIRST_TOKEN,
        Measure.LIVE_TOKENS,
        Measure.CACHED_TOKENS,
    }
)
_OF_PROMPTS = {Measure.INPUT_TOKENS, Measure.PROMPT_TOKENS, Measure.TTFT}
_OF_ANSWERS = {Measure.OUTPUT_TOKENS, Measure.FINISHED_TOKENS, Measure.TTFT, Measure.ITL}
# What is read of the workers when no frontend tells everything.
TRAFFIC_MEASURES = {
    Role.PREFILL: _COMMON | _OF_PROMPTS | {Measure.DURATION, Measure.QUEUE_TIME},
    Role.DECODE: _COMMON | _OF_PROMPTS | _OF_ANSWERS,
    Role.AGGREGATED: _COMMON | _OF_PROMPTS | _OF_ANSWERS,
}

# A decode TTFT this close to prefill's own time has the wait for prefill in it; alone it is a small fraction.
_INCLUDES_PREFILL = 0.7

_T = TypeVar("_T")
_Spread: TypeAlias = Histogram | Missing | None


@dataclass(frozen=True, slots=True)
class Source:
    """A frontend or a component at one time."""

    samples: Samples
    coverage: Coverage
    time_s: float

    def total(self, measure: Measure) -> Reading | None:
        return self.coverage.missing or self.samples.total(measure, self.time_s)

    def histogram(self, measure: Measure) -> _Spread:
        return self.coverage.missing or self.samples.histogram(measure, self.time_s)

    def mean(self, measure: Measure) -> Reading | None:
        return self.coverage.missing or mean_of(self.samples, measure, self.time_s)


def frontend_measures(claim: Claim) -> set[Measure]:
    return _FRONTEND_MEASURES | ({Measure.ROUTER_ITL} if claim.only_model else set())


def tells_everything(frontend: Samples) -> bool:
    return all(measure in frontend.cells for measure in (*_LENGTHS_AND_LATENCIES, Measure.COMPLETIONS))


def read_traffic(
    frontend: Source | None, workers: Mapping[Role, Source], engines: Mapping[Role, EngineReadings]
) -> tuple[Traffic, bool]:
    """Also tells whether TTFT is an estimate."""
    first = workers.get(Role.PREFILL) or workers[Role.AGGREGATED]
    last = workers.get(Role.DECODE) or first
    queue = _gateway_queue(frontend, engines) if frontend else NOT_EXPOSED

    def prefer_frontend(read: Callable[[Source], _T | None], otherwise: Callable[[], _T | None]) -> _T | None:
        value = read(frontend) if frontend else None
        if value is not None:
            return value
        value = otherwise()
        # With no worker, a frontend that has no such series has simply seen no request.
        return None if frontend and isinstance(value, Missing) and value.reason is Reason.NO_READY_WORKERS else value

    def spread(measure: Measure, otherwise: Callable[[], _Spread]) -> Histogram | Missing:
        histogram = prefer_frontend(lambda source: source.histogram(measure), otherwise)
        if histogram is None and positive(completions):
            return Missing(Reason.SIGNAL_MISSING, f"requests finish, but {last.samples.name(measure)} has no series")
        return histogram or NO_REQUESTS

    counted = _arrivals(frontend) if frontend else None
    arrivals = prefer_frontend(lambda _: counted, lambda: _most([_arrivals(source) for source in workers.values()]))
    completions = prefer_frontend(lambda s: s.total(Measure.COMPLETIONS), lambda: last.total(Measure.COMPLETIONS))
    # A counter appears with the first request, so its absence means none, unless there plainly are some.
    busy = positive(queue) or any(positive(e.running) or positive(e.waiting) for e in engines.values())
    uncounted = Missing(
        Reason.SIGNAL_MISSING, f"requests are in flight, but {last.samples.name(Measure.COMPLETIONS)} has no series"
    )
    inputs = spread(Measure.INPUT_TOKENS, lambda: _inputs(first) or _inputs(last))
    by_request = frontend.histogram(Measure.ROUTER_ITL) if frontend else None
    traffic = Traffic(
        arrivals_per_s=first_known(arrivals, uncounted if busy else 0.0),
        completions_per_s=first_known(completions, uncounted if busy else 0.0),
        input_tokens=inputs,
        output_tokens=spread(Measure.OUTPUT_TOKENS, lambda: _outputs(last)),
        ttft_s=spread(
            Measure.TTFT, lambda: last.histogram(Measure.TTFT) if first is last else _joined_ttft(first, last)
        ),
        itl_s=by_request if isinstance(by_request, Histogram) else spread(Measure.ITL, lambda: _itl(last)),
        cached_share=_cached_share(frontend, first, inputs),
        gateway_queue=queue,
        counted_at_frontend=frontend is not None,
    )
    at_frontend = frontend is not None and Measure.TTFT in frontend.samples.cells
    return traffic, first is not last and not at_frontend and isinstance(traffic.ttft_s, Histogram)


def _arrivals(source: Source) -> Reading | None:
    """Completions flatten at capacity, so where nothing counts arrivals, the growth of the backlog is added."""
    counted = source.total(Measure.ARRIVALS)
    if counted is None:
        passed = source.total(Measure.DISPATCHES)
        counted = source.total(Measure.COMPLETIONS) if passed is None else passed
        growth = source.total(Measure.BACKLOG_GROWTH)
        if isinstance(growth, Missing):
            return growth
        if growth and not isinstance(counted, Missing):
            counted = max(0.0, (counted or 0.0) + growth)
    newborn = source.total(Measure.FIRST_REQUESTS)
    return newborn if not counted and positive(newborn) else counted


def _most(readings: list[Reading | None]) -> Reading | None:
    """Both components count every request, but decode sees only what prefill has let through."""
    counts = [reading for reading in readings if isinstance(reading, float)]
    return max(counts) if counts else next(filter(None, readings), None)


def _inputs(source: Source) -> _Spread:
    if histogram := source.histogram(Measure.INPUT_TOKENS):
        return histogram
    return _per_request(source.total(Measure.PROMPT_TOKENS), source.total(Measure.COMPLETIONS))


def _outputs(source: Source) -> _Spread:
    if histogram := source.histogram(Measure.OUTPUT_TOKENS):
        return histogram
    return _per_request(source.total(Measure.FINISHED_TOKENS), source.total(Measure.COMPLETIONS))


def _itl(source: Source) -> _Spread:
    """Where every answer is one token long, there are no gaps to measure."""
    if histogram := source.histogram(Measure.ITL):
        return histogram
    outputs = _outputs(source)
    return NO_REQUESTS if isinstance(outputs, Histogram) and round(outputs.mean) <= 1 else None


def _per_request(tokens_per_s: Reading | None, requests_per_s: Reading | None) -> _Spread:
    mean = ratio(tokens_per_s, requests_per_s)
    if mean is None or isinstance(mean, Missing):
        return mean
    return bare_mean(mean, requests_per_s) if isinstance(requests_per_s, float) else None


def _joined_ttft(prefill: Source, decode: Source) -> _Spread:
    """The spread of prefill's time, moved by decode's mean time to its first token."""
    before = prefill.histogram(Measure.TTFT) or prefill.histogram(Measure.DURATION) or _queue_and_pass(prefill)
    after = decode.histogram(Measure.TTFT)
    if not isinstance(after, Histogram):
        return before
    overlapping = any(engine.decode_waits_for_prefill for engine in decode.samples.claim.by_engine)
    if not isinstance(before, Histogram):
        return after if overlapping else before
    if overlapping and after.mean >= _INCLUDES_PREFILL * before.mean:
        return after
    return replace(before, edges=tuple(edge + after.mean for edge in before.edges), mean=before.mean + after.mean)


def _queue_and_pass(prefill: Source) -> _Spread:
    waits, pass_s = prefill.histogram(Measure.QUEUE_TIME), prefill.mean(Measure.PREFILL_TIME)
    if isinstance(waits, Histogram) and isinstance(pass_s, float):
        return replace(waits, mean=waits.mean + pass_s)
    return waits


def _cached_share(frontend: Source | None, first: Source, inputs: Histogram | Missing) -> Reading:
    share = None
    if first.coverage.fresh:
        share = ratio(first.total(Measure.CACHE_HITS), first.total(Measure.CACHE_LOOKUPS))
    if share is None and frontend and isinstance(inputs, Histogram):
        share = ratio(frontend.mean(Measure.CACHED_TOKENS), inputs.mean)
    return min(share, 1.0) if isinstance(share, float) else first_known(share)


def _gateway_queue(frontend: Source, engines: Mapping[Role, EngineReadings]) -> Reading:
    samples, fresh = frontend.samples, frontend.coverage.fresh
    unanswered = samples.total(Measure.BEFORE_FIRST_TOKEN, frontend.time_s, fresh)
    if not isinstance(unanswered, float):
        return first_known(unanswered, samples.total(Measure.GATEWAY_QUEUE, frontend.time_s, fresh))
    in_engines = [engine.waiting for engine in engines.values()]
    in_engines += [engines[Role.PREFILL].running] if Role.PREFILL in engines else []
    return max(0.0, unanswered - sum(count for count in in_engines if isinstance(count, float)))
