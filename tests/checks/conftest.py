"""The commands, run in this process on a real API server and on a real Prometheus that holds backfilled scrapes."""

import json
import time
from dataclasses import dataclass
from itertools import chain

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from tests.stack import Prometheus, deployment, wait_for
from tests.stack.exposition import ExposedFleet
from tests.stack.kubelet import Kubelet, is_ready
from tests.stack.serving import AGGREGATED, DISAGGREGATED, policy

SCRAPE_S = 15
BUSY, IDLE = [(240, 4, 1)], [(240, 0, 1)]  # stretches of (seconds, requests a second, slowdown of the hardware)
SETUPS = {  # each has a namespace of its own
    "vllm": ("vllm", AGGREGATED, BUSY),
    "vllm-apart": ("vllm", DISAGGREGATED, BUSY),
    "vllm-idle": ("vllm", AGGREGATED, IDLE),
    "sglang": ("sglang", DISAGGREGATED, BUSY),
    "dynamo": ("dynamo", DISAGGREGATED, BUSY),
    "dynamo-idle": ("dynamo", AGGREGATED, IDLE),
    "dynamo-graph": ("dynamo", DISAGGREGATED, BUSY),
    "no-pod-label": ("vllm", AGGREGATED, BUSY),
    "scraped-twice": ("vllm", AGGREGATED, IDLE),
    "metrics-off": ("sglang", AGGREGATED, IDLE),
    "stats-off": ("vllm", AGGREGATED, BUSY),
    "slow-earlier": ("vllm", AGGREGATED, [(600, 0.5, 8), (3600, 0, 1), (240, 0.05, 1)]),
    "larger-earlier": ("vllm", AGGREGATED, BUSY),
    "one-token": ("vllm", AGGREGATED, BUSY),
    "mixed": ("vllm", ("fast", "slow"), [(240, 2, 1), (240, 5, 1), (240, 3, 1)]),  # as round-robin would deal them
}
SLOWDOWNS = {"fast": 0.5, "slow": 1.2}


@dataclass
class Model:
    """Ready Deployments named `llama-<role>`, and what Prometheus scraped from their pods."""

    name: str
    namespace: str
    engine: str
    roles: tuple
    stretches: list

    def policy(self, component=None, **spec):
        return policy(self.namespace, "llama", self.roles, component, **spec)

    def scrapes(self, pods, end_s):
        if self.name == "larger-earlier":  # ten pods for an hour and a half, two days ago
            fleet = ExposedFleet(self.engine, AGGREGATED, model="llama")
            fleet.set_pods(AGGREGATED[0], [f"llama-aggregated-5c7d9f8b6-bcdf{letter}" for letter in "bcdfghjklm"])
            fleet.advance(SCRAPE_S, 0)
            pages = [fleet.scrape(self.namespace, end_s - 2 * 86_400 + at_s) for at_s in range(0, 5400, 60)]
            gauges = (line for page in pages for line in page.splitlines(True) if "num_requests" in line)
            return ["".join(gauges), *self._scrapes({AGGREGATED[0]: "llama-aggregated"}, pods, end_s)]
        if self.name != "mixed":
            return self._scrapes({role: f"llama-{role}" for role in self.roles}, pods, end_s)
        fleets = (self._scrapes({AGGREGATED[0]: f"llama-{name}"}, pods, end_s, SLOWDOWNS[name]) for name in self.roles)
        return chain.from_iterable(fleets)

    def _scrapes(self, workloads, pods, end_s, hardware_slowdown=1):
        fleet = ExposedFleet(self.engine, tuple(workloads), model="llama")
        for role, workload in workloads.items():
            fleet.set_pods(role, [pod for pod in pods if pod.startswith(workload)])
        start_s = end_s - sum(seconds for seconds, _, _ in self.stretches)
        for seconds, rate_per_s, slowdown in self.stretches:
            fleet.slowdown = slowdown * hardware_slowdown
            for _ in range(seconds // SCRAPE_S):
                fleet.advance(SCRAPE_S, rate_per_s, output_tokens=0.01 if self.name == "one-token" else 100)
                yield self._relabelled(fleet.scrape(self.namespace, start_s + fleet.now_s), pods[0])

    def _relabelled(self, page, pod):
        job = f'job="{self.engine}"'
        if self.name == "no-pod-label":  # as a static scrape configuration gives
            return page.replace(f'namespace="{self.namespace}",pod="{pod}",{job}', 'job="llama-aggregated"')
        if self.name == "metrics-off":  # SGLang then answers 404
            return "".join(line.replace("} 1", "} 0") for line in page.splitlines(True) if line.startswith("up{"))
        if self.name == "stats-off":  # vLLM still answers, with none of its own series
            return "".join(line for line in page.splitlines(True) if line.startswith("up{"))
        return page + page.replace(job, 'job="again"') if self.name == "scraped-twice" else page


@pytest.fixture(scope="session")
def models(cluster):
    models = {name: Model(name, cluster.new_namespace(), *setup) for name, setup in SETUPS.items()}
    for model in models.values():
        for role in model.roles:
            path = f"/apis/apps/v1/namespaces/{model.namespace}/deployments"
            cluster.request("POST", path, json=deployment(f"llama-{role}")).raise_for_status()
    return models


@pytest.fixture(scope="session")
def scraped_until_s():
    return int(time.time())


@pytest.fixture(scope="session")
def backfilled(cluster, models, scraped_until_s):
    pages = [page for model in models.values() for page in model.scrapes(start_pods(cluster, model), scraped_until_s)]
    with Prometheus(history="".join(pages)) as prometheus:
        yield prometheus


def start_pods(cluster, model):
    kubelet = Kubelet(cluster, model.namespace, startup_s=0)

    def ready():
        kubelet.sync()  # binds the pods
        kubelet.sync()  # makes them ready
        pods = cluster.request("GET", f"/api/v1/namespaces/{model.namespace}/pods").json()["items"]
        return sum(map(is_ready, pods)) == len(model.roles) and [pod["metadata"]["name"] for pod in pods]

    return wait_for(ready, f"the pods of {model.name}")


@pytest.fixture
def command(cluster, backfilled, scraped_until_s):
    """Runs a command with the delay that makes it read Prometheus just after the last scrape."""

    def command(name, *args, kubeconfig=cluster.kubeconfig, url=backfilled.url):
        delay = f"{max(int(time.time()) - scraped_until_s - 1, 0)}s"
        argv = [name, "--kubeconfig", kubeconfig, "--prometheus-url", url, "--prometheus-delay", delay, *args]
        return CliRunner().invoke(main, list(map(str, argv)), catch_exceptions=False)

    return command


@pytest.fixture
def policy_file(tmp_path):
    def policy_file(policy):
        path = tmp_path / "policy.yaml"
        path.write_text(policy if isinstance(policy, str) else json.dumps(policy))
        return path

    return policy_file


@pytest.fixture
def doctor(command, policy_file, monkeypatch):
    """Runs `doctor --json` on a policy, its text or other arguments, and gives the worst check of each name.

    Learning from the history is half of its work, so that is done only for a test that asks.
    """

    def doctor(policy=None, args=(), history=False, **servers):
        with monkeypatch.context() as patch:
            if not history:
                patch.setattr("sla_planner.checks.doctor._HISTORY_S", 0)
            result = command("doctor", *(args or ("--policy", policy_file(policy))), "--json", **servers)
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
