"""What the loop keeps about one policy from cycle to cycle."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from sla_planner.kube import ObjectRef, Observed
from sla_planner.loop._learner import Learner
from sla_planner.loop._sources import Entry
from sla_planner.planning import Cause, Missing, Reason, Workload
from sla_planner.policy import Role
from sla_planner.records import Record


@dataclass
class Tracked:
    entry: Entry
    learner: Learner | None = None  # None while the policy is invalid
    observed: dict[Role, Observed | Missing] = field(default_factory=dict)
    record: Record | None = None  # of the last decision
    write: Future[None] | None = None
    write_failure: Cause | None = None  # of the last attempt
    warned_at: dict[tuple[Reason, bool], float] = field(default_factory=dict)  # by reason, and whether it led then
    status_sent_at: float | None = None

    @property
    def workloads(self) -> dict[Role, Workload | Missing]:
        return {role: each if isinstance(each, Missing) else each.workload for role, each in self.observed.items()}

    @property
    def writing(self) -> bool:
        return self.write is not None and not self.write.done()

    @property
    def obstacle(self) -> Cause | None:
        """What keeps a count from being read or written."""
        causes = (each if isinstance(each, Missing) else each.blocked for each in self.workloads.values())
        return next(filter(None, causes), self.write_failure)

    def event_object(self, role: Role | None = None) -> ObjectRef | None:
        """Events go on the policy. One from a file is not in the cluster, so they go on a workload."""
        if self.entry.resource:
            return self.entry.resource.ref
        candidates = [self.observed[role]] if role else self.observed.values()
        return next((each.target.replicas.holder for each in candidates if isinstance(each, Observed)), None)
