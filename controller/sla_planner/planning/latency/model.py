"""One workload's model at one moment: what share of requests misses at each load on a replica.

The fit gives mean latencies, and turning those into a share of misses needs three things that it cannot show: how wide
the tail is, how much load a replica really takes, and what share misses well below that. Each combination of them is a
hypothesis, weighted by how well it explains the misses that were observed. The expected misses are the weighted mean,
so they are cautious at loads that have not been seen and exact at those that have.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from sla_planner.planning import constants
from sla_planner.planning.arrays import NEGLIGIBLE, TINY, Array
from sla_planner.planning.decision import Latency
from sla_planner.planning.latency.forms import (
    KV_READS,
    LOAD_COLUMNS,
    OUTPUT,
    PROMPT,
    REQUESTS,
    DecodeForm,
    Form,
    PromptLengths,
)
from sla_planner.planning.latency.learning import LatencyState, LearnedHardware
from sla_planner.planning.latency.objective import Reach, reach_of
from sla_planner.planning.latency.regression import (
    COUNT,
    MISSES,
    Accuracy,
    Regression,
    recency_of,
)
from sla_planner.planning.reasons import Reason
from sla_planner.planning.snapshot import Cause
from sla_planner.policy import WorkloadId
from sla_planner.words import duration

_MAX_RATE = 1e5  # requests a second on one replica, where the fit has seen load cost nothing
_OUT_OF_REACH = 0.5  # if more than this share misses on an idle replica, the fleet is sized for throughput
_IDLE = np.array([[NEGLIGIBLE]])
# Loads are on a logarithmic grid, so a hypothesis about capacity is a shift along it.
_STEP = 0.05
_SHIFTS = np.arange(-14, 15)
_POINTS = np.arange(-80, 21)
_LOADS = np.exp(_STEP * _POINTS)  # as shares of the fitted capacity
_TABLE_LOADS = np.exp(_STEP * np.arange(_POINTS[0] + _SHIFTS[0], _POINTS[-1] + _SHIFTS[-1] + 1))
_TAILS = np.geomspace(0.2, 5.0, 9)
_PLACES = np.arange(len(_SHIFTS))[:, None] + np.arange(len(_POINTS))
_SURPRISE = 1e-4  # no outcome is impossible, so one odd window cannot rule a hypothesis out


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
        if name == "itl" and mix[OUTPUT] <= 1 + NEGLIGIBLE:  # an answer of one token has no ITL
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
            accuracy, MissCurve(_MAX_RATE * _LOADS, 0 * _LOADS, _MAX_RATE, _MAX_RATE, np.eye(LOAD_COLUMNS)[REQUESTS])
        )

    inaccurate = (
        Cause(Reason.MODEL_INACCURATE, f"{name.upper()} strays {accuracy[name].error:.0%} from the model")
        for name in fits
        if accuracy[name].least_error > math.log1p(constants.MAX_ERROR[name])
    )
    doubt, basis = next(inaccurate, None), (budget, *(fit.regression.limit_s for fit in fits.values()))
    if previous and previous.curve and previous.basis == basis and previous.age + 1 < constants.TRUST_WINDOWS:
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
            idle = duration(fit.correction * float(fit.mean_s(_IDLE)[0]))
            detail = f"miss {name.upper()} even on an idle replica, where it averages {idle}"
            if name == "itl" and hardware.limits.answers:
                detail = f"miss even on an idle replica, where a token takes {idle}"
            unreachable = Cause(Reason.OBJECTIVE_UNREACHABLE, f"{floors[name]:.0%} {detail}")
    return WorkloadModel(accuracy, curve, doubt, unreachable, basis, max(floors.values()) > _OUT_OF_REACH)


def _miss_curve(fits: dict[Latency, _Fit], hardware: LearnedHardware) -> tuple[MissCurve, dict[Latency, float]]:
    """Also returns the share that misses each latency on an idle replica."""
    first, *_ = fits.values()
    last = fits.get("itl", first)
    full_per_s, full_batch = math.inf, _batch_limit(last.mix, hardware)
    if full_batch and isinstance(last.form, DecodeForm):
        full_per_s = last.form.rate_at_batch(last.coefficients, last.mix, full_batch) / last.correction
    capacity = min(full_per_s, *(fit.saturating_per_s for fit in fits.values()))
    rates = capacity * _TABLE_LOADS[:, None]
    admitted = np.ones((len(_TAILS), len(_TABLE_LOADS)))
    if full_batch and full_per_s < math.inf:  # the batch varies about its mean, and a request waits while it is full
        batch = rates[:, 0] * last.mix[OUTPUT] * last.mean_s(rates)
        admitted = ndtr((full_batch - batch) / (np.sqrt(batch) * np.sqrt(_TAILS[:, None]) / 2 + TINY))

    met, floors = _unsaturated(_LOADS * capacity / full_per_s), {}
    for name, fit in fits.items():
        queueing = _unsaturated(rates[:, 0] / fit.saturating_per_s) * (admitted if fit is first else 1.0)
        shares, floors[name] = _latency_misses(fit, rates, queueing, capacity)
        met = met * (1 - shares)
    seen = float((last.regression.calm_samples[:, :LOAD_COLUMNS] @ last.work).max())
    return MissCurve(capacity * _LOADS, np.maximum.accumulate(1 - met), capacity, seen, last.work), floors


def _latency_misses(fit: _Fit, rates: Array, queueing: Array, capacity: float) -> tuple[Array, float]:
    """One latency's expected misses at `_LOADS`, and the share that misses on an idle replica."""
    limit_s, samples = fit.regression.limit_s, fit.regression.samples
    samples = samples[samples[:, MISSES] >= 0]
    # Multiplying every latency by the correction factor is the same as dividing the limit by it.
    idle_misses = float(fit.misses(_IDLE, limit_s / fit.correction, np.ones(1))[0])
    if out_of_reach := idle_misses > _OUT_OF_REACH:
        limit_s += constants.THROUGHPUT_LIMIT * fit.correction * float(fit.mean_s(_IDLE)[0])
        samples = samples[:0]

    def table(correction: float) -> Array:
        misses: Array = fit.misses(rates, limit_s / correction, _TAILS[:, None]).clip(max=1)
        return 1 - (1 - misses) * queueing

    fitted = table(1.0)
    requests = recency_of(samples) * samples[:, COUNT]
    requests *= constants.ENOUGH_REQUESTS / (
        constants.ENOUGH_REQUESTS + samples[:, COUNT] @ requests / (requests.sum() + TINY)
    )
    loads = samples[:, :LOAD_COLUMNS] @ fit.work / capacity
    shares = _calibrated(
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


def _calibrated(table: Array, corrected: Array, loads: Array, misses: Array, requests: Array) -> Array:
    """The expected share of misses at each of `_LOADS`.

    `table` is the fit's share for each of `_TAILS` at each of `_TABLE_LOADS`, and `corrected` is the same after the
    correction factor. The other arguments have an entry for each window that was observed.
    """
    points = np.clip(np.rint(np.log(loads + TINY) / _STEP).astype(int) - _POINTS[0], 0, len(_POINTS) - 1)
    missed, met = (np.bincount(points, requests * share, len(_POINTS)).astype(float) for share in (misses, 1 - misses))
    below = requests * (misses < _OUT_OF_REACH)  # a window in which most miss is over the cliff
    floor, observed = float(table[:, 0].min()), float(below @ misses / max(below.sum(), TINY))
    # What misses below the cliff: the long prompts that the fit expects, fewer of them, or a share that grows in
    # proportion to load, as when bursts inside a window or prefills in the batch hit some requests.
    proportional = np.minimum(_TABLE_LOADS * (below @ misses / (below @ _LOADS[points] + TINY)), 0.9)
    backgrounds = np.array(np.broadcast_arrays(floor, min(floor, observed) / 2, 0.8 * proportional))[:, None]

    def hypotheses(shares: Array) -> Array:
        cliff = np.maximum(shares - floor, 0.0) / max(1 - floor, TINY)
        combined: Array = backgrounds + (1 - backgrounds) * cliff
        return combined.reshape(-1, len(_TABLE_LOADS))

    shares = hypotheses(table)
    log_belief = np.log(shares + _SURPRISE) @ _shifted(missed).T + np.log(1 + _SURPRISE - shares) @ _shifted(met).T
    unseen = -np.log(np.clip(loads.max(initial=0.0), _LOADS[0], 1.0))
    capacity_doubt = constants.CAPACITY_DOUBT * (1 + unseen / 2)
    tails = np.tile(np.log(_TAILS) / constants.TAIL_DOUBT, len(backgrounds))
    log_belief -= ((_STEP * _SHIFTS / capacity_doubt) ** 2 + tails[:, None] ** 2) / 2
    belief = np.exp(log_belief - log_belief.max())
    by_shift = belief.T @ (shares if corrected is table else hypotheses(corrected)) / belief.sum()
    expected: Array = by_shift[np.arange(len(_SHIFTS))[:, None], _PLACES].sum(axis=0)
    return expected


def _shifted(counts: Array) -> Array:
    """A row for each shift, with the counts at their places in the table."""
    rows = np.zeros((len(_SHIFTS), len(_TABLE_LOADS)))
    rows[np.arange(len(_SHIFTS))[:, None], _PLACES] = counts
    return rows
