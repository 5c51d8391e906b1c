"""The stretches of a policy's past in which too many requests missed or none could be counted, and their causes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from sla_planner.planning import Reason
from sla_planner.planning.reasons import EXPECTED, LIMITS, NOT_ARRIVING
from sla_planner.policy import Mode
from sla_planner.records.gauges import Counts, Moment, Past
from sla_planner.words import duration, number

_CALM_S = 120.0  # a shorter pause does not end an incident, and a cause explains the misses this long before and after
_FEWEST_MISSES = 5  # over the allowed number; fewer may be chance
_BEFORE_S = 600.0  # the load before an incident is the median of this time
_SURGE = 1.25  # the rise from that load that is called a surge
_LATE_STARTUPS, _LEAST_LATE_S = 2, 60.0  # a replica that is not ready after two start-ups is late
_BLOCKS = (Reason.PAUSED, Reason.COMPETING_WRITER, Reason.TARGET_OWNED, Reason.NOT_CONSUMED)
_NOT_SERVING = (Reason.ENGINE_STUCK, Reason.POD_STUCK, Reason.REPLICAS_UNUSED)
_NOT_BLIND = ("", *EXPECTED, Reason.NO_READY_WORKERS)  # with no worker, the counts tell more than the fallback does


class Kind(StrEnum):
    SURGE = "a surge faster than a start-up"
    STARTING = "replicas that were still starting"
    MAXIMUM = "a maximum"
    PODS_DID_NOT_COME = "pods that did not come"
    PODS_LOST = "pods that stopped serving"
    BAD_DATA = "bad data"
    NOT_APPLIED = "a count that was not applied"
    UNREACHABLE = "an objective that no count meets"
    NO_REPORT = "no report from a planner"
    SIZED_TOO_LOW = "too few replicas asked for"


class Blame(NamedTuple):
    kind: Kind
    component: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Finding:
    kind: Kind
    misses: float
    detail: str
    advice: str


@dataclass(frozen=True)
class Incident:
    start_s: float
    end_s: float
    requests: float | None  # None if they could not be counted
    misses: float | None
    findings: list[Finding]  # the one with the most misses first


def incidents_of(past: Past) -> list[Incident]:
    """In order of time."""
    blames, found = _blames(past), list(_uncounted(past))
    over = [one for one in past.moments if one.objective and (one.miss_share or 0.0) > 1 - one.objective]
    earlier_s = {one.time_s: before.time_s for before, one in pairwise(past.moments)}
    stretches: list[list[Moment]] = []
    for one in over:
        if not stretches or earlier_s[one.time_s] - stretches[-1][-1].time_s > _CALM_S:
            stretches.append([])
        stretches[-1].append(one)
    for stretch in stretches:
        start_s, end_s = earlier_s[stretch[0].time_s], stretch[-1].time_s
        within = [one for one in past.moments if start_s < one.time_s <= end_s]
        requests, misses = (sum(getattr(one, name) or 0.0 for one in within) for name in ("requests", "misses"))
        if misses - requests * (1 - (stretch[0].objective or 0.0)) >= _FEWEST_MISSES:
            found.append(Incident(start_s, end_s, requests, misses, _findings(past, within, blames)))
    return sorted(found, key=lambda incident: incident.start_s)


def _uncounted(past: Past) -> Iterator[Incident]:
    """Gaps, and fallbacks without a count of requests. The time before the first report is not one."""
    for before, one in pairwise(past.moments):
        if one.time_s - before.time_s > past.gap_s and not one.requests:
            yield Incident(before.time_s, one.time_s, None, None, [_finding(Blame(Kind.NO_REPORT), [one], None)])
    if past.times[-1] - (last := past.moments[-1]).time_s > past.gap_s:
        yield Incident(last.time_s, past.times[-1], None, None, [_finding(Blame(Kind.NO_REPORT), [last], None)])
    for reason, group in groupby(past.moments, lambda one: "" if one.requests else one.fallback):
        if reason not in _NOT_BLIND and len(within := list(group)) > 1:
            finding = _finding(Blame(Kind.BAD_DATA, reason=reason), within, None)
            yield Incident(within[0].time_s, within[-1].time_s, None, None, [finding])


def _blames(past: Past) -> dict[float, Blame]:
    """By time, what stood between the load and enough replicas. It lasts while the queue that it left is going."""
    blames: dict[float, Blame] = {}
    short: dict[str, tuple[float, bool]] = {}  # by component: since when it waits for a replica, and whether one broke
    for before, one in pairwise(past.moments):
        for role, now in one.components.items():
            then = before.components.get(role, now)
            if not _less(now.ready, now.desired):
                short.pop(role, None)
            elif role not in short or now.ready != then.ready:
                short[role] = one.time_s, _less(now.ready, then.ready) or short.get(role, (0, False))[1]
        blame = Blame(Kind.NO_REPORT) if one.time_s - before.time_s > past.gap_s else _blame(before, one, short)
        if blame := blame or (blames.get(before.time_s) if _less(one.waiting, before.waiting) else None):
            blames[one.time_s] = blame
    return blames


def _blame(before: Moment, one: Moment, short: dict[str, tuple[float, bool]]) -> Blame | None:
    """The first that applies. A maximum is not at fault while the replicas below it are still starting."""
    reasons = [one.fallback, *one.notes, *(reason for now in one.components.values() for reason in now.limited_by)]
    if one.mode == Mode.DRY_RUN:
        return Blame(Kind.NOT_APPLIED, reason=Mode.DRY_RUN)
    for kind, named in ((Kind.NOT_APPLIED, _BLOCKS), (Kind.PODS_LOST, _NOT_SERVING)):
        if reason := next((reason for reason in reasons if reason in named), None):
            return Blame(kind, reason=reason)
    waiting, stall = None, next((note for note in one.notes if note in NOT_ARRIVING), "")
    for role, now in one.components.items():
        if role in short:
            since_s, broke = short[role]
            if _less(now.current, now.desired) and _less(now.current, before.components.get(role, now).desired):
                return Blame(Kind.NOT_APPLIED, role)
            late_s = max(_LATE_STARTUPS * (now.startup_s or 0.0), _LEAST_LATE_S)
            if now.stalled or one.time_s - since_s > late_s:
                return Blame(Kind.PODS_DID_NOT_COME, role, stall)
            waiting = waiting or Blame(Kind.PODS_LOST if broke else Kind.STARTING, role)
        elif limit := next((reason for reason in now.limited_by if reason in LIMITS), None):
            return Blame(Kind.MAXIMUM, role, limit)
    if one.fallback not in _NOT_BLIND:
        return Blame(Kind.BAD_DATA, reason=one.fallback)
    unreachable = Reason.OBJECTIVE_UNREACHABLE
    return Blame(Kind.UNREACHABLE, reason=unreachable) if unreachable in one.notes else waiting


def _less(count: float | None, other: float | None) -> bool:
    return count is not None and other is not None and count < other


def _findings(past: Past, within: list[Moment], blames: dict[float, Blame]) -> list[Finding]:
    """Misses show a little before the planner reacts, and a little after the cause has gone."""
    start_s, groups = within[0].time_s, defaultdict(list)
    near = [at_s for at_s in blames if start_s - _CALM_S <= at_s <= within[-1].time_s + _CALM_S]
    for one in within:
        at_s = one.time_s if one.time_s in blames else min(near, key=lambda at_s: abs(at_s - one.time_s), default=0.0)
        groups[blames[at_s] if abs(at_s - one.time_s) <= _CALM_S else Blame(Kind.SIZED_TOO_LOW)].append(one)
    loads = (one.arrivals_per_s for one in past.moments if start_s - _BEFORE_S <= one.time_s < start_s)
    known = [load for load in loads if load is not None]
    findings = [_finding(blame, some, median(known) if known else None) for blame, some in groups.items()]
    return sorted((each for each in findings if each.misses), key=lambda each: -each.misses)


def _finding(blame: Blame, within: list[Moment], usual_per_s: float | None) -> Finding:
    (kind, role, reason), misses = blame, sum(one.misses or 0.0 for one in within)
    counts = [one.components[role] for one in within if role in one.components]
    detail = _counts(kind, role, counts) if counts else ""
    peak_per_s = max(one.arrivals_per_s or 0.0 for one in within)
    if usual_per_s is not None and peak_per_s > _SURGE * usual_per_s:
        kind = Kind.SURGE if kind is Kind.STARTING else kind
        rise = f"the load rose from {number(usual_per_s)} to {number(peak_per_s)} requests/s"
        detail = "; ".join(filter(None, (rise, detail)))
    if reason:
        detail = f"{detail} ({reason})" if detail else f"the planner reported {reason}"
    named = next((one.advice for one in Reason if one == reason), "")
    return Finding(kind, misses, detail or _DETAILS.get(kind, ""), named or _ADVICE.get(kind, ""))


def _counts(kind: Kind, role: str, counts: list[Counts]) -> str:
    desired, ready = max(one.desired or 0 for one in counts), [one.ready for one in counts if one.ready is not None]
    if kind is Kind.MAXIMUM:
        wanted = max(one.proposed or 0 for one in counts)
        return f"{role} was held at {desired:.0f} where up to {wanted:.0f} were wanted"
    text = f"{role} had {min(ready):.0f} ready" if ready else f"{role} could not be read"
    startup = f", and one takes {duration(counts[-1].startup_s)} to start" * (kind is not Kind.NOT_APPLIED)
    return f"{text} where up to {desired:.0f} were asked for{startup}"


_DETAILS = {
    Kind.NO_REPORT: "it was down, stalled or not scraped, or the policy was gone",
    Kind.SIZED_TOO_LOW: "every replica was ready, and nothing held the count down",
}
_ADVICE = {
    Kind.SURGE: "Shorten the start-up, raise minReplicas, or add a schedule if the surge recurs.",
    Kind.STARTING: "Shorten the start-up, or set a longer scaleDownDelay.",
    Kind.PODS_DID_NOT_COME: "Check the pods' events, and the nodes.",
    Kind.PODS_LOST: "Look for a crash, an eviction or a rollout in the pods' events.",
    Kind.NOT_APPLIED: "Check the policy's mode, and its Events for a refused write.",
    Kind.NO_REPORT: "Check the planner's log and its scrape target.",
    Kind.SIZED_TOO_LOW: "The planner accepts misses that the budget allows; raise attainment or minReplicas for fewer.",
}
