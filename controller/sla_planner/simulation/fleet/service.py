"""One model's traffic on the sizing's fluid fleet: which requests would miss on any replicas, minute by minute."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.constants import FILLED_MISSES, FULLEST, MINUTE_S
from sla_planner.planning.latency.forms import REQUESTS
from sla_planner.planning.latency.model import MissCurve
from sla_planner.planning.sizing.fluid import FluidFleet, Knee
from sla_planner.policy import Role, WorkloadId

Replicas = Mapping[WorkloadId, Array]  # a count for each minute
Flags = NDArray[np.bool_]
_EXTRAPOLATING = 1.25  # times the heaviest load that a replica was seen under
_SMOOTHING = 9  # minutes in the moving average that separates the trend from random noise


@dataclass(frozen=True)
class Replica:
    """What one replica of a workload can do."""

    curve: MissCurve  # the planner's model of it
    knee: Knee  # how it really misses
    lifetime_s: float  # of a request in it
    weight: float = 1.0  # the requests that the router gives it, relative to a replica of another variant
    hopeless: bool = False  # most requests miss even when it is idle, so its curve is one of throughput


@dataclass(frozen=True)
class Service:
    start_s: float
    loads: Array  # a row for each minute
    known: Flags  # false in a gap, where the load is a line between its ends, and nothing is counted
    first: int  # the first minute that is judged; the planner learns from those before
    replicas: Mapping[WorkloadId, Replica]
    ran: Replicas  # the ready ones
    served: Mapping[Role, Array] = field(default_factory=dict)  # by those, as the rows of `History.served`
    since_s: float = 0.0  # misses before this were with another pod template

    @cached_property
    def requests(self) -> Array:
        return self.loads[:, REQUESTS] * MINUTE_S * self.known

    @cached_property
    def work(self) -> dict[WorkloadId, Array]:
        """The replicas of each workload that the whole load would saturate."""
        return {
            key: self.loads @ one.curve.work / (one.curve.capacity_per_s * one.knee.capacity)
            for key, one in self.replicas.items()
        }

    @property
    def floor(self) -> float:
        """The share of requests that miss on any replicas."""
        roles = {key.role for key in self.replicas}
        return sum(min(one.knee.floor for key, one in self.replicas.items() if key.role == role) for role in roles)

    def fluid(self, key: WorkloadId, startup_s: float) -> FluidFleet:
        return FluidFleet(startup_s, self.replicas[key].lifetime_s / 2)

    def alike(self, key: WorkloadId, ready: Replicas) -> Array:
        """How many replicas of this workload alone would each get the requests that one of them gets in this mix."""
        weights = [counts * self.replicas[other].weight for other, counts in ready.items() if other.role == key.role]
        return np.asarray(np.sum(weights, axis=0) / self.replicas[key].weight)

    def misses(self, ready: Replicas, startups_s: Mapping[WorkloadId, float], minutes: slice) -> dict[Role, Array]:
        """The share that each component fails in these minutes. Without a ready replica, that is all."""
        met: dict[Role, Array] = {}
        for key, one in self.replicas.items():
            alike = np.maximum(self.alike(key, ready), 1.0)
            loads = self.fluid(key, startups_s[key]).loads(self.work[key][minutes], alike)
            own = ready[key] / alike * (1 - one.knee.floor - one.knee.avoidable(loads, alike))
            met[key.role] = met.get(key.role, 0.0) + own
        return {role: (1 - shares).clip(0, 1) for role, shares in met.items()}

    def spare_per_s(self, budget: float) -> Array:
        """The batch requests, of the usual lengths, that the replicas which ran had room for in each judged minute."""
        rates, spare = self.loads[:, REQUESTS], dict[Role, Array]()
        for key, one in self.replicas.items():
            alike = np.maximum(self.alike(key, self.ran), 1.0)
            safe = np.minimum(one.knee.load_at(FILLED_MISSES * budget, alike), FULLEST) * (one.knee.floor < budget)
            own = self.ran[key] * (safe - self.work[key] / alike) * rates.sum() / self.work[key].sum()
            spare[key.role] = spare.get(key.role, 0.0) + own
        return np.where(self.known, np.min(list(spare.values()), axis=0).clip(min=0), np.nan)[self.first :]

    def heavier(self, replicas: Replicas, seen: "Service") -> dict[WorkloadId, float]:
        """The peak load on each of these replicas in the judged minutes, over that on those which ran in `seen`."""

        def peak(service: Service, counts: Replicas, key: WorkloadId) -> float:
            loads = service.work[key][self.first :] / np.maximum(self.alike(key, counts), 1.0)
            loads = loads[(self.requests[self.first :] > 0) & (counts[key] > 0)]
            return float(np.quantile(loads, 0.99)) if len(loads) else TINY

        ran = {key: counts[self.first :] for key, counts in seen.ran.items()}
        return {key: peak(self, replicas, key) / peak(seen, ran, key) for key in replicas}

    def beyond(self, replicas: Replicas, seen: "Service") -> dict[WorkloadId, float]:
        """Those of the ratios from `heavier` at which latency is extrapolated."""
        return {key: ratio for key, ratio in self.heavier(replicas, seen).items() if ratio > _EXTRAPOLATING}

    def scaled(self, factor: float) -> "Service":
        """The same pattern from `factor` times as many users. Random noise grows only by the root of that."""
        counts = self.loads[:, REQUESTS] * MINUTE_S
        trend = uniform_filter1d(self.loads, _SMOOTHING, axis=0)
        expected = counts.mean() * (1 - 1 / _SMOOTHING)
        # Poisson's share of the variance about the trend.
        noise = min(expected / max(float(np.var(counts - trend[:, REQUESTS] * MINUTE_S)), TINY), 1)
        loads = (trend + (self.loads - trend) * np.sqrt(1 - noise + noise / max(factor, 1))).clip(min=0) * factor
        ran = {key: np.ceil(counts * factor) for key, counts in self.ran.items()}
        return replace(self, loads=loads, ran=ran, served={})


def burstiness(loads: Array) -> float:
    """How unevenly two neighbouring minutes share their requests, beyond chance: 0 is evenly, and 1 all in one.

    For counts a and b, it is the root of the mean of ((a - b) / (a + b))^2 - 1 / (a + b), weighted by a + b.
    """
    counts = loads[:, REQUESTS] * MINUTE_S
    totals = counts[1:] + counts[:-1]
    excess = np.diff(counts)[totals > 0] ** 2 / totals[totals > 0] - 1
    return float(np.sqrt(max(excess.sum(), 0) / max(totals.sum(), 1)))


def either(shares: Mapping[Role, Array]) -> Array:
    """The share of requests that at least one component fails."""
    return np.asarray(1 - np.prod([1 - each for each in shares.values()], axis=0))


def prolonged(counts: Array, seconds: float) -> Array:
    """The replicas that are held, if each that is removed stays for this long."""
    return -FluidFleet(seconds, 0.0).ready(-counts)
