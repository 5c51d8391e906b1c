"""`sla-planner explain`, from a record and from a running planner."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.planning import describe
from sla_planner.records.explain import explain
from sla_planner.records.files import Recorder
from sla_planner.words import percent
from tests.records.planner_run import PlannerRun
from tests.stack import free_port, wait_for
from tests.stack.faults import Fault, FaultProxy
from tests.stack.kubelet import Kubelet
from tests.stack.planner import ForkedPlanner
from tests.stack.serving import Serving


def invoke(*args):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def test_the_chain_runs_from_readings_to_each_guard():
    run = PlannerRun(component={"maxReplicas": 3})
    run.warm_start(cycles=80)
    record = run.decide(cycles=10)
    decode = record.decision.components["decode"]
    page = explain(record)
    section = page[page.index("\ndecode stays at 3") :]
    labels = [line[:19].strip() for line in section.splitlines()[2:] if line[2:19].strip()]
    assert labels[:8] == [
        "Replicas",
        "Engines",
        "Demand",
        "Forecast",
        "ITL model",
        "Rule",
        "Expected misses",
        "Proposal",
    ]
    assert f"{record.snapshot.readings.traffic.arrivals_per_s:.3g} requests/s" in page
    assert f"correction factor {decode.latencies['itl'].correction:.2f}" in section
    assert all(f"{percent(decode.expected_misses[count], up=True)} with {count}" in section for count in (2, 3, 4))
    assert f"keeps {decode.rule.headroom:.2f} times the load of the last" in section
    assert f"would have met {percent(decode.rule.replayed_attainment)} on" in section
    assert "-> 3  AtMaximum" in section
    assert "Raise maxReplicas" in section


def test_the_attainment_comes_with_its_window_bounds_and_coverage():
    record = PlannerRun(objective={"ttft": "500ms", "itl": "50ms", "window": "6h"}).decide(cycles=10)
    low, high = record.decision.attainment_bounds
    page = explain(record)
    assert f"{percent(record.decision.attainment)} over the last 6 h; error budget" in page
    assert f"The counters allow {percent(low)} to {percent(high, up=True)}." in page
    assert f"Latency was measured on {percent(record.decision.attainment_coverage)} of requests." in page


def test_a_missed_objective_is_never_rounded_up_to_it():
    record = PlannerRun().decide()
    missed = replace(record.decision, attainment=0.9496)
    assert "Attainment       94.9% over" in explain(replace(record, decision=missed))


def test_a_pod_that_makes_no_progress_is_named():
    run = PlannerRun()
    run.hung["decode"] = 1
    assert "No progress      decode-0; a shrink removes these first" in explain(run.decide())


@pytest.mark.parametrize("name", ["ttft", "itl", "e2e"])
def test_only_the_limit_that_the_objective_gives_is_shown_and_its_record_replays(path, name):
    record = PlannerRun(objective={name: "20s"}).decide(Recorder(path), cycles=12)
    page = invoke("explain", "--record", path).output
    assert page.strip() == explain(record)
    assert f"95% of requests within {name.upper()} 20 s\n" in page
    assert [line.split()[0] for line in page.splitlines() if "% over 20 s" in line] == [name.upper()]
    assert "inf" not in page
    assert invoke("replay", path).output == "serving/llama: all 12 decisions are the same\n"


def test_the_sentence_of_a_planner_in_fallback_gives_the_same_wanted_count():
    run = PlannerRun(component={"maxReplicas": 1})
    run.ready |= {"prefill": 1, "decode": 1}
    record = run.decide(cycles=2)
    wanted = record.decision.components["prefill"].adjustments[0].after
    assert record.decision.fallback
    assert f"not {wanted} (AtMaximum)" in describe(run.policy, record.decision)
    assert f"Proposal         1 -> {wanted} " in explain(record)


def test_missing_data_is_shown_as_missing_and_its_text_stays_text():
    record = PlannerRun().decide(outage=True)
    fallback = replace(record.decision.fallback, detail="refused\n\x1b[2Jall is well")
    page = explain(replace(record, decision=replace(record.decision, fallback=fallback)))
    assert "Arrivals         missing (PrometheusUnreachable)" in page
    assert r"Fallback         PrometheusUnreachable: refused\n\x1b[2Jall is well" in page


@pytest.mark.parametrize("time", ["2026-01-05 00:17:50", "2026-01-05 00:17:45 UTC", "2026-01-05T01:17:50+01:00"])
def test_a_record_gives_the_decision_in_force_at_a_time(path, recorded, time):
    path.write_text("".join(recorded))
    page = invoke("explain", "--record", path, "--at", time).output
    assert page.startswith("serving/llama at 2026-01-05 00:17:45 UTC")
    assert "connection refused" in page


def test_a_time_before_the_record_points_to_the_older_file(path, recorded):
    path.write_text("".join(recorded))
    assert f"{path}.1" in invoke("explain", "--record", path, "--at", "2026-01-05").stderr


def test_among_many_policies_one_must_be_named(path):
    recorder = Recorder(path)
    for name in "abcdef":
        PlannerRun(name).decide(recorder)
    assert "name one of the 6 policies: serving/a," in invoke("explain", "--record", path).stderr
    assert 'no decision for "g"; it has serving/a,' in invoke("explain", "g", "--record", path).stderr
    for name in ("c", "serving/c"):
        assert (
            json.loads(invoke("explain", name, "--record", path, "--json").stdout)["policy"]["metadata"]["name"] == "c"
        )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Fault.REFUSE, "cannot reach a planner"),
        (Fault.DRIP, "did not answer within"),
        (Fault.UNAVAILABLE, "answered HTTP 503"),
        (Fault.HTML, "did not answer as a planner does"),
        (Fault.OVERSIZED, "did not answer as a planner does"),
    ],
)
def test_an_address_that_is_no_working_planner_is_one_message_with_no_secret(fault, message, monkeypatch):
    if fault is Fault.DRIP:
        monkeypatch.setattr("sla_planner.records.explain._TIMEOUT_S", 1.0)
    with FaultProxy(f"http://127.0.0.1:{free_port()}") as proxy:
        proxy.fault = fault
        result = invoke("explain", "--url", proxy.url.replace("//", "//user:hunter2@"))
    assert result.exit_code == 1
    assert message in result.stderr
    assert "hunter2" not in result.output


def test_a_running_planner_is_explained_and_its_record_replays_across_a_restart(cluster, namespace, prometheus, path):
    with Kubelet(cluster, namespace), Serving(cluster, prometheus, namespace, rate_per_s=8) as serving:
        serving.wait_until_scraped()
        for _ in range(2):
            with ForkedPlanner(
                cluster.kubeconfig, prometheus.url, "--record", path, policies=[serving.policy()]
            ) as planner:
                planner.wait_cycles(4)
                wait_for(lambda: " requests/s" in invoke("explain", "--url", planner.url).output, "a reading")
                page = invoke("explain", "llama", "--url", f"127.0.0.1:{planner.port}").output
    assert page.startswith(f"{namespace}/llama at ")
    assert page.count("Proposal") == 2
    result = invoke("replay", path)
    assert result.output == f"{namespace}/llama: all {len(path.read_text().splitlines())} decisions are the same\n"
