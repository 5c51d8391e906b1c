"""A world whose one component has a fast variant and a slow one.

Within the objective, a fast replica takes about 3.2 requests a second and a slow one about 1.8.
"""

from dataclasses import dataclass, field, replace
from functools import cache

from sla_planner.planning import DecodePoint, PrefillPoint
from sla_planner.policy import parse_policy
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import Pipeline, Router
from tests.planning.world import PROFILE, World, policy


def slower(times):
    prefill = tuple(PrefillPoint(point.input_tokens, times * point.time_s) for point in PROFILE.prefill)
    decode = tuple(DecodePoint(one.batch, one.context_tokens, times * one.itl_s) for one in PROFILE.decode)
    return Hardware(replace(PROFILE, prefill=prefill, decode=decode))


def mixed_policy(fast=None, slow=None, component=None, **spec):
    """Unless a price is given, the slow variant is much the cheaper for each request."""
    variants = [
        {"name": name, "scaleTargetRef": {"name": name}, "minReplicas": 0, "maxReplicas": 16, "costPerHour": price}
        | (fields or {})
        for name, price, fields in (("fast", 10, fast), ("slow", 2, slow))
    ]
    resource = policy().to_resource()
    components = {"aggregated": {"variants": variants} | (component or {})}
    resource["spec"] = {"objective": {"ttft": "1s", "itl": "70ms"}, "components": components} | spec
    return parse_policy(resource)


FAST, SLOW = mixed_policy().workloads


@dataclass
class Mixed(World):
    policy: object = field(default_factory=mixed_policy)
    ready: dict = field(default_factory=lambda: {FAST: 3, SLOW: 0})
    hardware: dict = field(default_factory=lambda: {SLOW: slower(1.5)})
    router: Router = Router.ROUND_ROBIN
    nodes: dict = field(default_factory=dict)  # the most replicas of a variant that can be scheduled

    def __post_init__(self):
        super().__post_init__()
        self._pipeline, self._asked = Pipeline(self.hardware, self.router), dict(self.ready)

    def snapshot(self, rate):
        for key, asked in self._asked.items():
            super()._scale(key, min(asked, self.nodes.get(key, asked)), ())
        snapshot = super().snapshot(rate)
        workloads = {
            key: replace(one, desired=self._asked[key], unschedulable=self._asked[key] - one.desired)
            for key, one in snapshot.workloads.items()
        }
        return replace(snapshot, workloads=workloads)

    def _scale(self, key, target, stuck_pods):
        self._asked[key] = target
        super()._scale(key, min(target, self.nodes.get(key, target)), stuck_pods)


def settled():
    """After 25 minutes at 8 requests a second, by when the fleet has moved to the slow variant."""
    return _settled().fork()


@cache
def _settled():
    world = Mixed()
    world.run(8, 100)
    return world
