"""The result of a demo, a simulation or a backtest, and what it means in a sentence."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import inf

import numpy as np

from sla_planner.planning import Latency, Reason
from sla_planner.policy import Objective, format_duration
from sla_planner.simulation.fleet.interface import PATIENCE_S, Fleet
from sla_planner.simulation.rivals import Rival
from sla_planner.simulation.run import Fit, Outcome, Timeline
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.demand import downsample, stretch_starts, stretches
from sla_planner.words import duration, number, percent

_NAMES = {"planner": "sla-planner", "actual": "What ran", "fixed": "Best fixed fleet", "hpa": "Tuned HPA"}
_PHRASES = {"actual": "what ran", "fixed": "the best fixed fleet", "hpa": "an HPA tuned with hindsight"}
_LIMITS = (Reason.AT_MAXIMUM, Reason.GPU_BUDGET, Reason.OBJECTIVE_UNREACHABLE)
_NOTABLE_SHARE = 0.02  # of the time; a limit that binds for less explains little
_SAME_COST = 0.005  # a smaller difference would read "0% fewer"
_TIMELINE_POINTS = 96  # enough to see the shape, and few enough to read


@dataclass(frozen=True)
class Alternative:
    name: str
    description: str
    outcome: Outcome


@dataclass(frozen=True)
class Reproduction:
    """How closely a simulation of the fleet that ran matches its recorded metrics."""

    observed_attainment: float
    simulated_attainment: float
    errors: dict[Latency, float]  # of each interval's mean latency: the median relative error

    def __str__(self) -> str:
        return (
            f"Simulating the fleet that ran gives {self.simulated_attainment:.1%} attainment against the "
            f"{self.observed_attainment:.1%} recorded; mean TTFT is typically {self.errors['ttft']:.0%} off "
            f"and mean ITL {self.errors['itl']:.0%}."
        )


@dataclass(frozen=True)
class Comparison:
    title: str
    setup: Setup
    interval_s: float
    requests: float
    timeline: Timeline
    alternatives: dict[str, Alternative]  # keyed as in `_NAMES`
    fits: dict[Latency, Fit]
    assumptions: Sequence[str]
    cautions: Sequence[str] = ()
    reproduction: Reproduction | None = None
    gpu_price: float | None = None
    error_range: tuple[float, float] | None = None  # the true GPU-hours of a simulated option, over those found

    @classmethod
    def of(
        cls,
        title: str,
        setup: Setup,
        fleet: Fleet,
        planner: tuple[Outcome, Timeline],
        others: Mapping[str, Rival],
        assumptions: Sequence[str],
        cautions: Sequence[str] = (),
    ) -> "Comparison":
        outcome, timeline = planner
        options = {"planner": Rival(outcome, "default settings"), **others}
        named = {key: Alternative(_NAMES[key], each.description, each.outcome) for key, each in options.items()}
        assumed = [*assumptions, *_common_assumptions(setup, fleet)]
        return cls(title, setup, fleet.interval_s, fleet.requests, timeline, named, timeline.fits, assumed, cautions)

    @property
    def objective(self) -> Objective:
        return self.setup.objective

    @property
    def duration_s(self) -> float:
        return len(self.timeline.fallback) * self.interval_s

    @property
    def summary(self) -> str:
        return f"{self.requests:,.0f} requests in {duration(self.duration_s)}. {describe_objective(self.objective)}"

    @property
    def baseline(self) -> Alternative:
        """What the planner would replace."""
        return self.alternatives.get("actual") or self.alternatives["fixed"]

    @property
    def saving(self) -> float:
        """The share of the baseline's spending that the planner saves. Negative where it spends more."""
        return 1 - self.spent(self.alternatives["planner"]) / self.spent(self.baseline)

    @property
    def needs_more_gpus(self) -> bool:
        """What ran missed the objective, and a larger fleet does better or the planner is held at its maximum."""
        fixed, actual = self.alternatives["fixed"], self.alternatives.get("actual")
        if actual is None or self.meets(actual):
            return False
        ran = actual.outcome.peak_replicas
        larger = any(replicas > ran[key] for key, replicas in fixed.outcome.peak_replicas.items())
        better = fixed.outcome.attainment > actual.outcome.attainment
        return (larger and better) or self._limited(Reason.AT_MAXIMUM) > 0

    def meets(self, alternative: Alternative) -> bool:
        return alternative.outcome.attainment >= self.objective.attainment

    def peak_gpus(self, alternative: Alternative) -> int:
        gpus = [counts * self.setup.gpus_per_replica[key] for key, counts in alternative.outcome.replicas.items()]
        return round(float(np.nanmax(np.sum(gpus, axis=0))))

    def likely_gpu_hours(self, key: str) -> list[float] | None:
        if self.error_range is None or key == "actual":
            return None
        return [round(factor * self.alternatives[key].outcome.gpu_hours, 4) for factor in self.error_range]

    def cost(self, alternative: Alternative) -> float | None:
        """In dollars, where every workload has a price."""
        held = {key: float(np.nansum(counts)) for key, counts in alternative.outcome.replicas.items()}
        return self._priced.cost_per_hour(held) * self.interval_s / 3600 if self._priced.prices else None

    @property
    def in_dollars(self) -> bool:
        """Options are ranked by cost where the policy prices its workloads, and otherwise by GPU-hours."""
        priced = any(settings.cost_per_hour for settings in self.setup.workloads.values())
        return priced and bool(self.cost(self.baseline))

    def spent(self, alternative: Alternative) -> float:
        return (self.cost(alternative) or 0.0) if self.in_dollars else alternative.outcome.gpu_hours

    @property
    def cheapest(self) -> str | None:
        """The key of the cheapest alternative that meets the objective. The planner wins a tie."""
        spent = {key: self.spent(each) for key, each in self.alternatives.items() if self.meets(each)}
        least = min(spent.values(), default=0.0)
        return next((key for key in _NAMES if spent.get(key, inf) <= least * (1 + _SAME_COST)), None)

    @property
    def verdict(self) -> str:
        sentences = [self._about_planner(), self._about_cheapest()]
        if (actual := self.alternatives.get("actual")) and not self.meets(actual):
            lead = "More GPUs are needed: what" if self.needs_more_gpus else "What"
            sentences.insert(0, f"{lead} ran attained only {percent(actual.outcome.attainment)}.")
        if hours := self.likely_gpu_hours("planner"):
            sentences.append(f"The planner's true need is likely {' to '.join(map(number, hours))} GPU-hours.")
        if "gpus_per_replica" in self.setup.assumed:
            sentences.append("This assumes 1 GPU a replica.")
        return " ".join(sentences)

    def _about_planner(self) -> str:
        """A run that missed the objective is not said to save anything."""
        planner = self.alternatives["planner"]
        result = f"({percent(planner.outcome.attainment)}) {self._spending(planner)}"
        if not self.meets(planner):
            return f"The planner misses the objective {result}."
        baseline = _PHRASES["actual" if "actual" in self.alternatives else "fixed"]
        same, less = ("as much", "less") if self.in_dollars else ("as many", "fewer")
        if abs(self.saving) < _SAME_COST:
            return f"The planner meets the objective {result}, {same} as {baseline}."
        result += f", {abs(self.saving):.0%} {less if self.saving > 0 else 'more'} than {baseline}"
        if cost := self.cost(self.baseline):
            result += f", {'saving' if self.saving > 0 else 'costing another'} ${number(abs(self.saving) * cost)}"
        return f"The planner meets the objective {result}."

    def _about_cheapest(self) -> str:
        if (key := self.cheapest) is None:
            return "No option passes."
        if key == "planner":
            return "It is the cheapest option that passes."
        return f"The cheapest option that passes is {_PHRASES[key]}, {self._spending(self.alternatives[key])}."

    def _spending(self, alternative: Alternative) -> str:
        amount = number(self.spent(alternative))
        return f"for ${amount}" if self.in_dollars else f"on {amount} GPU-hours"

    @property
    def _priced(self) -> Setup:
        return replace(self.setup, gpu_price=self.gpu_price)

    @property
    def warnings(self) -> list[str]:
        warnings = [*self._priced.cautions.values(), *self.cautions]
        if not self.meets(self.alternatives["fixed"]):
            warnings.append(
                "No fixed fleet within the replica limits meets the objective, so the one shown only comes close to "
                "the best that is possible. Allow more GPUs, relax the objective or use faster replicas."
            )
        for reason in _LIMITS:
            if share := self._limited(reason):
                warnings.append(f"The planner reported {reason} for {share:.0%} of the time. {reason.advice}")
        return warnings

    @property
    def gaps(self) -> list[tuple[float, float]]:
        """Stretches with no record, in seconds from the start."""
        return [(start, end) for _, start, end in stretches(np.isnan(self.timeline.requests_per_s), self.interval_s)]

    @property
    def fallbacks(self) -> list[tuple[Reason, float, float]]:
        return stretches(self.timeline.fallback, self.interval_s)

    def format_time(self, offset_s: float) -> str:
        """The UTC time where the traffic has one, and else hours and minutes from the start."""
        if self.setup.start_s:
            return f"{datetime.fromtimestamp(self.setup.start_s + offset_s, UTC):%Y-%m-%d %H:%M}Z"
        return f"{offset_s // 3600:02.0f}:{offset_s % 3600 // 60:02.0f}"

    def _limited(self, reason: Reason) -> float:
        """The share of the time for which this limit was in force, or 0 if that is too little to matter."""
        share = self.timeline.limits[reason] / len(self.timeline.fallback)
        return share if share >= _NOTABLE_SHARE else 0.0


def describe_objective(objective: Objective) -> str:
    limits = " and ".join(f"{format_duration(limit_s)} {name.upper()}" for name, limit_s in objective.limits_s.items())
    waits = f" A wait of over {PATIENCE_S:g} s also counts as a miss." * (set(objective.limits_s) == {"itl"})
    return f"Objective: {objective.attainment * 100:g}% within {limits}.{waits}"


def _common_assumptions(setup: Setup, fleet: Fleet) -> list[str]:
    interval_s, batch_limit = fleet.interval_s, min(each.batch_limit for each in fleet.hardware.values())
    replicas = {
        key: f"holds {setup.gpus_per_replica[key]} GPU{'s' * (setup.gpus_per_replica[key] > 1)} and starts in "
        f"{setup.startup_intervals(key, interval_s) * interval_s:g} s"
        for key in setup.workloads
    }
    alike = len(set(replicas.values())) == 1
    each = {f"A replica {'' if alike else f'of {key} '}{text}.": None for key, text in replicas.items()}
    return [
        f"{' '.join(each)} Starting replicas are billed, and GPUs are always to be had.",
        f"Autoscalers decide every {interval_s:g} s, and start-up times are rounded up to a multiple of that.",
        f"Requests are routed {fleet.routing}. Engines batch up to {batch_limit}, first come first served.",
        "The planner starts cold, sees only past metrics, and has an objective window no longer than this run. Its "
        "rivals are tuned with hindsight on this very traffic, which nobody can do beforehand.",
    ]


def to_json(comparison: Comparison) -> str:
    objective, reproduction = comparison.objective, comparison.reproduction
    result: dict[str, object] = {
        "title": comparison.title,
        "verdict": comparison.verdict,
        "objective": {f"{name}_s": objective.limits_s.get(name) for name in comparison.timeline.tail_s}
        | {"attainment": objective.attainment},
        "requests": round(comparison.requests),
        "start_unix_s": comparison.setup.start_s or None,
        "duration_s": comparison.duration_s,
        "interval_s": comparison.interval_s,
        **{key: _alternative(comparison, key) for key in comparison.alternatives},
        "saving": _number(comparison.saving) if comparison.meets(comparison.alternatives["planner"]) else None,
        "cheapest": comparison.cheapest,
        "warnings": comparison.warnings,
        "assumptions": list(comparison.assumptions),
        "fallbacks": [{"reason": why, "start_s": start, "end_s": end} for why, start, end in comparison.fallbacks],
    }
    if reproduction:
        result["needs_more_gpus"] = comparison.needs_more_gpus
        result["gaps"] = [{"start_s": start_s, "end_s": end_s} for start_s, end_s in comparison.gaps]
        result["reproduction"] = {
            "observed_attainment": _number(reproduction.observed_attainment),
            "simulated_attainment": _number(reproduction.simulated_attainment),
            **{f"{latency}_error": _number(error) for latency, error in reproduction.errors.items()},
        }
    return json.dumps(result | {"timeline": _timeline(comparison)}, indent=2)


def _alternative(comparison: Comparison, key: str) -> dict[str, object]:
    alternative = comparison.alternatives[key]
    outcome, cost = alternative.outcome, comparison.cost(alternative)
    return {
        "description": alternative.description,
        "attainment": _number(outcome.attainment),
        "meets_objective": comparison.meets(alternative),
        "gpu_hours": _number(outcome.gpu_hours),
        "gpu_hours_range": comparison.likely_gpu_hours(key),
        "cost": None if cost is None else round(cost, 2),
        "peak_gpus": comparison.peak_gpus(alternative),
        "mean_replicas": {key: _number(np.nanmean(counts)) for key, counts in outcome.replicas.items()},
        "peak_replicas": outcome.peak_replicas,
    }


def _timeline(comparison: Comparison) -> dict[str, object]:
    timeline, replicas = comparison.timeline, comparison.alternatives["planner"].outcome.replicas
    series = {
        "requests_per_s": timeline.requests_per_s,
        **{f"{key}_replicas": counts for key, counts in replicas.items()},
        **{f"{latency}_tail_s": values for latency, values in timeline.tail_s.items()},
        **{f"{latency}_correction": values for latency, values in timeline.correction.items()},
    }
    return {
        "start_s": [edge * comparison.interval_s for edge in stretch_starts(len(timeline.fallback), _TIMELINE_POINTS)],
        **{name: list(map(_number, downsample(values, _TIMELINE_POINTS))) for name, values in series.items()},
    }


def _number(value: float | np.floating) -> float | None:
    return round(float(value), 4) if np.isfinite(value) else None
