"""Finds the requests in a trace file: Azure's or BurstGPT's CSV, Mooncake's JSON Lines, or named columns of either."""

import csv
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, islice, product
from math import ceil
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import dateutil.parser
import numpy as np
from numpy.typing import NDArray

from sla_planner.errors import InputError
from sla_planner.report import Floats
from sla_planner.simulation.traffic.demand import Trace
from sla_planner.words import duration, quoted

_MAX_LINES = 20_000_000  # Azure's busiest published week has 17 million
_MAX_DAYS = 130  # BurstGPT's longest file has 121
_MAX_TOKENS = 10_000_000  # the longest context that any model offers
_MAX_LINE_CHARACTERS = 1_000_000
_BLOCK_CHARACTERS = 1 << 18  # fewer than in the longest line
_HEADER_WITHIN_LINES = 50
_UNITS_PER_S = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_UNIX_S = (1.5e9, 4.1e9)  # from 2017 to 2099
_MANY = 20  # with fewer times than this, a pattern in them may be chance
_DENSE_PER_S, _SHORT_S = 100, 600  # a trace this dense and this short in milliseconds is more likely in seconds
_LONG_PAUSE_S = 3600
_STRAY_SHARE = 0.01  # at most this share of requests, cut off by a pause longer than the trace, is taken as misdated
_NOTABLE_PAUSE = 0.25  # of the trace's length
_TOTAL = re.compile(r"(?i)\s*((grand |sub)?totals?|sum)\W*")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\u2019\s])\d{3}(?:\1\d{3})*(?=$|(?!\1)[.,]\d+$)")  # 4,808 or 4 808.5
_MINUTES_AND_SECONDS = re.compile(r":(?<![+-]\d\d:)([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?")  # of a clock, not a zone
_DAY_AND_MONTH = re.compile(r"(?<![\d/.:-])(\d\d?)([/. -])(\d\d?)\2")  # in either order
_FIX = "correct it or remove the line"
_DATE_FIX = "write it like 2024-05-10 09:30:00.250"


class Columns(NamedTuple):
    """What a trace's three fields are called. None is as in whichever known format fits."""

    time: str | None = None
    input: str | None = None
    output: str | None = None
    time_unit: str | None = None  # of times that are plain numbers


_FORMATS = {
    "Azure": ("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
    "BurstGPT": ("Timestamp", "Request tokens", "Response tokens"),
    "Mooncake": ("timestamp", "input_length", "output_length"),
}
_TIME_UNITS = {"BurstGPT": "s", "Mooncake": "ms"}
_Rows = Iterable[tuple[int, Sequence[str]]]  # each request's line number, and its three cells


class TraceFile(NamedTuple):
    name: str
    trace: Trace
    warnings: Sequence[str] = ()


class _Column(NamedTuple):
    title: str
    line_numbers: list[int]
    cells: list[str]
    delimiter: str

    def error(self, index: int, problem: str) -> InputError:
        cell = self.cells[index].strip()
        shown = f"{quoted(cell)} {problem}" if cell else "is empty; fill it in or remove the line"
        return InputError(f"line {self.line_numbers[index]}: {self.title} {shown}")

    def require(self, valid: NDArray[np.bool_], problem: str) -> None:
        if not valid.all():
            raise self.error(int(valid.argmin()), problem)


def read_trace(path: Path, given: Columns) -> TraceFile:
    """A first pass checks the limits without keeping the lines. A pipe can be read only once, so it is copied."""
    try:
        with (
            path.open(encoding="utf-8-sig", errors="replace") as source,
            source if source.seekable() else TemporaryFile("w+", encoding="utf-8") as file,
        ):
            sample, sampled_s = _sample_within_limits(source, None if file is source else file), 0.0
            with suppress(InputError):  # the full reading names the fault, by its line
                sampled_s = _read(iter(sample), given)[0].arrival_s[-1]
            _check_span(sampled_s)
            file.seek(0)
            trace, notes = _read(file, given)
        _check_span(trace.arrival_s[-1])
        return TraceFile(path.name, trace, notes)
    except OSError as error:
        raise InputError(f"cannot read the trace {path}: {error.strerror}; check the path") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _sample_within_limits(file: IO[str], copy: IO[str] | None) -> list[str]:
    """Check the number and length of the lines. Returns the first few, and the last of each block."""
    lines, sample = 0, list[str]()
    while block := file.read(_BLOCK_CHARACTERS):
        block += file.readline(_MAX_LINE_CHARACTERS)
        if "\0" in block:
            number = lines + block.count("\n", 0, block.index("\0")) + 1
            raise InputError(f"line {number} is not UTF-8 text; unpack the file, or save it as CSV UTF-8")
        lines += block.count("\n", 0, -1) + 1
        if len(last := block[block.rfind("\n", 0, -1) + 1 :]) >= _MAX_LINE_CHARACTERS:
            raise InputError(f"line {lines} has {_MAX_LINE_CHARACTERS:,} characters or more; put one request a line")
        if lines > _MAX_LINES:
            raise InputError(f"it has more than {_MAX_LINES:,} lines; give a shorter stretch")
        sample += [last] if sample else block.splitlines()[:_HEADER_WITHIN_LINES]
        if copy:
            copy.write(block)
    return sample


def _check_span(span_s: float) -> None:
    if span_s > _MAX_DAYS * 86_400:
        fix = "check --time-unit, or remove stray times"
        raise InputError(f"its times span {duration(span_s)}, past the limit of {_MAX_DAYS} days; {fix}")


def _read(lines: Iterator[str], given: Columns) -> tuple[Trace, list[str]]:
    """The requests in order of arrival, and any warnings."""
    titles, usual_unit, delimiter, rows = _find_rows(lines, given)
    numbers, unit = list[int](), given.time_unit
    times, prompts, answers = (_Column(title, numbers, [], delimiter) for title in titles)
    for number, (time, prompt, answer) in rows:
        if not numbers and not re.search(r"\d", time + prompt + answer):  # a row of units, below the header
            unit = unit or next((name for name in _UNITS_PER_S if name == time.strip("()[] ")), None)
            continue
        numbers.append(number)
        times.cells.append(time)
        prompts.cells.append(prompt)
        answers.cells.append(answer)
    if not numbers:
        raise InputError("it holds no requests; put one on each line below the header")
    input_tokens, output_tokens = _tokens(prompts), _tokens(answers)
    times_s, notes = _times_s(times, unit, usual_unit)
    served = np.flatnonzero((input_tokens > 0) & (output_tokens > 0))
    if not len(served):
        raise InputError("no request has both input and output tokens; check that these are the right columns")
    order = served[np.argsort(times_s[served], kind="stable")]
    arrival_s = (times_s[order] - times_s[order[0]]).round(6)
    notes += _check_pauses(arrival_s, order, times)
    if empty := len(numbers) - len(served):
        notes.append(f"{empty:,} of the trace's requests have no input or no output tokens, and are left out.")
    return Trace(arrival_s, input_tokens[order], output_tokens[order]), notes


def _find_rows(lines: Iterator[str], given: Columns) -> tuple[list[str], str | None, str, _Rows]:
    """The three columns' titles, the format's time unit, the delimiter and the rows."""
    head = list(islice(lines, _HEADER_WITHIN_LINES))
    if re.match(r"\s*\[\s*\{", "".join(head)):
        raise InputError("it is a JSON array; write one object a line, as jq -c '.[]' does")
    for (skipped, line), delimiter in product(enumerate(head, 1), ",;\t|"):
        titles = _split(line, delimiter)
        if found := _match(titles, given):
            return *found, delimiter, _csv_rows(chain(head[skipped:], lines), skipped, delimiter, titles, found[0])
    if not (first := next(filter(str.strip, head), "")):
        raise InputError("it is empty; give a trace with one request on each line")
    is_json = any(line.lstrip().startswith("{") for line in head)
    if is_json and (found := _match(list(_json_object(head.index(first) + 1, first)), given)):
        objects = ((n, _json_object(n, line)) for n, line in enumerate(chain(head, lines), 1) if line.strip())
        return *found, ",", ((n, [str(each.get(key, "")) for key in found[0]]) for n, each in objects)
    known = " or ".join(f"{name}'s ({', '.join(titles)})" for name, titles in _FORMATS.items())
    expected = f"those given ({', '.join(filter(None, given[:3]))})" if any(given[:3]) else known
    fix = "Name all three with --time-column, --input-column and --output-column"
    raise InputError(f"its columns are not {expected}; it begins {quoted(first.strip())}. {fix}")


def _match(titles: list[str], given: Columns) -> tuple[list[str], str | None] | None:
    """The titles and time unit of the first known format that fits, with the given names in place of its own."""

    def plain(title: str) -> str:
        return re.sub(r"[\s_\-\ufeff\u200b]", "", title).casefold()

    present = list(map(plain, titles))
    for name, usual in _FORMATS.items():
        wanted = [plain(own or title) for own, title in zip(given[:3], usual, strict=True)]
        if set(wanted) <= set(present):
            found = [titles[present.index(title)] for title in wanted]
            if twice := [title for title in found if present.count(plain(title)) > 1]:
                raise InputError(f"two columns are called {quoted(twice[0])}; remove or rename one")
            return found, None if given.time else _TIME_UNITS.get(name)
    return None


def _csv_rows(lines: Iterable[str], skipped: int, delimiter: str, titles: list[str], wanted: list[str]) -> _Rows:
    """Leaves out empty rows, totals and repeats of the header."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    pick = itemgetter(*map(titles.index, wanted))
    width, number = len(titles), skipped + 1  # the line on which the next row begins

    def is_request(line: str) -> bool:
        return all(cell.strip()[:1].isdecimal() for cell in pick(_split(line, delimiter) + [""] * width))

    try:
        for row in reader:
            last = skipped + reader.line_num
            if last > number and any(is_request(line) for cell in row for line in cell.splitlines()[1:]):
                raise InputError(f"line {number} opens a quote that takes in the requests below it; close or remove it")
            if len(row) > width and any(map(str.strip, row[width:])):
                raise InputError(f"line {number} has more cells than the header; quote those that hold {delimiter!r}")
            cells = pick(row if len(row) >= width else row + [""] * width)
            if any(map(str.strip, cells)) and row != titles and not _TOTAL.fullmatch(row[0]):
                yield number, cells
            number = last + 1
    except csv.Error as error:
        raise InputError(f"line {number} is not CSV ({error}); look for a quote that is not closed") from error


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])


def _json_object(number: int, line: str) -> dict[str, object]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(line), dict):
            return found
    raise InputError(f"line {number} is not a whole JSON object; {_FIX}")


def _number(cell: str, grouping: str) -> float:
    """NaN if it is none. Spaces and apostrophes always group thousands; a comma or a point only if in `grouping`."""
    if cell.isdecimal():
        return float(cell)
    text = cell.strip().removeprefix("'")
    if (grouped := _GROUPED.match(text)) and (grouped[1] in grouping or grouped[1] not in ",."):
        text = text.replace(grouped[1], "")
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return np.nan


def _tokens(column: _Column) -> NDArray[np.int64]:
    """Counts are whole, so outside a comma-separated file 4.808 is 4808, unless other cells contradict that."""
    cells, grouping = [cell.strip() for cell in column.cells], ","
    if all(re.fullmatch(r"\d+[.,]000", cell) for cell in cells):
        grouping = ""
    elif column.delimiter != ",":
        digits = [len(cell) for cell in cells if cell.isdecimal()]
        marked = [_number(cell, ",.") for cell in cells if not cell.isdecimal()]
        ungrouped = max(digits, default=0) > 3  # 4808 shows that thousands are not grouped here
        outlying = len(digits) > len(marked) and min(marked, default=0) >= 10_000  # 374.125 among counts below 1,000
        grouping = "" if ungrouped or outlying else ",."
    values = np.array([_number(cell, grouping) for cell in cells])
    valid = (values >= 0) & (values <= _MAX_TOKENS) & (values == np.rint(values))
    column.require(valid, f"is not a whole number from 0 to {_MAX_TOKENS:,}; {_FIX}")
    return values.astype(np.int64)


def _times_s(column: _Column, given_unit: str | None, usual_unit: str | None) -> tuple[Floats, list[str]]:
    """Seconds from some fixed moment, and any warning. Plain numbers are in the given unit, or else the format's."""
    middle = len(column.cells) // 2  # a stray cell is usually at either end
    if np.isnan(_number(column.cells[middle], grouping=",.")):
        return _dates_s(column), []
    if not (unit := given_unit or usual_unit):
        raise column.error(middle, f"is a plain number; give --time-unit, or {_DATE_FIX}")
    groupings, notes = [","], []
    if column.delimiter != ",":  # where no cell shows which mark is the decimal one, both readings must agree
        text = "\n".join(column.cells)
        decimal = {m for m in ",." if re.search(rf"(?m)(^\s*0|\d{{4}})[{m}]|[{m}](\d\d?|\d{{4,}})\s*$", text)}
        groupings = ["".join({",", "."} - decimal)] if decimal else ["", ",."]
    times, *others = (np.array([_number(cell, marks) for cell in column.cells]) for marks in groupings)
    column.require(np.isfinite(times), f"is not a number; {_FIX}")
    for other in others:
        column.require(times == other, "may have decimals or thousands; save it with no thousands separator")
    if not given_unit:
        typical = np.median(times)
        unit = next((name for name, per_s in _UNITS_PER_S.items() if _UNIX_S[0] < typical / per_s < _UNIX_S[1]), unit)
        span_s = np.ptp(times) / _UNITS_PER_S[unit]
        if unit != usual_unit:
            notes.append(f"{column.title} is read as Unix time in {unit}. If that is wrong, give --time-unit.")
        elif unit == "ms" and len(times) >= _MANY and 0 < span_s < min(_SHORT_S, len(times) / _DENSE_PER_S):
            problem = f"may be in seconds: as milliseconds, the trace lasts {duration(span_s)}"
            raise column.error(middle, f"{problem}; give --time-unit s or ms")
    return np.asarray((times - times.min()) / _UNITS_PER_S[unit]), notes


def _dates_s(column: _Column) -> Floats:
    """dateutil takes 30 s for a million cells, so it reads each distinct hour once, and the rest is added to that."""
    hours, places, within_s = dict[str, int](), [], []
    for cell in column.cells:
        clock = _MINUTES_AND_SECONDS.search(cell)
        hour = f"{cell[: clock.start()]}:00{cell[clock.end() :]}" if clock else cell
        places.append(hours.setdefault(hour, len(hours)))
        within_s.append(60 * int(clock[1]) + float((clock[2] or "0").replace(",", ".")) if clock else 0.0)
    # Both orders are read, unless a number past 12 shows which is the day. Dates with dots have the day first.
    pairs = list(filter(None, map(_DAY_AND_MONTH.search, hours)))
    day_first = any(int(pair[1]) > 12 or pair[2] == "." for pair in pairs)
    month_first = any(int(pair[3]) > 12 for pair in pairs)
    readings = []
    for order in (True, False) if day_first == month_first else (day_first,):
        hour_s, zoned = np.array([_date(hour, order) for hour in hours])[places].T
        column.require(np.isfinite(hour_s), f"is not a date and time; {_DATE_FIX}")
        readings.append(hour_s - hour_s[0] + np.array(within_s))
    if zoned.mean() >= 0.5:
        column.require(zoned == 1, "has no time zone, and other times have one; add it")
    else:
        column.require(zoned == 0, "has a time zone, and other times have none; write them all in one way")
    column.require(readings[0] == readings[-1], f"may have the day or the month first; {_DATE_FIX}")
    if not (readings[0] % 60).any() and len(places) >= max(_MANY, 2 * len(np.unique(readings[0]))):
        raise column.error(0, f"and the other times have no seconds, so requests would arrive at once; {_DATE_FIX}")
    return np.asarray(readings[0])


def _date(text: str, day_first: bool) -> tuple[float, bool]:
    """Unix time, and whether a zone is written. NaN without a year, or with an ambiguous zone such as CST."""
    day_first &= bool(_DAY_AND_MONTH.search(text))  # else dateutil would read 2024-05-10 as the 5th of October
    with suppress(ValueError, ArithmeticError, Warning), warnings.catch_warnings(action="error"):
        date = dateutil.parser.parse(text, default=datetime.min, dayfirst=day_first)  # noqa: DTZ901
        if date.year > 1:
            return date.replace(tzinfo=date.tzinfo or UTC).timestamp(), date.tzinfo is not None
    return np.nan, False


def _check_pauses(arrival_s: Floats, rows: NDArray[np.intp], times: _Column) -> list[str]:
    """Fleets are billed while nothing arrives, so one mistyped date can outweigh the whole trace."""
    pauses_s = np.diff(arrival_s)
    if (pause_s := pauses_s.max(initial=0)) < _LONG_PAUSE_S:
        return []
    before, few, length = int(pauses_s.argmax()), ceil(len(rows) * _STRAY_SHARE), duration(pause_s)
    if len(rows) > 2 * few and pause_s > arrival_s[-1 - few] - arrival_s[few]:
        if before + 1 >= len(rows) - few:
            raise times.error(rows[before + 1], f"is {length} after the other requests; {_FIX}")
        if before < few:
            raise times.error(rows[before], f"is {length} before the other requests; {_FIX}")
    if pause_s < _NOTABLE_PAUSE * arrival_s[-1]:
        return []
    line = times.line_numbers[rows[before + 1]]
    return [f"No request arrives in the {length} before the one on line {line}. Every fleet is billed for that time."]
