"""A small fleet in closed form, quick enough to run the planner against for hours.

Its equations are not the planner's: prefill is an M/D/1 queue with a carried backlog, and ITL grows exponentially.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtr

from sla_planner.planning import (
    NO_REQUESTS,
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
)
from sla_planner.policy import Role, parse_policy

P, D = Role.PREFILL, Role.DECODE
MONDAY_S = 1_767_571_200.0  # 2026-01-05 00:00 UTC
TTFT_EDGES = (0.022, 0.047, 0.1, 0.22, 0.47, 1, 2.2, 4.7, 10)
ITL_EDGES = (0.011, 0.02, 0.035, 0.064, 0.12)


def policy(name="llama", annotations=None, component=None, **spec):
    components = {
        role: {"scaleTargetRef": {"kind": "Deployment", "name": f"{name}-{role}"}, "maxReplicas": 32}
        | (component or {})
        for role in ("prefill", "decode")
    }
    return parse_policy(
        {
            "apiVersion": "sla-planner.dev/v1alpha1",
            "kind": "SLAPolicy",
            "metadata": {"name": name, "namespace": "serving", "annotations": annotations or {}},
            "spec": {"objective": {"ttft": "500ms", "itl": "50ms"}, "components": components} | spec,
        }
    )


def histogram(edges, mean, sigma, rate):
    below = ndtr((np.log(edges) - math.log(mean)) / sigma + sigma / 2)
    return Histogram(tuple(edges), tuple((np.diff([0, *below, 1]) * rate).tolist()), mean)


def blind(snapshot, reason=Reason.PROMETHEUS_UNREACHABLE):
    cause = Missing(reason, "connection refused")
    engines = dict.fromkeys(snapshot.workloads, EngineReadings.missing(cause))
    return replace(snapshot, readings=Readings(snapshot.readings.window_s, Traffic.missing(cause), engines))


def with_traffic(snapshot, **changes):
    traffic = replace(snapshot.readings.traffic, **changes)
    return replace(snapshot, readings=replace(snapshot.readings, traffic=traffic))


def with_engine(snapshot, role, **changes):
    engines = snapshot.readings.engines | {role: replace(snapshot.readings.engines[role], **changes)}
    return replace(snapshot, readings=replace(snapshot.readings, engines=engines))


def with_workload(snapshot, role, **changes):
    return replace(snapshot, workloads=snapshot.workloads | {role: replace(snapshot.workloads[role], **changes)})


def reasons(decision, role):
    return [adjustment.reason for adjustment in decision.components[role].adjustments]


def noted(decision):
    return [note.reason for note in decision.notes]


@dataclass
class World:
    policy: object = field(default_factory=policy)
    ready: dict = field(default_factory=lambda: {P: 4, D: 4})
    startup_s: float = 60.0
    cycle_s: float = 15.0
    input_tokens: float = 2000
    output_tokens: float = 200
    cached_share: float = 0.0
    slowdown: float = 1.0
    template: str = "a"
    seed: int | None = 0  # None: no noise
    state: State = field(default_factory=State)

    def __post_init__(self):
        self.time_s, self.backlog = MONDAY_S, 0.0
        self.starting = {P: [], D: []}
        self.decisions, self.snapshots = [], []
        self.rng = np.random.default_rng(self.seed)

    def desired(self, role):
        return self.ready[role] + len(self.starting[role])

    def snapshot(self, rate):
        """Advance by one cycle at this many requests a second."""
        self.time_s += self.cycle_s
        if self.seed is not None:
            rate = self.rng.poisson(rate * self.cycle_s) / self.cycle_s
        service_s = self.slowdown * (0.01 + 4.5e-5 * self.input_tokens * (1 - self.cached_share))
        capacity = self.ready[P] / service_s if self.ready[D] else 0
        served = min(rate + self.backlog / self.cycle_s, capacity)
        self.backlog = max(self.backlog + (rate - served) * self.cycle_s, 0.0)
        traffic = Traffic(rate, 0.0, *[NO_REQUESTS] * 4, gateway_queue=0.0, counted_at_frontend=True)
        engines = {P: EngineReadings(0.0, self.backlog), D: EngineReadings(0.0, 0.0, tokens_per_s=0.0)}
        if served > 1e-9:
            busy = min(served / capacity, 0.97)
            ttft_s = 0.01 + service_s * (1 + busy / (2 - 2 * busy)) + self.backlog / capacity
            tokens_per_s = served * self.output_tokens
            itl_s = self.slowdown * 0.02 * math.exp(min(tokens_per_s / self.ready[D] / 1500, 3))
            traffic = replace(
                traffic,
                completions_per_s=served,
                input_tokens=Histogram((), (served,), self.input_tokens),
                output_tokens=Histogram((), (served,), self.output_tokens),
                ttft_s=histogram(TTFT_EDGES, ttft_s, 0.1 + 0.6 * busy, served),
                itl_s=histogram(ITL_EDGES, itl_s, 0.1, served),
                cached_share=self.cached_share,
            )
            engines[P] = EngineReadings(served * service_s, self.backlog)
            engines[D] = EngineReadings(tokens_per_s * itl_s, 0.0, tokens_per_s=tokens_per_s)
        for role, times in self.starting.items():
            self.ready[role] += sum(at_s <= self.time_s for at_s in times)
            self.starting[role] = [at_s for at_s in times if at_s > self.time_s]
        workloads = {
            role: Workload(
                self.desired(role), ready, gpus_per_replica=1, startup_s=self.startup_s, template=self.template
            )
            for role, ready in self.ready.items()
        }
        return Snapshot(self.time_s, Readings(self.cycle_s, traffic, engines), workloads)

    def run(self, rate, cycles=1, distort=lambda snapshot: snapshot, act=True):
        """Returns the last decision. `distort` changes what the planner is shown."""
        for _ in range(cycles):
            snapshot = distort(self.snapshot(rate))
            decision, self.state = step(self.policy, snapshot, self.state)
            self.decisions.append(decision)
            self.snapshots.append(snapshot)
            for role, target in decision.targets.items() if act else ():
                self.ready[role] = min(self.ready[role], target)
                more = target - self.ready[role]
                self.starting[role] = (self.starting[role] + [self.time_s + self.startup_s] * more)[:more]
        return decision

    def targets(self, role, last):
        return [decision.targets[role] for decision in self.decisions[-last:]]


def trained(rate=20, **settings):
    world = World(**settings)
    assert world.run(rate, 60).fallback is None
    return world
