"""A planner that starts beside a busy model learns from Prometheus's history before it decides."""

import json

import pytest

from tests.stack import Prometheus, wait_for
from tests.stack.faults import Fault, FaultProxy
from tests.stack.kubelet import Kubelet
from tests.stack.planner import Planner
from tests.stack.serving import Serving


@pytest.fixture(scope="module")
def veteran(cluster):
    """A planner that has been scaling a steady load for a while, and the model that it scales."""
    namespace = cluster.new_namespace()
    with (
        Prometheus() as prometheus,
        Kubelet(cluster, namespace),
        Serving(cluster, prometheus, namespace, replicas=4, rate_per_s=30) as serving,
        Planner(cluster.kubeconfig, prometheus.url, policies=[serving.policy()]) as planner,
    ):
        planner.wait_for_fallback("")
        planner.wait_cycles(20)
        yield planner, serving, prometheus


def newcomer(cluster, serving, prometheus_url):
    return Planner(cluster.kubeconfig, prometheus_url, "--dry-run", "--log-format=json", policies=[serving.policy()])


def decisions(planner):
    return [line for line in map(json.loads, planner.output().splitlines()) if "targets" in line]


def is_range_query(request):
    return "query_range" in request.path


def test_a_restarted_planner_decides_within_one_replica_of_one_that_never_stopped(cluster, veteran):
    old, serving, prometheus = veteran
    with newcomer(cluster, serving, prometheus.url) as new:
        first = wait_for(lambda: decisions(new), "the first decision", timeout_s=180)[0]
        assert new.gauge("model_trusted") == 1
        # A pod that the veteran has only just added may not be scraped yet, which rightly raises the flag.
        assert first["fallback"] in (None, "PodsNotScraped")

        def agrees(decision):
            targets = decision["targets"]
            return all(abs(targets[role] - old.gauge("desired_replicas", component=role)) <= 1 for role in targets)

        # The two read different seconds of noisy traffic, so the veteran is given a few cycles to see the same.
        wait_for(lambda: agrees(first), "the first decisions to agree", timeout_s=10)
        new.wait_cycles(8)  # past any delay before a shrink, so that agreeing is more than holding still
        wait_for(lambda: (last := decisions(new)[-1])["fallback"] is None and agrees(last), "later decisions to agree")


def test_without_its_history_a_planner_decides_cautiously_and_asks_again(cluster, veteran):
    _, serving, prometheus = veteran
    with FaultProxy(prometheus.url) as proxy:
        proxy.only, proxy.fault = is_range_query, Fault.UNAVAILABLE
        with newcomer(cluster, serving, proxy.url) as new:
            first = wait_for(lambda: decisions(new), "the first decision", timeout_s=180)[0]
            assert first["fallback"] == "Learning"
            assert "no warm start" in new.output()
            assert all(target > 1 for target in first["targets"].values())
            proxy.fault, proxy.requests = None, []
            wait_for(lambda: any(map(is_range_query, proxy.requests)), "the history to be asked for again")
