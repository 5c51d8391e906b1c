"""For `live_vllm`: a new user's first commands, and claims about a finished run.

A claim is a pair: whether it holds, and a sentence with the measured figures.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import yaml

from bench._chat_client import Answer, Load


@dataclass(frozen=True)
class Objective:
    ttft_s: float
    itl_s: float
    attainment: float

    def __str__(self):
        return f"{self.attainment:.0%} within TTFT {self.ttft_s:g} s and ITL {self.itl_s * 1000:g} ms"


def option_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the policy, log, record and answers here")
    return parser


def judge(measure, keep):
    """Print the claims of `measure(scratch, folder)`, and return the exit code."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / Run.RECORD).unlink(missing_ok=True)
        claims = measure(Path(scratch), folder)
    for holds, claim in claims:
        print("ok  " if holds else "FAIL", claim)
    return 0 if all(holds for holds, _ in claims) else 1


def sla_planner(*args):
    command = [sys.executable, "-m", "sla_planner", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def draft_policy(cluster, prometheus, namespace, folder, targets, objective, max_replicas):
    """Run init, and doctor on its untouched output. Return it with the objective and maximum set, and a claim."""
    servers = ("--kubeconfig", cluster.kubeconfig, "--prometheus-url", prometheus.url)
    init = sla_planner("init", "--namespace", namespace, *servers)
    (folder / "policy.yaml").write_text(init.stdout)
    doctor = sla_planner("doctor", "--policy", folder / "policy.yaml", *servers)
    print(init.stdout, init.stderr, doctor.stdout, doctor.stderr, sep="\n", flush=True)
    policy = yaml.safe_load(init.stdout)
    spec = policy["spec"]
    spec["objective"] = {
        "ttft": f"{objective.ttft_s}s",
        "itl": f"{objective.itl_s}s",
        "attainment": objective.attainment,
    }
    for component in spec["components"].values():
        component["maxReplicas"] = max_replicas
    found = {role: component["scaleTargetRef"]["name"] for role, component in spec["components"].items()}
    claim = f"init found {found}, and doctor exited {doctor.returncode} on its untouched output"
    return policy, (found == targets and doctor.returncode == 0, claim)


@dataclass(frozen=True)
class Run:
    """The client's answers beside the planner's decision records."""

    RECORD = "decisions.jsonl"

    folder: Path
    load: Load
    objective: Objective
    start_s: float  # of the traffic
    answers: list[Answer]

    @cached_property
    def records(self):
        return [json.loads(line) for line in (self.folder / self.RECORD).read_text().splitlines()]

    @property
    def decisions(self):
        return [record["decision"] for record in self.records]

    def save(self, planner):
        (self.folder / "planner.log").write_text(planner.output())
        answers = {"start_s": self.start_s, "answers": [vars(answer) for answer in self.answers]}
        (self.folder / "answers.json").write_text(json.dumps(answers))

    def sent(self, from_s, to_s):
        return [answer for answer in self.answers if from_s <= answer.sent_s < to_s]

    def attainment(self, answers=None):
        limits = (self.objective.ttft_s, self.objective.itl_s)
        return np.mean([answer.meets(*limits) for answer in (self.answers if answers is None else answers)])

    def mean_ready(self, role, from_s, to_s):
        """Before the planner's first cycle, the Deployment has the one replica that it was created with."""
        parts = (each["components"][role] for each in self.decisions if from_s <= each["time_s"] < to_s)
        return np.mean([part["ready"] for part in parts if part["ready"] is not None] or [1])

    def follows_load(self, role):
        """Compares the peak of the load with the quiet before it and with the last minute."""
        times = [self.start_s + at_s for at_s, _ in self.load.rate_points]
        spans = ((times[0], times[1]), (times[2], times[3]), (times[-1] - 60, times[-1]))
        before, peak, after = (self.mean_ready(role, *span) for span in spans)
        counts = f"{before:.1f} ready before the peak, {peak:.1f} during it, {after:.1f} at the end"
        return peak >= max(before, after) + 1, f"{role} follows the load: {counts}"

    def nothing_broke(self):
        broken = [answer.broken for answer in self.answers if answer.broken]
        return not broken, "; ".join([f"{len(broken)} of {len(self.answers):,} requests broke", *broken[:3]])

    def replays(self):
        replayed = sla_planner("replay", self.folder / self.RECORD)
        return replayed.returncode == 0, f"replay: {replayed.stdout.strip()}"

    def print_minutes(self):
        roles = list(self.decisions[0]["components"])
        headings = ("minute", "requests/s", *roles, "p95 TTFT ms", "p95 ITL ms", "refused", "met")
        print("".join(f"{heading:>12}" for heading in headings))
        for minute in range(int(self.load.rate_points[-1][0] // 60)):
            span = (self.start_s + 60 * minute, self.start_s + 60 * (minute + 1))
            sent = self.sent(*span)
            latencies_s = np.array([(answer.ttft_s, answer.itl_s) for answer in sent], dtype=float)
            cells = (
                minute,
                f"{len(sent) / 60:.1f}",
                *(f"{self.mean_ready(role, *span):.1f}" for role in roles),
                *(f"{1000 * each:.0f}" for each in np.nanpercentile(latencies_s, 95, axis=0)),
                sum(answer.refused for answer in sent),
                f"{self.attainment(sent):.1%}",
            )
            print("".join(f"{cell:>12}" for cell in cells))
        print(f"Workers keep real time, so a busy machine spoils the result. Load average: {os.getloadavg()[2]:.1f}")
