import pytest

from sla_planner.kube.workloads.cluster import connect
from sla_planner.kube.workloads.observed import Observed
from sla_planner.policy import Role, parse_policy
from tests.stack import wait_for


@pytest.fixture
def kube(cluster):
    with connect(cluster.kubeconfig) as kube:
        yield kube


@pytest.fixture
def observe(kube):
    """An aggregated policy's component, once its workload has the given fields or once `until` holds for it."""

    def observe(policy, until=None, beside=(), through=kube, **fields):
        policies = [parse_policy(each) for each in (policy, *beside)]
        seen = []

        def matches():
            seen[:] = [found := through.observe(policies)[policies[0].key][Role.AGGREGATED]]
            if until:
                return until(found)
            return isinstance(found, Observed) and all(getattr(found.workload, k) == v for k, v in fields.items())

        try:
            wait_for(matches, f"a workload with {fields or until}")
        except TimeoutError as error:
            raise AssertionError(f"{error}; it is {getattr(seen[0], 'workload', seen[0])}") from None
        return seen[0]

    return observe
