"""Dated windows, expected traffic and scheduled sleep."""

from dataclasses import replace

import numpy as np
import pytest

from sla_planner.errors import InputError
from sla_planner.planning import Reason, State, describe, warm_start
from sla_planner.planning.demand import History
from sla_planner.planning.latency.forms import LOAD_COLUMNS, REQUESTS
from sla_planner.planning.schedules import scheduled_minimums
from sla_planner.planning.sizing.expected import expected_rate, without_expected_traffic
from sla_planner.policy import parse_policy
from tests.planning.variants.mixed import Mixed, mixed_policy
from tests.planning.world import MONDAY_S, A, aggregated, blind, noted, policy, reasons, with_traffic, working_day

HOUR_S, DAY_S = 3600, 86_400
LAUNCH = {"date": "2026-01-05", "start": "00:10", "end": "00:20"}
NIGHT = {"start": "00:02", "end": "00:20", "sleep": True}


def scheduled(*entries, **spec):
    return policy(roles=(A,), schedules=list(entries), **spec)


@pytest.mark.parametrize(
    ("window", "hours"),
    [
        ({"date": "2026-01-06"}, (24, 48)),
        ({"date": "2026/1/6", "start": "22:00", "end": "02:00"}, (46, 50)),
        ({"date": "2026-01-06", "endDate": "2026-01-08", "timeZone": "Europe/Berlin"}, (23, 95)),
        ({"date": "2026-01-06", "start": "18:00", "endDate": "2026-01-08", "end": "06:00"}, (42, 78)),
    ],
)
def test_a_dated_window_opens_once(window, hours):
    dated = scheduled(window | {"minReplicas": {A: 3}})
    assert parse_policy(dated.to_resource()) == dated
    opened = [hour for hour in range(400) if scheduled_minimums(dated, MONDAY_S + hour * HOUR_S, 0)[A]]
    assert opened == list(range(*hours))


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (LAUNCH | {"expect": "3x", "minReplicas": {A: 2}}, "expect: it cannot stand beside minReplicas"),
        (LAUNCH | {"expect": "3"}, "expect: .* like 3x, or a rate"),
        (LAUNCH | {"expect": "0x"}, "expect: .* is not traffic"),
        (LAUNCH | {"sleep": False}, "minReplicas: give one of"),
        ({"date": "03/04/2027", "sleep": True}, "date: .* like 2027-03-15"),
        ({"date": "2027-02-30", "sleep": True}, "date: day .*range"),
        ({"date": "2027-02-03", "endDate": "2027-02-02", "sleep": True}, "endDate: it needs a date that is not after"),
        (LAUNCH | {"days": ["Mon"], "sleep": True}, "days: it cannot stand beside date"),
        ({"start": "22:00", "sleep": True}, "end: required"),
    ],
)
def test_a_bad_entry_names_its_field(entry, words):
    with pytest.raises(InputError, match=rf"^spec.schedules\[0\].{words}"):
        scheduled(entry)


@pytest.mark.parametrize("expect", ["4x", "16/s", "960 rpm"])
@pytest.mark.slow
def test_expected_traffic_is_met_from_its_first_minute_and_then_let_go(expect):
    launch = scheduled(LAUNCH | {"expect": expect})
    assert parse_policy(launch.to_resource()) == launch
    world = aggregated(3, launch).after_a_day(4)
    usual = world.run(4, 32).targets[A]
    decision = world.run(4, 8)
    assert reasons(decision, A) == [Reason.SCHEDULED_MINIMUM]
    assert "expected by a schedule" in describe(launch, decision)
    assert 2.5 * usual <= world.ready[A] <= 4 * usual
    world.run(16, 8)
    assert world.attainment(8) > 0.95
    world.time_s += 4 * HOUR_S
    decision = world.run(4, 100)
    assert decision.targets[A] <= usual + 1
    assert "spec.schedules[0].date" in next(
        one.detail for one in decision.notes if one.reason is Reason.SCHEDULE_PASSED
    )


def test_expected_traffic_is_prepared_for_without_data_and_within_the_gpu_budget():
    world = aggregated(3, scheduled(LAUNCH | {"expect": "100/s"}, gpuBudget={"max": 9})).after_a_day(4)
    world.run(4, 4)
    decision = world.run(4, 36, blind)
    assert (decision.targets[A], decision.components[A].limited_by) == (9, Reason.GPU_BUDGET)


def test_variants_are_mixed_for_expected_traffic():
    world = Mixed(policy=mixed_policy(schedules=[LAUNCH | {"expect": "20/s"}])).after_a_day(4)
    world.run(4, 42)
    world.run(20, 8)
    assert world.attainment(8) > 0.95


def test_an_expectation_with_no_model_says_so_and_keeps_the_model_awake():
    world = aggregated(1, scheduled(LAUNCH | {"expect": "3x"}, scaleToZero={"after": "1m"}))
    assert world.run(0, 30).targets == {A: 0}
    decision = world.run(0, 14)
    assert (decision.targets, Reason.SCHEDULE_WAITING in noted(decision)) == ({A: 1}, True)


def week(rate_at):
    times_s = MONDAY_S + 60 * np.arange(4 * 1440) + 30
    loads = np.zeros((len(times_s), LOAD_COLUMNS))
    loads[:, REQUESTS] = rate_at(times_s)
    return History.of_minutes(MONDAY_S, loads, {})


def test_a_launch_is_neither_the_usual_traffic_nor_a_pattern():
    launch = scheduled({"date": "2026-01-06", "endDate": "2026-01-08", "expect": "3x"})
    history = week(lambda time_s: working_day(time_s) * np.where(time_s > MONDAY_S + DAY_S, 5, 1))
    rates = [expected_rate(launch, history, MONDAY_S + 3 * DAY_S + hour * HOUR_S, 60) for hour in (3, 12)]
    assert rates == pytest.approx([3, 30], rel=0.01)
    assert without_expected_traffic(launch, history, MONDAY_S + 4 * DAY_S - 1) is history
    ordinary = without_expected_traffic(launch, history, MONDAY_S + 4 * DAY_S)
    assert ordinary.loads()[1] == pytest.approx(week(working_day).loads()[1], rel=0.01)


@pytest.mark.slow
def test_the_day_after_a_launch_does_not_prepare_for_it_again():
    def count_before_the_hour(*entries):
        world = aggregated(8, scheduled(*entries))
        world.time_s = MONDAY_S + 2 * DAY_S + 12 * HOUR_S - 60
        past = world.steady_snapshots(
            lambda at_s: 16 if at_s % DAY_S // HOUR_S == 12 else 4, MONDAY_S, world.time_s, 120
        )
        world.state = warm_start(world.policy, past, State())
        return world.run(4, 3).components[A].adjustments[0].after

    days = [{"date": f"2026-01-0{day}", "start": "12:00", "end": "13:00", "expect": "4x"} for day in (5, 6)]
    assert 2 * count_before_the_hour(*days) <= count_before_the_hour()


def plain_vllm(snapshot):
    """With no frontend, there are no metrics while no replica is ready."""
    if snapshot.workloads[A].ready:
        return with_traffic(snapshot, counted_at_frontend=False)
    return blind(snapshot, Reason.NO_SERIES)


def test_a_model_with_no_frontend_sleeps_once_requests_stop_and_serves_again_on_time():
    fallback = {"replicas": {A: 4}, "after": "3m"}
    world = aggregated(1, scheduled(NIGHT, fallback=fallback))
    decision = world.run(1, 16, plain_vllm)
    assert (decision.targets, Reason.SCHEDULE_WAITING in noted(decision)) == ({A: 1}, True)
    decision = world.run(0, 56, plain_vllm)
    assert set(world.targets(A, 50)) == {0}
    assert (decision.fallback, reasons(decision, A)) == (None, [Reason.ASLEEP])
    world.run(0, 8, plain_vllm)
    woke = next(one for one in world.decisions[-8:] if one.targets[A])
    assert (woke.fallback, reasons(woke, A)) == (None, [Reason.SCHEDULED_MINIMUM])
    assert (world.time_s, world.ready) == (MONDAY_S + 20 * 60, {A: 1})


def test_bad_data_neither_starts_a_sleep_nor_prolongs_one():
    assert aggregated(2, scheduled(NIGHT)).run(0, 40, blind).targets == {A: 2}
    world = aggregated(2, scheduled(NIGHT))
    world.run(0, 12, plain_vllm)
    world.state = State()
    assert world.run(0, 60, blind).targets == {A: 0}
    world.run(0, 8, blind)
    assert world.ready == {A: 1}


def test_a_counted_request_or_another_entry_ends_a_sleep():
    world = aggregated(1, scheduled(NIGHT))
    assert world.run(0, 12).targets == {A: 0}
    assert world.run(0, 1, lambda snapshot: with_traffic(snapshot, arrivals_per_s=0.1)).targets == {A: 1}
    awake = replace(world, ready={A: 1}, policy=scheduled(NIGHT, LAUNCH | {"minReplicas": {A: 2}}), state=State())
    assert awake.run(0, 44).targets == {A: 2}
