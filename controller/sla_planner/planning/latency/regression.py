"""One latency's regression as it is learned: its samples, a slow refit and a fast correction factor.

The fit gives mean latencies, and turning those into a share of misses needs three things that it cannot show: how wide
the tail is, how much load a replica really takes, and what share misses well below that. Each combination of them is a
hypothesis, weighted by how well it explains the misses that were observed. The expected misses are the weighted mean,
so they are cautious at loads that have not been seen and exact at those that have.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.linear_model import LinearRegression

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array, append, weighted_mean
from sla_planner.planning.latency.forms import LOAD_COLUMNS, OUTPUT, PROMPT, REQUESTS, DecodeForm, PrefillForm

_MIN_NOISE = 0.01  # no measurement is believed closer than 1%, or a few of them would overrule the guess
_OUTLIER_DEVIATIONS = 2.5  # a residual this many deviations out has half the weight
_STEP_SIZES = (1.0, 0.5, 0.2, 0.05)
_SETTLED = 0.01  # fitting ends once a step lowers the cost, or could, by less than this share
Form: TypeAlias = PrefillForm | DecodeForm

# A sample is one window: a replica's load, then these. The latency is NaN under overload, where it follows the queue
# and not the load. The share of misses is NaN if it was measured against another limit. BUSY is the requests
# in a replica, over the most at which another replica is no help; NaN if unknown. SURE_MISSES is the share that
# the buckets prove, or the estimate if most requests miss.
LATENCY, MISSES, COUNT, TIME, BUSY, SURE_MISSES = range(LOAD_COLUMNS, LOAD_COLUMNS + 6)

_MAX_SAMPLES = 256
# Loads are on a logarithmic grid, so a hypothesis about capacity is a shift along it.
_STEP = 0.05
_SHIFTS = np.arange(-14, 15)
_POINTS = np.arange(-80, 21)
LOADS = np.exp(_STEP * _POINTS)  # as shares of the fitted capacity
TABLE_LOADS = np.exp(_STEP * np.arange(_POINTS[0] + _SHIFTS[0], _POINTS[-1] + _SHIFTS[-1] + 1))
TAILS = np.geomspace(0.2, 5.0, 9)
_TAIL_DISTANCES = np.tile(np.log(TAILS) ** 2, 3)[:, None]
_PLACES = np.arange(len(_SHIFTS))[:, None] + np.arange(len(_POINTS))
_SURPRISE = 1e-4  # no outcome is impossible, so one odd window cannot rule a hypothesis out


def fit_curve(
    predict: Callable[[Array], Array],
    observed: Array,
    weights: Array,
    prior: tuple[Array, Array],
    start: Array | None = None,
    max_steps: int = 25,
) -> Array:
    """Minimise the Cauchy loss of log(observed / predicted) plus the distance from the prior's (centre, deviation).

    Each Gauss-Newton step is a non-negative linear regression, in units of the prior's deviations.
    """
    centre, deviation = prior
    log_observed = np.log(observed)

    def residuals(coefficients: Array) -> Array:
        return log_observed - np.log(np.maximum(predict(coefficients), TINY))

    def cost(coefficients: Array, errors: Array, noise: float) -> float:
        misfit = _OUTLIER_DEVIATIONS**2 * np.log1p((errors / (_OUTLIER_DEVIATIONS * noise)) ** 2)
        return float(weights @ misfit + np.sum(((coefficients - centre) / deviation) ** 2))

    best = centre if start is None else start
    errors = residuals(best)
    for _ in range(max_steps):
        noise = max(1.25 * weighted_mean(np.abs(errors), weights), _MIN_NOISE)
        slopes = np.column_stack([(errors - residuals(best + nudge)) * 1e4 for nudge in np.diag(deviation * 1e-4)])
        trust = np.sqrt(weights / (noise**2 + (errors / _OUTLIER_DEVIATIONS) ** 2))
        design = np.vstack([trust[:, None] * slopes, np.eye(len(best))])
        misfit, before = np.concatenate([trust * errors, (centre - best) / deviation]), cost(best, errors, noise)
        if _most_gain(design, misfit, best > 0) < _SETTLED * before:
            break
        with config_context(assume_finite=True, skip_parameter_validation=True):
            regression = LinearRegression(fit_intercept=False, positive=True)
            regression.fit(design, misfit + design @ (best / deviation))
        for size in _STEP_SIZES:
            trial = best + size * (regression.coef_ * deviation - best)
            trial_errors = residuals(trial)
            if (after := cost(trial, trial_errors, noise)) < before:
                best, errors = trial, trial_errors
                break
        if after > before * (1 - _SETTLED):
            break
    return best


def _most_gain(design: Array, misfit: Array, positive: NDArray[np.bool_]) -> float:
    """About what a step could take off the cost, moving the coefficients that are not held at zero."""
    pull = misfit @ design
    free = positive | (pull > 0)
    return float(pull[free] @ np.linalg.solve(design[:, free].T @ design[:, free], pull[free]))


@dataclass(frozen=True, slots=True)
class Accuracy:
    """How the last windows compare with the fit."""

    correction: float = 1.0  # observed over predicted latency
    error: float | None = None  # the mean relative error
    least_error: float = 0.0  # the log error that three windows in four exceed
    predicted_s: float | None = None  # for the last window


@dataclass(frozen=True, slots=True)
class Regression:
    samples: Array = field(default_factory=lambda: np.empty((0, SURE_MISSES + 1)))
    coefficients: Array | None = None
    prior: Array | None = None  # from a profile
    limit_s: float = 0.0  # that the misses were measured against
    unfitted: int = 0  # samples since the last fit
    since_s: float = 0.0  # the time of the first sample, or of the last one against another limit

    def __post_init__(self) -> None:
        if self.samples.shape[1] != SURE_MISSES + 1:
            raise ValueError("the samples were stored by a release that kept other columns")

    @property
    def calm_samples(self) -> Array:
        return self.samples[self.samples[:, LATENCY] > 0]

    @property
    def longest_prompt(self) -> float:
        """The highest mean of uncached tokens among the windows that were fitted."""
        calm = self.calm_samples
        fitted = calm[: max(len(calm) - self.unfitted, 1)]
        return float((fitted[:, PROMPT] / fitted[:, REQUESTS]).max())

    @property
    def refit_due(self) -> bool:
        """Each sample matters at first, and later only a batch of them does."""
        return self.unfitted >= min(constants.RECENT_WINDOWS, len(self.samples) // constants.TRUST_WINDOWS + 1)

    def with_limit(self, limit_s: float) -> "Regression":
        """A new objective leaves the hardware as it was, so only the misses are forgotten."""
        if limit_s == self.limit_s:
            return self
        samples = self.samples.copy()
        samples[:, MISSES] = np.nan
        return replace(self, samples=samples, limit_s=limit_s, since_s=float(samples[:, TIME].max(initial=0.0)))

    def with_sample(self, sample: Array) -> "Regression":
        """When full, drop the old sample most like the new one, so that those kept cover every load and mix seen."""
        samples = self.samples
        if len(samples) >= _MAX_SAMPLES:
            columns = [REQUESTS, PROMPT, OUTPUT]
            ratios = (samples[: _MAX_SAMPLES // 2, columns] + TINY) / (sample[columns] + TINY)
            samples = np.delete(samples, np.abs(np.log(ratios)).sum(axis=1).argmin(), axis=0)
        unfitted = self.unfitted + int(sample[LATENCY] > 0)
        since_s = self.since_s or float(sample[TIME])
        return replace(self, samples=append(samples, sample, _MAX_SAMPLES), unfitted=unfitted, since_s=since_s)

    def refitted(self, form: Form) -> "Regression":
        if not self.unfitted:
            return self
        kept = replace(self, samples=self.samples[self.samples[:, TIME] >= self._hardware_since_s(form)])
        calm = kept.calm_samples
        weights = recency_of(calm) * calm[:, COUNT] / (calm[:, COUNT] + constants.ENOUGH_REQUESTS) + TINY
        coefficients = fit_form(form, calm[:, :LOAD_COLUMNS], calm[:, LATENCY], weights, self.prior, self.coefficients)
        return replace(kept, coefficients=coefficients, unfitted=0)

    def accuracy(self, form: Form, time_s: float) -> Accuracy:
        """It is taken against today's coefficients, so an error that a refit has absorbed is not counted again."""
        recent = self.calm_samples[-constants.RECENT_WINDOWS :]
        if self.coefficients is None or not len(recent):
            return Accuracy()
        predicted_s = form.mean_s(self.coefficients, recent[:, :LOAD_COLUMNS])
        if not predicted_s[-1]:
            return Accuracy(predicted_s=0.0)
        errors = np.log(recent[:, LATENCY] / np.maximum(predicted_s, TINY)).tolist()
        latest = sorted(errors[len(errors) // 3 :])
        quarter = len(latest) // 4
        shift = median((latest[quarter], 0.0, latest[-1 - quarter]))  # what three windows in four agree on
        shift *= 0.5 ** (max(time_s - recent[-1, TIME], 0.0) / constants.AVERAGE_S)  # it fades without new evidence
        bound = math.log(constants.MAX_CORRECTION)
        # A window of few requests has a noisy mean, so its error counts for less.
        sizes = np.sort(np.abs(errors) * np.sqrt(np.minimum(recent[:, COUNT] / constants.ENOUGH_REQUESTS, 1.0)))
        return Accuracy(
            correction=math.exp(min(max(shift, -bound), bound)),
            error=fmean(abs(math.expm1(-error)) for error in errors),
            least_error=float(sizes[len(sizes) // 4]),
            predicted_s=float(predicted_s[-1]),
        )

    def _hardware_since_s(self, form: Form) -> float:
        """The time from which the samples describe today's hardware. Half as many windows must be off twice as far.

        A large change has to be found before a refit: one fit to both kinds of hardware can be flat in load.
        """
        for batches in (1, 2):
            recent = self.calm_samples[-batches * constants.RECENT_WINDOWS :]
            if self.coefficients is None or len(recent) < batches * constants.RECENT_WINDOWS:
                break
            predicted_s = np.maximum(form.mean_s(self.coefficients, recent[:, :LOAD_COLUMNS]), TINY)
            errors = np.sort(np.log(recent[:, LATENCY] / predicted_s))
            if max(errors[batches], -errors[-1 - batches]) > 2 * constants.HARDWARE_CHANGE / batches:
                return float(recent[:, TIME].min())
        return -math.inf


def recency_of(samples: Array) -> Array:
    ages_s = samples[:, TIME].max(initial=0.0) - samples[:, TIME]
    weights: Array = np.maximum(np.exp2(-ages_s / constants.SAMPLE_HALF_LIFE_S), constants.OLD_SAMPLE_WEIGHT)
    return weights


def fit_form(
    form: Form, load: Array, latency_s: Array, weights: Array, prior: Array | None = None, start: Array | None = None
) -> Array:
    """The coefficients that best explain mean latencies at these loads."""
    typical_s = math.exp(weighted_mean(np.log(latency_s), weights))
    centre, deviation = form.guess(np.average(load, axis=0, weights=weights), typical_s)
    centre = centre if prior is None else prior
    return fit_curve(lambda trial: form.mean_s(trial, load), latency_s, weights, (centre, deviation), start)


def calibrated(table: Array, corrected: Array, loads: Array, misses: Array, requests: Array) -> Array:
    """The expected share of misses at each of `LOADS`.

    `table` is the fit's share for each of `TAILS` at each of `TABLE_LOADS`, and `corrected` is the same after the
    correction factor. The other arguments have an entry for each window that was observed.
    """
    points = np.clip(np.rint(np.log(loads + TINY) / _STEP).astype(int) - _POINTS[0], 0, len(_POINTS) - 1)
    missed, met = (np.bincount(points, requests * share, len(_POINTS)).astype(float) for share in (misses, 1 - misses))
    below = requests * (misses < 0.5)  # a window in which most miss is over the cliff
    floor, observed = float(table[:, 0].min()), float(below @ misses / max(below.sum(), TINY))
    # What misses below the cliff: the long prompts that the fit expects, fewer of them, or a share that grows in
    # proportion to load, as when bursts inside a window or prefills in the batch hit some requests.
    proportional = np.minimum(TABLE_LOADS * (below @ misses / (below @ LOADS[points] + TINY)), 0.9)
    backgrounds = np.array(np.broadcast_arrays(floor, min(floor, observed) / 2, 0.8 * proportional))[:, None]

    def hypotheses(shares: Array) -> Array:
        cliff = np.maximum(shares - floor, 0.0) / max(1 - floor, TINY)
        combined: Array = backgrounds + (1 - backgrounds) * cliff
        return combined.reshape(-1, len(TABLE_LOADS))

    shares = hypotheses(table)
    log_belief = np.log(shares + _SURPRISE) @ _shifted(missed).T + np.log(1 + _SURPRISE - shares) @ _shifted(met).T
    unseen = -np.log(np.clip(loads.max(initial=0.0), LOADS[0], 1.0))
    capacity_doubt = constants.CAPACITY_DOUBT * (1 + unseen / 2)
    log_belief -= (_STEP * _SHIFTS / capacity_doubt) ** 2 / 2 + _TAIL_DISTANCES / constants.TAIL_DOUBT**2 / 2
    belief = np.exp(log_belief - log_belief.max())
    by_shift = belief.T @ (shares if corrected is table else hypotheses(corrected)) / belief.sum()
    expected: Array = by_shift[np.arange(len(_SHIFTS))[:, None], _PLACES].sum(axis=0)
    return expected


def _shifted(counts: Array) -> Array:
    """A row for each shift, with the counts at their places in the table."""
    rows = np.zeros((len(_SHIFTS), len(TABLE_LOADS)))
    rows[np.arange(len(_SHIFTS))[:, None], _PLACES] = counts
    return rows
