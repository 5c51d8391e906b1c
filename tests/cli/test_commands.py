"""What all commands share: quick help, exit codes, and options from the environment."""

import json
import os
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from tests.stack import free_port
from tests.stack.serving import policy

COMMANDS = {name: main.get_command(click.Context(main), name) for name in main.list_commands(click.Context(main))}
OWN_ENVIRONMENT = {name: None for name in os.environ if name.startswith(("SLA_PLANNER_", "KUBE"))}


def invoke(*args, **env):
    return CliRunner().invoke(main, list(map(str, args)), env=OWN_ENVIRONMENT | env, catch_exceptions=False)


@pytest.fixture
def closed_url():
    return f"http://127.0.0.1:{free_port()}"


@pytest.fixture
def policy_file(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text(json.dumps(policy("serving")))
    return path


def test_help_imports_no_library_but_click():
    script = """
import sys
before = set(sys.modules)
from sla_planner.cli import main
for command in ([], *([name] for name in sys.argv[1:])):
    main([*command, "--help"], standalone_mode=False)
print(*sorted({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))
"""
    result = subprocess.run([sys.executable, "-c", script, *COMMANDS], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] == "click sla_planner"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_help_and_a_variable_named_after_it(name):
    for option in (param for param in COMMANDS[name].params if isinstance(param, click.Option)):
        assert option.help, option.opts
        assert option.envvar == "SLA_PLANNER" + option.opts[0][1:].upper().replace("-", "_")


@pytest.mark.parametrize("name", ["run", "init", "doctor", "backtest", "explain"])
def test_no_address_is_guessed(name, policy_file):
    result = invoke(name, SLA_PLANNER_POLICY=str(policy_file))
    assert result.exit_code == 2
    assert ("--url" if name == "explain" else "--prometheus-url") in result.stderr


@pytest.mark.parametrize("name", ["run", "doctor", "backtest"])
def test_a_bad_policy_exits_2_before_any_server_is_asked(name, policy_file, closed_url):
    policy_file.write_text(policy_file.read_text().replace("500ms", "500"))
    result = invoke(name, "--policy", policy_file, "--prometheus-url", closed_url)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr == f"Error: {policy_file}:1: spec.objective.ttft: 500 has no unit; write 500ms or 500s\n"


def test_options_come_from_the_environment_and_a_failed_check_exits_1(policy_file, closed_url):
    variables = {"POLICY": str(policy_file), "PROMETHEUS_URL": closed_url, "JSON": "true"}
    result = invoke("doctor", **{f"SLA_PLANNER_{name}": value for name, value in variables.items()})
    checks = json.loads(result.stdout)["checks"]
    assert result.exit_code == 1
    assert [(check["name"], check["status"]) for check in checks] == [("Kubernetes", "fail"), ("Prometheus", "fail")]
    assert closed_url in checks[1]["detail"]


def test_an_option_wins_over_its_variable(policy_file, closed_url):
    result = invoke("doctor", "--policy", policy_file, "--prometheus-url", closed_url, SLA_PLANNER_POLICY="absent.yaml")
    assert result.exit_code == 1


def test_an_unknown_command_is_bad_usage():
    assert invoke("scale").exit_code == 2
