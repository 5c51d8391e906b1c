import pytest

from sla_planner.records.files import Recorder
from tests.records.planner_run import PlannerRun


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The lines of one run, with an outage in it."""
    path = tmp_path_factory.mktemp("records") / "decisions.jsonl"
    run, recorder = PlannerRun(), Recorder(path)
    run.decide(recorder, cycles=70)
    run.decide(recorder, cycles=3, outage=True)
    run.decide(recorder, cycles=7)
    return tuple(path.read_text().splitlines(keepends=True))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "decisions.jsonl"
