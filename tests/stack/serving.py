"""A served model: real Deployments, a simulated fleet that follows their ready Pods, and Prometheus scraping it."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sla_planner.policy import Role
from tests.stack import deployment, wait_for
from tests.stack.exposition import ExposedFleet
from tests.stack.kubelet import Background, is_ready

DISAGGREGATED = (Role.PREFILL, Role.DECODE)
AGGREGATED = (Role.AGGREGATED,)


def policy(namespace, name="llama", roles=DISAGGREGATED, component=None, **spec):
    """A policy for the Deployments `<name>-<role>`. `component` is merged into each component."""
    components = {
        str(role): {"scaleTargetRef": {"kind": "Deployment", "name": f"{name}-{role}"}, "maxReplicas": 8}
        | (component or {})
        for role in roles
    }
    return {
        "apiVersion": "sla-planner.dev/v1alpha1",
        "kind": "SLAPolicy",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"objective": {"ttft": "500ms", "itl": "25ms"}, "components": components} | spec,
    }


class Serving(Background):
    """Needs a Kubelet in the namespace. Change `rate_per_s`, the token counts and `fleet.slowdown` as it runs."""

    def __init__(
        self,
        cluster,
        prometheus,
        namespace,
        name="llama",
        engine="dynamo",
        roles=DISAGGREGATED,
        replicas=1,
        rate_per_s=0,
    ):
        self.rate_per_s, self.input_tokens, self.output_tokens = rate_per_s, 1000, 100
        self.name, self.namespace, self.roles = name, namespace, roles
        self.fleet = ExposedFleet(engine, roles, model=name)
        self._cluster, self._prometheus, self._initial_replicas = cluster, prometheus, replicas
        self._lock = threading.Lock()
        self._scraped = []

    def __enter__(self):
        for role in self.roles:
            workload = deployment(f"{self.name}-{role}", self._initial_replicas)
            self._cluster.apply(workload, namespace=self.namespace)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self._advanced_at = time.monotonic()
        return super().__enter__()

    def __exit__(self, *exception):
        try:
            super().__exit__(*exception)
        finally:
            self._prometheus.set_targets([], group=f"{self.namespace}-{self.name}")
            self._server.shutdown()
            self._server.server_close()

    def policy(self, component=None, **spec):
        return policy(self.namespace, self.name, self.roles, component, **spec)

    def replicas(self):
        """`spec.replicas` of each role, in the order of `roles`."""
        path = f"/apis/apps/v1/namespaces/{self.namespace}/deployments/{self.name}"
        return tuple(self._cluster.request("GET", f"{path}-{role}").json()["spec"]["replicas"] for role in self.roles)

    def wait_until_scraped(self):
        """Until every Pod is ready, and has been scraped often enough to give a rate."""

        def scraped():
            targets = f'up{{namespace="{self.namespace}",job="{self.name}"}}'
            count = self._prometheus.value(f"count(sum_over_time({targets}[30s]) >= 6)")
            return count == len(self._scraped) and len(self.fleet.workers) == sum(self.replicas())

        wait_for(scraped, f"{self.name} to be scraped")

    def sync(self):
        pods = self._cluster.request("GET", f"/api/v1/namespaces/{self.namespace}/pods").json()["items"]
        names = [f"{self.name}-frontend"] if self.fleet.engine == "dynamo" else []
        with self._lock:
            self._advance()
            for role in self.roles:
                own = [pod for pod in pods if pod["metadata"]["labels"].get("app") == f"{self.name}-{role}"]
                self.fleet.set_pods(role, [pod["metadata"]["name"] for pod in own if is_ready(pod)])
                names += [pod["metadata"]["name"] for pod in own]
        if names != self._scraped:
            address = f"127.0.0.1:{self._server.server_port}"
            labels = {"namespace": self.namespace, "job": self.name}
            targets = [
                (address, labels | {"pod": pod, "instance": pod, "__metrics_path__": f"/{pod}"}) for pod in names
            ]
            self._prometheus.set_targets(targets, group=f"{self.namespace}-{self.name}")
            self._scraped = names

    def _advance(self):
        now = time.monotonic()
        self.fleet.advance(now - self._advanced_at, self.rate_per_s, self.input_tokens, self.output_tokens)
        self._advanced_at = now

    def _page(self, pod):
        with self._lock:
            self._advance()
            if pod == f"{self.name}-frontend":
                return self.fleet.frontend_metrics()
            return self.fleet.metrics(pod) if pod in self.fleet.workers else None

    def _handler(self):
        page = self._page

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                text = page(self.path.lstrip("/"))
                self.send_response(503 if text is None else 200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.end_headers()
                self.wfile.write((text or "").encode())

            def log_message(self, *_):
                pass

        return Handler
