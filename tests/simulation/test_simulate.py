import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from tests.simulation.small import poisson_trace, write_trace
from tests.test_profiles import as_json


@pytest.fixture
def arguments(tmp_path):
    trace = write_trace(tmp_path, poisson_trace((90, 2), (90, 12), (90, 1)))
    return ["simulate", trace, "--profile", str(as_json(tmp_path)), "--ttft", "1s", "--itl", "20ms"]


def simulate(arguments, *more):
    result = CliRunner().invoke(main, [*arguments, *more], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.slow
def test_json_is_the_same_from_run_to_run(arguments):
    arguments += ["--json", "--gpu-price", "$2.50"]
    first = simulate(arguments)
    command = [sys.executable, "-m", "sla_planner", *arguments]  # another process orders its sets differently
    assert subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "random"}, text=True) == first
    result = json.loads(first)
    assert result["fixed"]["meets_objective"]
    assert result["planner"]["peak_gpus"] > min(result["timeline"]["prefill_replicas"]) + 1
    assert result["hpa"]["cost"] == pytest.approx(2.5 * result["hpa"]["gpu_hours"], abs=0.01)


def test_one_component_can_do_both(arguments):
    result = json.loads(simulate(arguments, "--aggregated", "--gpus-per-replica", "8", "--json"))
    assert result["fixed"]["peak_gpus"] == 8 * result["fixed"]["peak_replicas"]["aggregated"]


def test_the_demos_hardware_has_a_name(arguments):
    result = json.loads(simulate(arguments, "--profile", "demo", "--ttft", "3s", "--itl", "80ms", "--json"))
    assert result["fixed"]["meets_objective"]
    assert result["fixed"]["peak_gpus"] == 4 * sum(result["fixed"]["peak_replicas"].values())


@pytest.mark.parametrize(("name", "limit_s"), [("ttft", 0.3), ("itl", 0.008), ("e2e", 2)])
@pytest.mark.slow
def test_one_limit_is_enough(arguments, tmp_path, name, limit_s):
    more = f"--{name}", f"{limit_s}s", "--json", "--report", str(tmp_path / "report.html")
    result = json.loads(simulate(arguments[:4], *more))
    assert result["objective"] == {
        "ttft_s": None,
        "itl_s": None,
        "e2e_s": None,
        "attainment": 0.95,
        f"{name}_s": limit_s,
    }
    assert result["fixed"]["meets_objective"]
    assert sum(result["fixed"]["peak_replicas"].values()) > 2
    assert f"{name.upper()} p95" in (tmp_path / "report.html").read_text()


def test_too_few_replicas_are_said_to_be_too_few(arguments):
    output = " ".join(simulate(arguments, "--max-replicas", "1", "--ttft", "250ms").split())
    assert "No fixed fleet within the replica limits meets the objective" in output
    assert "The planner misses the objective" in output


@pytest.mark.parametrize("rows", ["0,100,1\n", "0,100,20\n" * 3, "0,100,20\n900,900000,20\n"])
def test_a_tiny_trace_still_gets_a_result_and_a_report(arguments, tmp_path, rows):
    (tmp_path / "trace.csv").write_text("Timestamp,Request tokens,Response tokens\n" + rows)
    assert "The planner m" in simulate(arguments, "--report", str(tmp_path / "report.html"))
    assert "<h1>The planner m" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--ttft", "2"], "write it like"),
        (["--itl", "0ms"], "must be between"),
        (["--attainment", "100%"], "--attainment"),
        (["--gpu-price", "nan"], "not a price"),
        (["--profile", "nowhere"], "no prefill profile in nowhere"),
        (["--report", "nowhere/report.html"], "not a folder"),
        (["--input-column", "prompt"], "not those given (prompt)"),
    ],
)
def test_a_bad_option_is_named(arguments, more, message):
    result = CliRunner().invoke(main, [*arguments, *more])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_report_never_overwrites_the_trace(arguments, tmp_path):
    before = (tmp_path / "trace.csv").read_text()
    assert CliRunner().invoke(main, [*arguments, "--report", arguments[1]]).exit_code == 2
    assert (tmp_path / "trace.csv").read_text() == before
