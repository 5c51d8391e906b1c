"""A short run of the real `step` on a simulated fleet, recorded as the loop records it."""

import math

from sla_planner.planning import State, warm_start
from sla_planner.records.files import Record
from tests.planning.world import World, blind, policy


class PlannerRun(World):
    """Load swings between 8 and 32 requests a second. The first decision is at 2026-01-05 00:00:15 UTC."""

    def __init__(self, name="llama", **spec):
        planned = policy(name, **spec)
        super().__init__(planned, dict.fromkeys(planned.workloads, 4))

    @property
    def rate(self):
        return 20 + 12 * math.sin(self.time_s / 180)

    def warm_start(self, cycles):
        self.state = warm_start(self.policy, [self.snapshot(self.rate) for _ in range(cycles)], State())

    def decide(self, recorder=None, cycles=1, outage=False):
        for _ in range(cycles):
            before = self.state
            decision = self.run(self.rate, distort=blind) if outage else self.run(self.rate)
            record = Record(self.policy, self.snapshots[-1], decision, "written")
            if recorder:
                recorder.write(record, before, self.state)
        return record
