"""One workload's model at one moment: what share of requests misses at each load on a replica."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.decision import Latency
from sla_planner.planning.latency.forms import (
    KV_READS,
    LOAD_COLUMNS,
    OUTPUT,
    PROMPT,
    REQUESTS,
    DecodeForm,
    PrefillForm,
    PromptLengths,
    mix_of,
)
from sla_planner.planning.latency.learning import LatencyState, LearnedHardware
from sla_planner.planning.latency.objective import Reach, reach_of
from sla_planner.planning.latency.regression import (
    COUNT,
    LOADS,
    MISSES,
    TABLE_LOADS,
    TAILS,
    Accuracy,
    Form,
    Regression,
    calibrated,
    fit_curve,
    fit_form,
    recency_of,
)
from sla_planner.planning.reasons import Reason
from sla_planner.planning.snapshot import Cause, DecodePoint, PrefillPoint, Profile
from sla_planner.policy import WorkloadId

_MAX_RATE = 1e5  # requests a second on one replica, where the fit has seen load cost nothing
_CURVE_CYCLES = 6
_OUT_OF_REACH = 0.5  # if more than this share misses on an idle replica, the fleet is sized for throughput
_IDLE = np.array([[1e-9]])
_IDLE_RATE = 1e-6
_PROFILE_WEIGHT = 10.0  # a profile's point is a mean over a long steady run, so it counts as several windows


@dataclass(frozen=True, slots=True)
class MissCurve:
    """The share of requests that miss, by the requests a second that one replica gets at the present mix."""

    rates: Array
    shares: Array
    capacity_per_s: float  # beyond this, a queue grows
    seen_per_s: float  # the most that a replica has been seen to carry
    work: Array  # turns a load into the requests of the present mix that would cost as much

    @property
    def unloaded(self) -> float:
        """The share that no number of replicas would save."""
        return float(self.shares[0])

    def rate_at(self, share: float) -> float:
        """The requests a second on one replica at which this share misses."""
        return float(np.interp(share, self.shares, self.rates))

    def weights(self, budget: float) -> Array:
        """Convert a load to replicas, on each of which a share of `budget` misses for want of more."""
        return self.work / self.rate_at(self.unloaded + budget * (1 - self.unloaded))


@dataclass(frozen=True, slots=True)
class WorkloadModel:
    accuracy: dict[Latency, Accuracy]
    curve: MissCurve | None = None  # None until enough traffic has been seen
    doubt: Cause | None = None  # why the model is not trusted
    unreachable: Cause | None = None
    basis: tuple[float, ...] = ()  # what the curve was built for
    for_throughput: bool = False  # a limit is out of reach, so the curve counts the requests that fall behind
    age: int = 0  # of the curve, in cycles


@dataclass(frozen=True, slots=True)
class _Fit:
    """One latency's regression at the present mix."""

    form: Form
    regression: Regression
    coefficients: Array
    correction: float
    mix: Array
    lengths: PromptLengths

    @property
    def work(self) -> Array:
        work = self.form.work(self.coefficients)
        work[REQUESTS] += TINY
        return work / float(work @ self.mix)

    @property
    def saturating_per_s(self) -> float:
        return min(self.form.saturating_rate(self.coefficients, self.mix), _MAX_RATE)

    def mean_s(self, rates: Array) -> Array:
        return self.form.mean_s(self.coefficients, rates * self.mix)

    def misses(self, rates: Array, limit_s: float, tails: Array) -> Array:
        return self.form.misses(self.coefficients, rates * self.mix, self.lengths, limit_s, tails)


def workload_model(
    key: WorkloadId, state: LatencyState, budget: float, time_s: float, previous: WorkloadModel | None
) -> WorkloadModel:
    """The curve is dear to build and changes slowly, so the `previous` one serves for a few cycles."""
    hardware, mix = state.hardware.get(key, LearnedHardware()), state.mix
    accuracy = {name: one.accuracy(hardware.form(key.role, name), time_s) for name, one in hardware.regressions.items()}
    if mix is None or not accuracy:
        return WorkloadModel(accuracy, doubt=Cause(Reason.LEARNING, "no request has been measured yet"))
    fits = {}
    for name, regression in hardware.regressions.items():
        if name == "itl" and mix[OUTPUT] <= 1 + 1e-6:  # an answer of one token has no ITL
            continue
        calm = regression.calm_samples
        if (
            regression.coefficients is None
            or len(calm) < constants.TRUST_WINDOWS
            or calm[:, COUNT].sum() < constants.ENOUGH_REQUESTS
        ):
            detail = f"the {name.upper()} model has seen {len(calm)} steady windows of traffic"
            return WorkloadModel(accuracy, doubt=Cause(Reason.LEARNING, detail))
        if name == "ttft" and mix[PROMPT] > constants.OTHER_REQUESTS * regression.longest_prompt:
            # At one length, time that keeps no replica busy cannot be told from time that grows with the prompt.
            detail = f"prompts have {mix[PROMPT]:.0f} uncached tokens, far more than the TTFT model has seen"
            return WorkloadModel(accuracy, doubt=Cause(Reason.LEARNING, detail))
        if accuracy[name].predicted_s == 0:
            detail = f"{name.upper()} is predicted as 0, so its correction stays at 1"
            return WorkloadModel(accuracy, doubt=Cause(Reason.ZERO_PREDICTION, detail))
        form = hardware.form(key.role, name)
        fits[name] = _Fit(form, regression, regression.coefficients, accuracy[name].correction, mix, state.lengths)
    if not fits:
        return WorkloadModel(
            accuracy, MissCurve(_MAX_RATE * LOADS, 0 * LOADS, _MAX_RATE, _MAX_RATE, np.eye(LOAD_COLUMNS)[REQUESTS])
        )

    inaccurate = (
        Cause(Reason.MODEL_INACCURATE, f"{name.upper()} strays {accuracy[name].error:.0%} from the model")
        for name in fits
        if accuracy[name].least_error > math.log1p(constants.MAX_ERROR[name])
    )
    doubt, basis = next(inaccurate, None), (budget, *(fit.regression.limit_s for fit in fits.values()))
    if previous and previous.curve and previous.basis == basis and previous.age + 1 < _CURVE_CYCLES:
        return replace(previous, accuracy=accuracy, doubt=doubt, age=previous.age + 1)
    (curve, floors), unreachable = _miss_curve(fits, hardware), None
    for name, fit in fits.items():
        if floors[name] <= budget:
            continue
        reach = reach_of(fit.regression, mix, fit.work, budget, time_s)
        # A curve for a limit that it takes to be out of reach would stop the growth that can show otherwise.
        stops_growth = floors[name] > _OUT_OF_REACH or (name == "itl" and reach is Reach.UNTRIED)
        if stops_growth and reach is not Reach.UNREACHABLE:
            detail = f"the model expects {name.upper()} to miss on any number of replicas, but that has not been seen"
            return WorkloadModel(accuracy, doubt=Cause(Reason.LEARNING, detail))
        if reach is Reach.UNREACHABLE:
            idle_ms = 1000 * fit.correction * float(fit.mean_s(_IDLE)[0])
            detail = (
                f"{floors[name]:.0%} miss {name.upper()} even on an idle replica, where it averages {idle_ms:.0f} ms"
            )
            if name == "itl" and hardware.limits.answers:
                detail = f"{floors[name]:.0%} miss even on an idle replica, where a token takes {idle_ms:.0f} ms"
            unreachable = Cause(Reason.OBJECTIVE_UNREACHABLE, detail)
    return WorkloadModel(accuracy, curve, doubt, unreachable, basis, max(floors.values()) > _OUT_OF_REACH)


def _miss_curve(fits: dict[Latency, _Fit], hardware: LearnedHardware) -> tuple[MissCurve, dict[Latency, float]]:
    """Also returns the share that misses each latency on an idle replica."""
    first, *_ = fits.values()
    last = fits.get("itl", first)
    full_per_s, full_batch = math.inf, _batch_limit(last.mix, hardware)
    if full_batch and isinstance(last.form, DecodeForm):
        full_per_s = last.form.rate_at_batch(last.coefficients, last.mix, full_batch) / last.correction
    capacity = min(full_per_s, *(fit.saturating_per_s for fit in fits.values()))
    rates = capacity * TABLE_LOADS[:, None]
    admitted = np.ones((len(TAILS), len(TABLE_LOADS)))
    if full_batch and full_per_s < math.inf:  # the batch varies about its mean, and a request waits while it is full
        batch = rates[:, 0] * last.mix[OUTPUT] * last.mean_s(rates)
        admitted = ndtr((full_batch - batch) / (np.sqrt(batch) * np.sqrt(TAILS[:, None]) / 2 + TINY))

    met, floors = _unsaturated(LOADS * capacity / full_per_s), {}
    for name, fit in fits.items():
        queueing = _unsaturated(rates[:, 0] / fit.saturating_per_s) * (admitted if fit is first else 1.0)
        shares, floors[name] = _latency_misses(fit, rates, queueing, capacity)
        met = met * (1 - shares)
    seen = float((last.regression.calm_samples[:, :LOAD_COLUMNS] @ last.work).max())
    return MissCurve(capacity * LOADS, np.maximum.accumulate(1 - met), capacity, seen, last.work), floors


def _latency_misses(fit: _Fit, rates: Array, queueing: Array, capacity: float) -> tuple[Array, float]:
    """One latency's expected misses at `LOADS`, and the share that misses on an idle replica."""
    limit_s, samples = fit.regression.limit_s, fit.regression.samples
    samples = samples[samples[:, MISSES] >= 0]
    # Multiplying every latency by the correction factor is the same as dividing the limit by it.
    idle_misses = float(fit.misses(_IDLE, limit_s / fit.correction, np.ones(1))[0])
    if out_of_reach := idle_misses > _OUT_OF_REACH:
        limit_s += constants.THROUGHPUT_LIMIT * fit.correction * float(fit.mean_s(_IDLE)[0])
        samples = samples[:0]

    def table(correction: float) -> Array:
        misses: Array = fit.misses(rates, limit_s / correction, TAILS[:, None]).clip(max=1)
        return 1 - (1 - misses) * queueing

    fitted = table(1.0)
    requests = recency_of(samples) * samples[:, COUNT]
    requests *= constants.ENOUGH_REQUESTS / (
        constants.ENOUGH_REQUESTS + samples[:, COUNT] @ requests / (requests.sum() + TINY)
    )
    loads = samples[:, :LOAD_COLUMNS] @ fit.work / capacity
    shares = calibrated(
        fitted, fitted if fit.correction == 1 else table(fit.correction), loads, samples[:, MISSES], requests
    )
    return shares, idle_misses if out_of_reach else float(shares[0])


def _unsaturated(load: Array) -> Array:
    share: Array = np.interp(load, constants.SATURATION, (1.0, 0.0))
    return share


def _batch_limit(mix: Array, hardware: LearnedHardware) -> float | None:
    """The most requests that one replica can hold, by its engine's limit or by its cache."""
    cached = hardware.kv_capacity_tokens and hardware.kv_capacity_tokens * float(mix[OUTPUT] / mix[KV_READS])
    return min(filter(None, (hardware.batch_limit, cached)), default=None)


@dataclass(frozen=True, slots=True)
class PerformanceModel:
    """What the planner has learned about one replica."""

    _prefill: Array
    _decode: Array
    kv_capacity_tokens: float | None

    @property
    def ttft_overhead_s(self) -> float:
        """The part of TTFT that keeps no replica busy, such as routing and KV transfer."""
        return float(self._prefill[0])

    def prefill_time_s(self, input_tokens: float) -> float:
        return float(PrefillForm().work(self._prefill) @ mix_of(input_tokens, 1))

    def step_time_s(self, batch: float, context_tokens: float) -> float:
        return float(DecodeForm(False).step_s(self._decode, np.array(batch), np.array(context_tokens)))


def performance_of(state: LatencyState, key: WorkloadId | None = None) -> PerformanceModel | None:
    usable = [each for other, each in state.hardware.items() if key is None or other == key or other.role != key.role]
    fitted = {
        latency: (regression.coefficients, hardware.kv_capacity_tokens)
        for hardware in (state.profiled, *reversed(usable))
        for latency, regression in hardware.regressions.items()
        if regression.coefficients is not None
    }
    return PerformanceModel(fitted["ttft"][0], *fitted["itl"]) if len(fitted) == 2 else None


def seeded_by(profile: Profile) -> LatencyState:
    prefill, decode = fit_prefill(profile.prefill), fit_decode(profile.decode)
    regressions: dict[Latency, Regression] = {
        "ttft": Regression(coefficients=prefill, prior=prefill),
        "itl": Regression(coefficients=decode, prior=decode),
    }
    return LatencyState(
        profiled=LearnedHardware("", regressions, kv_capacity_tokens=profile.kv_capacity_tokens or None)
    )


def fit_prefill(points: tuple[PrefillPoint, ...]) -> Array | None:
    points = tuple(point for point in points if point.time_s > 0)
    if not points:
        return None
    load = _IDLE_RATE * np.array([mix_of(point.input_tokens, 1) for point in points])
    times_s = np.array([point.time_s for point in points])
    return fit_form(PrefillForm(), load, times_s, np.full(len(points), _PROFILE_WEIGHT))


def fit_decode(points: tuple[DecodePoint, ...]) -> Array | None:
    rows = np.array([(point.batch, point.context_tokens, point.itl_s) for point in points if point.itl_s > 0])
    if not len(rows):
        return None
    form, (batch, context, itl_s) = DecodeForm(prefills_too=False), rows.T
    typical_batch, typical_context, typical_s = np.median(rows, axis=0)
    prior = form.guess(mix_of(typical_context, 1) * typical_batch / typical_s, typical_s)
    return fit_curve(
        lambda trial: form.step_s(trial, batch, context), itl_s, np.full(len(rows), _PROFILE_WEIGHT), prior
    )
