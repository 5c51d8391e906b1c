"""One decision as a page of text, in the order in which it was made: readings, forecast, model, sizing, guards."""

import math
from collections.abc import Iterator
from typing import TypeAlias

from sla_planner.planning import (
    Adjustment,
    Cause,
    ComponentDecision,
    Decision,
    EngineReadings,
    Histogram,
    LatencyEstimate,
    Missing,
    Reading,
    Reason,
    RuleSettings,
    Traffic,
    Workload,
    miss_share,
)
from sla_planner.policy import Objective, WorkloadId
from sla_planner.records.files import Record
from sla_planner.words import duration, format_time, number, percent, printable

_Row: TypeAlias = tuple[str, str]

_LABEL_WIDTH = 17


def explain(record: Record) -> str:
    sections = {
        f"{record.policy.key} at {format_time(record.decision.time_s)}": _summary(record),
        f"Readings over {record.snapshot.readings.window_s:g} s": _traffic(record),
        **{_heading(role, part): _component(record, role) for role, part in record.decision.components.items()},
    }
    return "\n\n".join(
        "\n".join([heading, *(f"  {label:<{_LABEL_WIDTH}}{printable(text)}" for label, text in rows)])
        for heading, rows in sections.items()
    )


def _summary(record: Record) -> Iterator[_Row]:
    decision, objective = record.decision, record.policy.spec.objective
    yield "Decision", ", ".join(_heading(role, part) for role, part in decision.components.items())
    if record.outcome:
        yield "Outcome", record.outcome
    limits = " and ".join(f"{name.upper()} {duration(limit_s)}" for name, limit_s in objective.limits_s.items())
    yield "Objective", f"{objective.attainment * 100:g}% of requests within {limits}"
    yield from _attainment(decision, objective)
    priced = any(settings.cost_per_hour is not None for settings in record.policy.workloads.values())
    if priced and decision.cost_per_hour is not None:
        per_token = decision.cost_per_million_tokens
        tokens = "" if per_token is None else f", {number(per_token)} for a million tokens"
        yield "Cost", f"{number(decision.cost_per_hour)} an hour{tokens}"
    if decision.miss_price is not None:
        yield "Price of a miss", f"{number(decision.miss_price)} GPU-seconds"
    yield "Model", "trusted" if decision.model_trusted else "not trusted"
    yield from _advised("Fallback", decision.fallback) if decision.fallback else [("Fallback", "off")]
    for note in decision.notes:
        yield from _advised("Note", note)


def _attainment(decision: Decision, objective: Objective) -> Iterator[_Row]:
    if decision.attainment is not None:
        budget = decision.error_budget_left
        left = "" if budget is None else f"; error budget {f'{budget:.0%} left' if budget > 0 else 'spent'}"
        yield "Attainment", f"{decision.attainment:.1%} over the last {duration(objective.window_s)}{left}"
    if decision.attainment_bounds and decision.attainment_coverage is not None:
        (low, high), coverage = decision.attainment_bounds, decision.attainment_coverage
        yield "", f"The counters allow {low:.1%} to {high:.1%}. Latency was measured on {coverage:.0%} of requests."


def _traffic(record: Record) -> Iterator[_Row]:
    readings, traffic = record.snapshot.readings, record.snapshot.readings.traffic
    yield "Arrivals", _reading(traffic.arrivals_per_s, "{} requests/s")
    yield "Completions", _reading(traffic.completions_per_s, "{} requests/s")
    unserved = {"Refused": traffic.refused_per_s, "Failed": traffic.failed_per_s, "Aborted": traffic.aborted_per_s}
    for label, rate in unserved.items():
        if rate and not isinstance(rate, Missing):
            yield label, _reading(rate, "{} requests/s")
    yield "Input", _reading(traffic.input_tokens, "{} tokens a request")
    if not isinstance(traffic.cached_share, Missing):
        yield "Cached", f"{traffic.cached_share:.0%} of input tokens"
    yield "Output", _reading(traffic.output_tokens, "{} tokens a request")
    yield from _latencies(traffic, record.policy.spec.objective)
    if not isinstance(traffic.gateway_queue, Missing):
        yield "Gateway queue", _reading(traffic.gateway_queue, "{} requests")
    for doubt in readings.doubts:
        yield "Doubt", _cause(doubt)
    if record.snapshot.gpu_allowance is not None:
        yield "GPU allowance", f"{record.snapshot.gpu_allowance} from the pool {record.policy.spec.gpu_budget.pool}"


def _latencies(traffic: Traffic, objective: Objective) -> Iterator[_Row]:
    yield "TTFT", _latency(traffic.ttft_s, objective.ttft_s)
    yield "ITL", _latency(traffic.itl_s, objective.itl_s)
    if "e2e" in objective.limits_s:
        yield "E2E", _latency(traffic.e2e_s, objective.e2e_s)


def _heading(role: WorkloadId, part: ComponentDecision) -> str:
    if part.target is None:
        return f"{role} is undecided"
    if part.target == part.current:
        return f"{role} stays at {part.target}"
    return f"{role} {part.current} -> {part.target}"


def _component(record: Record, role: WorkloadId) -> Iterator[_Row]:
    part, engines = record.decision.components[role], record.snapshot.readings.engines[role]
    yield "Replicas", _workload(record.snapshot.workloads[role])
    yield "Engines", _engines(engines)
    if part.stuck_pods:
        yield "No progress", f"{', '.join(part.stuck_pods)}; a shrink removes these first"
    if role.variant:
        yield "Variant", _variant(part)
    if engines.traffic:
        yield from _latencies(engines.traffic, record.policy.spec.objective)
    if part.demand_tokens_per_s is not None:
        yield "Demand", f"{number(part.demand_tokens_per_s)} tokens/s"
    if part.forecast_tokens_per_s is not None:
        ahead = "" if part.startup_s is None else f", one start-up ({duration(part.startup_s)}) ahead"
        yield "Forecast", f"{number(part.forecast_tokens_per_s)} tokens/s{ahead}"
    for name, estimate in part.latencies.items():
        yield f"{name.upper()} model", _estimate(estimate)
    if part.rule:
        yield from _rule(part.rule, None if role.variant else part.gpus_per_replica)
    yield "Expected misses", _misses(part)
    for index, adjustment in enumerate(part.adjustments):
        yield "Guard" if index else "Proposal", _adjustment(adjustment)
    if part.limited_by:
        yield "", part.limited_by.advice


def _rule(rule: RuleSettings, gpus: int | None) -> Iterator[_Row]:
    spare = f", and {rule.spare:.1f} spare replicas" if rule.spare else ""
    keeps = f"keeps {rule.headroom:.2f} times the load of the last {duration(rule.memory_s)}{spare}"
    yield "Rule", f"{keeps}; holds a peak for {duration(rule.hold_s)}"
    if rule.period_s:
        yield "", f"It expects the rises that have come every {duration(rule.period_s)}."
    hours = (
        f"{number(rule.replayed_replicas * (gpus or 1) * rule.replayed_s / 3600)} {'GPU' if gpus else 'replica'}-hours"
    )
    chosen = "that" if rule.margin == 1 else f"{rule.headroom / rule.margin:.2f} times"
    met = percent(rule.replayed_attainment)
    yield "", f"Over the last {duration(rule.replayed_s)}, {chosen} would have met {met} on {hours}."
    if rule.margin != 1:
        more, pace = ("more", "ahead of") if rule.margin > 1 else ("less", "behind")
        yield "", f"It keeps {abs(rule.margin - 1):.0%} {more}, as misses are {pace} that plan."


def _variant(part: ComponentDecision) -> str:
    share = "an unknown share" if part.load_share is None else f"{part.load_share:.0%}"
    cost = "" if part.cost_per_hour is None else f" costs {number(part.cost_per_hour)} an hour and"
    takes = "is not yet measured" if part.capacity_per_s is None else f"can take {number(part.capacity_per_s)} a second"
    return f"gets {share} of the requests; one replica{cost} {takes}"


def _workload(workload: Workload | Missing) -> str:
    if isinstance(workload, Missing):
        return _missing(workload)
    facts = [f"{workload.ready} of {workload.desired} ready"]
    facts += [f"{workload.draining} draining"] if workload.draining else []
    facts += [f"{workload.unschedulable} unschedulable"] if workload.unschedulable else []
    facts += [f"{workload.gpus_per_replica} GPU each"] if workload.gpus_per_replica else []
    return ", ".join(facts)


def _engines(engines: EngineReadings) -> str:
    if isinstance(engines.running, Missing) and engines.running == engines.waiting:
        return _missing(engines.running)
    facts = [f"running {_reading(engines.running)}", f"waiting {_reading(engines.waiting)}"]
    if not isinstance(engines.kv_usage, Missing):
        facts.append(f"KV cache {engines.kv_usage:.0%} used")
    return ", ".join(facts)


def _estimate(estimate: LatencyEstimate) -> str:
    error = "" if estimate.model_error is None else f", recent error {estimate.model_error:.0%}"
    return (
        f"predicted {duration(estimate.predicted_s)}, observed {duration(estimate.observed_s)}, "
        f"correction factor {estimate.correction:.2f}{error}"
    )


def _misses(part: ComponentDecision) -> str:
    """At the present count, and one either side of each count that was proposed or chosen."""
    shown = {part.current} | {adjustment.after + offset for adjustment in part.adjustments for offset in (-1, 0, 1)}
    misses = [f"{share:.1%} with {count}" for count, share in sorted(part.expected_misses.items()) if count in shown]
    return ", ".join(misses) or "not estimated"


def _adjustment(adjustment: Adjustment) -> str:
    return f"{adjustment.before} -> {adjustment.after}  {_cause(Cause(adjustment.reason, adjustment.detail))}"


def _latency(histogram: Histogram | Missing, limit_s: float) -> str:
    if isinstance(histogram, Missing):
        return _missing(histogram)
    if math.isinf(limit_s):
        return f"mean {duration(histogram.mean)}"
    share = miss_share(histogram, limit_s)
    bounds = f" (the buckets allow {share.low:.1%} to {share.high:.1%})" if share.high > share.low else ""
    bounds = " (estimated from the mean)" if share.high - share.low == 1 else bounds
    return f"mean {duration(histogram.mean)}; {share.estimate:.1%} over {duration(limit_s)}{bounds}"


def _reading(reading: Reading | Histogram, template: str = "{}") -> str:
    if isinstance(reading, Missing):
        return _missing(reading)
    return template.format(number(reading.mean if isinstance(reading, Histogram) else reading))


def _missing(missing: Missing) -> str:
    return "no requests" if missing.reason is Reason.IDLE else f"missing ({missing.reason})"


def _advised(label: str, cause: Cause) -> list[_Row]:
    return [(label, _cause(cause)), ("", cause.reason.advice)]


def _cause(cause: Cause) -> str:
    return f"{cause.reason}: {cause.detail}" if cause.detail else cause.reason
