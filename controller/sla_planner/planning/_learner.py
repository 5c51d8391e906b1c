"""One latency's model as it is learned: samples, a slow refit, a fast correction factor and a calibrated tail."""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import NamedTuple, TypeAlias

import numpy as np

from sla_planner.planning._arrays import TINY, Array, append, recency, weighted_mean
from sla_planner.planning._decode import DecodeForm
from sla_planner.planning._fitting import fit
from sla_planner.planning._load import LOAD_COLUMNS, OUTPUT, PROMPT, REQUESTS, PromptLengths
from sla_planner.planning._prefill import PrefillForm

Form: TypeAlias = PrefillForm | DecodeForm

# A sample is one window: a replica's load, then these.
_LATENCY, _COUNT, _MISSES = range(LOAD_COLUMNS, LOAD_COLUMNS + 3)

_MAX_SAMPLES = 256
_HALF_LIFE_SAMPLES = 80
_OLD_SAMPLE_WEIGHT = 0.1  # an old sample still holds the fit in place where traffic no longer goes
_FULL_WEIGHT_REQUESTS = 20  # a window with this many requests has half the weight of a very busy one
_RECENT_SAMPLES = 8  # the correction factor's window
_REFIT_EVERY = 16
_TRUST_SAMPLES, _TRUST_REQUESTS = 6, 30
_MAX_ERROR = 0.5  # a model whose median error stays above this, after correction, describes something else
_MEDIAN_DEVIATIONS = 0.6745  # the median size of a normal error, in deviations
_MAX_CORRECTION = 2.0
_SHIFT_SAMPLES, _SHIFT_SIZE = 24, 0.1  # this many samples in a row, off by this much: the hardware has changed
_TAILS = np.geomspace(0.25, 4.0, 13)
_TAIL_PRIOR_MISSES = 15  # the evidence that moves the tail halfway from its default
_MAX_HAZARD = 10.0
_EXPLAINED = 1.2  # so much more than the tail predicts is within its own doubt


class Correction(NamedTuple):
    factor: float  # observed over predicted latency in the last windows
    error: float | None  # their mean relative error
    predicted_s: float | None  # for the last of them


def _no_samples() -> Array:
    return np.empty((0, LOAD_COLUMNS + 3))


@dataclass(frozen=True, slots=True)
class Learner:
    samples: Array = field(default_factory=_no_samples)
    recent: Array = field(default_factory=_no_samples)  # the last windows, even those unfit to learn from
    coefficients: Array | None = None
    prior: Array | None = None  # from a profile
    tail: float = 1.0
    hazard: float = 1.0  # how many times likelier a miss has been than even that tail explains
    noise: float = 0.0  # the deviation of one window's log error
    unfitted: int = 0
    stale: int = 0  # windows since the last one in `recent`

    @property
    def experienced(self) -> bool:
        enough = len(self.samples) >= _TRUST_SAMPLES and self.samples[:, _COUNT].sum() >= _TRUST_REQUESTS
        return bool(enough) and self.coefficients is not None

    @property
    def accurate(self) -> bool:
        return self.noise <= _MAX_ERROR / _MEDIAN_DEVIATIONS

    @property
    def refit_due(self) -> bool:
        return self.unfitted >= min(_REFIT_EVERY, len(self.samples) // _TRUST_SAMPLES + 1)

    def observed(self, load: Array, latency_s: float, requests: float, misses: float, learnable: bool) -> "Learner":
        sample = np.array([*load.tolist(), latency_s, requests, misses])
        recent = append(self.recent, sample, _RECENT_SAMPLES)
        samples = _with_sample(self.samples, sample) if learnable else self.samples
        return replace(self, samples=samples, recent=recent, unfitted=self.unfitted + learnable, stale=0)

    def aged(self) -> "Learner":
        """A window that cannot be used still ages the others, so a correction does not outlive its evidence."""
        return replace(self, stale=self.stale + 1)

    def refitted(self, form: Form, lengths: PromptLengths, limit_s: float) -> "Learner":
        if not self.unfitted:
            return self
        samples = self.samples[-_SHIFT_SAMPLES:] if self._shifted(form) else self.samples
        counts, load = samples[:, _COUNT], samples[:, :LOAD_COLUMNS]
        age = recency(len(samples), _HALF_LIFE_SAMPLES)
        weights = np.maximum(age, _OLD_SAMPLE_WEIGHT) * counts / (counts + _FULL_WEIGHT_REQUESTS)
        coefficients = fit_form(form, load, samples[:, _LATENCY], weights, self.prior, self.coefficients)
        errors = _log_errors(form, coefficients, samples[-4 * _RECENT_SAMPLES :])
        predicted = form.misses(coefficients, load, lengths, limit_s, _TAILS[:, None]) @ (age * counts)
        tail, hazard = _calibrated(predicted, float(samples[:, _MISSES] @ (age * counts)))
        return replace(
            self,
            samples=samples,
            coefficients=coefficients,
            tail=tail,
            hazard=hazard,
            noise=float(np.median(np.abs(errors - np.median(errors)))) / _MEDIAN_DEVIATIONS,
            unfitted=0,
        )

    def correction(self, form: Form) -> Correction:
        """It is taken against today's coefficients, so what a refit has absorbed is not counted again.

        The part of the ratio that noise would explain is left out.
        """
        if self.coefficients is None or not len(self.recent):
            return Correction(1.0, None, None)
        predicted_s = form.mean_s(self.coefficients, self.recent[:, :LOAD_COLUMNS])
        if not predicted_s[-1]:
            return Correction(1.0, None, 0.0)
        ratios = sorted((self.recent[:, _LATENCY] / np.maximum(predicted_s, TINY)).tolist())
        quarter = len(ratios) // 4
        shift = math.log(median((ratios[quarter], 1.0, ratios[-1 - quarter])))  # what three in four agree on
        shift *= shift**2 / (shift**2 + 4 * self.noise**2 / len(ratios) + TINY)
        shift *= 0.5 ** (self.stale / _RECENT_SAMPLES)
        factor = min(max(math.exp(shift), 1 / _MAX_CORRECTION), _MAX_CORRECTION)
        return Correction(factor, fmean([abs(1 / ratio - 1) for ratio in ratios]), float(predicted_s[-1]))

    def highest_work(self, work: Array) -> float:
        """The most work that one replica has been seen to do well."""
        return float((self.samples[:, :LOAD_COLUMNS] @ work).max(initial=0.0))

    def load_range(self, work: Array) -> float:
        """The ratio between the high and the low loads that were learned from."""
        low, high = np.quantile(self.samples[:, :LOAD_COLUMNS] @ work, [0.05, 0.95])
        return float(high / max(low, TINY))

    def _shifted(self, form: Form) -> bool:
        if self.coefficients is None or len(self.samples) <= _SHIFT_SAMPLES:
            return False
        low, high = np.quantile(_log_errors(form, self.coefficients, self.samples[-_SHIFT_SAMPLES:]), [0.1, 0.9])
        return bool(low > _SHIFT_SIZE or high < -_SHIFT_SIZE)


def fit_form(
    form: Form, load: Array, latency_s: Array, weights: Array, prior: Array | None = None, start: Array | None = None
) -> Array:
    """The coefficients that best explain mean latencies at these loads."""
    typical_s = math.exp(weighted_mean(np.log(latency_s), weights))
    centre, deviation = form.guess(np.average(load, axis=0, weights=weights), typical_s)
    centre = centre if prior is None else prior
    return fit(lambda trial: form.mean_s(trial, load), latency_s, weights, (centre, deviation), start)


def _log_errors(form: Form, coefficients: Array, samples: Array) -> Array:
    predicted_s = np.maximum(form.mean_s(coefficients, samples[:, :LOAD_COLUMNS]), TINY)
    return np.log(samples[:, _LATENCY] / predicted_s)


def _with_sample(samples: Array, new: Array) -> Array:
    """When full, drop the old sample most like the new one, so that what is kept covers every load and mix seen."""
    if len(samples) < _MAX_SAMPLES:
        return append(samples, new, _MAX_SAMPLES)
    columns = [REQUESTS, PROMPT, OUTPUT]
    distance = np.abs(np.log((samples[: _MAX_SAMPLES // 2, columns] + TINY) / (new[columns] + TINY))).sum(axis=1)
    nearest = distance.argmin()
    return np.concatenate([samples[:nearest], samples[nearest + 1 :], new[None]])


def _calibrated(predicted: Array, observed: float) -> tuple[float, float]:
    """The tail at which the model would have predicted as many misses as there were, and the hazard beyond any tail."""
    disagreement = np.log((predicted + _TAIL_PRIOR_MISSES) / (observed + _TAIL_PRIOR_MISSES))
    belief = np.exp(-0.5 * np.minimum((disagreement / 0.15) ** 2 + (np.log(_TAILS) / 0.5) ** 2, 1000))
    tail = math.exp(weighted_mean(np.log(_TAILS), belief))
    unexplained = math.exp(-float(np.interp(tail, _TAILS, disagreement)))
    return tail, min(max(unexplained / _EXPLAINED, 1.0), _MAX_HAZARD)
