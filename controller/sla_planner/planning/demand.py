"""The load that has arrived, how it was served, and what earlier periods say will come."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.fft import irfft, rfft
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.signal import lfilter

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.constants import DAY_S, HOUR_S, MINUTE_S
from sla_planner.planning.latency.forms import LOAD_COLUMNS, REQUESTS
from sla_planner.policy import Role

REPLAYED_S = 2 * DAY_S  # seven days gave the same results
_WEEK_DAYS = 7
KEPT_S = _WEEK_DAYS * DAY_S + 3 * HOUR_S  # last week tells a weekend from a weekday
_OLD_ROW_S = 600

# A row holds sums over the time that it covers: the load, the seconds, the time, and each component's `Served`.
_SECONDS, _TIME, _SERVED = range(LOAD_COLUMNS, LOAD_COLUMNS + 3)
_DAY = DAY_S // MINUTE_S


class Served(NamedTuple):
    """How one component did in one window."""

    replica_s: float = 0.0
    judged: float = 0.0  # requests whose outcome says what this load does to a replica
    missed: float = 0.0


@dataclass(frozen=True, slots=True)
class History:
    chunks: tuple[Array, ...] = ()  # of an hour's rows, oldest first, so that adding a row copies only the last chunk
    # Moving averages of the load, a row for each of `LOAD_MEMORIES_S`.
    averages: Array = field(default_factory=lambda: np.zeros((len(constants.LOAD_MEMORIES_S), LOAD_COLUMNS)))
    latest: Array = field(default_factory=lambda: np.zeros(LOAD_COLUMNS))
    last_sound: Array = field(default_factory=lambda: np.zeros(LOAD_COLUMNS))  # the last load read from sound data
    seen_s: float = 0.0
    peak_per_s: float = 0.0  # the highest rate of requests, fading over a day

    @classmethod
    def of_minutes(cls, start_s: float, loads: Array, served: dict[Role, Array]) -> "History":
        """Just enough to replay. `served` has the rows of `History.served`, with a value for each of the `loads`."""
        seconds, unused = np.full(len(loads), MINUTE_S), np.zeros((len(Served._fields), len(loads)))
        times_s = start_s + seconds.cumsum() - MINUTE_S / 2
        both = served.get(Role.PREFILL, served.get(Role.AGGREGATED, unused)), served.get(Role.DECODE, unused)
        columns = [column for ready, *counts in both for column in (ready * MINUTE_S, *counts)]
        return cls((np.column_stack([loads * MINUTE_S, seconds, times_s * MINUTE_S, *columns]),))

    def after(self, load: Array, served: dict[Role, Served], time_s: float, seconds: float, sound: bool) -> "History":
        """Add the `seconds` up to `time_s`. Partial data gives a lower bound, so it never lowers the load."""
        peak_per_s = self.peak_per_s * math.exp(-seconds / DAY_S)
        if load[REQUESTS] > constants.WILD_LOAD * peak_per_s > 0 and seconds < constants.SETTLING_S:
            load = load * constants.WILD_LOAD * peak_per_s / load[REQUESTS]
        if not sound and load[REQUESTS] < self.last_sound[REQUESTS]:
            load = self.last_sound
        first, decode = served.get(Role.PREFILL) or served.get(Role.AGGREGATED), served.get(Role.DECODE)
        row = np.array(
            [*load * seconds, seconds, (time_s - seconds / 2) * seconds, *(first or Served()), *(decode or Served())]
        )
        seen_s = self.seen_s + seconds
        # Until a memory is full, its average is the plain mean of what was seen.
        weights = np.expm1(-seconds / np.array(constants.LOAD_MEMORIES_S))
        weights /= np.expm1(-seen_s / np.array(constants.LOAD_MEMORIES_S))
        averages = self.averages + weights[:, None] * (load - self.averages)
        last_sound, peak_per_s = load if sound else self.last_sound, max(peak_per_s, float(load[REQUESTS]))
        return History(self._with_row(row), averages, load, last_sound, seen_s, peak_per_s)

    def loads(self) -> tuple[Array, Array]:
        """The middle of each minute from the first row to the last, and its load. A gap is bridged by a line."""
        rows = np.concatenate(self.chunks)
        known_s = _times_s(rows)
        times_s = (np.arange(known_s[0] // MINUTE_S, known_s[-1] // MINUTE_S + 1) + 0.5) * MINUTE_S
        loads = rows[:, :LOAD_COLUMNS].T / rows[:, _SECONDS]
        return times_s, np.column_stack([np.interp(times_s, known_s, column) for column in loads])

    def served(self, role: Role, times_s: Array) -> tuple[Array, Array, Array]:
        """In each of these minutes: the component's ready replicas, the requests judged, and those that missed."""
        rows, width = np.concatenate(self.chunks), len(Served._fields)
        known_s, edges_s = _times_s(rows), np.append(times_s, times_s[-1] + MINUTE_S) - MINUTE_S / 2
        replica_s, judged, missed = rows[:, _SERVED + width * (role is Role.DECODE) :].T[:width]
        judged, missed = (np.histogram(known_s, edges_s, weights=counts)[0] for counts in (judged, missed))
        return np.interp(times_s, known_s, replica_s / rows[:, _SECONDS]), judged, missed

    def scaled(self, from_s: float, until_s: float, factor: float) -> "History":
        """As if the traffic between these times, and the fleet that served it, had been `factor` times as large."""
        rows = np.concatenate(self.chunks)
        inside = (from_s <= _times_s(rows)) & (_times_s(rows) < until_s)
        rows[inside, :_SECONDS] *= factor
        rows[inside, _SERVED:] *= factor
        return replace(self, chunks=(rows,))

    def longest_lull_s(self) -> float:
        """The longest time without arrivals that ended in the last two or three hours."""
        rows = np.concatenate(self.chunks[-3:]) if self.chunks else np.empty((0, _SERVED))
        return float(np.diff(_times_s(rows[rows[:, REQUESTS] > 0])).max(initial=0.0))

    def _with_row(self, row: Array) -> tuple[Array, ...]:
        if not self.chunks:
            return (row[None],)
        *older, last = self.chunks
        now_s = float(_times_s(row))
        if now_s // MINUTE_S <= _times_s(last[-1]) // MINUTE_S:
            row[_TIME] = max(now_s, float(_times_s(last[-1]))) * row[_SECONDS]  # the clock may have been set back
            return *older, np.vstack([last[:-1], last[-1] + row])
        if len(last) < HOUR_S // MINUTE_S:
            return *older, np.vstack([last, row])
        ages_s = [now_s - _times_s(chunk[-1]) for chunk in self.chunks]
        kept = [(chunk, age_s) for chunk, age_s in zip(self.chunks, ages_s, strict=True) if age_s < KEPT_S]
        return *(_thinned(chunk) if age_s > REPLAYED_S else chunk for chunk, age_s in kept), row[None]


def _times_s(rows: Array) -> Array:
    return rows[..., _TIME] / np.maximum(rows[..., _SECONDS], TINY)


def _thinned(rows: Array) -> Array:
    _, starts = np.unique(_times_s(rows) // _OLD_ROW_S, return_index=True)
    return rows if len(starts) == len(rows) else np.add.reduceat(rows, starts)


def averaged(series: Array, memory_s: float) -> Array:
    """The exponential moving average at the end of each minute. It starts as the plain mean."""
    keep = math.exp(-MINUTE_S / max(memory_s, TINY))
    average: Array = lfilter([1 - keep], [1, -keep], series) / (1 - keep ** np.arange(1, series.shape[-1] + 1))
    return average


def highest(series: Array, minutes: int, before: Literal["nearest", "wrap"] = "nearest") -> Array:
    """The highest of each value and those before it, over this many minutes."""
    peaks: Array = maximum_filter1d(series, minutes, origin=(minutes - 1) // 2, mode=before)
    return peaks


def period_of(work: Array) -> float:
    """The first clear peak of the autocorrelation up to half a day, in minutes; else a day."""
    wiggle = (work - uniform_filter1d(work, HOUR_S // MINUTE_S, mode="nearest"))[-REPLAYED_S // MINUTE_S :]
    count = len(wiggle)
    products = irfft(np.abs(rfft(wiggle, 2 * count)) ** 2)[:count] / np.arange(count, 0, -1)
    correlation = products[: min(count // 2 + 2, _DAY // 2 + 2)] / (products[0] + TINY * work.max() ** 2 + TINY)
    before, at, after = correlation[:-2], correlation[1:-1], correlation[2:]
    # A period that has come round only twice must match better.
    least = constants.PERIOD_CORRELATION + (1 - constants.PERIOD_CORRELATION) * np.arange(len(at)) / count
    peaks = (at > before) & (at >= after) & (at > least) & np.logical_or.accumulate(before < 0)
    if not peaks.any():
        return _DAY
    # A multiple of the period matches about as well, so the first peak near the highest is taken.
    lag = int(np.argmax(peaks & (at >= (at[peaks].max() + constants.PERIOD_CORRELATION) / 2)))
    return lag + 1 + float((after[lag] - before[lag]) / (2 * (2 * at[lag] - before[lag] - after[lag])))


def expected_rises(work: Array, period: float, ahead: int, minutes: Array) -> Array:
    """For each of `minutes`, past or future: how far earlier periods rose above their slow average within `ahead`.

    The median of the last seven periods is taken, so one odd period is not expected again. A daily rise must have been
    seen on two days, and on the same day of last week where that is known.
    """
    daily, level = period == _DAY, averaged(work, constants.LOAD_MEMORIES_S[-1])
    times = np.arange(minutes[0], minutes[-1] + ahead + 1)
    nearest = np.maximum(np.ceil((times - len(work) + 1) / period), 1)
    earlier = times - (nearest + np.arange(_WEEK_DAYS)[:, None]) * period
    # NaN is before the history began. A sort puts it last.
    past = np.array([np.interp(earlier, np.arange(len(work)), one, left=np.nan) for one in (work, level)])
    known = (earlier >= 0).sum(axis=0)
    median = np.sort(past, axis=1)[:, np.maximum(known - 1, 0) // 2, np.arange(len(times))]

    def rises(then: Array) -> Array:
        peaks = highest(np.nan_to_num(then[0]), ahead + 1)[ahead:]
        return np.where(peaks > (1 + constants.CLEAR_RISE) * then[1, : len(peaks)], peaks - then[1, : len(peaks)], 0.0)

    enough, with_week = (known[: len(minutes)] >= count for count in (1 + daily, _WEEK_DAYS))
    usual = rises(median)
    return np.where(enough, np.where(daily & with_week, np.minimum(usual, rises(past[:, -1])), usual), 0.0)
