"""What each replica count would cost one component in missed requests, given its model and its forecast."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from sla_planner.planning._arrays import TINY, Array
from sla_planner.planning._decision import Latency
from sla_planner.planning._evidence import queue_of
from sla_planner.planning._forecast import forecast
from sla_planner.planning._forecaster import Forecaster, Series
from sla_planner.planning._gpus import gpus_of
from sla_planner.planning._learning import felt_cycles
from sla_planner.planning._load import REQUESTS
from sla_planner.planning._model import LATENCIES, LatencyModel, miss_curve
from sla_planner.planning._situation import Situation
from sla_planner.planning._snapshot import Workload
from sla_planner.planning._spread import SCENARIO_WEIGHTS
from sla_planner.policy import Role

_MAX_HORIZON_CYCLES = 120
# Ahead, and at the busiest: the part of a replica that a shrink must leave over. In a small fleet, one is a long step.
_SPARES = np.array([0.0, 0.1])[:, None, None]
_MAX_COUNTS = 48  # a larger fleet weighs that many counts, and these either side of the present one
_NEIGHBOURS = (-8, -4, -2, -1, 0, 1, 2, 4, 8)
_SPACING = np.linspace(0, 1, _MAX_COUNTS)
_MIN_DRAIN_CYCLES = 8
_BEYOND_SEEN = 1.3  # a shrink may raise a replica's load this far above the most that it has carried
_BEYOND_SEEN_IF_LIGHT, _LIGHT = 2.2, 0.65  # further while that stays far from capacity, or two could never become one
_SETTLED_ERROR = 0.1  # traffic is known well enough to shrink on once its mean is known this closely
_MIN_SETTLING_S, _MAX_SETTLING_CYCLES = 45, 120


@dataclass(frozen=True, slots=True)
class Outlook:
    """Shares of requests that miss, with one column for each of `counts`."""

    counts: Array
    ahead: Array  # one start-up time from now
    busiest: Array  # at the highest point of the forecast until then
    usual: Array  # if the forecast's mean came true
    unloaded: float  # the share that no count would save
    forecast_per_s: float  # in requests of the present mix
    busiest_per_s: float
    burstiness: float  # the load that a request meets, over the mean load
    capacity_per_s: float  # of one replica
    gpus: int  # of one replica; 1 where that is unknown
    fewest_proven: int  # below this, each replica would carry more than the model has seen
    settled: bool  # there is history enough to go below the fleet that the planner found
    forecaster: Forecaster


def outlook_of(now: Situation, role: Role, workload: Workload, models: dict[Latency, LatencyModel]) -> Outlook:
    state, model, startup_s = now.state, models[LATENCIES[role][-1]], now.startup_s(role, workload)
    work = model.work.copy()
    work[REQUESTS] += TINY
    work /= work @ model.mix
    series = _demand_series(now, role, work, startup_s)
    expected = forecast(series, state.components[role].forecaster)

    # A queue is demand too: it is to be worked off soon after new replicas are up.
    curve, queue = miss_curve(role, models, state), queue_of(role, now.snapshot.readings)
    scenarios = np.array([expected.ahead, expected.busiest]) + queue / drain_s(startup_s, series.cycle_s)
    component = now.policy.spec.components[role]
    counts = _counts(scenarios.max() / curve.capacity_per_s, workload.desired, component.max_replicas)
    requests = (scenarios + TINY) * SCENARIO_WEIGHTS
    requests /= requests.sum(axis=1, keepdims=True)
    shares = (requests[:, None] @ curve.at(scenarios[..., None] / (counts - _SPARES)))[:, 0]

    seen = model.learner.highest_work(work)
    proven = max(_BEYOND_SEEN * seen, min(_BEYOND_SEEN_IF_LIGHT * seen, _LIGHT * curve.capacity_per_s))
    return Outlook(
        counts=counts,
        ahead=shares[0],
        busiest=shares[1],
        usual=curve.at(expected.mean / counts),
        unloaded=float(curve.shares[0]),
        forecast_per_s=expected.mean,
        busiest_per_s=float(scenarios[1] @ SCENARIO_WEIGHTS),
        burstiness=float(requests[0] @ scenarios[0] + TINY) / float(SCENARIO_WEIGHTS @ scenarios[0] + TINY),
        capacity_per_s=curve.capacity_per_s,
        gpus=gpus_of(now.policy, role, workload) or 1,
        fewest_proven=math.ceil(min(expected.mean / max(proven, TINY), workload.desired)),
        settled=_settled(series),
        forecaster=expected.forecaster,
    )


def _demand_series(now: Situation, role: Role, work: Array, startup_s: float) -> Series:
    """This component's past work, counted in requests of the present mix."""
    demand, snapshot, cycle_s = now.state.demand, now.snapshot, now.state.clock.cycle_s
    # From the middle of the window that was read to the middle of the new replica's first cycle.
    horizon = min(math.ceil((startup_s + snapshot.readings.window_s) / cycle_s - 0.1) + 1, _MAX_HORIZON_CYCLES)
    values = demand.recent(cycle_s) @ work
    memory_s = now.policy.spec.objective.ttft_s if role is Role.PREFILL else now.state.lifetime_s or 0.0
    return Series(
        values,
        horizon,
        cycle_s,
        felt_cycles(memory_s, cycle_s),
        earlier_days=cache(lambda: demand.earlier_days(work, snapshot.time_s, len(values), horizon, cycle_s)),
        older_s=max(demand.seen_s - len(values) * cycle_s, 0.0),
        budget=now.budget,
    )


def drain_s(startup_s: float, cycle_s: float) -> float:
    """The time over which a queue is to be worked off. Any sooner would buy replicas that come too late for it."""
    return max(2 * startup_s, _MIN_DRAIN_CYCLES * cycle_s)


def _counts(saturating: float, current: int, max_replicas: int) -> Array:
    """The counts worth weighing. They run past the maximum, so that a decision can say that it was held there."""
    top = int(min(max(6 * saturating + 2, current + 1), 2 * max_replicas + 1))
    if top <= _MAX_COUNTS:
        return np.arange(1.0, top + 1)
    bottom = min(max(saturating / 8, 1), top / 2)
    spaced = (bottom * (top / bottom) ** _SPACING).round().tolist()
    return np.array(sorted({1.0, *spaced, *(min(max(current + step, 1), top) for step in _NEIGHBOURS)}))


def _settled(series: Series) -> bool:
    """Erratic traffic needs a longer look than smooth traffic: its worst burst may not have come yet."""
    values = series.values
    if len(values) < max(2 * series.horizon, _MIN_SETTLING_S / series.cycle_s):
        return False
    if len(values) >= _MAX_SETTLING_CYCLES:
        return True
    roughness = np.abs(np.diff(values)).mean() / max(values.mean(), TINY)
    return bool(len(values) >= (roughness / _SETTLED_ERROR) ** 2)
