"""Child processes that cannot outlive the test run, ports for them, and waiting on conditions."""

import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from tests.stack.install import Unavailable, binary, require_servers

# Below Linux's ephemeral range, so that no outgoing connection takes a port while its server restarts.
PORTS = range(15000, 32000)
STARTUP_TIMEOUT_S = 180
STOP_TIMEOUT_S = 30

_reservations = []
# The parent-death signal follows the thread that forked, so all children come from one that lasts.
_spawner = ThreadPoolExecutor(1, thread_name_prefix="spawner")


def _require_linux():
    if sys.platform != "linux":
        raise Unavailable("the test servers run only on Linux")


def free_port():
    """A loopback port that no other caller, in any process, is given while this process lives."""
    _require_linux()
    while True:
        port = random.SystemRandom().choice(PORTS)
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0sla-planner-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        return port


def wait_for(condition, what, timeout_s=60):
    """Poll until `condition()` is true, and return its value."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}; last saw {value!r}")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.2)
    return value


def run(
    program: str, *args: object, stdin: str | None = None, check=True, cwd=None
) -> subprocess.CompletedProcess[str]:
    """Run one of the stack's tools to its end."""
    argv = [binary(program), *map(str, args)]
    result = subprocess.run(argv, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=300)
    if check and result.returncode:
        raise RuntimeError(f"{program} {' '.join(argv[1:])} failed:\n{result.stdout}{result.stderr}")
    return result


class Process:
    """A background process with its output kept. It can be started again after it stops."""

    def __init__(self, argv, env=None, cwd=None):
        self._argv = [str(arg) for arg in argv]
        self._env = {**os.environ, **(env or {})}
        self._cwd = cwd
        self._log = tempfile.NamedTemporaryFile("a+b", prefix="log-")  # noqa: SIM115
        self._child = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        _require_linux()
        self._child = _spawner.submit(
            subprocess.Popen,
            ["setpriv", "--pdeathsig", "KILL", *self._argv],
            env=self._env,
            cwd=self._cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
        ).result()
        return self

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def output(self, from_byte=0):
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size - from_byte, from_byte).decode(errors="replace")

    def send_signal(self, number):
        self._child.send_signal(number)

    def wait(self, timeout_s=STOP_TIMEOUT_S):
        return self._child.wait(timeout_s)

    def stop(self, signal=signal.SIGTERM):
        """Signal the process, kill it if it lingers, and return its exit code."""
        if self._child is None:
            return None
        self.send_signal(signal)
        try:
            return self.wait()
        except subprocess.TimeoutExpired:
            self._child.kill()
            return self.wait()

    def wait_until_serving(self, url, **request_options):
        def serving():
            if not self.running:
                raise RuntimeError(f"{self._argv[0]} exited:\n{self.output()[-4000:]}")
            try:
                return requests.get(url, timeout=5, **request_options).ok
            except requests.RequestException:
                return False

        wait_for(serving, url, STARTUP_TIMEOUT_S)


class Server:
    """Something with a port and a folder, both of which it keeps from one `start` to the next."""

    def __init__(self):
        require_servers()
        self.port = free_port()
        self._temporary = tempfile.TemporaryDirectory(prefix=f"{type(self).__name__.lower()}-")
        self.directory = Path(self._temporary.name)
        self._processes = []

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        self._temporary.cleanup()

    def __getstate__(self):
        """A copy for another process can call the server, but neither stops it nor removes its folder."""
        return vars(self) | {"_temporary": None, "_processes": []}

    def start(self):
        raise NotImplementedError

    def stop(self, signal=signal.SIGTERM):
        while self._processes:
            self._processes.pop().stop(signal)

    def _launch(self, program, *args, cwd=None):
        self._processes.append(Process([binary(program), *args], cwd=cwd or self.directory).start())
        return self._processes[-1]
