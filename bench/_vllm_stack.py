"""vLLM's own API server, scheduler and metrics, with a timed worker in place of the GPU."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from bench._process_kubelet import UV, download_tokenizer
from sla_planner.profiles import load_profile
from tests.stack import Process, shared_data
from tests.stack.install import Bundle

MODEL = "llama"
PROFILE, GPUS = "gpu/a100x4-llama70b", 4  # slow steps, so that a few requests a second fill a replica at little CPU
BENCH = Path(__file__).parent
# vLLM cuts its streams at SIGTERM unless it has a shutdown timeout.
SERVE = (
    f"vllm serve tokenizer --served-model-name {MODEL} --worker-cls bench._vllm_worker.TimedWorker --dtype float32 "
    "--enforce-eager --max-model-len 2048 --max-num-seqs 32 --shutdown-timeout 25 --enable-per-request-metrics"
).split()
ADMISSION_LIMIT = ["--max-num-queued-reqs", "14"]  # it answers 503 with this many in flight
ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHONPATH": os.fspath(BENCH.parent),
    "PYTHONDONTWRITEBYTECODE": "",  # the first replica compiles what the later ones import
}


def install(folder):
    python = folder / "venv/bin/python"
    for command in (
        [sys.executable, "-m", "venv", folder / "venv"],
        [python, "-m", "pip", "install", "--quiet", "--no-compile", "torch==2.13.0"],
        [UV, "pip", "install", "--quiet", "--no-deps", "--python", python, "-r", BENCH / "requirements-vllm.txt"],
    ):
        subprocess.run(command, check=True, timeout=1800)
    # On x86 vLLM insists on Triton, which only its own worker uses. The file may be a link into uv's cache.
    (platform,) = folder.glob("venv/lib/*/site-packages/vllm/platforms/cpu.py")
    source = platform.read_text()
    platform.unlink()
    platform.write_text(source.replace('raise RuntimeError("vLLM on x86 CPUs requires Triton (triton-cpu).")', "pass"))
    download_tokenizer(folder / "tokenizer")


VLLM = Bundle("vllm-0.35.0", {"vllm": "venv/bin/vllm"}, install)


def vllm_process(args, port):
    folder = VLLM.ensure()
    profile = json.dumps(asdict(load_profile(shared_data() / PROFILE)))
    environment = ENVIRONMENT | {"TIMED_WORKER_PROFILE": profile, "VLLM_CACHE_ROOT": os.fspath(folder / "cache")}
    argv = [folder / "venv/bin" / args[0], *args[1:], "--host", "127.0.0.1", "--port", port]
    return Process(argv, environment, cwd=folder)
