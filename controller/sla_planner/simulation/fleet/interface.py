"""A simulated replica's timings, an interval's result, and the counters made from it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from sla_planner.planning import Profile
from sla_planner.policy import Objective, WorkloadId
from sla_planner.report import Floats
from sla_planner.simulation.traffic.demand import Request
from sla_planner.telemetry.engines import Measure
from sla_planner.telemetry.readings.scrapes import BucketCounts, Scrape

BATCH_LIMIT = 256  # the usual max_num_seqs
PASS_TOKENS = 8192  # the usual max_num_batched_tokens; a longer prompt is read in chunks
_KV_LEVELS = 512  # fine enough that rounding the cache's fill moves a step by under 1%
PATIENCE_S = 60.0  # without a limit on the wait, a fleet whose queue grows for ever would meet an ITL objective

_GAUGES = (Measure.RUNNING, Measure.WAITING, Measure.KV_USAGE)  # in the order of `Gauges`
_TOKEN_EDGES = (100, 210, 430, 870, 1800, 3600, 7400, 15000, 31000, 63000, 130000)
_EDGES: Mapping[Measure, tuple[float, ...]] = {  # those of Dynamo's frontend
    Measure.TTFT: (0.0022, 0.0047, 0.01, 0.022, 0.047, 0.1, 0.22, 0.47, 1, 2.2, 4.7, 10, 22, 48, 100, 220, 480),
    Measure.ITL: (0.0018, 0.0033, 0.0059, 0.011, 0.02, 0.035, 0.064, 0.12, 0.21, 0.38, 0.69, 1.2, 2.3, 4.1, 7.4),
    Measure.DURATION: (2, 4, 8, 16, 32, 64, 130, 260, 510),
    Measure.INPUT_TOKENS: _TOKEN_EDGES,
    Measure.OUTPUT_TOKENS: _TOKEN_EDGES,
}


class Hardware:
    """One replica's timings. They are plain lists because the engine looks them up at every pass."""

    def __init__(self, profile: Profile, batch_limit: int = BATCH_LIMIT) -> None:
        self.batch_limit = batch_limit
        self.kv_capacity_tokens = profile.kv_capacity_tokens
        points = ((point.input_tokens, point.time_s) for point in profile.prefill)
        self._prefill_s: list[float] = _interpolate(points, np.arange(PASS_TOKENS + 1.0)).tolist()
        self._step_s: list[list[float]] = _step_table(profile, batch_limit).tolist()

    def prefill_time_s(self, tokens: int) -> float:
        """The time to read this many prompt tokens, at most `PASS_TOKENS`, in one pass."""
        return self._prefill_s[tokens]

    def step_time_s(self, batch: int, kv_tokens: float) -> float:
        """The time to add one token to each of `batch` requests that hold `kv_tokens` between them."""
        level = int(kv_tokens / self.kv_capacity_tokens * _KV_LEVELS)
        return self._step_s[batch][level if level < _KV_LEVELS else -1]


def _step_table(profile: Profile, batch_limit: int) -> Floats:
    """Step times by batch and cache fill: along the batch for each measured context length, then across those."""
    sweeps = defaultdict(list)
    for point in profile.decode:
        sweeps[point.context_tokens].append((point.batch, point.itl_s))
    batches = np.arange(batch_limit + 1.0).clip(min=1)
    by_context = np.array([_interpolate(points, batches) for points in sweeps.values()])
    kv_tokens = (np.arange(_KV_LEVELS) + 0.5) / _KV_LEVELS * profile.kv_capacity_tokens
    rows = zip(batches, by_context.T, strict=True)
    return np.array([_interpolate(zip(sweeps, times_s, strict=True), kv_tokens / batch) for batch, times_s in rows])


def _interpolate(points: Iterable[tuple[float, float]], at: Floats) -> Floats:
    """Straight lines between the points: flat below them, and beyond them at the slope of their upper half."""
    x, y = np.array(sorted(points)).T
    half = max(x[-1] / 2, x[0])
    slope = max(y[-1] - np.interp(half, x, y), 0) / (x[-1] - half) if x[-1] > half else 0.0
    return np.asarray(np.interp(at, x, y) + slope * (at - x[-1]).clip(min=0))


def longest_measured(profiles: Iterable[Profile]) -> float:
    """The longest prompt for which every profile has both timings."""
    return min(min(max(p.input_tokens for p in a.prefill), max(p.context_tokens for p in a.decode)) for a in profiles)


def longest_wait_s(objective: Objective) -> float:
    """A request whose first token comes later than this has missed."""
    return limit_s if (limit_s := min(objective.ttft_s, objective.e2e_s)) < inf else PATIENCE_S


class Gauges(NamedTuple):
    running: float
    waiting: float
    kv_usage: float
    draining: int = 0


@dataclass(frozen=True, slots=True)
class Finished:
    """One entry for each finished request."""

    input_tokens: Floats
    output_tokens: Floats
    ttft_s: Floats
    itl_s: Floats

    @classmethod
    def of(cls, requests: list[Request], overhead_s: float = 0.0) -> "Finished":
        prompts, answers, arrival_s, first_token_s, finish_s = (
            np.fromiter(map(attrgetter(name), requests), float, len(requests))
            for name in ("input_tokens", "output_tokens", "arrival_s", "first_token_s", "finish_s")
        )
        itl_s = (finish_s - first_token_s) / np.maximum(answers - 1, 1)
        return cls(prompts, answers, first_token_s - arrival_s + overhead_s, itl_s)

    def latency_s(self, name: str) -> Floats:
        """`name` is ttft, itl or e2e."""
        if name == "e2e":
            return np.asarray(self.ttft_s + self.itl_s * (self.output_tokens - 1).clip(min=0))
        return self.ttft_s if name == "ttft" else self.itl_s

    def miss_share(self, objective: Objective) -> float:
        missed = (self.ttft_s > longest_wait_s(objective)) | (self.itl_s > objective.itl_s)
        if objective.e2e_s < inf:
            missed |= self.latency_s("e2e") > objective.e2e_s
        return float(np.count_nonzero(missed) / max(len(missed), 1))


@dataclass(frozen=True, slots=True)
class Period:
    """What a fleet did in one interval, and its gauges at the end of it."""

    arrivals: float
    completions: float
    finished: Finished
    mean_input_tokens: float  # of the arrivals
    mean_output_tokens: float
    gauges: dict[WorkloadId, Gauges]
    cached_share: float = 0.0
    variants: dict[WorkloadId, tuple[float, Finished]] = field(default_factory=dict)  # each one's own completions
    batch: "Period | None" = None  # the same of the batch requests, which the other fields leave out, but for gauges
    shed: float = 0.0  # of the arrivals

    def misses(self, objective: Objective) -> float:
        return self.completions * self.finished.miss_share(objective)


class Counters:
    """The frontend counts every request. A variant also counts the requests that it served."""

    def __init__(self, hardware: Mapping[WorkloadId, Hardware]) -> None:
        self._frontend: dict[Measure, Any] = {Measure.ARRIVALS: 0.0, Measure.COMPLETIONS: 0.0}
        self._batch: dict[Measure, Any] = {}
        zeros = dict.fromkeys((Measure.CACHE_HITS, Measure.CACHE_LOOKUPS, *_GAUGES), 0.0)
        self._workloads: dict[WorkloadId, dict[Measure, Any]] = {
            key: zeros | {Measure.KV_TOKENS: each.kv_capacity_tokens, Measure.BATCH_LIMIT: each.batch_limit}
            for key, each in hardware.items()
        }

    def count(self, period: Period) -> None:
        self._frontend[Measure.ARRIVALS] += period.arrivals
        _observe(self._frontend, period.finished, period.completions)
        if batch := period.batch:  # as llm-d counts them
            self._frontend[Measure.ARRIVALS] += batch.arrivals
            counts = (Measure.ARRIVALS, batch.arrivals), (Measure.DISPATCHES, batch.arrivals - batch.shed)
            for measure, count in (*counts, (Measure.REFUSED, batch.shed)):
                self._batch[measure] = self._batch.get(measure, 0.0) + count
            self._frontend[Measure.REFUSED] = self._batch[Measure.REFUSED]
            for page in (self._frontend, self._batch):
                _observe(page, batch.finished, batch.completions)
        prompt_tokens = period.arrivals * period.mean_input_tokens
        for key, page in self._workloads.items():
            page.update(zip(_GAUGES, period.gauges[key], strict=False))
            page[Measure.CACHE_LOOKUPS] += prompt_tokens
            page[Measure.CACHE_HITS] += prompt_tokens * period.cached_share
        for key, (completions, finished) in period.variants.items():
            _observe(self._workloads[key], finished, completions)
            self._workloads[key][Measure.BACKLOG_GROWTH] = period.gauges[key].running + period.gauges[key].waiting

    def scrape(self, time_s: float) -> Scrape:
        workloads = {key: dict(page) for key, page in self._workloads.items()}
        return Scrape(time_s, dict(self._frontend), workloads, dict(self._batch))


def _observe(page: dict[Measure, Any], finished: Finished, completions: float) -> None:
    """`finished` may be a sample of the completions."""
    page[Measure.COMPLETIONS] = page.get(Measure.COMPLETIONS, 0.0) + completions
    weight = completions / max(len(finished.ttft_s), 1)
    for measure, values in (
        (Measure.INPUT_TOKENS, finished.input_tokens),
        (Measure.OUTPUT_TOKENS, finished.output_tokens),
        (Measure.TTFT, finished.ttft_s),
        (Measure.ITL, finished.itl_s[finished.itl_s > 0]),  # a request of one token has no ITL
        (Measure.DURATION, finished.latency_s("e2e")),
    ):
        edges = _EDGES[measure]
        counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1) * weight
        total = float(values.sum()) * weight
        if before := page.get(measure):
            counts, total = counts + before.counts, total + before.sum
        page[measure] = BucketCounts(edges, counts.tolist(), total)
