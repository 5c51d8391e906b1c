"""The kinds of object that the planner reads, and where the API server keeps each."""

from dataclasses import dataclass, replace
from urllib.parse import quote

from sla_planner.kube._api import Api, KubeError
from sla_planner.planning import Reason
from sla_planner.policy import ScaleTargetRef


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    api_version: str
    plural: str = ""  # empty until `locate` has asked the server
    older_version: str = ""  # used on a cluster that does not serve `api_version`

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


POD = Kind("Pod", "v1", "pods")
EVENT = Kind("Event", "v1", "events")
LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases")
ACCESS_REVIEW = Kind("SelfSubjectAccessReview", "authorization.k8s.io/v1", "selfsubjectaccessreviews")
POLICY = Kind("SLAPolicy", "sla-planner.dev/v1alpha1", "slapolicies")
HPA = Kind("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers")
SCALED_OBJECT = Kind("ScaledObject", "keda.sh/v1alpha1", "scaledobjects")

DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments")
STATEFUL_SET = Kind("StatefulSet", "apps/v1", "statefulsets")
LEADER_WORKER_SET = Kind("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", "leaderworkersets")
GRAPH = Kind("DynamoGraphDeployment", "nvidia.com/v1beta1", "dynamographdeployments", "nvidia.com/v1alpha1")
ADAPTER = Kind(
    "DynamoGraphDeploymentScalingAdapter",
    "nvidia.com/v1beta1",
    "dynamographdeploymentscalingadapters",
    "nvidia.com/v1alpha1",
)
_SCALABLE = {kind.name: kind for kind in (DEPLOYMENT, STATEFUL_SET, LEADER_WORKER_SET, GRAPH, ADAPTER)}


def kind_of(ref: ScaleTargetRef) -> Kind:
    known = _SCALABLE.get(ref.kind)
    if known and (ref.api_version or known.api_version).rpartition("/")[0] == known.group:
        return known
    if ref.api_version is None:
        raise KubeError(
            Reason.TARGET_NOT_FOUND, f"kind {ref.kind!r} needs an apiVersion, as it is none of {', '.join(_SCALABLE)}"
        )
    return Kind(ref.kind, ref.api_version)


def locate(api: Api, kind: Kind) -> Kind:
    """The kind as this server serves it now."""
    if kind.plural and not kind.older_version:
        return kind
    for version in filter(None, (kind.api_version, kind.older_version)):
        candidate = replace(kind, api_version=version, older_version="")
        served = _served(api, candidate)
        plural = next((name for name, owner in served.items() if owner == kind.name and "/" not in name), None)
        if plural and (kind == GRAPH or f"{plural}/scale" in served):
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
