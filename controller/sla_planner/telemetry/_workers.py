"""One component's `EngineReadings`, from its samples."""

import math
from collections.abc import Collection

from sla_planner.planning import NO_REQUESTS, NOT_EXPOSED, EngineReadings, Missing, Reading, Reason
from sla_planner.policy import Role
from sla_planner.telemetry._coverage import Coverage
from sla_planner.telemetry._engines import Measure
from sla_planner.telemetry._samples import Samples
from sla_planner.telemetry._series import Place
from sla_planner.telemetry._words import listed

_REQUESTS = (Measure.RUNNING, Measure.WAITING, Measure.HELD)
LIMITS = {Measure.BATCH_LIMIT, Measure.KV_TOKENS, Measure.KV_BLOCKS, Measure.KV_BLOCK_TOKENS}
WORKER_MEASURES = LIMITS | {
    *_REQUESTS,
    Measure.KV_USAGE,
    Measure.LIVE_TOKENS,
    Measure.PREFILL_TIME,
    Measure.COMPLETIONS,
    Measure.CACHE_HITS,
    Measure.CACHE_LOOKUPS,
}

_FULLEST_KV = 1.5  # engines overshoot 1 a little; far beyond it, the value is in percent or is not a share at all


def engine_readings(
    role: Role, samples: Samples, coverage: Coverage, frontend: Samples, time_s: float
) -> EngineReadings:
    if coverage.missing and coverage.missing.reason is not Reason.NO_READY_WORKERS:
        return EngineReadings.missing(coverage.missing)
    if not coverage.fresh:  # it has no pod, or none that has had a request
        return EngineReadings(running=0.0, waiting=0.0)
    # The frontend's tokens and limits are those of the workers that generate.
    sources = (samples,) if role is Role.PREFILL else (samples, frontend)
    batch_limit = first_known(*(_limit(source, Measure.BATCH_LIMIT, time_s) for source in sources))
    running, waiting = _requests(role, samples, coverage.fresh, batch_limit, time_s)
    return EngineReadings(
        running=running,
        waiting=waiting,
        kv_usage=_kv_usage(samples, coverage.fresh, time_s),
        tokens_per_s=first_known(*(source.total(Measure.LIVE_TOKENS, time_s) for source in sources)),
        prefill_time_s=first_known(mean_of(samples, Measure.PREFILL_TIME, time_s)),
        kv_capacity_tokens=first_known(*(_kv_capacity(source, time_s) for source in sources)),
        batch_limit=batch_limit,
    )


def in_flight_by_pod(samples: Samples, time_s: float) -> dict[str, float]:
    """A pod that is scraped and has no series has had no request."""
    counts = {up.pod: 0.0 for up in samples.claim.scrapes if up.pod and up.values.get(time_s) == 1}
    running, waiting, held = (samples.by_target(m, time_s) for m in _REQUESTS)
    if isinstance(running, Missing) or isinstance(waiting, Missing) or isinstance(held, Missing):
        return {}
    for target, pod in {one.target: one.pod for one in samples.claim.series if one.pod}.items():
        if target in running or target in held:
            count = running[target] + waiting.get(target, 0.0) if target in running else held[target]
            counts[pod] = counts.get(pod, 0.0) + count
        else:
            counts.pop(pod, None)
    return counts


def first_known(*readings: Reading | None) -> Reading:
    return next((reading for reading in readings if reading is not None), NOT_EXPOSED)


def mean_of(samples: Samples, measure: Measure, time_s: float) -> Reading | None:
    histogram = samples.histogram(measure, time_s)
    return histogram if histogram is None or isinstance(histogram, Missing) else histogram.mean


def ratio(part: Reading | None, whole: Reading | None) -> Reading | None:
    if not isinstance(part, float):
        return part
    if not isinstance(whole, float):
        return whole
    return part / whole if whole else NO_REQUESTS


def _requests(
    role: Role, samples: Samples, fresh: Collection[Place], batch_limit: Reading, time_s: float
) -> tuple[Reading, Reading]:
    """Running and waiting. A Dynamo worker with no engine metrics shows only their sum, which is split at the batch."""
    running, waiting, held = (samples.by_target(measure, time_s, fresh) for measure in _REQUESTS)
    if isinstance(held, Missing):
        return held, held
    batch = 1.0 if role is Role.PREFILL else math.inf if isinstance(batch_limit, Missing) else batch_limit
    reporting = {target for counts in (running, waiting) if not isinstance(counts, Missing) for target in counts}
    sums = [count for target, count in held.items() if target not in reporting]

    def added(measure: Measure, counts: dict[Place, float] | Missing, more: list[float]) -> Reading:
        if isinstance(counts, Missing):
            return counts
        if not counts and not more:
            return Missing(Reason.SIGNAL_MISSING, f"{role}: {samples.name(measure)} has no series")
        if lacking := reporting - counts.keys():  # VictoriaMetrics drops a NaN
            return Missing(
                Reason.INVALID_VALUE,
                f"{samples.name(measure)} has no value for {listed(name for _, name in sorted(lacking))}",
            )
        return sum(counts.values()) + sum(more)

    return (
        added(Measure.RUNNING, running, [min(count, batch) for count in sums]),
        added(Measure.WAITING, waiting, [max(0.0, count - batch) for count in sums]),
    )


def _kv_usage(samples: Samples, fresh: Collection[Place], time_s: float) -> Reading:
    usages = samples.by_target(Measure.KV_USAGE, time_s, fresh)
    if isinstance(usages, Missing):
        return usages
    return share(sum(usages.values()) / len(usages), samples.name(Measure.KV_USAGE)) if usages else NOT_EXPOSED


def share(value: float, what: str) -> Reading:
    if value > _FULLEST_KV:
        return Missing(Reason.INVALID_VALUE, f"{what} gave {value:g}, which is not a share from 0 to 1")
    return min(value, 1.0)


def _limit(samples: Samples, measure: Measure, time_s: float) -> float | None:
    """One replica's limit. It is only ever a hint, so a bad value is as good as none."""
    if measure not in samples.cells:
        return None
    limits = samples.by_target(measure, time_s)
    return None if isinstance(limits, Missing) else max(limits.values(), default=None) or None


def _kv_capacity(samples: Samples, time_s: float) -> float | None:
    blocks, size = (_limit(samples, measure, time_s) for measure in (Measure.KV_BLOCKS, Measure.KV_BLOCK_TOKENS))
    return blocks * size if blocks and size else _limit(samples, Measure.KV_TOKENS, time_s)
