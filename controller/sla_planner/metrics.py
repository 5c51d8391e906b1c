"""Every metric that the planner exports, and how each gauge is read off a decision.

The metrics reference is generated from this table. Names and labels are stable: dashboards and alerts rely on them.
A series with a `component` label and no `variant` label is that of the whole component.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, TypeAlias

from sla_planner.planning import ComponentDecision, Decision, LatencyEstimate, Missing, RuleSettings, Workload
from sla_planner.policy import Policy, Variants, WorkloadId

PREFIX = "sla_planner_"
POLICY_LABELS = ("policy_namespace", "policy")  # `namespace` would collide with the scrape's own label

Value: TypeAlias = float | None  # an unknown value is an absent series, never 0

Sample: TypeAlias = tuple[tuple[str, ...], Value]
Workloads: TypeAlias = Mapping[WorkloadId, Workload | Missing]
Reader: TypeAlias = Callable[[Policy, Decision], Iterable[Sample]]


@dataclass(frozen=True, eq=False)
class Metric:
    suffix: str
    help: str
    labels: tuple[str, ...] = ()
    kind: Literal["gauge", "counter", "histogram"] = "gauge"

    @property
    def name(self) -> str:
        return PREFIX + self.suffix


def _of_policy(suffix: str, help: str, value: Callable[[Policy, Decision], Value]) -> tuple[Metric, Reader]:
    return Metric(suffix, help), lambda policy, decision: [((), value(policy, decision))]


def _by_component(decision: Decision) -> dict[str, list[ComponentDecision]]:
    parts: dict[str, list[ComponentDecision]] = {}
    for key, part in decision.components.items():
        parts.setdefault(key.role.value, []).append(part)
    return parts


def _total(values: Sequence[Value]) -> Value:
    return None if None in values else sum(filter(None, values))


def _highest(values: Sequence[Value]) -> Value:
    return max((value for value in values if value is not None), default=None)


def _of_component(
    suffix: str,
    help: str,
    value: Callable[[ComponentDecision], Value],
    combine: Callable[[Sequence[Value]], Value] = _total,
) -> tuple[Metric, Reader]:
    def read(_: Policy, decision: Decision) -> Iterator[Sample]:
        return (((role,), combine(list(map(value, parts)))) for role, parts in _by_component(decision).items())

    return Metric(suffix, help, ("component",)), read


def _of_rule(suffix: str, help: str, value: Callable[[RuleSettings], Value]) -> tuple[Metric, Reader]:
    return _of_component(f"rule_{suffix}", help, lambda part: value(part.rule) if part.rule else None, _highest)


def _of_latency(suffix: str, help: str, value: Callable[[LatencyEstimate], Value]) -> tuple[Metric, Reader]:
    def read(_: Policy, decision: Decision) -> Iterator[Sample]:
        for role, parts in _by_component(decision).items():
            for latency in parts[0].latencies:
                yield (role, latency), _mean([(value(part.latencies[latency]), part.load_share) for part in parts])

    return Metric(suffix, help, ("component", "latency")), read


def _mean(weighted: Sequence[tuple[Value, Value]]) -> Value:
    """Weighted by the variants' shares of the load, or equally while none has a share."""
    known = [(value, share or 0.0) for value, share in weighted if value is not None]
    values, shares = [value for value, _ in known], [share for _, share in known]
    return fmean(values, shares if any(shares) else None) if known else None


def _variants(decision: Decision) -> Iterator[tuple[tuple[str, str], ComponentDecision]]:
    return (((key.role.value, key.variant), part) for key, part in decision.components.items() if key.variant)


def _of_variant(suffix: str, help: str, value: Callable[[ComponentDecision], Value]) -> tuple[Metric, Reader]:
    metric = Metric(f"variant_{suffix}", help, ("component", "variant"))
    return metric, lambda _, decision: [(labels, value(part)) for labels, part in _variants(decision)]


def _variant_reasons(_: Policy, decision: Decision) -> Iterator[Sample]:
    for labels, part in _variants(decision):
        yield from (((*labels, adjustment.reason.value), 1) for adjustment in part.adjustments)


def _variant_corrections(_: Policy, decision: Decision) -> Iterator[Sample]:
    for labels, part in _variants(decision):
        yield from (((*labels, latency), estimate.correction) for latency, estimate in part.latencies.items())


def _minimums(policy: Policy, _: Decision) -> Iterator[Sample]:
    for role, part in policy.spec.components.items():
        of_variants = sum(each.min_replicas for each in part.variants) if isinstance(part, Variants) else 0
        yield (role.value,), max(part.min_replicas, of_variants)


def _maximums(policy: Policy, _: Decision) -> list[Sample]:
    return [((role.value,), part.max_replicas) for role, part in policy.spec.components.items()]


def _settings(policy: Policy, _: Decision) -> list[Sample]:
    return [((policy.spec.mode.value, policy.spec.gpu_budget.pool or ""), 1)]


def _objectives(policy: Policy, _: Decision) -> list[Sample]:
    return [((latency,), limit_s) for latency, limit_s in policy.spec.objective.limits_s.items()]


def _fallback_reason(_: Policy, decision: Decision) -> list[Sample]:
    return [((decision.fallback.reason.value,), 1)] if decision.fallback else []


def _notes(_: Policy, decision: Decision) -> list[Sample]:
    return [((note.reason.value,), 1) for note in decision.notes]


def _guards(_: Policy, decision: Decision) -> Iterator[Sample]:
    for key, part in decision.components.items():
        yield from (((key.role.value, guard.reason.value), 1) for guard in part.adjustments[1:])


def _gpus(part: ComponentDecision) -> Value:
    return None if part.current is None or part.gpus_per_replica is None else part.current * part.gpus_per_replica


FALLBACK_ACTIVE = Metric("fallback_active", "1 while the data or the model cannot be trusted.")
FALLBACK_REASON = Metric("fallback_reason", "1 for the cause of the fallback in force; absent otherwise.", ("reason",))
NOTE = Metric("note", "1 for each finding that causes no fallback, such as Unschedulable.", ("reason",))

_DECISION_ROWS: list[tuple[Metric, Reader]] = [
    (Metric("policy_info", "Always 1, with the policy's settings as labels.", ("mode", "gpu_pool")), _settings),
    _of_policy("paused", "1 while the policy is paused by its annotation.", lambda policy, _: policy.paused),
    _of_policy("decision_timestamp_seconds", "When the last decision was made.", lambda _, made: made.time_s),
    (FALLBACK_ACTIVE, lambda _, made: [((), made.fallback is not None)]),
    (FALLBACK_REASON, _fallback_reason),
    (NOTE, _notes),
    # The objective.
    (Metric("objective_latency_seconds", "The longest acceptable latency.", ("latency",)), _objectives),
    _of_policy(
        "objective_attainment_ratio",
        "The share of requests that must meet every limit.",
        lambda policy, _: policy.spec.objective.attainment,
    ),
    _of_policy(
        "objective_window_seconds",
        "The period that the attainment and the error budget cover.",
        lambda policy, _: policy.spec.objective.window_s,
    ),
    _of_policy(
        "attainment_ratio",
        "The estimated share of requests that met every limit over the objective's window.",
        lambda _, made: made.attainment,
    ),
    _of_policy(
        "attainment_lower_bound_ratio",
        "The lowest attainment that the histogram buckets allow.",
        lambda _, made: made.attainment_bounds[0] if made.attainment_bounds else None,
    ),
    _of_policy(
        "attainment_upper_bound_ratio",
        "The highest attainment that the histogram buckets allow.",
        lambda _, made: made.attainment_bounds[1] if made.attainment_bounds else None,
    ),
    _of_policy(
        "attainment_coverage_ratio",
        "The share of requests whose latency was observed.",
        lambda _, made: made.attainment_coverage,
    ),
    _of_policy(
        "error_budget_remaining_ratio",
        "The share of the window's error budget that is left; below 0 when the objective is missed.",
        lambda _, made: made.error_budget_left,
    ),
    _of_policy(
        "miss_price_gpu_seconds",
        "What the planner would now spend to save one request from missing.",
        lambda _, made: made.miss_price,
    ),
    # Replicas and GPUs.
    _of_component("desired_replicas", "The count that the planner decided on.", lambda part: part.target),
    _of_component("ready_replicas", "Replicas that serve now.", lambda part: part.ready),
    _of_component("current_replicas", "The count in the workload's spec.", lambda part: part.current),
    _of_component(
        "proposed_replicas",
        "The count that was proposed before any guard changed it.",
        lambda part: part.adjustments[0].after if part.adjustments else None,
    ),
    (Metric("limited_by", "1 for each guard that changed the proposed count.", ("component", "reason")), _guards),
    (Metric("min_replicas", "The policy's minReplicas.", ("component",)), _minimums),
    (Metric("max_replicas", "The policy's maxReplicas.", ("component",)), _maximums),
    _of_component("gpus", "The GPUs that the workload's current count needs.", _gpus),
    _of_policy("gpu_budget", "The policy's gpuBudget.max.", lambda policy, _: policy.spec.gpu_budget.max),
    _of_component("startup_seconds", "How long a new replica takes to serve.", lambda part: part.startup_s, _highest),
    # Cost.
    _of_policy(
        "cost_per_hour",
        "What the replicas that hold GPUs cost, by costPerHour or else in GPUs.",
        lambda _, made: made.cost_per_hour,
    ),
    _of_policy(
        "cost_per_million_tokens",
        "That cost, over the input and output tokens now served.",
        lambda _, made: made.cost_per_million_tokens,
    ),
    # Demand.
    _of_component(
        "demand_tokens_per_second",
        "Arriving work: uncached input for prefill, output for decode, and both for aggregated.",
        lambda part: part.demand_tokens_per_s,
        _highest,
    ),
    _of_component(
        "forecast_tokens_per_second",
        "The demand expected one start-up time from now.",
        lambda part: part.forecast_tokens_per_s,
        _highest,
    ),
    # The rule.
    _of_rule("headroom_ratio", "The capacity that is kept within the objective, over the load.", lambda r: r.headroom),
    _of_rule("margin_ratio", "The factor in that headroom that the error budget sets.", lambda r: r.margin),
    _of_rule("spare_replicas", "Replicas that are kept beyond the headroom.", lambda r: r.spare),
    _of_rule("average_seconds", "The memory of the moving average of the load.", lambda r: r.memory_s),
    _of_rule("hold_seconds", "How long a peak of that average is kept.", lambda r: r.hold_s),
    _of_rule("period_seconds", "The period from which rises are expected; absent without one.", lambda r: r.period_s),
    _of_rule("replayed_seconds", "The history that was replayed to choose the rule.", lambda r: r.replayed_s),
    _of_rule("replayed_attainment_ratio", "The attainment in that replay.", lambda r: r.replayed_attainment),
    _of_rule("replayed_replicas", "The mean count in that replay.", lambda r: r.replayed_replicas),
    # The model.
    _of_policy(
        "model_trusted", "1 once the model predicts well enough to size by.", lambda _, made: made.model_trusted
    ),
    _of_latency(
        "correction_factor",
        "Observed latency over the model's prediction, smoothed and bounded; 1 when it is right or nothing is known.",
        lambda latency: latency.correction,
    ),
    _of_latency("observed_latency_seconds", "The measured mean latency.", lambda latency: latency.observed_s),
    _of_latency(
        "predicted_latency_seconds",
        "The model's mean latency at the present load, before the correction.",
        lambda latency: latency.predicted_s,
    ),
    _of_latency(
        "model_error_ratio", "The mean relative error of recent predictions.", lambda latency: latency.model_error
    ),
    # Variants.
    _of_variant("desired_replicas", "The count decided for one variant.", lambda part: part.target),
    _of_variant("ready_replicas", "Its replicas that serve now.", lambda part: part.ready),
    _of_variant("replica_cost_per_hour", "What one of its replicas costs.", lambda part: part.cost_per_hour),
    _of_variant("load_ratio", "Its share of the component's requests.", lambda part: part.load_share),
    _of_variant(
        "capacity_requests_per_second",
        "What one of its replicas can take within the objective.",
        lambda part: part.capacity_per_s,
    ),
    (
        Metric("variant_correction_factor", "Its own correction factor.", ("component", "variant", "latency")),
        _variant_corrections,
    ),
    (
        Metric("variant_reason", "1 for each reason behind its count.", ("component", "variant", "reason")),
        _variant_reasons,
    ),
]
DECISION_GAUGES = dict(_DECISION_ROWS)

HELD_GPUS = Metric("held_gpus", "The GPUs that its pods hold now, starting and draining ones too.", ("component",))
STALLED = Metric("stalled_replicas", "Replicas that were asked for and are not on their way.", ("component",))


def workload_gauges(decision: Decision, workloads: Workloads) -> dict[Metric, list[Sample]]:
    held: dict[str, list[Value]] = {}
    stalled: dict[str, list[Value]] = {}
    for key, found in workloads.items():
        known, gpus = found if isinstance(found, Workload) else None, decision.components[key].gpus_per_replica
        held.setdefault(key.role.value, []).append(known.held * gpus if known and gpus else None)
        stalled.setdefault(key.role.value, []).append(known.desired - known.expected if known else None)
    return {
        metric: [((role,), _total(values)) for role, values in by_role.items()]
        for metric, by_role in ((HELD_GPUS, held), (STALLED, stalled))
    }


REQUESTS = Metric("requests_total", "Requests that arrived while their misses could be estimated.", kind="counter")
MISSED_REQUESTS = Metric("missed_requests_total", "Requests estimated to have missed the objective.", kind="counter")
WRITES = Metric(
    "writes_total",
    "Attempts to change a replica count, by result: succeeded, conflict or failed.",
    ("component", "result"),
    kind="counter",
)
POLICY_METRICS = (*DECISION_GAUGES, HELD_GPUS, STALLED, REQUESTS, MISSED_REQUESTS, WRITES)

BUILD_INFO = Metric("build_info", "Always 1, with the planner's version as a label.", ("version",))
LEADER = Metric("leader", "1 on the replica that may write; the label is empty without leader election.", ("lease",))
INTERVAL = Metric("interval_seconds", "How often a cycle should run.")
LAST_CYCLE = Metric("last_cycle_timestamp_seconds", "When the last cycle ended.")
CYCLE_DURATION = Metric("cycle_duration_seconds", "How long each cycle over all policies took.", kind="histogram")
ERRORS = Metric("errors_total", "Failures in the planner's own work, by reason.", ("reason",), kind="counter")
POOL_SIZE = Metric("pool_size_gpus", "GPUs in a shared pool.", ("gpu_pool",))
POOL_USED = Metric("pool_used_gpus", "GPUs that a shared pool's policies hold.", ("gpu_pool",))
PROCESS_METRICS = (BUILD_INFO, LEADER, INTERVAL, LAST_CYCLE, CYCLE_DURATION, ERRORS, POOL_SIZE, POOL_USED)
