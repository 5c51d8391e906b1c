"""One component's count for one cycle: the row of the fallback table that applies, then the guards in order."""

from dataclasses import replace

import numpy as np

from sla_planner.planning._evidence import Grade
from sla_planner.planning._guards import (
    Proposal,
    hold,
    hold_recent_peak,
    keep_in_bounds,
    limit_rate,
    remember,
    scheduled_minimum,
)
from sla_planner.planning._model import LATENCIES
from sla_planner.planning._outlook import Outlook, drain_s
from sla_planner.planning._reactive import Symptoms
from sla_planner.planning._reasons import Reason
from sla_planner.planning._situation import Situation
from sla_planner.planning._sizing import best_count
from sla_planner.planning._snapshot import Cause, Workload
from sla_planner.planning._state import ComponentMemory
from sla_planner.policy import Role

_DELAY_CYCLES = 2  # the forecast already looks a start-up ahead, so this only rides out its jitter
_IDLE_CYCLES = 20
_SLACK_CYCLES = 20
_PRESSED_CYCLES = 3  # a queue that lasts this long overrules a model that sees no need


def decide_count(
    now: Situation, role: Role, workload: Workload, outlook: Outlook | None
) -> tuple[Proposal, ComponentMemory]:
    policy, time_s, memory = now.policy, now.snapshot.time_s, now.state.components[role]
    symptoms = Symptoms(role, policy.spec.objective, now.snapshot.readings, now.window, min(memory.ready))
    memory = replace(
        memory,
        found=workload.desired if memory.found is None else memory.found,
        pressed_cycles=memory.pressed_cycles + 1 if symptoms.queued else 0,
        slack_cycles=memory.slack_cycles + 1 if now.evidence.grade is Grade.SOUND and symptoms.slack else 0,
        forecaster=outlook.forecaster if outlook else None,
    )
    proposal = _propose(now, role, workload, outlook, symptoms, memory)
    if proposal.reason is Reason.AMPLE_SLACK:
        memory = replace(memory, slack_cycles=0)
    if blocked := Cause(Reason.PAUSED) if policy.paused else workload.blocked:
        return hold(proposal, blocked), memory

    if now.fallback and proposal.reason is not Reason.AMPLE_SLACK:  # that takes a long run of sound readings
        proposal = proposal.kept_up_to(proposal.current, Reason.INSUFFICIENT_EVIDENCE, str(now.fallback.reason))
    if outlook and proposal.reason is Reason.SIZED:
        proposal = _require_experience(proposal, outlook, symptoms, memory)
    delay_s = policy.spec.scale_down_delay_s
    delay_s = (_DELAY_CYCLES - 0.5) * now.state.clock.cycle_s if delay_s is None else delay_s
    memory = replace(memory, wanted=remember(memory.wanted, time_s, proposal.replicas, delay_s))
    if proposal.reason is Reason.SIZED:  # the other reasons to shrink have each waited already
        proposal = hold_recent_peak(proposal, memory.wanted, time_s)
    scheduled = scheduled_minimum(policy.spec.schedules, role, time_s, _lead_s(now))
    return keep_in_bounds(limit_rate(proposal), policy.spec.components[role], scheduled), memory


def _propose(
    now: Situation, role: Role, workload: Workload, outlook: Outlook | None, symptoms: Symptoms, memory: ComponentMemory
) -> Proposal:
    spec, current, grade = now.policy.spec, workload.desired, now.evidence.grade
    if grade is Grade.IDLE:
        return _when_idle(now, role, workload)
    if grade is Grade.NONE:
        blind_s, rise_to = now.lasted_s(now.state.spells.blind_s), spec.fallback.replicas.get(role, 0)
        if blind_s >= spec.fallback.after_s and rise_to > current:
            return Proposal.of(current, rise_to, Reason.FALLBACK_REPLICAS, f"no data for {blind_s:.0f} s")
    if spec.scale_to_zero and current == 0:
        return _when_asleep(now, role)
    if grade is Grade.NONE or (now.fallback and now.fallback.reason is Reason.ENGINE_STUCK):
        return Proposal.of(current, current, Reason.HOLDING)

    relief = symptoms.relief(drain_s(now.startup_s(role, workload), now.state.clock.cycle_s))
    if outlook and now.price is not None:
        sized = _by_model(now, role, workload, outlook, now.price)
        overruled = memory.pressed_cycles >= _PRESSED_CYCLES and (memory.overloaded or symptoms.missing)
        if not (relief and overruled and relief[0] > sized.replicas):
            return sized
    if relief:
        return Proposal.of(current, max(relief[0], current), Reason.UNDER_PRESSURE, relief[1])
    if workload.ready == 0:
        return Proposal.of(current, current, Reason.NO_READY_WORKERS, f"no {role} worker is ready")
    slack_cycles = max(_SLACK_CYCLES, (spec.scale_down_delay_s or 0) / now.state.clock.cycle_s)
    if memory.slack_cycles >= slack_cycles and current > spec.components[role].min_replicas:
        return Proposal.of(current, current - 1, Reason.AMPLE_SLACK)
    return Proposal.of(current, current, Reason.HOLDING)


def _by_model(now: Situation, role: Role, workload: Workload, outlook: Outlook, price: float) -> Proposal:
    current = workload.desired
    replicas = best_count(outlook, current, price, now.budget, now.urgency)
    latencies = " or ".join(name.upper() for name in LATENCIES[role])

    other = current if 0 < current != replicas else replicas - 1
    misses, other_misses = np.interp([replicas, other], outlook.counts, outlook.ahead).tolist()
    detail = (
        f"{outlook.forecast_per_s:.3g} requests/s expected after the {now.startup_s(role, workload):.0f} s start-up"
    )
    detail += f"; {replicas} would miss {latencies} on {misses:.1%} of them"
    if other:
        detail += f", {other} on {other_misses:.1%}"
    return Proposal.of(current, replicas, Reason.SIZED, detail)


def _require_experience(proposal: Proposal, outlook: Outlook, symptoms: Symptoms, memory: ComponentMemory) -> Proposal:
    """A shrink needs more than the model's word."""
    if symptoms.queued:
        proposal = proposal.kept_up_to(proposal.current, Reason.UNDER_PRESSURE, f"{symptoms.queue:.0f} requests wait")
    if not outlook.settled and memory.found:
        proposal = proposal.kept_up_to(memory.found, Reason.LEARNING, "too little of this traffic has been seen")
    return proposal.kept_up_to(outlook.fewest_proven, Reason.EXTRAPOLATING)


def _when_asleep(now: Situation, role: Role) -> Proposal:
    """A short outage of Prometheus wakes nobody. A long one does, as requests could be arriving unseen."""
    spec = now.policy.spec
    if _all_at_zero(now) and 0 <= now.lasted_s(now.state.spells.blind_s) < spec.fallback.after_s:
        return Proposal.of(0, 0, Reason.ASLEEP, "arrivals cannot be read")
    return Proposal.of(0, spec.components[role].min_replicas, Reason.WAKING)


def _all_at_zero(now: Situation) -> bool:
    return not any(isinstance(workload, Workload) and workload.desired for workload in now.snapshot.workloads.values())


def _when_idle(now: Situation, role: Role, workload: Workload) -> Proposal:
    spec, state, current = now.policy.spec, now.state, workload.desired
    idle_s = now.lasted_s(state.spells.idle_s)
    detail = f"nothing has arrived for {idle_s:.0f} s"
    sleepy = spec.scale_to_zero and (_all_at_zero(now) or idle_s >= spec.scale_to_zero.after_s)
    if sleepy and now.snapshot.readings.traffic.counted_at_frontend and not _scheduled(now):
        return Proposal.of(current, 0, Reason.ASLEEP, detail)
    delay_s = spec.scale_down_delay_s
    if delay_s is None:  # outlast the lulls that this traffic has shown, and a start-up that a shrink would waste
        lull_s = state.demand.longest_lull()
        delay_s = max(_IDLE_CYCLES * state.clock.cycle_s, 2 * now.startup_s(role, workload), 1.5 * lull_s)
    proposal = Proposal.of(current, spec.components[role].min_replicas, Reason.IDLE, detail)
    if idle_s >= delay_s:
        return proposal
    return proposal.kept_up_to(current, Reason.SCALE_DOWN_STABILIZED, f"{delay_s - idle_s:.0f} s of the delay are left")


def _lead_s(now: Situation) -> float:
    """How early a schedule acts. Components wake together, so it is the slowest one's start-up."""
    workloads = now.snapshot.workloads.items()
    startup_s = max(now.startup_s(role, w) for role, w in workloads if isinstance(w, Workload))
    return startup_s + now.state.clock.cycle_s


def _scheduled(now: Situation) -> bool:
    schedules, time_s = now.policy.spec.schedules, now.snapshot.time_s
    return any(scheduled_minimum(schedules, role, time_s, _lead_s(now)) for role in now.policy.spec.components)
