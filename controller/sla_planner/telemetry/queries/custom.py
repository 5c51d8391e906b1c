"""A policy's own PromQL: confining it to its namespaces, asking it, and reading each signal's answer.

To confine a query, it is parsed and written out again with a namespace matcher in every selector. Prometheus is sent
only what is written here, so it cannot read the text differently from the parser. The library's own printer is not
used, because it does not escape strings.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from difflib import get_close_matches
from functools import cached_property, lru_cache, partial
from statistics import fmean
from typing import TypeAlias

import promql_parser as ast

from sla_planner.errors import InputError
from sla_planner.planning import NO_REQUESTS, EngineReadings, Histogram, Missing, Reading, Reason, Traffic
from sla_planner.policy import Policy, Signal, WorkloadId
from sla_planner.telemetry.attribution.series import Subject, grouped
from sla_planner.telemetry.prometheus.client import PrometheusError, Querier, Reply
from sla_planner.telemetry.queries.promql import in_namespaces, literal
from sla_planner.telemetry.readings.source import Buckets, bare_mean, first_invalid, invalid, positive, share
from sla_planner.words import listed, quoted

# The parser recurses in native code and takes quadratic time. Each level of nesting needs one of these tokens.
_NESTING = re.compile(r"[-+*/%^<>=(\[]|and|or|unless|atan2", re.IGNORECASE)
_MOST_NESTING = 250
_MATCH_OPS = ((ast.MatchOp.Equal, "="), (ast.MatchOp.NotEqual, "!="), (ast.MatchOp.Re, "=~"), (ast.MatchOp.NotRe, "!~"))
# The field of `Traffic` or `EngineReadings` that each signal fills.
FIELDS = {
    Signal.ARRIVALS: "arrivals_per_s",
    Signal.COMPLETIONS: "completions_per_s",
    Signal.INPUT_TOKENS: "input_tokens",
    Signal.OUTPUT_TOKENS: "output_tokens",
    Signal.TTFT: "ttft_s",
    Signal.ITL: "itl_s",
    Signal.E2E: "e2e_s",
    Signal.CACHED_SHARE: "cached_share",
    Signal.GATEWAY_QUEUE: "gateway_queue",
    Signal.RUNNING: "running",
    Signal.WAITING: "waiting",
    Signal.KV_USAGE: "kv_usage",
}
HISTOGRAM_SIGNALS = (Signal.INPUT_TOKENS, Signal.OUTPUT_TOKENS, Signal.TTFT, Signal.ITL, Signal.E2E)  # or bare means
BACKLOG = "backlog"  # it is asked like a signal, but says nothing of the traffic
_SHARES = (Signal.CACHED_SHARE, Signal.KV_USAGE)
_WINDOW = re.compile(r"\$(window|__rate_interval)\b")
_NAMES_LOOKBACK_S = 3600.0


@lru_cache(maxsize=4096)
def confined(promql: str, namespaces: frozenset[str]) -> str:
    """Raises InputError if the query cannot be confined, or asks for another namespace by name."""
    return _Writer(namespaces).write(_parse(promql))


def _check_readable(namespace: str, namespaces: frozenset[str]) -> None:
    if namespace not in namespaces:
        raise InputError(
            f"this policy may read only the series of {listed(sorted(namespaces))}, not of {quoted(namespace)}; "
            "whoever installs the planner can allow more with --allow-metrics"
        )


def _parse(promql: str) -> ast.Expr:
    if len(_NESTING.findall(promql)) > _MOST_NESTING:
        raise InputError(f"it has over {_MOST_NESTING} operators and brackets; move a part into a recording rule")
    if "`" in promql and "\\" in promql:  # the parser reads escapes in a raw string, and Prometheus does not
        raise InputError("a backslash cannot be used with backquotes; write the strings in double quotes")
    try:
        return ast.parse(promql)
    except (ValueError, OverflowError) as error:
        raise InputError(f"it is not valid PromQL: {error}") from None


class _Writer:
    def __init__(self, namespaces: frozenset[str] | None) -> None:
        self._namespaces = namespaces
        self.metrics: list[str] = []

    def write(self, node: ast.Expr) -> str:
        match node:
            case ast.NumberLiteral():
                return repr(node.val)
            case ast.StringLiteral():
                return literal(node.val)
            case ast.VectorSelector():
                return self._selector(node) + _shift(node)
            case ast.MatrixSelector(vector_selector=selector):
                return f"{self._selector(selector)}[{_duration(node.range)}]{_shift(selector)}"
            case ast.SubqueryExpr():
                return f"{self.write(node.expr)}[{_duration(node.range)}:{_duration(node.step)}]{_shift(node)}"
            case ast.ParenExpr():
                return f"({self.write(node.expr)})"
            case ast.UnaryExpr():
                return f"-{self.write(node.expr)}"
            case ast.BinaryExpr():
                return f"{self.write(node.lhs)} {node.op}{_matching(node.modifier)} {self.write(node.rhs)}"
            case ast.AggregateExpr():
                arguments = [node.expr] if node.param is None else [node.param, node.expr]
                return f"{node.op}{_grouping(node.modifier)}({', '.join(map(self.write, arguments))})"
            case ast.Call() if node.func.name != "info":
                return f"{node.func.name}({', '.join(map(self.write, node.args))})"
        raise InputError("info() and extensions of PromQL read series that no selector names; use a join")

    def _selector(self, node: ast.VectorSelector) -> str:
        if node.matchers.or_matchers:
            raise InputError("`or` between label matchers is not PromQL; put it between two selectors")
        self.metrics += [node.name] if node.name else []
        matchers = []
        for matcher in node.matchers.matchers:
            op = next(text for known, text in _MATCH_OPS if known == matcher.op)
            if self._namespaces and (matcher.name, op) == ("namespace", "="):
                _check_readable(matcher.value, self._namespaces)
            matchers.append(f"{_label(matcher.name)}{op}{literal(matcher.value)}")
        matchers += [] if self._namespaces is None else [in_namespaces(self._namespaces)]
        return f"{node.name or ''}{{{','.join(matchers)}}}"


def _grouping(modifier: ast.AggModifier | None) -> str:
    if modifier is None:
        return ""
    return f" {'by' if modifier.type == ast.AggModifierType.By else 'without'} {_labels(modifier.labels)} "


def _matching(modifier: ast.BinModifier | None) -> str:
    if modifier is None:
        return ""
    text = " bool" if modifier.return_bool else ""
    if on := modifier.matching:
        text += f" {'on' if on.type == ast.LabelModifierType.Include else 'ignoring'} {_labels(on.labels)}"
    if modifier.group_labels is not None:
        side = "left" if modifier.card == ast.VectorMatchCardinality.ManyToOne else "right"
        text += f" group_{side} {_labels(modifier.group_labels)}"
    fills = {"left": modifier.fill_values.lhs, "right": modifier.fill_values.rhs}
    return text + "".join(f" fill_{side} ({value!r})" for side, value in fills.items() if value is not None)


def _shift(node: ast.VectorSelector | ast.SubqueryExpr) -> str:
    text = f" offset {_duration(node.offset)}" if node.offset else ""
    if node.at is None:
        return text
    if node.at.at:
        return f"{text} @ {node.at.at.timestamp():.3f}"
    return f"{text} @ {'start' if node.at.type == ast.AtModifierType.Start else 'end'}()"


def _duration(span: timedelta | None) -> str:
    if span is None:
        return ""
    milliseconds = span // timedelta(milliseconds=1)
    return f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"


def _labels(names: Iterable[str]) -> str:
    return f"({', '.join(map(_label, names))})"


def _label(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else literal(name)


@dataclass(frozen=True)
class QueryAnswer:
    signal: str
    field_path: str
    promql: str
    reply: Reply | Missing

    def amount(self, time_s: float) -> Reading:
        """The sum over its series, or their mean where the signal is itself a mean or a share."""
        if isinstance(self.reply, Missing):
            return self.reply
        values = [by_time[time_s] for labels, by_time in self.reply.rows if time_s in by_time and "le" not in labels]
        if not values:
            detail = f"{self.field_path} ({quoted(self.promql)}) returns no number; check its labels and its range"
            return Missing(Reason.QUERY_FAILED, detail)
        if (bad := first_invalid(values)) is not None:
            return invalid(self.field_path, bad)
        if self.signal in _SHARES:
            return share(fmean(values), self.field_path)
        return fmean(values) if self.signal in HISTOGRAM_SIGNALS else sum(values)

    def value(self, time_s: float, traffic: Traffic) -> Reading | Histogram:
        """A length or a latency is given as bucket rates by `le`, as a bare mean, or as both."""
        amount = self.amount(time_s)
        if self.signal not in (*HISTOGRAM_SIGNALS, Signal.CACHED_SHARE) or isinstance(self.reply, Missing):
            return amount
        if self.signal in HISTOGRAM_SIGNALS and (histogram := self._buckets.at(time_s)):
            if isinstance(histogram, Missing) or isinstance(amount, Missing):
                return histogram
            return replace(histogram, mean=amount)
        rates = [rate for rate in (traffic.completions_per_s, traffic.arrivals_per_s) if isinstance(rate, float)]
        if isinstance(amount, Missing):  # the mean of no requests is 0/0, which VictoriaMetrics leaves out
            return NO_REQUESTS if 0 in rates else amount
        if self.signal is Signal.CACHED_SHARE:
            return amount
        return bare_mean(amount, next(filter(None, rates))) if any(rates) else NO_REQUESTS

    @cached_property
    def _buckets(self) -> Buckets:
        rows = [] if isinstance(self.reply, Missing) else self.reply.rows
        by_labels = grouped(
            (frozenset({**labels, "le": ""}.items()), (labels["le"], values))
            for labels, values in rows
            if "le" in labels
        )
        return Buckets(map(dict, by_labels.values()), self.field_path)


Answers: TypeAlias = Mapping[tuple[WorkloadId | None, str], QueryAnswer]


def has_queries(policy: Policy) -> bool:
    return any(_queries(policy))


def check_confined(policy: Policy, namespaces: frozenset[str]) -> None:
    """Raises InputError, with the field, for a query or a selector that cannot be kept to these namespaces."""
    selectors = {f"{_place(key)}.selector": component.selector for key, component in policy.workloads.items()}
    checks: dict[str, Callable[[frozenset[str]], object]]
    checks = {path: partial(confined, _WINDOW.sub("1m", promql)) for _, _, path, promql in _queries(policy)}
    for path, selector in {"spec.frontend.selector": policy.spec.frontend.selector, **selectors}.items():
        if selector and selector.get("namespace"):
            checks[path] = partial(_check_readable, selector["namespace"])
    for path, check in checks.items():
        try:
            check(namespaces)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def ask_own_queries(subject: Subject, querier: Querier, range_s: float) -> Answers:
    """One after another, so that a policy never takes more than one of Prometheus's slots."""
    answers = {}
    for key, signal, field_path, template in _queries(subject.policy):
        promql = _WINDOW.sub(f"{range_s:.0f}s", template)
        reply: Reply | Missing
        try:
            promql = promql if subject.namespaces is None else confined(promql, subject.namespaces)
            reply = querier.ask(promql)
            if not reply.rows and (misspelt := _misspelt(promql, querier, subject.namespaces)):
                reply = Missing(Reason.QUERY_FAILED, f"{field_path} ({quoted(promql)}) returns nothing: {misspelt}")
        except InputError as error:
            reply = Missing(Reason.QUERY_FAILED, f"{field_path}: {error}")
        except PrometheusError as error:
            reply = _failure(field_path, error.cause)
        answers[key, signal] = QueryAnswer(signal, field_path, promql, reply)
    return answers


def unanswered(policy: Policy, cause: Missing) -> Answers:
    return {
        (key, signal): QueryAnswer(signal, field_path, promql, _failure(field_path, cause))
        for key, signal, field_path, promql in _queries(policy)
    }


def with_own_traffic(traffic: Traffic, answers: Answers, time_s: float) -> Traffic:
    for signal, name in FIELDS.items():  # the rates come first: they tell whether a missing mean is idle
        if answer := answers.get((None, signal)):
            traffic = replace(traffic, **{name: answer.value(time_s, traffic)})  # type: ignore[arg-type]
    # A policy's own query for arrivals is assumed to count them even when no worker runs.
    return replace(traffic, counted_at_frontend=True) if (None, Signal.ARRIVALS) in answers else traffic


def with_own_engine(engine: EngineReadings, key: WorkloadId, answers: Answers, time_s: float) -> EngineReadings:
    own = {name: answer.amount(time_s) for signal, name in FIELDS.items() if (answer := answers.get((key, signal)))}
    return replace(engine, replicas=(), **own) if own else engine  # type: ignore[arg-type]


def shows_requests(answers: Answers, time_s: float) -> bool:
    counts = (Signal.ARRIVALS, Signal.COMPLETIONS, Signal.RUNNING, Signal.WAITING)
    return any(positive(answer.amount(time_s)) for answer in answers.values() if answer.signal in counts)


def _queries(policy: Policy) -> Iterator[tuple[WorkloadId | None, str, str, str]]:
    if policy.spec.batch:
        yield None, BACKLOG, "spec.batch.backlog", policy.spec.batch.backlog
    for signal, promql in policy.spec.queries.items():
        yield None, signal, f"spec.queries.{signal}", promql
    for key, component in policy.workloads.items():
        for signal, promql in component.queries.items():
            yield key, signal, f"{_place(key)}.queries.{signal}", promql


def _place(key: WorkloadId) -> str:
    return f"spec.components.{key.role}" + (f".variants[{key.variant}]" if key.variant else "")


def _failure(field_path: str, cause: Missing) -> Missing:
    return Missing(cause.reason, f"{field_path}: {cause.detail}")


def _misspelt(promql: str, querier: Querier, namespaces: frozenset[str] | None) -> str:
    match = None if namespaces is None else f"{{{in_namespaces(namespaces)}}}"
    writer = _Writer(None)
    try:
        existing = querier.metric_names(querier.end_s - _NAMES_LOOKBACK_S, match)
        writer.write(_parse(promql))
    except (PrometheusError, InputError):
        return ""
    where = "" if namespaces is None else f" in the namespace {listed(sorted(namespaces))}"
    for name in writer.metrics:
        if name not in existing:
            nearest = get_close_matches(name, existing)
            return f"there is no metric {name}{where}" + (f", and the nearest are {listed(nearest)}" if nearest else "")
    return ""
