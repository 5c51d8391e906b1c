"""The planner's read-only HTTP endpoints: metrics, probes, and the last decisions for `explain`."""

import json
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import unquote

from sla_planner.errors import PlannerError
from sla_planner.records.files import Record, encode_record

_STALLED_INTERVALS = 3
_STALL_MARGIN_S = 60.0  # more than all of a cycle's deadlines together
_CLIENT_TIMEOUT_S = 10
_STOP_POLL_S = 0.2
_TEXT, _JSON = "text/plain; charset=utf-8", "application/json"
_ROUTES = b"try /metrics, /healthz, /readyz, /decisions or /decisions/NAMESPACE/NAME\n"


class Endpoints:
    def __init__(
        self, interval_s: float, scrape: Callable[[str], tuple[bytes, str]], records: Callable[[], Mapping[str, Record]]
    ) -> None:
        self._scrape, self._records = scrape, records
        self._allowed_s = _STALLED_INTERVALS * interval_s + _STALL_MARGIN_S
        self._ready, self._progressed_at = False, time.monotonic()

    def cycle_ended(self, all_decided: bool) -> None:
        self._ready, self._progressed_at = self._ready or all_decided, time.monotonic()

    def answer(self, path: str, accept: str = "") -> tuple[HTTPStatus, bytes, str]:
        if path == "/metrics":
            return HTTPStatus.OK, *self._scrape(accept)
        if path in ("/healthz", "/readyz"):
            if time.monotonic() - self._progressed_at >= self._allowed_s:
                return HTTPStatus.SERVICE_UNAVAILABLE, b"the loop has stalled\n", _TEXT
            if path == "/readyz" and not self._ready:
                return HTTPStatus.SERVICE_UNAVAILABLE, b"the first decisions are yet to be made\n", _TEXT
            return HTTPStatus.OK, b"ok\n", _TEXT
        if path == "/decisions":
            return HTTPStatus.OK, json.dumps(sorted(self._records())).encode(), _JSON
        if record := self._records().get(path.removeprefix("/decisions/")):
            return HTTPStatus.OK, encode_record(record), _JSON
        return HTTPStatus.NOT_FOUND, _ROUTES, _TEXT


class Server(ThreadingTCPServer):
    """Serves from its creation until `shutdown`."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, endpoints: Endpoints) -> None:
        self.endpoints = endpoints
        if ":" in host or (not host and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            message = f"cannot listen on {host}:{port}: {error.strerror}. Give --listen another address."
            raise PlannerError(message) from None
        threading.Thread(target=self.serve_forever, args=(_STOP_POLL_S,), daemon=True, name="http").start()

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)  # a pod's address may be of either kind
        super().server_bind()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = _CLIENT_TIMEOUT_S

    def handle(self) -> None:
        with suppress(OSError):  # a client may hang up at any time
            super().handle()

    def do_GET(self) -> None:
        path = unquote(self.path.partition("?")[0])
        status, body, content_type = self.server.endpoints.answer(path, self.headers.get("Accept", ""))
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Requests are not logged: scrapes and probes would outnumber the decisions."""
