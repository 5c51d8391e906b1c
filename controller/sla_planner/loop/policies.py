"""The policies that the loop follows: which version of each is in force, and what is kept about it between cycles."""

import math
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sla_planner.errors import InputError, PlannerError
from sla_planner.kube.client.objects import ObjectRef, Selector
from sla_planner.kube.policies import Accepted, PolicyResource
from sla_planner.kube.workloads.cluster import Cluster
from sla_planner.kube.workloads.observed import Observed
from sla_planner.loop.left_behind import LeftBehind
from sla_planner.loop.settings import Settings
from sla_planner.loop.warm_start import WarmStart
from sla_planner.planning import Cause, Missing, Reason, State, Workload
from sla_planner.policy import Mode, Policy, WorkloadId, load_policies
from sla_planner.records.files import Record
from sla_planner.words import duration

_APPLY_S = 600.0  # for another autoscaler to follow a published count: twice an HPA's default wait before a shrink
_HPA_TOLERANCE = 0.1  # it ignores a smaller change


def advise(cause: Cause) -> str:
    return f"{cause.detail.rstrip('.')}. {cause.reason.advice}" if cause.detail else cause.reason.advice


@dataclass(frozen=True, slots=True)
class Entry:
    """One policy as its source has it now."""

    key: str
    policy: Policy | None  # an invalid resource may still name its workloads
    resource: PolicyResource | None = None
    invalid: Cause | None = None
    stale: Missing | None = None  # why it may be out of date
    refused: Cause | None = None  # why `policy` is an earlier version than the source has


class PolicyFile:
    """A file's policies, as of its last version that could run. Raises InputError if the first cannot."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self._is_regular = path.is_file()  # a pipe can be read only once
        self._seen = self._read = self._version()
        self._refused: Cause | None = None
        self._policies = self._load()

    def entries(self) -> list[Entry]:
        """A change is read once it has stood for a cycle, so that a half-written file is not taken for the whole."""
        before, self._seen = self._seen, self._version()
        if self._is_regular and before == self._seen != self._read:
            self._read = self._seen
            try:
                self._policies, self._refused = self._load(), None
            except InputError as error:
                detail = "the edit is refused, and the file's last valid version is followed until the planner stops"
                self._refused = Cause(Reason.INVALID_POLICY, f"{detail}: {' '.join(str(error).split())}")
        return [Entry(policy.key, policy, refused=self._refused) for policy in self._policies]

    def check_some_can_run(self, cluster: Cluster) -> None:
        """Raise if no policy can run. If one can, the others' problems are reported in each cycle instead."""
        observed = cluster.observe(self._policies)
        problems = []
        for policy in self._policies:
            problem = next((one for one in observed[policy.key].values() if isinstance(one, Missing)), None)
            denied = [] if problem or self._settings.dry_run else cluster.denied(policy)
            lacking = " or ".join(str(permission) for permission in denied if permission.required)
            if not (problem or lacking):
                return
            problems.append(problem or Cause(Reason.PERMISSION_DENIED, f"RBAC forbids the planner to {lacking}"))
        error = InputError if problems[0].reason is Reason.TARGET_NOT_FOUND else PlannerError
        others = f" None of the other {len(problems) - 1} policies can run either." if len(problems) > 1 else ""
        raise error(f"{self._policies[0].key}: {advise(problems[0])}{others}")

    def _load(self) -> list[Policy]:
        """The file's policies that are in this planner's shard. The file is refused whole if one of them cannot run."""
        selector, namespaces = Selector.parse(self._settings.selector), self._settings.namespaces
        policies = [
            policy
            for policy in load_policies(self._path)
            if selector.matches(policy.metadata.labels) and (not namespaces or policy.metadata.namespace in namespaces)
        ]
        if not policies:
            raise InputError(f"{self._path} has no {self._settings.shard}. Check --namespace and --selector.")
        for policy in policies:
            try:
                self._settings.admit(policy)
            except InputError as error:
                raise InputError(f"{self._path}: {policy.key}: {error}") from None
        return policies

    def _version(self) -> object:
        with suppress(OSError):
            found = self._path.stat()
            return found.st_ino, found.st_size, found.st_ctime_ns
        return None


@dataclass
class Running:
    """What only a valid policy has."""

    inputs: object  # the settings whose change discards the state; the objective and the bounds are not among them
    state: State
    warm_start: WarmStart
    outage: Reason | None = None  # of Prometheus, at the last reading


@dataclass
class Tracked:
    entry: Entry
    running: Running | None = None  # None while the policy is invalid
    accepted: Accepted | None = None  # of a resource
    observed: dict[WorkloadId, Observed | Missing] = field(default_factory=dict)
    left: LeftBehind = field(default_factory=LeftBehind)
    record: Record | None = None  # of the last decision
    write: Future[None] | None = None
    write_failure: Cause | None = None  # of the last attempt
    told_at: dict[tuple[str, bool], tuple[float, str]] = field(default_factory=dict)  # by reason and leadership
    misses_objective: bool = False
    status_sent_at: float = -math.inf
    deleted: bool = False
    unapplied_at: dict[tuple[WorkloadId, int, bool], float] = field(default_factory=dict)  # by count and direction

    @property
    def workloads(self) -> dict[WorkloadId, Workload | Missing]:
        return {key: each if isinstance(each, Missing) else each.workload for key, each in self.observed.items()}

    @property
    def writing(self) -> bool:
        return self.write is not None and not self.write.done()

    @property
    def obstacle(self) -> Cause | None:
        """What keeps a count from being read or written. By the record, in which a dry run is never blocked."""
        workloads = self.record.snapshot.workloads if self.record else {}
        causes = (each if isinstance(each, Missing) else each.blocked for each in workloads.values())
        return next(filter(None, causes), self.write_failure)

    def unconsumed(self) -> list[Cause]:
        """Why published counts are not applied. Called once a cycle, to time those that a workload does not follow."""
        published = self.record.decision.targets if self.record and self.record.policy.spec.mode is Mode.PUBLISH else {}
        causes, now, earlier, self.unapplied_at = [], time.monotonic(), self.unapplied_at, {}
        for key, found in self.observed.items():
            if isinstance(found, Missing):
                continue
            count, ref = found.workload.desired, found.target.ref
            if found.unconsumed:
                causes.append(found.unconsumed)
            elif abs(published.get(key, count) - count) > _HPA_TOLERANCE * count:
                gap = key, count, published[key] > count
                self.unapplied_at[gap] = earlier.get(gap, now)
                if now - self.unapplied_at[gap] >= _APPLY_S:
                    stayed = f"{ref.kind} {ref.name} has stayed at {count} for over {duration(_APPLY_S)}"
                    causes.append(Cause(Reason.NOT_CONSUMED, f"{stayed}, and {published[key]} is published"))
        return causes

    def follow(self, entry: Entry, settings: Settings) -> None:
        """Run the entry's policy or, if that is refused, the last valid one. With neither, `entry.invalid` is set."""
        known, resource = self.entry.resource, entry.resource
        if known and resource and known.ref.uid != resource.ref.uid:  # deleted and created again
            self.accepted = None
        refusal = entry.invalid or (entry.policy and self._run(entry.policy, settings))
        if not refusal:
            self.entry = entry
            self.accepted = Accepted(resource.generation, entry.policy) if resource and entry.policy else None
            return
        # The status may be ahead of this planner's memory, since a standby need not have seen every version.
        versions = filter(None, (self.accepted, resource.accepted if resource else None))
        last = self.accepted = max(versions, key=lambda version: version.generation, default=None)
        if last and resource:
            # The present annotations count if they are valid, so that a policy can be paused while its spec is refused.
            policy = last.policy.model_copy(update={"metadata": resource.metadata or last.policy.metadata})
            if not self._run(policy, settings):
                detail = f"the edit is refused, and generation {last.generation} is still followed: {refusal.detail}"
                self.accepted = Accepted(last.generation, policy)
                self.entry = replace(entry, policy=policy, invalid=None, refused=Cause(refusal.reason, detail))
                return
        self.stop()
        self.entry = replace(entry, invalid=refusal)

    def _run(self, policy: Policy, settings: Settings) -> Cause | None:
        """Start the policy unless it already runs with the same inputs. If it is refused, nothing changes."""
        spec = policy.spec
        workloads = {key: (one.scale_target_ref, one.selector, one.queries) for key, one in policy.workloads.items()}
        inputs = workloads, spec.engine, spec.frontend, spec.queries, spec.profile, spec.gpu_budget.pool
        if not (self.running and self.running.inputs == inputs):
            try:
                initial = settings.admit(policy)
            except InputError as error:
                return Cause(Reason.INVALID_POLICY, str(error))
            self.stop()
            self.running = Running(inputs, initial, WarmStart(initial))
        return None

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
