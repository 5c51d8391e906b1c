"""The array type that state is made of, and small operations on it."""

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
NEGLIGIBLE = 1e-9  # a rate or a relative difference this small is rounding


def weighted_mean(values: Array, weights: Array) -> float:
    return float(values @ weights / weights.sum())


def average_weight(elapsed_s: float, memory_s: float) -> float:
    """The weight of the newest value in an exponential moving average. With no memory it is 1."""
    return -math.expm1(-elapsed_s / max(memory_s, TINY))
