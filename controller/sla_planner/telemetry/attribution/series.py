"""The series that show which engine runs where, and an index to find them by pod or by label."""

import functools
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from sla_planner.planning import Workload
from sla_planner.policy import Policy, Role, ScaleTargetRef, WorkloadId
from sla_planner.telemetry.engines import Engine
from sla_planner.telemetry.readings.scrapes import RateWindow
from sla_planner.telemetry.readings.source import Place

# A family is the pods of one ReplicaSet or StatefulSet: their name without its last part. PromQL uses this too.
FAMILY_PATTERN = "(.+?)(?:-[^-]+)?(?:-rank-[0-9]+)?"
_FAMILY = re.compile(FAMILY_PATTERN, re.DOTALL)
_RANK_SUFFIX = re.compile(r"-rank-\d+$")

# Other scrape configurations' names for `namespace`. They decide only who may read a series that lacks that label.
_NAMESPACE_LABELS = ("namespace", "kubernetes_namespace", "k8s_namespace_name", "k8s_namespace", "namespace_name")
MODEL_LABELS = ("target_model_name", "model_name", "model")
# These values differ between versions and can be misconfigured, so they are used only for suggestions.
_ROLE_HINTS = {
    ("engine_type", "prefill"): Role.PREFILL,
    ("engine_type", "decode"): Role.DECODE,
    ("dynamo_component", "prefill"): Role.PREFILL,
    ("dynamo_component", "tensorrt_llm_next"): Role.PREFILL,
    ("dynamo_component", "decode"): Role.DECODE,
}
_GENERATED_PREFIX_CHARS = 58  # Kubernetes cuts a generated name here, then adds five random characters
# A pod template's hash has no vowels, or at least a digit; a word such as "prefill" belongs to another workload.
_HASH = r"(?:[b-df-hj-np-tv-xz]{5,10}|(?=[a-z]*\d)[a-z0-9]{5,10})"
_REVISION = r"[0-9a-f]{8}"  # Dynamo and DisaggregatedSet add it to a name for each version of the pods
_SHORTEST_CUT_CHARS = 8  # a shorter start of a name could be any graph's
_RANDOM = r"[a-z0-9]{5}"


class ScrapeTarget:
    """A scrape target, as its `up` series shows it, with that series' values by time."""

    failed_ago_s = 0.0  # the age of an `up` of 0; without staleness markers, a removed target's last one lingers

    def __init__(self, labels: dict[str, str], values: Mapping[float, float]) -> None:
        self.labels = labels
        self.values = values
        self.namespace = labels.get("namespace", "")
        self.instance = labels.get("instance", "")
        labelled_pod = labels.get("pod", "")
        self.pod = _RANK_SUFFIX.sub("", labelled_pod)  # llm-d's gateway calls the first engine of pod `p` `p-rank-0`
        self.target: Place = (self.namespace, labelled_pod or self.instance)
        family = _FAMILY.fullmatch(labelled_pod)
        self.family: Place = (self.namespace, family[1] if family else "")

    @cached_property
    def folded(self) -> dict[str, str]:
        return _folded(self.labels)

    @property
    def home(self) -> str:
        """The namespace that it belongs to. One that belongs to none may be read by every policy."""
        return next(filter(None, map(self.labels.get, _NAMESPACE_LABELS)), "")

    @property
    def presence(self) -> str:
        """The metric that shows it."""
        return "up"

    @property
    def name(self) -> str:
        return self.pod or self.target[1] or self.labels.get("job", "the target")

    @property
    def port(self) -> str:
        return port if (port := self.instance.rpartition(":")[2]).isdecimal() else ""


class EngineTarget(ScrapeTarget):
    """An engine on a target, as a presence metric shows it. Its values are the age of its newest sample, in seconds."""

    adapters: frozenset[str] = frozenset()  # the LoRA adapters that it has lately served
    native = False  # whether its histograms are stored as native ones
    started_s: float | None = None  # when its process started; read only for pods with several targets
    failed_at_s: frozenset[float] = frozenset()  # the times at which its last scrape had failed
    sampled_at_s = -math.inf  # the time of its last sample before those of `values`, if that is remembered

    def __init__(self, labels: dict[str, str], values: Mapping[float, float], engine: Engine, metric: int) -> None:
        super().__init__(labels, values)
        self.engine = engine
        self.metric = metric  # counts through the engine's prefixes, and within each through its presence metrics
        self.model = model_of(labels)
        # A frontend's series are split by model, a worker's not.
        self.routed = self.model.casefold() if engine.frontend else ""

    @property
    def prefix(self) -> str:
        return self.engine.prefixes[self.metric // len(self.engine.presence)]

    @property
    def presence(self) -> str:
        return self.prefix + self.engine.presence[self.metric % len(self.engine.presence)]

    @property
    def served(self) -> frozenset[str]:
        """The names under which requests reach it: its model's and its adapters'."""
        return self.adapters | {self.model} if self.model else frozenset()

    @property
    def rank(self) -> tuple[str | None, ...]:
        return tuple(map(self.labels.get, self.engine.rank_labels))

    @property
    def role_hint(self) -> tuple[Role, str] | None:
        """The role that a label suggests, and the evidence in words."""
        for (label, value), role in _ROLE_HINTS.items():
            if self.labels.get(label) == value:
                return role, f'its series have {label}="{value}"'
        return None

    def last_sample_s(self, time_s: float) -> float:
        return max((at_s - age_s for at_s, age_s in self.values.items() if at_s <= time_s), default=self.sampled_at_s)

    def is_fresh(self, time_s: float, window: RateWindow) -> bool:
        """After one failed scrape the two samples before it are still read."""
        if self.values.get(time_s, math.inf) <= window.oldest_fresh_s:
            return True
        bridged = window.last_two and time_s in self.failed_at_s
        return bridged and time_s - self.last_sample_s(time_s) <= window.oldest_fresh_s + window.scrape_s


_S = TypeVar("_S", bound=ScrapeTarget)


class Index(Generic[_S]):
    def __init__(self, series: Iterable[_S]) -> None:
        self.all = list(series)
        self._by_label: dict[str, dict[str, list[_S]]] = {}
        self._views: dict[frozenset[str], Index[_S]] = {}

    @cached_property
    def by_pod(self) -> dict[Place, list[_S]]:
        return grouped(((one.namespace, one.pod), one) for one in self.all if one.pod)

    @cached_property
    def by_target(self) -> dict[Place, list[_S]]:
        return grouped((one.target, one) for one in self.all)

    @cached_property
    def by_family(self) -> dict[Place, list[_S]]:
        return grouped((one.family, one) for one in self.all)

    @cached_property
    def _by_home(self) -> dict[str, list[_S]]:
        return grouped((one.home, one) for one in self.all)

    def within(self, namespaces: frozenset[str]) -> "Index[_S]":
        if namespaces not in self._views:
            homes = sorted({"", *namespaces})
            self._views[namespaces] = Index(one for home in homes for one in self._by_home.get(home, ()))
        return self._views[namespaces]

    def matching(self, selector: Mapping[str, str]) -> list[_S]:
        wanted = _folded(selector).items()
        fewest = min((self._with(label, value) for label, value in wanted), key=len, default=self.all)
        return [one for one in fewest if all(one.folded.get(label, "") == value for label, value in wanted)]

    def _with(self, label: str, value: str) -> list[_S]:
        if label not in self._by_label:
            self._by_label[label] = grouped((one.folded.get(label, ""), one) for one in self.all)
        return self._by_label[label].get(value, [])


_K = TypeVar("_K")
_V = TypeVar("_V")


def grouped(pairs: Iterable[tuple[_K, _V]]) -> dict[_K, list[_V]]:
    groups: dict[_K, list[_V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def model_of(labels: Mapping[str, str]) -> str:
    return next((labels[label] for label in MODEL_LABELS if label in labels), "")


def models_of(series: Iterable[EngineTarget]) -> list[str]:
    """The models of those that have samples, each in one spelling."""
    return sorted({one.model.casefold(): one.model for one in series if one.values}.values())


def at(index: Mapping[Place, list[_V]], places: Iterable[Place]) -> list[_V]:
    return [one for place in places for one in index.get(place, ())]


def agrees(labels: Mapping[str, str], selector: Mapping[str, str]) -> bool:
    """Whether no label contradicts the selector. One that is absent does not: a pod's metrics differ in labels."""
    held = _folded(labels) if selector else {}
    return all(held.get(label, value) == value for label, value in _folded(selector).items())


def _folded(labels: Mapping[str, str]) -> dict[str, str]:
    """Labels are compared without regard to case, since Azure's store returns them in any."""
    return {label.casefold(): value.casefold() for label, value in labels.items()}


@dataclass(frozen=True, slots=True)
class Pods:
    """One workload's pods, by name."""

    ready: frozenset[str]  # those that must be exposing metrics
    unready: frozenset[str] = frozenset()  # all the others: starting, terminating, or led by another
    leaders: Mapping[str, str] = field(default_factory=dict, hash=False)  # by pod, where a replica has several


@dataclass(frozen=True, slots=True)
class Subject:
    """A policy, and what Kubernetes shows of its workloads now. A workload is left out where that is not known."""

    policy: Policy
    pods: Mapping[WorkloadId, Pods] = field(default_factory=dict)
    namespaces: frozenset[str] | None = None  # those whose series it may read; None for all
    workloads: Mapping[WorkloadId, Workload] = field(default_factory=dict)
    template_since_s: Mapping[WorkloadId, float] = field(default_factory=dict)  # when its last rollout ended

    @property
    def places(self) -> list[tuple[str, str]]:
        """The namespace and name of each of its pods."""
        namespace = self.policy.metadata.namespace
        return [(namespace, pod) for pods in self.pods.values() for pod in pods.ready | pods.unready]


def workload_name(target: ScaleTargetRef) -> str:
    return f"{target.name}-{target.component.lower()}" if target.component else target.name


def leaders_of(pods: Collection[str], target: ScaleTargetRef) -> dict[str, str]:
    """The leader of each pod that has one: `<group>` leads `<group>-1`, and Grove's `-ldr-` pod its `-wkr-` pods."""
    if target.kind in ("Deployment", "StatefulSet"):
        return {}
    is_own = pod_matcher(pod_pattern(target))
    groups = {pod: match[1] for pod in pods if (match := re.fullmatch(r"(.+-\d+)-\d+", pod)) and is_own(match[1])}
    cliques = [match for pod in pods if (match := re.fullmatch(rf"(.+)-(ldr|wkr)-{_RANDOM}", pod))]
    heads = {match[1]: match[0] for match in cliques if match[2] == "ldr"}
    return groups | {match[0]: heads[match[1]] for match in cliques if match[2] == "wkr" and match[1] in heads}


@functools.lru_cache(maxsize=8192)  # the cache in `re` is smaller than a large fleet
def pod_matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern).fullmatch


def pod_pattern(target: ScaleTargetRef) -> str:
    """The names that Kubernetes gives to this workload's pods, and not to those of `<name>-prefill`."""
    name = workload_name(target)
    ordinal = rf"{re.escape(name)}-\d+"
    if target.kind in ("StatefulSet", "LeaderWorkerSet"):
        return ordinal if target.kind == "StatefulSet" else rf"{ordinal}(?:-\d+)?"
    if target.kind == "DisaggregatedSet":  # <set>[-<slice>]-<revision>-<role>-<group>[-<worker>]
        role = re.escape((target.component or "").lower())
        return rf"{re.escape(target.name)}(?:-\d+)?-{_REVISION}-{role}-\d+(?:-\d+)?"
    generated = rf"{re.escape(name)}-{_HASH}-{_RANDOM}"
    if (room := _GENERATED_PREFIX_CHARS - len(name) - 1) <= 10:
        generated += rf"|{re.escape(f'{name}-'[:_GENERATED_PREFIX_CHARS])}[a-z0-9]{{{max(room, 0) + 5}}}"
    if target.kind.startswith("DynamoGraphDeployment"):
        return f"{generated}|{_dynamo_pattern(target)}"
    return generated if target.kind == "Deployment" else f"{generated}|{ordinal}"


def _dynamo_pattern(target: ScaleTargetRef) -> str:
    """A component runs as a Deployment, as a LeaderWorkerSet, or as Grove's cliques: `<graph>-0-<component>-x2k4p`."""
    name = workload_name(target)
    patterns = [rf"{re.escape(name)}(?:-{_REVISION})?-(?:{_HASH}-{_RANDOM}|\d+(?:-\d+){{0,2}})"]
    if 0 < (room := _GENERATED_PREFIX_CHARS - len(name) - 1) < 20:  # the two hashes are cut short
        patterns.append(rf"{re.escape(name)}-[0-9a-f]{{{min(room, 8)}}}[-a-z0-9]{{{max(room - 8, 0)}}}{_RANDOM}")
    # A scaling adapter's name does not say where the graph's name ends.
    ends = [len(target.name)] if target.component else [at for at, char in enumerate(name) if char == "-"]
    for at in ends:
        graph, component = name[:at], re.escape(name[at + 1 :])
        # For Grove, a long name is cut and given a hash.
        cuts = "|".join(re.escape(graph[:n].rstrip("-")) for n in range(_SHORTEST_CUT_CHARS, len(graph)))
        start = f"(?:{re.escape(graph)}|(?:{cuts})-[0-9a-f]{{4}})" if cuts else re.escape(graph)
        patterns.append(rf"{start}-\d+-{component}(?:-\d+-{component}-(?:ldr|wkr))?-{_RANDOM}")
    return "|".join(patterns)
