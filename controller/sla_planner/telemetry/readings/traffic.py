"""A model's `Readings`. Each signal comes from the frontend if that sees the requests, and else from the workers."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from sla_planner.planning import (
    NO_REQUESTS,
    NOT_EXPOSED,
    Cause,
    EngineReadings,
    Histogram,
    Missing,
    Reading,
    Readings,
    Reason,
    ReplicaReadings,
    Traffic,
)
from sla_planner.planning.snapshot import Batch, known
from sla_planner.policy import Role, WorkloadId
from sla_planner.telemetry.engines import GAUGES, GROWTHS, Measure
from sla_planner.telemetry.readings.demand import RequestRates, admitted_per_s, demand_of, sequences_per_request
from sla_planner.telemetry.readings.source import (
    MaybeHistogram,
    Place,
    Source,
    added,
    bare_mean,
    first_known,
    less,
    positive,
    ratio,
    readable,
    share,
    shifted,
    thinned,
    without_zeros,
)
from sla_planner.words import listed

_FEWEST_REPEATS = 0.1  # for each request; prompts and requests are counted at different moments, so fewer may be none
_INCLUDES_PREFILL = 0.7  # a decode TTFT this close to prefill's own time includes it; alone it is a small fraction
_SEES_ALL = 0.9  # the share of requests that a frontend's histogram must count to be preferred to the workers'
# Without a priority, all of these count against the objective.
_NEVER_SHARED = GAUGES | {Measure.REFUSED, Measure.TURNED_AWAY, Measure.FAILED, Measure.ERROR_RESPONSES}

_T = TypeVar("_T")
_Counts = Mapping[Place, float] | Missing


def nothing_read(workloads: Iterable[WorkloadId], cause: Missing, window_s: float) -> Readings:
    engines = dict.fromkeys(workloads, EngineReadings.missing(cause))
    return Readings(window_s, Traffic.missing(cause), engines, doubts=(cause,))


def read_sources(frontend: Source | None, workloads: Mapping[WorkloadId, Source], window_s: float) -> Readings:
    generating = [key for key in workloads if key.role is not Role.PREFILL]
    engines = {
        key: _engine_readings(key, source, frontend if generating == [key] else None)
        for key, source in workloads.items()
    }
    prefills = [source for key, source in workloads.items() if key.role is Role.PREFILL]
    decodes = [workloads[key] for key in generating]
    traffic, method = _traffic(frontend, prefills, decodes, engines, window_s)
    for key, source in workloads.items():
        if key.variant:
            engines[key] = replace(engines[key], traffic=_own_traffic(key, source, engines[key], window_s))
    batch, ranked = None, [frontend] if frontend and frontend.batch else decodes
    if any(source.batch for source in ranked):
        batch, arrived, served = _batch(ranked, traffic, window_s)
        own = {key: _covered(source, arrived, served) for key, source in workloads.items()}
        prefills, decodes = [own[key] for key in own if key not in generating], [own[key] for key in generating]
        traffic, method = _traffic(
            frontend and _covered(frontend, arrived, served), prefills, decodes, engines, window_s
        )
        for key in (key for key in own if workloads[key].batch):
            engines[key] = replace(engines[key], waiting=_engine_readings(key, own[key], None).waiting)
    notes = (Cause(Reason.TTFT_ESTIMATED, method),) if method else ()
    return Readings(window_s, traffic, engines, notes=notes, batch=batch)


def _batch(ranked: Sequence[Source], whole: Traffic, window_s: float) -> tuple[Batch, float, float]:
    """Also returns the shares of the arriving and of the served requests that are not batch."""
    source, part = _merged(ranked), _merged([one.batch for one in ranked if one.batch])
    every, own = (demand_of(None, [], [one], 1.0, window_s) for one in (source, part))
    sent = part.total(Measure.DISPATCHES)

    def share_of(some: Reading | None, of: Reading | None) -> float:
        return min(value, 1.0) if isinstance(value := ratio(some, of), float) else 0.0

    served = share_of(own.completions, every.completions)
    if own.completions is None:  # an older llm-d has the label only on its dispatches and its queue
        served = share_of(sent, source.total(Measure.DISPATCHES))
    finished = served * (known(whole.completions_per_s) or 0.0)
    lengths = (
        next((one.mean for one in either if finished and isinstance(one, Histogram)), NO_REQUESTS)
        for either in (
            (_input_lengths(part, window_s), whole.input_tokens),
            (output_lengths(part), whole.output_tokens),
        )
    )
    started = sent if isinstance(sent, float) else finished
    batch = Batch(started, finished, next(lengths), next(lengths), in_queues=Measure.WAITING not in part.amounts)
    # Counters and gauges move at different moments, and that must not leave fewer arrivals than were served.
    arrivals, least = known(whole.arrivals_per_s), (known(whole.completions_per_s) or 0.0) - finished
    return batch, max(1 - share_of(own.arrivals, arrivals), share_of(least, arrivals)), 1 - served


def _covered(source: Source, arrived: float, served: float) -> Source:
    """Less the batch requests. Of a measure that does not tell priorities apart, the given shares are kept."""
    batch, amounts = source.batch or Source(), dict(source.amounts)
    for measure, values in source.amounts.items():
        if isinstance(values, Missing) or isinstance(part := batch.by_target(measure), Missing):
            continue
        if part:
            least = -math.inf if measure in GROWTHS else 0.0
            amounts[measure] = {place: max(value - part.get(place, 0.0), least) for place, value in values.items()}
        elif measure not in _NEVER_SHARED:
            kept = arrived if measure in (Measure.ARRIVALS, Measure.DISPATCHES) else served
            amounts[measure] = {place: value * kept for place, value in values.items()}
    histograms = {
        measure: less(whole, batch.histograms[measure]) if measure in batch.histograms else thinned(whole, served)
        for measure, whole in source.histograms.items()
    }
    return replace(source, amounts=amounts, histograms=histograms)


def _input_lengths(source: Source, window_s: float) -> MaybeHistogram:
    """Where a prompt of p tokens is recorded again as p + L, p + 2L and so on, take the mean of those additions off."""
    prompts, spec = source.histogram(Measure.INPUT_TOKENS), source.spec(Measure.INPUT_TOKENS)
    if not (isinstance(prompts, Histogram) and spec and (length := spec.repeats_after_tokens)):
        return prompts or _per_request(source, Measure.PROMPT_TOKENS)
    requests_per_s, outputs = admitted_per_s(source, window_s), source.mean(Measure.OUTPUT_TOKENS)
    if not (requests_per_s and isinstance(outputs, float)):
        return prompts
    if (repeats := min(sum(prompts.rates) / requests_per_s - 1, outputs / length)) < _FEWEST_REPEATS:
        return prompts
    # k repeats add L·k(k+1)/2. The least that a mean of 1.5 can add is half of that for 1 and half of that for 2.
    whole = math.floor(repeats)
    extra = length * (whole + 1) * (repeats - whole / 2)
    return bare_mean(max(1.0, prompts.mean - extra / (1 + repeats)), requests_per_s)


def output_lengths(source: Source) -> MaybeHistogram:
    return source.histogram(Measure.OUTPUT_TOKENS) or _per_request(source, Measure.FINISHED_TOKENS)


def _per_request(source: Source, tokens: Measure) -> MaybeHistogram:
    requests_per_s = source.total(Measure.COMPLETIONS)
    mean = ratio(source.total(tokens), requests_per_s)
    if mean is None or isinstance(mean, Missing):
        return mean
    return bare_mean(mean, requests_per_s) if isinstance(requests_per_s, float) else None


def _one_token_per_s(outputs: MaybeHistogram) -> float | None:
    if not isinstance(outputs, Histogram) or not outputs.edges:
        return 0.0 if outputs == NO_REQUESTS else None
    if outputs.edges[0] < 2:
        return sum(rate for edge, rate in zip(outputs.edges, outputs.rates, strict=False) if edge < 2)
    return None if outputs.rates[0] else 0.0


def _token_gaps(source: Source, outputs: MaybeHistogram) -> MaybeHistogram:
    """ITL. An answer of one token has no gap to measure."""
    itl, spec = source.histogram(Measure.ITL), source.spec(Measure.ITL)
    if not (isinstance(itl, Histogram) and spec):
        return itl or (NO_REQUESTS if isinstance(outputs, Histogram) and round(outputs.mean) <= 1 else None)
    if spec.includes_prefill:
        return _without_prefill(source, itl, outputs)
    if itl.per_token:
        tokens = _tokens_per_step(source)
        return replace(itl, edges=tuple(edge / tokens for edge in itl.edges), mean=itl.mean / tokens)
    return without_zeros(itl, _one_token_per_s(outputs) or 0.0) if spec.zero_for_one_token else itl


def _tokens_per_step(source: Source) -> float:
    """More than 1 with speculative decoding. A request's first token ends no gap, so it is left out."""
    tokens, steps = source.by_target(Measure.LIVE_TOKENS), source.by_target(Measure.STEPS)
    if isinstance(tokens, Missing) or isinstance(steps, Missing):
        return 1.0
    gaps = sum(steps.get(target, count) for target, count in tokens.items())  # other engines time each token
    ttft = source.histogram(Measure.TTFT)
    first_tokens = sum(ttft.rates) if isinstance(ttft, Histogram) else 0.0
    return max(1.0, (sum(tokens.values()) - first_tokens) / gaps) if gaps else 1.0


def _without_prefill(source: Source, per_token: Histogram, outputs: MaybeHistogram) -> MaybeHistogram:
    """The time after the first token, over the tokens after it. The buckets hold prefill too, so they go."""
    if not isinstance(outputs, Histogram):
        return per_token
    if (requests_per_s := sum(outputs.rates) - (_one_token_per_s(outputs) or 0.0)) <= 0 or outputs.mean <= 1:
        return NO_REQUESTS
    whole_s, queue_s, prefill_s = map(source.mean, (Measure.DURATION, Measure.QUEUE_TIME, Measure.PREFILL_TIME))
    timed = isinstance(whole_s, float) and isinstance(queue_s, float) and whole_s - queue_s
    # The mean time per token gives short answers too much weight, so it is the second choice.
    decode_s = (timed or per_token.mean * outputs.mean) - (prefill_s if isinstance(prefill_s, float) else 0.0)
    return bare_mean(decode_s / (outputs.mean - 1), requests_per_s) if decode_s > 0 else per_token


def _engine_readings(key: WorkloadId, source: Source, frontend: Source | None) -> EngineReadings:
    """`frontend` is given if its tokens and limits are this workload's: that is, if no other workload generates."""
    if source.missing and source.missing.reason is not Reason.NO_READY_WORKERS:
        return EngineReadings.missing(source.missing)
    if not source.fresh:
        return EngineReadings(running=0.0, waiting=0.0)
    batch_limit, kv_tokens = _limit(source, Measure.BATCH_LIMIT), _kv_capacity(source)
    if frontend:  # it gives the limits of one rank
        batch_limit = batch_limit or _limit(frontend, Measure.BATCH_LIMIT) * source.ranks
        kv_tokens = kv_tokens or _kv_capacity(frontend) * source.ranks
    running, waiting = _requests(source, 1.0 if key.role is Role.PREFILL else batch_limit or math.inf)
    tokens, finished = source.by_target(Measure.LIVE_TOKENS), source.by_target(Measure.COMPLETIONS)
    return EngineReadings(
        running=_total(key, source, Measure.RUNNING, running, waiting),
        waiting=_total(key, source, Measure.WAITING, waiting, running),
        kv_usage=_kv_usage(source),
        tokens_per_s=first_known(
            source.total(Measure.LIVE_TOKENS), frontend.total(Measure.LIVE_TOKENS) if frontend else None
        ),
        prefill_time_s=first_known(source.mean(Measure.PREFILL_TIME)),
        kv_capacity_tokens=kv_tokens or NOT_EXPOSED,
        batch_limit=batch_limit or NOT_EXPOSED,
        replicas=tuple(
            ReplicaReadings(
                pod, *(_of_replica(one, source.replicas.get(pod, ())) for one in (running, waiting, tokens, finished))
            )
            for pod in source.ready
        ),
    )


def in_flight(source: Source) -> dict[Place, float]:
    """Requests running or waiting, for each target of which it is known."""
    running, waiting = _requests(source, math.inf)
    if isinstance(running, Missing) or isinstance(waiting, Missing):
        return {}
    return {target: count + waiting.get(target, 0.0) for target, count in running.items()}


def _requests(source: Source, batch: float) -> tuple[_Counts, _Counts]:
    """Running and waiting. A Dynamo worker with no engine metrics shows only their sum, which is split at the batch."""
    running, waiting, held = (source.by_target(m) for m in (Measure.RUNNING, Measure.WAITING, Measure.HELD))
    if isinstance(held, Missing):
        return held, held
    if isinstance(running, Missing) or isinstance(waiting, Missing):
        return running, waiting
    if not (sums := {target: n for target, n in held.items() if target not in running and target not in waiting}):
        return running, waiting
    return (
        {**running, **{target: min(count, batch) for target, count in sums.items()}},
        {**waiting, **{target: max(0.0, count - batch) for target, count in sums.items()}},
    )


def _total(key: WorkloadId, source: Source, measure: Measure, counts: _Counts, others: _Counts) -> Reading:
    if isinstance(counts, Missing):
        return counts
    if not counts:
        return source.absent(measure, f"{key}:")
    if not isinstance(others, Missing) and (lacking := others.keys() - counts.keys()):  # VictoriaMetrics drops a NaN
        names = listed(name for _, name in sorted(lacking))
        return Missing(Reason.INVALID_VALUE, f"{source.name(measure)} has no value for {names}")
    return sum(counts.values())


def _of_replica(counts: _Counts, targets: Sequence[Place]) -> Reading:
    if isinstance(counts, Missing):
        return counts
    values = [counts[target] for target in targets if target in counts]
    return sum(values, 0.0) if values else NOT_EXPOSED


def _kv_usage(source: Source) -> Reading:
    usages = source.by_target(Measure.KV_USAGE)
    if isinstance(usages, Missing):
        return usages
    return share(sum(usages.values()) / len(usages), source.name(Measure.KV_USAGE)) if usages else NOT_EXPOSED


def _limit(source: Source, measure: Measure) -> float:
    """One replica's limit, added over its pods; 0 if unknown. It is only a hint, so a bad value counts as none."""
    limits = source.by_target(measure)
    if not limits or isinstance(limits, Missing):
        return 0.0
    if measure is Measure.KV_BLOCK_TOKENS or not source.replicas:
        return max(limits.values())
    return max(sum(limits.get(target, 0.0) for target in targets) for targets in source.replicas.values())


def _kv_capacity(source: Source) -> float:
    in_blocks = _limit(source, Measure.KV_BLOCKS) * _limit(source, Measure.KV_BLOCK_TOKENS)
    return in_blocks or _limit(source, Measure.KV_TOKENS)


def _own_traffic(key: WorkloadId, source: Source, engine: EngineReadings, window_s: float) -> Traffic:
    """The requests of one variant's pods. With no ready pod, it has had none."""
    source = source if _if_serving(source.missing) else replace(source, missing=None)
    traffic, _ = _traffic(None, [], [source], {key: engine}, window_s)
    return replace(traffic, ttft_s=_prefill_latency(source) or traffic.ttft_s) if key.role is Role.PREFILL else traffic


def _traffic(
    frontend: Source | None,
    prefills: Sequence[Source],
    decodes: Sequence[Source],
    engines: Mapping[WorkloadId, EngineReadings],
    window_s: float,
) -> tuple[Traffic, str]:
    """The traffic, and how its TTFT was estimated if it was not measured. `decodes` may be aggregated workers."""
    decode = _merged(decodes)
    prefill = _merged(prefills) if prefills else decode
    sequences = sequences_per_request(frontend, decode) if frontend else 1.0
    demand = demand_of(frontend, prefills, decodes, sequences, window_s)
    queue = _gateway_queue(frontend, engines) if frontend else NOT_EXPOSED

    def preferred(measure: Measure, of_workers: MaybeHistogram) -> Histogram | Missing:
        # The frontend's lengths and gaps are those of all of a request's sequences together.
        of_frontend = frontend.histogram(measure) if frontend and (sequences == 1 or not of_workers) else None
        chosen = _more_complete(of_frontend, _if_serving(of_workers) if frontend else of_workers, demand.completions)
        if chosen is None and positive(demand.completions) and measure is not Measure.DURATION:
            return decode.absent(measure, "requests finish, but")
        return chosen or (NOT_EXPOSED if positive(demand.completions) else NO_REQUESTS)

    inputs = preferred(Measure.INPUT_TOKENS, _input_lengths(prefill, window_s) or _input_lengths(decode, window_s))
    own_outputs = output_lengths(decode)
    outputs = preferred(Measure.OUTPUT_TOKENS, own_outputs)
    own_ttft, method = _ttft(prefill, decode)
    ttft = preferred(Measure.TTFT, own_ttft)
    if ttft is not own_ttft or not isinstance(ttft, Histogram):
        method = ""
    elif frontend and (held_s := _gateway_wait_s(frontend, ttft, queue, demand.arrivals)):
        ttft, method = shifted(ttft, held_s), "it is the engines' TTFT plus the mean wait in the gateway"
    by_request = frontend.histogram(Measure.ROUTER_ITL) if frontend and sequences == 1 else None

    # A counter appears with the first request, so its absence means none, unless there plainly are some.
    busy = positive(queue) or any(positive(e.running) or positive(e.waiting) for e in engines.values())
    uncounted = decode.absent(Measure.COMPLETIONS, "requests are in flight, but") if busy else 0.0
    arrivals, completions = (
        first_known(_if_serving(rate) if frontend else rate, uncounted)
        for rate in (demand.arrivals, demand.completions)
    )
    traffic = Traffic(
        arrivals_per_s=_blamed_on_gauge(arrivals, engines.values()),
        completions_per_s=completions,
        input_tokens=inputs,
        output_tokens=bare_mean(outputs.mean, sum(outputs.rates))
        if isinstance(outputs, Histogram) and outputs.edges == (1,)
        else outputs,
        ttft_s=ttft,
        itl_s=by_request
        if isinstance(by_request, Histogram)
        else preferred(Measure.ITL, _token_gaps(decode, own_outputs)),
        cached_share=_cached_share(frontend, prefill, inputs),
        gateway_queue=queue,
        counted_at_frontend=frontend is not None,
        refused_per_s=first_known(_if_serving(demand.refused)),
        failed_per_s=first_known(_if_serving(demand.failed)),
        aborted_per_s=first_known(_if_serving(demand.aborted)),
        one_token_per_s=first_known(_one_token_per_s(outputs)),
        e2e_s=_without_rejected(preferred(Measure.DURATION, _duration(prefill, decode)), demand),
    )
    return traffic, method


def _merged(sources: Sequence[Source]) -> Source:
    """A component's workloads as one."""
    if len(read := readable(sources)) == 1:
        return read[0]
    amounts: dict[Measure, Mapping[Place, float] | Missing] = {}
    for measure, values in (item for source in read for item in source.amounts.items()):
        if not isinstance(before := amounts.get(measure, {}), Missing):
            amounts[measure] = values if isinstance(values, Missing) else {**before, **values}
    measures = {measure for source in read for measure in source.histograms}
    sums = {measure: added([source.histograms.get(measure) for source in read]) for measure in measures}
    first = max(read, key=lambda source: source.fresh)
    return replace(first, amounts=amounts, histograms={measure: one for measure, one in sums.items() if one})


def _if_serving(value: _T) -> _T | None:
    """None if the value is missing only because no worker is ready, so that another source or a default is used."""
    return None if isinstance(value, Missing) and value.reason is Reason.NO_READY_WORKERS else value


def _blamed_on_gauge(arrivals: Reading, engines: Iterable[EngineReadings]) -> Reading:
    """Arrivals depend on the sum of several gauges. If they are invalid, name the gauge that is."""
    if not (isinstance(arrivals, Missing) and arrivals.reason is Reason.INVALID_VALUE):
        return arrivals
    gauges = (gauge for engine in engines for gauge in (engine.running, engine.waiting))
    return next((gauge for gauge in gauges if isinstance(gauge, Missing) and gauge.reason is arrivals.reason), arrivals)


def _more_complete(
    of_frontend: MaybeHistogram, of_workers: MaybeHistogram, completions: Reading | None
) -> MaybeHistogram:
    """The frontend's histogram, unless it misses requests and the workers' has more of them."""
    if of_frontend is None:
        return of_workers
    if not isinstance(of_workers, Histogram) or not isinstance(completions, float):
        return of_frontend
    if not isinstance(of_frontend, Histogram):
        return of_workers if of_frontend == NO_REQUESTS else of_frontend
    if of_frontend.per_token and not of_workers.per_token:
        return of_workers
    seen = sum(of_frontend.rates)
    enough = not of_frontend.per_token and seen >= _SEES_ALL * completions
    return of_frontend if enough or seen >= _SEES_ALL * sum(of_workers.rates) else of_workers


def _ttft(prefill: Source, decode: Source) -> tuple[MaybeHistogram, str]:
    """The workers' TTFT, and how it was estimated if it was not measured."""
    if prefill is not decode:
        method = "it is prefill's time plus decode's time to its first token"
        return _then_decode(_prefill_latency(prefill), decode), method
    measured = prefill.histogram(Measure.TTFT)
    return (measured, "") if measured else (_queue_and_pass(prefill), "it is the queue time plus the mean prefill")


def _prefill_latency(prefill: Source) -> MaybeHistogram:
    return prefill.histogram(Measure.TTFT) or prefill.histogram(Measure.DURATION) or _queue_and_pass(prefill)


def _duration(prefill: Source, decode: Source) -> MaybeHistogram:
    duration, before_s = decode.histogram(Measure.DURATION), prefill.mean(Measure.DURATION)
    if prefill is decode or _overlaps(decode) or not isinstance(duration, Histogram):
        return duration
    return shifted(duration, before_s) if isinstance(before_s, float) else None


def _without_rejected(durations: Histogram | Missing, demand: RequestRates) -> Histogram | Missing:
    """A frontend may also time the requests that it rejects at once. They would count as fast answers."""
    rejected = sum(rate for rate in (demand.refused, demand.client_errors) if isinstance(rate, float))
    if not (rejected and isinstance(durations, Histogram) and isinstance(demand.completions, float)):
        return durations
    return without_zeros(durations, min(rejected, max(0.0, sum(durations.rates) - demand.completions)))


def _then_decode(before: MaybeHistogram, decode: Source) -> MaybeHistogram:
    """Prefill's histogram, shifted by decode's mean time to its first token."""
    after = decode.histogram(Measure.TTFT)
    if not isinstance(after, Histogram):
        return before
    if not isinstance(before, Histogram):
        return after if _overlaps(decode) else before
    if _overlaps(decode) and after.mean >= _INCLUDES_PREFILL * before.mean:
        return after
    return shifted(before, after.mean)


def _overlaps(decode: Source) -> bool:
    return any(engine.decode_waits_for_prefill for engine in decode.engines)


def _queue_and_pass(source: Source) -> MaybeHistogram:
    waits, pass_s = source.histogram(Measure.QUEUE_TIME), source.mean(Measure.PREFILL_TIME)
    return shifted(waits, pass_s) if isinstance(waits, Histogram) and isinstance(pass_s, float) else waits


def _gateway_wait_s(frontend: Source, ttft: Histogram, queue: Reading, arrivals: Reading | None) -> float:
    """The wait that the workers' TTFT leaves out, by Little's law, capped by what the gateway's own TTFT shows."""
    wait_s, seen_s = ratio(queue, arrivals), frontend.mean(Measure.TTFT)
    if not (isinstance(wait_s, float) and isinstance(seen_s, float)):
        return 0.0
    return max(0.0, min(wait_s, seen_s - ttft.mean))


def _cached_share(frontend: Source | None, prefill: Source, inputs: Histogram | Missing) -> Reading:
    share = ratio(prefill.total(Measure.CACHE_HITS), prefill.total(Measure.CACHE_LOOKUPS)) if prefill.fresh else None
    if share is None and frontend and isinstance(inputs, Histogram):
        share = ratio(frontend.mean(Measure.CACHED_TOKENS), inputs.mean)
    return min(share, 1.0) if isinstance(share, float) else first_known(share)


def _gateway_queue(frontend: Source, engines: Mapping[WorkloadId, EngineReadings]) -> Reading:
    unanswered = frontend.total(Measure.BEFORE_FIRST_TOKEN)
    if not isinstance(unanswered, float):
        return first_known(unanswered, frontend.total(Measure.GATEWAY_QUEUE))
    in_engines = [engine.waiting for engine in engines.values()]
    in_engines += [engine.running for key, engine in engines.items() if key.role is Role.PREFILL]
    return max(0.0, unanswered - sum(count for count in in_engines if isinstance(count, float)))
