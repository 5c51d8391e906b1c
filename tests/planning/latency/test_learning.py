"""What the model learns from, and when it is trusted."""

import itertools
import math

import numpy as np
import pytest

from sla_planner.planning import DecodePoint, Histogram, PrefillPoint, Profile, Reason, State, model_of
from tests.planning.world import (
    A,
    D,
    P,
    World,
    noted,
    policy,
    reasons,
    trained,
    with_traffic,
)


def test_the_flag_is_on_while_learning_and_then_clears():
    world = World()
    assert world.run(20).fallback.reason is Reason.LEARNING
    decision = world.run(20, 10)
    assert decision.fallback is None
    assert decision.model_trusted


def test_a_profile_of_zeros_is_no_prior():
    zeros = Profile((PrefillPoint(100, 0), PrefillPoint(1000, 0)), (DecodePoint(1, 100, 0),), 0)
    world = World(state=State.seeded(zeros))
    decision = world.run(20)
    assert decision.fallback
    assert decision.components[D].latencies["itl"].correction == pytest.approx(1, abs=0.01)
    assert world.run(20, 20).fallback is None


def test_latency_that_does_not_follow_load_is_not_trusted():
    world = World()
    factors = itertools.cycle([0.1, 1.0, 8.0, 0.3, 3.0])

    def erratic(snapshot):
        return with_traffic(snapshot, ttft_s=Histogram((), (20.0,), 0.03 * next(factors)))

    assert world.run(20, 60, erratic).fallback.reason is Reason.MODEL_INACCURATE


def test_a_slower_fleet_raises_the_correction_and_the_count_until_a_refit_absorbs_it():
    world = trained()
    before = world.decisions[-1]
    world.slowdown = 1.3
    early = world.run(20, 12)
    assert early.components[D].latencies["itl"].correction > 1.15
    assert early.targets[D] > before.targets[D]
    late = world.run(20, 100)
    assert late.components[D].latencies["itl"].correction == pytest.approx(1, abs=0.05)
    assert late.components[D].latencies["itl"].observed_s < 0.05


def test_a_faster_fleet_lowers_the_correction():
    world = trained()
    world.slowdown = 0.7
    assert world.run(20, 8).components[D].latencies["itl"].correction < 0.85


def test_a_warming_pod_is_not_learned_from():
    world = trained(20, seed=None)
    before = model_of(world.state).step_time_s(20, 2100)
    world.ready[D] += 1
    world.slowdown = 8
    decision = world.run(2, 4, act=False)
    assert decision.components[D].latencies["itl"].correction == pytest.approx(1, abs=0.03)
    assert model_of(world.state).step_time_s(20, 2100) == pytest.approx(before, rel=0.03)


def test_a_new_pod_template_is_learned_afresh():
    world = trained(20)
    world.template, world.slowdown = "b", 0.5
    assert world.run(20).fallback.reason is Reason.LEARNING
    decision = world.run(20, 30)
    assert decision.fallback is None
    itl = decision.components[D].latencies["itl"]
    assert itl.predicted_s == pytest.approx(itl.observed_s, rel=0.15)


def test_the_model_follows_gpus_that_turn_erratically_slower_within_three_minutes():
    """The GPUs turn 30 to 90% slower, which also overloads prefill."""
    world, slowdowns = trained(), itertools.cycle([1.3, 1.9, 1.5, 1.8, 1.4, 1.7])
    for _ in range(30):
        world.slowdown = next(slowdowns)
        world.run(20)
    itls = [decision.components[D].latencies["itl"] for decision in world.decisions[-18:]]
    errors = [math.log(itl.predicted_s * itl.correction / itl.observed_s) for itl in itls]
    assert abs(np.mean(errors)) < 0.15  # uncorrected, it would be about 0.7
    assert max(map(abs, errors)) < 0.5
    assert world.decisions[-18].targets[D] >= 7


@pytest.mark.parametrize("roles", [(A,), (P, D)])
def test_a_model_that_answers_with_one_token_is_learned_and_sized(roles):
    world = World(policy(roles=roles), dict.fromkeys(roles, 12), output_tokens=1)
    decision = world.run(15, 80)
    assert (decision.fallback, reasons(decision, roles[0])[0]) == (None, Reason.SIZED)
    assert 2 <= decision.targets[roles[0]] <= 5
    assert decision.attainment_coverage > 0.95
    assert world.attainment(80) >= 0.95


@pytest.mark.parametrize("roles", [(A,), (P, D)])
def test_a_trickle_teaches_the_model_and_shrinks_the_fleet(roles):
    world = World(policy(roles=roles), dict.fromkeys(roles, 8))
    decision = world.run(0.03, 160)
    assert (decision.model_trusted, decision.targets) == (True, dict.fromkeys(roles, 1))


def test_relaxing_the_objective_keeps_the_model_and_never_grows_the_fleet():
    world = trained(policy=policy(objective={"ttft": "300ms", "itl": "30ms"}), ready={P: 6, D: 8})
    before = world.decisions[-1].targets
    world.policy = policy(objective={"ttft": "5s", "itl": "150ms"})
    decision = world.run(20, 40)
    assert all(earlier.model_trusted for earlier in world.decisions[-40:])
    assert all(max(world.targets(role, 40)) <= before[role] for role in (P, D))
    assert sum(decision.targets.values()) < sum(before.values())
    assert world.attainment(40) >= 0.95


def test_tightening_the_objective_is_met_from_the_model_that_was_learned():
    world = trained()
    before = world.decisions[-1].targets[D]
    world.policy = policy(objective={"ttft": "500ms", "itl": "30ms"})
    decision = world.run(22)  # nothing is added in a cycle in which the load falls and no request misses
    assert decision.model_trusted
    assert before < decision.targets[D] <= 3 * before
    world.run(20, 30)
    assert world.attainment(20) >= 0.95


@pytest.mark.slow
def test_one_operating_point_cannot_show_that_an_objective_is_unreachable():
    """One replica holds a full batch at an ITL of 70 ms with no queue. Two would give about 30."""
    world = World(policy(mode="DryRun"), {P: 4, D: 1}, seed=None, cycle_s=300)
    world.run(8, 40, act=False)
    assert world.snapshots[-1].readings.traffic.itl_s.mean == pytest.approx(0.07, rel=0.1)
    assert world.decisions[-1].targets[D] >= 2
    world.policy = policy()
    decision = world.run(8, 288)
    assert (decision.targets[D], reasons(decision, D)[0]) == (2, Reason.SIZED)
    assert not any(Reason.OBJECTIVE_UNREACHABLE in noted(earlier) for earlier in world.decisions)
