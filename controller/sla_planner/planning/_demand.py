"""What has arrived: each recent cycle's load, a week of five-minute means, and the present mix of requests."""

from dataclasses import dataclass, field, replace

import numpy as np

from sla_planner.planning._arrays import Array, append
from sla_planner.planning._load import LOAD_COLUMNS, REQUESTS, PromptLengths
from sla_planner.planning._smoothing import MAX_LENGTH

DAY_S = 86_400
SLOT_S = 300
_SLOTS_A_DAY = DAY_S // SLOT_S
_DAYS = 7
_MAX_GAP_S = 3 * SLOT_S  # between slots; a shorter one is bridged by a line
_WILD = 8  # times the highest rate in memory
_MIX_CYCLES = 8
_MIX_REQUESTS = 10  # a window with this few requests says half as much about the mix as a busy one


@dataclass(frozen=True, slots=True)
class Demand:
    cycles: Array = field(default_factory=lambda: np.empty((0, LOAD_COLUMNS + 1)))  # a load, then its cycle's length
    slots: Array = field(default_factory=lambda: np.empty((0, LOAD_COLUMNS + 2)))  # a load, its slot, its cycle count
    mix: Array | None = None
    lengths: PromptLengths = field(default_factory=PromptLengths)

    @property
    def seen_s(self) -> float:
        """The first and the last slot are only partly filled."""
        return max(len(self.slots) - 2, 0) * SLOT_S

    def with_mix(self, mix: Array, lengths: PromptLengths, requests: float) -> "Demand":
        if self.mix is None:
            return replace(self, mix=mix, lengths=lengths)
        weight = max(1 / _MIX_CYCLES, 1 / (len(self.cycles) + 1)) * requests / (requests + _MIX_REQUESTS)
        if len(lengths.shares) == len(self.lengths.shares):
            lengths = self.lengths.blended(lengths, weight)
        return Demand(self.cycles, self.slots, self.mix + weight * (mix - self.mix), lengths)

    def with_load(self, load: Array, time_s: float, cycle_s: float) -> "Demand":
        slots, slot, count = self.slots, (time_s - cycle_s / 2) // SLOT_S, 1.0
        mean = load
        if len(slots) and slots[-1, LOAD_COLUMNS] >= slot:
            slot, count = slots[-1, LOAD_COLUMNS], slots[-1, -1] + 1
            mean = slots[-1, :LOAD_COLUMNS] + (load - slots[-1, :LOAD_COLUMNS]) / count
            slots = slots[:-1]
        return replace(
            self,
            cycles=append(self.cycles, np.array([*load.tolist(), cycle_s]), MAX_LENGTH),
            slots=append(slots, np.array([*mean.tolist(), slot, count]), _DAYS * _SLOTS_A_DAY),
        )

    def believable(self, requests_per_s: float) -> float:
        """A rate far above any seen is believed in steps, so that one wild reading does not haunt the forecast."""
        peak = float(self.cycles[:, REQUESTS].max(initial=0.0))
        return min(requests_per_s, _WILD * peak) if peak else requests_per_s

    def recent(self, cycle_s: float) -> Array:
        """The loads of cycles about this long: a warm start's coarse past would make traffic look too smooth."""
        fine = self.cycles[:, -1] <= 3 * cycle_s
        loads = self.cycles[slice(None) if fine.all() else fine, :LOAD_COLUMNS]
        return loads if len(loads) else self.cycles[-1:, :LOAD_COLUMNS]

    def earlier_days(self, work: Array, now_s: float, behind: int, ahead: int, cycle_s: float) -> Array | None:
        """The mean work on earlier days, for the cycles behind and ahead of now, from the last that no day has."""
        if not len(self.slots):
            return None
        times_s = now_s + cycle_s * np.arange(0.5 - behind, ahead)
        known_s = (self.slots[:, LOAD_COLUMNS] + 0.5) * SLOT_S
        days = min(int((times_s[-1] - known_s[0]) // DAY_S), _DAYS)
        if days < 1:
            return None
        wanted_s = times_s - DAY_S * np.arange(1, days + 1)[:, None]
        covered = wanted_s >= known_s[0]
        for before in np.flatnonzero(known_s[1:] - known_s[:-1] > _MAX_GAP_S):
            covered &= (wanted_s <= known_s[before]) | (wanted_s > known_s[before + 1])
        values, count = np.interp(wanted_s, known_s, self.slots[:, :LOAD_COLUMNS] @ work), covered.sum(axis=0)
        start = np.flatnonzero(count == 0).max(initial=-1) + 1
        means: Array = (values * covered).sum(axis=0)[start:] / count[start:]
        return means

    def longest_lull(self) -> float:
        """The longest recent time without arrivals that has ended, in seconds."""
        busy = np.flatnonzero(self.cycles[:, REQUESTS] > 0)
        return float(np.max(np.diff(np.cumsum(self.cycles[:, -1])[busy]), initial=0.0))
