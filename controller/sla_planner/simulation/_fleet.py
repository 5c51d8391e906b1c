"""Replicas behind round-robin routers: prefill handing over to decode, or one pool that does both."""

from collections.abc import Iterable
from operator import attrgetter

from sla_planner.policy import Role
from sla_planner.simulation._hardware import Hardware
from sla_planner.simulation._replica import Replica, Request


class Pool:
    """One component's replicas. A retired one takes no more requests, and goes once it has drained."""

    def __init__(self, hardware: Hardware, role: Role) -> None:
        self.ready: list[Replica] = []
        self.draining: list[Replica] = []
        self.unrouted: list[Request] = []  # held while no replica is ready
        self._hardware = hardware
        self._decodes = role != Role.PREFILL
        self._turn = 0

    @property
    def replicas(self) -> list[Replica]:
        return self.ready + self.draining

    def add(self) -> Replica:
        self.ready.append(Replica(self._hardware, self._decodes))
        return self.ready[-1]

    def retire(self, replica: Replica) -> None:
        self.ready.remove(replica)
        self.draining.append(replica)

    def resize(self, ready: int) -> None:
        while len(self.ready) < ready:
            self.add()
        while len(self.ready) > ready:
            self.retire(self.ready[-1])

    def serve(self, requests: list[Request], until_s: float, slowdown: float = 1.0) -> list[Request]:
        """Deal out `requests`, oldest first, and return those that finish by `until_s`."""
        self.unrouted += requests
        if count := len(self.ready):
            for index, replica in enumerate(self.ready):
                replica.waiting.extend(self.unrouted[(index - self._turn) % count :: count])
            self._turn = (self._turn + len(self.unrouted)) % count
            self.unrouted = []
        for request in self.unrouted:
            request.queued_s = until_s
        finished = []
        for replica in self.replicas:
            replica.run(until_s, slowdown)
            finished += replica.finished
        self.draining = [replica for replica in self.draining if not replica.idle]
        return finished


class Fleet:
    def __init__(self, hardware: Hardware, roles: Iterable[Role]) -> None:
        self.pools = {role: Pool(hardware, role) for role in roles}

    def serve(self, requests: list[Request], until_s: float, slowdown: float = 1.0) -> list[Request]:
        """Take the requests that arrive by `until_s`, oldest first, and return those that finish by then."""
        if Role.AGGREGATED in self.pools:
            return self.pools[Role.AGGREGATED].serve(requests, until_s, slowdown)
        prefilled = self.pools[Role.PREFILL].serve(requests, until_s, slowdown)
        prefilled.sort(key=attrgetter("finish_s"))
        for request in prefilled:
            request.queued_s = request.finish_s
        return self.pools[Role.DECODE].serve(prefilled, until_s, slowdown)
