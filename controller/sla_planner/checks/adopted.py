"""What `init` takes over from the HPA or ScaledObject that scales a workload now."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sla_planner.kube.client.api import Json, dig
from sla_planner.kube.client.objects import HPA, SCALED_OBJECT
from sla_planner.kube.workloads.autoscalers import Autoscaler
from sla_planner.telemetry.attribution.series import grouped

_KEDA_MAX_REPLICAS = 100  # its default
_USUAL_PERIOD_S = 60  # Kubernetes' own scale-up periods are no longer, so only a longer one tells of a start-up
_DAYS = ("Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat")  # as cron numbers them
_DAY_MIN = 24 * 60
_WEEKLY = re.compile(r"([0-5]?[0-9]) ([01]?[0-9]|2[0-3]) [*?] [*?] ([0-6](-[0-6])?(,[0-6](-[0-6])?)*)")


@dataclass(frozen=True, slots=True)
class Adopted:
    source: str
    minimum: int  # 0 if KEDA may put it to sleep
    maximum: int
    startup_s: int  # the longest that it waits for a new replica; 0 if it does not say
    crons: list[Json]  # the metadata of each cron trigger
    has_formula: bool  # the triggers then do not ask for replicas by themselves


def adopt(autoscalers: Sequence[Autoscaler]) -> Adopted | None:
    """A ScaledObject comes before an HPA, which KEDA may have made from it."""
    found = next((each for kind in (SCALED_OBJECT, HPA) for each in autoscalers if each.kind == kind.name), None)
    if found is None:
        return None
    spec = found.spec
    if found.kind == HPA.name:
        bounds = spec["minReplicas"], spec["maxReplicas"]
    else:
        bounds = spec.get("minReplicaCount", 0), spec.get("maxReplicaCount", _KEDA_MAX_REPLICAS)
    steps = dig(dig(spec, "advanced", "horizontalPodAutoscalerConfig") or spec, "behavior", "scaleUp", "policies") or ()
    wait_s = max([spec.get("initialCooldownPeriod", 0), *(step.get("periodSeconds", 0) for step in steps)])
    crons = [each.get("metadata", {}) for each in spec.get("triggers", ()) if each.get("type") == "cron"]
    has_formula = bool(dig(spec, "advanced", "scalingModifiers", "formula"))
    return Adopted(str(found), *bounds, wait_s if wait_s > _USUAL_PERIOD_S else 0, crons, has_formula)


def weekly_windows(start: str, end: str) -> Iterator[Json]:
    """A cron trigger as schedule entries of at most a day each. Raises ValueError unless it is weekly.

    KEDA is active while the next end comes no later than the next start: from a start to the last end before another.
    """
    starts, ends = _minutes_of_week(start), _minutes_of_week(end)
    ends += [minute + 7 * _DAY_MIN for minute in ends]
    parts = []
    for opens, reopens in zip(starts, [*starts[1:], starts[0] + 7 * _DAY_MIN], strict=True):
        closes = max((minute for minute in ends if minute <= reopens), default=opens)
        for minute in range(opens, closes, _DAY_MIN):
            parts.append(((_clock(minute), _clock(min(minute + _DAY_MIN, closes))), _DAYS[minute // _DAY_MIN % 7]))
    for (opening, closing), days in grouped(parts).items():
        yield ({"days": days} if len(days) < len(_DAYS) else {}) | {"start": opening, "end": closing}


def _minutes_of_week(cron: str) -> list[int]:
    text = re.sub("[*?]$", "0-6", " ".join(cron.title().split()))
    if not (match := _WEEKLY.fullmatch(re.sub("|".join(_DAYS), lambda day: str(_DAYS.index(day[0])), text))):
        raise ValueError(cron)
    days = {day for span in match[3].split(",") for day in range(int(span[0]), int(span[-1]) + 1)}
    if not days:
        raise ValueError(cron)
    return sorted(day * _DAY_MIN + 60 * int(match[2]) + int(match[1]) for day in days)


def _clock(minute: int) -> str:
    return f"{minute // 60 % 24:02}:{minute % 60:02}"
