"""Each workload's proposed count: by the model where there is one, and by the rest of the fallback table where not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sla_planner.planning import constants, schedules
from sla_planner.planning.decision import LATENCIES, Proposal
from sla_planner.planning.evidence.assessment import Grade
from sla_planner.planning.evidence.replicas import RequestCounts, WorkloadEvidence
from sla_planner.planning.latency.learning import Window
from sla_planner.planning.reasons import Reason
from sla_planner.planning.sizing.needs import Need, SizingInput
from sla_planner.planning.snapshot import Cause, Histogram, Traffic, known
from sla_planner.policy import Objective, Role, WorkloadId
from sla_planner.words import number


@dataclass(frozen=True, slots=True)
class WorkloadSignals:
    """What one workload shows in one window."""

    role: Role
    objective: Objective
    traffic: Traffic
    requests: RequestCounts
    window: Window
    workload: WorkloadEvidence

    @property
    def missing(self) -> bool:
        """Many requests miss, on replicas busy enough that another would help."""
        workload = self.workload
        light = 2 * constants.LIGHT_BATCH[self.role] * workload.warm
        busy = workload.running is None or workload.running + workload.queue > light
        many = self._miss_share > min(constants.WORST_MOMENT * (1 - self.objective.attainment), 0.5)
        return busy and many and self._miss_share * max(self.requests.ended, self.requests.with_ttft) >= 3  # not chance

    @property
    def slack(self) -> bool:
        traffic, workload = self.traffic, self.workload
        latencies = {"ttft": (traffic.ttft_s, self.objective.ttft_s), "itl": (traffic.itl_s, self.objective.itl_s)}
        own = [(traffic.e2e_s, self.objective.e2e_s), *(latencies[name] for name in LATENCIES[self.role])]
        quick = all(seen.mean < constants.SLACK * limit_s for seen, limit_s in own if isinstance(seen, Histogram))
        light = workload.running is not None and workload.running <= constants.LIGHT_BATCH[self.role] * workload.warm
        return quick and light and not workload.queue and not self.requests.refused

    def relief(self, drain_s: float) -> tuple[int, str] | None:
        """The count that would end the pressure, and why; None without pressure.

        It is a multiple of the replicas that have warmed up, so those still starting count towards it.
        """
        serving, queue, (least, most) = self.workload.warm, self.workload.queue, constants.BLIND_GROWTH
        if not serving:
            return None
        if self.workload.queued_s >= 0:
            arrivals, completions = known(self.traffic.arrivals_per_s), known(self.traffic.completions_per_s)
            growth, why = least, f"{queue:.0f} requests wait"
            if arrivals and completions:
                growth = (arrivals + queue / drain_s) / (completions + (known(self.traffic.aborted_per_s) or 0.0))
                why += f"; {number(arrivals)} arrive a second and {number(completions)} finish"
            if growth > 1:
                return math.ceil(serving * min(growth, most)), why
        if self.missing and serving == self.workload.ready:  # those that are warming up may yet end the misses
            growth = min(max(1 / max(1 - self._refused_share, 1 / most), self._itl_over_limit, least), most)
            return math.ceil(serving * growth), f"{self._miss_share:.0%} of requests miss"
        return None

    @property
    def _itl_over_limit(self) -> float:
        """ITL rises about in step with the batch, so this many times the replicas would bring it near its limit."""
        seen = self.traffic.itl_s
        return (
            seen.mean / self.objective.itl_s if isinstance(seen, Histogram) and "itl" in LATENCIES[self.role] else 0.0
        )

    @property
    def _refused_share(self) -> float:
        return self.requests.refused / self.requests.ended if self.requests.refused else 0.0

    @property
    def _miss_share(self) -> float:
        misses = self.window.misses
        return max([self._refused_share, *(misses[name].estimate for name in LATENCIES[self.role] if name in misses)])


@dataclass(frozen=True, slots=True)
class Sizing:
    proposals: dict[WorkloadId, Proposal]
    needs: dict[Role, Need]
    notes: tuple[Cause, ...]
    slack_s: dict[WorkloadId, float]  # since when each workload without a model has had replicas to spare


def size(now: SizingInput, needs: dict[Role, Need], slack_s: dict[WorkloadId, float]) -> Sizing:
    proposals, slack = {}, {}
    for key in now.workloads:
        need = needs.get(key.role)
        proposal = _without_traffic(now, key, need is not None)
        if proposal and not (need and need.scheduled and need.replicas(need.wanted_per_s) >= proposal.replicas):
            proposals[key] = proposal
            continue
        proposals[key], since_s = _with_traffic(now, key, need, slack_s.get(key, now.snapshot.time_s))
        if since_s is not None:
            slack[key] = since_s
    return Sizing(proposals, needs, tuple(_notes(now, proposals, needs)), slack)


def _with_traffic(
    now: SizingInput, key: WorkloadId, need: Need | None, slack_s: float
) -> tuple[Proposal, float | None]:
    """Also returns since when a workload without a model has had slack."""
    evidence, own, current = now.evidence, now.evidence.workloads[key], now.workloads[key].desired
    symptoms = WorkloadSignals(
        key.role, now.policy.spec.objective, now.snapshot.readings.traffic, evidence.requests, now.window, own
    )
    relief = symptoms.relief(now.drain_s(key))
    if need:
        proposal = _by_rule(now, key, need)
        # A trusted model is overruled only by a queue that stands.
        pressed = now.fallback or (own.queued_s >= constants.PERSISTENCE_S and (own.overloaded or symptoms.missing))
        if not (relief and pressed and relief[0] > proposal.replicas):
            return proposal, None
    if relief:
        return Proposal.of(current, max(relief[0] + own.lost, current), Reason.UNDER_PRESSURE, relief[1]), None
    if not own.ready:
        return Proposal.of(current, current, Reason.NO_READY_WORKERS, f"no {key} worker is ready"), None
    if not (evidence.grade is Grade.SOUND and symptoms.slack):
        return Proposal.of(current, current, Reason.HOLDING), None
    if (
        now.snapshot.time_s - slack_s >= constants.IDLE_S
        and current > now.policy.spec.components[key.role].min_replicas
    ):
        return Proposal.of(current, current - 1, Reason.AMPLE_SLACK), None
    return Proposal.of(current, current, Reason.HOLDING), slack_s


def _by_rule(now: SizingInput, key: WorkloadId, need: Need) -> Proposal:
    own, current = now.evidence.workloads[key], now.workloads[key].desired
    healthy, held, wanted = max(current - own.lost, 1), need.replicas(need.held_per_s), need.replicas(need.wanted_per_s)
    misses = [now.window.misses[name].low for name in LATENCIES[key.role] if name in now.window.misses]
    failing = max(misses, default=0.0) > 1 / 2 and not now.models[key].unreachable
    if need.falling:
        wanted = min(wanted, healthy)
    elif failing and not need.surging:
        # The misses may have another cause, such as the router, so it is first seen whether more replicas help.
        wanted = min(wanted, max(2 * own.warm, healthy))
    if healthy - held < constants.IGNORED_FALL * (healthy - constants.MAX_STEP_UP):
        held = max(held, healthy)
    reason = Reason.SCHEDULED_MINIMUM if need.scheduled else Reason.SIZED
    proposal = Proposal.of(current, wanted + own.lost, reason, _ground(now, key, need, wanted, healthy))
    detail = f"more were wanted in the last {need.settings.hold_s:.0f} s"
    proposal = proposal.kept_up_to(held + own.lost, Reason.SCALE_DOWN_STABILIZED, detail)
    if now.history.seen_s < now.horizon_s(key):
        proposal = proposal.kept_up_to(current, Reason.SCALE_DOWN_STABILIZED, "too little traffic has been seen")
    if own.queued_s >= 0 or failing:
        detail = f"{own.queue:.0f} requests wait" if own.queued_s >= 0 else "most requests miss"
        proposal = proposal.kept_up_to(current, Reason.UNDER_PRESSURE, detail)
    return proposal


def _ground(now: SizingInput, key: WorkloadId, need: Need, wanted: int, healthy: int) -> str:
    given = [name for name in (*LATENCIES[key.role], "e2e") if name in now.policy.spec.objective.limits_s]
    fail = (
        f"miss {' or '.join(map(str.upper, given))}" if given and not now.models[key].for_throughput else "fall behind"
    )
    other, lost = healthy if healthy != wanted else wanted - 1, now.evidence.workloads[key].lost
    misses, other_misses = need.misses(np.array([wanted, max(other, 1)]))
    source = "by a schedule" if need.scheduled else f"after the {now.workloads[key].startup_s:.0f} s start-up"
    detail = f"{number(need.forecast_per_s)} requests/s expected {source}; "
    detail += f"{wanted} would {fail} on {misses:.1%} of them"
    detail += f", {other} on {other_misses:.1%}" if other else ""
    detail += ", once the queue has gone" if now.evidence.workloads[key].queued_s >= 0 else ""
    if misses > now.budget:
        unloaded = need.knee.floor > now.budget / 2
        accepted = "but the load is falling" if need.falling else "which other times make up for"
        why = f"but {need.knee.floor:.1%} would miss on any number" if unloaded else accepted
        detail += f"; that is above the {now.budget:.1%} budget, {why}"
    return detail + (f"; {lost} more for stuck pods" if lost else "")


def _without_traffic(now: SizingInput, key: WorkloadId, modelled: bool) -> Proposal | None:
    """The proposal when nothing arrives, nothing can be read or nothing comes out; otherwise None."""
    spec, evidence, workload = now.policy.spec, now.evidence, now.workloads[key]
    current, fewest = workload.desired, spec.components[key.role].min_replicas
    all_at_zero = not any(other.desired for other in now.workloads.values())
    unseen = all_at_zero and not known(now.snapshot.readings.traffic.arrivals_per_s)
    if (evidence.grade is Grade.IDLE or (unseen and not evidence.workloads[key].queue)) and _is_night(now):
        return replace(Proposal.of(current, 0, Reason.ASLEEP, "by a schedule"), may_sleep=True, from_policy=True)
    if evidence.grade is Grade.IDLE:
        detail = f"nothing has arrived for {evidence.idle_s:.0f} s"
        sleepy = spec.scale_to_zero and (all_at_zero or evidence.idle_s >= spec.scale_to_zero.after_s)
        if sleepy and now.snapshot.readings.traffic.counted_at_frontend and not any(now.scheduled.values()):
            return replace(Proposal.of(current, 0, Reason.ASLEEP, detail), may_sleep=True, from_policy=True)
        detail += ", but a schedule keeps the model awake" if sleepy and any(now.scheduled.values()) else ""
        delay_s = spec.scale_down_delay_s
        if delay_s is None:  # outlast the lulls that this traffic has shown, and a start-up that a shrink would waste
            delay_s = max(constants.IDLE_S, 2 * (workload.startup_s or 0.0), 1.5 * now.history.longest_lull_s())
        proposal = replace(Proposal.of(current, fewest, Reason.IDLE, detail), from_policy=True)
        if evidence.idle_s >= delay_s:
            return proposal
        left = f"{delay_s - evidence.idle_s:.0f} s of the delay are left"
        return None if modelled else proposal.kept_up_to(current, Reason.SCALE_DOWN_STABILIZED, left)
    rise_to = spec.fallback.replicas.get(key.role, 0)
    if evidence.blind_s >= spec.fallback.after_s and rise_to > current:
        detail = f"no data for {evidence.blind_s:.0f} s"
        return replace(Proposal.of(current, rise_to, Reason.FALLBACK_REPLICAS, detail), from_policy=True)
    if spec.may_sleep and current == 0:
        # A short outage of Prometheus wakes nobody. A long one does, as requests could be arriving unseen.
        if spec.scale_to_zero and all_at_zero and 0 <= evidence.blind_s < spec.fallback.after_s:
            return replace(Proposal.of(0, 0, Reason.ASLEEP, "arrivals cannot be read"), may_sleep=True)
        return Proposal.of(0, fewest, Reason.WAKING)
    if evidence.grade is Grade.NONE or (evidence.cause and evidence.cause.reason is Reason.ENGINE_STUCK):
        return Proposal.of(current, current, Reason.HOLDING)
    return None


def _is_night(now: SizingInput) -> bool:
    return schedules.sleeps(now.policy, now.snapshot.time_s, schedules.lead_s(now.snapshot))


def _notes(now: SizingInput, proposals: dict[WorkloadId, Proposal], needs: dict[Role, Need]) -> Iterator[Cause]:
    for key, need in needs.items():
        curve, each = now.models[key].curve, need.forecast_per_s / max(proposals[key].replicas, 1)
        if curve and each > curve.seen_per_s * math.exp(constants.CAPACITY_DOUBT):
            yield Cause(
                Reason.EXTRAPOLATING,
                f"each {key} replica would get {number(each)} requests/s; {number(curve.seen_per_s)} were seen",
            )
    yield from schedules.passed(now.policy, now.snapshot.time_s)
    if _is_night(now) and now.evidence.grade is Grade.SOUND:
        yield Cause(Reason.SCHEDULE_WAITING, "the model sleeps once requests stop")
    if not needs and schedules.expectations(now.policy, now.snapshot.time_s, schedules.lead_s(now.snapshot)):
        yield Cause(Reason.SCHEDULE_WAITING, "expect needs a model learned from traffic; until then use minReplicas")
    traffic = now.snapshot.readings.traffic
    if now.policy.spec.scale_to_zero and known(traffic.arrivals_per_s) is not None and not traffic.counted_at_frontend:
        yield Cause(Reason.ARRIVALS_NOT_COUNTED, "scaleToZero has no effect: no gateway counts requests to wake on")
