"""Serves demand that is known by interval, at a cost that does not grow with the request rate.

Within capacity, an interval's latencies are those of one replica under that steady load. What is beyond capacity
queues, first come first served, and its wait is added to TTFT.
"""

from collections.abc import Collection, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from math import ceil, isnan, log2

import numpy as np
from sklearn.cluster import KMeans

from sla_planner.policy import Role
from sla_planner.simulation._hardware import Floats, Hardware
from sla_planner.simulation._service import Finished, Gauges, Period
from sla_planner.simulation._steady import DRAWN, KEPT, SAMPLE, Latencies, Mix, SteadyReplica
from sla_planner.simulation._traffic import Trace

_MAX_MIXES = 3  # each one is measured at many loads, which is most of the cost
_MIX_RESOLUTION = 0.25  # lengths closer than this, on a log scale, differ only in the load that they make
_MOST_REGULAR = 16  # past this gamma shape, arrivals are as good as evenly spaced
_PHASES = (np.arange(SAMPLE) + 0.5) / SAMPLE
_NONE_FINISHED = Finished.of([])


@dataclass(frozen=True)
class Demand:
    """One entry for each interval. Arrivals are NaN in a gap."""

    interval_s: float
    arrivals: Floats
    input_tokens: Floats  # means
    output_tokens: Floats
    cached_share: Floats
    input_shape: Floats  # `DRAWN` lengths over their mean
    output_shape: Floats

    @classmethod
    def of(cls, trace: Trace, interval_s: float) -> "Demand":
        arrivals, prompts, answers = trace.by_interval(interval_s)
        drawn = np.random.default_rng(0).integers(len(trace), size=DRAWN)
        index = (trace.arrival_s[drawn] // interval_s).astype(int)
        shapes = trace.input_tokens[drawn] / prompts[index], trace.output_tokens[drawn] / answers[index]
        return cls(interval_s, arrivals, prompts, answers, np.zeros(len(arrivals)), *(s / s.mean() for s in shapes))

    @property
    def swing(self) -> float:
        """How far the rate moves from one minute to the next beyond chance, as a share of its mean."""
        lag = ceil(60 / self.interval_s)
        changes = self.arrivals[lag:] - self.arrivals[:-lag]
        variance = np.nansum(changes**2) / 2 / max(int(np.isfinite(changes).sum()), 1)
        mean = np.nanmean(self.arrivals)
        return float(np.sqrt(max(variance - mean, 0)) / mean)

    def mix(self, index: int) -> Mix:
        prompt, answer = self.input_tokens.item(index), self.output_tokens.item(index)
        return Mix(max(prompt, 1), max(answer, 1), self.cached_share.item(index))


class FlowService:
    def __init__(self, demand: Demand, hardware: Hardware, roles: Collection[Role]) -> None:
        self.hardware, self.interval_s = hardware, demand.interval_s
        self.burstiness = 1.0  # the squared coefficient of variation of the gaps between arrivals: 1 is Poisson
        self.overhead_s = 0.0  # the part of TTFT that keeps no replica busy
        self.intervals, self.requests = len(demand.arrivals), float(np.nansum(demand.arrivals))
        self.demand = demand
        self._input_shape, self._output_shape = (
            shape[KEPT].astype(np.float32) for shape in (demand.input_shape, demand.output_shape)
        )
        self._arrived = np.r_[0, np.nancumsum(demand.arrivals)]
        self._clock_s = np.r_[0, np.cumsum(~np.isnan(demand.arrivals))] * demand.interval_s  # stops in a gap
        typical, self._kinds = _typical_mixes(demand)
        self._mixes = [demand.mix(i) if demand.arrivals[i] > 0 else typical[k] for i, k in enumerate(self._kinds)]
        self._replicas = {
            role: [SteadyReplica(hardware, role, mix, demand.input_shape, demand.output_shape) for mix in typical]
            for role in Role
            if role in roles
        }
        self._heaviness = {  # each interval's work for a request, over that of the typical mix which stands for it
            role: [
                mix.work_s(hardware, role) / typical[kind].work_s(hardware, role)
                for mix, kind in zip(self._mixes, self._kinds, strict=True)
            ]
            for role in self._replicas
        }

    def tuned(self, burstiness: float, overhead_s: float) -> "FlowService":
        """A copy that shares what has been measured."""
        other = copy(self)
        other.burstiness, other.overhead_s = burstiness, overhead_s
        return other

    def capacity_per_s(self, role: Role, index: int) -> float:
        """The most requests that one replica could serve in this interval."""
        return self._replicas[role][self._kinds[index]].capacity_per_s / self._heaviness[role][index]

    def serve(self, ready: Mapping[Role, int]) -> Iterator[Period | None]:
        backlog = 0.0
        for index, arrivals in enumerate(self.demand.arrivals.tolist()):
            if isnan(arrivals):
                yield None
                continue
            capacities = {r: ready[r] * self.capacity_per_s(r, index) * self.interval_s for r in self._replicas}
            served = min(backlog + arrivals, *capacities.values())
            period = self._period(index, ready, capacities, backlog, served)
            backlog += arrivals - served
            backlog *= backlog > 1e-9
            yield period

    def _period(
        self, index: int, ready: Mapping[Role, int], capacities: dict[Role, float], backlog: float, served: float
    ) -> Period:
        arrivals, mix = float(self.demand.arrivals[index]), self._mixes[index]
        prompts, answers = self._input_shape * mix.input_tokens, self._output_shape * mix.output_tokens
        bottleneck = min(capacities, key=capacities.__getitem__)
        left = backlog + arrivals - served
        ttft_s: Floats | float = self.overhead_s
        if served and backlog + left:
            ttft_s = ttft_s + self._queueing_s(index, backlog, served, capacities[bottleneck])
        gauges = {}
        for role, capacity in capacities.items():
            latencies = self._latencies(role, index, served / capacity if served else 0.0, ready[role])
            # At the same load, longer prompts stretch a prefill replica's whole queue in proportion.
            stretch = self._heaviness[role][index] if role == Role.PREFILL else 1.0
            ttft_s = ttft_s + latencies.ttft_s * stretch
            rate = served / self.interval_s  # by Little's law, a stage holds this times the time spent in it
            decoding = rate * latencies.mean_step_s * mix.output_tokens
            kv_tokens = decoding * (mix.input_tokens + mix.output_tokens / 2) / max(ready[role], 1)
            gauges[role] = Gauges(
                running=rate * stretch * (latencies.mean_ttft_s - latencies.mean_wait_s) + decoding,
                waiting=rate * stretch * latencies.mean_wait_s + left * (role == bottleneck),
                kv_usage=min(kv_tokens / self.hardware.kv_capacity_tokens, 1.0),
            )
        finished = Finished(prompts, answers, np.asarray(ttft_s), latencies.itl_s) if served else _NONE_FINISHED
        return Period(arrivals, served, finished, mix.input_tokens, mix.output_tokens, gauges, mix.cached_share)

    def _latencies(self, role: Role, index: int, load: float, replicas: int) -> Latencies:
        # Round robin gives each replica every nth request, which makes its gaps n times as regular.
        regularity = min(2 ** round(log2(max(replicas, 1) / self.burstiness)), _MOST_REGULAR)
        return self._replicas[role][self._kinds[index]].latencies(load, regularity)

    def _queueing_s(self, index: int, backlog: float, served: float, capacity: float) -> Floats:
        places = served * _PHASES
        arrival_s = np.interp(self._arrived[index] - backlog + places, self._arrived, self._clock_s)
        return np.asarray(self._clock_s[index] + places / capacity * self.interval_s - arrival_s).clip(min=0)


def _typical_mixes(demand: Demand) -> tuple[list[Mix], list[int]]:
    """A few mixes that stand for all the intervals, and which of them stands for each."""
    busy = demand.arrivals > 0
    weights = demand.arrivals[busy]
    columns = np.c_[demand.input_tokens, demand.output_tokens, demand.input_tokens * (1 - demand.cached_share)]
    lengths = columns[busy].clip(min=1)
    logs = np.log(lengths)
    points = np.rint((logs - np.average(logs, axis=0, weights=weights)) / _MIX_RESOLUTION)
    clusters = min(_MAX_MIXES, len(np.unique(points, axis=0)))
    labels = KMeans(clusters, n_init=1, random_state=0).fit_predict(points, sample_weight=weights)
    means = [np.average(lengths[labels == k], axis=0, weights=weights[labels == k]) for k in range(clusters)]
    latest_busy = (np.cumsum(busy) - 1).clip(min=0)
    return [Mix(prompt, answer, 1 - unread / prompt) for prompt, answer, unread in np.array(means).tolist()], labels[
        latest_busy
    ].tolist()
