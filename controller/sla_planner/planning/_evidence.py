"""How far a snapshot can be believed: the rows of the fallback table."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from sla_planner.planning._reasons import Reason
from sla_planner.planning._snapshot import (
    Cause,
    EngineReadings,
    Histogram,
    Missing,
    Reading,
    Readings,
    Snapshot,
    Traffic,
)
from sla_planner.policy import Policy, Role


class Grade(Enum):
    SOUND = auto()
    IDLE = auto()
    PARTIAL = auto()  # what remains may add replicas, never remove them
    NONE = auto()


@dataclass(frozen=True, slots=True)
class Evidence:
    grade: Grade
    cause: Cause | None = None


def known(reading: Reading) -> float | None:
    return None if isinstance(reading, Missing) else float(reading)


def first_role(policy: Policy) -> Role:
    """The component that a request meets first, and that answers for TTFT."""
    return Role.AGGREGATED if Role.AGGREGATED in policy.spec.components else Role.PREFILL


def last_role(policy: Policy) -> Role:
    """The component that generates tokens, and that answers for ITL."""
    return Role.AGGREGATED if Role.AGGREGATED in policy.spec.components else Role.DECODE


def queue_of(role: Role, readings: Readings) -> float:
    """The requests known to wait for this component: a lower bound when a reading is missing."""
    held = [readings.engines[role].waiting] + ([] if role is Role.DECODE else [readings.traffic.gateway_queue])
    return sum(count for count in map(known, held) if count is not None)


def in_flight(readings: Readings) -> float:
    """The requests known to be anywhere in the system: a lower bound when a reading is missing."""
    running = (known(engine.running) for engine in readings.engines.values())
    return sum(queue_of(role, readings) for role in readings.engines) + sum(n for n in running if n is not None)


def weigh(policy: Policy, snapshot: Snapshot) -> Evidence:
    readings, traffic = snapshot.readings, snapshot.readings.traffic
    cause = next(_faults(policy, snapshot), None)
    if cause is None:
        return Evidence(Grade.IDLE if traffic.arrivals_per_s == 0 and not in_flight(readings) else Grade.SOUND)
    remains = [traffic.arrivals_per_s, traffic.gateway_queue, traffic.ttft_s, traffic.itl_s]
    remains += [count for engine in readings.engines.values() for count in (engine.running, engine.waiting)]
    blind = all(isinstance(reading, Missing) for reading in remains)
    return Evidence(Grade.NONE if blind else Grade.PARTIAL, Cause(cause.reason, cause.detail))


def _faults(policy: Policy, snapshot: Snapshot) -> Iterator[Cause]:
    """Each ground for distrust, the most telling first."""
    readings, traffic = snapshot.readings, snapshot.readings.traffic
    workloads = {role: w for role, w in snapshot.workloads.items() if not isinstance(w, Missing)}
    yield from (workload for workload in snapshot.workloads.values() if isinstance(workload, Missing))
    if policy.spec.scale_to_zero and not any(w.desired or w.ready for w in workloads.values()):
        # Asleep: only the frontend can speak.
        if isinstance(traffic.arrivals_per_s, Missing):
            yield traffic.arrivals_per_s
        if traffic.arrivals_per_s == 0:
            yield from readings.doubts
            return
    if isinstance(traffic.arrivals_per_s, Missing) and traffic.arrivals_per_s.reason.is_outage:
        yield traffic.arrivals_per_s
    for role, workload in workloads.items():
        if workload.ready == 0:
            yield Cause(Reason.NO_READY_WORKERS, f"no {role} worker is ready")
    yield from readings.doubts
    if isinstance(traffic.arrivals_per_s, Missing):
        yield traffic.arrivals_per_s
    for engine in readings.engines.values():
        if isinstance(engine.running, Missing) and isinstance(engine.waiting, Missing):
            yield engine.running
    groups: list[Traffic | EngineReadings] = [traffic, *readings.engines.values()]
    for group in groups:
        for value in (getattr(group, name) for name in group.__match_args__):
            if isinstance(value, Missing) and value.reason not in (Reason.IDLE, Reason.SIGNAL_MISSING):
                yield value
    if traffic.completions_per_s != 0:
        for histogram in (traffic.ttft_s, traffic.itl_s, traffic.input_tokens, traffic.output_tokens):
            if isinstance(histogram, Missing) and histogram.reason is not Reason.IDLE:
                yield histogram
    one_token = isinstance(traffic.output_tokens, Histogram) and traffic.output_tokens.mean <= 1
    for name, latency in (("TTFT", traffic.ttft_s), ("ITL", None if one_token else traffic.itl_s)):
        if isinstance(latency, Histogram) and latency.mean == 0:
            yield Cause(Reason.ZERO_PREDICTION, f"{name} is measured as 0, so its correction factor stays at 1")
