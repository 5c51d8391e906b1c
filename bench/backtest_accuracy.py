"""How right is a backtest? Compare what it infers from metrics alone with the truth, on the referee's whole days.

The referee's request-level engine serves each case twice. First a fixed fleet serves the history and the scored day,
and the backtest sees only those readings, at the steps that it reads from Prometheus. Then the real planner is in
charge of the scored day, deciding every 15 s, which is the truth. The backtest was developed on cases 0 to 11.

Exits 1 unless, in nine cases of ten, the GPU-hours are within 10% and the printed range holds the truth.

    .stack/referee/bin/python -m bench.backtest_accuracy [CASE...] [--cache FOLDER]
"""

import argparse
import json
import math
import pickle
import sys
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from bench.fleet_fidelity import REFEREE, referee, setup_of
from bench.referee_policy import INTERVAL_S, Planner, scrape_of
from sla_planner.planning import history_spans
from sla_planner.planning.constants import DAY_S, MINUTE_S
from sla_planner.simulation.backtest import calibrated, planned
from sla_planner.simulation.run import no_progress
from sla_planner.simulation.traffic.recorded import Recording
from sla_planner.telemetry.readings.scrapes import ScrapeReader

TOLERANCE, SHARE = 0.1, 0.9


def snapshots_of(planner, views, from_s):
    """Minutes from two days before `from_s`, and coarser steps before that."""
    (_, coarse_s), (days_s, _), _ = history_spans(INTERVAL_S)
    kept = [
        view for view in views if view.scrape.time_s % (MINUTE_S if view.now_s > from_s - days_s else coarse_s) == 0
    ]
    for old, new in pairwise(kept):
        step_s = new.scrape.time_s - old.scrape.time_s
        reader = ScrapeReader(step_s, step_s)
        for view in (old, new):
            reader.add(scrape_of(view.scrape))
        yield planner.snapshot(new, reader.read(new.now_s))


def served(number):
    """The case's title and scenario, the fixed fleet's snapshots and score, and the planner's score."""
    fast, cluster = referee("fast"), referee("cluster")
    case = referee("draw_week").draw_week(number, referee("draw").public_sources())
    scenario = replace(case.scenario, start=json.loads((REFEREE / "week.json").read_text())[str(number)]["start"])
    planner, views = Planner(replace(referee("run").Brief.of(scenario), window_s=DAY_S)), []
    fixed, truth = (
        fast.serve(scenario, case.requests, cluster.Observer(scenario, decide))[0]
        for decide in (lambda view: views.append(view) or {}, planner)
    )
    snapshots = list(snapshots_of(planner, views, scenario.history_s))
    return case.title, replace(scenario, requests=None), snapshots, fixed, truth


def check(number, cache):
    """Print the case's row. Returns the error in GPU-hours, and whether the range holds the truth."""
    referee("cluster")  # the cache holds its types
    if not (path := cache / f"{number}.pickle").exists():
        path.write_bytes(pickle.dumps(served(number)))
    title, scenario, snapshots, fixed, truth = pickle.loads(path.read_bytes())
    setup = setup_of("week", scenario)
    calibration = calibrated(setup, Recording(setup.policy, snapshots, scenario.history_s), no_progress)
    said, _ = planned(setup, calibration.service, no_progress)
    error, (low, high) = said.gpu_hours / truth.gpu_hours - 1, said.likely
    held = low <= truth.gpu_hours <= high
    print(
        f"| {number} | {title} | {truth.gpu_hours:.0f} | {error:+.1%} | {low:.0f} to {high:.0f}{' (no)' * (not held)} "
        f"| {said.attainment:.1%} for {truth.attainment:.1%} "
        f"| {calibration.actual.attainment:.1%} for {fixed.attainment:.1%} |",
        flush=True,
    )
    return error, held


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", type=int, default=range(12, 24))
    parser.add_argument("--cache", type=Path, help="keeps the engine's runs; empty it after a change to the planner")
    args = parser.parse_args()
    print("| Case | Traffic | True GPU-hours | Error | Printed range | The planner's attainment | That of what ran |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        errors, held = np.array([check(number, args.cache or Path(folder)) for number in args.cases]).T
    within = int((abs(errors) <= TOLERANCE).sum())
    print(
        f"Of {len(errors)}: {within} within {TOLERANCE:.0%}, and {held.sum():.0f} in the range. "
        f"The median error is {np.median(abs(errors)):.1%}, and the worst {max(errors, key=abs):+.1%}."
    )
    return int(min(within, held.sum()) < math.ceil(SHARE * len(errors)))


if __name__ == "__main__":
    sys.exit(main())
