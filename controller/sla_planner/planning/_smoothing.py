"""Moving averages and moving trends of one series at several time scales, all in one convolution."""

import numpy as np
from scipy.fft import irfft, rfft

from sla_planner.planning._arrays import Array

MAX_LENGTH = 480  # two hours of 15 s cycles: enough to see an hourly period twice
LEVEL_MEMORIES = (1, 2, 4, 8, 16, 40, 240)
_TRENDS = [2, 3, 4]  # the memories above that also get a trend
_TREND_DOUBT = 8.0  # added to the variance of the ages, so that a few points cannot make a steep line

_AGES = np.arange(MAX_LENGTH)
_WEIGHTS = (1 - 1 / np.array(LEVEL_MEMORIES)[:, None]) ** _AGES
_TOTALS = np.cumsum(_WEIGHTS, axis=1)
_MEAN_AGE = np.cumsum(_WEIGHTS * _AGES, axis=1)[_TRENDS] / _TOTALS[_TRENDS]
_AGE_VARIANCE = np.cumsum(_WEIGHTS * _AGES**2, axis=1)[_TRENDS] / _TOTALS[_TRENDS] - _MEAN_AGE**2
_SIZE = 2 * MAX_LENGTH
_KERNELS = rfft(np.vstack([_WEIGHTS, _WEIGHTS[_TRENDS] * _AGES]), _SIZE)
_DIVISORS = np.vstack([_TOTALS, _TOTALS[_TRENDS]])


def levels_and_slopes(series: Array) -> tuple[Array, Array]:
    """A row for each average, then for each trend; a column for each moment, using nothing that came after it.

    A trend is the least-squares line through the values so far, under an average's weights.
    """
    count = len(series)
    means = irfft(_KERNELS * rfft(series, _SIZE), _SIZE)[:, :count] / _DIVISORS[:, :count]
    averages, mean_age = means[: len(LEVEL_MEMORIES)], _MEAN_AGE[:, :count]
    slopes = (averages[_TRENDS] * mean_age - means[len(LEVEL_MEMORIES) :]) / (_AGE_VARIANCE[:, :count] + _TREND_DOUBT)
    levels = np.concatenate([averages, averages[_TRENDS] + slopes * mean_age])
    return levels, np.concatenate([np.zeros_like(averages), slopes])
