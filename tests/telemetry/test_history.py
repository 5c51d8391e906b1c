"""The past is read as the present is, and says how many replicas were serving."""

import re
from dataclasses import replace

import pytest

from sla_planner.errors import PlannerError
from sla_planner.planning import Histogram, Missing, Reason, Workload
from sla_planner.policy import Role, ScaleTargetRef
from sla_planner.telemetry.attribution.series import pod_pattern
from sla_planner.telemetry.history import EARLIER_TEMPLATE, read_history
from tests.stack.faults import Fault, FaultProxy
from tests.telemetry.scenes import (
    Stage,
    about,
    dynamo_worker,
    frontend,
    given,
    pod,
    reason,
    static,
    subject,
    vllm,
)

LLAMA = subject(aggregated={})


def serving(snapshots, role=Role.AGGREGATED):
    return [getattr(snapshot.workloads[role], "ready", None) for snapshot in snapshots]


@given(
    pod("llama-prefill-5c8d7f9b4-aaaaa", vllm(rate=10, waiting=2) | dynamo_worker("prefill", rate=10)),
    pod("llama-decode-6b7c8d9f5-bbbbb", vllm(rate=10) | dynamo_worker(rate=10)),
    pod("llama-frontend-1", frontend(queued=12)),
)
@pytest.mark.every_store
def test_a_past_moment_reads_as_it_did_live(stage):
    stage = Stage(stage.url, stage.scene, interval_s=30)
    past = stage.history(subject(prefill={}, decode={}))[0][-1]
    pods = subject(prefill=["llama-prefill-5c8d7f9b4-aaaaa"], decode=["llama-decode-6b7c8d9f5-bbbbb"])
    assert past.time_s == stage.time(300)
    outputs = past.readings.traffic.output_tokens  # their spread serves only a backtest
    traffic = replace(past.readings.traffic, output_tokens=Histogram((), (sum(outputs.rates),), outputs.mean))
    assert outputs.edges
    live = stage.read(pods, at_s=300)
    engines = {key: replace(engine, replicas=()) for key, engine in live.engines.items()}  # they are read only live
    assert replace(past.readings, traffic=traffic) == replace(live, engines=engines)
    assert past.readings.traffic.arrivals_per_s == about(10)


@given(
    pod("llama-5c8d7f9b4-aaaaa", vllm(), end_s=150),
    pod("llama-6b7c8d9f5-bbbbb", vllm()),
    pod("llama-6b7c8d9f5-ccccc", vllm(), start_s=105, end_s=225),
    pod("llama-prefill-6b7c8d9f5-ddddd", vllm(rate=99)),
    pod("llama-prefill-0", vllm(rate=99)),
    pod("llama-6b7c8d9f5-eeeee", vllm(rate=99), namespace="other"),
)
def test_pods_that_no_longer_exist_are_known_by_their_names(stage):
    (snapshots,) = stage.history(LLAMA)
    assert serving(snapshots) == [2, 2, 3, 3, 2, 2, 2, 1, 1]
    assert [snapshot.readings.traffic.arrivals_per_s for snapshot in (snapshots[0], snapshots[-1])] == about([10, 5])


@given(*(static(f"10.0.0.{n}:8000", vllm(), {"component": "decode" if n else "prefill"}) for n in range(3)))
def test_selectors_need_no_pod_labels(stage):
    roles = {role: {"selector": {"component": role}} for role in ("prefill", "decode")}
    (snapshots,) = stage.history(subject(**roles))
    assert (set(serving(snapshots, Role.PREFILL)), set(serving(snapshots, Role.DECODE))) == ({1}, {2})
    assert snapshots[-1].readings.traffic.completions_per_s == about(10)


CLIQUES = [f"llama-0-decode-{n}-decode-{part}-x2k4{n}" for n in (0, 1) for part in ("ldr", "wkr")]


@given(*(pod(name, vllm()) for name in ("llama-0", "llama-0-1", "llama-1", "llama-1-1", *CLIQUES)))
@pytest.mark.parametrize(
    "target", [{"kind": "LeaderWorkerSet"}, {"kind": "DynamoGraphDeployment", "component": "Decode"}]
)
def test_a_leader_and_its_workers_are_one_replica(stage, target):
    groups = subject(aggregated={"scaleTargetRef": {"name": "llama"} | target})
    assert set(serving(stage.history(groups)[0])) == {2}


@given(
    pod("llama-5c8d7f9b4-aaaaa", vllm(), end_s=120),
    pod("llama-5c8d7f9b4-aaaaa", vllm(), start_s=705),
    length_s=900,
)
@pytest.mark.every_store
def test_a_gap_is_missing_and_never_zero(stage):
    (snapshots,) = stage.history(LLAMA)
    gap = [one for one in snapshots if stage.time(150) <= one.time_s < stage.time(705)]
    assert len(gap) == 19
    for snapshot in gap:
        assert reason(snapshot.readings.traffic.arrivals_per_s) in (Reason.STALE_DATA, Reason.NO_SERIES)
        assert isinstance(snapshot.workloads[Role.AGGREGATED], Missing)
    trusted = [one.readings.traffic.arrivals_per_s for one in snapshots if not one.readings.doubts]
    assert trusted == about([5] * len(trusted))
    assert len(trusted) >= 9


@given(*(pod(f"m{n}-5c8d7f9b4-aaaaa", vllm(rate=n + 1, model=f"m{n}")) for n in range(8)))
def test_many_policies_share_the_queries_of_one(store, scene):
    subjects = [subject(f"m{n}", aggregated={}) for n in range(8)]
    with FaultProxy(store.url) as proxy:
        stage = Stage(proxy.url, scene)
        stage.history(subjects[0])
        for_one = len(proxy.requests)
        histories = stage.history(*subjects)
        assert len(proxy.requests) - for_one <= for_one + 2  # longer lists of pods fill a URL sooner
    assert [history[-1].readings.traffic.arrivals_per_s for history in histories] == about(list(range(1, 9)))


@given(pod("llama-5c8d7f9b4-aaaaa", vllm()), length_s=1800, scrape_s=60)
def test_a_long_span_comes_in_chunks_and_one_that_is_too_large_is_halved(store, scene):
    def refuse_long_ranges(request):
        if (
            float(request.params.get("end", 0)) - float(request.params.get("start", 0)) > 1000
            and "query" in request.params
        ):
            return 422, b'{"status": "error", "error": "query processing would load too many samples into memory"}'
        return None

    with FaultProxy(store.url) as proxy:
        proxy.intercept = refuse_long_ranges
        stage = Stage(proxy.url, scene)
        chunks = list(read_history(stage.telemetry.client, [LLAMA], stage.time(200), stage.time(), 10))
    assert [chunk.progress for chunk in chunks] == about([80 / 161, 160 / 161, 1])
    snapshots = [snapshot for chunk in chunks for snapshot in chunk.snapshots["serving/llama"]]
    assert [snapshot.time_s for snapshot in snapshots] == [stage.time(at_s) for at_s in range(200, 1801, 10)]
    assert [snapshot.readings.traffic.arrivals_per_s for snapshot in snapshots] == about([5] * 161)


@given(pod("llama-5c8d7f9b4-aaaaa", vllm()))
def test_a_failure_is_raised_and_not_taken_for_a_gap(store, scene):
    with FaultProxy(store.url) as proxy:
        proxy.only = lambda request: "rate(vllm:request_success" in request.params.get("query", "")
        proxy.fault = Fault.UNAVAILABLE
        with pytest.raises(PlannerError, match="answered 503"):
            Stage(proxy.url, scene).history(LLAMA)


@given(pod("llama-5c8d7f9b4-aaaaa", vllm() | {"my_queue": lambda time_s: time_s}))
def test_a_policy_s_own_queries_are_read_in_the_past_too(stage):
    (snapshots,) = stage.history(subject(aggregated={"queries": {"waiting": "my_queue"}}))
    assert [one.readings.engines[Role.AGGREGATED].waiting for one in snapshots] == list(range(60, 301, 30))


@given(pod("llama-5c8d7f9b4-aaaaa", vllm()))
def test_a_window_that_began_before_the_last_rollout_ended_has_an_earlier_template(stage):
    now = Workload(4, 4, gpus_per_replica=2, startup_s=90, template="present")
    known = replace(LLAMA, workloads={Role.AGGREGATED: now}, template_since_s={Role.AGGREGATED: stage.time(170)})
    past = [snapshot.workloads[Role.AGGREGATED] for snapshot in stage.history(known)[0]]
    then = replace(now, desired=1, ready=1)
    assert past == [replace(then, template=EARLIER_TEMPLATE)] * 5 + [then] * 4


@given(pod("qwen-5c8d7f9b4-aaaaa", vllm()))
def test_a_policy_with_no_series_is_missing_at_every_step(stage):
    (snapshots,) = stage.history(LLAMA)
    assert [snapshot.time_s for snapshot in snapshots] == [stage.time(at_s) for at_s in range(60, 301, 30)]
    assert {reason(snapshot.readings.traffic.arrivals_per_s) for snapshot in snapshots} == {Reason.NO_SERIES}


GRAPH = {"kind": "DynamoGraphDeployment", "name": "llama", "component": "Decode"}
ADAPTER = {"kind": "DynamoGraphDeploymentScalingAdapter", "name": "llama-v2-decode"}
LONG = "a-model-with-a-very-long-name-indeed-and-its-decoders"


@pytest.mark.parametrize(
    ("target", "own", "foreign"),
    [
        ({"name": "llama"}, "llama-7d9f8b6c5-x2k4p", "llama-prefill-7d9f8b6c5-x2k4p"),
        ({"name": "llama"}, "llama-bcdfghjkl-x2k4p", "llama-prefill-x2k4p"),
        ({"name": "llama"}, "llama-abc123-00001", "llama-70b-0"),
        ({"name": "llama.v2"}, "llama.v2-7d9f8b6c5-x2k4p", "llama-v2-7d9f8b6c5-x2k4p"),
        ({"name": LONG}, f"{LONG}-7d9fx2k4p", f"{LONG}-0"),
        ({"kind": "StatefulSet", "name": "llama"}, "llama-12", "llama-3-0"),
        ({"kind": "LeaderWorkerSet", "name": "llama"}, "llama-3-1", "llama-prefill-0"),
        (
            {"kind": "DynamoGraphDeployment", "name": "llama", "component": "DecodeWorker"},
            "llama-decodeworker-7d9f8b6c5-x2k4p",
            "llama-prefillworker-7d9f8b6c5-x2k4p",
        ),
        (GRAPH, "llama-decode-1a2b3c4d-7d9f8b6c5-x2k4p", "llama-decode-big-1a2b3c4d-7d9f8b6c5-x2k4p"),
        (GRAPH, "llama-0-decode-x2k4p", "llama-0-prefill-x2k4p"),
        (GRAPH, "llama-0-decode-3-decode-ldr-x2k4p", "llama-70b-0-decode-3-decode-ldr-x2k4p"),
        (
            GRAPH | {"name": LONG[:36]},
            f"{LONG[:36]}-decode-1a2b3c4d-7d9f8x2k4p",
            f"{LONG[:36]}-decode-big-1a2b3c4d-7x2k4p",
        ),
        (GRAPH | {"name": LONG}, f"{LONG[:19]}-9f3c-0-decode-x2k4p", "another-model-9f3c-0-decode-x2k4p"),
        (GRAPH | {"kind": "DisaggregatedSet"}, "llama-1a2b3c4d-decode-2-1", "llama-1a2b3c4d-prefill-2-1"),
        (GRAPH | {"kind": "DisaggregatedSet"}, "llama-0-99aa00bb-decode-3", "llama-big-decode-3"),
        (ADAPTER, "llama-v2-0-decode-x2k4p", "llama-0-decode-x2k4p"),
    ],
)
def test_a_workload_claims_its_own_pod_names_and_no_neighbour_s(target, own, foreign):
    pattern = pod_pattern(ScaleTargetRef.model_validate(target))
    assert re.fullmatch(pattern, own)
    assert not re.fullmatch(pattern, foreign)
