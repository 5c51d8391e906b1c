"""What happens when a variant's pods cannot be had."""

from dataclasses import replace

import numpy as np
import pytest

from sla_planner.planning import Missing, Reason
from tests.planning.variants.mixed import FAST, SLOW, settled
from tests.planning.world import reasons

_STARTUP_AND_A_MINUTE = 8  # cycles


@pytest.mark.parametrize("left", [0, 2, 4])
@pytest.mark.slow
def test_another_variant_takes_over_from_lost_pods_and_gives_way_when_they_return(left):
    world = settled()
    world.nodes[SLOW] = left
    decision = world.run(8, _STARTUP_AND_A_MINUTE)
    assert Reason.SPILL_OVER in reasons(decision, FAST)
    assert sum(part.ready * part.capacity_per_s for part in decision.components.values()) >= 8
    world.run(8, 30)
    assert world.attainment(20) >= 0.95

    world.nodes.clear()
    world.run(8, 50)
    assert world.ready[FAST] == 0
    assert world.attainment(50) >= 0.95
    assert (np.diff(world.targets(FAST, 50)) <= 0).all()


def test_growth_that_cannot_be_scheduled_spills_over():
    world = settled()
    world.nodes[SLOW] = world.ready[SLOW]
    world.run(14, 40)
    assert world.ready[FAST] >= 2
    assert world.attainment(20) >= 0.95


def test_pods_that_have_a_node_but_never_start_are_replaced():
    world = settled()
    world.ready[SLOW], world.startup_s = 0, 1e6

    def usual_startup(snapshot):
        return replace(snapshot, workloads={k: replace(one, startup_s=60.0) for k, one in snapshot.workloads.items()})

    assert world.run(8, 16, usual_startup).targets[FAST] >= 3


def test_capacity_that_comes_and_goes_does_not_remove_the_stand_ins():
    world = settled()
    world.nodes[SLOW] = 0
    world.run(8, 30)
    for nodes in (16, 0) * 4:
        world.nodes[SLOW] = nodes
        world.run(8, 3)
    assert min(world.targets(FAST, 24)) >= 3
    assert world.attainment(24) >= 0.95


def test_a_variant_that_cannot_be_read_lets_the_others_grow_but_not_shrink():
    def unread(snapshot):
        return replace(snapshot, workloads=snapshot.workloads | {FAST: Missing(Reason.TARGET_NOT_FOUND, "fast")})

    world = settled()
    before = world.ready[SLOW]
    assert world.run(2, 20, unread).targets == {SLOW: before}
    assert world.run(14, 10, unread).targets[SLOW] > before
