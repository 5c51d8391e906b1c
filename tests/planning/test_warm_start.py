"""What a restarted planner gets back from history."""

import itertools
import math
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from sla_planner.planning import Reason, State, history_spans, warm_start
from tests.planning.world import (
    MONDAY_S,
    A,
    D,
    P,
    World,
    aggregated,
    policy,
    reasons,
    trained,
    working_day,
)

DAY_S = 86_400


def recorded(world, rate_at, until_s, window_s=DAY_S):
    """The snapshots that the loop would read at `until_s`. The world's fleet serves them all, and ends at that time."""
    spans = history_spans(world.cycle_s, window_s)
    for (back_s, step_s), (later_s, _) in itertools.pairwise([*spans, (0, 0)]):
        if step_s == world.cycle_s:
            world.time_s = until_s - back_s
            yield from (world.snapshot(rate_at(world.time_s + step_s / 2)) for _ in range(int(back_s // step_s)))
        else:
            yield from world.steady_snapshots(rate_at, until_s - back_s, until_s - later_s, step_s)


def restart(world):
    world.state = warm_start(world.policy, world.snapshots, State())


def test_the_first_decision_is_a_trained_one():
    running = trained()
    restarted = running.fork()
    restart(restarted)
    theirs, ours = running.run(20), restarted.run(20)
    assert ours.fallback is None
    assert all(abs(ours.targets[role] - theirs.targets[role]) <= 1 for role in (P, D))


@pytest.mark.parametrize("warm", [True, False])
def test_the_scale_down_delay_outlives_a_restart(warm):
    world = trained()
    world.policy = policy(scaleDownDelay="10m")
    held = world.run(20).targets[D]
    world.run(2, 4)
    world.state = warm_start(world.policy, world.snapshots if warm else [], State())
    world.run(2, 32)
    assert set(world.targets(D, 32)) == {held}
    assert world.run(2, 40).targets[D] < held


def test_the_hardware_of_before_a_rollout_is_not_trusted():
    world = trained()
    world.template, world.slowdown = "b", 1.5
    world.run(20, 2)
    restart(world)
    held = world.desired(D)
    decision = world.run(20)
    assert (decision.model_trusted, decision.fallback.reason) == (False, Reason.LEARNING)
    assert decision.targets[D] >= held
    assert world.run(20, 40).model_trusted
    assert world.attainment(10) >= 0.95


@pytest.mark.parametrize(("window", "window_s", "expected"), [("1d", DAY_S, 1.0), ("14d", 14 * DAY_S, 0.8)])
@pytest.mark.slow
def test_the_attainment_covers_the_objectives_window(window, window_s, expected):
    """Ten days ago the one decode replica had a day of nearly four times the load, and every request missed."""
    now_s = MONDAY_S + 14 * DAY_S
    world = World(policy(objective={"ttft": "2s", "itl": "35ms", "window": window}), {P: 2, D: 1}, seed=None)
    history = recorded(world, lambda at_s: 6.5 if 9 < (now_s - at_s) / DAY_S < 10 else 2, now_s, window_s)
    world.state = warm_start(world.policy, history, State())
    assert world.run(2).attainment == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("day", "busy"), [(7, True), (12, False)], ids=["Monday", "Saturday"])
@pytest.mark.slow
def test_last_week_tells_a_weekday_from_a_weekend(day, busy):
    world, now_s = aggregated(5, startup_s=1700), MONDAY_S + day * DAY_S + 8.25 * 3600
    world.state = warm_start(world.policy, recorded(world, working_day, now_s), State())
    part = world.run(working_day(now_s)).components[A]
    expected_per_s = part.forecast_tokens_per_s / (world.input_tokens + world.output_tokens)
    assert expected_per_s > 3 if busy else expected_per_s < 1.5


def test_the_hedge_for_a_slow_start_up_goes_once_history_shows_no_need():
    young, old = (World(ready={P: 4, D: 5}, startup_s=480, seed=None) for _ in range(2))
    wanted = [one.run(20, 20).components[D].adjustments[0].after for one in (young, old.after_a_day(20))]
    assert wanted[0] > 4 >= wanted[1]


@pytest.mark.slow
def test_a_restarted_planner_arrives_at_nearly_the_same_rule():
    running = aggregated(6, cycle_s=60)
    for minute in range(360):
        running.run(5 + 3 * math.sin(minute / 40))
    restarted = running.fork()
    restart(restarted)
    running.state = replace(running.state, tuning=None)
    theirs, ours = (one.run(5).components[A].rule for one in (running, restarted))
    assert ours.replayed_replicas == pytest.approx(theirs.replayed_replicas, rel=0.05)
    assert ours.headroom == pytest.approx(theirs.headroom, rel=0.1)


def test_a_retune_that_is_due_waits_for_the_policys_turn():
    world = trained()
    chosen_s = world.state.tuning.time_s
    waiting = world.run(20, 20, lambda snapshot: replace(snapshot, may_retune=False))
    assert (world.state.tuning.time_s, reasons(waiting, D)[0]) == (chosen_s, Reason.SIZED)
    world.run(20)
    assert world.state.tuning.time_s == world.time_s


@pytest.mark.slow
def test_state_stays_bounded():
    world, adapter = World(cycle_s=1800, ready={P: 1, D: 1}), TypeAdapter(State)

    def size_after(cycles):
        world.state = warm_start(world.policy, (world.snapshot(2) for _ in range(cycles)), world.state)
        world.run(2, 5, act=False)
        return len(adapter.dump_json(world.state))

    assert size_after(1100) * 1.05 > size_after(200)
