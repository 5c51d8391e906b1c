"""Learn the hardware from the history, fit the fluid fleet to what really ran, and report the fit's error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sla_planner import planning
from sla_planner.errors import PlannerError
from sla_planner.planning import DecodePoint, Latency, PerformanceModel, PrefillPoint, Profile, Snapshot, State
from sla_planner.planning.arrays import TINY
from sla_planner.planning.constants import MINUTE_S, SATURATION
from sla_planner.planning.demand import averaged
from sla_planner.planning.latency.forms import OUTPUT, PROMPT, REQUESTS
from sla_planner.planning.latency.learning import LatencyState, LearnedHardware
from sla_planner.planning.latency.model import MissCurve, WorkloadModel, workload_model
from sla_planner.planning.latency.regression import LATENCY, TIME
from sla_planner.planning.sizing.fluid import FluidFleet, fitted_knee
from sla_planner.planning.snapshot import known
from sla_planner.policy import Objective, Policy, Role, WorkloadId
from sla_planner.report import Floats
from sla_planner.simulation.fleet.interface import BATCH_LIMIT, PASS_TOKENS, Hardware
from sla_planner.simulation.fleet.service import Replica, Service, burstiness, either, prolonged
from sla_planner.simulation.fleet.steady import SteadyReplica
from sla_planner.simulation.outcome import Outcome
from sla_planner.simulation.run import Fit
from sla_planner.simulation.setup import Setup, describe_counts
from sla_planner.simulation.traffic.recorded import Recording
from sla_planner.words import percent

# The model keeps only a few hundred windows, so it is shown this many runs of this many, and not all of a week's.
_RUNS, _RUN = 40, 24
_STAGES = 8  # of that learning, at each of which the state is kept
# Past any of these, the simulation reproduces the history poorly. TTFT is far the noisier of the two means.
_POOR_ATTAINMENT_GAP = 0.03
_POOR_ERRORS = {"ttft": 0.3, "itl": 0.15}
_SEEN = (0.05, 0.5, 0.95)  # quantiles of the lengths, between which the model is used as it is
_LARGEST_BATCH = 1024  # engines that allow more are bound by their cache first
_STRETCHES = (0.8, 1.2)  # uneven arrivals explain no larger error
_BATCHES = 24  # points along each sweep of the model


@dataclass(frozen=True)
class Calibration:
    setup: Setup
    history: Recording
    state: State  # what the planner learns from the whole history
    service: Service
    actual: Outcome
    simulated_attainment: float  # of the replicas that ran
    fits: dict[Latency, Fit]
    warnings: Sequence[str] = ()

    @property
    def errors(self) -> dict[Latency, float]:
        """The median relative error of a minute's mean latency. Infinite if it was never measured."""
        errors = {name: abs(fit.modelled_s / fit.observed_s.clip(min=TINY) - 1) for name, fit in self.fits.items()}
        return {name: float(np.nanmedian(each)) if np.isfinite(each).any() else np.inf for name, each in errors.items()}

    @property
    def is_poor(self) -> bool:
        gap = abs(self.simulated_attainment - self.actual.attainment)
        wrong = (_POOR_ERRORS[name] < error < np.inf for name, error in self.errors.items())
        return gap > _POOR_ATTAINMENT_GAP or any(wrong)

    @property
    def check(self) -> str:
        ttft, itl = (percent(error, up=True) if error < np.inf else "unknown" for error in self.errors.values())
        return (
            f"Simulating the fleet that ran gives {percent(self.simulated_attainment)} attainment against the "
            f"{percent(self.actual.attainment)} recorded. The model's typical error is {ttft} in TTFT and {itl} in ITL."
        )

    def under(self, objective: Objective) -> Service:
        """The service under other limits. Their misses were not counted, so the model moves the fitted curve."""
        if objective.limits_s == self.setup.objective.limits_s:
            return self.service
        present = self.setup.objective
        # The model forgets a limit's misses when it changes, so a slight change gives the curve to compare.
        changed = {name: each for name, each in present.limits_s.items() if each != objective.limits_s[name]}
        nearly = present.model_copy(update={f"{name}_s": 1.001 * each for name, each in changed.items()})
        before, after = (self._models_under(each) for each in (nearly, objective))
        replicas, budget = {}, 1 - objective.attainment
        for key, one in self.service.replicas.items():
            old, new = before[key].curve or one.curve, after[key].curve or one.curve
            # However loose a limit is, a replica cannot be loaded past its capacity.
            gain = min(old.weights(budget).sum() / new.weights(budget).sum(), max(1 / one.knee.safe_load(budget), 1))
            floor = one.knee.floor * min(new.unloaded / (old.unloaded + TINY), 1) + max(new.unloaded - old.unloaded, 0)
            hopeless = after[key].for_throughput or not after[key].curve
            moved = replace(one.knee, knee=float(gain * one.knee.knee), floor=1.0 if hopeless else floor)
            replicas[key] = replace(one, curve=replace(one.curve, shares=new.shares), knee=moved, hopeless=hopeless)
        return replace(self.service, replicas=replicas, served={})

    def _models_under(self, objective: Objective) -> dict[WorkloadId, WorkloadModel]:
        policy = self.setup.policy
        policy = policy.model_copy(update={"spec": policy.spec.model_copy(update={"objective": objective})})
        return _models(policy, planning.warm_start(policy, self.history.snapshots[-1:], self.state), self.service.loads)

    def hardware(self) -> tuple[dict[WorkloadId, Hardware], float]:
        """Each workload's timings for serving request by request, and the TTFT that is spent outside the engines."""
        hardware, overhead_s = {}, 0.0
        for key in self.setup.workloads:
            if not (model := planning.model_of(self.state, key)):
                raise PlannerError("the history holds no ITL to learn the hardware from; give --profile")
            limit = min(self.history.batch_limit(key) or BATCH_LIMIT, _LARGEST_BATCH)
            profile = self._corrected(key, _profile(model, self.history, limit), limit)
            hardware[key], overhead_s = Hardware(profile, limit), model.ttft_overhead_s
        return hardware, overhead_s

    def _corrected(self, key: WorkloadId, profile: Profile, batch_limit: int) -> Profile:
        """Stretch the part of a step that load adds, until the mean load gives the ITL that the model has for it.

        The model knows only the mean batch, and a request finds more or fewer than that as arrivals are uneven or even.
        """
        fit = (hardware := _hardware(self.state, key)).regressions.get("itl")
        if not fit or fit.coefficients is None:
            return profile
        loads, count = self.service.loads, max(round(self.service.alike(key, self.service.ran).mean()), 1)
        wanted_s = float(hardware.form(key.role, "itl").mean_s(fit.coefficients, loads.mean(axis=0) / count))
        mix, idle_s = _mean_mix(loads), min(point.itl_s for point in profile.decode)
        replica = SteadyReplica(key, Hardware(profile, batch_limit), mix[PROMPT], mix[OUTPUT])
        served_s = replica.latencies_s(loads[:, REQUESTS].mean(), count)[1].mean()
        stretch = float(np.clip((wanted_s - idle_s) / (served_s - idle_s + TINY), *_STRETCHES))
        points = (replace(point, itl_s=idle_s + (point.itl_s - idle_s) * stretch) for point in profile.decode)
        return replace(profile, decode=tuple(points))


def what_ran(setup: Setup, history: Recording, misses: Floats) -> Outcome:
    """Metrics show only replicas that serve. Each that was added had held its GPUs for a start-up before."""
    judged = slice(history.first, None)
    ready = {key: counts[judged] for key, counts in history.replicas.items()}
    held = {key: prolonged(counts[::-1], setup.resources[key].startup_s)[::-1] for key, counts in ready.items()}
    least, most = ({key: round(pick(counts)) for key, counts in ready.items()} for pick in (np.min, np.max))
    ranges = describe_counts(most) if least == most else ", ".join(f"{least[key]} to {most[key]} {key}" for key in most)
    return replace(Outcome.by_minute(setup, history.judged_requests, misses[judged], held), description=ranges)


def calibrate(setup: Setup, history: Recording) -> Calibration:
    """The planner's model gives each minute's work. A curve of misses by load is then fitted to the recorded misses."""
    policy, budget, first = setup.policy, 1 - setup.objective.attainment, history.first
    if not np.nansum(history.judged_requests):
        raise PlannerError("no request arrived in this history; choose a longer --since, or a busier model")
    loads = history.loads()
    state = _learned(policy, _sample(history.snapshots))
    timings, models = planning.model_of(state), _models(policy, state, loads)
    misses, served = history.misses(timings.step_time_s(0, 0) if timings else 0.0)
    actual, replicas = what_ran(setup, history, misses), {}
    startups_s, bursts = setup.startups_s, burstiness(loads[first:])
    for key, model in models.items():
        if not (curve := model.curve):
            raise _not_learned(actual, [key for key, each in models.items() if not each.curve])
        lifetime_s = state.latency.lifetime_s * (key.role is not Role.PREFILL)
        # As in the planner, the model's curve is used alone where the counts are of several sizes, or all miss.
        ready, judged, missed = served[key.role][:, first:]
        usable, fluid = not (key.variant or model.for_throughput), FluidFleet(startups_s[key], lifetime_s / 2)
        prior = curve if model.for_throughput else _likeliest(curve, key, state, _mean_mix(loads))
        prior = replace(prior, rates=prior.rates / (1 + bursts))  # a minute's mean hides its peaks
        work = (loads + history.batch)[first:] @ curve.work / curve.capacity_per_s
        knee = fitted_knee(prior, fluid, work, (ready, judged * usable, missed * usable), budget)
        if model.for_throughput:
            knee = replace(knee, floor=1.0 if key.variant else float(missed.sum() / (judged.sum() + TINY)))
        weight = state.variants[key].weight if key.variant else 1.0
        replicas[key] = Replica(curve, knee, lifetime_s, weight, model.for_throughput)
    service = Service(history.start_s, loads, history.known, first, replicas, history.replicas, served, history.since_s)
    carried = replace(service, loads=loads + history.batch)
    replayed = either(carried.misses(history.replicas, startups_s, slice(None)))
    simulated = 1 - float(np.average(replayed[first:], weights=service.requests[first:]))
    return Calibration(setup, history, state, service, actual, simulated, _fits(state, carried, history))


def _sample(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Runs of windows, oldest first: some evenly spread, and the busiest of the rest."""
    runs = [snapshots[max(end - _RUN, 0) : end] for end in range(len(snapshots), 0, -_RUN)]
    rates = [sum(known(each.readings.traffic.arrivals_per_s) or 0 for each in run) for run in runs]
    busy = [run for run, rate in zip(runs, rates, strict=True) if rate]
    spread = np.linspace(0, len(busy) - 1, _RUNS * 3 // 4).astype(int)
    chosen = {*spread, *np.argsort([rate for rate in rates if rate])[-_RUNS // 4 :]}
    return [each for index in sorted(chosen, reverse=True) for each in busy[index]] if busy else []


def _learned(policy: Policy, snapshots: Sequence[Snapshot]) -> State:
    state, states, size = State(), [], len(snapshots) // _STAGES + 1
    for start in range(0, len(snapshots) or 1, size):
        states.append(state := planning.warm_start(policy, snapshots[start : start + size], state))
    variants = {
        key: replace(last, latency=_pooled([each.variants.get(key, last).latency for each in states]))
        for key, last in state.variants.items()
    }
    return replace(state, latency=_pooled([each.latency for each in states]), variants=variants)


def _pooled(stages: Sequence[LatencyState]) -> LatencyState:
    """One fit to the windows of every stage, as if they came at once and in no order.

    The planner follows the last hour, and forgets the rest when latencies shift, so its own fit may suit only that.
    """
    hardware = {}
    for key, learned in stages[-1].hardware.items():
        fits = {}
        for name, last in learned.regressions.items():
            kept = np.vstack([each.hardware.get(key, learned).regressions[name].samples for each in stages])
            samples = np.random.default_rng(0).permutation(kept[np.unique(kept[:, TIME], return_index=True)[1]])
            samples[:, TIME] = samples[:, TIME].max(initial=0)
            fresh = replace(last, samples=samples, coefficients=None, unfitted=int((samples[:, LATENCY] > 0).sum()))
            fits[name] = fresh.refitted(learned.form(key.role, name))
        hardware[key] = replace(learned, regressions=fits)
    return replace(stages[-1], hardware=hardware, lifetime_s=float(np.mean([each.lifetime_s for each in stages])))


def _models(policy: Policy, state: State, loads: Floats) -> dict[WorkloadId, WorkloadModel]:
    """At the history's mean lengths. A budget of a half leaves a curve for a limit that some requests cannot meet."""
    latency, time_s = replace(state.latency, mix=_mean_mix(loads)), state.evidence.time_s
    own = {key: replace(latency, hardware=each.latency.hardware) for key, each in state.variants.items()}
    return {key: workload_model(key, own.get(key, latency), 1 / 2, time_s or 0.0, None) for key in policy.workloads}


def _likeliest(curve: MissCurve, key: WorkloadId, state: State, mix: Floats) -> MissCurve:
    """The fitted latencies' own curve. The planner's is a cautious mean over all that it cannot yet rule out."""
    hardware, loads = _hardware(state, key), curve.rates[:, None] * mix
    met = np.interp(curve.rates / curve.capacity_per_s, SATURATION, (1 - curve.unloaded, 0))
    for name, fit in hardware.regressions.items():
        if fit.coefficients is not None:
            form, lengths = hardware.form(key.role, name), state.latency.lengths
            own = 1 - form.misses(fit.coefficients, loads, lengths, fit.limit_s, np.ones(1)).clip(max=1)
            met *= own / (own[0] + TINY)
    return replace(curve, shares=np.maximum.accumulate(1 - met))


def _hardware(state: State, key: WorkloadId) -> LearnedHardware:
    return state.variants.get(key, state).latency.hardware.get(key, LearnedHardware())


def _mean_mix(loads: Floats) -> Floats:
    return np.asarray(loads.sum(axis=0) / loads[:, REQUESTS].sum())


def _not_learned(actual: Outcome, unknown: Sequence[WorkloadId]) -> PlannerError:
    if actual.attainment < actual.goal:
        return PlannerError(
            f"more GPUs are needed, or looser limits: what ran attained only {percent(actual.attainment)}. It was "
            "never calm enough to learn the hardware from, so how many more cannot be said; add replicas and try again"
        )
    names = " and ".join(key for key in unknown if key.variant)
    where, fix = (f" on {names}", ", or leave that variant out of the policy") if names else ("", "")
    return PlannerError(
        f"the history has too little steady traffic{where} to learn the hardware from; choose a longer --since{fix}"
    )


def _fits(state: State, service: Service, history: Recording) -> dict[Latency, Fit]:
    """The model's mean latencies on the replicas that ran, beside the recorded ones."""
    means_s: Mapping[Latency, Floats] = {
        "ttft": history.traffic(lambda traffic: traffic.ttft_s),
        "itl": history.traffic(lambda traffic: traffic.itl_s),
    }
    fits, busy = {}, np.flatnonzero(service.requests[service.first :]) + service.first
    for name, observed_s in means_s.items():
        modelled_s, replicas = np.zeros(len(observed_s)), np.zeros(len(observed_s))
        for key, one in service.replicas.items():
            hardware = _hardware(state, key)
            if regression := hardware.regressions.get(name):
                alike = np.maximum(service.alike(key, service.ran), 1.0)
                loads = averaged(service.loads.T / alike, one.lifetime_s / 2 * (name == "itl")).T
                fitted, form = regression.coefficients, hardware.form(key.role, name)
                modelled_s += service.ran[key] / alike * (np.nan if fitted is None else form.mean_s(fitted, loads))
                replicas += service.ran[key]
        fits[name] = Fit((service.requests / MINUTE_S / replicas.clip(min=1))[busy], observed_s[busy], modelled_s[busy])
    return fits


def _profile(model: PerformanceModel, history: Recording, batch_limit: int) -> Profile:
    """Tabulate the model as a profile. Outside the lengths that were seen, prefill time is proportional."""

    def seen(tokens: Floats) -> list[float]:
        return sorted(set(np.quantile(tokens, _SEEN, weights=history.requests, method="inverted_cdf").tolist()))

    prompts = sorted({*seen(history.input_tokens), 2 * seen(history.input_tokens)[-1]})
    prefill = [PrefillPoint(tokens, max(model.prefill_time_s(tokens), 1e-6)) for tokens in prompts]
    longest = prefill[-1]
    ends = PrefillPoint(0, 1e-6), PrefillPoint(longest.input_tokens * PASS_TOKENS, longest.time_s * PASS_TOKENS)
    context = seen(history.input_tokens + history.output_tokens / 2)[-1]
    decode = [  # the model's batch is what a request finds there, and leaves out the request itself
        DecodePoint(batch, tokens, max(model.step_time_s(batch - 1, tokens), 1e-6))
        for tokens in (1, context)
        for batch in np.geomspace(1, batch_limit, _BATCHES).tolist()
    ]
    return Profile((*prefill, *ends), tuple(decode), model.kv_capacity_tokens or 2 * context * batch_limit)
