"""What a simulated fleet reports for each interval, and the fleet that serves a trace request by request."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol

import numpy as np

from sla_planner.policy import Objective, Role
from sla_planner.simulation._fleet import Fleet, Pool
from sla_planner.simulation._hardware import Floats, Hardware
from sla_planner.simulation._replica import Request
from sla_planner.simulation._traffic import Trace

FOREVER_S = 1e12  # long enough for any queue to drain


@dataclass(frozen=True, slots=True)
class Gauges:
    running: float
    waiting: float
    kv_usage: float
    draining: int = 0


@dataclass(frozen=True, slots=True)
class Finished:
    """One entry for each finished request."""

    input_tokens: Floats
    output_tokens: Floats
    ttft_s: Floats
    itl_s: Floats

    @classmethod
    def of(cls, requests: list[Request]) -> "Finished":
        prompts, answers, arrival_s, first_token_s, finish_s = (
            np.fromiter(map(attrgetter(name), requests), float, len(requests))
            for name in ("input_tokens", "output_tokens", "arrival_s", "first_token_s", "finish_s")
        )
        return cls(prompts, answers, first_token_s - arrival_s, (finish_s - first_token_s) / np.maximum(answers - 1, 1))


@dataclass(frozen=True, slots=True)
class Period:
    """One interval of a fleet's life, with its gauges as they stood at the end."""

    arrivals: float
    completions: float
    finished: Finished  # all the completions, or a sample of them
    mean_input_tokens: float  # of the arrivals
    mean_output_tokens: float
    gauges: dict[Role, Gauges]
    cached_share: float = 0.0

    def misses(self, objective: Objective) -> float:
        missed = (self.finished.ttft_s > objective.ttft_s) | (self.finished.itl_s > objective.itl_s)
        return self.completions * np.count_nonzero(missed) / max(len(missed), 1)


class Service(Protocol):
    """Some traffic, and a way to serve it."""

    interval_s: float
    intervals: int
    requests: float
    hardware: Hardware

    def serve(self, ready: Mapping[Role, int]) -> Iterator[Period | None]:
        """Each interval in turn, on the replicas that are in `ready` at that moment. None is a gap in the record."""


class TraceService:
    def __init__(
        self,
        trace: Trace,
        hardware: Hardware,
        roles: Iterable[Role],
        interval_s: float,
        slowdown: Callable[[float], float] = lambda time_s: 1.0,
    ) -> None:
        self.hardware, self.interval_s = hardware, interval_s
        self.intervals = int(trace.arrival_s[-1] // interval_s) + 1
        self.requests = float(len(trace))
        self._trace, self._roles, self._slowdown = trace, tuple(roles), slowdown
        _, self._input_tokens, self._output_tokens = trace.by_interval(interval_s)

    def serve(self, ready: Mapping[Role, int]) -> Iterator[Period]:
        fleet = Fleet(self.hardware, self._roles)
        for index in range(self.intervals):
            start_s, end_s = index * self.interval_s, (index + 1) * self.interval_s
            for role, pool in fleet.pools.items():
                pool.resize(ready[role])
            requests = self._trace.requests(start_s, end_s)
            finished = fleet.serve(requests, FOREVER_S if index + 1 == self.intervals else end_s, self._slowdown(end_s))
            yield Period(
                arrivals=len(requests),
                completions=len(finished),
                finished=Finished.of(finished),
                mean_input_tokens=self._input_tokens[index],
                mean_output_tokens=self._output_tokens[index],
                gauges={role: self._gauges(pool) for role, pool in fleet.pools.items()},
            )

    def _gauges(self, pool: Pool) -> Gauges:
        running, waiting, kv_tokens = 0, len(pool.unrouted), 0
        for replica in (replicas := pool.replicas):
            running += replica.running
            waiting += len(replica.waiting)
            kv_tokens += replica.kv_tokens
        kv_usage = min(kv_tokens / max(len(replicas), 1) / self.hardware.kv_capacity_tokens, 1.0)
        return Gauges(running, waiting, kv_usage, len(pool.draining))
