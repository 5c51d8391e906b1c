"""How long does `backtest` take on a week of 15 s scrapes, and in how much memory?

The history is a Dynamo frontend with 6 prefill and 6 decode workers, in a real Prometheus. Making it takes a few
minutes. Exits 1 past 2 minutes or 1 GB.

    python -m bench.backtest_week
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from bench.simulate_scaling import apart, measure
from sla_planner.policy import Role
from sla_planner.profiles import load_profile
from sla_planner.simulation.fleet.interface import Hardware
from tests.simulation.histories import DAY_S, Deployment, daily_trace
from tests.stack import Prometheus, shared_data

MAX_WALL_S, MAX_MEGABYTES = 120, 1000


def write_week(folder):
    hardware = Hardware(load_profile(shared_data() / "gpu" / "a100x4-llama70b"))
    trace = daily_trace(days=7, peak_per_s=8, input_tokens=1200, output_tokens=200)
    deployment = Deployment("week", "dynamo", {Role.PREFILL: 6, Role.DECODE: 6}, hardware, trace, 2.0, 0.06)
    deployment.write_policy(folder)
    with (folder / "week.om").open("w") as file:
        deployment.record(file, int(time.time()) - 7 * DAY_S, scrape_s=15)
        file.write("# EOF\n")


def main():
    with tempfile.TemporaryDirectory() as name:
        apart(write_week, folder := Path(name))
        with Prometheus(history=folder / "week.om") as prometheus:
            options = "--policy", folder / "week.yaml", "--prometheus-url", prometheus.url
            cost = measure("backtest", *options, "--since", "7d", "--json", "--report", folder / "report.html")
    result = json.loads(cost.output)
    print(f"{result['requests']:,} requests, decided every {result['interval_s']:g} s. {result['verdict']}\n{cost}")
    return int(cost.wall_s > MAX_WALL_S or cost.megabytes > MAX_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
