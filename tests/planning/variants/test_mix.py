"""Which variants serve, when every pod can be had."""

import pytest

from sla_planner.planning import Reason, State, warm_start
from sla_planner.simulation.fleet.requests import Router
from tests.planning.variants.mixed import FAST, SLOW, Mixed, mixed_policy, settled, slower
from tests.planning.world import blind, noted, reasons


def test_each_variant_learns_its_own_speed():
    fast, slow = (settled().decisions[-1].components[key] for key in (FAST, SLOW))
    assert 1.5 < fast.capacity_per_s / slow.capacity_per_s < 2.2
    assert (fast.load_share, slow.load_share) == (0, 1)


def test_an_unknown_variant_is_tried_with_one_replica_and_takes_over_if_it_is_cheaper():
    world = settled()
    trial = [one.targets[SLOW] for one in world.decisions if Reason.TRYING_VARIANT in reasons(one, SLOW)]
    assert set(trial) == {1}
    assert set(world.targets(FAST, 50)) == {0}
    assert set(world.targets(SLOW, 50)) <= {5, 6}
    assert world.attainment(100) >= 0.95


def test_the_old_replicas_stay_until_the_new_ones_are_ready():
    parts = [one.components for one in settled().decisions]
    shrinking = [part[SLOW] for part in parts if part[FAST].target < part[FAST].current]
    assert shrinking
    assert all(slow.ready == slow.target >= 5 for slow in shrinking)


def test_a_new_price_moves_the_fleet():
    world = settled()
    world.policy = mixed_policy(slow={"costPerHour": 9})
    assert world.run(8, 40).targets in ({FAST: 3, SLOW: 0}, {FAST: 4, SLOW: 0})  # 3 suffice without a surge
    assert world.attainment(30) >= 0.95


@pytest.mark.parametrize("router", Router)
def test_the_routers_shares_are_learned(router):
    pinned = {"minReplicas": 2, "maxReplicas": 2}
    world = Mixed(mixed_policy(pinned, pinned), {FAST: 2, SLOW: 2}, hardware={SLOW: slower(2)}, router=router)
    decision = world.run(4, 40)
    served = [sum(period.variants[key][0] for period in world.periods) for key in (FAST, SLOW)]
    assert decision.components[FAST].load_share == pytest.approx(served[0] / sum(served), abs=0.02)
    assert (Reason.ROUTING_WASTES_MIX in noted(decision)) == (router is Router.ROUND_ROBIN)


def test_under_round_robin_the_slowest_variant_limits_all():
    world = Mixed(mixed_policy(slow={"minReplicas": 4, "maxReplicas": 4}), {FAST: 4, SLOW: 4})
    decision = world.run(14, 50)
    fast, slow = decision.components[FAST], decision.components[SLOW]
    assert (fast.target - 1) * fast.capacity_per_s + 4 * slow.capacity_per_s > 14  # if only capacities added up
    assert world.attainment(30) >= 0.93


def test_a_variant_that_is_too_slow_is_named_and_left_at_its_minimum():
    world = Mixed(ready={FAST: 2, SLOW: 0}, hardware={SLOW: slower(4)})
    decision = world.run(3, 80)
    assert [note.detail.split(":")[0] for note in decision.notes if note.reason is Reason.VARIANT_TOO_SLOW] == [SLOW]
    assert Reason.OBJECTIVE_UNREACHABLE not in noted(decision)
    assert set(world.targets(SLOW, 30)) == {0}
    assert world.attainment(30) >= 0.95


def test_no_trial_begins_while_the_gpu_budget_is_full():
    world = Mixed(mixed_policy(gpuBudget={"max": 3}))
    world.run(8, 20)
    assert set(world.targets(SLOW, 20)) == {0}


def test_no_trial_begins_while_the_error_budget_is_spent():
    world = Mixed(ready={FAST: 2, SLOW: 0})
    world.run(8, 10, act=False)
    assert world.run(6, 25).error_budget_left < 0
    assert set(world.targets(SLOW, 20)) == {0}


def test_a_gpu_budget_goes_to_the_variant_that_serves_most_with_it():
    world = settled()
    world.policy = mixed_policy(gpuBudget={"max": 6})
    world.run(14, 60)
    assert all(sum(one.targets.values()) <= 6 for one in world.decisions[-60:])
    assert world.ready[FAST] >= 5
    assert world.attainment(15) >= 0.9


def test_without_traffic_the_components_minimum_falls_on_the_cheaper_variant():
    world = settled()
    world.policy = mixed_policy(component={"minReplicas": 2})
    assert world.run(0, 40).targets == {FAST: 0, SLOW: 2}


def test_without_data_the_mix_is_held():
    world = settled()
    before = dict(world.ready)
    assert world.run(2, 15, blind).targets == before


def test_a_restarted_planner_knows_each_variant_and_tries_none_again():
    world = settled()
    before = world.decisions[-1].components
    world.state = warm_start(world.policy, world.snapshots, State())
    first = world.run(8)
    assert first.fallback is None
    for key in (FAST, SLOW):
        assert first.components[key].capacity_per_s == pytest.approx(before[key].capacity_per_s, rel=0.15)
    world.run(8, 10)
    assert set(world.targets(FAST, 11)) == {0}
