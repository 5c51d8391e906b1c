"""Situations that have broken other autoscalers, from Prometheus's samples through to the count and its reason."""

import pytest

from sla_planner.planning import Reason
from sla_planner.policy import Role
from tests.stack.faults import Fault, FaultProxy
from tests.telemetry.scenes import (
    ITL_EDGES,
    Scene,
    Stage,
    about,
    counter,
    dynamo_worker,
    each_of,
    frontend,
    gateway,
    given,
    histogram,
    pod,
    renamed,
    sglang,
    subject,
    until,
    vllm,
    without,
)

PREFILLS, DECODES = ([f"{prefix}-{n}" for n in range(4)] for prefix in "pd")
TEN = [f"a-{n}" for n in range(10)]
APART = subject(prefill=["p-1"], decode=["d-1"])
EMPTY = b'{"status": "success", "data": {"resultType": "vector", "result": []}}'


def outcome(decision):
    """The counts, and why the planner is in fallback."""
    return list(decision.targets.values()), decision.fallback and decision.fallback.reason


def proposed_by(decision):
    return [component.adjustments[0].reason for component in decision.components.values()]


@given(*(pod(name, vllm(rate=0, running=0, kv=0)) for name in PREFILLS + DECODES), scrape_s=60, length_s=3600)
def test_idle_is_not_fallback_and_goes_down_to_the_minimum_after_the_delay(stage):
    decisions = stage.decide(subject(prefill=PREFILLS, decode=DECODES), replicas=4, since_s=240, every_s=240)
    assert (outcome(decisions[0]), outcome(decisions[-1])) == (([4, 4], None), ([1, 1], None))
    assert proposed_by(decisions[-1]) == [Reason.IDLE, Reason.IDLE]


HOUR = {"scrape_s": 60, "length_s": 3600}
UNKNOWN = [pod(name, {"acme_requests_total": counter(10)}) for name in DECODES]
AT_REST = frontend(rate=0, inflight=0)
CHOSEN = {"frontend": {"selector": {"model": "llama"}}}
HELD, IDLE = ([4], Reason.SIGNAL_MISSING), ([1], None)


@pytest.mark.parametrize(
    ("scene", "spec", "expected"),
    [
        pytest.param(Scene(*UNKNOWN, **HOUR), {}, HELD, id="another server"),
        pytest.param(Scene(*UNKNOWN[1:], pod("d-0", vllm(rate=0, running=0)), **HOUR), {}, HELD, id="one at rest"),
        pytest.param(Scene(*UNKNOWN, pod("front-1", AT_REST), **HOUR), {}, HELD, id="a frontend that is only near"),
        pytest.param(Scene(*UNKNOWN, pod("front-1", AT_REST), **HOUR), CHOSEN, IDLE, id="its own frontend"),
        pytest.param(
            Scene(*UNKNOWN, pod("front-1", AT_REST), pod("front-2", {}, up=0), **HOUR), CHOSEN, HELD, id="half of it"
        ),
    ],
)
def test_pods_with_no_engine_series_are_idle_only_if_their_frontend_says_so(stage, spec, expected):
    decisions = stage.decide(subject(spec=spec, aggregated=DECODES), replicas=4, since_s=240, every_s=240)
    assert outcome(decisions[-1]) == expected
    assert expected is IDLE or all(outcome(decision) == HELD for decision in decisions)


@given(*UNKNOWN, **HOUR)
def test_an_unknown_server_is_idle_if_the_policy_s_own_queries_say_so(stage):
    spec = {"queries": dict.fromkeys(("arrivals", "completions"), "vector(0)")}
    workers = {"pods": DECODES, "queries": dict.fromkeys(("running", "waiting"), "vector(0)")}
    assert outcome(stage.decide(subject(spec=spec, aggregated=workers), 4, since_s=240, every_s=240)[-1]) == IDLE


@given(*(pod(name, until(240, vllm())) for name in DECODES), **HOUR)
def test_a_planner_that_starts_after_the_series_vanished_holds(stage):
    decisions = stage.decide(subject(aggregated=DECODES), replicas=4, since_s=600, every_s=480)
    assert [outcome(decision) for decision in decisions] == [HELD] * len(decisions)


@given(*(pod(name, vllm(rate=8)) for name in TEN))
def test_an_empty_answer_under_load_holds(store, scene):
    with FaultProxy(store.url) as proxy:
        proxy.intercept = lambda request: (200, EMPTY) if float(request.params["time"]) > scene.start_s + 100 else None
        decisions = Stage(proxy.url, scene).decide(subject(aggregated=TEN), replicas=10, until_s=3000, every_s=240)
    assert decisions[0].arrivals_per_s == about(80)
    assert [outcome(decision) for decision in decisions[1:]] == [([10], Reason.NO_SERIES)] * (len(decisions) - 1)


@given(*(pod(name, vllm(rate=0.1, running=0)) for name in TEN))
@pytest.mark.parametrize("query", ["vector(0) / 0", "vector(1) / 0", "vector(-1) / 0", "vector(-5)"])
def test_an_impossible_rate_never_reaches_arithmetic(stage, query):
    decision = stage.decide(subject(spec={"queries": {"arrivals": query}}, aggregated=TEN), 10, since_s=240)[-1]
    assert (outcome(decision), decision.arrivals_per_s) == (([10], Reason.INVALID_VALUE), None)


@given(*(pod(name, vllm()) for name in TEN))
def test_a_misspelt_metric_holds_and_is_named_with_the_nearest(stage):
    typo = subject(aggregated={"pods": TEN, "queries": {"waiting": "sum(vllm:num_request_waiting)"}})
    decision = stage.decide(typo, 10, since_s=240)[-1]
    assert outcome(decision) == ([10], Reason.QUERY_FAILED)
    assert 'spec.components.aggregated.queries.waiting ("sum(vllm:num_request_waiting)")' in decision.fallback.detail
    assert (
        'no metric vllm:num_request_waiting, and the nearest are "vllm:num_requests_waiting"'
        in decision.fallback.detail
    )


@given(*(pod(name, vllm(rate=0, running=0)) for name in DECODES), scrape_s=60, length_s=1440)
def test_prometheus_failing_every_other_cycle_is_one_steady_state(store, scene):
    with FaultProxy(store.url) as proxy:
        proxy.only = lambda request: float(request.params["time"]) // 120 % 2 == 0
        proxy.fault = Fault.UNAVAILABLE
        decisions = Stage(proxy.url, scene).decide(subject(aggregated=DECODES), 4, since_s=240, every_s=120)
    assert {decision.targets[Role.AGGREGATED] for decision in decisions} == {4}
    assert {decision.fallback.reason for decision in decisions} <= {Reason.PROMETHEUS_UNREACHABLE, Reason.RECOVERING}


def overloaded_sglang(prefill_as):
    return Scene(
        pod("p-1", sglang(kind="prefill", waiting=60) | dynamo_worker(prefill_as)),
        pod("d-1", sglang(kind="decode", waiting=60, kv=0.99) | dynamo_worker("backend")),
        pod("front-1", frontend(rate=20, finished=5, inflight=136, queued=128, ttft=2)),
    )


@each_of(as_they_should=overloaded_sglang("prefill"), with_prefill_as_backend=overloaded_sglang("backend"))
def test_sglang_workers_are_found_and_scaled_whatever_they_register_as(stage):
    decision = stage.decide(APART, replicas=1, since_s=240)[-1]
    assert min(decision.targets.values()) > 1
    assert (proposed_by(decision), decision.fallback.reason) == ([Reason.UNDER_PRESSURE] * 2, Reason.LEARNING)


def selecting(label, prefill, decode):
    return subject(prefill={"selector": {label: prefill}}, decode={"selector": {label: decode}})


@given(pod("p-1", sglang(kind="prefill") | dynamo_worker("prefill")), pod("d-1", sglang() | dynamo_worker("backend")))
def test_selectors_for_names_that_do_not_exist_hold_and_are_corrected(stage):
    decision = stage.decide(selecting("dynamo_component", "worker", "decode"), 3, since_s=240)[-1]
    assert outcome(decision) == ([3, 3], Reason.SELECTOR_MATCHES_NOTHING)
    assert [doubt.detail for doubt in stage.read(selecting("dynamo_component", "worker", "decode")).doubts] == [
        'prefill: no series has dynamo_component="worker"; found "prefill" and "backend"; '
        'try selector: {dynamo_component: "prefill"}',
        'decode: no series has dynamo_component="decode"; found "backend" and "prefill"; '
        'try selector: {dynamo_component: "backend"}',
    ]


@given(pod("p-1", vllm() | dynamo_worker("backend")), pod("d-1", vllm() | dynamo_worker("backend")))
def test_one_name_for_both_components_is_reported_as_ambiguous(stage):
    decision = stage.decide(selecting("dynamo_component", "backend", "backend"), 3, since_s=240)[-1]
    assert outcome(decision) == ([3, 3], Reason.AMBIGUOUS_SERIES)


@given(
    pod("a-1", vllm() | dynamo_worker(dynamo_namespace="ns_c76086f3")),
    pod("b-1", vllm() | dynamo_worker(dynamo_namespace="billing")),
)
def test_a_namespace_with_a_hash_suffix_is_offered_as_the_near_match(stage):
    decision = stage.decide(subject(aggregated={"selector": {"dynamo_namespace": "ns"}}), 3, since_s=240)[-1]
    assert outcome(decision) == ([3], Reason.SELECTOR_MATCHES_NOTHING)
    assert decision.fallback.detail.endswith('try selector: {dynamo_namespace: "ns_c76086f3"}')


BUSY = vllm(rate=5, running=20, ttft=0.4, itl=0.04, kv=0.7)
BUSY_OLD = renamed(
    renamed(without(BUSY, "request_time_per"), "inter_token_latency", "time_per_output_token"), ":kv_", ":gpu_"
)
STEPS = histogram("vllm:time_per_output_token_seconds", 'engine="0",model_name="llama"', ITL_EDGES, 0.06, 5 * 33)


@given(*(pod(name, without(vllm(), "request_time_per", "inter_token") | STEPS) for name in ("a-1", "a-2")))
def test_a_step_that_yields_three_tokens_is_not_one_slow_token(stage):
    two = subject(aggregated=["a-1", "a-2"])
    live, past = stage.read(two), stage.history(subject(aggregated={"selector": {"job": "pods"}}))[0][-1].readings
    assert (live.traffic.itl_s.mean, past.traffic.itl_s.mean) == about((0.02, 0.02))
    decision = stage.decide(two, 2)[-1]
    assert decision.targets[Role.AGGREGATED] <= 2
    assert Reason.UNDER_PRESSURE not in proposed_by(decision)
    assert decision.attainment > 0.95


DISGUISES = {
    "plain": [pod("a-1", BUSY, "plain"), pod("a-2", BUSY, "plain")],
    "ranked": [pod("a-1-rank-0", BUSY, "ranked"), pod("a-2-rank-0", BUSY, "ranked")],
    "rolling": [pod("a-1", BUSY_OLD | BUSY, "rolling"), pod("a-2", BUSY_OLD, "rolling")],
    "twice": [pod(name, BUSY, "twice", {"job": job}) for name in ("a-1", "a-2") for job in ("pods", "services")],
}


@given(*(target for targets in DISGUISES.values() for target in targets))
@pytest.mark.parametrize("namespace", ["ranked", "rolling", "twice"])
def test_ranks_renames_and_double_scrapes_change_no_decision(stage, namespace):
    plain, disguised = (
        stage.decide(subject(namespace=name, aggregated=["a-1", "a-2"]), 2, since_s=210)[-1]
        for name in ("plain", namespace)
    )
    assert (outcome(disguised), proposed_by(disguised)) == (outcome(plain), proposed_by(plain))
    assert (disguised.arrivals_per_s, plain.fallback.reason) == (about(10), Reason.LEARNING)


@each_of(
    in_a_pod_that_is_not_ready=Scene(pod("a-1", vllm()), pod("a-2", vllm(waiting=40))),
    in_the_gateway=Scene(pod("a-1", vllm()), pod("epp-1", gateway(rate=5, queue=200))),
    in_the_frontend=Scene(pod("a-1", vllm()), pod("front-1", frontend(rate=5, queued=200, inflight=208))),
)
def test_requests_count_wherever_they_wait(stage):
    decision = stage.decide(subject(aggregated={"pods": ["a-1"], "unready": ["a-2"]}), 1, since_s=240)[-1]
    assert decision.targets[Role.AGGREGATED] > 1
    assert proposed_by(decision) == [Reason.UNDER_PRESSURE]


@given(*(pod(name, vllm(rate=3, waiting=lambda time_s: 7 * time_s, ttft=2)) for name in ("a-1", "a-2")))
def test_a_saturated_fleet_is_sized_for_what_arrives(stage):
    decision = stage.decide(subject(aggregated=["a-1", "a-2"]), 2, since_s=60, until_s=120)[-1]
    assert (decision.arrivals_per_s, proposed_by(decision)) == (about(20), [Reason.UNDER_PRESSURE])
    assert decision.components[Role.AGGREGATED].adjustments[0].after >= 7


@given(pod("a-1", vllm(rate=0, running=106, waiting=15)), length_s=600)
def test_an_engine_that_makes_no_tokens_is_stuck(stage):
    decision = stage.decide(subject(aggregated=["a-1"]), 1, every_s=60)[-1]
    assert decision.fallback.reason is Reason.ENGINE_STUCK
    assert decision.targets[Role.AGGREGATED] <= 2
