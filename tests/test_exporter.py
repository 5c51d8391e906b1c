import math
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sla_planner.exporter import Exporter
from sla_planner.metrics import POLICY_METRICS, PROCESS_METRICS
from sla_planner.planning import (
    Adjustment,
    Cause,
    ComponentDecision,
    Decision,
    LatencyEstimate,
    Missing,
    Reason,
    RuleSettings,
    Verdict,
    Workload,
)
from sla_planner.policy import Role, WorkloadId, parse_policy
from tests.stack import run


def policy(name="llama", **spec):
    components = {role: {"scaleTargetRef": {"name": role}, "maxReplicas": 6} for role in ("prefill", "decode")}
    return parse_policy(
        {
            "apiVersion": "sla-planner.dev/v1alpha1",
            "kind": "SLAPolicy",
            "metadata": {"name": name, "namespace": "serving"},
            "spec": {"objective": {"ttft": "500ms", "itl": "50ms"}, "components": components, **spec},
        }
    )


PREFILL = ComponentDecision(
    current=4,
    ready=3,
    adjustments=(
        Adjustment(Reason.SIZED, 4, 9),
        Adjustment(Reason.AT_MAXIMUM, 9, 6),
        Adjustment(Reason.GPU_BUDGET, 6, 5),
    ),
    latencies={"ttft": LatencyEstimate(0.3, 0.25, 1.2, 0.04)},
    gpus_per_replica=2,
    startup_s=120,
    demand_tokens_per_s=50_000,
    forecast_tokens_per_s=71_000,
    rule=RuleSettings(1.1, 1.0, 0.7, 45, 1200, 900, 172_800, 0.96, 4.2),
)
UNREADABLE = ComponentDecision(current=None, ready=None, adjustments=(), latencies={"itl": LatencyEstimate()})
DECISION = Decision(
    time_s=1000,
    components={Role.PREFILL: PREFILL, Role.DECODE: UNREADABLE},
    fallback=Cause(Reason.TARGET_NOT_FOUND),
    notes=(Cause(Reason.UNSCHEDULABLE, "prefill"), Cause(Reason.UNSCHEDULABLE, "decode")),
    arrivals_per_s=20,
    miss_share=0.1,
    attainment=0.97,
    error_budget_left=0.4,
    miss_price=30,
    attainment_bounds=(0.94, 0.98),
    attainment_coverage=0.8,
    waiting=153,
)
H100, A100 = (WorkloadId.of(Role.AGGREGATED, name) for name in ("h100", "a100"))
VARIANTS = [
    {"name": name, "scaleTargetRef": {"name": name}, "minReplicas": 2, "maxReplicas": 6} for name in ("h100", "a100")
]
MIXED_POLICY = policy("mixed", components={"aggregated": {"variants": VARIANTS}})
MIXED = replace(
    DECISION,
    components={
        H100: replace(PREFILL, cost_per_hour=9.8, load_share=0.75, capacity_per_s=12),
        A100: replace(
            PREFILL,
            adjustments=(Adjustment(Reason.SPILL_OVER, 4, 2),),
            latencies={"ttft": LatencyEstimate(0.7, None, 0.8)},
            startup_s=300,
            load_share=0.25,
        ),
    },
    cost_per_hour=50.8,
    cost_per_million_tokens=0.6,
    spare_tokens_per_s=900,
    batch_tokens_per_s=800,
    backlog=70,
    dry_run=Verdict(400, 2.5, 8, 120, 100, 25, 50),
)


@pytest.fixture
def exporter():
    exporter = Exporter(interval_s=15, lease="system/planner")
    exporter.publish(policy(), DECISION, {})
    return exporter


def series(exporter, suffix, *labels):
    """A metric's values, keyed by the given labels' values."""
    families = text_string_to_metric_families(exporter.render()[0].decode())
    samples = [sample for family in families for sample in family.samples if sample.name == f"sla_planner_{suffix}"]
    values = {"/".join(sample.labels[label] for label in labels): sample.value for sample in samples}
    assert len(values) == len(samples)
    return values


def test_the_documented_gauges_carry_the_decision(exporter):
    assert series(exporter, "fallback_active", "policy_namespace", "policy") == {"serving/llama": 1}
    assert series(exporter, "fallback_reason", "reason") == {"TargetNotFound": 1}
    assert series(exporter, "correction_factor", "component", "latency") == {"prefill/ttft": 1.2, "decode/itl": 1}
    assert series(exporter, "desired_replicas", "component") == {"prefill": 5}
    assert series(exporter, "ready_replicas", "component") == {"prefill": 3}
    assert series(exporter, "proposed_replicas", "component") == {"prefill": 9}
    assert series(exporter, "gpus", "component") == {"prefill": 8}
    assert series(exporter, "limited_by", "component", "reason") == {"prefill/AtMaximum": 1, "prefill/GpuBudget": 1}
    assert series(exporter, "note", "reason") == {"Unschedulable": 1}


def test_a_component_s_series_are_its_variants_total_and_only_new_series_name_a_variant():
    exporter = Exporter(interval_s=15)
    exporter.publish(MIXED_POLICY, MIXED, {})
    exporter.count_write(MIXED_POLICY, A100)
    totals = {"desired_replicas": 7, "ready_replicas": 6, "gpus": 16, "min_replicas": 4, "max_replicas": 12}
    totals |= {"startup_seconds": 300, "demand_tokens_per_second": 50_000}
    totals |= {"observed_latency_seconds": 0.4, "predicted_latency_seconds": 0.25, "correction_factor": 1.1}
    for name, total in totals.items():
        assert series(exporter, name, "component") == {"aggregated": pytest.approx(total)}, name
    assert series(exporter, "writes_total", "component", "result")["aggregated/succeeded"] == 1
    assert b"aggregated/" not in exporter.render()[0]
    assert series(exporter, "variant_desired_replicas", "variant") == {"h100": 5, "a100": 2}
    assert series(exporter, "variant_correction_factor", "variant") == {"h100": 1.2, "a100": 0.8}
    assert "a100/SpillOver" in series(exporter, "variant_reason", "variant", "reason")
    assert [series(exporter, name)[""] for name in ("cost_per_hour", "cost_per_million_tokens")] == [50.8, 0.6]
    exporter.publish(MIXED_POLICY, replace(MIXED, components={H100: PREFILL, A100: replace(PREFILL, ready=None)}), {})
    assert series(exporter, "ready_replicas") == {}


def test_what_was_seen_and_the_reason_for_a_proposal_are_kept_for_a_timeline(exporter):
    assert [series(exporter, name)[""] for name in ("arrival_requests_per_second", "waiting_requests")] == [20, 153]
    assert series(exporter, "proposed_by", "component", "reason") == {"prefill/Sized": 1}


def test_a_dry_run_s_totals_are_exported_as_far_as_they_are_known(exporter):
    assert b"dry_run" not in exporter.render()[0]
    exporter.publish(MIXED_POLICY, MIXED, {})
    assert series(exporter, "dry_run_gpu_seconds", "fleet") == {"planned": 9000, "actual": 28_800}
    assert series(exporter, "dry_run_attainment_ratio", "fleet") == {"planned": 0.75, "actual": 0.5}
    exporter.forget(MIXED_POLICY.key)
    exporter.publish(policy(), replace(DECISION, dry_run=Verdict(400, 2.5, 8)), {})  # decode's GPUs are unknown
    assert series(exporter, "dry_run_start_timestamp_seconds") == {"": 400}
    assert series(exporter, "dry_run_gpu_seconds") == series(exporter, "dry_run_attainment_ratio") == {}


def test_only_the_limits_that_are_given_are_exported(exporter):
    exporter.publish(policy(objective={"e2e": "20s"}), DECISION, {})
    assert series(exporter, "objective_latency_seconds", "latency") == {"e2e": 20}


def test_attainment_comes_with_its_bounds_coverage_and_window(exporter):
    names = ("attainment_lower_bound_ratio", "attainment_upper_bound_ratio", "attainment_coverage_ratio")
    assert [series(exporter, name)[""] for name in names] == [0.94, 0.98, 0.8]
    assert series(exporter, "objective_window_seconds") == {"": 86_400}
    weekly = policy(objective={"ttft": "1s", "itl": "50ms", "window": "7d"})
    exporter.publish(weekly, replace(DECISION, attainment_bounds=None, attainment_coverage=None), {})
    assert [series(exporter, name) for name in names] == [{}, {}, {}]
    assert series(exporter, "objective_window_seconds") == {"": 7 * 86_400}


@pytest.mark.parametrize("unknown", [None, math.nan, math.inf])
def test_an_unknown_value_is_an_absent_series(exporter, unknown):
    exporter.publish(policy(), replace(DECISION, time_s=1015, attainment=unknown, miss_share=unknown), {})
    assert series(exporter, "attainment_ratio") == {}
    assert series(exporter, "requests_total") == {"": 0}


def test_a_reason_goes_when_the_fallback_clears(exporter):
    exporter.publish(policy(), replace(DECISION, fallback=None), {})
    assert series(exporter, "fallback_active") == {"": 0}
    assert series(exporter, "fallback_reason") == {}


def test_a_forgotten_policy_leaves_no_series_and_takes_no_other(exporter):
    exporter.publish(policy("qwen"), DECISION, {})
    exporter.count_write(policy(), Role.PREFILL)
    exporter.forget("serving/llama")
    assert b"llama" not in exporter.render()[0]
    assert series(exporter, "fallback_active", "policy") == {"qwen": 1}


def test_a_failure_to_decide_replaces_the_stale_decision(exporter):
    exporter.publish_failure("serving/llama", Reason.INVALID_POLICY)
    assert series(exporter, "fallback_reason", "policy", "reason") == {"llama/InvalidPolicy": 1}
    assert series(exporter, "desired_replicas") == {}


def test_a_standby_exports_only_its_own_health(exporter):
    page = exporter.render(leading=False)[0]
    assert b"llama" not in page
    assert b'sla_planner_leader{lease="system/planner"} 0.0' in page
    assert series(exporter, "desired_replicas", "component") == {"prefill": 5}


def test_requests_are_counted_over_time_but_not_across_a_stall_or_a_clock_set_back(exporter):
    for time_s in (1015, 5000, 4000):
        exporter.publish(policy(), replace(DECISION, time_s=time_s), {})
    assert series(exporter, "requests_total") == {"": 20 * (15 + 45)}
    assert series(exporter, "missed_requests_total") == {"": pytest.approx(120)}


def test_write_counters_start_at_zero_so_that_the_first_failure_is_an_increase(exporter):
    assert series(exporter, "writes_total", "component", "result")["decode/failed"] == 0
    for failure in (None, Reason.WRITE_CONFLICT, Reason.PERMISSION_DENIED, Reason.WRITE_FAILED):
        exporter.count_write(policy(), Role.DECODE, failure)
    exporter.publish(policy(), DECISION, {})
    counts = {key: count for key, count in series(exporter, "writes_total", "component", "result").items() if count}
    assert counts == {"decode/succeeded": 1, "decode/conflict": 1, "decode/failed": 2}


def test_cycles_are_timed(exporter):
    assert series(exporter, "last_cycle_timestamp_seconds") == {}
    exporter.finish_cycle(0.2, now_s=1000)
    exporter.finish_cycle(100, now_s=1100)
    buckets = series(exporter, "cycle_duration_seconds_bucket", "le")
    assert (buckets["0.1"], buckets["0.25"], buckets["60.0"], buckets["+Inf"]) == (0, 1, 1, 2)
    assert series(exporter, "cycle_duration_seconds_sum") == {"": 100.2}
    assert series(exporter, "last_cycle_timestamp_seconds") == {"": 1100}


def test_a_name_stays_text(exporter):
    name = 'a"b\\c\nd/e'
    exporter.publish_failure(f"serving/{name}", Reason.INVALID_POLICY)
    assert name in series(exporter, "fallback_active", "policy")


def test_openmetrics_is_served_on_request(exporter):
    body, content_type = exporter.render("application/openmetrics-text;version=1.0.0")
    assert content_type.startswith("application/openmetrics-text")
    assert body.endswith(b"# EOF\n")


def test_held_gpus_leave_out_pods_that_never_came_and_are_absent_when_unknown(exporter):
    refused = Workload(desired=8, ready=2, stalled=6, holding=2)
    exporter.publish(policy(), DECISION, {Role.PREFILL: refused, Role.DECODE: Missing(Reason.TARGET_NOT_FOUND)})
    assert series(exporter, "held_gpus", "component") == {"prefill": 4}
    assert series(exporter, "stalled_replicas", "component") == {"prefill": 6}


def test_every_metric_in_the_table_is_exported_and_passes_promtool(exporter):
    exporter.publish(policy(gpuBudget={"max": 16}), DECISION, dict.fromkeys(DECISION.components, Workload(1, 1)))
    exporter.publish(MIXED_POLICY, MIXED, {})
    exporter.finish_cycle(0.2, now_s=1000)
    exporter.publish_pool("h100", size_gpus=64, used_gpus=8)
    text = exporter.render()[0].decode()
    assert [metric.name for metric in POLICY_METRICS + PROCESS_METRICS if f"\n{metric.name}" not in text] == []
    run("promtool", "check", "metrics", stdin=text)
