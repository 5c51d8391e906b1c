"""Which frontend or gateway carries a policy's traffic. Pure.

No label ties the two for certain, so each frontend series goes to the workers nearest to it that could serve its
model: by Dynamo namespace, then by the start of their names, then by Kubernetes namespace, then anywhere. It is a
policy's own only if all of those workers are.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from sla_planner.planning import Missing, Reason
from sla_planner.policy import Role
from sla_planner.telemetry._claims import Census, Claim, selected
from sla_planner.telemetry._engines import DYNAMO_WORKER, ENGINES
from sla_planner.telemetry._mismatch import explain_mismatch
from sla_planner.telemetry._series import EngineSeries, grouped, model_of
from sla_planner.telemetry._subject import Subject, workload_name
from sla_planner.telemetry._words import as_yaml, listed

_UNKNOWN = ""  # the model of a worker that does not say
_ANY = None  # what a frontend with no model label looks for
_ANYWHERE = ()

_Neighbourhood: TypeAlias = tuple[str, ...]


class _Worker(NamedTuple):
    namespace: str
    name: str
    dynamo_namespace: str
    models: frozenset[str]  # in lower case, as some Dynamo versions have it; empty when unknown
    owners: frozenset[int]  # the subjects that claim it


class _Candidates(NamedTuple):
    own: list[EngineSeries]
    shared: list[EngineSeries]  # with workers that are not the subject's


def claim_frontends(
    subjects: Sequence[Subject],
    workers: Sequence[Mapping[Role, Claim]],
    census: Census,
    past_models: Mapping[str, frozenset[str]],
) -> list[Claim]:
    """`past_models` are what each policy served when it last had workers."""
    models = [_models(subject, claims, past_models) for subject, claims in zip(subjects, workers, strict=True)]
    nearby = _nearest(census.frontends.all, _workers(subjects, workers, models, census))
    return [
        _by_selector(subject, models[n], census)
        if subject.policy.spec.frontend.selector
        else _by_nearness(subject, workers[n], models[n], _candidates(nearby, n, workers[n], models[n]), census)
        for n, subject in enumerate(subjects)
    ]


def _nearest(frontends: Iterable[EngineSeries], workers: Iterable[_Worker]) -> dict[int | None, _Candidates]:
    """Each subject's frontends, and under None those whose nearest workers are nobody's."""
    owners: dict[tuple[str | None, _Neighbourhood], set[frozenset[int]]] = {}
    for worker in workers:
        for near in (*_neighbourhoods(worker.namespace, worker.name, worker.dynamo_namespace), _ANYWHERE):
            for model in (*(worker.models or [_UNKNOWN]), _ANY):
                owners.setdefault((model, near), set()).add(worker.owners)
    nearby: dict[int | None, _Candidates] = defaultdict(lambda: _Candidates([], []))
    for frontend in frontends:
        nearest = next((owners[key] for key in _search_order(frontend) if key in owners), set())
        for owner in frozenset().union(*nearest) or [None]:
            alone = all(owner in claimants for claimants in nearest)
            (nearby[owner].own if alone else nearby[owner].shared).append(frontend)
    return nearby


def _candidates(
    nearby: Mapping[int | None, _Candidates], n: int, claims: Mapping[Role, Claim], models: frozenset[str]
) -> _Candidates:
    """Where one component's series were not found, they are likely the other workers that its frontend serves."""
    found = [claim.series[0].namespace for claim in claims.values() if claim.series]
    if nearby[n].own or len(found) in (0, len(claims)):
        return nearby[n]
    nobodys = [] if models else [one for one in nearby[None].shared if one.namespace in found]
    return _Candidates(nearby[n].shared or nobodys, [])


def _models(subject: Subject, claims: Mapping[Role, Claim], past: Mapping[str, frozenset[str]]) -> frozenset[str]:
    selectors = (component.selector or {} for component in subject.policy.spec.components.values())
    models = {model for claim in claims.values() for model in claim.models}
    models = models or set(filter(None, map(model_of, selectors))) or set(past.get(subject.policy.key, ()))
    return frozenset(model.casefold() for model in models)


def _workers(
    subjects: Sequence[Subject],
    claims: Sequence[Mapping[Role, Claim]],
    models: Sequence[frozenset[str]],
    census: Census,
) -> Iterator[_Worker]:
    owners = grouped((one, n) for n, roles in enumerate(claims) for claim in roles.values() for one in claim.series)
    processes = grouped(((one.target, frozenset(owners.get(one, ()))), one) for one in census.workers.all)
    graphs = {
        (one.namespace, one.labels.get("dynamo_namespace"), one.model) for one in owners if one.engine is DYNAMO_WORKER
    }
    for ((namespace, name), claimants), series in processes.items():
        dynamo = next((one for one in series if one.engine is DYNAMO_WORKER), None)
        graph = dynamo.labels.get("dynamo_namespace", "") if dynamo else ""
        # A graph's other workers, such as encoders, serve the same requests; and a pod that is gone serves none.
        in_graph = dynamo and dynamo.model and (namespace, graph, dynamo.model) in graphs
        if not claimants and (in_graph or not any(one.values for one in series)):
            continue
        named = frozenset(one.model.casefold() for one in series if one.model)
        named = named or frozenset().union(*(models[n] for n in claimants))
        # Under Dynamo the engine may know the model by its path, and the frontend by the name that clients use.
        named = frozenset(model for model in named if not (dynamo and model.startswith("/")))
        yield _Worker(namespace, name, graph, named, claimants)
    for n, subject in enumerate(subjects):
        if not any(claim.series for claim in claims[n].values()):  # asleep, or yet to serve a request
            for component in subject.policy.spec.components.values():
                name = f"{workload_name(component.scale_target_ref)}-0"
                yield _Worker(subject.policy.metadata.namespace, name, "", models[n], frozenset([n]))


def _neighbourhoods(namespace: str, name: str, dynamo_namespace: str) -> list[_Neighbourhood]:
    """From the narrowest to the widest."""
    parts = name.split("-")
    by_name = [(namespace, "name", *parts[:length]) for length in range(len(parts) - 1, 0, -1)]
    return [*([(namespace, "dynamo", dynamo_namespace)] if dynamo_namespace else []), *by_name, (namespace,)]


def _search_order(frontend: EngineSeries) -> Iterator[tuple[str | None, _Neighbourhood]]:
    models = (frontend.model.casefold(), _UNKNOWN) if frontend.model else (_ANY,)
    for places in (_neighbourhoods(*frontend.target, frontend.labels.get("dynamo_namespace", "")), [_ANYWHERE]):
        yield from ((model, near) for model in models for near in places)


def _by_nearness(
    subject: Subject,
    claims: Mapping[Role, Claim],
    models: frozenset[str],
    candidates: _Candidates,
    census: Census,
) -> Claim:
    own, shared = candidates
    home = {one.namespace for claim in claims.values() for one in claim.series} or {subject.policy.metadata.namespace}
    if any(one.namespace in home for one in own + shared):
        own, shared = ([one for one in series if one.namespace in home] for series in (own, shared))
    elif not models and not any(claim.series for claim in claims.values()):
        own, shared = [one for one in own if not one.namespace], []  # nothing at all speaks for a distant one
    if shared and not own:
        names, served = listed(one.name for one in shared), listed(one.model for one in shared)
        detail = f"frontend: {names} also serves other workers of {served}; if it does not, set frontend.selector"
        return Claim(problem=Missing(Reason.AMBIGUOUS_SERIES, detail))
    return _one_model(own, models, {}, census)


def _by_selector(subject: Subject, models: frozenset[str], census: Census) -> Claim:
    selector = subject.policy.spec.frontend.selector or {}
    if series := selected(census.frontends, selector, subject.policy.metadata.namespace):
        return _one_model(series, models, selector, census)
    if census.scrapes.matching(selector):  # it names a frontend that has seen no request yet
        return Claim(selector=selector)
    return Claim(selector=selector, problem=explain_mismatch(selector, census.frontends.all, None))


def _one_model(
    series: list[EngineSeries], models: frozenset[str], selector: Mapping[str, str], census: Census
) -> Claim:
    """Keep the workers' model, and the one kind of frontend: a gateway before a frontend counts the same requests."""
    if own := [one for one in series if one.model.casefold() in models]:
        series = own
    elif len(found := sorted({one.model for one in series if one.values})) > 1:
        example = as_yaml({**selector, "model" if "model" in series[0].labels else "model_name": found[0]})
        detail = f"frontend: it could be any of {listed(found)}; choose with a frontend.selector like {example}"
        return Claim(selector=selector, problem=Missing(Reason.AMBIGUOUS_SERIES, detail))
    engine = min((one.engine for one in series), key=ENGINES.index, default=None)
    return census.claim([one for one in series if one.engine is engine], selector)
