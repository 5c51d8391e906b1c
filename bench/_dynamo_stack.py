"""NVIDIA's frontend and mock workers as the processes behind Pods."""

import os
import subprocess
import sys

from bench._process_kubelet import UV, download_tokenizer
from tests.stack import Process, deployment
from tests.stack.install import Bundle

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


def install(folder):
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True, timeout=120)
    install = [UV, "pip", "install", "--quiet", "--no-deps", "--python", folder / "venv/bin/python", *PACKAGES]
    subprocess.run(install, check=True, timeout=600)
    download_tokenizer(folder / "tokenizer")


DYNAMO = Bundle("dynamo-1.6.1", {"dynamo": "venv/bin/python"}, install)


def deployments():
    return [
        deployment(name, gpus=0 if "frontend" in name else 1, args=f"{command} {LOCAL_PLANES}".split())
        for name, command in COMMANDS.items()
    ]


def dynamo_process(scratch, args, port):
    environment = dict.fromkeys(HOST_VARIABLES, "127.0.0.1") | {
        "DYN_FILE_KV": os.fspath(scratch / "discovery"),
        "DYN_SYSTEM_USE_ENDPOINT_HEALTH_STATUS": '["generate"]',  # as Dynamo's operator sets it
        "HF_HOME": os.fspath(scratch / "hub"),
        "HF_HUB_OFFLINE": "1",
    }
    if "dynamo.frontend" in args:
        args = [*args, "--http-port", port]
    else:
        environment["DYN_SYSTEM_PORT"] = str(port)
    folder = DYNAMO.ensure()
    return Process([folder / "venv/bin/python", *args], environment, cwd=folder)
