"""How long do `backtest` and `review` take on a week of history, with a real Prometheus and API server?

Three namespaces hold the same vLLM model: three replicas, scraped every minute for nine days, so that the two days
before the week are read too. Making that history takes a few minutes. Exits 1 if a model's backtest takes over 10 s of
CPU after its history is read, or the review takes over 60 s of CPU, Prometheus's included.

    python -m bench.review_speed
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import psutil

from sla_planner.policy import parse_policy
from sla_planner.simulation.backtest import backtest, calibrated, read_recording
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.run import no_progress
from sla_planner.simulation.setup import Setup
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.prometheus.client import Client
from sla_planner.telemetry.prometheus.connection import Connection
from tests import stack
from tests.simulation.histories import DAY_S, daily_trace
from tests.simulation.small import AGGREGATED, PROFILE, slower
from tests.stack.exposition import ExposedFleet
from tests.stack.kubelet import Kubelet
from tests.stack.serving import policy

DAYS, SCRAPE_S, REPLICAS, NAMESPACES = 9, 60, 3, ("chat", "code", "search")
MOST_BACKTEST_S, MOST_REVIEW_S = 10, 60


def pods_of(cluster, namespace):
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    cluster.apply(stack.deployment("llama-aggregated", replicas=REPLICAS, gpus=4), namespace=namespace)
    kubelet = Kubelet(cluster, namespace, startup_s=0)

    def listed():
        kubelet.sync()
        pods = cluster.request("GET", f"/api/v1/namespaces/{namespace}/pods").json()["items"]
        return len(pods) == REPLICAS and [pod["metadata"]["name"] for pod in pods]

    pods = stack.wait_for(listed, "the pods")
    kubelet.sync()
    kubelet.sync()
    return pods


@contextmanager
def servers():
    """The cluster, Prometheus, and the time at which the history ends."""
    end_s = int(time.time()) // SCRAPE_S * SCRAPE_S
    with stack.Cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        pods = {namespace: pods_of(cluster, namespace) for namespace in NAMESPACES}
        fleet, trace = (
            ExposedFleet("vllm", [AGGREGATED], Hardware(slower(PROFILE, 10, 4))),
            daily_trace(DAYS, 0.6, 2000, 400),
        )
        fleet.set_pods(AGGREGATED, [f"<{index}>" for index in range(REPLICAS)])
        with (path := Path(folder) / "history.om").open("w") as file:
            for time_s in range(end_s - DAYS * DAY_S + SCRAPE_S, end_s + 1, SCRAPE_S):
                fleet.replay(SCRAPE_S, trace)
                page = fleet.scrape("<namespace>", time_s)
                for namespace, names in pods.items():
                    text = page.replace("<namespace>", namespace)
                    for index, name in enumerate(names):
                        text = text.replace(f"<{index}>", name)
                    file.write(text)
            file.write("# EOF\n")
        with stack.Prometheus(history=path) as prometheus:
            path.unlink()
            yield cluster, prometheus, end_s


def measure(kubeconfig, url, prometheus_pid, end_s):
    def prometheus_s():
        return sum(psutil.Process(prometheus_pid).cpu_times()[:2])

    given = policy("chat", "llama", (AGGREGATED,), objective={"ttft": "10s", "itl": "200ms"})
    setup, started_s = Setup(parse_policy(given)), time.process_time()
    history = read_recording(Client(Connection(url)), Subject(setup.policy), end_s - 7 * DAY_S, end_s, no_progress)
    read_s = time.process_time()
    backtest(calibrated(setup, history, no_progress), no_progress).report()
    backtest_s = time.process_time() - read_s
    print(f"One model: {read_s - started_s:.1f} s of CPU to read, and {backtest_s:.1f} s to backtest", flush=True)

    until = f"{datetime.fromtimestamp(end_s, UTC):%Y-%m-%dT%H:%M}"
    options = "--kubeconfig", str(kubeconfig), "--prometheus-url", url, "--until", until, "--json"
    wall_s, before_s, children = time.monotonic(), prometheus_s(), resource.getrusage(resource.RUSAGE_CHILDREN)
    totals = json.loads(subprocess.check_output([sys.executable, "-m", "sla_planner", "review", *options]))["totals"]
    own_s, served_s = (
        sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(children[:2]),
        prometheus_s() - before_s,
    )
    print(
        f"Review of {totals['judged']} models: {time.monotonic() - wall_s:.0f} s, with {own_s:.0f} s of its own CPU "
        f"and {served_s:.0f} s of Prometheus's"
    )
    return backtest_s <= MOST_BACKTEST_S and own_s + served_s <= MOST_REVIEW_S and totals["judged"] == len(NAMESPACES)


def main():
    with servers() as (cluster, prometheus, end_s):
        return int(not measure(cluster.kubeconfig, prometheus.url, prometheus._processes[0].pid, end_s))


if __name__ == "__main__":
    sys.exit(main())
