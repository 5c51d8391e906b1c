import pytest

from sla_planner.errors import InputError
from sla_planner.kube.client.api import KubeError
from sla_planner.kube.workloads.cluster import connect
from sla_planner.planning import Reason


@pytest.fixture(autouse=True)
def no_ambient_cluster(monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def test_no_cluster_is_guessed():
    with pytest.raises(InputError, match="Pass --kubeconfig"), connect(None):
        pass


def test_the_usual_variable_names_the_cluster_and_its_namespace(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.write_kubeconfig(namespace="serving")))
    with connect(None) as kube:
        assert (kube.address, kube.namespace, kube.version()[:3]) == (cluster.url, "serving", "v1.")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "users: [{name: me, user: {token: hunter2",
        "- hunter2",
        "current-context: gone\ncontexts: []",
        "{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {}}]}",
    ],
)
def test_a_broken_kubeconfig_is_named_but_not_quoted(tmp_path, text):
    (path := tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=str(path)) as raised, connect(path):
        pass
    assert "hunter2" not in str(raised.value)


def test_wrong_credentials_are_told_from_an_outage(cluster):
    with connect(cluster.write_kubeconfig(token="expired")) as kube, pytest.raises(KubeError) as raised:
        kube.version()
    assert raised.value.cause.reason is Reason.PERMISSION_DENIED
    assert "does not accept the credentials" in str(raised.value)
