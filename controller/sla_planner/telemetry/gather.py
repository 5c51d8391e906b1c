"""One policy's samples: which measures to ask for, and the `Readings` that they make, with the doubts about them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sla_planner.planning import Cause, Missing, Readings, Reason, Traffic
from sla_planner.policy import Objective, Role, Signal, WorkloadId
from sla_planner.telemetry.attribution.frontends import Attribution, attribute
from sla_planner.telemetry.attribution.inventory import Inventory
from sla_planner.telemetry.attribution.series import Pods, Subject, grouped
from sla_planner.telemetry.attribution.workers import ConditionTimer, Freshness, freshness_of
from sla_planner.telemetry.engines import GROWTHS, OUTCOMES, Engine, Measure
from sla_planner.telemetry.prometheus.client import Querier
from sla_planner.telemetry.queries import custom as own_queries
from sla_planner.telemetry.queries.custom import BACKLOG, Answers
from sla_planner.telemetry.queries.rounds import QueryOptions, Samples, fetch, partial_response
from sla_planner.telemetry.readings.demand import sequences_per_request
from sla_planner.telemetry.readings.scrapes import RateWindow
from sla_planner.telemetry.readings.source import Source, positive
from sla_planner.telemetry.readings.traffic import in_flight, read_sources
from sla_planner.words import duration, listed, number

# What describes the requests. Workers are asked for it only when no frontend measures all of the traffic.
_OF_ANSWERS = {Measure.OUTPUT_TOKENS, Measure.FINISHED_TOKENS, Measure.ITL, Measure.STEPS}
_OF_TRAFFIC = _OF_ANSWERS | {
    *(*OUTCOMES, *GROWTHS, Measure.ARRIVALS, Measure.ABORTED, Measure.WINDOW_FILLED),
    *(Measure.INPUT_TOKENS, Measure.PROMPT_TOKENS, Measure.TTFT, Measure.QUEUE_TIME, Measure.DURATION),
}
_ALL, _OF_WORKERS = set(Measure), set(Measure) - _OF_TRAFFIC
_NEEDED_OF_FRONTEND = {Measure.COMPLETIONS, Measure.INPUT_TOKENS, Measure.OUTPUT_TOKENS, Measure.TTFT, Measure.ITL}
_OF_SEQUENCES = {Measure.SEQUENCES, Measure.COMPLETIONS, Measure.LIVE_TOKENS, Measure.OUTPUT_TOKENS}

# Workers that finish this many times what the frontend sees have traffic that it does not: one of two frontends is
# not scraped, or requests come under another model's name.
_UNSEEN_TRAFFIC_RATIO = 1.6
_HEALTH_CHECKS_PER_S = 1.0  # requests that reach the workers directly, and are no sign of either
_SCRAPE_SKEW = 0.1  # the share by which two counts of the same requests differ, as they are taken at different moments

_Read = tuple[Samples, Freshness, Source]


@dataclass
class PolicyMemory:
    """What one reading of a policy leaves for the next."""

    models: frozenset[str] = frozenset()  # that it served when it last had workers
    timer: ConditionTimer = field(default_factory=ConditionTimer)
    read_at_s: float = 0.0
    scrape_failed_at_s: float = -math.inf
    overruns: int = 0  # cycles in a row in which its own queries ran out of time


def attribute_remembering(
    subjects: Sequence[Subject], inventory: Inventory, memories: Mapping[str, PolicyMemory]
) -> list[Attribution]:
    attributions = attribute(subjects, inventory, {key: memory.models for key, memory in memories.items()})
    for found in attributions:
        memory = memories[found.subject.policy.key]
        memory.models = found.models or memory.models
    return attributions


class PolicySamples:
    """`gather` fills in the samples, and the caller the answers to the policy's own queries."""

    def __init__(
        self, found: Attribution, window: RateWindow, doubts: Sequence[Cause], engines: Sequence[Engine], live: bool
    ) -> None:
        self.subject, self.window, self.doubts, self.engines, self.live = found.subject, window, doubts, engines, live
        # Output lengths need their buckets only in a backtest, and durations only under an e2e limit.
        means = {Measure.OUTPUT_TOKENS} if live else set()
        means |= set() if "e2e" in found.subject.policy.spec.objective.limits_s else {Measure.DURATION}
        self.workers = {key: Samples(owned, window, frozenset(means)) for key, owned in found.workers.items()}
        self.frontend = Samples(found.frontend, window, frozenset(means))
        self.answers: Answers = {}

    @property
    def samples(self) -> list[Samples]:
        return [*self.workers.values(), self.frontend]

    def other_variant_serves(self, key: WorkloadId, time_s: float) -> bool:
        others = (one for other, one in self.workers.items() if other.role is key.role and other != key)
        return any(one.owned.fresh(time_s, self.window) for one in others)


def gather(querier: Querier, policies: Sequence[PolicySamples], options: QueryOptions) -> None:
    """The workers' histograms are most of the data, so they are fetched last, and only where they are needed."""
    wanted = []
    for one in policies:
        frontend = one.frontend.owned
        of_others = (engine.of_all_models for engine in frontend.by_engine if not frontend.only_model)
        wanted.append((one.frontend, _ALL.difference(*of_others)))
        measures = _OF_WORKERS if frontend.series else _OF_WORKERS - {Measure.SEQUENCES}
        wanted += [(samples, measures) for samples in one.workers.values()]
    fetch(querier, wanted, options)
    times = querier.when if isinstance(querier.when, range) else [querier.when]
    workers = (pair for one in policies if not _frontend_suffices(one, times) for pair in one.workers.items())
    fetch(querier, [(samples, _traffic_measures(key, samples)) for key, samples in workers], options)


def _frontend_suffices(policy: PolicySamples, times: Sequence[float]) -> bool:
    frontend = policy.frontend
    if any(key.variant for key in policy.workers):  # each variant's own requests are read from its pods
        return False
    if policy.subject.policy.spec.objective.priorities:  # only the workers may have them
        return False
    if not frontend.cells.keys() >= _NEEDED_OF_FRONTEND | ({Measure.DURATION} - frontend.means_only):
        return False
    if any(spec.partial for engine in frontend.owned.by_engine for spec in engine.measures.values()):
        return False
    generating = [samples for key, samples in policy.workers.items() if key.role is not Role.PREFILL]
    return all(
        frontend.owned.fresh(time_s, policy.window)
        and sequences_per_request(*(one.source(time_s, only=_OF_SEQUENCES) for one in (frontend, generating[0]))) == 1
        for time_s in times
    )


def _traffic_measures(key: WorkloadId, samples: Samples) -> set[Measure]:
    """What to ask a workload about its requests. It also marks the histograms of which only the mean is needed."""
    engines = samples.owned.by_engine
    has_ttft = any(Measure.TTFT in engine.measures for engine in engines)
    overlaps = any(engine.decode_waits_for_prefill for engine in engines)
    if key.role is Role.PREFILL:
        if overlaps or not has_ttft:  # it records no TTFT, so its duration stands for that
            samples.means_only -= {Measure.DURATION}
        samples.means_only |= {Measure.QUEUE_TIME}
        return _OF_TRAFFIC - _OF_ANSWERS
    if key.role is Role.DECODE:  # TTFT is prefill's histogram, shifted by decode's mean
        samples.means_only |= {Measure.INPUT_TOKENS} if overlaps else {Measure.INPUT_TOKENS, Measure.TTFT}
    return _OF_TRAFFIC - {Measure.QUEUE_TIME} if has_ttft else _OF_TRAFFIC


def readings_at(policy: PolicySamples, time_s: float, timer: ConditionTimer) -> tuple[Readings, dict[str, float]]:
    """The readings and, when live, the requests in flight on each pod of which that is known."""
    window, owned, answers = policy.window, policy.frontend.owned, policy.answers
    at_frontend = Freshness(doubt=owned.problem)
    if owned.series:
        at_frontend = freshness_of(owned, "frontend", None, time_s, window, timer)
    frontend = policy.frontend.source(time_s, at_frontend.fresh) if at_frontend.fresh else None
    freshness = {key: _worker_freshness(policy, key, time_s, timer) for key in policy.workers}
    workers = {key: _worker(policy, key, freshness[key], time_s) for key in policy.workers}
    of_workers = [(policy.workers[key], freshness[key], source) for key, source in workers.items()]
    unknown = _mark_batch(policy, [(policy.frontend, at_frontend, frontend)] if frontend else [], of_workers, time_s)
    read = read_sources(frontend, workers, window.length_s)
    traffic = read.traffic
    doubts = _query_doubts(policy) + [one.doubt for one in freshness.values() if one.doubt]
    notes = [one.note for one in freshness.values() if one.note] + unknown
    if (None, Signal.ARRIVALS) not in answers:
        if at_frontend.doubt:
            # An ambiguous frontend is only a note if the workers measure every limit themselves.
            needed = owned.series or owned.selector or not _has_latencies(traffic, policy.subject.policy.spec.objective)
            (doubts if needed else notes).append(at_frontend.doubt)
        components = grouped((key.role, one) for key, one in workers.items() if one.fresh).values()
        counters = [[frontend]] if frontend else components
        if any(all(source.total(Measure.WINDOW_FILLED) is None for source in some) for some in counters):
            doubts.append(
                Cause(Reason.RECOVERING, f"the samples cover only part of the last {duration(window.length_s)}")
            )
        # Workers and frontend are scraped at different moments, so they disagree for a while after each sharp drop.
        elif (finished := _unseen_traffic(workers, read)) and timer.held_s("unseen", time_s) > window.range_s:
            detail = f"the workers finish {number(finished)} requests a second, far more than the frontend counts"
            doubts.append(Cause(Reason.CONTRADICTORY_DATA, detail))
            traffic = replace(traffic, arrivals_per_s=finished)
    notes += read.notes if (None, Signal.TTFT) not in answers else ()
    timer.end_reading()
    traffic = own_queries.with_own_traffic(traffic, answers, time_s)
    engines = {key: own_queries.with_own_engine(one, key, answers, time_s) for key, one in read.engines.items()}
    by_pod = _in_flight_by_pod(policy, workers) if policy.live else {}
    backlog = answers[None, BACKLOG].amount(time_s) if (None, BACKLOG) in answers else None
    distinct = tuple(dict.fromkeys(doubts))
    return Readings(window.length_s, traffic, engines, distinct, tuple(notes), read.batch, backlog), by_pod


def _mark_batch(policy: PolicySamples, frontends: list[_Read], workers: list[_Read], time_s: float) -> list[Cause]:
    """Give the frontend its batch part if it has priorities, and else the workers. In any doubt nothing is batch."""
    spec, covered = policy.subject.policy.spec, set(policy.subject.policy.spec.objective.priorities)
    ranked = frontends if frontends and policy.frontend.priorities(time_s) else workers
    seen = {priority for samples, *_ in ranked for priority in samples.priorities(time_s)}
    if absent := sorted(covered - seen):
        found = f"found {listed(map(str, sorted(seen)))}" if seen else "none has a priority"
        detail = f"spec.objective.priorities: no series has the priority {listed(map(str, absent))}; {found}"
        return [Cause(Reason.PRIORITY_NOT_FOUND, detail)] if any(read.fresh for _, read, _ in ranked) else []
    for samples, read, source in ranked if seen else ():
        ranking = next((engine.priorities for engine in source.engines if engine.priorities), None)
        if not ranking or ranking.shed_below is None:  # it is not known whether high or low values go first
            batch = seen.difference(covered or seen)
        elif covered or not (spec.queries or ranking.label in samples.owned.selector):
            batch = {priority for priority in seen if priority < min(covered, default=ranking.shed_below)}
        else:
            continue  # a policy's own queries or selector have chosen its requests already
        source.batch = samples.part(batch, time_s, read.fresh) if batch else None
    return []


def _in_flight_by_pod(policy: PolicySamples, workers: Mapping[WorkloadId, Source]) -> dict[str, float]:
    by_pod: dict[str, float] = {}
    for key, source in workers.items():
        counts, pods = in_flight(source), {one.target: one.pod for one in policy.workers[key].owned.series if one.pod}
        by_target = grouped((pod, counts[target]) for target, pod in pods.items() if target in counts)
        by_pod |= {pod: sum(some) for pod, some in by_target.items()}
    return by_pod


def _worker(policy: PolicySamples, key: WorkloadId, freshness: Freshness, time_s: float) -> Source:
    samples, pods = policy.workers[key], policy.subject.pods.get(key)
    source, owned = samples.source(time_s, freshness.fresh), samples.owned
    source.missing, source.fresh, source.replicas = freshness.missing, bool(freshness.fresh), owned.replicas
    source.ranks = owned.ranks(one for one in owned.series if one.target in freshness.fresh)
    if policy.live and pods:
        heard = {one.pod for one in owned.series if one.target in freshness.fresh}
        known = pods.ready & heard.union(owned.scraped(time_s, policy.window)[0].values()) if heard else ()
        source.ready = sorted({owned.leaders.get(pod, pod) for pod in known})
    return source


def _worker_freshness(policy: PolicySamples, key: WorkloadId, time_s: float, timer: ConditionTimer) -> Freshness:
    pods, covered = policy.subject.pods.get(key), policy.other_variant_serves(key, time_s)
    if covered and not policy.live:  # in the past, a variant with no samples is taken to have had no replica
        pods = Pods(frozenset())
    freshness = freshness_of(policy.workers[key].owned, key, pods, time_s, policy.window, timer, covered)
    if (cause := freshness.doubt) is None:
        return freshness
    if not freshness.fresh and ((key, Signal.RUNNING) in policy.answers or (key, Signal.WAITING) in policy.answers):
        # The policy's own queries stand in for the engine.
        return Freshness(missing=Missing(Reason.SIGNAL_MISSING, f"{key} has no series of any known engine"))
    silent = cause.reason is Reason.SIGNAL_MISSING
    # An engine with its metrics off may answer 404.
    if not (silent or (cause.reason is Reason.PODS_NOT_SCRAPED and not policy.workers[key].owned.series)):
        return freshness
    named = [engine for engine in policy.engines if engine.name == policy.subject.policy.spec.engine]
    fixes = "".join(f"; {one.title or one.name} needs {one.needs}" for one in named or policy.engines if one.needs)
    missing = Missing(cause.reason, cause.detail + fixes)
    freshness = replace(freshness, missing=None if freshness.fresh else missing, doubt=missing)
    if silent and _frontend_sees_all(policy, time_s) and not _shows_requests(policy, time_s):
        return replace(freshness, doubt=None, note=missing)
    return freshness


def _frontend_sees_all(policy: PolicySamples, time_s: float) -> bool:
    """Whether the frontend would count any request to the workers.

    Workers with no series name no model, so a frontend that is merely near them may be another model's.
    """
    frontend, window = policy.frontend.owned, policy.window
    is_theirs = frontend.selector or any(one.owned.fresh(time_s, window) for one in policy.workers.values())
    return bool(is_theirs and frontend.fresh(time_s, window) and not frontend.scraped(time_s, window)[1])


def _shows_requests(policy: PolicySamples, time_s: float) -> bool:
    measures = {Measure.ARRIVALS, Measure.DISPATCHES, Measure.COMPLETIONS, Measure.RUNNING}
    sources = (samples.source(time_s, only=measures) for samples in policy.samples)
    counted = any(positive(source.total(measure)) for source in sources for measure in measures)
    return counted or own_queries.shows_requests(policy.answers, time_s)


def _has_latencies(traffic: Traffic, objective: Objective) -> bool:
    latencies = (getattr(traffic, f"{name}_s") for name in objective.limits_s)
    return not any(isinstance(one, Missing) and one.reason is not Reason.IDLE for one in latencies)


def _unseen_traffic(workers: Mapping[WorkloadId, Source], read: Readings) -> float | None:
    """The rate at which the workers finish requests other than batch, if it is far above what the frontend counts."""
    traffic, batch = read.traffic, read.batch.finished_per_s if read.batch else 0.0
    seen = [rate for rate in (traffic.arrivals_per_s, traffic.completions_per_s) if isinstance(rate, float)]
    finished: dict[Role, float] = {}
    for key, source in workers.items():
        if isinstance(rate := source.total(Measure.COMPLETIONS), float):
            finished[key.role] = finished.get(key.role, 0.0) + rate
    if not (traffic.counted_at_frontend and seen and finished):
        return None
    least, slack = min(finished.values()) - batch, _HEALTH_CHECKS_PER_S + _SCRAPE_SKEW * batch
    return least if least - _UNSEEN_TRAFFIC_RATIO * max(seen) > slack else None


def _query_doubts(policy: PolicySamples) -> list[Cause]:
    replies = [answer.reply for answer in policy.answers.values() if answer.signal != BACKLOG]
    failures = [error.cause for samples in policy.samples for error in samples.failures.values()]
    failures += [reply for reply in replies if isinstance(reply, Missing)]
    gaps = [gap for samples in policy.samples for gap in samples.gaps]
    gaps += [gap for reply in replies if not isinstance(reply, Missing) for gap in reply.gaps]
    return [*failures, *policy.doubts, *partial_response(gaps)]
