"""Every request is demand however it ends, and a signal is taken from the source that sees the most requests."""

import pytest

from sla_planner.planning import NOT_EXPOSED, Reason, ReplicaReadings
from sla_planner.policy import Role
from tests.telemetry.scenes import (
    ITL_EDGES,
    TOKEN_EDGES,
    TTFT_EDGES,
    Scene,
    about,
    counter,
    each_of,
    frontend,
    gateway,
    given,
    histogram,
    pod,
    reason,
    reasons,
    sglang,
    subject,
    vllm,
    without,
)

ONE = subject(aggregated=["a-1"])
LABELS = 'engine="0",model_name="llama"'


def outcomes(traffic):
    rates = (traffic.completions_per_s, traffic.refused_per_s, traffic.failed_per_s, traffic.aborted_per_s)
    return traffic.arrivals_per_s, *(None if rate == NOT_EXPOSED else rate for rate in rates)


def responses(**by_status):
    labels = 'handler="/v1/chat/completions",method="POST"'
    return {f'http_requests_total{{{labels},status="{status[1:]}"}}': counter(n) for status, n in by_status.items()}


def first_tokens(per_s):
    return histogram("vllm:time_to_first_token_seconds", LABELS, TTFT_EDGES, 0.2, per_s)


REFUSALS = {'vllm:admission_rejections_total{model_name="llama",reason="max_num_queued_reqs"}': counter(30)}


@given(pod("a-1", vllm(rate=25) | first_tokens(45) | REFUSALS))
def test_vllm_s_refused_and_aborted_requests_are_demand(stage):
    assert outcomes(stage.read(ONE).traffic) == about((75, 25, 30, None, 20))


@given(pod("a-1", vllm(rate=25) | REFUSALS | responses(_2xx=35, _5xx=34, _4xx=50), labels={"app": "llm"}))
@pytest.mark.parametrize("selector", [None, {"app": "llm", "engine": "0"}])
def test_requests_given_up_in_the_queue_and_server_errors_count_but_client_errors_do_not(stage, selector):
    llama = subject(aggregated={"pods": ["a-1"], "selector": selector}) if selector else ONE
    assert outcomes(stage.read(llama).traffic) == about((69, 25, 30, 4, 10))


@given(pod("a-1", vllm(rate=25) | first_tokens(25.5)))
def test_two_counts_that_differ_a_little_show_no_aborts(stage):
    assert outcomes(stage.read(ONE).traffic) == about((25.5, 25, None, None, 0))


def dynamo_errors(**by_type):
    labels = 'model="llama",status="error"'
    return {f'dynamo_frontend_requests_total{{{labels},error_type="{t}"}}': counter(n) for t, n in by_type.items()}


@given(
    pod("a-1", vllm(rate=10)),
    pod("front-1", frontend(50, 10) | dynamo_errors(overload=4, cancelled=3, internal=2, validation=31)),
)
def test_dynamo_s_errors_are_told_apart_and_invalid_requests_are_no_demand(stage):
    assert outcomes(stage.read(ONE).traffic) == about((19, 10, 4, 2, 3))


@given(pod("front-1", frontend(3, 0) | dynamo_errors(not_found=3)))
def test_requests_for_a_model_that_dynamo_no_longer_finds_are_demand(stage):
    assert outcomes(stage.read(subject(aggregated=[])).traffic)[:3] == about((3, 0, 3))


def together(one, other):
    return {name: lambda time_s, name=name: one[name](time_s) + other[name](time_s) for name in one}


def durations(value, per_s):
    return histogram("dynamo_frontend_request_duration_seconds", 'model="llama"', (1, 5), value, per_s)


@given(
    pod("a-1", vllm(rate=10)),
    pod(
        "front-1",
        frontend(40, 10) | dynamo_errors(overload=10, validation=20) | together(durations(4, 10), durations(0, 30)),
    ),
)
def test_rejected_requests_are_not_fast_answers(stage):
    e2e = stage.read(subject(aggregated=["a-1"], spec={"objective": {"e2e": "5s"}})).traffic.e2e_s
    assert (e2e.rates, e2e.mean) == about(((0, 10, 0), 4))


@given(pod("a-1", vllm(rate=10) | responses(_2xx=10, _4xx=30)), pod("epp-1", gateway(rate=40)))
def test_invalid_requests_that_a_gateway_passes_on_are_no_demand(stage):
    assert stage.read(ONE).traffic.arrivals_per_s == about(10)


def gateway_errors(code, value):
    return {f'llm_d_epp_request_error_total{{model_name="llama",error_code="{code}"}}': value}


@each_of(
    steadily=Scene(pod("epp-1", gateway_errors("ServiceUnavailable", counter(3)))),
    for_the_first_time=Scene(pod("epp-1", gateway_errors("ServiceUnavailable", lambda t: 1 if t >= 300 else None))),
)
def test_a_request_that_finds_no_endpoint_is_an_arrival_at_zero_replicas(stage):
    traffic = stage.read(subject(aggregated=[])).traffic
    assert traffic.counted_at_frontend
    assert traffic.arrivals_per_s > 0


@given(
    pod("a-1", vllm(rate=10)),
    pod(
        "epp-1", gateway() | gateway_errors("ResourceExhausted", counter(6)) | gateway_errors("BadRequest", counter(9))
    ),
)
def test_what_the_gateway_sheds_is_demand(stage):
    assert outcomes(stage.read(ONE).traffic)[:3] == about((16, 10, 6))


EVICTED = {'llm_d_epp_request_outcome_total{target_model_name="llama",outcome="evicted"}': counter(2)}


@given(pod("a-1", vllm(rate=8)), pod("epp-1", gateway() | gateway_errors("ResourceExhausted", counter(6)) | EVICTED))
def test_a_request_that_the_gateway_evicts_after_dispatch_arrives_once_and_fails(stage):
    traffic = stage.read(ONE).traffic
    assert (traffic.arrivals_per_s, traffic.refused_per_s, traffic.failed_per_s) == about((16, 6, 2))


@given(
    pod("a-1", vllm(rate=10, ttft=0.9, itl=0.06, tokens=(5000, 300))),
    pod("epp-1", gateway(ttft=0.1, streamed=0.05, with_usage=0.05)),
)
def test_a_gateway_s_histograms_that_see_few_requests_give_way_to_the_engines(stage):
    traffic = stage.read(ONE).traffic
    spreads = (traffic.ttft_s, traffic.itl_s, traffic.input_tokens, traffic.output_tokens)
    assert [one.mean for one in spreads] == about([0.9, 0.06, 5000, 300])
    assert [sum(one.rates) for one in spreads] == about([10] * 4)


@given(pod("a-1", vllm(rate=10)), pod("epp-1", gateway(queue=20, ttft=2.4)))
def test_the_wait_in_the_gateway_is_added_to_the_engines_ttft(stage):
    readings = stage.read(ONE)
    assert (readings.traffic.ttft_s.mean, reasons(readings.notes)) == (about(2.2), [Reason.TTFT_ESTIMATED])


def sglang_ttft(streaming, value, per_s):
    labels = f'engine_type="unified",model_name="llama",is_streaming="{streaming}"'
    return histogram("sglang:time_to_first_token_seconds", labels, TTFT_EDGES, value, per_s)


@given(pod("a-1", sglang(rate=10) | sglang_ttft("true", 0.2, 1) | sglang_ttft("false", 2, 9)))
def test_a_histogram_that_sees_few_requests_and_has_no_rival_keeps_its_own_low_rate(stage):
    traffic = stage.read(ONE).traffic
    assert (traffic.arrivals_per_s, sum(traffic.ttft_s.rates), traffic.ttft_s.mean) == about((10, 1, 0.2))


def routes(**per_s):
    return {f'sglang:http_requests_total{{endpoint="/{p}",method="POST"}}': counter(n) for p, n in per_s.items()}


@each_of(
    by_other_routes=Scene(pod("a-1", sglang(rate=6) | routes(generate=2, invocations=9, vertex_generate=9))),
    by_grpc=Scene(pod("a-1", sglang(rate=6, waiting=lambda time_s: 14 * time_s) | routes(generate=2))),
)
def test_sglang_s_arrivals_are_counted_however_they_come(stage):
    assert stage.read(ONE).traffic.arrivals_per_s == about(20)


def sglang_responses(aborted, **by_status):
    labels = 'endpoint="/generate",method="POST"'
    page = {f'sglang:http_responses_total{{{labels},status_code="{s[1:]}"}}': counter(n) for s, n in by_status.items()}
    page['sglang:num_aborted_requests_total{model_name="llama"}'] = counter(aborted)
    return page | sglang(rate=by_status["_200"]) | routes(generate=sum(by_status.values()))


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        (Scene(pod("a-1", sglang_responses(0, _200=6, _400=20, _500=1, _503=3))), (10, 6, 3, 1, 0)),
        (Scene(pod("a-1", sglang_responses(8, _200=6, _400=20))), (14, 6, None, None, 8)),
    ],
    ids=["invalid", "hung_up"],
)
def test_sglang_s_400s_are_no_demand_unless_the_client_hung_up(stage, expected):
    assert outcomes(stage.read(ONE).traffic) == about(expected)


@given(
    pod("a-1", sglang_responses(0, _200=6, _503=3)),
    pod(
        "router-1",
        {
            'smg_router_requests_total{model="llama"}': counter(9),
            'smg_router_request_errors_total{model="llama",error_type="backend_error"}': counter(3),
        },
    ),
)
def test_a_refusal_that_the_router_takes_for_a_failure_counts_once(stage):
    assert outcomes(stage.read(ONE).traffic)[:4] == about((9, 6, 3, 0))


def answers(per_s, tokens, itl_s):
    lengths = histogram("vllm:request_generation_tokens", LABELS, TOKEN_EDGES, tokens, per_s)
    return lengths | histogram("vllm:request_time_per_output_token_seconds", LABELS, ITL_EDGES, itl_s, per_s)


@given(pod("a-1", vllm(rate=2.5) | together(answers(1, 100, 0.059), answers(1.5, 1, 0))))
def test_a_one_token_request_is_left_out_of_itl(stage):
    traffic = stage.read(ONE).traffic
    assert (traffic.itl_s.mean, traffic.one_token_per_s) == about((0.059, 1.5))
    assert traffic.itl_s.rates == about((0, 0, 0, 1, 0))


BY_REASON = {
    f'vllm:num_requests_waiting_by_reason{{{LABELS},reason="{why}"}}': count
    for why, count in {"capacity": 2, "deferred": 38}.items()
}


@given(pod("a-1", vllm(waiting=40) | BY_REASON))
def test_only_requests_that_wait_for_capacity_are_the_queue(stage):
    assert stage.read(ONE).engines[Role.AGGREGATED].waiting == 2


FOUR_OF_EACH = frontend(rate=4) | histogram("dynamo_frontend_output_sequence_tokens", 'model="llama"', (1,), 400, 4)
TOKENS = {'dynamo_frontend_output_tokens_total{model="llama"}': counter(1600)}


@each_of(
    by_the_parameter=Scene(
        pod("a-1", vllm(rate=16) | histogram("vllm:request_params_n", LABELS, (1, 5), 4, 4)),
        pod("front-1", frontend(rate=4)),
    ),
    by_the_tokens=Scene(pod("a-1", vllm(rate=16)), pod("front-1", FOUR_OF_EACH | TOKENS)),
)
def test_requests_for_several_sequences_are_sized_as_those_sequences(stage):
    readings = stage.read(ONE)
    traffic = readings.traffic
    assert (traffic.arrivals_per_s, traffic.completions_per_s, traffic.output_tokens.mean) == about((16, 16, 100))
    assert (sum(traffic.ttft_s.rates), readings.doubts) == (about(16), ())


@given(pod("a-1", vllm(waiting="NaN")))
def test_a_nan_is_blamed_on_the_gauge_that_has_it(stage):
    arrivals = stage.read(ONE).traffic.arrivals_per_s
    assert (reason(arrivals), arrivals.detail) == (Reason.INVALID_VALUE, "vllm:num_requests_waiting gave nan")


@given(pod("a-1", vllm() | histogram("vllm:e2e_request_latency_seconds", LABELS, (1, 5), 2.2, 5)))
def test_the_whole_latency_has_buckets_only_under_an_objective_on_it(stage):
    e2e = stage.read(ONE).traffic.e2e_s
    assert (e2e.edges, e2e.rates, e2e.mean) == ((), about((5,)), about(2.2))
    e2e = stage.read(subject(aggregated=["a-1"], spec={"objective": {"e2e": "5s"}})).traffic.e2e_s
    assert (e2e.edges, e2e.rates) == ((1, 5), about((0, 5, 0)))


@given(
    pod("a-1", vllm(rate=4, running=3)),
    pod("a-2", vllm(rate=0, running=40, waiting=7)),
    pod("a-3", {}),
    pod("a-4", vllm()),
    pod("a-5", without(vllm(), "generation_tokens_total", "inter_token")),
)
def test_each_ready_replica_shows_its_own_progress(stage):
    llama = subject(aggregated={"pods": ["a-1", "a-2", "a-3", "a-5"], "unready": ["a-4"]})
    assert stage.read(llama).engines[Role.AGGREGATED].replicas == (
        ReplicaReadings("a-1", 3, 0, about(400), about(4)),
        ReplicaReadings("a-2", 40, 7, 0, 0),
        ReplicaReadings("a-3", NOT_EXPOSED, NOT_EXPOSED),
        ReplicaReadings("a-5", 8, 0, NOT_EXPOSED, about(5)),
    )
