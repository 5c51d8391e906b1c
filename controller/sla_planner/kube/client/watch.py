"""A copy of one kind of object, kept up to date by a watch, that knows when it can no longer be trusted.

A hung connection looks like one with no changes. So each watch asks the server to close it after a few seconds, and the
copy is trusted only while the server does so on time.
"""

import logging
import random
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from sla_planner.errors import InputError
from sla_planner.kube.client.api import Api, Json, KubeError
from sla_planner.kube.client.objects import Kind, locate, not_served

_log = logging.getLogger(__name__)
T = TypeVar("T")

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, InputError)  # raised by JSON of the wrong shape

_WATCH_S = 10  # with the grace, a hang is noticed within one default cycle
_GRACE_S = 5.0  # how late a busy server may close a watch
_PAGE_SIZE = 250  # bounds the memory that a list takes before it is trimmed
_FIRST_RETRY_S = 0.25
_LAST_RETRY_S = 5.0  # how long the planner may go without data after the server is back
_ABSENT_RETRY_S = 30.0  # for an optional kind that is not installed or not allowed, which seldom changes


class Watch(Generic[T]):
    """Keeps `trim(kind, object)` for each object, by name; by `namespace/name` if `namespace` is "", for all."""

    def __init__(
        self, api: Api, kind: Kind, namespace: str, trim: Callable[[Kind, Json], T], optional: bool = False
    ) -> None:
        self._api, self._kind, self._namespace, self._trim = api, kind, namespace, trim
        self._optional = optional
        self._items: dict[str, T] | None = None
        self._failure: KubeError | None = None
        self._trusted_until = 0.0
        self._settled = threading.Event()
        self._closed = threading.Event()
        threading.Thread(target=self._run, daemon=True, name=f"watch-{kind.name}").start()

    def wait(self, deadline: float) -> None:
        """Wait for the first list to succeed or fail."""
        self._settled.wait(max(0.0, deadline - time.monotonic()))

    def items(self) -> dict[str, T]:
        """The objects as they are now. Raises KubeError when that is not known."""
        if failure := self._failure:
            raise KubeError(failure.cause.reason, failure.cause.detail, failure.status)
        if self._items is None or time.monotonic() > self._trusted_until:
            raise self._api.bad_reply("is not answering")
        return self._items.copy()

    def last_known(self) -> dict[str, T] | None:
        """The objects as they last were, however long ago."""
        return None if self._items is None else self._items.copy()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        retry_s = _FIRST_RETRY_S
        while not self._closed.is_set():
            started = time.monotonic()
            try:
                self._list_and_follow()
            except KubeError as error:
                self._fail(error)
            except MALFORMED as error:
                self._fail(self._api.bad_reply(f"sent a {self._kind.name} that cannot be read ({error!r})"))
            if self._optional and self._failure and self._failure.status in (403, 404):
                retry_s = _ABSENT_RETRY_S
            elif time.monotonic() - started > _WATCH_S:
                retry_s = _FIRST_RETRY_S
            else:
                retry_s = min(2 * retry_s, _LAST_RETRY_S)
            self._closed.wait(retry_s * random.uniform(0.5, 1))

    def _fail(self, error: KubeError) -> None:
        if error.status == 404:
            self._items = None  # deleting a CRD deletes its objects
            if self._kind.plural:  # otherwise `locate` has already given a more exact message
                error = not_served(self._kind)
        self._failure = error
        self._settled.set()

    def _list_and_follow(self) -> None:
        kind = locate(self._api, self._kind)
        items, version = self._list(kind)
        self._items = items
        try:
            while not self._closed.is_set():
                self._trusted_until = time.monotonic() + _WATCH_S + _GRACE_S
                self._failure = None
                self._settled.set()
                version = self._follow(kind, items, version)
        except KubeError as error:
            # Watches often break. It counts as an outage only if the next list fails too.
            _log.debug("the watch on %s broke: %s", kind.plural, error)

    def _list(self, kind: Kind) -> tuple[dict[str, T], str]:
        items: dict[str, T] = {}
        query = {"limit": str(_PAGE_SIZE), "fieldSelector": kind.field_selector}
        while True:
            page = self._api.get(kind.path(self._namespace), query)
            items.update({self._key(item): self._trim(kind, item) for item in page["items"] or ()})
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"]["continue"]

    def _follow(self, kind: Kind, items: dict[str, T], version: str) -> str:
        """Apply one watch's events, and return the version to go on from."""
        started = time.monotonic()
        query = {
            "watch": "true",
            "fieldSelector": kind.field_selector,
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(_WATCH_S),
        }
        for event in self._api.stream(kind.path(self._namespace), query, _WATCH_S + _GRACE_S):
            item = event["object"]
            if event["type"] == "ERROR":
                raise self._api.bad_reply(f"ended a watch: {item.get('message')}")
            if event["type"] == "DELETED":
                items.pop(self._key(item), None)
            elif event["type"] != "BOOKMARK":
                items[self._key(item)] = self._trim(kind, item)
            version = item["metadata"]["resourceVersion"]
        if time.monotonic() - started < _WATCH_S / 2:
            raise self._api.bad_reply("ended a watch early")
        return version

    def _key(self, item: Json) -> str:
        name: str = item["metadata"]["name"]
        return name if self._namespace else f"{item['metadata']['namespace']}/{name}"
