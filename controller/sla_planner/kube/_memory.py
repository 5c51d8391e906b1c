"""What is known about a workload beyond what the caches show: past start-ups, and the planner's own last write."""

import statistics
import time
from collections.abc import Iterable
from dataclasses import replace

from sla_planner.kube._pods import Pod
from sla_planner.kube._targets import Replicas

_STARTUPS_KEPT = 5  # the median of five outvotes one slow image pull, and follows a new image within three pods
_DOUBT_S = 60.0  # the API server gives up on a request after this long


class Memory:
    def __init__(self) -> None:
        self._startups: dict[str, tuple[float, float]] = {}  # by pod: when it became ready, and how long that took
        self._written: Replicas | None = None
        self._doubtful = (0, 0.0)  # a count, and until when its write may yet take effect

    def startup_s(self, pods: Iterable[Pod]) -> float | None:
        """The usual time from creation to ready. It outlasts the pods, as it must for a model at zero."""
        measured = {pod.uid: (pod.ready_since_s, pod.startup_s) for pod in pods if pod.ready_since_s and pod.startup_s}
        # A pod's first measurement stands, since losing readiness and regaining it moves its timestamp.
        latest = sorted((measured | self._startups).items(), key=lambda item: item[1])[-_STARTUPS_KEPT:]
        self._startups = dict(latest)
        return statistics.median(took_s for _, (_, took_s) in latest) if latest else None

    def writing(self, count: int) -> None:
        self._doubtful = max(count, self.doubtful_count), time.monotonic() + _DOUBT_S

    def answered(self, written: Replicas | None) -> None:
        """The server has made the write, or never will."""
        self._written = written or self._written
        self._doubtful = (0, 0.0)

    @property
    def doubtful_count(self) -> int:
        """The most that a write with no answer may have set the count to."""
        count, until = self._doubtful
        return count if time.monotonic() < until else 0

    def newest(self, cached: Replicas) -> Replicas:
        """The cached count, unless the cache has yet to show the last write."""
        written = self._written
        if written and written.holder == cached.holder and _is_before(cached.version, written.version):
            return replace(cached, count=written.count)
        return cached


def _is_before(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)
