"""Drafts a commented dry-run policy for each model in a namespace, with limits that its recent traffic met."""

import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os.path import commonprefix
from pathlib import Path

import yaml

from sla_planner.checks.adopted import Adopted, adopt, weekly_windows
from sla_planner.errors import PlannerError
from sla_planner.kube.workloads.cluster import connect, subject_of
from sla_planner.kube.workloads.observed import Observed
from sla_planner.kube.workloads.targets import Target
from sla_planner.planning import Histogram, Missing, Readings, Workload, miss_share
from sla_planner.policy import Role, Schedule, format_duration, parse_policy
from sla_planner.policy.schema import MOST_SCHEDULES
from sla_planner.policy.values import MOST_REPLICAS
from sla_planner.telemetry.attribution.inventory import OwnedSeries
from sla_planner.telemetry.attribution.series import grouped, workload_name
from sla_planner.telemetry.engines import Measure
from sla_planner.telemetry.history import past_snapshots
from sla_planner.telemetry.live import Telemetry
from sla_planner.telemetry.prometheus.client import PrometheusError, Querier
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.telemetry.queries.promql import search_scope
from sla_planner.telemetry.queries.rounds import QueryOptions, Samples, fetch, find_engines
from sla_planner.telemetry.readings.scrapes import window_for
from sla_planner.telemetry.readings.source import added, positive
from sla_planner.telemetry.readings.traffic import output_lengths
from sla_planner.words import duration, percent, printable, quoted

_ROLE_LABELS = ("nvidia.com/dynamo-sub-component-type", "nvidia.com/dynamo-component-type", "llm-d.ai/role")
_WORKLOAD_LABELS = ("deployment", "service", "app", "job")
_ROLE_ARGUMENTS = {
    Role.PREFILL: re.compile(r"--disaggregation-mode[ =]prefill|--is-prefill-worker|kv_producer"),
    Role.DECODE: re.compile(r"--disaggregation-mode[ =]decode|--is-decode-worker|kv_consumer"),
}
# For a workload whose pods have no series: scaled to zero, still loading, or not scraped.
_ENGINE = re.compile(
    r"\bvllm serve\b|\bvllm\.entrypoints|/vllm-openai\b|\bsglang(?:\.launch_server| serve)\b|\btrtllm-serve\b"
    r"|\bdynamo\.(?:vllm|sglang|trtllm|mocker)\b"
)
_MODEL_ARGUMENTS = (
    re.compile(r"--(?:served-model-name|model-name)[ =](\S+)"),
    re.compile(r"(?:--model(?:-path)?[ =]|\bserve )([^-\s]\S*)"),
)
_BEHAVIOUR_OVER_S = 1800.0  # long enough that a quiet model has had some requests
_LONGEST_SCOPE_CHARS = 80  # room for any namespace's name
_ONE_TOKEN = 1.5  # a prefill worker's answers, allowing for the extrapolation of rates
_LOOKBACK_S = 24 * 3600  # includes the day's peak, even when init runs after a quiet night
_STEP_S = 120
_WEEK_S, _WEEK_STEP_S = 7 * 86_400, 900  # over which the largest fleet is looked for
_LOOKBACK = f"the last {_LOOKBACK_S // 3600} hours"
_USUAL_S = {"ttft": 1.0, "itl": 0.05, "e2e": 1.0}  # a tighter objective is the user's choice to pay for
_HEADROOM = 1.5  # a limit is at least this many times the mean, which leaves room to batch and queue
_SUGGESTED_MISSES = 0.02  # of the 5% allowed, for each of the two latencies
_ROUND_LIMITS_S = tuple(float(f"{digits}e{power}") for power in range(-2, 4) for digits in (1, 1.5, 2, 3, 5, 7.5))
_NEAR_EDGE = 2.5  # a limit moves up to a bucket edge within this ratio, the widest in the engines' default buckets
_LOWEST_MAX_REPLICAS = 8  # so that a dry run can show growth
_HEADER = {"apiVersion": "sla-planner.dev/v1alpha1", "kind": "SLAPolicy"}


@dataclass(frozen=True, slots=True)
class ServingPod:
    name: str  # its address, where its series have no pod label
    engine: str
    model: str | None
    role: tuple[Role, str] | None  # with the evidence; only prefill workers, and some decode workers, can be recognised
    labels: dict[str, str]  # those that its series agree on


def discover(querier: Querier, namespace: str) -> list[ServingPod]:
    """The pods that run an engine. Series with no namespace label are included, since they may be anywhere."""
    scope = search_scope(querier.client.connection, [namespace])
    series = find_engines(querier, dict.fromkeys(querier.client.engines, scope)).series
    by_target = grouped((one.target, one) for one in series if not one.engine.frontend)
    pods = [Samples(OwnedSeries(series), window_for(None, _BEHAVIOUR_OVER_S)) for series in by_target.values()]
    measures = {Measure.FINISHED_TOKENS, Measure.OUTPUT_TOKENS, Measure.COMPLETIONS, Measure.ITL}
    fetch(querier, [(pod, measures) for pod in pods], QueryOptions(_LONGEST_SCOPE_CHARS))
    return sorted((_describe(pod, querier.end_s) for pod in pods), key=lambda pod: pod.name)


def _describe(pod: Samples, time_s: float) -> ServingPod:
    """Its role is judged by the length of its answers first, since role labels can be wrong."""
    source, series = pod.source(time_s), pod.owned.series
    tokens = outputs.mean if isinstance(outputs := output_lengths(source), Histogram) else 0.0
    role = next(filter(None, (one.role_hint for one in series)), None)
    if 0 < tokens < _ONE_TOKEN:
        role = Role.PREFILL, "its answers are one token long"
    elif role and role[0] is Role.PREFILL and (tokens > 0 or positive(source.mean(Measure.ITL))):
        role = None
    values = grouped(item for one in series for item in one.labels.items())
    labels = {label: held[0] for label, held in values.items() if len(set(held)) == 1}
    engine, model = next(iter(pod.owned.by_engine)), min(pod.owned.models, default=None)
    return ServingPod(series[0].name, engine.name, model, role, labels)


@dataclass(frozen=True, slots=True)
class Worker:
    observed: Observed
    engine: str | None  # None when Prometheus has no series of its pods
    model: str | None
    role: Role | None
    evidence: str  # why it was given that role
    selector: dict[str, str] | None  # where its series have no pod label
    named_prefill: bool  # by anything but its behaviour; a classifier's answers are also one token long

    @property
    def name(self) -> str:
        return workload_name(self.observed.target.ref)

    @property
    def adopted(self) -> Adopted | None:
        return adopt(self.observed.autoscalers)


def _find_workers(workloads: Sequence[Observed], serving: Sequence[ServingPod]) -> Iterator[Worker]:
    """The workloads that run an engine. Frontends, gateways and everything else are left out."""
    for observed in workloads:
        target = observed.target
        pods, selector = _series_of(observed, serving)
        command = " ".join(target.command)
        if pods or _ENGINE.search(" ".join((command, *target.images))) or _labelled_role(target):
            named = (match[1] for pattern in _MODEL_ARGUMENTS if (match := pattern.search(command)))
            model = next((pod.model for pod in pods if pod.model), None) or next(named, None)
            role, evidence = _role(target, command, pods)
            names = (target.ref.component or target.ref.name, *(value for pod in pods for value in pod.labels.values()))
            named_prefill = bool(_declared_role(target, command)) or "prefill" in " ".join(names).lower()
            yield Worker(observed, pods[0].engine if pods else None, model, role, evidence, selector, named_prefill)


def _group_by_model(workers: Sequence[Worker]) -> tuple[list[dict[Role, Worker]], list[Worker]]:
    """Each served model's components, and the prefill workers for which no decode worker was found."""
    prefills = [worker for worker in workers if worker.role is Role.PREFILL]
    others = [worker for worker in workers if worker.role is not Role.PREFILL]
    pairs = [(prefill, other) for prefill in prefills for other in others if _may_pair(prefill, other)]
    groups: list[dict[Role, Worker]] = []
    for prefill, other in sorted(pairs, key=lambda pair: _pairing_score(*pair), reverse=True):
        if prefill in prefills and other in others:
            prefills.remove(prefill)
            others.remove(other)
            decode = other if other.role is Role.DECODE else replace(other, evidence=f"it serves with {prefill.name}")
            groups.append({Role.PREFILL: prefill, Role.DECODE: decode})
    groups += [{Role.AGGREGATED: replace(other, evidence="no prefill workload serves with it")} for other in others]
    groups += [{Role.AGGREGATED: worker} for worker in prefills if not worker.named_prefill]
    return groups, [worker for worker in prefills if worker.named_prefill]


def _series_of(observed: Observed, engines: Sequence[ServingPod]) -> tuple[list[ServingPod], dict[str, str] | None]:
    """Match by pod name, or else by a label such as `job` that holds the workload's name, which takes a selector."""
    names, workload = {pod.name for pod in observed.pods}, observed.target.ref.name
    if own := [pod for pod in engines if pod.name in names]:
        return own, None
    podless = [pod for pod in engines if "pod" not in pod.labels]
    for label in _WORKLOAD_LABELS:
        if own := [pod for pod in podless if pod.labels.get(label) == workload]:
            return own, {key: own[0].labels[key] for key in ("namespace", label) if key in own[0].labels}
    return [], None


def _labelled_role(target: Target) -> tuple[Role, str] | None:
    for label in _ROLE_LABELS:
        if (value := target.labels.get(label, "")) in (Role.PREFILL, Role.DECODE):
            return Role(value), f"it is labelled {label}={value}"
    return None


def _declared_role(target: Target, command: str) -> tuple[Role, str] | None:
    matches = ((role, pattern.search(command)) for role, pattern in _ROLE_ARGUMENTS.items())
    by_argument = ((role, f"it runs with {match[0]}") for role, match in matches if match)
    return _labelled_role(target) or next(by_argument, None)


def _role(target: Target, command: str, pods: Sequence[ServingPod]) -> tuple[Role | None, str]:
    """Try labels, arguments, metrics and then the name. Metrics alone can show a prefill worker as decode."""
    if declared := _declared_role(target, command):
        return declared
    measured = next((pod.role for pod in pods if pod.role), None)
    if measured and measured[0] is Role.PREFILL:
        return measured
    for role in (Role.PREFILL, Role.DECODE):
        if role in (target.ref.component or target.ref.name).lower():
            return role, "its name says so"
    return measured or (None, "")


def _may_pair(prefill: Worker, other: Worker) -> bool:
    graphs = {ref.component and ref.name for ref in (prefill.observed.target.ref, other.observed.target.ref)}
    return len(graphs) == 1 and (prefill.model == other.model or None in (prefill.model, other.model))


def _pairing_score(prefill: Worker, other: Worker) -> tuple[bool, bool, int]:
    """Prefer the same model, then a worker known to decode, then the most similar name."""
    names = [re.sub("prefill|decode", "", worker.name) for worker in (prefill, other)]
    return prefill.model == other.model is not None, other.role is Role.DECODE, len(commonprefix(names))  # noqa: RUF071


@dataclass(frozen=True, slots=True)
class _Lookback:
    """One model over the lookback."""

    latencies: dict[str, Histogram]  # by the name of the limit; only those that some request measured
    period: str  # over which the latencies were measured
    peak_replicas: dict[Role, int]


def draft_policies(namespace: str | None, kubeconfig: Path | None, prometheus: Connection) -> str:
    """YAML with one policy for each served model. By default, the namespace is that of the kubeconfig's context."""
    now_s = time.time()
    with connect(kubeconfig) as cluster:
        namespace = namespace or cluster.namespace
        cluster.version()  # an unreachable server fails here at once; the survey would wait for its deadline
        workloads = cluster.survey(namespace)
    groups, unpaired = find_models(workloads, namespace, prometheus, now_s)
    if not groups:
        raise PlannerError(_nothing_found(namespace, workloads, unpaired))
    names = set[str]()
    documents = [draft_of(unique_name(group, names), namespace, group, prometheus, now_s) for group in groups]
    left_out = [f"# Left out: {each.name} does prefill, but has no decode workload." for each in unpaired]
    return "\n".join([*left_out, *_variant_hints(groups), "\n---\n".join(documents)])


def find_models(
    workloads: Sequence[Observed], namespace: str, prometheus: Connection, now_s: float
) -> tuple[list[dict[Role, Worker]], list[Worker]]:
    serving = discover(Telemetry(prometheus).querier(now_s), namespace)
    return _group_by_model(list(_find_workers(workloads, serving)))


def draft_of(
    name: str, namespace: str, group: dict[Role, Worker], prometheus: Connection, now_s: float, review: bool = False
) -> str:
    """A `review` judges the past too, so its limits also suit the pods from before a rollout. It needs no maximum."""
    history = _read_history(Telemetry(prometheus), name, namespace, group, now_s, review)
    return "\n".join(map(printable, _lines(name, namespace, group, history)))


def _variant_hints(groups: Sequence[dict[Role, Worker]]) -> Iterator[str]:
    workers = (group[Role.AGGREGATED] for group in groups if Role.AGGREGATED in group)
    for names in grouped((worker.model, worker.name) for worker in workers if worker.model).values():
        if len(names) > 1:
            yield f"# {' and '.join(names)} serve one model. If they share a router, make them variants of one policy."


def _nothing_found(namespace: str, workloads: list[Observed], unpaired: list[Worker]) -> str:
    if not workloads:
        return f"namespace {namespace} has no workload; name the one that serves the model with --namespace"
    if unpaired:
        return f"{unpaired[0].name} does prefill, but {namespace} has no decode workload for it; deploy that first"
    names = ", ".join(sorted({each.target.ref.name for each in workloads}))
    return (
        f"no workload in {namespace} runs a known engine (there are {names}). Check --namespace and any "
        "--prometheus-matcher, and that Prometheus scrapes the engine's pods with namespace and pod labels"
    )


def unique_name(group: dict[Role, Worker], taken: set[str]) -> str:
    """`llama` for `llama-prefill` and `llama-decode`."""
    names = [worker.observed.target.ref.name for worker in group.values()]
    shared = "-".join(commonprefix([name.split("-") for name in names]))  # noqa: RUF071
    stem = shared or re.sub("-?(prefill|decode)-?", "", names[-1]).strip(".") or "model"
    name = next(each for each in (stem, *(f"{stem}-{n}" for n in range(2, len(taken) + 3))) if each not in taken)
    taken.add(name)
    return name


def _read_history(
    telemetry: Telemetry, name: str, namespace: str, group: dict[Role, Worker], now_s: float, review: bool
) -> _Lookback:
    """Read through a placeholder policy, so that the series are those that `doctor` and `run` will find."""
    components = {
        role: {"scaleTargetRef": worker.observed.target.ref, "maxReplicas": 1, "selector": worker.selector}
        for role, worker in group.items()
    }
    spec = {"objective": dict.fromkeys(_USUAL_S, "1s"), "components": components}
    policy = parse_policy({**_HEADER, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
    subject = subject_of(policy, {role: worker.observed for role, worker in group.items()})
    ((_, observation),) = telemetry.sample([subject], telemetry.querier(now_s))
    present, past, earlier = observation.readings, [], []
    with suppress(PrometheusError):  # a store that refuses range queries still gives the present window
        past = past_snapshots(telemetry.client, subject, now_s - _LOOKBACK_S, now_s - present.window_s, _STEP_S)
        if not (review or all(worker.adopted for worker in group.values())):  # for the maximum
            earlier = past_snapshots(telemetry.client, subject, now_s - _WEEK_S, now_s - _LOOKBACK_S, _WEEK_STEP_S)
    since_s = 0.0 if review else max(subject.template_since_s.values())  # before it, the pod template was another
    windows = [*(one.readings for one in past if one.time_s - one.readings.window_s >= since_s), present]
    pooled = {name: _pooled(name, windows) for name in _USUAL_S}
    workloads = (item for snapshot in (*earlier, *past) for item in snapshot.workloads.items())
    fleets = grouped((key.role, one.ready) for key, one in workloads if isinstance(one, Workload))
    return _Lookback(
        latencies={name: one for name, one in pooled.items() if isinstance(one, Histogram) and one.mean > 0},
        period="since the last rollout" if since_s > now_s - _LOOKBACK_S else f"in {_LOOKBACK}",
        peak_replicas={role: max(fleets.get(role, [0])) for role in group},
    )


def _pooled(latency: str, readings: Sequence[Readings]) -> Histogram | Missing | None:
    """Add up one latency's histograms, each weighted by the length of its window in seconds."""
    windows = ((getattr(one.traffic, f"{latency}_s"), one.window_s) for one in readings)
    measured = [(one, window_s) for one, window_s in windows if isinstance(one, Histogram) and any(one.rates)]
    return added([replace(one, rates=tuple(rate * window_s for rate in one.rates)) for one, window_s in measured])


def _lines(name: str, namespace: str, group: dict[Role, Worker], history: _Lookback) -> Iterator[str]:
    model = next((worker.model for worker in reversed(group.values()) if worker.model), None)
    yield f"# Drafted by sla-planner init{f' for the model {model}' if model else ''}."
    yield "# Set the objective that your users need, then check it with sla-planner doctor."
    yield from (f"{key}: {value}" for key, value in _HEADER.items())
    yield f"metadata: {_flow({'name': name, 'namespace': namespace})}"
    yield "spec:"
    yield "  mode: DryRun  # reports what it would do; change it to Scale when you trust it"
    yield "  objective:"
    yield from (f"    {line}" for line in _objective(history.latencies, history.period))
    yield "  components:"
    for role, worker in group.items():
        yield f"    {role}:  # {worker.evidence}"
        yield from (f"      {line}" for line in _component(worker, history.peak_replicas[role]))
    entries = [entry for role, worker in group.items() if worker.adopted for entry in _schedules(role, worker.adopted)]
    if any(entry.startswith("-") for entry in entries):
        yield "  schedules:"
    yield from (f"    {'# No room for: ' * (at >= MOST_SCHEDULES)}{entry}" for at, entry in enumerate(entries))


def _objective(measured: Mapping[str, Histogram], period: str) -> Iterator[str]:
    """Limit only what is measured: one-token answers have no ITL, and some engines give only a request's duration."""
    streamed = [name for name in ("ttft", "itl") if name in measured or not measured]
    for name in streamed or ["e2e"]:
        yield f"{name}: {_suggestion(measured.get(name), _USUAL_S[name], period)}"
    if streamed and "e2e" in measured:
        yield f"# e2e: {format_duration(_limit_s(measured['e2e'], _USUAL_S['e2e']))}  # for callers that do not stream"
    yield "attainment: 95%  # of requests must meet every limit"


def _component(worker: Worker, peak_replicas: int) -> Iterator[str]:
    workload, adopted = worker.observed.workload, worker.adopted
    yield f"scaleTargetRef: {_flow(worker.observed.target.ref.model_dump(exclude_none=True))}"
    now = f"it has {workload.desired} now" + f", and has had {peak_replicas}" * (peak_replicas > workload.desired)
    if adopted:
        sleeps = "; for its 0, see scaleToZero" * (adopted.minimum == 0)
        yield f"minReplicas: {_within(adopted.minimum, adopted.maximum)}  # from {adopted.source}{sleeps}"
        yield f"maxReplicas: {_within(adopted.maximum)}  # from {adopted.source}; {now}"
    else:
        yield "minReplicas: 1"
        yield f"maxReplicas: {_within(max(2 * workload.desired, 2 * peak_replicas, _LOWEST_MAX_REPLICAS))}  # {now}"
    if workload.startup_s:
        yield f"# startupTime: {workload.startup_s:.0f}s  # as its pods show; left out, it goes on being measured"
    elif adopted and adopted.startup_s:
        yield f"startupTime: {adopted.startup_s}s  # what {adopted.source} waits; remove it to have it measured"
    if not workload.gpus_per_replica:
        yield "# gpusPerReplica: 1  # the pod template shows no GPU count, and a GPU budget needs one"
    if worker.selector:
        yield f"selector: {_flow(worker.selector)}  # its series have no pod label"
    if not worker.engine:
        yield "# Prometheus has no series with these pods' namespace and pod labels. Scrape them, or add a selector."
    if workload.blocked:
        yield f"# Before mode: Scale: {workload.blocked.detail}. {workload.blocked.reason.advice}"


def _within(replicas: int, most: int = MOST_REPLICAS) -> int:
    return max(min(replicas, most, MOST_REPLICAS), 1)


def _schedules(role: Role, adopted: Adopted) -> Iterator[str]:
    for cron in adopted.crons:
        start, end, zone, replicas = (str(cron.get(key)) for key in ("start", "end", "timezone", "desiredReplicas"))
        source = f"the cron trigger {quoted(start)} to {quoted(end)} of {adopted.source}"
        try:
            rest = {"timeZone": zone, "minReplicas": {str(role): _within(int(replicas), adopted.maximum)}}
            entries = [window | rest for window in weekly_windows(start, end)]
            for entry in entries:
                Schedule.model_validate(entry)
        except ValueError:
            entries = []
        if adopted.has_formula or not entries:
            why = "a formula decides what it asks for" if entries else "it is not a weekly time, zone and count"
            yield f"# Left out: {source}, since {why}."
        else:
            yield from (f"- {_flow(entry)}  # from {source}" for entry in entries)


def _suggestion(latency: Histogram | None, usual_s: float, period: str) -> str:
    if latency is None:
        return f"{format_duration(usual_s)}  # a usual value; no request was seen {period}"
    limit_s = _limit_s(latency, usual_s)
    share = percent(1 - miss_share(latency, limit_s).estimate)
    return f"{format_duration(limit_s)}  # {period}: mean {duration(latency.mean)}, about {share} within this"


def _limit_s(latency: Histogram, usual_s: float) -> float:
    """The lowest round limit, from the usual one up, that recent traffic met with room. A near bucket edge wins."""
    roomy = (limit_s for limit_s in _ROUND_LIMITS_S if limit_s >= max(usual_s, _HEADROOM * latency.mean))
    met = (limit_s for limit_s in roomy if miss_share(latency, limit_s).estimate <= _SUGGESTED_MISSES)
    limit_s = next(met, _ROUND_LIMITS_S[-1])
    edges = () if latency.per_token else latency.edges
    return min((edge for edge in edges if limit_s <= edge <= _NEAR_EDGE * limit_s), default=limit_s)


def _flow(fields: Mapping[str, object]) -> str:
    return yaml.safe_dump(fields, default_flow_style=True, sort_keys=False, width=math.inf).strip()
