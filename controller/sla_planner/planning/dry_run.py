"""A dry run follows its own counts, as if it had been obeyed, and compares them with the fleet that really runs.

The model learns only from the real fleet. The sizing and the guards see the imagined one, in which every replica that
is asked for serves after one start-up, and a removed one goes at once.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from sla_planner.planning.arrays import TINY
from sla_planner.planning.constants import HOUR_S, MINUTE_S
from sla_planner.planning.decision import LATENCIES, Decision, Verdict
from sla_planner.planning.evidence.replicas import RequestCounts
from sla_planner.planning.latency.forms import REQUESTS
from sla_planner.planning.latency.objective import MissShare
from sla_planner.planning.sizing.budget import ErrorBudget
from sla_planner.planning.sizing.needs import Need, SizingInput
from sla_planner.planning.snapshot import Snapshot, Workload
from sla_planner.policy import Role, WorkloadId
from sla_planner.policy.schema import Spec


@dataclass(frozen=True, slots=True)
class DryRun:
    spec: Spec  # a verdict is on these settings alone
    verdict: Verdict
    ready_at_s: dict[WorkloadId, tuple[float, ...]] = field(default_factory=dict)  # of each replica, soonest first
    queues: dict[Role, float] = field(default_factory=dict)  # requests that the imagined fleet has fallen behind by
    error_budget: ErrorBudget = field(default_factory=ErrorBudget)  # of its estimated misses, which set its margin

    def fleet(self, real: Snapshot) -> Snapshot:
        """With the imagined replicas in place of the real ones. A workload starts as it really is."""
        workloads = dict(real.workloads)
        for key, times_s in self.ready_at_s.items():
            if isinstance(one := workloads[key], Workload):
                ready = sum(at_s <= real.time_s for at_s in times_s)
                workloads[key] = Workload(len(times_s), ready, 0, 0, one.gpus_per_replica, one.startup_s, one.template)
        return replace(real, workloads=workloads)

    def shown(self, now: SizingInput) -> SizingInput:
        """With the imagined fleet's queues and error budget, and without the real one's misses.

        Without a trusted model, only the real fleet can show how many replicas are needed. Its queue then asks for a
        multiple of its own replicas, which does not grow with the imagined count.
        """
        workloads, misses = dict(now.evidence.workloads), dict(now.window.misses)
        for key, real in now.evidence.workloads.items():
            ready, queue = now.workloads[key].ready, self.queues.get(key.role, 0.0)
            if _is_modelled(now, key):
                misses = {name: share for name, share in misses.items() if name not in LATENCIES[key.role]}
                own = replace(real, ready=ready, warm=ready, silent=(), lost=0, overloaded=False)
                workloads[key] = replace(own, queue=queue, queued_s=0.0 if queue > max(ready, 1) else -1.0)
            elif real.running and ready < real.ready:  # its slack would be spread over fewer replicas
                workloads[key] = replace(real, running=real.running * real.ready / max(ready, 1))
        evidence, window = replace(now.evidence, workloads=workloads), replace(now.window, misses=misses)
        return replace(now, evidence=evidence, window=window, error_budget=self.error_budget)

    def after(
        self, now: SizingInput, needs: dict[Role, Need], real: Snapshot, decision: Decision, limited: bool
    ) -> "DryRun":
        """Add the time since the last snapshot to the verdict, and obey the decision."""
        time_s, hours, ready_at_s = real.time_s, now.evidence.elapsed_s / HOUR_S, dict(self.ready_at_s)
        fleet = self.fleet(real)
        for key, own in fleet.workloads.items():
            if isinstance(own, Workload):
                added = (time_s + (own.startup_s or 0.0),) * decision.targets[key]
                ready_at_s[key] = (ready_at_s.get(key, (0.0,) * own.ready) + added)[: len(added)]
        requests = (decision.arrivals_per_s or 0.0) * now.evidence.elapsed_s
        served = {
            role: self._served(now, role, one, requests) for role, one in needs.items() if _is_modelled(now, role)
        }
        missed = 1 - math.prod(1 - share for share, _ in served.values())
        compared = requests if len(served) == len(self.spec.components) and decision.miss_share is not None else 0.0
        counts = RequestCounts(with_ttft=compared, with_itl=compared)
        budget = self.error_budget.after(self.spec.objective, time_s, counts, {"ttft": MissShare(missed)}, not limited)
        verdict = Verdict(
            since_s=self.verdict.since_s,
            gpu_hours=self.verdict.gpu_hours + _held_gpus(fleet) * hours,
            actual_gpu_hours=self.verdict.actual_gpu_hours + _held_gpus(real) * hours,
            requests=self.verdict.requests + requests,
            compared_requests=self.verdict.compared_requests + compared,
            estimated_misses=self.verdict.estimated_misses + compared * missed,
            actual_misses=self.verdict.actual_misses + compared * (decision.miss_share or 0.0),
        )
        queues = {role: queue for role, (_, queue) in served.items()}
        # While a policy is paused its replicas are set by hand, and the planner would go on from those.
        return DryRun(self.spec, verdict, {} if now.policy.paused else ready_at_s, queues, budget)

    def _served(self, now: SizingInput, role: Role, need: Need, requests: float) -> tuple[float, float]:
        """The share of requests that would miss on a component's ready replicas, and the queue that is left.

        As in the replay that fitted the curve, the load is about a minute's, and includes the queue.
        """
        ready, queue = now.workloads[role].ready, self.queues.get(role, 0.0)
        per_s = float(now.history.averages[0, REQUESTS]) + queue / MINUTE_S
        if role not in now.policy.workloads and (curve := now.models[role].curve):  # of the present mix of variants
            capacity_per_s = curve.capacity_per_s
            share = float(np.interp(per_s / max(ready, TINY), curve.rates, curve.shares, right=1.0))
        else:
            capacity_per_s = need.replica_per_s / need.knee.safe_load(need.budget)
            share = float(replace(need, forecast_per_s=per_s).misses(np.array(ready))) if ready else 1.0
        return share, max(queue + requests - capacity_per_s * ready * now.evidence.elapsed_s, 0.0)


def _held_gpus(snapshot: Snapshot) -> int:
    return sum(
        one.held * (one.gpus_per_replica or 1) for one in snapshot.workloads.values() if isinstance(one, Workload)
    )


def _is_modelled(now: SizingInput, key: WorkloadId) -> bool:
    return now.models[key].curve is not None and now.models[key].doubt is None
