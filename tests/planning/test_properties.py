"""Invariants of `step`, for any readings."""

import copy
import functools
import itertools
import json
from dataclasses import asdict, replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from sla_planner.planning import (
    NO_REQUESTS,
    NOT_EXPOSED,
    EngineReadings,
    Histogram,
    Missing,
    Readings,
    Reason,
    Snapshot,
    State,
    Traffic,
    Workload,
    describe,
    step,
)
from tests.planning.world import D, P, World, policy, trained, with_engine, with_traffic

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None, phases=[Phase.generate])

plausible = st.floats(0, 1e9) | st.floats(0, 50) | st.floats(0, 1e-6) | st.just(0.0)
absent = st.sampled_from([NO_REQUESTS, NOT_EXPOSED, Missing(Reason.STALE_DATA)])


def histograms(numbers):
    return st.builds(Histogram, st.just((0.1, 1.0)), st.tuples(numbers, numbers, numbers), numbers, st.booleans())


def readings(values, spreads):
    traffic = st.builds(Traffic, values, values, spreads, spreads, spreads, spreads, values, values, st.booleans())
    engine = st.builds(EngineReadings, *[values] * 7)
    return st.builds(Readings, st.floats(1, 300), traffic, st.fixed_dictionaries({P: engine, D: engine}))


any_readings = readings(plausible, histograms(plausible)) | readings(
    plausible | st.floats() | absent, histograms(plausible | st.floats()) | absent
)
workload = st.builds(Workload, st.integers(0, 40), st.integers(0, 40), startup_s=st.none() | st.floats(0, 3600))
moments = st.tuples(st.floats(-30, 600), any_readings, st.fixed_dictionaries({P: workload, D: workload}))


@functools.cache
def experienced():
    return trained(30, ready={P: 6, D: 8})


@seeded
@given(st.booleans(), st.lists(moments, min_size=1, max_size=12))
@pytest.mark.slow
def test_counts_stay_in_bounds_and_every_number_is_finite(cold, sequence):
    bounded = policy(component={"minReplicas": 2, "maxReplicas": 20})
    state, time_s = State() if cold else experienced().state, experienced().time_s
    for gap_s, seen, workloads in sequence * 2:
        time_s += gap_s
        decision, state = step(bounded, Snapshot(time_s, seen, workloads), state)
        assert all(type(target) is int and 2 <= target <= 20 for target in decision.targets.values())
        json.dumps(asdict(decision), allow_nan=False)
        assert "\n" not in describe(bounded, decision)


@given(
    st.floats(0, 10),
    st.sets(st.sampled_from(["arrivals_per_s", "input_tokens", "output_tokens", "ttft_s", "itl_s", P, D]), min_size=1),
    st.sampled_from([Reason.NO_SERIES, Reason.STALE_DATA, Reason.PARTIAL_RESPONSE, Reason.INVALID_VALUE]),
)
@settings(seeded, max_examples=20)
@pytest.mark.slow
def test_missing_evidence_never_removes_a_replica(rate, lost, reason):
    def lose(snapshot):
        for name in lost:
            if name in (P, D):
                snapshot = with_engine(snapshot, name, running=Missing(reason), waiting=Missing(reason))
            else:
                snapshot = with_traffic(snapshot, **{name: Missing(reason)})
        return snapshot

    world = experienced().fork()
    world.run(rate, 25, lose)
    assert all(part.target >= part.current for d in world.decisions[-25:] for part in d.components.values())
    assert world.decisions[-1].fallback.reason is reason


@seeded
@given(st.floats(1, 150), st.floats(1, 3))
def test_more_demand_never_means_fewer_replicas(rate, factor):
    world = experienced()
    snapshot = replace(world.snapshots[-1], time_s=world.time_s + 15)
    less, more = (
        step(world.policy, with_traffic(snapshot, arrivals_per_s=r), world.state)[0] for r in (rate, rate * factor)
    )
    assert all(more.targets[role] >= less.targets[role] for role in (P, D))


@pytest.mark.parametrize("rate", [3, 11, 27])
@pytest.mark.slow
def test_steady_load_gives_a_steady_fleet(rate):
    world = World(ready={P: 10, D: 14}, seed=rate).after_a_day(rate)
    world.run(rate, 240)
    for role in (P, D):
        last = world.targets(role, 140)
        assert max(last) - min(last) <= 1
        assert sum(a != b for a, b in itertools.pairwise(last)) <= 3


def test_step_changes_none_of_its_arguments_and_survives_a_round_trip():
    world, adapter = experienced(), TypeAdapter(State)
    snapshot, stored = replace(world.snapshots[-1], time_s=world.time_s + 15), adapter.dump_json(world.state)
    decision, _ = step(world.policy, snapshot, world.state)
    assert adapter.dump_json(world.state) == stored
    assert step(world.policy, snapshot, adapter.validate_json(stored))[0] == decision


def test_a_state_whose_samples_have_other_columns_is_refused():
    adapter = TypeAdapter(State)
    regression = experienced().state.latency.hardware[P].regressions["ttft"]
    older = copy.copy(regression)
    object.__setattr__(older, "samples", regression.samples[:, :-1])
    hardware = replace(experienced().state.latency.hardware[P], regressions={"ttft": older})
    stored = adapter.dump_json(State(latency=replace(experienced().state.latency, hardware={P: hardware})))
    with pytest.raises(ValueError, match="other columns"):
        adapter.validate_json(stored)
