"""Histories to backtest on: what Prometheus would have scraped from a fleet, and a policy for it."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sla_planner.planning import Snapshot, Workload
from sla_planner.planning.latency.forms import LOAD_COLUMNS, REQUESTS, mix_of
from sla_planner.planning.latency.model import MissCurve
from sla_planner.planning.sizing.fluid import Knee
from sla_planner.policy import Role
from sla_planner.simulation.backtest import backtest, calibrated
from sla_planner.simulation.fleet.interface import Counters, Hardware
from sla_planner.simulation.fleet.service import Replica, Service
from sla_planner.simulation.run import no_progress
from sla_planner.simulation.traffic.demand import Trace, generate_trace, poisson_arrivals_s
from sla_planner.simulation.traffic.recorded import Recording
from sla_planner.telemetry.readings.scrapes import ScrapeReader
from tests.stack.exposition import ExposedFleet

DAY_S = 86_400


def daily_trace(days, peak_per_s, input_tokens, output_tokens):
    """Poisson arrivals whose rate falls to a fifth of the peak each night."""
    rng = np.random.default_rng(0)
    seconds = np.arange(round(days * DAY_S))
    rates_per_s = peak_per_s * (0.6 - 0.4 * np.cos(2 * np.pi * seconds / DAY_S))
    return generate_trace(rng, poisson_arrivals_s(rng, rates_per_s), input_tokens, output_tokens)


def fluid_service(requests_per_s, replicas=8, first=0):
    """Each minute's rate, on replicas that are full at 1 request a second and miss 5% at about 0.65."""
    knee, loads = Knee(capacity=1, knee=0.9, steepness=10, pooling=0.5, floor=0.002), np.geomspace(0.02, 2.5)
    curve = MissCurve(loads, knee.floor + knee.avoidable(loads, 8), 1, 1, np.eye(LOAD_COLUMNS)[REQUESTS])
    minutes, replica = len(requests_per_s), {Role.AGGREGATED: Replica(curve, knee, lifetime_s=10)}
    traffic, ran = np.outer(requests_per_s, mix_of(1000, 100)), {Role.AGGREGATED: np.full(minutes, float(replicas))}
    return Service(1_750_032_000, traffic, np.ones(minutes, dtype=bool), first, replica, ran)


def daily_rates(days, peak_per_s=6):
    """A rate for each minute, with Poisson noise. It falls to a fifth of the peak at midnight."""
    shape = 0.6 - 0.4 * np.cos(2 * np.pi * np.arange(round(days * 1440)) / 1440)
    return np.random.default_rng(0).poisson(60 * peak_per_s * shape) / 60


def scraped(fleet, replicas):
    """The snapshots of a fixed fleet, with no Prometheus. The last interval drains the fleet, so it is left out."""
    counters, reader, snapshots = Counters(fleet.hardware), ScrapeReader(fleet.interval_s, fleet.interval_s), []
    workloads = {key: Workload(count, count) for key, count in replicas.items()}
    reader.add(counters.scrape(0))
    for index, period in enumerate(fleet.serve(replicas), 1):
        counters.count(period)
        reader.add(counters.scrape(time_s := index * fleet.interval_s))
        snapshots.append(Snapshot(time_s, reader.read(time_s), workloads))
    return snapshots[:-1]


def calibration_of(setup, fleet, replicas):
    return calibrated(setup, Recording(setup.policy, scraped(fleet, replicas)), no_progress)


def backtest_of(setup, fleet, replicas):
    """What `backtest` makes of a fixed fleet's metrics."""
    return backtest(calibration_of(setup, fleet, replicas), no_progress)


@dataclass(frozen=True)
class Deployment:
    namespace: str
    engine: str
    replicas: dict[Role, int]
    hardware: Hardware
    trace: Trace
    ttft_s: float
    itl_s: float
    gpus_per_replica: int = 4
    startup_s: float = 120
    unscraped_s: range = range(0)
    meddle: Callable[[ExposedFleet, int], None] = lambda fleet, offset_s: None

    def record(self, file, start_s, scrape_s):
        """Write the scrapes, and return the true attainment."""
        fleet = ExposedFleet(self.engine, tuple(self.replicas), self.hardware)
        for role, count in self.replicas.items():
            fleet.set_pods(role, [f"{role}-{index}" for index in range(count)])
        for offset_s in range(scrape_s, int(self.trace.arrival_s[-1]) + scrape_s, scrape_s):
            self.meddle(fleet, offset_s)
            fleet.replay(scrape_s, self.trace)
            if offset_s not in self.unscraped_s:
                file.write(fleet.scrape(self.namespace, start_s + offset_s, worker_histograms=self.engine != "dynamo"))
        return fleet.attainment(self.ttft_s, self.itl_s)

    def write_policy(self, folder, **component_fields):
        component = {"maxReplicas": 32, "gpusPerReplica": self.gpus_per_replica, "startupTime": f"{self.startup_s}s"}
        components = {
            role: {"scaleTargetRef": {"kind": "StatefulSet", "name": role}} | component | component_fields
            for role in self.replicas
        }
        policy = {
            "apiVersion": "sla-planner.dev/v1alpha1",
            "kind": "SLAPolicy",
            "metadata": {"name": "llama", "namespace": self.namespace},
            "spec": {"objective": {"ttft": f"{self.ttft_s}s", "itl": f"{self.itl_s}s"}, "components": components},
        }
        path = folder / f"{self.namespace}.yaml"
        path.write_text(json.dumps(policy))
        return path
