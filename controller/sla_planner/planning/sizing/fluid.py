"""A fluid fleet, a minute at a time: the load on a replica, and the share of requests that miss at that load.

Work is in replicas that it would saturate. Arrays have a value a minute, and may have a row for each of many fleets.
"""

import math
from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.optimize import OptimizeResult, least_squares
from scipy.special import rel_entr

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.constants import DAY_S, HOUR_S, MINUTE_S
from sla_planner.planning.demand import averaged, highest
from sla_planner.planning.latency.model import MissCurve

# For each field of `Knee`: its likeliest value, its log-deviation, and its bounds. The likeliest floor is in budgets.
_PRIOR = np.array(
    [(1.0, 0.15, 0.3, 10), (0.85, 0.6, 0.02, 1.2), (7.0, 0.5, 1.0, 30), (0.7, 0.7, 0.01, 5), (0.05, 1.0, 1e-8, 0.9)]
)
_SHALLOW = 1.5  # the steepness at which misses grow about in proportion to load
_MOST_MISSES = 0.95  # shares are scaled by this, so that a block in which all miss is no proof that all always would


@dataclass(frozen=True, slots=True)
class FluidFleet:
    startup_s: float
    lag_s: float  # a request stays in a batch for a while, which smooths the load

    def ready(self, asked: Array) -> Array:
        """A replica serves once it has been asked for during a whole start-up."""
        whole, part = divmod(self.startup_s / MINUTE_S, 1)
        early, late = (-highest(-asked, int(whole) + more) for more in (1, 2))
        return early + part * (late - early)

    def loads(self, work: Array, ready: Array) -> Array:
        """A replica's load, with the queue that the minute began with.

        The planner adds replicas for a queue, so none is taken to outlast a start-up and `SETTLING_S`.
        """
        excess = np.cumsum(work - ready, axis=-1) - (work - ready)
        queue = excess + highest(-excess, math.ceil((self.startup_s + constants.SETTLING_S) / MINUTE_S))
        return averaged(work / ready, self.lag_s) + queue / ready


@dataclass(frozen=True, slots=True)
class Knee:
    """On n replicas at a load x, floor + (1 - floor) * (1 - exp(-(x / knee) ^ s)) of the requests miss.

    A large fleet evens out its bursts, and a small one misses at lower loads: s = steepness * n / (n + pooling).
    """

    capacity: float  # a replica's true saturation, as a multiple of the model's
    knee: float  # as a share of that
    steepness: float
    pooling: float
    floor: float  # the share that no count of replicas would save

    def avoidable(self, loads: Array, replicas: Array | float) -> Array:
        power = self.steepness * replicas / (replicas + self.pooling)
        shares: Array = (self.floor - 1) * np.expm1(-(np.clip(loads / self.knee, TINY, 1 / math.sqrt(TINY)) ** power))
        return shares

    def load_at(self, share: float, replicas: Array) -> Array:
        """The load at which this share misses for want of replicas."""
        load: Array = self.knee * (-math.log1p(-share)) ** ((1 + self.pooling / replicas) / self.steepness)
        return load

    def safe_load(self, budget: float) -> float:
        """The load at which a large fleet misses the `budget` for want of replicas, or a part of a higher floor."""
        return float(self.knee * (-math.log1p(-max(budget, constants.SPENDS[0] * self.floor))) ** (1 / self.steepness))


def fitted_knee(
    model: MissCurve, fleet: FluidFleet, work: Array, served: tuple[Array, Array, Array], budget: float
) -> Knee:
    """The curve by which a replay of the replicas that really ran gives the misses that really happened.

    `work` is by the `model`'s capacity. A miss is counted when its request ends, so blocks of minutes are compared. The
    model's own curve counts as three requests at each of its loads, so it decides only where nothing was seen.
    """
    ready, judged, missed = served
    ready, requests = np.maximum(ready, 1.0), judged + TINY
    starts = np.arange(0, len(work), int(constants.SETTLING_S // MINUTE_S))
    totals = np.add.reduceat(requests, starts)
    model_loads = model.rates / model.capacity_per_s
    used = (model_loads > 1 / 10) & (model.rates < model.rate_at(1 / 2) * math.exp(constants.CAPACITY_DOUBT))
    seen = np.append(np.add.reduceat(missed, starts) / totals, model.shares[used]).clip(0, 1) * _MOST_MISSES
    # Requests in one block share its luck, so a typical block counts as only a few. A strict budget needs more of them
    # to show anything. A block of a day ago counts half.
    enough = max(constants.ENOUGH_REQUESTS, 1 / (5 * budget))
    counts = totals * min(enough * totals.sum() / (totals @ totals), 1.0)
    counts = np.append(counts * np.exp2((starts - len(work)) * MINUTE_S / DAY_S), np.full(used.sum(), 3))
    centre, doubt, *bounds = _PRIOR.T
    centre = np.log(np.append(centre[:-1], centre[-1] * budget + model.unloaded / 2))

    def residuals(logs: Array) -> Array:
        """Their squares add up to the binomial deviance, and the distance from a prior with heavy tails."""
        curve = Knee(*np.exp(logs))
        replayed = curve.avoidable(fleet.loads(work / curve.capacity, ready), ready)
        modelled = curve.avoidable(model_loads[used] / curve.capacity, ready[-HOUR_S // MINUTE_S :].mean())
        shares = curve.floor + np.append(np.add.reduceat(replayed * requests, starts) / totals, modelled)
        shares *= _MOST_MISSES
        deviance = np.maximum(rel_entr(seen, shares) + rel_entr(1 - seen, 1 - shares), 0.0)
        return np.append(
            np.sign(seen - shares) * np.sqrt(2 * counts * deviance), 2 * np.arcsinh((logs - centre) / doubt / 2)
        )

    limits = np.log(bounds[0]), np.log(bounds[1])

    def fit_from(start: Array) -> OptimizeResult:
        return least_squares(residuals, start.clip(*limits), bounds=limits, x_scale=doubt, ftol=1e-3, max_nfev=20)

    fit = fit_from(centre)
    # Under bursts, a high floor and a shallow curve explain the same misses. Only the second lets replicas remove
    # them, so it is taken unless it fits clearly worse.
    bursty = (work > constants.PROVING_RANGE * averaged(work, constants.SETTLING_S)).any()
    if bursty and Knee(*np.exp(fit.x)).floor > constants.SPENDS[0] * budget:
        shallow = fit_from(np.log(astuple(replace(Knee(*np.exp(centre)), steepness=_SHALLOW))))
        fit = shallow if shallow.cost < fit.cost + 2 else fit
    return Knee(*np.exp(fit.x).tolist())
