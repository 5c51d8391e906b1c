"""One workload as it is observed: its replicas counted by what becomes of them, and what earlier cycles showed."""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sla_planner.kube.client.api import USER_AGENT
from sla_planner.kube.workloads.autoscalers import Autoscaler
from sla_planner.kube.workloads.pods import DOUBTFUL_STARTUP_S, Drain, Pod
from sla_planner.kube.workloads.targets import Replicas, Target
from sla_planner.planning import Cause, Reason, Workload
from sla_planner.telemetry.attribution.series import grouped
from sla_planner.words import duration

_GATE_S = 10.0  # Kueue and Grove gate every pod, and release it within seconds if there is room
_CREATION_S = 30.0  # an operator and the controllers under it create a pod within seconds
_KILL_S = 60.0  # after the grace period, for the kubelet to kill the pod and unmount its volumes
_LATE_STARTUPS, _IMAGE_PULL_S = 2, 300.0  # a pod is late after two start-ups and an image pull on a new node
_UNMEASURED_LATE_S = 1800.0  # when no start-up is known; enough to download and load most models
_STARTUPS_KEPT = 5  # the median of five ignores one slow image pull, and follows a new image within three pods
_STARTUP_SPREAD = 4  # pods of one template seldom differ by more than this factor
_UNANSWERED_S = 60.0  # the API server gives up on a request after this long
_REVERTS_ALLOWED = 2  # a person or a deploy may reset the count once or twice; a third time in a row is a controller
_REVERT_WINDOW_S = 3600.0  # a write that lasts this long was not reverted; GitOps tools reconcile more often


@dataclass(frozen=True, slots=True)
class Write:
    before: int
    after: Replicas
    pause_s: float  # how long to stop writing if this one is reverted too
    at_s: float  # on the monotonic clock


class WorkloadMemory:
    """The cycle's thread reads it, and a writing thread calls `answered`."""

    def __init__(self) -> None:
        self._startups: dict[str, tuple[float, float]] = {}  # by pod: when it became ready, and how long that took
        self.standstill_since_s: float | None = None  # since when pods have been waiting to be created
        self._write: Write | None = None  # the last that succeeded
        self._unanswered = (0, 0.0)  # a count, and until when its write may yet take effect
        self._reverted: Write | None = None
        self._reverts = 0  # in a row
        self._competitor: tuple[Cause | None, float] = (None, 0.0)  # and until when writing is stopped

    def startup_s(self, pods: Sequence[Pod]) -> float | None:
        """The median time from creation to ready. It is kept after the pods are gone, for a model at zero."""
        measured = {
            pod.uid: (pod.ready_since_s, pod.startup_s)
            for pod in pods
            if pod.ready_since_s and pod.startup_s and not _regained_readiness(pod, pod.startup_s, pods)
        }
        # A pod's first measurement is kept, since losing readiness and regaining it moves its timestamp.
        latest = sorted((measured | self._startups).items(), key=lambda item: item[1])[-_STARTUPS_KEPT:]
        self._startups = dict(latest)
        return statistics.median(took_s for _, (_, took_s) in latest) if latest else None

    def writing(self, count: int) -> None:
        self._unanswered = max(count, self.unanswered_count), time.monotonic() + _UNANSWERED_S

    def answered(self, write: Write | None) -> None:
        """The server has made the write, or has refused it."""
        if write:
            if self._write is not self._reverted:
                self._reverts = 0
            self._write = write
        self._unanswered = (0, 0.0)

    @property
    def unanswered_count(self) -> int:
        """The most that a write with no answer may have set the count to."""
        count, until = self._unanswered
        return count if time.monotonic() < until else 0

    def newest(self, cached: Replicas) -> Replicas:
        """The cached count, unless the cache has yet to show the last write."""
        write = self._write
        if write and write.after.holder == cached.holder and _is_before(cached.version, write.after.version):
            return replace(cached, count=write.after.count)
        return cached

    def competing_writer(self, cached: Replicas) -> Cause | None:
        """Notice if the last write was reverted. After several in a row, give the cause to stop writing for a while."""
        write, now = self._write, time.monotonic()
        if write and write is not self._reverted and _reverts(cached, write) and now - write.at_s < _REVERT_WINDOW_S:
            self._reverted, self._reverts = write, self._reverts + 1
            if self._reverts > _REVERTS_ALLOWED:
                self._competitor = _describe(cached, self._reverts, write.pause_s), now + write.pause_s
        cause, until = self._competitor
        return cause if now < until else None


def _regained_readiness(pod: Pod, took_s: float, pods: Sequence[Pod]) -> bool:
    """A pod shows only when it last became ready. A long time is not its start-up if its twins were far quicker."""
    twins_s = (twin.startup_s for twin in pods if twin.startup_s and twin.revision == pod.revision)
    return took_s > DOUBTFUL_STARTUP_S and took_s > _STARTUP_SPREAD * min(twins_s)


def _reverts(cached: Replicas, write: Write) -> bool:
    is_later = cached.holder == write.after.holder and _is_before(write.after.version, cached.version)
    return is_later and cached.count == write.before


def _describe(cached: Replicas, reverts: int, pause_s: float) -> Cause:
    managers = " and ".join(f'"{name}"' for name in cached.managers if name != USER_AGENT)
    return Cause(
        Reason.COMPETING_WRITER,
        f"{f'the field manager {managers}' if managers else 'an unnamed writer'} set {cached.holder.kind.name} "
        f"{cached.holder.name} back to {cached.count}, reverting the planner's last {reverts} writes. If it applies "
        f"manifests, take replicas out of them. The planner tries again after {duration(pause_s)}",
    )


def _is_before(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


@dataclass(frozen=True, slots=True)
class Observed:
    workload: Workload
    target: Target
    pods: tuple[Pod, ...]
    drain: Drain | None
    memory: WorkloadMemory = field(repr=False, compare=False)
    autoscalers: tuple[Autoscaler, ...] = ()  # the others that name it, paused ones too
    unconsumed: Cause | None = None  # under mode: Publish, why no autoscaler would apply the count


def measure(
    target: Target, pods: Sequence[Pod], blocked: Cause | None, memory: WorkloadMemory, given_startup_s: float | None
) -> Observed:
    # Read before `newest`, so that a write that another thread completes meanwhile shows in at least one of the two.
    unanswered = memory.unanswered_count
    target = replace(target, replicas=memory.newest(target.replicas))
    startup_s = memory.startup_s(pods)
    workload = _count_replicas(target, pods, unanswered, given_startup_s or startup_s, memory)
    if not pods and (target.reported_ready or not target.selector):  # it may have pods that cannot be found
        workload = Workload(workload.desired, target.reported_ready, workload.draining)
    # An operator may change the template, so read the pods. The one with the shortest drain may be removed next.
    drains = (pod.drain for pod in pods if pod.serves and not pod.terminating)
    drain = min(drains, key=lambda each: each.seconds, default=target.drain)
    gpus_seen_on_pods = max((pod.gpus for pod in pods), default=0) * target.pods_per_replica
    workload = replace(
        workload,
        gpus_per_replica=target.gpus_per_replica or gpus_seen_on_pods or None,
        startup_s=startup_s,
        template=target.template,
        blocked=blocked,
        drain_s=drain.seconds if drain else None,
        drain_setting=drain.setting if drain else "",
    )
    return Observed(workload, target, tuple(pods), drain, memory)


def _count_replicas(
    target: Target, pods: Sequence[Pod], unanswered: int, startup_s: float | None, memory: WorkloadMemory
) -> Workload:
    """Which replicas are ready, on their way, stalled or leaving, and which hold GPUs."""
    desired, size, refusal, now_s = target.replicas.count, target.pods_per_replica, target.refusal, time.time()
    late_s = _UNMEASURED_LATE_S if startup_s is None else _LATE_STARTUPS * startup_s + _IMAGE_PULL_S
    # Like a ResourceQuota, stop counting a pod after its grace period: a lost node must not block growth for ever.
    overdue = [pod for pod in pods if pod.grace_ends_s is not None and now_s > pod.grace_ends_s + _KILL_S]
    present = [pod for pod in pods if pod not in overdue] if overdue else pods
    leaving = {pod.replica for pod in present if pod.terminating and pod.has_node}
    groups = grouped((pod.replica, pod) for pod in present if not pod.terminating)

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
    since_s = memory.standstill_since_s or now_s
    memory.standstill_since_s = since_s if at_standstill else None
    given_up = uncreated if refusal or (at_standstill and now_s - since_s >= _CREATION_S) else 0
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
    return Workload(
        desired=desired,
        ready=ready,
        draining=len(leaving) + max(len(groups), unanswered, desired) - desired,
        holding=len({pod.replica for pod in present if pod.has_node}),
        stalled=stalled,
        unschedulable=min(len(stuck.get(Reason.UNSCHEDULABLE, ())), stalled),
        stalls=tuple(stalls),
    )


def _stall(pod: Pod, late_s: float, now_s: float) -> Cause | None:
    if pod.ready:
        return None
    waited_s = now_s - pod.unready_since_s
    if pod.obstacle and (pod.obstacle.reason is not Reason.SCHEDULING_GATED or waited_s >= _GATE_S):
        return pod.obstacle
    if waited_s > late_s:
        lacks = "has not been ready" if pod.has_node else "has had no node"
        return Cause(Reason.POD_NOT_STARTING, f"pod {pod.name} {lacks} for over {duration(late_s)}")
    return None
