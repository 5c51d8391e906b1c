import pytest

from tests.kube.objects import POLICY_CRD
from tests.stack.kubelet import Kubelet


@pytest.fixture
def kubelet(cluster, namespace):
    with Kubelet(cluster, namespace) as kubelet:
        yield kubelet


@pytest.fixture(scope="session")
def policy_crd(cluster):
    cluster.apply(POLICY_CRD)
