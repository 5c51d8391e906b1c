"""The values in a policy, as people write them: durations, shares, counts, times of day and names.

Each type's pattern is both what is parsed and what the JSON Schema publishes, so the two cannot drift apart. Names end
up in URLs and in PromQL, so they may hold only what those allow.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from difflib import get_close_matches
from enum import ReprEnum
from functools import cache
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, GetCoreSchemaHandler, GetPydanticSchema, WithJsonSchema
from pydantic_core import CoreSchema, core_schema

from sla_planner.words import printable, quoted

MOST_REPLICAS = 1000  # far above any one model's fleet; it bounds the counts that a decision has to weigh
_MAX_GPUS = 1_000_000
_MAX_PRICE = 1_000_000
SHORTEST_LATENCY_S, LONGEST_DURATION_S = 1e-6, 365 * 86_400  # values far outside these overflow the arithmetic
_MAX_TEXT = 64  # no number or duration is longer, and the patterns stay cheap

_UNIT_S = {"ms": "0.001", "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_SECONDS_UNIT = "[mM]?[sS]|sec"
_DURATION = rf"^\s*(?:{_NUMBER}\s*(?:{_SECONDS_UNIT}|min|[mhdw])\s*)+$"
_LATENCY = rf"^\s*{_NUMBER}\s*(?:{_SECONDS_UNIT})\s*$"
_SHARE = r"^\s*(?:0?\.[0-9]+|[1-9][0-9]?(?:\.[0-9]+)?\s*%)\s*$"
_COUNT = r"^\s*[1-9][0-9]*(?:\.0+)?\s*$"  # no leading zero: kubectl would read 010 as 8
_PLAIN_NUMBER = rf"^\s*{_NUMBER}\s*$"
_TIME_OF_DAY = r"^([01]?[0-9]|2[0-3]):([0-5][0-9])(?::00)?$"
_DATE = r"^(20[0-9]{2})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:T00:00:00Z)?$"  # some YAML tools add that time
_TRAFFIC_UNIT_S = {"x": 0, "/s": 1, "rps": 1, "/min": 60, "rpm": 60, "/h": 3600}
_TRAFFIC = rf"^\s*({_NUMBER})\s*({'|'.join(_TRAFFIC_UNIT_S)}|X)\s*$"
_DNS_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*"
_LABEL_NAME = "^_?[a-zA-Z][a-zA-Z0-9_]*$"  # names that start with two underscores are Prometheus's own
_MAX_LABEL_VALUE = 1024
_TEXT_OR_INTEGER = WithJsonSchema({"type": ["integer", "string"], "maxLength": _MAX_LABEL_VALUE})


def quote(value: object) -> str:
    """A value as a message shows it: on one line, and cut short."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else printable(quoted(value)) if isinstance(value, str) else str(value)


def _text(value: object) -> str:
    """A scalar's text, or an empty string, which no pattern matches."""
    text = "" if isinstance(value, dict | list) else str(value)
    return text.strip() if len(text) <= _MAX_TEXT else ""


def parse_duration(value: object) -> float:
    """Seconds in `500ms`, `0.5s` or `1h30m`."""
    text = _text(value)
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text} has no unit; write it like {text}ms, {text}s or {text}m")
    if not re.fullmatch(_DURATION, text):
        raise ValueError(f"{quote(value)} is not a duration; write it like 500ms, 0.5s, 5m or 1h30m")
    parts = re.findall(rf"({_NUMBER})\s*([a-z]+)", text.lower())
    return float(sum(Decimal(number) * Decimal(str(_UNIT_S[unit])) for number, unit in parts))


def format_duration(seconds: float) -> str:
    """The shortest text in ms or s that `parse_duration` reads back exactly."""
    exact = Decimal(str(seconds))
    return f"{(exact * 1000).normalize():f}ms" if 0 < exact < 1 else f"{exact.normalize():f}s"


def _parse_bounded_duration(value: object) -> float:
    if (seconds := parse_duration(value)) > LONGEST_DURATION_S:
        raise ValueError(f"{quote(value)} is longer than a year; check the number and its unit")
    return seconds


def _parse_latency(value: object) -> float:
    text = _text(value)
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text} has no unit; write {text}ms or {text}s")
    if re.fullmatch(rf"{_NUMBER}\s*m", text):
        raise ValueError(f"{text} could mean minutes or milliseconds; write {text}s for milliseconds, or use seconds")
    if not re.fullmatch(_LATENCY, text):
        raise ValueError(f"{quote(value)} is not a latency; write it like 500ms or 0.5s")
    if (seconds := _parse_bounded_duration(text)) < SHORTEST_LATENCY_S:
        raise ValueError(f"no request can meet a latency of {text if seconds else 0}; write one like 500ms")
    return seconds


def parse_share(value: object) -> float:
    """The fraction in `95%` or `0.95`."""
    text = _text(value)
    number = text.removesuffix("%").strip()
    if re.fullmatch(_SHARE, text) and 0 < (share := float(Decimal(number) / (100 if "%" in text else 1))) < 1:
        return share
    if re.fullmatch(_NUMBER, number):
        if "%" not in text and 1 < float(number) < 100:
            raise ValueError(f"{text} is ambiguous; write {text}% or {Decimal(number) / 100}")
        if "%" in text and 0 < float(number) < 1:
            raise ValueError(f"{text} is ambiguous; write {(Decimal(number) * 100).normalize():f}% or {number}")
    raise ValueError(f"{quote(value)} is not a share above 0 and below 100%; write it like 95%, 99.9% or 0.95")


def _parse_count(value: object) -> int:
    if not re.fullmatch(_COUNT, text := _text(value)):
        raise ValueError(f"{quote(value)} is not a count; write a whole number from 1 up, with no leading zero")
    return int(Decimal(text))


def _parse_count_or_zero(value: object) -> int:
    return 0 if _text(value) == "0" else _parse_count(value)


def _parse_minimum(value: object) -> int:
    if _text(value) in ("0", "0.0"):
        raise ValueError("the least is 1; to go to zero when idle, set spec.scaleToZero: {after: 15m}")
    return _parse_count(value)


def _parse_priority(value: object) -> int:
    if not re.fullmatch("-?(0|[1-9][0-9]{0,17})", text := _text(value)):
        raise ValueError(f"{quote(value)} is not a priority; write the whole number in the series' label, like 0 or 10")
    return int(text)


def _parse_number(value: object) -> float:
    if not re.fullmatch(_PLAIN_NUMBER, text := _text(value)):
        raise ValueError(f"{quote(value)} is not a number from 0 up; write it with no unit or currency, like 2 or 9.80")
    return float(text)


def _parse_time_of_day(value: object) -> time:
    if not (match := re.fullmatch(_TIME_OF_DAY, _text(value))):
        raise ValueError(f'{quote(value)} is not a time from "00:00" to "23:59"; write it in quotes, like "08:30"')
    return time(int(match[1]), int(match[2]))


def _parse_date(value: object) -> date:
    if not (match := re.fullmatch(_DATE, _text(value))):
        raise ValueError(f"{quote(value)} is not a date; write the year, month and day, like 2027-03-15")
    return date(*map(int, match.groups()))


@dataclass(frozen=True, slots=True)
class Expectation:
    """Traffic as a multiple of the usual, or as requests a second. The other is 0."""

    times: float
    per_s: float

    def __str__(self) -> str:
        return f"{Decimal(str(self.times or self.per_s)):f}{'x' if self.times else '/s'}"


def _parse_traffic(value: object) -> Expectation:
    if match := re.fullmatch(_TRAFFIC, _text(value)):
        unit_s = _TRAFFIC_UNIT_S[match[2].lower()]
        if 1e-6 <= (amount := float(match[1]) / (unit_s or 1)) <= 1e6:
            return Expectation(0.0, amount) if unit_s else Expectation(amount, 0.0)
    raise ValueError(f"{quote(value)} is not traffic; write a multiple of the usual, like 3x, or a rate, like 40/s")


def _written(parse: Callable[[object], object], dump: Callable[[Any], str], title: str, text: str) -> GetPydanticSchema:
    """A value that is written as text, which matches the pattern `text`."""
    dumps = core_schema.plain_serializer_function_ser_schema(dump)
    return GetPydanticSchema(
        lambda kind, handler: core_schema.no_info_before_validator_function(parse, handler(kind), serialization=dumps),
        lambda *_: {"title": title, "type": "string", "pattern": text, "maxLength": _MAX_TEXT},
    )


def _number(parse: Callable[[object], object], least: float, most: float, whole: bool = True) -> GetPydanticSchema:
    """A count or a number within bounds, which may be written in quotes."""
    title, kind, text = ("count", "integer", _COUNT) if whole else ("number", "number", _PLAIN_NUMBER)
    shown = {"title": title, "type": [kind, "string"], "pattern": f"^0$|{text}" if whole and not least else text}
    bounded = core_schema.int_schema(le=int(most)) if whole else core_schema.float_schema(ge=least, le=most)
    return GetPydanticSchema(
        lambda *_: core_schema.no_info_before_validator_function(parse, bounded),
        lambda *_: shown | {"maxLength": _MAX_TEXT, "minimum": least, "maximum": most},
    )


_SHARE_SCHEMA = {"title": "share", "type": ["number", "string"], "pattern": _SHARE, "maxLength": _MAX_TEXT}
_EXCLUSIVE_BOUNDS = {"exclusiveMinimum": 0, "exclusiveMaximum": 1}

Share = Annotated[float, BeforeValidator(parse_share), WithJsonSchema(_SHARE_SCHEMA | _EXCLUSIVE_BOUNDS)]
Seconds = Annotated[float, _written(_parse_bounded_duration, format_duration, "duration", _DURATION)]
LatencySeconds = Annotated[float, _written(_parse_latency, format_duration, "latency", _LATENCY)]
TimeOfDay = Annotated[time, _written(_parse_time_of_day, "{:%H:%M}".format, "time of day", _TIME_OF_DAY)]
Date = Annotated[date, _written(_parse_date, str, "date", _DATE)]
Expected = Annotated[Expectation, _written(_parse_traffic, str, "traffic", _TRAFFIC)]
Replicas = Annotated[int, _number(_parse_count, 1, MOST_REPLICAS)]
MinReplicas = Annotated[int, _number(_parse_minimum, 1, MOST_REPLICAS)]
ReplicasOrZero = Annotated[int, _number(_parse_count_or_zero, 0, MOST_REPLICAS)]
Gpus = Annotated[int, _number(_parse_count, 1, _MAX_GPUS)]
Priority = Annotated[int, BeforeValidator(_parse_priority)]
Weight = Annotated[float, _number(_parse_number, 0.001, 1000, whole=False)]
Price = Annotated[float, _number(_parse_number, 0, _MAX_PRICE, whole=False)]


def _named(pattern: str, longest: int, what: str) -> GetPydanticSchema:
    """Text that matches `pattern`, with `what` for the message in place of the pattern itself."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{quote(text)} is not {what}")
        return text

    return GetPydanticSchema(
        lambda *_: core_schema.no_info_after_validator_function(check, core_schema.str_schema(max_length=longest)),
        lambda schema, handler: {**handler(schema), "pattern": f"^{pattern}$"},
    )


def closest(word: str, choices: list[str]) -> str | None:
    """The choice that `word` most likely misspells, whatever its case."""
    by_lower = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), by_lower, n=1)
    return by_lower[matches[0]] if matches else None


def misspelt_annotation(key: str, known: list[str]) -> str | None:
    """The planner's annotation that `key` was meant to be. Other tools' annotations, however alike, are not."""
    prefix, _, name = key.rpartition("/")
    if key in known or not re.fullmatch(r"sla[-_.]?planner(\.\w+)?", prefix, re.IGNORECASE):
        return None
    by_name = {each.rpartition("/")[2]: each for each in known}
    return by_name.get(closest(name, list(by_name)) or "")


def _check_label_name(name: str) -> str:
    if not re.fullmatch(_LABEL_NAME, name):
        as_stored = re.sub("[^a-zA-Z0-9_]", "_", name)
        hint = f"; Prometheus would store it as {quote(as_stored)}" if re.fullmatch(_LABEL_NAME, as_stored) else ""
        raise ValueError(f"{quote(name)} is not a Prometheus label name{hint}")
    return name


def _label_value(value: object) -> object:
    """A file's values arrive as typed. In a resource, only a whole number still shows how it was written."""
    if isinstance(value, dict | list):
        raise ValueError("a selector is plain label: value pairs, such as {component: prefill}")
    return str(value) if type(value) is int else value


@cache
def _time_zones() -> list[str]:
    return sorted(available_timezones() - {"localtime"})


def _check_time_zone(name: str) -> str:
    if name not in _time_zones():
        same_city = (zone for zone in _time_zones() if zone.lower().endswith(f"/{name.lower()}"))
        example = next(same_city, None) or closest(name, _time_zones()) or "Europe/Berlin"
        raise ValueError(f"{quote(name)} is not an IANA time zone; write one like {example}")
    return name


_LOWER_CASE = "use lower-case letters, digits"
ObjectName = Annotated[str, _named(_DNS_NAME, 253, f"a Kubernetes name; {_LOWER_CASE}, '-' and '.'")]
Namespace = Annotated[str, _named(_DNS_LABEL, 63, f"a namespace's name; {_LOWER_CASE} and '-'")]
VariantName = Annotated[str, _named(_DNS_LABEL, 63, f"a variant's name; {_LOWER_CASE} and '-'")]
Kind = Annotated[str, _named("[A-Z][A-Za-z0-9]*", 63, "a kind; write it like Deployment or LeaderWorkerSet")]
ApiVersion = Annotated[str, _named(f"(?:{_DNS_NAME}/)?{_DNS_LABEL}", 317, "an API version; write it like apps/v1")]
PlainName = Annotated[str, _named("[A-Za-z0-9][-A-Za-z0-9_.]*", 253, "a name; use letters, digits, '-', '_' and '.'")]
Selector = Annotated[
    dict[
        Annotated[str, Field(max_length=253), AfterValidator(_check_label_name)],
        Annotated[str, Field(max_length=_MAX_LABEL_VALUE), BeforeValidator(_label_value), _TEXT_OR_INTEGER],
    ],
    Field(min_length=1, max_length=32, json_schema_extra={"propertyNames": {"pattern": _LABEL_NAME}}),
]
TimeZone = Annotated[str, Field(max_length=64), AfterValidator(_check_time_zone)]


class WorkloadId(str):
    """What a scaled workload is called: its role, and its name if it is a variant, such as `aggregated/h100`."""

    __slots__ = ()

    @staticmethod
    def of(role: str, variant: str = "") -> "WorkloadId":
        return WorkloadId(f"{Role(role)}/{variant}") if variant else Role(role)

    @property
    def role(self) -> "Role":
        return Role(self.partition("/")[0])

    @property
    def variant(self) -> str:
        return self.partition("/")[2]

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        if cls is Role:
            return handler(source)
        text = core_schema.str_schema()
        return core_schema.no_info_after_validator_function(lambda name: cls.of(*name.split("/", 1)), text)


class Role(WorkloadId, ReprEnum):
    """A component. It is also the name of the component's workload, where there is only one."""

    PREFILL = "prefill"
    DECODE = "decode"
    AGGREGATED = "aggregated"

    @property
    def role(self) -> "Role":
        return self
