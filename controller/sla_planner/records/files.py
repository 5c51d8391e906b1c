"""The record format: one JSON object for each decision, which names its version and stands alone.

A checkpoint is the planner's state before the decision. Its shape is private to a release, so it is stored as an
opaque string: a release that cannot load it still reads the rest of the line.
"""

import json
import logging
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from sla_planner.errors import InputError
from sla_planner.planning import Decision, Snapshot, State, resources_of
from sla_planner.policy import PAUSE_ANNOTATION, Policy

_LINE_START = b'{"version":1,"policy":'
_LAST_TIME_S = 1e11  # in the year 5138; a time in milliseconds is above it
_MAX_LINE = 32 * 2**20  # bytes; a line with a checkpoint is far below a megabyte
_MAX_DAMAGED = 100  # each crash cuts one line at most, so a file with more is something else
_STATES = TypeAdapter(State)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Record:
    """One decision, all that it was given, and a few words on what was done with it."""

    policy: Policy
    snapshot: Snapshot
    decision: Decision
    outcome: str = ""

    @property
    def price_per_hour(self) -> float | None:
        """The decision's cost if every workload has a price. Otherwise it is a count of GPUs, or unknown."""
        priced = all(each.priced for each in resources_of(self.policy, self.snapshot.workloads).values())
        return self.decision.cost_per_hour if priced else None


class _Line(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    version: Literal[1]
    policy: Policy
    snapshot: Snapshot
    decision: Decision
    outcome: str = ""
    checkpoint: str | None = Field(None, exclude_if=lambda checkpoint: checkpoint is None)


class NotJsonError(InputError):
    """The text is cut short or damaged."""


def encode_record(record: Record, checkpoint: State | None = None) -> bytes:
    # Other tools' labels and annotations decide nothing, and can be large or private.
    annotations = {PAUSE_ANNOTATION: "true"} if record.policy.paused else {}
    metadata = record.policy.metadata.model_copy(update={"labels": {}, "annotations": annotations})
    fields = vars(record) | {"version": 1, "policy": record.policy.model_copy(update={"metadata": metadata})}
    if checkpoint:
        fields["checkpoint"] = _STATES.dump_json(checkpoint).decode()
    return _Line(**fields).model_dump_json().encode()


def decode_record(text: str | bytes) -> tuple[Record, str | None]:
    """A record, and its checkpoint if it has one."""
    try:
        line = _Line.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "json_invalid":
            raise NotJsonError("cut short or damaged") from None
        if problem["loc"] == ("version",) and type(problem["input"]) is int:
            raise InputError(f"the record is version {problem['input']}, not 1; upgrade sla-planner") from None
        path = ".".join(map(str, problem["loc"])) or "the line"
        raise InputError(f"not a decision record ({path}: {problem['msg']})") from None
    record = Record(line.policy, line.snapshot, line.decision, line.outcome)
    by_role = (line.snapshot.workloads, line.snapshot.readings.engines, line.decision.components)
    if any(each.keys() != line.policy.workloads.keys() for each in by_role):
        raise InputError("not a decision record (the policy and the snapshot have different components)")
    if not all(0 <= time_s < _LAST_TIME_S for time_s in (line.snapshot.time_s, line.decision.time_s)):
        raise InputError("not a decision record (its time is not a Unix time in seconds)")
    return record, line.checkpoint


def load_checkpoint(checkpoint: str) -> State | None:
    """The state, or None unless all of it is understood. A field that was added since it was written starts empty."""
    try:
        state = _STATES.validate_json(checkpoint)
    except Exception:  # the state's own validators may raise anything on a shape that they were not written for
        return None
    return state if _holds_all(json.loads(_STATES.dump_json(state)), json.loads(checkpoint)) else None


def _holds_all(loaded: object, stored: object) -> bool:
    if isinstance(loaded, dict) and isinstance(stored, dict):
        return all(key in loaded and _holds_all(loaded[key], value) for key, value in stored.items())
    return loaded == stored


class RecordLine(NamedTuple):
    place: str  # file:line
    record: Record
    checkpoint: str | None


def read_entries(path: Path, note: Callable[[str], None]) -> Iterator[RecordLine]:
    """The file's decisions in order. Each line that is skipped goes to `note`."""
    whole = damaged = 0
    for place, text in _lines(path):
        try:
            entry = RecordLine(place, *decode_record(text))
        except NotJsonError as error:
            damaged += 1
            if damaged > _MAX_DAMAGED:
                raise InputError(f"{path} is not a record in JSON Lines; sla-planner run --record writes one") from None
            note(f"{place}: skipped a line that is {error}")
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        else:
            whole += 1
            yield entry
    if not whole:
        raise InputError(f"{path} holds no whole decision; sla-planner run --record writes them")


def _lines(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        with path.open("rb") as file:
            for number, text in enumerate(iter(lambda: file.readline(_MAX_LINE + 1), b""), 1):
                if len(text) > _MAX_LINE:
                    raise InputError(f"{path}:{number}: over the limit of {_MAX_LINE // 2**20} MiB for a line")
                if text := text.removeprefix(BOM_UTF8).strip():
                    yield f"{path}:{number}", text
    except OSError as error:
        raise InputError(f"cannot read the record {path}: {error.strerror}") from None


class Recorder:
    """Writes FILE, and moves it to FILE.1 at half of `max_bytes`, so that the two together stay within it."""

    def __init__(self, path: Path, max_bytes: int = 256 * 2**20) -> None:
        self._path = path.resolve()
        self._older = self._path.with_name(f"{self._path.name}.1")
        self._file_bytes = max_bytes // 2
        self._replayable: dict[str, State] = {}  # by policy, the state that replaying the file ends in
        self._failing = False
        try:
            _require_record(path)
            _require_record(self._older)
            self._path.open("ab").close()
        except OSError as error:
            why = error.strerror or error
            raise InputError(f"cannot record to {path}: {why}; give --record another file") from None

    def write(self, record: Record, before: State, after: State) -> None:
        """Record one `step`. A full disk is logged once and never stops the planner."""
        try:
            self._append(record, before)
        except OSError as error:
            if not self._failing:
                _log.warning("cannot record to %s: %s; deciding goes on", self._path, error.strerror or error)
            self._failing = True
            self.forget(record.policy.key)
        else:
            self._failing = False
            self._replayable[record.policy.key] = after

    def forget(self, key: str) -> None:
        self._replayable.pop(key, None)

    def _append(self, record: Record, before: State) -> None:
        """The file is opened for each line, so that it can be moved or deleted under a running planner."""
        _require_record(self._path)
        size = self._path.stat().st_size if self._path.exists() else 0
        if size == 0:
            self._replayable.clear()
        line = encode_record(record, None if self._replayable.get(record.policy.key) is before else before) + b"\n"
        if size + len(line) >= self._file_bytes:
            if size == 0:
                raise OSError("one decision is larger than half of --record-max-mb")
            _require_record(self._older)
            self._path.replace(self._older)
            self._append(record, before)
            return
        with self._path.open("a+b") as file:
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.write(b"\n")  # a crash or a full disk cut the last line
            file.write(line)


def _require_record(path: Path) -> None:
    """Raise unless the path is free or holds decisions. A crash may have cut the first one at any byte."""
    if not os.path.lexists(path):
        return
    if not path.is_file():
        raise OSError(f"{path} is not a regular file")
    with path.open("rb") as file:
        first, _, second = file.read(2 * len(_LINE_START) + 1).partition(b"\n")
    cut = _LINE_START.startswith(first) and _LINE_START.startswith(second[: len(_LINE_START)])
    if not (cut or first.startswith(_LINE_START)):
        raise OSError(f"{path} holds something other than decisions")
