"""How far a snapshot can be believed, by itself and against the ones before it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import pairwise
from typing import TypeVar

from sla_planner.planning import constants, schedules
from sla_planner.planning.arrays import NEGLIGIBLE, average_weight
from sla_planner.planning.evidence.replicas import RequestCounts, WorkloadEvidence, WorkloadState, assess_workload
from sla_planner.planning.reasons import Reason
from sla_planner.planning.snapshot import (
    NO_REQUESTS,
    Batch,
    Cause,
    EngineReadings,
    Histogram,
    Missing,
    Readings,
    ReplicaReadings,
    Snapshot,
    Traffic,
    Workload,
    known,
)
from sla_planner.policy import Policy, Role, WorkloadId
from sla_planner.words import listed

_LARGEST = 1e10  # above any real rate, length, latency or capacity, and far from overflow when squared
_UNREAD = "the component was not read"

_Group = TypeVar("_Group", Batch, Traffic, EngineReadings, ReplicaReadings)


class Grade(Enum):
    SOUND = auto()
    IDLE = auto()
    PARTIAL = auto()  # what remains may add replicas, never remove them
    NONE = auto()


def grade_of(policy: Policy, snapshot: Snapshot, in_flight: float) -> tuple[Grade, Cause | None]:
    traffic = snapshot.readings.traffic
    quiet = traffic.arrivals_per_s == 0 and not in_flight
    cause = next(_faults(policy, snapshot, quiet), None)
    if cause and not in_flight and _sleeps_unseen(policy, snapshot):
        return Grade.IDLE, None
    if cause is None:
        return Grade.IDLE if quiet else Grade.SOUND, None
    remains = [traffic.arrivals_per_s, traffic.gateway_queue, traffic.ttft_s, traffic.itl_s]
    remains += [count for engine in snapshot.readings.engines.values() for count in (engine.running, engine.waiting)]
    blind = all(isinstance(reading, Missing) for reading in remains)
    return Grade.NONE if blind else Grade.PARTIAL, Cause(cause.reason, cause.detail)


def _sleeps_unseen(policy: Policy, snapshot: Snapshot) -> bool:
    """In a scheduled sleep with no frontend, nothing exports metrics. That is a fault only under `scaleToZero`."""
    spec, arrivals = policy.spec, snapshot.readings.traffic.arrivals_per_s
    at_zero = all(isinstance(one, Workload) and not one.desired for one in snapshot.workloads.values())
    unseen = spec.may_sleep and at_zero and isinstance(arrivals, Missing) and not arrivals.reason.is_outage
    return unseen and (not spec.scale_to_zero or schedules.sleeps(policy, snapshot.time_s, schedules.lead_s(snapshot)))


def _faults(policy: Policy, snapshot: Snapshot, quiet: bool) -> Iterator[Cause]:
    """Each ground for distrust, the most telling first. `quiet` means that no request is seen anywhere."""
    readings, traffic = snapshot.readings, snapshot.readings.traffic
    workloads = {key: w for key, w in snapshot.workloads.items() if not isinstance(w, Missing)}
    yield from (workload for workload in snapshot.workloads.values() if isinstance(workload, Missing))
    if policy.spec.may_sleep and not any(w.desired or w.ready for w in workloads.values()):
        # At zero replicas, only the frontend has metrics.
        if isinstance(traffic.arrivals_per_s, Missing):
            yield traffic.arrivals_per_s
        if traffic.arrivals_per_s == 0:
            yield from readings.doubts
            return
    if isinstance(traffic.arrivals_per_s, Missing) and traffic.arrivals_per_s.reason.is_outage:
        yield traffic.arrivals_per_s
    for key, workload in workloads.items():
        if workload.ready == 0:
            yield Cause(Reason.NO_READY_WORKERS, f"no {key} worker is ready")
    yield from readings.doubts
    if isinstance(traffic.arrivals_per_s, Missing):
        yield traffic.arrivals_per_s
    for key, engine in readings.engines.items():
        if not quiet and isinstance(engine.running, Missing) and isinstance(engine.waiting, Missing):
            yield engine.running
        if quiet and not traffic.counted_at_frontend:
            yield from _not_seen_at_rest(key, engine)
    groups: list[Traffic | EngineReadings] = [traffic, *readings.engines.values()]
    for group in groups:
        for value in (getattr(group, name) for name in group.__match_args__):
            if isinstance(value, Missing) and value.reason not in (Reason.IDLE, Reason.SIGNAL_MISSING):
                yield value
    if traffic.completions_per_s != 0:
        e2e = [traffic.e2e_s] if "e2e" in policy.spec.objective.limits_s else []
        for histogram in (traffic.ttft_s, traffic.itl_s, traffic.input_tokens, traffic.output_tokens, *e2e):
            if isinstance(histogram, Missing) and histogram.reason is not Reason.IDLE:
                yield histogram
    one_token = isinstance(traffic.output_tokens, Histogram) and traffic.output_tokens.mean <= 1
    for name, latency in (("TTFT", traffic.ttft_s), ("ITL", None if one_token else traffic.itl_s)):
        if isinstance(latency, Histogram) and latency.mean == 0:
            yield Cause(Reason.ZERO_PREDICTION, f"{name} is measured as 0, so its correction factor stays at 1")


def _not_seen_at_rest(key: WorkloadId, engine: EngineReadings) -> Iterator[Cause]:
    """Without a frontend, only the engines' own gauges can show that they are idle."""
    for name, running in ((key, engine.running), *((replica.pod, replica.running) for replica in engine.replicas)):
        if isinstance(running, Missing):
            yield Cause(running.reason, f"nothing shows that {name} is idle: {running.detail}".removesuffix(": "))


@dataclass(frozen=True, slots=True)
class Evidence:
    grade: Grade
    cause: Cause | None  # why it is partial or none
    elapsed_s: float  # the time that this snapshot accounts for
    requests: RequestCounts  # in that time
    workloads: dict[WorkloadId, WorkloadEvidence]  # those that could be read
    idle_s: float  # how long nothing has arrived; -1 if something has
    blind_s: float  # how long there has been no data; -1 if there is some
    notes: tuple[Cause, ...]


@dataclass(frozen=True, slots=True)
class EvidenceState:
    time_s: float | None = None
    in_flight: float | None = None
    since_s: dict[str, float] = field(default_factory=dict)  # when each condition that still holds began
    recent: RequestCounts = field(default_factory=RequestCounts)  # decaying sums
    workloads: dict[WorkloadId, WorkloadState] = field(default_factory=dict)


def assess(
    policy: Policy, snapshot: Snapshot, lifetime_s: float, state: EvidenceState
) -> tuple[Evidence, EvidenceState]:
    """`lifetime_s` is how long a request has lately taken."""
    readings, traffic, time_s = snapshot.readings, snapshot.readings.traffic, snapshot.time_s
    since_s: dict[str, float] = {}

    def lasted_s(condition: str, holds: bool) -> float:
        if holds:
            since_s[condition] = min(state.since_s.get(condition, time_s), time_s)
        return time_s - since_s[condition] if holds else -1.0

    queues = {key: _queue_of(key, readings) for key in snapshot.workloads}
    running = sum(known(engine.running) or 0.0 for engine in readings.engines.values())
    notes, queued = [], sum(queues.values())
    if lasted_s("phantom queue", _is_unexplained(queued, running, snapshot)) >= constants.PERSISTENCE_S + lifetime_s:
        notes.append(Cause(Reason.PHANTOM_QUEUE, f"{queued:.0f} requests are said to wait, but none waits that long"))
        queues = dict.fromkeys(queues, 0.0)
    in_flight = running + sum(queues.values())
    grade, cause = grade_of(policy, snapshot, in_flight)

    gap_s = readings.window_s if state.time_s is None else time_s - state.time_s
    elapsed_s = min(max(gap_s, 0.0), 2 * readings.window_s)  # a longer pause was not measured
    growth = 0.0 if state.in_flight is None else running + queued - state.in_flight
    if batch := readings.batch:
        growth -= (batch.started_per_s - batch.finished_per_s) * elapsed_s
    requests = RequestCounts.of(traffic, elapsed_s, growth)
    keep = 1 - average_weight(elapsed_s, constants.AVERAGE_S + constants.LONG_REQUEST * lifetime_s)
    recent = (
        state.recent if cause else RequestCounts(*(keep * a + b for a, b in zip(state.recent, requests, strict=True)))
    )

    silent_s = lasted_s("no output", grade is Grade.SOUND and in_flight > 0 and not _shows_output(readings))
    unseen = recent.total >= constants.ENOUGH_REQUESTS and recent.judged < constants.MIN_COVERAGE * recent.total
    unseen_s = lasted_s("low coverage", unseen)
    if grade is Grade.SOUND:
        cause = _contradiction(readings, in_flight, lifetime_s, silent_s)
        if not cause and unseen_s >= constants.PERSISTENCE_S + lifetime_s:
            cause = Cause(Reason.LOW_COVERAGE, f"latency is measured on {recent.judged / recent.total:.0%} of requests")
        grade = Grade.PARTIAL if cause else grade

    late_queue = (known(traffic.arrivals_per_s) or 0.0) * policy.spec.objective.limits_s.get("ttft", lifetime_s)
    workloads, states = {}, dict(state.workloads)
    for key, workload in snapshot.workloads.items():
        if isinstance(workload, Workload):
            workloads[key], states[key] = assess_workload(
                key, workload, snapshot, queues[key], late_queue, lifetime_s, states.get(key)
            )
    if stuck := [pod for workload in workloads.values() for pod in workload.stuck]:
        notes.append(Cause(Reason.POD_STUCK, f"no progress on the requests in {listed(stuck)}"))
    idle_s, blind_s = lasted_s("idle", grade is Grade.IDLE), lasted_s("blind", grade is Grade.NONE)
    evidence = Evidence(grade, cause, elapsed_s, requests, workloads, idle_s, blind_s, tuple(notes))
    return evidence, EvidenceState(time_s, None if grade is Grade.NONE else running + queued, since_s, recent, states)


def _queue_of(key: WorkloadId, readings: Readings) -> float:
    gateway = 0.0 if key.role is Role.DECODE else known(readings.traffic.gateway_queue) or 0.0
    return gateway + (known(readings.engines[key].waiting) or 0.0)


def _is_unexplained(queued: float, running: float, snapshot: Snapshot) -> bool:
    """By Little's law, a queue holds the rate of requests times their wait, and a wait is part of TTFT."""
    traffic = snapshot.readings.traffic
    ready = [workload.ready if isinstance(workload, Workload) else 0 for workload in snapshot.workloads.values()]
    arrivals, completions = known(traffic.arrivals_per_s), known(traffic.completions_per_s)
    if not queued or not all(ready) or arrivals is None or completions is None:
        return False
    if isinstance(traffic.ttft_s, Histogram):
        expected = arrivals * traffic.ttft_s.mean
        return (
            queued > constants.QUEUE_TOLERANCE * expected + sum(ready)
            and arrivals < constants.QUEUE_TOLERANCE * completions
        )
    return not (running or any(known(engine.waiting) for engine in snapshot.readings.engines.values()) or arrivals)


def _shows_output(readings: Readings) -> bool:
    tokens = any(known(engine.tokens_per_s) for key, engine in readings.engines.items() if key.role is not Role.PREFILL)
    return tokens or _finishes(readings) or isinstance(readings.traffic.itl_s, Histogram)


def _finishes(readings: Readings) -> bool:
    return readings.traffic.completions_per_s != 0 or bool(readings.batch and readings.batch.finished_per_s)


def _contradiction(readings: Readings, in_flight: float, lifetime_s: float, silent_s: float) -> Cause | None:
    """The readings describe a fleet that is stuck, or two different fleets."""
    decoding = [engine for key, engine in readings.engines.items() if key.role is not Role.PREFILL]
    counts_tokens = not all(isinstance(engine.tokens_per_s, Missing) for engine in decoding)
    if silent_s >= max(constants.STUCK_S, 0.0 if counts_tokens else constants.LONG_REQUEST * lifetime_s):
        return Cause(Reason.ENGINE_STUCK, f"{in_flight:.0f} requests in flight and no output for {silent_s:.0f} s")
    running = sum(known(engine.running) or 0.0 for engine in decoding)
    due = running * min(readings.window_s / lifetime_s, 1) if lifetime_s else 0.0
    arrives = readings.traffic.arrivals_per_s != 0 or (readings.batch and readings.batch.started_per_s)
    if due > constants.ENOUGH_REQUESTS and not (arrives or _finishes(readings)):
        detail = f"the engines run {running:.0f} requests, but none is seen to arrive or finish"
        return Cause(Reason.CONTRADICTORY_DATA, detail)
    return None


def validated(policy: Policy, snapshot: Snapshot) -> Snapshot:
    """The snapshot with exactly the policy's workloads, and no impossible value."""
    readings, keys = snapshot.readings, policy.workloads
    engines = {
        key: _checked(readings.engines.get(key) or EngineReadings.missing(Missing(Reason.NO_SERIES, _UNREAD)))
        for key in keys
    }
    window_s = readings.window_s if NEGLIGIBLE < readings.window_s < _LARGEST else 1.0
    batch = readings.batch if readings.batch and _checked(readings.batch) == readings.batch else None
    return replace(
        snapshot,
        readings=replace(readings, window_s=window_s, traffic=_checked(readings.traffic), engines=engines, batch=batch),
        workloads={key: snapshot.workloads.get(key) or Missing(Reason.TARGET_NOT_FOUND, _UNREAD) for key in keys},
    )


def _checked(group: _Group) -> _Group:
    changes = {}
    for name in group.__match_args__:
        value = getattr(group, name)
        if (checked := _checked_value(name, value)) is not value:
            changes[name] = checked
    return replace(group, **changes) if changes else group  # type: ignore[arg-type]


def _checked_value(name: str, value: object) -> object:
    if isinstance(value, (float, int)):
        if not 0 <= value < _LARGEST:
            return Missing(Reason.INVALID_VALUE, f"{name} is {value}")
        return 0.0 if 0 < value < NEGLIGIBLE else value
    if isinstance(value, Histogram):
        numbers = (*value.edges, *value.rates, value.mean)
        ordered = all(low < high for low, high in pairwise(value.edges))
        if not (ordered and len(value.rates) == len(value.edges) + 1 and all(0 <= n < _LARGEST for n in numbers)):
            return Missing(Reason.INVALID_VALUE, f"the histogram of {name} has an impossible bucket or mean")
        return value if sum(value.rates) > NEGLIGIBLE else NO_REQUESTS
    if isinstance(value, Traffic):
        return _checked(value)
    if isinstance(value, tuple) and value:
        return tuple(_checked(replica) for replica in value)
    return value
