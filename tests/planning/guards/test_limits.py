"""What stands between a proposal and a write: pause, other writers, bounds, schedules and sleep."""

import pytest

from sla_planner.planning import Cause, Reason
from tests.planning.world import (
    MONDAY_S,
    D,
    P,
    World,
    blind,
    noted,
    policy,
    reasons,
    trained,
    with_traffic,
    with_workload,
)


def test_a_paused_policy_holds_and_says_what_it_would_do():
    world = World(policy=policy(annotations={"sla-planner.dev/paused": "true"}))
    part = world.run(80, 5).components[P]
    assert (part.target, part.limited_by) == (4, Reason.PAUSED)
    assert part.adjustments[0].after > 4


def test_another_writer_is_named_and_left_alone():
    rival = Cause(Reason.COMPETING_WRITER, "HorizontalPodAutoscaler llama")
    decision = World().run(80, 5, lambda snapshot: with_workload(snapshot, P, blocked=rival))
    assert (decision.targets[P], reasons(decision, P)[-1]) == (4, Reason.COMPETING_WRITER)
    assert rival in decision.notes


def test_the_maximum_is_named_when_more_is_wanted():
    world = trained(20, policy=policy(component={"maxReplicas": 5}))
    decision = world.run(45, 10)
    assert (decision.targets[D], reasons(decision, D)[-1]) == (5, Reason.AT_MAXIMUM)


def test_one_wild_reading_cannot_claim_the_cluster():
    world = trained(20)
    current = world.desired(P)
    assert world.run(20, 1, lambda snapshot: with_traffic(snapshot, arrivals_per_s=1e6)).targets[P] <= current + 8
    assert world.run(20, 40).targets[P] <= current + 2


def test_a_load_beyond_any_count_goes_to_the_maximum_in_steps():
    world = trained(20)
    decision = world.run(20, 10, lambda snapshot: with_traffic(snapshot, arrivals_per_s=5000.0))
    assert any(Reason.RATE_LIMITED in reasons(earlier, P) for earlier in world.decisions[-10:])
    assert (decision.targets[P], reasons(decision, P)[-1]) == (32, Reason.AT_MAXIMUM)


def test_the_policys_delay_holds_a_replica_that_was_wanted_lately():
    world = World(policy(scaleDownDelay="10m"), {P: 5, D: 6}, seed=None).after_a_day(30)
    held = world.run(30, 45).components[D].adjustments[0].after
    decision = world.run(8, 35)
    assert (decision.targets[D], reasons(decision, D)[-1]) == (held, Reason.SCALE_DOWN_STABILIZED)
    assert world.run(8, 25).targets[D] < held


def test_an_unschedulable_replica_is_reported_and_cancelled_when_load_ends():
    world = World(ready={P: 1, D: 4}, startup_s=1e5, policy=policy(component={"startupTime": "1m"}))
    decision = world.run(12, 5, lambda snapshot: with_workload(snapshot, P, unschedulable=1))
    assert decision.targets[P] > 1
    assert Reason.UNSCHEDULABLE in noted(decision)
    assert world.run(0, 30).targets[P] == 1


def test_an_assumed_start_up_time_is_visible():
    decision = World().run(5, 1, lambda snapshot: with_workload(snapshot, P, startup_s=None))
    assert noted(decision) == [Reason.STARTUP_ASSUMED]


@pytest.mark.parametrize(
    ("hours", "expected"),
    [(20.9, 1), (20.99, 6), (23.5, 6), (24.9, 6), (25.1, 1), (24 + 22, 1)],
)
def test_a_schedule_starts_early_in_its_own_zone_and_runs_past_midnight(hours, expected):
    night = {
        "days": ["Mon"],
        "start": "22:00",
        "end": "02:00",
        "timeZone": "Europe/Berlin",
        "minReplicas": {"decode": 6},
    }
    world = World(ready={P: 1, D: 1}, policy=policy(schedules=[night]))
    world.time_s = MONDAY_S + hours * 3600 - world.cycle_s
    decision = world.run(0)
    assert decision.targets == {P: 1, D: expected}
    assert (Reason.SCHEDULED_MINIMUM in reasons(decision, D)) == (expected > 1)


def asleep():
    world = World(policy=policy(scaleToZero={"after": "1m"}), startup_s=600)
    decision = world.run(0, 8)
    assert (decision.targets, decision.fallback, reasons(decision, P)) == ({P: 0, D: 0}, None, [Reason.ASLEEP])
    return world


def test_components_wake_together_and_stay_until_ready():
    world = asleep()
    decision = world.run(0, 1, lambda snapshot: with_traffic(snapshot, arrivals_per_s=0.1))
    assert (decision.targets, reasons(decision, D)) == ({P: 1, D: 1}, [Reason.WAKING])
    world.run(0, 41)
    assert set(world.targets(P, 41)) == {1}
    assert world.run(0, 6).targets == {P: 0, D: 0}


def test_a_sleeping_model_wakes_only_when_arrivals_have_long_been_unseen():
    world = asleep()
    assert world.run(0, 20, blind).targets == {P: 0, D: 0}
    assert world.run(0, 1, blind).targets == {P: 1, D: 1}


def test_there_is_no_sleep_without_a_frontend_to_wake_it():
    world = World(policy=policy(scaleToZero={"after": "1m"}))
    decision = world.run(0, 30, lambda snapshot: with_traffic(snapshot, counted_at_frontend=False))
    assert decision.targets == {P: 1, D: 1}
    assert Reason.ARRIVALS_NOT_COUNTED in noted(decision)
