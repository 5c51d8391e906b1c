"""What the rule may and may not do, for any objective, start-up time and history."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from sla_planner.planning import Histogram, Reason, State, warm_start
from tests.planning.world import A, aggregated, blind, policy, reasons, with_engine, with_traffic

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(derandomize=True, deadline=None, max_examples=6, database=None, phases=[Phase.generate])

attainments = st.sampled_from(["90%", "95%", "99%", "99.9%", "99.99%"])
startups_s = st.sampled_from([5, 60, 600, 7200])
histories = st.lists(st.tuples(st.floats(0.2, 5), st.integers(2, 15)), min_size=1, max_size=4)  # rates and cycles


def in_charge(attainment, startup_s, history=(), replicas=6, rate=4, cycle_s=60):
    """A fleet that is watched through the `history` and ten cycles at `rate`. A replica takes about 3 a second."""
    objective = {"ttft": "1s", "itl": "50ms", "attainment": attainment}
    spec = policy(roles=(A,), objective=objective, component={"maxReplicas": 64})
    world = aggregated(replicas, spec, startup_s=startup_s, cycle_s=cycle_s)
    past = [world.snapshot(each) for each, minutes in (*history, (rate, 10)) for _ in range(minutes)]
    world.state = warm_start(spec, past, State())
    return world


@seeded
@given(attainments, startups_s, histories, st.floats(0.1, 0.95))
def test_while_load_falls_and_nothing_waits_or_misses_the_count_never_rises(attainment, startup_s, history, fall):
    world = in_charge(attainment, startup_s, history)
    world.run(4, 3)
    world.seed = None
    for minute in range(1, 20):
        decision = world.run(3.5 * fall**minute)
        part = decision.components[A]
        foretold = part.rule is not None and part.rule.period_s is not None
        assert (
            part.target <= part.current or foretold or decision.miss_share > 1 - world.policy.spec.objective.attainment
        )


@pytest.mark.parametrize("attainment", ["99%", "99.9%"])
@pytest.mark.parametrize("fade", [0, 30], ids=["at once", "slowly"])
@pytest.mark.slow
def test_a_trickle_after_a_busy_time_gets_no_more_replicas_and_soon_the_minimum(attainment, fade):
    world = in_charge(attainment, 60, [(12, 20)], replicas=7, rate=12)
    before = world.run(12, 10).targets[A]
    for rate in np.geomspace(12, 1 / 60, fade + 1)[1:]:
        world.run(rate)
    decision = world.run(1 / 60, 70)
    assert max(world.targets(A, 70 + fade)) <= before
    assert (decision.targets[A], reasons(decision, A)[0]) in ((1, Reason.SIZED), (1, Reason.IDLE))


@seeded
@given(attainments, startups_s, st.integers(2, 6))
@pytest.mark.slow
def test_a_fleet_that_misses_far_less_than_its_budget_is_tried_smaller(attainment, startup_s, batch):
    """The engine understates its batch limit, so the model expects misses at loads where there are none."""
    world = in_charge(attainment, startup_s, replicas=12, cycle_s=300)
    cycles = 72 + startup_s // 15  # a replica that is tried away takes a start-up to get back
    world.after_a_day(2).run(2, cycles, lambda snapshot: with_engine(snapshot, A, batch_limit=batch / 2))
    assert world.attainment(cycles) == 1
    assert world.desired(A) < max(world.targets(A, cycles))


@seeded
@given(attainments, startups_s, st.floats(0.15, 0.4))
@pytest.mark.slow
def test_misses_that_no_count_would_remove_buy_no_replicas(attainment, startup_s, share):
    def some_are_late(snapshot):
        seen = snapshot.readings.traffic.ttft_s
        rate = sum(seen.rates)
        return with_traffic(snapshot, ttft_s=Histogram((1.0,), (rate * (1 - share), rate * share), seen.mean))

    def after_twelve_hours(distort):
        world = in_charge(attainment, startup_s, cycle_s=300)
        world.state = warm_start(world.policy, [distort(world.snapshot(4)) for _ in range(72)], State())
        return world.run(4, 72, distort).targets[A]

    assert after_twelve_hours(some_are_late) <= after_twelve_hours(lambda snapshot: snapshot) + 1


@seeded
@given(attainments, startups_s, histories, st.floats(1, 20))
def test_a_standing_queue_adds_replicas_at_once(attainment, startup_s, history, each):
    world = in_charge(attainment, startup_s, history, replicas=12)
    world.seed = None

    def queued(snapshot):
        waiting, seen = (2 + each) * world.ready[A], snapshot.readings.traffic.ttft_s
        late = replace(seen, rates=(*[0.0] * len(seen.edges), sum(seen.rates)), mean=waiting / 4)
        return with_engine(with_traffic(snapshot, ttft_s=late), A, waiting=waiting)

    decision = world.run(4, 2, queued, act=False)
    assert decision.targets[A] > 12
    assert reasons(decision, A)[0] in (Reason.UNDER_PRESSURE, Reason.SIZED)


def test_a_failed_read_each_ten_minutes_does_not_keep_replicas_with_a_slow_start_up():
    def after_two_hours(distort):
        world = in_charge("95%", 600, [(8, 10)], replicas=4, rate=8)
        for _ in range(12):
            world.run(1, 9)
            world.run(1, 1, distort)
        return world.desired(A)

    assert after_two_hours(blind) == after_two_hours(lambda snapshot: snapshot) == 1
