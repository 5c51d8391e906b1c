"""The CPU time of one decision, refits included, and the size of the state, over a simulated month.

    python -m bench.decision_cost

The month runs in five-minute cycles, so that it takes a minute. Its daily wave is the costliest kind to forecast.
Exits 1 if a decision takes over 5 ms, or if the state grows in the second fortnight.
"""

import math
import pickle
import sys
import time

from threadpoolctl import threadpool_limits

from sla_planner.planning import State, step
from tests.planning.world import World

CYCLES_A_DAY, DAYS = 288, 30
LIMIT_MS = 5.0


def main():
    world, state, cpu_s, sizes = World(cycle_s=300, startup_s=300), State(), 0.0, {}
    for cycle in range(1, CYCLES_A_DAY * DAYS + 1):
        snapshot = world.snapshot(40 - 30 * math.cos(2 * math.pi * cycle / CYCLES_A_DAY))
        started_s = time.process_time()
        decision, state = step(world.policy, snapshot, state)
        cpu_s += time.process_time() - started_s
        world.ready = decision.targets
        if cycle % CYCLES_A_DAY == 0:
            sizes[cycle // CYCLES_A_DAY] = len(pickle.dumps(state))
    mean_ms = 1000 * cpu_s / cycle
    print(f"{mean_ms:.2f} ms of CPU a decision, over {cycle:,} decisions")
    print("state: " + ", ".join(f"{sizes[day] / 1000:.0f} kB on day {day}" for day in (1, 7, 15, 30)))
    return int(mean_ms > LIMIT_MS or sizes[30] > 1.01 * sizes[15])


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
