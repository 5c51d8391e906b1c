"""GPU budgets, of one policy and shared."""

from dataclasses import replace

import numpy as np
import pytest

from sla_planner.planning import Cause, Missing, Reason, Workload, share_gpus
from tests.planning.world import D, P, World, policy, reasons, trained, with_readings, with_workload


def test_growth_waits_for_a_shrink_that_has_really_happened():
    world = trained(20, policy=policy(gpuBudget={"max": 8}), seed=None)
    world.ready, world.starting = {P: 4, D: 4}, {P: [], D: []}
    world.input_tokens, world.output_tokens = 800, 330
    decision = world.run(20, 30, act=False)  # every shrink fails
    assert decision.targets[P] < 4
    assert (decision.targets[D], reasons(decision, D)[-1]) == (4, Reason.WAITING_FOR_GPUS)
    world.ready[P] = 3
    assert world.run(20, 1, lambda snapshot: with_workload(snapshot, P, draining=1), act=False).targets[D] == 4
    assert world.run(20, 1, act=False).targets[D] == 5


def test_a_tight_budget_starves_neither_component():
    world = trained(20, policy=policy(gpuBudget={"max": 9}))
    decision = world.run(70, 20)
    assert sum(decision.targets.values()) == 9
    assert min(decision.targets.values()) >= 3
    assert Reason.GPU_BUDGET in reasons(decision, P)


def test_an_unknown_gpu_count_is_never_zero():
    world = World(ready={P: 2, D: 2}, policy=policy(gpuBudget={"max": 8}))
    decision = world.run(40, 3, lambda snapshot: with_workload(snapshot, P, gpus_per_replica=None))
    assert (decision.targets[P], reasons(decision, P)[-1]) == (2, Reason.GPU_COUNT_UNKNOWN)


def run_pool(worlds, rates, gpus, cycles):
    """Returns the most GPUs that were held at once."""
    most = 0
    for _ in range(cycles):
        members = [
            (
                w.policy,
                {role: Workload(w.desired(role), w.ready[role], gpus_per_replica=1) for role in (P, D)},
                w.decisions[-1],
            )
            for w in worlds
        ]
        allowances = share_gpus(gpus, members)
        before = [{role: w.desired(role) for role in (P, D)} for w in worlds]
        for world, rate in zip(worlds, rates, strict=True):
            world.run(
                rate, 1, lambda snapshot, gpus=allowances[world.policy.key]: replace(snapshot, gpu_allowance=gpus)
            )
        # As if every growth were written before any shrink.
        held = sum(max(was[role], w.desired(role)) for w, was in zip(worlds, before, strict=True) for role in (P, D))
        most = max(most, held)
    return most


def pooled(name, priority):
    return trained(10, ready={P: 2, D: 3}, policy=policy(name, gpuBudget={"pool": "shared", "priority": priority}))


def test_the_higher_priority_gets_more_of_a_pool_that_both_want():
    high, low = pooled("high", 20), pooled("low", 1)
    assert run_pool([high, low], [35, 35], 18, 40) == 18
    assert high.desired(P) + high.desired(D) >= low.desired(P) + low.desired(D) + 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_pool_is_never_exceeded_even_midway(seed):
    rng = np.random.default_rng(seed)
    worlds = [pooled(name, float(rng.uniform(1, 5))) for name in ("a", "b")]
    for _ in range(6):
        assert run_pool(worlds, rng.uniform(0, 60, 2), 16, 12) <= 16


def test_nothing_is_free_while_a_member_cannot_be_counted():
    seen = dict.fromkeys((P, D), Workload(2, 2, gpus_per_replica=1))
    unseen = dict.fromkeys((P, D), Missing(Reason.KUBERNETES_UNREACHABLE))
    assert share_gpus(100, [(policy("a"), seen, None), (policy("b"), unseen, None)])["serving/a"] == 4


def test_a_pool_takes_nothing_from_a_policy_whose_data_is_partial():
    high, low = pooled("high", 20), pooled("low", 1)
    held = low.decisions[-1].targets

    def allowed(snapshot):
        return replace(snapshot, gpu_allowance=shares["serving/high"])

    def allowed_and_partial(snapshot):
        snapshot = replace(snapshot, gpu_allowance=shares["serving/low"])
        return with_readings(snapshot, doubts=(Cause(Reason.PODS_NOT_SCRAPED),))

    for _ in range(20):
        shares = share_gpus(10, [(one.policy, one.snapshots[-1].workloads, one.decisions[-1]) for one in (high, low)])
        high.run(30, 1, allowed)
        low.run(1, 1, allowed_and_partial)
    assert all(min(low.targets(role, 20)) >= held[role] for role in (P, D))
    totals = [sum(decision.targets.values()) for decision in high.decisions[-5:]]  # a GPU may be between components
    assert max(totals) == 10 - low.desired(P) - low.desired(D)
    assert Reason.GPU_BUDGET in reasons(high.decisions[-1], D)
