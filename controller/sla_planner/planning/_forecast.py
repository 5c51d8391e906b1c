"""A demand series, forecast some cycles ahead as a distribution.

Moving averages and trends at several time scales each forecast the series, and are blended by how well each has done
lately. The shortest is "the same as now", which stands alone unless the blend beats it. Where a period or earlier days
explain the series better, the same blend forecasts only the difference from them. The spread is the blend's own errors.

All of it works on square roots, where the noise of counting requests is the same at any load.
"""

from dataclasses import dataclass

import numpy as np

from sla_planner.planning._arrays import TINY, Array, moving_average, recency
from sla_planner.planning._period import earlier_periods
from sla_planner.planning._smoothing import LEVEL_MEMORIES, levels_and_slopes
from sla_planner.planning._spread import MIN_SCORED, SCENARIO_WEIGHTS, SURPRISE_DEVIATIONS, spread_of

_UNSCORED_MEMORY = 4  # the average that is used before any forecast can be scored
_SCORE_HALF_LIFE = 60
_SHARPNESS = 16  # a forecaster with 10% more squared error gets a fifth of the weight
_SHORTFALL_CYCLES = 3
_PATTERN_ADVANTAGE = 0.8  # a pattern is picked in hindsight, so it must win clearly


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


def forecast(
    series: Array,
    horizon: int,
    cycle_s: float,
    felt_cycles: float = 1.0,
    earlier_days: Array | None = None,
    older_s: float = 0.0,
) -> Forecast:
    """`felt_cycles` is how long a replica remembers load: shorter ripples do not reach latency.

    `earlier_days` covers the series and the horizon beyond it. `older_s` of traffic was seen before the series.
    """
    roots, felt = np.sqrt(series), np.sqrt(moving_average(series, felt_cycles))
    best = plain = _blend(roots, felt, np.zeros(len(roots) + horizon), horizon)
    best_ratio = _PATTERN_ADVANTAGE
    for pattern in (earlier_periods(roots, horizon), None if earlier_days is None else np.sqrt(earlier_days)):
        if pattern is None:
            continue
        start = int(np.max(np.flatnonzero(np.isnan(pattern)), initial=-1)) + 1
        # A pattern that has only just come round is scored on shorter forecasts, rather than wait a whole horizon.
        lead = min(horizon, (len(roots) - start) // 2)
        if lead < 1 or (scored := min(len(roots) - start - lead, len(plain.errors))) < MIN_SCORED:
            continue
        patterned = _blend(roots[start:], felt[start:], pattern[start:], lead)
        if (ratio := float(_loss(patterned.errors[-scored:]) / _loss(plain.errors[-scored:]))) < best_ratio:
            best, best_ratio = patterned, ratio

    spread = spread_of(best.errors, felt, horizon, cycle_s, older_s)
    path, latest = best.path, float(felt[-2:].min())
    if latest > max(path[0], felt[-6:].min()) + SURPRISE_DEVIATIONS * spread.deviation:
        path = np.maximum(path, latest)  # a step up, which the averages would take too long to see
    soonest = min(1, horizon - 1)  # the first cycle after the window has passed already
    # While load keeps outrunning the forecast, nothing is given up on its word.
    shortfall = float(best.errors[-_SHORTFALL_CYCLES:].min()) if len(best.errors) else 0.0
    busiest = path[soonest:].max() + max(shortfall, 0.0)
    return Forecast(*spread.around(np.array([path[-1], busiest])) ** 2)


def _blend(roots: Array, felt: Array, pattern: Array, lead: int) -> _Blend:
    """Forecast as far as `pattern` goes beyond the series, with weights scored on forecasts `lead` cycles ahead."""
    count = len(roots)
    level, slope = levels_and_slopes(roots - pattern[:count])
    errors = felt[lead:] - np.maximum((level + slope * lead)[:, :-lead] + pattern[lead:count], 0.0)
    weights = np.zeros(len(level))
    if errors.shape[1] < MIN_SCORED:
        weights[LEVEL_MEMORIES.index(_UNSCORED_MEMORY)] = 1
    else:
        losses = _loss(errors)
        blend = (losses.min() / losses) ** min(_SHARPNESS, errors.shape[1] / 2)
        blend /= blend.sum()
        weights[0] = 1
        weights = blend if _loss(blend @ errors) <= losses[0] else weights
    ahead = np.minimum(np.arange(1, len(pattern) - count + 1), lead)
    path = weights @ level[:, -1] + weights @ slope[:, -1] * ahead + pattern[count:]
    return _Blend(np.maximum(path, 0.0), weights @ errors)


def _loss(errors: Array) -> Array:
    loss: Array = errors**2 @ recency(errors.shape[-1], _SCORE_HALF_LIFE) + TINY
    return loss
