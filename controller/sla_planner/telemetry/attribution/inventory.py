"""Everything that Prometheus was found to hold, and the part of it that one workload or frontend owns."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

from sla_planner.planning import Cause, Missing, Reason
from sla_planner.policy import Role, WorkloadId
from sla_planner.telemetry.attribution.series import EngineTarget, Index, ScrapeTarget, Subject, agrees, at, grouped
from sla_planner.telemetry.engines import Engine
from sla_planner.telemetry.readings.scrapes import RateWindow
from sla_planner.telemetry.readings.source import Place
from sla_planner.words import as_yaml, listed, quoted

# The usual names of the label by which a shared store tells clusters apart.
_CLUSTER_LABELS = ("cluster", "cluster_name", "cluster_id", "k8s_cluster", "k8s_cluster_name", "kubernetes_cluster")
# Series that differ only in these are scrapes of the same process.
_SCRAPE_LABELS = frozenset({"job", "instance", "service", "prometheus", "prometheus_replica", "replica"})


class ClusterLabel(NamedTuple):
    label: str
    value: str


@dataclass(frozen=True, eq=False)
class OwnedSeries:
    """The series of one workload, or of a policy's frontend."""

    series: Sequence[EngineTarget] = ()
    scrapes: Sequence[ScrapeTarget] = ()  # the `up` series of its targets
    selector: Mapping[str, str] = field(default_factory=dict)
    whole_families: bool = False  # no other series shares a family with these, so Prometheus may sum by family
    only_model: bool = False  # a frontend whose pods serve no other model
    problem: Missing | None = None  # why it has no series, or may have the wrong ones
    note: Cause | None = None
    repeats: Sequence[EngineTarget] = ()  # its own too, but not read, because they repeat some of `series`
    leaders: Mapping[str, str] = field(default_factory=dict)  # of each pod that is not a replica by itself

    @cached_property
    def by_engine(self) -> dict[Engine, list[EngineTarget]]:
        """In order of precedence."""
        found = grouped((one.engine, one) for one in self.series)
        return dict(sorted(found.items(), key=lambda item: item[0].precedence))

    @cached_property
    def targets(self) -> dict[Engine, set[tuple[Place, str]]]:
        """The keys of its rows in a reply: a place and, at a frontend, a model."""
        return {engine: {(one.target, one.routed) for one in series} for engine, series in self.by_engine.items()}

    @cached_property
    def families(self) -> dict[Engine, set[tuple[Place, str]]]:
        return {engine: {(one.family, one.routed) for one in series} for engine, series in self.by_engine.items()}

    @cached_property
    def models(self) -> frozenset[str]:
        return frozenset(one.model for one in self.series if one.model)

    @cached_property
    def replicas(self) -> dict[str, list[Place]]:
        """The targets of each replica, by the name of its leader."""
        names = {one.target: one.name for one in self.series}
        return grouped((self.leaders.get(name, name), target) for target, name in names.items())

    @cached_property
    def _together(self) -> dict[Engine, list[list[EngineTarget]]]:
        """The series of each target that has several."""
        return {
            engine: [some for some in grouped((one.target, one) for one in series).values() if len(some) > 1]
            for engine, series in self.by_engine.items()
            if len(series) > len(self.targets[engine])
        }

    @cached_property
    def by_port(self) -> bool:
        """Whether a pod runs several servers, each on a port. Ports with the same process start time are one."""
        return any(
            len({one.port for one in some if one.port}) > 1 and len({one.started_s or one.port for one in some}) > 1
            for groups in self._together.values()
            for some in groups
        )

    def repeating_labels(self, engine: Engine) -> set[str]:
        """The labels in which series of one target differ although they may count the same requests."""
        if not (differing := {label for some in self._together.get(engine, ()) for label in _differing(some)}):
            return differing
        # Where two `up` series have the same pod, job and address, whatever differs names a Prometheus replica.
        twins = grouped(((up.target, up.labels.get("job"), up.instance), up) for up in self.scrapes if up.pod)
        return differing & _SCRAPE_LABELS.union(engine.repeat_labels, *map(_differing, twins.values()))

    @property
    def duplicated_by(self) -> list[str]:
        """The labels in which scrapes of one pod differ."""
        labels = (self.repeating_labels(engine).difference(engine.repeat_labels) for engine in self.by_engine)
        return sorted(set[str]().union(*labels) - ({"instance"} if self.by_port else set()))

    def fresh(self, time_s: float, window: RateWindow) -> list[EngineTarget]:
        return [one for one in self.series if one.is_fresh(time_s, window)]

    def scraped(self, time_s: float, window: RateWindow) -> tuple[dict[Place, str], dict[Place, str]]:
        """The targets that are up, and those that are down. A sidecar that answers does not make up for an engine."""
        failing = (one for one in self.scrapes if one.values.get(time_s) == 0 and one.failed_ago_s <= window.stale_s)
        down = {one.target: one.name for one in failing}
        up = (one for one in self.scrapes if one.values.get(time_s) == 1 and one.target not in down)
        return {one.target: one.name for one in up}, down

    def ranks(self, fresh: Iterable[EngineTarget]) -> int:
        """The data-parallel ranks in a replica."""
        if not (self.leaders or self._together):
            return 1
        ranks = {
            (one.engine, self.leaders.get(one.name, one.name), one.target, self.by_port and one.port, one.rank)
            for one in fresh
        }
        return max(Counter(rank[:2] for rank in ranks).values(), default=1)


def _differing(series: Sequence[ScrapeTarget]) -> set[str]:
    return {label for one in series[1:] for label, _ in one.labels.items() ^ series[0].labels.items()}


class Inventory:
    """`past` is set when it covers a time in which today's pods may not have existed."""

    def __init__(
        self,
        engines: Sequence[Engine],
        series: Sequence[EngineTarget],
        scrapes: Iterable[ScrapeTarget],
        past: bool = False,
    ) -> None:
        self.engines = engines
        self.past = past
        self.workers = Index(one for one in series if not one.engine.frontend)
        self.frontends = Index(one for one in series if one.engine.frontend)
        self.scrapes = Index(scrapes)
        self._cluster_labels = _labels_of_several_clusters(series)
        self._summed = {False: self.workers, True: self.frontends}  # a view keeps these whole

    def seen_by(self, subject: Subject) -> "Inventory":
        """A view with only the series that the subject may read, or be told about."""
        if (namespaces := subject.namespaces) is None:
            return self
        view = copy.copy(self)
        view.workers, view.frontends = self.workers.within(namespaces), self.frontends.within(namespaces)
        view.scrapes = self.scrapes.within(namespaces)
        return view

    def own(
        self,
        owner: str,
        series: Sequence[EngineTarget],
        selector: Mapping[str, str],
        scrapes: Iterable[ScrapeTarget] = (),
    ) -> OwnedSeries:
        for label in self._cluster_labels:
            if len(clusters := sorted({one.labels[label] for one in series if one.values and label in one.labels})) > 1:
                detail = f"{owner}: found in the clusters {listed(clusters)}; set --prometheus-matcher {label}=NAME"
                return OwnedSeries(selector=selector, problem=Missing(Reason.AMBIGUOUS_SERIES, detail))
        mine = set(series)
        return OwnedSeries(
            series=series,
            scrapes=[*{*scrapes, *at(self.scrapes.by_target, {one.target for one in series})}],
            selector=selector,
            whole_families=_run_alike(series) and mine.issuperset(self._summed_with(series, selector)),
            only_model=mine.issuperset(at(self._summed[True].by_family, {one.family for one in series})),
        )

    def _summed_with(self, series: Sequence[EngineTarget], selector: Mapping[str, str]) -> Iterator[EngineTarget]:
        """Every series that a PromQL sum over these series' families would include."""
        for engine, family, model in {(one.engine, one.family, one.routed) for one in series}:
            for other in self._summed[engine.frontend].by_family[family]:
                if other.engine is engine and other.routed == model and agrees(other.labels, selector):
                    yield other


def _run_alike(series: Sequence[EngineTarget]) -> bool:
    """Whether each family's pods expose the same engines. If not, only pod by pod can each be counted once."""
    engines = grouped(((one.family, one.target), one.engine) for one in series)
    mixes = {(family, frozenset(exposed)) for (family, _), exposed in engines.items()}
    return len(mixes) == len({one.family for one in series})


def own_cluster(subjects: Sequence[Subject], series: Sequence[EngineTarget]) -> ClusterLabel | None:
    """In a store that holds several clusters, the only one that has series of all the pods that Kubernetes lists."""
    for label in _labels_of_several_clusters(series):
        known = {place for subject in subjects for place in subject.places}
        labelled = (one for one in series if label in one.labels and (one.namespace, one.pod) in known)
        by_pod = grouped((one.target, one.labels[label]) for one in labelled)
        if by_pod and len(common := set.intersection(*map(set, by_pod.values()))) == 1:
            return ClusterLabel(label, common.pop())
    return None


def _labels_of_several_clusters(series: Sequence[EngineTarget]) -> list[str]:
    return [label for label in _CLUSTER_LABELS if len({one.labels.get(label) for one in series} - {None}) > 1]


def explain_mismatch(
    selector: Mapping[str, str],
    candidates: Sequence[EngineTarget],
    key: WorkloadId | None,
    own_pods: Sequence[EngineTarget] = (),
) -> Missing:
    """`own_pods` are the series of the component's pods, where Kubernetes knows them."""
    owner, role = key or "frontend", key.role if key else None
    if not candidates:
        return Missing(Reason.NO_SERIES, f"Prometheus has no series of any known {'engine' if role else 'frontend'}")
    corrected: dict[str, str] = {}
    wrong: dict[str, str] = {}
    for label, value in selector.items():
        if matching := [one for one in candidates if one.folded.get(label.casefold(), "") == value.casefold()]:
            candidates, corrected[label] = matching, value
        else:
            wrong[label] = value
    among = f" with {as_yaml(corrected)}" if corrected else ""
    faults = []
    for label, value in wrong.items():
        fault, meant = _correct(label, value, candidates, role, own_pods)
        faults.append(f"no series{among} has {label}={quoted(value)}; {fault}")
        corrected |= meant
    complete = wrong and len(corrected) == len(selector)
    if complete and any(corrected.items() <= one.labels.items() for one in candidates):
        faults.append(f"try selector: {as_yaml(corrected)}")
    return Missing(Reason.SELECTOR_MATCHES_NOTHING, f"{owner}: {'; '.join(faults)}")


def _correct(
    label: str, value: str, candidates: Sequence[EngineTarget], role: Role | None, own_pods: Sequence[EngineTarget]
) -> tuple[str, dict[str, str]]:
    """What there is in place of `label=value`, and the likeliest replacement, if any."""
    if values := sorted({one.labels[label] for one in candidates if label in one.labels}):
        meant = _likeliest(label, value, values, candidates, role, own_pods)
        return f"found {listed([*meant, *values])}", {label: meant[0]} if meant else {}
    labels = sorted({name for one in candidates for name in one.labels})
    holders = sorted({name for one in candidates for name, held in one.labels.items() if held == value})
    for name in get_close_matches(label, holders, n=1, cutoff=0) or get_close_matches(label, labels, n=1):
        found, meant_labels = _correct(name, value, candidates, role, own_pods)
        return f"there is no such label, but under {name} {found}", meant_labels
    return f"there is no such label, only {listed(labels)}", {}


def _likeliest(
    label: str,
    value: str,
    values: list[str],
    candidates: Sequence[EngineTarget],
    role: Role | None,
    own_pods: Sequence[EngineTarget],
) -> list[str]:
    """The one value that was most likely meant, or none."""
    prefill = {one.labels.get(label) for one in candidates if (hint := one.role_hint) and hint[0] is Role.PREFILL}
    on_own_pods = {one.labels.get(label) for one in own_pods}
    guesses = (
        [other for other in values if other.casefold() == value.strip().casefold()],
        [other for other in values if other in on_own_pods],
        [other for other in values if other.startswith(value)],
        [other for other in values if (other in prefill) == (role is Role.PREFILL)] if prefill else [],
        get_close_matches(value, values, n=1),
        values if role is not Role.PREFILL else [],
    )
    return next((guess for guess in guesses if len(guess) == 1), [])
