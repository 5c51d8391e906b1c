"""Fold one snapshot into the state: demand, misses, and the samples that the model may learn from."""

import math
from dataclasses import dataclass, replace
from statistics import median_low

from sla_planner.planning._arrays import Array
from sla_planner.planning._decision import Latency
from sla_planner.planning._decode import DecodeForm
from sla_planner.planning._evidence import Evidence, Grade, first_role, known, last_role, queue_of
from sla_planner.planning._learner import Learner
from sla_planner.planning._load import KV_READS, OUTPUT, PromptLengths, mix_of
from sla_planner.planning._prefill import PrefillForm
from sla_planner.planning._snapshot import Histogram, Missing, Snapshot, Traffic
from sla_planner.planning._state import Clock, ComponentMemory, State
from sla_planner.policy import Policy, Role

_WARM_UP_CYCLES = 4  # a minute at the default interval; the window is added, as it still holds those requests
_SLOW_AVERAGE = 0.1  # the weight of one window in quantities that hardly change
_FEW_REQUESTS = 3  # a window's mix counts as if this many requests of the usual mix had come with it
_MIN_KV_USAGE = 0.02  # below this, rounding to blocks says more than the cache's size


@dataclass(frozen=True, slots=True)
class Window:
    """What the latest window showed, beyond its raw readings."""

    requests: float  # that finished since the last snapshot
    misses: dict[Latency, float]  # as shares; a latency that was not measured is absent

    @property
    def miss_share(self) -> float | None:
        """The two kinds of miss are taken as independent, which errs high: they tend to hit the same requests."""
        return 1 - math.prod(1 - share for share in self.misses.values()) if self.misses else None


def forms(policy: Policy, state: State) -> tuple[PrefillForm, DecodeForm]:
    return PrefillForm(state.engine_prefill_s), DecodeForm(prefills_too=Role.AGGREGATED in policy.spec.components)


def learn(policy: Policy, snapshot: Snapshot, evidence: Evidence, state: State) -> tuple[Window, State]:
    before, state = state, _with_components(policy, snapshot, state)
    window, state = _with_misses(policy, snapshot.readings.traffic, state)
    mix, state = _with_demand(snapshot, state)
    after_lull = before.spells.idle_s is not None  # short requests finish first
    ttft = itl = None
    if evidence.grade is Grade.SOUND and mix is not None and not after_lull:
        calm = not any(
            memory.overloaded or before.components.get(role, memory).overloaded
            for role, memory in state.components.items()
        )
        # Any queue delays the first token.
        ttft = _with_ttft_sample(first_role(policy), snapshot, window, mix, state) if calm else None
        itl = _with_itl_sample(last_role(policy), snapshot, window, calm, ttft or state)
    state = itl or ttft or state
    if not (ttft and itl):
        state = replace(
            state, ttft=state.ttft if ttft else state.ttft.aged(), itl=state.itl if itl else state.itl.aged()
        )
    return window, state


def refit(policy: Policy, state: State, force: bool = False) -> State:
    objective, lengths = policy.spec.objective, state.demand.lengths
    prefill, decode = forms(policy, state)
    if force or state.ttft.refit_due:
        state = replace(state, ttft=state.ttft.refitted(prefill, lengths, objective.ttft_s))
    if force or state.itl.refit_due:
        state = replace(state, itl=state.itl.refitted(decode, lengths, objective.itl_s))
    return state


def _ticked(clock: Clock, snapshot: Snapshot) -> Clock:
    """A cycle's length is the median of the last few, so that one pause does not stretch every delay."""
    if clock.time_s is None:
        return Clock(snapshot.time_s, (), snapshot.readings.window_s)
    if snapshot.time_s <= clock.time_s:
        return replace(clock, time_s=snapshot.time_s)
    gaps_s = (*clock.gaps_s[-4:], snapshot.time_s - clock.time_s)
    return Clock(snapshot.time_s, gaps_s, max(median_low(gaps_s), 0.01))


def _with_components(policy: Policy, snapshot: Snapshot, state: State) -> State:
    readings, clock, components = snapshot.readings, _ticked(state.clock, snapshot), {}
    warm_up = _WARM_UP_CYCLES + min(round(readings.window_s / clock.cycle_s), 60)
    # By Little's law, a queue this long makes every request late.
    late_queue = (known(readings.traffic.arrivals_per_s) or 0) * policy.spec.objective.ttft_s
    for role, workload in snapshot.workloads.items():
        memory = state.components.get(role, ComponentMemory())
        if isinstance(workload, Missing):
            components[role] = memory
            continue
        if workload.template and memory.template and workload.template != memory.template:
            state = _forgetting(policy, role, state)
        components[role] = replace(
            memory,
            ready=(*memory.ready, workload.ready)[-warm_up:],
            template=workload.template or memory.template,
            overloaded=queue_of(role, readings) > max(2 * workload.ready, late_queue),
        )
    return replace(state, clock=clock, components=components)


def _forgetting(policy: Policy, role: Role, state: State) -> State:
    """A new pod template may mean another model, engine or GPU."""
    if role is first_role(policy):
        state = replace(state, ttft=Learner(), engine_prefill_s=None)
    if role is last_role(policy):
        state = replace(state, itl=Learner(), kv_capacity_tokens=None, batch_limit=None)
    return state


def _with_misses(policy: Policy, traffic: Traffic, state: State) -> tuple[Window, State]:
    objective, cycle_s = policy.spec.objective, state.clock.cycle_s
    first_tokens = sum(traffic.ttft_s.rates) if isinstance(traffic.ttft_s, Histogram) else 0.0
    requests = (known(traffic.completions_per_s) or first_tokens) * cycle_s
    misses: dict[Latency, float] = {}
    ttft_buckets, itl_buckets = state.ttft_buckets, state.itl_buckets
    if isinstance(traffic.ttft_s, Histogram):
        share, ttft_buckets = ttft_buckets.read(traffic.ttft_s, objective.ttft_s, 0.0, requests)
        misses["ttft"] = share.estimate
    if isinstance(traffic.itl_s, Histogram):
        floor_s = 0.0 if state.itl.coefficients is None else float(state.itl.coefficients[0])
        share, itl_buckets = itl_buckets.read(traffic.itl_s, objective.itl_s, floor_s, requests)
        misses["itl"] = share.estimate
    window = Window(requests, misses)
    budget = state.budget.after(requests if misses else 0.0, window.miss_share or 0.0, cycle_s)
    return window, replace(state, ttft_buckets=ttft_buckets, itl_buckets=itl_buckets, budget=budget)


def _with_demand(snapshot: Snapshot, state: State) -> tuple[Array | None, State]:
    """Also gives the mix of the requests that the window measured, if it measured any."""
    traffic, demand, cycle_s = snapshot.readings.traffic, state.demand, state.clock.cycle_s
    measured, mix = None, demand.mix
    if isinstance(traffic.input_tokens, Histogram) and isinstance(traffic.output_tokens, Histogram):
        lengths = PromptLengths.of(traffic.input_tokens)
        cached = min(known(traffic.cached_share) or 0.0, 0.999)
        measured = mix_of(max(traffic.input_tokens.mean, 1), max(traffic.output_tokens.mean, 1), cached, lengths.cv2)
        count = sum(traffic.output_tokens.rates) * snapshot.readings.window_s
        mix = measured if mix is None else mix + (measured - mix) * count / (count + _FEW_REQUESTS)
        demand = demand.with_mix(measured, lengths, count)
    lifetime_s, felt = state.lifetime_s, state.decode_load
    if isinstance(traffic.itl_s, Histogram) and demand.mix is not None:
        lifetime_s = _averaged(lifetime_s, traffic.itl_s.mean * float(demand.mix[OUTPUT]))
    if mix is not None and not isinstance(traffic.arrivals_per_s, Missing):
        load = demand.believable(traffic.arrivals_per_s) * mix
        felt = load if felt is None else felt + (load - felt) / felt_cycles(lifetime_s or 0.0, cycle_s)
        demand = demand.with_load(load, snapshot.time_s, cycle_s)
    return measured, replace(state, demand=demand, decode_load=felt, lifetime_s=lifetime_s)


def felt_cycles(memory_s: float, cycle_s: float) -> float:
    """The memory, in cycles, of an average that forgets load as a replica does."""
    return 1 / -math.expm1(-cycle_s / max(memory_s, cycle_s / 50))


def _steady_count(memory: ComponentMemory) -> int | None:
    """The replicas that served the window, unless some were warming up or have just left."""
    ready = memory.ready
    steady = ready[-1] == min(ready) and len(set(ready[-2:])) == 1
    return ready[-1] if steady else None


def _with_ttft_sample(role: Role, snapshot: Snapshot, window: Window, mix: Array, state: State) -> State | None:
    ttft, replicas = snapshot.readings.traffic.ttft_s, _steady_count(state.components[role])
    if not (isinstance(ttft, Histogram) and replicas):
        return None
    rate = sum(ttft.rates)
    learner = state.ttft.observed(
        mix * rate / replicas, ttft.mean, rate * state.clock.cycle_s, window.misses["ttft"], learnable=True
    )
    engine_s = known(snapshot.readings.engines[role].prefill_time_s)
    return replace(state, ttft=learner, engine_prefill_s=_averaged(state.engine_prefill_s, engine_s))


def _with_itl_sample(role: Role, snapshot: Snapshot, window: Window, calm: bool, state: State) -> State | None:
    itl, engine = snapshot.readings.traffic.itl_s, snapshot.readings.engines[role]
    replicas, completions = _steady_count(state.components[role]), known(snapshot.readings.traffic.completions_per_s)
    if not (isinstance(itl, Histogram) and itl.mean and replicas and window.requests) or state.decode_load is None:
        return None
    load = state.decode_load / replicas
    if not calm and completions and state.demand.mix is not None:  # only what got through slowed the batch
        load = state.demand.mix * completions / replicas
    if load[OUTPUT] < 1e-6:
        return None
    capacity, usage, running = known(engine.kv_capacity_tokens), known(engine.kv_usage), known(engine.running)
    if not capacity and usage and usage >= _MIN_KV_USAGE and running:
        inferred = running / replicas * float(load[KV_READS] / load[OUTPUT]) / min(usage, 1.0)
        capacity = _averaged(state.kv_capacity_tokens, inferred)
    return replace(
        state,
        itl=state.itl.observed(load, itl.mean, window.requests, window.misses["itl"], learnable=calm),
        kv_capacity_tokens=capacity or state.kv_capacity_tokens,
        batch_limit=known(engine.batch_limit) or state.batch_limit,
    )


def _averaged(average: float | None, value: float | None) -> float | None:
    if average is None or value is None:
        return value if average is None else average
    return average + _SLOW_AVERAGE * (value - average)
