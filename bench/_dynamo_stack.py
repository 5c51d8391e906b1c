"""NVIDIA's frontend and mock workers as the processes behind real Pods, scraped by real Prometheus."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import requests

from tests.stack import Process, deployment, free_port
from tests.stack._install import Bundle
from tests.stack.kubelet import Kubelet

MODEL = "demo"
# ai-dynamo is installed without its dependencies, one of which cannot be built. These are all that it imports here.
PACKAGES = (
    "ai-dynamo==1.6.1",
    "ai-dynamo-runtime==1.6.1",
    "annotated-types==0.8.0",
    "msgspec==0.23.0",
    "packaging==26.4",
    "pydantic==2.13.5",
    "pydantic-core==2.46.5",
    "pyyaml==6.0.5",
    "typing-extensions==4.16.0",
    "typing-inspection==0.4.5",
    "uvloop==0.24.0",
)
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")
# Waited before a process starts. The mocker's own --startup-time registers first and holds requests, as no engine does.
MODEL_LOAD_S = 8
# The mock GPUs are slow and small, so that a few short requests a second fill them and cost little CPU.
WORKER = f"-m dynamo.mocker --model-path tokenizer --model-name {MODEL}"
COMMANDS = {
    # A mock worker refuses requests from the moment of SIGTERM, before the frontend has heard that it is leaving.
    "demo-frontend": "-m dynamo.frontend --http-host 127.0.0.1 --migration-limit 3",
    "demo-prefill": f"{WORKER} --disaggregation-mode prefill --speedup-ratio 0.1 --max-num-batched-tokens 384",
    "demo-decode": f"{WORKER} --disaggregation-mode decode --speedup-ratio 0.25 --num-gpu-blocks-override 256",
}
LOCAL_PLANES = "--discovery-backend file --request-plane tcp --event-plane zmq"
HOST_VARIABLES = ("DYN_SYSTEM_HOST", "DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST")


def _install(folder):
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True, timeout=120)
    install = [uv, "pip", "install", "--quiet", "--no-deps", "--python", folder / "venv/bin/python", *PACKAGES]
    subprocess.run(install, check=True, timeout=600)
    download = [
        uv,
        "tool",
        "run",
        "--quiet",
        "--from",
        "huggingface-hub==2.8.0",
        "hf",
        "download",
        "--quiet",
        TOKENIZER,
    ]
    subprocess.run([*download, *TOKENIZER_FILES, "--local-dir", folder / "tokenizer"], check=True, timeout=600)


DYNAMO = Bundle("dynamo-1.6.1", {"dynamo": "venv/bin/python"}, _install)


def deployments():
    return [
        deployment(name, gpus=0 if "frontend" in name else 1, args=f"{command} {LOCAL_PLANES}".split())
        for name, command in COMMANDS.items()
    ]


class DynamoKubelet(Kubelet):
    """Runs each Pod's arguments. A Pod is ready when its process is, and goes when the process has drained."""

    def __init__(self, cluster, namespace, prometheus, scratch):
        super().__init__(cluster, namespace, startup_s=MODEL_LOAD_S)
        self.frontend_url = None
        self._namespace, self._prometheus, self._folder = namespace, prometheus, DYNAMO.ensure()
        self._environment = dict.fromkeys(HOST_VARIABLES, "127.0.0.1") | {
            "DYN_FILE_KV": os.fspath(scratch / "discovery"),
            "DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS": '["generate"]',  # as Dynamo's operator sets it
            "HF_HOME": os.fspath(scratch / "hub"),
            "HF_HUB_OFFLINE": "1",
        }
        self._running = {}  # by pod name: the process and its port
        self._kill_at = {}

    def __exit__(self, *exception):
        try:
            super().__exit__(*exception)
        finally:
            for process, _ in self._running.values():
                process.stop(signal.SIGKILL)

    def _waited(self, pod, stage, wait_s):
        if stage == "draining":
            return self._has_drained(pod)
        return super()._waited(pod, stage, wait_s) and self._has_started(pod)

    def _has_started(self, pod):
        name = pod["metadata"]["name"]
        if name not in self._running:
            self._launch(name, pod["spec"]["containers"][0]["args"])
        process, port = self._running[name]
        if not process.running:
            raise RuntimeError(f"{name} exited:\n{process.output()[-4000:]}")
        try:
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=2).ok
        except requests.RequestException:
            return False

    def _has_drained(self, pod):
        name = pod["metadata"]["name"]
        if name not in self._running:
            return True
        process, _ = self._running[name]
        if name not in self._kill_at:
            self._kill_at[name] = time.monotonic() + pod["spec"]["terminationGracePeriodSeconds"]
            process.send_signal(signal.SIGTERM)
        if process.running and time.monotonic() < self._kill_at[name]:
            return False
        process.stop(signal.SIGKILL)
        del self._running[name]
        self._publish_targets()
        return True

    def _launch(self, name, args):
        port = free_port()
        environment = self._environment
        if "dynamo.frontend" in args:
            args, self.frontend_url = [*args, "--http-port", port], f"http://127.0.0.1:{port}"
        else:
            environment = environment | {"DYN_SYSTEM_PORT": str(port)}
        process = Process([self._folder / "venv/bin/python", *args], environment, cwd=self._folder)
        self._running[name] = (process.start(), port)
        self._publish_targets()

    def _publish_targets(self):
        self._prometheus.set_targets(
            (f"127.0.0.1:{port}", {"namespace": self._namespace, "pod": name})
            for name, (_, port) in self._running.items()
        )
