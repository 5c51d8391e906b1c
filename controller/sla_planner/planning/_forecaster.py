"""Choose how to forecast a demand series, by scoring each way on the series' own past.

Moving averages and trends at several time scales each forecast the series, and are blended by how well each has done
lately. The shortest is "the same as now", which stands alone unless the blend beats it. Where a period or earlier days
explain the series better, the same blend forecasts only the difference from them. The spread is the blend's own errors.

All of it works on square roots, where the noise of counting requests is the same at any load.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from sla_planner.planning._arrays import TINY, Array, moving_average, recency
from sla_planner.planning._period import earlier_periods, period_of
from sla_planner.planning._smoothing import LEVEL_MEMORIES, levels_and_slopes
from sla_planner.planning._spread import MIN_SCORED, Spread, spread_of

Pattern: TypeAlias = int | Literal["days"] | None  # a period in cycles, the same time on earlier days, or neither

_UNSCORED_MEMORY = 4  # the average that is used before any forecast can be scored
_SCORE_HALF_LIFE = 60
_SHARPNESS = 16  # a forecaster with 10% more squared error gets a fifth of the weight
_PATTERN_ADVANTAGE = 0.8  # a pattern is picked in hindsight, so it must win clearly


class Series:
    """Demand in each past cycle, to be forecast `horizon` cycles ahead."""

    def __init__(
        self,
        values: Array,
        horizon: int,
        cycle_s: float,
        felt_cycles: float = 1.0,
        earlier_days: Callable[[], Array | None] = lambda: None,
        older_s: float = 0.0,
        budget: float = 0.05,
    ) -> None:
        """`felt_cycles` is how long a replica remembers load: shorter ripples do not reach latency.

        `earlier_days` covers the values and the horizon beyond them. `older_s` of traffic was seen before the values.
        """
        self.values, self.horizon, self.cycle_s, self.older_s = values, horizon, cycle_s, older_s
        self.roots, self.felt = np.sqrt(values), np.sqrt(moving_average(values, felt_cycles))
        self.budget, self._earlier_days = budget, earlier_days

    def baseline(self, pattern: Pattern) -> Array:
        """The roots that a pattern expects, from as far back as it has no gap until the horizon."""
        if pattern is None:
            return np.zeros(len(self.roots) + self.horizon)
        if pattern != "days":
            return earlier_periods(self.roots, pattern, self.horizon)
        days = self._earlier_days()
        return np.empty(0) if days is None else np.sqrt(days)


@dataclass(frozen=True, slots=True)
class Forecaster:
    pattern: Pattern
    weights: Array  # of the averages and trends
    lead: int  # how many cycles ahead those were scored
    horizon: int
    spread: Spread
    age: int = 0  # in cycles


@dataclass(frozen=True, slots=True)
class _Blend:
    pattern: Pattern
    weights: Array
    lead: int
    errors: Array


def best_forecaster(series: Series) -> Forecaster:
    best = plain = _blend(series, None, series.baseline(None), series.horizon)
    best_ratio = _PATTERN_ADVANTAGE
    for pattern in _patterns(series):
        baseline = series.baseline(pattern)
        known = len(baseline) - series.horizon
        # A pattern that has only just come round is scored on shorter forecasts, rather than wait a whole horizon.
        lead = min(series.horizon, known // 2)
        if lead < 1 or (scored := min(known - lead, len(plain.errors))) < MIN_SCORED:
            continue
        patterned = _blend(series, pattern, baseline, lead)
        if (ratio := float(_loss(patterned.errors[-scored:]) / _loss(plain.errors[-scored:]))) < best_ratio:
            best, best_ratio = patterned, ratio
    spread = spread_of(best.errors, series.felt, series.horizon, series.cycle_s, series.older_s, series.budget)
    return Forecaster(best.pattern, best.weights, best.lead, series.horizon, spread)


def _patterns(series: Series) -> Iterator[Pattern]:
    if period := period_of(series.roots):
        yield period
    yield "days"


def _blend(series: Series, pattern: Pattern, baseline: Array, lead: int) -> _Blend:
    """Weights for the difference from the baseline, scored on forecasts `lead` cycles ahead."""
    count = len(baseline) - series.horizon
    level, slope = levels_and_slopes(series.roots[-count:] - baseline[:count])
    errors = series.felt[-count:][lead:] - np.maximum((level + slope * lead)[:, :-lead] + baseline[lead:count], 0.0)
    weights = np.zeros(len(level))
    if errors.shape[1] < MIN_SCORED:
        weights[LEVEL_MEMORIES.index(_UNSCORED_MEMORY)] = 1
    else:
        losses = _loss(errors)
        blend = (losses.min() / losses) ** min(_SHARPNESS, errors.shape[1] / 2)
        blend /= blend.sum()
        weights[0] = 1
        weights = blend if _loss(blend @ errors) <= losses[0] else weights
    return _Blend(pattern, weights, lead, weights @ errors)


def _loss(errors: Array) -> Array:
    loss: Array = errors**2 @ recency(errors.shape[-1], _SCORE_HALF_LIFE) + TINY
    return loss
