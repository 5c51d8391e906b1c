"""Leader election on a Lease.

The client library's election keeps leading while its connection hangs. Here leadership is a deadline on the monotonic
clock, counted from before the last successful renewal was sent, and it ends 5 s before a standby may take over.
Standbys time the Lease by their own clocks too, so the machines' clocks need not agree.
"""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

from sla_planner.kube.client.api import WRITE_TIMEOUT_S, Api, Json, KubeError, dig
from sla_planner.kube.client.objects import Kind
from sla_planner.planning import Reason

_log = logging.getLogger(__name__)

# Kubernetes' own controllers use the same three.
_DURATION_S = 15
_LEAD_S = 10.0
_RETRY_S = 2.0

LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases")
_SHARD = "sla-planner.dev/shard"


class Lease:
    """Competes for the Lease while it is entered. `shard` says which policies this planner serves."""

    def __init__(self, api: Api, namespace: str, name: str, shard: str, on_failure: Callable[[Reason], None]) -> None:
        self._on_failure = on_failure
        self._api, self._namespace, self._name, self._shard = api, namespace, name, shard
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._leads_until = 0.0
        self._seen: Json = {}
        self._seen_since = 0.0
        self._said = ""
        self._taken_over = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True, name="lease")

    def held(self) -> bool:
        return time.monotonic() < self._leads_until

    def sleep(self, seconds: float) -> None:
        """Ends early on taking over, so that a successor does not wait out its interval before it acts."""
        if self._taken_over.wait(seconds):
            self._taken_over.clear()

    def __enter__(self) -> Self:
        self._compete()  # fail at the start if the Lease cannot be read or created
        self._taken_over.clear()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Hand over at once. The caller's writes must have ended."""
        self._stopping.set()
        self._thread.join(_RETRY_S)
        held, self._leads_until = self.held(), 0.0
        if held and not self._thread.is_alive():
            with suppress(KubeError):  # then it expires instead
                self._write(self._seen, holderIdentity="")

    def _run(self) -> None:
        while not self._stopping.wait(_RETRY_S):
            try:
                self._compete()
            except KubeError as error:
                self._on_failure(error.cause.reason)
                self._say(logging.WARNING, f"the Lease cannot be read or renewed, so writing stops: {error}")

    def _compete(self) -> None:
        lease = self._read()
        holder = dig(lease, "spec", "holderIdentity")
        if lease.get("spec") != self._seen.get("spec"):
            self._seen, self._seen_since = lease, time.monotonic()
        duration_s = dig(lease, "spec", "leaseDurationSeconds") or _DURATION_S
        if holder and holder != self._identity and time.monotonic() - self._seen_since < duration_s:
            self._stand_by(holder, dig(lease, "metadata", "annotations", _SHARD))
            return
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        changes: Json = {"holderIdentity": self._identity, "leaseDurationSeconds": _DURATION_S, "renewTime": now}
        if holder != self._identity:
            changes |= {"acquireTime": now, "leaseTransitions": (dig(lease, "spec", "leaseTransitions") or 0) + 1}
        sent = time.monotonic()
        try:
            self._write(lease, **changes)
        except KubeError as error:
            if error.status == 409:  # another planner was quicker
                return
            raise
        self._leads_until = sent + _LEAD_S
        if holder != self._identity:
            self._taken_over.set()
        self._say(logging.INFO, f"leading, as {self._identity}")

    def _stand_by(self, holder: str, holders_shard: str | None) -> None:
        self._leads_until = 0.0
        if holders_shard in (None, self._shard):
            self._say(logging.INFO, f"standing by: {holder} leads")
        else:
            self._say(
                logging.WARNING,
                f"standing by: {holder} leads, but serves {holders_shard} and not {self._shard}. "
                "Give each shard its own --lease.",
            )

    def _read(self) -> Json:
        """The Lease, or a new one. One that was deleted under its holder stays that holder's until it would expire."""
        try:
            lease = self._api.get(LEASE.path(self._namespace, self._name), timeout_s=WRITE_TIMEOUT_S)
        except KubeError as error:
            if error.status != 404:
                raise
            return {"metadata": {"name": self._name}, "spec": self._seen.get("spec", {})}
        return self._checked(lease)

    def _write(self, lease: Json, **changes: object) -> None:
        """Conditional on the resourceVersion that was read, or on there being no Lease."""
        annotations = (dig(lease, "metadata", "annotations") or {}) | {_SHARD: self._shard}
        body = {"metadata": lease["metadata"] | {"annotations": annotations}, "spec": lease.get("spec", {}) | changes}
        if "resourceVersion" in lease["metadata"]:
            self._seen = self._checked(self._api.replace(LEASE.path(self._namespace, self._name), body))
        else:
            self._seen = self._checked(self._api.create(LEASE.path(self._namespace), body))

    def _checked(self, reply: Json) -> Json:
        if reply.get("kind") != LEASE.name:
            raise self._api.bad_reply("sent something other than the Lease")
        return reply

    def _say(self, level: int, message: str) -> None:
        if message != self._said:
            _log.log(level, "%s", message)
        self._said = message
