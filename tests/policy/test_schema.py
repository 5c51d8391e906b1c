"""The schema as a contract: released files keep their meaning, and the JSON Schema says what is accepted."""

import json
from datetime import time
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sla_planner.errors import InputError
from sla_planner.policy import Mode, Policy, Role, Signal, format_duration, load_policies, parse_duration, parse_policy

(RELEASED,) = load_policies(Path(__file__).with_name("v1alpha1.yaml"))
VALIDATOR = jsonschema.Draft202012Validator(Policy.model_json_schema())


def changed(path, value):
    resource = section = RELEASED.to_resource()
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        section = section[step]
    section[last] = value
    return resource


def test_the_released_file_keeps_its_meaning():
    spec, prefill, (schedule,) = RELEASED.spec, RELEASED.spec.components[Role.PREFILL], RELEASED.spec.schedules
    assert (RELEASED.key, RELEASED.paused, spec.mode, spec.engine) == ("serving/llama", True, Mode.DRY_RUN, "dynamo")
    assert (spec.objective.ttft_s, spec.objective.itl_s, spec.objective.attainment) == (0.5, 0.05, 0.995)
    assert (prefill.min_replicas, prefill.max_replicas, prefill.gpus_per_replica, prefill.startup_s) == (2, 16, 2, 150)
    assert set(spec.queries) | set(prefill.queries) == set(Signal) - {Signal.E2E}
    assert (spec.fallback.replicas, spec.fallback.after_s) == ({Role.PREFILL: 4, Role.DECODE: 6}, 600)
    assert (spec.gpu_budget.max, spec.gpu_budget.pool, spec.gpu_budget.priority) == (32, "h200", 2.5)
    assert (schedule.days, schedule.start, schedule.end) == (("Mon", "Fri"), time(8, 30), time(18))
    assert (spec.scale_down_delay_s, spec.scale_to_zero.after_s) == (300, 3600)


def test_the_compatibility_files_load_and_have_every_field():
    files = list(Path(__file__).parent.glob("v1alpha1*.yaml"))
    assert all(load_policies(file) for file in files)
    text = "".join(file.read_text() for file in files)
    fields = {name for section in VALIDATOR.schema["$defs"].values() for name in section.get("properties", ())}
    assert {name for name in fields if f"{name}:" not in text} == set()


def test_a_policy_round_trips_through_json():
    assert parse_policy(json.loads(json.dumps(RELEASED.to_resource()))) == RELEASED
    assert Policy.model_validate_json(RELEASED.model_dump_json()) == RELEASED


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-6, 1e9) | st.just(0.0))
def test_any_duration_round_trips_exactly(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize(("text", "seconds"), [("1h30m", 5400), ("1m 30s", 90), ("5min", 300), ("2w", 1_209_600)])
def test_durations_add_up_their_parts(text, seconds):
    assert parse_duration(text) == seconds


def test_what_the_server_adds_to_a_resource_is_ignored():
    resource = RELEASED.to_resource() | {"status": {"observedGeneration": 1}}
    resource["metadata"] |= {"uid": "u", "resourceVersion": "7", "creationTimestamp": None, "managedFields": []}
    assert parse_policy(resource) == RELEASED


def test_a_resource_has_lost_the_spelling_of_all_but_whole_numbers():
    path = "spec.frontend.selector.version"
    assert parse_policy(changed(path, 2)).spec.frontend.selector["version"] == "2"
    with pytest.raises(InputError, match=f"^{path}: expected text, found 1.1; put it in quotes$"):
        parse_policy(changed(path, 1.10))


@pytest.mark.parametrize(
    ("path", "accepted", "refused"),
    [
        ("spec.objective.ttft", ["2s", "500 ms", ".5S", "1sec"], [500, "500", "500m", "1h", "-1s", True]),
        ("spec.objective.attainment", [0.9, "0.9", "99.9%", "95 %"], [95, "95", 1, 0, "100%", "0.95%", True]),
        ("spec.components.decode.maxReplicas", [8, "8", 8.0, 1000], [0, 1001, 8.5, "08", True, "many"]),
        ("spec.scaleDownDelay", ["0s", "1h30m", "5 min"], [0, "300", "5M", "1y"]),
        ("spec.components.decode.costPerHour", [0, 9.8, "2.50"], [-1, True, "$2", "nan", 1e9]),
        ("spec.gpuBudget.priority", [2, 0.5, "2"], [0, -1, True, "high"]),
        ("spec.objective.priorities", [[0], [-1, 10]], [[], ["interactive"], [1.5], [True], 0]),
        ("spec.schedules.0.start", ["8:30", "23:59"], ["24:00", 510, "8am", "08:30+01:00"]),
        ("spec.frontend.selector", [{"a": "b"}, {"rank": 0}], [{}, {"a-b": "c"}, {"a": 1.5}, {"a": True}]),
        ("spec.queries", [{"ttft": "x"}], [{"running": "x"}, {"ttft": ""}]),
        ("spec.components.decode.queries", [{"running": "x"}], [{"ttft": "x"}]),
        ("spec.components.decode.scaleTargetRef.name", ["a.b-c"], ["A", "a/b", "-a", "a" * 254]),
    ],
)
def test_the_json_schema_and_the_parser_agree(path, accepted, refused):
    for value in accepted:
        VALIDATOR.validate(changed(path, value))
        parse_policy(changed(path, value))
    for value in refused:
        assert not VALIDATOR.is_valid(changed(path, value)), value
        with pytest.raises(InputError, match=path.rpartition(".")[2]):
            parse_policy(changed(path, value))


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("spec.objective.ttft", f"1{'0' * 60}s", "spec.objective.ttft: .* is longer than a year"),
        ("spec.objective.itl", f"0.{'0' * 59}1s", "spec.objective.itl: no request can meet a latency"),
        ("spec.batch", {"deadline": "06:00"}, "spec.batch.backlog: required"),
        ("spec.objective.priorities", ["batch"], r'spec.objective.priorities\[0\]: "batch" is not a priority.*10$'),
        ("spec.components.decode.startupTime", "1000w", 'startupTime: "1000w" is longer than a year'),
        ("metadata.annotations", {"sla-planner.dev/pause": "true"}, "did you mean sla-planner.dev/paused"),
        ("metadata.annotations", {"sla-planner.io/Paused": "true"}, "did you mean sla-planner.dev/paused"),
        ("metadata.annotations", {"sla-planner.dev/scaleOwned": "true"}, "did you mean sla-planner.dev/scale-owned"),
    ],
)
def test_an_absurd_limit_or_a_misspelt_annotation_is_refused(path, value, words):
    with pytest.raises(InputError, match=words):
        parse_policy(changed(path, value))


def test_other_annotations_are_left_alone():
    annotations = {"autoscaling.keda.sh/paused": "true", "sla-planner.dev/team": "search", "paused": "true"}
    assert not parse_policy(changed("metadata.annotations", annotations)).paused
