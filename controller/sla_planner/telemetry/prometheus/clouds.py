"""Credentials for Amazon's, Google's and Azure's managed Prometheus, each from the cloud's own library.

A library finds the pod's workload identity, caches its token and renews it. Each is an optional extra, so it is
imported only when it is chosen.
"""

import functools
import logging
import math
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import UTC
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from requests import PreparedRequest

from sla_planner.errors import InputError
from sla_planner.threads import start

_LIBRARIES = {"aws": "botocore", "google": "google.auth", "azure": "azure.identity"}  # by the name of the extra
_CALL_TIMEOUT_S = 5  # for each call to a token endpoint, so that a stuck one does not block the next attempt
_RENEWAL_CHECK_S = 5  # how often to ask the library while a credential is valid, which also spaces out retries
_EXPIRY_MARGIN_S = 30  # a credential must outlast the query, and the clocks may differ
_TOKENS = re.compile(r"eyJ[\w.-]+|ya29\.[\w.-]+|[\w+/=-]{100,}")  # a JWT, Google's access token, or any long key


class SignInError(Exception):
    """The cloud gave no credential. The message holds no token."""


class _Credential(NamedTuple):
    sign: Callable[[PreparedRequest], None]
    expires_at_s: float


_Source: TypeAlias = Callable[[], _Credential]


def check_installed(cloud: str) -> None:
    if cloud not in _LIBRARIES:
        raise InputError(f"--prometheus-auth must be one of {', '.join(_LIBRARIES)}")
    try:
        import_module(_LIBRARIES[cloud])
    except ImportError:
        raise InputError(
            f"--prometheus-auth {cloud} needs the {cloud} extra; install it with pip install '.[{cloud}]', "
            f"or build the image with --build-arg EXTRAS={cloud}"
        ) from None


class CloudSigner:
    """Signs requests. One thread at a time calls the library, and a query waits for it only without a valid credential.

    The libraries renew minutes before expiry, so a shorter outage of the token endpoint loses no query.
    """

    def __init__(self, cloud: str, host: str, aws_region: str) -> None:
        sources = {"aws": lambda: _aws(aws_region), "google": _google, "azure": lambda: _azure(host)}
        self._source = functools.cache(sources[cloud])  # a failure is not cached, so the next query tries again
        self._lock = threading.Lock()
        self._credential: _Credential | None = None
        self._renewal: Future[_Credential] | None = None
        self._renewal_started_s = -math.inf
        for logger in (_LIBRARIES[cloud], "msal"):  # they repeat SignInError, with the endpoint's whole answer
            logging.getLogger(logger).setLevel(logging.CRITICAL)

    def sign(self, request: PreparedRequest, timeout_s: float) -> None:
        with self._lock:
            held = self._credential
            if held and held.expires_at_s - time.time() < _EXPIRY_MARGIN_S:
                held = None
            due = not held or time.monotonic() - self._renewal_started_s >= _RENEWAL_CHECK_S
            if self._renewal is None or (due and self._renewal.done()):
                (self._renewal,) = start([self._renew], 1)
                self._renewal_started_s = time.monotonic()
            renewal = self._renewal
        try:
            (held or renewal.result(timeout_s)).sign(request)
        except TimeoutError:
            raise SignInError("no credential came before the query's deadline") from None

    def _renew(self) -> _Credential:
        try:
            self._credential = self._source()()
        except Exception as error:  # the libraries share no base class, and also raise OSError, KeyError and others
            raise SignInError(_TOKENS.sub("***", str(error) or type(error).__name__)) from None
        return self._credential


def _aws(region: str) -> _Source:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.config import Config
    from botocore.session import Session

    session = Session()
    session.set_config_variable("region", region)  # so that a web identity is exchanged at this region's STS
    session.set_default_client_config(
        Config(connect_timeout=_CALL_TIMEOUT_S, read_timeout=_CALL_TIMEOUT_S, retries={"total_max_attempts": 1})
    )
    if (credentials := session.get_credentials()) is None:
        raise SignInError("no credentials were found; give the ServiceAccount an IAM role")

    def fetch() -> _Credential:
        signer = SigV4Auth(credentials.get_frozen_credentials(), "aps", region)

        def sign(request: PreparedRequest) -> None:
            request.url = str(request.url).replace("+", "%20")  # SigV4 signs a space as %20; `requests` writes +
            signed = AWSRequest(request.method, request.url, data=request.body)
            signer.add_auth(signed)
            request.headers.update(signed.headers.items())

        expiry = getattr(credentials, "_expiry_time", None)  # botocore has no public name for it; static keys have none
        return _Credential(sign, expiry.timestamp() if expiry else math.inf)

    return fetch


def _google() -> _Source:
    import google.auth
    from google.auth.credentials import with_scopes_if_required
    from google.auth.transport.requests import Request

    class TimedRequest(Request):
        def __call__(self, *args: Any, **options: Any) -> Any:
            return super().__call__(*args, **{"timeout": _CALL_TIMEOUT_S} | options)  # type: ignore[no-untyped-call]

    # Given scopes, `default` would also look up the project, which needs a permission that reading metrics does not.
    found, _ = google.auth.default(request=TimedRequest())
    credentials = with_scopes_if_required(found, ["https://www.googleapis.com/auth/monitoring.read"])

    def fetch() -> _Credential:
        if not credentials.valid:
            credentials.refresh(TimedRequest())
        headers: dict[str, str] = {}
        credentials.apply(headers)
        expires_at_s = credentials.expiry.replace(tzinfo=UTC).timestamp() if credentials.expiry else math.inf
        return _Credential(lambda request: request.headers.update(headers), expires_at_s)

    return fetch


def _azure(host: str) -> _Source:
    from azure.identity import DefaultAzureCredential

    # The government and Chinese clouds have audiences of their own, named like their workspaces' hosts.
    domain = host.rpartition(".")[2] if host.endswith((".azure.us", ".azure.cn")) else "com"
    credentials = DefaultAzureCredential(
        connection_timeout=_CALL_TIMEOUT_S, read_timeout=_CALL_TIMEOUT_S, retry_total=0
    )

    def fetch() -> _Credential:
        token = credentials.get_token_info(f"https://prometheus.monitor.azure.{domain}/.default")
        headers = {"Authorization": f"Bearer {token.token}"}
        return _Credential(lambda request: request.headers.update(headers), token.expires_on)

    return fetch
