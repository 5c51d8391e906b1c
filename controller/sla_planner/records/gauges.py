"""A policy's past decisions, read back from the gauges that its planners left in Prometheus."""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import TypeAlias

from sla_planner.errors import InputError, PlannerError
from sla_planner.policy import Mode
from sla_planner.records.explain import choose
from sla_planner.telemetry.prometheus.client import Client
from sla_planner.telemetry.queries import promql
from sla_planner.words import format_time

_MOST_STEPS = 5760  # a day at the default interval; Prometheus refuses more than 11,000
_LEAST_TIMEOUT_S = 30.0  # a week takes longer to read than a cycle's one instant
_GAP_SPACINGS, _LEAST_GAP_S = 3, 30.0  # one or two lost scrapes are no gap
_OF_POLICY = {
    "arrivals_per_s": "arrival_requests_per_second",
    "waiting": "waiting_requests",
    "objective": "objective_attainment_ratio",
    "window_s": "objective_window_seconds",
    "budget_left": "error_budget_remaining_ratio",
}
_OF_COMPONENT = {name: f"{name}_replicas" for name in ("desired", "ready", "current", "proposed", "stalled")}
_OF_COMPONENT["startup_s"] = "startup_seconds"
_COUNTERS = {"requests": "requests_total", "misses": "missed_requests_total"}
_NAMING = ("policy_info", "fallback_reason", "note", "proposed_by", "limited_by")  # their labels hold what they say

_Planner: TypeAlias = frozenset[tuple[str, str]]  # the labels of its scrape target
_Scrape: TypeAlias = dict[tuple[str, str], dict[str, float]]  # by metric and component, then by reason or mode


@dataclass(frozen=True, slots=True)
class Counts:
    desired: float | None
    ready: float | None
    current: float | None
    proposed: float | None
    stalled: float | None
    startup_s: float | None
    proposed_by: tuple[str, ...]
    limited_by: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Moment:
    """One decision. `requests` and `misses` are those since the moment before. None is unknown."""

    time_s: float
    mode: str
    fallback: str
    notes: tuple[str, ...]
    components: dict[str, Counts]
    arrivals_per_s: float | None
    waiting: float | None
    objective: float | None
    window_s: float | None
    budget_left: float | None
    requests: float | None
    misses: float | None

    @property
    def miss_share(self) -> float | None:
        return min(self.misses / self.requests, 1.0) if self.requests and self.misses is not None else None


@dataclass(frozen=True)
class Past:
    policy: str
    times: range
    moments: list[Moment]
    gap_s: float  # between moments that are further apart, no planner reported
    budget: float | None  # the misses that one objective window allows, at its mean rate of requests
    overlapped: bool  # several planners reported at once


def read_past(client: Client, policy: str | None, start_s: float, end_s: float) -> Past:
    step_s = math.ceil((end_s - start_s) / _MOST_STEPS)
    times, timeout_s = range(int(start_s), int(end_s) + 1, step_s), max(client.connection.timeout_s, _LEAST_TIMEOUT_S)
    key = _find(client, policy, times, timeout_s)
    scope = promql.of_policy(key, client.connection.scope)
    planners = _read_planners(client, scope, times, timeout_s)
    if not planners:
        raise PlannerError(f"the planner made no decision for {key} {_period(times)}; it had stalled, so see its log")
    spacings_s = [b.time_s - a.time_s for each in planners for a, b in pairwise(each)]
    gap_s = max(_GAP_SPACINGS * median(spacings_s or [step_s]), _LEAST_GAP_S)
    moments, budget = _merged(planners, gap_s), None
    last = next((one for one in reversed(moments) if one.window_s), None)
    if last and last.window_s and last.objective:
        (reply,) = client.at(float(times[-1]), timeout_s).all([promql.mean_arrivals(scope, last.window_s)])
        budget = sum(values[times[-1]] for _, values in reply.rows) * last.window_s * (1 - last.objective) or None
    return Past(key, times, moments, gap_s, budget, overlapped=len(moments) < sum(map(len, planners)))


def _find(client: Client, policy: str | None, times: range, timeout_s: float) -> str:
    query = promql.planned_policies(client.connection.scope, times[-1] - times[0])
    (reply,) = client.at(float(times[-1]), timeout_s).all([query])
    keys = [f"{labels.get('policy_namespace')}/{labels.get('policy')}" for labels, _ in reply.rows]
    if not keys:
        fix = "check the time, Prometheus's retention, and that it scrapes the planner (serviceMonitor.enabled)"
        raise PlannerError(f"Prometheus at {client.connection} has no gauges of a planner {_period(times)}; {fix}")
    key, *others = choose(keys, policy, f"{_period(times)}, Prometheus")
    if others:
        raise InputError(f"name one of these policies: {', '.join([key, *others])}")
    return key


def _period(times: range) -> str:
    return f"from {format_time(times[0])} to {format_time(times[-1])}"


def _read_planners(client: Client, scope: str, times: range, timeout_s: float) -> list[list[Moment]]:
    """Each planner's decisions, with its counters' totals. One that is read at many steps is kept once."""
    names = [*_OF_POLICY.values(), *_OF_COMPONENT.values(), *_COUNTERS.values(), *_NAMING]
    queries = [promql.decision_times(scope), *(promql.in_last_scrape(name, scope) for name in names)]
    decided, *replies = client.at(times, timeout_s).all(queries)
    read_at: dict[_Planner, dict[float, float]] = {}
    for labels, values in decided.rows:
        read_at.setdefault(_planner(labels), {}).update({at: step for step, at in values.items() if at >= times[0]})
    scrapes: dict[tuple[_Planner, float], _Scrape] = defaultdict(lambda: defaultdict(dict))
    for name, reply in zip(names, replies, strict=True):
        for labels, values in reply.rows:
            planner, named = _planner(labels), labels.get("mode" if name == "policy_info" else "reason", "")
            component = labels.get("component", "") if name in (*_OF_COMPONENT.values(), *_NAMING[-2:]) else ""
            for at_s, step in read_at.get(planner, {}).items():
                if math.isfinite(values.get(step, math.nan)):
                    scrapes[planner, at_s][name, component][named] = values[step]
    return [[_moment(at, scrapes[planner, at]) for at in sorted(ats)] for planner, ats in read_at.items() if ats]


def _planner(labels: dict[str, str]) -> _Planner:
    return frozenset(pair for pair in labels.items() if pair[0] not in ("__name__", *promql.OWN_LABELS))


def _moment(time_s: float, scrape: _Scrape) -> Moment:
    components = {
        role: Counts(
            **{field: scrape[name, role].get("") for field, name in _OF_COMPONENT.items()},
            proposed_by=tuple(scrape["proposed_by", role]),
            limited_by=tuple(scrape["limited_by", role]),
        )
        for role in sorted({role for _, role in scrape if role}, reverse=True)
    }
    mode, fallback = (min(scrape[name, ""], default="") for name in ("policy_info", "fallback_reason"))
    values = {field: scrape[name, ""].get("") for field, name in (_OF_POLICY | _COUNTERS).items()}
    return Moment(time_s, mode, fallback, tuple(scrape["note", ""]), components, **values)


def _merged(planners: list[list[Moment]], gap_s: float) -> list[Moment]:
    """One planner at a time: one that scales before a dry run, and then the one that reported longest."""
    kept: list[tuple[Moment, int]] = []
    ranked = sorted(planners, key=lambda each: (all(one.mode == Mode.DRY_RUN for one in each), -len(each)))
    for index, moments in enumerate(ranked):
        taken = [-math.inf, *(one.time_s for one, _ in kept), math.inf]
        for one in moments:
            after = bisect_left(taken, one.time_s)
            if taken[after] - taken[after - 1] > gap_s and taken[after] != one.time_s:
                kept.append((one, index))
        kept.sort(key=lambda pair: pair[0].time_s)
    pairs = pairwise([(kept[0][0], -1), *kept])
    return [_counted_since(before, one, index == earlier) for (before, earlier), (one, index) in pairs]


def _counted_since(before: Moment, one: Moment, same_planner: bool) -> Moment:
    """A standby counts too, so a new leader's totals say nothing until they grow. A restart lowers them."""
    if same_planner and before.requests is not None and one.requests is not None:
        requests, misses = one.requests - before.requests, (one.misses or 0.0) - (before.misses or 0.0)
        if requests >= 0 and misses >= 0 and None not in (one.misses, before.misses):
            return replace(one, requests=requests, misses=misses)
    return replace(one, requests=None, misses=None)
