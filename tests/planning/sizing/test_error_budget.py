"""The attainment over the objective's window, and what a debt may buy."""

import re
from dataclasses import replace

import pytest

from sla_planner.planning import Reason, describe
from tests.planning.world import A, D, P, World, aggregated, policy, with_traffic


def test_the_bounds_hold_the_true_attainment_and_the_estimate_is_near_it():
    world = World(ready={P: 3, D: 3})
    decision = world.run(20, 80, act=False)
    truth, (low, high) = world.attainment(80), decision.attainment_bounds
    assert 0.3 < truth < 0.95
    assert low <= truth <= high
    assert low <= decision.attainment <= high
    assert decision.attainment == pytest.approx(truth, abs=0.1)
    assert decision.attainment_coverage > 0.97


def test_latency_that_is_seen_on_few_requests_widens_the_bounds_and_forbids_a_shrink():
    def a_third_seen(snapshot):
        seen = snapshot.readings.traffic.ttft_s
        return with_traffic(snapshot, ttft_s=replace(seen, rates=tuple(rate / 3 for rate in seen.rates)))

    world = World(ready={P: 8, D: 8})
    decision = world.run(10, 40, a_third_seen)
    assert decision.attainment_coverage == pytest.approx(1 / 3, abs=0.02)
    assert decision.attainment_bounds[0] <= 1 / 3 < 0.95 < decision.attainment_bounds[1]
    assert decision.fallback.reason is Reason.LOW_COVERAGE
    assert len(set(world.targets(D, 30))) == 1


def test_no_request_means_no_attainment_rather_than_a_perfect_one():
    decision = World().run(0, 5)
    assert (decision.attainment, decision.attainment_bounds, decision.error_budget_left) == (None, None, None)


def test_misses_leave_the_attainment_with_the_window():
    def after_a_bad_start(window):
        world = World(policy(objective={"ttft": "500ms", "itl": "50ms", "window": window}), {P: 2, D: 1}, cycle_s=120)
        world.run(8, 10, act=False)
        world.ready[D] = 3
        return world.run(8, 35, act=False)

    assert after_a_bad_start("1h").error_budget_left > 0.5
    assert after_a_bad_start("1d").error_budget_left < -1


@pytest.mark.slow
def test_a_dry_run_leaves_no_debt_to_buy_replicas_with():
    def after_half_an_hour(replicas):
        world = aggregated(replicas, policy(roles=(A,), mode="DryRun"))
        world.run(4, 120, act=False)
        world.policy = policy(roles=(A,))
        world.run(4, 60)
        return world

    starved, ample = after_half_an_hour(1), after_half_an_hour(3)
    assert starved.decisions[-1].error_budget_left < -5
    assert max(starved.targets(A, 60)) <= ample.desired(A) + 2
    assert starved.desired(A) <= ample.desired(A) + 1
    assert starved.attainment(40) >= 0.95


def test_a_debt_buys_no_replicas_that_hardly_help():
    world = aggregated(1)
    world.run(4, 120, act=False)  # the planner is in charge, but none of its writes takes effect
    decision = world.run(4, 60)
    assert decision.error_budget_left < -5
    assert decision.targets[A] <= 4  # 2 would just meet the objective


def test_a_decision_that_accepts_more_misses_than_the_budget_says_why():
    world = World(policy(objective={"ttft": "170ms", "itl": "50ms"}))  # the longest prompts take longer by themselves
    decision = world.run(10, 40)
    part = decision.components[P]
    assert part.expected_misses[part.adjustments[0].after] > 0.05
    assert re.search(r"above the 5.0% budget, but [\d.]+% would miss on any number", describe(world.policy, decision))


def test_a_fleet_sized_for_throughput_is_not_said_to_meet_the_limit():
    world = World(policy(objective={"ttft": "100ms", "itl": "50ms"}))
    sentence = describe(world.policy, world.run(10, 40))
    assert world.attainment(20) < 0.2
    assert "would fall behind on" in sentence
    assert "would miss TTFT on" not in sentence
