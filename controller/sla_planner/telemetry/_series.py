"""The series that show which engine runs where, and an index to find them by pod or by label."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Generic, TypeAlias, TypeVar

from sla_planner.policy import Role
from sla_planner.telemetry._engines import MODEL_LABELS, ROLE_HINTS, Engine

# A pod's name without its last part is shared by the pods of one ReplicaSet or StatefulSet. PromQL uses this too.
FAMILY_PATTERN = "(.+?)(?:-[^-]+)?(?:-rank-[0-9]+)?"
_FAMILY = re.compile(FAMILY_PATTERN, re.DOTALL)
_RANK_SUFFIX = re.compile(r"-rank-\d+$")

Place: TypeAlias = tuple[str, str]  # a namespace and a name in it; either may be empty


class Series:
    """An `up` series, with its values by time. The subclass stands for an engine's own series."""

    def __init__(self, labels: dict[str, str], values: Mapping[float, float]) -> None:
        self.labels = labels
        self.values = values
        self.namespace = labels.get("namespace", "")
        labelled_pod = labels.get("pod", "")
        self.pod = without_rank(labelled_pod)
        self.target: Place = (self.namespace, labelled_pod or labels.get("instance", ""))
        family = _FAMILY.fullmatch(labelled_pod)
        self.family: Place = (self.namespace, family[1] if family else "")

    @property
    def presence(self) -> str:
        """Its metric."""
        return "up"

    @property
    def name(self) -> str:
        return self.pod or self.target[1] or self.labels.get("job", "the target")


class EngineSeries(Series):
    """One of an engine's presence metrics. Its values are the age of its newest sample, in seconds."""

    def __init__(self, labels: dict[str, str], values: Mapping[float, float], engine: Engine, metric: int) -> None:
        super().__init__(labels, values)
        self.engine = engine
        self.metric = metric  # counts through the engine's prefixes, and within each through its presence metrics
        self.model = model_of(labels)
        self.tenant = self.model if engine.frontend else ""  # a frontend's series are split by model, a worker's not

    @property
    def prefix(self) -> str:
        return self.engine.prefixes[self.metric // len(self.engine.presence)]

    @property
    def presence(self) -> str:
        return self.prefix + self.engine.presence[self.metric % len(self.engine.presence)]

    @property
    def role_hint(self) -> tuple[Role, str] | None:
        """The role that a label suggests, and that label."""
        for (label, value), role in ROLE_HINTS.items():
            if self.labels.get(label) == value:
                return role, f'{label}="{value}"'
        return None


_S = TypeVar("_S", bound=Series)


class Index(Generic[_S]):
    def __init__(self, series: Iterable[_S]) -> None:
        self.all = list(series)
        self._by_label: dict[str, dict[str, list[_S]]] = {}

    @cached_property
    def by_pod(self) -> dict[Place, list[_S]]:
        return grouped(((one.namespace, one.pod), one) for one in self.all if one.pod)

    @cached_property
    def by_target(self) -> dict[Place, list[_S]]:
        return grouped((one.target, one) for one in self.all)

    @cached_property
    def by_family(self) -> dict[Place, list[_S]]:
        return grouped((one.family, one) for one in self.all)

    def matching(self, selector: Mapping[str, str]) -> list[_S]:
        fewest = min((self._with(label, value) for label, value in selector.items()), key=len, default=self.all)
        return [one for one in fewest if all(one.labels.get(label, "") == value for label, value in selector.items())]

    def _with(self, label: str, value: str) -> list[_S]:
        if label not in self._by_label:
            self._by_label[label] = grouped((one.labels.get(label, ""), one) for one in self.all)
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


def without_rank(pod: str) -> str:
    """llm-d's gateway calls the first engine of pod `p` by the name `p-rank-0`."""
    return _RANK_SUFFIX.sub("", pod)


def agrees(labels: Mapping[str, str], selector: Mapping[str, str]) -> bool:
    """Whether no label contradicts the selector. One that is absent does not: a pod's metrics differ in labels."""
    return all(labels.get(label, value) == value for label, value in selector.items())
