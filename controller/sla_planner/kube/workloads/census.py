"""A workload's replicas by what becomes of them: ready, on their way, stalled or leaving, and which hold GPUs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sla_planner.kube.client.api import Json
from sla_planner.kube.client.objects import LEADER_WORKER_SET, STATEFUL_SET, Kind
from sla_planner.kube.workloads.pods import Pod, one_line, unix_time
from sla_planner.kube.workloads.targets import Target
from sla_planner.planning import Cause, Reason

_GATE_S = 10.0  # Kueue and Grove gate every pod, and release it within seconds if there is room
_CREATION_S = 30.0  # an operator and the controllers under it create a pod within seconds
_KILL_S = 60.0  # after the grace period, for the kubelet to kill the pod and unmount its volumes
_LATE_STARTUPS, _IMAGE_PULL_S = 2, 300.0  # a pod is late after two start-ups and an image pull on a new node
_UNMEASURED_LATE_S = 1800.0  # when no start-up is known; enough to download and load most models


@dataclass(frozen=True, slots=True)
class Census:
    live: int  # with a pod that is not being deleted
    ready: int
    leaving: int  # being deleted, and still on a node
    holding: int
    stalled: int
    unschedulable: int
    stalls: tuple[Cause, ...]
    at_standstill: bool  # pods are yet to be created, and none is starting or stopping that they could be waiting for


def take_census(
    target: Target, pods: Sequence[Pod], refusal: str | None, startup_s: float | None, standstill_s: float, now_s: float
) -> Census:
    """`refusal` is why pods are not admitted, and `standstill_s` how long earlier counts have been at a standstill."""
    desired, size = target.replicas.count, target.pods_per_replica
    late_s = _UNMEASURED_LATE_S if startup_s is None else _LATE_STARTUPS * startup_s + _IMAGE_PULL_S
    # Like a ResourceQuota, stop counting a pod after its grace period: a lost node must not block growth for ever.
    overdue = [pod for pod in pods if pod.grace_ends_s is not None and now_s > pod.grace_ends_s + _KILL_S]
    present = [pod for pod in pods if pod not in overdue] if overdue else pods
    leaving = {pod.replica for pod in present if pod.terminating and pod.has_node}
    groups: dict[str, list[Pod]] = defaultdict(list)
    for pod in present:
        if not pod.terminating:
            groups[pod.replica].append(pod)

    ready, starting, uncreated = 0, 0, max(desired - len(groups), 0)
    stuck: dict[Reason, list[str]] = defaultdict(list)  # a detail for each replica
    for group in groups.values():
        all_ready = all(pod.ready for pod in group)
        if cause := next(filter(None, (_stall(pod, late_s, now_s) for pod in group)), None):
            stuck[cause.reason].append(cause.detail)
        elif len(group) < size and (refusal or all_ready):
            uncreated += 1
        elif all_ready:
            ready += 1
        else:
            starting += 1

    # A StatefulSet creates each pod only when the one before is ready, and reuses the names of those that leave.
    at_standstill = uncreated > 0 and not starting and not leaving
    given_up = uncreated if refusal or (at_standstill and standstill_s >= _CREATION_S) else 0
    stalled = max(min(sum(map(len, stuck.values())) + given_up, desired - ready - starting), 0)
    if given_up and refusal:
        stuck = {Reason.PODS_REFUSED: [refusal] * given_up, **stuck}
    elif given_up and not stuck:
        detail = "their pods have not been created; check that its controller runs, and that nothing refuses them"
        stuck = {Reason.POD_NOT_STARTING: [detail] * given_up}
    name = f"{target.ref.kind} {'/'.join(filter(None, (target.ref.name, target.ref.component)))}"
    stalls = [Cause(reason, f"{len(details)} stalled in {name}: {min(details)}") for reason, details in stuck.items()]
    if overdue:
        detail = f"{len(overdue)} past the grace period in {name}: pod {min(pod.name for pod in overdue)}"
        stalls.append(Cause(Reason.POD_NOT_STOPPING, detail))
    return Census(
        live=len(groups),
        ready=ready,
        leaving=len(leaving),
        holding=len({pod.replica for pod in present if pod.has_node}),
        stalled=stalled,
        unschedulable=min(len(stuck.get(Reason.UNSCHEDULABLE, ())), stalled),
        stalls=tuple(stalls),
        at_standstill=at_standstill,
    )


def _stall(pod: Pod, late_s: float, now_s: float) -> Cause | None:
    if pod.ready:
        return None
    waited_s = now_s - pod.unready_since_s
    if pod.obstacle and (pod.obstacle.reason is not Reason.SCHEDULING_GATED or waited_s >= _GATE_S):
        return pod.obstacle
    if waited_s > late_s:
        lacks = "has not been ready" if pod.has_node else "has had no node"
        return Cause(Reason.POD_NOT_STARTING, f"pod {pod.name} {lacks} for over {late_s:.0f} s")
    return None


@dataclass(frozen=True, slots=True)
class Refusal:
    creator: str  # the name of the ReplicaSet, StatefulSet or other object that could not create a pod
    at_s: float
    answer: str


def read_refusal(_: Kind, event: Json) -> Refusal:
    last = (event.get("series") or {}).get("lastObservedTime") or event.get("lastTimestamp")
    at_s = unix_time(last or event["metadata"]["creationTimestamp"]) or 0.0
    return Refusal(event["involvedObject"].get("name", ""), at_s, one_line(event.get("message")))


def latest_refusal(target: Target, pods: Sequence[Pod], refusals: Iterable[Refusal]) -> str | None:
    """An Event outlives its cause, so one from before the newest pod was admitted is not believed."""
    admitted_s = max((pod.created_s for pod in pods), default=0.0)
    own = [each for each in refusals if each.at_s >= admitted_s and _creates_for(each.creator, target)]
    return max(own, key=lambda each: each.at_s).answer if own else target.refusal


def _creates_for(creator: str, target: Target) -> bool:
    """Operators name what they create after the workload, and after its component if it has several."""
    ref = target.ref
    suffix = {STATEFUL_SET.name: "", LEADER_WORKER_SET.name: r"(-\d+)?"}.get(ref.kind, "(-.+)?")
    if ref.component:
        suffix = f"(-.+)?-{re.escape(ref.component.lower())}(-.+)?"
    return re.fullmatch(re.escape(ref.name) + suffix, creator) is not None
