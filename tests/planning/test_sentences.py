"""A cycle's sentence says what was seen before it says what was decided."""

import re
from dataclasses import replace

import pytest

from sla_planner.planning import Reason, describe
from tests.planning.world import A, aggregated, blind, policy, reasons, trained, with_traffic


def test_an_overload_leads_with_the_rate_the_queue_and_the_misses():
    world = trained()
    decision = world.run(80, 3)
    engines = world.snapshots[-1].readings.engines.values()
    seen, prefill, *_ = describe(world.policy, decision).split(" | ")
    assert decision.waiting == sum(engine.waiting for engine in engines) > 100
    assert re.fullmatch(
        r"serving/llama: [\d.]+ requests/s arrive, [\d,]+ wait, [\d.]+% miss, OVER the 5.0% allowed", seen
    )
    assert "once the queue has gone" in prefill


def test_misses_within_the_objective_get_no_warning_and_unread_values_no_number():
    world = trained()
    assert "OVER" not in describe(world.policy, replace(world.decisions[-1], miss_share=0.05))
    assert describe(world.policy, world.run(20, distort=blind)).startswith("serving/llama: holding prefill")


def test_a_forecast_that_has_faded_is_written_without_an_exponent():
    world = trained()
    world.policy = policy(scaleDownDelay="1h")
    world.run(0, 200)
    sentences = [describe(world.policy, decision) for decision in world.decisions[-200:]]
    assert " 0 requests/s expected" in sentences[-1]
    assert not any(re.search(r"\de-\d", sentence) for sentence in sentences)


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_scheduled_wake_is_put_down_to_the_schedule(replicas):
    schedule = {"start": "00:05", "end": "01:00", "minReplicas": {"aggregated": replicas}}
    world = aggregated(0, policy(roles=(A,), scaleToZero={"after": "5m"}, schedules=[schedule]))
    world.run(0, 20, lambda snapshot: with_traffic(snapshot, counted_at_frontend=True))
    woken = next(decision for decision in world.decisions if decision.targets[A])
    assert woken.targets[A] == replicas
    assert set(reasons(woken, A)) == {Reason.SCHEDULED_MINIMUM}
    assert "a schedule" in describe(world.policy, woken)
    assert "nothing has arrived" not in describe(world.policy, woken)
