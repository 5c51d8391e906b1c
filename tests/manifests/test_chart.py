"""The chart and the plain manifests on a real API server. test_install.py runs the planner that they describe."""

import json
import tomllib

import pytest
import yaml

from sla_planner.cli.run import run as run_command
from sla_planner.kube.workloads.cluster import connect
from sla_planner.policy import load_policies, parse_policy
from sla_planner.telemetry.engines import load_engines
from tests.kube.objects import install_crds
from tests.stack import ROOT, Cluster, run, shared_data, wait_for

CHART = ROOT / "manifests/chart"
EXAMPLES = sorted((ROOT / "manifests/examples").glob("*.yaml"))
URL = {"url": "http://127.0.0.1:9090"}
ENGINE = yaml.safe_load((ROOT / "controller/sla_planner/telemetry/engines/tgi.yaml").read_text())
ENGINE |= {"name": "mine", "prefixes": ["mine_"]}
EVERYTHING = {
    "engines": {"mine": ENGINE},
    "prometheus": {
        **URL,
        "username": "planner",
        "headers": {"X-Scope-OrgID": 'team "a": #1'},
        "params": {"namespace": "serving"},
        "matchers": ['cluster=~"prod|dr"'],
        "secret": {"name": "login", "passwordKey": "password", "caKey": "ca", "certKey": "crt", "keyKey": "key"},
    },
    "selector": "shard in (a, b)",
    "gpuPools": {"h100": 1_000_000},
    "allowPools": {"serving": ["h100"]},
    "allowMetrics": {"*": ["gateways"], "ops": ["*"]},
    "image": {"digest": "sha256:" + "0" * 64},
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "prometheusRule": {"enabled": True, "runbookUrl": "https://wiki.example/runbooks"},
    "dashboards": {"enabled": True, "annotations": {"grafana_folder": "LLM"}},
    "imagePullSecrets": [{"name": "registry"}],
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "podAnnotations": {"team": "platform"},
    "extraArgs": ["--record=/tmp/decisions.jsonl"],
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "extraContainers": [{"name": "proxy", "image": "proxy", "volumeMounts": [{"name": "extra", "mountPath": "/a"}]}],
    "extraVolumes": [{"name": "extra", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    "podLabels": {"team": "platform"},
    "serviceAccount": {"annotations": {"owner": "platform"}},
}


@pytest.fixture(scope="module")
def cluster():
    """One of its own, since these tests leave CRDs and cluster-wide roles behind."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module", params=["cut down", pytest.param("published", marks=pytest.mark.public_data)])
def _other_projects_crds(cluster, request):
    """The Prometheus operator's, KEDA's and KServe's. The last is always cut down."""
    names = ("monitoring.coreos.com_servicemonitors", "monitoring.coreos.com_prometheusrules", "keda.sh_scaledobjects")
    cluster.apply(ROOT / "tests/manifests/crds.yaml")
    if request.param == "published":
        cluster.apply(*(shared_data() / f"crds/{name}.yaml" for name in names))


def helm(*args, values, check=True):
    return run("helm", *args, CHART, "--values=-", stdin=json.dumps({"prometheus": URL} | values), check=check)


def render(values, namespace="ops"):
    text = helm("template", "test", f"--namespace={namespace}", values=values).stdout
    return [document for document in yaml.safe_load_all(text) if document]


def only(kind, objects):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def config_files(objects):
    return {name: text for each in objects if each["kind"] == "ConfigMap" for name, text in each["data"].items()}


def parse(objects):
    """The planner's options, as its own parser reads them from the container's arguments."""
    command, *arguments = only("Deployment", objects)["spec"]["template"]["spec"]["containers"][0]["args"]
    given, leftover, _ = run_command.make_parser(run_command.context_class(run_command)).parse_args(arguments)
    assert (command, leftover) == ("run", [])
    return given


def allowed(cluster, account, verb, resource, namespace, name=""):
    resource, _, group = resource.partition(".")
    resource, _, subresource = resource.partition("/")
    action = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    review = {
        "user": f"system:serviceaccount:{account}",
        "resourceAttributes": action | {"namespace": namespace, "name": name},
    }
    response = cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", json={"spec": review})
    return response.json()["status"]["allowed"]


def test_grants_reach_the_planner_and_there_are_none_by_default():
    given = parse(render(EVERYTHING))
    assert (given["allow_pools"], given["allow_metrics"]) == (["serving=h100"], ["*=gateways", "ops=*"])
    assert not any("--allow-" in json.dumps(each) for each in render({}))
    refused = helm("template", "test", values={"allowPools": {"serving": ["h100"]}}, check=False)
    assert "h100, which is not in gpuPools" in refused.stderr


def test_the_chart_lints_and_carries_the_packages_version():
    helm("lint", "--strict", values=EVERYTHING)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"prometheus": {}}, "Set prometheus.url"),
        ({"prometheus": {"url": "prometheus:9090"}}, "/prometheus/url"),
        ({"prometheus": {**URL, "secret": {"tokenKey": "token"}}}, "Set prometheus.secret.name"),
        ({"prometheus": {**URL, "serviceAccountToken": True, "secret": {"name": "a", "tokenKey": "b"}}}, "not both"),
        ({"prometheus": {**URL, "auth": "aws", "serviceAccountToken": True}}, "set only one of them"),
        ({"prometheus": {**URL, "auth": "gcp"}}, "/prometheus/auth"),
        ({"engines": {"../x": {}}}, "../x"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"interval": 15}, "/interval"),
        ({"gpuPools": {"h100": 0}}, "/gpuPools/h100"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, complaint):
    result = helm("template", values=values, check=False)
    assert result.returncode
    assert complaint in result.stderr


def test_every_argument_is_one_that_the_planner_parses():
    objects = render(EVERYTHING)
    container, given = only("Deployment", objects)["spec"]["template"]["spec"]["containers"][0], parse(objects)
    assert given["prometheus_matcher"] == ['cluster=~"prod|dr"']
    values = [value for each in given.values() for value in (each if isinstance(each, list) else [each])]
    assert {'X-Scope-OrgID: team "a": #1', "shard in (a, b)", "h100=1000000", "ops/test-sla-planner"} <= set(values)
    assert "/etc/sla-planner/prometheus/password" in values
    assert "/etc/sla-planner/prometheus" in [mount["mountPath"] for mount in container["volumeMounts"]]


def test_the_extras_reach_the_pod_and_its_service_account():
    objects = render(EVERYTHING)
    pod = only("Deployment", objects)["spec"]["template"]
    planner, *others = pod["spec"]["containers"]
    assert (others, planner["env"]) == (EVERYTHING["extraContainers"], EVERYTHING["extraEnv"])
    assert planner["volumeMounts"][-1:] == EVERYTHING["extraVolumeMounts"]
    assert pod["spec"]["volumes"][-1:] == EVERYTHING["extraVolumes"]
    assert pod["metadata"]["labels"]["team"] == pod["metadata"]["annotations"]["team"] == "platform"
    assert only("ServiceAccount", objects)["metadata"]["annotations"] == {"owner": "platform"}


def test_an_engine_is_mounted_where_its_option_points_and_a_change_restarts_the_pods(tmp_path):
    objects, changed = (render({"engines": {"mine": ENGINE | {"title": title}}}) for title in ("Mine", "Ours"))
    pod, changed_pod = (only("Deployment", each)["spec"]["template"] for each in (objects, changed))
    source = {"name": only("ConfigMap", objects)["metadata"]["name"]}
    (volume,) = (each["name"] for each in pod["spec"]["volumes"] if each.get("configMap") == source)
    (folder,) = (each["mountPath"] for each in pod["spec"]["containers"][0]["volumeMounts"] if each["name"] == volume)
    ((name, text),) = config_files(objects).items()
    assert parse(objects)["engine_file"] == [f"{folder}/{name}"]
    (tmp_path / name).write_text(text)
    assert "Mine" in [engine.title for engine in load_engines((tmp_path / name,))]
    assert pod["metadata"]["annotations"] != changed_pod["metadata"]["annotations"]


@pytest.mark.parametrize("cloud", ["aws", "google", "azure"])
def test_a_cloud_s_example_values_sign_in_to_it(cloud):
    values = yaml.safe_load((ROOT / f"manifests/values/{cloud}.yaml").read_text())
    objects = render(values)
    assert parse(objects)["prometheus_auth"] == cloud
    assert only("ServiceAccount", objects)["metadata"]["annotations"] == values["serviceAccount"]["annotations"]


def test_openshift_s_example_values_pass_the_tenancy_port_s_check(cluster, namespace):
    text = (ROOT / "manifests/values/openshift.yaml").read_text().replace("serving", namespace)
    objects = render(yaml.safe_load(text), namespace)
    assert parse(objects)["prometheus_param"] == [f"namespace={namespace}"]
    cluster.apply(*objects)
    account = f"{namespace}:test-sla-planner"
    wait_for(lambda: allowed(cluster, account, "get", "pods.metrics.k8s.io", namespace), "the Role")


@pytest.mark.usefixtures("_other_projects_crds")
def test_each_example_is_valid_in_the_cluster_and_its_policy_as_a_file(cluster, tmp_path):
    serving = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "serving"}}
    cluster.apply(CHART / "crds/slapolicies.yaml", serving)
    cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", ROOT / "manifests/examples")
    for example in EXAMPLES:
        (tmp_path / example.name).write_text(example.read_text().split("\n---\n")[0])
        assert len(load_policies(tmp_path / example.name)) == 1


@pytest.mark.usefixtures("_other_projects_crds")
def test_every_option_is_accepted_by_the_api_server_and_the_operators_schemas(cluster, namespace):
    objects = render(EVERYTHING, namespace)
    cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", stdin=yaml.safe_dump_all(objects))

    rules = (ROOT / "alerts/rules.yaml").read_text().replace("docs/runbooks.md", "https://wiki.example/runbooks")
    assert only("PrometheusRule", objects)["spec"] == yaml.safe_load(rules)
    pages = [json.loads(text) for name, text in config_files(objects).items() if name.endswith(".json")]
    assert pages == [json.loads(path.read_text()) for path in sorted((ROOT / "dashboards").glob("*.json"))]
    monitor, service = only("ServiceMonitor", objects)["spec"], only("Service", objects)
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_a_namespaced_install_can_scale_only_there_and_do_little_else(cluster, namespace):
    serving, account = cluster.new_namespace(), f"{namespace}:test-sla-planner"
    objects = render({"namespaces": [serving]}, namespace)
    assert [each["kind"] for each in objects if each["kind"].startswith("Cluster")] == []
    cluster.apply(*objects)
    wait_for(lambda: allowed(cluster, account, "patch", "deployments/scale.apps", serving), "the Role")
    wait_for(
        lambda: allowed(cluster, account, "update", "leases.coordination.k8s.io", namespace, "test-sla-planner"),
        "the Role for the Lease",
    )
    for request in [
        ("patch", "deployments/scale.apps", "default"),
        ("list", "pods", "default"),
        ("patch", "deployments.apps", serving),
        ("delete", "pods", serving),
        ("get", "secrets", serving),
        ("get", "secrets", namespace),
        ("patch", "slapolicies.sla-planner.dev", serving),
        ("update", "leases.coordination.k8s.io", namespace, "another"),
    ]:
        assert not allowed(cluster, account, *request), request


def test_the_role_grants_all_that_the_planner_asks_for_on_each_example(cluster, namespace):
    install_crds(cluster)
    examples = [next(yaml.safe_load_all(path.read_text())) for path in EXAMPLES]
    policies = [parse_policy(each | {"metadata": {"name": "example", "namespace": namespace}}) for each in examples]
    with connect(cluster.service_account_kubeconfig(namespace, "test-sla-planner")) as planner:
        assert all(planner.denied(policy) for policy in policies)
        cluster.apply(*render({"namespaces": [namespace]}, namespace))
        wait_for(lambda: not any(planner.denied(policy) for policy in policies), "every permission")


def test_a_dry_run_may_only_read_and_runs_alone():
    objects = render({"dryRun": True, "rbac": {"aggregateToUserRoles": False}})
    verbs = {verb for each in objects for rule in each.get("rules", ()) for verb in rule["verbs"]}
    assert verbs == {"get", "list", "watch"}
    assert only("Deployment", objects)["spec"]["replicas"] == 1


def test_the_plain_manifests_give_pods_under_restricted_pod_security(cluster):
    """Pod Security only warns about a Deployment, so the proof is that its Pods appear."""
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "--kustomize", ROOT / "manifests")
    assert (
        cluster.get("namespace", "sla-planner")["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
        == "restricted"
    )
    pod, *_ = wait_for(lambda: cluster.get("pods", namespace="sla-planner")["items"], "the planner's pods")
    settings = cluster.get(
        "configmap", pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"], "sla-planner"
    )
    assert "PROMETHEUS_URL" in settings["data"]
    account = "sla-planner:sla-planner"
    wait_for(lambda: allowed(cluster, account, "patch", "statefulsets/scale.apps", "default"), "the ClusterRole")
