"""Each flavour of server, holding every scene that the collected tests declare."""

import contextlib
import functools

import pytest

from tests.stack import FLAVORS, Prometheus
from tests.telemetry.scenes import SCENES, Stage


@pytest.fixture(scope="session")
def scene_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenes") / "scenes.txt"
    with path.open("w") as file:
        for scene in SCENES:
            file.writelines(scene.lines())
        file.write("# EOF\n")
    return path


@pytest.fixture(scope="session")
def start_store(scene_file):
    """Loading the scenes is the slow part, so each flavour is started once, when it is first wanted."""
    with contextlib.ExitStack() as servers:

        @functools.cache
        def start(flavor):
            # VictoriaMetrics would cache an empty answer given while the import is still being indexed.
            flags = ["-search.disableCache"] if flavor == "victoriametrics" else []
            return servers.enter_context(Prometheus(flavor, history=scene_file, flags=flags))

        yield start


@pytest.fixture(params=FLAVORS)
def store(request, start_store):
    return start_store(request.param)


@pytest.fixture
def stage(store, scene):
    return Stage(store.url, scene)
