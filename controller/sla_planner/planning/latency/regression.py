"""One latency's regression as it is learned: its samples, a slow refit and a fast correction factor."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean, median

import numpy as np
from scipy.optimize import least_squares

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array, weighted_mean
from sla_planner.planning.latency.forms import LOAD_COLUMNS, OUTPUT, PROMPT, REQUESTS, Form

_MIN_NOISE = 0.01  # no measurement is believed closer than 1%, or a few of them would overrule the guess
_OUTLIER_DEVIATIONS = 2.5  # a residual this many deviations out has half the weight

# A sample is one window: a replica's load, then these. The latency is NaN under overload, where it follows the queue
# and not the load. The share of misses is NaN if it was measured against another limit. BUSY is the requests
# in a replica, over the most at which another replica is no help; NaN if unknown. SURE_MISSES is the share that
# the buckets prove, or the estimate if most requests miss.
LATENCY, MISSES, COUNT, TIME, BUSY, SURE_MISSES = range(LOAD_COLUMNS, LOAD_COLUMNS + 6)

_MAX_SAMPLES = 256


def fit_curve(
    predict: Callable[[Array], Array], observed: Array, weights: Array, prior: Array, start: Array | None = None
) -> Array:
    """The non-negative coefficients with the least Cauchy loss of log(observed / predicted), drawn towards a `prior`.

    The prior is two rows: the likeliest coefficients, and their deviations.
    """
    centre, deviation = prior

    def errors(coefficients: Array) -> Array:
        return np.log(observed / np.maximum(predict(coefficients), TINY))

    def residuals(in_deviations: Array, noise: float) -> Array:
        sizes = errors(in_deviations * deviation) / (_OUTLIER_DEVIATIONS * noise)
        misfit = _OUTLIER_DEVIATIONS * np.sign(sizes) * np.sqrt(weights * np.log1p(sizes**2))
        return np.append(misfit, in_deviations - centre / deviation)

    best = centre if start is None else start
    for _ in range(1 if start is not None else 3):  # the noise is known only once there is a fit
        noise = max(1.25 * weighted_mean(np.abs(errors(best)), weights), _MIN_NOISE)
        fit = least_squares(
            residuals, best / deviation, bounds=(0, np.inf), method="dogbox", ftol=_MIN_NOISE, args=[noise]
        )
        best = fit.x * deviation
    return best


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
        return replace(self, samples=np.vstack([samples, sample]), unfitted=unfitted, since_s=since_s)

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
        low, high = _quartiles(errors[len(errors) // 3 :])
        shift = median((low, 0.0, high))  # what three windows in four agree on
        shift *= 2 ** (min(recent[-1, TIME] - time_s, 0.0) / constants.AVERAGE_S)  # it fades without new evidence
        bound = math.log(constants.MAX_CORRECTION)
        # A window of few requests has a noisy mean, so its error counts for less.
        sizes = np.abs(errors) * np.sqrt(np.minimum(recent[:, COUNT] / constants.ENOUGH_REQUESTS, 1.0))
        return Accuracy(
            correction=math.exp(min(max(shift, -bound), bound)),
            error=fmean(abs(math.expm1(-error)) for error in errors),
            least_error=_quartiles(sizes.tolist())[0],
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


def _quartiles(values: list[float]) -> tuple[float, float]:
    ordered, quarter = sorted(values), len(values) // 4
    return ordered[quarter], ordered[-1 - quarter]


def recency_of(samples: Array) -> Array:
    ages_s = samples[:, TIME].max(initial=0.0) - samples[:, TIME]
    weights: Array = np.maximum(np.exp2(-ages_s / constants.SAMPLE_HALF_LIFE_S), constants.OLD_SAMPLE_WEIGHT)
    return weights


def fit_form(
    form: Form, load: Array, latency_s: Array, weights: Array, profiled: Array | None = None, start: Array | None = None
) -> Array:
    """The coefficients that best explain mean latencies at these loads."""
    typical_s = math.exp(weighted_mean(np.log(latency_s), weights))
    prior = form.prior(np.average(load, axis=0, weights=weights), typical_s)
    prior[0] = prior[0] if profiled is None else profiled
    return fit_curve(lambda trial: form.mean_s(trial, load), latency_s, weights, prior, start)
