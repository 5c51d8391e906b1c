"""What really ran, minute by minute: the load, the replicas and the misses. A gap is NaN, never zero."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, dropwhile

import numpy as np

from sla_planner.errors import PlannerError
from sla_planner.planning import Cause, Histogram, Missing, Snapshot, Traffic, Workload, constants
from sla_planner.planning.constants import MINUTE_S
from sla_planner.planning.demand import highest
from sla_planner.planning.latency.forms import LOAD_COLUMNS, PromptLengths, mix_of
from sla_planner.planning.latency.objective import BucketReader
from sla_planner.policy import Policy, Role, WorkloadId
from sla_planner.report import Floats

_SPREAD_SAMPLES = 100  # windows that show how the prompts' lengths are spread


class NoHistoryError(PlannerError):
    """No part of the history can be used."""


class Recording:
    """The minutes from the first that has data. Those before `first` are only there for the planner to learn from."""

    def __init__(
        self, policy: Policy, snapshots: Sequence[Snapshot], from_s: float = 0.0, since_s: float = 0.0
    ) -> None:
        """What follows `from_s` is judged. What came before `since_s` ran on another pod template."""
        self._policy, self._all, self._from_s = policy, snapshots, from_s
        judged = [snapshot for snapshot in snapshots if snapshot.time_s > from_s]
        self.snapshots, self.since_s, self.warnings = self.usable(judged), since_s, list[str]()
        self.gap_causes = Counter(cause.reason for each in dropwhile(_gap, judged) if (cause := _gap(each)))
        self._objective, self._usable = policy.spec.objective, self.usable(snapshots)
        ends_s = np.array([snapshot.time_s for snapshot in snapshots])
        usable = np.array([not _gap(snapshot) for snapshot in snapshots])
        starts_s = np.append(ends_s[0] - snapshots[0].readings.window_s, ends_s[:-1])[usable]
        self.start_s = float(starts_s[0] // MINUTE_S * MINUTE_S)
        self._minutes = (((starts_s + ends_s[usable]) / 2 - self.start_s) // MINUTE_S).astype(int)
        times_s = np.arange(self.start_s + MINUTE_S / 2, max(ends_s[-1], self.start_s + MINUTE_S), MINUTE_S)
        begins_s = max(starts_s[-len(self.snapshots)], from_s)
        self.first = min(int(times_s.searchsorted(begins_s)), len(times_s) - 1)
        self.known = usable[ends_s.searchsorted(times_s).clip(max=len(ends_s) - 1)]
        self.known[self.first] = True

        self.requests = self.traffic(lambda traffic: traffic.arrivals_per_s) * MINUTE_S
        self.judged_requests = np.where(self.known, self.requests, np.nan)[self.first :]
        self.input_tokens = self.traffic(lambda traffic: traffic.input_tokens)
        self.output_tokens = self.traffic(lambda traffic: traffic.output_tokens)
        self.batch, self._batch_tokens = self._batch()
        self.replicas = {key: self.column(_ready(each, key) for each in self._usable) for key in policy.workloads}

    def stretches(self) -> list["Recording"]:
        """Those before and after the rollout that have data, as one model cannot fit two pod templates."""
        if not self.snapshots[0].time_s <= self.since_s < self.snapshots[-1].time_s:
            return [self]
        before = [snapshot for snapshot in self._all if snapshot.time_s <= self.since_s]
        return [
            Recording(self._policy, before, self._from_s),
            Recording(self._policy, self._all, self.since_s, self.since_s),
        ]

    @staticmethod
    def usable(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
        """Raises if there is none."""
        if not (usable := [snapshot for snapshot in snapshots if not _gap(snapshot)]):
            raise _nothing_recorded(snapshots)
        return usable

    def column(self, readings: Iterable[float | Histogram | Missing | None]) -> Floats:
        """Each minute's mean of a reading from each usable snapshot. Other minutes are interpolated."""
        means = (reading.mean if isinstance(reading, Histogram) else reading for reading in readings)
        values = np.array([mean if isinstance(mean, int | float) else np.nan for mean in means], dtype=float)
        minutes, places = np.unique(self._minutes[np.isfinite(values)], return_inverse=True)
        if not len(minutes):
            return np.full(len(self.known), np.nan)
        by_minute = np.bincount(places, values[np.isfinite(values)]) / np.bincount(places)
        return np.interp(np.arange(len(self.known)), minutes, by_minute)

    def traffic(self, read: Callable[[Traffic], float | Histogram | Missing | None]) -> Floats:
        return self.column(read(snapshot.readings.traffic) for snapshot in self._usable)

    def loads(self) -> Floats:
        """A row for each minute, as the planner's history holds it."""
        for lengths, what in ((self.input_tokens, "prompts"), (self.output_tokens, "answers")):
            if np.isnan(lengths).any():
                raise PlannerError(f"the history lacks the length of {what}; sla-planner doctor shows what is missing")
        prompts = (
            each.readings.traffic.input_tokens for each in self._usable[:: len(self._usable) // _SPREAD_SAMPLES + 1]
        )
        spreads = [PromptLengths.of(each).cv2 for each in prompts if isinstance(each, Histogram) and any(each.rates)]
        cached = np.nan_to_num(self.traffic(lambda traffic: traffic.cached_share)).clip(max=0.999)  # if unknown, none
        means = zip(self.input_tokens.clip(min=1), self.output_tokens.clip(min=1), cached, strict=True)
        spread = float(np.mean(spreads or [0.0]))
        return (
            np.array([mix_of(prompt, answer, share, spread) for prompt, answer, share in means])
            * self.requests[:, None]
            / MINUTE_S
        )

    def _batch(self) -> tuple[Floats, Floats]:
        """The load of the requests that the objective does not cover, and their tokens in each minute."""
        batches = [each.readings.batch for each in self._usable]
        if not any(batches):
            return np.zeros((len(self.known), LOAD_COLUMNS)), np.zeros(len(self.known))
        per_s = self.column(each.started_per_s if each else 0.0 for each in batches)
        own = [self.column(getattr(each, name, None) for each in batches) for name in ("input_tokens", "output_tokens")]
        # If none has finished, their lengths are taken to be the others'.
        prompts, answers = np.nan_to_num(np.where(np.isnan(own), [self.input_tokens, self.output_tokens], own))
        return np.array(list(map(mix_of, prompts, answers))) * per_s[:, None], per_s * MINUTE_S * (prompts + answers)

    def tokens(self) -> tuple[float, float]:
        """Those that were read and written in the judged minutes: for covered requests, and for batch."""
        covered = self.judged_requests * (self.input_tokens + self.output_tokens)[self.first :]
        return float(np.nansum(covered)), float((self._batch_tokens * self.known)[self.first :].sum())

    def long_prompt(self) -> float:
        """The length that few prompts passed."""
        return float(np.nanmax(self.traffic(lambda traffic: _quantile(traffic.input_tokens, 0.95))[self.first :]))

    def tail_s(self, latency: str) -> Floats:
        """The latency at the objective's quantile."""
        return self.traffic(lambda traffic: _quantile(getattr(traffic, f"{latency}_s"), self._objective.attainment))

    def batch_limit(self, key: WorkloadId) -> int | None:
        """The latest batch limit that the engines exposed."""
        limits = (snapshot.readings.engines[key].batch_limit for snapshot in reversed(self.snapshots))
        return next((int(limit) for limit in limits if not isinstance(limit, Missing) and limit >= 1), None)

    def misses(self, idle_itl_s: float = 0.0) -> tuple[Floats, dict[Role, Floats]]:
        """The share of each minute's requests that missed; and for each component, the rows of `History.served`.

        As in the planner, a late first token is put down to decode while requests wait there, and requests are not
        judged in a queue that has stood for long.
        """
        shares: dict[str, Floats] = {name: np.zeros(len(self.known)) for name in ("ttft", "itl", "e2e")}
        for name, limit_s in self._objective.limits_s.items():
            shares[name] = self.column(self._shares(name, limit_s, idle_itl_s * (name == "itl")))
        if self.requests.any() and all(np.isnan(shares[name]).any() for name in self._objective.limits_s):
            raise PlannerError("the history holds no latencies; sla-planner doctor shows what is missing")
        late, slow, ended_late = map(np.nan_to_num, shares.values())
        slow = np.maximum(slow, ended_late - late)
        refused, failed = (
            (np.nan_to_num(self.traffic(read)) * MINUTE_S / self.requests.clip(min=1e-9)).clip(max=1)
            for read in (lambda traffic: traffic.refused_per_s, lambda traffic: traffic.failed_per_s)
        )
        late = 1 - (1 - late) * (1 - refused)
        either = 1 - (1 - late) * (1 - slow)
        ready, queues = self._by_role()
        decode_waits = queues.get(Role.DECODE, 0) > ready.get(Role.DECODE, 0)
        blamed = {Role.PREFILL: late, Role.DECODE: np.where(decode_waits, either, slow), Role.AGGREGATED: either}
        served = {}
        for role, queue in queues.items():
            too_long = np.maximum(self.requests / MINUTE_S * min(self._objective.ttft_s, MINUTE_S), ready[role])
            standing = highest((queue <= too_long).astype(float), int(constants.SETTLING_S // MINUTE_S) + 1) == 0
            judged = self.requests * self.known * ~standing * (1 - decode_waits * (role is Role.PREFILL))
            served[role] = np.array([ready[role], judged, judged * blamed[role]])
        return 1 - (1 - either) * (1 - failed), served

    def _shares(self, latency: str, limit_s: float, floor_s: float) -> Iterator[float | None]:
        reader = BucketReader()
        for snapshot in self._usable:
            seen, share = getattr(snapshot.readings.traffic, f"{latency}_s"), None
            if isinstance(seen, Histogram):
                share, reader = reader.read(seen, limit_s, floor_s, sum(seen.rates) * snapshot.readings.window_s)
            yield share.estimate if share else None

    def _by_role(self) -> tuple[dict[Role, Floats], dict[Role, Floats]]:
        """Each component's ready replicas, and the requests that wait in them."""
        ready: dict[Role, Floats] = {}
        queues: dict[Role, Floats] = {}
        for key, counts in self.replicas.items():
            waiting = np.nan_to_num(self.column(each.readings.engines[key].waiting for each in self._usable))
            ready[key.role], queues[key.role] = ready.get(key.role, 0) + counts, queues.get(key.role, 0) + waiting
        return ready, queues


def _ready(snapshot: Snapshot, key: WorkloadId) -> int | None:
    return workload.ready if isinstance(workload := snapshot.workloads[key], Workload) else None


def _quantile(seen: Histogram | Missing, share: float) -> float | None:
    """As Prometheus estimates it. Without buckets, the mean."""
    if not (isinstance(seen, Histogram) and any(seen.rates)):
        return None
    below, edges = [0.0, *accumulate(seen.rates)], (0.0, *seen.edges)
    if (upper := bisect_left(below, share * below[-1])) >= len(edges):
        return max(edges[-1], seen.mean)
    return edges[upper] - (edges[upper] - edges[upper - 1]) * (below[upper] - share * below[-1]) / seen.rates[upper - 1]


def _gap(snapshot: Snapshot) -> Cause | None:
    """Why this interval's demand or fleet is unknown, or may read too low."""
    readings = snapshot.readings
    parts = (*readings.doubts, readings.traffic.arrivals_per_s, *snapshot.workloads.values())
    return next((part for part in parts if isinstance(part, Cause)), None)


def _nothing_recorded(snapshots: Sequence[Snapshot]) -> NoHistoryError:
    if not (causes := Counter(filter(None, map(_gap, snapshots)))):
        return NoHistoryError("Prometheus holds no history for this policy; choose a longer --since")
    cause = causes.most_common(1)[0][0]
    return NoHistoryError(
        f"no part of the history can be used ({cause.reason}): {cause.detail}. {cause.reason.advice} "
        "If they have been scraped for only a few minutes, choose a shorter --since."
    )
