"""`backtest`, `plan` and `simulate` on a real Prometheus that holds hours of engine metrics from fixed fleets."""

import json
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.errors import PlannerError
from sla_planner.policy import load_policies
from sla_planner.simulation.backtest import backtest as backtest_calibrated
from sla_planner.simulation.backtest import calibrated, read_recording
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.review import Reviewed, review_model
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import no_progress
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.demand import Trace
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.prometheus.client import Client
from sla_planner.telemetry.prometheus.connection import Connection
from tests import stack
from tests.simulation.histories import DAY_S, Deployment, daily_trace
from tests.simulation.small import AGGREGATED, DECODE, PREFILL, PROFILE, setup_of, slower, write_trace

pytestmark = pytest.mark.slow

HOUR_S, SCRAPE_S = 3600, 120
START_S = (int(time.time()) // DAY_S - 3) * DAY_S
SLOW = slower(PROFILE, 10, 4)
LONG = daily_trace(days=17 / 24, peak_per_s=1, input_tokens=2000, output_tokens=400)
GAP = range(4 * HOUR_S, 6 * HOUR_S)
OVERSIZED = Deployment("oversized", "dynamo", {PREFILL: 6, DECODE: 6}, Hardware(SLOW), LONG, 10, 0.1, unscraped_s=GAP)
UNDERSIZED = Deployment(
    "undersized", "vllm", {AGGREGATED: 4}, Hardware(SLOW), daily_trace(1 / 8, 4, 2000, 400), 10, 0.2
)
SWAMPED = replace(UNDERSIZED, namespace="swamped", replicas={AGGREGATED: 1}, trace=daily_trace(0.05, 20, 2000, 400))


def resize_and_slow_down(fleet, offset_s):
    """3 replicas in even hours and 5 in odd ones, on GPUs that lose half their speed at 02:00."""
    fleet.set_pods(AGGREGATED, [f"aggregated-{index}" for index in range(5 if offset_s // HOUR_S % 2 else 3)])
    fleet.slowdown = 2.0 if offset_s > 2 * HOUR_S else 1.0


CHANGING = replace(
    UNDERSIZED,
    namespace="changing",
    engine="sglang",
    trace=daily_trace(0.15, 1, 2000, 400),
    meddle=resize_and_slow_down,
)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Prometheus, and the attainment that each fleet really had."""
    with (path := tmp_path_factory.mktemp("history") / "history.om").open("w") as file:
        attainments = {
            deployment.namespace: deployment.record(file, START_S, SCRAPE_S)
            for deployment in (OVERSIZED, UNDERSIZED, SWAMPED, CHANGING)
        }
        file.write("# EOF\n")
    with stack.Prometheus(history=path) as prometheus:
        yield prometheus, attainments


def backtest(recorded, policy, *more, since_h=17, until_h=17, command="backtest", kubeconfig=None):
    until = f"{datetime.fromtimestamp(START_S + until_h * HOUR_S, UTC):%Y-%m-%dT%H:%M}"
    options = ["--policy", str(policy), "--prometheus-url", recorded[0].url, "--since", f"{since_h}h", "--until", until]
    return CliRunner().invoke(main, [command, *options, *more], env={"KUBECONFIG": kubeconfig}, catch_exceptions=False)


def result_of(outcome):
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


@pytest.fixture(scope="module")
def oversized(recorded, tmp_path_factory):
    policy = OVERSIZED.write_policy(tmp_path_factory.mktemp("policy"))
    return result_of(backtest(recorded, policy, "--json", "--gpu-price", "2"))


def test_it_finds_the_saving_on_an_oversized_fleet(recorded, oversized):
    assert oversized["actual"]["attainment"] == pytest.approx(recorded[1]["oversized"], abs=0.01)
    assert oversized["planner"]["meets_objective"]
    assert oversized["saving"] > 0.4
    assert "fewer than what ran, saving $" in oversized["verdict"]
    assert not oversized["needs_more_gpus"]


def test_its_best_fixed_fleet_is_within_a_replica_of_the_true_one(oversized):
    found = oversized["fixed"]["peak_replicas"]
    true = true_fleet(OVERSIZED, LONG, found)
    assert abs(sum(found.values()) - sum(true.values())) <= 1


def test_it_reproduces_what_ran_and_says_where_it_extrapolates(oversized):
    reproduction = oversized["reproduction"]
    assert reproduction["simulated_attainment"] == pytest.approx(reproduction["observed_attainment"], abs=0.02)
    assert max(reproduction["ttft_error"], reproduction["itl_error"]) < 0.1
    assert "extrapolated" in " ".join(oversized["warnings"])
    assert "poorly" not in " ".join(oversized["warnings"])


def test_a_gap_is_shown_and_left_out(oversized):
    (gap,) = oversized["gaps"]
    offset_s = oversized["start_unix_s"] - START_S
    assert (offset_s + gap["start_s"], offset_s + gap["end_s"]) == pytest.approx((GAP.start, GAP.stop), abs=400)
    assert oversized["actual"]["gpu_hours"] == pytest.approx(12 * 4 * (17 - 2), rel=0.02)
    outside = (LONG.arrival_s < GAP.start) | (LONG.arrival_s >= GAP.stop)
    assert oversized["requests"] == pytest.approx(outside.sum(), rel=0.01)


def test_it_says_that_an_undersized_fleet_needs_more_gpus(recorded, tmp_path):
    result = result_of(backtest(recorded, UNDERSIZED.write_policy(tmp_path), "--json", since_h=3, until_h=3))
    assert recorded[1]["undersized"] < 0.85
    assert result["actual"]["attainment"] == pytest.approx(recorded[1]["undersized"], abs=0.03)
    assert result["verdict"].startswith("More GPUs are needed")
    assert result["fixed"]["peak_replicas"][AGGREGATED] > 4
    assert result["planner"]["meets_objective"]


def test_a_fleet_that_was_never_calm_needs_more_gpus_too(recorded, tmp_path):
    outcome = backtest(recorded, SWAMPED.write_policy(tmp_path), since_h=1, until_h=1.2)
    assert "more gpus are needed" in outcome.output.lower()


def test_it_follows_a_fleet_that_was_resized_and_warns_of_hardware_that_changed(recorded, tmp_path):
    result = result_of(backtest(recorded, CHANGING.write_policy(tmp_path), "--json", since_h=2.8, until_h=3))
    assert not result["gaps"]
    assert result["actual"]["description"] == "3 to 5 aggregated"
    assert result["actual"]["gpu_hours"] == pytest.approx(4 * (3 * 0.8 + 5 + 3), rel=0.05)
    assert "reproduces what ran poorly" in " ".join(result["warnings"])


def test_a_cluster_that_cannot_be_used_stops_the_run_if_it_was_asked_for(recorded, tmp_path):
    (kubeconfig := tmp_path / "kubeconfig").write_text("{}")
    assert backtest(recorded, UNDERSIZED.write_policy(tmp_path), "--kubeconfig", str(kubeconfig)).exit_code == 2


def test_guesses_and_a_short_history_are_told_in_the_terminal_and_the_report(recorded, tmp_path):
    (kubeconfig := tmp_path / "kubeconfig").write_text("{}")
    policy = OVERSIZED.write_policy(tmp_path, gpusPerReplica=None, startupTime=None)
    report = "--report", str(tmp_path / "report.html")
    outcome = backtest(recorded, policy, *report, since_h=168, until_h=1.5, kubeconfig=str(kubeconfig))
    assert outcome.exit_code == 0
    assert "going on without the cluster in $KUBECONFIG" in outcome.stderr
    for text in (" ".join(outcome.stdout.split()), (tmp_path / "report.html").read_text()):
        for told in (
            "taken to hold 1 GPU",
            "This assumes 1 GPU a replica.",
            "taken to start in 2 min",
            "of the 7 days asked for",
            "What ran",
        ):
            assert told in text


def test_a_cluster_gives_the_gpu_count(recorded, tmp_path, cluster):
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": UNDERSIZED.namespace}})
    cluster.apply(stack.deployment("llama", replicas=0, gpus=8), namespace=UNDERSIZED.namespace)
    fields = {"gpusPerReplica": None, "scaleTargetRef": {"name": "llama"}, "selector": {"namespace": "undersized"}}
    policy = UNDERSIZED.write_policy(tmp_path, **fields)
    outcome = backtest(recorded, policy, "--json", since_h=0.5, until_h=1, kubeconfig=str(cluster.kubeconfig))
    assert result_of(outcome)["actual"]["peak_gpus"] == 4 * 8


def between(trace, from_h, until_h):
    kept = (trace.arrival_s > from_h * HOUR_S) & (trace.arrival_s < until_h * HOUR_S)
    return Trace(trace.arrival_s[kept] - from_h * HOUR_S, trace.input_tokens[kept], trace.output_tokens[kept])


def true_fleet(deployment, trace, near):
    setup = setup_of(AGGREGATED in deployment.replicas, ttft_s=deployment.ttft_s, itl_s=deployment.itl_s)
    fleet = RequestFleet(trace, dict.fromkeys(setup.workloads, deployment.hardware), SCRAPE_S)
    return Rivals(setup, fleet, no_progress).best_fixed({key: near[key] for key in setup.workloads}).peak_replicas


def test_a_plan_for_more_traffic_is_within_a_replica_or_a_tenth_of_the_truth(recorded, tmp_path):
    policy = OVERSIZED.write_policy(tmp_path, costPerHour=10)
    result = result_of(backtest(recorded, policy, "--json", "--times", "3x", since_h=3, command="plan"))
    tripled = between(daily_trace(17 / 24, 3, 2000, 400), 14, 17)
    answer, (present,) = result["traffic"][1], result["limits"]
    replicas = sum(answer["replicas"].values())
    assert replicas == pytest.approx(sum(true_fleet(OVERSIZED, tripled, answer["replicas"]).values()), abs=1, rel=0.1)
    assert answer["monthly_cost"] == 730 * 10 * replicas
    assert present["replicas"] == OVERSIZED.replicas
    assert present["extrapolated"]
    assert result["traffic"][0]["requests_per_s"] < present["requests_per_s"] < answer["requests_per_s"]


def test_a_plan_prices_the_planner_first_and_a_faster_start_up(recorded, tmp_path):
    policy = OVERSIZED.write_policy(tmp_path, costPerHour=10, startupTime="20m")
    result = result_of(backtest(recorded, policy, "--json", "--startup", "15s", since_h=10, command="plan"))
    now, doubled = result["traffic"]
    assert result["actual"]["monthly_cost"] == 730 * 10 * 12
    assert now["planner"]["monthly_cost"] < doubled["planner"]["monthly_cost"]
    assert result["verdict"].index("the planner costs $") < result["verdict"].index("a fixed fleet costs $")
    assert f"peaks at {now['planner']['peak_gpus']} GPUs" in result["verdict"]
    slow, fast = (answer["planner"]["monthly_cost"] for answer in result["startup"])
    assert fast < slow == now["planner"]["monthly_cost"]
    assert "Starting in 15 s saves $" in result["verdict"]
    for name in ("ttft", "itl", "attainment"):
        costs = [answer["monthly_cost"] for answer in result["curves"][name] if answer["replicas"]]
        assert costs == sorted(costs, reverse=True)
        assert costs[0] > costs[-1]


def test_the_present_fleet_of_a_plan_is_the_peak_and_not_the_last_count(recorded, tmp_path):
    result = result_of(
        backtest(recorded, CHANGING.write_policy(tmp_path), "--json", since_h=1.5, until_h=2.05, command="plan")
    )
    assert (result["limits"][0]["question"], result["limits"][0]["gpus"]) == ("Present fleet at its peak", 5 * 4)


def test_simulate_can_use_the_hardware_learned_from_the_history(recorded, tmp_path):
    trace = daily_trace(0.01, 10, 2000, 400)
    path = write_trace(tmp_path, trace)
    policy = OVERSIZED.write_policy(tmp_path)
    result = result_of(backtest(recorded, policy, path, "--json", since_h=2, command="simulate"))
    found = result["fixed"]["peak_replicas"]
    assert result["objective"]["ttft_s"] == OVERSIZED.ttft_s
    assert result["fixed"]["peak_gpus"] == 4 * sum(found.values())
    assert abs(sum(found.values()) - sum(true_fleet(OVERSIZED, trace, found).values())) <= 1


def test_across_a_rollout_only_the_new_pods_are_learned_and_judged(recorded, tmp_path):
    (policy,) = load_policies(CHANGING.write_policy(tmp_path))
    rollout_s, end_s, client = START_S + 2.1 * HOUR_S, START_S + 3.5 * HOUR_S, Client(Connection(recorded[0].url))
    history = read_recording(
        client, Subject(policy, template_since_s={AGGREGATED: rollout_s}), START_S, end_s, no_progress
    )
    result = backtest_calibrated(calibrated(Setup(policy), history, no_progress), no_progress).report()
    assert result.data["start_unix_s"] == pytest.approx(rollout_s, abs=2 * SCRAPE_S)
    found, slowed = result.data["fixed"]["peak_replicas"], replace(CHANGING, hardware=Hardware(slower(SLOW, 2, 2)))
    true = true_fleet(slowed, between(CHANGING.trace, 2.1, 3.5), found)
    assert found[AGGREGATED] == pytest.approx(true[AGGREGATED], abs=1)
    assert result.data["planner"]["meets_objective"]
    (note,) = (warning for warning in result.warnings if not warning.startswith("The planner loads"))
    assert note.startswith("A rollout ended at")  # neither a poor fit, nor a cold start: the earlier load is known
    after_the_data = Subject(policy, template_since_s={AGGREGATED: START_S + 9 * HOUR_S})
    with pytest.raises(PlannerError, match="so the history before it is left out"):
        read_recording(client, after_the_data, START_S, START_S + 10 * HOUR_S, no_progress)


def test_a_review_keeps_the_whole_period_and_judges_each_side_of_a_rollout_on_its_own_hardware(recorded, tmp_path):
    (policy,) = load_policies(CHANGING.write_policy(tmp_path))
    client, end_s = Client(Connection(recorded[0].url)), START_S + 3.5 * HOUR_S

    def reviewed(rollout_h):
        subject = Subject(policy, template_since_s={AGGREGATED: START_S + rollout_h * HOUR_S})
        history = read_recording(client, subject, START_S, end_s, no_progress, whole=True)
        return review_model(Reviewed("changing", "llama"), Setup(policy), history, no_progress)

    slowed, just_now = reviewed(2.1), reviewed(3.45)
    for model in (slowed, just_now):
        assert model.actual.gpu_hours == pytest.approx(4 * (3 + 5 + 3 + 2.5), rel=0.05)
        assert model.planner.hours == model.actual.hours
    assert "poorly" not in " ".join(slowed.warnings)
    assert slowed.planner.gpus[-30:].mean() > 1.5 * slowed.planner.gpus[80:110].mean()
    assert "The time after the rollout counts as it ran" in " ".join(just_now.warnings)
    assert just_now.planner.gpus[-1] == just_now.actual.gpus[-1]


def test_a_selector_that_matches_nothing_is_reported_with_what_exists(recorded, tmp_path):
    outcome = backtest(recorded, UNDERSIZED.write_policy(tmp_path, selector={"job": "vlm"}), since_h=1, until_h=3)
    assert outcome.exit_code == 1
    assert "SelectorMatchesNothing" in outcome.stderr
    assert '"vllm"' in outcome.stderr


def test_an_unreachable_prometheus_is_one_message(tmp_path):
    options = (
        "--policy",
        str(OVERSIZED.write_policy(tmp_path)),
        "--prometheus-url",
        f"http://127.0.0.1:{stack.free_port()}",
    )
    outcome = CliRunner().invoke(main, ["backtest", *options], env={"KUBECONFIG": None}, catch_exceptions=False)
    assert (outcome.exit_code, outcome.stdout) == (1, "")
    assert "Prometheus" in outcome.stderr
