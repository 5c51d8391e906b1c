"""The commands, run in this process on the real servers."""

import json

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from tests.stack import wait_for

# What a loaded test machine causes now and then, by delaying a scrape or a query.
HICCUPS = {"StaleData", "PodsNotScraped", "PrometheusUnreachable", "Recovering", "ContradictoryData"}


@pytest.fixture
def command(cluster, prometheus):
    def command(name, *args, kubeconfig=cluster.kubeconfig, url=prometheus.url):
        argv = [name, "--kubeconfig", kubeconfig, "--prometheus-url", url, *args]
        return CliRunner().invoke(main, list(map(str, argv)), catch_exceptions=False)

    return command


@pytest.fixture
def doctor(command, tmp_path):
    """Runs `doctor --json` on a policy or its text, and gives the checks by name, the worst of each name."""

    def doctor(policy, hiccups=HICCUPS, **servers):
        path = tmp_path / "policy.yaml"
        path.write_text(policy if isinstance(policy, str) else json.dumps(policy))

        def steady():
            result = command("doctor", "--policy", path, "--json", **servers)
            return not any(check["reason"] in hiccups for check in json.loads(result.stdout)["checks"]) and result

        result = wait_for(steady, "a moment when every scrape is on time", timeout_s=120)
        report = json.loads(result.stdout)
        checks = sorted(report["checks"], key=lambda check: ["skip", "ok", "warn", "fail"].index(check["status"]))
        assert (result.exit_code, report["ok"]) == ((1, False) if checks[-1]["status"] == "fail" else (0, True))
        assert all(check["fix"] for check in checks if check["status"] in ("warn", "fail"))
        return Checks((check["name"], check) for check in checks)

    return doctor


class Checks(dict):
    @property
    def failures(self):
        return {name: check["detail"] for name, check in self.items() if check["status"] == "fail"}
