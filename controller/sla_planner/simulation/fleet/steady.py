"""A fixed fleet under a steady load, at a cost that does not grow with the request rate.

One replica serves a sample of requests at a few loads, and stands for all the others. They are dealt round robin.
"""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from math import log2

import numpy as np

from sla_planner.policy import Objective, Role, WorkloadId
from sla_planner.report import Floats
from sla_planner.simulation.fleet.interface import Finished, Hardware
from sla_planner.simulation.fleet.requests import FOREVER_S, Pool
from sla_planner.simulation.traffic.demand import Request, generate_trace

_DRAWN = 4000  # requests in the sample: enough to know a 5% tail to about a point
_WARM_UP = 500  # requests left out at each end of a measurement, while the batch fills and empties
_KEPT, _SAMPLE = slice(_WARM_UP, -_WARM_UP), _DRAWN - 2 * _WARM_UP
_LOADS = (0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1.0)  # shares of capacity that are measured
_MOST_REGULAR = 16  # past this gamma shape, arrivals are as good as evenly spaced


class SteadyReplica:
    """The same requests are used at every load, so results can be interpolated."""

    def __init__(self, workload: WorkloadId, hardware: Hardware, input_tokens: float, output_tokens: float) -> None:
        self._workload, self._hardware, self._measured = workload, hardware, cache(self._measure)
        self.sample = generate_trace(np.random.default_rng(0), np.zeros(_DRAWN), input_tokens, output_tokens)
        first_token_s = sorted(request.first_token_s for request in self._serve(self.sample.arrival_s))
        self.capacity_per_s = (_DRAWN - _WARM_UP) / (first_token_s[-1] - first_token_s[_WARM_UP - 1])

    def latencies_s(self, rate_per_s: float, replicas: int) -> Floats:
        """Two rows, each request's TTFT and ITL, where this many replicas share the rate."""
        if (load := rate_per_s / replicas / self.capacity_per_s) > 1:
            return np.full((2, _SAMPLE), FOREVER_S)
        # Round robin gives each replica every nth request, which makes its gaps n times as regular.
        regularity = min(2 ** round(log2(replicas)), _MOST_REGULAR)
        upper = max(bisect_left(_LOADS, load), 1)
        low, high = _LOADS[upper - 1], _LOADS[upper]
        below, above = self._measured(low, regularity), self._measured(high, regularity)
        # Bursts hit other requests at each load, so interpolate between equal ranks, not between the same requests.
        above = np.take_along_axis(np.sort(above), below.argsort(kind="stable").argsort(), axis=1)
        return below + (above - below) * max((load - low) / (high - low), 0.0)

    def _measure(self, load: float, regularity: float) -> Floats:
        gaps = np.random.default_rng(0).gamma(regularity, size=_DRAWN)
        finished = Finished.of(self._serve(np.cumsum(gaps / gaps.mean()) / (load * self.capacity_per_s))[_KEPT])
        return np.array([finished.ttft_s, finished.itl_s])

    def _serve(self, arrival_s: Floats) -> list[Request]:
        prompts, answers = self.sample.input_tokens, self.sample.output_tokens
        columns = (arrival_s, prompts, answers, prompts * (self._workload.role != Role.DECODE), arrival_s)
        requests = list(map(Request, *(column.tolist() for column in columns)))
        pool = Pool({self._workload: self._hardware})
        pool.add(self._workload)
        pool.serve(requests, FOREVER_S)
        return requests


@dataclass(frozen=True)
class SteadyFleet:
    replicas: Mapping[WorkloadId, SteadyReplica]
    rate_per_s: float

    def attainment(self, counts: Mapping[WorkloadId, int], objective: Objective) -> float:
        """Each variant serves its share of the sample."""
        sample = next(iter(self.replicas.values())).sample
        latencies_s = np.zeros((2, _SAMPLE))
        for role in {key.role for key in counts}:
            own = {key: count for key, count in counts.items() if key.role == role and count}
            total = sum(own.values())
            for key, count, end in zip(own, own.values(), accumulate(own.values()), strict=True):
                part = slice(_SAMPLE * (end - count) // total, _SAMPLE * end // total)
                latencies_s[:, part] += self.replicas[key].latencies_s(self.rate_per_s, total)[:, part]
        lengths = sample.input_tokens[_KEPT].astype(float), sample.output_tokens[_KEPT].astype(float)
        return 1 - Finished(*lengths, *latencies_s).miss_share(objective)
