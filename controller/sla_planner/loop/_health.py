"""Whether the loop is alive and whether it has started deciding. Neither depends on Prometheus or the API server."""

import time

_STALLED_INTERVALS = 3
_STALL_MARGIN_S = 60.0  # more than all of a cycle's deadlines together


class Health:
    def __init__(self, interval_s: float) -> None:
        self.ready = False
        self._allowed_s = _STALLED_INTERVALS * interval_s + _STALL_MARGIN_S
        self._progressed_at = time.monotonic()

    def cycle_ended(self) -> None:
        self._progressed_at = time.monotonic()

    @property
    def alive(self) -> bool:
        return time.monotonic() - self._progressed_at < self._allowed_s
