"""Choose each component's rule by replaying history: the cheapest that would have kept within the error budget.

The result depends on the history and the model alone, so a restarted planner arrives at nearly the same rule.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.constants import DAY_S, HOUR_S, MINUTE_S
from sla_planner.planning.demand import REPLAYED_S, History, averaged, expected_rises, highest, period_of
from sla_planner.planning.latency.forms import REQUESTS
from sla_planner.planning.latency.model import MissCurve
from sla_planner.planning.sizing.fluid import FluidFleet, fitted_knee
from sla_planner.planning.sizing.rule import LOG_MARGINS, Rule, Shape, Tuning, loss
from sla_planner.policy import Objective, Role

_SURGE_MOMENTS = 30  # at which a surge is tried, spread evenly over the history


@dataclass(frozen=True, slots=True)
class ReplayInput:
    role: Role
    model: MissCurve
    fleet: FluidFleet
    horizon_s: float  # from a reading to the first requests of a replica that it asks for
    since_s: float  # misses before this were with another pod template, or against other limits
    cost: float  # of a replica
    fewest: int
    delay_s: float | None  # the policy's scaleDownDelay, which takes the place of a chosen hold
    batch: History | None = None  # the load that the replicas carried besides


@dataclass(frozen=True, slots=True)
class Outcomes:
    """An entry for each rule that was replayed. Misses are the avoidable ones, as shares of all requests."""

    replicas: Array  # the mean
    cost: Array  # of those, with a charge for each start
    misses: Array
    risk: Array  # the misses, with a reserve for one bad stretch in each of the objective's windows


class Replay:
    def __init__(self, component: ReplayInput, history: History, objective: Objective) -> None:
        self.component, self._budget, model = component, 1 - objective.attainment, component.model
        times_s, loads = history.loads()
        recent = slice(-REPLAYED_S // MINUTE_S, None)
        self._times_s, requests = times_s[recent], loads[recent, REQUESTS] + TINY
        self.length_s, self.requests_per_s = len(requests) * MINUTE_S, float(requests.mean())
        self._windows = max(self.length_s / objective.window_s, 1.0)

        ready, judged, missed = history.served(component.role, self._times_s)
        counted, modelled = self._times_s > component.since_s, loads[recent] @ model.work / model.capacity_per_s
        served = ready, judged * counted, missed * counted
        carried = modelled
        if component.batch and component.batch.chunks:
            batch_s, batch = component.batch.loads()
            carried = modelled + np.interp(self._times_s, batch_s, batch @ model.work / model.capacity_per_s, left=0)
        self.knee = fitted_knee(model, component.fleet, carried, served, self._budget)
        self._saturating = modelled / self.knee.capacity
        self._weights = model.work / (model.capacity_per_s * self.knee.capacity * self.knee.safe_load(self._budget))

        work, count = loads @ self._weights, len(requests)
        self._averages = np.array([averaged(work, memory_s)[recent] for memory_s in constants.LOAD_MEMORIES_S])
        self._period = period_of(work)
        minutes = np.arange(float(len(work) - count), len(work) + 2 * constants.RETUNE_S // MINUTE_S)
        # A rise may begin anywhere in a minute, and so may a cycle.
        ahead = math.ceil(component.horizon_s / MINUTE_S) + 2
        self._rises = expected_rises(work, self._period, ahead, minutes)
        self.periodic = self._period * MINUTE_S < DAY_S
        # Nothing could have foretold the first of the periods, so its misses are left out.
        self._shares = requests / requests.sum() * (minutes[:count] >= (self._period + ahead) * self.periodic)

    def held(self, shape: Shape) -> Array:
        """The highest signal of the hold time, as each minute began. Before the first minute come the last."""
        signal = shape.signal(self._averages, self._rises[: len(self._times_s)])
        hold_s = shape.hold_s + (self.component.delay_s or 0.0)
        return highest(np.append(signal[0], signal[:-1]), math.ceil(hold_s / MINUTE_S), "wrap")

    def run(self, log_headrooms: Array, held: Array) -> Outcomes:
        fleet, headrooms = self.component.fleet, np.maximum(np.exp(log_headrooms), constants.HEADROOMS[0])
        asked = np.maximum(np.ceil(headrooms[:, None] * held), max(self.component.fewest, 1))
        ready, count = fleet.ready(asked), asked.shape[1]
        so_far = np.cumsum(self.knee.avoidable(fleet.loads(self._saturating, ready), ready) * self._shares, axis=1)
        stretch = min(int(constants.USUAL_HOLD_S // MINUTE_S), count - 1)
        worst = (so_far[:, stretch:] - so_far[:, : count - stretch]).max(axis=1)
        # The worst stretch may be a freak, so it counts as one budget at most.
        counted = np.minimum(worst, self._budget / self._windows)
        misses = so_far[:, -1] - worst + counted
        reserve = np.maximum(
            constants.RESERVE * np.minimum(counted * self._windows, misses), self._unseen_misses(ready)
        )
        replicas, starts = asked.mean(axis=1), np.maximum(np.diff(asked), 0.0).sum(axis=1)
        cost = (replicas + constants.START_COST_S * starts / self.length_s) * self.component.cost
        return Outcomes(replicas, cost, misses, misses + reserve)

    def rule(self, shape: Shape, log_headroom: float, mean_replicas: float) -> Rule:
        """The rule as it stands at the end of the history."""
        count, falls = len(self._times_s), self.held(shape) / (self._averages[1] + shape.spare + TINY)
        rule = Rule(
            shape=shape,
            headroom=max(math.exp(log_headroom), constants.HEADROOMS[0]),
            weights=self._weights,
            modelled=self.component.model.weights(self._budget),
            knee=self.knee,
            horizon_s=self.component.horizon_s,
            delay_s=self.component.delay_s,
            period_s=self._period * MINUTE_S,
            rises=self._rises[count - 1 :],
            rises_from_s=float(self._times_s[-1]) - MINUTE_S / 2,
            mean_replicas=mean_replicas,
            deepest_fall=float(falls.max()) * REPLAYED_S / self.length_s,  # a short history has shown less
        )
        return rule.with_peaks(self._times_s, shape.signal(self._averages, self._rises[:count]))

    def _unseen_misses(self, ready: Array) -> Array:
        """A surge that the history has not shown may come at any moment, and is missed until more replicas serve.

        It adds a share of the present load and of the usual load, since a load that fell away may return. With a
        full history, such surges count as one budget at most, so a strict objective does not buy replicas for them all.
        A short history expects more, until its requests have earned the budget to pay for two: at 95% and a start-up
        of 120 s, that takes 2 * 255 s / 5%, or about three hours.
        """
        moments = np.linspace(0, ready.shape[1] - 1, _SURGE_MOMENTS).astype(int)
        usual, then = self._saturating[moments] + TINY, ready[:, None, moments]
        work = usual + np.outer(constants.SURGES, usual + self._saturating @ self._shares)
        missed: Array = (self.knee.avoidable(work / then, then) * work).mean(axis=(1, 2)) / usual.mean()
        lasts_s = self.component.horizon_s + constants.AVERAGE_S
        youth = (constants.YOUNG_S / (constants.YOUNG_S + max(self.length_s, HOUR_S))) ** 2
        youth *= (1 - self.length_s / REPLAYED_S) * max(1 - self._budget * self.length_s / (2 * lasts_s), 0.0)
        always, when_new = (a_day * lasts_s / DAY_S for a_day in constants.SURGES_A_DAY)
        return missed * (min(always, self._budget) + min(when_new, constants.MOST_SURGING) * youth)


def tuned(components: list[ReplayInput], history: History, objective: Objective, time_s: float) -> Tuning:
    """Each component gets the shape that suits it. Their headrooms are then chosen together, to share the budget."""
    replays = [Replay(component, history, objective) for component in components]
    budget, floor = 1 - objective.attainment, sum(replay.knee.floor for replay in replays)
    least, safe, most = constants.SPENDS
    allowed = max(most * budget - floor, least * max(budget, floor))
    shapes = [_best_shape(replay, allowed / len(replays)) for replay in replays]

    def run(grids: list[Array]) -> tuple[list[Outcomes], list[Array]]:
        """Each component's outcomes at the log headrooms of its grid, and their costs with the doubt charged."""
        parts = list(zip(replays, shapes, grids, strict=True))
        outcomes = [replay.run(grid, replay.held(shape)) for replay, shape, grid in parts]
        return outcomes, [one.cost * np.exp(_doubt(*part)) for one, part in zip(outcomes, parts, strict=True)]

    coarse = math.sqrt(constants.HEADROOM_STEP)
    grids = [np.arange(math.log(constants.HEADROOMS[0]), math.log(constants.HEADROOMS[1]), coarse)] * len(replays)
    for _ in range(2):
        outcomes, costs = run(grids)
        losses = loss(_each_sum(costs), _each_sum([one.risk for one in outcomes]), allowed)
        logs = [float(grid[i]) for grid, i in zip(grids, np.unravel_index(losses.argmin(), losses.shape), strict=True)]
        grids = [log + np.arange(-coarse, coarse, constants.HEADROOM_STEP) for log in logs]

    outcomes, costs = run([log + LOG_MARGINS for log in logs])
    chosen, risks = int(np.abs(LOG_MARGINS).argmin()), np.sum([one.risk for one in outcomes], axis=0) + TINY
    misses, cost = sum(float(one.misses[chosen]) for one in outcomes), sum(float(one.cost[chosen]) for one in outcomes)
    elasticity = max(math.log(risks[0] / risks[-1]) / float(np.ptp(LOG_MARGINS)), 1.0)
    planned = floor + max(misses + max(allowed - float(risks[chosen]), 0.0), least * allowed)
    if floor < budget * math.exp(constants.CAPACITY_DOUBT):  # a floor near the budget may yet yield to more replicas
        planned = min(planned, safe * budget)
    return Tuning(
        rules={
            replay.component.role: replay.rule(shape, log, float(one.replicas[chosen]))
            for replay, shape, log, one in zip(replays, shapes, logs, outcomes, strict=True)
        },
        time_s=time_s,
        objective=objective,
        replayed_s=replays[0].length_s,
        misses=floor + misses,
        planned=planned,
        allowed=allowed,
        costs=np.sum(costs, axis=0),
        risks=risks,
        price=cost / (elasticity * allowed * replays[0].requests_per_s),
    )


def _each_sum(columns: list[Array]) -> Array:
    """The sum for each way to take one value from each column."""
    return np.asarray(sum(np.ix_(*columns)))


def _best_shape(replay: Replay, allowed: float) -> Shape:
    """Each shape is given the least headroom that is within the `allowed` misses, by bisection."""
    choices_s = constants.HOLDS_S if replay.component.delay_s is None else (0.0,)
    longest_s = replay.length_s**2 / constants.RETUNE_S  # in its first hour, a history cannot bear out a long hold
    holds_s = sorted({max(min(hold_s, longest_s), replay.component.horizon_s) for hold_s in choices_s})
    weights = constants.PERIOD_WEIGHTS[: None if replay.periodic else 1]
    shapes = list(itertools.starmap(Shape, itertools.product((0, 1), holds_s, weights, constants.SPARES)))
    held, least = np.array([replay.held(shape) for shape in shapes]), np.full(len(shapes), np.inf)
    low, high = np.log(constants.HEADROOMS)[:, None] * np.ones(len(shapes))
    while (high - low).max() > 2 * constants.HEADROOM_STEP:
        middle = (low + high) / 2
        outcomes = replay.run(middle, held)
        doubts = np.array([_doubt(replay, shape, log) for shape, log in zip(shapes, middle, strict=True)])
        least = np.minimum(least, loss(outcomes.cost, outcomes.risk, allowed) + doubts)
        low, high = np.where(outcomes.risk > allowed, (middle, high), (low, middle))
    return shapes[int(least.argmin())]


def _doubt(replay: Replay, shape: Shape, log_headroom: Array) -> Array:
    """A charge on the log of the cost for settings that may only have been lucky. It fades as the history grows.

    They are a headroom far from 1, a hold far from the usual (a short one most), and the slower average. Spare
    replicas lose a tie.
    """
    longer = math.log(shape.hold_s / constants.USUAL_HOLD_S)
    odd = (longer / 2 if longer > 0 else longer) ** 2 + 4 * shape.average
    fading = (log_headroom**2 + constants.SHAPE_DOUBT * odd) * (
        constants.HEADROOM_STEP + constants.RETUNE_S / replay.length_s
    )
    return fading + constants.HEADROOM_STEP * shape.spare
