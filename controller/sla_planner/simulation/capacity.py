"""A capacity plan: what other traffic, objectives and start-up times would cost, and the most that a fleet holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import chain
from math import ceil, nan, sqrt

import numpy as np

from sla_planner.planning import Profile
from sla_planner.planning.constants import MINUTE_S
from sla_planner.policy import Role, WorkloadId
from sla_planner.policy.schema import GpuBudget
from sla_planner.report import BLUE, GREY, RED, Axis, Chart, Report, Section, Series, highest
from sla_planner.simulation.autoscaled import autoscale
from sla_planner.simulation.calibration import Calibration
from sla_planner.simulation.fleet.interface import Hardware, longest_measured
from sla_planner.simulation.fleet.service import Service
from sla_planner.simulation.fleet.steady import SteadyFleet, SteadyReplica
from sla_planner.simulation.outcome import FOOTNOTE, MONTH_H, Outcome, amount, dollars
from sla_planner.simulation.rivals import Fleet, Rivals, run_fixed
from sla_planner.simulation.run import Progress
from sla_planner.simulation.setup import Counts, Setup, describe_counts, totals_of
from sla_planner.words import duration, number, percent

MAX_REPLICAS = 1000  # the most that a policy may allow. A plan looks past the policy's own maximum
_FACTORS = (0.5, 0.75, 1, 1.5, 2)  # of a limit
_ITL_FACTORS = (0.8, 0.9, 1, 1.25, 1.5)  # ITL has a floor close to its limit, so smaller changes matter
_ATTAINMENTS = (0.99, 0.98, 0.95, 0.9)
_CURVES = {"ttft": "TTFT limit", "itl": "ITL limit", "e2e": "E2E limit", "attainment": "Attainment"}
_LEAST_FACTOR, _MOST_FACTOR = 2**-10, 2.0**16  # of the present traffic, in the search for the most that a fleet holds
_PRECISION = 1.02  # of that search


@dataclass(frozen=True)
class Bill:
    """A fleet that changes with the load: the planner's, or what ran."""

    monthly_cost: float
    peak_gpus: int  # to reserve
    attainment: float
    meets_objective: bool

    @classmethod
    def of(cls, outcome: Outcome) -> "Bill":
        cost = round(outcome.cost / outcome.hours * MONTH_H, 2)
        return cls(cost, outcome.peak_gpus, round(outcome.attainment, 4), outcome.meets)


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
    planner: Bill | None = None  # the same, autoscaled; not for a steady load


@dataclass(frozen=True)
class Capacity:
    """Some traffic on some hardware. It answers questions by running fleets on a multiple of that traffic."""

    fleet: Callable[[Setup, float], Fleet]  # under that objective, at that multiple
    is_beyond: Callable[[Setup, float, Counts], bool]  # whether these replicas are then loaded beyond what is known
    rate_per_s: float
    progress: Progress
    load: str  # the traffic, in words
    assumption: str
    actual: Outcome | None = None
    warnings: Sequence[str] = ()

    @classmethod
    def of_history(cls, calibration: Calibration, progress: Progress) -> "Capacity":
        seen, under = calibration.service, cache(calibration.under)
        rates = calibration.actual.requests[seen.known[seen.first :]] / MINUTE_S

        def fleet(setup: Setup, factor: float) -> Service:
            return under(setup.objective) if factor == 1 else under(setup.objective).scaled(factor)

        def is_beyond(setup: Setup, factor: float, replicas: Counts) -> bool:
            fixed = {key: np.full(len(seen.loads) - seen.first, count) for key, count in replicas.items()}
            return bool(seen.scaled(factor).beyond(fixed, seen))

        return cls(
            fleet,
            is_beyond,
            float(rates.mean()),
            progress,
            f"{duration(len(rates) * MINUTE_S)} of history, at {number(rates.mean())} requests a second on average "
            f"and {number(rates.max())} at the peak",
            "More traffic has the same pattern and lengths as the history, and rates are means over it. The planner "
            "runs as in a backtest, but may pass maxReplicas and gpuBudget. The "
            f"hardware is learned from that history. {calibration.check}",
            calibration.actual,
            calibration.warnings,
        )

    @classmethod
    def of_profiles(
        cls, profiles: Mapping[WorkloadId, Profile], rate_per_s: float, prompt: int, answer: int, progress: Progress
    ) -> "Capacity":
        replicas = {key: SteadyReplica(key, Hardware(each), prompt, answer) for key, each in profiles.items()}

        def batch(key: WorkloadId, factor: float, counts: Counts) -> float:
            """By Little's law."""
            total = totals_of(counts)[key.role]
            itl_s = float(replicas[key].latencies_s(rate_per_s * factor, total)[1].mean())
            return rate_per_s * factor / total * answer * itl_s

        def is_beyond(setup: Setup, factor: float, counts: Counts) -> bool:
            return prompt > longest_measured(profiles.values()) or any(
                batch(key, factor, counts) > max(point.batch for point in profiles[key].decode)
                for key, count in counts.items()
                if count and key.role != Role.PREFILL
            )

        return cls(
            lambda _, factor: SteadyFleet(replicas, rate_per_s * factor),
            is_beyond,
            rate_per_s,
            progress,
            f"A steady {number(rate_per_s)} requests a second",
            f"Requests arrive at random, with prompts of {prompt:,.0f} tokens and answers of {answer:,.0f} on average. "
            "Nine in ten lie between 0.4 and 2 times that. Timings come from the profile, with no prefix cache, and "
            "requests are dealt round robin. A steady load leaves an autoscaler nothing to save.",
        )

    def cheapest(self, question: str, given: Setup, factor: float, near: Counts | None) -> Answer:
        """`near` is a fleet for the present traffic, from which the search starts."""
        start, fleet = near and {key: ceil(count * factor) for key, count in near.items()}, self.fleet(given, factor)
        setup = _unbounded(given, min_replicas=1)
        answer = self._answer(question, setup, factor, Rivals(setup, fleet, self.progress).cheapest_fixed(start))
        if answer.replicas and isinstance(fleet, Service):
            return replace(answer, planner=Bill.of(autoscale(_unbounded(given), fleet, self.progress)))
        return answer

    def most(self, question: str, setup: Setup, replicas: Counts, least: float = _LEAST_FACTOR) -> Answer:
        """The most traffic that these replicas hold, if it is at least `least` times the present."""
        self.progress("Finding the most traffic", 0)
        low, high = least, _MOST_FACTOR
        if not (best := run_fixed(setup, self.fleet(setup, low), replicas)).meets:
            return self._answer(question, setup, None, None)
        while high / low > _PRECISION:
            middle = sqrt(low * high)
            if (outcome := run_fixed(setup, self.fleet(setup, middle), replicas)).meets:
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
        objective = setup.objective_data()
        rate = factor and float(f"{factor * self.rate_per_s:.6g}")
        if not (factor and outcome):
            return Answer(question, rate, objective)
        replicas, attainment = outcome.peak_replicas, round(outcome.attainment, 4)
        cost, beyond = round(setup.cost_per_hour(replicas) * MONTH_H, 2), self.is_beyond(setup, factor, replicas)
        return Answer(question, rate, objective, replicas, outcome.peak_gpus, cost, attainment, beyond)


def _unbounded(setup: Setup, **fields: float) -> Setup:
    """A variant's bounds stay, as its maximum is the GPUs of that type that can be had."""
    spec = setup.policy.spec.model_copy(update={"gpu_budget": GpuBudget()})
    setup = replace(setup, policy=setup.policy.model_copy(update={"spec": spec}))
    return setup if setup.has_variants else setup.changed(max_replicas=MAX_REPLICAS, **fields)


def plan(
    capacity: Capacity,
    setup: Setup,
    times: Sequence[float],
    rates_per_s: Sequence[float],
    gpu_budgets: Sequence[int],
    startups_s: Sequence[float] = (),
) -> Report:
    """`times` are multiples of the present traffic. A GPU budget is not for variants, whose GPUs differ."""
    actual = capacity.actual
    present, bill = (actual.peak_replicas, Bill.of(actual)) if actual else (None, None)
    now = capacity.cheapest("1x", setup, 1, present)
    factors = {f"{factor:g}x": factor for factor in times if factor != 1}
    factors |= {f"{rate:g} requests/s": rate / capacity.rate_per_s for rate in rates_per_s}
    traffic = [now, *(capacity.cheapest(label, setup, factor, now.replicas) for label, factor in factors.items())]
    limits = [capacity.most_within(gpus, setup, now.replicas) for gpus in gpu_budgets]
    if fleet := present or now.replicas:
        varied = actual and np.nanmin(actual.gpus) < actual.peak_gpus
        name = "Present fleet" + " at its peak" * bool(varied) if present else "The 1x fleet"
        limits.insert(0, capacity.most(name, setup, fleet))
    startups = [
        capacity.cheapest(duration(each), setup.changed(startup_s=each), 1, now.replicas) for each in startups_s
    ]
    if startups:
        startups.insert(0, replace(now, question=f"{duration(max(setup.startups_s.values()))} (now)"))
    curves: dict[str, list[Answer]] = {}
    for field, label, value in _other_objectives(setup):
        if value == now.objective[field]:
            answer = replace(now, question=f"{label} (now)")
        else:
            answer = capacity.cheapest(label, setup.changed(**{field: value}), 1, now.replicas)
        curves.setdefault(field.removesuffix("_s"), []).append(answer)

    warnings = [*capacity.warnings, *(text for kind, text in setup.warnings.items() if actual or kind != "startup")]
    if any(answer.extrapolated for answer in chain(traffic, limits, *curves.values())):
        seen = "any was seen under" if present else "the profile measured"
        warnings.append(f"An answer marked extrapolated loads a replica beyond what {seen}, so load-test it.")
    for key, settings in setup.workloads.items():
        if over := [each for each in traffic if each.replicas and each.replicas[key] > settings.max_replicas]:
            warnings.append(f"At {over[0].question}, {key} needs more than its maxReplicas of {settings.max_replicas}.")
    priced, unit = setup.priced, "dollars" if setup.priced else "GPU-hours"
    tables = {"More traffic": traffic, "Start-up time": startups, "The most traffic": limits}
    tables |= {_CURVES[name]: curves[name] for name in curves}
    note = f"In {unit} a month at the present traffic. Each chart changes one part of the objective."
    return Report(
        title=f"Capacity plan for {setup.policy.key}" if present else "Capacity plan from a profile",
        summary=f"{capacity.load}. {setup.describe_objective()}",
        verdict=_verdict(traffic, startups, bill, priced),
        good_news=now.replicas is not None,
        sections=[
            *(Section(name, table=_table(name, rows, priced, bool(actual))) for name, rows in tables.items() if rows),
            Section("Monthly cost against each limit", note, plots=[_chart(*curve) for curve in curves.items()]),
        ],
        warnings=warnings,
        footnote=FOOTNOTE,
        assumptions=[
            capacity.assumption,
            f"A month is {MONTH_H} hours. A fixed fleet is the cheapest that meets the objective in every window.",
            *["Each variant keeps to its minReplicas and maxReplicas."] * setup.has_variants,
        ],
        data={
            "cost_unit": unit,
            "actual": bill and asdict(bill),
            "traffic": list(map(asdict, traffic)),
            "startup": list(map(asdict, startups)),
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


def _verdict(traffic: Sequence[Answer], startups: Sequence[Answer], actual: Bill | None, priced: bool) -> str:
    money = partial(amount, priced=priced)

    def in_words(answer: Answer) -> str:
        at, doubt = f"{number(answer.requests_per_s or 0)} requests a second", ", extrapolated" * answer.extrapolated
        if answer.monthly_cost is None:
            return f"The objective cannot be met at {at}."
        if not (bill := answer.planner):
            return f"A fixed fleet takes {answer.gpus:,} GPUs at {at} ({money(answer.monthly_cost)} a month{doubt})."
        misses = ", missing at times" * (not bill.meets_objective)
        return (
            f"At {at} the planner costs {money(bill.monthly_cost)} a month and peaks at {bill.peak_gpus:,} GPUs"
            f"{misses}; a fixed fleet costs {money(answer.monthly_cost)}{doubt}."
        )

    sentences = list(map(in_words, traffic[:2]))
    sentences[1:1] = [f"What ran costs {money(actual.monthly_cost)}."] if actual else []
    if startups and (now := startups[0].planner) and (other := startups[1].planner):
        change = "saves" if other.monthly_cost <= now.monthly_cost else "costs another"
        gap = money(abs(now.monthly_cost - other.monthly_cost))
        sentences.append(f"Starting in {startups[1].question} {change} {gap} a month.")
    return " ".join(sentences)


def _table(heading: str, answers: Sequence[Answer], priced: bool, autoscaled: bool) -> list[list[str]]:
    month, cost = ("a month", dollars) if priced else ("GPU-h/month", number)
    titles = [f"Planner,\n{month}", "Peak\nGPUs"] * autoscaled
    rows = [[heading, "Requests/s", *titles, f"Fixed fleet,\n{month}", "Its\nGPUs", "It attains", "Its replicas"]]
    for each in answers:
        planner, cells = [""] * len(titles), ["", "", "", "no fleet meets the objective"]
        if bill := each.planner:
            misses = " (misses)" * (not bill.meets_objective)
            planner = [cost(bill.monthly_cost) + misses, str(bill.peak_gpus)]
        if each.replicas and each.attainment:
            fleet = describe_counts(each.replicas) + " (extrapolated)" * each.extrapolated
            cells = [cost(each.monthly_cost or 0), str(each.gpus), percent(each.attainment), fleet]
        rows.append([each.question, number(each.requests_per_s) if each.requests_per_s else "", *planner, *cells])
    return rows


def _chart(name: str, answers: Sequence[Answer]) -> Chart:
    """The objectives that were tried stand evenly apart. One that cannot be met has no point."""
    labels = {float(place): each.question.removesuffix(" (now)") for place, each in enumerate(answers)}
    fixed = [nan if each.monthly_cost is None else each.monthly_cost for each in answers]
    planner = [each.planner.monthly_cost if each.planner else nan for each in answers]
    costs = {
        ("Extrapolated", RED): np.where([each.extrapolated for each in answers], fixed, nan),
        ("sla-planner", BLUE): np.array(planner),
        ("Fixed fleet", GREY): np.array(fixed),
    }
    known = {look: values for look, values in costs.items() if np.isfinite(values).any()}
    series = [Series(*look, "points", values, list(labels)) for look, values in known.items()]
    series += [
        Series("", colour, "line", values, list(labels)) for (_, colour), values in known.items() if colour != RED
    ]
    x = Axis((-0.4, len(answers) - 0.6), labels, "From tighter to looser")
    return Chart(_CURVES[name], x, Axis.linear(0, 1.1 * highest(costs.values())), series)
