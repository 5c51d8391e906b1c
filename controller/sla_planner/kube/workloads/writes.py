"""Writing a replica count, and noticing when something else writes it too."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from sla_planner.kube.client.api import USER_AGENT, Json, dig
from sla_planner.kube.client.objects import (
    ADAPTERS,
    DEPLOYMENT,
    DISAGGREGATED_SET,
    GRAPH,
    POLICY,
    Kind,
    adapter_name,
)
from sla_planner.kube.workloads.pods import DOUBTFUL_STARTUP_S, Pod
from sla_planner.kube.workloads.targets import GRAPH_LABELS, SET_LABELS, Replicas, Target
from sla_planner.planning import Cause, Reason
from sla_planner.policy import SCALE_OWNED_ANNOTATION, Mode, Policy

_STARTUPS_KEPT = 5  # the median of five ignores one slow image pull, and follows a new image within three pods
_STARTUP_SPREAD = 4  # pods of one template seldom differ by more than this factor
_UNANSWERED_S = 60.0  # the API server gives up on a request after this long
_REVERTS_ALLOWED = 2  # a person or a deploy may reset the count once or twice; a third time in a row is a controller
_REVERT_WINDOW_S = 3600.0  # a write that lasts this long was not reverted; GitOps tools reconcile more often

_ADAPTER_KINDS = {composite.name: adapter.name for composite, adapter in ADAPTERS.items()}

_TargetKey: TypeAlias = tuple[str, str]  # kind and name; for a composite's component, those of its adapter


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
        f"manifests, take replicas out of them. The planner tries again after {pause_s:g} s",
    )


def _is_before(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


@dataclass(frozen=True, slots=True)
class Autoscaler:
    """An autoscaler or a policy, and the workloads in its namespace that it scales."""

    kind: str
    name: str
    targets: tuple[_TargetKey, ...]


def read_autoscaler(kind: Kind, item: Json) -> Autoscaler:
    if kind != POLICY:
        refs = [dig(item, "spec", "scaleTargetRef")]
    elif dig(item, "spec", "mode") == Mode.DRY_RUN:
        refs = []
    else:
        components = (dig(item, "spec", "components") or {}).values()
        refs = [
            dig(each, "scaleTargetRef") for component in components for each in component.get("variants") or [component]
        ]
    keys = (_key(ref.get("kind") or DEPLOYMENT.name, ref.get("name", ""), ref.get("component")) for ref in refs if ref)
    return Autoscaler(kind.name, item["metadata"]["name"], tuple(keys))


def as_autoscaler(policy: Policy) -> Autoscaler:
    refs = [settings.scale_target_ref for settings in policy.workloads.values()]
    keys = () if policy.spec.mode is Mode.DRY_RUN else tuple(_key(ref.kind, ref.name, ref.component) for ref in refs)
    return Autoscaler(POLICY.name, policy.metadata.name, keys)


class Writers:
    """The autoscalers in one namespace, by the workload that they scale."""

    def __init__(self, autoscalers: Iterable[Autoscaler]) -> None:
        self._by_target: dict[_TargetKey, set[tuple[str, str]]] = defaultdict(set)
        for autoscaler in autoscalers:
            for key in autoscaler.targets:
                self._by_target[key].add((autoscaler.kind, autoscaler.name))

    def conflict(self, target: Target, policy: Policy | None) -> Cause | None:
        """Why `policy`, or a policy yet to be written, must leave the target alone."""
        ref = target.ref
        publishes = policy is not None and policy.spec.mode is Mode.PUBLISH
        others = [
            f"{kind} {name}"
            for kind, name in sorted(self._by_target.get(_key(ref.kind, ref.name, ref.component), ()))
            if (policy is None or name != policy.metadata.name if kind == POLICY.name else not publishes)
        ]
        if target.built_in_autoscaler:
            others.append(target.built_in_autoscaler)
        if others:
            return Cause(Reason.COMPETING_WRITER, f"{ref.kind} {ref.name} is also scaled by {' and '.join(others)}")
        allowed = policy is not None and policy.metadata.annotations.get(SCALE_OWNED_ANNOTATION, "").lower() == "true"
        if target.owner and not (publishes or allowed):
            owner = " ".join(target.owner)
            return Cause(Reason.TARGET_OWNED, f"{ref.kind} {ref.name} belongs to {owner}; {_remedy(target)}")
        return None


def _remedy(owned: Target) -> str:
    for kind, labels in ((GRAPH, GRAPH_LABELS), (DISAGGREGATED_SET, SET_LABELS)):
        name, component = map(owned.labels.get, labels)
        if name and component:
            return f"use scaleTargetRef: {{kind: {kind.name}, name: {name}, component: {component}}}"
    return f'if that leaves the count alone, annotate the policy with {SCALE_OWNED_ANNOTATION}: "true"'


def _key(kind: str, name: str, component: str | None) -> _TargetKey:
    return (_ADAPTER_KINDS[kind], adapter_name(name, component or "")) if kind in _ADAPTER_KINDS else (kind, name)
