"""The one way in to Prometheus for the rest of the planner."""

import logging
import time
from collections.abc import Iterator, Sequence

from sla_planner.planning import Missing, Reason
from sla_planner.telemetry import inspection, live
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.engines import load_engines
from sla_planner.telemetry.gather import SeriesMemory
from sla_planner.telemetry.inspection import Inspection, ServingPod
from sla_planner.telemetry.live import Observation
from sla_planner.telemetry.prometheus.client import Client, Deadline, PrometheusError, Querier
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.telemetry.readings.traffic import nothing_read

_log = logging.getLogger(__name__)


class Telemetry:
    """Keep one for the life of the process, and call `read` from one thread. The other methods remember nothing, may
    run beside it, and raise `PlannerError` when Prometheus fails."""

    def __init__(self, connection: Connection, interval_s: float = 15.0) -> None:
        load_engines(connection.engine_files)  # so that a bad file is reported at the start
        self.client = Client(connection)
        self._interval_s = interval_s
        self._memory = SeriesMemory()

    def check(self) -> None:
        """Raise unless Prometheus answers a query."""
        self._querier(time.time()).all(["vector(1)"])

    def read(self, subjects: Sequence[Subject], time_s: float, timeout_s: float | None = None) -> Iterator[Observation]:
        """One observation for each subject, as soon as it is ready. A failure is in the readings, never raised."""
        if not subjects:
            return
        querier, memory = self._querier(time_s, timeout_s), self._memory
        unread = {id(subject): subject for subject in subjects}
        try:
            gathered = live.collect(querier, subjects, self._interval_s, memory)
            for one, answers in live.with_answers(querier, gathered, self._interval_s, memory):
                observation = live.observe(one, answers, querier.end_s, memory)
                unread.pop(id(one.subject), None)
                yield observation
        except Exception as error:
            if not isinstance(error, PrometheusError):
                _log.exception("reading Prometheus failed")
            cause = error.cause if isinstance(error, PrometheusError) else Missing(Reason.INTERNAL_ERROR, repr(error))
            for subject in unread.values():
                yield Observation(subject, nothing_read(subject.policy.workloads, cause, self._interval_s), {})

    def inspect(self, subject: Subject, time_s: float) -> Inspection:
        return inspection.inspect(self._querier(time_s), subject, self._interval_s)

    def discover(self, namespace: str, time_s: float) -> list[ServingPod]:
        return inspection.discover(self._querier(time_s), namespace)

    def _querier(self, time_s: float, timeout_s: float | None = None) -> Querier:
        connection = self.client.connection
        return Querier(self.client, time_s - connection.delay_s, Deadline.after(timeout_s or connection.timeout_s))
