"""A capacity plan: the cheapest fixed fleet at other traffic and other objectives, and the most that a fleet holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import ceil, sqrt

import numpy as np

from sla_planner.planning import Profile
from sla_planner.policy import Role, WorkloadId, format_duration
from sla_planner.simulation.fleet.flow import FlowFleet
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.report.capacity import Answer, CapacityPlan
from sla_planner.simulation.report.comparison import describe_objective
from sla_planner.simulation.rivals import Rivals, hold
from sla_planner.simulation.run import Outcome, Progress, run_to_goal
from sla_planner.simulation.setup import Counts, Setup
from sla_planner.simulation.studies.calibration import Calibration, beyond_history
from sla_planner.simulation.studies.simulate import longest_measured
from sla_planner.simulation.traffic.demand import Demand
from sla_planner.words import duration, number

_MONTH_H = 730
_MAX_REPLICAS = 1000  # the most that a policy may allow. A plan looks past the policy's own maximum
_FACTORS = (0.5, 0.75, 1, 1.5, 2)  # of a limit
_ITL_FACTORS = (0.8, 0.9, 1, 1.25, 1.5)  # ITL has a floor close to its limit, so smaller changes matter
_ATTAINMENTS = (0.99, 0.98, 0.95, 0.9)
_LEAST_FACTOR, _MOST_FACTOR = 1 / 1024, 65_536  # of the present traffic, in the search for the most that a fleet holds
_PRECISION = 1.02  # of that search


@dataclass(frozen=True)
class Questions:
    times: Sequence[float] = (2,)  # multiples of the present traffic
    rates_per_s: Sequence[float] = ()
    gpu_budgets: Sequence[int] = ()  # not for variants, whose GPUs differ


def plan_from_history(calibration: Calibration, setup: Setup, questions: Questions, progress: Progress) -> CapacityPlan:
    history = calibration.history
    rates = history.arrivals / history.interval_s
    mean, peak = (number(float(pick(rates))) for pick in (np.nanmean, np.nanmax))
    load = (
        f"{duration(len(rates) * history.interval_s)} of history, at {mean} requests a "
        f"second on average and {peak} at the peak"
    )
    present = {key: int(counts[~np.isnan(counts)][-1]) for key, counts in history.replicas.items()}
    sizer = _Sizer(calibration.fleet, lambda fleet, counts: bool(beyond_history(fleet, history, counts)), progress)
    assumption = (
        "More traffic has the same pattern and lengths as the history, and rates are means over it. The hardware is "
        f"learned from that history. {calibration.reproduction}"
    )
    plan = _plan(f"Capacity plan for {setup.policy.key}", load, assumption, sizer, setup, present, questions)
    return replace(plan, warnings=[*calibration.cautions, *plan.warnings])


def plan_from_profiles(
    profiles: Mapping[WorkloadId, Profile], setup: Setup, demand: Demand, questions: Questions, progress: Progress
) -> CapacityPlan:
    prompt, answer = demand.input_tokens.item(), demand.output_tokens.item()

    def is_beyond(fleet: FlowFleet, replicas: Counts) -> bool:
        (period,) = filter(None, fleet.serve(replicas))
        return prompt > longest_measured(profiles.values()) or any(
            period.gauges[key].running > count * max(point.batch for point in profiles[key].decode)
            for key, count in replicas.items()
            if key.role != Role.PREFILL
        )

    sizer = _Sizer(FlowFleet(demand, {key: Hardware(each) for key, each in profiles.items()}), is_beyond, progress)
    assumption = (
        f"Requests arrive at random, with prompts of {prompt:,.0f} tokens and answers of {answer:,.0f} on average. "
        "Nine in ten lie between 0.4 and 2 times that. Timings come from the profile, with no prefix cache."
    )
    load = f"A steady {sizer.rate_per_s:,g} requests a second"
    return _plan("Capacity plan from a profile", load, assumption, sizer, setup, None, questions)


def _plan(
    title: str, load: str, assumption: str, sizer: "_Sizer", given: Setup, present: Counts | None, questions: Questions
) -> CapacityPlan:
    # A variant's maximum is the GPUs of that type that can be had, so it stays.
    setup = given if given.has_variants else given.changed(min_replicas=1, max_replicas=_MAX_REPLICAS)
    now = sizer.cheapest("1x", setup, 1, present)
    factors = {f"{times:g}x": times for times in questions.times if times != 1}
    factors |= {f"{rate:g} requests/s": rate / sizer.rate_per_s for rate in questions.rates_per_s}
    traffic = [now, *(sizer.cheapest(label, setup, factor, now.replicas) for label, factor in factors.items())]
    limits = [sizer.most_within(gpus, setup, now.replicas) for gpus in questions.gpu_budgets]
    if fleet := present or now.replicas:
        limits.insert(0, sizer.most("Present fleet" if present else "The 1x fleet", setup, fleet))
    curves: dict[str, list[Answer]] = {}
    for field, label, value in _other_objectives(setup):
        if value == now.objective[field]:
            answer = replace(now, question=f"{label} (now)")
        else:
            answer = sizer.cheapest(label, setup.changed(**{field: value}), 1, now.replicas)
        curves.setdefault(field.removesuffix("_s"), []).append(answer)
    warnings = [caution for name, caution in given.cautions.items() if name != "startup_s"]
    if any(answer.extrapolated for answer in chain(traffic, limits, *curves.values())):
        seen = "any was seen under" if present else "the profile measured"
        warnings.append(f"An answer marked extrapolated loads a replica beyond what {seen}, so load-test it.")
    for key, settings in given.workloads.items():
        if over := [each for each in traffic if each.replicas and each.replicas[key] > settings.max_replicas]:
            warnings.append(f"At {over[0].question}, {key} needs more than its maxReplicas of {settings.max_replicas}.")
    return CapacityPlan(
        title=title,
        summary=f"{load}. {describe_objective(setup.objective)}",
        priced=bool(setup.prices),
        traffic=traffic,
        limits=limits,
        curves=curves,
        assumptions=[
            assumption,
            f"Each answer is a fixed fleet, billed for {_MONTH_H} hours a month, with requests routed "
            f"{sizer.fleet.routing}. Where traffic varies, autoscaling costs less; backtest says how much.",
            *["Each variant keeps to its minReplicas and maxReplicas."] * setup.has_variants,
        ],
        warnings=warnings,
    )


def _other_objectives(setup: Setup) -> Iterator[tuple[str, str, float]]:
    """A field of the objective, a label and a value, from the tightest to the loosest."""
    for name, limit_s in setup.objective.limits_s.items():
        factors = _ITL_FACTORS if name == "itl" else _FACTORS
        for other_s in dict.fromkeys(limit_s if each == 1 else float(f"{limit_s * each:.2g}") for each in factors):
            yield f"{name}_s", format_duration(other_s), other_s
    for share in sorted({*_ATTAINMENTS, setup.objective.attainment}, reverse=True):
        yield "attainment", f"{share * 100:g}%", share


@dataclass(frozen=True)
class _Sizer:
    """Answers questions by running fixed fleets, with the traffic multiplied by a factor."""

    fleet: FlowFleet
    is_beyond: Callable[[FlowFleet, Counts], bool]  # whether these replicas are loaded beyond what is known
    progress: Progress

    @property
    def rate_per_s(self) -> float:
        return float(np.nanmean(self.fleet.demand.arrivals)) / self.fleet.interval_s

    def cheapest(self, question: str, setup: Setup, factor: float, near: Counts | None) -> Answer:
        """`near` is a fleet for the present traffic, from which the search starts."""
        start = near and {key: ceil(count * factor) for key, count in near.items()}
        found = Rivals(setup, self.fleet.scaled(factor), self.progress).cheapest_fixed(start)
        return self._answer(question, setup, factor, found.outcome if found else None)

    def most(self, question: str, setup: Setup, replicas: Counts, least: float = _LEAST_FACTOR) -> Answer:
        """The most traffic that these replicas hold, if it is at least `least` times the present."""
        low, high = least, _MOST_FACTOR * 1.0

        def trial(factor: float) -> Outcome | None:
            self.progress("Finding the most traffic", 0, None)
            return run_to_goal(setup, self.fleet.scaled(factor), replicas, hold, setup.objective.attainment)

        if not (best := trial(low)):
            return self._answer(question, setup, None, None)
        while high / low > _PRECISION:
            if outcome := trial(middle := sqrt(low * high)):
                low, best = middle, outcome
            else:
                high = middle
        return self._answer(question, setup, low, best)

    def most_within(self, budget: int, setup: Setup, near: Counts | None) -> Answer:
        """Split the GPUs as `near` does, then move replicas between the workloads while that holds more."""
        question, gpus = f"{budget} GPUs", setup.gpus_per_replica
        first, last = next(iter(gpus)), next(reversed(gpus))
        if budget < sum(gpus.values()):
            return self._answer(question, setup, None, None)
        if first == last:
            return self.most(question, setup, {first: budget // gpus[first]})

        def split(count: int, least: float) -> Answer:
            return self.most(question, setup, {first: count, last: (budget - count * gpus[first]) // gpus[last]}, least)

        near, most = near or dict.fromkeys(gpus, 1), (budget - gpus[last]) // gpus[first]
        start = min(max(round(budget * near[first] / sum(near[key] * gpus[key] for key in gpus)), 1), most)
        best = split(start, _LEAST_FACTOR)
        for counts in (range(start + 1, most + 1), range(start - 1, 0, -1)):
            for count in counts:
                other = split(count, (best.requests_per_s or 0) / self.rate_per_s or _LEAST_FACTOR)
                if not other.replicas:
                    break
                best = other
        return best

    def _answer(self, question: str, setup: Setup, factor: float | None, outcome: Outcome | None) -> Answer:
        objective = {f"{name}_s": limit_s for name, limit_s in setup.objective.limits_s.items()}
        objective["attainment"] = setup.objective.attainment
        answer = Answer(question, factor and float(f"{factor * self.rate_per_s:.6g}"), objective)
        if not (factor and outcome):
            return answer
        replicas = outcome.peak_replicas
        return replace(
            answer,
            replicas=replicas,
            gpus=sum(count * setup.gpus_per_replica[key] for key, count in replicas.items()),
            monthly_cost=round(setup.cost_per_hour(replicas) * _MONTH_H, 2),
            attainment=round(outcome.attainment, 4),
            extrapolated=self.is_beyond(self.fleet.scaled(factor), replicas),
        )
