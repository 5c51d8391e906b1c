"""A demand series, forecast some cycles ahead as a distribution.

The newest values count in every cycle. Choosing a forecaster costs far more than using one, and a long record changes
little in a cycle, so a choice is kept for a few cycles unless the load surprises it.
"""

from dataclasses import dataclass, replace

import numpy as np

from sla_planner.planning._arrays import Array
from sla_planner.planning._forecaster import Forecaster, Series, best_forecaster
from sla_planner.planning._smoothing import levels_and_slopes_at
from sla_planner.planning._spread import SCENARIO_WEIGHTS, SURPRISE_DEVIATIONS

_SHORTFALL_CYCLES = 3
_MAX_AGE = 8  # cycles for which a forecaster is kept...
_NEW_SHARE = 0.08  # ...while they are less than this share of the series
_RESCORE_DEVIATIONS = 2.5  # an error this large may belong in the spread


@dataclass(frozen=True, slots=True)
class Forecast:
    """Loads that may come, to be weighted by `SCENARIO_WEIGHTS`."""

    ahead: Array  # at the horizon
    busiest: Array  # at the highest point until then
    forecaster: Forecaster  # for the next cycle

    @property
    def mean(self) -> float:
        return float(self.ahead @ SCENARIO_WEIGHTS)


@dataclass(frozen=True, slots=True)
class _Path:
    forecaster: Forecaster
    roots: Array  # for each cycle ahead
    errors: list[float]  # of the last few cycles, newest first


def forecast(series: Series, previous: Forecaster | None = None) -> Forecast:
    path = _kept(series, previous) if previous else None
    if path is None:
        fresh = best_forecaster(series)
        path = _path(series, fresh, series.baseline(fresh.pattern))
    spread, roots, felt = path.forecaster.spread, path.roots.tolist(), series.felt[-6:].tolist()
    patterned = path.forecaster.pattern is not None  # a pattern may be chance, so the load in sight overrules it
    usual = roots[0] if patterned else max(roots[0], min(felt))
    if (latest := min(felt[-2:])) > usual + SURPRISE_DEVIATIONS * spread.deviation:
        roots = [max(root, latest) for root in roots]  # a step up, which the averages would take too long to see
    soonest = min(1, series.horizon - 1)  # the first cycle after the window has passed already
    # While load keeps outrunning the forecast, nothing is given up on its word.
    busiest = max(roots[soonest:]) + max(min(path.errors, default=0.0), 0.0)
    if patterned:
        busiest = max(busiest, latest - spread.deviation)
    loads = spread.around(np.array([roots[-1], busiest]), float(series.felt.max())) ** 2
    return Forecast(loads[0], loads[1], path.forecaster)


def _kept(series: Series, forecaster: Forecaster) -> _Path | None:
    age = forecaster.age + 1
    if age >= min(_MAX_AGE, _NEW_SHARE * len(series.values)) or forecaster.horizon != series.horizon:
        return None
    baseline = series.baseline(forecaster.pattern)
    if len(baseline) - series.horizon <= forecaster.lead:
        return None
    path = _path(series, replace(forecaster, age=age), baseline)
    return path if path.errors[0] <= _RESCORE_DEVIATIONS * forecaster.spread.deviation else None


def _path(series: Series, forecaster: Forecaster, baseline: Array) -> _Path:
    count, lead = len(baseline) - series.horizon, forecaster.lead
    made_at = list(range(count - 1 - lead, -1, -1)[:_SHORTFALL_CYCLES])
    levels, slopes = levels_and_slopes_at(series.roots[-count:] - baseline[:count], [count - 1, *made_at])
    level, slope = forecaster.weights @ levels, forecaster.weights @ slopes
    ahead = np.minimum(np.arange(1, series.horizon + 1), lead)
    errors = [
        float(series.felt[-back] - max(level[back] + slope[back] * lead + baseline[count - back], 0.0))
        for back in range(1, len(made_at) + 1)
    ]
    return _Path(forecaster, np.maximum(level[0] + slope[0] * ahead + baseline[count:], 0.0), errors)
