"""Each flavour of server, holding every scene that the collected tests declare."""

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


@pytest.fixture(scope="module", params=FLAVORS)
def store(request, scene_file):
    # VictoriaMetrics would cache an empty answer given while the import is still being indexed.
    flags = ["-search.disableCache"] if request.param == "victoriametrics" else []
    with Prometheus(request.param, history=scene_file, flags=flags) as server:
        yield server


@pytest.fixture
def stage(store, scene):
    return Stage(store.url, scene)
