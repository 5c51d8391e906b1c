"""A loopback proxy that can misbehave as real servers and the things in front of them do."""

import contextlib
import http.client
import socket
import ssl
import threading
from dataclasses import dataclass
from enum import Enum
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.stack import free_port

_HOP_HEADERS = {"connection", "content-length", "date", "host", "keep-alive", "server", "transfer-encoding"}
_MEGABYTE = 1 << 20


class Fault(Enum):
    REFUSE = "refuse"
    HANG = "hang"
    DRIP = "drip"
    TOO_MANY_REQUESTS = "429"
    UNAVAILABLE = "503"
    HTML = "html"
    OVERSIZED = "oversized"


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def params(self):
        """The parameters in the URL and in a form body."""
        form = self.body.decode() if "urlencoded" in self.headers.get("Content-Type", "") else ""
        return {name: values[-1] for name, values in parse_qs(f"{urlsplit(self.path).query}&{form}").items()}


class FaultProxy:
    """Forwards to `upstream_url` until `fault` is set.

    `only(request)` limits the fault to some requests. `intercept(request)` may answer in the upstream's place with
    `(status, body)`. `tls` is the context to serve with, and `upstream_tls` the one to connect with.
    """

    def __init__(self, upstream_url, tls=None, upstream_tls=None):
        self.upstream = urlsplit(upstream_url)
        self.tls = tls
        self.upstream_tls = upstream_tls
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.only = None
        self.intercept = None
        self.requests = []
        self.sockets = set()
        self.changed = threading.Event()
        self._fault = None
        self._server = None

    def __enter__(self):
        self._listen(True)
        return self

    def __exit__(self, *_):
        self._listen(False)
        self._cut()

    @property
    def fault(self):
        return self._fault

    @fault.setter
    def fault(self, fault):
        previous, self._fault = self._fault, fault
        self._listen(fault is not Fault.REFUSE or self.only is not None)
        if fault is not previous:
            self._cut()

    def _listen(self, wanted):
        if wanted and self._server is None:
            self._server = _Server(self)
            threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        elif not wanted and self._server is not None:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def _cut(self):
        changed, self.changed = self.changed, threading.Event()
        changed.set()
        for connection in list(self.sockets):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, proxy):
        super().__init__(("127.0.0.1", proxy.port), _Handler)
        self.proxy = proxy

    def finish_request(self, request, client_address):
        # Either end may hang up at any moment: that is what is being tested.
        with contextlib.suppress(OSError, http.client.HTTPException):
            if self.proxy.tls:
                request = self.proxy.tls.wrap_socket(request, server_side=True)
            with request, self.tracked(request):
                super().finish_request(request, client_address)

    @contextlib.contextmanager
    def tracked(self, connection):
        self.proxy.sockets.add(connection)
        try:
            yield
        finally:
            self.proxy.sockets.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        proxy = self.server.proxy
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        proxy.requests.append(request)
        changed, fault = proxy.changed, proxy.fault
        if fault and (proxy.only is None or proxy.only(request)):
            self._misbehave(fault, changed)
        elif proxy.intercept and (answer := proxy.intercept(request)):
            self._answer(*answer)
        else:
            self._forward(request, proxy)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def log_message(self, *_):
        pass

    def _misbehave(self, fault, changed):
        match fault:
            case Fault.REFUSE:
                self.close_connection = True
            case Fault.HANG:
                changed.wait()
                self.close_connection = True
            case Fault.DRIP:
                self._stream(200, [("Content-Type", "application/json")], _drip(changed))
            case Fault.TOO_MANY_REQUESTS:
                self._answer(429, b"too many requests", "text/plain", [("Retry-After", "120")])
            case Fault.UNAVAILABLE:
                self._answer(503, b"no healthy upstream", "text/plain")
            case Fault.HTML:
                self._answer(200, b"<!doctype html><html><body>Sign in</body></html>", "text/html")
            case Fault.OVERSIZED:
                self._stream(200, [("Content-Type", "application/json")], _gigabyte())

    def _forward(self, request, proxy):
        address = proxy.upstream.netloc
        if proxy.upstream.scheme == "https":
            upstream = http.client.HTTPSConnection(address, context=proxy.upstream_tls or ssl.create_default_context())
        else:
            upstream = http.client.HTTPConnection(address)
        with contextlib.closing(upstream):
            upstream.request(request.method, request.path, request.body or None, dict(_end_to_end(request.headers)))
            with self.server.tracked(upstream.sock):
                reply = upstream.getresponse()
                self._stream(reply.status, _end_to_end(reply.headers), iter(lambda: reply.read1(_MEGABYTE), b""))

    def _answer(self, status, body, content_type="application/json", headers=()):
        self._begin(status, [("Content-Type", content_type), ("Content-Length", len(body)), *headers])
        self.wfile.write(body)

    def _stream(self, status, headers, chunks):
        self._begin(status, [*headers, ("Transfer-Encoding", "chunked")])
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_HEADERS]


def _drip(changed):
    while not changed.wait(0.1):
        yield b" "


def _gigabyte():
    yield b'{"padding": "'
    yield from [b"x" * _MEGABYTE] * 1024
    yield b'"}'
