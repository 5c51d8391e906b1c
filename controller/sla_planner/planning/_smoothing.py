"""Moving averages and moving trends of one series at several time scales, all in one convolution."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, rfft

from sla_planner.planning._arrays import Array

MAX_LENGTH = 480  # two hours of 15 s cycles: enough to see an hourly period twice
LEVEL_MEMORIES = (1, 2, 4, 8, 16, 40, 240)
_TRENDS = slice(2, 5)  # the memories above that also get a trend
_TREND_DOUBT = 8.0  # added to the variance of the ages, so that a few points cannot make a steep line

_AGES = np.arange(MAX_LENGTH)
_WEIGHTS = (1 - 1 / np.array(LEVEL_MEMORIES)[:, None]) ** _AGES
_TOTALS = np.cumsum(_WEIGHTS, axis=1)
_MEAN_AGE = np.cumsum(_WEIGHTS * _AGES, axis=1)[_TRENDS] / _TOTALS[_TRENDS]
_AGE_VARIANCE = np.cumsum(_WEIGHTS * _AGES**2, axis=1)[_TRENDS] / _TOTALS[_TRENDS] - _MEAN_AGE**2 + _TREND_DOUBT
_KERNELS = np.vstack([_WEIGHTS, _WEIGHTS[_TRENDS] * _AGES])
_DIVISORS = np.vstack([_TOTALS, _TOTALS[_TRENDS]])
_SIZE = 2 * MAX_LENGTH
_SPECTRA = rfft(_KERNELS, _SIZE)

_Moments: TypeAlias = slice | NDArray[np.intp]


def levels_and_slopes(series: Array) -> tuple[Array, Array]:
    """A row for each average, then for each trend; a column for each moment, using nothing that came after it.

    A trend is the least-squares line through the values so far, under an average's weights.
    """
    moments = slice(len(series))
    return _lines(irfft(_SPECTRA * rfft(series, _SIZE), _SIZE)[:, moments], moments)


def levels_and_slopes_at(series: Array, moments: list[int]) -> tuple[Array, Array]:
    """A few of those columns, for a tenth of the work."""
    pasts = np.zeros((len(moments), MAX_LENGTH))
    for past, moment in zip(pasts, moments, strict=True):
        past[: moment + 1] = series[moment::-1]
    return _lines(_KERNELS @ pasts.T, np.array(moments))


def _lines(sums: Array, moments: _Moments) -> tuple[Array, Array]:
    levels, mean_age, trends = sums / _DIVISORS[:, moments], _MEAN_AGE[:, moments], slice(len(LEVEL_MEMORIES), None)
    slopes = np.zeros(levels.shape)
    slopes[trends] = (levels[_TRENDS] * mean_age - levels[trends]) / _AGE_VARIANCE[:, moments]
    levels[trends] = levels[_TRENDS] + slopes[trends] * mean_age
    return levels, slopes
