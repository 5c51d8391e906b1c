"""One serving engine: first come first served, chunked prefill and continuous batching.

A forward pass reads up to `PASS_TOKENS` of waiting prompts and adds a token to each running request. The passes
between one arrival or finish and the next are alike, so they are taken together: cost follows requests, not tokens.
"""

from collections import deque
from dataclasses import dataclass
from heapq import heappop, heappush
from math import ceil

from sla_planner.simulation._hardware import PASS_TOKENS, Hardware


@dataclass(slots=True, eq=False)
class Request:
    arrival_s: float
    input_tokens: int
    output_tokens: int
    unread_tokens: int  # of the prompt; cached ones need no reading
    queued_s: float  # when it reached the replica that has it now
    prefill_start_s: float = 0.0  # of the pass that read the last of its prompt
    first_token_s: float = 0.0
    finish_s: float = 0.0


class Replica:
    def __init__(self, hardware: Hardware, decodes: bool) -> None:
        self.waiting: deque[Request] = deque()
        self.started: list[Request] = []  # gave their first token in the last run
        self.finished: list[Request] = []  # left in the last run
        self.kv_tokens = 0
        self._hardware = hardware
        self._decodes = decodes
        self._reserved_tokens = 0  # what the admitted requests will hold at their longest, so none is ever preempted
        self._decoding: list[tuple[int, int, Request]] = []  # a heap on the step at which each finishes
        self._joining: list[Request] = []  # their first token comes out of the passes under way
        self._passes = 0  # how many are under way
        self._clock_s = 0.0  # when those end
        self._step = 0
        self._joined = 0

    @property
    def running(self) -> int:
        return len(self._decoding) + len(self._joining)

    @property
    def idle(self) -> bool:
        return not (self._passes or self.waiting)

    def run(self, until_s: float, slowdown: float = 1.0) -> None:
        """Work until `until_s`. Every request that arrives by then must be in `waiting` already."""
        self.started, self.finished = [], []
        while self._clock_s <= until_s:
            if self._passes:
                self._end_passes()
            if not self._decoding:
                if not self.waiting:
                    return
                self._clock_s = max(self._clock_s, self.waiting[0].queued_s)
            self._begin_passes(until_s, slowdown)

    def _begin_passes(self, until_s: float, slowdown: float) -> None:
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
            next_s = waiting[0].queued_s if waiting and waiting[0].queued_s > now_s else until_s
            self._passes = min(self._decoding[0][0] - self._step, ceil((next_s - now_s) / pass_s / slowdown) or 1)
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
