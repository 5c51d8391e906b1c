"""Appends decisions to a file of bounded size, with the checkpoints that make each file replayable alone."""

import logging
import os
import threading
from pathlib import Path

from sla_planner.errors import InputError
from sla_planner.planning import State
from sla_planner.records._format import LINE_START, Record, encode_record

_log = logging.getLogger(__name__)


class Recorder:
    """Writes FILE, and moves it to FILE.1 at half of `max_bytes`, so that the two together stay within it."""

    def __init__(self, path: Path, max_bytes: int = 256 * 2**20) -> None:
        self._path = path.resolve()
        self._file_bytes = max_bytes // 2
        self._lock = threading.Lock()
        self._replayable: dict[str, State] = {}  # by policy, the state that replaying the file ends in
        self._failing = False
        try:
            self._check_appendable(path)
        except OSError as error:
            raise InputError(f"cannot record to {path}: {error.strerror}; give --record a writable file") from None

    def write(self, record: Record, before: State, after: State) -> None:
        """Record one `step`. A full disk is logged once and never stops the planner."""
        with self._lock:
            try:
                self._append(record, before)
            except OSError as error:
                if not self._failing:
                    _log.warning("cannot record to %s: %s; deciding goes on", self._path, error.strerror or error)
                self._failing = True
                self._replayable.pop(record.policy.key, None)
            else:
                self._failing = False
                self._replayable[record.policy.key] = after

    def forget(self, key: str) -> None:
        with self._lock:
            self._replayable.pop(key, None)

    def _check_appendable(self, given: Path) -> None:
        if given.exists() and not given.is_file():
            raise InputError(f"cannot record to {given}: it is not a regular file; give --record a file's path")
        with self._path.open("a+b") as file:
            file.seek(0)
            if not LINE_START.startswith(file.readline(len(LINE_START)).rstrip(b"\n")):
                raise InputError(f"{given} holds something other than decisions; give --record another file")

    def _append(self, record: Record, before: State) -> None:
        """The file is opened for each line, so that it can be moved or deleted under a running planner."""
        size = self._path.stat().st_size if self._path.exists() else 0
        if size == 0:
            self._replayable.clear()
        line = encode_record(record, None if self._replayable.get(record.policy.key) is before else before) + b"\n"
        if size + len(line) >= self._file_bytes:
            if size == 0:
                raise OSError("one decision is larger than half of --record-max-mb")
            self._path.replace(self._path.with_name(f"{self._path.name}.1"))
            self._append(record, before)
            return
        with self._path.open("a+b") as file:
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.write(b"\n")  # a crash or a full disk cut the last line
            file.write(line)
