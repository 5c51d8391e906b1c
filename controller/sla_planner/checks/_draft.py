"""Commented policies in dry-run mode for what runs in a namespace, with today's latencies as a guide."""

import math
import re
import time
from collections.abc import Iterator
from os.path import commonprefix
from pathlib import Path

import yaml

from sla_planner.checks._models import Worker, find_workers, group_by_model
from sla_planner.errors import PlannerError
from sla_planner.kube import Observed, connect, subject_of
from sla_planner.planning import Histogram, Missing, Traffic, miss_share
from sla_planner.policy import Role, format_duration, parse_policy
from sla_planner.records import duration, printable
from sla_planner.telemetry import Connection, Telemetry

_USUAL_TTFT_S, _USUAL_ITL_S = 1.0, 0.05  # for interactive chat; a tighter objective is the user's choice to pay for
_HEADROOM = 1.5  # over today's mean: an objective closer than this leaves no room to batch or queue
_SUGGESTED_MISSES = 0.02  # of the 5% allowed, for each of the two latencies
_ROUND_LIMITS_S = tuple(float(f"{digits}e{power}") for power in range(-2, 4) for digits in (1, 1.5, 2, 3, 5, 7.5))
_NEAR_EDGE = 2.5  # as a ratio, the widest step between the engines' default bucket edges
_LEAST_MAXIMUM = 8  # replicas; a dry run should be free to show growth
_HEADER = {"apiVersion": "sla-planner.dev/v1alpha1", "kind": "SLAPolicy"}


def draft_policies(namespace: str | None, kubeconfig: Path | None, prometheus: Connection) -> str:
    """YAML with one policy for each served model. By default, the namespace is that of the kubeconfig's context."""
    telemetry, now_s = Telemetry(prometheus), time.time()
    with connect(kubeconfig) as cluster:
        namespace = namespace or cluster.namespace
        cluster.version()  # fails at once where the survey would wait
        workloads = cluster.survey(namespace)
    groups, unpaired = group_by_model(list(find_workers(workloads, telemetry.discover(namespace, now_s))))
    if not groups:
        raise PlannerError(_nothing_found(namespace, workloads, unpaired))
    documents, names = [], set[str]()
    for group in groups:
        name = _unique_name(group, names)
        traffic = _read_traffic(telemetry, name, namespace, group, now_s)
        documents.append("\n".join(map(printable, _lines(name, namespace, group, traffic))))
    left_out = [f"# Left out: {each.name} does prefill, but has no decode workload." for each in unpaired]
    return "\n".join([*left_out, "\n---\n".join(documents)])


def _nothing_found(namespace: str, workloads: list[Observed], unpaired: list[Worker]) -> str:
    if not workloads:
        return f"namespace {namespace} has no workload; name the one that serves the model with --namespace"
    if unpaired:
        return f"{unpaired[0].name} does prefill, but {namespace} has no decode workload for it; deploy that first"
    names = ", ".join(sorted({each.target.ref.name for each in workloads}))
    return (
        f"no workload in {namespace} runs a known engine (there are {names}). Check --namespace, and that Prometheus "
        "scrapes the engine's pods and gives them namespace and pod labels"
    )


def _unique_name(group: dict[Role, Worker], taken: set[str]) -> str:
    """`llama` for `llama-prefill` and `llama-decode`."""
    names = [worker.observed.target.ref.name for worker in group.values()]
    shared = "-".join(commonprefix([name.split("-") for name in names]))  # noqa: RUF071
    stem = shared or re.sub("-?(prefill|decode)-?", "", names[-1]).strip(".") or "model"
    name = next(each for each in (stem, *(f"{stem}-{n}" for n in range(2, len(taken) + 3))) if each not in taken)
    taken.add(name)
    return name


def _read_traffic(telemetry: Telemetry, name: str, namespace: str, group: dict[Role, Worker], now_s: float) -> Traffic:
    """Read as `doctor` will, through a policy with any objective."""
    components = {
        role: {"scaleTargetRef": worker.observed.target.ref, "maxReplicas": 1, "selector": worker.selector}
        for role, worker in group.items()
    }
    spec = {"objective": {"ttft": "1s", "itl": "1s"}, "components": components}
    policy = parse_policy({**_HEADER, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
    subject = subject_of(policy, {role: worker.observed for role, worker in group.items()})
    return telemetry.inspect(subject, now_s).readings.traffic


def _lines(name: str, namespace: str, group: dict[Role, Worker], traffic: Traffic) -> Iterator[str]:
    model = next((worker.model for worker in reversed(group.values()) if worker.model), None)
    yield f"# Drafted by sla-planner init{f' for the model {model}' if model else ''}."
    yield "# Set the objective that your users need, then check it with sla-planner doctor."
    yield from (f"{key}: {value}" for key, value in _HEADER.items())
    yield f"metadata: {_flow({'name': name, 'namespace': namespace})}"
    yield "spec:"
    yield "  mode: DryRun  # reports what it would do; change it to Scale when you trust it"
    yield "  objective:"
    yield f"    ttft: {_suggestion(traffic.ttft_s, _USUAL_TTFT_S)}"
    yield f"    itl: {_suggestion(traffic.itl_s, _USUAL_ITL_S)}"
    yield "    attainment: 95%  # of requests must meet both"
    yield "  components:"
    for role, worker in group.items():
        yield f"    {role}:  # {worker.evidence}"
        yield from (f"      {line}" for line in _component(worker))


def _component(worker: Worker) -> Iterator[str]:
    workload = worker.observed.workload
    yield f"scaleTargetRef: {_flow(worker.observed.target.ref.model_dump(exclude_none=True))}"
    yield "minReplicas: 1"
    yield f"maxReplicas: {min(max(2 * workload.desired, _LEAST_MAXIMUM), 1000)}  # it has {workload.desired} now"
    if not workload.gpus_per_replica:
        yield "# gpusPerReplica: 1  # the pod template shows no GPU count, and a GPU budget needs one"
    if worker.selector:
        yield f"selector: {_flow(worker.selector)}  # its series have no pod label"
    if not worker.engine:
        yield "# Prometheus has no series with these pods' namespace and pod labels. Scrape them, or add a selector."
    if workload.blocked:
        yield f"# Before mode: Scale: {workload.blocked.detail}. {workload.blocked.reason.advice}"


def _suggestion(seen: Histogram | Missing, usual_s: float) -> str:
    """The usual limit, or the next round one that today's traffic meets with room; or a bucket edge near that."""
    if isinstance(seen, Missing) or seen.mean <= 0:
        return f"{format_duration(usual_s)}  # a usual value; no request was seen to go by"
    roomy = (limit_s for limit_s in _ROUND_LIMITS_S if limit_s >= max(usual_s, _HEADROOM * seen.mean))
    met_now = (limit_s for limit_s in roomy if miss_share(seen, limit_s).estimate <= _SUGGESTED_MISSES)
    limit_s = next(met_now, _ROUND_LIMITS_S[-1])
    edge_s = math.inf if seen.per_token else min((edge for edge in seen.edges if edge >= limit_s), default=math.inf)
    limit_s = edge_s if edge_s <= _NEAR_EDGE * limit_s else limit_s
    met = 1 - miss_share(seen, limit_s).estimate
    return f"{format_duration(limit_s)}  # now: mean {duration(seen.mean)}, and about {met:.0%} of requests within this"


def _flow(fields: dict[str, str]) -> str:
    return yaml.safe_dump(fields, default_flow_style=True, sort_keys=False, width=math.inf).strip()
