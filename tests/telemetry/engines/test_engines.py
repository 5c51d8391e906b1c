"""Each engine's metrics, under each of their names, give the same readings."""

import pytest

from sla_planner.planning import NO_REQUESTS, NOT_EXPOSED, Reason
from sla_planner.policy import Role
from tests.telemetry.scenes import (
    TTFT_EDGES,
    Scene,
    about,
    counter,
    dynamo_worker,
    each_of,
    frontend,
    gateway,
    given,
    histogram,
    pod,
    reason,
    reasons,
    renamed,
    sglang,
    subject,
    trtllm,
    vllm,
    without,
)

TWO = subject(aggregated=["a-1", "a-2"])
ONE = subject(aggregated=["a-1"])
APART = subject(prefill=["p-1"], decode=["d-1"])
LABELS = 'engine="0",model_name="llama"'

OLD_VLLM = without(vllm(), "request_time_per")
OLD_VLLM = renamed(renamed(OLD_VLLM, "inter_token_latency", "time_per_output_token"), ":kv_cache", ":gpu_cache")


def pair(one, other=None):
    return Scene(pod("a-1", one), pod("a-2", other or one))


@each_of(
    vllm=pair(vllm()),
    vllm_with_underscores=pair(renamed(vllm(), "vllm:", "vllm_")),
    vllm_under_kserve=pair(renamed(vllm(), "vllm:", "kserve_vllm:")),
    vllm_under_ray=pair(renamed(vllm(), "vllm:", "ray_vllm_")),
    old_vllm=pair(OLD_VLLM),
    one_pod_old_and_one_new=pair(OLD_VLLM, vllm()),
    both_names_on_each_pod=pair(OLD_VLLM | vllm()),
    colon_and_underscore_on_one_pod=pair(vllm() | renamed(vllm(), "vllm:", "vllm_"), vllm()),
    vllm_without_length_histograms=pair(without(vllm(), "request_prompt", "request_generation")),
    sglang=pair(sglang()),
    sglang_with_underscores=pair(renamed(sglang(), "sglang:", "sglang_")),
    old_sglang=pair(renamed(sglang(), "inter_token_latency", "time_per_output_token")),
    trtllm=pair(trtllm()),
    trtllm_without_prefix=pair(trtllm(prefix="")),
    vllm_replaced_by_sglang=pair(vllm(), sglang()),
    vllm_inside_dynamo=pair(vllm() | dynamo_worker()),
)
def test_two_pods_are_each_counted_once(stage):
    readings = stage.read(TWO)
    traffic, engine = readings.traffic, readings.engines[Role.AGGREGATED]
    assert (traffic.arrivals_per_s, traffic.completions_per_s) == (about(10), about(10))
    assert (traffic.input_tokens.mean, traffic.output_tokens.mean) == (about(1000), about(100))
    assert (traffic.ttft_s.mean, traffic.itl_s.mean) == (about(0.2), about(0.02))
    assert traffic.ttft_s.edges == TTFT_EDGES
    assert traffic.ttft_s.rates == about((0, 10, 0, 0, 0, 0))
    assert (engine.running, engine.waiting, engine.kv_usage) == (16, 0, 0.25)
    assert not traffic.counted_at_frontend
    assert readings.doubts == readings.notes == ()


@given(pod("a-1", vllm()), pod("a-2", OLD_VLLM))
def test_itl_by_request_is_preferred_and_itl_by_token_says_so(stage):
    assert not stage.read(ONE).traffic.itl_s.per_token
    assert stage.read(subject("old", aggregated=["a-2"])).traffic.itl_s.per_token


@given(
    pod("old-1", vllm()),
    pod(
        "new-1",
        without(vllm(), "first_token") | histogram("vllm:time_to_first_token_seconds", LABELS, (0.3, "1.0"), 0.9, 5),
    ),
)
def test_histograms_with_different_buckets_meet_at_the_edges_that_split_no_request(stage):
    ttft = stage.read(subject(aggregated=["old-1", "new-1"])).traffic.ttft_s
    assert (ttft.edges, ttft.rates, ttft.mean) == ((0.1, 0.25, 0.3, 1, 2.5), about((0, 5, 0, 5, 0, 0)), about(0.55))


@given(pod("a-1", without(vllm(), "_bucket")))
def test_a_histogram_whose_buckets_were_dropped_still_gives_its_mean(stage):
    ttft = stage.read(ONE).traffic.ttft_s
    assert (ttft.edges, ttft.rates, ttft.mean) == ((), about((5,)), about(0.2))


@given(pod("a-1", vllm(kv=0.2) | vllm(kv=0.4, engine=1)))
def test_data_parallel_engines_add_up(stage):
    readings = stage.read(ONE)
    engine = readings.engines[Role.AGGREGATED]
    assert (readings.traffic.arrivals_per_s, engine.running, engine.kv_usage) == (about(10), 16, about(0.3))


RANKS = [f'dp_rank="{dp}",pp_rank="{pp}",tp_rank="{tp}"' for dp in (0, 1) for pp in (0, 1) for tp in (0, 1)]


@given(pod("a-1", sglang(waiting=3, ranks=RANKS)))
def test_sglang_ranks_repeat_one_another_but_data_parallel_groups_add_up(stage):
    readings = stage.read(ONE)
    engine = readings.engines[Role.AGGREGATED]
    assert (engine.running, engine.waiting, engine.kv_usage) == (16, 6, 0.25)
    assert readings.traffic.arrivals_per_s == about(5)


@given(pod("a-1", sglang(waiting=3) | sglang(running=5, waiting=2, ranks=['priority="1",tp_rank="0"'])))
def test_sglang_priorities_are_already_in_the_total(stage):
    engine = stage.read(ONE).engines[Role.AGGREGATED]
    assert (engine.running, engine.waiting) == (8, 3)


def http_requests(label):
    return {
        f'sglang:http_requests_total{{{label}="/v1/chat/completions",method="POST"}}': counter(20),
        f'sglang:http_requests_total{{{label}="/health",method="GET"}}': counter(50),
    }


@each_of(
    vllm_by_its_backlog=Scene(pod("a-1", vllm(rate=6, waiting=lambda time_s: 14 * time_s))),
    sglang_by_its_counter=Scene(pod("a-1", sglang(rate=6) | http_requests("endpoint"))),
    sglang_under_the_operator=Scene(
        pod("a-1", sglang(rate=6) | http_requests("exported_endpoint"), labels={"endpoint": "http"})
    ),
    dynamo_by_its_counter=Scene(pod("a-1", vllm(rate=6)), pod("front-1", frontend(rate=20, finished=6))),
    early_dynamo_by_its_backlog=Scene(
        pod("a-1", vllm(rate=6)), pod("front-1", without(frontend(6, inflight=lambda time_s: 14 * time_s), "started"))
    ),
    gateway_by_its_queue=Scene(pod("a-1", vllm(rate=6)), pod("epp-1", gateway(6, queue=lambda time_s: 14 * time_s))),
)
def test_demand_is_what_arrives_and_not_what_finishes(stage):
    traffic = stage.read(ONE).traffic
    assert (traffic.arrivals_per_s, traffic.completions_per_s) == (about(20), about(6))


@given(pod("a-1", vllm(rate=1, waiting=lambda time_s: 1000 - 3 * time_s)))
def test_a_backlog_that_clients_abandon_never_makes_arrivals_negative(stage):
    assert stage.read(ONE).traffic.arrivals_per_s == 0


@given(
    pod(
        "a-1",
        vllm()
        | histogram("vllm:request_prefill_time_seconds", LABELS, (0.3,), 0.07, 5)
        | {
            f'vllm:prompt_tokens_by_source_total{{{LABELS},source="local_compute"}}': counter(1500),
            f'vllm:prompt_tokens_by_source_total{{{LABELS},source="local_cache_hit"}}': counter(3500),
            f"vllm:prefix_cache_hits_total{{{LABELS}}}": counter(1),
            f"vllm:prefix_cache_queries_total{{{LABELS}}}": counter(100),
            'vllm:cache_config_info{block_size="16",engine="0",num_gpu_blocks="2000"}': 1,
        },
    ),
    pod("b-1", vllm()),
)
def test_optional_signals_are_read_where_they_exist_and_raise_no_doubt_where_not(stage):
    rich, plain = (one.readings for one in stage.observe(ONE, subject("b", aggregated=["b-1"])))
    engine = rich.engines[Role.AGGREGATED]
    assert rich.traffic.cached_share == about(0.7)
    assert (engine.prefill_time_s, engine.kv_capacity_tokens, engine.tokens_per_s) == (about(0.07), 32000, about(500))
    engine = plain.engines[Role.AGGREGATED]
    assert {plain.traffic.cached_share, engine.prefill_time_s, engine.kv_capacity_tokens} == {NOT_EXPOSED}
    assert plain.doubts == ()


@each_of(
    vllm=Scene(pod("p-1", vllm(ttft=0.4, itl=0, tokens=(1000, 1))), pod("d-1", vllm(ttft=0.03))),
    sglang_timing_its_own_part=Scene(
        pod("p-1", sglang(kind="prefill", duration=0.4)), pod("d-1", sglang(kind="decode", ttft=0.03))
    ),
    sglang_timing_the_whole=Scene(
        pod("p-1", sglang(kind="prefill", duration=0.4)), pod("d-1", sglang(kind="decode", ttft=0.43))
    ),
)
def test_without_a_frontend_ttft_is_built_from_both_components_and_called_an_estimate(stage):
    readings = stage.read(APART)
    traffic = readings.traffic
    assert traffic.arrivals_per_s == about(5)
    assert (traffic.ttft_s.mean, traffic.itl_s.mean, traffic.output_tokens.mean) == about((0.43, 0.02, 100))
    assert (reasons(readings.notes), readings.doubts) == ([Reason.TTFT_ESTIMATED], ())


SGLANG_QUEUES = {
    'sglang:num_prefill_bootstrap_queue_reqs{model_name="llama"}': 30,
    'sglang:num_decode_transfer_queue_reqs{model_name="llama"}': 40,
}


@given(
    pod("p-1", sglang(kind="prefill", waiting=1) | SGLANG_QUEUES),
    pod(
        "d-1",
        sglang(kind="decode", waiting=2)
        | SGLANG_QUEUES
        | {'sglang:num_decode_prealloc_queue_reqs{model_name="llama"}': 7},
    ),
)
def test_a_queue_that_waits_for_the_other_component_is_not_held_against_this_one(stage):
    engines = stage.read(APART).engines
    assert (engines[Role.PREFILL].waiting, engines[Role.DECODE].waiting) == (1, 9)


@given(pod("a-1", vllm(rate=10)), pod("epp-1", gateway(streamed=1)))
def test_a_gateway_that_times_every_request_is_preferred_to_the_engines(stage):
    traffic = stage.read(ONE).traffic
    assert (traffic.ttft_s.mean, traffic.itl_s.mean) == about((0.4, 0.03))
    assert traffic.counted_at_frontend


OLD_GATEWAY = without(gateway(queue=4), "ttft", "tpot")
OLD_GATEWAY = renamed(
    renamed(OLD_GATEWAY, "llm_d_epp_flow", "inference_extension_flow"), "llm_d_epp_", "inference_objective_"
)


@given(pod("a-1", vllm(rate=9)), pod("epp-1", OLD_GATEWAY))
def test_what_an_old_gateway_does_not_measure_comes_from_the_engines(stage):
    traffic = stage.read(ONE).traffic
    assert (traffic.arrivals_per_s, traffic.gateway_queue, traffic.ttft_s.mean) == about((10, 4, 0.2))


@given(
    pod("p-1", dynamo_worker("prefill", held=19)),
    pod("d-1", dynamo_worker(held=300)),
    pod("front-1", frontend(queued=70)),
)
def test_dynamo_workers_without_engine_metrics_are_split_into_running_and_waiting(stage):
    readings = stage.read(APART)
    prefill, decode = readings.engines[Role.PREFILL], readings.engines[Role.DECODE]
    assert (prefill.running, prefill.waiting, decode.running, decode.waiting) == (1, 18, 256, 44)
    assert (readings.traffic.gateway_queue, decode.tokens_per_s) == (7, about(990))


@given(pod("a-1", without(vllm(tokens=(1000, 1)), "per_output_token", "inter_token")))
def test_answers_of_one_token_have_no_itl_to_miss(stage):
    assert stage.read(ONE).traffic.itl_s == NO_REQUESTS


@given(pod("a-1", without(vllm(), "first_token")))
def test_a_latency_that_is_not_exposed_is_named(stage):
    ttft = stage.read(ONE).traffic.ttft_s
    assert reason(ttft) is Reason.SIGNAL_MISSING
    assert "vllm:time_to_first_token_seconds" in ttft.detail


@given(pod("a-1", vllm(rate=5) | sglang(rate=7)))
@pytest.mark.parametrize(("engine", "rate"), [("vllm", 5), ("sglang", 7)])
def test_the_policy_may_name_the_engine(stage, engine, rate):
    assert stage.read(subject(spec={"engine": engine}, aggregated=["a-1"])).traffic.arrivals_per_s == about(rate)


@given(pod("a-1", vllm()))
def test_naming_an_engine_that_is_not_there_says_which_one_is(stage):
    (doubt,) = stage.read(subject(spec={"engine": "sglang"}, aggregated=["a-1"])).doubts
    assert doubt.detail == 'aggregated: the policy says sglang, but found "vllm"'


@each_of(vllm=pair(without(vllm(), "request_generation_tokens_sum")))
def test_a_length_whose_sum_was_dropped_is_read_from_its_buckets(stage):
    assert stage.read(TWO).traffic.output_tokens.mean == about(100.5)
