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

_CURVE_STEPS = np.linspace(1e-3, 1, 128) ** 2  # of a full replica's load: a tight limit is passed at a small part of it
_MAX_RATE = 1e5  # requests a second on one replica, where the model has seen load cost nothing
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
    predicted_s: float | None  # for the last window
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
        shares = self.form.misses(self.coefficients, load, self.lengths, self.limit_s / self.correction, tail)
        return shares if self.learner.hazard == 1 else 1 - (1 - shares.clip(max=1)) ** self.learner.hazard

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
        return LatencyEstimate(observed_s, self.predicted_s, self.correction, self.error)


@dataclass(frozen=True, slots=True)
class MissCurve:
    """The share of requests that miss, by the requests a second that one replica gets at the present mix."""

    rates: Array
    shares: Array
    capacity_per_s: float  # where half of the requests that could be on time are not

    def at(self, rates: Array) -> Array:
        return np.interp(rates, self.rates, self.shares)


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
    own = [models[latency] for latency in LATENCIES[role]]
    saturating = min(model.form.saturating_rate(model.coefficients, model.mix) for model in own)
    itl, batch_limit = own[-1], None if role is Role.PREFILL else _batch_limit(own[-1].mix, state)
    # By Little's law, each request a second holds this much of the batch for each second of ITL.
    holding = itl.correction * float(itl.mix[OUTPUT]) / batch_limit if batch_limit else 0.0
    rates = _CURVE_STEPS * _FULL_AT / max(1 / saturating, holding * itl.form.floor_s(itl.coefficients), 1 / _MAX_RATE)
    fullness = rates / saturating
    if holding:
        fullness = np.maximum(fullness, rates * holding * itl.mean_s(rates))
    met = np.interp(fullness, (_FULL_FROM, _FULL_AT), (1.0, 0.0))
    for model in own:
        met *= 1 - model.misses(rates)
    shares = np.maximum.accumulate(1 - met)
    return MissCurve(rates, shares, float(np.interp((1 + shares[0]) / 2, shares, rates)))


def _batch_limit(mix: Array, state: State) -> float | None:
    """The most requests that one replica can hold, by its engine's limit or by its cache."""
    cached = state.kv_capacity_tokens and state.kv_capacity_tokens * float(mix[OUTPUT] / mix[KV_READS])
    return min(filter(None, (state.batch_limit, cached)), default=None)
