"""What Prometheus holds, in detail, for a person: one policy's signals, or the models that a namespace serves."""

from collections.abc import Iterator
from dataclasses import dataclass

from sla_planner.planning import NOT_EXPOSED, Histogram, Missing, Reading, Readings
from sla_planner.policy import Role, Signal, WorkloadId
from sla_planner.telemetry import live
from sla_planner.telemetry.attribution.inventory import OwnedSeries
from sla_planner.telemetry.attribution.series import Subject, grouped
from sla_planner.telemetry.engines import Measure, load_engines
from sla_planner.telemetry.gather import PolicySamples, SeriesMemory
from sla_planner.telemetry.prometheus.client import Querier
from sla_planner.telemetry.queries import custom as own_queries
from sla_planner.telemetry.queries.custom import Answers
from sla_planner.telemetry.queries.promql import search_scope
from sla_planner.telemetry.queries.rounds import QueryOptions, Samples, fetch, find_engines
from sla_planner.telemetry.readings.scrapes import window_for
from sla_planner.telemetry.readings.source import positive
from sla_planner.telemetry.readings.traffic import output_lengths

FRONTEND = "frontend"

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
_BEHAVIOUR_OVER_S = 1800.0  # long enough that a quiet model has had some requests
_LONGEST_SCOPE_CHARS = 80  # room for any namespace's name
_ONE_TOKEN = 1.5  # a prefill worker's answers, allowing for the extrapolation of rates


@dataclass(frozen=True, slots=True)
class SourceReport:
    engines: tuple[str, ...]
    models: tuple[str, ...]
    targets: tuple[str, ...]  # pods, or addresses where series have no pod label
    duplicated_by: tuple[str, ...]  # labels in which scrapes of one pod differ; each pod is counted once
    age_s: float | None  # of the newest sample


@dataclass(frozen=True, slots=True)
class SignalReport:
    component: str  # a role, "frontend", or "policy" for its own traffic query
    signal: Signal
    query: str  # one on each line where it takes several; empty where there is nothing to ask
    series: int  # in the result, not counting buckets
    value: Reading  # a histogram's mean
    age_s: float | None


@dataclass(frozen=True, slots=True)
class Inspection:
    readings: Readings  # exactly what the loop would be given
    scrape_interval_s: float | None
    sources: dict[str, SourceReport]  # each role, and "frontend" if there is one
    signals: tuple[SignalReport, ...]
    request_duration_s: Histogram | Missing  # over the last hour


def inspect(querier: Querier, subject: Subject, interval_s: float) -> Inspection:
    memory = SeriesMemory()
    collected = live.collect(querier, [subject], interval_s, memory)
    ((gathered, answers),) = live.with_answers(querier, collected, interval_s, memory)
    sources: dict[str, Samples] = {str(role): samples for role, samples in gathered.workers.items()}
    if gathered.frontend.owned.series:
        sources[FRONTEND] = gathered.frontend
    readings = live.observe(gathered, answers, querier.end_s, memory).readings
    return Inspection(
        readings=readings,
        scrape_interval_s=gathered.window.scrape_s if memory.scrape_intervals_s else None,
        sources={name: _source(samples) for name, samples in sources.items()},
        signals=tuple(_signals(gathered, sources, answers, readings, querier.end_s)),
        request_duration_s=_durations(querier, gathered, memory),
    )


def _source(samples: Samples) -> SourceReport:
    owned = samples.owned
    repeating = {
        label for engine in owned.by_engine for label in owned.repeating_labels(engine).difference(engine.repeat_labels)
    }
    return SourceReport(
        engines=tuple(engine.name for engine in owned.by_engine),
        models=tuple(sorted(owned.models)),
        targets=tuple(sorted({one.name for one in owned.series})),
        duplicated_by=tuple(sorted(repeating - {"instance"} if owned.by_port else repeating)),
        age_s=_age_s(samples),
    )


def _age_s(samples: Samples) -> float | None:
    return min((max(age_s, 0.0) for one in samples.owned.series for age_s in one.values.values()), default=None)


def _signals(
    gathered: PolicySamples, sources: dict[str, Samples], answers: Answers, readings: Readings, time_s: float
) -> Iterator[SignalReport]:
    roles = list(gathered.workers)
    # For a component with variants, show the query of the one that has the most series.
    by_size = sorted(roles, key=lambda key: -len(gathered.workers[key].owned.series))
    first, last = (next(key for key in by_size if key.role is end.role) for end in (roles[0], roles[-1]))
    for signal, name in own_queries.FIELDS.items():
        if signal is Signal.E2E and signal not in gathered.subject.policy.spec.objective.limits_s:
            continue
        owners: list[WorkloadId | None] = [*roles] if signal in _OF_COMPONENTS else [None]
        for role in owners:
            value = getattr(readings.engines[role] if role else readings.traffic, name)
            value = value.mean if isinstance(value, Histogram) else value
            if answer := answers.get((role, signal)):
                series = 0 if isinstance(answer.reply, Missing) else len(answer.reply.rows)
                yield SignalReport(role or "policy", signal, answer.promql, series, value, None)
                continue
            worker = str(role or (last if signal in _OF_ANSWERS else first))
            order = [worker] if role else [worker, FRONTEND] if signal is Signal.CACHED_SHARE else [FRONTEND, worker]
            if signal in own_queries.SPREADS and _came_from_workers(signal, value, sources.get(worker), time_s):
                order = [worker]
            yield _report(signal, value, {owner: sources[owner] for owner in order if owner in sources})


def _came_from_workers(signal: Signal, mean: Reading, workers: Samples | None, time_s: float) -> bool:
    """A frontend's histogram gives way to the workers' when it misses requests."""
    return workers is not None and any(workers.source(time_s).mean(one) == mean for one, *_ in _MADE_FROM[signal])


def _report(signal: Signal, value: Reading, sources: dict[str, Samples]) -> SignalReport:
    options = [(owner, samples, measures) for owner, samples in sources.items() for measures in _MADE_FROM[signal]]
    answered = [option for option in options if option[2][0] in option[1].cells]
    asked = [option for option in options if option[2][0] in option[1].queries]
    owner, samples, measures = (answered or asked or options)[0]
    queries = [query for measure in measures for query in samples.queries.get(measure, ())]
    series = sum(map(len, samples.cells.get(measures[0], {}).values()))
    return SignalReport(owner, signal, "\n".join(queries), series, value, _age_s(samples) if series else None)


def _durations(querier: Querier, gathered: PolicySamples, memory: SeriesMemory) -> Histogram | Missing:
    window = window_for(gathered.window.scrape_s, _DURATIONS_OVER_S)
    generating = [samples for key, samples in gathered.workers.items() if key.role is not Role.PREFILL]
    candidates = [Samples(samples.owned, window) for samples in (*generating, gathered.frontend)]
    options = QueryOptions(live.LONGEST_SCOPE_CHARS, memory.cluster)
    fetch(querier, [(samples, {Measure.DURATION}) for samples in candidates], options)
    histograms = (samples.source(querier.end_s).histogram(Measure.DURATION) for samples in candidates)
    return next(filter(None, histograms), NOT_EXPOSED)


@dataclass(frozen=True, slots=True)
class ServingPod:
    """A frontend that serves several models is listed once for each."""

    name: str  # its address, where its series have no pod label
    engine: str
    model: str | None
    frontend: bool
    role: Role | None  # only prefill workers, and some decode workers, can be recognised
    evidence: str  # for the role
    labels: dict[str, str]  # those that its series agree on


def discover(querier: Querier, namespace: str) -> list[ServingPod]:
    """Series with no namespace label are included, since they may be anywhere."""
    scope = search_scope(querier.client.connection, [namespace])
    series = find_engines(querier, dict.fromkeys(load_engines(querier.client.connection.engine_files), scope)).series
    processes = grouped(((one.target, one.engine.frontend, one.routed), one) for one in series)
    window = window_for(None, _BEHAVIOUR_OVER_S)
    pods = [Samples(OwnedSeries(series), window) for series in processes.values()]
    measures = {Measure.FINISHED_TOKENS, Measure.OUTPUT_TOKENS, Measure.COMPLETIONS, Measure.ITL}
    workers = [(pod, measures) for pod in pods if not pod.owned.series[0].engine.frontend]
    fetch(querier, workers, QueryOptions(_LONGEST_SCOPE_CHARS))
    return sorted((_describe(pod, querier.end_s) for pod in pods), key=lambda pod: (pod.name, pod.model or ""))


def _describe(pod: Samples, time_s: float) -> ServingPod:
    series = pod.owned.series
    engine = next(iter(pod.owned.by_engine))
    role, evidence = (None, "") if engine.frontend else _role(pod, time_s)
    values = grouped(item for one in series for item in one.labels.items())
    labels = {label: held[0] for label, held in values.items() if len(set(held)) == 1}
    return ServingPod(
        series[0].name, engine.name, min(pod.owned.models, default=None), engine.frontend, role, evidence, labels
    )


def _role(pod: Samples, time_s: float) -> tuple[Role | None, str]:
    """Judge by the length of its answers first, since role labels can be wrong."""
    source = pod.source(time_s)
    outputs = output_lengths(source)
    tokens = outputs.mean if isinstance(outputs, Histogram) else 0.0
    if 0 < tokens < _ONE_TOKEN:
        return Role.PREFILL, "its answers are one token long"
    hint = next(filter(None, (one.role_hint for one in pod.owned.series)), None)
    generates = tokens > 0 or positive(source.mean(Measure.ITL))
    if hint and not (generates and hint[0] is Role.PREFILL):
        return hint[0], f"its series have {hint[1]}"
    return None, "it generates tokens" if generates else ""
