"""The planner on NVIDIA's real Dynamo frontend and mock workers, judged by what a streaming client measures.

    python -m bench.live_dynamo [--seed N] [--keep DIR]

It takes about 17 minutes, and exits 0 if every claim that it prints holds. Dynamo binds some sockets to every
address, so after fetching what it needs it runs again in a network namespace that has only loopback.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import requests
import yaml

from bench._chat_client import send_traffic
from bench._dynamo_stack import DYNAMO, MODEL, DynamoKubelet, deployments
from tests.stack import Cluster, Prometheus, binary, wait_for
from tests.stack.planner import Planner

TTFT_S, ITL_S, ATTAINMENT = 1.0, 0.06, 0.95  # the ITL lies inside a bucket, so the planner has to estimate
MAX_REPLICAS = 8
ROLES = ("prefill", "decode")
# (seconds, requests a second): about 4,000 requests. One replica of either kind meets the objective up to about 3.
RATE_POINTS = ((0, 1.5), (120, 1.5), (360, 9), (480, 9), (660, 1.5), (960, 1.5))
SETUP_S = 45  # of that traffic, before init and doctor look at it
INTERVAL = "5s"
ESTIMATE_TOLERANCE = 0.02
DEADLINE_S = 1500


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the policy, log, record and answers here")
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"] or "LIVE_DYNAMO_ISOLATED" not in os.environ:
        return run_isolated()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        claims = measure(options.seed, Path(scratch), folder)
    for holds, claim in claims:
        print("ok  " if holds else "FAIL", claim)
    return 0 if all(holds for holds, _ in claims) else 1


def run_isolated():
    if "LIVE_DYNAMO_ISOLATED" in os.environ:
        sys.exit("the network namespace has more than loopback, so Dynamo was not started")
    DYNAMO.ensure(retry=True)
    for program in ("kube-apiserver", "prometheus2"):
        binary(program)
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    command = [*unshare, sys.executable, "-m", "bench.live_dynamo", *sys.argv[1:]]
    return subprocess.run(command, env=os.environ | {"LIVE_DYNAMO_ISOLATED": "1"}, timeout=DEADLINE_S).returncode


def measure(seed, scratch, folder):
    record = folder / "decisions.jsonl"
    record.unlink(missing_ok=True)
    with Cluster() as cluster, Prometheus() as prometheus, ThreadPoolExecutor(1) as client:
        namespace = cluster.new_namespace()
        with DynamoKubelet(cluster, namespace, prometheus, scratch) as kubelet:
            cluster.apply(*deployments(), namespace=namespace)
            wait_for(lambda: is_serving(kubelet, prometheus), "Dynamo to serve and be scraped", 180)
            start_s = time.time()
            traffic = client.submit(send_traffic, kubelet.frontend_url, MODEL, RATE_POINTS, seed)
            time.sleep(SETUP_S)
            policy, setup_claim = set_up(cluster, prometheus, namespace, folder)
            arguments = (cluster.kubeconfig, prometheus.url, "--record", record)
            with Planner(*arguments, policies=[policy], interval=INTERVAL) as planner:
                answers = traffic.result()
                (folder / "planner.log").write_text(planner.output())
    (folder / "answers.json").write_text(json.dumps([vars(answer) for answer in answers]))
    cycles = [json.loads(line) for line in record.read_text().splitlines()]
    print_minutes(start_s, answers, cycles)
    print(f"The workers keep real time, so a busy machine spoils the result. Load average: {os.getloadavg()[2]:.1f}")
    replayed = sla_planner("replay", record)
    return [
        setup_claim,
        *(follows_load(role, start_s, cycles) for role in ROLES),
        *client_claims(answers, cycles[-1]["decision"]["attainment"]),
        (replayed.returncode == 0, f"replay: {replayed.stdout.strip()}"),
    ]


def is_serving(kubelet, prometheus):
    workers = prometheus.value('count(dynamo_component_inflight_requests{dynamo_endpoint="generate"})')
    return workers == len(ROLES) and requests.get(f"{kubelet.frontend_url}/v1/models", timeout=5).json()["data"]


def sla_planner(*args):
    command = [sys.executable, "-m", "sla_planner", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def set_up(cluster, prometheus, namespace, folder):
    """What a new user does: init, doctor on its untouched output, then their own objective, maximum and mode."""
    servers = ("--kubeconfig", cluster.kubeconfig, "--prometheus-url", prometheus.url)
    init = sla_planner("init", "--namespace", namespace, *servers)
    (folder / "policy.yaml").write_text(init.stdout)
    doctor = sla_planner("doctor", "--policy", folder / "policy.yaml", *servers)
    print(init.stdout, init.stderr, doctor.stdout, doctor.stderr, sep="\n", flush=True)
    policy = yaml.safe_load(init.stdout)
    spec = policy["spec"]
    spec |= {"mode": "Scale", "objective": {"ttft": f"{TTFT_S}s", "itl": f"{ITL_S}s", "attainment": ATTAINMENT}}
    for component in spec["components"].values():
        component["maxReplicas"] = MAX_REPLICAS
    targets = {role: component["scaleTargetRef"]["name"] for role, component in spec["components"].items()}
    works = targets == {role: f"demo-{role}" for role in ROLES} and doctor.returncode == 0
    return policy, (works, f"init found {targets}, and doctor exited {doctor.returncode} on its untouched output")


def mean_ready(role, from_s, to_s, cycles):
    """Before the planner's first cycle, the Deployment has the one replica that it was created with."""
    parts = (cycle["decision"]["components"][role] for cycle in cycles if from_s <= cycle["decision"]["time_s"] < to_s)
    return np.mean([part["ready"] for part in parts if part["ready"] is not None] or [1])


def follows_load(role, start_s, cycles):
    """Compares the peak of the load with the quiet before it and with the last minute."""
    times = [start_s + at_s for at_s, _ in RATE_POINTS]
    spans = ((times[0], times[1]), (times[2], times[3]), (times[-1] - 60, times[-1]))
    before, peak, after = (mean_ready(role, *span, cycles) for span in spans)
    claim = f"{role} follows the load: {before:.1f} ready before the peak, {peak:.1f} during it, {after:.1f} at the end"
    return peak >= max(before, after) + 1, claim


def client_claims(answers, estimate):
    broken = [answer.broken for answer in answers if answer.broken]
    attainment = np.mean([answer.meets(TTFT_S, ITL_S) for answer in answers])
    objective = f"{ATTAINMENT:.0%} within TTFT {TTFT_S:g} s and ITL {ITL_S * 1000:g} ms"
    return [
        (not broken, f"{len(broken)} of {len(answers):,} streams broke{''.join(f'; {why}' for why in broken[:3])}"),
        (attainment >= ATTAINMENT, f"the client's attainment is {attainment:.2%}; the objective is {objective}"),
        (abs(estimate - attainment) <= ESTIMATE_TOLERANCE, f"the planner's own estimate is {estimate:.2%}"),
    ]


def print_minutes(start_s, answers, cycles):
    print("minute  requests/s  prefill  decode  p95 TTFT ms  p95 ITL ms     met")
    for minute in range(RATE_POINTS[-1][0] // 60):
        from_s = start_s + 60 * minute
        sent = [answer for answer in answers if from_s <= answer.sent_s < from_s + 60]
        whole = [(answer.ttft_s, answer.itl_s) for answer in sent if not answer.broken]
        ttft_ms, itl_ms = 1000 * np.percentile(whole or [(np.nan, np.nan)], 95, axis=0)
        prefill, decode = (mean_ready(role, from_s, from_s + 60, cycles) for role in ROLES)
        met = np.mean([answer.meets(TTFT_S, ITL_S) for answer in sent])
        print(f"{minute:6}{len(sent) / 60:12.1f}{prefill:9.1f}{decode:8.1f}{ttft_ms:13.0f}{itl_ms:12.0f}{met:8.1%}")


if __name__ == "__main__":
    sys.exit(main())
