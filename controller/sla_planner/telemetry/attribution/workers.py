"""Which series belong to which workload, and whether they are fresh and cover all its pods."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from sla_planner.planning import Cause, Missing, Reason
from sla_planner.policy import WorkloadId
from sla_planner.telemetry.attribution.inventory import Inventory, OwnedSeries, explain_mismatch
from sla_planner.telemetry.attribution.series import (
    EngineTarget,
    Index,
    Pods,
    ScrapeTarget,
    Subject,
    agrees,
    at,
    grouped,
    leaders_of,
    models_of,
    pod_matcher,
    pod_pattern,
)
from sla_planner.telemetry.readings.scrapes import RateWindow
from sla_planner.telemetry.readings.source import Place
from sla_planner.words import duration, listed, quoted

_S = TypeVar("_S", bound=ScrapeTarget)
_DISCOVERY_S = 30.0  # how long Prometheus may take to learn of a new pod, before its first scrape

_Names = Mapping[Place, str]


def attribute_workers(subjects: Sequence[Subject], inventory: Inventory) -> list[dict[WorkloadId, OwnedSeries]]:
    known = {place for subject in subjects for place in subject.places}
    unlisted = grouped((inventory.workers.by_pod.keys() | inventory.scrapes.by_pod.keys()) - known)
    return [
        _flag_overlaps({key: _own(subject, key, seen, known, unlisted) for key in subject.policy.workloads})
        for subject, seen in zip(subjects, map(inventory.seen_by, subjects), strict=True)
    ]


def selected(index: Index[_S], selector: Mapping[str, str], namespace: str) -> list[_S]:
    """What a selector matches, in the policy's own namespace if anything there does."""
    matched = index.matching(selector)
    return [one for one in matched if one.namespace == namespace] or matched


def _own(
    subject: Subject, key: WorkloadId, inventory: Inventory, known: set[Place], unlisted: Mapping[str, list[str]]
) -> OwnedSeries:
    """`known` are all the subjects' pods, and `unlisted` the other pods in Prometheus, by namespace."""
    workload, namespace = subject.policy.workloads[key], subject.policy.metadata.namespace
    pods = subject.pods.get(key, Pods(frozenset()))
    is_past_pod = pod_matcher(pod_pattern(workload.scale_target_ref))
    names = pods.ready | pods.unready
    # A pod with the right name that Kubernetes does not have now is in the past, or in another cluster.
    if inventory.past or key not in subject.pods:
        names = names.union(filter(is_past_pod, unlisted.get(namespace, ())))
    places = [(namespace, name) for name in sorted(names)]
    own_pods = at(inventory.workers.by_pod, places)

    def owning(series: list[EngineTarget], scrapes: Sequence[ScrapeTarget]) -> OwnedSeries:
        if isinstance(kept := _of_engine(series, subject, key, inventory), Missing):
            return OwnedSeries(problem=kept)
        leaders = leaders_of({*names, *(one.pod for one in kept)}, workload.scale_target_ref)
        leaders |= {pod: leader for pod, leader in pods.leaders.items() if pod != leader}
        repeats = _repeats(kept, leaders)
        owned = inventory.own(key, [one for one in kept if one not in repeats], workload.selector or {}, scrapes)
        return replace(owned, repeats=[*repeats], leaders=leaders) if repeats or leaders else owned

    if not (selector := workload.selector):
        return owning(own_pods, at(inventory.scrapes.by_pod, places))
    matched = _with_siblings(selected(inventory.workers, selector, namespace), selector, inventory.workers)
    # If today's pods do not fit the pattern, it cannot tell which past pods were this workload's.
    can_tell = not inventory.past or any(map(is_past_pod, names))
    is_foreign = _foreign_test(subject, key, set(places), known, bool(own_pods) and can_tell)
    series, foreign = [one for one in matched if not is_foreign(one)], list(filter(is_foreign, matched))
    if foreign and not series and any(one.values for one in foreign):
        return OwnedSeries(problem=_only_foreign(key, foreign, namespace))
    at_home = (selector.get("namespace", namespace), "")
    scrapes = [up for up in inventory.scrapes.matching(selector) if up.namespace in at_home and not is_foreign(up)]
    if series or (scrapes and not own_pods):  # targets with no series may have served no request yet
        owned = owning(series, scrapes)
        others = sorted(one.name for one in foreign if one.values)
        detail = f"{key}: the selector also matches {listed(others)}, which are not its pods and are not read"
        note = Cause(Reason.AMBIGUOUS_SERIES, detail) if others else None
        return replace(owned, problem=owned.problem or _too_wide(owned, key), note=note)
    nearby = inventory.workers.matching({"namespace": namespace}) if "namespace" not in selector else []
    return OwnedSeries(problem=explain_mismatch(selector, nearby or inventory.workers.all, key, own_pods))


def _foreign_test(
    subject: Subject, key: WorkloadId, own: set[Place], known: set[Place], own_have_series: bool
) -> Callable[[ScrapeTarget], bool]:
    """A test of whether a series that the selector matches is another workload's.

    An unknown pod label may be a collector's, so it is accepted unless the workload's own pods have series.
    """
    namespace = (subject.policy.workloads[key].selector or {}).get("namespace", subject.policy.metadata.namespace)

    def is_foreign(one: ScrapeTarget) -> bool:
        if (place := (one.namespace, one.pod)) in own:
            return False
        if one.pod and (own_have_series or place in known):
            return True
        return key in subject.pods and one.namespace not in (namespace, "")

    return is_foreign


def _only_foreign(key: WorkloadId, foreign: Sequence[EngineTarget], namespace: str) -> Missing:
    elsewhere = sorted({one.namespace for one in foreign} - {namespace})
    where = f" in the namespace {listed(elsewhere)}" if elsewhere else ""
    detail = f"{key}: the selector matches none of its pods, only {listed(sorted(one.name for one in foreign))}{where}"
    return Missing(Reason.SELECTOR_MATCHES_NOTHING, detail)


def _of_engine(
    series: list[EngineTarget], subject: Subject, key: WorkloadId, inventory: Inventory
) -> list[EngineTarget] | Missing:
    """Keep to the engine that the policy names. Naming a frontend, or one with another engine inside, excludes none."""
    if (name := subject.policy.spec.engine) is None:
        return series
    if not (named := [engine for engine in inventory.engines if engine.name == name]):
        loaded = ", ".join(sorted({engine.name for engine in inventory.engines}))
        return Missing(Reason.NO_SERIES, f"spec.engine is {quoted(name)}; choose one of {loaded}, or add --engine-file")
    if not series or all(engine.frontend or engine.wraps_engine for engine in named):
        return series
    found = listed(one.engine.name for one in series)
    kept = [one for one in series if one.engine in named]
    return kept or Missing(Reason.NO_SERIES, f"{key}: the policy says {name}, but found {found}")


def _with_siblings(
    matched: list[EngineTarget], selector: Mapping[str, str], workers: Index[EngineTarget]
) -> list[EngineTarget]:
    """A Dynamo worker's own series have `dynamo_component`; those of the engine inside it may not."""
    engines = grouped((one.target, one.engine) for one in matched)
    siblings = (one for one in at(workers.by_target, engines) if one.engine not in engines[one.target])
    return matched + [one for one in siblings if agrees(one.labels, selector)]


def _repeats(series: Sequence[EngineTarget], leaders: Mapping[str, str]) -> set[EngineTarget]:
    """The series of targets that only repeat another: a gateway's copy of a pod, or a later stage or tensor rank."""
    direct = {(one.engine, one.target) for one in series if one.pod == one.target[1]}
    copies = {one for one in series if one.pod != one.target[1] and (one.engine, (one.namespace, one.pod)) in direct}
    ranked = [one for one in series if not one.labels.keys().isdisjoint(one.engine.repeat_labels)]
    first_stage = (one for one in ranked if one.labels.get(one.engine.stage_label or "", "0") == "0")
    groups = grouped(((leaders.get(one.name, one.name), one.engine, one.rank), one) for one in first_stage)
    leading = {min(one.target for one in group) for group in groups.values()}
    return copies.union(one for one in ranked if one.target not in leading)


def _too_wide(owned: OwnedSeries, key: WorkloadId) -> Missing | None:
    if len(namespaces := sorted({one.namespace for one in owned.series if one.values})) > 1:
        return Missing(Reason.AMBIGUOUS_SERIES, f"{key}: the selector matches the namespaces {listed(namespaces)}")
    for series in owned.by_engine.values():
        if len(models := models_of(one for one in series if one.model)) > 1:
            return Missing(Reason.AMBIGUOUS_SERIES, f"{key}: the selector matches the models {listed(models)}")
    return None


def _flag_overlaps(workloads: dict[WorkloadId, OwnedSeries]) -> dict[WorkloadId, OwnedSeries]:
    """Report a selector that takes in the series of another of the policy's workloads."""
    checked = dict(workloads)
    for key, owned in workloads.items():
        for other in workloads if owned.selector else ():
            if other != key and (shared := set(owned.series).intersection(workloads[other].series)):
                names = listed(sorted(one.name for one in shared))
                detail = f"{key}: the selector also matches {other}'s series, from {names}"
                checked[key] = replace(owned, problem=Missing(Reason.AMBIGUOUS_SERIES, detail))
    return checked


class ConditionTimer:
    """Tells how long a condition has held over successive readings, so that a passing one raises no doubt."""

    def __init__(self) -> None:
        self._before: dict[Hashable, float] | None = None
        self._now: dict[Hashable, float] = {}

    def held_s(self, condition: Hashable, time_s: float) -> float:
        """At the first reading its start is unknown, so it counts as having always held."""
        since_s = -math.inf if self._before is None else self._before.get(condition, time_s)
        self._now[condition] = since_s
        return time_s - since_s

    def end_reading(self) -> None:
        self._before, self._now = self._now, {}


@dataclass(frozen=True, slots=True)
class Freshness:
    fresh: frozenset[Place] = frozenset()
    missing: Missing | None = None  # why no target is fresh
    doubt: Cause | None = None
    note: Cause | None = None


def freshness_of(
    owned: OwnedSeries,
    owner: str,
    pods: Pods | None,
    time_s: float,
    window: RateWindow,
    timer: ConditionTimer,
    covered: bool = False,
) -> Freshness:
    """`covered` means that another variant is serving, so this one's first pods may go unscraped for a while."""
    grace_s = _DISCOVERY_S + window.scrape_s
    new = {pod for pod in (pods.ready if pods else ()) if timer.held_s(("ready", pod), time_s) <= grace_s}
    fresh = frozenset(one.target for one in owned.fresh(time_s, window))
    if covered and not fresh and pods and new and new == pods.ready:
        note = Cause(Reason.PODS_NOT_SCRAPED, f"{owner}: no samples yet from {listed(sorted(new))}")
        return Freshness(missing=Missing(Reason.NO_READY_WORKERS, note.detail), note=note)
    up, down = owned.scraped(time_s, window)
    if not fresh:
        missing = _why_none(owned, owner, pods, time_s, up, down)
        return Freshness(missing=missing, doubt=None if missing.reason is Reason.NO_READY_WORKERS else missing)
    if not (unseen := _unseen(owned, pods, fresh, up, down)):
        return Freshness(fresh, doubt=owned.problem, note=owned.note)
    with_series = {one.target for one in owned.series if time_s in one.values}
    if unseen <= {name for target, name in up.items() if target not in with_series}:
        cause = _no_engine(owner, unseen)
    else:
        cause = Missing(Reason.PODS_NOT_SCRAPED, f"{owner}: no fresh samples from {listed(sorted(unseen))}")
    # Where targets are not known by pod, any new pod may be the one that has yet to be scraped.
    if unseen <= new or (new and pods and unseen.isdisjoint(pods.ready)):
        return Freshness(fresh, doubt=owned.problem, note=Cause(Reason.PODS_NOT_SCRAPED, cause.detail))
    return Freshness(fresh, doubt=owned.problem or cause)


def _no_engine(owner: str, names: Iterable[str]) -> Missing:
    """Metrics that are off, an unknown server and series that vanished all look like this, however busy the pod is."""
    detail = f"{owner}: Prometheus scrapes {listed(sorted(names))}, but finds no series of any known engine"
    return Missing(Reason.SIGNAL_MISSING, detail)


def _why_none(owned: OwnedSeries, owner: str, pods: Pods | None, time_s: float, up: _Names, down: _Names) -> Missing:
    if pods is not None and not pods.ready:
        return Missing(Reason.NO_READY_WORKERS, f"no {owner} worker is ready")
    if owned.problem:
        return owned.problem
    if ages_s := [one.values[time_s] for one in owned.series if time_s in one.values]:
        return Missing(Reason.STALE_DATA, f"{owner}: the newest sample is {duration(min(ages_s))} old")
    if up:
        return _no_engine(owner, up.values())
    if down:
        return Missing(Reason.PODS_NOT_SCRAPED, f"{owner}: Prometheus fails to scrape {listed(sorted(down.values()))}")
    if owned.series:
        return Missing(Reason.NO_SERIES, f"{owner}: Prometheus returns none of its series")
    whose = f"the pods {listed(sorted(pods.ready))}" if pods else "its pods"
    return Missing(
        Reason.NO_SERIES, f"{owner}: no series has the namespace and pod labels of {whose}; a selector can name others"
    )


def _unseen(owned: OwnedSeries, pods: Pods | None, fresh: frozenset[Place], up: _Names, down: _Names) -> set[str]:
    """The pods or targets that should have fresh samples and have none."""
    quiet = {one.target: one.name for one in owned.series if one.target not in fresh}
    if pods is None:  # only a failing scrape tells a lost target from one that has gone
        return {name for target, name in quiet.items() if target in down}
    if owned.selector and pods.ready.isdisjoint(one.pod for one in (*owned.series, *owned.scrapes)):
        # Its targets are not named after its pods, and one may stand for many, so only their number is compared.
        broken = {name for target, name in {**quiet, **down, **up}.items() if target not in fresh}
        return broken if len(fresh) < len(pods.ready) else set()
    heard = {one.pod for one in owned.series if one.target in fresh} | {one.pod for one in owned.repeats}
    return set(pods.ready - heard)
