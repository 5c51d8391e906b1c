"""Take in one snapshot: the mix of requests, the misses, and the samples that the model may learn from."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import NEGLIGIBLE, TINY, Array, average_weight
from sla_planner.planning.decision import LATENCIES, Latency
from sla_planner.planning.evidence.assessment import Evidence, Grade
from sla_planner.planning.latency.forms import (
    KV_READS,
    LOAD_COLUMNS,
    OUTPUT,
    PROMPT,
    REQUESTS,
    DecodeForm,
    Form,
    PrefillForm,
    PromptLengths,
    mix_of,
)
from sla_planner.planning.latency.objective import (
    NO_LIMIT_S,
    AnswerForm,
    BucketReader,
    LatencyLimits,
    MissShare,
    blamed,
    judged,
)
from sla_planner.planning.latency.regression import TIME, Regression
from sla_planner.planning.snapshot import Histogram, Snapshot, Traffic, Workload, known
from sla_planner.policy import Objective, Policy, Role, WorkloadId

_MIN_KV_USAGE = 0.02  # below this, usage is mostly rounding to whole blocks and says little about the cache's size
_NO_LOAD = np.zeros(LOAD_COLUMNS)


@dataclass(frozen=True, slots=True)
class Window:
    """What the latest window showed, beyond its raw readings."""

    load: Array | None  # that arrived
    misses: dict[Latency, MissShare]  # a latency that was not measured is absent
    judged: dict[Latency, MissShare]  # the same, as the attainment counts them
    limits: LatencyLimits


@dataclass(frozen=True, slots=True)
class LearnedHardware:
    """What has been learned about the replicas of one pod template."""

    template: str = ""
    regressions: dict[Latency, Regression] = field(default_factory=dict)
    prefill_time_s: float | None = None  # as the engine measures it
    kv_capacity_tokens: float | None = None
    batch_limit: float | None = None
    carried_load: Array | None = None  # a replica's load while the requests now in flight have been running
    in_flight: float = 0.0  # at the last snapshot
    limits: LatencyLimits = field(default_factory=LatencyLimits)

    @property
    def since_s(self) -> float:
        """Misses before this were with another pod template, or against other limits."""
        return max(regression.since_s for regression in self.regressions.values())

    def form(self, role: Role, latency: Latency) -> Form:
        if latency == "ttft":
            return PrefillForm(self.prefill_time_s)
        prefills_too, answers = role is Role.AGGREGATED, self.limits.answers
        return AnswerForm(prefills_too, *answers) if answers else DecodeForm(prefills_too)


@dataclass(frozen=True, slots=True)
class LatencyState:
    hardware: dict[WorkloadId, LearnedHardware] = field(default_factory=dict)
    profiled: LearnedHardware = field(default_factory=LearnedHardware)  # the first guess for a new workload
    mix: Array | None = None
    mix_weight: float = 0.0  # the decaying sum of the weights in `mix`
    lengths: PromptLengths = field(default_factory=PromptLengths)
    output_cv2: float = 0.0  # the squared coefficient of variation of the answers' lengths; kept only for `e2e`
    lifetime_s: float = 0.0  # of a request in decode
    decode_load: Array | None = None  # the admitted load, averaged over that lifetime
    buckets: dict[str, BucketReader] = field(default_factory=dict)

    def windows_since(self, time_s: float) -> int:
        """How many windows have been learned from since then."""
        regressions = (one for learned in self.hardware.values() for one in learned.regressions.values())
        return max((int((one.samples[:, TIME] >= time_s).sum()) for one in regressions), default=0)


def learn(
    policy: Policy,
    snapshot: Snapshot,
    evidence: Evidence,
    state: LatencyState,
    limits: LatencyLimits | None = None,
    batch: Array = _NO_LOAD,
) -> tuple[Window, LatencyState]:
    """A variant is given the `limits` of the whole. The `batch` load slows the replicas, but is not in the window."""
    traffic, objective = snapshot.readings.traffic, policy.spec.objective
    measured, load, state = _with_mix(traffic, batch, evidence.elapsed_s, objective, state)
    limits = limits or _limits(objective, state)
    shares, buckets = _misses(traffic, objective, limits, evidence, state)
    misses, hardware = blamed(shares), dict(state.hardware)
    arrivals = None if load is None else float(load[REQUESTS] + batch[REQUESTS])
    for key, workload in snapshot.workloads.items():
        if isinstance(workload, Workload):
            learned = _for_template(key, workload.template, limits, hardware.get(key), state.profiled)
            learned = _with_carried_load(learned, evidence, key, arrivals, state.decode_load)
            if evidence.grade is Grade.SOUND and evidence.workloads[key].steady and measured is not None:
                learned = _with_samples(key, snapshot, evidence, misses, measured, batch, state, learned)
            hardware[key] = learned
    return Window(load, misses, judged(shares, objective), limits), replace(state, hardware=hardware, buckets=buckets)


def refit(state: LatencyState, after_samples: int | None = None) -> LatencyState:
    """Refit each regression that is due, or that has `after_samples` new ones."""
    hardware = dict(state.hardware)
    for key, learned in state.hardware.items():
        for latency, regression in learned.regressions.items():
            if regression.refit_due if after_samples is None else regression.unfitted >= after_samples:
                refitted = {latency: regression.refitted(learned.form(key.role, latency))}
                hardware[key] = replace(hardware[key], regressions=hardware[key].regressions | refitted)
    return replace(state, hardware=hardware)


def _limits(objective: Objective, state: LatencyState) -> LatencyLimits:
    if state.mix is None or objective.e2e_s == math.inf:
        return LatencyLimits.of(objective, 0.0, 0.0, 1.0, 0.0)
    idle_s = min(
        (float(PrefillForm().mean_s(one, NEGLIGIBLE * state.mix)) for one in _fits(state, "ttft")), default=0.0
    )
    return LatencyLimits.of(objective, idle_s, state.lifetime_s, float(state.mix[OUTPUT]), state.output_cv2)


def _fits(state: LatencyState, latency: Latency) -> list[Array]:
    regressions = (learned.regressions.get(latency) for learned in state.hardware.values())
    return [one.coefficients for one in regressions if one and one.coefficients is not None]


def _with_mix(
    traffic: Traffic, batch: Array, elapsed_s: float, objective: Objective, state: LatencyState
) -> tuple[Array | None, Array | None, LatencyState]:
    """Also returns the mix of the requests that finished in the window, and the load that arrived in it."""
    measured, latest, mix, total, lengths = None, state.mix, state.mix, state.mix_weight, state.lengths
    lifetime_s = state.lifetime_s
    if isinstance(traffic.input_tokens, Histogram) and isinstance(traffic.output_tokens, Histogram):
        seen, cached = PromptLengths.of(traffic.input_tokens), min(known(traffic.cached_share) or 0.0, 0.999)
        measured = mix_of(max(traffic.input_tokens.mean, 1), max(traffic.output_tokens.mean, 1), cached, seen.cv2)
        count = max(sum(traffic.output_tokens.rates) * elapsed_s, 1e-3)
        # The average spans `AVERAGE_S`, or as long as it takes to see enough requests.
        total = count + total * (
            1 - min(average_weight(elapsed_s, constants.AVERAGE_S), count / constants.ENOUGH_REQUESTS)
        )
        weight = count / total
        # A window's mix counts as if a few requests of the usual mix had come with it.
        latest = measured if mix is None else mix + (measured - mix) * count / (count + constants.FEW_REQUESTS)
        mix = measured if mix is None else mix + weight * (measured - mix)
        lengths = lengths.blended(seen, weight) if len(seen.shares) == len(lengths.shares) else seen
        if objective.e2e_s < math.inf:
            change = PromptLengths.of(traffic.output_tokens).cv2 - state.output_cv2
            state = replace(state, output_cv2=state.output_cv2 + weight * change)
        if isinstance(traffic.itl_s, Histogram):
            lifetime_s += (traffic.itl_s.mean * float(measured[OUTPUT]) - lifetime_s) * (weight if lifetime_s else 1)
    load, decode_load, arrivals = None, state.decode_load, known(traffic.arrivals_per_s)
    if latest is not None and arrivals is not None:
        load, admitted = arrivals * latest, max(arrivals - (known(traffic.refused_per_s) or 0.0), 0.0) * latest
        admitted, weight = admitted + batch, average_weight(elapsed_s, lifetime_s)
        decode_load = admitted if decode_load is None else decode_load + weight * (admitted - decode_load)
    state = replace(state, mix=mix, mix_weight=total, lengths=lengths, lifetime_s=lifetime_s, decode_load=decode_load)
    return measured, load, state


def _misses(
    traffic: Traffic, objective: Objective, limits: LatencyLimits, evidence: Evidence, state: LatencyState
) -> tuple[dict[str, MissShare], dict[str, BucketReader]]:
    unloaded_itl_s = min((float(coefficients[0]) for coefficients in _fits(state, "itl")), default=0.0)
    observed = [
        ("ttft", traffic.ttft_s, limits.modelled_s["ttft"], 0.0, evidence.requests.with_ttft),
        ("itl", traffic.itl_s, objective.itl_s, unloaded_itl_s, evidence.requests.with_itl),
    ]
    if limits.answers:
        observed.append(("e2e", traffic.e2e_s, objective.e2e_s, 0.0, evidence.requests.ended))
    misses, buckets = {}, dict(state.buckets)
    for name, histogram, limit_s, floor_s, requests in observed:
        if isinstance(histogram, Histogram) and limit_s >= NO_LIMIT_S:
            misses[name] = MissShare()
        elif isinstance(histogram, Histogram):
            reader = buckets.get(name) or BucketReader()
            misses[name], buckets[name] = reader.read(histogram, limit_s, floor_s, requests)
    return misses, buckets


def _for_template(
    key: WorkloadId, template: str, limits: LatencyLimits, learned: LearnedHardware | None, profiled: LearnedHardware
) -> LearnedHardware:
    """A new pod template may mean another model, engine or GPU, so it is learned afresh."""
    learned = learned or profiled
    if template and learned.template and template != learned.template:
        learned = LearnedHardware()
    regressions = {}
    for latency in LATENCIES[key.role]:
        regression, limit_s = learned.regressions.get(latency) or Regression(), limits.modelled_s[latency]
        drifted = limits.answers and limits.given_s == learned.limits.given_s  # the misses that were seen still hold
        regressions[latency] = replace(regression, limit_s=limit_s) if drifted else regression.with_limit(limit_s)
    return replace(learned, template=template or learned.template, regressions=regressions, limits=limits)


def _with_carried_load(
    learned: LearnedHardware, evidence: Evidence, key: WorkloadId, arrivals_per_s: float | None, load: Array | None
) -> LearnedHardware:
    """ITL is recorded when a request ends, so it is matched with the load that the request met while it ran."""
    own = evidence.workloads[key]
    if load is None or arrivals_per_s is None or not own.ready or key.role is Role.PREFILL:
        return learned
    arrived, carried = arrivals_per_s * evidence.elapsed_s, load / own.ready
    if learned.carried_load is not None:
        carried += (learned.carried_load - carried) * learned.in_flight / (learned.in_flight + arrived + TINY)
    return replace(learned, carried_load=carried, in_flight=(own.running or 0.0) + own.queue)


def _with_samples(
    key: WorkloadId,
    snapshot: Snapshot,
    evidence: Evidence,
    misses: dict[Latency, MissShare],
    mix: Array,
    batch: Array,
    state: LatencyState,
    learned: LearnedHardware,
) -> LearnedHardware:
    """A calm window teaches both latency and misses. An overloaded one shows what load a replica cannot carry.

    The drain after an overload teaches nothing: its requests are late because of a load that has passed.
    """
    traffic, engine, own = snapshot.readings.traffic, snapshot.readings.engines[key], evidence.workloads[key]
    all_calm = not any(other.overloaded or other.draining for other in evidence.workloads.values())
    # A queue before prefill leaves ITL alone, but decode then gets what prefill lets through and not what arrives.
    calm = not (own.overloaded or own.draining) if key.role is Role.DECODE else all_calm
    if not (calm or own.overloaded):
        return learned
    regressions, requests = dict(learned.regressions), evidence.requests
    for latency in regressions.keys() & misses.keys():
        histogram, count = (
            (traffic.ttft_s, requests.with_ttft) if latency == "ttft" else (traffic.itl_s, requests.with_itl)
        )
        if not (isinstance(histogram, Histogram) and histogram.mean and count):
            continue
        load = learned.carried_load if latency == "itl" and (all_calm or not calm) else None
        if load is None:
            # TTFT includes a request's own prefill, so there batch counts as more requests of the same lengths.
            besides = mix * batch[PROMPT] / mix[PROMPT] if latency == "ttft" else batch
            load = (mix * count / evidence.elapsed_s + besides) / own.ready
        # When answers get longer, the batch grows before the finished requests show it, and the load is understated.
        explained = float(load[OUTPUT]) * histogram.mean * own.ready + constants.ENOUGH_REQUESTS
        if load[OUTPUT] > NEGLIGIBLE and (
            latency == "ttft" or (own.running or 0.0) < constants.PROVING_RANGE * explained
        ):
            outcome = [
                histogram.mean if calm else math.nan,
                misses[latency].estimate if regressions[latency].limit_s < NO_LIMIT_S else float(own.overloaded),
                count,
                snapshot.time_s,
                math.nan if own.running is None else own.running / own.ready / (2 * constants.LIGHT_BATCH[key.role]),
                misses[latency].estimate if misses[latency].estimate > 1 / 2 else misses[latency].low,
            ]
            regressions[latency] = regressions[latency].with_sample(np.concatenate([load, outcome]))
    weight = average_weight(evidence.elapsed_s, constants.AVERAGE_S)
    capacity, usage = known(engine.kv_capacity_tokens), known(engine.kv_usage)
    if not capacity and usage and usage >= _MIN_KV_USAGE and own.running and state.mix is not None:
        held_tokens = own.running / own.ready * float(state.mix[KV_READS] / state.mix[OUTPUT])
        capacity = _averaged(learned.kv_capacity_tokens, held_tokens / min(usage, 1.0), weight)
    return replace(
        learned,
        regressions=regressions,
        prefill_time_s=_averaged(learned.prefill_time_s, known(engine.prefill_time_s), weight),
        kv_capacity_tokens=capacity or learned.kv_capacity_tokens,
        batch_limit=known(engine.batch_limit) or learned.batch_limit,
    )


def _averaged(average: float | None, value: float | None, weight: float) -> float | None:
    if average is None or value is None:
        return value if average is None else average
    return average + weight * (value - average)
