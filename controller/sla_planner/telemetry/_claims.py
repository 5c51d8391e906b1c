"""Which series belong to which component: those of its pods, or those that its selector matches. Pure."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from sla_planner.planning import Missing, Reason
from sla_planner.policy import Policy, Role
from sla_planner.telemetry._engines import DYNAMO_WORKER, ENGINES, Engine
from sla_planner.telemetry._mismatch import explain_mismatch
from sla_planner.telemetry._series import EngineSeries, Index, Place, Series, agrees, grouped
from sla_planner.telemetry._subject import Pods, Subject, pod_pattern
from sla_planner.telemetry._words import listed

_S = TypeVar("_S", bound=Series)
_compile = functools.lru_cache(maxsize=8192)(re.compile)  # the cache in `re` is smaller than a large fleet


@dataclass(frozen=True, eq=False)
class Claim:
    """The series of one component, or of its frontend."""

    series: Sequence[EngineSeries] = ()
    scrapes: Sequence[Series] = ()  # the `up` series of its targets
    selector: Mapping[str, str] = field(default_factory=dict)
    whole_families: bool = False  # no other series shares a family with these, so Prometheus may sum by family
    only_model: bool = False  # a frontend whose family serves nothing else
    problem: Missing | None = None  # why it has no series, or may have the wrong ones

    @functools.cached_property
    def by_engine(self) -> dict[Engine, list[EngineSeries]]:
        """In order of preference."""
        found = grouped((one.engine, one) for one in self.series)
        return {engine: found[engine] for engine in ENGINES if engine in found}

    @functools.cached_property
    def targets(self) -> dict[Engine, set[tuple[Place, str]]]:
        """What its rows are filed under: a place and, at a frontend, a model."""
        return {engine: {(one.target, one.tenant) for one in series} for engine, series in self.by_engine.items()}

    @functools.cached_property
    def families(self) -> dict[Engine, set[tuple[Place, str]]]:
        return {engine: {(one.family, one.tenant) for one in series} for engine, series in self.by_engine.items()}

    @functools.cached_property
    def models(self) -> frozenset[str]:
        return frozenset(one.model for one in self.series if one.model)


class Census:
    """All the engine series and scrape targets that Prometheus was found to hold."""

    def __init__(self, series: Sequence[EngineSeries], scrapes: Iterable[Series]) -> None:
        self.workers = Index(one for one in series if not one.engine.frontend)
        self.frontends = Index(one for one in series if one.engine.frontend)
        self.scrapes = Index(scrapes)

    def claim(
        self, series: Sequence[EngineSeries], selector: Mapping[str, str], scrapes: Iterable[Series] = ()
    ) -> Claim:
        mine = set(series)
        of_targets = _at(self.scrapes.by_target, {one.target for one in series})
        neighbours = _at(self.frontends.by_family, {one.family for one in series})
        return Claim(
            series=series,
            scrapes=[*{*scrapes, *of_targets}],
            selector=selector,
            whole_families=_run_alike(series) and mine.issuperset(self._summed_with(series, selector)),
            only_model=mine.issuperset(neighbours),
        )

    def _summed_with(self, series: Sequence[EngineSeries], selector: Mapping[str, str]) -> Iterator[EngineSeries]:
        """All that a sum by family would take in."""
        for engine, family, tenant in {(one.engine, one.family, one.tenant) for one in series}:
            for other in (self.frontends if engine.frontend else self.workers).by_family[family]:
                if other.engine is engine and other.tenant == tenant and agrees(other.labels, selector):
                    yield other


def _run_alike(series: Sequence[EngineSeries]) -> bool:
    """Whether each family's pods expose the same engines. If not, only pod by pod can each be counted once."""
    engines = grouped(((one.family, one.target), one.engine) for one in series)
    mixes = {(family, frozenset(exposed)) for (family, _), exposed in engines.items()}
    return len(mixes) == len({one.family for one in series})


def claim_workers(subjects: Sequence[Subject], census: Census) -> list[dict[Role, Claim]]:
    known = {
        (subject.policy.metadata.namespace, pod)
        for subject in subjects
        for pods in subject.pods.values()
        for pod in pods.ready | pods.unready
    }
    strays = grouped(
        place for place in census.workers.by_pod.keys() | census.scrapes.by_pod.keys() if place not in known
    )
    return [
        _tell_apart({role: _claim(subject, role, census, strays) for role in subject.policy.spec.components}, subject)
        for subject in subjects
    ]


def selected(index: Index[_S], selector: Mapping[str, str], namespace: str) -> list[_S]:
    """What a selector matches, in the policy's own namespace if anything there does."""
    matched = index.matching(selector)
    return [one for one in matched if one.namespace == namespace] or matched


def _claim(subject: Subject, role: Role, census: Census, strays: Mapping[str, list[str]]) -> Claim:
    """`strays` are the pods, by namespace, that Kubernetes gives to no subject."""
    policy, pods = subject.policy, subject.pods.get(role, Pods(frozenset()))
    component, namespace = policy.spec.components[role], policy.metadata.namespace
    is_past_pod = _compile(pods.pattern or pod_pattern(component.scale_target_ref)).fullmatch
    names = pods.ready | pods.unready | set(filter(is_past_pod, strays.get(namespace, ())))
    places = [(namespace, name) for name in sorted(names)]
    own_pods = _at(census.workers.by_pod, places)
    if not (selector := component.selector):
        return _of_engine(
            census.claim(_without_repeated_ranks(own_pods), {}, _at(census.scrapes.by_pod, places)),
            policy,
            role,
            census,
        )
    series = _with_siblings(selected(census.workers, selector, namespace), selector, census.workers)
    at_home = (selector.get("namespace", namespace), "")
    scrapes = [up for up in census.scrapes.matching(selector) if up.namespace in at_home]
    if series or (scrapes and not own_pods):  # targets with no series may have served no request yet
        claim = _of_engine(census.claim(_without_repeated_ranks(series), selector, scrapes), policy, role, census)
        return replace(claim, problem=claim.problem or _too_wide(claim, role))
    nearby = census.workers.matching({"namespace": namespace}) if "namespace" not in selector else []
    return Claim(problem=explain_mismatch(selector, nearby or census.workers.all, role, own_pods))


def _of_engine(claim: Claim, policy: Policy, role: Role, census: Census) -> Claim:
    """Keep to the engine that the policy names. Dynamo's workers have another engine inside, so it excludes none."""
    named = policy.spec.engine
    if named in (None, DYNAMO_WORKER.name) or not claim.series:
        return claim
    if series := [one for one in claim.series if one.engine.name == named]:
        return census.claim(series, claim.selector, claim.scrapes)
    found = listed(engine.name for engine in claim.by_engine)
    return Claim(problem=Missing(Reason.NO_SERIES, f"{role}: the policy says {named}, but found {found}"))


def _at(index: Mapping[Place, list[_S]], places: Iterable[Place]) -> list[_S]:
    return [one for place in places for one in index.get(place, ())]


def _with_siblings(
    matched: list[EngineSeries], selector: Mapping[str, str], workers: Index[EngineSeries]
) -> list[EngineSeries]:
    """A Dynamo worker's own series have `dynamo_component`; those of the engine inside it may not."""
    engines = grouped((one.target, one.engine) for one in matched)
    siblings = (one for one in _at(workers.by_target, engines) if one.engine not in engines[one.target])
    return matched + [one for one in siblings if agrees(one.labels, selector)]


def _without_repeated_ranks(series: list[EngineSeries]) -> list[EngineSeries]:
    direct = {(one.engine, one.target) for one in series if one.pod == one.target[1]}
    return [one for one in series if one.pod == one.target[1] or (one.engine, (one.namespace, one.pod)) not in direct]


def _too_wide(claim: Claim, role: Role) -> Missing | None:
    current = [one for one in claim.series if one.values]
    namespaces = sorted({one.namespace for one in current})
    if len(namespaces) > 1:
        return Missing(Reason.AMBIGUOUS_SERIES, f"{role}: the selector matches the namespaces {listed(namespaces)}")
    for series in claim.by_engine.values():
        if len(models := sorted({one.model for one in series if one.values and one.model})) > 1:
            return Missing(Reason.AMBIGUOUS_SERIES, f"{role}: the selector matches the models {listed(models)}")
    return None


def _tell_apart(claims: dict[Role, Claim], subject: Subject) -> dict[Role, Claim]:
    """Report a selector that takes in the other component's series, or its pods."""
    checked = dict(claims)
    for role, other in zip(claims, reversed(claims), strict=True):
        if role is other or not claims[role].selector:
            continue
        theirs, pods = set(claims[other].series), subject.pods.get(other, Pods(frozenset()))
        shared = [
            one for one in claims[role].series if one in theirs or one.pod in pods.ready or one.pod in pods.unready
        ]
        if shared:
            detail = f"{role}: the selector also matches {other}'s series, from {listed(one.name for one in shared)}"
            checked[role] = replace(claims[role], problem=Missing(Reason.AMBIGUOUS_SERIES, detail))
    return checked
