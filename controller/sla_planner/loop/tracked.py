"""What the loop keeps about one policy from cycle to cycle."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from sla_planner.kube.client.objects import ObjectRef
from sla_planner.kube.policies import Accepted
from sla_planner.kube.workloads.observed import Observed
from sla_planner.loop.sources import Entry
from sla_planner.loop.warm_start import WarmStart
from sla_planner.planning import Cause, Missing, Reason, State, Workload
from sla_planner.policy import Policy, WorkloadId
from sla_planner.records.files import Record


def inputs_of(policy: Policy) -> object:
    """The settings whose change discards the learned state. The objective and the bounds are not among them."""
    spec = policy.spec
    workloads = {key: (each.scale_target_ref, each.selector, each.queries) for key, each in policy.workloads.items()}
    return workloads, spec.engine, spec.frontend, spec.queries, spec.profile, spec.gpu_budget.pool


@dataclass
class Running:
    """What only a valid policy has."""

    inputs: object
    state: State
    warm_start: WarmStart
    outage: Reason | None = None  # of Prometheus, at the last reading


@dataclass
class Tracked:
    entry: Entry
    running: Running | None = None  # None while the policy is invalid
    accepted: Accepted | None = None  # of a resource
    observed: dict[WorkloadId, Observed | Missing] = field(default_factory=dict)
    record: Record | None = None  # of the last decision
    write: Future[None] | None = None
    write_failure: Cause | None = None  # of the last attempt
    told_at: dict[tuple[str, bool], tuple[float, str]] = field(default_factory=dict)  # by reason and leadership
    misses_objective: bool = False
    status_sent_at: float | None = None

    @property
    def workloads(self) -> dict[WorkloadId, Workload | Missing]:
        return {key: each if isinstance(each, Missing) else each.workload for key, each in self.observed.items()}

    @property
    def writing(self) -> bool:
        return self.write is not None and not self.write.done()

    @property
    def obstacle(self) -> Cause | None:
        """What keeps a count from being read or written."""
        causes = (each if isinstance(each, Missing) else each.blocked for each in self.workloads.values())
        return next(filter(None, causes), self.write_failure)

    def stop(self) -> None:
        if self.running:
            self.running.warm_start.cancel()
        self.running = self.record = None

    def event_object(self, key: WorkloadId | None = None) -> ObjectRef | None:
        """Events go on the policy. One from a file is not in the cluster, so they go on a workload."""
        if self.entry.resource:
            return self.entry.resource.ref
        candidates = [self.observed[key]] if key else self.observed.values()
        return next((each.target.replicas.holder for each in candidates if isinstance(each, Observed)), None)
