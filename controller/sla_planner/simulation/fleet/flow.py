"""The fleet that serves demand interval by interval, at a cost that does not grow with the request rate.

Within capacity, an interval's latencies are those of one replica under that mean load. What is beyond capacity
queues, first come first served, and its wait is added to TTFT. Variants share their component's requests by the
number and the weight of their replicas.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from copy import copy
from functools import cache
from math import inf, isnan, log2
from typing import NamedTuple

import numpy as np

from sla_planner.policy import Role, WorkloadId
from sla_planner.report import Floats
from sla_planner.simulation.fleet.interface import PASS_TOKENS, Finished, Gauges, Hardware, Period
from sla_planner.simulation.fleet.requests import FOREVER_S, Pool
from sla_planner.simulation.traffic.demand import DRAWN, Demand, MeanLengths, Request, in_bursts

_WARM_UP = 500  # requests left out at each end of a measurement, while the batch fills and empties
SAMPLE = DRAWN - 2 * _WARM_UP
KEPT = slice(_WARM_UP, -_WARM_UP)
_LOADS = (0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1.0)  # shares of capacity that are measured
_TYPICAL_BATCH = 32  # at which the cost of one more decoding request is read off the tables
_MAX_MIXES = 3  # each one is measured at many loads, which is most of the cost
_MIX_RESOLUTION = 0.25  # lengths closer than this, on a log scale, differ only in the load that they make
_COVERED = 0.9  # of the requests; the lengths of the rest get no mix of their own
_MOST_REGULAR = 16  # past this gamma shape, arrivals are as good as evenly spaced
_PHASES = (np.arange(SAMPLE) + 0.5) / SAMPLE


class Latencies(NamedTuple):
    ttft_s: Floats  # of each request
    itl_s: Floats
    mean_wait_s: float
    mean_ttft_s: float
    mean_step_s: float  # over tokens, not requests


class SteadyReplica:
    """One replica serving one mix. The same requests are used at every load, so results can be interpolated."""

    def __init__(self, workload: WorkloadId, hardware: Hardware, mix: MeanLengths, demand: Demand) -> None:
        self._interval_s = demand.interval_s
        self._workload, self._hardware = workload, hardware
        self._prompts = np.rint(demand.input_shape * mix.input_tokens).clip(min=1).astype(int)
        self._answers = np.rint(demand.output_shape * mix.output_tokens).clip(min=1).astype(int)
        self._unread = np.ceil(self._prompts * (1 - mix.cached_share)).astype(int) * (workload.role != Role.DECODE)
        self._measured, self.latencies = cache(self._measure), cache(self._interpolate)
        first_token_s = sorted(request.first_token_s for request in self._serve(np.zeros(DRAWN)))
        self.capacity_per_s = (DRAWN - _WARM_UP) / (first_token_s[-1] - first_token_s[_WARM_UP - 1])

    def _interpolate(self, load: float, regularity: float, spread: float) -> Latencies:
        """At this share of capacity. `regularity` is the gamma shape of the gaps, and `spread` as in `in_bursts`."""
        upper = max(bisect_left(_LOADS, load), 1)
        low, high = _LOADS[upper - 1], _LOADS[upper]
        below, above = self._measured(low, regularity, spread), self._measured(high, regularity, spread)
        # Bursts hit other requests at each load, so interpolate between equal ranks, not between the same requests.
        above = np.take_along_axis(np.sort(above), below.argsort(kind="stable").argsort(), axis=1)
        wait_s, ttft_s, itl_s = below + (above - below) * max((load - low) / (high - low), 0.0)
        step_s = float(np.average(itl_s, weights=self._answers[KEPT]))
        return Latencies(ttft_s.copy(), itl_s.copy(), float(wait_s.mean()), float(ttft_s.mean()), step_s)

    def _measure(self, load: float, regularity: float, spread: float) -> Floats:
        """Three rows: each request's wait, TTFT and ITL."""
        gaps = np.random.default_rng(0).gamma(regularity, size=DRAWN)
        steady_s = np.cumsum(gaps / gaps.mean()) / (load * self.capacity_per_s)
        requests = self._serve(in_bursts(steady_s, self._interval_s, spread))[KEPT]
        finished = Finished.of(requests)
        wait_s = [max(request.prefill_start_s - request.arrival_s, 0.0) for request in requests]
        return np.array([wait_s, finished.ttft_s, finished.itl_s], dtype=np.float32)

    def _serve(self, arrival_s: Floats) -> list[Request]:
        columns = (arrival_s, self._prompts, self._answers, self._unread, arrival_s)
        requests = list(map(Request, *(column.tolist() for column in columns)))
        pool = Pool({self._workload: self._hardware})
        pool.add(self._workload)
        pool.serve(requests, FOREVER_S)
        return requests


def work_s(mix: MeanLengths, hardware: Hardware, role: Role) -> float:
    """Roughly the replica time that one request takes up. Only ratios between similar mixes are used."""
    uncached_tokens = max(mix.input_tokens * (1 - mix.cached_share), 1)
    prefill_s = hardware.prefill_time_s(round(min(uncached_tokens, PASS_TOKENS)))
    prefill_s *= max(uncached_tokens / PASS_TOKENS, 1)
    batch = min(_TYPICAL_BATCH, hardware.batch_limit)
    step_s = hardware.step_time_s(batch, batch * (mix.input_tokens + mix.output_tokens / 2))
    decode_s = mix.output_tokens * max(step_s - hardware.step_time_s(1, 0), step_s / 100) / batch
    return {Role.PREFILL: prefill_s, Role.DECODE: decode_s, Role.AGGREGATED: prefill_s + decode_s}[role]


class FlowFleet:
    def __init__(
        self, demand: Demand, hardware: Mapping[WorkloadId, Hardware], weights: Mapping[WorkloadId, float] | None = None
    ) -> None:
        self.hardware, self.interval_s = hardware, demand.interval_s
        self.routing = "to each variant's replicas in the recorded proportions" if weights else "round robin"
        self._weights = dict.fromkeys(hardware, 1.0) | dict(weights or {})
        self.spread = 0.0  # how unevenly the rate is spread within an interval, as in `in_bursts`
        self.overhead_s = 0.0  # the part of TTFT that keeps no replica busy
        self.demand, self.intervals, self.requests = demand, len(demand.arrivals), float(np.nansum(demand.arrivals))
        self._input_shape, self._output_shape = (
            shape[KEPT].astype(np.float32) for shape in (demand.input_shape, demand.output_shape)
        )
        self._arrived = np.r_[0, np.nancumsum(demand.arrivals)]
        self._clock_s = np.r_[0, np.cumsum(~np.isnan(demand.arrivals))] * demand.interval_s  # stops in a gap
        typical, self._kinds = _typical_mixes(demand)
        self._mixes = [demand.mix(i) if demand.arrivals[i] > 0 else typical[k] for i, k in enumerate(self._kinds)]
        self._replicas = {key: [SteadyReplica(key, hardware[key], mix, demand) for mix in typical] for key in hardware}
        self._relative_work = {  # each interval's work for a request, over that of the typical mix which stands for it
            key: [
                work_s(mix, hardware[key], key.role) / work_s(typical[kind], hardware[key], key.role)
                for mix, kind in zip(self._mixes, self._kinds, strict=True)
            ]
            for key in self._replicas
        }

    def tuned(self, overhead_s: float, spread: float = 0.0) -> "FlowFleet":
        """A copy with another TTFT overhead and burst size. It shares the cached latencies."""
        other = copy(self)
        other.overhead_s, other.spread = overhead_s, spread
        return other

    def scaled(self, factor: float) -> "FlowFleet":
        """A copy with this many times the traffic, which shares the cached latencies."""
        other = copy(self)
        other.demand, other.requests = self.demand.scaled(factor), self.requests * factor
        other._arrived = np.r_[0, np.nancumsum(other.demand.arrivals)]
        return other

    def capacity_per_s(self, key: WorkloadId, index: int) -> float:
        """The most requests that one replica could serve in this interval."""
        return self._replicas[key][self._kinds[index]].capacity_per_s / self._relative_work[key][index]

    def _shares(self, ready: Mapping[WorkloadId, int]) -> dict[WorkloadId, float]:
        """Each workload's share of its component's requests. With no replica, all wait at the first workload."""
        weights = {key: ready[key] * weight for key, weight in self._weights.items()}
        shares = {}
        for key, weight in weights.items():
            peers = [other for other in weights if other.role == key.role]
            shares[key] = weight / total if (total := sum(map(weights.__getitem__, peers))) else float(key == peers[0])
        return shares

    def share_of_each(self, key: WorkloadId, replicas: Mapping[WorkloadId, Floats | int]) -> Floats:
        """The share of the requests that one replica of this workload gets, in each interval."""
        total = sum(replicas[other] * weight for other, weight in self._weights.items() if other.role == key.role)
        return np.asarray(self._weights[key] * (replicas[key] > 0) / np.maximum(total, 1e-9))

    def serve(self, ready: Mapping[WorkloadId, int]) -> Iterator[Period | None]:
        backlog = 0.0
        for index, arrivals in enumerate(self.demand.arrivals.tolist()):
            period = None if isnan(arrivals) else self._period(index, ready, backlog)
            if period:
                backlog += arrivals - period.completions
                backlog *= backlog > 1e-9
            yield period

    def _period(self, index: int, ready: Mapping[WorkloadId, int], backlog: float) -> Period:
        arrivals, mix, shares = float(self.demand.arrivals[index]), self._mixes[index], self._shares(ready)
        capacities = {  # the requests to the whole fleet that would fill each workload
            key: ready[key] * self.capacity_per_s(key, index) * self.interval_s / share if share else inf
            for key, share in shares.items()
        }
        bottleneck = min(capacities, key=capacities.__getitem__)
        served = min(backlog + arrivals, capacities[bottleneck])
        left = backlog + arrivals - served
        ttft_s, itl_s = np.full(SAMPLE, self.overhead_s, np.float32), np.zeros(SAMPLE, np.float32)
        if served and backlog + left:
            ttft_s += self._queueing_s(index, backlog, served, capacities[bottleneck])
        gauges, parts, dealt = {}, {}, dict.fromkeys(Role, 0.0)
        for key, share in shares.items():
            latencies = self._latencies(key, index, served / capacities[key] if served else 0.0, ready)
            # At the same load, longer prompts stretch a prefill replica's whole queue in proportion.
            stretch = self._relative_work[key][index] if key.role == Role.PREFILL else 1.0
            parts[key] = part = slice(round(dealt[key.role] * SAMPLE), round((dealt[key.role] + share) * SAMPLE))
            dealt[key.role] += share
            ttft_s[part] += latencies.ttft_s[part] * stretch
            itl_s[part] += latencies.itl_s[part]
            rate = share * served / self.interval_s  # by Little's law, a stage holds this times the time spent in it
            decoding = rate * latencies.mean_step_s * mix.output_tokens
            kv_tokens = decoding * (mix.input_tokens + mix.output_tokens / 2) / max(ready[key], 1)
            gauges[key] = Gauges(
                running=rate * stretch * (latencies.mean_ttft_s - latencies.mean_wait_s) + decoding,
                waiting=rate * stretch * latencies.mean_wait_s + left * (key == bottleneck),
                kv_usage=min(kv_tokens / self.hardware[key].kv_capacity_tokens, 1.0),
            )
        prompts, answers = self._input_shape * mix.input_tokens, self._output_shape * mix.output_tokens
        finished = Finished(prompts, answers, ttft_s, itl_s) if served else Finished.of([])
        variants = {key: (served * shares[key], finished[part]) for key, part in parts.items() if key.variant}
        return Period(
            arrivals, served, finished, mix.input_tokens, mix.output_tokens, gauges, mix.cached_share, variants
        )

    def _latencies(self, key: WorkloadId, index: int, load: float, ready: Mapping[WorkloadId, int]) -> Latencies:
        # Round robin gives each replica every nth request, which makes its gaps n times as regular.
        # It does nothing against a burst in the rate, which reaches every replica at once.
        replicas = sum(count for other, count in ready.items() if other.role == key.role)
        regularity = min(2 ** round(log2(max(replicas, 1))), _MOST_REGULAR)
        return self._replicas[key][self._kinds[index]].latencies(round(load, 2), regularity, self.spread)

    def _queueing_s(self, index: int, backlog: float, served: float, capacity: float) -> Floats:
        """How long a sample of this interval's requests waited in the backlog, first come first served."""
        places = served * _PHASES
        arrival_s = np.interp(self._arrived[index] - backlog + places, self._arrived, self._clock_s)
        return np.asarray(self._clock_s[index] + places / capacity * self.interval_s - arrival_s).clip(min=0)


def _typical_mixes(demand: Demand) -> tuple[list[MeanLengths], list[int]]:
    """A few mixes that stand for all the intervals, and which of them stands for each."""
    from sklearn.cluster import KMeans  # takes a second to import, which the demo does without

    busy = demand.arrivals > 0
    weights = demand.arrivals[busy]
    columns = np.c_[demand.input_tokens, demand.output_tokens, demand.input_tokens * (1 - demand.cached_share)]
    lengths = columns[busy].clip(min=1)
    logs = np.log(lengths)
    points = np.rint((logs - np.average(logs, axis=0, weights=weights)) / _MIX_RESOLUTION)
    shares = np.bincount(np.unique(points, axis=0, return_inverse=True)[1], weights) / weights.sum()
    clusters = min(_MAX_MIXES, int(np.searchsorted(np.sort(shares)[::-1].cumsum(), _COVERED)) + 1)
    labels = KMeans(clusters, n_init=1, random_state=0).fit_predict(points, sample_weight=weights)
    means = [np.average(lengths[labels == k], axis=0, weights=weights[labels == k]) for k in range(clusters)]
    mixes = [MeanLengths(prompt, answer, 1 - unread / prompt) for prompt, answer, unread in np.array(means).tolist()]
    return mixes, labels[(np.cumsum(busy) - 1).clip(min=0)].tolist()  # an idle interval takes the last busy one's
