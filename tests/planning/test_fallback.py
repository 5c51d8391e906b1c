"""Each row of the fallback table, and the data that leads to it."""

import itertools
import math
from dataclasses import replace

import pytest

from sla_planner.planning import (
    NO_REQUESTS,
    Cause,
    DecodePoint,
    Histogram,
    Missing,
    PrefillPoint,
    Profile,
    Reason,
    describe,
    initial_state,
)
from tests.planning.world import D, P, World, blind, policy, reasons, trained, with_engine, with_traffic, with_workload


def test_the_flag_is_on_while_learning_and_then_clears():
    world = World()
    assert world.run(20).fallback.reason is Reason.LEARNING
    decision = world.run(20, 10)
    assert decision.fallback is None
    assert decision.model_trusted


def test_idle_is_not_fallback_and_goes_to_the_minimum_after_the_delay():
    world = World()
    decision = world.run(0, 10)
    assert (decision.fallback, decision.targets) == (None, {P: 4, D: 4})
    assert reasons(decision, P) == [Reason.IDLE, Reason.SCALE_DOWN_STABILIZED]
    decision = world.run(0, 15)
    assert (decision.fallback, decision.targets, reasons(decision, P)) == (None, {P: 1, D: 1}, [Reason.IDLE])


def test_without_data_replicas_hold_and_the_cause_is_named():
    world = trained(80, ready={P: 12, D: 16})
    held = {role: world.desired(role) for role in (P, D)}
    decision = world.run(80, 100, lambda snapshot: blind(snapshot, Reason.NO_SERIES))
    assert (decision.targets, decision.fallback.reason) == (held, Reason.NO_SERIES)
    assert "(NoSeries): connection refused" in describe(world.policy, decision)


def test_a_long_outage_rises_to_the_fallback_replicas_and_never_falls_to_them():
    world = World(policy=policy(fallback={"replicas": {"prefill": 20, "decode": 2}, "after": "2m"}))
    assert world.run(20, 8, blind).targets == {P: 4, D: 4}
    decision = world.run(20, 1, blind)
    assert (decision.targets, reasons(decision, P)) == ({P: 20, D: 4}, [Reason.FALLBACK_REPLICAS])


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
    assert (decision.fallback.reason, decision.targets[P]) == (Reason.PARTIAL_RESPONSE, held)
    assert world.run(60, 6, doubtful).targets[P] > held


def test_a_latency_of_zero_is_never_divided_by_or_hidden():
    world = World()
    decision = world.run(20, 20, lambda snapshot: with_traffic(snapshot, ttft_s=Histogram((), (20.0,), 0.0)))
    assert decision.fallback.reason is Reason.ZERO_PREDICTION
    assert decision.components[P].latencies["ttft"].correction == 1.0
    assert decision.targets == {P: 4, D: 4}


@pytest.mark.parametrize(("latency", "role"), [("ttft", P), ("itl", D)])
def test_a_prediction_of_zero_leaves_the_correction_at_one_and_still_decides(latency, role):
    world = trained()
    learner = getattr(world.state, latency)
    world.state = replace(world.state, **{latency: replace(learner, coefficients=0 * learner.coefficients, unfitted=0)})
    decision = world.run(20)
    assert decision.fallback.reason is Reason.ZERO_PREDICTION
    assert decision.components[role].latencies[latency].correction == 1.0
    assert decision.targets[role] == decision.components[role].current


def test_a_profile_of_zeros_is_no_prior():
    zeros = Profile((PrefillPoint(100, 0), PrefillPoint(1000, 0)), (DecodePoint(1, 100, 0),), 0)
    world = World(state=initial_state(zeros))
    decision = world.run(20)
    assert decision.fallback
    assert decision.components[D].latencies["itl"].correction == 1.0
    assert world.run(20, 20).fallback is None


def test_with_no_ready_decode_worker_decode_goes_to_its_minimum():
    world = World(ready={P: 2, D: 0}, policy=policy(component={"minReplicas": 2}))
    decision = world.run(1)
    assert decision.fallback == Cause(Reason.NO_READY_WORKERS, "no decode worker is ready")
    assert decision.targets[D] == 2
    assert reasons(decision, D) == [Reason.NO_READY_WORKERS, Reason.AT_MINIMUM]


def test_an_outage_is_told_before_its_effects():
    assert World(ready={P: 0, D: 0}).run(1, 1, blind).fallback.reason is Reason.PROMETHEUS_UNREACHABLE


def test_the_queue_of_the_one_ready_pod_counts():
    def half_ready(snapshot):
        return with_engine(with_workload(snapshot, P, ready=1), P, waiting=40.0)

    world = World(ready={P: 2, D: 4}, seed=None)
    decision = world.run(20, 1, lambda snapshot: with_traffic(half_ready(snapshot), completions_per_s=10.0))
    assert (decision.targets[P], reasons(decision, P)) == (3, [Reason.UNDER_PRESSURE])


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


def test_latency_that_does_not_follow_load_is_not_trusted():
    world = World()
    factors = itertools.cycle([0.1, 1.0, 8.0, 0.3, 3.0])

    def erratic(snapshot):
        return with_traffic(snapshot, ttft_s=Histogram((), (20.0,), 0.03 * next(factors)))

    assert world.run(20, 60, erratic).fallback.reason is Reason.MODEL_INACCURATE


def test_without_a_model_ample_slack_removes_one_replica_at_a_time():
    world = World(ready={P: 6, D: 6}, output_tokens=20)
    world.run(2, 45, lambda snapshot: with_traffic(snapshot, itl_s=NO_REQUESTS))
    assert world.decisions[-1].fallback.reason is Reason.LEARNING
    assert sorted(set(world.targets(P, 45))) == [4, 5, 6]
    assert [reasons(decision, P)[0] for decision in world.decisions].count(Reason.AMPLE_SLACK) == 2


def test_a_restart_beside_busy_pods_does_not_shrink_on_seconds_of_history():
    world = World(ready={P: 10, D: 10}, cycle_s=1)
    world.run(20, 30)
    assert min(world.targets(P, 30) + world.targets(D, 30)) == 10


def test_an_unreadable_workload_has_no_target_and_its_partner_does_not_shrink():
    def lost(snapshot):
        return replace(snapshot, workloads=snapshot.workloads | {P: Missing(Reason.TARGET_NOT_FOUND, "gone")})

    world = trained()
    held = world.desired(D)
    decision = world.run(2, 30, lost)
    assert (decision.targets, decision.fallback.reason) == ({D: held}, Reason.TARGET_NOT_FOUND)
