"""Telling telemetry which pods make up each of a policy's components."""

from collections.abc import Mapping, Sequence

from sla_planner.kube._cluster import Observed
from sla_planner.kube._pods import Pod
from sla_planner.planning import Missing
from sla_planner.policy import Policy, Role
from sla_planner.telemetry import Pods, Subject


def subject_of(policy: Policy, observed: Mapping[Role, Observed | Missing]) -> Subject:
    """A component whose pods are not known is left out, and is then found by its selector or its pods' usual names."""
    known = {role: each for role, each in observed.items() if isinstance(each, Observed)}
    return Subject(
        policy, {role: _pods(each.pods) for role, each in known.items() if each.pods or not each.workload.ready}
    )


def _pods(pods: Sequence[Pod]) -> Pods:
    incomplete = {pod.replica for pod in pods if not pod.ready}
    serving = frozenset(pod.name for pod in pods if pod.serves and pod.replica not in incomplete)
    return Pods(ready=serving, unready=frozenset(pod.name for pod in pods) - serving)
