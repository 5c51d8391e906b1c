"""The demo: a review of an invented fleet's week, and the planner's own decisions through a generated day."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sla_planner.planning import DecodePoint, PrefillPoint, Profile
from sla_planner.planning.arrays import Array
from sla_planner.planning.constants import DAY_S, HOUR_S, MINUTE_S
from sla_planner.planning.latency.forms import LOAD_COLUMNS, REQUESTS, mix_of
from sla_planner.planning.latency.model import MissCurve
from sla_planner.planning.sizing.fluid import Knee
from sla_planner.policy import Role, WorkloadId
from sla_planner.report import Report, clock
from sla_planner.simulation.backtest import RULE, planned
from sla_planner.simulation.comparison import Comparison
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.fleet.service import Replica, Service
from sla_planner.simulation.outcome import scored
from sla_planner.simulation.review import SPARE, Reviewed, review
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import Progress, run_planner
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.simulate import assumptions_of
from sla_planner.simulation.traffic.demand import generate_trace, poisson_arrivals_s
from sla_planner.words import percent

# Invented, to resemble a 70B model on four older GPUs. Steps get dearer once the batch passes 16.
DEMO_GPUS = 4
_PREFILL_S = {100: 0.06, 1000: 0.22, 2000: 0.42, 4000: 0.86, 8000: 1.9}
_STEP_S = {
    1000: {1: 0.036, 8: 0.038, 16: 0.040, 32: 0.048, 64: 0.070},
    6000: {1: 0.037, 8: 0.044, 16: 0.052, 32: 0.072, 64: 0.118},
}
DEMO_PROFILE = Profile(
    prefill=tuple(PrefillPoint(*point) for point in _PREFILL_S.items()),
    decode=tuple(DecodePoint(batch, size, s) for size, sweep in _STEP_S.items() for batch, s in sweep.items()),
    kv_capacity_tokens=480_000,
)
_POLICY = {"ttft_s": 5, "itl_s": 0.06, "gpus_per_replica": DEMO_GPUS, "startup_s": 120, "max_replicas": 16}
_INTERVAL_S = 120.0  # with a modest request rate, this keeps the run to a few seconds
_INPUT_TOKENS, _OUTPUT_TOKENS = 6000, 900
_HOURS = (0, 3, 6, 8, 10, 11, 12.5, 14.5, 17, 19, 21, 24)
_REQUESTS_PER_S = (0.35, 0.2, 0.3, 0.8, 1.5, 1.7, 1.1, 1.6, 1.0, 0.55, 0.75, 0.35)
_OUTAGE_S = (12 * HOUR_S, 12 * HOUR_S + 1800)
_SLOW_S, _SLOWDOWN = (18 * HOUR_S, 20 * HOUR_S), 1.15


class _Invented(NamedTuple):
    """A model on a fixed fleet."""

    name: str
    requests_per_s: float  # at the day's peak
    night: float  # the share of that which is left in the quietest hour
    capacity_per_s: float  # of a replica
    gpus_per_replica: int
    replicas: int


_FLEET = (
    _Invented("chat", 24, 0.12, 2.6, 4, 14),
    _Invented("code", 14, 0.3, 3.2, 2, 5),
    _Invented("search", 9, 0.7, 6, 1, 6),
)
_FLEET_POLICY = {"ttft_s": 2, "itl_s": 0.05, "startup_s": 180, "max_replicas": 32}
_KNEE = Knee(capacity=1.0, knee=0.95, steepness=9.0, pooling=0.7, floor=0.004)
_SATURDAY_S, _EARLIER_DAYS, _WEEK_DAYS = 1_748_649_600, 2, 7  # the week that is reviewed begins on a Monday
_GPU_PRICE, _CHAT_TOKENS = 2.5, (1500, 300)


def demo(gpu_price: float | None, progress: Progress) -> Report:
    """The JSON's own keys are those of the day, and the review adds its `models` and `totals`."""
    day, rng = simulated_day(gpu_price, progress).report(), np.random.default_rng(0)
    price = _GPU_PRICE if gpu_price is None else gpu_price
    models = [_invented_week(each, price, rng, progress) for each in _FLEET]
    models.append(Reviewed("demo", "translate", reason="Prometheus does not scrape its pods.", no_metrics=True))
    note = f"The models and the ${price:.2f} for a GPU-hour are invented. Run sla-planner review to see your own."
    week = review("Review of an invented fleet", models, _WEEK_DAYS * DAY_S, [note])
    return replace(week, assumptions=[RULE, SPARE], data={**day.sentences, **day.data, **week.data}, appendix=day)


def _invented_week(model: _Invented, price: float, rng: np.random.Generator, progress: Progress) -> Reviewed:
    fields = _FLEET_POLICY | {"gpus_per_replica": model.gpus_per_replica}
    first, days = _EARLIER_DAYS * DAY_S // MINUTE_S, np.arange(0, _EARLIER_DAYS + _WEEK_DAYS, MINUTE_S / DAY_S)
    setup = replace(Setup.drafted(model.name, True, **fields), gpu_price=price, start_s=_SATURDAY_S + first * MINUTE_S)
    daily = model.night + (1 - model.night) * np.sin(np.pi * (days - 1 / 8)) ** 2
    weekend = np.where(np.mod(days - 1 / 8, _WEEK_DAYS) < _EARLIER_DAYS, 0.75, 1.0)
    hours = np.arange(0, days[-1] + 1, HOUR_S / DAY_S)
    drift = np.interp(days, hours, rng.lognormal(0, 0.07, len(hours)))
    requests = rng.poisson(model.requests_per_s * MINUTE_S * daily * weekend * drift)
    loads, capacity = np.geomspace(0.02, 2.5), model.capacity_per_s
    shares = _KNEE.floor + _KNEE.avoidable(loads, model.replicas)
    curve = MissCurve(loads * capacity, shares, capacity, capacity, np.eye(LOAD_COLUMNS)[REQUESTS])
    ran: dict[WorkloadId, Array] = {Role.AGGREGATED: np.full(len(days), float(model.replicas))}
    traffic, known = np.outer(requests / MINUTE_S, mix_of(*_CHAT_TOKENS)), np.ones(len(days), dtype=bool)
    service = Service(_SATURDAY_S, traffic, known, first, {Role.AGGREGATED: Replica(curve, _KNEE, 12.0)}, ran)
    actual = replace(scored(setup, service, ran), description=f"{model.replicas} replicas")
    planner, _ = planned(setup, service, progress)
    tokens, spare = (each * sum(_CHAT_TOKENS) for each in (actual.requests, service.spare_per_s(1 - actual.goal)))
    return Reviewed("demo", model.name, "applied", setup, float(tokens.sum()), actual, planner, spare)


def simulated_day(gpu_price: float | None, progress: Progress) -> Comparison:
    setup = replace(Setup.drafted("demo", aggregated=False, **_POLICY), gpu_price=gpu_price)
    rng = np.random.default_rng(0)
    rates = np.interp(np.arange(24 * HOUR_S) / HOUR_S, _HOURS, _REQUESTS_PER_S)
    fleet = RequestFleet(
        generate_trace(rng, poisson_arrivals_s(rng, rates), _INPUT_TOKENS, _OUTPUT_TOKENS),
        dict.fromkeys(setup.workloads, Hardware(DEMO_PROFILE)),
        _INTERVAL_S,
        slowdown=lambda time_s: _SLOWDOWN if _SLOW_S[0] < time_s <= _SLOW_S[1] else 1.0,
    )
    fixed = Rivals(setup, fleet, progress).best_fixed(near=dict.fromkeys(setup.workloads, 5))
    outage = range(*(round(time_s / _INTERVAL_S) for time_s in _OUTAGE_S))
    planner, timeline = run_planner(setup, fleet, fixed.peak_replicas, progress, outage)
    down, slow = (" to ".join(clock(0, time_s) for time_s in span) for span in (_OUTAGE_S, _SLOW_S))
    assumptions = [
        f"The traffic is generated, with prompts of {_INPUT_TOKENS:,} tokens and answers of {_OUTPUT_TOKENS} on "
        "average, and the hardware is invented. Neither says what your own fleet would save: review does.",
        f"Prometheus is down from {down}, and the GPUs run {percent(_SLOWDOWN - 1)} slow from {slow}.",
        *assumptions_of(setup, fleet),
    ]
    return Comparison("A simulated day", setup, {"planner": planner, "fixed": fixed}, timeline, assumptions)
