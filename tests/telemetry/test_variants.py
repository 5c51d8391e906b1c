"""A component with variants: each is read from its own pods, and the model's traffic is their total."""

from dataclasses import replace

from sla_planner.planning import NO_REQUESTS, Reason, Workload
from sla_planner.policy import Role, WorkloadId
from sla_planner.telemetry.attribution.series import Pods
from sla_planner.telemetry.engines import Measure
from sla_planner.telemetry.readings.scrapes import BucketCounts, Scrape, ScrapeReader
from tests.telemetry.scenes import (
    Scene,
    about,
    counter,
    each_of,
    frontend,
    given,
    pod,
    reasons,
    sglang,
    subject,
    vllm,
)

H100, A100 = (WorkloadId.of(Role.AGGREGATED, name) for name in ("h100", "a100"))
FAST, SLOW = "llama-h100-5c8d7f9b4-aaaaa", "llama-a100-7d9f8b6c5-bbbbb"
FAST_POD = pod(FAST, vllm(rate=9, running=12, ttft=0.1, itl=0.02))
SLOW_PAGE = vllm(rate=3, running=20, ttft=0.5, itl=0.04, tokens=(2000, 50))


def mixed(role=Role.AGGREGATED, others=None, **pods):
    variants = [{"name": name, "scaleTargetRef": {"name": f"llama-{name}"}, "maxReplicas": 8} for name in pods]
    policy = subject(spec={"components": {role: {"variants": variants}} | (others or {})})
    return replace(policy, pods={WorkloadId.of(role, name): Pods(frozenset(ready)) for name, ready in pods.items()})


def summary(traffic):
    spreads = (traffic.input_tokens, traffic.output_tokens, traffic.ttft_s, traffic.itl_s)
    return (traffic.arrivals_per_s, *(spread.mean for spread in spreads))


@each_of(
    alone=Scene(FAST_POD, pod(SLOW, SLOW_PAGE)),
    behind_a_frontend=Scene(FAST_POD, pod(SLOW, SLOW_PAGE), pod("llama-front-1", frontend(rate=12, ttft=0.2))),
)
def test_each_variant_has_its_own_pods_traffic_live_and_in_the_past(stage):
    llama = mixed(h100=[FAST], a100=[SLOW])
    for readings in (stage.read(llama), stage.history(llama)[0][-1].readings):
        assert summary(readings.engines[H100].traffic) == about((9, 1000, 100, 0.1, 0.02))
        assert summary(readings.engines[A100].traffic) == about((3, 2000, 50, 0.5, 0.04))
        assert [engine.running for engine in readings.engines.values()] == [12, 20]
        assert (readings.traffic.arrivals_per_s, readings.traffic.ttft_s.mean) == about((12, 0.2))
        assert not readings.doubts
    assert stage.read(subject("llama-h100", aggregated=[FAST])).engines[Role.AGGREGATED].traffic is None


@given(FAST_POD, pod(SLOW, SLOW_PAGE, start_s=195))
def test_a_variant_at_zero_and_its_first_pod_raise_no_doubt(stage):
    asleep = stage.read(mixed(h100=[FAST], a100=[]), at_s=166)
    assert (asleep.engines[A100].traffic.arrivals_per_s, asleep.engines[A100].traffic.itl_s) == (0, NO_REQUESTS)
    assert (asleep.traffic.arrivals_per_s, asleep.doubts) == (about(9), ())
    unscraped, one_sample, two = (stage.read(mixed(h100=[FAST], a100=[SLOW]), at_s) for at_s in (181, 196, 211))
    assert reasons(unscraped.notes) == [Reason.PODS_NOT_SCRAPED]
    assert unscraped.doubts == one_sample.doubts == two.doubts == ()
    assert two.engines[A100].traffic.arrivals_per_s == about(3)
    past = stage.history(mixed(h100=[FAST], a100=[SLOW]))[0]
    assert (past[0].workloads[A100], past[-1].workloads[A100]) == (Workload(0, 0), Workload(1, 1))
    assert not any(snapshot.readings.doubts for snapshot in past)


@given(FAST_POD, pod(SLOW, SLOW_PAGE, end_s=120), length_s=600)
def test_a_variant_that_ran_only_between_two_searches_of_the_past_is_read(stage, monkeypatch):
    monkeypatch.setattr("sla_planner.telemetry.history._SEARCHES", 1)
    first = stage.history(mixed(h100=[FAST], a100=[]))[0][0]
    assert (first.workloads[A100].ready, first.readings.traffic.arrivals_per_s) == (1, about(12))


@given(FAST_POD)
def test_a_variant_that_is_never_scraped_is_a_doubt(stage):
    stage.read(mixed(h100=[FAST], a100=[]), at_s=100)
    doubts = [stage.read(mixed(h100=[FAST], a100=[SLOW]), at_s).doubts for at_s in (115, 175)]
    assert list(map(reasons, doubts)) == [[], [Reason.NO_SERIES]]


@given(FAST_POD, pod(SLOW, sglang(rate=3) | {'sglang:http_requests_total{endpoint="/generate"}': counter(3)}))
def test_variants_whose_engines_count_arrivals_differently_add_up(stage):
    assert stage.read(mixed(h100=[FAST], a100=[SLOW])).traffic.arrivals_per_s == about(12)


@given(
    pod(FAST, sglang(rate=6, kind="prefill", duration=0.1)),
    pod(SLOW, sglang(rate=2, kind="prefill", duration=0.3)),
    pod("llama-decode-7d9f8b6c5-ccccc", sglang(rate=8, kind="decode")),
)
def test_a_prefill_variant_s_ttft_is_its_own_time(stage):
    decode = {"decode": {"scaleTargetRef": {"name": "llama-decode"}, "maxReplicas": 8}}
    *prefills, _ = stage.read(mixed(Role.PREFILL, decode, h100=[FAST], a100=[SLOW])).engines.values()
    assert [(one.traffic.arrivals_per_s, one.traffic.ttft_s.mean) for one in prefills] == about([(6, 0.1), (2, 0.3)])


def test_simulated_variants_are_read_the_same_way():
    def page(total, ttft_s):
        observed = BucketCounts((1,), [total, 0], total * ttft_s)
        return {Measure.RUNNING: 3, Measure.WAITING: 0, Measure.COMPLETIONS: total, Measure.TTFT: observed}

    reader = ScrapeReader(interval_s=15, scrape_s=15)
    for time_s in (0, 15):
        reader.add(Scrape(time_s, {}, {H100: page(3 * time_s, 0.1), A100: page(time_s, 0.5)}))
    readings = reader.read(15)
    traffics = [readings.traffic, *(engine.traffic for engine in readings.engines.values())]
    assert [(one.arrivals_per_s, one.ttft_s.mean) for one in traffics] == about([(4, 0.2), (3, 0.1), (1, 0.5)])
