"""Two kinds of replica: a fast one at $9 an hour, and one at $2 that takes twice as long over everything."""

import json

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.policy import WorkloadId, parse_policy
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import RequestFleet, Router
from sla_planner.simulation.fleet.steady import SteadyFleet, SteadyReplica
from sla_planner.simulation.rivals import Rivals, run_fixed
from sla_planner.simulation.run import no_progress, run
from sla_planner.simulation.setup import Setup
from tests.simulation.histories import backtest_of
from tests.simulation.small import AGGREGATED, HARDWARE, PROFILE, poisson_trace, slower, write_trace

FAST, SLOW = (WorkloadId.of(AGGREGATED, name) for name in ("fast", "slow"))
BOTH = {FAST: HARDWARE, SLOW: Hardware(slower(PROFILE, 2, 2))}


def resource(most_slow):
    variants = [
        {"name": name, "scaleTargetRef": {"name": name}, "minReplicas": 0, "maxReplicas": most, "costPerHour": price}
        | {"gpusPerReplica": 1, "startupTime": "30s"}
        for name, most, price in (("fast", 16, 9), ("slow", most_slow, 2))
    ]
    spec = {"objective": {"ttft": "1s", "itl": "80ms"}, "components": {"aggregated": {"variants": variants}}}
    return {"apiVersion": "sla-planner.dev/v1alpha1", "kind": "SLAPolicy", "metadata": {"name": "llama"}, "spec": spec}


def setup_with(most_slow):
    return Setup(parse_policy(resource(most_slow)))


@pytest.mark.parametrize("router", Router)
@pytest.mark.parametrize("most_slow", [3, 16])
def test_no_mix_is_cheaper_than_the_fixed_fleet_found(most_slow, router):
    setup, fleet = setup_with(most_slow), RequestFleet(poisson_trace((120, 8)), BOTH, 60, router)
    best = Rivals(setup, fleet, no_progress).best_fixed()
    mixes = [{FAST: fast, SLOW: slow} for fast in range(5) for slow in range(most_slow + 1) if fast + slow]
    cheaper = [mix for mix in mixes if setup.cost_per_hour(mix) < setup.cost_per_hour(best.peak_replicas)]
    assert best.attainment >= 0.95 > max(run(setup, fleet, mix).attainment for mix in cheaper)


def test_both_fleets_agree_that_the_slow_variant_misses_first_under_round_robin():
    trace, mix = poisson_trace((900, 10)), {FAST: 2, SLOW: 3}
    fleets = (
        RequestFleet(trace, BOTH, 60),
        SteadyFleet({key: SteadyReplica(key, BOTH[key], 1000, 100) for key in BOTH}, 10),
    )
    exact, steady = (run_fixed(setup_with(3), fleet, mix).attainment for fleet in fleets)
    assert 0.5 < exact < 0.95
    assert steady == pytest.approx(exact, abs=0.05)


@pytest.mark.slow
def test_a_backtest_learns_each_variant_and_finds_the_cheapest_mix():
    setup, fleet = setup_with(16), RequestFleet(poisson_trace((450, 6), (450, 9)), BOTH, 15)
    result = backtest_of(setup, fleet, {FAST: 3, SLOW: 4})
    true = Rivals(setup, fleet, no_progress).best_fixed().peak_replicas
    assert result.options["fixed"].peak_replicas == pytest.approx(true, abs=1)
    assert result.options["actual"].cost == pytest.approx((3 * 9 + 4 * 2) * 900 / 3600, rel=0.02)
    assert result.options["planner"].meets
    assert " for $" in result.report().verdict


@pytest.fixture
def command(tmp_path):
    """Runs one on the policy, and on a folder with a profile for each variant."""
    for name, factor in (("fast", 1), ("slow", 2)):
        (tmp_path / name).mkdir()
        prefill = {"prefill_isl": [1, 4000], "prefill_ttft": [0.1, 400 * factor]}
        decode = {"x_kv_usage": [0.04, 0.8], "y_context_length": [4000] * 2, "z_itl": [11 * factor, 30 * factor]}
        (tmp_path / name / "prefill_raw_data.json").write_text(json.dumps(prefill))
        (tmp_path / name / "decode_raw_data.json").write_text(json.dumps(decode | {"max_kv_tokens": 100_000}))
    (tmp_path / "policy.yaml").write_text(json.dumps(resource(8)))
    shared = ["--policy", tmp_path / "policy.yaml", "--profile", tmp_path, "--report", tmp_path / "report.html"]
    return lambda *arguments: CliRunner().invoke(
        main, list(map(str, (*arguments, *shared))), env={"KUBECONFIG": None}, catch_exceptions=False
    )


def test_simulate_shows_each_variant_and_the_money(command, tmp_path):
    trace = write_trace(tmp_path, poisson_trace((300, 5)))
    shown = " ".join(command("simulate", trace, "--router", "least-loaded").stdout.split())
    for told in ("fast replicas", "slow replicas", "least loaded", " for $", "aggregated/slow"):
        assert told in shown


def test_plan_spills_over_to_the_dear_variant_and_refuses_a_budget_of_unnamed_gpus(command):
    traffic = "--rate", 8, "--times", 3, "--input-tokens", 1000, "--output-tokens", 100
    now, tripled = json.loads(command("plan", *traffic, "--json").stdout)["traffic"]
    assert now["replicas"][FAST] == 0 < tripled["replicas"][FAST]
    assert now["monthly_cost"] == 730 * 2 * now["replicas"][SLOW]
    assert "the policy has variants" in command("plan", *traffic, "--gpus", 8).stderr
