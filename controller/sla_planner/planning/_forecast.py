"""A demand series, forecast some cycles ahead as a distribution.

Moving averages and trends at several time scales each forecast the series, and are blended by how well each has done
lately. The shortest is "the same as now", which stands alone unless the blend beats it. Where a period or earlier days
explain the series better, the same blend forecasts only the difference from them. The spread is the blend's own errors.

All of it works on square roots, where the noise of counting requests is the same at any load.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from sla_planner.planning._arrays import TINY, Array, moving_average, recency, weighted_mean, weighted_quantiles
from sla_planner.planning._period import earlier_periods
from sla_planner.planning._smoothing import LEVEL_MEMORIES, levels_and_slopes

_UNSCORED_MEMORY = 4  # the average that is used before any forecast can be scored
_SCORE_HALF_LIFE = 60
_SHARPNESS = 16  # a forecaster with 10% more squared error gets a fifth of the weight
_PATTERN_ADVANTAGE = 0.9  # a pattern is picked in hindsight, so it must win clearly
_CEILING = 1.3
_RECENTRE = 1.0
_MIN_SCORED = 6
_SURPRISE_DEVIATIONS = 3.0

# The distribution is held at these normal deviates: closer together than its probabilities, so that the tail shows.
_DEVIATES = np.linspace(-2.0, 3.0, 16)
_PROBABILITIES = ndtr(_DEVIATES)
SCENARIO_WEIGHTS: Array = np.diff(ndtr(np.r_[-np.inf, (_DEVIATES[1:] + _DEVIATES[:-1]) / 2, np.inf]))
_PRIOR_DEVIATION = 0.1  # of the root, so 20% of the load: the doubt before any error has been seen
_PRIOR_ERRORS = 3


@dataclass(frozen=True, slots=True)
class Forecast:
    """Loads that may come, to be weighted by `SCENARIO_WEIGHTS`."""

    ahead: Array  # at the horizon
    busiest: Array  # at the highest point until then

    @property
    def mean(self) -> float:
        return float(self.ahead @ SCENARIO_WEIGHTS)


@dataclass(frozen=True, slots=True)
class _Blend:
    path: Array  # for each cycle ahead
    errors: Array


def forecast(series: Array, horizon: int, felt_cycles: float = 1.0, earlier_days: Array | None = None) -> Forecast:
    """`felt_cycles` is how long a replica's state remembers load: shorter ripples do not reach latency.

    `earlier_days` covers the series and the horizon beyond it.
    """
    roots, felt = np.sqrt(series), np.sqrt(moving_average(series, felt_cycles))
    best = plain = _blend(roots, felt, horizon, np.zeros(len(roots) + horizon))
    best_ratio = _PATTERN_ADVANTAGE
    for pattern in (earlier_periods(roots, horizon), None if earlier_days is None else np.sqrt(earlier_days)):
        if pattern is None:
            continue
        start = int(np.max(np.flatnonzero(np.isnan(pattern)), initial=-1)) + 1
        if len(roots) - start - horizon < _MIN_SCORED:
            continue
        patterned = _blend(roots[start:], felt[start:], horizon, pattern[start:])
        ratio = float(_loss(patterned.errors) / _loss(plain.errors[start:]))
        if ratio < best_ratio:
            best, best_ratio = patterned, ratio

    errors, deviation = _spread(best.errors, horizon, float(best.path[-1]))
    path, latest = best.path, float(np.min(felt[-2:]))
    if latest > path[0] + _SURPRISE_DEVIATIONS * deviation:  # a step up: the averages would take too long to see it
        path = np.maximum(path, latest)
    # A swing may take the load back to the highest that it has been, but only noise comes on top of that.
    levels = np.array([[path[-1]], [path.max()]])
    noise = _noise(felt)
    ceiling = np.maximum(levels + _CEILING * np.maximum(_DEVIATES, 0) * noise, felt.max())
    return Forecast(*np.maximum(np.minimum(levels + errors, ceiling), 0.0) ** 2)


def _noise(roots: Array) -> float:
    """The deviation of what changes from one cycle to the next."""
    if len(roots) < 3:
        return 0.0
    changes = np.abs(np.diff(roots))
    return 0.886 * weighted_mean(changes, recency(len(changes), _SCORE_HALF_LIFE))


def _blend(roots: Array, felt: Array, horizon: int, pattern: Array) -> _Blend:
    count = len(roots)
    level, slope = levels_and_slopes(roots - pattern[:count])
    predicted = np.maximum(level + slope * horizon + pattern[horizon : count + horizon], 0.0)
    errors = felt[horizon:] - predicted[:, :-horizon]

    weights = np.equal(np.arange(len(level)), LEVEL_MEMORIES.index(_UNSCORED_MEMORY)).astype(float)
    if errors.shape[1] >= _MIN_SCORED:
        losses = _loss(errors)
        weights = (losses.min() / losses) ** min(_SHARPNESS, errors.shape[1] / 2)
        weights /= weights.sum()
        if _loss(weights @ errors) > losses[0]:
            weights = np.eye(len(level))[0]
    ahead = np.arange(1, horizon + 1)
    path = weights @ level[:, -1] + weights @ slope[:, -1] * ahead + pattern[count:]
    return _Blend(np.maximum(path, 0.0), weights @ errors)


def _loss(errors: Array) -> Array:
    loss: Array = errors**2 @ recency(errors.shape[-1], _SCORE_HALF_LIFE) + TINY
    return loss


def _spread(errors: Array, horizon: int, level: float) -> tuple[Array, float]:
    """The errors' quantiles, and the deviation of the ordinary ones.

    One step up in load makes a horizon's worth of large errors. One event is not a pattern, so that many are cut down
    to the next largest. A short record cannot show a tail, so a normal one of the same width lies under it.
    """
    prior = _PRIOR_DEVIATION * level
    if len(errors) < _MIN_SCORED:
        return _DEVIATES * prior, prior
    weights = recency(len(errors), 2 * _SCORE_HALF_LIFE)
    errors = errors - _RECENTRE * weighted_mean(errors, weights)
    low, middle, high = weighted_quantiles(errors, weights, np.array([0.25, 0.5, 0.75]))
    seen = weights.sum() / np.sqrt(horizon)
    deviation = float(np.sqrt((seen * ((high - low) / 1.349) ** 2 + _PRIOR_ERRORS * prior**2) / (seen + _PRIOR_ERRORS)))
    runner_up = np.sort(errors)[-min(horizon + 3, len(errors))]
    usual = np.minimum(errors, max(runner_up, middle + _SURPRISE_DEVIATIONS * deviation))
    normal = middle + _DEVIATES * deviation
    return np.maximum(
        weighted_quantiles(usual, weights, _PROBABILITIES), np.where(_DEVIATES > 1, normal, -np.inf)
    ), deviation
