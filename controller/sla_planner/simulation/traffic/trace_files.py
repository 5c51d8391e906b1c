"""Finds the requests in a trace file: Azure's or BurstGPT's CSV, Mooncake's JSON Lines, or named columns of either."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from io import BytesIO, TextIOWrapper
from itertools import chain, islice
from math import ceil
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from numpy.typing import NDArray

from sla_planner.errors import InputError
from sla_planner.simulation.traffic.demand import Floats, Trace

_UNITS_PER_S = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MAX_TOKENS = 10_000_000  # the longest context that any model offers
_MANY = 20  # with fewer times than this, a pattern in them may be chance
_DATES = ("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%m-%d-%Y", "%d-%m-%Y")
_TIMES = ("%H:%M:%S.%f", "%H:%M:%S", "%H:%M", "%I:%M:%S.%f %p", "%I:%M:%S %p", "%I:%M %p")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\u2019\s])\d{3}(?:\1\d{3})*(?=$|(?!\1)[.,]\d+$)")
_ONE_DIGIT = re.compile(r"(?<=[- T])(?=\d\b)")
_PAST_MICROSECONDS = re.compile(r"(?<=:\d\d\.\d{6})\d+")  # Azure writes seven decimals
_UNIX_S = (1.5e9, 4.1e9)  # from 2017 to 2099
_EPOCH = datetime(2020, 1, 1, tzinfo=UTC)  # recent, so that seconds from it keep their microseconds in a float
# A trace this dense and this short when read as milliseconds is more likely to be in seconds.
_DENSE_PER_S, _SHORT_S = 100, 600
_ZERO_DECIMALS = re.compile(r"\d+[.,]000")
_MAX_REQUESTS = 20_000_000  # Azure's busiest published week has 17 million
_MAX_DAYS = 130  # BurstGPT's longest file has 121
_MAX_LINE_CHARACTERS = 1_000_000
_HEADER_WITHIN_LINES = 50
_BLOCK_BYTES = 1 << 18  # less than the longest line
_LONGEST_SAMPLED_BYTES = 4_000  # keeps the sample under 2% of the file
_LONG_PAUSE_S = 3600
_STRAY_SHARE = 0.01  # at most this share of requests, cut off by a pause longer than the trace, is taken as misdated
_NOTABLE_PAUSE = 0.25  # of the trace's length
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Column:
    title: str
    line_numbers: list[int]
    cells: list[str]
    delimiter: str

    def error(self, index: int, problem: str) -> InputError:
        cell = self.cells[index].strip()
        shown = f"{cell[:60]!r} {problem}" if cell else "is empty; fill it in or remove the line"
        return InputError(f"line {self.line_numbers[index]}: {self.title} {shown}")

    def require(self, valid: NDArray[np.bool_], problem: str) -> None:
        if not valid.all():
            raise self.error(int(valid.argmin()), problem)


def read_tokens(column: Column) -> NDArray[np.int64]:
    marks = _token_grouping(column)
    values = np.array([_number(cell, marks) for cell in column.cells])
    valid = (values >= 0) & (values <= _MAX_TOKENS) & (values == np.rint(values))
    column.require(valid, f"is not a whole number from 0 to {_MAX_TOKENS:,}; correct it or remove the line")
    return values.astype(np.int64)


def _token_grouping(column: Column) -> str:
    """The marks that group thousands. Counts are whole, so 4.808 is 4808 unless other cells contradict that."""
    cells = [cell.strip() for cell in column.cells]
    if all(map(_ZERO_DECIMALS.fullmatch, cells)):
        return ""
    if column.delimiter == ",":
        return ","
    plain = [len(cell) for cell in cells if cell.isdecimal()]
    marked = [_number(cell, ",.") for cell in cells if not cell.isdecimal()]
    ungrouped = max(plain, default=0) > 3  # 4808 shows that thousands are not grouped here
    outlying = len(plain) > len(marked) and min(marked, default=0) >= 10_000  # 374.125 among counts below 1,000
    return "" if ungrouped or outlying else ",."


def read_times_s(column: Column, given_unit: str | None, usual_unit: str | None) -> tuple[Floats, list[str]]:
    """Seconds from some fixed moment, and any warning. Plain numbers are in the given unit, or else the format's."""
    middle = len(column.cells) // 2  # a stray cell, such as a total, is usually at either end
    if np.isnan(_number(column.cells[middle], grouping=",.")):
        return _read_dates_s(column), []
    if not (unit := given_unit or usual_unit):
        problem = "is a plain number; give --time-unit, or save it as a date like 2024-05-10 09:30:00.250"
        raise column.error(middle, problem)
    # Where a comma or a point could mean either decimals or thousands, read both ways and require them to agree.
    times, *others = (np.array([_number(cell, marks) for cell in column.cells]) for marks in _groupings(column))
    column.require(np.isfinite(times), "is not a number; correct it or remove the line")
    for other in others:
        column.require(times == other, "may have decimals or thousands; save it with no thousands separator")
    cautions = []
    if not given_unit:
        unit = next((name for name, per_s in _UNITS_PER_S.items() if _is_unix(np.median(times) / per_s)), unit)
        span_s = np.ptp(times) / _UNITS_PER_S[unit]
        if unit != usual_unit:
            cautions.append(f"{column.title} is read as Unix time in {unit}. If that is wrong, give --time-unit.")
        elif unit == "ms" and len(times) >= _MANY and 0 < span_s < min(_SHORT_S, len(times) / _DENSE_PER_S):
            problem = f"may be in seconds: as milliseconds, the trace lasts {span_s:.3g} s; give --time-unit s or ms"
            raise column.error(middle, problem)
    return np.asarray((times - times.min()) / _UNITS_PER_S[unit]), cautions


def _is_unix(seconds: float | np.floating) -> bool:
    return bool(_UNIX_S[0] < seconds < _UNIX_S[1])


def _groupings(column: Column) -> list[str]:
    """The marks that may group thousands: one set, or two where the cells leave it open."""
    if column.delimiter == ",":
        return [","]
    text = "\n".join(column.cells)
    decimal = {mark for mark in ",." if re.search(rf"(?m)(^\s*0|\d{{4}})[{mark}]|[{mark}](\d\d?|\d{{4,}})\s*$", text)}
    return ["".join({",", "."} - decimal)] if decimal else ["", ",."]


def _number(cell: str, grouping: str) -> float:
    """NaN if it is none. Spaces and apostrophes always group thousands; a comma or a point only if in `grouping`."""
    if cell.isdecimal():
        return float(cell)
    text = cell.strip().removeprefix("'")
    if (grouped := _GROUPED.match(text)) and (grouped[1] in grouping or grouped[1] not in ",."):
        text = text.replace(grouped[1], "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return np.nan


def _read_dates_s(column: Column) -> Floats:
    cells = [re.sub(r"(?<=:\d\d),", ".", cell.strip()) if "," in cell else cell.strip() for cell in column.cells]
    layouts = [partial(_local_date, f"{date} {time}") for date in _DATES for time in _TIMES]
    parsers = [parse for parse in layouts if _dates(cells[:1], parse)]
    readings = [_dates(cells, parse) for parse in parsers] or [_dates(cells, _iso_date)]
    if not (whole := [dates for dates in readings if len(dates) == len(cells)]):
        raise column.error(max(map(len, readings)), "is not a date and time; write it like 2024-05-10 09:30:00.250")
    zoned = np.array([date.tzinfo is not None for date in whole[0]])
    if zoned.mean() >= 0.5:
        column.require(zoned, "has no time zone, and other times have one; add it")
    else:
        column.require(~zoned, "has a time zone, and other times have none; write them all in one way")
    first, last = (
        np.array([(date.replace(tzinfo=date.tzinfo or UTC) - _EPOCH).total_seconds() for date in dates])
        for dates in (whole[0], whole[-1])
    )
    agree = np.abs(first - first[0] - (last - last[0])) < 1
    column.require(agree, "may have the day or the month first; write it like 2024-05-10 09:30:00")
    if len(cells) >= _MANY and not (first % 60).any():
        raise column.error(0, "and the other times have no seconds; export them again as yyyy-mm-dd hh:mm:ss.000")
    return first


def _dates(cells: list[str], parse: Callable[[str], datetime]) -> list[datetime]:
    """Those before the first cell that cannot be parsed."""
    dates = []
    for cell in cells:
        try:
            dates.append(parse(cell))
        except ValueError:
            break
    return dates


def _iso_date(cell: str) -> datetime:
    """Also with a month, day or hour of one digit, and with UTC written out."""
    return datetime.fromisoformat(_ONE_DIGIT.sub("0", cell).replace(" UTC", "Z"))


def _local_date(layout: str, cell: str) -> datetime:
    return datetime.strptime(_PAST_MICROSECONDS.sub("", cell), layout).replace(tzinfo=UTC)


@dataclass(frozen=True)
class Columns:
    """What a trace's three fields are called. None is as in whichever known format fits."""

    time: str | None = None
    input: str | None = None
    output: str | None = None
    time_unit: str | None = None  # of times that are plain numbers

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name or "" for name in (self.time, self.input, self.output))


_FORMATS = {
    "Azure": Columns("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
    "BurstGPT": Columns("Timestamp", "Request tokens", "Response tokens", "s"),
    "Mooncake": Columns("timestamp", "input_length", "output_length", "ms"),
}


@dataclass(frozen=True)
class TraceFile:
    name: str
    trace: Trace
    cautions: tuple[str, ...] = ()


class _TooLongError(InputError):
    """The trace's times span more than the limit."""


def read_trace(path: Path, columns: Columns) -> TraceFile:
    try:
        with path.open("rb") as file, ExitStack() as stack:
            # A pipe can be read only once, so the first pass keeps a copy.
            copy = None if file.seekable() else stack.enter_context(TemporaryFile())
            _check_span(_sample_within_limits(file, copy), columns)
            return _read(path.name, _lines(copy or file), columns)
    except OSError as error:
        raise InputError(f"cannot read the trace {path}: {error.strerror}; check the path") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _lines(file: IO[bytes]) -> Iterator[str]:
    file.seek(0)
    return TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="")


def _sample_within_limits(file: IO[bytes], copy: IO[bytes] | None) -> bytes:
    """Check the number and length of lines without parsing them. Returns the first few, and one from each block."""
    lines, unfinished, sample = 0, b"", list[bytes]()
    while block := file.read(_BLOCK_BYTES):
        if copy:
            copy.write(block)
        block = unfinished + block
        end = b"\n" if b"\n" in block else b"\r"
        if (zero := block.find(b"\0")) >= 0:
            number = lines + block.count(end, 0, zero) + 1
            raise InputError(f"line {number} is not UTF-8 text; unpack the file, or save it as CSV UTF-8")
        if len(block.partition(end)[0].decode(errors="replace")) >= _MAX_LINE_CHARACTERS:  # the others are shorter
            problem = f"has {_MAX_LINE_CHARACTERS:,} characters or more"
            raise InputError(f"line {lines + 1} {problem}; put one request a line")
        lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(end)))  # far faster than bytes.count
        if lines > _MAX_REQUESTS:
            raise InputError(f"it has more than {_MAX_REQUESTS:,} lines; give a shorter stretch")
        wanted = 1 if sample else _HEADER_WITHIN_LINES
        sample += [line for line in block.split(end, wanted)[:-1] if len(line) <= _LONGEST_SAMPLED_BYTES]
        unfinished = block[block.rfind(end) + 1 :]
    return b"\n".join(sample)


def _check_span(sample: bytes, columns: Columns) -> None:
    """A trace lasts at least as long as a sample of it. The full reading names any other fault, by its line."""
    try:
        _read("", _lines(BytesIO(sample)), columns)
    except _TooLongError:
        raise
    except InputError:
        return


def _read(name: str, lines: Iterator[str], given: Columns) -> TraceFile:
    head = list(islice(lines, _HEADER_WITHIN_LINES))
    if re.match(r"\s*\[\s*\{", "".join(head)):
        raise InputError("it is a JSON array; write one object a line, as jq -c '.[]' does")
    found = _csv_rows(head, lines, given)
    if not found and any(line.lstrip().startswith("{") for line in head):
        found = _json_rows(head, lines, given)
    if not found:
        raise _no_columns(next((line for line in head if line.strip()), ""), given)
    delimiter, columns, rows = found
    numbers: list[int] = []
    times, prompts, answers = (Column(title, numbers, [], delimiter) for title in columns.names)
    for number, (time, prompt, answer) in rows:
        numbers.append(number)
        times.cells.append(time)
        prompts.cells.append(prompt)
        answers.cells.append(answer)
    if not numbers:
        raise InputError("it holds no requests; put one on each line below the header")
    input_tokens, output_tokens = read_tokens(prompts), read_tokens(answers)
    arrival_s, cautions = read_times_s(times, given.time_unit, columns.time_unit)
    return _in_order(name, Trace(arrival_s, input_tokens, output_tokens), times, cautions)


def _in_order(name: str, raw: Trace, times: Column, cautions: list[str]) -> TraceFile:
    served = np.flatnonzero((raw.input_tokens > 0) & (raw.output_tokens > 0))
    if not len(served):
        raise InputError("no request has both input and output tokens; check that these are the right columns")
    order = served[np.argsort(raw.arrival_s[served], kind="stable")]
    arrival_s = (raw.arrival_s[order] - raw.arrival_s[order[0]]).round(6)
    cautions += _check_pauses(arrival_s, order, times)
    if (days := arrival_s[-1] / 86_400) > _MAX_DAYS:
        raise _TooLongError(
            f"its times span {days:,.0f} days, past the limit of {_MAX_DAYS}; check --time-unit, or remove stray times"
        )
    if empty := len(raw) - len(served):
        cautions.append(f"{empty:,} of the trace's requests have no input or no output tokens, and are left out.")
    return TraceFile(name, Trace(arrival_s, raw.input_tokens[order], raw.output_tokens[order]), tuple(cautions))


def _check_pauses(arrival_s: Floats, rows: NDArray[np.intp], times: Column) -> list[str]:
    """Fleets are billed while nothing arrives, so one mistyped date can outweigh the whole trace."""
    pauses_s = np.diff(arrival_s)
    if not len(pauses_s) or pauses_s.max() < _LONG_PAUSE_S:
        return []
    before = int(pauses_s.argmax())
    pause_s, few = pauses_s[before], ceil(len(rows) * _STRAY_SHARE)
    length = f"{pause_s / 86_400:,.1f} days" if pause_s > 2 * 86_400 else f"{pause_s / 3600:.1f} hours"
    if len(rows) > 2 * few and pause_s > arrival_s[-1 - few] - arrival_s[few]:
        if before + 1 >= len(rows) - few:
            raise times.error(rows[before + 1], f"is {length} after the other requests; correct it or remove the line")
        if before < few:
            raise times.error(rows[before], f"is {length} before the other requests; correct it or remove the line")
    if pause_s < _NOTABLE_PAUSE * arrival_s[-1]:
        return []
    line = times.line_numbers[rows[before + 1]]
    return [f"No request arrives in the {length} before the one on line {line}. Every fleet is billed for that time."]


Rows = Iterable[tuple[int, Sequence[str]]]  # each request's line number, and its three cells


def _csv_rows(head: list[str], rest: Iterator[str], given: Columns) -> tuple[str, Columns, Rows] | None:
    """None if no line of `head` is a header with the columns."""
    for skipped, line in enumerate(head):
        for delimiter in _DELIMITERS:
            titles = _split(line, delimiter)
            if columns := _match(titles, given):
                lines = chain(head[skipped + 1 :], rest)
                return delimiter, columns, _csv_body(lines, skipped + 1, delimiter, titles, columns)
    return None


def _csv_body(lines: Iterable[str], skipped: int, delimiter: str, titles: list[str], columns: Columns) -> Rows:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    pick = itemgetter(*(_position(titles, name) for name in columns.names))
    width, number = len(titles), skipped + 1  # the line on which the next row begins

    def is_request(line: str) -> bool:
        time, *tokens = (cell.strip() for cell in pick(_split(line, delimiter) + [""] * width))
        return time[:1].isdecimal() and all(cell[:1].isdecimal() for cell in tokens)

    try:
        for row in reader:
            last = skipped + reader.line_num
            if last > number and any(is_request(line) for cell in row for line in cell.splitlines()[1:]):
                raise InputError(f"line {number} opens a quote that takes in the requests below it; close or remove it")
            if any(row[width:]) and any(map(str.strip, row[width:])):
                raise InputError(f"line {number} has more cells than the header; quote those that hold {delimiter!r}")
            cells = pick(row if len(row) >= width else row + [""] * width)
            if any(map(str.strip, cells)) and row != titles:
                yield number, cells
            number = last + 1
    except csv.Error as error:
        raise InputError(f"line {number} is not CSV ({error}); look for a quote that is not closed") from error


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])


def _json_rows(head: list[str], rest: Iterator[str], given: Columns) -> tuple[str, Columns, Rows]:
    records = ((n, _json_record(n, line)) for n, line in enumerate(chain(head, rest), 1) if line.strip())
    first = next(records)
    keys = list(first[1])
    if not (columns := _match(keys, given)):
        raise _no_columns(", ".join(keys), given)
    wanted = [keys[_position(keys, name)] for name in columns.names]
    return ",", columns, ((n, [str(record.get(key, "")) for key in wanted]) for n, record in chain([first], records))


def _json_record(number: int, line: str) -> dict[str, object]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(f"line {number} is not a whole JSON object; correct it or remove the line")
    return record


def _match(titles: list[str], given: Columns) -> Columns | None:
    """The first known format whose columns are all there, with the given names in place of its own."""
    present = set(map(_plain, titles))
    overrides = {field: value for field, value in vars(given).items() if value}
    for known in _FORMATS.values():
        columns = replace(replace(known, time_unit=None) if given.time else known, **overrides)
        if present.issuperset(map(_plain, columns.names)):
            return columns
    return None


def _position(titles: list[str], name: str) -> int:
    first, *others = (index for index, title in enumerate(titles) if _plain(title) == _plain(name))
    if others:
        raise InputError(f"two columns are called {name!r}; remove or rename one")
    return first


def _plain(title: str) -> str:
    return re.sub(r"[\s_\-\ufeff\u200b]", "", title).casefold()


def _no_columns(found: str, given: Columns) -> InputError:
    if not found:
        return InputError("it is empty; give a trace with one request on each line")
    known = " or ".join(f"{name}'s ({', '.join(columns.names)})" for name, columns in _FORMATS.items())
    expected = f"those given ({', '.join(filter(None, given.names))})" if any(given.names) else known
    return InputError(
        f"its columns are not {expected}; it begins {found.strip()[:200]!r}. "
        "Name all three with --time-column, --input-column and --output-column"
    )
