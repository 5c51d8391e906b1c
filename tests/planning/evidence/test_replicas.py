"""Pods are not all alike, and a gauge may be false."""

import itertools

import pytest

from sla_planner.planning import Reason, describe
from sla_planner.simulation.fleet.requests import Pool
from tests.planning.world import A, D, P, World, aggregated, noted, reasons, trained, with_engine, with_traffic


def test_a_hung_pod_is_no_capacity_is_named_and_goes_first():
    world = aggregated(4)
    world.run(1, 30, act=False)
    world.hung[A] = 1
    first = world.run(1)
    assert (first.targets[A], reasons(first, A)[-1]) == (4, Reason.POD_STUCK)
    world.run(1, 20)
    named = next(decision for decision in world.decisions if Reason.POD_STUCK in noted(decision))
    assert named.components[A].stuck_pods == ("aggregated-0",)
    assert "aggregated-0" in describe(world.policy, named)
    assert (world.hung[A], world.ready[A]) == (0, 1)
    assert world.attainment(20) >= 0.95


def test_a_hung_pod_is_made_up_for_where_the_rest_do_not_suffice():
    world = trained()
    healthy = world.ready[D]
    world.hung[D] = 2
    decision = world.run(20, 8)
    assert Reason.POD_STUCK in noted(decision)
    assert decision.targets[D] >= healthy + 2


@pytest.mark.parametrize("gauge", ["gateway", "engine"])
def test_a_queue_that_the_waits_do_not_bear_out_is_named_and_is_not_demand(gauge):
    def leaking(snapshot):
        if gauge == "gateway":
            return with_traffic(snapshot, gateway_queue=300.0)
        return with_engine(snapshot, P, waiting=300.0)

    world = trained()
    before = world.desired(P)
    decision = world.run(20, 40, leaking)
    assert Reason.PHANTOM_QUEUE in noted(decision)
    assert max(world.targets(P, 40)) <= 2 * before
    assert decision.targets[P] <= before + 1


def test_a_gateway_queue_that_outlasts_the_traffic_keeps_no_replica():
    decision = trained().run(0, 40, lambda snapshot: with_traffic(snapshot, gateway_queue=300.0))
    assert (decision.targets, Reason.PHANTOM_QUEUE in noted(decision)) == ({P: 1, D: 1}, True)


def test_a_real_queue_is_never_called_a_phantom():
    world = trained()
    world.run(13 * world.ready[P], 20, act=False)
    world.run(5, 20, act=False)
    assert max(snapshot.readings.engines[P].waiting for snapshot in world.snapshots) > 300
    assert not any(Reason.PHANTOM_QUEUE in noted(decision) for decision in world.decisions)


def test_no_more_replicas_are_added_while_the_router_ignores_the_new_ones():
    world = trained()
    world.routed = {P: 3, D: 4}
    decision = world.run(40, 40)
    assert Reason.REPLICAS_UNUSED in reasons(decision, P)
    assert 'the router sends nothing to "prefill-' in describe(world.policy, decision)
    assert max(world.targets(P, 40) + world.targets(D, 40)) <= 14  # 5 and 7 would do, and more to work off the queue


def test_a_router_that_is_only_uneven_is_sized_for(monkeypatch):
    def twice_as_much_to_the_first(pool):
        turns = itertools.cycle([pool.ready[0], *pool.ready])
        for request, replica in zip(pool.unrouted, turns, strict=False):
            replica.waiting.append(request)

    even = trained()
    monkeypatch.setattr(Pool, "_route_in_turn", twice_as_much_to_the_first)
    uneven = World(ready=dict(even.ready))
    decision = uneven.run(20, 100)
    assert Reason.REPLICAS_UNUSED not in reasons(decision, D)
    assert even.desired(D) < decision.targets[D] <= 4 * even.desired(D)  # twice as many would do
    assert uneven.attainment(40) >= 0.95
