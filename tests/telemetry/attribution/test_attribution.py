"""Series go to the component and the policy that they belong to, once, or the doubt is named."""

import pytest

from sla_planner.planning import Reason
from sla_planner.policy import Role
from tests.stack.faults import FaultProxy
from tests.telemetry.scenes import (
    ITL_EDGES,
    Scene,
    Stage,
    about,
    dynamo_worker,
    each_of,
    frontend,
    gateway,
    given,
    histogram,
    pod,
    reason,
    reasons,
    sglang,
    static,
    subject,
    vllm,
)

ONE = subject(aggregated=["a-1"])


def by_selector(label, prefill, decode, **more):
    return subject(prefill={"selector": {label: prefill} | more}, decode={"selector": {label: decode} | more})


def running(readings):
    return [engine.running for engine in readings.engines.values()]


def twice(**labels):
    pages = {"a-1": vllm(), "a-2": vllm(), "front-1": frontend()}
    copies = [{label: values[n] for label, values in labels.items()} for n in (0, 1)]
    return Scene(
        *(pod(name, page, labels=copy, phase_s=-7 * n) for n, copy in enumerate(copies) for name, page in pages.items())
    )


@each_of(
    two_jobs=twice(job=("pods", "services")),
    one_port_by_two_addresses=twice(instance=("10.0.0.1:8000", "llama.serving.svc:8000")),
    two_prometheus_replicas=twice(prometheus_replica=("prometheus-0", "prometheus-1")),
    replicas_under_any_label=twice(origin=("east", "west")),
)
def test_pods_that_are_scraped_twice_count_once(stage):
    (observation,) = stage.observe(subject(aggregated=["a-1", "a-2"]))
    traffic = observation.readings.traffic
    assert (traffic.arrivals_per_s, sum(traffic.ttft_s.rates), traffic.ttft_s.mean) == about((10, 10, 0.4))
    assert (running(observation.readings), observation.in_flight) == ([16], {"a-1": 8, "a-2": 8})
    assert observation.readings.doubts == ()


@given(*(static(f"10.0.0.{n}:80", vllm(), {"job": job, "tier": "llm"}) for n in (1, 2) for job in ("one", "two")))
@pytest.mark.parametrize("selector", [{"tier": "llm"}, {"job": "one"}])
def test_addresses_that_are_scraped_twice_count_once(stage, selector):
    readings = stage.read(subject(aggregated={"selector": selector}))
    assert (readings.traffic.arrivals_per_s, running(readings), readings.doubts) == (about(10), [16], ())


@each_of(
    by_its_rank_alone=Scene(pod("a-1-rank-0", vllm())),
    by_both_names=Scene(pod("a-1-rank-0", vllm()), pod("a-1", vllm())),
    by_two_ranks=Scene(*(pod(f"a-1-rank-{n}", vllm(rate=2.5, running=4)) for n in (0, 1))),
)
def test_a_pod_that_is_named_with_a_rank_is_joined_to_its_pod(stage):
    (observation,) = stage.observe(ONE)
    assert (observation.readings.traffic.arrivals_per_s, observation.in_flight) == (about(5), {"a-1": 8})
    assert observation.readings.doubts == ()


@each_of(
    on_pods=Scene(
        pod("w-1", vllm(running=2) | dynamo_worker("prefill")),
        pod("w-2", vllm(running=30) | dynamo_worker("backend")),
    ),
    on_addresses=Scene(
        static("10.0.0.1:80", vllm(running=2) | dynamo_worker("prefill")),
        static("10.0.0.2:80", vllm(running=30) | dynamo_worker("backend")),
    ),
    on_one_address=Scene(
        static("10.0.0.1:80", vllm(running=2), {"dynamo_component": "prefill"}),
        static("10.0.0.1:80", vllm(running=30), {"dynamo_component": "backend"}),
    ),
)
def test_a_selector_takes_all_of_a_worker_s_series_though_only_some_have_its_label(stage):
    readings = stage.read(by_selector("dynamo_component", "prefill", "backend"))
    assert (running(readings), readings.traffic.arrivals_per_s, readings.doubts) == ([2, 30], about(5), ())
    assert sum(readings.traffic.itl_s.rates) == about(5)


@given(
    pod("a-1", vllm(rate=5), labels={"component": "llm"}),
    pod("a-1", vllm(rate=50), namespace="staging", labels={"component": "llm"}),
)
def test_a_selector_keeps_to_its_own_namespace_and_reports_a_choice_between_others(stage):
    selector = {"selector": {"component": "llm"}}
    home, away = stage.observe(subject(aggregated=selector), subject(namespace="third", aggregated=selector))
    assert (home.readings.traffic.arrivals_per_s, home.readings.doubts) == (about(5), ())
    assert away.readings.doubts[0].detail == 'aggregated: the selector matches the namespaces "serving" and "staging"'


@given(*(pod(model, vllm(model=model), labels={"component": "llm"}) for model in ("llama", "qwen")))
def test_a_selector_that_spans_two_models_is_ambiguous(stage):
    (doubt,) = stage.read(subject(aggregated={"selector": {"component": "llm"}})).doubts
    assert doubt.detail == 'aggregated: the selector matches the models "llama" and "qwen"'


@given(pod("p-1", sglang(kind="prefill") | dynamo_worker("prefill")), pod("d-1", sglang() | dynamo_worker("backend")))
@pytest.mark.parametrize(
    ("selector", "told"),
    [
        ({"dynamo_component": "worker"}, 'found "backend" and "prefill"; try selector: {dynamo_component: "backend"}'),
        ({"dynamo_component": "Backend "}, 'try selector: {dynamo_component: "backend"}'),
        ({"component": "backend"}, 'try selector: {dynamo_component: "backend"}'),
        ({"namespace": "servng", "pod": "d-1"}, 'try selector: {pod: "d-1", namespace: "serving"}'),
        ({"zzz": "1"}, 'there is no such label, only "dynamo_component", '),
        ({"pod": 'a"} or vector(1) #\n'}, r'no series has pod="a\"} or vector(1) #\n"; found "d-1" and "p-1"'),
    ],
)
def test_a_selector_that_matches_nothing_is_told_what_exists(stage, selector, told):
    readings = stage.read(subject(prefill=["p-1"], decode={"selector": selector}))
    assert reason(readings.engines[Role.DECODE].running) is Reason.SELECTOR_MATCHES_NOTHING
    assert told in readings.doubts[0].detail


@given(static('we"ird\\(host', vllm(), {"namespace": 'na"me|sp\\ace.*', "pod": "p(1)+é-0", "app": "x"}))
@pytest.mark.every_store
def test_label_values_reach_promql_only_as_text(stage):
    readings = stage.read(subject(aggregated={"selector": {"app": "x"}}))
    assert (readings.traffic.arrivals_per_s, readings.doubts) == (about(5), ())


@given(pod("a-1", vllm()), pod("front-1", frontend(), labels={"app": "frontend"}))
def test_a_frontend_selector_that_matches_nothing_is_a_doubt(stage):
    (doubt,) = stage.read(subject(spec={"frontend": {"selector": {"app": "front"}}}, aggregated=["a-1"])).doubts
    assert doubt.reason is Reason.SELECTOR_MATCHES_NOTHING
    assert doubt.detail.endswith('try selector: {app: "frontend"}')


@each_of(
    in_another_namespace=Scene(pod("a-1", vllm()), pod("front-1", frontend(), namespace="gateways")),
    with_no_namespace=Scene(pod("a-1", vllm()), static("10.0.0.9:80", frontend())),
    in_two_replicas=Scene(pod("a-1", vllm()), pod("front-1", frontend(4)), pod("front-2", frontend(6))),
    in_another_case=Scene(pod("a-1", vllm()), pod("front-1", frontend(model="Llama"))),
    serving_other_models_too=Scene(pod("a-1", vllm()), pod("front-1", frontend() | frontend(99, model="qwen"))),
    behind_a_gateway=Scene(pod("a-1", vllm()), pod("front-1", frontend()), pod("epp-1", gateway(11))),
    with_the_same_model_elsewhere=Scene(
        pod("a-1", vllm()),
        pod("front-1", frontend()),
        pod("a-1", vllm(), namespace="staging"),
        pod("front-1", frontend(99), namespace="staging"),
    ),
    of_workers_that_name_no_model=Scene(pod("a-1", dynamo_worker()), pod("front-1", frontend())),
    of_workers_that_name_a_path=Scene(
        pod("a-1", vllm(model="/models/x") | dynamo_worker()), pod("front-1", frontend())
    ),
    of_the_one_model_that_no_one_else_serves=Scene(
        pod("a-1", dynamo_worker()),
        pod("q-1", vllm(model="qwen")),
        pod("front-1", frontend() | frontend(99, model="qwen")),
    ),
    of_the_graph_with_the_same_name=Scene(
        pod("a-1", dynamo_worker()),
        pod("a-frontend-1", frontend()),
        pod("b-1", dynamo_worker()),
        pod("b-frontend-1", frontend(99)),
    ),
    of_the_same_dynamo_namespace=Scene(
        pod("a-1", dynamo_worker(dynamo_namespace="one")),
        pod("x-1", frontend(), labels={"dynamo_namespace": "one"}),
        pod("b-1", dynamo_worker(dynamo_namespace="two")),
        pod("y-1", frontend(99), labels={"dynamo_namespace": "two"}),
    ),
)
def test_the_frontend_is_found(stage):
    readings = stage.read(ONE)
    assert (readings.traffic.arrivals_per_s, readings.traffic.ttft_s.mean) == about((10, 0.4))
    assert (readings.traffic.counted_at_frontend, readings.doubts) == (True, ())


@each_of(
    of_another_model=Scene(pod("a-1", vllm() | dynamo_worker()), pod("front-1", frontend(99, model="qwen"))),
    of_another_namespace_s_workers=Scene(
        pod("a-1", vllm()), pod("a-1", vllm(), namespace="staging"), pod("front-1", frontend(99), namespace="staging")
    ),
)
def test_another_s_frontend_is_left_alone(stage):
    readings = stage.read(ONE)
    assert (readings.traffic.arrivals_per_s, readings.traffic.counted_at_frontend) == (about(5), False)
    assert readings.doubts == readings.notes == ()


@given(pod("a-1", vllm()), pod("a-1", vllm(), namespace="staging"), pod("epp-1", gateway(), namespace="gateways"))
def test_a_frontend_shared_with_other_workers_gives_way_to_the_engines_own_numbers(stage):
    readings = stage.read(ONE)
    assert (readings.traffic.arrivals_per_s, readings.doubts) == (about(5), ())
    assert reasons(readings.notes) == [Reason.AMBIGUOUS_SERIES]


@given(pod("p-1", dynamo_worker("prefill")), pod("d-1", vllm() | dynamo_worker()), pod("front-1", frontend()))
@pytest.mark.parametrize("lost", ["prefill", "decode"])
def test_a_wrong_selector_for_one_component_does_not_lose_the_frontend(stage, lost):
    readings = stage.read(subject(**{"prefill": ["p-1"], "decode": ["d-1"], lost: {"selector": {"job": "typo"}}}))
    assert (readings.traffic.arrivals_per_s, reasons(readings.doubts)) == (about(10), [Reason.SELECTOR_MATCHES_NOTHING])


@given(pod("a-1", dynamo_worker()), pod("front-1", frontend() | frontend(99, model="qwen")))
def test_a_frontend_that_cannot_be_told_is_a_doubt_until_a_selector_says_which(stage):
    (doubt,) = stage.read(ONE).doubts
    assert doubt.reason is Reason.AMBIGUOUS_SERIES
    assert doubt.detail.endswith('"llama" and "qwen"; choose with a frontend.selector like {model: "llama"}')
    readings = stage.read(subject(spec={"frontend": {"selector": {"model": "llama"}}}, aggregated=["a-1"]))
    assert (readings.traffic.arrivals_per_s, readings.doubts) == (about(10), ())


ROUTER = histogram("dynamo_component_router_inter_token_latency_seconds", 'router_id="1"', ITL_EDGES, 0.03, 10)


@given(
    pod("a-1", vllm()),
    pod("front-1", frontend() | ROUTER),
    pod("a-1", vllm(), namespace="staging"),
    pod("front-1", frontend() | frontend(model="qwen") | ROUTER, namespace="staging"),
)
def test_the_router_s_itl_by_request_is_used_only_where_it_is_all_one_model_s(stage):
    both = stage.observe(ONE, subject(namespace="staging", aggregated=["a-1"]))
    alone, shared = (one.readings.traffic.itl_s for one in both)
    assert (alone.mean, alone.per_token, shared.mean, shared.per_token) == (about(0.03), False, about(0.02), True)


FLEET = [(f"m{n}", f"team-{n % 2}") for n in range(6)]


@given(
    *(pod(f"{model}-w-1", vllm(running=n, model=model), namespace) for n, (model, namespace) in enumerate(FLEET)),
    *(pod(f"{model}-f-1", frontend(10 + n, model=model), namespace) for n, (model, namespace) in enumerate(FLEET)),
)
def test_many_policies_are_read_at_one_time_with_the_queries_of_one(store, scene):
    subjects = [subject(model, namespace, aggregated=[f"{model}-w-1"]) for model, namespace in FLEET]
    with FaultProxy(store.url) as proxy:
        Stage(proxy.url, scene).read(subjects[0])
        for_one = len(proxy.requests)
        observations = Stage(proxy.url, scene).observe(*subjects)
    assert len(proxy.requests) - for_one <= for_one + 2  # longer lists of pods fill a URL sooner
    assert {(request.method, request.params["time"]) for request in proxy.requests} == {
        ("GET", f"{scene.start_s + 300}.500")
    }
    assert [one.readings.traffic.arrivals_per_s for one in observations] == about(list(range(10, 16)))
    assert [running(one.readings) for one in observations] == [[n] for n in range(6)]


MANY = [f"a-model-with-a-long-name-{n}" for n in range(10)]


@given(*(pod(f"{name}-{role}-1", vllm(rate=n + 1)) for n, name in enumerate(MANY) for role in ("prefill", "decode")))
def test_pods_too_many_to_name_are_narrowed_by_the_role_in_their_names(store, scene):
    subjects = [subject(name, prefill=[f"{name}-prefill-1"], decode=[f"{name}-decode-1"]) for name in MANY]
    with FaultProxy(store.url) as proxy:
        observations = Stage(proxy.url, scene).observe(*subjects)
    assert any('pod=~".*decode.*"' in request.params["query"] for request in proxy.requests)
    assert [sum(one.readings.traffic.itl_s.rates) for one in observations] == about(list(range(1, 11)))


@given(
    *(pod(name, vllm(rate=3)) for name in ("llama-a", "llama-b")),
    pod("llama-other", vllm(rate=3), start_s=250),
    pod("llama-frontend", frontend()),
)
def test_the_series_of_a_pod_that_was_just_removed_do_not_cost_the_frontend(stage):
    assert stage.read(subject(aggregated=["llama-a", "llama-b"]), at_s=180.5).traffic.counted_at_frontend
    readings = stage.read(subject(aggregated=["llama-a"]), at_s=195.5)
    assert (readings.traffic.arrivals_per_s, readings.doubts, readings.notes) == (about(10), (), ())
    assert reasons(stage.read(subject(aggregated=["llama-a"])).notes) == [Reason.AMBIGUOUS_SERIES]
