"""Reading the cluster: each policy's components as the workloads that planning decides on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sla_planner.kube._access import Permission, denied, permissions_for
from sla_planner.kube._api import Api, KubeError
from sla_planner.kube._caches import Caches
from sla_planner.kube._config import open_api
from sla_planner.kube._kinds import DEPLOYMENT, GRAPH, LEADER_WORKER_SET, STATEFUL_SET, Kind, kind_of
from sla_planner.kube._memory import Memory
from sla_planner.kube._namespace import Namespace, kinds_needed
from sla_planner.kube._pods import Pod, count_replicas
from sla_planner.kube._rivals import Claim, claim_of
from sla_planner.kube._targets import Target
from sla_planner.planning import Missing, Workload
from sla_planner.policy import Policy, Role, ScaleTargetRef

_FIRST_LIST_S = 15.0  # longer than one request's deadline, so that a failure is reported with its own cause
_SURVEYED = (DEPLOYMENT, STATEFUL_SET, LEADER_WORKER_SET, GRAPH)


@dataclass(frozen=True, slots=True)
class Observed:
    workload: Workload
    target: Target
    pods: tuple[Pod, ...]
    memory: Memory = field(repr=False, compare=False)


class Cluster:
    def __init__(self, api: Api, namespace: str) -> None:
        self.api = api
        self.address = api.address
        self.namespace = namespace  # of the kubeconfig's context, or of the pod
        self._caches = Caches(api)
        self._memories: dict[tuple[str, ScaleTargetRef], Memory] = {}

    def version(self) -> str:
        version = self.api.get("/version").get("gitVersion")
        if not isinstance(version, str):
            raise self.api.bad_reply("does not answer as Kubernetes does")
        return version

    def denied(self, policy: Policy) -> list[Permission]:
        """What running the policy takes, and these credentials lack."""
        return denied(self.api, permissions_for(self.api, policy))

    def observe(
        self, policies: Sequence[Policy], wait_s: float = _FIRST_LIST_S
    ) -> dict[str, dict[Role, Observed | Missing]]:
        """Every policy's components, from the caches. Only a kind or a namespace that is new is waited for."""
        refs = {
            (policy.metadata.namespace, component.scale_target_ref)
            for policy in policies
            for component in policy.spec.components.values()
        }
        self._memories = {key: self._memories.get(key) or Memory() for key in refs}
        self._caches.prepare({(namespace, kind) for namespace, ref in refs for kind in _kinds_for(ref)}, wait_s)
        claims: dict[str, list[Claim]] = defaultdict(list)
        for policy in policies:
            claims[policy.metadata.namespace].append(claim_of(policy))
        namespaces = {name: Namespace(name, self._caches, own) for name, own in claims.items()}
        return {
            policy.key: {
                role: self._observe(namespaces[policy.metadata.namespace], component.scale_target_ref, policy)
                for role, component in policy.spec.components.items()
            }
            for policy in policies
        }

    def survey(self, namespace: str) -> list[Observed]:
        """Whatever in a namespace a policy could name, less what is part of something else on the list."""
        self._caches.prepare({(namespace, each) for kind in _SURVEYED for each in kinds_needed(kind)}, _FIRST_LIST_S)
        view = Namespace(namespace, self._caches, [])
        found = [_measure(view, target, None, Memory()) for kind in _SURVEYED for target in view.targets(kind)]
        wholes = [each for each in found if each.target.ref.kind in (LEADER_WORKER_SET.name, GRAPH.name)]
        return [each for each in found if not any(_is_part(each, whole) for whole in wholes)]

    def close(self) -> None:
        self._caches.close()

    def _observe(self, namespace: Namespace, ref: ScaleTargetRef, policy: Policy) -> Observed | Missing:
        try:
            return _measure(namespace, namespace.target(ref), policy, self._memories[policy.metadata.namespace, ref])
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


def _kinds_for(ref: ScaleTargetRef) -> tuple[Kind, ...]:
    with suppress(KubeError):  # raised again when the target is looked up
        return kinds_needed(kind_of(ref))
    return ()


def _measure(namespace: Namespace, target: Target, policy: Policy | None, memory: Memory) -> Observed:
    doubtful = memory.doubtful_count  # read first, so that a write that is answered just now shows in one or the other
    target = replace(target, replicas=memory.newest(target.replicas))
    desired = target.replicas.count
    pods = namespace.pods(target)
    count = count_replicas(pods, target.pods_per_replica)
    gpus_seen_on_pods = max((pod.gpus for pod in pods), default=0) * target.pods_per_replica
    workload = Workload(
        desired=desired,
        ready=count.ready if pods else target.reported_ready,
        draining=count.terminating + max(count.live, doubtful, desired) - desired,
        unschedulable=count.unschedulable,
        gpus_per_replica=target.gpus_per_replica or gpus_seen_on_pods or None,
        startup_s=memory.startup_s(pods),
        template=target.template,
        blocked=namespace.rivals.objection(target, policy),
    )
    return Observed(workload, target, tuple(pods), memory)


def _is_part(part: Observed, whole: Observed) -> bool:
    if part.target.owner is None or part is whole:
        return False
    selected = whole.target.selector is not None and whole.target.selector.matches(part.target.labels)
    return selected or part.target.owner == (whole.target.ref.kind, whole.target.ref.name)
