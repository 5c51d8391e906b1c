"""The text of every query that the planner makes up. Names from outside reach it only through `_one_of`."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from sla_planner.policy import Role
from sla_planner.telemetry._engines import MODEL_LABELS, REQUEST_LABELS, SHARD_LABELS, Engine, Measure
from sla_planner.telemetry._series import FAMILY_PATTERN, Series
from sla_planner.telemetry._timing import Timing

# Labels that the queries add to their results.
METRIC_LABEL = "sla_metric"
TARGET_LABEL = "sla_target"
_SCRAPED_LABEL = "sla_scraped"
# A histogram's sum and count travel with its buckets, under these values of `le`.
SUM, REQUEST_COUNT, TOKEN_COUNT = "sum", "requests", "tokens"

_HISTOGRAMS = {
    Measure.TTFT,
    Measure.ITL,
    Measure.ROUTER_ITL,
    Measure.INPUT_TOKENS,
    Measure.OUTPUT_TOKENS,
    Measure.DURATION,
}
_MEANS = {Measure.PREFILL_TIME, Measure.QUEUE_TIME, Measure.CACHED_TOKENS}
_ADDED_UP = {Measure.WAITING, Measure.BACKLOG_GROWTH}
_GAUGES = {
    Measure.RUNNING,
    Measure.WAITING,
    Measure.HELD,
    Measure.KV_USAGE,
    Measure.GATEWAY_QUEUE,
    Measure.BEFORE_FIRST_TOKEN,
    Measure.BATCH_LIMIT,
    Measure.KV_TOKENS,
    Measure.KV_BLOCKS,
    Measure.KV_BLOCK_TOKENS,
}
# Between them these catch two samples of a young series at any scrape interval from 1 s to 5 min.
_SPACING_SPANS_S = (3, 15, 60, 300)
_FILLED_SHARE = 0.6  # of a window's scrapes; at the shortest window, that lets one in three be missed
_NEWBORN_AFTER = "10m"  # a counter that returns within this time was only missing a few scrapes


@dataclass(frozen=True)
class Shape:
    """How one engine's series are summed for a set of components."""

    engine: Engine
    timing: Timing
    scope: str  # label matchers
    prefixes: tuple[str, ...]
    presence: tuple[str, ...]
    selector_labels: tuple[str, ...]
    rank_labels: tuple[str, ...]  # those in which one engine's ranks differ; empty when it has one
    copy_labels: tuple[str, ...]  # those in which one pod's scrapes differ; empty when it has one
    by_family: bool  # whether pods may be summed by family, which keeps the replies small
    podless: bool  # whether some series have no pod label
    existing: frozenset[str] | None = None  # the only metric names worth asking for, where they are known
    means_only: frozenset[Measure] = frozenset()  # histograms whose spread is not wanted

    def sums_families(self, measure: Measure) -> bool:
        # Gauges are wanted for each pod, and SGLang's arrival counter lacks the labels that selectors use.
        return self.by_family and measure not in _GAUGES and measure is not Measure.ARRIVALS


def scope_of(series: Collection[Series], longest_chars: int) -> str:
    """Matchers that leave out most other series. One that would be too long is widened or dropped, which costs time."""
    matchers = [in_namespaces(one.namespace for one in series)]
    if all(one.pod for one in series):
        families = {one.family[1] for one in series}
        by_role = (f'pod=~".*{role}.*"' for role in Role if all(role in family for family in families))
        by_name = _one_of("pod", families, then=".*")
        matchers.append(by_name if len(by_name) <= longest_chars else next(by_role, by_name))
    return ",".join(matcher for matcher in matchers if len(matcher) <= longest_chars)


def in_namespaces(namespaces: Iterable[str]) -> str:
    return _one_of("namespace", namespaces)


def census(engine: Engine, scope: str = "") -> str:
    """The age of one presence series for each pod, scrape and prefix, with all its labels."""
    first = f" or ignoring({METRIC_LABEL},{','.join(REQUEST_LABELS)}) "
    spellings = []
    for p, prefix in enumerate(engine.prefixes):
        numbered = enumerate(engine.presence, start=p * len(engine.presence))
        times = (_tag(f"timestamp({_select(prefix + name, scope)})", METRIC_LABEL, str(n)) for n, name in numbered)
        spellings.append(f"({first.join(times)})")
    return f"time() - ({' or '.join(spellings)})"


def scrapes(scope: str) -> str:
    return _select("up", scope)


def sample_spacing(presence: str, scope: str) -> str:
    """Seconds between samples, by family: the time that the newest few cover, over their number.

    A missed scrape only ever lengthens it, so the shortest is taken.
    """
    metric = _select(presence, scope)
    spacings = (
        # A millisecond short, since Prometheus 2 includes the start of a range and Prometheus 3 does not.
        _tag(
            f"(timestamp({metric}) - timestamp({metric} offset {span_s}s))"
            f" / count_over_time({metric}[{span_s * 1000 - 1}ms]) > 0",
            METRIC_LABEL,
            str(span_s),
        )
        for span_s in _SPACING_SPANS_S
    )
    return f"min by (namespace,{TARGET_LABEL}) ({_copy(' or '.join(spacings), TARGET_LABEL, 'pod', FAMILY_PATTERN)})"


def measure_query(shape: Shape, measure: Measure) -> str:
    """One measure, by namespace, target or family, model and the labels that selectors use; empty if none exists."""
    if measure is Measure.WINDOW_FILLED:
        parts = [" or ".join(_filled(shape, name) for name in shape.presence)]
    elif measure in _HISTOGRAMS | _MEANS:
        # Buckets are most of the data, so they pass through as few operators as can be.
        buckets = _buckets_for_a_mean if measure in shape.means_only else _bucket_rates
        readers = (buckets, _sum_and_count) if measure in _HISTOGRAMS else (_sum_and_count,)
        parts = [_under_any_name(shape, measure, read) for read in readers]
    else:
        read = _READERS.get(measure, _gauge if measure in _GAUGES else _rate)
        parts = [_under_any_name(shape, measure, read)]
    return " or ".join(_summed(shape, measure, part) for part in parts if part)


def _summed(shape: Shape, measure: Measure, expression: str) -> str:
    kept = ["namespace", *shape.selector_labels, *(MODEL_LABELS if shape.engine.frontend else ())]
    kept += ["le"] if measure in _HISTOGRAMS | _MEANS else []
    kept += shape.engine.capacity_labels if measure is Measure.KV_TOKENS else ()
    combine = "avg" if measure is Measure.KV_USAGE else "sum"
    if shape.rank_labels:
        expression = f"max without ({','.join(shape.rank_labels)}) ({expression})"
    families = shape.sums_families(measure)
    target = _SCRAPED_LABEL if families else TARGET_LABEL
    if shape.copy_labels or not families:
        expression = _copy(expression, target, "instance") if shape.podless else expression
        expression = _copy(expression, target, "pod")
    if shape.copy_labels:  # add up each scrape of a pod, and take the largest
        shard = [*kept, target, "pod", *SHARD_LABELS]
        expression = f"max {_by(shard)} ({combine} {_by([*shard, *shape.copy_labels])} ({expression}))"
    if families:
        expression = _copy(expression, TARGET_LABEL, "pod", FAMILY_PATTERN)
    return f"{combine} {_by([TARGET_LABEL, *kept])} ({expression})"


def _under_any_name(shape: Shape, measure: Measure, read: Callable[[Shape, str], str]) -> str:
    """The measure for each series, under the first of its names that each pod exposes."""
    same_pod = ["namespace", "pod", "instance", *MODEL_LABELS, *shape.selector_labels]
    first = f" or on({','.join(dict.fromkeys(same_pod))}) "
    spellings = ([prefix + name for prefix in shape.prefixes] for name in shape.engine.metrics[measure])
    values = [first.join(read(shape, name) for name in names if _exists(shape, name)) for names in spellings]
    values = list(filter(None, values))
    if measure in _ADDED_UP and len(values) > 1:
        return " or ".join(_tag(value, METRIC_LABEL, str(n)) for n, value in enumerate(values))
    return first.join(values)


def _exists(shape: Shape, metric: str) -> bool:
    name = metric.partition("{")[0]
    return shape.existing is None or not shape.existing.isdisjoint((name, f"{name}_count", f"{name}_bucket"))


def _gauge(shape: Shape, metric: str) -> str:
    return _select(metric, shape.scope)


def _rate(shape: Shape, metric: str, suffix: str = "") -> str:
    return f"rate({_select(metric, shape.scope, suffix)}{_window(shape.timing)})"


def _bucket_rates(shape: Shape, metric: str) -> str:
    """Buckets of tokens say nothing about requests."""
    return _buckets_for_a_mean(shape, metric) if _counts_tokens(shape, metric) else _rate(shape, metric, "_bucket")


def _buckets_for_a_mean(shape: Shape, metric: str) -> str:
    """The last one, which is the count; and the others only where the sum was dropped on its way into Prometheus."""
    last = _rate(replace(shape, scope=",".join(filter(None, ('le="+Inf"', shape.scope)))), metric, "_bucket")
    return f"({last} or {_rate(shape, metric, '_bucket')} unless ignoring(le) {_rate(shape, metric, '_sum')})"


def _counts_tokens(shape: Shape, metric: str) -> bool:
    return any(metric == prefix + name for prefix in shape.prefixes for name in shape.engine.per_token)


def _sum_and_count(shape: Shape, metric: str) -> str:
    count = _tag(_rate(shape, metric, "_count"), "le", TOKEN_COUNT if _counts_tokens(shape, metric) else REQUEST_COUNT)
    return f"({_tag(_rate(shape, metric, '_sum'), 'le', SUM)} or {count})"


def _growth(shape: Shape, metric: str) -> str:
    return f"delta({_gauge(shape, metric)}{_window(shape.timing)}) / {shape.timing.window_s:g}"


def _newborn(shape: Shape, metric: str) -> str:
    """One request at most, since a counter that has only been relabelled looks just as new."""
    counter, window_s = _gauge(shape, metric), shape.timing.window_s
    before = f"last_over_time({counter}[{_NEWBORN_AFTER}] offset {_duration(window_s)})"
    return f"clamp_max({counter} unless {before}, 1) / {window_s:g}"


_READERS = {Measure.BACKLOG_GROWTH: _growth, Measure.FIRST_REQUESTS: _newborn}


def _filled(shape: Shape, metric: str) -> str:
    timing, series = shape.timing, _gauge(shape, metric)
    enough = _FILLED_SHARE * timing.window_s / timing.scrape_s
    start = f"[{_duration(3 * timing.scrape_s)}] offset {_duration(timing.lag_s + timing.window_s - timing.scrape_s)}"
    return f"(count_over_time({series}{_window(timing)}) >= {enough:g} and count_over_time({series}{start}))"


def _window(timing: Timing) -> str:
    return f"[{_duration(timing.window_s)}]" + (f" offset {_duration(timing.lag_s)}" if timing.lag_s else "")


def _select(metric: str, scope: str, suffix: str = "") -> str:
    name, _, matchers = metric.removesuffix("}").partition("{")
    matchers = ",".join(filter(None, (matchers, scope)))
    return f"{name}{suffix}{{{matchers}}}" if matchers else name + suffix


def _one_of(label: str, values: Iterable[str], then: str = "") -> str:
    pattern = "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(set(values)))
    return f"{label}=~{json.dumps(f'({pattern}){then}' if then else pattern, ensure_ascii=False)}"


def _tag(expression: str, label: str, value: str) -> str:
    return f'label_replace({expression},"{label}","{value}","","")'


def _copy(expression: str, label: str, from_label: str, pattern: str = "(.+)") -> str:
    return f'label_replace({expression},"{label}","$1","{from_label}","{pattern}")'


def _by(labels: Iterable[str]) -> str:
    return f"by ({','.join(dict.fromkeys(labels))})"


def _duration(seconds: float) -> str:
    return f"{seconds:.0f}s"
