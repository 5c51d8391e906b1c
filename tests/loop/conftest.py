import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from sla_planner.loop import process
from sla_planner.loop.settings import Settings
from sla_planner.telemetry.prometheus.connection import Connection
from tests.kube.objects import POLICY_CRD, planner_events, policy_path
from tests.stack import free_port, wait_for
from tests.stack.kubelet import Kubelet
from tests.stack.planner import write_policies


@pytest.fixture
def kubelet(cluster, namespace):
    with Kubelet(cluster, namespace, startup_s=0.3) as kubelet:
        yield kubelet


@pytest.fixture(scope="session")
def policy_crd(cluster):
    cluster.apply(POLICY_CRD)


@pytest.fixture
def condition(cluster, namespace):
    """Wait for a condition of the present generation to have a reason."""

    def current(kind, reason):
        resource = cluster.request("GET", policy_path(namespace)).json()
        wanted = {"type": kind, "reason": reason, "observedGeneration": resource["metadata"]["generation"]}
        conditions = resource.get("status", {}).get("conditions", ())
        return next((each for each in conditions if wanted.items() <= each.items()), None)

    return lambda kind, reason: wait_for(lambda: current(kind, reason), f"{kind} to be {reason}")


@pytest.fixture
def events(cluster, namespace):
    def find(reason):
        return [event for event in planner_events(cluster, namespace) if event["reason"] == reason]

    return lambda reason: wait_for(lambda: find(reason), f"an Event {reason}")


@pytest.fixture
def nowhere():
    return f"http://127.0.0.1:{free_port()}"


@pytest.fixture
def in_process(cluster, namespace, nowhere, tmp_path, monkeypatch):
    """Run the loop on a thread, where a test can patch it. Without `policies` it follows the namespace's resources."""
    stopping = threading.Event()

    @contextmanager
    def in_process(*policies, prometheus_url=nowhere, interval_s=0.1, **options):
        settings = Settings(
            policy_file=write_policies(tmp_path, policies) if policies else None,
            prometheus=Connection(prometheus_url),
            kubeconfig=cluster.kubeconfig,
            interval_s=interval_s,
            namespaces=(namespace,),
            **options,
        )
        thread = threading.Thread(target=process.run, args=(settings, stopping), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()
            stopping.clear()

    monkeypatch.setattr(process, "time", SimpleNamespace(time=time.time, monotonic=time.monotonic, sleep=stopping.wait))
    monkeypatch.setattr(process, "configure_logs", lambda _: None)
    return in_process
