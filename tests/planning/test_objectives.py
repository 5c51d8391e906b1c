"""Objectives that give only some limits, and requests that are not served."""

import pytest
from pydantic import TypeAdapter

from sla_planner.planning import Missing, Reason, State, step
from sla_planner.records.files import load_checkpoint
from tests.planning.world import A, D, P, World, aggregated, policy, with_traffic


def served(objective, ready, rate=20):
    world = World(policy(objective=objective, roles=tuple(ready)), dict(ready))
    world.run(rate, 70)
    return world


@pytest.mark.parametrize(
    ("tight", "loose", "ready"),
    [
        ({"ttft": "200ms"}, {"ttft": "3s"}, {P: 5, D: 4}),
        ({"itl": "30ms"}, {"itl": "60ms"}, {P: 4, D: 8}),
        ({"e2e": "11s"}, {"e2e": "25s"}, {P: 4, D: 6}),
        ({"e2e": "13s"}, {"e2e": "40s"}, {A: 9}),
    ],
    ids=["ttft", "itl", "e2e", "e2e-aggregated"],
)
@pytest.mark.slow
def test_one_limit_alone_is_met_and_a_looser_one_costs_less(tight, loose, ready):
    worlds = served(tight, ready), served(loose, ready)
    for world in worlds:
        assert world.decisions[-1].fallback is None
        assert world.attainment(40) >= 0.93
        assert world.decisions[-1].attainment == pytest.approx(world.attainment(70), abs=0.04)
    assert sum(worlds[0].ready.values()) > sum(worlds[1].ready.values())


def test_e2e_that_is_not_measured_gives_no_attainment_and_forbids_a_shrink():
    world = aggregated(8, policy(roles=(A,), objective={"e2e": "20s"}))
    decision = world.run(4, 30, lambda snapshot: with_traffic(snapshot, e2e_s=Missing(Reason.SIGNAL_MISSING, "e2e")))
    assert (decision.attainment, decision.targets[A]) == (None, 8)


def unserved(field, share):
    """This share of all arrivals is not served, on top of those that the world serves."""

    def distort(snapshot):
        total = snapshot.readings.traffic.arrivals_per_s / (1 - share)
        return with_traffic(snapshot, arrivals_per_s=total, **{field: total * share})

    return distort


@pytest.mark.parametrize("field", ["failed_per_s", "refused_per_s"])
def test_failures_and_refusals_are_misses(field):
    decision = aggregated(6).run(6, 30, unserved(field, 0.2), act=False)
    assert decision.attainment == pytest.approx(0.8, abs=0.03)
    assert decision.miss_share == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("healthy_cycles", [0, 40])
@pytest.mark.parametrize("share", [0.3, 0.9])
@pytest.mark.slow
def test_failures_do_not_grow_the_fleet(share, healthy_cycles):
    world = aggregated(5)
    if healthy_cycles:
        world.run(8, healthy_cycles)
    before = max([world.desired(A), *world.targets(A, 40)])
    decision = world.run(8 * (1 - share), 60, unserved("failed_per_s", share))
    assert decision.error_budget_left < 0
    assert max(world.targets(A, 60)) <= before


@pytest.mark.parametrize("objective", [{"ttft": "1s"}, {"itl": "50ms", "attainment": "99.9%"}, {"e2e": "20s"}])
def test_a_checkpoint_under_any_objective_gives_the_same_decision(objective):
    world = World(policy(objective=objective))
    world.run(10, 20)
    snapshot, adapter = world.snapshot(10), TypeAdapter(State)
    loaded = load_checkpoint(adapter.dump_json(world.state).decode())
    assert loaded.tuning.objective == world.policy.spec.objective
    assert step(world.policy, snapshot, loaded)[0] == step(world.policy, snapshot, world.state)[0]
