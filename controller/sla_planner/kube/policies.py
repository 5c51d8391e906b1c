"""SLAPolicy resources: following them, and writing their status and Events."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Self

from sla_planner.errors import InputError, PlannerError
from sla_planner.kube.client.api import READ_TIMEOUT_S, Api, Json, KubeError, dig
from sla_planner.kube.client.objects import POLICY, Kind, ObjectRef, Selector
from sla_planner.kube.client.watch import MALFORMED, Watch
from sla_planner.planning import Cause, Missing, Reason
from sla_planner.policy import (
    PAUSE_ANNOTATION,
    SCALE_OWNED_ANNOTATION,
    Metadata,
    Mode,
    Policy,
    ScaleTargetRef,
    parse_policy,
)

_log = logging.getLogger(__name__)

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # a second copy of the whole policy
_EVENT = Kind("Event", "v1", "events")
_PAUSE_S = 0.02  # 50 writes a second at most, as for Kubernetes' own controllers
_MAX_WAITING = 5000  # ten for each of 500 policies; past that the server is down, and the oldest write is dropped
_FLUSH_S = 2.0  # how long shutdown waits for the queue to empty
_WARNING_GAP_S = 300.0
_MAX_MESSAGE_CHARS = 1000  # an Event's limit is 1,024


@dataclass(frozen=True, slots=True)
class Accepted:
    """A resource's last valid version. It is kept in the status, so that it outlasts the planner."""

    generation: int
    policy: Policy

    def as_status(self) -> Json:
        given = self.policy.metadata.annotations
        annotations = {key: given[key] for key in (PAUSE_ANNOTATION, SCALE_OWNED_ANNOTATION) if key in given}
        return {"generation": self.generation, "annotations": annotations, "spec": self.policy.to_resource()["spec"]}


@dataclass(frozen=True, slots=True)
class PolicyResource:
    ref: ObjectRef
    generation: int
    status: Json
    policy: Policy | None  # when it is invalid: its targets and its GPU pool alone, paused, if even those can be read
    invalid: Cause | None = None
    metadata: Metadata | None = None  # None if it is invalid

    @property
    def key(self) -> str:
        return f"{self.ref.namespace}/{self.ref.name}"

    @property
    def accepted(self) -> Accepted | None:
        with suppress(*MALFORMED):
            kept = self.status["lastValid"]
            metadata = {"name": self.ref.name, "namespace": self.ref.namespace, "annotations": kept.get("annotations")}
            document = {"apiVersion": POLICY.api_version, "kind": POLICY.name, "metadata": metadata}
            return Accepted(kept["generation"], parse_policy(document | {"spec": kept["spec"]}))
        return None

    @property
    def left_behind(self) -> dict[ScaleTargetRef, int | None]:
        with suppress(*MALFORMED):
            listed = self.status["leftBehind"]
            return {ScaleTargetRef.model_validate(each["scaleTargetRef"]): each.get("replicas") for each in listed}
        return {}


class PolicyResources:
    """Those that `selector` matches, in the given namespaces or in all."""

    def __init__(self, api: Api, namespaces: Sequence[str], selector: Selector) -> None:
        self._selector = selector
        self._watches = [Watch(api, POLICY, name, self._read) for name in dict.fromkeys(namespaces or [""])]

    def problems(self) -> list[PlannerError]:
        """What keeps each namespace from being read. Raises the first if none can be."""
        deadline = time.monotonic() + READ_TIMEOUT_S + 1
        problems: list[PlannerError] = []
        for watch in self._watches:
            watch.wait(deadline)
            try:
                watch.items()
            except KubeError as error:
                not_installed = f"{error.cause.detail}. Install its CRD, or pass --policy FILE."
                problems.append(PlannerError(not_installed) if error.status == 404 else error)
        if len(problems) == len(self._watches):
            raise problems[0]
        return problems

    def __iter__(self) -> Iterator[tuple[PolicyResource, Missing | None]]:
        """Each resource, with the cause if its watch is failing. It may then have been paused or deleted unseen."""
        for watch in self._watches:
            try:
                resources, doubt = watch.items(), None
            except KubeError as error:
                resources, doubt = watch.last_known() or {}, error.cause
            yield from ((resource, doubt) for resource in resources.values() if resource)

    def close(self) -> None:
        for watch in self._watches:
            watch.close()

    def _read(self, kind: Kind, item: Json) -> PolicyResource | None:
        metadata = item["metadata"]
        if "deletionTimestamp" in metadata or not self._selector.matches(metadata.get("labels", {})):
            return None
        metadata.get("annotations", {}).pop(_LAST_APPLIED, None)
        facts = ObjectRef.of(kind, item), metadata["generation"], item.get("status", {})
        try:
            policy = parse_policy(item)
        except InputError as error:
            invalid = Cause(Reason.INVALID_POLICY, " ".join(str(error).split()))
            return PolicyResource(*facts, _outline(item), invalid, _metadata(metadata))
        return PolicyResource(*facts, policy, metadata=policy.metadata)


def _metadata(given: Json) -> Metadata | None:
    with suppress(ValueError):
        return Metadata.model_validate({key: given.get(key) for key in Metadata.model_fields})
    return None


def _outline(item: Json) -> Policy | None:
    """A paused policy with only an invalid one's targets and pool, so that the pool still counts its GPUs."""
    components = {role: _holdings(spec) for role, spec in (dig(item, "spec", "components") or {}).items()}
    outline = {
        "metadata": item["metadata"] | {"annotations": {PAUSE_ANNOTATION: "true"}},
        "spec": {
            "objective": {"ttft": "1s", "itl": "100ms"},  # never planned for
            "components": components,
            "mode": dig(item, "spec", "mode") or Mode.SCALE,
            "gpuBudget": {"pool": dig(item, "spec", "gpuBudget", "pool")},
        },
    }
    with suppress(InputError):
        return parse_policy(item | outline)
    return None


def _holdings(component: Json) -> Json:
    """A component or a variant, with only the fields that say which GPUs it holds."""
    if "variants" in component:
        return {"variants": [_holdings(variant) for variant in component["variants"]]}
    return {"maxReplicas": 1} | {
        key: component[key] for key in ("name", "scaleTargetRef", "gpusPerReplica") if key in component
    }


class Reporter:
    """Writes Events and statuses on a thread of its own, so that a slow API server delays no cycle."""

    def __init__(self, api: Api, may_write: Callable[[], bool], on_failure: Callable[[Reason], None]) -> None:
        self._api, self._may_write, self._on_failure = api, may_write, on_failure
        self._waiting: dict[object, Callable[[], object]] = {}
        self._changed = threading.Condition()
        self._stopping = False
        self._quiet_until = 0.0
        self._thread = threading.Thread(target=self._run, daemon=True, name="reporter")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(_FLUSH_S)

    def event(self, about: ObjectRef, reason: str, message: str, warning: bool = False) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        event = {
            "metadata": {"generateName": f"{about.name}-"},
            "involvedObject": {
                "apiVersion": about.kind.api_version,
                "kind": about.kind.name,
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_MAX_MESSAGE_CHARS],
            "source": {"component": "sla-planner"},
            "reportingComponent": "sla-planner",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._queue(object(), partial(self._api.create, _EVENT.path(about.namespace), event))

    def status(self, resource: PolicyResource, status: Json) -> None:
        """Replaces any status of the same resource that is still waiting."""
        patch: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": resource.ref.uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        self._queue(resource.ref, partial(self._api.patch, f"{resource.ref.path}/status", patch))

    def _queue(self, key: object, write: Callable[[], object]) -> None:
        if not self._may_write():
            return
        with self._changed:
            self._waiting[key] = write
            if len(self._waiting) > _MAX_WAITING:
                del self._waiting[next(iter(self._waiting))]
            self._changed.notify()

    def _run(self) -> None:
        while write := self._next():
            try:
                if self._may_write():
                    write()
            except KubeError as error:
                if error.status != 404:  # else it was deleted meanwhile
                    self._note_failure(error)
            time.sleep(_PAUSE_S)

    def _note_failure(self, error: KubeError) -> None:
        self._on_failure(error.cause.reason)
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _WARNING_GAP_S
            _log.warning("an Event or a policy's status was not written: %s", error)

    def _next(self) -> Callable[[], object] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopping)
            return self._waiting.pop(next(iter(self._waiting))) if self._waiting else None
