"""A Kubernetes control plane with RBAC: etcd, the API server and the workload controllers, but no kubelet."""

import json
import secrets
from pathlib import Path

import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.stack.certificates import Certificates
from tests.stack.process import Server, free_port, run, wait_for

CONTROLLERS = "deployment,replicaset,statefulset,serviceaccount,serviceaccount-token,namespace,garbagecollector"


class Cluster(Server):
    def __init__(self, controllers=True):
        super().__init__()
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self._controllers = controllers
        self._etcd_url, self._etcd_peer_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._certificates = Certificates(self.directory)
        self.ca = self._certificates.ca
        self.kubeconfig = self.write_kubeconfig()
        self._session = requests.Session()
        self._session.trust_env = False  # REQUESTS_CA_BUNDLE would win over `verify`
        self._session.verify = str(self.ca)
        self._session.headers["Authorization"] = f"Bearer {self.token}"
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        (self.directory / "signing.key").write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )

    def start(self):
        self._start_etcd()
        self._start_api_server()
        if self._controllers:
            self._start_controllers()
        return self

    def request(self, method, path, **options):
        """Call the API as the administrator. A PATCH is a merge patch unless `headers` say otherwise."""
        if method.upper() == "PATCH":
            options.setdefault("headers", {"Content-Type": "application/merge-patch+json"})
        return self._session.request(method, self.url + path, **{"timeout": 60, **options})

    def kubectl(self, *args, stdin=None, check=True):
        options = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory}/kubectl")
        return run("kubectl", *options, *args, stdin=stdin, check=check)

    def get(self, kind, name=None, namespace=None):
        arguments = [kind, *([name] if name else []), *_namespace_flag(namespace)]
        return json.loads(self.kubectl("get", *arguments, "--output=json").stdout)

    def apply(self, *sources, namespace=None, manager="kubectl"):
        """Apply objects, YAML text or files on the server's side, and wait until any CRDs among them are served."""
        if all(isinstance(source, dict) for source in sources):  # ten times faster than starting kubectl
            items = [self._apply_object(source, namespace, manager) for source in sources]
        else:
            text = "".join(f"---\n{_yaml(source)}\n" for source in sources)
            options = ("--server-side", "--force-conflicts", f"--field-manager={manager}", *_namespace_flag(namespace))
            applied = json.loads(self.kubectl("apply", *options, "--output=json", "--filename=-", stdin=text).stdout)
            items = applied.get("items", [applied])
        for item in items:
            if item["kind"] == "CustomResourceDefinition":
                self._wait_until_served(item["spec"])

    def new_namespace(self):
        name = f"test-{secrets.token_hex(4)}"
        self.request("POST", "/api/v1/namespaces", json={"metadata": {"name": name}}).raise_for_status()
        self._ensure_service_account(name, "default")  # no Pod is admitted before it exists
        return name

    def service_account_kubeconfig(self, namespace, name, server=None):
        """A kubeconfig with a ServiceAccount's own token, and so with only its permissions."""
        self._ensure_service_account(namespace, name)
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        response = self.request("POST", path, json={"spec": {"expirationSeconds": 86400}})
        response.raise_for_status()
        return self.write_kubeconfig(response.json()["status"]["token"], server, namespace)

    def write_kubeconfig(self, token=None, server=None, namespace=None):
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca)}
        context = {"cluster": "test", "user": "test"} | ({"namespace": namespace} if namespace else {})
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token or self.token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        path = self.directory / f"kubeconfig-{secrets.token_hex(4)}"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def _apply_object(self, item, namespace, manager):
        root, metadata = f"/{'apis' if '/' in item['apiVersion'] else 'api'}/{item['apiVersion']}", item["metadata"]
        served = self.request("GET", root).json()["resources"]
        resource = next(each for each in served if each["kind"] == item["kind"] and "/" not in each["name"])
        scope = f"/namespaces/{metadata.get('namespace') or namespace or 'default'}" * resource["namespaced"]
        response = self.request(
            "PATCH",
            f"{root}{scope}/{resource['name']}/{metadata['name']}",
            json=item,
            params={"fieldManager": manager, "force": "true", "fieldValidation": "Strict"},
            headers={"Content-Type": "application/apply-patch+yaml"},
        )
        if not response.ok:
            raise RuntimeError(f"applying {item['kind']} {metadata['name']} failed: {response.text}")
        return response.json()

    def _ensure_service_account(self, namespace, name):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        response = self.request("POST", path, json={"metadata": {"name": name}})
        if response.status_code != requests.codes.conflict:
            response.raise_for_status()

    def _wait_until_served(self, definition):
        version = next(version["name"] for version in definition["versions"] if version["served"])
        group, plural = f"/apis/{definition['group']}/{version}", definition["names"]["plural"]
        wait_for(
            lambda: self.request("GET", f"{group}/{plural}").ok and f'"{plural}"' in self.request("GET", group).text,
            f"{plural} to be served",
        )

    def _start_etcd(self):
        self._launch(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={self._etcd_peer_url}",
            f"--initial-advertise-peer-urls={self._etcd_peer_url}",
            f"--initial-cluster=default={self._etcd_peer_url}",
        ).wait_until_serving(f"{self._etcd_url}/health")

    def _start_api_server(self):
        self._launch(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.22.0.0/16",
            f"--tls-cert-file={self._certificates.server_cert}",
            f"--tls-private-key-file={self._certificates.server_key}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=signing.key",
            "--service-account-signing-key-file=signing.key",
        ).wait_until_serving(f"{self.url}/readyz", verify=str(self.ca), headers=self._session.headers)

    def _start_controllers(self):
        self._launch(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={CONTROLLERS}",
            "--secure-port=0",
            "--leader-elect=false",
            "--service-account-private-key-file=signing.key",
            f"--root-ca-file={self.ca}",
            "--flex-volume-plugin-dir=plugins",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        )
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        wait_for(lambda: self.request("GET", account).ok, "the controllers to start", timeout_s=180)


def deployment(name, replicas=1, labels=None, gpus=1, args=()):
    """A Deployment of an engine that never runs."""
    labels = {"app": name, **(labels or {})}
    container = {"name": "engine", "image": "engine.test/engine:1", "args": list(args)}
    if gpus:
        container["resources"] = {"limits": {"nvidia.com/gpu": gpus}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    }


def _yaml(source):
    if isinstance(source, dict):
        return json.dumps(source)
    return source.read_text() if isinstance(source, Path) else source


def _namespace_flag(namespace):
    return [f"--namespace={namespace}"] if namespace else []
