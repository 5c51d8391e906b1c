"""Managed Prometheus, through the clouds' real libraries, and OpenShift's tenancy port. No cloud is contacted."""

import os
import socket
import ssl
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import requests
from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.errors import InputError
from sla_planner.planning import Reason
from sla_planner.telemetry.prometheus import clouds
from sla_planner.telemetry.prometheus.client import Client, PrometheusError
from sla_planner.telemetry.prometheus.connection import Connection
from tests.stack import Prometheus, wait_for
from tests.stack.faults import Fault, FaultProxy
from tests.telemetry.prometheus.clouds import IDENTITY, Aws, AwsPodIdentity, Azure, Google
from tests.telemetry.scenes import Scene, Stage, about, pod, subject, vllm

CLOUDS = {"aws": Aws, "google": Google, "azure": Azure}
SCENE = Scene(pod("a-1", vllm()))
SHORT_QUERY = 'label_replace(vector(1 + 2), "note", "a b+c/é~*", "", "")'
LONG_QUERY = SHORT_QUERY + " + 0" * 1000
each_cloud = pytest.mark.parametrize("name", CLOUDS)


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch, tmp_path, certificates):
    """Hide this machine's own credentials, turn off metadata lookups, and fail if another host is looked up."""
    for name in os.environ:
        if name.startswith(("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_", "AZURE_", "MSI_", "IDENTITY_", "BOTO_")):
            monkeypatch.delenv(name)
    settings = {
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential",
        "REQUESTS_CA_BUNDLE": str(certificates.ca),
        "NO_PROXY": "*",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("google.auth.compute_engine._metadata._NO_GCE_CHECK", True)  # it is read on import
    others, resolve = [], socket.getaddrinfo

    def resolve_loopback(host, *args, **options):
        if host != "127.0.0.1":
            others.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return resolve(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    yield
    assert others == []


@pytest.fixture(scope="module")
def prometheus():
    with Prometheus(history="".join(SCENE.lines())) as server:
        yield server


@pytest.fixture
def start(prometheus, certificates, monkeypatch, tmp_path):
    """Start a cloud's two endpoints, and set the variables that its webhook would put in the pod."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificates.server_cert, certificates.server_key)
    (tmp_path / "identity").write_text(IDENTITY)

    def start(name, kind=None, **settings):
        cloud = (kind or CLOUDS[name])()
        tokens = stack.enter_context(FaultProxy(prometheus.url, tls=tls if name == "azure" else None))
        store = stack.enter_context(FaultProxy(prometheus.url))
        tokens.intercept, store.intercept = cloud.token_endpoint, cloud.query_endpoint
        for variable, value in cloud.environment(tokens.url, tmp_path / "identity").items():
            monkeypatch.setenv(variable, value)
        connection = Connection(store.url, auth=name, timeout_s=60, **settings)
        return SimpleNamespace(cloud=cloud, tokens=tokens, store=store, client=Client(connection))

    with ExitStack() as stack:
        yield start


def ask(client, query=SHORT_QUERY, timeout_s=60):
    ((labels, values),) = client.at(1000.0, timeout_s).ask(query).rows
    return labels["note"], values[1000.0]


ANSWER = ("a b+c/é~*", 3)


def failure(client, **options):
    with pytest.raises(PrometheusError) as raised:
        ask(client, **options)
    return raised.value.cause


@pytest.mark.parametrize(("name", "kind"), [*CLOUDS.items(), ("aws", AwsPodIdentity)])
def test_workload_identity_signs_every_kind_of_request_with_one_token(start, name, kind):
    setup = start(name, kind, params=(("tenant", "team a"),))
    replies = setup.client.at(range(1000, 1031, 15)).all([SHORT_QUERY, LONG_QUERY] * 4)
    assert [reply.rows[0][1] for reply in replies] == [{1000: 3, 1015: 3, 1030: 3}] * 8
    assert ask(setup.client) == ask(setup.client, LONG_QUERY) == ANSWER
    assert "up" in setup.client.at(time.time()).metric_names(0)
    assert {request.method for request in setup.store.requests} == {"GET", "POST"}
    assert len(setup.cloud.issued) == 1


@each_cloud
def test_a_whole_cycle_is_read(start, name):
    setup = start(name)
    stage = Stage(setup.store.url, SCENE)
    stage.telemetry = type(stage.telemetry)(setup.client.connection)
    readings = stage.read(subject(aggregated=["a-1"]))
    assert (readings.doubts, readings.traffic.arrivals_per_s) == ((), about(5))


@each_cloud
def test_an_expiring_token_is_replaced_before_the_next_query(start, name):
    setup = start(name)
    setup.cloud.lifetime_s = 1
    assert ask(setup.client) == ANSWER
    setup.cloud.revoked.update(setup.cloud.issued)
    time.sleep(1.1 if name == "azure" else 0)  # its library waits 30 s between renewals of a token that still holds
    assert ask(setup.client) == ANSWER


@pytest.mark.parametrize("name", ["aws", "google"])
def test_a_valid_token_is_used_while_its_renewal_hangs(start, name, monkeypatch):
    monkeypatch.setattr(clouds, "_RENEWAL_CHECK_S", 0)
    setup = start(name)
    setup.cloud.lifetime_s = 200  # so close to expiry that the library renews it
    assert ask(setup.client) == ANSWER
    setup.tokens.fault, before = Fault.HANG, len(setup.tokens.requests)
    assert ask(setup.client) == ANSWER
    wait_for(lambda: len(setup.tokens.requests) > before, "the renewal")
    assert [ask(setup.client) for _ in range(3)] == [ANSWER] * 3
    assert len(setup.tokens.requests) == before + 1


@each_cloud
def test_a_token_endpoint_that_drips_ends_at_the_deadline_and_then_recovers(start, name):
    setup = start(name)
    setup.tokens.fault = Fault.DRIP
    for _ in range(2):
        cause = failure(setup.client, timeout_s=0.2)
        assert cause.detail == f"signing in to {name} failed: no credential came before the query's deadline"
    wait_for(lambda: setup.tokens.requests, "the sign-in")
    assert (len(setup.tokens.requests), setup.store.requests) == (1, [])
    setup.tokens.fault = None
    wait_for(setup.client.signer._renewal.done, "the cut connection to be noticed")
    assert ask(setup.client) == ANSWER


@each_cloud
def test_a_refused_identity_is_explained_without_its_token(start, name, caplog):
    setup = start(name)
    setup.cloud.trusts_identity = False
    cause = failure(setup.client)
    assert cause.reason is Reason.PROMETHEUS_DENIED
    assert "untrusted identity ***" in cause.detail
    assert IDENTITY not in cause.detail + caplog.text


@each_cloud
def test_a_refused_query_does_not_show_the_credential_that_the_server_echoes(start, name, monkeypatch):
    monkeypatch.setattr("sla_planner.telemetry.prometheus.client._QUOTED_CHARS", 2000)
    setup = start(name)
    ask(setup.client)
    setup.cloud.revoked.update(setup.cloud.issued)
    cause = failure(setup.client)
    assert (cause.reason, "answered 403" in cause.detail) == (Reason.PROMETHEUS_DENIED, True)
    assert "***" in cause.detail
    assert setup.cloud.issued[0] not in cause.detail


def test_a_signature_for_another_region_is_refused(start):
    assert failure(start("aws", aws_region="us-east-2").client).reason is Reason.PROMETHEUS_DENIED


def test_a_pod_without_an_iam_role_is_told_so(start, monkeypatch):
    setup = start("aws")
    monkeypatch.delenv("AWS_WEB_IDENTITY_TOKEN_FILE")
    assert "give the ServiceAccount an IAM role" in failure(setup.client).detail


@pytest.mark.parametrize("domain", ["us", "cn"])
def test_azure_s_other_clouds_get_their_own_audience(start, domain):
    setup = start("azure")
    setup.cloud.audience = f"https://prometheus.monitor.azure.{domain}"
    request = requests.Request("GET", setup.store.url).prepare()
    clouds.CloudSigner("azure", f"llm.east.prometheus.monitor.azure.{domain}", "").sign(request, 60)
    assert setup.cloud.is_authorized(request)


@pytest.mark.parametrize(
    "host", ["aps-workspaces.ap-south-1.amazonaws.com", "vpce-1-a.aps-workspaces.ap-south-1.vpce.amazonaws.com"]
)
def test_the_workspace_s_region_wins_over_the_cluster_s(host, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    assert Connection(f"https://{host}/workspaces/ws-1", auth="aws").signing_region == "ap-south-1"


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"auth": "aws"}, "give --prometheus-aws-region"),
        ({"aws_region": "us-east-1"}, "needs --prometheus-auth aws"),
        ({"auth": "google", "headers": {"Authorization": "x"}}, "only one of"),
        ({"auth": "gcp"}, "one of aws, google, azure"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(settings, told):
    with pytest.raises(InputError, match=told):
        Connection("http://127.0.0.1:9", **settings)


@each_cloud
def test_a_missing_extra_is_bad_usage_that_names_the_fix(name, monkeypatch, prometheus):
    monkeypatch.setitem(sys.modules, clouds._LIBRARIES[name], None)
    result = CliRunner().invoke(main, ["init", "--prometheus-url", prometheus.url, "--prometheus-auth", name])
    assert result.exit_code == 2
    assert f"pip install '.[{name}]'" in result.stderr


@pytest.mark.parametrize("status", [403, 405])
def test_a_server_that_refuses_post_is_asked_with_get_from_then_on(prometheus, tmp_path, status):
    """OpenShift's tenancy port takes a POST for the verb `create`, which a viewer lacks."""

    def tenancy_port(request):
        if request.method == "POST":
            return status, b"Forbidden (user=planner, verb=create, resource=pods, subresource=)"
        if (request.headers["Authorization"], request.params.get("namespace")) != ("Bearer viewer", "serving"):
            return 403, b"Forbidden (user=planner, verb=get, resource=pods, subresource=)"
        return None

    with FaultProxy(prometheus.url) as port:
        port.intercept = tenancy_port
        (token := tmp_path / "token").write_text("stranger")
        client = Client(Connection(port.url, token_file=token, params=(("namespace", "serving"),)))
        assert "verb=get" in failure(client, query=LONG_QUERY).detail
        token.write_text("viewer")
        assert [ask(client, LONG_QUERY) for _ in range(2)] == [ANSWER] * 2
        assert [request.method for request in port.requests] == ["POST", "GET", "POST", "GET", "GET"]
