"""The planner on the fluid fleet. Its own search chooses a rule from the past, which then runs on what came next.

A `step` for each of a week's cycles would take minutes, so the rule, the feedback and the guards on counts run on whole
stretches at once. What `step` does about bad data and stuck pods is left out.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sla_planner.planning import MissShare, Reason, constants
from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.constants import MINUTE_S
from sla_planner.planning.demand import KEPT_S, History, averaged, expected_rises, highest
from sla_planner.planning.evidence.replicas import RequestCounts
from sla_planner.planning.latency.forms import REQUESTS
from sla_planner.planning.schedules import scheduled_minimums, sleeps
from sla_planner.planning.sizing.budget import ErrorBudget
from sla_planner.planning.sizing.replay import ReplayInput, tuned
from sla_planner.planning.sizing.rule import Rule, Tuning
from sla_planner.planning.variants.mix import Mixes
from sla_planner.policy import Role, WorkloadId
from sla_planner.simulation.fleet.service import Flags, Service, either
from sla_planner.simulation.outcome import Outcome, scored
from sla_planner.simulation.run import Progress
from sla_planner.simulation.setup import Setup

# A rule lasts a day, less while the history is short, and six hours if the misses run ahead of its plan. Live it lasts
# an hour, but each search takes a tenth of a second.
_RETUNE_MINUTES = (360, 1440)
_FIRST_MINUTES = 3  # with no history, the planner holds the replicas for about this long while it learns
_FEEDBACK_MINUTES = 20  # how often the error budget moves the margin
_WINDOW_S = 15.0  # of a live reading
_LULL_MINUTES = 180  # how far back the planner looks for lulls that it must outlast


def autoscale(setup: Setup, service: Service, progress: Progress) -> Outcome:
    run, minutes, (soonest, latest) = _Run(setup, service), len(service.loads), _RETUNE_MINUTES
    now = min(max(service.first, _FIRST_MINUTES), minutes)
    run.look_back(now)
    while now < minutes:
        progress("Running the planner", (now - service.first) / (minutes - service.first))
        tuning, last = run.tuned(now), min(now + min(max(now // 2, _FIRST_MINUTES), latest), minutes)
        bearable = max(run.overspent(tuning), 0) + constants.STEADY_CHANGE / 2
        while now < last and run.overspent(tuning) < bearable:
            start, now = now, min(now + soonest, last)
            run.follow(tuning, start, now)
    limits = {reason: count / (minutes - service.first) for reason, count in run.limited.items()}
    if service.floor > 1 - setup.objective.attainment:
        limits[Reason.OBJECTIVE_UNREACHABLE] = 1.0
    return replace(scored(setup, service, run.asked), description="default settings", limits=limits)


class _Run:
    def __init__(self, setup: Setup, service: Service) -> None:
        self._setup, self._service, self._spec = setup, service, setup.policy.spec
        self._startups_s = setup.startups_s
        self._horizon_s = max(self._startups_s.values()) + _WINDOW_S
        self._components = {role: _Component(setup, service, role) for role in self._spec.components}
        self._served = {role: np.zeros((3, len(service.loads))) for role in self._components}
        self._budget = ErrorBudget()
        self.asked = {
            key: np.rint(service.ran[key]).clip(each.min_replicas, each.max_replicas)
            for key, each in setup.workloads.items()
        }
        self.limited = Counter[Reason]()  # the minutes in which each guard held the count down, or the minimum up
        # For each minute, how many just before it had no request, and the longest such lull that ended lately.
        busy = np.append(True, service.loads[:-1, REQUESTS] > 0)
        self._quiet = np.arange(len(busy)) - np.maximum.accumulate(np.arange(len(busy)) * busy)
        self._lulls = highest(np.append(0.0, self._quiet[:-1]) * busy, _LULL_MINUTES)

    def look_back(self, end: int) -> None:
        """Take in the minutes before the planner is in charge: as recorded, or else as they would have gone."""
        self._serve(0, end)
        for role, rows in self._service.served.items():
            self._served[role][:, :end] = rows[:, :end]
        for start in range(max(end - int(self._spec.objective.window_s // MINUTE_S), 0), end, _FEEDBACK_MINUTES):
            self._spend(slice(start, min(start + _FEEDBACK_MINUTES, end)), 0.0, accountable=False)

    def tuned(self, now: int) -> Tuning:
        past = slice(max(now - KEPT_S // MINUTE_S, 0), now)
        served = {role: rows[:, past] for role, rows in self._served.items()}
        history = History.of_minutes(self._time_s(past.start), self._service.loads[past], served)
        inputs = [component.replay_input() for component in self._components.values()]
        return tuned(inputs, history, self._spec.objective, self._time_s(now))

    def overspent(self, tuning: Tuning) -> float:
        return self._budget.overspent(tuning.planned, 1 - self._spec.objective.attainment)

    def follow(self, tuning: Tuning, start: int, end: int) -> None:
        past = self._service.loads[max(start - KEPT_S // MINUTE_S, 0) : end - 1]  # a minute's own load comes too late
        peaks = {role: _peaks(rule, past, end - start) for role, rule in tuning.rules.items()}
        for first in range(start, end, _FEEDBACK_MINUTES):
            block = slice(first, min(first + _FEEDBACK_MINUTES, end))
            margin = tuning.margin(self.overspent(tuning))
            wanted = {
                role: max(rule.headroom * margin, constants.HEADROOMS[0])
                * peaks[role][first - start : block.stop - start]
                for role, rule in tuning.rules.items()
            }
            capped = self._ask(wanted, block)
            self._spend(block, self._serve(block.start, block.stop), accountable=not capped)

    def _ask(self, wanted: dict[Role, Array], block: slice) -> bool:
        """Set the counts, within the guards. Returns whether a limit held them down."""
        spec, quiet_s = self._spec, self._quiet[block] * MINUTE_S
        counts: dict[WorkloadId, Array] = {}
        delay_s = np.maximum(max(constants.IDLE_S, 2 * self._horizon_s), 1.5 * MINUTE_S * self._lulls[block])
        idle = quiet_s > (delay_s if spec.scale_down_delay_s is None else spec.scale_down_delay_s)
        times_s = list(map(self._time_s, range(block.start, block.stop))) if spec.schedules else []
        floors = [scheduled_minimums(self._setup.policy, time_s, self._horizon_s) for time_s in times_s]
        scheduled = {role: np.array([each[role] for each in floors] or [0]) for role in wanted}
        sleepy = quiet_s >= (spec.scale_to_zero.after_s if spec.scale_to_zero else math.inf)
        night = np.array([sleeps(self._setup.policy, time_s, self._horizon_s) for time_s in times_s] or [False])
        asleep = (sleepy | night & (quiet_s > 0)) & ~np.any(list(scheduled.values()), axis=0)
        at_maximum = at_minimum = np.zeros(len(idle), dtype=bool)
        for role, component in self._components.items():
            needed = component.steadied(np.ceil(wanted[role] * ~idle).clip(min=1))
            mixes, short = component.mixes(np.maximum(needed, scheduled[role]))
            counts |= {key: column * ~asleep for key, column in mixes.items()}
            at_maximum, at_minimum = at_maximum | short, at_minimum | (needed < spec.components[role].min_replicas)
        counts, over_budget = self._within_budget(counts)
        for key, column in counts.items():
            self.asked[key][block] = column
        guards = {Reason.AT_MAXIMUM: at_maximum, Reason.AT_MINIMUM: at_minimum, Reason.GPU_BUDGET: over_budget}
        self.limited.update({reason: int(minutes.sum()) for reason, minutes in guards.items()})
        return bool((at_maximum | over_budget).any())

    def _within_budget(self, counts: dict[WorkloadId, Array]) -> tuple[dict[WorkloadId, Array], Flags]:
        """Each workload gives up the same share of what it has above its minimum."""
        setup, most = self._setup, (self._spec.gpu_budget.max or math.inf)
        fewest = {key: np.minimum(column, setup.workloads[key].min_replicas) for key, column in counts.items()}
        least, gpus = (sum(column * setup.gpus(key) for key, column in each.items()) for each in (fewest, counts))
        kept = np.clip((most - least) / np.maximum(gpus - least, TINY), 0, 1)
        within = {key: np.floor(fewest[key] + kept * (counts[key] - fewest[key]) + TINY) for key in counts}
        return within, np.asarray(gpus > most)

    def _serve(self, start: int, end: int) -> float:
        """Add these minutes to the history that the planner learns from. Returns the share of requests that miss."""
        service = self._service
        run_up = min(math.ceil((2 * self._horizon_s + 2 * constants.SETTLING_S) / MINUTE_S), start)
        minutes, requests = slice(start - run_up, end), service.requests[start:end]
        ready = {
            key: service.fluid(key, each).ready(self.asked[key][minutes]) for key, each in self._startups_s.items()
        }
        shares = service.misses(ready, self._startups_s, minutes)
        for role, component in self._components.items():
            alike = service.alike(component.main, ready)
            self._served[role][:, start:end] = alike[run_up:], requests, requests * shares[role][run_up:]
        return float(either(shares)[run_up:] @ requests / (requests.sum() + TINY))

    def _spend(self, block: slice, missed: float, accountable: bool) -> None:
        requests = float(self._service.requests[block].sum())
        counts = RequestCounts(ended=requests, with_ttft=requests)
        time_s, objective = self._time_s(block.stop), self._spec.objective
        self._budget = self._budget.after(objective, time_s, counts, {"ttft": MissShare(missed)}, accountable)

    def _time_s(self, minute: int) -> float:
        return self._service.start_s + minute * MINUTE_S


def _peaks(rule: Rule, loads: Array, count: int) -> Array:
    """The signal that the rule holds after each of the last `count` loads: `Rule.peak` for many minutes at once."""
    work, hold = loads @ rule.weights, math.ceil((rule.shape.hold_s + (rule.delay_s or 0.0)) / MINUTE_S)
    minutes, period = np.arange(max(len(work) - count - hold, 0), len(work)), rule.period_s / MINUTE_S
    averages = np.array([averaged(work, memory_s)[minutes] for memory_s in constants.LOAD_MEMORIES_S])
    # As in the live planner, each hour's rises are foretold from the work before that hour.
    ahead, hour = math.ceil(rule.horizon_s / MINUTE_S) + 2, constants.RETUNE_S // MINUTE_S
    hours = np.split(minutes, range(hour, len(minutes), hour))
    rises = [expected_rises(work[: each[0] + 1], period, ahead, each.astype(float)) for each in hours]
    signal = rule.shape.signal(averages, np.concatenate(rises))
    fallen = np.maximum(rule.deepest_fall * (averages[1] + rule.shape.spare), signal)
    peaks = np.minimum(highest(signal, hold), fallen)
    if rule.delay_s:
        peaks = np.maximum(peaks, highest(signal, math.ceil(rule.delay_s / MINUTE_S)))
    # A short history changes its rule often, so a replica stays until it is clearly not needed.
    youth = constants.YOUNG_S / (constants.YOUNG_S + minutes * MINUTE_S)
    return np.asarray(peaks * (1 + constants.STEADY_CHANGE * youth))[-count:]


class _Component:
    """It is sized in replicas of its `main` workload: the variant that serves a request for least."""

    def __init__(self, setup: Setup, service: Service, role: Role) -> None:
        self._setup, self._service, self._budget = setup, service, 1 - setup.objective.attainment
        self._replicas = {key: one for key, one in service.replicas.items() if key.role == role}
        self._costs = {key: setup.cost_per_hour({key: 1}) or TINY for key in self._replicas}
        self.main = min(
            self._replicas, key=lambda key: (self._replicas[key].hopeless, self._costs[key] / self._rate(key))
        )
        self._mixes: list[tuple[Array, bool]] = []
        self._growing, self._count = self._grow(), 0.0

    def replay_input(self) -> ReplayInput:
        main, spec, startup_s = self.main, self._setup.policy.spec, self._setup.resources[self.main].startup_s
        since_s = math.inf if main.variant or self._replicas[main].hopeless else self._service.since_s
        fleet, fewest = self._service.fluid(main, startup_s), spec.components[main.role].min_replicas
        curve, horizon_s, cost = self._replicas[main].curve, startup_s + _WINDOW_S, self._costs[main]
        return ReplayInput(main.role, curve, fleet, horizon_s, since_s, cost, fewest, spec.scale_down_delay_s)

    def steadied(self, needed: Array) -> Array:
        """A large fleet does not follow a small fall."""
        counts = []
        for count in needed.tolist():
            if not 0 < self._count - count < constants.IGNORED_FALL * (self._count - constants.MAX_STEP_UP):
                self._count = count
            counts.append(self._count)
        return np.array(counts)

    def mixes(self, needed: Array) -> tuple[dict[WorkloadId, Array], Flags]:
        """The counts that stand for these many of the main workload, and where the maximums keep them short."""
        if not self.main.variant:
            settings = self._setup.workloads[self.main]
            fewest, most = settings.min_replicas, settings.max_replicas
            return {self.main: needed.clip(fewest, most)}, needed > most
        while len(self._mixes) < needed.max() and not (self._mixes and self._mixes[-1][1]):
            self._mixes.append(next(self._growing))
        counts, short = zip(*(self._mixes[min(int(each), len(self._mixes)) - 1] for each in needed), strict=True)
        return dict(zip(self._replicas, np.transpose(counts), strict=True)), np.array(short)

    def _grow(self) -> Iterator[tuple[Array, bool]]:
        """The planner's mix for one replica's load, then for two and so on. Each holds the one before."""
        bounds = [
            (each.min_replicas, each.max_replicas) for each in map(self._setup.workloads.__getitem__, self._replicas)
        ]
        (counts, most), each_per_s = np.array(bounds, dtype=float).T, self._rate(self.main)
        curves, weights = zip(*((one.curve, one.weight) for one in self._replicas.values()), strict=True)
        costs, allowed = np.array(list(self._costs.values())), self._replicas[self.main].curve.unloaded + self._budget
        mixes = Mixes(list(curves), costs, np.array(weights), np.ones(len(costs)), 0.0, 0.0, allowed)
        while True:
            mixes = replace(mixes, wanted_per_s=mixes.wanted_per_s + each_per_s)
            counts = mixes.grown(counts, most, np.inf)
            yield counts, bool(mixes.misses(counts, mixes.wanted_per_s) > allowed + self._budget)

    def _rate(self, key: WorkloadId) -> float:
        curve = self._replicas[key].curve
        return curve.rate_at(curve.unloaded + self._budget * (1 - curve.unloaded))
