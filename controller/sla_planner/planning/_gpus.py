"""GPU budgets: GPUs go where they prevent most misses, and growth waits until the GPUs it needs are free."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from sla_planner.planning._decision import Decision
from sla_planner.planning._guards import Proposal
from sla_planner.planning._reasons import Reason
from sla_planner.planning._snapshot import Missing, Workload
from sla_planner.policy import Mode, Policy, Role

Member: TypeAlias = tuple[Policy, dict[Role, Workload | Missing], Decision | None]

_UNMODELLED_HARM = 0.05  # the share of requests taken to miss for one replica less, where no model says


@dataclass(frozen=True, slots=True)
class Claim:
    """One component's wish for GPUs."""

    wanted: int
    fewest: int
    gpus: int
    expected_misses: dict[int, float]
    weight: float = 1.0  # requests a second, times priority

    def harms(self) -> Iterator[float]:
        """The misses for each GPU that giving up each replica would add, from the top one down.

        Once every request misses, one replica fewer adds none, and a starved component would look like the cheapest
        to starve further. So the harm also grows with the misses already there and the depth of the cut.
        """
        counts = np.arange(self.wanted, self.fewest - 1, -1)
        misses = np.minimum(_UNMODELLED_HARM * np.arange(len(counts)), 1.0)
        if self.expected_misses:
            misses = np.interp(counts, *np.array(sorted(self.expected_misses.items())).T)
        rising = np.maximum.accumulate(np.diff(misses) + (misses[1:] + 1e-9) * (self.wanted / counts[:-1]) ** 3)
        yield from (rising * self.weight / self.gpus).tolist()


def gpus_of(policy: Policy, role: Role, workload: Workload) -> int | None:
    return policy.spec.components[role].gpus_per_replica or workload.gpus_per_replica or None


def fit_within(gpus: int, claims: Sequence[Claim]) -> list[int]:
    """Give up the least harmful replicas until the claims fit, or until only their minimums are left."""
    counts = [claim.wanted for claim in claims]
    excess = sum(claim.wanted * claim.gpus for claim in claims) - gpus
    if excess <= 0:
        return counts
    given_up = []
    for _, index in heapq.merge(*([(harm, i) for harm in claim.harms()] for i, claim in enumerate(claims))):
        if excess <= 0:
            break
        counts[index] -= 1
        excess -= claims[index].gpus
        given_up.append(index)
    for index in reversed(given_up):  # a large replica may have freed room for small ones
        if claims[index].gpus <= -excess:
            counts[index] += 1
            excess += claims[index].gpus
    return counts


def keep_within_budget(
    policy: Policy,
    budget: int,
    workloads: dict[Role, Workload | Missing],
    proposals: dict[Role, Proposal],
    expected_misses: dict[Role, dict[int, float]],
) -> dict[Role, Proposal]:
    seen = {role: workload for role, workload in workloads.items() if isinstance(workload, Workload)}
    sizes = {role: gpus for role, workload in seen.items() if (gpus := gpus_of(policy, role, workload))}
    if len(sizes) < len(workloads):
        reason = Reason.GPU_COUNT_UNKNOWN if len(seen) == len(workloads) else Reason.WAITING_FOR_GPUS
        detail = "what the components hold cannot be counted against the budget"
        return {role: p.adjusted(min(p.replicas, p.current), reason, detail) for role, p in proposals.items()}

    claims = []
    for role, proposal in proposals.items():
        frozen = policy.paused or seen[role].blocked
        fewest = proposal.replicas if frozen else min(policy.spec.components[role].min_replicas, proposal.replicas)
        claims.append(Claim(proposal.replicas, fewest, sizes[role], expected_misses[role]))
    free = max(budget - sum((w.desired + w.draining) * sizes[role] for role, w in seen.items()), 0)
    counts = dict(zip(proposals, fit_within(budget, claims), strict=True))
    leaving = any(w.draining or counts[role] < w.desired for role, w in seen.items())
    result = {}
    for role, proposal in sorted(proposals.items(), key=lambda item: item[1].current):
        proposal = proposal.adjusted(counts[role], Reason.GPU_BUDGET, f"the budget is {budget} GPUs")
        growth = min(max(proposal.replicas - proposal.current, 0), free // sizes[role])
        free -= growth * sizes[role]
        reason = Reason.WAITING_FOR_GPUS if leaving else Reason.GPU_BUDGET
        result[role] = proposal.adjusted(min(proposal.replicas, proposal.current + growth), reason)
    return result


def share_gpus(pool_gpus: int, members: Sequence[Member]) -> dict[str, int]:
    """Each member's allowance, by policy key, from its workloads now and its previous decision.

    Whatever the members then do within their allowances, the pool is not exceeded: a member is allowed more than it
    holds only out of GPUs that are free now. Nothing is free while any member's holding cannot be counted.
    """
    claims: list[Claim] = []
    owners: list[str] = []
    held = dict.fromkeys((policy.key for policy, _, _ in members), 0)
    countable = True
    for policy, workloads, decision in members:
        for role, workload in workloads.items():
            if isinstance(workload, Missing):
                countable &= workload.reason is Reason.TARGET_NOT_FOUND
            elif gpus := gpus_of(policy, role, workload):
                held[policy.key] += (workload.desired + workload.draining) * gpus
                claims.append(_claim(policy, role, workload, gpus, decision))
                owners.append(policy.key)
            else:
                countable = False
    fair = dict.fromkeys(held, 0)
    for key, claim, count in zip(owners, claims, fit_within(pool_gpus, claims), strict=True):
        fair[key] += count * claim.gpus

    free = max(pool_gpus - sum(held.values()), 0) if countable else 0
    allowances = {}
    for policy, _, _ in sorted(members, key=lambda member: -member[0].spec.gpu_budget.priority):
        granted = min(max(fair[policy.key] - held[policy.key], 0), free)
        free -= granted
        allowances[policy.key] = min(fair[policy.key], held[policy.key] + granted)
    # What nobody claims is spread out, so that a member can grow in the cycle in which it first wants to.
    spare = min(free, max(pool_gpus - sum(fair.values()), 0)) // max(len(members), 1)
    return {key: allowance + spare for key, allowance in allowances.items()}


def _claim(policy: Policy, role: Role, workload: Workload, gpus: int, decision: Decision | None) -> Claim:
    part = decision.components.get(role) if decision else None
    if decision is None or part is None or part.target is None or _cannot_act(policy, workload):
        return Claim(workload.desired, workload.desired, gpus, {})
    budgeted = (Reason.GPU_BUDGET, Reason.WAITING_FOR_GPUS, Reason.GPU_COUNT_UNKNOWN)
    wanted = next((step.before for step in part.adjustments if step.reason in budgeted), part.target)
    if own := policy.spec.gpu_budget.max:
        wanted = min(wanted, max(own // gpus, part.target))
    fewest = policy.spec.components[role].min_replicas
    if decision.fallback and decision.arrivals_per_s is None:  # its need is unknown, which is not the same as small
        fewest = max(fewest, workload.desired)
    weight = policy.spec.gpu_budget.priority * max(decision.arrivals_per_s or 0.0, 1e-3)
    return Claim(wanted, min(fewest, wanted), gpus, part.expected_misses, weight)


def _cannot_act(policy: Policy, workload: Workload) -> bool:
    return policy.paused or workload.blocked is not None or policy.spec.mode is Mode.DRY_RUN
