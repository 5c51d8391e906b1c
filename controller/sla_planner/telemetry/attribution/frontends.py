"""Which frontend or gateway carries a policy's traffic.

No label ties the two for certain, so each frontend series goes to the workers nearest to it that could serve its
model: by Dynamo namespace, then by the start of their names, then by Kubernetes namespace, then anywhere. It is a
policy's own only if all of those workers are.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sla_planner.planning import Missing, Reason
from sla_planner.policy import WorkloadId
from sla_planner.telemetry.attribution.inventory import Inventory, OwnedSeries, explain_mismatch
from sla_planner.telemetry.attribution.series import (
    EngineTarget,
    Index,
    ScrapeTarget,
    Subject,
    at,
    grouped,
    model_of,
    models_of,
    workload_name,
)
from sla_planner.telemetry.attribution.workers import attribute_workers, selected
from sla_planner.telemetry.readings.source import Place
from sla_planner.words import as_yaml, listed

_UNKNOWN = ""  # the model of a worker that does not say
_ANY = None  # what a frontend with no model label looks for
_ANYWHERE = ()

_Neighbourhood: TypeAlias = tuple[str, ...]


class _WorkerProcess(NamedTuple):
    namespace: str
    name: str
    dynamo_namespace: str
    models: frozenset[str]  # in lower case, as some Dynamo versions have it; empty when unknown
    owners: frozenset[int]  # the subjects that own it


class _Candidates(NamedTuple):
    own: list[EngineTarget]
    shared: list[EngineTarget]  # with workers that are not the subject's


@dataclass(frozen=True, eq=False)
class Attribution:
    """The series of one policy."""

    subject: Subject
    workers: Mapping[WorkloadId, OwnedSeries]
    frontend: OwnedSeries

    @property
    def parts(self) -> list[OwnedSeries]:
        return [*self.workers.values(), self.frontend]

    @property
    def series(self) -> list[EngineTarget]:
        return [one for part in self.parts for one in part.series]

    @property
    def timed_series(self) -> Sequence[ScrapeTarget]:
        """Those whose scrape interval sets the window."""
        return self.series or [up for part in self.parts for up in part.scrapes]

    @property
    def serving_series(self) -> list[EngineTarget]:
        """Those that should have new samples: all but those of pods that Kubernetes says are not ready."""
        unready = {pod for pods in self.subject.pods.values() for pod in pods.unready}
        return [one for one in self.series if one.pod not in unready]

    @property
    def models(self) -> frozenset[str]:
        return frozenset().union(*(part.models for part in self.parts))

    def scrape_interval_s(self, by_family: Mapping[Place, float]) -> float | None:
        """The longest among its series, since they share one window."""
        return max((by_family[one.family] for one in self.timed_series if one.family in by_family), default=None)


def attribute(
    subjects: Sequence[Subject], inventory: Inventory, past_models: Mapping[str, frozenset[str]]
) -> list[Attribution]:
    """`past_models` are what each policy served when it last had workers."""
    workers = attribute_workers(subjects, inventory)
    models = [_models(subject, workloads, past_models) for subject, workloads in zip(subjects, workers, strict=True)]
    nearby = _nearest(inventory.frontends.all, _workers(subjects, workers, models, inventory))
    frontends = (
        _by_selector(subject, models[n], inventory.seen_by(subject))
        if subject.policy.spec.frontend.selector
        else _by_nearness(subject, workers[n], models[n], _candidates(nearby, n, workers[n], models[n]), inventory)
        for n, subject in enumerate(subjects)
    )
    return list(map(Attribution, subjects, workers, frontends))


def _nearest(frontends: Iterable[EngineTarget], workers: Iterable[_WorkerProcess]) -> dict[int | None, _Candidates]:
    """Each subject's frontends, by its index. Under None are those whose nearest workers belong to no subject."""
    owners: dict[tuple[str | None, _Neighbourhood], set[frozenset[int]]] = {}
    for worker in workers:
        for near in (*_neighbourhoods(worker.namespace, worker.name, worker.dynamo_namespace), _ANYWHERE):
            for model in (*(worker.models or [_UNKNOWN]), _ANY):
                owners.setdefault((model, near), set()).add(worker.owners)
    nearby: dict[int | None, _Candidates] = defaultdict(lambda: _Candidates([], []))
    for frontend in frontends:
        nearest = next((owners[key] for key in _search_order(frontend) if key in owners), set())
        for owner in frozenset().union(*nearest) or [None]:
            alone = all(owner in owning for owning in nearest)
            (nearby[owner].own if alone else nearby[owner].shared).append(frontend)
    return nearby


def _candidates(
    nearby: Mapping[int | None, _Candidates],
    n: int,
    workloads: Mapping[WorkloadId, OwnedSeries],
    models: frozenset[str],
) -> _Candidates:
    """If a component's selector finds nothing, its pods look like someone else's workers. Keep their frontend."""
    found = [owned.series[0].namespace for owned in workloads.values() if owned.series]
    unfound = {key.role for key in workloads} - {key.role for key, owned in workloads.items() if owned.series}
    if nearby[n].own or not (found and unfound):
        return nearby[n]
    unowned = [] if models else [one for one in nearby[None].shared if one.namespace in found]
    return _Candidates(nearby[n].shared or unowned, [])


def _models(
    subject: Subject, workloads: Mapping[WorkloadId, OwnedSeries], past: Mapping[str, frozenset[str]]
) -> frozenset[str]:
    selectors = (component.selector or {} for component in subject.policy.workloads.values())
    models = {model for owned in workloads.values() for one in owned.series for model in one.served}
    models = models or set(filter(None, map(model_of, selectors))) or set(past.get(subject.policy.key, ()))
    return frozenset(model.casefold() for model in models)


def _workers(
    subjects: Sequence[Subject],
    workloads: Sequence[Mapping[WorkloadId, OwnedSeries]],
    models: Sequence[frozenset[str]],
    inventory: Inventory,
) -> Iterator[_WorkerProcess]:
    owners = grouped(
        (one, n)
        for n, roles in enumerate(workloads)
        for owned in roles.values()
        for one in (*owned.series, *owned.repeats)
    )
    processes = grouped(((one.target, frozenset(owners.get(one, ()))), one) for one in inventory.workers.all)
    graphs = {
        (one.namespace, one.labels.get("dynamo_namespace"), one.model) for one in owners if one.engine.wraps_engine
    }
    for ((namespace, name), owning), series in processes.items():
        dynamo = next((one for one in series if one.engine.wraps_engine), None)
        graph = dynamo.labels.get("dynamo_namespace", "") if dynamo else ""
        # A graph's other workers, such as encoders, serve the same requests; and a pod that is gone serves none.
        in_graph = dynamo and dynamo.model and (namespace, graph, dynamo.model) in graphs
        if not owning and (in_graph or not any(one.values for one in series)):
            continue
        named = frozenset(model.casefold() for one in series for model in one.served)
        named = named or frozenset().union(*(models[n] for n in owning))
        # Under Dynamo the engine may know the model by its path, and the frontend by the name that clients use.
        named = frozenset(model for model in named if not (dynamo and model.startswith("/")))
        yield _WorkerProcess(namespace, name, graph, named, owning)
    for n, subject in enumerate(subjects):
        if not any(owned.series for owned in workloads[n].values()):  # asleep, or yet to serve a request
            for component in subject.policy.workloads.values():
                name = f"{workload_name(component.scale_target_ref)}-0"
                yield _WorkerProcess(subject.policy.metadata.namespace, name, "", models[n], frozenset([n]))


def _neighbourhoods(namespace: str, name: str, dynamo_namespace: str) -> list[_Neighbourhood]:
    """From the narrowest to the widest."""
    parts = name.split("-")
    by_name = [(namespace, "name", *parts[:length]) for length in range(len(parts) - 1, 0, -1)]
    return [*([(namespace, "dynamo", dynamo_namespace)] if dynamo_namespace else []), *by_name, (namespace,)]


def _search_order(frontend: EngineTarget) -> Iterator[tuple[str | None, _Neighbourhood]]:
    models = (frontend.model.casefold(), _UNKNOWN) if frontend.model else (_ANY,)
    for places in (_neighbourhoods(*frontend.target, frontend.labels.get("dynamo_namespace", "")), [_ANYWHERE]):
        yield from ((model, near) for model in models for near in places)


def _by_nearness(
    subject: Subject,
    workloads: Mapping[WorkloadId, OwnedSeries],
    models: frozenset[str],
    candidates: _Candidates,
    inventory: Inventory,
) -> OwnedSeries:
    own, shared = candidates
    if subject.namespaces is not None:
        own, shared = (Index(series).within(subject.namespaces).all for series in candidates)
    home = {one.namespace for owned in workloads.values() for one in owned.series} or {
        subject.policy.metadata.namespace
    }
    if any(one.namespace in home for one in own + shared):
        own, shared = ([one for one in series if one.namespace in home] for series in (own, shared))
    elif not models and not any(owned.series for owned in workloads.values()):
        own, shared = [one for one in own if not one.namespace], []  # nothing ties one in another namespace to it
    if shared and not own:
        names, served = listed(one.name for one in shared), listed(one.model for one in shared)
        detail = f"frontend: {names} also serves other workers of {served}; if it does not, set frontend.selector"
        return OwnedSeries(problem=Missing(Reason.AMBIGUOUS_SERIES, detail))
    return _one_model(own, models, {}, inventory)


def _by_selector(subject: Subject, models: frozenset[str], inventory: Inventory) -> OwnedSeries:
    selector = subject.policy.spec.frontend.selector or {}
    if series := selected(inventory.frontends, selector, subject.policy.metadata.namespace):
        return _one_model(series, models, selector, inventory)
    if inventory.scrapes.matching(selector):  # it names a frontend that has seen no request yet
        return OwnedSeries(selector=selector)
    return OwnedSeries(selector=selector, problem=explain_mismatch(selector, inventory.frontends.all, None))


def _one_model(
    series: list[EngineTarget], models: frozenset[str], selector: Mapping[str, str], inventory: Inventory
) -> OwnedSeries:
    """Keep the series of the workers' model, from one kind of frontend: two in a chain count the same requests."""
    if own := [one for one in series if one.model.casefold() in models]:
        series = own
    elif len(found := models_of(series)) > 1:
        example = as_yaml({**selector, "model" if "model" in series[0].labels else "model_name": found[0]})
        detail = f"frontend: it could be any of {listed(found)}; choose with a frontend.selector like {example}"
        return OwnedSeries(selector=selector, problem=Missing(Reason.AMBIGUOUS_SERIES, detail))
    engine = min((one.engine for one in series), key=lambda engine: engine.precedence, default=None)
    series = [one for one in series if one.engine is engine]
    scrapes = at(inventory.scrapes.by_family, {one.family for one in series if one.pod})  # its other replicas too
    if selector and series:
        scrapes += selected(inventory.scrapes, selector, series[0].namespace)
    return inventory.own("frontend", series, selector, scrapes)
