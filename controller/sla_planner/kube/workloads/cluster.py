"""Reading the cluster: each policy's workloads, as planning and telemetry need them."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sla_planner.kube.client.api import Api, Json, KubeError, dig, open_api
from sla_planner.kube.client.objects import (
    ADAPTERS,
    DEPLOYMENT,
    LEADER_WORKER_SET,
    POD,
    STATEFUL_SET,
    Kind,
    kind_of,
    kinds_needed,
)
from sla_planner.kube.workloads.access import Permission, denied, lease_permissions, permissions_for
from sla_planner.kube.workloads.census import take_census
from sla_planner.kube.workloads.namespace import Caches, Namespace
from sla_planner.kube.workloads.pods import DELETION_COST, Drain, Pod
from sla_planner.kube.workloads.targets import Replicas, Target
from sla_planner.kube.workloads.writes import Autoscaler, WorkloadMemory, Write, as_autoscaler
from sla_planner.planning import Cause, Missing, Reason, Workload
from sla_planner.policy import Mode, Policy, ScaleTargetRef, WorkloadId
from sla_planner.telemetry.attribution.series import Pods, Subject

_FIRST_LIST_S = 15.0  # longer than one request's deadline, so that a failure is reported with its own cause
_OWNERS = (LEADER_WORKER_SET, *ADAPTERS)  # their operators create other workloads
_SURVEYED = (DEPLOYMENT, STATEFUL_SET, *_OWNERS)


@dataclass(frozen=True, slots=True)
class Observed:
    workload: Workload
    target: Target
    pods: tuple[Pod, ...]
    drain: Drain | None
    memory: WorkloadMemory = field(repr=False, compare=False)


class Cluster:
    def __init__(self, api: Api, namespace: str) -> None:
        self.api = api
        self.address = api.address
        self.namespace = namespace  # of the kubeconfig's context, or of the pod
        self._caches = Caches(api)
        self._memories: dict[tuple[str, ScaleTargetRef], WorkloadMemory] = {}

    def version(self) -> str:
        version = self.api.get("/version").get("gitVersion")
        if not isinstance(version, str):
            raise self.api.bad_reply("does not answer as Kubernetes does")
        return version

    def denied_lease(self, namespace: str, name: str) -> list[Permission]:
        return denied(self.api, lease_permissions(namespace, name))

    def denied(self, policy: Policy) -> list[Permission]:
        """The permissions that the policy needs and these credentials lack."""
        return denied(self.api, permissions_for(self.api, policy))

    def observe(
        self, policies: Sequence[Policy], wait_s: float = _FIRST_LIST_S
    ) -> dict[str, dict[WorkloadId, Observed | Missing]]:
        """Every policy's workloads, from the caches. Only a kind or a namespace that is new is waited for."""
        refs = {
            (policy.metadata.namespace, settings.scale_target_ref)
            for policy in policies
            for settings in policy.workloads.values()
        }
        self._memories = {key: self._memories.get(key) or WorkloadMemory() for key in refs}
        self._caches.prepare({(namespace, kind) for namespace, ref in refs for kind in _kinds_for(ref)}, wait_s)
        own_policies: dict[str, list[Autoscaler]] = defaultdict(list)
        for policy in policies:
            own_policies[policy.metadata.namespace].append(as_autoscaler(policy))
        namespaces = {name: Namespace(name, self._caches, own) for name, own in own_policies.items()}
        return {
            policy.key: {
                key: self._observe(namespaces[policy.metadata.namespace], policy, key) for key in policy.workloads
            }
            for policy in policies
        }

    def survey(self, namespace: str) -> list[Observed]:
        """The workloads in a namespace that a policy could name, without those that another of them owns."""
        self._caches.prepare({(namespace, each) for kind in _SURVEYED for each in kinds_needed(kind)}, _FIRST_LIST_S)
        view = Namespace(namespace, self._caches, [])
        found = [_measure(view, target, None, WorkloadMemory()) for kind in _SURVEYED for target in view.targets(kind)]
        wholes = [each for each in found if each.target.ref.kind in {kind.name for kind in _OWNERS}]
        return [each for each in found if not any(_is_part(each, whole) for whole in wholes)]

    def close(self) -> None:
        self._caches.close()

    def _observe(self, namespace: Namespace, policy: Policy, key: WorkloadId) -> Observed | Missing:
        settings = policy.workloads[key]
        memory = self._memories[policy.metadata.namespace, settings.scale_target_ref]
        try:
            return _measure(namespace, namespace.target(settings.scale_target_ref), policy, memory, settings.startup_s)
        except KubeError as error:
            return error.cause


@contextmanager
def connect(kubeconfig: Path | None) -> Iterator[Cluster]:
    """The cluster of `kubeconfig`, $KUBECONFIG or the pod that this runs in. Nothing is sent until it is asked."""
    cluster = Cluster(*open_api(kubeconfig))
    try:
        yield cluster
    finally:
        cluster.close()


def subject_of(policy: Policy, observed: Mapping[WorkloadId, Observed | Missing]) -> Subject:
    """A workload whose pods are not known is found by its selector or by pod names."""
    known = {key: each for key, each in observed.items() if isinstance(each, Observed)}
    return Subject(
        policy,
        pods={key: _pod_names(each.pods) for key, each in known.items() if each.pods or not each.workload.ready},
        workloads={key: each.workload for key, each in known.items()},
        template_since_s={key: each.target.template_since_s(each.pods) for key, each in known.items()},
    )


def _pod_names(pods: Sequence[Pod]) -> Pods:
    incomplete = {pod.replica for pod in pods if not pod.ready}
    serving = frozenset(pod.name for pod in pods if pod.serves and pod.replica not in incomplete)
    leaders = {pod.replica: pod.name for pod in pods if pod.serves}
    return Pods(
        ready=serving,
        unready=frozenset(pod.name for pod in pods) - serving,
        leaders={pod.name: leaders[pod.replica] for pod in pods if not pod.serves and pod.replica in leaders},
    )


def _kinds_for(ref: ScaleTargetRef) -> tuple[Kind, ...]:
    with suppress(KubeError):  # raised again when the target is looked up
        return kinds_needed(kind_of(ref))
    return ()


def _measure(
    namespace: Namespace,
    target: Target,
    policy: Policy | None,
    memory: WorkloadMemory,
    given_startup_s: float | None = None,
) -> Observed:
    # Read before `newest`, so that a write that another thread completes meanwhile shows in at least one of the two.
    unanswered = memory.unanswered_count
    writes = policy is not None and policy.spec.mode is Mode.SCALE
    reverting = memory.competing_writer(target.replicas) if writes else None
    target = replace(target, replicas=memory.newest(target.replicas))
    desired = target.replicas.count
    pods = namespace.pods(target)
    now_s, startup_s = time.time(), memory.startup_s(pods)
    since_s, refusal = memory.standstill_since_s or now_s, namespace.refusal(target, pods)
    census = take_census(target, pods, refusal, given_startup_s or startup_s, now_s - since_s, now_s)
    memory.standstill_since_s = since_s if census.at_standstill else None
    # An operator may change the template, so the pods know better. The one that stops soonest may be the next to go.
    drains = (pod.drain for pod in pods if pod.serves and not pod.terminating)
    drain = min(drains, key=lambda each: each.seconds, default=target.drain)
    gpus_seen_on_pods = max((pod.gpus for pod in pods), default=0) * target.pods_per_replica
    workload = Workload(
        desired=desired,
        ready=target.reported_ready,
        draining=census.leaving + max(census.live, unanswered, desired) - desired,
        gpus_per_replica=target.gpus_per_replica or gpus_seen_on_pods or None,
        startup_s=startup_s,
        template=target.template,
        blocked=namespace.writers.conflict(target, policy) or reverting,
        drain_s=drain.seconds if drain else None,
        drain_setting=drain.setting if drain else "",
    )
    if pods or (target.selector and not target.reported_ready):  # otherwise it may have pods that cannot be found
        workload = replace(
            workload,
            ready=census.ready,
            unschedulable=census.unschedulable,
            stalled=census.stalled,
            stalls=census.stalls,
            holding=census.holding,
        )
    return Observed(workload, target, tuple(pods), drain, memory)


def _is_part(part: Observed, whole: Observed) -> bool:
    if part.target.owner is None or part is whole:
        return False
    selected = whole.target.selector is not None and whole.target.selector.matches(part.target.labels)
    return selected or part.target.owner == (whole.target.ref.kind, whole.target.ref.name)


_log = logging.getLogger(__name__)


_GOES_FIRST = "-1013"  # below the default of 0, and unusual, so that it can be told from other tools' values


_FAILED_TEST = "the server rejected our request due to an error in our request"  # all that a failed `test` op says


class Scaler:
    """`pause_s` is how long a workload is left alone once something keeps reverting the writes to it."""

    def __init__(self, api: Api, may_write: Callable[[], bool], pause_s: float = 600.0) -> None:
        self._api, self._may_write, self._pause_s = api, may_write, pause_s

    def reserve(self, observed: Observed, count: int) -> None:
        """Count the replicas as holding GPUs from now on, though `scale` may be called later and on another thread."""
        observed.memory.writing(count)

    def scale(self, observed: Observed, count: int, load_by_pod: Mapping[str, float]) -> Cause | None:
        """Write the count, or return why it was not written. In a shrink, the pods with the least load go first."""
        replicas = observed.target.replicas
        name = f"{replicas.holder.kind.name} {replicas.holder.name}"
        if count < replicas.count:
            self._mark_least_busy(observed, count, load_by_pod)
        if not self._may_write():
            observed.memory.answered(None)
            return Cause(Reason.WRITE_FAILED, "this planner is stopping, or is no longer the leader")
        try:
            version = dig(self._api.patch(*_compare_and_swap(replicas, count)), "metadata", "resourceVersion")
            if not isinstance(version, str):
                raise self._api.bad_reply("did not confirm the write")
        except KubeError as error:
            if error.status is not None and error.status < 500:
                observed.memory.answered(None)
            if error.status == 409 or (error.status == 422 and _FAILED_TEST in error.cause.detail):
                return Cause(
                    Reason.WRITE_CONFLICT, f"{name} no longer has the {replicas.count} replicas that were read"
                )
            reason = error.cause.reason if error.status in (401, 403, 404) else Reason.WRITE_FAILED
            return Cause(reason, error.cause.detail)
        written = replace(replicas, count=count, version=version)
        observed.memory.answered(Write(replicas.count, written, self._pause_s, time.monotonic()))
        return None

    def _mark_least_busy(self, observed: Observed, count: int, load_by_pod: Mapping[str, float]) -> None:
        """A ReplicaSet removes unready pods first, and then those with the lowest deletion cost."""
        ready = [pod for pod in observed.pods if pod.ready and pod.owner and pod.owner[0] == DEPLOYMENT.name]
        ours = [pod for pod in ready if pod.deletion_cost in (None, _GOES_FIRST)]
        by_load = sorted((pod.name for pod in ours if pod.name in load_by_pod), key=load_by_pod.__getitem__)
        leaving = by_load[: max(0, len(ready) - count)]
        try:
            for pod in ours:
                cost = _GOES_FIRST if pod.name in leaving else None
                if cost != pod.deletion_cost and self._may_write():
                    path = POD.path(observed.target.replicas.holder.namespace, pod.name)
                    self._api.patch(path, {"metadata": {"annotations": {DELETION_COST: cost}}})
        except KubeError as error:
            _log.warning(
                "Kubernetes will choose which pod of %s goes: %s", observed.target.ref.name, error.cause.detail
            )


def _compare_and_swap(replicas: Replicas, count: int) -> tuple[str, list[Json]]:
    """A path and a JSON patch. A resourceVersion would not do: it conflicts whenever the status has moved."""
    if replicas.pointer:
        path, pointer, tests = replicas.holder.path, replicas.pointer, replicas.tests
    else:
        path, pointer = f"{replicas.holder.path}/scale", "/spec/replicas"
        tests = (("/spec", {"replicas": replicas.count} if replicas.count else {}),)  # a Scale leaves a zero out
    unchanged = [("/metadata/uid", replicas.holder.uid), *tests]
    patch: list[Json] = [{"op": "test", "path": field, "value": value} for field, value in unchanged]
    return path, [*patch, {"op": "add", "path": pointer, "value": count}]
