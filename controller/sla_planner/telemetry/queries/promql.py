"""The text of every query that the planner writes. Label values from outside reach it only through `_one_of`."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from sla_planner.planning import Reason
from sla_planner.policy import Mode, Policy, Role
from sla_planner.telemetry.attribution.inventory import ClusterLabel
from sla_planner.telemetry.attribution.series import FAMILY_PATTERN, MODEL_LABELS, ScrapeTarget
from sla_planner.telemetry.engines import GAUGES, GROWTHS, HISTOGRAMS, MEANS, OUTCOMES, Engine, Measure
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.telemetry.readings.scrapes import RateWindow
from sla_planner.telemetry.readings.source import REQUEST_COUNT, SUM, TOKEN_COUNT

# Labels that the queries add to their results.
METRIC_LABEL = "sla_metric"
TARGET_LABEL = "sla_target"
NATIVE_LABEL = "sla_native"  # on a native histogram: whether it counts requests or tokens
OWN_LABELS = ("component", "reason", "mode", "gpu_pool")  # those in which one planner's series of a policy differ
_SCRAPED_LABEL = "sla_scraped"
_PORT_LABEL = "sla_port"

# Labels that describe a request. They are ignored when one presence series is chosen for each target.
_REQUEST_LABELS = "endpoint,exported_endpoint,request_type,streaming,status,error_type,error_code,finished_reason"
# An HTTP server's counters lack the engine's labels, so a selector can only be applied to them pod by pod.
_OF_THE_SERVER = OUTCOMES | {Measure.ARRIVALS}
_SAME_TARGET = "on(namespace,pod,instance)"
# For any scrape interval from 1 s to 5 min, one of these spans holds two samples, even of a new series.
_SPACING_SPANS_S = (3, 15, 60, 300)
_FILLED_SHARE = 0.6  # of a range's scrapes; at the shortest range, that lets one in three be missed
_NEW_COUNTER_AFTER = "10m"  # a counter that returns within this time was only missing a few scrapes


@dataclass(frozen=True)
class QueryShape:
    """How one engine's series are summed for a set of workloads or frontends."""

    engine: Engine
    window: RateWindow
    scope: str  # label matchers
    prefixes: tuple[str, ...]
    presence: tuple[str, ...]
    selector_labels: tuple[str, ...]
    repeat_labels: tuple[str, ...]  # those in which one engine's ranks repeat it; empty when it has one rank
    scrape_labels: tuple[str, ...]  # those in which one pod's scrapes differ; empty when it has one
    by_port: bool  # whether each port of a pod is a server of its own
    by_family: bool  # whether pods may be summed by family, which keeps the replies small
    by_pod: frozenset[Measure]  # counters that are wanted for each pod even so
    podless: bool  # whether some series have no pod label
    existing: frozenset[str] | None  # the only metric names worth asking for, where they are known
    native: bool  # whether some histograms are stored as native ones
    means_only: bool = False  # whether histograms are wanted without their buckets

    def sums_families(self, measure: Measure) -> bool:
        by_pod = measure in GAUGES or measure in self.by_pod or (self.selector_labels and measure in _OF_THE_SERVER)
        return self.by_family and not by_pod

    def may_exist(self, metric: str, suffixes: Iterable[str]) -> bool:
        return self.existing is None or any(metric.partition("{")[0] + suffix in self.existing for suffix in suffixes)

    def has_buckets(self, measure: Measure) -> bool:
        return measure in HISTOGRAMS and measure not in MEANS and not self.means_only


_Reader = Callable[[QueryShape, str], str]  # gives the expression that reads a metric


def all_of(*matchers: str) -> str:
    return ",".join(filter(None, matchers))


def shared_scope(connection: Connection, cluster: ClusterLabel | None) -> str:
    """Series with no cluster label are kept: they may be a gateway's that is scraped apart."""
    return all_of(connection.scope, _one_of(cluster.label, [cluster.value, ""]) if cluster else "")


def scope_of(series: Collection[ScrapeTarget], longest_chars: int) -> str:
    """Matchers that leave out most other series. One that would be too long is widened or dropped, which costs time."""
    matchers = [in_namespaces(one.namespace for one in series)]
    if all(one.pod for one in series):
        families = {one.family[1] for one in series}
        by_role = (f'pod=~".*{role}.*"' for role in Role if all(role in family for family in families))
        by_name = _one_of("pod", families, then=".*")
        matchers.append(by_name if len(by_name) <= longest_chars else next(by_role, by_name))
    return all_of(*(matcher for matcher in matchers if len(matcher) <= longest_chars))


def in_namespaces(namespaces: Iterable[str]) -> str:
    return _one_of("namespace", namespaces)


def search_scope(connection: Connection, namespaces: Iterable[str]) -> str:
    """These namespaces, and series that have none. A proxy that is told the namespace refuses a wider matcher."""
    return "" if "namespace" in connection.query_params else in_namespaces(["", *namespaces])


def presence_ages(engine: Engine, scope: str) -> str:
    """The age of one presence series for each pod, scrape and prefix, with all its labels."""
    first = f" or ignoring({METRIC_LABEL},{_REQUEST_LABELS}) "
    spellings = []
    for p, prefix in enumerate(engine.prefixes):
        numbered = enumerate(engine.presence, start=p * len(engine.presence))
        times = (tag(f"timestamp({select(prefix + name, scope)})", METRIC_LABEL, str(n)) for n, name in numbered)
        spellings.append(f"({first.join(times)})")
    return f"time() - ({' or '.join(spellings)})"


def recent_adapters(engine: Engine, metric: str, scope: str) -> str:
    """vLLM keeps a series for each set of adapters that it has run. Its value is when that set last ran."""
    return f"topk by (namespace,pod,instance) (20, {' or '.join(select(p + metric, scope) for p in engine.prefixes)})"


def native_histograms(engine: Engine, scope: str) -> str:
    """The targets that have a latency under its bare name. A classic histogram has only names with suffixes."""
    specs = (engine.measures[measure] for measure in (Measure.TTFT, Measure.DURATION) if measure in engine.measures)
    names = (prefix + spec.metrics[0] for spec in specs for prefix in (engine.prefixes if spec.prefixed else [""]))
    anywhere = " or ".join(select(name.partition("{")[0], scope) for name in names)
    return anywhere and f"count by (namespace,pod,instance) ({anywhere})"


def failure_ages(scope: str) -> str:
    return f"time() - timestamp({select('up', scope)}) and {select('up', scope)} == 0"


def process_starts(scope: str) -> str:
    """Only for pods with several targets, where it tells two servers from one behind a proxy."""
    scope = all_of('pod!=""', scope)
    several = f"count by (namespace,pod) ({select('up', scope)}) > 1"
    return f"{select('process_start_time_seconds', scope)} and on(namespace,pod) {several}"


def in_charge(policies: Collection[Policy], scope: str) -> str:
    """The policies whose counts a planner sets: those that are not in a dry run, paused or blocked."""
    namespaces = _one_of("policy_namespace", (policy.metadata.namespace for policy in policies))
    scope = all_of(namespaces, _one_of("policy", (policy.metadata.name for policy in policies)), scope)
    blocked = _one_of("reason", (Reason.PAUSED, Reason.COMPETING_WRITER, Reason.TARGET_OWNED))
    return (
        f'max by (policy_namespace, policy) (sla_planner_policy_info{{{scope},mode!="{Mode.DRY_RUN}"}}) '
        f"unless on (policy_namespace, policy) (sla_planner_paused{{{scope}}} == 1 "
        f"or sla_planner_limited_by{{{scope},{blocked}}})"
    )


def planned_policies(scope: str, span_s: float) -> str:
    reported = f"last_over_time({select('sla_planner_fallback_active', scope)}{_range(span_s)})"
    return f"count by (policy_namespace, policy) ({reported})"


def of_policy(key: str, scope: str) -> str:
    namespace, _, name = key.partition("/")
    return all_of(_one_of("policy_namespace", [namespace]), _one_of("policy", [name]), scope)


def decision_times(scope: str) -> str:
    """When each planner last decided; for one that could not, when it last said so."""
    return f"{in_last_scrape('decision_timestamp_seconds', scope)} or {_scraped_at(scope)}"


def in_last_scrape(gauge: str, scope: str) -> str:
    """One of the planner's series. In a store without staleness markers, one that has ended would linger."""
    series, ignored = select(f"sla_planner_{gauge}", scope), ",".join(OWN_LABELS)
    return f"({series} and (timestamp({series}) >= ignoring({ignored}) group_left() {_scraped_at(scope)}))"


def _scraped_at(scope: str) -> str:
    return f"timestamp({select('sla_planner_fallback_active', scope)})"


def mean_arrivals(scope: str, span_s: float) -> str:
    samples = select("sla_planner_arrival_requests_per_second", scope) + _range(span_s)
    return f"sum(sum_over_time({samples})) / sum(count_over_time({samples}))"


def sample_spacing(presence: str, scope: str) -> str:
    """Seconds between samples, by family: the time that the newest few cover, over their number.

    A missed scrape only ever lengthens it, so the shortest is taken.
    """
    metric = select(presence, scope)
    spacings = (
        tag(
            f"(timestamp({metric}) - timestamp({metric} offset {span_s}s))"
            f" / count_over_time({metric}{_open_range(span_s)}) > 0",
            METRIC_LABEL,
            str(span_s),
        )
        for span_s in _SPACING_SPANS_S
    )
    return f"min by (namespace,{TARGET_LABEL}) ({_copy(' or '.join(spacings), TARGET_LABEL, 'pod', FAMILY_PATTERN)})"


def measure_queries(shape: QueryShape, measure: Measure) -> list[str]:
    """The parts of one measure, by namespace, target or family, model and the labels that selectors use.

    A histogram's buckets come first. They are most of the data, so they pass through as few operators as can be.
    """
    if measure is Measure.WINDOW_FILLED:
        return [_summed(shape, measure, " or ".join(_filled(shape, name) for name in shape.presence))]
    readers = [_READERS.get(measure, _gauge if measure in GAUGES else _rate)]
    if measure in HISTOGRAMS:
        readers = [_sum_and_count, _native] if shape.native else [_sum_and_count]
        if shape.has_buckets(measure) or measure is Measure.OUTPUT_TOKENS:
            readers.insert(0, _bucket_rates if shape.has_buckets(measure) else _few_buckets)
    parts = ((_under_any_name(shape, measure, read), read is _native) for read in readers)
    return [_summed(shape, measure, part, native) for part, native in parts if part]


def _summed(shape: QueryShape, measure: Measure, expression: str, native: bool = False) -> str:
    engine = shape.engine
    kept = ["namespace", *shape.selector_labels, *(MODEL_LABELS if engine.frontend else ())]
    kept += [engine.priorities.label] if engine.priorities else []
    kept += [NATIVE_LABEL if native else "le"] if measure in HISTOGRAMS else []
    if measure in engine.measures and (groups := engine.measures[measure].from_labels):
        kept += [*(label for group in groups for label in group), _PORT_LABEL]
    combine = {Measure.KV_USAGE: "avg", Measure.KV_BLOCK_TOKENS: "max"}.get(measure, "sum")
    once = "avg" if native else "max"  # PromQL has no maximum of histograms
    if shape.window.last_two and measure not in GAUGES:
        expression = f"({expression}) and {_SAME_TARGET} ({_still_scraped(shape)})"
    if shape.repeat_labels:
        expression = f"{once} without ({','.join(shape.repeat_labels)}) ({expression})"
    families = shape.sums_families(measure)
    target = _SCRAPED_LABEL if families else TARGET_LABEL
    if shape.scrape_labels or not families:
        expression = _copy(expression, target, "instance") if shape.podless else expression
        expression = _copy(expression, target, "pod")
    if shape.scrape_labels:  # add up each scrape of a server, and take the largest
        expression = _copy(expression, _PORT_LABEL, "instance", ".*:([0-9]+)") if shape.by_port else expression
        server = [*kept, target, "pod", _PORT_LABEL, *engine.rank_labels]
        expression = f"{once} {_by(server)} ({combine} {_by([*server, *shape.scrape_labels])} ({expression}))"
    if families:
        expression = _copy(expression, TARGET_LABEL, "pod", FAMILY_PATTERN)
    return f"{combine} {_by([TARGET_LABEL, *kept])} ({expression})"


def _still_scraped(shape: QueryShape) -> str:
    """The targets with a fresh sample or a failed scrape. Without this, a removed pod would keep its last rate."""
    fresh = (
        f"last_over_time({select(name, shape.scope)}{_range(shape.window.oldest_fresh_s)})" for name in shape.presence
    )
    return " or ".join((*fresh, _failing(shape)))


def _failing(shape: QueryShape) -> str:
    return f"{select('up', shape.scope)} == 0"


def _under_any_name(shape: QueryShape, measure: Measure, read: _Reader) -> str:
    """The measure for each series, under the first of its names that each pod exposes."""
    spec = shape.engine.measures[measure]
    same_pod = ["namespace", "pod", "instance", *MODEL_LABELS, *shape.selector_labels]
    first = f" or on({','.join(dict.fromkeys(same_pod))}) "
    spellings = ([prefix + name for prefix in shape.prefixes] if spec.prefixed else [name] for name in spec.metrics)
    suffixes = ("",) if read is _native else ("", "_count", "_bucket")
    existing = ([name for name in names if shape.may_exist(name, suffixes)] for names in spellings)
    values = [first.join(read(shape, name) for name in names) for names in existing if names]
    if spec.add and len(values) > 1:
        return " or ".join(tag(value, METRIC_LABEL, str(n)) for n, value in enumerate(values))
    return first.join(values)


def _gauge(shape: QueryShape, metric: str) -> str:
    """A failed scrape ends a series, so its last value is looked up. In a store without staleness markers, such as
    Google's, nothing ends a series, so it must also have a fresh sample."""
    gauge, window = select(metric, shape.scope), shape.window
    fresh = f"{gauge} and count_over_time({gauge}{_range(window.oldest_fresh_s + 1)})"
    if not window.last_two:
        return f"({fresh})"
    return f"({fresh} or last_over_time({gauge}{_range(window.reach_s)}) and {_SAME_TARGET} {_failing(shape)})"


def _rate(shape: QueryShape, metric: str, suffix: str = "") -> str:
    counter, window = select(metric, shape.scope, suffix), shape.window
    return f"irate({counter}{_range(window.reach_s)})" if window.last_two else f"rate({counter}{_whole(window)})"


def _bucket_rates(shape: QueryShape, metric: str) -> str:
    """A histogram that counts tokens cannot show which requests miss, so only its mean is read."""
    return _few_buckets(shape, metric) if _counts_tokens(shape, metric) else _rate(shape, metric, "_bucket")


def _few_buckets(shape: QueryShape, metric: str) -> str:
    """Only the `+Inf` bucket and that of one-token answers, unless there is no `_sum` to take the mean from."""
    edges = 'le="+Inf"' if _counts_tokens(shape, metric) else 'le=~"[+]Inf|1|1[.]0"'
    few = _rate(replace(shape, scope=all_of(edges, shape.scope)), metric, "_bucket")
    return f"({few} or {_rate(shape, metric, '_bucket')} unless ignoring(le) {_rate(shape, metric, '_sum')})"


def _counts_tokens(shape: QueryShape, metric: str) -> bool:
    per_token = (name for spec in shape.engine.measures.values() for name in spec.per_token)
    return any(metric == prefix + name for name in per_token for prefix in ("", *shape.prefixes))


def _counted(shape: QueryShape, metric: str) -> str:
    return TOKEN_COUNT if _counts_tokens(shape, metric) else REQUEST_COUNT


def _sum_and_count(shape: QueryShape, metric: str) -> str:
    count = tag(_rate(shape, metric, "_count"), "le", _counted(shape, metric))
    return f"({tag(_rate(shape, metric, '_sum'), 'le', SUM)} or {count})"


def _native(shape: QueryShape, metric: str) -> str:
    return tag(_rate(shape, metric), NATIVE_LABEL, _counted(shape, metric))


def _growth(shape: QueryShape, metric: str) -> str:
    """A gauge's change a second. A range of two scrapes holds the last two samples, unless one is late or lost."""
    gauge, window = select(metric, shape.scope), shape.window
    if not window.last_two:
        return f"delta({gauge}{_whole(window)}) / {window.range_s:g}"
    return f"(deriv({gauge}{_open_range(2 * window.scrape_s)}) or deriv({gauge}{_range(window.reach_s)}))"


def _first_increase(shape: QueryShape, metric: str) -> str:
    """The rate of a counter that has just appeared. Its value may be a relabelled total, or 0 in a store that counts
    from the first sample as Google's does, so it is taken as one request."""
    counter, window = select(metric, shape.scope), shape.window
    before = f"last_over_time({counter}[{_NEW_COUNTER_AFTER}] offset {window.range_s:.0f}s)"
    return f"(({counter} unless {before}) >= bool 0) / {window.range_s:g}"


_READERS: dict[Measure, _Reader] = dict.fromkeys(GROWTHS, _growth) | {Measure.FIRST_REQUESTS: _first_increase}


def _filled(shape: QueryShape, metric: str) -> str:
    """The series that have enough samples in the window for a rate to be right."""
    window, series = shape.window, select(metric, shape.scope)
    if window.last_two:
        return f"count_over_time({series}{_range(window.reach_s)}) >= 2"
    enough = _FILLED_SHARE * window.range_s / window.scrape_s
    start = f"{_range(3 * window.scrape_s)} offset {window.lag_s + window.length_s:.0f}s"
    return f"(count_over_time({series}{_whole(window)}) >= {enough:g} and count_over_time({series}{start}))"


def _whole(window: RateWindow) -> str:
    return _range(window.range_s) + (f" offset {window.lag_s:.0f}s" if window.lag_s else "")


def _range(seconds: float) -> str:
    return f"[{seconds:.0f}s]"


def _open_range(seconds: float) -> str:
    """A millisecond short, since Prometheus 2 includes the start of a range and Prometheus 3 does not."""
    return f"[{seconds * 1000 - 1:.0f}ms]"


def select(metric: str, scope: str, suffix: str = "") -> str:
    name, _, matchers = metric.removesuffix("}").partition("{")
    matchers = all_of(matchers, scope)
    return f"{name}{suffix}{{{matchers}}}" if matchers else name + suffix


def _one_of(label: str, values: Iterable[str], then: str = "") -> str:
    """One value is matched with `=`, since OpenShift's tenancy port allows nothing else for the namespace."""
    values = sorted(set(values))
    if len(values) == 1 and not then:
        return f"{label}={literal(values[0])}"
    pattern = "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in values)
    return f"{label}=~{literal(f'({pattern}){then}' if then else pattern)}"


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def tag(expression: str, label: str, value: str) -> str:
    return f'label_replace({expression},"{label}","{value}","","")'


def _copy(expression: str, label: str, from_label: str, pattern: str = "(.+)") -> str:
    return f'label_replace({expression},"{label}","$1","{from_label}","{pattern}")'


def _by(labels: Iterable[str]) -> str:
    return f"by ({','.join(dict.fromkeys(labels))})"
