"""The fleet that serves a trace request by request. It is exact, and its cost grows with the number of requests.

A forward pass reads up to `PASS_TOKENS` of waiting prompts and adds a token to each running request. The passes
between one arrival or finish and the next take equally long, so they are simulated in one step.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from heapq import heappop, heappush
from math import ceil, inf
from operator import attrgetter

from sla_planner.policy import Role, WorkloadId
from sla_planner.simulation.fleet.interface import PASS_TOKENS, Finished, Gauges, Hardware, Period
from sla_planner.simulation.traffic.demand import Request, Trace

FOREVER_S = 1e12  # long enough for any queue to drain
_SATURATED_QUEUE, _SATURATED_KV = 5, 0.8  # for a replica; llm-d's defaults, at which it sheds


class Replica:
    def __init__(self, workload: WorkloadId, hardware: Hardware) -> None:
        self.workload = workload
        self.waiting: deque[Request] = deque()
        self.started: list[Request] = []  # gave their first token in the pool's last interval
        self.finished: list[Request] = []  # left in the pool's last interval
        self.kv_tokens = 0
        self._hardware = hardware
        self._decodes = workload.role != Role.PREFILL
        self._reserved_tokens = 0  # what the admitted requests will hold at their longest, so none is ever preempted
        self._decoding: list[tuple[int, int, Request]] = []  # a heap on the step at which each finishes
        self._joining: list[Request] = []  # their first token comes out of the passes under way
        self._passes = 0  # how many are under way
        self._clock_s = 0.0  # when the passes under way end
        self._pass_s = 0.0  # how long each takes, where there are several
        self._step = 0  # passes so far
        self._joined = 0  # requests so far, which breaks ties in the heap

    @property
    def running(self) -> int:
        return len(self._decoding) + len(self._joining)

    @property
    def idle(self) -> bool:
        return not (self._passes or self.waiting)

    @property
    def prompt_tokens(self) -> int:
        """The total over the requests that are waiting or running here."""
        requests = (*self.waiting, *self._joining, *(entry[2] for entry in self._decoding))
        return sum(request.input_tokens for request in requests)

    @property
    def next_event_s(self) -> float:
        """Until this time, `run` would change nothing."""
        return self._clock_s if self._passes else max(self._clock_s, self.waiting[0].queued_s) if self.waiting else inf

    def take(self, request: Request) -> None:
        """Queue a request that `run` did not know of, and cancel the passes that would begin after it arrives."""
        self.waiting.append(request)
        if self._passes > 1:
            cancelled = min(int((self._clock_s - request.queued_s) / self._pass_s), self._passes - 1)
            self._passes -= cancelled
            self._clock_s -= cancelled * self._pass_s

    def run(self, until_s: float, horizon_s: float, slowdown: float) -> None:
        """Work until `until_s`. Requests that arrive by `horizon_s` are in `waiting`, or will come through `take`."""
        while self._clock_s <= until_s:
            if self._passes:
                self._end_passes()
            if not self._decoding:
                if not self.waiting:
                    return
                self._clock_s = max(self._clock_s, self.waiting[0].queued_s)
            self._begin_passes(horizon_s, slowdown)

    def _begin_passes(self, horizon_s: float, slowdown: float) -> None:
        now_s, waiting, hardware = self._clock_s, self.waiting, self._hardware
        batch = len(self._decoding)
        prompt_tokens = self._admit() if waiting and waiting[0].queued_s <= now_s else 0
        self._passes = 1
        if prompt_tokens:
            pass_s = hardware.prefill_time_s(prompt_tokens)
            if batch:
                pass_s += hardware.step_time_s(batch, self.kv_tokens)
        elif self._joining:
            pass_s = hardware.step_time_s(batch + len(self._joining), self.kv_tokens)
        else:
            pass_s = hardware.step_time_s(batch, self.kv_tokens)
            next_s = waiting[0].queued_s if waiting and waiting[0].queued_s > now_s else horizon_s
            self._passes = min(self._decoding[0][0] - self._step, ceil((next_s - now_s) / pass_s / slowdown) or 1)
            self._pass_s = pass_s * slowdown
        self._clock_s += self._passes * pass_s * slowdown

    def _admit(self) -> int:
        """Take what fits from the head of the queue, and return how many prompt tokens the pass reads."""
        waiting, hardware = self.waiting, self._hardware
        batch = len(self._decoding)
        room = budget = max(PASS_TOKENS - batch, 1)
        while room and waiting and batch < hardware.batch_limit:
            request = waiting[0]
            reserved = self._reserved_tokens + request.input_tokens + request.output_tokens
            if request.queued_s > self._clock_s or (batch and reserved > hardware.kv_capacity_tokens):
                break
            if request.unread_tokens > room:
                request.unread_tokens -= room
                return budget
            if request.unread_tokens:
                room -= request.unread_tokens
                request.unread_tokens, request.prefill_start_s = 0, self._clock_s
            self._joining.append(waiting.popleft())
            self._reserved_tokens = reserved
            batch += 1
        return budget - room

    def _end_passes(self) -> None:
        decoding = self._decoding
        self._step += self._passes
        self.kv_tokens += self._passes * len(decoding)
        self._passes = 0
        if self._joining:
            for request in self._joining:
                request.first_token_s = self._clock_s
                self.kv_tokens += request.input_tokens
                self._joined += 1
                steps = request.output_tokens - 1 if self._decodes else 0
                heappush(decoding, (self._step + steps, self._joined, request))
            self.started += self._joining
            self._joining = []
        while decoding and decoding[0][0] <= self._step:
            request = heappop(decoding)[2]
            request.finish_s = self._clock_s
            self.kv_tokens -= request.input_tokens + (request.output_tokens - 1 if self._decodes else 0)
            self._reserved_tokens -= request.input_tokens + request.output_tokens
            self.finished.append(request)


class Router(StrEnum):
    ROUND_ROBIN = "round-robin"
    LEAST_LOADED = "least-loaded"  # the replica with the fewest prompt tokens in flight


class Pool:
    """The replicas of one role, which may belong to several workloads. A retired replica drains, then goes."""

    def __init__(self, hardware: Mapping[WorkloadId, Hardware], router: Router = Router.ROUND_ROBIN) -> None:
        self.ready: list[Replica] = []
        self.draining: list[Replica] = []
        self.unrouted: list[Request] = []  # held while no replica is ready
        self.hardware, self._router = hardware, router
        self._turn = 0

    @property
    def replicas(self) -> list[Replica]:
        return self.ready + self.draining

    def add(self, workload: WorkloadId) -> Replica:
        self.ready.append(Replica(workload, self.hardware[workload]))
        return self.ready[-1]

    def retire(self, replica: Replica) -> None:
        self.ready.remove(replica)
        self.draining.append(replica)

    def resize(self, workload: WorkloadId, ready: int) -> None:
        own = [replica for replica in self.ready if replica.workload == workload]
        for _ in range(ready - len(own)):
            self.add(workload)
        for replica in reversed(own[ready:]):
            self.retire(replica)

    def gauges(self, workload: WorkloadId) -> Gauges:
        """Requests that no replica has yet count as waiting at the pool's first workload."""
        own = [replica for replica in self.replicas if replica.workload == workload]
        unrouted = len(self.unrouted) if workload == next(iter(self.hardware)) else 0
        kv_tokens = sum(replica.kv_tokens for replica in own) / max(len(own), 1)
        return Gauges(
            running=sum(replica.running for replica in own),
            waiting=sum(len(replica.waiting) for replica in own) + unrouted,
            kv_usage=min(kv_tokens / self.hardware[workload].kv_capacity_tokens, 1.0),
            draining=sum(replica.workload == workload for replica in self.draining),
        )

    def serve(self, requests: list[Request], until_s: float, slowdown: float = 1.0) -> list[Request]:
        """Route `requests`, oldest first, and return those that finish by `until_s`."""
        replicas = self.replicas
        for replica in replicas:
            replica.started, replica.finished = [], []
        self.unrouted += requests
        if self.ready:
            if self._router == Router.ROUND_ROBIN:
                self._route_in_turn()
            else:
                self._route_to_least_loaded(until_s, slowdown)
            self.unrouted = []
        for request in self.unrouted:
            request.queued_s = until_s
        finished = []
        for replica in replicas:
            replica.run(until_s, until_s, slowdown)
            finished += replica.finished
            if replica.workload.variant:
                for request in replica.finished:
                    request.variants += (replica.workload,)
        self.draining = [replica for replica in self.draining if not replica.idle]
        return finished

    def _route_in_turn(self) -> None:
        count = len(self.ready)
        for index, replica in enumerate(self.ready):
            replica.waiting.extend(self.unrouted[(index - self._turn) % count :: count])
        self._turn = (self._turn + len(self.unrouted)) % count

    def _route_to_least_loaded(self, until_s: float, slowdown: float) -> None:
        """Before each arrival, run only the replicas that have an event due. Ties are broken in turn."""
        ready = self.ready
        loads = [replica.prompt_tokens for replica in ready]
        events_s = [replica.next_event_s for replica in ready]
        for request in self.unrouted:
            while (due_s := min(events_s)) < request.queued_s:
                replica = ready[index := events_s.index(due_s)]
                counted = len(replica.finished)
                replica.run(request.queued_s, until_s, slowdown)
                for done in replica.finished[counted:]:
                    loads[index] -= done.input_tokens
                events_s[index] = replica.next_event_s
            least = min(loads)
            index = loads.index(least, self._turn if least in loads[self._turn :] else 0)
            self._turn = index + 1
            loads[index] += request.input_tokens
            ready[index].take(request)
            events_s[index] = ready[index].next_event_s


class Pipeline:
    """The pools that a request passes through."""

    def __init__(self, hardware: Mapping[WorkloadId, Hardware], router: Router = Router.ROUND_ROBIN) -> None:
        by_role = {role: {key: each for key, each in hardware.items() if key.role == role} for role in Role}
        self.pools = {role: Pool(workloads, router) for role, workloads in by_role.items() if workloads}

    def resize(self, ready: Mapping[WorkloadId, int]) -> None:
        for workload, count in ready.items():
            self.pools[workload.role].resize(workload, count)

    @property
    def saturated(self) -> bool:
        gauges = ((pool.gauges(key), len(pool.ready)) for pool in self.pools.values() for key in pool.hardware)
        return any(one.waiting >= _SATURATED_QUEUE * ready or one.kv_usage >= _SATURATED_KV for one, ready in gauges)

    def serve(self, requests: list[Request], until_s: float, slowdown: float = 1.0) -> list[Request]:
        """Take the requests that arrive by `until_s`, oldest first, and return those that finish by then."""
        if Role.AGGREGATED in self.pools:
            return self.pools[Role.AGGREGATED].serve(requests, until_s, slowdown)
        prefilled = self.pools[Role.PREFILL].serve(requests, until_s, slowdown)
        prefilled.sort(key=attrgetter("finish_s"))
        for request in prefilled:
            request.queued_s = request.finish_s
        return self.pools[Role.DECODE].serve(prefilled, until_s, slowdown)


class Dispatcher:
    """Sends a backlog of batch requests, oldest first and evenly spaced. One that the gateway sheds is sent again."""

    def __init__(self, submitted: Trace, tokens_per_s: float | None = None) -> None:
        """Without a rate of its own, it keeps to `spare_tokens_per_s`."""
        self.submitted, self._tokens_per_s = submitted, tokens_per_s
        self.spare_tokens_per_s = 0.0
        self.backlog: deque[Request] = deque()
        self.sent: dict[Request, None] = {}  # in order
        self._owed_tokens = 0.0  # that the last request took beyond its interval's allowance

    def send(self, start_s: float, end_s: float, shedding: bool) -> tuple[list[Request], int]:
        """The requests that reach the engines, and the number that are shed."""
        rate = self.spare_tokens_per_s if self._tokens_per_s is None else self._tokens_per_s
        allowed, requests = rate * (end_s - start_s), []
        while self.backlog and self._owed_tokens < allowed:
            requests.append(request := self.backlog.popleft())
            request.arrival_s = request.queued_s = start_s + self._owed_tokens / rate
            self._owed_tokens += request.input_tokens + request.output_tokens
        self._owed_tokens = max(self._owed_tokens - allowed, 0.0)
        self.backlog += self.submitted.requests(start_s, end_s)
        if shedding:
            self.backlog.extendleft(reversed(requests))
            return [], len(requests)
        self.sent |= dict.fromkeys(requests)
        return requests, 0


@dataclass
class RequestFleet:
    trace: Trace
    hardware: Mapping[WorkloadId, Hardware]
    interval_s: float
    router: Router = Router.ROUND_ROBIN
    slowdown: Callable[[float], float] = lambda time_s: 1.0
    overhead_s: float = 0.0  # the part of TTFT that keeps no replica busy
    dispatcher: Dispatcher | None = None

    def __post_init__(self) -> None:
        self.routing = "round robin" if self.router == Router.ROUND_ROBIN else "to the least loaded replica"
        arrivals, self._input_tokens, self._output_tokens = self.trace.by_interval(self.interval_s)
        self.intervals, self.requests = len(arrivals), float(len(self.trace))

    def serve(self, ready: Mapping[WorkloadId, int]) -> Iterator[Period]:
        """Yield each interval in turn. The caller changes `ready` between them to scale."""
        pipeline = Pipeline(self.hardware, self.router)
        variants = [key for key in self.hardware if key.variant]
        for index in range(self.intervals):
            start_s, end_s = index * self.interval_s, (index + 1) * self.interval_s
            pipeline.resize(ready)
            requests = self.trace.requests(start_s, end_s)
            last = index + 1 == self.intervals
            sent, shed = self.dispatcher.send(start_s, end_s, pipeline.saturated) if self.dispatcher else ([], 0)
            routed = sorted(requests + sent, key=attrgetter("arrival_s")) if sent else requests
            finished, batch = pipeline.serve(routed, FOREVER_S if last else end_s, self.slowdown(end_s)), None
            served_by = {key: [request for request in finished if key in request.variants] for key in variants}
            if self.dispatcher:
                done = [request for request in finished if request in self.dispatcher.sent]
                finished = [request for request in finished if request not in self.dispatcher.sent]
                batch = Period(len(sent) + shed, len(done), Finished.of(done, self.overhead_s), 0, 0, {}, shed=shed)
            yield Period(
                arrivals=len(requests),
                completions=len(finished),
                finished=Finished.of(finished, self.overhead_s),
                mean_input_tokens=self._input_tokens[index],
                mean_output_tokens=self._output_tokens[index],
                gauges={key: pipeline.pools[key.role].gauges(key) for key in self.hardware},
                variants={key: (len(own), Finished.of(own, self.overhead_s)) for key, own in served_by.items()},
                batch=batch,
            )
