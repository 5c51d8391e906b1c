"""Every metric that the planner exports, and the gauges' values for one decision.

The metrics reference is generated from this table. Names and labels are stable: dashboards and alerts rely on them.
A series with a `component` label and no `variant` label is that of the whole component.
"""

from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import Literal, NamedTuple, TypeAlias

from sla_planner.planning import ComponentDecision, Decision, LatencyEstimate, Missing, Workload
from sla_planner.policy import Policy, Variants, WorkloadId

POLICY_LABELS = ("policy_namespace", "policy")  # `namespace` would collide with the scrape's own label
_COMPONENT, _LATENCY, _VARIANT = ("component",), ("component", "latency"), ("component", "variant")

Series: TypeAlias = tuple[str, ...]  # a metric's suffix, then the values of its labels
Value: TypeAlias = float | None  # an unknown value is an absent series, never 0


class Metric(NamedTuple):
    suffix: str
    help: str
    labels: tuple[str, ...] = ()
    kind: Literal["gauge", "counter", "histogram"] = "gauge"

    @property
    def name(self) -> str:
        return f"sla_planner_{self.suffix}"


POLICY_METRICS = (
    Metric("policy_info", "Always 1, with the policy's settings as labels.", ("mode", "gpu_pool")),
    Metric("paused", "1 while the policy is paused by its annotation."),
    Metric("decision_timestamp_seconds", "When the last decision was made."),
    Metric("fallback_active", "1 while the data or the model cannot be trusted."),
    Metric("fallback_reason", "1 for the cause of the fallback in force; absent otherwise.", ("reason",)),
    Metric("note", "1 for each finding that causes no fallback, such as Unschedulable.", ("reason",)),
    # The objective.
    Metric("objective_latency_seconds", "The longest acceptable latency.", ("latency",)),
    Metric("objective_attainment_ratio", "The share of requests that must meet every limit."),
    Metric("objective_window_seconds", "The period that the attainment and the error budget cover."),
    Metric("attainment_ratio", "The estimated share of requests that met every limit over the objective's window."),
    Metric("attainment_lower_bound_ratio", "The lowest attainment that the histogram buckets allow."),
    Metric("attainment_upper_bound_ratio", "The highest attainment that the histogram buckets allow."),
    Metric("attainment_coverage_ratio", "The share of requests whose latency was observed."),
    Metric("error_budget_remaining_ratio", "The share of the error budget that is left; below 0 when overspent."),
    Metric("miss_price_gpu_seconds", "What the planner would now spend to save one request from missing."),
    Metric("requests_total", "Requests that arrived while their misses could be estimated.", kind="counter"),
    Metric("missed_requests_total", "Requests estimated to have missed the objective.", kind="counter"),
    Metric("arrival_requests_per_second", "Requests that arrived in the last window."),
    Metric("waiting_requests", "Requests in the engines' and the gateway's queues."),
    # Replicas, GPUs and cost.
    Metric("desired_replicas", "The count that the planner decided on; a dry run follows its own counts.", _COMPONENT),
    Metric("ready_replicas", "Replicas that serve now.", _COMPONENT),
    Metric("current_replicas", "The count in the workload's spec.", _COMPONENT),
    Metric("proposed_replicas", "The count that was proposed before any guard changed it.", _COMPONENT),
    Metric("proposed_by", "1 for the reason behind the proposed count.", ("component", "reason")),
    Metric("stalled_replicas", "Replicas that were asked for and are not on their way.", _COMPONENT),
    Metric("limited_by", "1 for each guard that changed the proposed count.", ("component", "reason")),
    Metric("min_replicas", "The policy's minReplicas.", _COMPONENT),
    Metric("max_replicas", "The policy's maxReplicas.", _COMPONENT),
    Metric("writes_total", "Writes of a count: succeeded, conflict or failed.", ("component", "result"), "counter"),
    Metric("startup_seconds", "How long a new replica takes to serve.", _COMPONENT),
    Metric("gpus", "The GPUs that the workload's current count needs.", _COMPONENT),
    Metric("held_gpus", "The GPUs that its pods hold now, starting and draining ones too.", _COMPONENT),
    Metric("gpu_budget", "The policy's gpuBudget.max."),
    Metric("cost_per_hour", "What the replicas that hold GPUs cost, or their GPUs if no workload has a costPerHour."),
    Metric("cost_per_million_tokens", "That cost, over the input and output tokens now served."),
    # A dry run.
    Metric("dry_run_start_timestamp_seconds", "When the dry run began, or its policy was last edited."),
    Metric("dry_run_gpu_seconds", "Since then: what the planned fleet would have held, or the actual one.", ("fleet",)),
    Metric("dry_run_attainment_ratio", "Since then: estimated if planned, and measured if actual.", ("fleet",)),
    # Demand, and the rule that sizes for it.
    Metric("demand_tokens_per_second", "Uncached input for prefill, output for decode, or their sum.", _COMPONENT),
    Metric("forecast_tokens_per_second", "The demand expected one start-up time from now.", _COMPONENT),
    Metric("rule_headroom_ratio", "The capacity that is kept within the objective, over the load.", _COMPONENT),
    Metric("rule_margin_ratio", "The factor in that headroom that the error budget sets.", _COMPONENT),
    Metric("rule_spare_replicas", "Replicas that are kept beyond the headroom.", _COMPONENT),
    Metric("rule_average_seconds", "The time constant of the moving average of the load.", _COMPONENT),
    Metric("rule_hold_seconds", "How long a peak of that average is kept.", _COMPONENT),
    Metric("rule_period_seconds", "The period from which rises are expected; absent without one.", _COMPONENT),
    Metric("rule_replayed_seconds", "The history that was replayed to choose the rule.", _COMPONENT),
    Metric("rule_replayed_attainment_ratio", "The attainment in that replay.", _COMPONENT),
    Metric("rule_replayed_replicas", "The mean count in that replay.", _COMPONENT),
    # Batch.
    Metric("spare_tokens_per_second", "Input and output tokens that batch may take in all; absent in a fallback."),
    Metric("batch_tokens_per_second", "Those that it does take; absent where no series is of batch requests."),
    Metric("batch_backlog_requests", "The result of the policy's batch.backlog."),
    # The model.
    Metric("model_trusted", "1 once the model predicts well enough to size by."),
    Metric(
        "correction_factor",
        "Observed latency over the model's prediction, smoothed and bounded; 1 when it is right or nothing is known.",
        _LATENCY,
    ),
    Metric("observed_latency_seconds", "The measured mean latency.", _LATENCY),
    Metric("predicted_latency_seconds", "The model's mean latency at this load, before the correction.", _LATENCY),
    Metric("model_error_ratio", "The mean relative error of recent predictions.", _LATENCY),
    # Variants.
    Metric("variant_desired_replicas", "The count decided for one variant.", _VARIANT),
    Metric("variant_ready_replicas", "Its replicas that serve now.", _VARIANT),
    Metric("variant_replica_cost_per_hour", "What one of its replicas costs.", _VARIANT),
    Metric("variant_load_ratio", "Its share of the component's requests.", _VARIANT),
    Metric("variant_capacity_requests_per_second", "What one of its replicas can take within the objective.", _VARIANT),
    Metric("variant_correction_factor", "Its own correction factor.", (*_VARIANT, "latency")),
    Metric("variant_reason", "1 for each reason behind its count.", (*_VARIANT, "reason")),
)
CYCLE_DURATION = Metric("cycle_duration_seconds", "How long each cycle over all policies took.", kind="histogram")
PROCESS_METRICS = (
    Metric("build_info", "Always 1, with the planner's version as a label.", ("version",)),
    Metric("leader", "1 on the replica that may write; the label is empty without leader election.", ("lease",)),
    Metric("interval_seconds", "How often a cycle should run."),
    Metric("last_cycle_timestamp_seconds", "When the last cycle ended."),
    CYCLE_DURATION,
    Metric("errors_total", "Failures in the planner's own work, by reason.", ("reason",), "counter"),
    Metric("pool_size_gpus", "GPUs in a shared pool.", ("gpu_pool",)),
    Metric("pool_used_gpus", "GPUs that a shared pool's policies hold.", ("gpu_pool",)),
)


def gauges_of(
    policy: Policy, decision: Decision, workloads: Mapping[WorkloadId, Workload | Missing]
) -> Iterator[tuple[Series, Value]]:
    yield ("policy_info", policy.spec.mode, policy.spec.gpu_budget.pool or ""), 1
    yield from (((name,), value) for name, value in _of_policy(policy, decision).items())
    yield from ((("objective_latency_seconds", name), limit) for name, limit in policy.spec.objective.limits_s.items())
    yield from ((("note", note.reason), 1) for note in decision.notes)
    if decision.fallback:
        yield ("fallback_reason", decision.fallback.reason), 1
    if verdict := decision.dry_run:
        yield ("dry_run_start_timestamp_seconds",), verdict.since_s
        held = (verdict.gpu_hours * 3600, verdict.actual_gpu_hours * 3600) if decision.counts_gpus else None
        for name, pair in (("dry_run_gpu_seconds", held), ("dry_run_attainment_ratio", verdict.attainments)):
            yield from zip(((name, "planned"), (name, "actual")), pair or (None, None), strict=True)
    for role, settings in policy.spec.components.items():
        parts = {key: part for key, part in decision.components.items() if key.role is role}
        of_variants = sum(each.min_replicas for each in settings.variants) if isinstance(settings, Variants) else 0
        yield ("min_replicas", role), max(settings.min_replicas, of_variants)
        yield ("max_replicas", role), settings.max_replicas
        for name, values in _by_name(_summed(part, workloads.get(key)) for key, part in parts.items()):
            yield (name, role), None if None in values else sum(filter(None, values))
        for name, values in _by_name(map(_not_summed, parts.values())):
            yield (name, role), max((value for value in values if value is not None), default=None)
        for latency in next(iter(parts.values())).latencies:
            for name, values in _by_name(_of_latency(part.latencies[latency]) for part in parts.values()):
                yield (name, role, latency), _mean(values, [part.load_share for part in parts.values()])
    for key, part in decision.components.items():
        yield from ((("proposed_by", key.role, first.reason), 1) for first in part.adjustments[:1])
        yield from ((("limited_by", key.role, guard.reason), 1) for guard in part.adjustments[1:])
        if key.variant:
            yield from _of_variant((key.role, key.variant), part)


def _of_policy(policy: Policy, decision: Decision) -> dict[str, Value]:
    lowest, highest = decision.attainment_bounds or (None, None)
    return {
        "paused": policy.paused,
        "decision_timestamp_seconds": decision.time_s,
        "fallback_active": decision.fallback is not None,
        "objective_attainment_ratio": policy.spec.objective.attainment,
        "objective_window_seconds": policy.spec.objective.window_s,
        "attainment_ratio": decision.attainment,
        "attainment_lower_bound_ratio": lowest,
        "attainment_upper_bound_ratio": highest,
        "attainment_coverage_ratio": decision.attainment_coverage,
        "error_budget_remaining_ratio": decision.error_budget_left,
        "miss_price_gpu_seconds": decision.miss_price,
        "arrival_requests_per_second": decision.arrivals_per_s,
        "waiting_requests": decision.waiting,
        "spare_tokens_per_second": decision.spare_tokens_per_s,
        "batch_tokens_per_second": decision.batch_tokens_per_s,
        "batch_backlog_requests": decision.backlog,
        "gpu_budget": policy.spec.gpu_budget.max,
        "cost_per_hour": decision.cost_per_hour,
        "cost_per_million_tokens": decision.cost_per_million_tokens,
        "model_trusted": decision.model_trusted,
    }


def _summed(part: ComponentDecision, found: Workload | Missing | None) -> dict[str, Value]:
    """A component has the total of its workloads' values, which is unknown if one of them is."""
    workload, gpus = found if isinstance(found, Workload) else None, part.gpus_per_replica
    return {
        "desired_replicas": part.target,
        "ready_replicas": part.ready,
        "current_replicas": part.current,
        "proposed_replicas": part.adjustments[0].after if part.adjustments else None,
        "stalled_replicas": workload.desired - workload.expected if workload else None,
        "gpus": part.current * gpus if part.current is not None and gpus else None,
        "held_gpus": workload.held * gpus if workload and gpus else None,
    }


def _not_summed(part: ComponentDecision) -> dict[str, Value]:
    """A component has the highest of its workloads' values."""
    rule = part.rule
    return {
        "startup_seconds": part.startup_s,
        "demand_tokens_per_second": part.demand_tokens_per_s,
        "forecast_tokens_per_second": part.forecast_tokens_per_s,
        "rule_headroom_ratio": rule.headroom if rule else None,
        "rule_margin_ratio": rule.margin if rule else None,
        "rule_spare_replicas": rule.spare if rule else None,
        "rule_average_seconds": rule.memory_s if rule else None,
        "rule_hold_seconds": rule.hold_s if rule else None,
        "rule_period_seconds": rule.period_s if rule else None,
        "rule_replayed_seconds": rule.replayed_s if rule else None,
        "rule_replayed_attainment_ratio": rule.replayed_attainment if rule else None,
        "rule_replayed_replicas": rule.replayed_replicas if rule else None,
    }


def _of_latency(estimate: LatencyEstimate) -> dict[str, Value]:
    return {
        "correction_factor": estimate.correction,
        "observed_latency_seconds": estimate.observed_s,
        "predicted_latency_seconds": estimate.predicted_s,
        "model_error_ratio": estimate.model_error,
    }


def _of_variant(labels: tuple[str, str], part: ComponentDecision) -> Iterator[tuple[Series, Value]]:
    yield ("variant_desired_replicas", *labels), part.target
    yield ("variant_ready_replicas", *labels), part.ready
    yield ("variant_replica_cost_per_hour", *labels), part.cost_per_hour
    yield ("variant_load_ratio", *labels), part.load_share
    yield ("variant_capacity_requests_per_second", *labels), part.capacity_per_s
    yield from ((("variant_correction_factor", *labels, name), one.correction) for name, one in part.latencies.items())
    yield from ((("variant_reason", *labels, adjustment.reason), 1) for adjustment in part.adjustments)


def _by_name(workloads: Iterable[dict[str, Value]]) -> list[tuple[str, list[Value]]]:
    rows = list(workloads)
    return [(name, [row[name] for row in rows]) for name in rows[0]]


def _mean(values: list[Value], shares: list[Value]) -> Value:
    """Weighted by the variants' shares of the load, or equally while none has a share."""
    weights = [share or 0.0 for value, share in zip(values, shares, strict=True) if value is not None]
    known = [value for value in values if value is not None]
    return fmean(known, weights if any(weights) else None) if known else None
