"""Run each component's rule on the latest load, and choose the rules again when that is due."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.decision import RuleSettings
from sla_planner.planning.demand import History
from sla_planner.planning.evidence.assessment import Evidence
from sla_planner.planning.latency.learning import LatencyState, Window
from sla_planner.planning.latency.model import WorkloadModel
from sla_planner.planning.schedules import lead_s
from sla_planner.planning.sizing.budget import ErrorBudget
from sla_planner.planning.sizing.expected import expected_rate, without_expected_traffic
from sla_planner.planning.sizing.fluid import FluidFleet, Knee
from sla_planner.planning.sizing.replay import ReplayInput, tuned
from sla_planner.planning.sizing.rule import Rule, Tuning
from sla_planner.planning.snapshot import Cause, Missing, Snapshot, Workload
from sla_planner.policy import Policy, Role, WorkloadId


@dataclass(frozen=True, slots=True)
class SizingInput:
    """What is known about one policy in one cycle, after learning and before deciding."""

    policy: Policy
    snapshot: Snapshot
    evidence: Evidence
    window: Window
    models: dict[WorkloadId, WorkloadModel]
    history: History
    latency: LatencyState
    error_budget: ErrorBudget
    fallback: Cause | None
    scheduled: dict[Role, int]  # the minimums that schedules set
    costs: dict[WorkloadId, float]  # of a replica, in GPUs of the policy's mean price
    batch_history: History

    @property
    def budget(self) -> float:
        """The share of requests that may miss."""
        return 1 - self.policy.spec.objective.attainment

    @property
    def workloads(self) -> dict[WorkloadId, Workload]:
        return {key: workload for key, workload in self.snapshot.workloads.items() if isinstance(workload, Workload)}

    def horizon_s(self, key: WorkloadId) -> float:
        """From the start of the window that was read until a replica that is asked for now serves."""
        return (self.workloads[key].startup_s or 0.0) + self.snapshot.readings.window_s

    def drain_s(self, key: WorkloadId) -> float:
        return constants.DRAIN_STARTUPS * self.horizon_s(key)


@dataclass(frozen=True, slots=True)
class Need:
    """What the rule asks of one component. Rates are in requests of the present lengths."""

    forecast_per_s: float
    wanted_per_s: float  # with the headroom, the margin and any queue
    held_per_s: float  # the same, at its highest in the hold time
    replica_per_s: float  # what one replica can take within the objective
    falling: bool  # the load falls, nothing waits or misses, and no period says that more is coming
    surging: bool  # the load of the last minute is far above that of the last few
    knee: Knee
    budget: float
    settings: RuleSettings
    scheduled: bool = False  # a schedule expects more than the load calls for

    def replicas(self, per_s: float) -> int:
        return max(math.ceil(min(per_s / self.replica_per_s, 1 / TINY)), 1)

    def raised(self, per_s: float) -> "Need":
        """Ready for at least this rate, even while the load falls."""
        wanted_per_s, held_per_s = max(self.wanted_per_s, per_s), max(self.held_per_s, per_s)
        return replace(self, wanted_per_s=wanted_per_s, held_per_s=held_per_s, falling=False)

    def misses(self, counts: Array) -> Array:
        """The share of requests that would miss on each count at the forecast load."""
        loads = self.knee.safe_load(self.budget) * self.forecast_per_s / (self.replica_per_s * counts)
        return np.where(loads > 1, 1.0, self.knee.floor + self.knee.avoidable(np.minimum(loads, 1), counts))


def needs_of(now: SizingInput, previous: Tuning | None) -> tuple[dict[Role, Need], Tuning | None]:
    """A component has a need once it has a model, and while arrivals can be read or a schedule expects some."""
    components, time_s = _components(now), now.snapshot.time_s
    expected_per_s = expected_rate(now.policy, now.history, time_s, lead_s(now.snapshot))
    if components and now.snapshot.may_retune and (previous is None or _is_due(now, components, previous)):
        history = without_expected_traffic(now.policy, now.history, time_s)
        previous = tuned(components, history, now.policy.spec.objective, time_s)
        previous = replace(previous, overspent=now.error_budget.overspent(previous.planned, now.budget))
    unknown = isinstance(now.snapshot.readings.traffic.arrivals_per_s, Missing) and not expected_per_s
    if previous is None or (mix := now.latency.mix) is None or unknown:
        return {}, previous
    signals = {role: rule.signal(now.history, time_s) for role, rule in previous.rules.items()}
    rules = {
        role: previous.rules[role].with_peaks(np.array([time_s]), np.array([one])) for role, one in signals.items()
    }
    current = replace(previous, rules=rules)
    needs = {one.role: _need(now, one, rules[one.role], current, mix) for one in components if one.role in rules}
    return {role: _ready_for(expected_per_s, need) for role, need in needs.items()}, current


def _ready_for(expected_per_s: float, need: Need) -> Need:
    """A headroom below 1 relies on a held peak, and a stated rate has none."""
    wanted_per_s = max(need.settings.headroom, 1.0) * expected_per_s + need.settings.spare * need.replica_per_s
    if not expected_per_s or (wanted_per_s <= need.wanted_per_s and not need.falling):
        return need
    return replace(
        need.raised(wanted_per_s),
        forecast_per_s=max(need.forecast_per_s, expected_per_s),
        scheduled=wanted_per_s > need.wanted_per_s,
    )


def _components(now: SizingInput) -> list[ReplayInput]:
    components = []
    for key, workload in now.workloads.items():
        if now.history.chunks and (curve := now.models[key].curve):
            role, spec = key.role, now.policy.spec
            fleet = FluidFleet(workload.startup_s or 0.0, now.latency.lifetime_s / 2 * (role is not Role.PREFILL))
            # Counts of several variants are not of one size, so there the model's curve is used alone.
            usable = role in now.policy.workloads and not now.models[key].for_throughput
            since_s = now.latency.hardware[key].since_s if usable else math.inf
            fewest, delay_s = spec.components[role].min_replicas, spec.scale_down_delay_s
            horizon_s, cost = now.horizon_s(key), now.costs[key]
            components.append(
                ReplayInput(role, curve, fleet, horizon_s, since_s, cost, fewest, delay_s, now.batch_history)
            )
    return components


def _is_due(now: SizingInput, components: list[ReplayInput], previous: Tuning) -> bool:
    """Each hour; and more often while the history is short, or after more misses than the rules expected.

    Each policy has its own moment, to spread the work.
    """
    for one in components:
        rule = previous.rules.get(one.role)
        if rule is None or previous.objective != now.policy.spec.objective or previous.time_s < one.since_s < math.inf:
            return True
        if one.delay_s != rule.delay_s or abs(math.log(one.horizon_s / rule.horizon_s)) > math.log(
            constants.PROVING_RANGE
        ):
            return True
    every_s = min(2 ** math.floor(math.log2(max(now.history.seen_s / 8, constants.AVERAGE_S))), constants.RETUNE_S)
    if now.error_budget.overspent(previous.planned, now.budget) > previous.overspent + constants.STEADY_CHANGE / 2:
        every_s = min(every_s, int(constants.SETTLING_S))
    phase_s = zlib.crc32(now.policy.key.encode()) % constants.RETUNE_S
    return (now.snapshot.time_s + phase_s) // every_s != (previous.time_s + phase_s) // every_s


def _need(now: SizingInput, component: ReplayInput, rule: Rule, current: Tuning, mix: Array) -> Need:
    role, history, time_s = component.role, now.history, now.snapshot.time_s
    own, margin = now.evidence.workloads[role], current.margin(now.error_budget.overspent(current.planned, now.budget))
    margin = max(margin, constants.HEADROOMS[0] / rule.headroom)
    per_request = max(float(rule.weights @ mix), TINY)
    # The model sees a replica slow down sooner than the replay does. Its small changes are noise.
    before, after = (float(weights @ mix) + TINY for weights in (rule.modelled, component.model.weights(now.budget)))
    slowdown = min(max(after / before / math.exp(constants.CAPACITY_DOUBT), 1.0), constants.PROVING_RANGE)
    latest_per_s, peak_per_s = float(rule.peaks[-1, 1]) / per_request, rule.peak(history) / per_request
    # A short history changes its rule often, so a replica stays until it is clearly not needed.
    peak_per_s *= 1 + constants.STEADY_CHANGE * constants.YOUNG_S / (constants.YOUNG_S + history.seen_s)
    wanted_per_s = rule.headroom * margin * latest_per_s + own.queue * (own.queued_s >= 0) / now.drain_s(role)
    missing = any(share.estimate > now.budget for share in now.window.misses.values())
    averages, rise = history.averages @ rule.weights, rule.rise(time_s)
    fast, slower, _ = averages
    lower = history.latest @ rule.weights < (1 - TINY) * fast
    return Need(
        forecast_per_s=float(rule.shape.forecast(averages, rise)) / per_request,
        wanted_per_s=float(wanted_per_s),
        held_per_s=float(max(rule.headroom * margin * peak_per_s, wanted_per_s)),
        replica_per_s=1 / (slowdown * per_request),
        falling=bool(lower) and not (missing or own.queued_s >= 0 or rise),
        surging=bool(fast > constants.PROVING_RANGE * slower),
        knee=rule.knee,
        budget=now.budget,
        settings=RuleSettings(
            headroom=rule.headroom * margin,
            margin=margin,
            spare=rule.headroom * margin * rule.shape.spare,
            memory_s=rule.shape.memory_s,
            hold_s=rule.shape.hold_s + (component.delay_s or 0.0),
            period_s=rule.period_s if rule.rises.any() else None,
            replayed_s=current.replayed_s,
            replayed_attainment=1 - min(current.misses, 1.0),
            replayed_replicas=rule.mean_replicas,
        ),
    )
