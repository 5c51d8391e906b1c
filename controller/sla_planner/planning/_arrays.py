"""The array type that state is made of, and the few operations on series that several modules need."""

import math
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import GetPydanticSchema
from pydantic_core import core_schema

# As JSON, an array is its shape and its values, with null for NaN.
_AS_JSON = core_schema.no_info_plain_validator_function(
    lambda stored: np.array(stored["values"], dtype=float).reshape(stored["shape"]),
    serialization=core_schema.plain_serializer_function_ser_schema(
        lambda array: {"shape": array.shape, "values": array.ravel().tolist()}
    ),
)

Array: TypeAlias = Annotated[NDArray[np.float64], GetPydanticSchema(lambda *_: _AS_JSON)]

TINY = 1e-12  # keeps a quotient or a logarithm finite where its argument may be 0
_NEGLIGIBLE = math.log(1e-6)  # a weight in an average


def append(rows: Array, row: Array, limit: int) -> Array:
    return np.concatenate([rows[-(limit - 1) :], row[None]])


def recency(count: int, half_life: float) -> Array:
    """Weights for a series that runs from oldest to newest."""
    return np.exp2(np.arange(1 - count, 1) / half_life)


def weighted_mean(values: Array, weights: Array) -> float:
    return float(values @ weights / weights.sum())


def moving_average(series: Array, memory: float) -> Array:
    """An exponential average over about `memory` values. Early ones average what there is, with no pull to zero."""
    keep = 1 - 1 / max(memory, 1.0)
    reach = min(math.ceil(_NEGLIGIBLE / math.log(max(keep, TINY))), len(series))
    weights = keep ** np.arange(reach)
    totals = weights.cumsum()
    averages = np.convolve(series, weights / totals[-1])[: len(series)]
    averages[:reach] *= totals[-1] / totals
    return averages


def weighted_quantiles(values: Array, weights: Array, probabilities: Array) -> Array:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    quantiles: Array = np.interp(probabilities * cumulative[-1], cumulative - weights[order] / 2, values[order])
    return quantiles
