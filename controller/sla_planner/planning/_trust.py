"""Conditions that only show over time or against the model, and the fallback flag that sums everything up."""

from dataclasses import replace

from sla_planner.planning._decision import Latency
from sla_planner.planning._evidence import Evidence, Grade, in_flight, known, last_role
from sla_planner.planning._load import OUTPUT
from sla_planner.planning._model import LatencyModel
from sla_planner.planning._reasons import Reason
from sla_planner.planning._snapshot import Cause, Histogram, Missing, Snapshot
from sla_planner.planning._state import Spells, State
from sla_planner.policy import Policy

_GOOD_CYCLES = 3
_STUCK_CYCLES = 8
_STUCK_UNSEEN_S = 120  # with no token counter, only a finished request shows life, and one may take this long
_SURE_TO_FINISH = 10  # when this many requests are due to finish in a window, some do
_PROVING_RANGE = 1.5  # between the loads seen, before latency can be split into a floor and the part load adds
_LIGHT_BATCH = 2.0


def with_spells(policy: Policy, snapshot: Snapshot, evidence: Evidence, spells: Spells) -> Spells:
    def since(start_s: float | None, holds: bool) -> float | None:
        return (snapshot.time_s if start_s is None else min(start_s, snapshot.time_s)) if holds else None

    traffic = snapshot.readings.traffic
    tokens_per_s = known(snapshot.readings.engines[last_role(policy)].tokens_per_s)
    alive = tokens_per_s or traffic.completions_per_s != 0 or isinstance(traffic.itl_s, Histogram)
    return replace(
        spells,
        idle_s=since(spells.idle_s, evidence.grade is Grade.IDLE),
        blind_s=since(spells.blind_s, evidence.grade is Grade.NONE),
        silent_s=since(
            spells.silent_s, evidence.grade is Grade.SOUND and not alive and in_flight(snapshot.readings) > 0
        ),
    )


def cross_checked(policy: Policy, snapshot: Snapshot, evidence: Evidence, state: State) -> Evidence:
    """Readings that are each valid can still describe a fleet that is stuck, or two different fleets."""
    if evidence.grade is not Grade.SOUND:
        return evidence
    engine, cycle_s = snapshot.readings.engines[last_role(policy)], state.clock.cycle_s
    if state.spells.silent_s is not None:
        silent_s = snapshot.time_s - state.spells.silent_s
        unseen_s = max(_STUCK_UNSEEN_S, 3 * (state.lifetime_s or 0)) if isinstance(engine.tokens_per_s, Missing) else 0
        if silent_s >= max(_STUCK_CYCLES * cycle_s, unseen_s):
            detail = f"{in_flight(snapshot.readings):.0f} requests in flight and no output for {silent_s:.0f} s"
            return Evidence(Grade.PARTIAL, Cause(Reason.ENGINE_STUCK, detail))
    readings, running = snapshot.readings, known(engine.running) or 0.0
    unseen = readings.traffic.arrivals_per_s == 0 and readings.traffic.completions_per_s == 0
    if unseen and state.lifetime_s and running * min(readings.window_s / state.lifetime_s, 1) > _SURE_TO_FINISH:
        detail = f"the engines run {running:.0f} requests, but none is seen to arrive or finish"
        return Evidence(Grade.PARTIAL, Cause(Reason.CONTRADICTORY_DATA, detail))
    return evidence


def distrust(models: dict[Latency, LatencyModel], state: State) -> Cause | None:
    """Why the model cannot size the fleet, or None."""
    for name, learner in (("TTFT", state.ttft), ("ITL", state.itl)):
        if not learner.experienced:
            return Cause(Reason.LEARNING, f"the {name} model has seen {len(learner.samples)} steady windows of traffic")
    if len(models) < 2 or not len(state.demand.cycles):
        return Cause(Reason.LEARNING, "no arrivals have been measured yet")
    for latency, model in models.items():
        if model.predicted_s == 0:
            return Cause(Reason.ZERO_PREDICTION, f"{latency.upper()} is predicted as 0, so its correction stays at 1")
        if not model.learner.accurate:
            return Cause(Reason.MODEL_INACCURATE, f"{latency.upper()} strays {model.learner.noise:.0%} from the model")
    itl = models["itl"]
    if itl.unreachable and _only_seen_loaded(itl):
        return Cause(Reason.LEARNING, "ITL misses at every load seen; a lighter load will show whether it must")
    return None


def _only_seen_loaded(itl: LatencyModel) -> bool:
    lightest_batch = itl.learner.samples[:, OUTPUT].min() * itl.unloaded_s
    return lightest_batch > _LIGHT_BATCH and itl.learner.load_range(itl.work) < _PROVING_RANGE


def fallback(evidence: Evidence, doubt: Cause | None, spells: Spells) -> tuple[Cause | None, Spells]:
    """The cause in force. After bad data the flag waits for several good cycles, so that it cannot flap."""
    if evidence.cause:
        return evidence.cause, replace(spells, recovering_cycles=_GOOD_CYCLES)
    left = max(spells.recovering_cycles - 1, 0)
    if doubt and evidence.grade is not Grade.IDLE:
        return doubt, replace(spells, recovering_cycles=_GOOD_CYCLES if doubt.reason is not Reason.LEARNING else left)
    cause = Cause(Reason.RECOVERING, f"{_GOOD_CYCLES - left} of {_GOOD_CYCLES} good cycles") if left else None
    return cause, replace(spells, recovering_cycles=left)
