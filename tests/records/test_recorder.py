"""Whatever happens to the planner or its disk, the file stays bounded and replays the same."""

import json
import math
from dataclasses import replace

import pytest

from sla_planner.errors import InputError
from sla_planner.planning import step
from sla_planner.policy import parse_policy
from sla_planner.records.files import Record, Recorder, encode_record
from sla_planner.records.replay import replay
from tests.planning.world import with_traffic
from tests.records.planner_run import PlannerRun


def replayed(*paths):
    """Each policy's count of decisions, if every one comes out the same from a checkpoint."""
    result = replay(paths)
    assert result.differences == []
    assert [note for note in result.notes if "relearns" in note] == []
    return {key: tally.decisions for key, tally in result.policies.items()}


def checkpointed_lines(path):
    return [number for number, line in enumerate(path.read_text().splitlines(), 1) if '"checkpoint"' in line]


def test_a_warm_start_in_mid_run_is_checkpointed(path):
    run, recorder = PlannerRun(), Recorder(path)
    run.decide(recorder, cycles=3)
    run.warm_start(cycles=60)
    assert run.decide(recorder, cycles=10).decision.model_trusted
    assert checkpointed_lines(path) == [1, 4]
    assert replayed(path) == {"serving/llama": 13}


def test_a_restart_appends_after_a_line_that_the_crash_cut(path, recorded):
    path.write_text("".join(recorded)[:-100])
    run = PlannerRun()
    run.warm_start(cycles=90)
    run.decide(Recorder(path), cycles=10)
    assert replayed(path) == {"serving/llama": 89}


@pytest.mark.slow
def test_rotation_bounds_the_size_and_each_file_replays_alone(path):
    runs, recorder, older = (PlannerRun("a"), PlannerRun("b")), Recorder(path, 600_000), path.with_suffix(".jsonl.1")
    for _ in range(100):
        for run in runs:
            run.decide(recorder)
        assert sum(file.stat().st_size for file in path.parent.iterdir()) <= 600_000
    counts = [sum(replayed(*files).values()) for files in ([older], [path], [older, path])]
    assert counts[0] + counts[1] == counts[2] < 200


def test_a_file_that_is_moved_away_is_started_again(path):
    run, recorder = PlannerRun(), Recorder(path)
    run.decide(recorder, cycles=30)
    path.unlink()
    run.decide(recorder, cycles=5)
    assert replayed(path) == {"serving/llama": 5}


def test_a_failing_disk_is_logged_once_and_recording_resumes(tmp_path, caplog):
    folder = tmp_path / "volume"
    folder.mkdir()
    run, recorder = PlannerRun(), Recorder(folder / "decisions.jsonl")
    run.decide(recorder, cycles=5)
    folder.rename(tmp_path / "unmounted")
    run.decide(recorder, cycles=40)
    (tmp_path / "unmounted").rename(folder)
    run.decide(recorder, cycles=5)
    assert len(caplog.messages) == 1
    assert replayed(folder / "decisions.jsonl") == {"serving/llama": 10}


def test_a_limit_too_small_for_one_decision_is_kept(path, caplog):
    PlannerRun().decide(Recorder(path, max_bytes=100))
    assert path.stat().st_size == 0
    assert "--record-max-mb" in caplog.text


@pytest.mark.parametrize("suffix", [".jsonl", ".jsonl.1"])
@pytest.mark.parametrize("text", ["kind: SLAPolicy\n", '{\n  "a": 1\n}\n', '{"version":"1.0"}', "\nnotes\n"])
def test_a_file_that_is_not_a_record_is_left_alone(path, suffix, text):
    (other := path.with_suffix(suffix)).write_text(text)
    with pytest.raises(InputError, match=f"{other.name} holds something other than decisions"):
        Recorder(path)
    assert {file: file.read_text() for file in path.parent.iterdir()} == {other: text}


@pytest.mark.parametrize("suffix", [".jsonl", ".jsonl.1"])
def test_a_file_that_appears_later_is_left_alone_until_it_is_moved(path, suffix, caplog):
    run, recorder = PlannerRun(), Recorder(path, 100_000)
    (other := path.with_suffix(suffix)).write_text("notes\n")
    run.decide(recorder, cycles=30)
    assert other.read_text() == "notes\n"
    assert [f"{other.name} holds something other" in message for message in caplog.messages] == [True]
    other.unlink()
    run.decide(recorder)
    assert replayed(path) == {"serving/llama": 1}


def test_a_first_line_that_was_cut_at_its_start_is_still_a_record(path):
    path.write_text('{"vers')
    for _ in range(2):
        PlannerRun().decide(Recorder(path))
    assert replayed(path) == {"serving/llama": 2}


def test_a_place_that_cannot_hold_a_record_is_refused(tmp_path):
    for place in (tmp_path, tmp_path / "absent" / "decisions.jsonl"):
        with pytest.raises(InputError, match=f"cannot record to {place}"):
            Recorder(place)


def test_a_reading_that_is_not_finite_is_strict_json_and_replays(path):
    run = PlannerRun()
    snapshot = with_traffic(run.snapshot(run.rate), arrivals_per_s=math.nan, completions_per_s=math.inf)
    decision, after = step(run.policy, snapshot, run.state)
    Recorder(path).write(Record(run.policy, snapshot, decision), run.state, after)
    json.loads(path.read_text(), parse_constant=pytest.fail)
    assert replayed(path) == {"serving/llama": 1}


def test_only_the_pause_is_kept_of_a_policys_annotations():
    record = PlannerRun().decide()
    resource = record.policy.to_resource()
    resource["metadata"]["annotations"] = {"deploy/token": "hunter2", "sla-planner.dev/paused": "true"}
    line = json.loads(encode_record(replace(record, policy=parse_policy(resource))))
    assert line["policy"]["metadata"]["annotations"] == {"sla-planner.dev/paused": "true"}
