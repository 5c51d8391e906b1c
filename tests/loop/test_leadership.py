"""Two planners on one Lease: never two writers, and a trained successor."""

import itertools
import signal
from contextlib import ExitStack

from sla_planner.kube.client.lease import Lease
from sla_planner.kube.workloads.cluster import connect
from tests.kube.objects import api_proxy, policy_for, replicas_of, set_replicas
from tests.stack import deployment, wait_for
from tests.stack.faults import Fault
from tests.stack.planner import ForkedPlanner
from tests.stack.serving import AGGREGATED, Serving

CONSTANTS = {
    "sla_planner.kube.client.lease._DURATION_S": 6,
    "sla_planner.kube.client.lease._LEAD_S": 3.0,
    "sla_planner.kube.client.lease._RETRY_S": 0.5,
    "sla_planner.kube.workloads.observed._REVERTS_ALLOWED": 1000,  # the test sets the count back to get writes
}


def test_leadership_passes_when_the_leader_hangs_is_killed_or_stops(cluster, namespace, prometheus, kubelet):
    writers = []

    def noting(name):
        return lambda request: writers.append(name) if request.path.endswith("/scale") else None

    def provoke_a_write():
        """Whoever leads must bring the count back under the maximum."""
        set_replicas(cluster, namespace, "llama-aggregated", 3)
        first.wait_cycles(1)

    def until_written_by(name):
        wait_for(lambda: provoke_a_write() or writers[-1:] == [name], f"{name} to write", timeout_s=90)

    with (
        Serving(
            cluster, prometheus, namespace, engine="vllm", roles=AGGREGATED, replicas=2, rate_per_s=6, history_s=300
        ) as serving,
        api_proxy(cluster) as first_api,
        api_proxy(cluster) as second_api,
    ):
        first_api.intercept, second_api.intercept = noting("first"), noting("second")
        first, second = (
            ForkedPlanner(
                api.kubeconfig,
                prometheus.url,
                f"--lease={namespace}/planner",
                policies=[serving.policy({"maxReplicas": 2, "minReplicas": 2})],
                interval="500ms",
                constants=CONSTANTS,
            )
            for api in (first_api, second_api)
        )
        with first:
            first.wait_for_log("leading")
            with second:
                second.wait_for_log("standing by")
                wait_for(lambda: '"model_trusted":true' in second.get(f"/decisions/{namespace}/llama").text, "training")
                until_written_by("first")
                assert (first.gauge("leader"), second.gauge("leader")) == (1, 0)

                # Only the Lease hangs, so nothing but the planner's own clock can stop its writes.
                first_api.only, first_api.fault = lambda request: "/leases" in request.path, Fault.HANG
                until_written_by("second")
                assert '"model_trusted":true' in second.get(f"/decisions/{namespace}/llama").text
                first_api.fault = None
                wait_for(lambda: first.output().count(" leads") == 1, "the old leader to see the new one")

                second.stop(signal.SIGKILL)
                until_written_by("first")
            assert first.stop() == 0

    assert [name for name, _ in itertools.groupby(writers)] == ["first", "second", "first"]
    assert not cluster.get("lease", "planner", namespace)["spec"].get("holderIdentity")


def test_a_successor_acts_at_once_rather_than_at_its_next_interval(cluster, namespace, prometheus):
    cluster.apply(deployment("llama"), namespace=namespace)
    options = cluster.kubeconfig, prometheus.url, f"--lease={namespace}/planner"
    with connect(cluster.kubeconfig) as kube, ExitStack() as leadership:
        leadership.enter_context(Lease(kube.api, namespace, "planner", "policies in elsewhere", print))
        with ForkedPlanner(*options, policies=[policy_for(namespace)], interval="1h") as planner:
            planner.wait_for_log("Give each shard its own --lease")
            planner.wait_for_log("[standing by: nothing written]")
            set_replicas(cluster, namespace, "llama", 9)
            leadership.close()
            wait_for(lambda: replicas_of(cluster, namespace) == 8, "the successor to enforce the maximum")
