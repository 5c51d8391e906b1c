"""The gate before all arithmetic: a value that no engine could report becomes a missing one."""

from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

from sla_planner.planning._reasons import Reason
from sla_planner.planning._snapshot import NO_REQUESTS, EngineReadings, Histogram, Missing, Readings, Traffic
from sla_planner.policy import Role

_LARGEST = 1e10  # above any real rate, length, latency or capacity, and far from overflow when squared
_SMALLEST = 1e-9  # below this, a rate is rounding left over from a subtraction

_Group = TypeVar("_Group", Traffic, EngineReadings)


def validated(readings: Readings, engines: dict[Role, EngineReadings]) -> Readings:
    engines = {role: _checked(engine) for role, engine in engines.items()}
    window_s = readings.window_s if _SMALLEST < readings.window_s < _LARGEST else 1.0
    return replace(readings, window_s=window_s, traffic=_checked(readings.traffic), engines=engines)


def _checked(group: _Group) -> _Group:
    changes = {}
    for name in group.__match_args__:
        value = getattr(group, name)
        if (checked := _checked_value(name, value)) is not value:
            changes[name] = checked
    return replace(group, **changes) if changes else group  # type: ignore[arg-type]


def _checked_value(name: str, value: object) -> object:
    if isinstance(value, Histogram):
        numbers = (*value.edges, *value.rates, value.mean)
        ordered = all(low < high for low, high in pairwise(value.edges))
        if not (ordered and len(value.rates) == len(value.edges) + 1 and all(0 <= n < _LARGEST for n in numbers)):
            return Missing(Reason.INVALID_VALUE, f"the histogram of {name} has an impossible bucket or mean")
        return value if sum(value.rates) > _SMALLEST else NO_REQUESTS
    if isinstance(value, (float, int)):
        if not 0 <= value < _LARGEST:
            return Missing(Reason.INVALID_VALUE, f"{name} is {value}")
        return 0.0 if 0 < value < _SMALLEST else value
    return value
