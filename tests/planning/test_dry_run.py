"""A dry run beside a fleet that does not obey it."""

import math
from dataclasses import replace

import pytest

from sla_planner.planning import Reason, describe, step
from sla_planner.planning.decision import describe_verdict
from tests.planning.world import A, World, aggregated, blind, policy, reasons, with_workload

DRY = policy(roles=(A,), mode="DryRun")


def verdict_of(world):
    return describe_verdict(world.policy, world.decisions[-1], world.decisions[-1].dry_run)


@pytest.fixture(scope="module")
def too_large():
    world = aggregated(12, DRY)
    world.run(3, 120, act=False)
    return world


def test_it_goes_on_from_its_own_counts_and_reports_the_real_ones(too_large):
    decision = too_large.decisions[-1]
    part, targets = decision.components[A], too_large.targets(A, 120)
    assert (part.current, part.ready, part.target) == (12, 12, targets[-1])
    assert part.target <= 3
    assert [each.components[A].adjustments[0].before for each in too_large.decisions] == [12, *targets[:-1]]
    assert f"aggregated stays at {part.target} (really 12)" in describe(DRY, decision)


def test_the_verdict_adds_up_both_fleets(too_large):
    verdict, held = too_large.decisions[-1].dry_run, [12, *too_large.targets(A, 120)[:-1]]
    assert verdict.since_s == too_large.decisions[0].time_s
    assert (verdict.gpu_hours, verdict.actual_gpu_hours) == pytest.approx((sum(held) * 15 / 3600, 6))
    assert 0.95 < verdict.attainments[0] < verdict.attainments[1] <= 1
    assert "GPU-hours, against 6 really held (" in verdict_of(too_large)
    assert "% fewer). An estimated 9" in verdict_of(too_large)


def test_a_surge_misses_on_the_imagined_fleet_until_its_replicas_have_started(too_large):
    world = too_large.fork()
    before = world.decisions[-1].dry_run
    during = world.run(20, 5, act=False).dry_run
    assert during.estimated_misses - before.estimated_misses > 0.5 * (during.requests - before.requests)
    assert during.actual_misses - before.actual_misses < 0.05 * (during.requests - before.requests)
    assert world.state.dry_run.queues[A] > 100
    world.run(20, 20, act=False)
    assert world.state.dry_run.queues[A] == 0
    assert world.targets(A, 1)[0] >= 7


def test_the_real_fleet_s_queue_is_not_the_imagined_fleet_s():
    world = aggregated(2, DRY)
    world.run(3, 60, act=False)
    decision = world.run(12, 60, act=False)
    assert decision.waiting > 1000
    assert max(world.targets(A, 20)) <= 9  # 4 would just meet the objective
    assert Reason.UNDER_PRESSURE not in reasons(decision, A)
    assert decision.dry_run.attainments[0] > decision.dry_run.attainments[1] + 0.4


def test_without_a_model_the_real_queue_does_not_compound_and_no_attainment_is_claimed():
    world = aggregated(1, DRY)
    decision = world.run(30, 20, act=False)
    assert 1 < decision.targets[A] <= 4
    assert decision.dry_run.attainments is None
    assert "can be estimated once" in verdict_of(world)


def test_scaling_starts_from_the_real_fleet(too_large):
    world = too_large.fork()
    world.policy = policy(roles=(A,), scaleDownDelay="5m")
    decision = world.run(3)
    assert decision.dry_run is world.state.dry_run is None
    assert decision.components[A].adjustments[0].before == decision.targets[A] == 12
    assert decision.model_trusted


def test_an_edit_begins_a_new_verdict(too_large):
    world = too_large.fork()
    world.policy = policy(roles=(A,), mode="DryRun", component={"minReplicas": 3})
    assert world.run(3, act=False).dry_run.since_s == world.time_s


def test_published_counts_are_applied_by_another_so_the_real_fleet_is_followed(too_large):
    _, state = step(published := policy(roles=(A,), mode="Publish"), too_large.snapshots[-2], too_large.state)
    decision, _ = step(published, too_large.snapshots[-1], state)
    assert (decision.components[A].adjustments[0].before, decision.dry_run) == (12, None)


def test_an_outage_adds_hours_and_no_requests(too_large):
    world = too_large.fork()
    before, after = world.decisions[-1].dry_run, world.run(3, 4, blind, act=False).dry_run
    assert (after.requests, after.attainments) == (before.requests, before.attainments)
    assert after.gpu_hours - before.gpu_hours == pytest.approx(too_large.targets(A, 1)[0] / 60)


def test_the_imagined_fleet_keeps_within_the_allowance_of_a_pool(too_large):
    world = too_large.fork()
    world.run(20, 10, lambda snapshot: replace(snapshot, gpu_allowance=5), act=False)
    assert max(world.targets(A, 10)) == 5


def test_replicas_of_unknown_size_are_not_called_gpus():
    world = aggregated(2, DRY)
    world.run(3, 2, lambda snapshot: with_workload(snapshot, A, gpus_per_replica=None), act=False)
    assert "replica-hours" in verdict_of(world)


@pytest.mark.slow
def test_the_verdict_is_near_what_obeying_gives():
    worlds = dry, obeyed = World(policy(mode="DryRun"), dict.fromkeys(policy().workloads, 5)), World()
    for cycle in range(360):
        for world in worlds:
            world.run(14 + 8 * math.sin(cycle / 30), act=world is obeyed)
    verdict = dry.decisions[-1].dry_run
    held = sum(one.held for snapshot in obeyed.snapshots for one in snapshot.workloads.values())
    assert verdict.gpu_hours == pytest.approx(held * 15 / 3600, rel=0.1)
    assert verdict.attainments[0] == pytest.approx(obeyed.attainment(360), abs=0.02)
