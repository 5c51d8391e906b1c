"""`plan` on a profile, checked against the fleet that serves every request. test_history.py has it on a history."""

import json
from itertools import pairwise

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.policy import Role
from sla_planner.profiles import load_profile
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import no_progress, run
from tests.simulation.small import poisson_trace, setup_of
from tests.stack.serving import policy
from tests.test_profiles import as_json

TRAFFIC = ["--rate", "30", "--input-tokens", "1000", "--output-tokens", "100"]
OBJECTIVE = ["--ttft", "400ms", "--itl", "20ms"]


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    return as_json(tmp_path_factory.mktemp("profile"))


def plan(*arguments):
    return CliRunner().invoke(main, ["plan", *map(str, arguments)], env={"KUBECONFIG": None}, catch_exceptions=False)


def answers(*arguments):
    outcome = plan(*arguments, "--json")
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


@pytest.fixture(scope="module", params=[[], ["--aggregated"]], ids=["prefill and decode", "aggregated"])
def result(request, profile):
    return answers("--profile", profile, *TRAFFIC, *OBJECTIVE, "--gpus", 20, *request.param)


def exactly(profile, answer, factor=1.0):
    """The setup, the request-level fleet and the replicas of an answer."""
    setup = setup_of(**answer["objective"], aggregated="aggregated" in answer["replicas"])
    rate, hardware = answer["requests_per_s"] * factor, Hardware(load_profile(profile))
    fleet = RequestFleet(poisson_trace((8000 / rate, rate)), dict.fromkeys(setup.workloads, hardware), 60)
    return setup, fleet, {Role(key): count for key, count in answer["replicas"].items()}


@pytest.mark.slow
def test_each_fleet_is_within_a_replica_or_a_tenth_of_the_true_one(result, profile):
    curves = result["curves"]
    for answer in (*result["traffic"], curves["ttft"][1], curves["itl"][0], curves["itl"][-1], curves["attainment"][0]):
        setup, fleet, replicas = exactly(profile, answer)
        true = Rivals(setup, fleet, no_progress).cheapest_fixed(replicas).peak_replicas
        assert answer["gpus"] == pytest.approx(sum(true.values()), abs=1, rel=0.1), answer


def test_the_most_traffic_is_within_a_tenth_of_the_true_limit(result, profile):
    assert [answer["gpus"] for answer in result["limits"]] == [result["traffic"][0]["gpus"], 20]
    for answer in result["limits"]:
        below, above = (run(*exactly(profile, answer, factor)).attainment for factor in (0.9, 1.1))
        assert below > 0.95 > above


def test_a_looser_objective_never_costs_more_and_unpriced_cost_is_gpu_hours(result):
    for curve in result["curves"].values():
        costs = [answer["monthly_cost"] for answer in curve if answer["replicas"]]
        assert all(tighter >= looser for tighter, looser in pairwise(costs))
    assert result["curves"]["itl"][0]["gpus"] > result["curves"]["itl"][-1]["gpus"]
    assert result["traffic"][0]["monthly_cost"] == 730 * result["traffic"][0]["gpus"]
    assert "GPU-hours a month" in result["verdict"]
    assert "$" not in json.dumps(result)


def test_a_policy_gives_the_objective_the_prices_and_the_maximum(profile, tmp_path):
    resource = policy("serving", component={"gpusPerReplica": 2, "maxReplicas": 5})
    resource["spec"]["components"]["decode"]["costPerHour"] = 10
    (path := tmp_path / "policy.yaml").write_text(json.dumps(resource))
    partly = answers("--profile", profile, "--policy", path, *TRAFFIC)
    assert partly["cost_unit"] == "GPU-hours"
    assert "prefill has no costPerHour" in " ".join(partly["warnings"])
    assert "At 2x, prefill needs more than its maxReplicas of 5." in partly["warnings"]
    now = answers("--profile", profile, "--policy", path, *TRAFFIC, "--gpu-price", 3, "--itl", "30ms")["traffic"][0]
    assert now["objective"] == {"ttft_s": 0.5, "itl_s": 0.03, "attainment": 0.95}
    assert now["monthly_cost"] == 730 * (6 * now["replicas"]["prefill"] + 10 * now["replicas"]["decode"])


def test_what_is_out_of_reach_or_beyond_the_profile_is_said_in_the_terminal_and_the_report(profile, tmp_path):
    report = tmp_path / "plan.html"
    outcome = plan("--profile", profile, *TRAFFIC, *OBJECTIVE, "--input-tokens", 1500, "--gpus", 1, "--report", report)
    for text in (" ".join(outcome.stdout.split()), report.read_text()):
        assert "no fleet meets" in text
        assert "beyond what the profile measured" in text
    assert "Monthly cost against each limit" in report.read_text()


def test_only_the_limits_that_are_given_have_a_curve(profile):
    result = answers("--profile", profile, *TRAFFIC, "--e2e", "5s", "--aggregated")
    assert list(result["curves"]) == ["e2e", "attainment"]
    setup, fleet, replicas = exactly(profile, result["traffic"][0])
    assert Rivals(setup, fleet, no_progress).cheapest_fixed(replicas).peak_replicas == pytest.approx(replicas, abs=1)


def test_an_objective_that_nothing_meets_is_the_verdict(tmp_path):
    result = answers("--profile", "demo", *TRAFFIC, "--ttft", "1s", "--itl", "5ms", "--report", tmp_path / "plan.html")
    assert result["verdict"].startswith("The objective cannot be met at 30 requests a second")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--policy with --prometheus-url"),
        (["--profile", "demo", *OBJECTIVE], "--rate, --input-tokens and --output-tokens"),
        (["--profile", "demo", *TRAFFIC], "--ttft, --itl or --e2e"),
        (["--input-tokens", 5], "need --profile"),
        (["--profile", "demo", *TRAFFIC, *OBJECTIVE, "--startup", "10s"], "--startup needs a history"),
        (["--times", "nan"], "not a number from"),
    ],
)
def test_what_is_missing_is_named(arguments, message):
    outcome = plan(*arguments)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert message in outcome.stderr
