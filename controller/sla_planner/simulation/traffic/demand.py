"""Traffic to serve: request by request, or by interval as metrics record it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from sla_planner.policy import WorkloadId
from sla_planner.report import Floats

_LENGTH_SPREAD = 0.5  # the sigma of generated lengths: nine in ten lie between 0.4 and 2 times the mean
DRAWN = 4000  # lengths in a sample: enough to know a 5% tail to about a point
_SHORTEST_BURST_S = 1.0  # a shorter one is absorbed like the random gaps between requests
_SMOOTHING = 9  # intervals in the moving average that separates the trend from random noise


@dataclass(slots=True, eq=False)
class Request:
    arrival_s: float
    input_tokens: int
    output_tokens: int
    unread_tokens: int  # of the prompt; cached ones need no reading
    queued_s: float  # when it reached the replica that has it now
    prefill_start_s: float = 0.0  # of the pass that read the last of its prompt
    first_token_s: float = 0.0
    finish_s: float = 0.0
    variants: tuple[WorkloadId, ...] = ()  # those that served it


@dataclass(frozen=True)
class Trace:
    """One entry for each request, oldest first, in seconds from the start."""

    arrival_s: Floats
    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.arrival_s)

    def requests(self, start_s: float = 0.0, end_s: float = np.inf) -> list[Request]:
        first, last = self.arrival_s.searchsorted((start_s, end_s))
        times, prompts = self.arrival_s[first:last].tolist(), self.input_tokens[first:last].tolist()
        return list(map(Request, times, prompts, self.output_tokens[first:last].tolist(), prompts, times))

    def by_interval(self, interval_s: float) -> tuple[Floats, Floats, Floats]:
        """Each interval's number of requests and their mean lengths, which are 0 where there are none."""
        index = (self.arrival_s // interval_s).astype(int)
        counts = np.bincount(index).astype(float)
        prompts, answers = (np.bincount(index, tokens) for tokens in (self.input_tokens, self.output_tokens))
        return counts, prompts / counts.clip(min=1), answers / counts.clip(min=1)


def length_shape(rng: np.random.Generator, count: int) -> Floats:
    """Lognormal lengths with a mean of 1."""
    return rng.lognormal(-(_LENGTH_SPREAD**2) / 2, _LENGTH_SPREAD, count)


def poisson_arrivals_s(rng: np.random.Generator, rates_per_s: Floats) -> Floats:
    """Random arrival times, given the rate in each second."""
    counts = rng.poisson(rates_per_s)
    return np.sort(np.repeat(np.arange(len(counts)), counts) + rng.random(counts.sum()))


def generate_trace(rng: np.random.Generator, arrival_s: Floats, input_tokens: float, output_tokens: float) -> Trace:
    """Requests at these times, with lognormal lengths of these means."""
    means = input_tokens, output_tokens
    lengths = (np.rint(mean * length_shape(rng, len(arrival_s))).clip(min=1).astype(np.int64) for mean in means)
    return Trace(arrival_s, *lengths)


class MeanLengths(NamedTuple):
    input_tokens: float
    output_tokens: float
    cached_share: float


@dataclass(frozen=True)
class Demand:
    """One entry for each interval. Arrivals are NaN in a gap."""

    interval_s: float
    arrivals: Floats
    input_tokens: Floats  # means
    output_tokens: Floats
    cached_share: Floats
    input_shape: Floats  # a sample of `DRAWN` lengths, each divided by the mean
    output_shape: Floats

    @classmethod
    def of(cls, trace: Trace, interval_s: float) -> "Demand":
        arrivals, prompts, answers = trace.by_interval(interval_s)
        drawn = np.random.default_rng(0).integers(len(trace), size=DRAWN)
        index = (trace.arrival_s[drawn] // interval_s).astype(int)
        inputs, outputs = trace.input_tokens[drawn] / prompts[index], trace.output_tokens[drawn] / answers[index]
        cached = np.zeros(len(arrivals))
        return cls(interval_s, arrivals, prompts, answers, cached, inputs / inputs.mean(), outputs / outputs.mean())

    @classmethod
    def steady(cls, rate_per_s: float, input_tokens: float, output_tokens: float) -> "Demand":
        """One long interval, with lognormal lengths of these means."""
        rng, hour_s = np.random.default_rng(0), 3600.0
        arrivals, prompts, answers, cached = np.array([[rate_per_s * hour_s], [input_tokens], [output_tokens], [0]])
        return cls(hour_s, arrivals, prompts, answers, cached, length_shape(rng, DRAWN), length_shape(rng, DRAWN))

    @property
    def spread(self) -> float:
        """How unevenly two neighbouring intervals share their requests, beyond chance: 0 is evenly, and 1 all in one.

        For counts a and b, it is the root of the mean of ((a - b) / (a + b))^2 - 1 / (a + b), weighted by a + b.
        """
        earlier, later = self.arrivals[:-1], self.arrivals[1:]
        busy = earlier + later > 0
        total = (earlier + later)[busy]
        return float(np.sqrt(max(((earlier - later)[busy] ** 2 / total - 1).sum(), 0) / max(total.sum(), 1)))

    def scaled(self, factor: float) -> "Demand":
        """The same pattern from `factor` times as many users. Random noise grows only by the root of that."""
        known = ~np.isnan(self.arrivals)
        counts = self.arrivals[known]
        trend = uniform_filter1d(counts, _SMOOTHING, mode="reflect")
        expected = counts.mean() * (1 - 1 / _SMOOTHING)
        noise = min(expected / max(np.var(counts - trend), 1e-9), 1)  # Poisson's share of the variance about the trend
        scaled = (trend + (counts - trend) * np.sqrt(1 - noise + noise / max(factor, 1))).clip(min=0)
        arrivals = self.arrivals.copy()
        arrivals[known] = scaled * factor * counts.sum() / scaled.sum()
        return replace(self, arrivals=arrivals)

    def mix(self, index: int) -> MeanLengths:
        prompt, answer = self.input_tokens.item(index), self.output_tokens.item(index)
        return MeanLengths(max(prompt, 1), max(answer, 1), self.cached_share.item(index))


def in_bursts(arrival_s: Floats, interval_s: float, spread: float) -> Floats:
    """Move steady arrivals into bursts, keeping the number in each interval.

    Each interval is halved again and again, and its requests are shared between the halves at random, with the
    `spread` that `Demand.spread` defines. Real traffic is about as uneven at one time scale as at the next.
    """
    if not spread:
        return arrival_s
    rng, shape = np.random.default_rng(1), (spread**-2 - 1) / 2
    cell, place = np.divmod(arrival_s / interval_s, 1)
    while interval_s > np.sqrt(2) * _SHORTEST_BURST_S:
        index = np.unique(cell, return_inverse=True)[1]
        share = rng.beta(shape, shape, index[-1] + 1).clip(1e-6, 1 - 1e-6)[index]
        late = place >= share
        cell, place = 2 * cell + late, np.where(late, (place - share) / (1 - share), place / share)
        interval_s /= 2
    return np.asarray((cell + place) * interval_s)
