"""Batch requests beside interactive ones. A replica meets the objective at about 4 interactive requests a second."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

from sla_planner import planning
from sla_planner.planning import Missing, Reason
from sla_planner.planning.snapshot import Batch
from sla_planner.records.files import Record, decode_record, encode_record, load_checkpoint
from sla_planner.simulation.fleet.requests import Dispatcher, RequestFleet
from sla_planner.simulation.run import no_progress, run_planner
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.demand import generate_trace, poisson_arrivals_s
from tests.planning.world import (
    HARDWARE,
    MONDAY_S,
    A,
    aggregated,
    blind,
    noted,
    policy,
    reasons,
    with_engine,
    with_readings,
)

TOKENS = 2200  # of a request


def due_at(deadline, most=32, **spec):
    batch = {"batch": {"backlog": "pending", "deadline": deadline} | spec.pop("batch", {})} if deadline else {}
    return policy(roles=(A,), component={"maxReplicas": most, "startupTime": "60s"}, **batch | spec)


@cache
def _settled():
    world = aggregated(3).after_a_day(4)
    assert world.run(4, 12).fallback is None
    return world


def settled(given=None):
    """At three minutes past midnight, with 4 requests a second."""
    world = _settled().fork()
    world.policy = given or world.policy
    return world


def backlog(requests):
    return lambda snapshot: with_readings(snapshot, backlog=requests)


def served(given, requests, tokens_per_s=None, minutes=40):
    """The closed loop: the outcome, each decision, and the dispatcher."""
    rng, world, decisions = np.random.default_rng(0), _settled(), []
    trace = generate_trace(rng, poisson_arrivals_s(rng, np.full(60 * minutes, 4)), 2000, 200)
    dispatcher = Dispatcher(generate_trace(rng, np.zeros(requests), 2000, 200), tokens_per_s)
    fleet = RequestFleet(trace, {A: HARDWARE}, 15, dispatcher=dispatcher)

    def step(*given, step=planning.step):
        decisions.append((result := step(*given))[0])
        return result

    with patch.object(planning, "step", step):
        outcome, _ = run_planner(Setup(given, start_s=world.time_s), fleet, world.ready, no_progress, warm=world.state)
    return outcome, decisions, dispatcher


@pytest.mark.slow
def test_batch_in_the_spare_capacity_adds_no_replica_and_the_model_learns_from_it():
    roomy = policy(roles=(A,), component={"minReplicas": 5})
    (alone, without, _), (shared, decisions, dispatcher) = served(roomy, 0), served(roomy, 50_000)
    assert len(dispatcher.sent) > 2400 * 4  # more than the interactive requests
    assert shared.attainment > 0.95
    assert shared.gpu_hours == alone.gpu_hours
    assert np.mean([one.arrivals_per_s for one in decisions]) == pytest.approx(4, rel=0.05)
    itls = [one.components[A].latencies["itl"] for one in decisions[-40:]]
    observed_s, predicted_s = np.mean([(itl.observed_s, itl.predicted_s) for itl in itls], axis=0)
    assert observed_s > 1.3 * without[-1].components[A].latencies["itl"].observed_s
    assert predicted_s == pytest.approx(observed_s, rel=0.05)
    assert decisions[-1].spare_tokens_per_s == pytest.approx(without[-1].spare_tokens_per_s, rel=0.3)
    assert {one.fallback for one in decisions} == {None}


@pytest.mark.slow
def test_batch_that_makes_interactive_requests_miss_is_demand_and_the_misses_count():
    outcome, decisions, _ = served(due_at(None), 50_000, tokens_per_s=8 * TOKENS)
    assert max(one.miss_share or 0 for one in decisions[:20]) > 0.5
    assert reasons(decisions[-1], A)[-1] == Reason.BATCH_CROWDING
    assert Reason.BATCH_CROWDING in noted(decisions[-1])
    assert np.mean([one.miss_share for one in decisions[-40:]]) < 0.05
    assert outcome.peak_replicas[A] < 12


@pytest.mark.slow
def test_a_deadline_is_met_on_few_replicas_which_then_go():
    outcome, decisions, dispatcher = served(due_at("01:00"), 17_000, minutes=62)
    assert not dispatcher.backlog
    assert 38 * 60 < max(request.finish_s for request in dispatcher.sent) < 57 * 60
    assert outcome.attainment > 0.95
    assert outcome.peak_replicas[A] <= 7  # for 4 + 6.5 requests a second
    assert decisions[-1].targets[A] <= 3
    assert not any(Reason.DEADLINE_AT_RISK in noted(one) for one in decisions)


def test_replicas_are_added_only_when_the_deadline_needs_them():
    def target(requests, deadline, **batch):
        return settled(due_at(deadline, batch=batch)).run(4, distort=backlog(requests)).targets[A]

    usual = settled().run(4).targets[A]
    assert target(0.0, "01:00") == target(20_000.0, "23:00") == usual
    assert usual < target(20_000.0, "01:00") < target(20_000.0, "00:30")
    assert target(20_000.0, "02:00", timeZone="Europe/Berlin") == target(20_000.0, "01:00")


@pytest.mark.parametrize("limit", [{"most": 4}, {"gpuBudget": {"max": 4}}])
def test_a_deadline_that_cannot_be_met_is_told_at_once(limit):
    decision = settled(due_at("20:00", **limit)).run(4, distort=backlog(1e6))
    assert decision.targets[A] == 4
    (note,) = (note for note in decision.notes if note.reason is Reason.DEADLINE_AT_RISK)
    assert note.detail.startswith("1,000,000 batch requests are due in 19.9 h, and the most replicas that are allowed")


def test_a_backlog_that_cannot_be_read_is_not_taken_for_none():
    world = settled(due_at("01:00"))
    raised = world.run(4, distort=backlog(20_000.0)).targets[A]
    decision = world.run(4, 8, backlog(Missing(Reason.QUERY_FAILED, "spec.batch.backlog returns no number")))
    assert (decision.targets[A], decision.backlog, decision.fallback) == (raised, None, None)
    assert Reason.DEADLINE_AT_RISK in noted(decision)


def test_replicas_are_not_added_for_a_backlog_that_nobody_sends():
    world = settled(due_at("01:00"))
    decision = world.run(4, 30, backlog(20_000.0))
    assert "check the dispatcher" in decision.notes[-1].detail
    assert world.run(4, 4, backlog(90_000.0)).targets[A] == decision.targets[A]


def test_a_backlog_keeps_a_model_awake():
    world = settled(due_at("23:00", scaleToZero={"after": "30s"}))
    assert world.run(0, 8, backlog(0.0)).targets[A] == 0
    assert world.run(0, 2, backlog(10.0)).targets[A] == 1


def test_nothing_is_spare_under_a_queue_and_nothing_is_offered_without_data():
    assert settled().run(4, 4).spare_tokens_per_s > settled().run(6, 4).spare_tokens_per_s
    assert settled().run(4, distort=lambda one: with_engine(one, A, waiting=9.0)).spare_tokens_per_s == 0
    assert settled().run(4, distort=blind).spare_tokens_per_s is None


def beside(batch, waiting):
    return lambda one: with_readings(with_engine(one, A, waiting=waiting, running=90.0), batch=batch)


def test_an_engine_s_queue_counts_by_the_share_of_interactive_requests():
    world, batch = settled(), Batch(9.0, 9.0, 2000.0, 200.0)
    world.run(0, 24)
    decision = world.run(0, 12, beside(batch, 15.0))
    assert (decision.targets[A], decision.fallback) == (1, None)
    assert settled().run(4, 2, beside(batch, 3000.0)).targets[A] > settled().run(4, 2, beside(batch, 0.0)).targets[A]


def test_a_record_with_batch_replays():
    world = settled(due_at("01:00"))
    world.run(4, 2, lambda one: with_readings(one, batch=Batch(1.0, 1.0, 900.0, 90.0), backlog=9e4))
    snapshot = replace(world.snapshots[-1], time_s=MONDAY_S + 240)
    decision, _ = planning.step(world.policy, snapshot, world.state)
    record, checkpoint = decode_record(encode_record(Record(world.policy, snapshot, decision), world.state))
    assert reasons(decision, A)[-1] == Reason.BATCH_DEADLINE
    assert planning.step(record.policy, record.snapshot, load_checkpoint(checkpoint))[0] == decision
