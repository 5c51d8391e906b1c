"""A planner that starts beside a busy model learns from Prometheus's history before it decides."""

import json
import time

import pytest

from sla_planner.loop import cycle, warm_start
from sla_planner.policy import Mode, Role
from tests.kube.objects import policy_path
from tests.stack import Prometheus, deployment, wait_for
from tests.stack.exposition import ExposedFleet
from tests.stack.faults import Fault, FaultProxy
from tests.stack.kubelet import Kubelet
from tests.stack.planner import ForkedPlanner
from tests.stack.serving import AGGREGATED, Serving, policy


@pytest.fixture
def past(cluster, namespace, kubelet):
    """Twenty minutes of traffic. For four minutes each, a planner was absent, dry, paused, in charge and blocked."""
    cluster.apply(deployment("llama-aggregated", replicas=2), namespace=namespace)
    fleet, start_s, own = (
        ExposedFleet("vllm", AGGREGATED),
        time.time() // 15 * 15 - 1260,
        f'policy_namespace="{namespace}",policy="llama"',
    )
    fleet.set_pods(Role.AGGREGATED, ["llama-aggregated-7d9f8c6b5-aaaaa", "llama-aggregated-7d9f8c6b5-bbbbb"])
    stages = [None, ("DryRun", 0, 0), ("Scale", 1, 0), ("Scale", 0, 0), ("Scale", 0, 1)]
    lines = []
    for time_s in range(int(start_s), int(start_s) + 1260, 15):
        fleet.advance(15, 8)
        lines.append(fleet.scrape(namespace, time_s))
        if stage := stages[min(int(time_s - start_s) // 240, 4)]:
            mode, paused, blocked = stage
            lines.append(f'sla_planner_policy_info{{{own},mode="{mode}"}} 1 {time_s}\n')
            lines.append(f"sla_planner_paused{{{own}}} {paused} {time_s}\n")
            lines.append(f'sla_planner_limited_by{{{own},reason="CompetingWriter"}} 1 {time_s}\n' * blocked)
    with Prometheus(history="".join(lines)) as prometheus:
        yield prometheus.url, start_s


def test_a_restart_owes_only_its_own_misses_and_forgets_the_hardware_of_before_a_rollout(
    cluster, namespace, past, in_process, monkeypatch
):
    (url, start_s), document = past, policy(namespace, roles=AGGREGATED)
    real_warm_start, real_step, modes, decided = warm_start.warm_start, cycle.step, {}, []

    def recording(policy, history, state):
        history = list(history)
        modes.update({snapshot.time_s - start_s: policy.spec.mode for snapshot in history})
        return real_warm_start(policy, history, state)

    def step(policy, snapshot, state):
        decision, state = real_step(policy, snapshot, state)
        decided.append((policy.spec.mode, decision.model_trusted))
        return decision, state

    def first_decision():
        decided.clear()
        with in_process(document, prometheus_url=url, interval_s=15, dry_run=True):
            return wait_for(lambda: decided, "a decision")[0]

    monkeypatch.setattr(warm_start, "warm_start", recording)
    monkeypatch.setattr(cycle, "step", step)
    monkeypatch.setattr(cycle, "_FIRST_HISTORY_WAIT_S", 60)
    assert first_decision() == (Mode.DRY_RUN, True)
    in_charge = [at_s for at_s, mode in modes.items() if mode is Mode.SCALE]
    assert 720 <= min(in_charge) < max(in_charge) < 960
    assert max(in_charge) - min(in_charge) >= 120

    cluster.apply(deployment("llama-aggregated", replicas=2, gpus=2), namespace=namespace)
    cluster.kubectl("rollout", "status", "deployment/llama-aggregated", "-n", namespace)
    assert first_decision() == (Mode.DRY_RUN, False)


def test_a_restart_counts_the_misses_of_the_whole_window(cluster, namespace, kubelet, in_process, monkeypatch):
    """Ten days ago the replica was too slow for four hours. For the last five minutes it has met the objective."""
    cluster.apply(deployment("llama-aggregated"), namespace=namespace)
    fleet, now_s, lines = ExposedFleet("vllm", AGGREGATED), int(time.time()) // 15 * 15, []
    fleet.set_pods(Role.AGGREGATED, ["llama-aggregated-7d9f8c6b5-aaaaa"])
    long_ago = range(now_s - 10 * 86_400, now_s - 10 * 86_400 + 4 * 3600, 60)
    for fleet.slowdown, times_s in ((4, long_ago), (1, range(now_s - 300, now_s, 15))):
        for time_s in times_s:
            fleet.advance(times_s.step, 0.5)
            lines.append(fleet.scrape(namespace, time_s))
    real_step, decided = cycle.step, []

    def step(*arguments):
        decided.append(real_step(*arguments))
        return decided[-1]

    def attainment(window):
        decided.clear()
        document = policy(namespace, roles=AGGREGATED, objective={"itl": "25ms", "window": window})
        with in_process(document, prometheus_url=prometheus.url, interval_s=15, dry_run=True):
            return wait_for(lambda: decided, "a decision")[0][0].attainment

    monkeypatch.setattr(cycle, "step", step)
    monkeypatch.setattr(cycle, "_FIRST_HISTORY_WAIT_S", 60)
    with Prometheus(history="".join(lines)) as prometheus:
        assert attainment("14d") < 0.5 < 0.9 < attainment("1d")


# The veteran runs until this module ends, so its tests come last.
@pytest.fixture(scope="module")
def veteran(cluster, policy_crd):
    """A planner that has been scaling a steady load for a while, and the model that it scales."""
    namespace = cluster.new_namespace()
    with (
        Prometheus() as prometheus,
        Kubelet(cluster, namespace, startup_s=0.3),
        Serving(cluster, prometheus, namespace, replicas=4, rate_per_s=30, history_s=300) as serving,
        FaultProxy(prometheus.url) as proxy,
        ForkedPlanner(cluster.kubeconfig, proxy.url, f"--namespace={namespace}") as planner,
    ):
        cluster.apply(serving.policy())
        planner.wait_for_fallback("")
        planner.wait_cycles(10)
        planner.requests = proxy.requests
        yield planner, serving, prometheus


def newcomer(cluster, serving, prometheus_url):
    """It waits for its history however slow the machine is."""
    waits_s = {"sla_planner.loop.warm_start._FIRST_RETRY_S": 0.5, "sla_planner.loop.warm_start._LONGEST_WAIT_S": 170}
    options = {"policies": [serving.policy()], "constants": waits_s}
    return ForkedPlanner(cluster.kubeconfig, prometheus_url, "--dry-run", "--log-format=json", **options)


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


def test_a_change_of_objective_keeps_what_was_learned(cluster, veteran):
    planner, serving, _ = veteran
    planner.requests.clear()
    cluster.request("PATCH", policy_path(serving.namespace), json={"spec": {"objective": {"ttft": "2s"}}})
    wait_for(lambda: planner.gauge("objective_latency_seconds", latency="ttft") == 2, "the new objective")
    assert planner.gauge("model_trusted") == 1
    planner.wait_cycles(2)
    assert planner.requests
    assert not any(map(is_range_query, planner.requests))
