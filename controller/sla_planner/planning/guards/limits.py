"""The guards on one workload's count, in order. Each may change the count, and then says why."""

from dataclasses import dataclass
from typing import TypeAlias

from sla_planner.planning import constants
from sla_planner.planning.decision import Proposal
from sla_planner.planning.evidence.replicas import WorkloadEvidence
from sla_planner.planning.reasons import Reason
from sla_planner.planning.snapshot import Cause

# The time and count of each proposal that no later one has matched: oldest and highest first.
RecentPeaks: TypeAlias = tuple[tuple[float, int], ...]


@dataclass(frozen=True, slots=True)
class Limits:
    held: Cause | None  # paused, or another writer's
    distrust: Cause | None  # why no replica may be removed
    replicas: WorkloadEvidence
    futile: Cause | None  # why more replicas would not help
    unproven: bool  # the replicas that were last added have yet to show that they help
    room: int  # the replicas that may be added all the same, to try again
    delay_s: float  # scaleDownDelay
    minimum: int
    scheduled: int
    maximum: int


def guard(proposal: Proposal, limits: Limits, peaks: RecentPeaks | None, time_s: float) -> tuple[Proposal, RecentPeaks]:
    """With no `peaks`, as after a restart, the present count is taken to have been wanted just now."""
    current = proposal.current
    peaks = ((time_s, current),) if peaks is None else peaks
    if limits.held:
        return proposal.overruled(current, limits.held.reason, limits.held.detail), ((time_s, current),)
    if limits.distrust:
        proposal = proposal.kept_up_to(current, Reason.INSUFFICIENT_EVIDENCE, str(limits.distrust.reason))
    proposal = _mind_replicas(proposal, limits)
    recent = ((at_s, n) for at_s, n in peaks if n > proposal.replicas and 0 <= time_s - at_s < limits.delay_s)
    peaks = (*recent, (time_s, proposal.replicas))
    if not proposal.from_policy:
        at_s, peak = peaks[0]
        proposal = proposal.kept_up_to(
            peak, Reason.SCALE_DOWN_STABILIZED, f"{peak} were wanted {time_s - at_s:.0f} s ago"
        )
        most = max(2 * current, current + constants.MAX_STEP_UP)
        proposal = proposal.adjusted(min(max(proposal.replicas, current // 2), most), Reason.RATE_LIMITED)
    if not proposal.may_sleep:
        proposal = proposal.adjusted(max(proposal.replicas, limits.minimum), Reason.AT_MINIMUM)
    detail = f"a schedule asks for {limits.scheduled}, where {proposal.replicas} would do"
    proposal = proposal.adjusted(max(proposal.replicas, limits.scheduled), Reason.SCHEDULED_MINIMUM, detail)
    return proposal.adjusted(min(proposal.replicas, limits.maximum), Reason.AT_MAXIMUM), peaks


def _mind_replicas(proposal: Proposal, limits: Limits) -> Proposal:
    """Remove none while a pod may be stuck. While growth does not help, add only those that try it again."""
    if suspects := [pod for pod in limits.replicas.silent if pod not in limits.replicas.stuck]:
        proposal = proposal.kept_up_to(proposal.current, Reason.POD_STUCK, f"{suspects[0]} has just made no progress")
    if limits.unproven and limits.replicas.queued_s < 0 and proposal.adjustments[0].reason is Reason.UNDER_PRESSURE:
        detail = "the newest replicas have yet to show whether they help"
        proposal = proposal.adjusted(min(proposal.replicas, proposal.current), Reason.HOLDING, detail)
    if limits.futile and not proposal.from_policy:
        most = proposal.current + limits.room
        # A stuck fleet gives no reading to size by, so nothing else would ask for the replica that is to be tried.
        stuck = limits.futile.reason is Reason.ENGINE_STUCK and proposal.current
        if stuck or proposal.replicas >= proposal.current:
            replicas = most if stuck else min(proposal.replicas, most)
            proposal = proposal.overruled(replicas, limits.futile.reason, limits.futile.detail)
    return proposal
