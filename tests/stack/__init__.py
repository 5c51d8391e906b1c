"""Real servers on loopback, for tests and benchmarks. `python -m tests.stack` fetches them all."""

from tests.stack.alertmanager import Alertmanager
from tests.stack.certificates import Certificates
from tests.stack.cluster import Cluster, deployment
from tests.stack.install import ROOT, Unavailable, binary, shared_data
from tests.stack.process import Process, free_port, run, wait_for
from tests.stack.prometheus import BASIC_AUTH, FLAVORS, Prometheus

__all__ = [
    "BASIC_AUTH",
    "FLAVORS",
    "ROOT",
    "Alertmanager",
    "Certificates",
    "Cluster",
    "Process",
    "Prometheus",
    "Unavailable",
    "binary",
    "deployment",
    "free_port",
    "run",
    "shared_data",
    "wait_for",
]
