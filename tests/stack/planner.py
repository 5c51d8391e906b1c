"""`sla-planner run` as a process, with its gauges and its log."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

from sla_planner.cli import main
from tests.stack import Process, free_port, wait_for

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["sla_planner.cli.run", "sla_planner.loop.process", "sklearn.linear_model", __name__])


def write_policies(folder, policies):
    file = Path(folder, "policy.yaml")
    file.write_text("\n---\n".join(json.dumps(policy) for policy in policies))
    return file


class Planner(Process):
    """`policies` (dicts) go in a policy file; without them it follows the cluster's. `args` win over the defaults.

    Leaving it fails if it printed a traceback.
    """

    module = "sla_planner"

    def __init__(self, kubeconfig, prometheus_url, *args, policies=(), interval="1s", env=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._folder = tempfile.TemporaryDirectory(prefix="planner-")
        options = ["--kubeconfig", kubeconfig, "--prometheus-url", prometheus_url, "--interval", interval]
        if policies:
            options += ["--policy", write_policies(self._folder.name, policies)]
        listen = ["--listen", f"127.0.0.1:{self.port}"]
        super().__init__([sys.executable, "-m", self.module, "run", *options, *args, *listen], env)

    def __exit__(self, failure, *_):
        self.stop()
        self._folder.cleanup()
        if failure:
            print(self.output()[-6000:])
        else:
            assert "Traceback" not in self.output(), self.output()

    def get(self, path):
        return requests.get(self.url + path, timeout=30)

    def samples(self, name, **labels):
        """The (labels, value) pairs of `sla_planner_<name>` that carry `labels`; none before it listens."""
        assert self.running, f"the planner exited:\n{self.output()[-4000:]}"
        try:
            page = self.get("/metrics").text
        except requests.ConnectionError:
            return []
        page = "\n".join(line for line in page.splitlines() if line.startswith(f"sla_planner_{name}"))  # quicker
        return [
            (sample.labels, sample.value)
            for family in text_string_to_metric_families(page)
            for sample in family.samples
            if sample.name == f"sla_planner_{name}" and labels.items() <= sample.labels.items()
        ]

    def gauge(self, name, **labels):
        """The value of the one such series, or None."""
        samples = self.samples(name, **labels)
        assert len(samples) <= 1, samples
        return samples[0][1] if samples else None

    def fallback(self, **labels):
        """The fallback reason in force, "" when the flag is clear, and None before the first decision."""
        if self.gauge("fallback_active", **labels) == 0:
            return ""
        return next((found["reason"] for found, value in self.samples("fallback_reason", **labels) if value), None)

    def wait_for_fallback(self, *reasons, timeout_s=90, **labels):
        wait_for(lambda: self.fallback(**labels) in reasons, f"the fallback reason to be one of {reasons}", timeout_s)

    def wait_for_log(self, text, timeout_s=90):
        wait_for(lambda: text in self.output() or not self.running, f"{text!r} in the log", timeout_s)
        assert text in self.output(), self.output()

    def wait_cycles(self, count):
        first = self.gauge("cycle_duration_seconds_count") or 0
        wait_for(lambda: (self.gauge("cycle_duration_seconds_count") or 0) >= first + count, f"{count} cycles", 120)


class ForkedPlanner(Planner):
    """The same command in a fork of a process that has done the imports, which saves seconds of CPU at each start.

    `constants` replaces module constants by their dotted names, to shorten waits such as a Lease's.
    """

    def __init__(self, *args, constants=None, **options):
        super().__init__(*args, **options)
        self._constants = constants or {}

    def start(self):
        arguments = self._argv[self._argv.index("run") :]
        self._child = _Fork(target=_run_forked, args=(arguments, self._env, self._constants, self._log.name))
        self._child.start()
        return self


class _Fork(_forks.Process):
    """With the methods of Popen that `Process` calls."""

    def poll(self):
        return self.exitcode

    def send_signal(self, number):
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self, timeout_s):
        self.join(timeout_s)
        if self.is_alive():
            raise subprocess.TimeoutExpired("sla-planner", timeout_s)
        return self.exitcode


def _run_forked(arguments, env, constants, log_path):
    def end_with_parent():
        multiprocessing.parent_process().join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    os.environ.update(env)
    for path, value in constants.items():
        module, _, name = path.rpartition(".")
        assert hasattr(import_module(module), name), path
        setattr(import_module(module), name, value)
    main(arguments)
