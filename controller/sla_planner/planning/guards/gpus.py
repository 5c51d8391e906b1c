"""GPU budgets: GPUs go where they prevent most misses, and growth waits until the GPUs it needs are free."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from sla_planner.planning.arrays import NEGLIGIBLE
from sla_planner.planning.decision import ComponentDecision, Decision, Proposal
from sla_planner.planning.reasons import Reason
from sla_planner.planning.schedules import scheduled_minimums
from sla_planner.planning.snapshot import Cause, Missing, Snapshot, Workload, resources_of
from sla_planner.policy import Mode, Policy, Role, WorkloadId

PoolMember: TypeAlias = tuple[Policy, dict[WorkloadId, Workload | Missing], Decision | None]

_UNMODELLED_MISSES = 0.05  # the share of requests taken to miss for one replica less, where no model says


@dataclass(frozen=True, slots=True)
class _GpuRequest:
    """The replicas that one workload wants."""

    wanted: int
    fewest: int
    gpus: int
    workload: Workload
    expected_misses: dict[int, float]
    weight: float = 1.0  # requests a second, times priority

    def added_misses(self) -> Iterator[float]:
        """The misses for each GPU that giving up each replica would add, from the top one down.

        Once every request misses, one replica fewer adds none, and a starved component would look like the cheapest
        to starve further. So the figure also grows with the misses already there and the depth of the cut.

        Replicas that are not coming cost nothing to give up. One is kept, as it shows when they can be had again.
        """
        counts = np.arange(self.wanted, self.fewest - 1, -1)
        misses = np.minimum(_UNMODELLED_MISSES * np.arange(len(counts)), 1.0)
        if self.expected_misses:
            misses = np.interp(counts, *np.array(sorted(self.expected_misses.items())).T)
        added = np.diff(misses) + (misses[1:] + NEGLIGIBLE) * (self.wanted / counts[:-1]) ** 3
        if self.workload.is_stalled:
            added[counts[1:] > self.workload.expected] = 0.0
        yield from (np.maximum.accumulate(added) * self.weight / self.gpus).tolist()


def _gpus_of(policy: Policy, key: WorkloadId, workload: Workload) -> int | None:
    return resources_of(policy, {key: workload})[key].gpus


def _minimums(policy: Policy, counts: dict[WorkloadId, int], scheduled: dict[Role, int]) -> dict[WorkloadId, int]:
    """What must stay of these counts. A component's own or scheduled minimum falls on its most numerous variants."""
    fewest = {key: min(policy.workloads[key].min_replicas, count) for key, count in counts.items()}
    for key in sorted(counts, key=lambda key: -counts[key]):
        kept = sum(count for other, count in fewest.items() if other.role is key.role)
        minimum = max(policy.spec.components[key.role].min_replicas, scheduled[key.role])
        fewest[key] = min(fewest[key] + max(minimum - kept, 0), counts[key])
    return fewest


def _fit_within(gpus: int, requests: Sequence[_GpuRequest]) -> list[int]:
    """Give up the replicas that prevent fewest misses, until the requests fit or only their minimums are left."""
    counts = [request.wanted for request in requests]
    excess = sum(request.wanted * request.gpus for request in requests) - gpus
    if excess <= 0:
        return counts
    given_up = []
    for _, index in heapq.merge(*([(added, i) for added in one.added_misses()] for i, one in enumerate(requests))):
        if excess <= 0:
            break
        counts[index] -= 1
        excess -= requests[index].gpus
        given_up.append(index)
    for index in reversed(given_up):  # a large replica may have freed room for small ones
        if requests[index].gpus <= -excess:
            counts[index] += 1
            excess += requests[index].gpus
    return counts


def _fitted(
    policy: Policy,
    gpus: int,
    workloads: dict[WorkloadId, Workload],
    wanted: dict[WorkloadId, int],
    fewest: dict[WorkloadId, int],
    misses: dict[WorkloadId, dict[int, float]],
) -> dict[WorkloadId, int]:
    """The wanted counts, cut to fit. A workload that may not be written, or whose GPUs are unknown, is not cut."""
    requests = {
        key: _GpuRequest(
            wanted[key], wanted[key] if policy.paused or one.blocked else fewest[key], size, one, misses.get(key, {})
        )
        for key, one in workloads.items()
        if (size := _gpus_of(policy, key, one))
    }
    return wanted | dict(zip(requests, _fit_within(gpus, list(requests.values())), strict=True))


def _lent_gpus(policy: Policy, workloads: dict[WorkloadId, Workload]) -> int:
    """The GPUs that stalled variants claim and do not hold. While the claim cannot be cut, others may use them."""
    stalled = {key: one for key, one in workloads.items() if key.variant and one.is_stalled}
    return sum(
        max(one.claimed - max(one.held, one.expected + one.draining), 0) * (_gpus_of(policy, key, one) or 0)
        for key, one in stalled.items()
    )


def cut_to_own_budget(
    policy: Policy, workloads: dict[WorkloadId, Workload], counts: dict[WorkloadId, int], scheduled: dict[Role, int]
) -> dict[WorkloadId, int]:
    if policy.spec.gpu_budget.max is None:
        return counts
    gpus = policy.spec.gpu_budget.max + _lent_gpus(policy, workloads)
    return _fitted(policy, gpus, workloads, counts, _minimums(policy, counts, scheduled), {})


def keep_within_budget(
    policy: Policy,
    snapshot: Snapshot,
    proposals: dict[WorkloadId, Proposal],
    scheduled: dict[Role, int],
    floors: dict[WorkloadId, int],
    expected_misses: dict[WorkloadId, dict[int, float]],
) -> dict[WorkloadId, Proposal]:
    """Keep to the policy's own budget and to its allowance of a pool. Neither cuts a minimum or one of the `floors`."""
    own, allowance = policy.spec.gpu_budget.max, snapshot.gpu_allowance
    if allowance is None and own is None:
        return proposals
    seen = {key: workload for key, workload in snapshot.workloads.items() if isinstance(workload, Workload)}
    if unknown := [key for key, one in snapshot.workloads.items() if not _is_countable(policy, key, one)]:
        reason = Reason.GPU_COUNT_UNKNOWN if unknown[0] in seen else Reason.WAITING_FOR_GPUS
        detail = f"what {unknown[0]} holds cannot be counted against the budget"
        return {key: p.adjusted(min(p.replicas, p.current), reason, detail) for key, p in proposals.items()}

    sizes = {key: _gpus_of(policy, key, workload) or 0 for key, workload in seen.items()}
    lent = _lent_gpus(policy, seen) if floors else 0
    stated, budget = (min(n for n in (own and own + more, allowance) if n is not None) for more in (0, lent))
    wanted = {key: proposal.replicas for key, proposal in proposals.items()}
    fewest = {
        key: max(n, min(floors.get(key, 0), wanted[key])) for key, n in _minimums(policy, wanted, scheduled).items()
    }
    counts = _fitted(policy, budget, seen, wanted, fewest, expected_misses)
    free = max(budget - sum(workload.claimed * sizes[key] for key, workload in seen.items()), 0)
    leaving = any(workload.draining or counts[key] < workload.desired for key, workload in seen.items())
    result, detail = {}, f"the budget is {stated} GPUs"
    for key, proposal in sorted(proposals.items(), key=lambda item: item[1].current):
        proposal = proposal.adjusted(counts[key], Reason.GPU_BUDGET, detail)
        if not sizes[key]:
            result[key] = proposal.adjusted(proposal.current, Reason.GPU_COUNT_UNKNOWN)
            continue
        room = 0 if lent and seen[key].is_stalled else free // sizes[key]
        growth = min(max(proposal.replicas - proposal.current, 0), room)
        free -= growth * sizes[key]
        why = (Reason.WAITING_FOR_GPUS, "") if leaving else (Reason.GPU_BUDGET, detail)
        result[key] = proposal.adjusted(min(proposal.replicas, proposal.current + growth), *why)
    return result


def _is_countable(policy: Policy, key: WorkloadId, workload: Workload | Missing) -> bool:
    """A workload that is deleted or has no replicas holds no GPUs."""
    if isinstance(workload, Missing):
        return workload.reason is Reason.TARGET_NOT_FOUND
    return bool(_gpus_of(policy, key, workload)) or not workload.claimed


def share_gpus(pool_gpus: int, members: Sequence[PoolMember]) -> dict[str, int]:
    """Each member's allowance, by policy key, from its workloads now and its previous decision.

    Whatever the members then do within their allowances, the pool is not exceeded: a member is allowed more than it
    holds only out of GPUs that are free now. Nothing is free while any member's holding cannot be counted.
    """
    requests: list[_GpuRequest] = []
    owners: list[str] = []
    held = dict.fromkeys((policy.key for policy, _, _ in members), 0)
    countable = True
    for policy, workloads, decision in members:
        for key, workload in workloads.items():
            countable &= _is_countable(policy, key, workload)
            if isinstance(workload, Workload) and (gpus := _gpus_of(policy, key, workload)):
                held[policy.key] += workload.claimed * gpus
                requests.append(_request(policy, key, workload, gpus, decision))
                owners.append(policy.key)
    fair = dict.fromkeys(held, 0)
    for owner, request, count in zip(owners, requests, _fit_within(pool_gpus, requests), strict=True):
        fair[owner] += count * request.gpus

    free = max(pool_gpus - sum(held.values()), 0) if countable else 0
    allowances = {}
    for policy, _, _ in sorted(members, key=lambda member: -member[0].spec.gpu_budget.priority):
        granted = min(max(fair[policy.key] - held[policy.key], 0), free)
        free -= granted
        allowances[policy.key] = min(fair[policy.key], held[policy.key] + granted)
    # What nobody requests is spread out, so that a member can grow in the cycle in which it first wants to.
    spare = min(free, max(pool_gpus - sum(fair.values()), 0)) // max(len(members), 1)
    return {key: allowance + spare for key, allowance in allowances.items()}


def _request(policy: Policy, key: WorkloadId, workload: Workload, gpus: int, decision: Decision | None) -> _GpuRequest:
    part = decision.components.get(key) if decision else None
    if decision is None or part is None or part.target is None or _cannot_act(policy, workload):
        return _GpuRequest(workload.desired, workload.desired, gpus, workload, {})
    parts = {other: one for other, one in decision.components.items() if other in policy.workloads and one.adjustments}
    asked = {other: _before_budget(one) for other, one in parts.items()}
    wanted, lead_s = asked[key], max(one.startup_s or 0.0 for one in parts.values())
    if own := policy.spec.gpu_budget.max:
        wanted = min(wanted, max(own // gpus, part.target))
    scheduled = scheduled_minimums(policy, decision.time_s, lead_s)
    fewest = max(policy.workloads[key].min_replicas, _minimums(policy, asked, scheduled)[key])
    if decision.fallback and decision.fallback.reason is not Reason.LEARNING:  # its need is unknown, not small
        fewest = max(fewest, workload.desired)
        wanted = max(wanted, workload.desired)
    weight = policy.spec.gpu_budget.priority * max(decision.arrivals_per_s or 0.0, NEGLIGIBLE)
    return _GpuRequest(wanted, min(fewest, wanted), gpus, workload, part.expected_misses, weight)


def _before_budget(part: ComponentDecision) -> int:
    budgeted = (Reason.GPU_BUDGET, Reason.WAITING_FOR_GPUS, Reason.GPU_COUNT_UNKNOWN)
    return next((step.before for step in part.adjustments if step.reason in budgeted), part.adjustments[-1].after)


def _cannot_act(policy: Policy, workload: Workload) -> bool:
    return policy.paused or workload.blocked is not None or policy.spec.mode is Mode.DRY_RUN


def floors_under(
    doubt: Cause | None, policy: Policy, workloads: dict[WorkloadId, Workload | Missing], scheduled: dict[Role, int]
) -> dict[WorkloadId, int]:
    """The lowest count that each workload may be given; empty without a doubt.

    It depends on no reading and no memory, so it is the same after a restart.
    """
    if doubt is None:
        return {}
    seen = {key: workload for key, workload in workloads.items() if isinstance(workload, Workload)}
    counts = {key: min(workload.desired, policy.workloads[key].max_replicas) for key, workload in seen.items()}
    return cut_to_own_budget(policy, seen, counts, scheduled)


def keep_floors(proposals: dict[WorkloadId, Proposal], floors: dict[WorkloadId, int]) -> dict[WorkloadId, Proposal]:
    return {key: one.kept_up_to(floors.get(key, 0), Reason.INSUFFICIENT_EVIDENCE) for key, one in proposals.items()}
