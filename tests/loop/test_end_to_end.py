"""The planner as a process, between a real control plane and a real Prometheus that scrapes a simulated fleet."""

import json

from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.records.replay import replay
from tests.kube.objects import planner_events
from tests.stack import Prometheus, wait_for
from tests.stack.planner import ForkedPlanner
from tests.stack.serving import Serving


def desired(planner):
    return tuple(planner.gauge("desired_replicas", component=role) for role in ("prefill", "decode"))


def test_replicas_follow_the_load_and_hold_when_prometheus_stops(cluster, namespace, kubelet, tmp_path):
    record = tmp_path / "decisions.jsonl"
    with (
        Prometheus() as prometheus,
        Serving(cluster, prometheus, namespace, replicas=2, rate_per_s=8) as serving,
        ForkedPlanner(cluster.kubeconfig, prometheus.url, "--record", record, policies=[serving.policy()]) as planner,
    ):
        planner.wait_for_fallback("")
        assert planner.get("/readyz").ok
        prometheus.set_targets([(planner.url.removeprefix("http://"), {"pod": "planner-0"})], group="planner")

        serving.rate_per_s = 36
        wait_for(lambda: min(serving.replicas()) >= 3 and serving.replicas()[1] >= 4, "both components to grow")
        serving.rate_per_s, seen = 4, []

        def both_shrank():
            seen.append(serving.replicas())
            return all(counts[-1] < max(counts) for counts in zip(*seen, strict=True))

        wait_for(both_shrank, "a shrink", 120)

        serving.rate_per_s = 10
        planner.wait_cycles(5)
        before = planner.gauge("correction_factor", component="decode", latency="itl")
        serving.fleet.slowdown = 1.3
        wait_for(
            lambda: planner.gauge("correction_factor", component="decode", latency="itl") > max(before, 1) + 0.08,
            "the correction factor to rise",
        )

        explained = CliRunner().invoke(
            main, ["explain", "--prometheus-url", prometheus.url, "--since", "10m", "--json"]
        )
        moments = json.loads(explained.stdout)["timeline"]
        assert max(one["components"]["decode"]["desired"] for one in moments) >= 4
        assert max(one["arrivals_per_s"] or 0 for one in moments) > 25

        prometheus.stop()
        planner.wait_for_fallback("PrometheusUnreachable")
        held = serving.replicas()
        serving.rate_per_s = 0
        planner.wait_cycles(4)
        assert serving.replicas() == held == desired(planner)
        assert planner.get("/healthz").ok
        assert json.loads(planner.get("/decisions").text) == [f"{namespace}/llama"]
        assert "PrometheusUnreachable" in planner.get(f"/decisions/{namespace}/llama").text
        assert planner.stop() == 0

    events = planner_events(cluster, namespace)
    assert {"ScaledUp", "ScaledDown", "PrometheusUnreachable"} <= {event["reason"] for event in events}
    assert all(" -> " in event["message"] for event in events if event["reason"].startswith("Scaled"))
    assert sum(event["reason"] == "PrometheusUnreachable" for event in events) == 1
    assert not {"SignalMissing", "AmbiguousSeries"} & {event["reason"] for event in events}  # as pods came and went
    replayed = replay([record])
    assert (replayed.differences, replayed.notes) == ([], [])
