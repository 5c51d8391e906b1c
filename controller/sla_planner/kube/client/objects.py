"""How objects are named and selected: kinds and their paths, references, and label selectors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import quote

from sla_planner.errors import InputError
from sla_planner.kube.client.api import Api, Json, KubeError
from sla_planner.planning import Reason
from sla_planner.policy import ScaleTargetRef

_KEY = r"(?P<key>[A-Za-z0-9][\w./-]*)"
_EXISTS = re.compile(rf"(?P<operator>!?)\s*{_KEY}")
_EQUALS = re.compile(rf"{_KEY}\s*(?P<operator>==?|!=)\s*(?P<values>[\w.-]*)")
_IN = re.compile(rf"{_KEY}\s+(?P<operator>in|notin)\s*\((?P<values>[\w.,\s-]*)\)")
_NEGATIONS = {"!", "!=", "notin", "NotIn", "DoesNotExist"}


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    api_version: str
    plural: str = ""  # empty until `locate` has asked the server
    older_version: str = ""  # used on a cluster that does not serve `api_version`
    field_selector: str = ""  # a watch keeps only the objects that match it

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def root(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{quote(self.api_version)}"

    def path(self, namespace: str | None, name: str | None = None) -> str:
        """The collection in one namespace or in all, or one object in it."""
        parts = [*(["namespaces", namespace] if namespace else []), self.plural, *([name] if name else [])]
        return "/".join([self.root, *(quote(part, safe="") for part in parts)])


@dataclass(frozen=True, slots=True)
class ObjectRef:
    """Identifies one object, for a patch or an Event."""

    kind: Kind
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, kind: Kind, item: Json) -> "ObjectRef":
        return cls(kind, item["metadata"]["namespace"], item["metadata"]["name"], item["metadata"]["uid"])

    @property
    def path(self) -> str:
        return self.kind.path(self.namespace, self.name)


POLICY = Kind("SLAPolicy", "sla-planner.dev/v1alpha1", "slapolicies")
POD = Kind("Pod", "v1", "pods")
FAILED_CREATE = Kind("Event", "v1", "events", field_selector="reason=FailedCreate")
DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments")
STATEFUL_SET = Kind("StatefulSet", "apps/v1", "statefulsets")
LEADER_WORKER_SET = Kind("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", "leaderworkersets")
DISAGGREGATED_SET = Kind("DisaggregatedSet", "disaggregatedset.x-k8s.io/v1", "disaggregatedsets")
ROLE_SCALER = Kind("DisaggregatedSetRoleScaler", "disaggregatedset.x-k8s.io/v1", "disaggregatedsetrolescalers")
GRAPH = Kind("DynamoGraphDeployment", "nvidia.com/v1beta1", "dynamographdeployments", "nvidia.com/v1alpha1")
GRAPH_ADAPTER = Kind(
    "DynamoGraphDeploymentScalingAdapter",
    "nvidia.com/v1beta1",
    "dynamographdeploymentscalingadapters",
    "nvidia.com/v1alpha1",
)
# A composite kind holds several components and has no /scale. Its adapter kind provides /scale for one component.
ADAPTERS = {GRAPH: GRAPH_ADAPTER, DISAGGREGATED_SET: ROLE_SCALER}
SCALABLE = {kind.name: kind for kind in (DEPLOYMENT, STATEFUL_SET, LEADER_WORKER_SET, *ADAPTERS, *ADAPTERS.values())}

HPA = Kind("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers")
SCALED_OBJECT = Kind("ScaledObject", "keda.sh/v1alpha1", "scaledobjects")
OTHER_AUTOSCALERS = (HPA, SCALED_OBJECT, Kind("PodAutoscaler", "autoscaling.aibrix.ai/v1alpha1", "podautoscalers"))
AUTOSCALERS = (*OTHER_AUTOSCALERS, POLICY)


def kind_of(ref: ScaleTargetRef) -> Kind:
    known = SCALABLE.get(ref.kind)
    if known and (ref.api_version or known.api_version).rpartition("/")[0] == known.group:
        return known
    if ref.api_version is None:
        detail = f"kind {ref.kind!r} needs an apiVersion, as it is none of {', '.join(SCALABLE)}"
        raise KubeError(Reason.TARGET_NOT_FOUND, detail)
    return Kind(ref.kind, ref.api_version)


def kinds_needed(kind: Kind) -> tuple[Kind, ...]:
    """What must be watched in order to scale this kind."""
    events = () if kind == DEPLOYMENT else (FAILED_CREATE,)
    return POD, *AUTOSCALERS, *events, *next((pair for pair in ADAPTERS.items() if kind in pair), (kind,))


def adapter_name(composite: str, component: str) -> str:
    return f"{composite}-{component.lower()}"


def locate(api: Api, kind: Kind) -> Kind:
    """The kind with the version and plural that this server serves. A kind given without a plural must have /scale."""
    if kind.plural and not kind.older_version:
        return kind
    for version in filter(None, (kind.api_version, kind.older_version)):
        candidate = replace(kind, api_version=version, older_version="")
        served = _served(api, candidate)
        plural = next((name for name, owner in served.items() if owner == kind.name and "/" not in name), None)
        if plural and (kind.plural or f"{plural}/scale" in served):
            return replace(candidate, plural=plural)
        if plural:
            raise KubeError(Reason.TARGET_NOT_FOUND, f"a {kind.name} has no scale subresource", 404)
    raise not_served(kind)


def not_served(kind: Kind) -> KubeError:
    return KubeError(Reason.TARGET_NOT_FOUND, f"the cluster has no kind {kind.name} in {kind.api_version}", 404)


def _served(api: Api, kind: Kind) -> dict[str, str]:
    """The kind of each resource and subresource in the kind's API version."""
    try:
        return {resource["name"]: resource["kind"] for resource in api.get(kind.root)["resources"]}
    except KubeError as error:
        if error.status != 404:
            raise
        return {}


@dataclass(frozen=True, slots=True)
class _Requirement:
    key: str
    values: frozenset[str] | None  # None for any value
    negated: bool = False

    def is_met(self, labels: Mapping[str, str]) -> bool:
        return (self.key in labels and (self.values is None or labels[self.key] in self.values)) != self.negated


@dataclass(frozen=True, slots=True)
class Selector:
    """With no requirements, it matches everything."""

    requirements: tuple[_Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """From kubectl's form, such as `team=a,tier in (gold,silver),!canary`."""
        terms = re.split(r",(?![^(]*\))", text) if text.strip() else []  # commas outside parentheses
        return cls(tuple(_parse_term(term.strip()) for term in terms))

    @classmethod
    def from_resource(cls, selector: Json) -> Self:
        """From `matchLabels` and `matchExpressions`."""
        exact = [_Requirement(key, frozenset([value])) for key, value in selector.get("matchLabels", {}).items()]
        expressions = [
            _Requirement(term["key"], frozenset(term.get("values", ())) or None, term["operator"] in _NEGATIONS)
            for term in selector.get("matchExpressions", ())
        ]
        return cls((*exact, *expressions))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.is_met(labels) for requirement in self.requirements)

    def required_labels(self) -> list[tuple[str, str]]:
        """Labels that every match carries, for looking matches up in an index."""
        return [
            (requirement.key, min(requirement.values))
            for requirement in self.requirements
            if requirement.values and len(requirement.values) == 1 and not requirement.negated
        ]


def _parse_term(term: str) -> _Requirement:
    match = _EXISTS.fullmatch(term) or _EQUALS.fullmatch(term) or _IN.fullmatch(term)
    if match is None:
        raise InputError(f"{term!r} is not a label selector. Write it as for kubectl: team=a,tier in (gold,silver).")
    listed = match.groupdict().get("values")
    values = None if listed is None else frozenset(value.strip() for value in listed.split(","))
    return _Requirement(match["key"], values, match["operator"] in _NEGATIONS)
