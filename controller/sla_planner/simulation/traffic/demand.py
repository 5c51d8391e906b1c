"""Traffic to serve request by request."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sla_planner.policy import WorkloadId
from sla_planner.report import Floats

_LENGTH_SPREAD = 0.5  # the sigma of generated lengths: nine in ten lie between 0.4 and 2 times the mean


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

    def abridged(self, interval_s: float, every: int) -> "Trace":
        """One interval in `every`, joined up: the same loads in less time."""
        index, place_s = np.divmod(self.arrival_s, interval_s)
        kept = index % every == 0
        return Trace((index // every * interval_s + place_s)[kept], self.input_tokens[kept], self.output_tokens[kept])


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
