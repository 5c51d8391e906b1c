"""Engines are data: those that ship, and a user's own."""

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.errors import InputError
from sla_planner.planning import Reason
from sla_planner.planning.snapshot import known
from sla_planner.policy import Role
from sla_planner.telemetry.engines import load_engines
from tests.telemetry.scenes import (
    ITL_EDGES,
    TOKEN_EDGES,
    TTFT_EDGES,
    Scene,
    Stage,
    about,
    counter,
    each_of,
    frontend,
    given,
    histogram,
    pod,
    reasons,
    sglang,
    subject,
    trtllm,
    without,
)

ONE = subject(aggregated=["a-1"])
MODEL = 'model_name="llama"'

NIM = {
    f"num_requests_running{{{MODEL}}}": 8,
    f"num_requests_waiting{{{MODEL}}}": 1,
    f"num_request_max{{{MODEL}}}": 64,
    f"gpu_cache_usage_perc{{{MODEL}}}": 0.25,
    f'request_finish_total{{{MODEL},finished_reason="length"}}': counter(5),
    f"request_success_total{{{MODEL}}}": counter(5),
    f"request_failure_total{{{MODEL}}}": counter(1),
    **histogram("time_to_first_token_seconds", MODEL, TTFT_EDGES, 0.2, 5),
    **histogram("time_per_output_token_seconds", MODEL, ITL_EDGES, 0.02, 5 * 99),
    **histogram("request_prompt_tokens", MODEL, TOKEN_EDGES, 1000, 5),
    **histogram("request_generation_tokens", MODEL, TOKEN_EDGES, 100, 5),
}


@given(pod("a-1", NIM))
def test_nim_is_not_taken_for_tensorrt_llm(stage):
    ((samples, observation),) = stage.telemetry.sample([ONE], stage.telemetry.querier(stage.time()))
    traffic, engine = observation.readings.traffic, observation.readings.engines[Role.AGGREGATED]
    assert [one.name for one in samples.workers[Role.AGGREGATED].owned.by_engine] == ["nim"]
    assert traffic.itl_s.per_token
    assert (traffic.arrivals_per_s, traffic.failed_per_s, traffic.itl_s.mean) == about((6, 1, 0.02))
    assert (engine.running, engine.batch_limit, engine.kv_usage) == (8, 64, 0.25)


TGI = {
    "tgi_batch_current_size": 8,
    "tgi_queue_size": 2,
    "tgi_request_count": counter(18),
    'tgi_request_failure{err="validation"}': counter(4),
    "tgi_request_success": counter(5),
    'tgi_request_failure{err="overloaded"}': counter(2),
    **histogram("tgi_request_queue_duration", 'a="b"', TTFT_EDGES, 0.3, 5),
    **histogram("tgi_batch_inference_duration", 'method="prefill"', TTFT_EDGES, 0.1, 3),
    **histogram("tgi_batch_inference_duration", 'method="decode"', TTFT_EDGES, 0.02, 50),
    **histogram("tgi_request_mean_time_per_token_duration", 'a="b"', ITL_EDGES, (0.1 + 99 * 0.02) / 100, 5),
    **histogram("tgi_request_input_length", 'a="b"', TOKEN_EDGES, 1000, 5),
    **histogram("tgi_request_generated_tokens", 'a="b"', TOKEN_EDGES, 100, 5),
}


@given(pod("a-1", TGI))
def test_tgi_is_read_and_its_ttft_is_called_an_estimate(stage):
    readings = stage.read(ONE)
    traffic = readings.traffic
    assert (traffic.arrivals_per_s, traffic.refused_per_s, traffic.input_tokens.mean) == about((7, 2, 1000))
    assert (traffic.ttft_s.mean, traffic.itl_s.mean) == about((0.4, 0.02))
    assert (readings.engines[Role.AGGREGATED].waiting, readings.doubts) == (2, ())
    assert reasons(readings.notes) == [Reason.TTFT_ESTIMATED]


def tgi(prefill_s, prompts, answers, rate=4):
    """Each answer's length is as common as the others. A token takes 20 ms, and the queue 300."""
    page = {
        "tgi_batch_current_size": 8,
        "tgi_queue_size": 0,
        "tgi_request_count": counter(2 * rate),
        "tgi_request_success": counter(rate),
        **histogram("tgi_request_queue_duration", 'a="b"', TTFT_EDGES, 0.3, rate),
        **histogram("tgi_batch_inference_duration", 'method="prefill"', TTFT_EDGES, prefill_s, rate),
    }
    each_per_s = rate / len(answers)
    for n, tokens in enumerate(prompts):
        page |= histogram("tgi_request_input_length", f'n="{n}"', TOKEN_EDGES, tokens, each_per_s)
    for n, tokens in enumerate(answers):
        labels, busy_s = f'n="{n}"', prefill_s + 0.02 * (tokens - 1)
        page |= histogram("tgi_request_generated_tokens", labels, TOKEN_EDGES, tokens, each_per_s)
        page |= histogram("tgi_request_duration", labels, TTFT_EDGES, 0.3 + busy_s, each_per_s)
        page |= histogram("tgi_request_mean_time_per_token_duration", labels, ITL_EDGES, busy_s / tokens, each_per_s)
    return Scene(pod("a-1", page))


@each_of(
    short_answers=tgi(0.15, [500], [4]),
    mixed_answers=tgi(0.15, [500, 500, 500], [1, 3, 200]),
    continued_twice=tgi(0.1, [500, 1524, 2548], [3000]),
    half_continued=tgi(0.1, [500, 500, 1524], [100, 1500]),
    long_with_a_limit=tgi(0.1, [500], [3000]),
)
def test_tgi_s_requests_count_once_and_its_itl_leaves_out_prefill(stage):
    traffic = stage.read(ONE).traffic
    assert (traffic.arrivals_per_s, traffic.input_tokens.mean, traffic.itl_s.mean) == about((4, 500, 0.02))


ROUTER = {
    'smg_router_requests_total{model="llama",endpoint="chat",streaming="true"}': counter(12),
    'smg_router_request_errors_total{model="llama",error_type="validation_error"}': counter(4),
    'smg_router_request_errors_total{model="llama",error_type="no_workers"}': counter(3),
    **histogram("smg_router_ttft_seconds", 'model="llama",backend_type="regular"', TTFT_EDGES, 0.4, 5),
}


@given(pod("a-1", sglang()), pod("router-1", ROUTER))
def test_sglang_s_router_is_a_frontend(stage):
    readings = stage.read(ONE)
    traffic = readings.traffic
    assert (traffic.arrivals_per_s, traffic.refused_per_s, traffic.completions_per_s) == about((8, 3, 5))
    assert (traffic.ttft_s.mean, traffic.counted_at_frontend, readings.doubts) == (about(0.4), True, ())


def http_router(*models, **per_s):
    series = {
        "limited": 'smg_http_rate_limit_total{result="rejected"}',
        "allowed": 'smg_http_rate_limit_total{result="allowed"}',
        "prefill_gave_up": 'smg_worker_retries_exhausted_total{worker_type="prefill"}',
        "decode_gave_up": 'smg_worker_retries_exhausted_total{worker_type="decode"}',
        "errors": 'smg_router_request_errors_total{model="llama",error_type="backend_error"}',
    }
    page = {f'smg_router_requests_total{{model="{model}"}}': counter(8) for model in ("llama", *models)}
    return Scene(pod("a-1", sglang()), pod("router-1", page | {series[name]: counter(n) for name, n in per_s.items()}))


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        pytest.param(http_router(limited=12, allowed=8), (20, 12, 0), id="its limiter"),
        pytest.param(http_router(limited=12, prefill_gave_up=3, decode_gave_up=3), (20, 12, 3), id="its retries"),
        pytest.param(http_router(decode_gave_up=3, errors=3), (8, 0, 3), id="counted in both ways"),
        pytest.param(http_router("qwen", limited=12, decode_gave_up=3), (8, 0, 0), id="perhaps another model's"),
    ],
)
def test_what_sglang_s_router_turns_away_is_demand_that_was_not_served(stage, expected):
    traffic = stage.read(ONE).traffic
    assert (traffic.arrivals_per_s, known(traffic.refused_per_s) or 0, known(traffic.failed_per_s) or 0) == about(
        expected
    )


@given(
    pod("a-1", without(trtllm(), "num_requests")),
    pod("b-1", without(trtllm(), "_seconds", "_total")),
    pod("c-1", {}, "other"),
    pod("d-1", {}, up=0),
    pod("front-1", frontend(), "other"),
)
def test_the_setting_that_turns_a_missing_signal_on_is_named(stage):
    no_gauges = stage.read(ONE).engines[Role.AGGREGATED].waiting
    assert no_gauges.detail.endswith(
        "num_requests_waiting has no series; set enable_iter_perf_stats: true on the engine"
    )
    assert "set return_perf_metrics: true" in stage.read(subject("b", aggregated=["b-1"])).traffic.arrivals_per_s.detail
    (doubt,) = stage.read(subject(namespace="other", spec={"engine": "sglang"}, aggregated=["c-1"])).doubts
    assert doubt.detail.endswith("SGLang needs --enable-metrics")
    doubt, *_ = stage.read(subject(aggregated=["d-1"])).doubts
    assert (doubt.reason, "SGLang needs --enable-metrics" in doubt.detail) == (Reason.PODS_NOT_SCRAPED, True)


OWN_FILE = """
name: acme
prefixes: [acme_]
presence: [active]
measures:
  running: active
  waiting: queued
  kvUsage: {metrics: cache_used, unit: percent}
  arrivals: requests_total
  ttft: {metrics: first_token_ms, unit: milliseconds}
"""
ACME = {"acme_active": 8, "acme_queued": 2, "acme_cache_used": 40, "acme_requests_total": counter(5)}


@given(pod("a-1", ACME | histogram("acme_first_token_ms", 'a="b"', (100, 500), 300, 5)))
def test_a_user_s_engine_is_read_in_its_own_units_and_can_be_named_by_a_policy(store, scene, tmp_path):
    (file := tmp_path / "acme.yaml").write_text(OWN_FILE)
    named = subject(spec={"engine": "acme"}, aggregated=["a-1"])
    readings = Stage(store.url, scene, options={"engine_files": (file,)}).read(named)
    ttft = readings.traffic.ttft_s
    assert (readings.traffic.arrivals_per_s, readings.engines[Role.AGGREGATED].kv_usage) == about((5, 0.4))
    assert (ttft.edges, ttft.rates, ttft.mean) == ((0.1, 0.5), about((0, 5, 0)), about(0.3))
    (doubt,) = Stage(store.url, scene).read(named).doubts
    assert doubt.detail.startswith('spec.engine is "acme"; choose one of dynamo, llm-d, nim, sglang')


def test_a_user_s_file_replaces_the_built_in_one_of_its_name(tmp_path):
    (file := tmp_path / "vllm.yaml").write_text(OWN_FILE.replace("name: acme", "name: vllm"))
    assert [engine.prefixes for engine in load_engines((file,)) if engine.name == "vllm"] == [("acme_",)]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (OWN_FILE.replace("waiting:", "wating:"), "measures.wating: unknown key, did you mean waiting?"),
        (OWN_FILE.replace("presence", "presense"), "presense: unknown key, did you mean presence?"),
        (OWN_FILE.replace("queued", "sum(queued)"), "measures.waiting.metrics[0]: write a metric like"),
        (OWN_FILE.replace("percent", "furlongs"), "measures.kvUsage.unit: Input should be"),
        (OWN_FILE + "  itl: {metrics: a, perToken: [b]}", "perToken names a metric that is not among"),
        (OWN_FILE.replace("[active]", "[acme_active]"), "presence: write acme_active without the prefix acme_"),
        (OWN_FILE.replace("queued", "acme_queued"), "measures.waiting: write acme_queued without the prefix acme_"),
        (OWN_FILE.replace("_ms,", "_ms_bucket,"), "measures.ttft: write the histogram first_token_ms_bucket without"),
        (OWN_FILE.replace("[acme_]", "acme_"), "acme.yaml:3: prefixes: give a list of one or more"),
        (OWN_FILE.replace("queued", "[]"), "measures.waiting.metrics: give a list of one or more"),
        (OWN_FILE + "  waiting: other", "measures.waiting: duplicate key"),
        ("", "must describe one engine"),
        ("- name", "acme.yaml:1: the engine: Input should be"),
        ("name: [", "not valid YAML"),
        (None, "cannot read the engine file"),
    ],
)
def test_a_bad_file_is_reported_with_the_place_and_the_fix(tmp_path, text, told):
    file = tmp_path / "acme.yaml"
    if text is not None:
        file.write_text(text)
    with pytest.raises(InputError) as error:
        load_engines((file,))
    assert told in str(error.value).splitlines()[-1]


def test_a_bad_file_is_bad_usage(tmp_path):
    arguments = ["init", "--prometheus-url", "http://127.0.0.1:1", "--engine-file", str(tmp_path / "absent.yaml")]
    result = CliRunner().invoke(main, [*arguments, "--namespace", "serving"])
    assert (result.exit_code, "cannot read the engine file" in result.output) == (2, True)
