"""Checks on what Prometheus shows: the series, the signals, and whether the objective can be measured and met."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from sla_planner.checks import Check, Status
from sla_planner.planning import ComponentDecision, Decision, Histogram, Missing, Reason, Snapshot, miss_share
from sla_planner.policy import Policy, Role, Signal, format_duration
from sla_planner.telemetry.inspection import Inspection, SignalReport, SourceReport
from sla_planner.words import duration, number

_SLOW_SCRAPE_S = 60.0  # the longest scrape interval that the planner is designed for
_OPTIONAL = (Signal.CACHED_SHARE, Signal.GATEWAY_QUEUE, Signal.KV_USAGE)
_LATENCIES = (Signal.TTFT, Signal.ITL, Signal.E2E)
_TRANSIENT = (Reason.LEARNING, Reason.RECOVERING, Reason.MODEL_INACCURATE)
_UNITS = {
    Signal.ARRIVALS: " requests/s",
    Signal.COMPLETIONS: " requests/s",
    Signal.INPUT_TOKENS: " tokens",
    Signal.OUTPUT_TOKENS: " tokens",
}
_DISTANT_EDGES = 1.5  # the ratio of a bucket's edges, above which an estimate within it is too rough
_NEARLY_ALL = 0.9  # when this share misses, typical requests are too slow, and not only the tail
_SMALL_BATCH = 2.0  # requests on each replica; batches this small add little to ITL


def check_metrics(policy: Policy, inspection: Inspection) -> Iterator[Check]:
    sources = [check for name, source in inspection.sources.items() for check in _source(name, source, inspection)]
    yield from sources
    if (interval_s := inspection.scrape_interval_s) is not None:
        detail = f"every {duration(interval_s)}, read over windows of {duration(inspection.readings.window_s)}"
        if interval_s > _SLOW_SCRAPE_S * 1.05:
            yield Check("scrape interval", Status.WARN, detail, "Scrape every 60 s or less, to react in time.")
        else:
            yield Check("scrape interval", Status.OK, detail)
    limits = policy.spec.objective.limits_s
    unneeded = [] if Signal.E2E in limits else [signal for signal in _LATENCIES if signal not in limits]
    yield from (_signal(report, report.signal in (*_OPTIONAL, *unneeded)) for report in inspection.signals)
    if all(check.status is not Status.FAIL for check in sources):  # otherwise these only repeat that failure
        yield from _data_problems(policy, inspection)


def _data_problems(policy: Policy, inspection: Inspection) -> Iterator[Check]:
    for doubt in inspection.readings.doubts:
        yield Check.of("data", doubt, Status.WARN if doubt.reason in _TRANSIENT else Status.FAIL)
    for note in inspection.readings.notes:
        yield Check.of("data", note, Status.FAIL if note.reason is Reason.SIGNAL_MISSING else Status.WARN)
    if policy.spec.scale_to_zero and not inspection.readings.traffic.counted_at_frontend:
        fix = "Set frontend.selector, or give queries.arrivals from a gateway, or remove scaleToZero."
        yield Check("scale to zero", Status.FAIL, "no frontend counts arrivals, so nothing could wake the model", fix)


def check_trust(decision: Decision) -> Check:
    """Whether the planner would raise its fallback flag, which it also does when signals contradict each other."""
    if decision.fallback is None:
        return Check("fallback", Status.OK, "the planner would trust this data")
    if decision.fallback.reason in _TRANSIENT:
        return Check("fallback", Status.OK, "the data is sound; the planner scales on queues until it has a model")
    return Check.of("fallback", decision.fallback)


def _source(component: str, source: SourceReport, inspection: Inspection) -> Iterator[Check]:
    name = f"{component} engine"
    if not source.engines:
        running = next((each.running for key, each in inspection.readings.engines.items() if key == component), None)
        yield Check.of(name, running) if isinstance(running, Missing) else Check(name, Status.SKIP, "none is read")
        return
    serving = f" serving {', '.join(source.models)}" if source.models else ""
    targets = f"{len(source.targets)} scrape target{'s' * (len(source.targets) != 1)}"
    yield Check(name, Status.OK, f"{' and '.join(source.engines)}{serving}, on {targets}")
    if source.duplicated_by:
        yield Check(
            f"{component} duplicates",
            Status.WARN,
            f"pods are scraped more than once, with different {' and '.join(source.duplicated_by)}; each counts once",
            "No action is needed for a pair of Prometheus replicas; otherwise remove the extra scrape job.",
        )


def _signal(report: SignalReport, optional: bool) -> Check:
    name, value = f"{report.component} {report.signal}", report.value
    if not isinstance(value, Missing):
        latency = report.signal in _LATENCIES
        shown = f"mean {duration(value)}" if latency else f"{number(value)}{_UNITS.get(report.signal, '')}"
        check = Check(name, Status.OK, shown, value=value)
    elif value.reason is Reason.IDLE:
        check = Check(name, Status.OK, "no requests in the window")
    elif value.reason is Reason.SIGNAL_MISSING and optional:
        check = Check(name, Status.SKIP, "not exposed, and not required")
    else:
        # A signal that is not exposed is only a warning here. `check_trust` fails if the planner needs it.
        check = Check.of(name, value, Status.WARN if value.reason is Reason.SIGNAL_MISSING else Status.FAIL)
    return replace(check, query=report.query or None, series=report.series, age_s=report.age_s)


def check_objective(policy: Policy, snapshot: Snapshot, decision: Decision) -> Iterator[Check]:
    objective, traffic = policy.spec.objective, snapshot.readings.traffic
    unreachable = [note for note in decision.notes if note.reason is Reason.OBJECTIVE_UNREACHABLE]
    yield from (Check.of("objective", note) for note in unreachable)
    for latency, limit_s in objective.limits_s.items():
        name, histogram = latency.upper(), getattr(traffic, f"{latency}_s")
        if isinstance(histogram, Missing):
            yield Check(f"{name} objective", Status.SKIP, f"{duration(limit_s)}, with no latency to compare it to")
            continue
        unloaded = _nothing_waits(snapshot) and (name == "TTFT" or _batches_are_small(snapshot))
        yield _reachable(f"{name} objective", limit_s, histogram, unloaded)
        yield _buckets(f"{name} buckets", limit_s, histogram)


def _reachable(name: str, limit_s: float, histogram: Histogram, unloaded: bool) -> Check:
    missing = miss_share(histogram, limit_s).estimate
    detail = (
        f"{duration(limit_s)}; requests average {duration(histogram.mean)} now, and about {1 - missing:.0%} meet it"
    )
    if histogram.mean <= limit_s:
        return Check(name, Status.OK, detail)
    reason = Reason.OBJECTIVE_UNREACHABLE
    if unloaded and missing >= _NEARLY_ALL:
        return Check(name, Status.FAIL, f"{detail}; that is below the unloaded latency", reason.advice, reason)
    fix = "Add replicas and look again. If it stays so, it is below the unloaded latency, and must be relaxed."
    return Check(name, Status.WARN, detail, fix)


def _buckets(name: str, limit_s: float, histogram: Histogram) -> Check:
    if not histogram.edges or histogram.per_token:
        source = "its histogram counts tokens, not requests" if histogram.per_token else "there is no histogram"
        return Check(name, Status.SKIP, f"{source}, so misses are estimated from the mean")
    if any(math.isclose(edge, limit_s) for edge in histogram.edges):
        return Check(name, Status.OK, f"{duration(limit_s)} is a bucket edge, so misses are counted exactly")
    edges = (0.0, *(edge for edge in histogram.edges if edge > 0), math.inf)
    above = bisect_left(edges, limit_s)
    lower, upper = edges[above - 1], edges[above]
    between = f"the bucket edges {duration(lower)} and {duration(upper)}"
    if upper <= lower * _DISTANT_EDGES:
        return Check(name, Status.OK, f"{duration(limit_s)} lies between {between}")
    nearest = " or ".join(format_duration(edge) for edge in (lower, upper) if 0 < edge < math.inf)
    fix = f"To count them exactly, use {nearest}, or add a bucket edge at the objective."
    return Check(name, Status.WARN, f"{duration(limit_s)} lies between {between}, so misses are estimated", fix)


def _nothing_waits(snapshot: Snapshot) -> bool:
    queues = [each.waiting for each in snapshot.readings.engines.values()]
    at_gateway = snapshot.readings.traffic.gateway_queue
    queues += [] if isinstance(at_gateway, Missing) else [at_gateway]
    return all(not isinstance(queue, Missing) and queue < 1 for queue in queues)


def _batches_are_small(snapshot: Snapshot) -> bool:
    for key, workload in snapshot.workloads.items():
        running = snapshot.readings.engines[key].running
        if key.role is not Role.PREFILL and (
            isinstance(workload, Missing) or isinstance(running, Missing) or running > _SMALL_BATCH * workload.ready
        ):
            return False
    return True


def check_variants(policy: Policy, decision: Decision) -> Iterator[Check]:
    unpriced = [key for key, workload in policy.workloads.items() if workload.cost_per_hour is None]
    variants = {key: part for key, part in decision.components.items() if key.variant}
    if unpriced and (variants or len(unpriced) < len(policy.workloads)):
        price = "the mean of the other GPUs" if len(unpriced) < len(policy.workloads) else "1"
        detail = f"{' and '.join(unpriced)}: with no costPerHour, a GPU of any type costs {price}"
        yield Check("prices", Status.WARN, detail, "Give every workload a costPerHour, in one currency.")
    yield from (_speed(f"{key} capacity", part) for key, part in variants.items())
    for name, reason in (("variant speed", Reason.VARIANT_TOO_SLOW), ("routing", Reason.ROUTING_WASTES_MIX)):
        yield from (Check.of(name, note, Status.WARN) for note in decision.notes if note.reason is reason)


def _speed(name: str, part: ComponentDecision) -> Check:
    if part.capacity_per_s is None:
        return Check(name, Status.SKIP, "not learned yet")
    share = "" if part.load_share is None else f"; it gets {part.load_share:.0%} of requests, with {part.ready} ready"
    return Check(name, Status.OK, f"one replica takes {number(part.capacity_per_s)} requests/s{share}")
