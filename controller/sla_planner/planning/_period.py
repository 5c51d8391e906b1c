"""Find a period in a series, and say what earlier periods did."""

import numpy as np

from sla_planner.planning._arrays import TINY, Array

_MIN_PERIOD = 8
_MIN_REPEAT = 0.3  # this much of a period must have come round again
_MAX_MISMATCH = 0.3  # against the mean mismatch at shorter lags; noise gives 1. A part of a period must match better
_PERIODS_AVERAGED = 4


def earlier_periods(series: Array, period: int, ahead: int) -> Array:
    """The mean of the last few periods, from the end of the first until `ahead` beyond the series."""
    padded = np.concatenate([series[:1], series, series[-1:]])
    smooth = (padded[:-2] + padded[1:-1] + padded[2:]) / 3
    length = max(len(series) + ahead - period, 0)
    totals, counts = np.zeros(length), np.zeros(length)
    for start in range(0, length, period)[: _PERIODS_AVERAGED + ahead // period]:
        totals[start : start + len(series)] += smooth[: length - start]
        counts[start : start + len(series)] += 1
    return totals / counts


def period_of(series: Array) -> int | None:
    """The first lag at which the series nearly repeats, by the normalised difference function of YIN."""
    count = len(series)
    lags = np.arange(1, min(int(count / (1 + _MIN_REPEAT)), count - _MIN_PERIOD) + 1)
    if len(lags) <= _MIN_PERIOD:
        return None
    centred = series - series.mean()
    energy = np.cumsum(centred**2)
    products = np.correlate(centred, centred, "full")[count - 1 + lags]
    mismatch = (energy[count - 1 - lags] + energy[-1] - energy[lags - 1] - 2 * products) / (count - lags)
    relative = (mismatch + TINY) / (np.cumsum(mismatch) / lags + TINY)
    close = np.flatnonzero((relative < _MAX_MISMATCH * np.minimum((count - lags) / lags, 1)) & (lags >= _MIN_PERIOD))
    if not len(close):
        return None
    dip = close[close <= 1.5 * close[0]]
    best = int(dip[np.argmin(mismatch[dip])])
    return int(lags[best]) if best < len(lags) - 1 else None
