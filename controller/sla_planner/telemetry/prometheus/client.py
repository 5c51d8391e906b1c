"""Queries to Prometheus, each with a deadline and a size limit. Every failure becomes a reason with its cause."""

import functools
import math
import ssl
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import requests
import urllib3
from prometheus_api_client import PrometheusConnect
from pydantic_core import from_json
from requests.adapters import HTTPAdapter

from sla_planner.errors import InputError, PlannerError
from sla_planner.planning import Missing, Reason
from sla_planner.telemetry.engines import load_engines
from sla_planner.telemetry.prometheus.clouds import CloudSigner, SignInError
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.threads import start
from sla_planner.words import duration, printable

_MAX_URL_QUERY_CHARS = 3_500  # percent-encoded, a longer query would pass the 8 kB at which proxies refuse a URL
_POOLED_CONNECTIONS = 32  # more than the queries that run at once, so that no connection is thrown away
_QUOTED_CHARS = 300
_PARALLEL_QUERIES = 4  # Prometheus runs 20 at once, and has other users

_T = TypeVar("_T")


class ReplyLimit(NamedTuple):
    mebibytes: int  # reading stops here; parsing takes about six times as much memory
    series: int


SHARED_LIMIT = ReplyLimit(32, 200_000)  # five times the largest reply at 500 policies
# A policy's own queries run beside those of seven others. This allows the buckets of 200 pods, not summed.
OWN_LIMIT = ReplyLimit(2, 5_000)
OWN_HISTORY_LIMIT = ReplyLimit(8, 5_000)  # several times a summed histogram over the longest range that is asked for


class PrometheusError(PlannerError):
    def __init__(self, reason: Reason, detail: str, too_large: bool = False) -> None:
        super().__init__(f"{detail}. {reason.advice}")
        self.too_large = too_large  # a query over less time may succeed
        self.cause = Missing(reason, detail)

    def naming(self, query: str) -> "PrometheusError":
        """Say which query it was, if the fault is that query's size."""
        if self.cause.reason is not Reason.REPLY_TOO_LARGE:
            return self
        return PrometheusError(self.cause.reason, f"{query}: {self.cause.detail}", self.too_large)


Row: TypeAlias = tuple[dict[str, str], dict[float, float]]  # labels, and values by time; a cycle may read 100,000


class Reply(NamedTuple):
    rows: list[Row]
    gaps: tuple[str, ...]  # the server's warnings that the result is incomplete


class Client:
    """What all queries to one Prometheus share. Safe to use from several threads."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.engines = load_engines(connection.engine_files)
        self.adapter = HTTPAdapter(pool_maxsize=_POOLED_CONNECTIONS, max_retries=0)
        self.refuses_post = False
        cloud = connection.auth
        self.signer = CloudSigner(cloud, connection.host, connection.signing_region) if cloud else None
        if connection.insecure:  # the user chose it, and a warning for each query would bury the log
            warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)

    def at(self, when: float | range, timeout_s: float | None = None, limit: ReplyLimit = SHARED_LIMIT) -> "Querier":
        timeout_s = self.connection.timeout_s if timeout_s is None else timeout_s
        return Querier(self, when, timeout_s, time.monotonic() + timeout_s, limit)


@dataclass(frozen=True)
class Querier:
    """Asks queries for one time, or each time in a range, by one deadline. It raises only `PrometheusError`."""

    client: Client
    when: float | range
    timeout_s: float
    deadline_s: float  # on the monotonic clock
    limit: ReplyLimit

    @property
    def end_s(self) -> float:
        return float(self.when[-1]) if isinstance(self.when, range) else self.when

    @property
    def left_s(self) -> float:
        return max(0.0, self.deadline_s - time.monotonic())

    def timed_out(self) -> PrometheusError:
        detail = f"Prometheus at {self.client.connection} did not answer within {duration(self.timeout_s)}"
        return PrometheusError(Reason.PROMETHEUS_UNREACHABLE, detail)

    def ask(self, promql: str) -> Reply:
        when, params = self.when, {"timeout": f"{math.ceil(self.left_s)}s", **self.client.connection.query_params}
        with self._exchange(self.limit) as (api, exchange):
            if not isinstance(when, range):
                return Reply(_rows(api.custom_query(promql, {**params, "time": f"{when:.3f}"}), when), exchange.gaps)
            start, end = (datetime.fromtimestamp(time_s, UTC) for time_s in (when[0], when[-1]))
            return Reply(_rows(api.custom_query_range(promql, start, end, f"{when.step}s", params)), exchange.gaps)

    def metric_names(self, since_s: float, match: str | None = None) -> frozenset[str]:
        span = {"start": math.floor(since_s), "end": math.ceil(self.end_s)} | ({"match[]": match} if match else {})
        with self._exchange(SHARED_LIMIT) as (api, _):
            return frozenset(map(str, api.get_label_values("__name__", self.client.connection.query_params | span)))

    def each(self, tasks: Iterable[Callable[[], _T]]) -> Iterator[_T | PrometheusError]:
        """Run tasks that ask queries side by side. Gives each one's result or failure, in order."""
        for future in start(tasks, _PARALLEL_QUERIES):
            try:
                yield future.result(self.left_s)
            except PrometheusError as error:
                yield error
            except TimeoutError:
                future.cancel()
                yield self.timed_out()

    def all(self, queries: Iterable[str]) -> list[Reply]:
        """Raises the first failure."""
        replies = list(self.each(functools.partial(self.ask, promql) for promql in queries))
        if failure := next((one for one in replies if isinstance(one, PrometheusError)), None):
            raise failure
        return cast(list[Reply], replies)

    @contextmanager
    def _exchange(self, limit: ReplyLimit) -> Iterator[tuple[PrometheusConnect, "_Exchange"]]:
        connection, exchange = self.client.connection, _Exchange(self, limit)
        api = PrometheusConnect(connection.base_url, dict(connection.headers), auth=self._sign, session=exchange)
        try:
            yield api, exchange
        except SignInError as error:
            detail = f"signing in to {connection.auth} failed: {_quote(str(error))}"
            raise PrometheusError(Reason.PROMETHEUS_DENIED, detail) from None
        except InputError as error:  # a secret file that is being replaced, or is gone
            raise PrometheusError(Reason.PROMETHEUS_DENIED, str(error)) from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise _transport_error(error, self) from None
        except (AttributeError, LookupError, TypeError, ValueError):
            detail = f"{connection} answered with {exchange.content_type} that is not a Prometheus result"
            raise PrometheusError(Reason.PROMETHEUS_BAD_REPLY, detail) from None

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.client.signer:
            # End a little early, so that the error names the sign-in before the caller's own wait ends.
            self.client.signer.sign(request, 0.9 * self.left_s)
        return self.client.connection.authorize(request)


class _Exchange(requests.Session):
    """The session of one query. It adds what the client library lacks: a deadline, a size limit and the warnings."""

    def __init__(self, querier: Querier, limit: ReplyLimit) -> None:
        super().__init__()
        self._querier, self._client, self._limit = querier, querier.client, limit
        self._connection = connection = querier.client.connection
        self.verify = str(connection.ca_file) if connection.ca_file else not connection.insecure
        if connection.cert_file:
            self.cert = (str(connection.cert_file), str(connection.key_file or connection.cert_file))
        self.content_type = "data"
        self.gaps: tuple[str, ...] = ()

    def get_adapter(self, url: str) -> HTTPAdapter:
        return self._client.adapter

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Follow no redirect: it would carry the tenant headers to another host, and leads to a sign-in page."""

    def request(self, method: str, url: str, **options: Any) -> SimpleNamespace:  # type: ignore[override]
        params = options["params"]
        if len(params.get("query", "")) <= _MAX_URL_QUERY_CHARS or self._client.refuses_post:
            response, body = self._send(method, url, options)
        else:
            in_url = self._connection.query_params  # a proxy reads the tenant from the URL
            form = {name: value for name, value in params.items() if name not in in_url}
            response, body = self._send("POST", url, options | {"params": in_url, "data": form})
            if response.status_code in (403, 405):  # OpenShift's tenancy port lets a viewer use GET only
                response, body = self._send(method, url, options)
                if response.status_code == 200:
                    self._client.refuses_post = True
        if response.status_code != 200:
            raise self._refusal(response, body)
        document = from_json(body)  # a third of the time that `json` takes, and rows share their repeated strings
        if document["status"] != "success":
            raise self._refusal(response, body)
        if "query" in params and (series := len(document["data"]["result"])) > self._limit.series:
            detail = f"the reply has {series:,} series, and the limit is {self._limit.series:,}"
            raise PrometheusError(Reason.REPLY_TOO_LARGE, detail, too_large=True)
        # Prometheus 2 puts its remarks on a query's style among the warnings.
        gaps = [str(text) for text in document.get("warnings") or () if not str(text).startswith("PromQL ")]
        gaps += ["some storage nodes did not answer"] if document.get("isPartial") else []
        self.gaps = tuple(_quote(self._connection.redact(text, response.request)) for text in gaps)
        return SimpleNamespace(status_code=200, json=lambda: document)  # all that the client library reads

    def _send(self, method: str, url: str, options: dict[str, Any]) -> tuple[requests.Response, bytearray]:
        options = {**options, "stream": True, "timeout": self._time_left_s()}
        with super().request(method, url, **options) as response:
            self.content_type = _quote(response.headers.get("Content-Type", "data").partition(";")[0])
            body = bytearray()
            while chunk := response.raw.read1(1 << 20, decode_content=True):
                self._time_left_s()
                body += chunk
                if len(body) > self._limit.mebibytes << 20:
                    detail = f"the reply is larger than {self._limit.mebibytes} MiB"
                    raise PrometheusError(Reason.REPLY_TOO_LARGE, detail, too_large=True)
            return response, body

    def _time_left_s(self) -> float:
        if not (left_s := self._querier.left_s):
            raise self._querier.timed_out()
        return left_s

    def _refusal(self, response: requests.Response, body: bytearray) -> PrometheusError:
        status = response.status_code
        try:
            said, from_prometheus = str(from_json(body)["error"]), True
        except (LookupError, TypeError, ValueError):
            said, from_prometheus = "" if "html" in self.content_type else body.decode(errors="replace"), False
        if response.is_redirect:
            said = f"a redirect to {response.headers['Location'].partition('?')[0]}"
        if status in (401, 403, 407):
            reason = Reason.PROMETHEUS_DENIED
        elif status == 429 or status >= 500:
            reason = Reason.PROMETHEUS_UNREACHABLE
        elif status in (400, 422) and from_prometheus:
            reason = Reason.QUERY_FAILED
        else:
            reason = Reason.PROMETHEUS_BAD_REPLY
        said = _quote(self._connection.redact(said, response.request))
        detail = f"Prometheus at {self._connection} answered {status}{said and ': '}{said}"
        return PrometheusError(reason, detail, too_large=from_prometheus and status in (422, 503))


def _rows(result: list[Any], instant_s: float | None = None) -> list[Row]:
    """The result of a query at `instant_s`, or of a range query."""
    if instant_s is None:
        rows = [(row["metric"], {t: float(v) for t, v in row["values"]}) for row in result if "values" in row]
        natives = [(row["metric"], row["histograms"]) for row in result if "values" not in row]
    elif result and not isinstance(result[0], dict):  # a scalar
        return [({}, {instant_s: float(result[1])})]
    elif result and "values" in result[0]:
        raise PrometheusError(Reason.QUERY_FAILED, "it gives a range of samples; wrap it in rate() or the like")
    else:
        rows = [(row["metric"], {instant_s: float(row["value"][1])}) for row in result if "value" in row]
        natives = [(row["metric"], [(instant_s, row["histogram"][1])]) for row in result if "value" not in row]
    rows += (row for native in natives for row in _native_rows(*native))
    if rows and not all(isinstance(value, str) for value in rows[0][0].values()):
        raise TypeError("a label is not text")
    return rows


def _native_rows(labels: dict[str, str], samples: list[Any]) -> list[Row]:
    """A native histogram as classic cumulative buckets, with its sum under `le="sum"`. It omits its empty buckets."""
    by_le: dict[str, dict[float, float]] = {}
    for time_s, histogram in samples:
        below, cumulative = 0.0, {}
        for _, lower, upper, count in histogram.get("buckets", ()):
            cumulative[lower] = below
            cumulative[upper] = below = below + float(count)
        for le, value in (cumulative | {"+Inf": float(histogram["count"]), "sum": float(histogram["sum"])}).items():
            by_le.setdefault(le, {})[time_s] = value
    return [(labels | {"le": le}, values) for le, values in by_le.items()]


def _transport_error(cause: BaseException, querier: Querier) -> PrometheusError:
    """Report only the innermost cause: the outer ones quote the whole URL, with its parameters."""
    connection = querier.client.connection
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    if isinstance(cause, TimeoutError):
        return querier.timed_out()
    if isinstance(cause, ssl.SSLCertVerificationError):
        detail = f"the certificate of {connection} is not trusted ({cause.verify_message}); see --prometheus-ca-file"
        return PrometheusError(Reason.PROMETHEUS_DENIED, detail)
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        why = str(cause.reason).lower().replace("_", " ")
        hint = "see --prometheus-cert-file" if "alert" in why else "does it serve plain http?"
        return PrometheusError(Reason.PROMETHEUS_DENIED, f"TLS with {connection} failed ({why}); {hint}")
    why = getattr(cause, "strerror", None) or f"the exchange broke off ({type(cause).__name__})"
    return PrometheusError(Reason.PROMETHEUS_UNREACHABLE, f"cannot reach Prometheus at {connection}: {why}")


def _quote(text: str) -> str:
    """A server's message as one short line."""
    return printable(" ".join(text[:_QUOTED_CHARS].split())) + "..." * (len(text) > _QUOTED_CHARS)
