"""Writes the decided counts, each policy's on a thread of its own so that a slow write delays no other."""

import logging
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from sla_planner.exporter import Exporter
from sla_planner.kube.policies import Reporter
from sla_planner.kube.workloads.observed import Observed
from sla_planner.kube.workloads.writes import Scaler
from sla_planner.loop.policies import Tracked
from sla_planner.planning import Cause, Decision, Reason, describe
from sla_planner.policy import Mode, Policy, WorkloadId

_log = logging.getLogger(__name__)

_WRITERS = 16  # scales 500 policies in a few seconds, with room left when an admission webhook hangs on some
_WITHHELD = {Mode.DRY_RUN: "dry run: nothing written", Mode.PUBLISH: "published for another autoscaler to apply"}


class Actuator:
    def __init__(self, scaler: Scaler, reporter: Reporter, exporter: Exporter, leading: Callable[[], bool]) -> None:
        self._scaler, self._reporter, self._exporter, self._leading = scaler, reporter, exporter, leading
        self._writers = ThreadPoolExecutor(_WRITERS, thread_name_prefix="scale")

    def close(self) -> None:
        self._writers.shutdown(cancel_futures=True)

    def act(self, tracked: Tracked, policy: Policy, decision: Decision, load_by_pod: Mapping[str, float]) -> str:
        """Start writing the counts that change. Returns why none may be written, if so."""
        withheld = _WITHHELD.get(policy.spec.mode) or ("" if self._leading() else "standing by: nothing written")
        if tracked.writing and not withheld:
            return "an earlier write is still under way"
        targets = decision.targets
        changed = {
            key: now
            for key, now in tracked.observed.items()
            if isinstance(now, Observed) and key in targets and targets[key] != now.workload.desired
        }
        if withheld or not changed:
            tracked.write = tracked.write_failure = None
            return withheld
        stuck = (pod for part in decision.components.values() for pod in part.stuck_pods)
        loads = {**load_by_pod, **dict.fromkeys(stuck, -math.inf)}  # stuck pods are removed first
        for key, now in changed.items():
            self._scaler.reserve(now, targets[key])
        tracked.write = self._writers.submit(self._write, tracked, policy, decision, changed, loads)
        return ""

    def _write(
        self,
        tracked: Tracked,
        policy: Policy,
        decision: Decision,
        changed: dict[WorkloadId, Observed],
        load_by_pod: Mapping[str, float],
    ) -> None:
        grows = {key: decision.targets[key] > now.workload.desired for key, now in changed.items()}
        failure, events = None, set()  # on a policy resource, one Event covers all workloads that moved the same way
        try:
            for key in sorted(changed, key=grows.__getitem__):  # shrinks first, to free GPUs for the growth
                refused = self._scaler.scale(changed[key], decision.targets[key], load_by_pod)
                self._exporter.count_write(policy, key, refused.reason if refused else None)
                failure = failure or refused
                if not refused and (about := tracked.event_object(key)):
                    events.add((about, "ScaledUp" if grows[key] else "ScaledDown"))
            for about, reason in events:
                self._reporter.event(about, reason, describe(policy, decision).removeprefix(f"{policy.key}: "))
        except Exception as error:
            _log.exception("%s: scaling failed", policy.key)
            failure = Cause(Reason.INTERNAL_ERROR, repr(error))
        tracked.write_failure = failure
