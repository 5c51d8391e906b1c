"""What each part of the sizing is worth: the referee's whole days, with one part turned off at a time.

.stack/referee/bin/python bench/ablation.py [CASE ...] [--without PART ...]
"""

import argparse
import json
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).resolve().parents[1]
REFEREE = ROOT.parent / "shared/referee"
sys.path[:0] = [str(ROOT / "controller"), str(REFEREE)]

from sla_planner.planning import constants  # noqa: E402

WEEK = runpy.run_path(str(REFEREE / "week.py"))
RIVALS = json.loads((REFEREE / "week.json").read_text())

# Each part, and the constants that turn it off.
PARTS = {
    "nothing": {},
    "periods": {"CLEAR_RISE": 1e9},
    "holds": {"HOLDS_S": (constants.USUAL_HOLD_S,)},
    "spares": {"SPARES": (0.0,)},
    "reserve": {"RESERVE": 0.0, "SURGES_A_DAY": (0.0, 0.0)},
    "feedback": {"FEEDBACK_GAINS": (0.0, 0.0)},
}


def play(number):
    row = WEEK["play"](ROOT / "bench/referee_policy.py", 15, 1.0, WEEK["public_sources"], RIVALS, number)
    return row.budgets(row.policy.attainment), row.ratio


def turn_off(part):
    vars(constants).update(PARTS[part])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", type=int, default=range(24))
    parser.add_argument("--without", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    for part in args.without:
        with ProcessPoolExecutor(2, initializer=partial(turn_off, part)) as pool:
            spent, ratios = zip(*pool.map(play, args.cases), strict=True)
        met = f"met in {sum(one <= 1 for one in spent)} of {len(spent)}; worst {max(spent):.2f} budgets"
        print(f"without {part:10}{met}; GPU-hours {geometric_mean(ratios):.3f}", flush=True)


if __name__ == "__main__":
    main()
