"""Growth stops only once more replicas were tried and did not help, and it is tried again."""

from dataclasses import replace

import pytest

from sla_planner.planning import NO_REQUESTS, DecodePoint, Histogram, Reason, describe
from sla_planner.simulation.fleet.interface import Hardware
from tests.planning.world import (
    PROFILE,
    A,
    D,
    P,
    World,
    aggregated,
    noted,
    policy,
    reasons,
    trained,
    with_engine,
    with_traffic,
    with_workload,
)


def objective(itl):
    return policy(roles=(A,), objective={"ttft": "1s", "itl": itl})


def not_by_pod(snapshot):
    for key in snapshot.workloads:
        snapshot = with_engine(snapshot, key, replicas=())
    return snapshot


def ever_unreachable(world):
    return any(Reason.OBJECTIVE_UNREACHABLE in noted(decision) for decision in world.decisions)


def ever_held(world):
    return any(Reason.REPLICAS_UNUSED in reasons(one, key) for one in world.decisions for key in one.components)


@pytest.mark.parametrize("calm_cycles", [0, 2])
def test_pods_that_fail_their_probes_under_a_first_burst_do_not_stop_growth(calm_cycles):
    def unready(snapshot):
        return with_workload(with_workload(snapshot, P, ready=0), D, ready=0)

    world = World(ready={P: 2, D: 2}, startup_s=600)
    for _ in range(calm_cycles):
        world.run(2)
    decision = world.run(40, 10, unready)
    assert (decision.fallback.reason, reasons(decision, P)[0]) == (Reason.NO_READY_WORKERS, Reason.UNDER_PRESSURE)
    assert 4 <= decision.targets[P] <= 8


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.slow
def test_a_fall_in_the_cached_share_is_neither_chased_nor_called_unreachable(seed):
    def with_overhead(snapshot):
        ttft = snapshot.readings.traffic.ttft_s
        later = Histogram(tuple(edge + 0.15 for edge in ttft.edges), ttft.rates, ttft.mean + 0.15)
        return with_traffic(snapshot, ttft_s=later)

    world = World(policy(component={"maxReplicas": 64}), {P: 2, D: 6}, input_tokens=4000, cached_share=0.9, seed=seed)
    world.after_a_day(20).run(20, 40, with_overhead)
    world.cached_share = 0.2
    decision = world.run(20, 80, with_overhead)
    assert max(world.targets(P, 80)) < 4 * decision.targets[P] <= 32
    assert (decision.fallback, ever_unreachable(world)) == (None, False)


def test_a_tightened_limit_is_grown_for_and_not_called_unreachable():
    hardware = Hardware(replace(PROFILE, decode=(DecodePoint(1, 2000, 0.015), DecodePoint(100, 2000, 0.064))))
    world = aggregated(3, objective("50ms"), hardware={A: hardware}, input_tokens=1500, seed=None)
    world.after_a_day(11).run(11, 40, act=False)
    world.policy = objective("25ms")
    assert 5 <= world.run(11, 60).targets[A] <= 8
    assert min(world.targets(A, 58)) >= 5
    assert not ever_unreachable(world)
    assert world.attainment(20) >= 0.95


def test_unreachable_is_said_after_more_replicas_were_tried_and_is_withdrawn_when_the_limit_is_met():
    world = aggregated(2, objective("15ms"))  # an idle replica takes 20 ms
    world.run(5, 60)
    first = next(one for one in world.decisions if Reason.OBJECTIVE_UNREACHABLE in noted(one))
    assert first.components[A].ready >= 3
    world.slowdown = 0.4
    assert Reason.OBJECTIVE_UNREACHABLE not in noted(world.run(5, 20))


def test_unreachable_expires():
    world = aggregated(2, objective("15ms"))
    assert Reason.OBJECTIVE_UNREACHABLE in noted(world.run(5, 60))
    world.time_s += 86_400
    world.run(5, 7)
    assert any(Reason.OBJECTIVE_UNREACHABLE not in noted(one) for one in world.decisions[-7:])


@pytest.mark.parametrize("distort", [not_by_pod, lambda snapshot: snapshot], ids=["totals", "by pod"])
@pytest.mark.slow
def test_growth_that_the_router_ignores_stops_and_is_tried_again(distort):
    world = World(ready={P: 3, D: 4}).after_a_day(20)
    world.run(20, 10, act=False)
    world.routed = dict(world.ready)
    held = world.run(40, 40, distort)
    assert (held.targets[P] <= 16, reasons(held, P)[-1]) == (True, Reason.REPLICAS_UNUSED)
    assert "router" in describe(world.policy, held)
    world.time_s += 1000
    assert world.run(40, 10, distort).targets[P] == held.targets[P] + 1
    assert not ever_unreachable(world)
    world.routed = {}
    assert Reason.REPLICAS_UNUSED not in reasons(world.run(40, 10, distort), P)


def test_growth_that_the_router_ignores_stops_where_nothing_queues():
    world = aggregated(2, objective("50ms")).after_a_day(5)
    world.run(5, 60, not_by_pod)
    world.routed = dict(world.ready)
    world.run(10, 80, not_by_pod)
    assert max(world.targets(A, 80)) <= 12
    assert (ever_held(world), ever_unreachable(world)) == (True, False)


@pytest.mark.parametrize("startup_s", [30, 300])
def test_growth_that_helps_is_never_held(startup_s):
    world = trained()
    world.startup_s = startup_s
    for rate in (30, 45, 70):
        world.run(rate, 15, not_by_pod)
    assert not ever_held(world)


def test_one_old_pod_that_the_router_ignores_does_not_stop_growth():
    def first_ignored(snapshot):
        first, *others = snapshot.readings.engines[D].replicas
        idle = replace(first, pod="ignored", running=0.0, waiting=0.0, tokens_per_s=0.0)
        return with_engine(snapshot, D, replicas=(idle, *others))

    world = trained()
    world.state = replace(world.state, evidence=type(world.state.evidence)())
    world.run(20, 8, first_ignored)
    before = world.desired(D)
    assert world.run(45, 4, first_ignored).targets[D] > before
    assert not ever_held(world)


def test_a_stuck_fleet_tries_a_new_replica_at_once_and_another_later():
    def stuck(snapshot):
        silent = dict.fromkeys(("ttft_s", "itl_s", "input_tokens", "output_tokens"), NO_REQUESTS)
        snapshot = with_traffic(snapshot, completions_per_s=0.0, **silent)
        return with_engine(snapshot, A, running=106.0, tokens_per_s=0.0, replicas=())

    world = aggregated(4)
    decision = world.run(1, 20, stuck)
    assert (decision.targets[A], decision.fallback.reason) == (5, Reason.ENGINE_STUCK)
    world.time_s += 1200
    assert world.run(1, 10, stuck).targets[A] == 6
