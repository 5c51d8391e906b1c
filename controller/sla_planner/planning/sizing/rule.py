"""The scaling rule: replicas = headroom * the highest signal of the hold time.

The signal is a moving average of the work, or what earlier periods say is coming if that is more, plus some spare.
Work is in replicas that would just meet the objective at a steady load.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import Array
from sla_planner.planning.constants import MINUTE_S
from sla_planner.planning.demand import History
from sla_planner.planning.sizing.fluid import Knee
from sla_planner.policy import Objective, Role

LOG_MARGINS = np.arange(-10, 14) * 2 * constants.HEADROOM_STEP  # what the error budget may do to a headroom


def loss(cost: Array, risk: Array, allowed: float) -> Array:
    """Over the allowance, 1% more cost is worth paying only to remove at least 1% of the misses."""
    return np.log(cost * np.maximum(risk / allowed, 1.0))


@dataclass(frozen=True, slots=True)
class Shape:
    average: int  # which of `LOAD_MEMORIES_S`
    hold_s: float
    period_weight: float  # on the work that earlier periods say is coming
    spare: float  # replicas; fewer when the work is less than one replica's

    @property
    def memory_s(self) -> float:
        return constants.LOAD_MEMORIES_S[self.average]

    def forecast(self, averages: Array, rises: Array | float) -> Array:
        """`averages` has an entry for each of `LOAD_MEMORIES_S`. A rise is counted from the slowest."""
        work: Array = np.maximum(averages[self.average], self.period_weight * (averages[-1] + rises) * (rises > 0))
        return work

    def signal(self, averages: Array, rises: Array | float) -> Array:
        signal = self.forecast(averages, rises)
        return signal + self.spare * np.sqrt(np.minimum(signal, 1.0))


@dataclass(frozen=True, slots=True)
class Rule:
    shape: Shape
    headroom: float
    weights: Array  # convert a load to work
    modelled: Array  # the same by the model alone, when the rule was chosen
    knee: Knee
    horizon_s: float  # that it was chosen for, as is the next
    delay_s: float | None
    period_s: float
    rises: Array  # that earlier periods showed, for each minute from `rises_from_s`
    rises_from_s: float
    mean_replicas: float  # in the replay
    deepest_fall: float  # a peak is held only up to this many times the signal of the last few minutes
    # The time and value of each signal in the hold time that no later one has matched: oldest and highest first.
    peaks: Array = field(default_factory=lambda: np.empty((0, 2)))

    def rise(self, time_s: float) -> float:
        minute = int((time_s - self.rises_from_s) // MINUTE_S)
        return float(self.rises[minute]) if 0 <= minute < len(self.rises) else 0.0

    def signal(self, history: History, time_s: float) -> float:
        return float(self.shape.signal(history.averages @ self.weights, self.rise(time_s)))

    def peak(self, history: History) -> float:
        """A hold was chosen for the lulls that the history showed, and does not outlast a far deeper fall."""
        lately = float(history.averages[1] @ self.weights) + self.shape.spare
        return min(float(self.peaks[0, 1]), max(self.deepest_fall * lately, float(self.peaks[-1, 1])))

    def with_peaks(self, times_s: Array, signals: Array) -> "Rule":
        rows = np.vstack([self.peaks, np.column_stack([times_s, signals])])
        rows = rows[rows[:, 0] > times_s[-1] - self.shape.hold_s]
        later = np.append(np.maximum.accumulate(rows[:0:-1, 1])[::-1], -1.0)
        return replace(self, peaks=rows[rows[:, 1] > later])


@dataclass(frozen=True, slots=True)
class Tuning:
    """The rules that a replay chose, and what it showed of them."""

    rules: dict[Role, Rule]
    time_s: float
    objective: Objective
    replayed_s: float
    misses: float  # the share of requests that missed in the replay
    planned: float  # the share that may miss before the feedback adds replicas
    allowed: float  # the share of avoidable misses, with their reserve
    costs: Array  # for each of `LOG_MARGINS`
    risks: Array
    price: float  # the GPU-seconds that saving one more request would have cost
    overspent: float = 0.0  # when the rules were chosen

    def margin(self, overspent: float) -> float:
        """The factor on every headroom, when the misses are ahead of the plan by this share of the window's budget.

        The allowance falls as they run ahead, and faster once they have used up the reserve. A debt of a whole budget
        cannot be made up for, and buys nothing. While they run behind it rises, to double, so a smaller fleet is tried.
        """
        least, safe, _ = constants.SPENDS
        past_reserve = max(overspent - max(safe - self.planned / (1 - self.objective.attainment), 0.0), 0.0)
        repayable = float(np.interp(overspent, (1 / 2, 1), (1, 0)))
        cut = min(np.dot(constants.FEEDBACK_GAINS, (overspent, past_reserve)), -math.log(least)) * repayable
        log_margin = LOG_MARGINS[loss(self.costs, self.risks, self.allowed * min(math.exp(-cut), 2)).argmin()]
        # The replay may be wrong about what causes misses, so far from the plan the headroom moves in any case.
        if past_reserve:
            return math.exp(max(log_margin, min(past_reserve * repayable, constants.STEADY_CHANGE)))
        return math.exp(min(log_margin, np.interp(overspent, (-safe, -safe / 2), (LOG_MARGINS[0], 0), right=np.inf)))
