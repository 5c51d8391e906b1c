"""`sla-planner replay` on whole, changed, damaged and old files."""

import json

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.records.files import Record, Recorder
from tests.records.planner_run import PlannerRun
from tests.stack.serving import AGGREGATED, policy


@pytest.fixture
def replay(path):
    def replay(lines, *options, what_if=None):
        path.write_text("".join(lines), newline="")
        if what_if:
            path.with_suffix(".yaml").write_text(json.dumps(what_if))
            options += ("--policy", str(path.with_suffix(".yaml")))
        return CliRunner().invoke(main, ["replay", str(path), *options], catch_exceptions=False)

    return replay


def edited(lines, index, edit):
    line = json.loads(lines[index])
    edit(line)
    return [*lines[:index], json.dumps(line) + "\n", *lines[index + 1 :]]


def test_the_same_inputs_give_the_same_decisions(replay, recorded):
    result = replay(recorded)
    assert (result.exit_code, result.output) == (0, "serving/llama: all 80 decisions are the same\n")


def test_a_file_saved_on_windows_is_the_same(replay, recorded):
    result = replay(["\ufeff", *(line.replace("\n", "\r\n\r\n") for line in recorded[:5])])
    assert result.output == "serving/llama: all 5 decisions are the same\n"


def test_a_decision_that_differs_is_shown_with_its_line(replay, recorded, path):
    def overstate(line):
        line["decision"]["components"]["decode"]["adjustments"][-1]["after"] = 99

    result = replay(edited(recorded, 3, overstate))
    place, was, now, total, *_ = result.output.splitlines()
    assert result.exit_code == 1
    assert place == f"{path}:4: serving/llama at 2026-01-05 00:01:00 UTC"
    assert "99" in was
    assert "99" not in now
    assert total == "serving/llama: 1 of 80 decisions differ"


def test_what_if_the_maximum_were_lower(replay, recorded):
    result = replay(recorded, "--json", what_if=policy("serving", component={"maxReplicas": 2}))
    report = json.loads(result.output)
    tally = report["policies"]["serving/llama"]
    assert result.exit_code == 0
    assert tally["replayed_mean_replicas"]["decode"] < tally["recorded_mean_replicas"]["decode"]
    assert any("2 (AtMaximum)" in difference["replayed"] for difference in report["differences"])


@pytest.mark.parametrize(
    ("what_if", "message"),
    [
        (policy("serving", "qwen"), "give it the namespace and name of serving/llama"),
        (policy("serving", roles=AGGREGATED), "was recorded with prefill and decode"),
    ],
)
def test_what_if_needs_a_policy_that_fits_the_record(replay, recorded, what_if, message):
    result = replay(recorded, what_if=what_if)
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize("kept", [1, 500, -2])
def test_a_cut_last_line_is_skipped_and_named(replay, recorded, kept):
    result = replay([*recorded[:9], recorded[9][:kept]])
    assert result.exit_code == 0
    assert ":10: skipped a line that is cut short" in result.output
    assert "all 9 decisions are the same" in result.output


def test_a_line_with_a_damaged_byte_is_skipped_and_not_read_as_other_text(path, recorded):
    path.write_bytes("".join(recorded[:3]).encode() + recorded[3].encode().replace(b"written", b"wr\xfftten"))
    assert ":4: skipped a line" in CliRunner().invoke(main, ["replay", str(path)]).output


@pytest.mark.parametrize("checkpoint", ['{"weights": [1, 2]}', "[]", "not JSON", None])
def test_without_a_usable_checkpoint_it_relearns_and_says_so(replay, recorded, checkpoint):
    result = replay(edited(recorded[:20], 0, lambda line: line.update(checkpoint=checkpoint)))
    assert result.output.count("relearns from the inputs") == 1
    assert "all 20 decisions are the same" in result.output


def test_a_checkpoint_whose_arrays_have_another_form_does_not_stop_it(replay, recorded):
    result = replay(
        edited(recorded[:20], 0, lambda line: line.update(checkpoint=line["checkpoint"].replace("values", "v")))
    )
    assert "this release cannot load the checkpoint" in result.output


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda line: line.update(version=2), ":3: the record is version 2, not 1; upgrade sla-planner"),
        (lambda line: line.pop("snapshot"), ":3: not a decision record (snapshot: Field required)"),
        (lambda line: line["snapshot"]["workloads"].clear(), ":3: not a decision record (the policy and the snapshot"),
        (lambda line: line["snapshot"].update(time_s=1e30), ":3: not a decision record (its time is not a Unix time"),
    ],
)
def test_a_line_that_is_not_a_version_1_decision_is_named(replay, recorded, edit, message):
    result = replay(edited(recorded, 2, edit))
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize(
    ("text", "times", "message"),
    [("", 1, "holds no whole decision"), ("a,b\n", 1000, "is not a record"), ("x", 2**25 + 1, "limit of 32 MiB")],
)
def test_a_file_of_something_else_is_refused(replay, text, times, message):
    result = replay([text * times])
    assert result.exit_code == 2
    assert message in result.output


def test_a_dry_run_replays_from_a_checkpoint_in_its_middle(replay, tmp_path):
    run, path = PlannerRun(mode="DryRun"), tmp_path / "dry.jsonl"
    for _ in range(40):
        run.run(4, act=False)
    recorder = Recorder(path)
    for _ in range(5):
        before, decision = run.state, run.run(4, act=False)
        recorder.write(Record(run.policy, run.snapshots[-1], decision), before, run.state)
    assert any(part.adjustments[0].before != part.current for part in decision.components.values())
    assert replay(path.read_text().splitlines(keepends=True)).output == "serving/llama: all 5 decisions are the same\n"
