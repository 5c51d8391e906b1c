"""Fixtures for the real servers. A test that needs what this machine cannot have skips, but fails under CI=true."""

import pytest

from tests import stack
from tests.stack._install import in_ci


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_if_unavailable())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_unavailable())


def _skip_if_unavailable():
    try:
        return (yield)
    except stack.Unavailable as error:
        if in_ci():
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def shared_data():
    return stack.shared_data()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return stack.Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def cluster():
    with stack.Cluster() as cluster:
        yield cluster


@pytest.fixture
def namespace(cluster):
    name = cluster.new_namespace()
    yield name
    cluster.request("DELETE", f"/api/v1/namespaces/{name}")


@pytest.fixture(scope="module")
def prometheus():
    with stack.Prometheus() as prometheus:
        yield prometheus
