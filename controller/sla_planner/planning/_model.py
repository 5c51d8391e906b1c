"""The learned model at one moment, corrected: what share of requests misses at each load on a replica."""

from dataclasses import dataclass, replace

import numpy as np

from sla_planner.planning._arrays import Array
from sla_planner.planning._decision import Latency, LatencyEstimate
from sla_planner.planning._learner import Form, Learner
from sla_planner.planning._learning import forms
from sla_planner.planning._load import KV_READS, OUTPUT, PromptLengths
from sla_planner.planning._state import State
from sla_planner.policy import Policy, Role

LATENCIES: dict[Role, tuple[Latency, ...]] = {
    Role.PREFILL: ("ttft",),
    Role.DECODE: ("itl",),
    Role.AGGREGATED: ("ttft", "itl"),
}

_COARSE_RATES = np.geomspace(1e-5, 1e5, 100)
_CURVE_POINTS = 96
_FULL_FROM, _FULL_AT = 0.95, 1.2  # past its compute, cache or batch limit a replica queues without end
_IDLE = np.array([1e-9])
_MOST = 0.5
_THROUGHPUT_LIMIT = 2.0  # unloaded latencies, on top of the objective


@dataclass(frozen=True, slots=True)
class LatencyModel:
    form: Form
    learner: Learner
    coefficients: Array
    mix: Array
    lengths: PromptLengths
    limit_s: float  # above the objective when that is out of reach
    correction: float
    error: float | None
    unreachable: bool = False

    @property
    def work(self) -> Array:
        return self.form.work(self.coefficients)

    @property
    def unloaded_s(self) -> float:
        return self.correction * float(self.mean_s(_IDLE)[0])

    def mean_s(self, rates: Array) -> Array:
        return self.form.mean_s(self.coefficients, rates[:, None] * self.mix)

    def misses(self, rates: Array) -> Array:
        """Multiplying every latency by the correction factor is dividing the limit by it."""
        load, tail = rates[:, None] * self.mix, np.array(self.learner.tail)
        return self.form.misses(self.coefficients, load, self.lengths, self.limit_s / self.correction, tail)

    def within_reach(self, budget: float) -> "LatencyModel":
        """The objective is out of reach where an idle replica would overspend the budget.

        While most requests can still meet the limit, it stands. Otherwise the fleet is sized for throughput, under a
        limit that leaves room for load.
        """
        model, unloaded = self, self.misses(_IDLE)[0]
        if unloaded > _MOST:
            model = replace(self, limit_s=_THROUGHPUT_LIMIT * self.unloaded_s + self.limit_s)
        return replace(model, unreachable=True) if unloaded > budget else model

    def estimate(self, observed_s: float | None) -> LatencyEstimate:
        predicted_s = self.learner.latest_prediction_s(self.form)
        return LatencyEstimate(observed_s, predicted_s, self.correction, self.error)


@dataclass(frozen=True, slots=True)
class MissCurve:
    """The share of requests that miss, by the requests a second that one replica gets at the present mix."""

    rates: Array
    shares: Array

    def at(self, rates: Array) -> Array:
        return np.interp(rates, self.rates, self.shares)

    @property
    def capacity_per_s(self) -> float:
        """Where half of the requests that could be on time are not."""
        return float(np.interp((1 + self.shares[0]) / 2, self.shares, self.rates))


def latency_models(policy: Policy, state: State) -> dict[Latency, LatencyModel]:
    """The latencies that have a model yet."""
    objective, demand = policy.spec.objective, state.demand
    prefill, decode = forms(policy, state)
    parts: tuple[tuple[Latency, Form, Learner, float], ...] = (
        ("ttft", prefill, state.ttft, objective.ttft_s),
        ("itl", decode, state.itl, objective.itl_s),
    )
    return {
        name: LatencyModel(
            form, learner, learner.coefficients, demand.mix, demand.lengths, limit_s, *learner.correction(form)
        ).within_reach(1 - objective.attainment)
        for name, form, learner, limit_s in parts
        if learner.coefficients is not None and demand.mix is not None
    }


def miss_curve(role: Role, models: dict[Latency, LatencyModel], state: State) -> MissCurve:
    def shares(rates: Array) -> Array:
        met = 1 - np.clip((_fullness(role, models, state, rates) - _FULL_FROM) / (_FULL_AT - _FULL_FROM), 0, 1)
        for latency in LATENCIES[role]:
            met = met * (1 - models[latency].misses(rates))
        return np.maximum.accumulate(1 - met)

    saturated = min(int(np.searchsorted(shares(_COARSE_RATES), 0.995)), len(_COARSE_RATES) - 1)
    rates = np.linspace(1e-6, 1, _CURVE_POINTS) * _COARSE_RATES[saturated]
    return MissCurve(rates, shares(rates))


def _fullness(role: Role, models: dict[Latency, LatencyModel], state: State, rates: Array) -> Array:
    """How much of its tightest hard limit a replica uses."""
    used = [np.zeros_like(rates)]
    if role is not Role.DECODE:
        used.append(rates * (models["ttft"].work @ models["ttft"].mix))
    if role is not Role.PREFILL:
        itl = models["itl"]
        held = rates * itl.mean_s(rates) * itl.correction  # times a rate of the mix, by Little's law
        if state.batch_limit:
            used.append(held * itl.mix[OUTPUT] / state.batch_limit)
        if state.kv_capacity_tokens:
            used.append(held * itl.mix[KV_READS] / state.kv_capacity_tokens)
    fullest: Array = np.max(used, axis=0)
    return fullest
