"""When growth stops because more replicas were tried and did not help, and when it is tried again."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import Array, average_weight
from sla_planner.planning.evidence.assessment import Evidence, Grade
from sla_planner.planning.evidence.replicas import WorkloadEvidence
from sla_planner.planning.latency.learning import Window
from sla_planner.planning.reasons import Reason
from sla_planner.planning.snapshot import Cause, Histogram, Snapshot, Traffic, Workload, known
from sla_planner.policy import Policy, Role, WorkloadId
from sla_planner.words import listed

# What a component achieves: three throughputs in tokens a second, its mean ITL, and the share that misses ITL.
_TOKENS, _ITL, _MISSES = slice(0, 3), 3, 4


@dataclass(frozen=True, slots=True)
class GrowthHold:
    cause: Cause
    since_s: float
    replicas: int  # the fewest that were asked for since then

    def ceiling(self, time_s: float) -> int:
        """One more replica is tried after twice `RETRY_S`, and another each time that the hold's age doubles."""
        return self.replicas + int(math.log2(max((time_s - self.since_s) / constants.RETRY_S, 1.0)))


@dataclass(frozen=True, slots=True)
class _Trial:
    """What a component achieved under pressure, before more replicas came."""

    replicas: int
    results: Array
    queue: float
    grown_s: float | None = None  # since when enough more have been warm to show a difference
    failed: bool = False


@dataclass(frozen=True, slots=True)
class GrowthState:
    results: Array | None = None  # averaged over `PERSISTENCE_S`
    relaxed: Array | None = None  # the same, when there was last no pressure
    trial: _Trial | None = None
    hold: GrowthHold | None = None

    @property
    def hides_load(self) -> bool:
        """More replicas have come and have not helped so far, so it is not known how many share the load."""
        return self.trial is not None and self.trial.grown_s is not None


def judge_growth(
    policy: Policy,
    snapshot: Snapshot,
    evidence: Evidence,
    window: Window,
    lifetime_s: float,
    states: dict[WorkloadId, GrowthState],
) -> dict[WorkloadId, GrowthState]:
    """Each component's state after this snapshot, in which its variants are one workload."""
    judged, time_s = {}, snapshot.time_s
    for key, own in evidence.workloads.items():
        state, workload = states.get(key) or GrowthState(), snapshot.workloads[key]
        if snapshot.readings.engines[key].replicas or evidence.grade is Grade.IDLE:
            state = GrowthState(hold=state.hold)
        elif evidence.grade is Grade.SOUND and (latest := _results(key.role, snapshot.readings.traffic, window)):
            results = np.array(latest) if state.results is None else state.results
            results = results + (latest - results) * average_weight(evidence.elapsed_s, constants.PERSISTENCE_S)
            if own.queued_s >= 0 or results[_MISSES] > 1 - policy.spec.objective.attainment:
                trial = _tried(state, own, results, time_s, constants.PERSISTENCE_S + lifetime_s)
                state = replace(state, results=results, trial=trial)
            else:
                state = GrowthState(results, results)
        if isinstance(workload, Workload) and evidence.grade is not Grade.NONE:
            state = replace(state, hold=_hold(workload, own, evidence.cause, state, time_s))
        judged[key] = state
    return states | judged


def _results(role: Role, traffic: Traffic, window: Window) -> list[float] | None:
    prompts, answers, itl_s = traffic.input_tokens, traffic.output_tokens, traffic.itl_s
    if not (isinstance(prompts, Histogram) and isinstance(answers, Histogram)):
        return None
    finished = known(traffic.completions_per_s) or 0.0
    started = sum(traffic.ttft_s.rates) if isinstance(traffic.ttft_s, Histogram) else finished
    read = started * prompts.mean
    tokens = [read, read * (1 - (known(traffic.cached_share) or 0.0)), finished * answers.mean]
    if role is Role.PREFILL or not isinstance(itl_s, Histogram):
        return [*tokens, 0.0, 0.0]
    return [*tokens, itl_s.mean, window.misses["itl"].estimate]


def _tried(state: GrowthState, own: WorkloadEvidence, results: Array, time_s: float, patience_s: float) -> _Trial:
    """The trial begins afresh until replicas are added, and whenever they have helped."""
    trial, afresh = state.trial, _Trial(own.ready, results, own.queue)
    if trial is None or not 0 < trial.replicas < own.ready:
        return afresh
    if own.warm < constants.PROVING_RANGE * trial.replicas:
        return replace(trial, grown_s=None, failed=False)
    trial = trial if trial.grown_s is not None else replace(trial, grown_s=time_s)
    if time_s - (trial.grown_s or 0.0) < patience_s:
        return trial
    # With n times the replicas, throughput times the fall in the ITL that load added is at least n, if they are used.
    gain = math.sqrt(own.warm / trial.replicas)
    if (results[_TOKENS] > gain * trial.results[_TOKENS]).any():
        return afresh
    if own.queued_s >= 0:
        helped = own.queue < (1 - constants.STEADY_CHANGE) * trial.queue
    elif state.relaxed is None or (results[_TOKENS] <= (1 + constants.STEADY_CHANGE) * state.relaxed[_TOKENS]).all():
        return afresh  # the misses did not come with load, so it is for the model to say what replicas can do
    else:
        helped = gain * (results[_ITL] - state.relaxed[_ITL]) < trial.results[_ITL] - state.relaxed[_ITL]
    return afresh if helped else replace(trial, failed=True)


def _hold(
    workload: Workload, own: WorkloadEvidence, doubt: Cause | None, state: GrowthState, time_s: float
) -> GrowthHold | None:
    replicas = workload.desired
    if doubt and doubt.reason is Reason.ENGINE_STUCK and (own.running or own.queue):
        cause = Cause(Reason.ENGINE_STUCK, "new replicas are tried one at a time until output returns")
        replicas += own.steady and workload.ready >= replicas  # none is new, so one is tried now
    elif own.newest_unused:
        detail = f"the router sends nothing to {listed(own.unused)}, so more replicas would not help"
        cause = Cause(Reason.REPLICAS_UNUSED, detail)
    elif state.trial and state.trial.failed:
        detail = f"{own.warm} replicas serve no more and no faster than {state.trial.replicas} did; check the router"
        cause = Cause(Reason.REPLICAS_UNUSED, detail)
    else:
        return None
    before = state.hold or GrowthHold(cause, time_s, replicas)
    return GrowthHold(cause, before.since_s, min(before.replicas, replicas))
