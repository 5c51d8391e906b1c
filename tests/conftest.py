"""Fixtures for the real servers.

A test that needs a server which this machine cannot have is skipped, but fails under CI=true. So does a test that reads
the public data without the `public_data` marker.
"""

import pytest

from tests import stack
from tests.stack import _install


def pytest_addoption(parser):
    parser.addoption("--no-servers", action="store_true", help="skip the tests that need a program of the test stack")
    parser.addoption("--every-store", action="store_true", help="run all telemetry tests on each kind of store")


def pytest_configure(config):
    _install.servers_allowed = not config.getoption("--no-servers")


def pytest_collection_modifyitems(items):
    """The loop's tests wait the longest, so they start first and the others fill the time beside them."""
    items.sort(key=lambda item: item.path.parent.name != "loop")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("public_data") and not _install.PUBLIC_DATA.is_dir():
        pytest.skip("the public data is not at ../shared/data")
    return (yield from _skip_if_unavailable())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_unavailable())


def _skip_if_unavailable():
    try:
        return (yield)
    except stack.Unavailable as error:
        if _install.in_ci() and _install.servers_allowed:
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
