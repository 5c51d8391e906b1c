"""How many requests came, and how they ended. Refused, failed and aborted ones are demand; invalid ones are not."""

from collections.abc import Sequence
from typing import NamedTuple

from sla_planner.planning import Histogram, Missing, Reading
from sla_planner.telemetry.engines import Measure
from sla_planner.telemetry.readings.source import Source, first_known, positive, ratio, readable

# Two counts of the same requests are taken at different points of a request's life, so they differ by this much.
_SLACK_REQUESTS, _SLACK_SHARE = 3.0, 0.05
_SEVERAL_SEQUENCES = 1.1  # the mean `n` from which a frontend's count of requests is too low to size by
# Workers that finish this many times the frontend's requests, with nearly the same tokens, serve several sequences.
_MORE_FINISHED, _SAME_TOKENS = 1.6, 1.25


class RequestRates(NamedTuple):
    """Requests a second; None where the source has no series that tells."""

    arrivals: Reading | None = None
    completions: Reading | None = None
    refused: Reading | None = None
    failed: Reading | None = None
    aborted: Reading | None = None
    client_errors: Reading | None = None  # not among the arrivals


def demand_of(
    frontend: Source | None, prefills: Sequence[Source], decodes: Sequence[Source], sequences: float, window_s: float
) -> RequestRates:
    """The frontend's counts where it has them, in sequences, and else the workers'."""
    workers = _of_component(decodes, window_s)
    if prefills:  # both components count every request, but decode sees only what prefill has let through
        first = _of_component(prefills, window_s)
        lost = map(_sum, first[2:], workers[2:])
        workers = RequestRates(_most(first.arrivals, workers.arrivals), workers.completions, *lost)
    if frontend is None:
        return workers
    front = RequestRates(
        *(rate * sequences if isinstance(rate, float) else rate for rate in _of_source(frontend, window_s))
    )
    arrivals = workers.arrivals if front.arrivals is None else front.arrivals
    if front.client_errors is None and isinstance(arrivals, float):  # only the workers know which were invalid
        arrivals -= min(_or_zero(workers.client_errors), max(0.0, arrivals - _or_zero(workers.arrivals)))
    return RequestRates(
        arrivals=arrivals,
        completions=workers.completions if front.completions is None else front.completions,
        refused=_sum(front.refused, workers.refused),  # what a gateway refuses never reaches a worker
        failed=_most(_less(front.failed, workers.refused), workers.failed),  # a gateway sees a refusal as a failure
        aborted=_most(front.aborted, workers.aborted),
        client_errors=_most(front.client_errors, workers.client_errors),
    )


def sequences_per_request(frontend: Source, decode: Source) -> float:
    """The mean of the API's `n`. Engines count and serve each sequence as a request; a frontend counts one."""
    asked = decode.mean(Measure.SEQUENCES)
    if isinstance(asked, float):
        return asked if asked >= _SEVERAL_SEQUENCES else 1.0
    more = ratio(decode.total(Measure.COMPLETIONS), frontend.total(Measure.COMPLETIONS))
    if not isinstance(more, float) or more < _MORE_FINISHED:
        return 1.0
    outputs = frontend.histogram(Measure.OUTPUT_TOKENS)
    seen = outputs.mean * sum(outputs.rates) if isinstance(outputs, Histogram) else None
    tokens = ratio(decode.total(Measure.LIVE_TOKENS), first_known(frontend.total(Measure.LIVE_TOKENS), seen))
    return more if isinstance(tokens, float) and 1 / _SAME_TOKENS <= tokens <= _SAME_TOKENS else 1.0


def admitted_per_s(source: Source, window_s: float) -> float:
    """The requests that one workload took in; 0 if that is unknown."""
    demand = _of_source(source, window_s)
    return _or_zero(_less(demand.arrivals, demand.refused))


def _of_component(variants: Sequence[Source], window_s: float) -> RequestRates:
    """Worked out for each variant and then added, since their engines may count requests in different ways."""
    demands = [_of_source(source, window_s) for source in readable(variants)]
    return demands[0] if len(demands) == 1 else RequestRates(*map(_total, zip(*demands, strict=True)))


def _of_source(source: Source, window_s: float) -> RequestRates:
    refused, failed, aborted = (source.total(m) for m in (Measure.REFUSED, Measure.FAILED, Measure.ABORTED))
    if isinstance(errors := source.total(Measure.ERROR_RESPONSES), float):
        failed = max(_or_zero(failed), errors - _or_zero(refused))
    arrivals, client_errors = source.total(Measure.ARRIVALS), source.total(Measure.CLIENT_ERRORS)
    demand = RequestRates(_less(arrivals, client_errors), _completions(source), refused, failed, aborted, client_errors)
    counter = source.spec(Measure.ARRIVALS)
    if demand.arrivals is None or (counter and counter.partial and isinstance(demand.arrivals, float)):
        demand = _inferred(source, demand, window_s)
    if (turned_away := source.total(Measure.TURNED_AWAY)) is not None:
        arrivals = _total([demand.arrivals, turned_away])
        demand = demand._replace(arrivals=arrivals, refused=_sum(demand.refused, turned_away))
    if not demand.arrivals and positive(first := source.total(Measure.FIRST_REQUESTS)):
        return demand._replace(arrivals=first)
    return demand


def _completions(source: Source) -> Reading | None:
    """A native histogram has no `_count` series, so its count is taken from the histogram itself."""
    counted, durations = source.total(Measure.COMPLETIONS), source.histogram(Measure.DURATION)
    return sum(durations.rates) if counted is None and isinstance(durations, Histogram) else counted


def _inferred(source: Source, counted: RequestRates, window_s: float) -> RequestRates:
    """Arrivals are the requests that passed some point, plus the growth of those that have not reached it yet.

    The points are the response, the first token and the finish. Each misses some requests, so a later estimate
    replaces an earlier one if it is clearly higher. If clearly more arrived than are accounted for, they aborted.
    """
    growth = source.total(Measure.BACKLOG_GROWTH)
    dispatches = _less(source.total(Measure.DISPATCHES), counted.client_errors)
    passed = counted.completions if dispatches is None else dispatches
    for needed in (passed, growth, counted.refused):
        if isinstance(needed, Missing):
            return counted if counted.arrivals is not None else counted._replace(arrivals=needed)
    before = _or_zero(growth) + _or_zero(counted.refused)
    if dispatches is not None:
        return counted._replace(arrivals=max(0.0, _or_zero(dispatches) + before))
    accounted = _or_zero(passed) + before + _or_zero(counted.failed) + _or_zero(counted.aborted)
    responses = source.total(Measure.RESPONSES)
    with_aborts = [responses + _or_zero(growth)] if isinstance(responses, float) else []
    if (started := _started(source)) is not None:
        with_aborts.append(started + _or_zero(counted.refused))
    if passed is None and not accounted and not with_aborts:
        return counted
    estimates = [*with_aborts, accounted]
    best = counted.arrivals if isinstance(counted.arrivals, float) else estimates[0]

    def is_above(rate: float, other: float) -> bool:
        return rate > other + _SLACK_SHARE * abs(other) + _SLACK_REQUESTS / window_s

    for estimate in estimates:
        if is_above(estimate, best) or best <= 0 < estimate:
            best = estimate
    unaccounted = best - max(accounted, 0.0) if is_above(best, max(accounted, 0.0)) else 0.0
    aborted = _or_zero(counted.aborted) + unaccounted if with_aborts else counted.aborted
    return counted._replace(arrivals=max(0.0, best), aborted=aborted)


def _started(source: Source) -> float | None:
    """First tokens, plus the growth of the queue."""
    spec, ttft = source.spec(Measure.TTFT), source.histogram(Measure.TTFT)
    growth = source.total(Measure.QUEUE_GROWTH)
    if spec and spec.recorded == "firstToken" and isinstance(ttft, Histogram) and isinstance(growth, float):
        return sum(ttft.rates) + growth
    return None


def _total(rates: Sequence[Reading | None]) -> Reading | None:
    """The sum, unless one of them could not be read."""
    known = [rate for rate in rates if isinstance(rate, float)]
    return next((rate for rate in rates if isinstance(rate, Missing)), sum(known) if known else None)


def _most(one: Reading | None, other: Reading | None) -> Reading | None:
    if isinstance(one, float):
        return max(one, other) if isinstance(other, float) else one
    return other if isinstance(other, float) else one or other


def _sum(one: Reading | None, other: Reading | None) -> Reading | None:
    return one + other if isinstance(one, float) and isinstance(other, float) else _most(one, other)


def _less(rate: Reading | None, part: Reading | None) -> Reading | None:
    return max(0.0, rate - _or_zero(part)) if isinstance(rate, float) else rate


def _or_zero(reading: Reading | None) -> float:
    return reading if isinstance(reading, float) else 0.0
