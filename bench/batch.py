"""Interactive and batch traffic on one simulated fleet, against two fleets that the planner sizes apart.

The interactive traffic, the hardware and the three days of history are those of `bench.days`. On the fourth day, two
jobs of documents hold a third of the day's tokens: 60% is submitted at midnight, the rest at a random time before
noon, and all is due at the next midnight. A dispatcher sends it at the rate of the spare-capacity gauge, through a
gateway that sheds it as llm-d does. The planner has seen no batch request before that day.

Apart, the interactive fleet has the same planner and history. The batch fleet gets its requests at an even rate, and
three days of history. It is sized twice: for the same objective, and for a patient one, 90% within 60 s and 250 ms,
which lets it run nearly full. Every request is simulated, and starting replicas are billed. Misses are in error
budgets. It needs no outside data, and about 13 minutes of CPU.

    python -m bench.batch [CASE...] [--seed N] [--jobs N]
"""

from dataclasses import dataclass, replace
from statistics import geometric_mean, mean

import numpy as np

from bench.days import CASES, DAY_S, DOCUMENTS, HISTORY_S, HOUR_S, day_from, planned, prepared, run_cases, traffic
from sla_planner.planning import Reason
from sla_planner.policy import parse_policy
from sla_planner.simulation.fleet.requests import Dispatcher
from sla_planner.simulation.outcome import Outcome
from sla_planner.simulation.traffic.demand import generate_trace
from sla_planner.words import duration, percent

BATCH_SHARE, FIRST_JOB = 1 / 3, 0.6
PATIENT = {"attainment": 0.9, "ttft_s": 60, "itl_s": 0.25}
SEPARATE_MARGIN_S = 300  # the separate fleet gets its last request this long before the deadline


@dataclass(frozen=True)
class Result:
    number: int
    shared: Outcome
    interactive: Outcome
    batch: tuple[Outcome, Outcome]  # for the same objective, and for the patient one
    early_s: float  # from the end of the last batch request to the deadline; minus infinity if some were not sent

    def budgets(self, outcome):
        return (1 - outcome.attainment) / (1 - CASES[self.number].attainment)

    @property
    def ratios(self):
        return [self.shared.gpu_hours / (self.interactive.gpu_hours + one.gpu_hours) for one in self.batch]

    def __str__(self):
        early = duration(self.early_s) if self.early_s >= 0 else "missed"
        warned = percent(self.shared.limits.get(Reason.DEADLINE_AT_RISK, 0), up=True)
        apart = (f"{one.gpu_hours:.0f}, {1 - ratio:.0%}" for one, ratio in zip(self.batch, self.ratios, strict=True))
        return (
            f"| {self.number} | {self.budgets(self.shared):.2f} | {self.budgets(self.interactive):.2f} | {early} "
            f"| {warned} | {self.shared.gpu_hours:.0f} | {self.interactive.gpu_hours:.0f} | {' | '.join(apart)} |"
        )


def jobs(rng, interactive):
    """The batch requests, at the times when they are submitted."""
    tokens = (interactive.input_tokens.sum() + interactive.output_tokens.sum()) * BATCH_SHARE / (1 - BATCH_SHARE)
    count = round(tokens / sum(DOCUMENTS))
    times_s = np.where(np.arange(count) < FIRST_JOB * count, 0.0, rng.uniform(0, 12 * HOUR_S))
    return generate_trace(rng, times_s, *DOCUMENTS)


def spread(submitted):
    """The same requests at an even rate, on each of the four days. The first job lasts until the second has come."""
    day_s = np.linspace(0, DAY_S - SEPARATE_MARGIN_S, len(submitted))
    days = range(0, HISTORY_S + DAY_S, DAY_S)
    lengths = (np.tile(tokens, len(days)) for tokens in (submitted.input_tokens, submitted.output_tokens))
    return type(submitted)(np.concatenate([start_s + day_s for start_s in days]), *lengths)


def play(seed, number):
    case, rng = CASES[number], np.random.default_rng([seed, number])
    trace = traffic(case, rng)
    submitted = jobs(rng, day_from(trace, HISTORY_S))
    setup, today, start, state = prepared(case, trace)
    resource, dispatcher = setup.policy.to_resource(), Dispatcher(submitted)
    resource["spec"]["batch"] = {"backlog": "sum(batch_requests_pending)", "deadline": "00:00"}
    sharing = replace(setup, policy=parse_policy(resource))
    shared = planned(sharing, replace(today, dispatcher=dispatcher), start, state)
    last_s = np.inf if dispatcher.backlog else max(request.finish_s for request in dispatcher.sent)
    batch = tuple(planned(*prepared(one, spread(submitted))) for one in (case, replace(case, **PATIENT)))
    return Result(number, shared, planned(setup, today, start, state), batch, DAY_S - last_s)


def summary(results):
    shared, apart = ([one.budgets(getattr(one, name)) for one in results] for name in ("shared", "interactive"))
    met = [
        f"{sum(one <= 1 for one in each)} of {len(each)} (mean {mean(each):.2f} budgets)" for each in (shared, apart)
    ]
    same, patient = (1 - geometric_mean(each) for each in zip(*(one.ratios for one in results), strict=True))
    return (
        f"The interactive objective was met in {met[0]} with batch, and in {met[1]} without.\n"
        f"Deadlines met: {sum(one.early_s >= 0 for one in results)} of {len(results)}. "
        f"GPU-hours saved, from the geometric mean: {same:.1%}, and {patient:.1%} against a patient batch fleet."
    )


def main():
    titles = (
        "| Case | Budgets | Without batch | Batch ended early by | Time in `DeadlineAtRisk` | GPU-hours "
        "| Interactive alone | Batch alone, and the saving | Patient batch alone, and the saving |\n"
        f"{'|--:' * 9}|"
    )
    print(f"\n{summary(run_cases(__doc__, play, titles))}")


if __name__ == "__main__":
    main()
