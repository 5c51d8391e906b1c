"""What `doctor` and `init` find in Prometheus, with no cluster."""

from sla_planner.checks import Status
from sla_planner.checks.draft import discover
from sla_planner.checks.metrics import Inspection
from sla_planner.policy import Role, Signal
from tests.telemetry.scenes import about, dynamo_worker, frontend, given, histogram, pod, sglang, static, subject, vllm

DURATIONS = histogram("vllm:e2e_request_latency_seconds", 'engine="0",model_name="llama"', (60, 120), 100, 5)


@given(
    pod("p-1", dynamo_worker("prefill", rate=10)),
    pod("d-1", vllm(rate=10) | dynamo_worker(rate=10) | DURATIONS),
    pod("d-1", vllm(rate=10) | dynamo_worker(rate=10) | DURATIONS, labels={"job": "again"}),
    pod("front-1", frontend()),
)
def test_each_signal_comes_with_a_query_that_gives_its_value(stage, store):
    inspection = Inspection(stage.telemetry, subject(prefill=["p-1"], decode=["d-1"]), stage.time(305))
    checks = {check.name: check for check in inspection.checks()}
    for name, value in {"frontend arrivals": 10, "decode running": 8}.items():
        assert (checks[name].value, checks[name].series, checks[name].age_s) == (about(value), 1, about(5))
        assert store.value(checks[name].query, stage.time(305)) == about(value)
    assert checks["frontend ttft"].value == about(0.4)
    assert checks["prefill kvUsage"].series == 0
    assert {name.split()[1] for name, check in checks.items() if check.series is not None} == set(Signal) - {Signal.E2E}
    assert checks["decode engine"].detail == "vllm and dynamo serving llama, on 1 scrape target"
    assert "with different job;" in checks["decode duplicates"].detail
    assert "prefill duplicates" not in checks
    assert checks["scrape interval"].detail.startswith("every 15 s,")
    assert inspection.request_durations().mean == about(100)


@given(pod("a-1", vllm()))
def test_inspecting_pods_that_prometheus_does_not_know_says_so(stage):
    unknown = subject(spec={"queries": {"arrivals": "7"}}, aggregated=["b-1"])
    checks = {check.name: check for check in Inspection(stage.telemetry, unknown, stage.time()).checks()}
    assert "scrape interval" not in checks
    assert (checks["policy arrivals"].query, checks["policy arrivals"].value) == ("7", 7)
    assert checks["aggregated engine"].status is Status.FAIL
    assert '"b-1"' in checks["aggregated engine"].detail


@given(
    pod("by-behaviour", vllm(tokens=(1000, 1), itl=0) | dynamo_worker("backend")),
    pod("by-label", dynamo_worker("prefill")),
    pod("mislabelled", vllm() | dynamo_worker("prefill")),
    pod("sglang-decode", sglang(kind="decode")),
    pod("front", frontend() | frontend(model="qwen")),
    pod("elsewhere", vllm(), namespace="other"),
    static("10.0.0.1:8000", vllm(), {"component": "worker"}),
)
def test_discovery_leaves_out_frontends_and_tells_roles_from_behaviour_before_labels(stage):
    pods = discover(stage.telemetry.querier(stage.time()), "serving")
    assert [(one.name, one.engine, one.model, one.role) for one in pods] == [
        ("10.0.0.1:8000", "vllm", "llama", None),
        ("by-behaviour", "vllm", "llama", (Role.PREFILL, "its answers are one token long")),
        ("by-label", "dynamo", None, (Role.PREFILL, 'its series have dynamo_component="prefill"')),
        ("mislabelled", "vllm", "llama", None),
        ("sglang-decode", "sglang", "llama", (Role.DECODE, 'its series have engine_type="decode"')),
    ]
    assert pods[0].labels["component"] == "worker"
