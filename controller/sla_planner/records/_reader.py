"""Reads record files one line at a time, past the lines that a crash cut."""

from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from sla_planner.errors import InputError
from sla_planner.records._format import NotJsonError, Record, decode_record

_MAX_LINE = 32 * 2**20  # characters; a line with a checkpoint is far below a megabyte
_MAX_DAMAGED = 100  # each crash cuts one line at most, so a file with more is something else


class Entry(NamedTuple):
    place: str  # file:line
    record: Record
    checkpoint: str | None


def read_entries(path: Path, note: Callable[[str], None]) -> Iterator[Entry]:
    """The file's decisions in order. Each line that is skipped goes to `note`."""
    whole = damaged = 0
    for place, text in _lines(path):
        try:
            entry = Entry(place, *decode_record(text))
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


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number in count(1):
                if not (text := file.readline(_MAX_LINE + 1)):
                    return
                if len(text) > _MAX_LINE:
                    raise InputError(f"{path}:{number}: over the limit of {_MAX_LINE // 2**20} MiB for a line")
                if text.strip():
                    yield f"{path}:{number}", text
    except OSError as error:
        raise InputError(f"cannot read the record {path}: {error.strerror}") from None
