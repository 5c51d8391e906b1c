"""Prometheus as companies run it, and as it fails."""

import codecs
import json
import ssl
import time

import click
import pytest
from click.testing import CliRunner

from sla_planner.cli.options import prometheus_options
from sla_planner.errors import InputError
from sla_planner.planning import Reason
from sla_planner.telemetry.live import Telemetry
from sla_planner.telemetry.prometheus.client import Client, PrometheusError
from sla_planner.telemetry.prometheus.connection import Connection
from tests.stack import BASIC_AUTH, Prometheus
from tests.stack.faults import Fault, FaultProxy
from tests.telemetry.scenes import Scene, Stage, about, pod, reason, reasons, subject, vllm

ONE = subject(aggregated=["a-1"])
SCENE = Scene(pod("a-1", vllm()))
SECRET = "s3cr3t-value"


@pytest.fixture(scope="module")
def plain():
    with Prometheus(history="".join(SCENE.lines()), path_prefix="/prom") as server:
        yield server


@pytest.fixture(scope="module")
def secured(certificates):
    with Prometheus.secured(certificates, client_certificate=True) as server:
        yield server


@pytest.fixture
def proxy(plain):
    with FaultProxy(plain.url) as proxy:
        yield proxy


@pytest.fixture
def saved(tmp_path):
    def save(content, name="secret"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def staged(url, **settings):
    stage = Stage(url, SCENE)
    stage.telemetry = Telemetry(Connection(url, **{"timeout_s": 60} | settings))
    return stage


def check(connection):
    Client(connection).at(time.time()).all(["vector(1)"])


def failure(connection):
    with pytest.raises(PrometheusError) as raised:
        check(connection)
    return raised.value.cause


@pytest.mark.parametrize(
    ("fault", "expected", "told"),
    [
        (Fault.REFUSE, Reason.PROMETHEUS_UNREACHABLE, "Connection refused"),
        (Fault.HANG, Reason.PROMETHEUS_UNREACHABLE, "did not answer within 300 ms"),
        (Fault.DRIP, Reason.PROMETHEUS_UNREACHABLE, "did not answer within 300 ms"),
        (Fault.TOO_MANY_REQUESTS, Reason.PROMETHEUS_UNREACHABLE, "answered 429"),
        (Fault.UNAVAILABLE, Reason.PROMETHEUS_UNREACHABLE, "answered 503: no healthy upstream"),
        (Fault.HTML, Reason.PROMETHEUS_BAD_REPLY, "text/html that is not a Prometheus result"),
        (Fault.OVERSIZED, Reason.REPLY_TOO_LARGE, "larger than 32 MiB"),
    ],
)
def test_each_fault_is_a_missing_reading_with_its_cause_and_passes(proxy, fault, expected, told):
    stage = staged(f"{proxy.url}/prom?key={SECRET}")
    if fault is Fault.OVERSIZED:  # each expression of an oversized query is asked again, which would be 32 MiB each
        proxy.only = lambda request: "timestamp(vllm:" in request.params["query"]
    proxy.fault = fault
    (observation,) = stage.telemetry.read([ONE], stage.time(), timeout_s=0.3 if "within" in told else 60)
    arrivals = observation.readings.traffic.arrivals_per_s
    assert (reason(arrivals), observation.readings.doubts) == (expected, (arrivals,))
    assert told in arrivals.detail
    assert SECRET not in arrivals.detail
    proxy.fault = None
    assert stage.read(ONE).traffic.arrivals_per_s == about(5)


def reply(result, **more):
    return json.dumps({"status": "success", "data": {"resultType": "vector", "result": result}} | more).encode()


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"status": "success"}',
        b'{"status": "error", "error": "store is down"}',
        b"[" * 100_000,
        reply(None),
        reply([{"metric": {}, "value": [1, "many"]}]),
        reply([{"metric": {"sla_metric": "0", "pod": 7}, "value": [1, "1"]}]),
        reply([{"metric": {}, "value": [1, "1"]}])[:-9],
    ],
    ids=range(9),
)
def test_a_reply_of_the_wrong_shape_is_a_bad_reply(proxy, body):
    proxy.intercept = lambda request: (200, body)
    assert reason(staged(f"{proxy.url}/prom").read(ONE).traffic.arrivals_per_s) is Reason.PROMETHEUS_BAD_REPLY


@pytest.mark.parametrize(
    ("remark", "doubts"),
    [
        ({"warnings": ["store 10.0.0.3 is unreachable"]}, [Reason.PARTIAL_RESPONSE]),
        ({"isPartial": True}, [Reason.PARTIAL_RESPONSE]),
        ({"warnings": ["PromQL info: metric might not be a counter"]}, []),
    ],
)
def test_a_partial_response_is_a_doubt(proxy, remark, doubts):
    proxy.intercept = lambda request: (200, reply([], **remark)) if "kv_cache" in request.params["query"] else None
    readings = staged(f"{proxy.url}/prom").read(ONE)
    assert (reasons(readings.doubts), readings.traffic.arrivals_per_s) == (doubts, about(5))


def test_what_one_failed_query_leaves_is_kept(proxy):
    proxy.only = lambda request: "time_to_first_token_seconds_bucket" in request.params["query"]
    proxy.fault = Fault.UNAVAILABLE
    readings = staged(f"{proxy.url}/prom").read(ONE)
    assert reasons(readings.doubts) == [reason(readings.traffic.ttft_s)] == [Reason.PROMETHEUS_UNREACHABLE]
    assert readings.traffic.input_tokens.mean == about(1000)


def test_a_rotating_token_a_tenant_header_and_a_parameter_keep_working(proxy, saved):
    accepted = ["first-token"]

    def gate(request):
        sent = request.headers["Authorization"], request.headers["X-Scope-OrgID"], request.params.get("namespace")
        return None if sent == (f"Bearer {accepted[0]}", "team-a", "serving") else (401, f"bad: {sent}".encode())

    proxy.intercept = gate
    token = saved("first-token\n")
    stage = staged(
        f"{proxy.url}/prom/", token_file=token, headers={"X-Scope-OrgID": "team-a"}, params=(("namespace", "serving"),)
    )
    assert stage.read(ONE).doubts == ()
    accepted[0] = "second-token"
    (doubt,) = stage.read(ONE).doubts
    assert (doubt.reason, doubt.detail.partition("answered ")[2]) == (
        Reason.PROMETHEUS_DENIED,
        "401: bad: ('Bearer ***', '***', '***')",
    )
    token.unlink()
    assert "cannot read --prometheus-token-file" in stage.read(ONE).doubts[0].detail
    saved(codecs.BOM_UTF8 + b"second-token\r\n")
    assert stage.read(ONE).doubts == ()


@pytest.mark.parametrize("ending", ["/prom/", "/prom/api/v1", "/prom/api/v1/query"])
def test_the_url_may_be_copied_with_the_api_s_path(proxy, ending):
    check(Connection(proxy.url + ending, timeout_s=60))
    assert proxy.requests[0].path.startswith("/prom/api/v1/query?")


def test_a_missing_path_prefix_is_a_bad_reply(proxy):
    cause = failure(Connection(proxy.url, timeout_s=60))
    assert (cause.reason, "answered 404" in cause.detail) == (Reason.PROMETHEUS_BAD_REPLY, True)


@pytest.fixture
def credentials(certificates, saved):
    return {
        "username": BASIC_AUTH[0],
        "password_file": saved(f"{BASIC_AUTH[1]}\r\n"),
        "ca_file": certificates.ca,
        "cert_file": certificates.client_cert,
        "key_file": certificates.client_key,
        "timeout_s": 60,
    }


@pytest.mark.parametrize("changes", [{}, {"ca_file": None, "insecure": True}])
def test_a_private_ca_a_client_certificate_and_a_password_are_accepted(secured, credentials, changes):
    (observation,) = Telemetry(Connection(secured.url, **credentials | changes)).read([ONE], time.time())
    assert reasons(observation.readings.doubts) == [Reason.NO_SERIES]


def test_the_password_may_be_in_the_url_and_is_never_shown(secured, credentials):
    def connection(password):
        url = secured.url.replace("//", f"//{BASIC_AUTH[0]}:{password}@")
        return Connection(url, **credentials | {"username": None, "password_file": None})

    check(connection(BASIC_AUTH[1]))
    cause = failure(connection(SECRET))
    assert (cause.reason, cause.detail) == (
        Reason.PROMETHEUS_DENIED,
        f"Prometheus at {secured.url} answered 401: Unauthorized",
    )
    assert f"{connection(SECRET)} {connection(SECRET)!r}" == f"{secured.url} {secured.url}"


def test_certificates_are_verified_by_default(secured, credentials):
    cause = failure(Connection(secured.url, **credentials | {"ca_file": None}))
    assert (cause.reason, "--prometheus-ca-file" in cause.detail) == (Reason.PROMETHEUS_DENIED, True)


def test_a_missing_client_certificate_is_named(plain, certificates):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates.ca)
    context.load_cert_chain(certificates.server_cert, certificates.server_key)
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_2
    with FaultProxy(plain.url, tls=context) as proxy:
        assert "--prometheus-cert-file" in failure(Connection(proxy.url, ca_file=certificates.ca, timeout_s=60)).detail


def test_https_to_a_plain_port_says_so(plain):
    assert "does it serve plain http?" in failure(Connection(plain.url.replace("http", "https"), timeout_s=60)).detail


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"url": "127.0.0.1:9"}, "not an http or https URL"),
        ({"url": f"http://user:{SECRET}/x@127.0.0.1:9"}, "percent-encoded"),
        ({"url": f"http://user:1/{SECRET}@127.0.0.1:9"}, "percent-encoded"),
        ({"headers": {"X-Key": f"{SECRET}\nHost: x"}}, "--prometheus-header is not valid"),
        ({"params": (("time", "1"),)}, "sets the Prometheus parameter 'time' itself"),
        ({"username": "me"}, "needs --prometheus-password-file"),
        ({"token_file": b""}, "is empty"),
        ({"token_file": f"{SECRET}\nanother".encode()}, "must hold the token alone"),
        ({"token_file": SECRET.encode("utf-16")}, "save it as UTF-8"),
        ({"token_file": b"x" * 100_000}, "longer than 65,536 characters"),
        ({"token_file": b"x", "headers": {"authorization": SECRET}}, "only one of"),
        ({"ca_file": b"not a certificate"}, "is not a PEM certificate"),
        ({"ca_file": b"", "insecure": True}, "give only one of them"),
        ({"cert_file": b"not a certificate"}, "not a PEM certificate and its unencrypted key"),
    ],
)
def test_a_wrong_setting_is_refused_at_once_without_showing_a_secret(saved, settings, told):
    files = {name: saved(value, name) for name, value in settings.items() if name.endswith("_file")}
    with pytest.raises(InputError, match=told) as raised:
        Connection(**{"url": "http://127.0.0.1:9"} | settings | files)
    assert SECRET not in str(raised.value)


@click.command()
@prometheus_options
def show(prometheus):
    click.echo(json.dumps([str(prometheus), prometheus.headers, prometheus.query_params, prometheus.timeout_s]))


def test_options_and_variables_make_the_same_connection():
    options = ["--prometheus-url", "http://127.0.0.1:9", "--prometheus-timeout", "2s"]
    options += [
        "--prometheus-header",
        "X-Org: team a",
        "--prometheus-header",
        "X-Key=a:b",
        "--prometheus-param",
        "a=b=c",
    ]
    variables = {"URL": "http://127.0.0.1:9", "TIMEOUT": "2s", "HEADER": "X-Org: team a\nX-Key=a:b\n", "PARAM": "a=b=c"}
    environment = {f"SLA_PLANNER_PROMETHEUS_{name}": value for name, value in variables.items()}
    for result in (CliRunner().invoke(show, options), CliRunner().invoke(show, env=environment)):
        assert json.loads(result.output) == [
            "http://127.0.0.1:9",
            {"X-Org": "team a", "X-Key": "a:b"},
            {"a": ["b=c"]},
            2,
        ]


@pytest.mark.parametrize(
    ("option", "value"), [("header", SECRET), ("param", SECRET), ("timeout", "10"), ("timeout", "0s")]
)
def test_a_malformed_option_is_bad_usage(option, value):
    result = CliRunner().invoke(show, ["--prometheus-url", "http://127.0.0.1:9", f"--prometheus-{option}", value])
    assert (result.exit_code, f"--prometheus-{option}" in result.output, SECRET in result.output) == (2, True, False)
