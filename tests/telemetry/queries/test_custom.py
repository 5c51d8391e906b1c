"""A policy's own PromQL replaces any signal, and its faults stay with that policy."""

import pytest

from sla_planner.planning import NO_REQUESTS, Reason
from sla_planner.policy import Role
from sla_planner.telemetry import live
from tests.stack import wait_for
from tests.stack.faults import Fault, FaultProxy
from tests.telemetry.scenes import (
    TTFT_EDGES,
    Stage,
    about,
    counter,
    given,
    histogram,
    pod,
    reason,
    reasons,
    sglang,
    subject,
    vllm,
)

HOMEMADE = {"my_requests_total": counter(6), "my_queue": 3, "my_batch": 9, "my_cache": 0.5}
HOMEMADE |= histogram("my_ttft", 'a="b"', TTFT_EDGES, 0.3, 6)


def own(queries=None, **component_queries):
    return subject(spec={"queries": queries or {}}, aggregated={"pods": ["a-1", "a-2"], "queries": component_queries})


@given(pod("a-1", HOMEMADE), pod("a-2", HOMEMADE))
def test_an_unknown_engine_is_read_through_the_policy_s_queries_alone(stage):
    queries = {
        "arrivals": "rate(my_requests_total[$window])",
        "ttft": "rate(my_ttft_bucket[$__rate_interval])",
        "itl": "0.02",
        "inputTokens": "vector(1000)",
        "outputTokens": "my_batch * 10",
    }
    readings = stage.read(own(queries, running="my_batch", waiting="my_queue", kvUsage="my_cache"))
    traffic, engine = readings.traffic, readings.engines[Role.AGGREGATED]
    assert (traffic.arrivals_per_s, engine.running, engine.waiting, engine.kv_usage) == (about(12), 18, 6, 0.5)
    assert (traffic.ttft_s.edges, traffic.ttft_s.rates) == (TTFT_EDGES, about((0, 0, 12, 0, 0, 0)))
    assert (traffic.ttft_s.mean, traffic.itl_s.mean, traffic.output_tokens.mean) == about((0.375, 0.02, 90))
    assert (reason(traffic.completions_per_s), readings.window_s, readings.doubts) == (Reason.SIGNAL_MISSING, 15, ())


@given(pod("a-1", vllm() | HOMEMADE), pod("a-2", vllm()))
def test_one_query_replaces_one_signal_and_may_give_buckets_with_their_mean(stage):
    ttft = "sum by (le) (rate(my_ttft_bucket[1m])) or sum(rate(my_ttft_sum[1m])) / sum(rate(my_ttft_count[1m]))"
    traffic = stage.read(own({"ttft": ttft})).traffic
    assert (traffic.ttft_s.edges, traffic.ttft_s.mean, traffic.itl_s.mean) == (TTFT_EDGES, about(0.3), about(0.02))
    assert stage.read(own({"e2e": ttft})).traffic.e2e_s == traffic.ttft_s


@given(pod("a-1", vllm()), pod("a-2", vllm()))
@pytest.mark.parametrize(
    ("query", "told"),
    [
        ("sum(rate(", "spec.queries.arrivals: Prometheus at"),
        ('sum by (pod) (vllm:num_requests_waiting{pod="b"} offset 1m)', "returns no number; check its labels"),
        ("vllm:num_requests_waiting[1m]", "it gives a range of samples"),
        ("vllm:time_to_first_token_seconds_bucket", "returns no number"),
    ],
)
def test_a_query_that_gives_no_number_is_named(stage, query, told):
    traffic = stage.read(own({"arrivals": query})).traffic
    assert (reason(traffic.arrivals_per_s), traffic.completions_per_s) == (Reason.QUERY_FAILED, about(10))
    assert told in traffic.arrivals_per_s.detail


@given(pod("a-1", vllm(rate=0)), pod("a-2", vllm(rate=0)))
@pytest.mark.every_store
def test_the_mean_of_no_requests_is_idle_and_not_invalid(stage):
    mean = "sum(rate(vllm:time_to_first_token_seconds_sum[1m])) / sum(rate(vllm:time_to_first_token_seconds_count[1m]))"
    readings = stage.read(own({"ttft": mean}))
    assert (readings.traffic.ttft_s, readings.doubts) == (NO_REQUESTS, ())


@given(pod("a-1", vllm()), pod("a-2", vllm()))
@pytest.mark.every_store
def test_a_query_too_long_for_a_url_is_sent_in_the_body(stage):
    assert stage.read(own({"arrivals": " + ".join(["vector(1)"] * 330)})).traffic.arrivals_per_s == 330


@given(pod("a-1", vllm()), pod("a-2", vllm()))
def test_a_query_that_hangs_holds_up_no_other_policy(store, scene, monkeypatch):
    monkeypatch.setattr(live, "_LEAST_OWN_S", 0)
    queries = {"stuck": {"arrivals": "vector(666)"}, "quick": {"arrivals": "vector(7)"}, "plain": {}}
    subjects = [subject(name, spec={"queries": queries[name]}, aggregated=["a-1"]) for name in queries]
    with FaultProxy(store.url) as proxy:
        proxy.only = lambda request: request.params.get("query") == "vector(666)"
        proxy.fault = Fault.HANG
        stage = Stage(proxy.url, scene, interval_s=2)
        for _ in range(2):
            plain, quick, stuck = (one.readings for one in stage.telemetry.read(subjects, stage.time()))
            assert (plain.traffic.arrivals_per_s, quick.traffic.arrivals_per_s) == (about(5), 7)
            assert (plain.doubts, quick.doubts, reasons(stuck.doubts)) == ((), (), [Reason.PROMETHEUS_UNREACHABLE])
            assert stuck.doubts[0].detail.startswith("spec.queries.arrivals: ")
        proxy.fault = None
        assert stage.read(subjects[0]).traffic.arrivals_per_s == 666


@given(pod("a-1", vllm()))
def test_a_policy_that_was_slow_once_is_not_starved_by_those_that_hang(store, scene, monkeypatch):
    monkeypatch.setattr(live, "_LEAST_OWN_S", 0)
    subjects = [subject(f"m{n}", spec={"queries": {"arrivals": f"vector({n})"}}, aggregated=["a-1"]) for n in range(3)]
    with FaultProxy(store.url) as proxy:
        hanging = {"vector(0)", "vector(1)", "vector(2)"}
        proxy.only = lambda request: request.params.get("query") in hanging
        proxy.fault = Fault.HANG
        stage = Stage(proxy.url, scene, interval_s=0.8)
        assert stage.observe(*subjects)[2].readings.doubts
        hanging.remove("vector(2)")
        wait_for(lambda: stage.observe(*subjects)[2].readings.traffic.arrivals_per_s == 2, "its query to be answered")


def many(name, count, padding=""):
    return {f'{name}{{id="{n}{padding}"}}': 1 for n in range(count)}


@given(pod("a-1", vllm()), pod("b-1", many("narrow", 5_001) | many("wide", 1_500, "x" * 1_500), start_s=300))
@pytest.mark.parametrize(
    ("query", "told"),
    [("narrow", "the reply has 5,001 series, and the limit is 5,000"), ("wide", "the reply is larger than 2 MiB")],
)
def test_a_reply_that_is_too_large_is_named_and_holds_only_its_own_policy(stage, query, told):
    careless, summed = (
        subject(name, spec={"queries": {"arrivals": promql}}, aggregated=["a-1"])
        for name, promql in (("careless", query), ("summed", f"sum({query}) * 0 + 5"))
    )
    refused, fine = (one.readings for one in stage.observe(careless, summed))
    assert [doubt.detail for doubt in refused.doubts] == [f"spec.queries.arrivals: {told}"]
    assert (fine.traffic.arrivals_per_s, fine.doubts) == (5, ())
    (decision,) = stage.decide(careless, 4, since_s=300)
    assert (decision.targets[Role.AGGREGATED], decision.fallback.reason) == (4, Reason.REPLY_TOO_LARGE)


@given(pod("a-1", vllm()), pod("b-1", sglang(), "other"))
def test_one_engine_s_oversized_reply_does_not_fail_the_queries_that_were_sent_with_it(store, scene):
    with FaultProxy(store.url) as proxy:
        proxy.only = lambda request: "sglang:token_usage" in request.params["query"]
        proxy.fault = Fault.OVERSIZED
        subjects = subject(aggregated=["a-1"]), subject(namespace="other", aggregated=["b-1"])
        fine, refused = (one.readings for one in Stage(proxy.url, scene).observe(*subjects))
    assert (fine.traffic.arrivals_per_s, fine.doubts, refused.traffic.arrivals_per_s) == (about(5), (), about(5))
    assert [one.detail for one in refused.doubts] == ["the query for sglang's kvUsage: the reply is larger than 32 MiB"]
