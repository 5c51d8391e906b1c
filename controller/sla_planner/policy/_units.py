"""Durations and shares, as people write them."""

import re
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

_UNIT_S = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86_400.0}
_PART = r"(\d+(?:\.\d+)?|\.\d+)\s*(ms|s|m|h|d)\s*"


def parse_duration(value: object) -> float:
    """Seconds in `500ms`, `0.5s` or `1h30m`."""
    text = str(value).strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{value!r} is not a duration with a unit; write it like 500ms, 2s or 5m")
    return sum(float(number) * _UNIT_S[unit] for number, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.10g}ms" if seconds < 1 else f"{seconds:.10g}s"


def parse_share(value: object) -> float:
    """The fraction in `95%` or `0.95`."""
    text = str(value).strip()
    share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < share < 1:
        raise ValueError(f"{value!r} is not a share between 0 and 100%; write it like 95% or 0.95")
    return share


Seconds = Annotated[float, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
Share = Annotated[float, BeforeValidator(parse_share)]
