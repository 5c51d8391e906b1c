"""Carrying decisions out, each policy's on a thread of its own so that a slow write delays no other.

The planner writes nothing to them. Each is reported until someone changes its count, deletes it or scales it otherwise.
"""

import logging
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

from sla_planner.exporter import Exporter
from sla_planner.kube.client.api import Json
from sla_planner.kube.policies import PolicyResource, Reporter
from sla_planner.kube.workloads.observed import Observed
from sla_planner.kube.workloads.writes import Scaler
from sla_planner.loop.sources import Entry
from sla_planner.loop.tracked import Tracked
from sla_planner.planning import Cause, Decision, Missing, Reason, describe
from sla_planner.policy import Component, Mode, Policy, Role, ScaleTargetRef, WorkloadId

_log = logging.getLogger(__name__)

_WRITERS = 16  # scales 500 policies in a few seconds, with room left when an admission webhook hangs on some


@dataclass(frozen=True, slots=True)
class _Change:
    key: WorkloadId
    observed: Observed
    count: int

    @property
    def grows(self) -> bool:
        return self.count > self.observed.workload.desired


class Actuator:
    def __init__(self, scaler: Scaler, reporter: Reporter, exporter: Exporter, leading: Callable[[], bool]) -> None:
        self._scaler, self._reporter, self._exporter = scaler, reporter, exporter
        self._leading = leading
        self._writers = ThreadPoolExecutor(_WRITERS, thread_name_prefix="scale")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writers.shutdown(cancel_futures=True)

    def act(self, tracked: Tracked, policy: Policy, decision: Decision, load_by_pod: Mapping[str, float]) -> str | None:
        """Start writing the counts that change, or say why none is written."""
        if policy.spec.mode is Mode.DRY_RUN:
            withheld = "dry run: nothing written"
        elif policy.spec.mode is Mode.PUBLISH:
            withheld = "published for another autoscaler to apply"
        elif not self._leading():
            withheld = "standing by: nothing written"
        elif tracked.writing:
            return "an earlier write is still under way"
        else:
            withheld = None
        changes = [] if withheld else _changes(tracked, decision)
        if changes:
            stuck = (pod for part in decision.components.values() for pod in part.stuck_pods)
            load_by_pod = {**load_by_pod, **dict.fromkeys(stuck, -math.inf)}  # they look busy, but serve nobody
            for change in changes:
                self._scaler.reserve(change.observed, change.count)
            tracked.write = self._writers.submit(self._write, tracked, policy, decision, changes, load_by_pod)
        else:
            tracked.write = tracked.write_failure = None
        return withheld

    def _write(
        self,
        tracked: Tracked,
        policy: Policy,
        decision: Decision,
        changes: list[_Change],
        load_by_pod: Mapping[str, float],
    ) -> None:
        failure = None
        events = {}  # on a policy resource, one Event covers all the workloads that moved the same way
        try:
            for change in changes:
                refused = self._scaler.scale(change.observed, change.count, load_by_pod)
                self._exporter.count_write(policy, change.key, refused.reason if refused else None)
                failure = failure or refused
                if not refused and (about := tracked.event_object(change.key)):
                    why = describe(policy, decision).removeprefix(f"{policy.key}: ")
                    events[about, "ScaledUp" if change.grows else "ScaledDown"] = why
            for (about, reason), why in events.items():
                self._reporter.event(about, reason, why)
        except Exception as error:
            _log.exception("%s: scaling failed", policy.key)
            failure = Cause(Reason.INTERNAL_ERROR, repr(error))
        tracked.write_failure = failure


def _changes(tracked: Tracked, decision: Decision) -> list[_Change]:
    """Shrinks first, so that the GPUs they free are there for the growth."""
    changes = [
        _Change(key, observed, count)
        for key, count in decision.targets.items()
        if isinstance(observed := tracked.observed[key], Observed) and count != observed.workload.desired
    ]
    return sorted(changes, key=lambda change: change.grows)


@dataclass
class _Left:
    view: Tracked  # of a dry-run policy on this workload alone, by which it is observed and gets its Events
    replicas: int | None  # its count when it was left; None until it is first seen
    asleep: bool = False
    scaled_otherwise: bool = False


class LeftBehind:
    def __init__(self) -> None:
        self._left: dict[str, dict[ScaleTargetRef, _Left]] = {}  # by the key of the policy that left them

    def restore(self, resource: PolicyResource) -> None:
        """Take up what an earlier planner reported."""
        if resource.accepted:
            for ref, replicas in resource.left_behind.items():
                self._add(resource.accepted.policy, ref, replicas)

    def edited(self, before: Policy, after: Policy) -> None:
        if before is after:
            return
        for ref in _targets(after):
            self._left.get(after.key, {}).pop(ref, None)
        if before.spec.mode is not Mode.DRY_RUN:
            for ref in _targets(before) - _targets(after):
                self._add(before, ref, None)

    def deleted(self, tracked: Tracked) -> None:
        policy = tracked.entry.policy
        if policy and policy.spec.scale_to_zero and policy.spec.mode is not Mode.DRY_RUN:
            roles = {key.role for key in tracked.observed}
            awake = {
                key.role
                for key, each in tracked.observed.items()
                if isinstance(each, Observed) and each.workload.desired
            }
            for key, settings in policy.workloads.items():
                if key.role in roles - awake:
                    self._add(policy, settings.scale_target_ref, 0, asleep=True)

    @property
    def keys(self) -> set[str]:
        return set(self._left)

    def to_observe(self) -> list[Policy]:
        return [policy for some in self._left.values() for left in some.values() if (policy := left.view.entry.policy)]

    def update(self, observed: Mapping[str, dict[WorkloadId, Observed | Missing]]) -> None:
        for key, some in self._left.items():
            self._left[key] = {ref: left for ref, left in some.items() if _is_still_left(left, observed)}
        self._left = {key: some for key, some in self._left.items() if some}

    def cause(self, key: str) -> Cause | None:
        details = [_describe(ref, left) for ref, left in self._reported(key).items()]
        return Cause(Reason.REPLICAS_LEFT_BEHIND, "; ".join(details)) if details else None

    def views(self, key: str) -> list[Tracked]:
        return [left.view for left in self._reported(key).values()]

    def as_status(self, key: str) -> list[Json]:
        return [
            {"scaleTargetRef": ref.model_dump(mode="json", exclude_none=True)}
            | ({} if left.replicas is None else {"replicas": left.replicas})
            for ref, left in self._reported(key).items()
        ]

    def _reported(self, key: str) -> dict[ScaleTargetRef, _Left]:
        some = sorted(self._left.get(key, {}).items(), key=lambda item: repr(item[0]))
        return {ref: left for ref, left in some if not left.scaled_otherwise}

    def _add(self, policy: Policy, ref: ScaleTargetRef, replicas: int | None, asleep: bool = False) -> None:
        components = {Role.AGGREGATED: Component.model_validate({"scaleTargetRef": ref, "maxReplicas": 1})}
        name = f"{policy.metadata.name}:{ref.kind}:{ref.name}:{ref.component}"  # no real policy has such a name
        alone = {
            "metadata": policy.metadata.model_copy(update={"name": name}),
            "spec": policy.spec.model_copy(update={"components": components, "mode": Mode.DRY_RUN}),
        }
        view = Tracked(Entry(policy.key, policy.model_copy(update=alone)))
        self._left.setdefault(policy.key, {})[ref] = _Left(view, replicas, asleep)


def _targets(policy: Policy) -> set[ScaleTargetRef]:
    return {settings.scale_target_ref for settings in policy.workloads.values()}


def _is_still_left(left: _Left, observed: Mapping[str, dict[WorkloadId, Observed | Missing]]) -> bool:
    assert left.view.entry.policy is not None
    left.view.observed = observed[left.view.entry.policy.key]
    (found,) = left.view.workloads.values()
    if isinstance(found, Missing):
        return found.reason is not Reason.TARGET_NOT_FOUND
    left.scaled_otherwise = found.blocked is not None and found.blocked.reason is Reason.COMPETING_WRITER
    left.replicas = found.desired if left.replicas is None else left.replicas
    return found.desired == left.replicas and (left.asleep or found.desired > 0)


def _describe(ref: ScaleTargetRef, left: _Left) -> str:
    name = " ".join(filter(None, (ref.kind, ref.name, ref.component)))
    if left.asleep:
        return f"{name} was asleep when its policy went, and no request will wake it"
    return f"{name} left the policy" + (f" with its count at {left.replicas}" if left.replicas else "")
