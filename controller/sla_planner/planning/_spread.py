"""How far load may stray from a forecast, as a few weighted scenarios. Like the forecast, it works on square roots."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import grey_opening
from scipy.special import ndtr, ndtri

from sla_planner.planning._arrays import Array, recency, weighted_mean, weighted_quantiles

# The scenarios stand at these normal deviates: evenly in value rather than in probability, so that the tail shows.
_DEVIATES = np.linspace(-2.0, 3.25, 15)
SCENARIO_WEIGHTS: Array = np.diff(ndtr(np.r_[-np.inf, (_DEVIATES[1:] + _DEVIATES[:-1]) / 2, np.inf]))
_QUARTILES, _PROBABILITIES, _SIGNS = np.array([0.25, 0.5, 0.75]), ndtr(_DEVIATES), np.sign(_DEVIATES)

MIN_SCORED = 6
SURPRISE_DEVIATIONS = 3.0
_HALF_LIFE = 120
_CYCLES_A_DEGREE = 8  # cycles of history for each degree of freedom of Student's t
# Until traffic has shown otherwise, it is presumed able to drift this far (as a root) within a slow start-up. The doubt
# shrinks with the square of a shorter one: the load moves less, and a wrong guess is mended sooner.
_DRIFT, _SLOW_START_S = 0.33, 480
_DRIFT_HORIZONS = 20  # the presumption fades e-fold over this many horizons of history
_BURST_CYCLES = 9  # a rise that is over within this many is a burst
_RAREST = _DEVIATES > 2.6  # the scenarios that stand for one, which one cycle in 250 reaches
_BURST_MARGIN = 1.45  # a burst holds more than its share of the requests
_LEAST_RECORD = 2.0  # as a deviate: a few cycles are not scaled up without limit


@dataclass(frozen=True, slots=True)
class Spread:
    errors: Array  # one for each scenario
    deviation: float  # of the ordinary errors
    noise: Array  # the part of `errors` that changes from one cycle to the next
    drift: Array  # relative to the level

    def around(self, levels: Array, peak: float) -> Array:
        """A row of scenarios for each level.

        A swing may take the load back to the highest that it has been, but only noise and drift come on top of that.
        """
        levels = levels[:, None]
        seen = np.minimum(self.errors, np.maximum(self.noise, peak - levels))
        roots: Array = np.maximum(levels + _SIGNS * np.hypot(seen, self.drift * levels), 0.0)
        return roots


def spread_of(errors: Array, roots: Array, horizon: int, cycle_s: float, older_s: float, budget: float) -> Spread:
    """From a forecaster's past errors on this series, before which `older_s` more of traffic has been seen.

    One step up in load makes a horizon's worth of large errors. One event is not a pattern, so that many are cut down
    to the next largest. A short record cannot show a tail, so Student's t of the same width lies under it.
    """
    changes = np.abs(roots[1:] - roots[:-1])
    jitter = 0.886 * weighted_mean(changes, recency(len(changes), _HALF_LIFE / 2)) if len(changes) else 0.0
    student = _DEVIATES * (1 + _DEVIATES**2 / (4 * max(len(roots) / _CYCLES_A_DEGREE, 4)))
    noise = np.maximum(jitter * student, _RAREST * _larger_burst(roots, budget))
    unproven = math.exp(-(len(errors) + older_s / cycle_s) / horizon / _DRIFT_HORIZONS)
    drift = _DEVIATES * _DRIFT * min(horizon * cycle_s / _SLOW_START_S, 1.1) ** 2 * unproven
    if len(errors) < MIN_SCORED:
        return Spread(student * jitter, jitter, noise, drift)

    weights = recency(len(errors), _HALF_LIFE)
    errors = errors - weighted_mean(errors, weights)
    quantiles = weighted_quantiles(errors, weights, np.concatenate([_QUARTILES, _PROBABILITIES]))
    (low, middle, high), seen = quantiles[:3], quantiles[3:]
    deviation = max(float(high - low) / 1.349, jitter)
    runner_up = np.sort(errors)[-min(horizon + 3, len(errors))]
    usual = np.minimum(seen, max(runner_up, middle + SURPRISE_DEVIATIONS * deviation))
    usual = np.where(_DEVIATES > 1, np.maximum(usual, noise), usual)
    return Spread(usual, deviation, noise, drift)


def _larger_burst(roots: Array, budget: float) -> float:
    """The tallest burst in a short record is unlikely to be the tallest to come, and a small budget cannot absorb one.

    So it is scaled by the deviate of the budget, over the deviate that one cycle in this record reaches.
    """
    tallest = float((roots - grey_opening(roots, (_BURST_CYCLES,), mode="nearest")).max())
    return _BURST_MARGIN * tallest * float(ndtri(1 - budget) / max(ndtri(1 - 1 / len(roots)), _LEAST_RECORD))
