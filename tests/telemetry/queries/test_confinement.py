"""A policy resource reads only the namespaces that it is allowed, and is told of no others."""

from dataclasses import replace

import pytest

from sla_planner.errors import InputError
from sla_planner.planning import Reason
from sla_planner.policy import Role
from sla_planner.telemetry.prometheus.client import Client
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.telemetry.queries import custom as own_queries
from sla_planner.telemetry.queries.custom import confined
from tests.telemetry.scenes import about, counter, frontend, given, pod, reason, static, subject, vllm

HOME = frozenset({"serving"})
OWN = {'jobs{path="a.b",note="say \\"hi\\""}': 3, 'jobs{path="a-b"}': 4, "done_total": counter(2)}
OTHERS = {'jobs{path="a.b"}': 1000, "done_total": counter(50), 'invoice_total{customer="acme"}': 4242}
SAME_MEANING = [
    "jobs",
    'jobs{path=~"a\\\\.b"}',
    "jobs{note='say \"hi\"'} # a comment",
    'jobs{path!=`a.b`, path!~"x|y"}',
    '{__name__=~"jobs|invoice_total"}',
    'jobs{namespace=~".+"}',
    "sum by (path) (jobs) / on () group_left () sum without (pod) (rate(done_total[1m]))",
    "sum(done_total) * ignoring (path) group_right sum by (path) (jobs)",
    "topk(scalar(count(done_total)), jobs)",
    'count_values("n", jobs > bool 3)',
    "max_over_time((done_total - 1e-3)[1m:15s] offset 30s)",
    "increase(done_total[1m500ms] offset -15s) + done_total @ end()",
    "-2 ^ 2 * -(jobs - 1) % 5 < Inf",
    'label_replace(jobs, "to", "\\"$1\\\\", "path", "a\\\\.(.*)")',
    'invoice_total or jobs unless jobs{path="a-b"}',
]


def within(one, *others):
    return replace(one, namespaces=HOME.union(others))


@given(pod("a-1", OWN), pod("b-1", OTHERS, "other", start_s=150), static("node:9100", OTHERS, start_s=150))
def test_a_confined_query_gives_what_the_original_gives_while_there_is_no_other_namespace(stage):
    client = Client(Connection(stage.url))

    def ask(promql, at_s):
        rows = client.at(stage.time(at_s), 30).ask(promql).rows
        return {frozenset(labels.items()): values for labels, values in rows}

    for promql in SAME_MEANING:
        assert ask(confined(promql, HOME), 120) == ask(promql, 120) != {}, promql
        later = ask(confined(promql, HOME), 270)
        assert later.keys() == ask(promql, 120).keys(), promql
    assert list(ask(confined("sum(jobs)", HOME), 270).values()) == [{stage.time(270): 7}]


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        ({"queries": {"arrivals": 'invoice_total{namespace="other"}'}}, 'spec.queries.arrivals: .* not of "other"'),
        ({"queries": {"ttft": 'jobs or rate(a{namespace="other"}[$window])'}}, "ttft: .*--allow-metrics"),
        ({"queries": {"arrivals": "sum(rate("}}, "not valid PromQL"),
        ({"queries": {"arrivals": "info(jobs)"}}, "use a join"),
        ({"queries": {"arrivals": 'jobs{a="b" or c="d"}'}}, "between two selectors"),
        ({"queries": {"arrivals": "jobs{path=~`a\\\\b`}"}}, "double quotes"),
        ({"queries": {"arrivals": "(" * 4000 + "a" + ")" * 4000}}, "recording rule"),
        ({"frontend": {"selector": {"namespace": "other"}}}, "spec.frontend.selector: .*--allow-metrics"),
    ],
)
def test_what_cannot_be_confined_is_refused_with_its_field(spec, told):
    with pytest.raises(InputError, match=told):
        own_queries.check_confined(subject(spec=spec, aggregated=[]).policy, HOME)


def test_the_deepest_query_that_is_allowed_can_be_written():
    assert confined("sum(" * 250 + "a" + ")" * 250, HOME).count("serving") == 1


@given(pod("a-1", vllm() | {"invoices_sent": 1}), pod("b-1", OTHERS, "other"))
def test_another_namespace_s_metric_is_neither_read_nor_suggested(stage):
    asking = subject(spec={"queries": {"arrivals": "invoice_total"}}, aggregated=["a-1"])
    assert stage.read(within(asking, "other")).traffic.arrivals_per_s == 4242
    assert reason(stage.read(within(asking)).traffic.arrivals_per_s) is Reason.QUERY_FAILED
    assert {reason(past.readings.traffic.arrivals_per_s) for past in stage.history(within(asking))[0]} == {
        Reason.QUERY_FAILED
    }
    typo = subject(spec={"queries": {"arrivals": "invoices_total"}}, aggregated=["a-1"])
    told = stage.read(within(typo)).traffic.arrivals_per_s.detail
    assert ("invoices_sent" in told, "invoice_total" in told) == (True, False)


@given(
    pod("hidden-1", vllm(model="hidden-model"), "hidden", {"app": "hidden-app"}),
    pod("hidden-gate-1", frontend(model="hidden-model"), "hidden", {"app": "hidden-gate"}),
    static("hidden:8000", vllm(model="hidden-model"), {"kubernetes_namespace": "hidden", "app": "hidden-app"}),
)
@pytest.mark.parametrize("selector", [{"job": "pods"}, {"job": "llm"}, {"app": "hid"}, {"ap": "x"}])
def test_a_selector_neither_matches_nor_lists_another_namespace_s_series(stage, selector):
    asking = subject(spec={"frontend": {"selector": selector}}, aggregated={"selector": selector})
    readings = stage.read(within(asking))
    assert reason(readings.engines[Role.AGGREGATED].running) is reason(readings.traffic.arrivals_per_s)
    assert "hidden" not in repr((readings, stage.history(within(asking))))


@given(pod("a-1", vllm(rate=5)), pod("gate-1", frontend(rate=6), "gateways"))
@pytest.mark.parametrize("spec", [{}, {"frontend": {"selector": {"model": "llama"}}}])
def test_a_shared_gateway_is_read_only_where_it_is_allowed(stage, spec):
    asking = subject(spec=spec, aggregated=["a-1"])
    assert stage.read(within(asking)).traffic.arrivals_per_s == about(5)
    assert stage.read(within(asking, "gateways")).traffic.arrivals_per_s == about(6)


@given(static("a:8000", vllm(rate=5)), static("b:8000", vllm(rate=70), {"kubernetes_namespace": "other"}))
def test_engine_series_of_no_namespace_are_still_found_by_a_selector(stage):
    readings = stage.read(within(subject(aggregated={"selector": {"job": "llm"}})))
    assert readings.traffic.arrivals_per_s == about(5)
