"""The permissions that a policy needs, and which of them these credentials lack."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from sla_planner.kube.client import objects
from sla_planner.kube.client.api import Api, KubeError, dig
from sla_planner.kube.client.lease import LEASE
from sla_planner.kube.client.objects import Kind, kind_of, kinds_needed, locate
from sla_planner.policy import Mode, Policy, ScaleTargetRef

_ACCESS_REVIEW = Kind("SelfSubjectAccessReview", "authorization.k8s.io/v1", "selfsubjectaccessreviews")
_REVIEWS_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class Permission:
    verb: str
    group: str
    resource: str  # with its subresource, as a Role names it
    namespace: str
    required: bool  # without it the policy cannot scale
    purpose: str
    name: str = ""  # of the one object that it is needed for

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}{'.' * bool(self.group)}{self.group} in {self.namespace}"


def permissions_for(api: Api, policy: Policy) -> Iterator[Permission]:
    def need(verb: str, kind: Kind, required: bool, purpose: str, subresource: str = "") -> Permission:
        return Permission(verb, kind.group, kind.plural + subresource, policy.metadata.namespace, required, purpose)

    writes = policy.spec.mode is Mode.SCALE
    kinds = _target_kinds(api, [component.scale_target_ref for component in policy.workloads.values()])
    for kind in [*kinds, objects.POD]:
        yield need("list", kind, True, "to count replicas")
        yield need("watch", kind, False, "to follow changes without polling")
    for kind in kinds:
        if adapter := objects.ADAPTERS.get(kind):
            yield need("list", adapter, False, "to find a component's scaling adapter")
            yield need("patch", adapter, False, "to scale a component through its adapter", "/scale")
            yield need("patch", kind, False, "to scale a component that has no adapter")
        else:
            yield need("patch", kind, writes, "to scale", "/scale")
        if objects.FAILED_CREATE in kinds_needed(kind):
            yield need("list", objects.FAILED_CREATE, False, "to say why pods are refused")
        if kind not in objects.SCALABLE.values():  # the count of a known kind is read from the object itself
            yield need("get", kind, True, "to read the count and the pod selector", "/scale")
    for kind in objects.OTHER_AUTOSCALERS:
        yield need("list", kind, False, "to notice a competing autoscaler")
    yield need("patch", objects.POD, False, "to make the least busy pod the one that goes")
    yield Permission("create", "", "events", policy.metadata.namespace, False, "to say why it scaled")
    yield need("patch", objects.POLICY, False, "to report on a policy that is applied to the cluster", "/status")


def lease_permissions(namespace: str, name: str) -> Iterator[Permission]:
    for verb, only in (("get", name), ("create", ""), ("update", name)):  # RBAC cannot limit a create by name
        yield Permission(verb, LEASE.group, LEASE.plural, namespace, True, f"to hold the Lease {name}", only)


def denied_of(api: Api, permissions: Iterable[Permission]) -> list[Permission]:
    distinct = list(dict.fromkeys(permissions))
    with ThreadPoolExecutor(_REVIEWS_AT_ONCE) as pool:
        verdicts = list(pool.map(lambda permission: _is_allowed(api, permission), distinct))
    return [permission for permission, allowed in zip(distinct, verdicts, strict=True) if not allowed]


def _target_kinds(api: Api, refs: list[ScaleTargetRef]) -> list[Kind]:
    kinds = []
    for ref in refs:
        with suppress(KubeError):  # a kind that cannot be found is reported with its target
            kind = kind_of(ref)
            kinds.append(kind if kind.plural else locate(api, kind))
    return kinds


def _is_allowed(api: Api, permission: Permission) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    fields = {name: getattr(permission, name) for name in ("verb", "group", "namespace", "name")}
    attributes = fields | {"resource": resource, "subresource": subresource}
    review = api.create(_ACCESS_REVIEW.path(None), {"spec": {"resourceAttributes": attributes}})
    return dig(review, "status", "allowed") is True
