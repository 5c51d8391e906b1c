"""Whole days on the project's own simulator, with generated traffic and the demo's invented hardware.

A fixed fleet, the cheapest that would have passed on the day before, serves three days. The planner then starts as it
does live: it learns from the spans of history that it asks for, chooses its rules, and decides every 15 s for a day.
Its rival is the cheaper of a fixed fleet and an HPA, each tuned with hindsight on that very day. The HPA follows
token rate or requests in flight. Only its targets are tuned, and it keeps the default five-minute scale-down window.
Every request is simulated, and starting replicas are billed. Misses are in error budgets, so 1 just meets the
objective. It needs no outside data, and about five minutes on two cores.

    python -m bench.days [CASE...] [--seed N] [--jobs N]
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from statistics import geometric_mean

import numpy as np

from sla_planner.planning import Snapshot, State, Workload, history_spans, warm_start, with_rules
from sla_planner.policy import Mode, parse_policy
from sla_planner.simulation.demo import DEMO_GPUS, DEMO_PROFILE
from sla_planner.simulation.fleet.interface import Counters, Hardware
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.outcome import Outcome
from sla_planner.simulation.rivals import Rivals
from sla_planner.simulation.run import no_progress, run_planner
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.demand import Trace, generate_trace, poisson_arrivals_s
from sla_planner.telemetry.readings.scrapes import ScrapeReader
from sla_planner.words import duration, percent

HOUR_S, DAY_S, INTERVAL_S = 3600, 86_400, 15
HISTORY_S = 3 * DAY_S
SECONDS = np.arange(HISTORY_S + DAY_S)
MONDAY_S = 1_750_032_000  # the Unix time at which the traffic begins
CHAT, DOCUMENTS = (4000, 900), (7000, 400)  # mean input and output tokens


def drift(rng):
    """A factor that wanders by about a tenth from one hour to the next, so that no day repeats another."""
    hours_s = np.arange(0, len(SECONDS) + HOUR_S, HOUR_S)
    return np.interp(SECONDS, hours_s, rng.lognormal(0, 0.1, len(hours_s)))


def daily(rng, trough):
    """From `trough` at night to 1 in the afternoon."""
    peak_s = rng.uniform(12, 17) * HOUR_S
    return (trough + (1 - trough) * (1 + np.cos(2 * np.pi * (SECONDS - peak_s) / DAY_S)) / 2) * drift(rng)


def pulse(start_s, rise_s, length_s):
    return np.interp(SECONDS, start_s + np.cumsum([0, rise_s, length_s, rise_s]), [0, 1, 1, 0])


# Each shape gives the requests a second, in each second, of chat and of documents.
def wave(rng):
    return 1.5 * daily(rng, 0.15), 0


def surges(rng):
    """Four a day on average, at random times. Each takes 1 to 5 minutes to add 0.4 to 1.2 requests a second."""
    starts_s = rng.uniform(0, len(SECONDS), 4 * len(SECONDS) // DAY_S)
    added = sum(rng.uniform(0.4, 1.2) * pulse(at_s, rng.uniform(60, 300), rng.uniform(300, 1200)) for at_s in starts_s)
    return daily(rng, 0.4) + added, 0


def jobs(rng):
    """Documents arrive for 20 minutes in every two hours, within half a minute of their schedule."""
    starts_s = np.arange(rng.uniform(0, 2 * HOUR_S), len(SECONDS), 2 * HOUR_S)
    documents = sum(rng.uniform(0.8, 1.2) * pulse(at_s + rng.uniform(0, 30), 15, 1200) for at_s in starts_s)
    return 0.8 * daily(rng, 0.4), documents


def on_off(rng):
    """Busy for 4 minutes and nearly idle for 6, on average."""
    switches_s = rng.exponential((360, 240), (len(SECONDS) // 300, 2)).cumsum()
    return np.where(switches_s.searchsorted(SECONDS) % 2, 1.6, 0.1) * daily(rng, 0.6), 0


def length_shift(rng):
    """For six hours of each day, beginning at about the same time, most requests are documents."""
    starts_s = np.arange(rng.uniform(6, 12) * HOUR_S, len(SECONDS), DAY_S)
    share = 0.8 * sum(pulse(at_s + rng.uniform(-1, 1) * HOUR_S, 900, 6 * HOUR_S) for at_s in starts_s)
    rates = 1.2 * daily(rng, 0.4)
    return rates * (1 - share), rates * share


@dataclass(frozen=True)
class Case:
    shape: Callable
    aggregated: bool
    startup_s: float
    attainment: float
    ttft_s: float
    itl_s: float

    def __str__(self):
        layout = "aggregated" if self.aggregated else "prefill and decode"
        objective = f"{percent(self.attainment)} within {duration(self.ttft_s)} and {duration(self.itl_s)}"
        return f"{self.shape.__name__.replace('_', ' ')}, {layout}; {duration(self.startup_s)} start-up; {objective}"


CASES = (
    Case(wave, False, 120, 0.95, 5, 0.06),
    Case(surges, False, 60, 0.9, 4, 0.06),
    Case(length_shift, False, 300, 0.99, 8, 0.07),
    Case(wave, True, 600, 0.99, 6, 0.08),
    Case(surges, True, 300, 0.95, 5, 0.07),
    Case(jobs, True, 180, 0.95, 6, 0.08),
    Case(on_off, True, 90, 0.95, 5, 0.07),
    Case(length_shift, True, 45, 0.9, 5, 0.07),
)


@dataclass(frozen=True)
class Result:
    number: int
    planner: Outcome
    fixed: Outcome
    hpa: Outcome

    @property
    def budgets(self):
        return (1 - self.planner.attainment) / (1 - CASES[self.number].attainment)

    @property
    def rival(self):
        """The cheaper of those that meet the objective."""
        goal = CASES[self.number].attainment
        return min(self.fixed, self.hpa, key=lambda rival: (rival.attainment < goal, rival.gpu_hours))

    def ratio(self, other):
        return self.planner.gpu_hours / other.gpu_hours

    def __str__(self):
        rivals = (
            f"{self.ratio(rival):.2f}{' (it missed)' * (rival.attainment < CASES[self.number].attainment)}"
            for rival in (self.fixed, self.hpa)
        )
        return (
            f"| {self.number} | {CASES[self.number]} | {percent(self.planner.attainment)} | {self.budgets:.2f} "
            f"| {self.planner.gpu_hours:.0f} | {' | '.join(rivals)} |"
        )


def traffic(case, rng):
    parts = [
        generate_trace(rng, poisson_arrivals_s(rng, np.broadcast_to(rates, len(SECONDS))), *lengths)
        for rates, lengths in zip(case.shape(rng), (CHAT, DOCUMENTS), strict=True)
    ]
    columns = [np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])]
    return Trace(*(column[columns[0].argsort()] for column in columns))


def day_from(trace, start_s):
    within = (trace.arrival_s >= start_s) & (trace.arrival_s < start_s + DAY_S)
    return Trace(trace.arrival_s[within] - start_s, trace.input_tokens[within], trace.output_tokens[within])


def history(setup, fleet, replicas):
    """A snapshot at each step of each span that the planner asks for, as range queries would give them."""
    counters = Counters(fleet.hardware)
    scrapes = {0: counters.scrape(MONDAY_S)}
    for index, period in enumerate(islice(fleet.serve(replicas), HISTORY_S // INTERVAL_S), 1):
        counters.count(period)
        scrapes[index * INTERVAL_S] = counters.scrape(MONDAY_S + index * INTERVAL_S)
    workloads = {key: Workload(count, count) for key, count in replicas.items()}
    spans = history_spans(INTERVAL_S, setup.objective.window_s)
    for (back_s, step_s), (next_back_s, _) in zip(spans, [*spans[1:], (0, 0)], strict=True):
        for start_s in np.arange(max(HISTORY_S - back_s, 0), HISTORY_S - next_back_s, step_s).tolist():
            reader = ScrapeReader(step_s, step_s)
            reader.add(scrapes[start_s])
            reader.add(last := scrapes[start_s + step_s])
            yield Snapshot(last.time_s, reader.read(last.time_s), workloads)


def warmed(setup, snapshots):
    """The planner was not in charge of that history, so it learns from it as from a dry run."""
    resource = setup.policy.to_resource()
    resource["spec"]["mode"] = Mode.DRY_RUN.value
    return with_rules(setup.policy, snapshots[-1], warm_start(parse_policy(resource), snapshots, State()))


def prepared(case, trace):
    """The setup, the fleet of the last day, the replicas with which it begins, and what the planner knows by then."""
    fields = {name: getattr(case, name) for name in ("startup_s", "attainment", "ttft_s", "itl_s")}
    setup = Setup.drafted("days", case.aggregated, gpus_per_replica=DEMO_GPUS, max_replicas=64, **fields)
    hardware = dict.fromkeys(setup.workloads, Hardware(DEMO_PROFILE))
    whole, yesterday, today = (
        RequestFleet(part, hardware, INTERVAL_S)
        for part in (trace, day_from(trace, HISTORY_S - DAY_S), day_from(trace, HISTORY_S))
    )
    start = Rivals(setup, yesterday, no_progress).best_fixed(dict.fromkeys(hardware, 4)).peak_replicas
    return setup, today, start, warmed(setup, list(history(setup, whole, start)))


def planned(setup, today, start, state):
    return run_planner(replace(setup, start_s=MONDAY_S + HISTORY_S), today, start, no_progress, warm=state)[0]


def play(seed, number):
    case = CASES[number]
    setup, today, start, state = prepared(case, traffic(case, np.random.default_rng([seed, number])))
    planner = planned(setup, today, start, state)
    rivals = Rivals(setup, today, no_progress)
    fixed = rivals.best_fixed(start)
    return Result(number, planner, fixed, rivals.tuned_hpa(fixed.peak_replicas, start))


def summary(results):
    missed = [f"case {result.number} ({result.budgets:.2f} budgets)" for result in results if result.budgets > 1]
    worst, dearest = max(results, key=lambda r: r.budgets), max(results, key=lambda r: r.ratio(r.rival))
    to_rival, to_fixed = (geometric_mean(r.ratio(getattr(r, name)) for r in results) for name in ("rival", "fixed"))
    return (
        f"Met {len(results) - len(missed)} of {len(results)}. Missed: {', '.join(missed) or 'none'}. "
        f"The worst is case {worst.number}, at {worst.budgets:.2f} budgets.\n"
        f"GPU-hours, as a geometric mean: {to_rival:.3f} of the better rival's, and {to_fixed:.3f} of the fixed "
        f"fleet's. The dearest is case {dearest.number}, at {dearest.ratio(dearest.rival):.2f} of its better rival's."
    )


def run_cases(description, play, titles):
    """Play the cases that the command line names, and print each row as it comes."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", type=int, help=f"0 to {len(CASES) - 1}; by default, all")
    parser.add_argument("--seed", type=int, default=0, help="of the traffic")
    parser.add_argument("--jobs", type=int, default=2, help="cases to run at once")
    args, results = parser.parse_args(), []
    if not set(args.cases) <= set(range(len(CASES))):
        parser.error(f"the cases are 0 to {len(CASES) - 1}")
    print(titles, flush=True)
    with ProcessPoolExecutor(args.jobs) as pool:
        for result in pool.map(partial(play, args.seed), args.cases or range(len(CASES))):
            results.append(result)
            print(result, flush=True)
    return results


def main():
    titles = (
        "| Case | Service | Attainment | Budgets | GPU-hours | Against the fixed fleet | Against the HPA |\n"
        "|--:|---|--:|--:|--:|--:|--:|"
    )
    print(f"\n{summary(run_cases(__doc__, play, titles))}")


if __name__ == "__main__":
    main()
