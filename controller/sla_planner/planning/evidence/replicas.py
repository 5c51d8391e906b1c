"""Which replicas really serve, whether they are overloaded, and how many requests they served or cut."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY, Array
from sla_planner.planning.reasons import Reason
from sla_planner.planning.snapshot import (
    Cause,
    EngineReadings,
    Histogram,
    Missing,
    ReplicaReadings,
    Snapshot,
    Traffic,
    Workload,
    known,
)
from sla_planner.policy import Role, WorkloadId

_NOTED_SHARE = 0.01  # below this, the share comes mostly from the guess at lengths within the last buckets


@dataclass(frozen=True, slots=True)
class WorkloadEvidence:
    ready: int  # that get traffic and make progress
    warm: int  # of those, the ones that have warmed up
    steady: bool  # the same warm replicas served the whole window
    running: float | None
    queue: float  # a lower bound when a reading is missing
    queued_s: float  # how long more than one request a replica has waited; -1 if not now
    overloaded: bool  # the queue is so long that every request is late
    draining: bool  # it was overloaded lately, and the late requests are still finishing
    silent: tuple[str, ...]  # pods that held requests and made no progress in this window
    stuck: tuple[str, ...]  # those that have been so for a while
    unused: tuple[str, ...]  # pods that the router leaves idle while the others are busy
    newest_unused: bool  # so are all the pods that came last, so further ones would be too
    lost: int  # replicas that give nothing and that others must make up for: stuck, or failing to start


@dataclass(frozen=True, slots=True)
class WorkloadState:
    ready: int  # after the last large change
    ready_before: int
    changed_s: float | None = None
    queued_s: float | None = None  # since when
    overloaded_s: float | None = None  # the last time
    silent_s: dict[str, float] = field(default_factory=dict)  # since when, by pod
    unused_s: dict[str, float] = field(default_factory=dict)
    seen_s: dict[str, float] = field(default_factory=dict)


def assess_workload(
    key: WorkloadId,
    workload: Workload,
    snapshot: Snapshot,
    queue: float,
    late_queue: float,
    lifetime_s: float,
    state: WorkloadState | None,
) -> tuple[WorkloadEvidence, WorkloadState]:
    """By Little's law, a queue of `late_queue` requests makes every request late."""
    engine, window_s = snapshot.readings.engines[key], snapshot.readings.window_s
    serving = _serving(workload, engine, state)
    state = state or WorkloadState(serving, serving)
    time_s, running = snapshot.time_s, known(engine.running)
    silent = [replica for replica in engine.replicas if _is_silent(replica)]
    silent = silent if len(silent) < len(engine.replicas) else []  # if all are silent, the fault is the engine's
    busy = (running or 0.0) + queue > 2 * max(constants.LIGHT_BATCH[key.role], 1.0) * serving
    silent_s = {one.pod: state.silent_s.get(one.pod, time_s) for one in silent}
    unused_s = {one.pod: state.unused_s.get(one.pod, time_s) for one in engine.replicas if busy and _is_unused(one)}
    stuck = [one for one in silent if time_s - silent_s[one.pod] >= _patience_s(one, lifetime_s)]
    unused = tuple(pod for pod, since_s in unused_s.items() if time_s - since_s >= constants.PERSISTENCE_S)
    seen_s = {one.pod: state.seen_s.get(one.pod, time_s) for one in engine.replicas}
    last_s = max((at_s for at_s in seen_s.values() if at_s < time_s), default=time_s)  # a new pod has no traffic yet
    ready = max(serving - len(stuck) - len(unused), min(serving, 1))
    queue = max(queue - sum(known(one.waiting) or 0.0 for one in stuck), 0.0)
    running = running and max(running - sum(known(one.running) or 0.0 for one in stuck), 0.0)

    anchor, before, changed_s = state.ready, state.ready_before, state.changed_s
    if abs(ready - anchor) > constants.STEADY_CHANGE * anchor:
        anchor, before, changed_s = ready, anchor, time_s
    warm_up_s = min(constants.WARM_UP_S, workload.startup_s or constants.WARM_UP_S) if anchor > before else 0
    settled = changed_s is None or time_s - changed_s >= window_s + warm_up_s
    overloaded = queue > max(2 * ready, late_queue)
    overloaded_s = time_s if overloaded else state.overloaded_s
    queued_s = (time_s if state.queued_s is None else state.queued_s) if queue > max(ready, 1) else None
    evidence = WorkloadEvidence(
        ready=ready,
        warm=ready if settled else min(ready, before),
        steady=settled and ready > 0 and len(silent) == len(stuck) and len(unused_s) == len(unused),
        running=running,
        queue=queue,
        queued_s=-1.0 if queued_s is None else time_s - queued_s,
        overloaded=overloaded,
        draining=overloaded_s is not None and 0 < time_s - overloaded_s <= window_s + lifetime_s,
        silent=tuple(silent_s),
        stuck=tuple(one.pod for one in stuck),
        unused=unused,
        newest_unused=bool(unused) and all(pod in unused_s for pod, at_s in seen_s.items() if at_s == last_s),
        lost=len(stuck) + _failing(workload),
    )
    return evidence, WorkloadState(anchor, before, changed_s, queued_s, overloaded_s, silent_s, unused_s, seen_s)


def _serving(workload: Workload, engine: EngineReadings, state: WorkloadState | None) -> int:
    """Overloaded pods can all fail their probes and go on serving. Then those that were last ready are counted."""
    if workload.ready or not (known(engine.running) or known(engine.waiting)):
        return workload.ready
    return min(state.ready, workload.desired) if state and state.ready else workload.desired


def _failing(workload: Workload) -> int:
    """Pods that fail to start are replaced, but never by more than are ready: their replacements may fail too."""
    if all(stall.reason is not Reason.POD_NOT_STARTING for stall in workload.stalls):
        return 0
    return max(min(workload.stalled - workload.unschedulable, workload.ready), 0)


def _progress(replica: ReplicaReadings) -> float | None:
    tokens = known(replica.tokens_per_s)
    return known(replica.requests_per_s) if tokens is None else tokens


def _is_silent(replica: ReplicaReadings) -> bool:
    return _progress(replica) == 0 and (known(replica.running) or 0.0) + (known(replica.waiting) or 0.0) > 1


def _is_unused(replica: ReplicaReadings) -> bool:
    return not (_progress(replica) or known(replica.waiting)) and replica.running == 0


def _patience_s(replica: ReplicaReadings, lifetime_s: float) -> float:
    """Without a token counter, only a finished request shows progress, and that takes a request's lifetime."""
    return constants.PERSISTENCE_S + (
        constants.LONG_REQUEST * lifetime_s if known(replica.tokens_per_s) is None else 0.0
    )


@dataclass(frozen=True, slots=True)
class Streams:
    """What one workload would lose by a shrink."""

    replicas: int  # that serve
    running: float  # requests on each
    share: float  # of those, the ones that would outlast the drain

    def cut_at(self, replicas: int) -> float:
        return self.share * self.running * max(self.replicas - replicas, 0)


def count_cut(
    snapshot: Snapshot, lifetime_s: float, before: dict[WorkloadId, Streams]
) -> tuple[float, dict[WorkloadId, Streams]]:
    """The requests cut since the last snapshot, and what is at stake now. Only a shrink that happened counts."""
    cut, streams, traffic = 0.0, {}, snapshot.readings.traffic
    for key, workload in snapshot.workloads.items():
        if not isinstance(workload, Workload):
            continue
        cut += before[key].cut_at(workload.desired) if key in before else 0.0
        running = known(snapshot.readings.engines[key].running)
        if workload.drain_s is None or not (workload.ready and (running or lifetime_s)):
            continue
        if key.role is Role.PREFILL:
            lasts_s = np.array([traffic.ttft_s.mean if isinstance(traffic.ttft_s, Histogram) else 0.0])
            share = _outlasting(workload.drain_s, lasts_s, np.ones(1))
        else:
            lengths, shares = _lengths(traffic.output_tokens)
            share = _outlasting(workload.drain_s, lifetime_s * lengths, shares)
        streams[key] = Streams(min(workload.ready, workload.desired), (running or 0.0) / workload.ready, share)
    return cut, streams


def cut_notes(snapshot: Snapshot, streams: dict[WorkloadId, Streams]) -> Iterator[Cause]:
    """The note stands for as long as a shrink would cut requests, so that it comes before the shrink."""
    for key, workload in snapshot.workloads.items():
        if isinstance(workload, Workload) and key in streams and streams[key].share > _NOTED_SHARE:
            yield Cause(
                Reason.STREAMS_CUT,
                f"a removed {key} pod serves for only {workload.drain_s:.0f} s, which cuts {streams[key].share:.0%} "
                f"of its running requests; raise {workload.drain_setting or 'its shutdown time'}",
            )


def _lengths(answers: Histogram | Missing) -> tuple[Array, Array]:
    """Each bucket's length over the mean, and its share of requests. A bucket stands at its middle."""
    if not (isinstance(answers, Histogram) and answers.edges and answers.edges[-1]):
        return np.ones(1), np.ones(1)
    edges, shares = np.array([0.0, *answers.edges, 2 * answers.edges[-1]]), np.array(answers.rates) / sum(answers.rates)
    middles = (edges[:-1] + edges[1:]) / 2
    return middles / max(float(middles @ shares), TINY), shares


def _outlasting(drain_s: float, lasts_s: Array, shares: Array) -> float:
    """The share of running requests that have more than `drain_s` left: E[max(L - drain, 0)] / E[L] for lifetimes L."""
    mean_s = float(lasts_s @ shares)
    return float(np.maximum(lasts_s - drain_s, 0.0) @ shares) / mean_s if mean_s else float(not drain_s)


class RequestCounts(NamedTuple):
    """Each rate is multiplied by the time since the last snapshot, not by its window, so none counts twice."""

    ended: float = 0.0  # in any way, by the counters of completions, aborts, refusals and failures
    left: float = 0.0  # arrivals less the growth of what is in flight: the same requests, counted another way
    refused: float = 0.0
    failed: float = 0.0
    with_ttft: float = 0.0  # their TTFT was observed
    with_itl: float = 0.0  # their ITL was observed
    one_token: float = 0.0  # they have no ITL to miss

    @classmethod
    def of(cls, traffic: Traffic, elapsed_s: float, in_flight_growth: float) -> "RequestCounts":
        completed, aborted = (_count(rate, elapsed_s) for rate in (traffic.completions_per_s, traffic.aborted_per_s))
        refused, failed = (_count(rate, elapsed_s) for rate in (traffic.refused_per_s, traffic.failed_per_s))
        one_token = _count(traffic.one_token_per_s, elapsed_s)
        with_itl = _count(traffic.itl_s, elapsed_s)
        if isinstance(traffic.output_tokens, Histogram) and traffic.output_tokens.mean <= 1:
            one_token, with_itl = completed, 0.0
        elif isinstance(traffic.itl_s, Histogram) and traffic.itl_s.per_token:
            with_itl = max(completed - one_token, 0.0)
        arrivals = known(traffic.arrivals_per_s)
        left = 0.0 if arrivals is None else arrivals * elapsed_s - in_flight_growth
        with_ttft = _count(traffic.ttft_s, elapsed_s)
        return cls(completed + aborted + refused + failed, left, refused, failed, with_ttft, with_itl, one_token)

    def with_failures(self, count: float) -> "RequestCounts":
        return self._replace(ended=self.ended + count, failed=self.failed + count)

    @property
    def total(self) -> float:
        return max(self.ended, self.left, self.judged)

    @property
    def judged(self) -> float:
        """The requests whose outcome is known: both latencies were observed, or they were not served."""
        return min(self.with_ttft, self.with_itl + self.one_token) + self.refused + self.failed


def _count(rate: float | Histogram | Missing, elapsed_s: float) -> float:
    """The requests that were observed. None were, if the rate is missing."""
    return (sum(rate.rates) if isinstance(rate, Histogram) else known(rate) or 0.0) * elapsed_s
