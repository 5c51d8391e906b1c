"""Prometheus's address and credentials. They are checked once, so that a mistake is reported at the start."""

import json
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from requests import PreparedRequest
from requests.auth import HTTPBasicAuth

from sla_planner.errors import InputError
from sla_planner.telemetry.prometheus.clouds import check_installed

_MAX_SECRET_CHARS = 65_536  # several times the largest header that proxies accept
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"([!-~]([ -~]*[!-~])?)?")
_MATCHER = re.compile(r"""\s*([A-Za-z_]\w*)\s*(=~|!~|!=|=)\s*(?:"([^"]*)"|'([^']*)'|([^"',{}\s]+))\s*""", re.ASCII)
_AWS_HOST = re.compile(r"aps-workspaces(?:-fips)?\.([a-z0-9-]+)\.")
_OWN_PARAMS = {"query", "time", "start", "end", "step"}
_SHORTEST_SECRET = 4  # blanking out "1" would garble a message and hide nothing


@dataclass(frozen=True, repr=False)
class Connection:
    """`url` may hold a path prefix, `user:password@` and query parameters. Secret files are read for each request."""

    url: str
    token_file: Path | None = None
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    insecure: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)
    params: tuple[tuple[str, str], ...] = ()
    timeout_s: float = 10.0
    delay_s: float = 0.0  # how far behind the present to read
    matchers: tuple[str, ...] = ()  # such as `cluster="prod"`; they narrow every query that the planner writes
    auth: str | None = None  # the cloud to sign in to: aws, google or azure
    aws_region: str | None = None
    engine_files: tuple[Path, ...] = ()  # the user's own descriptions of engines

    def __post_init__(self) -> None:
        self._check_url()
        self._check_credentials()
        self._check_tls()
        for matcher in self.matchers:
            _as_promql(matcher)
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                raise InputError("a --prometheus-header is not valid; write it like 'X-Scope-OrgID: team', in ASCII")
        if taken := _OWN_PARAMS & set(self.query_params):
            raise InputError(f"the planner sets the Prometheus parameter {min(taken)!r} itself; leave it out")

    def __repr__(self) -> str:
        return self.base_url

    @property
    def base_url(self) -> str:
        """The address without credentials or parameters, which is safe to show."""
        parts = self._parts
        path = re.sub(r"(/api/v1(/query)?)?/*$", "", parts.path, count=1)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"

    @property
    def query_params(self) -> dict[str, list[str]]:
        params: dict[str, list[str]] = {}
        for name, value in [*parse_qsl(self._parts.query), *self.params]:
            params.setdefault(name, []).append(value)
        return params

    @property
    def scope(self) -> str:
        """The matchers as PromQL, to go between a selector's braces."""
        return ",".join(map(_as_promql, self.matchers))

    @property
    def host(self) -> str:
        return self._parts.hostname or ""

    @property
    def signing_region(self) -> str:
        """The AWS region of the workspace, which need not be the cluster's."""
        in_host = _AWS_HOST.search(self.host)
        found = in_host[1] if in_host else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "")
        return self.aws_region or found

    def authorize(self, request: PreparedRequest) -> PreparedRequest:
        if self.token_file:
            request.headers["Authorization"] = f"Bearer {self._token(self.token_file)}"
        elif self._user:
            HTTPBasicAuth(self._user.encode(), self._password().encode())(request)
        return request

    def redact(self, text: str, request: PreparedRequest) -> str:
        """`text` from the server, without whatever it echoes of the credentials sent with `request`."""
        secrets = [*self.headers.values(), *(value for values in self.query_params.values() for value in values)]
        sent = (str(request.headers.get(name, "")) for name in ("Authorization", "X-Amz-Security-Token"))
        secrets += [*(value.rpartition(" ")[2] for value in sent), self._password()]
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return text

    @property
    def _parts(self) -> SplitResult:
        return urlsplit(self.url.strip())

    @property
    def _user(self) -> str:
        return self.username or unquote(self._parts.username or "")

    def _password(self) -> str:
        if self.password_file:
            return _read_secret(self.password_file, "--prometheus-password-file")
        return unquote(self._parts.password or "")

    def _token(self, path: Path) -> str:
        token = _read_secret(path, "--prometheus-token-file").strip().removeprefix("Bearer ")
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError(f"--prometheus-token-file {path} must hold the token alone, on one line")
        return token

    def _check_url(self) -> None:
        try:
            parts = self._parts
            # An "@" after the host means that a password's "/", "?" or "#" cut the address short.
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            valid = valid and "@" not in parts.path + parts.fragment and not re.search(r"\s", self.base_url)
        except ValueError:
            valid = False
        if not valid:
            raise InputError(
                "--prometheus-url is not an http or https URL; write it like http://prometheus.monitoring:9090, "
                "with any password percent-encoded"
            )

    def _check_credentials(self) -> None:
        in_header = any(name.lower() == "authorization" for name in self.headers)
        if bool(self.token_file) + bool(self._user) + in_header + bool(self.auth) > 1:
            raise InputError(
                "give Prometheus only one of a token file, a user name, an Authorization header and --prometheus-auth"
            )
        if self.auth:
            check_installed(self.auth)
        if self.auth == "aws" and not self.signing_region:
            raise InputError("--prometheus-url does not name an AWS region; give --prometheus-aws-region")
        if self.aws_region and self.auth != "aws":
            raise InputError("--prometheus-aws-region needs --prometheus-auth aws")
        if self.password_file and not self._user:
            raise InputError("--prometheus-password-file needs --prometheus-username")
        if self.username and not self._password():
            raise InputError("--prometheus-username needs --prometheus-password-file")
        if self.token_file:
            self._token(self.token_file)

    def _check_tls(self) -> None:
        if self.insecure and self.ca_file:
            raise InputError("--prometheus-insecure would ignore --prometheus-ca-file; give only one of them")
        if self.key_file and not self.cert_file:
            raise InputError("--prometheus-key-file needs --prometheus-cert-file")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca_file:
                context.load_verify_locations(self.ca_file)
        except OSError as error:
            raise InputError(f"--prometheus-ca-file {self.ca_file} is not a PEM certificate: {error}") from None
        try:
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            raise InputError(
                f"--prometheus-cert-file and --prometheus-key-file are not a PEM certificate and its unencrypted key: "
                f"{error}"
            ) from None


def _as_promql(matcher: str) -> str:
    """The value is taken literally, with or without quotes."""
    if not (match := _MATCHER.fullmatch(matcher)):
        raise InputError(f"--prometheus-matcher {matcher!r} is not one label matcher; write it like 'cluster=prod'")
    label, operator, *values = match.groups("")
    return f"{label}{operator}{json.dumps(''.join(values), ensure_ascii=False)}"


def _read_secret(path: Path, option: str) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_SECRET_CHARS + 1)
    except OSError as error:
        raise InputError(f"cannot read {option} {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{option} {path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > _MAX_SECRET_CHARS:
        raise InputError(f"{option} {path} is longer than {_MAX_SECRET_CHARS:,} characters; is it the right file?")
    if not text.strip():
        raise InputError(f"{option} {path} is empty")
    return text.rstrip("\n")
