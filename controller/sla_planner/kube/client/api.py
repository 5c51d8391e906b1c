"""Requests to the API server as plain JSON, each with a deadline, and each failure as a cause that a person can act on.

The client library supplies credentials and TLS. Its model classes are not used: they triple the CPU time of a read.
"""

# mypy: allow-untyped-calls
import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import urllib3
from kubernetes.client import ApiClient, ApiException, Configuration
from kubernetes.config import ConfigException, list_kube_config_contexts, load_incluster_config, load_kube_config
from kubernetes.config.incluster_config import SERVICE_HOST_ENV_NAME, SERVICE_TOKEN_FILENAME

from sla_planner.errors import InputError, PlannerError
from sla_planner.planning import Missing, Reason
from sla_planner.threads import within
from sla_planner.words import duration, printable

Json: TypeAlias = dict[str, Any]

USER_AGENT = "sla-planner"  # the API server also records it as the manager of the fields that the planner writes
READ_TIMEOUT_S = 10.0  # a page of a list takes well under a second on a healthy server
WRITE_TIMEOUT_S = 4.0  # under the 5 s between a leader's last moment to write and its successor's first
_MAX_REPLY_BYTES = 32 * 2**20  # a page of 250 objects at 128 KiB each; real pods are a tenth of that
_CHUNK_BYTES = 2**16
_MAX_MESSAGE_CHARS = 400  # leaves room in an Event for the workload's name and the advice
_IDLE_CONNECTIONS = 32  # enough for a cycle's writes and the watches that renew at the same moment


class KubeError(PlannerError):
    """A request failed. `status` is the HTTP status of a refusal, and None when there was no valid answer."""

    def __init__(self, reason: Reason, detail: str, status: int | None = None) -> None:
        super().__init__(f"{detail}. {reason.advice}")
        self.cause = Missing(reason, detail)
        self.status = status


class Api:
    def __init__(self, configuration: Configuration) -> None:
        configuration.retries = False
        self._client = ApiClient(configuration)
        self._client.user_agent = USER_AGENT
        self.address = urllib3.util.parse_url(configuration.host)._replace(auth=None, query=None).url

    def get(self, path: str, query: Mapping[str, str] | None = None, timeout_s: float = READ_TIMEOUT_S) -> Json:
        return self._request("GET", path, query or {}, None, timeout_s)

    def create(self, path: str, body: Json) -> Json:
        return self._request("POST", path, {}, body, WRITE_TIMEOUT_S)

    def replace(self, path: str, body: Json) -> Json:
        return self._request("PUT", path, {}, body, WRITE_TIMEOUT_S)

    def patch(self, path: str, patch: Json | list[Json]) -> Json:
        """A list is a JSON patch, and a mapping a merge patch."""
        return self._request("PATCH", path, {}, patch, WRITE_TIMEOUT_S)

    def stream(self, path: str, query: Mapping[str, str], timeout_s: float) -> Iterator[Json]:
        """The objects of a watch, as they come."""
        unfinished = b""
        for chunk in self._chunks(self._send("GET", path, query, None, timeout_s), time.monotonic() + timeout_s):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            self._check_size(len(unfinished))
            yield from map(self._decode, lines)

    def bad_reply(self, what: str) -> KubeError:
        return KubeError(Reason.KUBERNETES_UNREACHABLE, f"the API server at {self.address} {what}")

    def _request(self, method: str, path: str, query: Mapping[str, str], body: object, timeout_s: float) -> Json:
        deadline = time.monotonic() + timeout_s

        def exchange() -> Json:
            return self._decode(self._body(self._send(method, path, query, body, timeout_s), deadline))

        try:
            return within(timeout_s, exchange)
        except TimeoutError:
            self._client.rest_client.pool_manager.clear()  # the idle connections are likely to be as dead as this one
            raise self.bad_reply(f"did not answer within {duration(timeout_s)}") from None

    def _send(
        self, method: str, path: str, query: Mapping[str, str], body: object, timeout_s: float
    ) -> urllib3.BaseHTTPResponse:
        patch_type = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
        headers = {
            "Accept": "application/json",
            "Content-Type": f"application/{patch_type if method == 'PATCH' else 'json'}",
        }
        try:
            _, url, headers, _, _ = self._client.param_serialize(
                method, path, query_params=list(query.items()), header_params=headers, auth_settings=["BearerToken"]
            )
            response: urllib3.BaseHTTPResponse = self._client.call_api(
                method, url, headers, body, _request_timeout=timeout_s
            ).response
        except (urllib3.exceptions.HTTPError, ApiException, ConfigException, OSError) as error:
            raise self._unreachable(error) from None
        if not 200 <= response.status < 300:
            raise self._refusal(response.status, self._body(response, time.monotonic() + timeout_s))
        return response

    def _body(self, response: urllib3.BaseHTTPResponse, deadline: float) -> bytes:
        body = bytearray()
        for chunk in self._chunks(response, deadline):
            body += chunk
            self._check_size(len(body))
        return bytes(body)

    def _chunks(self, response: urllib3.BaseHTTPResponse, deadline: float) -> Iterator[bytes]:
        try:
            while chunk := response.read1(_CHUNK_BYTES):
                if time.monotonic() > deadline:
                    raise self.bad_reply("did not finish its answer in time")
                yield chunk
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(error) from None
        finally:
            response.close()  # a connection whose answer was read to the end is already back in the pool

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > _MAX_REPLY_BYTES:
            raise self.bad_reply(f"sent a reply of more than {_MAX_REPLY_BYTES // 2**20} MiB")

    def _decode(self, body: bytes) -> Json:
        if (reply := _json_object(body)) is None:
            raise self.bad_reply("sent a reply that is not a JSON object; a proxy may be answering in its place")
        return reply

    def _unreachable(self, error: BaseException) -> KubeError:
        while error.__context__ is not None:
            error = error.__context__
        return self.bad_reply(f"cannot be reached: {getattr(error, 'strerror', None) or error}")

    def _refusal(self, status: int, body: bytes) -> KubeError:
        message = one_line(str((_json_object(body) or {}).get("message", "")))
        answered = f"the API server at {self.address} answered {status}"
        if status == 401:
            return KubeError(Reason.PERMISSION_DENIED, f"{answered}: it does not accept the credentials", status)
        reason = {403: Reason.PERMISSION_DENIED, 404: Reason.TARGET_NOT_FOUND}.get(status)
        if reason and message:
            return KubeError(reason, message, status)
        return KubeError(reason or Reason.KUBERNETES_UNREACHABLE, f"{answered}: {message}".removesuffix(": "), status)


def _json_object(body: bytes) -> Json | None:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def dig(value: Any, *keys: str) -> Any:
    """`value[keys[0]][keys[1]]...`, or None if a key is absent. Kubernetes omits empty fields."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def one_line(*parts: str | None) -> str:
    """Messages from the cluster, joined by colons and cut to a length that suits an Event."""
    return printable(" ".join(": ".join(filter(None, parts)).split()))[:_MAX_MESSAGE_CHARS]


def open_api(kubeconfig: Path | None) -> tuple[Api, str]:
    """The API server of `kubeconfig`, $KUBECONFIG or the pod that this runs in, and that context's namespace."""
    configuration = Configuration()
    configuration.host = ""  # the library's default is localhost
    configuration.connection_pool_maxsize = _IDLE_CONNECTIONS
    if files := str(kubeconfig or os.environ.get("KUBECONFIG", "")):
        namespace = _load_files(files, configuration)
    elif SERVICE_HOST_ENV_NAME in os.environ:
        namespace = _load_service_account(configuration)
    else:
        raise InputError("no cluster is named. Pass --kubeconfig (often ~/.kube/config), or set KUBECONFIG.")
    if not configuration.host.startswith(("https://", "http://")):
        raise InputError(f"the current context of {files} has no server URL. Check it with kubectl config view.")
    return Api(configuration), namespace


def _load_files(files: str, configuration: Configuration) -> str:
    try:
        load_kube_config(files, client_configuration=configuration, persist_config=False)
        _, current = list_kube_config_contexts(files)
        return str(current["context"].get("namespace") or "default")
    except Exception as error:
        # The loader lets through whatever a malformed file provokes, and a YAML error quotes lines that hold tokens.
        problem = str(error) if isinstance(error, ConfigException | OSError) else "it is not a valid kubeconfig"
        raise InputError(f"cannot use {files}: {problem.rstrip('.')}. Check it with kubectl config view.") from None


def _load_service_account(configuration: Configuration) -> str:
    try:
        load_incluster_config(configuration)
        return Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text(encoding="utf-8").strip()
    except (ConfigException, OSError) as error:
        raise InputError(
            f"cannot use this pod's ServiceAccount: {str(error).rstrip('.')}. "
            "Set automountServiceAccountToken, or pass --kubeconfig."
        ) from None
