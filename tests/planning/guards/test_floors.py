"""While evidence is partial or absent, no count falls, unless the policy's own maximum or budget is lower."""

import random
from dataclasses import replace

import pytest

from sla_planner.planning import NOT_EXPOSED, Cause, Missing, Reason, State, Workload, share_gpus, step
from tests.planning.variants.mixed import FAST, SLOW, mixed_policy, settled
from tests.planning.world import (
    A,
    D,
    P,
    World,
    aggregated,
    blind,
    policy,
    reasons,
    trained,
    with_engine,
    with_readings,
    with_traffic,
)


def half_scraped(snapshot):
    return with_readings(snapshot, doubts=(Cause(Reason.PODS_NOT_SCRAPED),))


def always(**minimums):
    return [{"start": "00:00", "end": "00:00", "minReplicas": minimums}]


def test_fallback_replicas_wait_for_room_in_the_budget():
    world = World(policy(gpuBudget={"max": 8}, fallback={"replicas": {"prefill": 6}}), {P: 2, D: 6})
    decision = world.run(20, 30, blind)
    assert (set(world.targets(P, 30)), set(world.targets(D, 30))) == ({2}, {6})
    assert reasons(decision, P) == [Reason.FALLBACK_REPLICAS, Reason.GPU_BUDGET]


def test_a_budget_moves_no_gpus_on_partial_data():
    world = trained()
    world.policy, world.ready, world.input_tokens = policy(gpuBudget={"max": 10}), {P: 4, D: 4}, 8000
    world.output_tokens = 50
    decision = world.run(20, 20, half_scraped)
    assert min(world.targets(D, 20)) == 4
    assert (sum(decision.targets.values()), reasons(decision, P)[-1]) == (10, Reason.GPU_BUDGET)


@pytest.mark.parametrize("pool", [False, True])
def test_a_budget_does_not_cut_a_scheduled_minimum(pool):
    world = trained()
    world.policy = policy(gpuBudget={"pool": "shared"} if pool else {"max": 10}, schedules=always(decode=6))
    world.ready, world.input_tokens = {P: 4, D: 6}, 8000
    decision = world.run(20, 20, lambda snapshot: replace(snapshot, gpu_allowance=10 if pool else None))
    assert min(world.targets(D, 20)) == 6
    assert (decision.targets[P], reasons(decision, P)[-1]) == (4, Reason.GPU_BUDGET)


def test_a_pool_makes_room_for_a_scheduled_minimum():
    quiet, busy = World(policy("quiet", schedules=always(decode=6)), {P: 1, D: 1}), trained()
    quiet.run(0, 1, lambda snapshot: replace(snapshot, gpu_allowance=2))
    members = [(world.policy, world.snapshots[-1].workloads, world.decisions[-1]) for world in (quiet, busy)]
    assert share_gpus(10, members)[busy.policy.key] == 3


def test_a_lowered_budget_takes_only_the_excess_without_data():
    decision = World(policy(gpuBudget={"max": 6}, schedules=always(decode=4))).run(20, 1, blind)
    assert (decision.targets, reasons(decision, P)[-1]) == ({P: 2, D: 4}, Reason.GPU_BUDGET)


@pytest.mark.parametrize("unseen", ["workload", "one pod"])
def test_no_arrivals_are_not_idleness_unless_the_engines_or_a_frontend_show_it(unseen):
    def without_gauges(snapshot):
        if unseen == "workload":
            return with_engine(snapshot, A, running=NOT_EXPOSED, replicas=())
        first, *others = snapshot.readings.engines[A].replicas
        return with_engine(snapshot, A, replicas=(replace(first, running=NOT_EXPOSED), *others))

    world = aggregated(4)
    for _ in range(2):
        decision = world.run(0, 30, lambda one: with_traffic(without_gauges(one), counted_at_frontend=False))
        assert (decision.targets[A], decision.fallback.reason) == (4, Reason.SIGNAL_MISSING)
        world.state = State()
    decision = world.run(0, 30, without_gauges)
    assert (decision.targets[A], decision.fallback, reasons(decision, A)) == (1, None, [Reason.IDLE])


def _any_policy(rng, variants):
    budget, most = rng.choice([None, rng.randint(8, 40)]), rng.randint(6, 16)
    role = rng.choice(["aggregated"] if variants else ["prefill", "decode"])
    spec = {
        "gpuBudget": {"max": budget} if budget else {},
        "schedules": rng.choice([[], always(**{role: rng.randint(1, 6)})]),
        "fallback": {"replicas": {role: rng.randint(1, 6)}, "after": "15s"},
    } | rng.choice([{}, {"scaleToZero": {"after": "15s"}}])
    bounds = {"maxReplicas": most}
    return mixed_policy(bounds, bounds, **spec) if variants else policy(component=bounds, **spec)


def _any_fault(rng, snapshot):
    key, stale = rng.choice(list(snapshot.workloads)), Missing(Reason.STALE_DATA)
    gone = Missing(rng.choice([Reason.TARGET_NOT_FOUND, Reason.KUBERNETES_UNREACHABLE]))
    return rng.choice(
        [
            blind(snapshot),
            half_scraped(snapshot),
            with_traffic(snapshot, arrivals_per_s=stale),
            with_traffic(snapshot, ttft_s=stale),
            replace(snapshot, workloads=snapshot.workloads | {key: gone}),
        ]
    )


@pytest.mark.parametrize("variants", [False, True])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_no_count_falls_on_doubtful_data(seed, variants):
    rng, world = random.Random(seed), settled() if variants else trained()
    for _ in range(15):
        rules, state, time_s = _any_policy(rng, variants), world.state, world.time_s
        counts = {key: rng.randint(0, 9) for key in ((FAST, SLOW) if variants else (P, D))}
        sizes = {key: rng.choice([1, 1, 2]) for key in counts}
        for _ in range(6):
            time_s += rng.choice([15, 600])
            workloads = {
                key: Workload(count, count - (late := rng.randint(0, count // 2)), gpus_per_replica=sizes[key])
                for key, count in counts.items()
            }
            last = list(counts)[-1]
            workloads[last] = replace(workloads[last], stalled=rng.choice([0, late]))
            snapshot = with_traffic(world.snapshots[-1], arrivals_per_s=rng.choice([0.0, 1.0, 20.0, 90.0]))
            pool = rng.choice([None, rng.randint(0, 30)])
            snapshot = _any_fault(rng, replace(snapshot, time_s=time_s, workloads=workloads, gpu_allowance=pool))
            decision, state = step(rules, snapshot, State() if rng.random() < 0.2 else state)

            allowed = {key: min(counts[key], rules.workloads[key].max_replicas) for key in decision.targets}
            excess = sum(allowed[key] * sizes[key] for key in allowed) - (rules.spec.gpu_budget.max or 1000)
            taken = sum(max(allowed[key] - target, 0) * sizes[key] for key, target in decision.targets.items())
            assert taken <= (excess + max(sizes.values()) - 1 if excess > 0 else 0)
            counts |= decision.targets
