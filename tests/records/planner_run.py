"""A short run of the real `step` on made-up readings, recorded as the loop records it."""

import math
import random

from sla_planner.planning import (
    EngineReadings,
    Histogram,
    Missing,
    Readings,
    Reason,
    Snapshot,
    State,
    Traffic,
    Workload,
    step,
    warm_start,
)
from sla_planner.policy import Role, parse_policy
from sla_planner.records import Record
from tests.stack.serving import policy

START_S = 1_772_366_400  # 2026-03-01 12:00 UTC
INTERVAL_S = 15


class PlannerRun:
    """Load swings between 4 and 36 requests a second, and the fleet follows each decision at once."""

    def __init__(self, name="llama", **spec):
        self.policy = parse_policy(policy("serving", name, **spec))
        self.state = State()
        self._counts = {Role.PREFILL: 3, Role.DECODE: 3}
        self._cycle = 0
        self._random = random.Random(0)

    def warm_start(self, cycles):
        self.state = warm_start(self.policy, [self.snapshot() for _ in range(cycles)], State())

    def decide(self, recorder=None, cycles=1, outage=None):
        for _ in range(cycles):
            snapshot, before = self.snapshot(outage), self.state
            decision, self.state = step(self.policy, snapshot, before)
            self._counts |= decision.targets
            record = Record(self.policy, snapshot, decision, "scaled")
            if recorder:
                recorder.write(record, before, self.state)
        return record

    def snapshot(self, outage=None):
        self._cycle += 1
        readings = self._readings((20 + 16 * math.sin(self._cycle / 12)) * self._random.uniform(0.95, 1.05))
        if outage:
            missing = Missing(Reason.PROMETHEUS_UNREACHABLE, outage)
            engines = dict.fromkeys(self._counts, EngineReadings.missing(missing))
            readings = Readings(INTERVAL_S, Traffic.missing(missing), engines, doubts=(missing,))
        workloads = {role: Workload(n, n, gpus_per_replica=1, startup_s=60.0) for role, n in self._counts.items()}
        return Snapshot(float(START_S + self._cycle * INTERVAL_S), readings, workloads)

    def _readings(self, rate):
        prefill_load, decode_load = (min(0.06 * rate / count, 0.95) for count in self._counts.values())
        ttft_s, itl_s = 0.06 / (1 - prefill_load), 0.01 / (1 - decode_load)
        traffic = Traffic(
            arrivals_per_s=rate,
            completions_per_s=rate,
            input_tokens=Histogram((), (rate,), 1000.0),
            output_tokens=Histogram((), (rate,), 100.0),
            ttft_s=_histogram((0.1, 0.25, 0.75, 2.5), rate, ttft_s, shape=1),
            itl_s=_histogram((0.01, 0.025, 0.05, 0.1), rate, itl_s, shape=6),
        )
        engines = {
            Role.PREFILL: EngineReadings(running=0.06 * rate, waiting=(ttft_s - 0.06) * rate),
            Role.DECODE: EngineReadings(running=100 * itl_s * rate, waiting=0.0, kv_usage=decode_load / 2),
        }
        return Readings(INTERVAL_S, traffic, engines)


def _histogram(edges, rate, mean, shape):
    scale = mean / math.gamma(1 + 1 / shape)
    above = [1.0, *(math.exp(-((edge / scale) ** shape)) for edge in edges), 0.0]
    return Histogram(edges, tuple(rate * (above[at] - above[at + 1]) for at in range(len(edges) + 1)), mean)
