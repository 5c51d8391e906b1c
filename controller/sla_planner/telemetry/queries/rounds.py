"""The two rounds of shared queries: which engines and targets there are, then each measure once for each engine."""

import functools
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import NamedTuple, TypeAlias, TypeVar

from sla_planner.planning import Cause, Histogram, Missing, Reason
from sla_planner.telemetry.attribution.inventory import ClusterLabel, OwnedSeries
from sla_planner.telemetry.attribution.series import EngineTarget, ScrapeTarget, Subject, agrees, grouped, model_of
from sla_planner.telemetry.engines import GAUGES, GROWTHS, HISTOGRAMS, LIMITS, Engine, Measure, MeasureSpec
from sla_planner.telemetry.prometheus.client import PrometheusError, Querier, Row
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.telemetry.queries import promql
from sla_planner.telemetry.queries.promql import QueryShape, tag
from sla_planner.telemetry.readings.scrapes import RateWindow
from sla_planner.telemetry.readings.source import (
    REQUEST_COUNT,
    SUM,
    Buckets,
    Place,
    Source,
    Values,
    first_invalid,
    invalid,
)

_PART_LABEL = "sla_part"  # which of a query's expressions a row answers; the first has none
_LONGEST_QUERY_CHARS = 3_400  # a longer one would not fit in a URL
_LONGEST_SCOPE_CHARS = 2_000  # about a hundred namespaces
_PRIORITY = re.compile(r"-?[0-9]{1,20}")  # SGLang also writes "None"

_K = TypeVar("_K")
_T = TypeVar("_T")
_Answer: TypeAlias = tuple[_T, tuple[str, ...]] | PrometheusError  # what was read, and the server's warnings
_Cell: TypeAlias = dict[str, Values]  # by `le`, which is "" for all but histograms
_Labels: TypeAlias = tuple[tuple[str, str], ...]
_Table: TypeAlias = dict[tuple[Place, str], list[tuple[dict[str, str], _Cell]]]  # by place and model


def _ask(querier: Querier, batches: list[dict[_K, str]], read: Callable[[list[Row]], _T]) -> dict[_K, _Answer[_T]]:
    """Ask each batch of expressions as one query, and give what `read` makes of each expression's rows.

    `read` runs as each reply arrives, so that the replies are never all in memory. An instant query whose reply is too
    large is asked again in parts, so that only the expression at fault fails. A range is shortened by the caller.
    """

    def ask(batch: Mapping[_K, str]) -> dict[_K, _Answer[_T]]:
        reply = querier.ask(_joined(batch.values()))
        parts = grouped((int(row[0].pop(_PART_LABEL, 0)), row) for row in reply.rows)
        return {key: (read(parts.get(n, [])), reply.gaps) for n, key in enumerate(batch)}

    answers: dict[_K, _Answer[_T]] = {}
    results = list(querier.each(functools.partial(ask, batch) for batch in batches))
    for batch, result in zip(batches, results, strict=True):
        if not isinstance(result, PrometheusError):
            answers |= result
        elif result.cause.reason is Reason.REPLY_TOO_LARGE and len(batch) > 1 and not isinstance(querier.when, range):
            answers |= _ask(querier, [{key: expression} for key, expression in batch.items()], read)
        else:
            answers |= dict.fromkeys(batch, result)
    return answers


def _batches(expressions: Mapping[_K, str]) -> list[dict[_K, str]]:
    batches: list[dict[_K, str]] = []
    for key, expression in expressions.items():
        if not batches or len(_joined([*batches[-1].values(), expression])) > _LONGEST_QUERY_CHARS:
            batches.append({})
        batches[-1][key] = expression
    return batches


def _joined(expressions: Iterable[str]) -> str:
    return " or ".join(tag(one, _PART_LABEL, str(n)) if n else f"({one})" for n, one in enumerate(expressions))


class Discovered(NamedTuple):
    series: list[EngineTarget]
    scrapes: list[ScrapeTarget]
    doubts: list[Cause]

    def within(self, cluster: ClusterLabel | None) -> "Discovered":
        if cluster is None:
            return self
        label, value = cluster
        series = [one for one in self.series if one.labels.get(label, value) == value]
        return Discovered(series, [up for up in self.scrapes if up.labels.get(label, value) == value], self.doubts)


def find_engines(
    querier: Querier, scopes: Mapping[Engine, str], scrape_scope: str | None = None, failed_only: bool = False
) -> Discovered:
    """Each engine's series within its scope; and the `up` series, if they are given a scope."""
    shared = querier.client.connection.scope
    expressions: dict[tuple[str, Engine | None], str] = {}
    for engine, scope in scopes.items():
        scope = promql.all_of(shared, scope)
        expressions["ages", engine] = promql.presence_ages(engine, scope)
        if native := promql.native_histograms(engine, scope):
            expressions["native", engine] = native
        if engine.adapters:
            expressions["adapters", engine] = promql.recent_adapters(engine, engine.adapters.metric, scope)
    if scrape_scope is not None:
        scope = promql.all_of(shared, scrape_scope)
        expressions["starts", None] = promql.process_starts(scope)
        expressions["up", None] = promql.select("up", scope) + " == 0" * failed_only
        if not failed_only:
            expressions["failures", None] = promql.failure_ages(scope)
    series, details, gaps = [], {}, list[str]()
    for (kind, of_engine), answer in _ask(querier, _batches(expressions), list).items():
        if isinstance(answer, PrometheusError):
            raise answer.naming(f"the query that finds {f'the series of {of_engine.name}' if of_engine else 'targets'}")
        gaps += answer[1]
        if kind == "ages" and of_engine:
            tagged = ((labels.pop(promql.METRIC_LABEL, ""), labels, ages) for labels, ages in answer[0])
            series += [EngineTarget(labels, ages, of_engine, int(n)) for n, labels, ages in tagged if n.isdecimal()]
        else:
            details[kind, of_engine] = [ScrapeTarget(*row) for row in answer[0]]
    _add_details(series, details)
    mistaken = {(name, one.target) for one in series for name in one.engine.mistaken_for}
    series = [one for one in series if (one.engine.name, one.target) not in mistaken]
    return Discovered(series, details.get(("up", None), []), partial_response(gaps))


def _add_details(series: list[EngineTarget], rows: Mapping[tuple[str, Engine | None], list[ScrapeTarget]]) -> None:
    """Copy onto each series what the round's other expressions say of its target."""
    failed_ago_s = {(one.target, one.instance): min(one.values.values()) for one in rows.get(("failures", None), ())}
    for up in rows.get(("up", None), ()):
        up.failed_ago_s = failed_ago_s.get((up.target, up.instance), 0.0)
    by_address = grouped(((one.target, one.instance), one) for one in series)
    for (kind, engine), some in rows.items():
        pairs = ((row, one) for row in some for one in by_address.get((row.target, row.instance), ()))
        for row, one in pairs:
            if kind == "starts":
                one.started_s = max(row.values.values(), default=None)
            elif kind == "native":
                one.native = True
            elif kind == "up":
                one.failed_at_s |= {time_s for time_s, up in row.values.items() if up == 0}
            elif engine and engine.adapters:
                one.adapters |= frozenset(filter(None, row.labels.get(engine.adapters.label, "").split(",")))


def partial_response(gaps: Sequence[str]) -> list[Cause]:
    return [Cause(Reason.PARTIAL_RESPONSE, f"Prometheus warns: {gap}") for gap in gaps[:1]]


def scrape_scope(connection: Connection, subjects: Iterable[Subject], series: Iterable[ScrapeTarget]) -> str:
    """The targets that could belong to these subjects, given the series that were theirs."""
    namespaces = {one.namespace for one in series}
    for subject in subjects:
        policy = subject.policy
        selectors = (policy.spec.frontend.selector, *(workload.selector for workload in policy.workloads.values()))
        namespaces.add(policy.metadata.namespace)
        namespaces.update(selector.get("namespace", "") for selector in selectors if selector)
    scope = promql.search_scope(connection, namespaces)
    return scope if len(scope) <= _LONGEST_SCOPE_CHARS else ""


def measure_scrape_intervals(
    querier: Querier, series: Iterable[ScrapeTarget], cluster: ClusterLabel | None
) -> dict[Place, float]:
    """Whole seconds, by family. One with a single sample so far is left out."""
    shared = promql.shared_scope(querier.client.connection, cluster)
    queries = (
        promql.sample_spacing(name, promql.all_of(shared, promql.scope_of(some, _LONGEST_SCOPE_CHARS)))
        for name, some in grouped((one.presence, one) for one in series).items()
    )
    spacings = grouped(
        ((labels.get("namespace", ""), labels.get(promql.TARGET_LABEL, "")), value)
        for reply in querier.all(queries)
        for labels, values in reply.rows
        for value in values.values()
        if 0 < value < 3600
    )
    return {family: float(max(1, round(median_low(values)))) for family, values in spacings.items()}


@dataclass(eq=False)
class Samples:
    """What was read of one workload or frontend, at each of the times that were asked for."""

    owned: OwnedSeries
    window: RateWindow
    means_only: frozenset[Measure] = frozenset()  # histograms whose buckets are not wanted
    cells: dict[Measure, dict[Place, list[_Cell]]] = field(default_factory=dict)
    ranked: list[tuple[int, Measure, Place, _Cell]] = field(default_factory=list)  # the cells that have a priority
    queries: dict[Measure, list[str]] = field(default_factory=dict)
    failures: dict[Measure, PrometheusError] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    _buckets: dict[Measure, Buckets] = field(default_factory=dict)

    def source(self, time_s: float, fresh: Collection[Place] | None = None, only: Set[Measure] | None = None) -> Source:
        """If `fresh` is given, gauges are taken from those targets alone."""
        amounts: dict[Measure, Mapping[Place, float] | Missing] = {}
        histograms: dict[Measure, Histogram | Missing] = {}
        for measure in self.cells if only is None else self.cells.keys() & only:
            if measure in HISTOGRAMS:
                if histogram := self._histogram(measure, time_s):
                    histograms[measure] = histogram
            elif values := self._amounts(measure, time_s, fresh if measure in GAUGES else None):
                amounts[measure] = values
        for measure, error in self.failures.items():
            amounts[measure] = histograms[measure] = error.cause
        return Source(amounts, histograms, engines=self.owned.by_engine, name=self.name)

    def priorities(self, time_s: float) -> set[int]:
        return {priority for priority, *_, cell in self.ranked if any(time_s in values for values in cell.values())}

    def part(self, priorities: Set[int], time_s: float, fresh: Collection[Place]) -> Source:
        """The requests of these priorities. It has each measure that tells priorities apart, and no other."""
        part = Samples(self.owned, self.window)
        for priority, measure, place, cell in self.ranked:
            if any(time_s in values for values in cell.values()):
                none: _Cell = {REQUEST_COUNT if measure in HISTOGRAMS else "": {time_s: 0.0}}
                part.cells.setdefault(measure, {}).setdefault(place, []).append(
                    cell if priority in priorities else none
                )
        return part.source(time_s, fresh)

    def name(self, measure: Measure) -> str:
        """The metric, for a message."""
        for engine, series in self.owned.by_engine.items():
            if spec := engine.measures.get(measure):
                names = [series[0].prefix * spec.prefixed + metric.partition("{")[0] for metric in spec.metrics]
                # A name with matchers is a part of a newer metric, and the plain one is better known.
                plain = (name for name, metric in zip(names, spec.metrics, strict=True) if "{" not in metric)
                return " + ".join(names) if spec.add else next(plain, names[0]) if measure in GAUGES else names[0]
        return measure.name.lower().replace("_", " ")

    def _amounts(
        self, measure: Measure, time_s: float, targets: Collection[Place] | None
    ) -> dict[Place, float] | Missing:
        values: dict[Place, float] = {}
        for place, cells in self.cells[measure].items():
            if targets is None or place in targets:
                for cell in cells:
                    if (value := cell[""].get(time_s)) is not None:
                        values[place] = self._combined(measure, values[place], value) if place in values else value
        bad = first_invalid(values.values(), signed=measure in GROWTHS)
        return values if bad is None else invalid(self.name(measure), bad)

    def _combined(self, measure: Measure, one: float, other: float) -> float:
        """A frontend repeats the workers' limits for each of their adapters."""
        return max(one, other) if measure in LIMITS and self.owned.series[0].engine.frontend else one + other

    def _histogram(self, measure: Measure, time_s: float) -> Histogram | Missing | None:
        if measure not in self._buckets:
            cells = (cell for cells in self.cells[measure].values() for cell in cells)
            self._buckets[measure] = Buckets(cells, self.name(measure))
        return self._buckets[measure].at(time_s)


@dataclass(frozen=True, slots=True)
class QueryOptions:
    longest_scope_chars: int
    cluster: ClusterLabel | None = None
    existing: frozenset[str] | None = None  # metric names; a long range would pay for the others at every step
    by_pod: frozenset[Measure] = frozenset()  # workers' counters that are wanted for each pod


class _MeasureQuery(NamedTuple):
    shape: QueryShape
    measure: Measure
    parts: list[str]
    owners: Sequence[Samples]


def fetch(querier: Querier, wanted: Iterable[tuple[Samples, Collection[Measure]]], options: QueryOptions) -> None:
    """Fill in each `Samples`. The number of queries grows with the kinds of owner, not with their number."""
    shared = promql.shared_scope(querier.client.connection, options.cluster)
    jobs = sorted(_jobs(wanted, options, shared), key=lambda job: job.shape.engine.precedence)
    parts = {(n, p): part for n, job in enumerate(jobs) for p, part in enumerate(job.parts)}
    # Buckets make large replies, so each histogram's get a query of their own.
    large = [{(n, 0): parts.pop((n, 0))} for n, job in enumerate(jobs) if job.shape.has_buckets(job.measure)]
    answers = _ask(querier, large + _batches(parts), _cells)
    for n, job in enumerate(jobs):
        cells: dict[_Labels, _Cell] = {}
        failures, gaps = {}, list[str]()
        for answer in (answers[n, p] for p in range(len(job.parts))):
            if isinstance(answer, PrometheusError):
                failures[job.measure] = answer.naming(f"the query for {job.shape.engine.name}'s {job.measure}")
                continue
            gaps += answer[1]
            for labels, cell in answer[0].items():
                cells.setdefault(labels, cell).update(cell)
        table, query = _table(job, cells), " or ".join(job.parts)
        for samples in job.owners:
            samples.failures |= failures
            samples.gaps += gaps
            samples.queries.setdefault(job.measure, []).append(query)
            if table:
                _take_rows(table, job, samples)


def _jobs(
    wanted: Iterable[tuple[Samples, Collection[Measure]]], options: QueryOptions, shared: str
) -> Iterator[_MeasureQuery]:
    """One job for each measure and kind of owner. Owners are of one kind if the same query suits them all."""
    kinds = grouped(
        ((engine, one.window, frozenset(one.owned.selector), one.owned.whole_families, one.owned.by_port), (one, asked))
        for one, asked in wanted
        for engine in one.owned.by_engine
    )
    for (engine, *_), members in kinds.items():
        shape_of = functools.cache(functools.partial(_shape, engine, options, shared))
        for measure in (*engine.measures, Measure.WINDOW_FILLED):
            asking = grouped((measure in one.means_only, one) for one, asked in members if measure in asked)
            for means_only, owners in asking.items():
                shape = replace(shape_of(tuple(owners)), means_only=means_only)
                if parts := promql.measure_queries(shape, measure):
                    yield _MeasureQuery(shape, measure, parts, owners)


def _shape(engine: Engine, options: QueryOptions, shared: str, members: tuple[Samples, ...]) -> QueryShape:
    series = [one for samples in members for one in samples.owned.by_engine[engine]]
    owned, kinds = members[0].owned, {one.metric: one for one in series}.values()
    repeating = {label for samples in members for label in samples.owned.repeating_labels(engine)}
    return QueryShape(
        engine=engine,
        window=members[0].window,
        scope=promql.all_of(shared, promql.scope_of(series, options.longest_scope_chars)),
        prefixes=tuple(prefix for prefix in engine.prefixes if any(one.prefix == prefix for one in kinds)),
        presence=tuple(sorted(one.presence for one in kinds)),
        selector_labels=tuple(sorted(owned.selector)),
        repeat_labels=engine.repeat_labels if repeating.intersection(engine.repeat_labels) else (),
        scrape_labels=tuple(sorted(repeating.difference(engine.repeat_labels))),
        by_port=owned.by_port,
        by_family=owned.whole_families,
        by_pod=frozenset() if engine.frontend else options.by_pod,
        podless=not all(one.pod for one in series),
        existing=options.existing,
        native=any(one.native for one in series),
    )


def _cells(rows: list[Row]) -> dict[_Labels, _Cell]:
    cells: dict[_Labels, _Cell] = {}
    for labels, values in rows:
        le = labels.pop("le", "")
        cells.setdefault(tuple(labels.items()), {})[le] = values
    return cells


def _table(job: _MeasureQuery, cells: Mapping[_Labels, _Cell]) -> _Table:
    engine = job.shape.engine
    spec = engine.measures.get(job.measure)
    table: _Table = {}
    for key, cell in cells.items():
        labels = dict(key)
        if counted := labels.pop(promql.NATIVE_LABEL, None):
            if tuple(labels.items()) in cells:  # it is stored in the classic way too
                continue
            cell[counted] = cell.get("+Inf", {})
        if spec and spec.from_labels:
            cell = {"": _from_labels(labels, cell[""], spec)}
        elif spec and spec.unit:
            cell = _scaled(cell, spec.scale)
        place = labels.get("namespace", ""), labels.get(promql.TARGET_LABEL, "")
        table.setdefault((place, model_of(labels).casefold() if engine.frontend else ""), []).append((labels, cell))
    return table


def _from_labels(labels: Mapping[str, str], ranks: Values, spec: MeasureSpec) -> Values:
    """An info metric is 1 for each rank. A single label is one rank's value, and a product is the whole server's."""
    for names in spec.from_labels:
        if all(labels.get(name, "").isdecimal() for name in names):
            value = math.prod(float(labels[name]) for name in names)
            return {time_s: value * (count if len(names) == 1 else 1) for time_s, count in ranks.items()}
    return {}


def _scaled(cell: _Cell, scale: float) -> _Cell:
    scaled: _Cell = {}
    for le, values in cell.items():
        if le in ("", SUM):
            scaled[le] = {time_s: value * scale for time_s, value in values.items()}
        else:
            scaled[le if le.isalpha() else f"{float(le) * scale:.12g}"] = values  # a count is not an edge
    return scaled


def _take_rows(table: _Table, job: _MeasureQuery, samples: Samples) -> None:
    """Give an owner its rows. Where two engines on a pod have the measure, the one that was read first is kept."""
    owned, measure, ranking = samples.owned, job.measure, job.shape.engine.priorities
    has_total = ranking and ranking.gauge_totals and measure in GAUGES | GROWTHS
    places = (owned.families if job.shape.sums_families(measure) else owned.targets)[job.shape.engine]
    found: dict[Place, list[_Cell]] = {}
    for place, model in {(place, "") for place, _ in places} if measure in job.shape.engine.of_all_models else places:
        for labels, cell in table.get((place, model), ()):
            if owned.selector and not agrees(labels, owned.selector):
                continue
            priority = labels.get(ranking.label, "") if ranking else ""
            if _PRIORITY.fullmatch(priority):
                samples.ranked.append((int(priority), measure, place, cell))
            if not (priority and has_total):
                found.setdefault(place, []).append(cell)
    if found:
        samples.cells[measure] = found | samples.cells[measure] if measure in samples.cells else found
