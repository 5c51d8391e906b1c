"""Values and text from outside, as a person reads them."""

import json
import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

_MOST_NAMED = 8
_LONGEST_CHARS = 200
_UNITS_S = {"days": 86_400, "h": 3600, "min": 60}


def format_time(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M:%S} UTC"


def number(value: float) -> str:
    """To three figures, or whole from 100 up, and never with an exponent: 3.89e-15 reads as 0."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4):.3g}"


def duration(seconds: float | None) -> str:
    """In the largest unit that it holds twice, such as 90 s, 4 min or 2 days; under a second, in ms."""
    if seconds is None:
        return "unknown"
    unit = next((unit for unit, size_s in _UNITS_S.items() if seconds >= 2 * size_s), "s")
    return f"{number(seconds * 1000)} ms" if 0 < seconds < 1 else f"{number(seconds / _UNITS_S.get(unit, 1))} {unit}"


def percent(share: float, up: bool = False) -> str:
    """Rounded down, so that 94.96% never reads as a 95% objective; a share of misses is rounded `up`.

    Within 1% of either end it has two decimals, for objectives such as 99.95%.
    """
    decimals = 2 if 0 < min(share, 1 - share) < 0.01 - 1e-9 else 1
    steps = round(share * 10 ** (2 + decimals), 6)
    return f"{(math.ceil(steps) if up else math.floor(steps)) / 10**decimals:.{decimals}f}%"


def printable(text: str) -> str:
    """Label values come from outside, and must not start a line or move the cursor."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def quoted(value: str) -> str:
    return json.dumps(value if len(value) <= _LONGEST_CHARS else f"{value[:_LONGEST_CHARS]}...", ensure_ascii=False)


def listed(values: Iterable[str]) -> str:
    """`"a", "b" and "c"`, in the order given."""
    names = [quoted(value) for value in dict.fromkeys(values)]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def as_yaml(selector: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{label}: {quoted(value)}" for label, value in selector.items()) + "}"
