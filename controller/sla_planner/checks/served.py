"""Finds every served model in a cluster, each with the policy that it has or one that is drafted for it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path

import yaml

from sla_planner.checks.draft import draft_of, find_models, unique_name
from sla_planner.errors import PlannerError
from sla_planner.kube.client.api import KubeError
from sla_planner.kube.client.objects import Selector
from sla_planner.kube.policies import PolicyResources
from sla_planner.kube.workloads.cluster import Cluster, connect
from sla_planner.kube.workloads.observed import Observed
from sla_planner.planning import Missing
from sla_planner.policy import Policy, ScaleTargetRef, WorkloadId, parse_policy
from sla_planner.telemetry.prometheus.connection import Connection

_UNPAIRED = "It does prefill, but has no decode workload."


@dataclass(frozen=True)
class ServedModel:
    namespace: str
    name: str
    origin: str  # of its policy: file, applied or drafted
    policy: Policy | None = None
    workloads: dict[WorkloadId, Observed | Missing] | None = None
    problem: str | None = None  # why it has no policy


def namespaces_of(kubeconfig: Path | None, namespace: str | None) -> tuple[list[str], list[str]]:
    """The one that is named, or all; and a warning if only the context's own can be known."""
    with connect(kubeconfig) as cluster:
        cluster.version()  # an unreachable server fails here at once
        if namespace:
            return [namespace], []
        try:
            return [each["metadata"]["name"] for each in cluster.api.get("/api/v1/namespaces")["items"]], []
        except KubeError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            own = cluster.namespace
            return [own], [f"Namespaces may not be listed, so only {own} is reviewed. Name another with --namespace."]


def served_in(
    namespace: str, given: Sequence[Policy], kubeconfig: Path | None, prometheus: Connection, now_s: float
) -> Iterator[ServedModel]:
    """A policy in `given` takes the place of an applied one with its name or one of its targets."""
    own = [policy for policy in given if policy.metadata.namespace == namespace]
    models = [ServedModel(namespace, policy.metadata.name, "file", policy) for policy in own]
    names, taken = {model.name for model in models}, _targets(models)
    with connect(kubeconfig) as cluster:  # one for each namespace, so that its watches end with it
        models += [one for one in _applied(cluster, namespace) if one.name not in names and not taken & _targets([one])]
        names, taken = {model.name for model in models}, _targets(models)
        free = [one for one in cluster.survey(namespace) if _target(one.target.ref) not in taken]
        groups, unpaired = find_models(free, namespace, prometheus, now_s) if free else ([], [])
        for group in groups:
            model = ServedModel(namespace, unique_name(group, names), "drafted")
            try:
                text = draft_of(model.name, namespace, group, prometheus, now_s, review=True)
                models.append(replace(model, policy=parse_policy(yaml.safe_load(text))))
            except PlannerError as error:
                models.append(replace(model, problem=f"No policy could be drafted: {error}"))
        models += [ServedModel(namespace, one.name, "", problem=_UNPAIRED) for one in unpaired]
        for model in models:
            observed = cluster.observe([model.policy])[model.policy.key] if model.policy and not model.problem else None
            yield replace(model, workloads=observed)


def _applied(cluster: Cluster, namespace: str) -> Iterator[ServedModel]:
    """None where the CRD is not installed, or its resources may not be listed."""
    with suppress(PlannerError), closing(PolicyResources(cluster.api, [namespace], Selector())) as resources:
        resources.problems()  # waits for the list
        for resource, _ in resources:
            model = ServedModel(namespace, resource.ref.name, "applied", resource.policy)
            if not resource.invalid:
                yield model
            elif resource.accepted:  # the planner follows the last valid version
                yield replace(model, policy=resource.accepted.policy)
            else:
                yield replace(model, problem=f"Its SLAPolicy is invalid: {resource.invalid.detail}")


def _targets(models: Sequence[ServedModel]) -> set[tuple[str, str | None]]:
    return {
        _target(one.scale_target_ref) for model in models if model.policy for one in model.policy.workloads.values()
    }


def _target(ref: ScaleTargetRef) -> tuple[str, str | None]:
    return ref.name, ref.component
