"""Stands in for the scheduler and the kubelet: Pods are bound, become ready, and drain, but nothing runs."""

import threading
import time
from datetime import UTC, datetime

_POLL_S = 0.2


def is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


class Background:
    """Calls `sync` over and over while it is entered, and raises on leaving if that failed."""

    def __enter__(self):
        self._stopping, self._failure = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def sync(self):
        raise NotImplementedError

    def _run(self):
        try:
            while not self._stopping.wait(_POLL_S):
                self.sync()
        except Exception as error:
            self._failure = error


class Kubelet(Background):
    """`startup_s`, `drain_s` and `capacity` (how many Pods fit; the rest are unschedulable) may change as it runs."""

    def __init__(self, cluster, namespace, startup_s=1.0, drain_s=0.0, capacity=None):
        self.startup_s, self.drain_s, self.capacity = startup_s, drain_s, capacity
        self.most_pods = 0  # that were ever bound at once, draining ones included
        self._cluster, self._path = cluster, f"/api/v1/namespaces/{namespace}/pods"
        self._since = {}

    def sync(self):
        pods = self._cluster.request("GET", self._path).json()["items"]
        bound = sum("nodeName" in pod["spec"] for pod in pods)
        for pod in pods:
            path = f"{self._path}/{pod['metadata']['name']}"
            if "deletionTimestamp" in pod["metadata"]:
                if self._waited(pod, "draining", self.drain_s):
                    self._cluster.request("DELETE", path, params={"gracePeriodSeconds": 0})
            elif "nodeName" in pod["spec"]:
                if pod["status"]["phase"] == "Pending" and self._waited(pod, "starting", self.startup_s):
                    self._set_status(path, {"type": "Ready", "status": "True"}, phase="Running", podIP="127.0.0.1")
            elif self.capacity is None or bound < self.capacity:
                binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "node"}}
                bound += self._cluster.request("POST", f"{path}/binding", json=binding).ok
            elif not pod["status"].get("conditions"):
                self._set_status(path, {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"})
        self.most_pods = max(self.most_pods, bound)

    def _waited(self, pod, stage, wait_s):
        now = time.monotonic()
        return now - self._since.setdefault((pod["metadata"]["uid"], stage), now) >= wait_s

    def _set_status(self, path, condition, **fields):
        condition["lastTransitionTime"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self._cluster.request(
            "PATCH",
            f"{path}/status",
            json={"status": {"conditions": [condition], **fields}},
            headers={"Content-Type": "application/strategic-merge-patch+json"},
        )
