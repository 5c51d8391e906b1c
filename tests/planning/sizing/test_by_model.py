"""Sizing by the model: what follows load, and what must not."""

import math

import numpy as np
import pytest

from sla_planner.planning import Histogram, Reason, describe
from tests.planning.world import (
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


@pytest.mark.parametrize(("cycle_s", "cycles"), [(5, 300), (15, 100), (60, 30)])
@pytest.mark.parametrize(("before", "after", "fewest", "most"), [(10, 35, 5, 14), (30, 10, 2, 4)], ids=["up", "down"])
@pytest.mark.slow
def test_replicas_follow_load_at_any_interval(cycle_s, cycles, before, after, fewest, most):
    world = World(ready=dict.fromkeys((P, D), before // 5), cycle_s=cycle_s, startup_s=min(3 * cycle_s, 60))
    world.after_a_day(before).run(before, 30)
    assert all(fewest <= target <= most for target in world.run(after, cycles).targets.values())
    assert world.attainment(cycles // 3) >= 0.95


@pytest.mark.slow
def test_an_oversized_fleet_shrinks_and_still_meets_the_objective():
    world = World(ready={P: 20, D: 20}).after_a_day(30)
    decision = world.run(30, 240)
    assert decision.targets[P] <= 6
    assert decision.targets[D] <= 7
    assert world.attainment(240) >= 0.95


@pytest.mark.slow
def test_a_stricter_objective_buys_more_replicas():
    def replica_cycles(attainment):
        world = trained(
            40, ready={P: 8, D: 8}, policy=policy(objective={"ttft": "500ms", "itl": "50ms", "attainment": attainment})
        )
        world.run(40, 60)
        return sum(world.targets(P, 60) + world.targets(D, 60))

    assert replica_cycles("99.5%") > replica_cycles("90%")


def test_long_prompts_grow_prefill_and_not_decode():
    world = trained(10, output_tokens=20, ready={P: 2, D: 1})
    world.input_tokens = 6000
    decision = world.run(10, 40)
    assert decision.targets[P] >= 4
    assert decision.targets[D] == 1
    assert reasons(decision, P)[0] is Reason.SIZED


@pytest.mark.slow
def test_cached_prompt_tokens_cost_no_prefill():
    world = trained(40, ready={P: 6, D: 8})
    before = world.decisions[-1]
    world.cached_share = 0.8
    after = world.run(40, 120)
    assert after.targets[P] <= before.targets[P] / 2
    assert after.components[P].demand_tokens_per_s < 0.3 * before.components[P].demand_tokens_per_s
    assert abs(after.targets[D] - before.targets[D]) <= 1


@pytest.mark.parametrize(("limit", "fewest"), [({"batch_limit": 10}, 10), ({"kv_capacity_tokens": 21_000}, 10)])
def test_the_batch_limit_and_the_kv_cache_cap_what_a_replica_takes(limit, fewest):
    world = World(ready={P: 4, D: 14})
    decision = world.run(20, 80, lambda snapshot: with_engine(snapshot, D, **limit))
    assert decision.targets[D] >= fewest  # about 105 requests of 2100 tokens are in flight; latency alone wants 4


def test_a_rollout_surge_leaves_the_target_alone():
    world = trained(20, seed=None)
    before = world.run(20, 20).targets
    world.run(20, 10, lambda snapshot: with_workload(snapshot, P, ready=before[P] + 1, draining=1))
    assert set(world.targets(P, 10)) == {before[P]}


def test_a_queue_at_the_gateway_counts():
    world = trained(20, seed=None)
    before = world.decisions[-1].targets[P]
    assert world.run(20, 4, lambda snapshot: with_traffic(snapshot, gateway_queue=2000.0)).targets[P] > before


def test_a_queue_forbids_a_shrink_however_empty_the_cache():
    world = World(ready={P: 4, D: 12}, seed=None)
    world.run(20, 60, act=False)
    assert world.decisions[-1].targets[D] < 12
    decision = world.run(20, 1, lambda snapshot: with_engine(snapshot, D, waiting=15.0, kv_usage=0.16))
    assert decision.targets[D] == 12
    assert reasons(decision, D)[-1] is Reason.UNDER_PRESSURE


def test_an_unreachable_objective_is_reported_and_not_chased():
    world = World(input_tokens=12_000, ready={P: 6, D: 2})  # a prompt alone takes 550 ms
    decision = world.run(5, 240)
    assert Reason.OBJECTIVE_UNREACHABLE in noted(decision)
    assert 3 <= decision.targets[P] <= 9
    assert "ObjectiveUnreachable" in describe(world.policy, decision)


def test_an_itl_missed_only_through_load_is_not_called_unreachable():
    world = World(ready={P: 8, D: 2}, seed=None)
    decision = world.run(30, 120)
    assert Reason.OBJECTIVE_UNREACHABLE not in noted(decision)
    assert decision.components[D].latencies["itl"].observed_s < 0.05


@pytest.mark.slow
def test_a_learned_wave_is_met_ahead_of_time():
    def wave(time_s):
        return 35 - 25 * math.cos(2 * math.pi * time_s / 1800)

    world = World(ready={P: 8, D: 10}, startup_s=120).after_a_day(wave)
    for _ in range(360):
        world.run(wave(world.time_s))
    last = world.decisions[-120:]
    assert sum(d.miss_share * d.arrivals_per_s for d in last) / sum(d.arrivals_per_s for d in last) < 0.08
    assert min(world.targets(D, 120)) <= max(world.targets(D, 120)) / 2


def test_the_sentence_gives_the_change_and_its_ground():
    world = trained(20, seed=None)
    decision = world.run(45, 2, act=False)
    sentence = describe(world.policy, decision)
    part = decision.components[P]
    assert sentence.split(" | ")[1].startswith(f"prefill {part.current} -> {part.target}: ")
    assert "after the 60 s start-up" in sentence
    assert part.expected_misses[part.current] > part.expected_misses[part.target]


@pytest.mark.slow
def test_misses_that_no_tail_explains_and_that_fall_slowly_with_the_fleet_are_still_brought_within_the_budget():
    def stalled(snapshot):
        """A share of streams in proportion to a replica's load is far too slow, and the mean hardly shows it."""
        itl = snapshot.readings.traffic.itl_s
        rate = sum(itl.rates)
        late = min(0.025 * rate / snapshot.workloads[D].ready, 1)
        return with_traffic(snapshot, itl_s=Histogram((0.08,), (rate * (1 - late), rate * late), itl.mean))

    world = World(policy(objective={"ttft": "500ms", "itl": "80ms"}), ready={P: 4, D: 6})
    world.run(20, 400, stalled)
    assert np.mean([decision.miss_share for decision in world.decisions[-100:]]) < 0.05


def test_an_aggregated_fleet_follows_load_and_meets_both_limits():
    world = aggregated(12)
    low = world.run(5, 80).targets[A]
    high = world.run(15, 80).targets[A]
    assert 2 <= low <= 4
    assert 5 <= high <= 10
    assert world.attainment(60) >= 0.95
    assert set(world.decisions[-1].components[A].latencies) == {"ttft", "itl"}


def test_longer_prompts_grow_an_aggregated_fleet_at_the_same_rate():
    world = aggregated(4, policy(roles=(A,), objective={"ttft": "2s", "itl": "50ms"}))
    before = world.run(6, 60).targets[A]
    world.input_tokens = 6000
    assert world.run(6, 60).targets[A] >= 1.5 * before
    assert world.attainment(30) >= 0.95


@pytest.mark.parametrize("left", [0, 0.02])
def test_when_traffic_ends_the_fleet_only_shrinks(left):
    world = trained()
    before = world.decisions[-1].targets
    assert world.run(left, 80).targets == {P: 1, D: 1}
    assert all(max(world.targets(role, 80)) <= before[role] for role in (P, D))


def test_a_load_beyond_any_seen_is_noted():
    world = World(ready={P: 16, D: 16})
    world.run(10, 30)
    assert any(Reason.EXTRAPOLATING in noted(decision) for decision in world.decisions)


def test_a_limit_that_nothing_could_exceed_sizes_for_throughput():
    world = World(policy(objective={"ttft": "30000000s", "itl": "30000000s"}), {P: 8, D: 8}).after_a_day(15)
    decision = world.run(15, 60)
    assert (decision.fallback, decision.attainment) == (None, pytest.approx(1, abs=0.01))
    assert all(2 <= target <= 4 for target in decision.targets.values())
