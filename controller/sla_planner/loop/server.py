"""The planner's read-only HTTP endpoints: metrics, probes, and the last decisions for `explain`."""

import json
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, TypeAlias
from urllib.parse import unquote

from sla_planner.errors import PlannerError
from sla_planner.records.files import Record, encode_record

_STALLED_INTERVALS = 3
_STALL_MARGIN_S = 60.0  # more than all of a cycle's deadlines together
_CLIENT_TIMEOUT_S = 10
_STOP_POLL_S = 0.2
_TEXT, _JSON = "text/plain; charset=utf-8", "application/json"

_Scrape: TypeAlias = Callable[[str], tuple[bytes, str]]  # from the Accept header to a body and its type
_Records: TypeAlias = Callable[[], Mapping[str, Record]]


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


@contextmanager
def serve(address: tuple[str, int], scrape: _Scrape, health: Health, records: _Records) -> Iterator[None]:
    try:
        server = _Server(address, scrape, health, records)
    except OSError as error:
        raise PlannerError(
            f"cannot listen on {address[0]}:{address[1]}: {error.strerror}. Give --listen another address."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(_STOP_POLL_S,), daemon=True, name="http").start()
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], scrape: _Scrape, health: Health, records: _Records) -> None:
        self._scrape, self._health, self._records = scrape, health, records
        if ":" in address[0] or (not address[0] and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        super().__init__(address, _Handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)  # a pod's address may be of either kind
        super().server_bind()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a client may hang up at any time
            super().handle_error(request, client_address)

    def answer(self, path: str, accept: str) -> tuple[HTTPStatus, bytes, str]:
        if path == "/metrics":
            return HTTPStatus.OK, *self._scrape(accept)
        if path == "/healthz":
            return _probe(self._health.alive, b"the loop has stalled\n")
        if path == "/readyz":
            return _probe(self._health.alive and self._health.ready, b"the first decisions are yet to be made\n")
        if path == "/decisions":
            return HTTPStatus.OK, json.dumps(sorted(self._records())).encode(), _JSON
        if record := self._records().get(path.removeprefix("/decisions/")):
            return HTTPStatus.OK, encode_record(record), _JSON
        return (
            HTTPStatus.NOT_FOUND,
            b"try /metrics, /healthz, /readyz, /decisions or /decisions/NAMESPACE/NAME\n",
            _TEXT,
        )


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _CLIENT_TIMEOUT_S

    def do_GET(self) -> None:
        path = unquote(self.path.partition("?")[0])
        status, body, content_type = self.server.answer(path, self.headers.get("Accept", ""))
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes and probes would drown the decisions."""


def _probe(passes: bool, complaint: bytes) -> tuple[HTTPStatus, bytes, str]:
    return (HTTPStatus.OK, b"ok\n", _TEXT) if passes else (HTTPStatus.SERVICE_UNAVAILABLE, complaint, _TEXT)
