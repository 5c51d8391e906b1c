"""`step` in charge of the product's simulated replicas, one cycle at a time, so that a test can interfere.

A prompt of 2,000 tokens takes 100 ms, so a prefill replica saturates at 10 requests a second. With answers of 200
tokens, ITL reaches 50 ms at about 7 requests a second on a decode replica, and at about 3 on an aggregated one.
"""

import copy
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from sla_planner.loop.warm_start import in_mode
from sla_planner.planning import (
    DecodePoint,
    EngineReadings,
    Missing,
    PrefillPoint,
    Profile,
    Readings,
    Reason,
    ReplicaReadings,
    Snapshot,
    State,
    Traffic,
    Workload,
    step,
    warm_start,
)
from sla_planner.policy import Mode, Role, parse_policy
from sla_planner.simulation.fleet.interface import Counters, Finished, Gauges, Hardware, Period
from sla_planner.simulation.fleet.requests import Pipeline
from sla_planner.simulation.traffic.demand import Request
from sla_planner.telemetry.readings.scrapes import ScrapeReader

P, D, A = Role.PREFILL, Role.DECODE, Role.AGGREGATED
MONDAY_S = 1_767_571_200.0  # 2026-01-05 00:00 UTC
PROFILE = Profile(
    prefill=(PrefillPoint(0, 0.01), PrefillPoint(2000, 0.1)),
    decode=(DecodePoint(1, 2000, 0.0204), DecodePoint(100, 2000, 0.064)),
    kv_capacity_tokens=1_000_000,
)
HARDWARE = Hardware(PROFILE)
HUNG_REQUESTS = 40.0

_SAMPLED_S = 15.0  # of a cycle longer than a minute, only this much is simulated, so that a week takes seconds
_LENGTH_SPREAD = 0.3


def policy(name="llama", annotations=None, component=None, roles=(P, D), **spec):
    components = {
        str(role): {"scaleTargetRef": {"kind": "Deployment", "name": f"{name}-{role}"}, "maxReplicas": 32}
        | (component or {})
        for role in roles
    }
    return parse_policy(
        {
            "apiVersion": "sla-planner.dev/v1alpha1",
            "kind": "SLAPolicy",
            "metadata": {"name": name, "namespace": "serving", "annotations": annotations or {}},
            "spec": {"objective": {"ttft": "500ms", "itl": "50ms"}, "components": components} | spec,
        }
    )


def working_day(time_s):
    """Requests a second: 1 at night and at weekends. On weekdays it rises to 10 between 08:30 and 09:00."""
    day, hour = np.divmod((time_s - MONDAY_S) / 3600 % 168, 24)
    return np.where(day < 5, np.interp(hour, (8.5, 9, 17, 19), (1, 10, 10, 1)), 1.0)


def blind(snapshot, reason=Reason.PROMETHEUS_UNREACHABLE):
    cause = Missing(reason, "connection refused")
    engines = dict.fromkeys(snapshot.workloads, EngineReadings.missing(cause))
    return replace(snapshot, readings=Readings(snapshot.readings.window_s, Traffic.missing(cause), engines))


def with_readings(snapshot, **changes):
    return replace(snapshot, readings=replace(snapshot.readings, **changes))


def with_traffic(snapshot, **changes):
    return with_readings(snapshot, traffic=replace(snapshot.readings.traffic, **changes))


def with_engine(snapshot, role, **changes):
    engines = snapshot.readings.engines
    return with_readings(snapshot, engines=engines | {role: replace(engines[role], **changes)})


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
    seed: int | None = 0  # None: requests are evenly spaced and all alike
    state: State = field(default_factory=State)
    hardware: dict = field(default_factory=dict)  # by workload, where it is not HARDWARE
    hung: dict = field(default_factory=dict)  # how many of a workload's ready pods hold requests and do nothing
    routed: dict = field(default_factory=dict)  # the most pods of a workload that the router uses

    def __post_init__(self):
        self.time_s, self.starting = MONDAY_S, {key: [] for key in self.ready}
        self.decisions, self.snapshots, self.periods = [], [], []
        self.hardware = dict.fromkeys(self.ready, HARDWARE) | self.hardware
        self._rng, self._clock_s, self._owed = np.random.default_rng(self.seed), 0.0, 0.0
        self._served_s = self.cycle_s if self.cycle_s <= 60 else _SAMPLED_S
        self._pipeline, self._counters = Pipeline(self.hardware), Counters(self.hardware)
        self._reader = ScrapeReader(self._served_s, self._served_s)
        self._reader.add(self._counters.scrape(0.0))

    def desired(self, key):
        return self.ready[key] + len(self.starting[key])

    def snapshot(self, rate):
        """Advance by one cycle at this many requests a second."""
        self.time_s += self.cycle_s
        self._serve(self._arrivals(rate))
        for key, times in self.starting.items():
            self.ready[key] += sum(at_s <= self.time_s for at_s in times)
            self.starting[key] = [at_s for at_s in times if at_s > self.time_s]
        self._reader.add(self._counters.scrape(self._clock_s))
        readings = self._reader.read(self._clock_s)
        engines = {key: self._by_pod(key, engine) for key, engine in readings.engines.items()}
        workloads = {
            key: Workload(self.desired(key), ready, 0, 0, 1, self.startup_s, self.template)
            for key, ready in self.ready.items()
        }
        window_s = max(readings.window_s, self.cycle_s)
        return Snapshot(self.time_s, replace(readings, window_s=window_s, engines=engines), workloads)

    def run(self, rate, cycles=1, distort=lambda snapshot: snapshot, act=True):
        """Returns the last decision. `distort` changes what the planner is shown."""
        for _ in range(cycles):
            snapshot = distort(self.snapshot(rate))
            decision, self.state = step(self.policy, snapshot, self.state)
            self.decisions.append(decision)
            self.snapshots.append(snapshot)
            for key, target in decision.targets.items() if act else ():
                self._scale(key, target, decision.components[key].stuck_pods)
        return decision

    def after_a_day(self, rate):
        """Start the planner on a day of history at this rate, or a function of the time. A short history is hedged."""
        past = replace(self, cycle_s=300, ready=dict(self.ready))
        past.time_s = self.time_s - 86_400
        if callable(rate):
            history = [past.snapshot(rate(past.time_s + 150)) for _ in range(288)]
        else:  # the day is drawn from a few simulated windows, after those in which the fleet fills
            times_s, windows = past.time_s + 300 * np.arange(1, 289), [past.snapshot(rate) for _ in range(26)][2:]
            drawn = np.random.default_rng(0).integers(len(windows), size=288)
            history = [replace(windows[i], time_s=time_s) for i, time_s in zip(drawn, times_s.tolist(), strict=True)]
        self.state = warm_start(in_mode(self.policy, Mode.DRY_RUN), history, State())
        return self

    def steady_snapshots(self, rate_at, from_s, until_s, step_s):
        """This fleet at each step, as if its load had long been steady and even. Each rate is simulated only once."""

        @cache
        def settled(rate):
            past = replace(self, cycle_s=step_s, seed=None, ready=dict(self.ready))
            return [past.snapshot(rate) for _ in range(4)][-1]

        for time_s in np.arange(from_s + step_s, until_s + 1, step_s).tolist():
            yield replace(settled(round(float(rate_at(time_s - step_s / 2)), 1)), time_s=time_s)

    def targets(self, key, last):
        return [decision.targets[key] for decision in self.decisions[-last:]]

    def attainment(self, last):
        """What the requests of the last cycles really met, whatever the planner was shown."""
        periods, objective = self.periods[-last:], self.policy.spec.objective
        return 1 - sum(period.misses(objective) for period in periods) / sum(period.completions for period in periods)

    def fork(self):
        """A copy that goes its own way."""
        shared = (self.policy, self.state, *self.hardware.values(), *self.decisions, *self.snapshots, *self.periods)
        return copy.deepcopy(self, {id(each): each for each in shared})

    def _scale(self, key, target, stuck_pods):
        removed = max(self.ready[key] - target, 0)
        self.hung[key] = max(self.hung.get(key, 0) - min(removed, len(stuck_pods)), 0)
        self.ready[key] -= removed
        more = target - self.ready[key]
        self.starting[key] = (self.starting[key] + [self.time_s + self.startup_s] * more)[:more]

    def _arrivals(self, rate):
        if self.seed is None:
            count, self._owed = divmod(self._owed + rate * self._served_s, 1)
            phases, shapes = (np.arange(count) + 0.5) / max(count, 1), np.ones((2, int(count)))
        else:
            phases = np.sort(self._rng.random(self._rng.poisson(rate * self._served_s)))
            shapes = self._rng.lognormal(-(_LENGTH_SPREAD**2) / 2, _LENGTH_SPREAD, (2, len(phases)))
        prompts, answers = shapes[0] * self.input_tokens, 1 + shapes[1] * (self.output_tokens - 1)
        lengths = np.rint([prompts, answers, prompts * (1 - self.cached_share)]).astype(int).tolist()
        times_s = (self._clock_s + phases * self._served_s).tolist()
        return list(map(Request, times_s, *lengths, times_s))

    def _serve(self, requests):
        self._clock_s += self._served_s
        working = {key: max(ready - self.hung.get(key, 0), 0) for key, ready in self.ready.items()}
        self._pipeline.resize({key: min(count, self.routed.get(key, count)) for key, count in working.items()})
        done = self._pipeline.serve(requests, self._clock_s, self.slowdown)
        variants = [key for key in self.ready if len(self._pipeline.pools[key.role].hardware) > 1]
        served = {key: [request for request in done if key in request.variants] for key in variants}
        period = Period(
            len(requests),
            len(done),
            Finished.of(done),
            self.input_tokens,
            self.output_tokens,
            {key: self._gauges(key) for key in self.ready},
            self.cached_share,
            {key: (len(own), Finished.of(own)) for key, own in served.items()},
        )
        self.periods.append(period)
        self._counters.count(period)

    def _gauges(self, key):
        pool = self._pipeline.pools[key.role]
        own = [replica for replica in pool.replicas if replica.workload == key]
        running = sum(replica.running for replica in own) + HUNG_REQUESTS * self.hung.get(key, 0)
        waiting = sum(len(replica.waiting) for replica in own) + len(pool.unrouted) * (key == next(iter(pool.hardware)))
        kv_tokens = sum(replica.kv_tokens for replica in own) / max(len(own), 1)
        return Gauges(running, waiting, min(kv_tokens / self.hardware[key].kv_capacity_tokens, 1.0))

    def _by_pod(self, key, engine):
        """Hung pods come first, then those that get traffic, then those that get none."""
        rows = [(HUNG_REQUESTS, 0.0, 0.0)] * self.hung.get(key, 0)
        for replica in self._pipeline.pools[key.role].ready:
            tokens = replica.running + sum(request.output_tokens for request in replica.finished)
            rows += [(replica.running, len(replica.waiting), tokens / self._served_s)] * (replica.workload == key)
        rows += [(0.0, 0.0, 0.0)] * (self.ready[key] - len(rows))
        replicas = tuple(ReplicaReadings(f"{key}-{index}", *map(float, row)) for index, row in enumerate(rows))
        return replace(engine, replicas=replicas, tokens_per_s=sum(replica.tokens_per_s for replica in replicas))


def aggregated(replicas=4, policy=policy(roles=(A,)), **settings):  # noqa: B008
    return World(policy, {A: replicas}, **settings)


def trained(rate=20, **settings):
    """A world after 60 cycles of steady load."""
    return _trained(rate, **settings) if settings else _usual(rate).fork()


def _trained(rate, **settings):
    world = World(**settings)
    assert world.run(rate, 60).fallback is None
    return world


_usual = cache(_trained)
