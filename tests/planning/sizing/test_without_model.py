"""Counts that come from queues, slack, idleness or the policy."""

import itertools

from sla_planner.planning import Reason
from tests.planning.world import (
    A,
    D,
    P,
    World,
    aggregated,
    blind,
    policy,
    reasons,
    with_engine,
    with_traffic,
    with_workload,
)


def test_idle_is_not_fallback_and_goes_to_the_minimum_after_the_delay():
    world = World()
    decision = world.run(0, 10)
    assert (decision.fallback, decision.targets) == (None, {P: 4, D: 4})
    assert reasons(decision, P) == [Reason.IDLE, Reason.SCALE_DOWN_STABILIZED]
    decision = world.run(0, 15)
    assert (decision.fallback, decision.targets, reasons(decision, P)) == (None, {P: 1, D: 1}, [Reason.IDLE])


def test_a_long_outage_rises_to_the_fallback_replicas_and_never_falls_to_them():
    world = World(policy=policy(fallback={"replicas": {"prefill": 20, "decode": 2}, "after": "2m"}))
    assert world.run(20, 8, blind).targets == {P: 4, D: 4}
    decision = world.run(20, 1, blind)
    assert (decision.targets, reasons(decision, P)) == ({P: 20, D: 4}, [Reason.FALLBACK_REPLICAS])


def test_the_queue_of_the_one_ready_pod_counts():
    def half_ready(snapshot):
        return with_engine(with_workload(snapshot, P, ready=1), P, waiting=40.0)

    world = World(ready={P: 2, D: 4}, seed=None)
    decision = world.run(20, 1, lambda snapshot: with_traffic(half_ready(snapshot), completions_per_s=10.0))
    assert (decision.targets[P], reasons(decision, P)) == (3, [Reason.UNDER_PRESSURE])


def test_without_a_model_ample_slack_removes_one_replica_at_a_time():
    world = World(ready={P: 6, D: 6}, output_tokens=20)
    templates = map(str, itertools.count())  # each one is learned afresh
    world.run(2, 45, lambda snapshot: with_workload(snapshot, P, template=next(templates)))
    assert world.decisions[-1].fallback.reason is Reason.LEARNING
    assert sorted(set(world.targets(P, 45))) == [4, 5, 6]
    assert [reasons(decision, P)[0] for decision in world.decisions].count(Reason.AMPLE_SLACK) == 2


def test_a_restart_beside_busy_pods_does_not_shrink_on_seconds_of_history():
    world = World(ready={P: 10, D: 10}, cycle_s=1)
    world.run(20, 30)
    assert min(world.targets(P, 30) + world.targets(D, 30)) == 10


def test_arrivals_are_sized_for_and_not_completions():
    world = World(ready={P: 2, D: 8}, input_tokens=7200, policy=policy(objective={"ttft": "2s", "itl": "50ms"}))
    decision = world.run(20)
    assert world.snapshots[-1].readings.traffic.completions_per_s <= 6
    assert decision.targets[P] >= 7
    assert reasons(decision, P) == [Reason.UNDER_PRESSURE]


def test_starting_replicas_are_capacity_on_its_way():
    world = World(ready={P: 2, D: 8}, startup_s=900, seed=None)
    world.run(25, 30)
    assert set(world.targets(P, 30)) <= {3, 4}


def test_refused_requests_grow_an_aggregated_fleet():
    def refusing(snapshot):
        traffic = snapshot.readings.traffic
        return with_traffic(snapshot, arrivals_per_s=2 * traffic.arrivals_per_s, refused_per_s=traffic.arrivals_per_s)

    decision = aggregated(4, seed=None).run(10, 3, refusing, act=False)
    assert (reasons(decision, A), decision.fallback.reason) == ([Reason.UNDER_PRESSURE], Reason.LEARNING)
    assert 7 <= decision.targets[A] <= 10
