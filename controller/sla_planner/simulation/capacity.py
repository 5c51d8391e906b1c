"""A capacity plan: the cheapest fixed fleet at other traffic and other objectives, and the most that a fleet holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from math import ceil, nan, sqrt

import numpy as np

from sla_planner.planning import Profile
from sla_planner.policy import Role, WorkloadId
from sla_planner.report import BLUE, RED, Axis, Chart, Report, Section, Series, highest
from sla_planner.simulation.calibration import Calibration, beyond_history
from sla_planner.simulation.fleet.flow import FlowFleet
from sla_planner.simulation.fleet.interface import Hardware, longest_measured
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import Outcome, Progress, run
from sla_planner.simulation.setup import Counts, Setup, describe_counts
from sla_planner.simulation.traffic.demand import Demand
from sla_planner.words import duration, number, percent

MAX_REPLICAS = 1000  # the most that a policy may allow. A plan looks past the policy's own maximum
_MONTH_H = 730
_FACTORS = (0.5, 0.75, 1, 1.5, 2)  # of a limit
_ITL_FACTORS = (0.8, 0.9, 1, 1.25, 1.5)  # ITL has a floor close to its limit, so smaller changes matter
_ATTAINMENTS = (0.99, 0.98, 0.95, 0.9)
_CURVES = {"ttft": "TTFT limit", "itl": "ITL limit", "e2e": "E2E limit", "attainment": "Attainment"}
_LEAST_FACTOR, _MOST_FACTOR = (
    1 / 1024,
    65_536.0,
)  # of the present traffic, in the search for the most that a fleet holds
_PRECISION = 1.02  # of that search


@dataclass(frozen=True)
class Answer:
    """A fixed fleet that meets an objective at some traffic. Without replicas, there is no such fleet."""

    question: str
    requests_per_s: float | None  # the mean
    objective: dict[str, float]  # the attainment, and those of ttft_s, itl_s and e2e_s that are given
    replicas: Counts | None = None
    gpus: int | None = None
    monthly_cost: float | None = None
    attainment: float | None = None
    extrapolated: bool = False  # a replica's load is beyond what was seen or measured


@dataclass(frozen=True)
class Capacity:
    """Some traffic on some hardware. It answers questions by running fixed fleets on a multiple of that traffic."""

    fleet: FlowFleet
    is_beyond: Callable[[FlowFleet, Counts], bool]  # whether these replicas are loaded beyond what is known
    progress: Progress
    load: str  # the traffic, in words
    assumption: str
    present: Counts | None = None  # the fleet at the end of the history
    warnings: Sequence[str] = ()

    @classmethod
    def of_history(cls, calibration: Calibration, progress: Progress) -> "Capacity":
        history = calibration.history
        rates = history.arrivals / history.interval_s
        return cls(
            calibration.fleet,
            lambda fleet, replicas: bool(beyond_history(fleet, history, replicas)),
            progress,
            f"{duration(len(rates) * history.interval_s)} of history, at {number(float(np.nanmean(rates)))} requests a "
            f"second on average and {number(np.nanmax(rates))} at the peak",
            "More traffic has the same pattern and lengths as the history, and rates are means over it. The hardware "
            f"is learned from that history. {calibration.check}",
            {key: int(counts[~np.isnan(counts)][-1]) for key, counts in history.replicas.items()},
            calibration.warnings,
        )

    @classmethod
    def of_profiles(cls, profiles: Mapping[WorkloadId, Profile], demand: Demand, progress: Progress) -> "Capacity":
        prompt, answer = demand.input_tokens.item(), demand.output_tokens.item()

        def is_beyond(fleet: FlowFleet, replicas: Counts) -> bool:
            (period,) = filter(None, fleet.serve(replicas))
            return prompt > longest_measured(profiles.values()) or any(
                period.gauges[key].running > count * max(point.batch for point in profiles[key].decode)
                for key, count in replicas.items()
                if key.role != Role.PREFILL
            )

        return cls(
            FlowFleet(demand, {key: Hardware(each) for key, each in profiles.items()}),
            is_beyond,
            progress,
            f"A steady {number(demand.arrivals.item() / demand.interval_s)} requests a second",
            f"Requests arrive at random, with prompts of {prompt:,.0f} tokens and answers of {answer:,.0f} on average. "
            "Nine in ten lie between 0.4 and 2 times that. Timings come from the profile, with no prefix cache.",
        )

    @property
    def rate_per_s(self) -> float:
        return float(np.nanmean(self.fleet.demand.arrivals)) / self.fleet.interval_s

    def cheapest(self, question: str, setup: Setup, factor: float, near: Counts | None) -> Answer:
        """`near` is a fleet for the present traffic, from which the search starts."""
        start = near and {key: ceil(count * factor) for key, count in near.items()}
        found = Rivals(setup, self.fleet.scaled(factor), self.progress).cheapest_fixed(start)
        return self._answer(question, setup, factor, found)

    def most(self, question: str, setup: Setup, replicas: Counts, least: float = _LEAST_FACTOR) -> Answer:
        """The most traffic that these replicas hold, if it is at least `least` times the present."""
        self.progress("Finding the most traffic", 0)
        goal, low, high = setup.objective.attainment, least, _MOST_FACTOR
        if (best := run(setup, self.fleet.scaled(low), replicas, goal=goal)).attainment < goal:
            return self._answer(question, setup, None, None)
        while high / low > _PRECISION:
            middle = sqrt(low * high)
            if (outcome := run(setup, self.fleet.scaled(middle), replicas, goal=goal)).attainment >= goal:
                low, best = middle, outcome
            else:
                high = middle
        return self._answer(question, setup, low, best)

    def most_within(self, budget: int, setup: Setup, near: Counts | None) -> Answer:
        """Split the GPUs as `near` does, then move replicas between the workloads while that holds more."""
        question, gpus = f"{budget} GPUs", {key: setup.gpus(key) for key in setup.workloads}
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
        rate = factor and float(f"{factor * self.rate_per_s:.6g}")
        if not (factor and outcome):
            return Answer(question, rate, objective)
        replicas, attainment = outcome.peak_replicas, round(outcome.attainment, 4)
        cost, beyond = (
            round(setup.cost_per_hour(replicas) * _MONTH_H, 2),
            self.is_beyond(self.fleet.scaled(factor), replicas),
        )
        return Answer(question, rate, objective, replicas, outcome.peak_gpus, cost, attainment, beyond)


def plan(
    capacity: Capacity, given: Setup, times: Sequence[float], rates_per_s: Sequence[float], gpu_budgets: Sequence[int]
) -> Report:
    """`times` are multiples of the present traffic. A GPU budget is not for variants, whose GPUs differ."""
    # A variant's maximum is the GPUs of that type that can be had, so it stays.
    setup = given if given.has_variants else given.changed(min_replicas=1, max_replicas=MAX_REPLICAS)
    present, now = capacity.present, capacity.cheapest("1x", setup, 1, capacity.present)
    factors = {f"{factor:g}x": factor for factor in times if factor != 1}
    factors |= {f"{rate:g} requests/s": rate / capacity.rate_per_s for rate in rates_per_s}
    traffic = [now, *(capacity.cheapest(label, setup, factor, now.replicas) for label, factor in factors.items())]
    limits = [capacity.most_within(gpus, setup, now.replicas) for gpus in gpu_budgets]
    if fleet := present or now.replicas:
        limits.insert(0, capacity.most("Present fleet" if present else "The 1x fleet", setup, fleet))
    curves: dict[str, list[Answer]] = {}
    for field, label, value in _other_objectives(setup):
        if value == now.objective[field]:
            answer = replace(now, question=f"{label} (now)")
        else:
            answer = capacity.cheapest(label, setup.changed(**{field: value}), 1, now.replicas)
        curves.setdefault(field.removesuffix("_s"), []).append(answer)

    warnings = [*capacity.warnings, *(warning for kind, warning in given.warnings.items() if kind != "startup")]
    if any(answer.extrapolated for answer in chain(traffic, limits, *curves.values())):
        seen = "any was seen under" if present else "the profile measured"
        warnings.append(f"An answer marked extrapolated loads a replica beyond what {seen}, so load-test it.")
    for key, settings in given.workloads.items():
        if over := [each for each in traffic if each.replicas and each.replicas[key] > settings.max_replicas]:
            warnings.append(f"At {over[0].question}, {key} needs more than its maxReplicas of {settings.max_replicas}.")
    priced, unit = setup.priced, "dollars" if setup.priced else "GPU-hours"
    tables = {"More traffic": traffic, "The most traffic": limits} | {_CURVES[name]: curves[name] for name in curves}
    note = (
        f"In {unit} a month at the present traffic. Each chart changes one part of the objective and keeps the others."
    )
    return Report(
        title=f"Capacity plan for {setup.policy.key}" if present else "Capacity plan from a profile",
        summary=f"{capacity.load}. {setup.describe_objective()}",
        verdict=f"The objective {', and '.join(_in_words(answer, priced) for answer in traffic[:2])}.",
        good_news=now.replicas is not None,
        sections=[
            Section("Monthly cost against each limit", note, plots=[_chart(*curve) for curve in curves.items()]),
            *(Section(heading, table=_table(heading, rows, priced)) for heading, rows in tables.items() if rows),
        ],
        warnings=warnings,
        assumptions=[
            capacity.assumption,
            f"Each answer is a fixed fleet, billed for {_MONTH_H} hours a month, with requests routed "
            f"{capacity.fleet.routing}. Where traffic varies, autoscaling costs less; backtest says how much.",
            *["Each variant keeps to its minReplicas and maxReplicas."] * setup.has_variants,
        ],
        data={
            "cost_unit": unit,
            "traffic": list(map(asdict, traffic)),
            "limits": list(map(asdict, limits)),
            "curves": {name: list(map(asdict, answers)) for name, answers in curves.items()},
        },
    )


def _other_objectives(setup: Setup) -> Iterator[tuple[str, str, float]]:
    """A field of the objective, a label and a value, from the tightest to the loosest."""
    for name, limit_s in setup.objective.limits_s.items():
        factors = _ITL_FACTORS if name == "itl" else _FACTORS
        for other_s in dict.fromkeys(limit_s if each == 1 else float(f"{limit_s * each:.2g}") for each in factors):
            yield f"{name}_s", duration(other_s), other_s
    for share in sorted({*_ATTAINMENTS, setup.objective.attainment}, reverse=True):
        yield "attainment", percent(share), share


def _in_words(answer: Answer, priced: bool) -> str:
    at = f"at {number(answer.requests_per_s or 0)} requests a second"
    if answer.monthly_cost is None:
        return f"cannot be met {at}"
    cost = f"${number(answer.monthly_cost)}" if priced else f"{number(answer.monthly_cost)} GPU-hours"
    return f"takes {answer.gpus:,} GPUs {at} ({cost} a month{', extrapolated' * answer.extrapolated})"


def _table(heading: str, answers: Sequence[Answer], priced: bool) -> list[list[str]]:
    rows = [[heading, "Requests/s", "GPUs", "A month" if priced else "GPU-hours a month", "Attains", "Replicas"]]
    for each in answers:
        cells = ["", "", "", "no fleet meets the objective"]
        if each.replicas and each.attainment:
            fleet = describe_counts(each.replicas) + " (extrapolated)" * each.extrapolated
            cells = [str(each.gpus), "$" * priced + number(each.monthly_cost or 0), percent(each.attainment), fleet]
        rows.append([each.question, number(each.requests_per_s) if each.requests_per_s else "", *cells])
    return rows


def _chart(name: str, answers: Sequence[Answer]) -> Chart:
    """The objectives that were tried stand evenly apart. One that cannot be met has no point."""
    labels = {float(place): each.question.removesuffix(" (now)") for place, each in enumerate(answers)}
    costs = [nan if each.monthly_cost is None else each.monthly_cost for each in answers]
    beyond = np.where([each.extrapolated for each in answers], costs, nan)
    series = [
        Series("Extrapolated" * any(each.extrapolated for each in answers), RED, "points", beyond, list(labels)),
        Series("", BLUE, "points", costs, list(labels)),
        Series("", BLUE, "line", costs, list(labels)),
    ]
    x = Axis((-0.4, len(answers) - 0.6), labels, "From tighter to looser")
    return Chart(_CURVES[name], x, Axis.linear(0, 1.1 * highest([costs])), series)
