"""Fixtures for the real servers.

A test that needs a server which this machine cannot have is skipped, but fails under CI=true. So does a test that reads
the public data without the `public_data` marker.
"""

import pickle
from contextlib import ExitStack, suppress

import pytest

from tests import stack
from tests.stack import install

_SHARED_CLUSTER = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--no-servers", action="store_true", help="skip the tests that need a program of the test stack")
    parser.addoption("--every-store", action="store_true", help="run all telemetry tests on each kind of store")


def pytest_configure(config):
    install.servers_allowed = not config.getoption("--no-servers")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Start one control plane for all workers. Their tests keep apart by namespace."""
    servers = ExitStack()
    config.add_cleanup(servers.close)
    with suppress(stack.Unavailable):  # each test that needs it then meets the same failure
        config.stash[_SHARED_CLUSTER] = pickle.dumps(servers.enter_context(stack.Cluster()))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["cluster"] = node.config.stash.get(_SHARED_CLUSTER, None)


def pytest_collection_modifyitems(items):
    """The loop's tests wait the longest, so they start first and the others fill the time beside them."""
    items.sort(key=lambda item: item.path.parent.name != "loop")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("public_data") and not install.PUBLIC_DATA.is_dir():
        pytest.skip("the public data is not at ../shared/data")
    return (yield from _skip_if_unavailable())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_unavailable())


def _skip_if_unavailable():
    try:
        return (yield)
    except stack.Unavailable as error:
        if install.in_ci() and install.servers_allowed:
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def shared_data():
    return stack.shared_data()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return stack.Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def cluster(request):
    if shared := getattr(request.config, "workerinput", {}).get("cluster"):
        yield pickle.loads(shared)
    else:
        with stack.Cluster() as cluster:
            yield cluster


@pytest.fixture
def namespace(cluster):
    """It is never deleted: with no kubelet its pods would stay, and the controller would sweep it again and again."""
    return cluster.new_namespace()


@pytest.fixture(scope="session")
def prometheus():
    """One for each worker, because a backfill restarts it."""
    with stack.Prometheus() as prometheus:
        yield prometheus
