"""`explain --at` and `--since`: a policy's past as a report, with a conclusion in words."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from datetime import UTC, datetime

import numpy as np

from sla_planner import report
from sla_planner.planning import Reason
from sla_planner.planning.reasons import LIMITS, WARNING_NOTES
from sla_planner.policy import Mode
from sla_planner.records.gauges import Counts, Moment, Past
from sla_planner.records.incidents import Incident, incidents_of
from sla_planner.report import Axis, Chart, Floats, Report, Section, Series, highest
from sla_planner.words import duration, format_time, number, percent

_MOST_ROWS = 24  # of the table of changes: a screenful
_MINOR_SHARE = 0.2  # a cause of fewer of an incident's misses is left out of the conclusion
_ASSUMPTIONS = (
    "Misses are the planner's estimates from the latency histograms. None are counted as one planner follows another.",
    "Each miss is put down to what stood in the way when it was seen; a queue's drain goes to what built the queue.",
    "The error budget is the misses that a whole objective window allows, at the last window's mean rate of requests.",
)


def timeline(past: Past, at_s: float | None) -> Report:
    incidents = incidents_of(past)
    ranked = sorted(incidents, key=lambda one: (-(one.misses or 0.0), one.start_s - one.end_s))
    present = [one for one in ranked if at_s and one.start_s <= at_s <= one.end_s + past.gap_s]
    worst = next(iter([*present, *ranked]), None)
    requests, misses = (sum(getattr(one, name) or 0.0 for one in past.moments) for name in ("requests", "misses"))
    objective = next((one.objective for one in reversed(past.moments) if one.objective), None)
    total = f"{_missed(past, requests, misses)}." if requests else "No request was counted."
    total += f" The objective allows {percent(1 - objective)}." if objective and requests else ""
    moment = next((one for one in reversed(past.moments) if at_s and 0 <= at_s - one.time_s <= past.gap_s), None)
    then = list(_then(past, moment)) if moment else ["No planner reported at that time."]
    causes = [line for one in ranked for line in _lines(past, one)]
    changes, focus_s = _changes(past, incidents), at_s or (worst.start_s if worst else past.times[-1])
    shown = sorted(sorted(changes, key=lambda one: abs(one.time_s - focus_s))[:_MOST_ROWS], key=lambda one: one.time_s)
    assumptions = [*_ASSUMPTIONS, f"The gauges were read every {duration(past.times.step)}."]
    if len(shown) < len(changes):
        nearest = f"the {len(shown)} of {len(changes)} changes nearest to {_clock(past, focus_s)}"
        assumptions.append(f"The table has {nearest}; --at shows others, and --json all.")
    queues = [one.waiting for one in past.moments if one.waiting is not None]
    figures = [("Requests that missed", f"{misses:,.0f}", f"of {requests:,.0f} counted")] if requests else []
    if past.budget and requests:
        figures.append(("Error budget spent", _share(misses / past.budget), f"of {past.budget:,.0f} misses"))
    figures += [("Longest queue", f"{max(queues):,.0f}", "requests")] if queues else []
    return Report(
        title=f"What happened to {past.policy}",
        summary=f"As recorded from {format_time(past.times[0])} to {format_time(past.times[-1])}. {total}",
        verdict=_conclusion(past, worst, len(incidents)) if worst else f"No incident. {total}",
        good_news=not incidents,
        sections=[
            Section(f"At {_clock(past, at_s or 0)}" if at_s else "", lines=then if at_s else (), listed=len(then)),
            Section("Timeline", timeline=_charts(past, incidents, objective)),
            Section("Causes", lines=causes, listed=10),
            Section("Changes", table=_table(past, shown)),
        ],
        warnings=list(_warnings(past)),
        assumptions=assumptions,
        headlines=figures,
        data={
            "policy": past.policy,
            "start_unix_s": past.times[0],
            "end_unix_s": past.times[-1],
            **_cost(past, requests or None, misses if requests else None),
            "at": asdict(moment) if moment else None,
            "incidents": [_incident_data(past, one) for one in incidents],
            "timeline": [asdict(one) for one in past.moments],
        },
    )


def _cost(past: Past, requests: float | None, misses: float | None) -> dict[str, float | None]:
    spent = misses / past.budget if past.budget and misses is not None else None
    return {"requests": requests, "misses": misses, "error_budget_spent": spent}


def _incident_data(past: Past, incident: Incident) -> dict[str, object]:
    causes = [asdict(one) | {"kind": one.kind.name.lower()} for one in incident.findings]
    times = {"start_unix_s": incident.start_s, "end_unix_s": incident.end_s}
    return {**times, **_cost(past, incident.requests, incident.misses), "causes": causes}


def _clock(past: Past, time_s: float) -> str:
    first, last, moment = (datetime.fromtimestamp(at_s, UTC) for at_s in (past.times[0], past.times[-1], time_s))
    return f"{moment:%H:%M:%S}" if first.date() == last.date() else f"{moment:%b %d %H:%M:%S}"


def _share(share: float | None) -> str:
    if share is None:
        return "unknown"
    return percent(round(share, 4), up=True) if share < 1 else f"{share:,.0%}"


def _figure(value: float | None) -> str:
    return "unknown" if value is None else number(value)


def _missed(past: Past, requests: float, misses: float) -> str:
    misses = round(misses)
    text = f"{misses:,.0f} of {requests:,.0f} requests missed ({_share(misses / requests)})"
    window = duration(next((one.window_s for one in reversed(past.moments) if one.window_s), None))
    cost = f", which cost {_share(misses / past.budget)} of the error budget for {window}" if past.budget else ""
    return text + cost


def _what(past: Past, incident: Incident) -> str:
    when = f"From {_clock(past, incident.start_s)} UTC, for {duration(incident.end_s - incident.start_s)}"
    counted = _missed(past, incident.requests, incident.misses or 0.0) if incident.requests else None
    return f"{when}, {counted or 'misses could not be counted'}."


def _conclusion(past: Past, incident: Incident, count: int) -> str:
    first, *others = incident.findings
    also = dict.fromkeys(one.kind for one in others if one.misses >= _MINOR_SHARE * (incident.misses or 0.0))
    also.pop(first.kind, None)
    text = f"{_what(past, incident)} The {'main ' * bool(others)}cause was {first.kind}: {first.detail}."
    return text + f" Also: {', and '.join(also)}." * bool(also) + f" It is one of {count} incidents." * (count > 1)


def _lines(past: Past, incident: Incident) -> Iterator[str]:
    unseen = f"{duration(incident.end_s - incident.start_s)} unseen"
    for one in incident.findings:
        cost = f"{one.misses:,.0f} misses" if incident.requests else unseen
        yield f"{_clock(past, incident.start_s)}, {cost}, {one.kind}: {one.detail}. {one.advice}"


def _then(past: Past, moment: Moment) -> Iterator[str]:
    """What was seen at a moment, and why each count was what it was."""
    seen = (_figure(moment.arrivals_per_s), _figure(moment.waiting), _share(moment.miss_share))
    yield "Requests a second: {}. Waiting: {}. Missed: {}.".format(*seen)
    for role, now in moment.components.items():
        text = f"{role}: {_figure(now.desired)} asked for, {_figure(now.ready)} ready."
        text += f" {' and '.join(now.proposed_by) or 'The sizing'} proposed {_figure(now.proposed)}"
        text += f", which {' and '.join(now.limited_by)} changed." if now.limited_by else "."
        later = moment
        for one in (one for one in reversed(past.moments) if one.time_s < moment.time_s and role in one.components):
            if (was := one.components[role].desired) not in (now.desired, None):
                why = ", ".join(_reasons(later.components[role]))
                text += f" It went from {_figure(was)} at {_clock(past, later.time_s)} ({why})"
                text += f", at {number(later.arrivals_per_s)} requests/s." if later.arrivals_per_s is not None else "."
                break
            later = one
        yield text
    named = {moment.fallback, *_troubles(moment), *(why for now in moment.components.values() for why in _reasons(now))}
    yield from (f"{reason}: {reason.advice}" for reason in Reason if reason in named)


def _reasons(counts: Counts) -> tuple[str, ...]:
    return (*counts.proposed_by, *counts.limited_by)


def _troubles(moment: Moment) -> list[str]:
    limits = [why for now in moment.components.values() for why in now.limited_by if why in LIMITS]
    return [*limits, *(note for note in moment.notes if note in WARNING_NOTES), *filter(None, [moment.fallback])]


def _changes(past: Past, incidents: list[Incident]) -> list[Moment]:
    """The moments at which a count or a trouble changed, or an incident began or ended."""
    changes, last = [], None
    for one in past.moments:
        within = [each.start_s < one.time_s <= each.end_s for each in incidents]
        state = [(now.desired, now.ready) for now in one.components.values()], _troubles(one), within
        changes += [one] * (state != last)
        last = state
    return changes


def _roles(past: Past) -> list[str]:
    return list(dict.fromkeys(role for one in past.moments for role in one.components))


def _table(past: Past, moments: list[Moment]) -> list[list[str]]:
    roles = _roles(past)
    rows = [["UTC", "Requests/s", "Waiting", "Missed", *(f"{r.capitalize()}\nready/asked" for r in roles), "Reasons"]]
    for one in moments:
        parts = [one.components.get(role) for role in roles]
        counts = [f"{_figure(now.ready)}/{_figure(now.desired)}" if now else "unknown" for now in parts]
        reasons = dict.fromkeys([*(why for now in parts if now for why in _reasons(now)), *_troubles(one)])
        seen = _figure(one.arrivals_per_s), _figure(one.waiting), _share(one.miss_share)
        rows.append([_clock(past, one.time_s), *seen, *counts, ", ".join(reasons)])
    return rows


def _charts(past: Past, incidents: list[Incident], objective: float | None) -> list[Chart]:
    steps, times_s = np.array(past.times), np.array([one.time_s for one in past.moments])
    last = np.searchsorted(times_s, steps, side="right") - 1
    reported = (last >= 0) & (np.r_[times_s, steps[-1]][last + 1] - times_s[last] <= past.gap_s)
    time = Axis.time(steps[0], steps[-1] - steps[0])

    def held(read: Callable[[Moment], float | None], ahead: int = 0) -> Floats:
        """A count holds until the next moment. Misses are those of the time before theirs, so they look `ahead`."""
        return np.where(reported, np.array([*map(read, past.moments), None], dtype=float)[last + ahead], np.nan)

    def count(role: str, name: str) -> Floats:
        return held(lambda one: getattr(one.components.get(role), name, None))

    within = np.any([steps < 0, *((one.start_s <= steps) & (steps <= one.end_s) for one in incidents)], axis=0)

    def chart(title: str, lines: list[Series], least: float, limit: float = np.inf) -> Chart:
        top = max(1.1 * highest(each.y for each in lines), least)
        band = [Series("Incident", report.YELLOW, "band", np.where(within, top, np.nan))] if incidents else []
        axis = Axis.linear(0, top) if limit == np.inf else Axis.linear(0, min(top, 1), percent)
        return Chart(title, time, axis, [*lines, *band], limit)

    allowed = [Series("Allowed", report.RED, "dashed", [1 - objective])] if objective else []
    missing = Series("", report.RED, "line", held(lambda one: one.miss_share, ahead=1))
    charts = [
        chart("Requests a second", [Series("", report.GREEN, "area", held(lambda one: one.arrivals_per_s))], 1),
        chart("Requests that miss", [missing, *allowed], 0.01, 1 - (objective or 0)),
        chart("Requests waiting", [Series("", report.PURPLE, "line", held(lambda one: one.waiting))], 3),
    ]
    for role in _roles(past):
        ready = Series("Ready", report.BLUE, "bold", count(role, "ready"))
        asked = Series("Asked for", report.ORANGE, "line", count(role, "desired"))
        charts.append(chart(f"{role.capitalize()} replicas", [ready, asked], 3))
    return charts


def _warnings(past: Past) -> Iterator[str]:
    if (first_s := past.moments[0].time_s) - past.times[0] > past.gap_s:
        yield f"No planner reported on this policy before {_clock(past, first_s)} UTC."
    if any(one.mode == Mode.DRY_RUN for one in past.moments):
        yield "A dry run's counts were asked for but not applied. Misses and ready replicas are the real ones."
    if past.overlapped:
        yield "Several planners reported at once, and one is shown. In a shared store, give --prometheus-matcher."
