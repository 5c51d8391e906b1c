"""How long a window is, and how old a sample may be. Lag costs GPUs, so each is as short as is reliable."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_ASSUMED_SCRAPE_S = 60.0  # Prometheus's default, until a second sample shows the real one
_LEAST_MARGIN_S = 3.0  # a busy Prometheus skips a scrape or two at 1 s intervals
_LONGEST_LAG_S = 10.0  # twice remote write's batching deadline
_LAG_QUANTILE = 0.9  # one dying pod does not hold back a large fleet's window


@dataclass(frozen=True)
class Timing:
    scrape_s: float
    window_s: float
    oldest_fresh_s: float
    lag_s: float = 0.0  # how long before the reading its window ends


def past_timing(scrape_s: float | None, step_s: float) -> Timing:
    """A rate needs two samples, with a margin for one that is late; and the windows of successive steps must meet.

    The window is a whole number of scrapes, since VictoriaMetrics does not scale a change to the window's length.
    """
    scrape_s = scrape_s or _ASSUMED_SCRAPE_S
    margin_s = max(_LEAST_MARGIN_S, scrape_s / 2)
    scrapes = math.ceil(max(step_s, 2 * scrape_s + margin_s) / scrape_s)
    return Timing(scrape_s, window_s=scrapes * scrape_s, oldest_fresh_s=scrape_s + margin_s)


def live_timing(scrape_s: float | None, interval_s: float, ages_s: Iterable[float]) -> Timing:
    """The newest samples may still be on their way. Prometheus takes a series whose last sample is over 1.1 scrapes
    old to have ended, and understates its rate; so where `ages_s` shows that, the window ends that much earlier."""
    timing = past_timing(scrape_s, interval_s)
    oldest_fresh_s = 2 * timing.scrape_s + _LONGEST_LAG_S
    fresh = sorted(age_s for age_s in ages_s if age_s <= oldest_fresh_s)
    late_s = fresh[int(len(fresh) * _LAG_QUANTILE)] - 1.1 * timing.scrape_s if fresh else 0.0
    lag_s = float(max(0, math.ceil(late_s)))
    return Timing(timing.scrape_s, timing.window_s, min(oldest_fresh_s, lag_s + timing.window_s), lag_s)
