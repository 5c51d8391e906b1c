"""What managed stores do differently, played by a real one. Backfilled samples have no staleness markers."""

import json
import re
from dataclasses import replace

import pytest
import requests

from sla_planner.checks.draft import discover
from sla_planner.planning import Reason
from sla_planner.policy import Role
from tests.stack.faults import FaultProxy
from tests.telemetry.scenes import Stage, about, frontend, gateway, given, pod, reasons, subject, until, vllm

POD = "llama-6b7c8d9f5-aaaaa"
ONE = subject(aggregated=[POD])
STARTED = 'dynamo_frontend_requests_started_total{model="llama"}'


@given(pod("front-1", {'dynamo_frontend_model_ready{model="llama"}': 0, STARTED: lambda t: 0 if t >= 285 else None}))
@pytest.mark.every_store
def test_a_counter_that_appears_at_zero_still_shows_the_first_request(stage):
    assert [stage.read(subject(aggregated=[]), at_s).traffic.arrivals_per_s > 0 for at_s in (271, 286)] == [False, True]


QUEUE = {'llm_d_epp_flow_control_queue_size{target_model_name="llama",priority="1"}': 200}


@given(pod(POD, vllm()), pod("epp-1", gateway(rate=5) | until(210, QUEUE)))
@pytest.mark.every_store
def test_a_gauge_that_ends_without_a_marker_does_not_keep_its_value(stage):
    assert [stage.read(ONE, at_s).traffic.gateway_queue for at_s in (211, 241)] == [200, 0]


@given(
    pod(POD, vllm()),
    pod("front-1", frontend(rate=5)),
    pod("front-2", until(120, frontend(rate=0)), up=lambda time_s: int(time_s <= 120), end_s=180),
)
@pytest.mark.every_store
def test_the_last_failed_scrape_of_a_removed_frontend_is_no_lasting_doubt(stage):
    stage.read(ONE, 121)
    assert [reasons(stage.read(ONE, at_s).doubts) for at_s in (181, 250)] == [[Reason.PODS_NOT_SCRAPED], []]


@given(pod(POD, vllm()), scrape_s=5)
@pytest.mark.parametrize("interval_s", [5, 15])
def test_samples_that_are_published_every_20_s_are_not_stale(stage, interval_s):
    readings = Stage(stage.url, stage.scene, interval_s).read(ONE, at_s=325)
    assert (readings.traffic.arrivals_per_s, readings.engines[Role.AGGREGATED].running) == (about(5), 8)
    assert readings.doubts == ()


@given(pod(POD, vllm(model="Meta/Llama")), pod("front-1", frontend(rate=5, model="Meta/Llama")))
@pytest.mark.parametrize("lowered", ["timestamp(", "rate("])
def test_labels_may_come_back_in_another_case_from_one_query_to_the_next(store, scene, lowered):
    def in_lower_case(request):
        if lowered in request.params["query"]:
            reply = requests.post(f"{store.url}/api/v1/query", data=request.params, timeout=60)
            return 200, reply.content.replace(b"Meta/Llama", b"meta/llama")
        return None

    selected = subject(
        spec={"frontend": {"selector": {"model": "Meta/Llama"}}}, aggregated={"selector": {"model_name": "Meta/Llama"}}
    )
    with FaultProxy(store.url) as proxy:
        proxy.intercept = in_lower_case
        for readings in (Stage(proxy.url, scene).read(one) for one in (ONE, selected)):
            assert (readings.traffic.arrivals_per_s, readings.traffic.ttft_s.mean) == about((5, 0.4))
            assert (readings.engines[Role.AGGREGATED].running, readings.doubts) == (8, ())


@given(pod(POD, vllm()))
def test_a_tenancy_port_that_allows_only_its_own_namespace_matcher_is_read(store, scene):
    def refuse_others(request):
        asked = request.params.get("query", "") + request.params.get("match[]", "")
        others = set(re.findall(r'\bnamespace[=!~]+"[^"]*"', asked)) - {'namespace="serving"'}
        return (400, json.dumps({"error": f"{others} conflicts with the injected value"}).encode()) if others else None

    own = subject(spec={"queries": {"arrivals": "sum(up) * 5"}}, aggregated=[POD])
    confined = replace(own, namespaces=frozenset({"serving"}))
    with FaultProxy(store.url) as proxy:
        proxy.intercept = refuse_others
        stage = Stage(proxy.url, scene, options={"params": (("namespace", "serving"),)})
        for readings in (stage.read(ONE), stage.read(confined), stage.history(ONE)[0][-1].readings):
            assert (readings.traffic.arrivals_per_s, readings.doubts) == (about(5), ())
        assert [one.name for one in discover(stage.telemetry.querier(stage.time()), "serving")] == [POD]
