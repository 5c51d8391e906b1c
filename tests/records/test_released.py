"""Records that released planners wrote. The files are never edited.

07311ca wrote version1-variants (a run on two variants) and version1-reasons, and 8e3ea3d wrote version1-first-reasons.
In the last two, line 1 has every reason of that release as a note, and line 2 has every one as an adjustment.
"""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.planning import Reason
from sla_planner.records.explain import explain
from sla_planner.records.files import decode_record, encode_record

FOLDER = Path(__file__).parent
every_file = pytest.mark.parametrize("file", sorted(FOLDER.glob("version1*.jsonl")), ids=lambda file: file.stem)


def invoke(*args):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def leaves(value, place=()):
    if not isinstance(value, dict | list):
        return {(place, value)}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, child in children for leaf in leaves(child, (*place, key))}


def lost_from(line):
    record, checkpoint = decode_record(line)
    return leaves(json.loads(line)) - leaves(json.loads(encode_record(record)) | {"checkpoint": checkpoint})


@every_file
def test_no_value_is_lost_and_every_line_is_explained(file):
    for line in file.read_text().splitlines():
        assert lost_from(line) == set()
        record, _ = decode_record(line)
        page = explain(record)
        assert all(f"\n\n{key} " in page for key in json.loads(line)["decision"]["components"])


@every_file
def test_every_line_is_replayed_though_the_checkpoint_has_an_older_shape(file):
    result = invoke("replay", file, "--json")
    report = json.loads(result.output)
    assert sum(tally["decisions"] for tally in report["policies"].values()) == len(file.read_text().splitlines())
    assert [note for note in report["notes"] if "relearns from the inputs" not in note] == []
    assert result.exit_code == bool(report["differences"])


@pytest.mark.parametrize(("name", "count"), [("version1-reasons.jsonl", 61), ("version1-first-reasons.jsonl", 51)])
def test_every_reason_of_a_release_is_explained(name, count):
    noted, adjusted = (FOLDER / name).read_text().splitlines()
    reasons = {note["reason"] for note in json.loads(noted)["snapshot"]["readings"]["notes"]}
    assert len(reasons) == count
    for line, layout in ((noted, "Note             {}: "), (adjusted, "4 -> 4  {}\n")):
        page = explain(decode_record(line)[0])
        assert [reason for reason in reasons if layout.format(reason) not in page] == []


@pytest.mark.parametrize("dropped", ["Sized", "TargetNotFound", "SignalMissing", "CompetingWriter"])
def test_a_reason_that_this_release_does_not_have_keeps_its_name(path, dropped):
    path.write_text((FOLDER / "version1-reasons.jsonl").read_text().replace(f'"{dropped}"', '"Retired"'))
    assert [lost_from(line) for line in path.read_text().splitlines()] == [set(), set()]
    assert "4 -> 4  Retired\n" in invoke("explain", "--record", path).output
    assert "4 (Retired)" in invoke("replay", path).output
    assert "Retired" not in list(Reason)


def test_each_variant_of_a_released_record_is_explained():
    page = invoke("explain", "--record", FOLDER / "version1-variants.jsonl").output
    assert "Decision         aggregated/h100 stays at 2, aggregated/a100 stays at 10" in page
    assert "Cost             48.6 an hour" in page
    assert all(f"one replica costs {price} an hour" in page for price in (9.8, 2.9))


@pytest.mark.parametrize(("name", "policy", "count"), [("trained", "llama", 3), ("variants", "mixed", 2)])
def test_replay_names_a_checkpoint_that_it_cannot_load_and_the_decisions_that_now_differ(name, policy, count):
    result = invoke("replay", FOLDER / f"version1-{name}.jsonl")
    assert result.exit_code == 1
    assert f":1: this release cannot load the checkpoint, so serving/{policy} relearns" in result.output
    assert f"serving/{policy}: {count} of {count} decisions differ" in result.output
