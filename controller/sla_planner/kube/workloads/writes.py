"""Writing a replica count."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from sla_planner.kube.client import objects
from sla_planner.kube.client.api import Api, Json, KubeError, dig
from sla_planner.kube.workloads.observed import Observed, Write
from sla_planner.kube.workloads.pods import DELETION_COST
from sla_planner.kube.workloads.targets import Replicas
from sla_planner.planning import Cause, Reason

_log = logging.getLogger(__name__)

_GOES_FIRST = "-1013"  # below the default of 0, and unusual, so that it can be told from other tools' values
_FAILED_TEST = "the server rejected our request due to an error in our request"  # all that a failed `test` op says


class Scaler:
    """`pause_s` is how long a workload is left alone once something keeps reverting the writes to it."""

    def __init__(self, api: Api, may_write: Callable[[], bool], pause_s: float = 600.0) -> None:
        self._api, self._may_write, self._pause_s = api, may_write, pause_s

    def scale(self, observed: Observed, count: int, load_by_pod: Mapping[str, float]) -> Cause | None:
        """Write the count, or return why it was not written. In a shrink, the pods with the least load go first."""
        replicas = observed.target.replicas
        name = f"{replicas.holder.kind.name} {replicas.holder.name}"
        if count < replicas.count:
            self._mark_least_busy(observed, count, load_by_pod)
        if not self._may_write():
            observed.memory.answered(None)
            return Cause(Reason.WRITE_FAILED, "this planner is stopping, or is no longer the leader")
        try:
            version = dig(self._api.patch(*_compare_and_swap(replicas, count)), "metadata", "resourceVersion")
            if not isinstance(version, str):
                raise self._api.bad_reply("did not confirm the write")
        except KubeError as error:
            if error.status is not None and error.status < 500:
                observed.memory.answered(None)
            if error.status == 409 or (error.status == 422 and _FAILED_TEST in error.cause.detail):
                detail = f"{name} no longer has the {replicas.count} replicas that were read"
                return Cause(Reason.WRITE_CONFLICT, detail)
            reason = error.cause.reason if error.status in (401, 403, 404) else Reason.WRITE_FAILED
            return Cause(reason, error.cause.detail)
        written = replace(replicas, count=count, version=version)
        observed.memory.answered(Write(replicas.count, written, self._pause_s, time.monotonic()))
        return None

    def _mark_least_busy(self, observed: Observed, count: int, load_by_pod: Mapping[str, float]) -> None:
        """A ReplicaSet removes unready pods first, and then those with the lowest deletion cost."""
        ready = [pod for pod in observed.pods if pod.ready and pod.owner and pod.owner[0] == objects.DEPLOYMENT.name]
        ours = [pod for pod in ready if pod.deletion_cost in (None, _GOES_FIRST)]
        by_load = sorted((pod.name for pod in ours if pod.name in load_by_pod), key=load_by_pod.__getitem__)
        leaving = by_load[: max(0, len(ready) - count)]
        try:
            for pod in ours:
                cost = _GOES_FIRST if pod.name in leaving else None
                if cost != pod.deletion_cost and self._may_write():
                    path = objects.POD.path(observed.target.replicas.holder.namespace, pod.name)
                    self._api.patch(path, {"metadata": {"annotations": {DELETION_COST: cost}}})
        except KubeError as error:
            name = observed.target.ref.name
            _log.warning("Kubernetes will choose which pod of %s goes: %s", name, error.cause.detail)


def _compare_and_swap(replicas: Replicas, count: int) -> tuple[str, list[Json]]:
    """A path and a JSON patch. A resourceVersion would not do: it conflicts whenever the status has moved."""
    if replicas.pointer:
        path, pointer, tests = replicas.holder.path, replicas.pointer, replicas.tests
    else:
        path, pointer = f"{replicas.holder.path}/scale", "/spec/replicas"
        tests = (("/spec", {"replicas": replicas.count} if replicas.count else {}),)  # a Scale leaves a zero out
    unchanged = [("/metadata/uid", replicas.holder.uid), *tests]
    patch: list[Json] = [{"op": "test", "path": field, "value": value} for field, value in unchanged]
    return path, [*patch, {"op": "add", "path": pointer, "value": count}]
