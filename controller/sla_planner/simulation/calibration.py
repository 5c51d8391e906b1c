"""Calibrate a simulated fleet on the history, and report its error."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import log2

import numpy as np
from scipy.sparse.linalg import lsqr

from sla_planner import planning
from sla_planner.errors import PlannerError
from sla_planner.planning import DecodePoint, Latency, PerformanceModel, PrefillPoint, Profile
from sla_planner.policy import Objective, Policy, Role, WorkloadId
from sla_planner.report import Floats
from sla_planner.simulation.fleet.flow import FlowFleet
from sla_planner.simulation.fleet.interface import BATCH_LIMIT, PASS_TOKENS, Hardware, Period
from sla_planner.simulation.run import Fit, Progress
from sla_planner.simulation.traffic.demand import Demand
from sla_planner.simulation.traffic.recorded import Recording
from sla_planner.words import percent

_EXTRAPOLATING = 1.25  # times the heaviest load that a replica was seen under
# Past any of these, the simulation reproduces the history poorly. TTFT is far the noisier of the two means.
_POOR_ATTAINMENT_GAP = 0.03
_POOR_ERRORS = {"ttft": 0.3, "itl": 0.15}
_MOST_SPREAD = 0.7  # the largest burst size that is tried, as `Demand.spread` defines it
_FINER_SPREAD = 0.6  # first guess: the rate varies 0.6 times as much within an interval as between intervals
_SPREAD_PENALTY = 0.3  # for each unit away from that guess
_BLOCK_S = 300  # ITL is recorded when a request ends, so it is compared over blocks much longer than a request
_NARROW_BATCHES = 0.1  # batches that vary by less than this share of their mean say little about a slope
_ROUNDS = 2  # of correcting the timings and fitting the bursts, as each moves the other
_LEAST_CORRECTION, _MOST_CORRECTION = 0.02, 1.5  # skip a correction under 2%, and cap one at a factor of 1.5
_DAMPING = 0.7  # queueing makes a latency grow faster than the timings do
_MISS_WEIGHT = 0.1  # missing twice as many requests as the record is as bad a fit as a TTFT that is 10% off
_FEW_MISSES = 0.005  # shares below this are noise
_SEEN = (0.05, 0.5, 0.95)  # quantiles of the lengths, between which the model is used as it is
_LARGEST_BATCH = 1024  # engines that allow more are bound by their cache first
_BATCHES = 24  # points along each sweep of the model


@dataclass(frozen=True)
class Calibration:
    history: Recording
    fleet: FlowFleet
    observed_attainment: float
    simulated_attainment: float  # of the replicas that ran
    fits: dict[Latency, Fit]
    own_fits: dict[WorkloadId, dict[Latency, Fit]]  # of the requests that each workload served
    warnings: Sequence[str] = ()

    @property
    def errors(self) -> dict[Latency, float]:
        """The median relative error of an interval's mean latency."""
        return {
            name: _median(np.abs(fit.modelled_s - fit.observed_s) / fit.observed_s.clip(min=1e-9))
            for name, fit in self.fits.items()
        }

    @property
    def is_poor(self) -> bool:
        gap = abs(self.simulated_attainment - self.observed_attainment)
        return gap > _POOR_ATTAINMENT_GAP or any(error > _POOR_ERRORS[name] for name, error in self.errors.items())

    @property
    def check(self) -> str:
        ttft, itl = (percent(error, up=True) if error < np.inf else "unknown" for error in self.errors.values())
        return (
            f"Simulating the fleet that ran gives {percent(self.simulated_attainment)} attainment against the "
            f"{percent(self.observed_attainment)} recorded. The typical error is {ttft} in TTFT and {itl} in ITL."
        )


def calibrate(policy: Policy, history: Recording, progress: Progress) -> Calibration:
    """Start from the model's timings, correct them on the recorded means, then fit what metrics do not show.

    Metrics are means over an interval, but queues are built by the bursts inside it. So the spread of the rate
    within an interval is chosen to reproduce the recorded latencies and misses.
    """
    progress("Learning the hardware", 0)
    models, objective = _learned_models(policy, history), policy.spec.objective
    progress("Fitting the simulated fleet", 0)
    demand, weights, own = history.demand(), history.weights(), {key: history.of(key) for key in models}
    limits = {key: min(history.batch_limit(key) or BATCH_LIMIT, _LARGEST_BATCH) for key in models}
    profiles = {key: _profile(model, demand, limits[key]) for key, model in models.items()}
    prior = round(_FINER_SPREAD * demand.spread, 1)

    def evaluated(fleet: FlowFleet, spread: float) -> Calibration:
        return _evaluated(fleet.tuned(overhead_s, spread), history, own, objective, observed)

    def fleet_of(timings: Mapping[WorkloadId, Profile]) -> FlowFleet:
        return FlowFleet(demand, {key: Hardware(each, limits[key]) for key, each in timings.items()}, weights)

    def descend(best: Calibration) -> Calibration:
        for step in (0.1, -0.1):
            while 0 <= (spread := round(best.fleet.spread + step, 1)) <= _MOST_SPREAD:
                if _distance(other := evaluated(best.fleet, spread), prior) >= _distance(best, prior):
                    break
                best = other
        return best

    fleet, overhead_s = fleet_of(profiles).tuned(0.0, prior), 0.0
    observed = _recorded_attainment(fleet, history, objective)
    most_s = max(model.ttft_overhead_s for model in models.values())
    overhead_s = min(_overhead_s(evaluated(fleet, prior).fits["ttft"]), most_s)
    best = evaluated(fleet, prior)
    for _ in range(_ROUNDS):
        corrected = {key: _corrected(key, each, best, own[key]) for key, each in profiles.items()}
        if corrected != profiles:
            profiles = corrected
            best = evaluated(fleet_of(profiles), best.fleet.spread)
        best = descend(best)
    return best


def _learned_models(policy: Policy, history: Recording) -> dict[WorkloadId, PerformanceModel]:
    state, objective = planning.warm_start(policy, history.snapshots, planning.State()), policy.spec.objective
    models = {key: model for key in policy.workloads if (model := planning.model_of(state, key))}
    if len(models) == len(policy.workloads):
        return models
    if (at_best := history.attainment(history.miss_bounds(objective)[0])) < objective.attainment:
        raise PlannerError(
            f"more GPUs are needed: what ran attained at most {percent(at_best)}. It was never calm enough to "
            "learn the hardware from, so how many more cannot be said; add replicas, then try again"
        )
    unknown = " and ".join(key for key in policy.workloads if key.variant and key not in models)
    where, fix = (f" on {unknown}", ", or leave that variant out of the policy") if unknown else ("", "")
    raise PlannerError(
        f"the history has too little steady traffic{where} to learn the hardware from; choose a longer --since{fix}"
    )


def _corrected(key: WorkloadId, profile: Profile, calibration: Calibration, history: Recording) -> Profile:
    """Move the timings toward the record: prefill times by a factor, and step times by a straight line in the batch."""
    fits, fleet = calibration.own_fits[key], calibration.fleet
    prefill = 1.0 if key.role == Role.DECODE else _ttft_ratio(fits["ttft"], fleet.overhead_s, history) ** _DAMPING
    batches, errors_s = np.empty((2, 0)) if key.role == Role.PREFILL else _itl_errors_s(fits["itl"], fleet, history)
    floor_s = min(point.itl_s for point in profile.decode)
    if abs(prefill - 1) < _LEAST_CORRECTION and np.abs(errors_s).max(initial=0) < _LEAST_CORRECTION * floor_s:
        return profile
    decode = list(profile.decode)
    if len(batches):
        # Ridge regression: where the batch hardly varied, the model's slope stays.
        mean = float(batches.mean())
        slope_s = lsqr((batches - mean)[:, None], errors_s, damp=_NARROW_BATCHES * mean * len(batches) ** 0.5)[0][0]
        shifts_s = _DAMPING * (errors_s.mean() + slope_s * (np.array([point.batch for point in decode]) - mean))
        times_s = np.array([point.itl_s for point in decode])
        times_s = (times_s + shifts_s).clip(times_s / _MOST_CORRECTION**2, times_s * _MOST_CORRECTION**2)
        times_s = np.maximum.accumulate(times_s.reshape(-1, _BATCHES), axis=1).ravel()
        decode = [replace(point, itl_s=time_s) for point, time_s in zip(decode, times_s.tolist(), strict=True)]
    prefills = tuple(replace(point, time_s=point.time_s * prefill) for point in profile.prefill)
    return replace(profile, prefill=prefills, decode=tuple(decode))


def _ttft_ratio(fit: Fit, overhead_s: float, history: Recording) -> float:
    """Recorded over simulated TTFT without its overhead, in the interval of the median request."""
    known = (fit.observed_s > overhead_s) & (fit.modelled_s > overhead_s) & (history.answered_per_s > 0)
    if not known.any():
        return 1.0
    ratios = (fit.observed_s[known] - overhead_s) / (fit.modelled_s[known] - overhead_s)
    typical = np.quantile(ratios, 0.5, weights=history.answered_per_s[known], method="inverted_cdf")
    return float(np.clip(typical, 1 / _MOST_CORRECTION, _MOST_CORRECTION))


def _itl_errors_s(fit: Fit, fleet: FlowFleet, history: Recording) -> tuple[Floats, Floats]:
    """The mean batch, and recorded less simulated ITL, in each block of time."""
    batches = fit.requests_per_replica_s * fleet.demand.output_tokens * fit.modelled_s  # by Little's law
    known = np.flatnonzero(np.isfinite(batches + fit.observed_s))
    blocks, means = known * history.interval_s // _BLOCK_S, []
    for block in np.split(known, np.flatnonzero(np.diff(blocks)) + 1):
        arriving, finishing = history.arrivals[block], history.answered_per_s[block]
        if arriving.any() and finishing.any():
            simulated_s = np.average(fit.modelled_s[block], weights=arriving)
            recorded_s = np.average(fit.observed_s[block], weights=finishing)
            if 1 / _MOST_CORRECTION < recorded_s / simulated_s < _MOST_CORRECTION:  # else one of the two is overloaded
                means.append((np.average(batches[block], weights=arriving), recorded_s - simulated_s))
    mean_batches, errors_s = np.reshape(means, (-1, 2)).T
    return mean_batches, errors_s


def beyond_history(
    fleet: FlowFleet, history: Recording, replicas: Mapping[WorkloadId, Floats | int]
) -> dict[WorkloadId, float]:
    """The workloads whose replicas are loaded well beyond the peak of those that ran, and by what factor."""
    ratios = {}
    for key in history.replicas:
        capacities = np.array([fleet.capacity_per_s(key, index) for index in range(fleet.intervals)])
        seen, simulated = (
            np.nanquantile((arrivals * fleet.share_of_each(key, counts) / capacities)[history.arrivals > 0], 0.99)
            for arrivals, counts in ((history.arrivals, history.replicas), (fleet.demand.arrivals, replicas))
        )
        if simulated > _EXTRAPOLATING * seen > 0:
            ratios[key] = float(simulated / seen)
    return ratios


def _profile(model: PerformanceModel, demand: Demand, batch_limit: int) -> Profile:
    """Tabulate the model as a profile. Outside the lengths that were seen, prefill time is proportional."""
    busy = demand.arrivals > 0

    def seen(tokens: Floats) -> list[float]:
        quantiles = np.quantile(tokens[busy], _SEEN, weights=demand.arrivals[busy], method="inverted_cdf")
        return sorted(set(map(float, quantiles)))

    prompts = seen((demand.input_tokens * (1 - demand.cached_share)).clip(min=1))
    prompts = sorted({*prompts, prompts[len(prompts) // 2] * float(np.quantile(demand.input_shape, _SEEN[-1]))})
    prefill = [PrefillPoint(tokens, max(model.prefill_time_s(tokens), 1e-6)) for tokens in prompts]
    longest = prefill[-1]
    ends = PrefillPoint(0, 1e-6), PrefillPoint(longest.input_tokens * PASS_TOKENS, longest.time_s * PASS_TOKENS)
    context = seen(demand.input_tokens + demand.output_tokens / 2)[-1]
    decode = [  # the model's batch is what a request finds there, and leaves out the request itself
        DecodePoint(batch, tokens, max(model.step_time_s(batch - 1, tokens), 1e-6))
        for tokens in (1, context)
        for batch in np.geomspace(1, batch_limit, _BATCHES).tolist()
    ]
    return Profile((*prefill, *ends), tuple(decode), model.kv_capacity_tokens or 2 * context * batch_limit)


def _replay(fleet: FlowFleet, history: Recording) -> Iterator[tuple[int, Period]]:
    """The intervals in which the replicas that really ran finish some requests."""
    recorded = {key: np.nan_to_num(counts).astype(int).tolist() for key, counts in history.replicas.items()}
    ready: dict[WorkloadId, int] = {}
    periods = fleet.serve(ready)
    for index in range(fleet.intervals):
        ready |= {key: counts[index] for key, counts in recorded.items()}
        if (period := next(periods)) and period.completions:
            yield index, period


def _recorded_attainment(fleet: FlowFleet, history: Recording, objective: Objective) -> float:
    """The attainment of what ran. Coarse buckets give only bounds on it.

    Between those bounds, assume that latencies spread about their recorded means as the simulated ones do.
    """
    low, high = history.miss_bounds(objective)
    shares = (low + high) / 2
    for index, period in _replay(fleet, history):
        ttft_s, itl_s = (
            period.finished.latency_s(name) * mean_s[index] / max(period.finished.latency_s(name).mean(), 1e-9)
            for name, mean_s in history.mean_s.items()
        )
        shares[index] = replace(period.finished, ttft_s=ttft_s, itl_s=itl_s).miss_share(objective)
    return history.attainment(shares.clip(low, high))


def _overhead_s(ttft: Fit) -> float:
    """The TTFT spent outside the engines: the median of recorded less simulated, at most the lowest TTFTs seen."""
    return max(min(_median(ttft.observed_s - ttft.modelled_s), float(np.nanquantile(ttft.observed_s, 0.05))), 0.0)


def _evaluated(
    fleet: FlowFleet, history: Recording, own: Mapping[WorkloadId, Recording], objective: Objective, observed: float
) -> Calibration:
    met, means_s = 0.0, {key: np.full((2, fleet.intervals), np.nan) for key in (None, *own)}
    for index, period in _replay(fleet, history):
        met += period.completions - period.misses(objective)
        for key, (_, finished) in ((None, (0, period.finished)), *period.variants.items()):
            if len(finished.ttft_s):
                means_s[key][:, index] = finished.ttft_s.mean(), finished.itl_s.mean()

    def fits_of(record: Recording, replicas: Sequence[Floats], modelled_s: Floats) -> dict[Latency, Fit]:
        return {
            latency: Fit(record.arrivals / record.interval_s / counts.clip(min=1), record.mean_s[latency], each_s)
            for latency, counts, each_s in zip(record.mean_s, replicas, modelled_s, strict=True)
        }

    serving = [
        np.sum([n for k, n in history.replicas.items() if k.role != r], axis=0) for r in (Role.DECODE, Role.PREFILL)
    ]
    fits = fits_of(history, serving, means_s[None])
    own_fits = {
        key: fits_of(record, [history.replicas[key]] * 2, means_s[key]) if key.variant else fits
        for key, record in own.items()
    }
    return Calibration(history, fleet, observed, met / fleet.requests, fits, own_fits)


def _distance(calibration: Calibration, prior_spread: float) -> float:
    """Errors in the misses and in the TTFT of the average request, and a penalty for leaving the first guess."""
    fit = calibration.fits["ttft"]
    errors = np.nan_to_num(np.abs(np.log(fit.modelled_s / fit.observed_s.clip(min=1e-9)))).clip(max=1)
    misses = 1 + _FEW_MISSES - calibration.simulated_attainment, 1 + _FEW_MISSES - calibration.observed_attainment
    return (
        _MISS_WEIGHT * abs(log2(misses[0] / misses[1]))
        + float(np.average(errors, weights=calibration.history.answered_per_s))
        + _SPREAD_PENALTY * abs(calibration.fleet.spread - prior_spread)
    )


def _median(values: Floats) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else np.inf
