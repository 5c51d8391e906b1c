"""Idle, missing and broken data are different things."""

import itertools
import math
from dataclasses import replace

import pytest

from sla_planner.planning import NO_REQUESTS, Cause, Histogram, Missing, Reason, describe
from tests.planning.world import (
    D,
    P,
    World,
    blind,
    policy,
    reasons,
    trained,
    with_engine,
    with_readings,
    with_traffic,
)


def test_without_data_replicas_hold_and_the_cause_is_named():
    world = trained()
    held = {role: world.desired(role) for role in (P, D)}
    decision = world.run(2, 100, lambda snapshot: blind(snapshot, Reason.NO_SERIES))
    assert (decision.targets, decision.fallback.reason) == (held, Reason.NO_SERIES)
    assert "(NoSeries): connection refused" in describe(world.policy, decision)


def test_failing_every_other_cycle_is_one_steady_state():
    world = trained(20, seed=None)
    fails = itertools.cycle([True, False])
    world.run(5, 40, lambda snapshot: blind(snapshot) if next(fails) else snapshot)
    assert all(decision.fallback for decision in world.decisions[-40:])
    assert len(set(world.targets(P, 40))) == 1


def test_the_flag_clears_only_after_several_good_cycles():
    world = trained()
    world.run(20, 1, blind)
    assert world.run(20, 2).fallback.reason is Reason.RECOVERING
    assert world.run(20).fallback is None


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, -3.0])
def test_an_impossible_number_is_missing(value):
    world = trained()
    held = world.desired(P)
    decision = world.run(2, 30, lambda snapshot: with_traffic(snapshot, arrivals_per_s=value))
    assert (decision.fallback.reason, decision.targets[P], decision.arrivals_per_s) == (
        Reason.INVALID_VALUE,
        held,
        None,
    )


def test_doubtful_data_may_add_replicas_but_not_remove_them():
    def doubtful(snapshot):
        return replace(snapshot, readings=replace(snapshot.readings, doubts=(Cause(Reason.PARTIAL_RESPONSE),)))

    world = trained()
    held = world.desired(P)
    decision = world.run(2, 30, doubtful)
    assert decision.fallback.reason is Reason.PARTIAL_RESPONSE
    assert held <= min(world.targets(P, 30)) <= max(world.targets(P, 30)) <= held + 1
    assert world.run(60, 6, doubtful).targets[P] > held + 1


def test_a_latency_of_zero_is_never_divided_by_or_hidden():
    world = World()
    decision = world.run(20, 20, lambda snapshot: with_traffic(snapshot, ttft_s=Histogram((), (20.0,), 0.0)))
    assert decision.fallback.reason is Reason.ZERO_PREDICTION
    assert decision.components[P].latencies["ttft"].correction == 1.0
    assert decision.targets == {P: 4, D: 4}


def test_with_no_ready_decode_worker_decode_goes_to_its_minimum():
    world = World(ready={P: 2, D: 0}, policy=policy(component={"minReplicas": 2}))
    decision = world.run(1)
    assert decision.fallback == Cause(Reason.NO_READY_WORKERS, "no decode worker is ready")
    assert decision.targets[D] == 2
    assert reasons(decision, D) == [Reason.NO_READY_WORKERS, Reason.AT_MINIMUM]


def test_an_outage_is_told_before_its_effects():
    assert World(ready={P: 0, D: 0}).run(1, 1, blind).fallback.reason is Reason.PROMETHEUS_UNREACHABLE


def test_a_stuck_engine_is_reported_and_does_not_grow_without_end():
    def stuck(snapshot):
        silent = dict.fromkeys(("ttft_s", "itl_s", "input_tokens", "output_tokens"), NO_REQUESTS)
        snapshot = with_traffic(snapshot, completions_per_s=0.0, **silent)
        return with_engine(snapshot, D, running=106.0, waiting=15.0, tokens_per_s=0.0)

    world = trained()
    before = world.decisions[-1].components[D]
    decision = world.run(20, 60, stuck)
    assert decision.fallback.reason is Reason.ENGINE_STUCK
    assert len(set(world.targets(D, 50))) == 1
    assert decision.targets[D] <= 2 * before.target
    assert decision.components[D].latencies["itl"].predicted_s == pytest.approx(
        before.latencies["itl"].predicted_s, rel=0.05
    )


def test_busy_engines_behind_a_silent_frontend_are_contradictory():
    world = trained(20)
    held = world.desired(D)
    silent = dict.fromkeys(("ttft_s", "itl_s", "input_tokens", "output_tokens"), NO_REQUESTS)
    decision = world.run(20, 60, lambda s: with_traffic(s, arrivals_per_s=0.0, completions_per_s=0.0, **silent))
    assert (decision.fallback.reason, decision.targets[D]) == (Reason.CONTRADICTORY_DATA, held)


def test_an_unreadable_workload_has_no_target_and_its_partner_does_not_shrink():
    def lost(snapshot):
        return replace(snapshot, workloads=snapshot.workloads | {P: Missing(Reason.TARGET_NOT_FOUND, "gone")})

    world = trained()
    held = world.desired(D)
    decision = world.run(2, 30, lost)
    assert (decision.targets, decision.fallback.reason) == ({D: held}, Reason.TARGET_NOT_FOUND)


def test_under_a_lasting_doubt_what_remains_still_adds_replicas():
    def half_scraped(snapshot):
        return with_readings(snapshot, doubts=(Cause(Reason.PODS_NOT_SCRAPED, "1 of 4 pods"),))

    world = trained()
    world.run(20, 20, half_scraped)
    decision = world.run(45, 40, half_scraped)
    assert decision.fallback.reason is Reason.PODS_NOT_SCRAPED
    assert world.attainment(20) >= 0.95
