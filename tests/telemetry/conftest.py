"""A real store that holds the scenes of a test module. It is Prometheus 3, unless a test is marked `every_store`."""

import contextlib
import functools

import pytest

from tests.stack import FLAVORS, Prometheus
from tests.telemetry.scenes import Stage


def pytest_generate_tests(metafunc):
    every = metafunc.definition.get_closest_marker("every_store") or metafunc.config.getoption("--every-store")
    for name, scope in (("flavor", "function"), ("module_flavor", "module")):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, FLAVORS if every else ["prometheus3"], scope=scope)


@pytest.fixture(scope="module")
def start_store(request):
    """Loading scenes is the slow part, so a store starts when it is first wanted, with only those that it needs."""
    cases = [item.callspec.params for item in request.session.items if item.path == request.path and _has_scene(item)]
    with contextlib.ExitStack() as servers:

        @functools.cache
        def start(flavor):
            scenes = dict.fromkeys(case["scene"] for case in cases if case.get("flavor") == flavor)
            # VictoriaMetrics would cache an empty answer given while the import is still being indexed.
            flags = ["-search.disableCache"] if flavor == "victoriametrics" else []
            history = "".join(line for scene in scenes for line in scene.lines())
            return servers.enter_context(Prometheus(flavor, history=history, flags=flags))

        yield start


def _has_scene(item):
    return hasattr(item, "callspec") and "scene" in item.callspec.params


@pytest.fixture
def store(flavor, start_store):
    return start_store(flavor)


@pytest.fixture
def stage(store, scene):
    return Stage(store.url, scene)
