"""The promises that other tests lean on."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.stack import ROOT, Process, Unavailable, install, wait_for


@pytest.fixture
def _empty_stack(tmp_path, monkeypatch):
    monkeypatch.setattr(install, "STACK", tmp_path)


@pytest.mark.usefixtures("_empty_stack")
def test_concurrent_callers_fetch_once():
    fetches = []
    bundle = install.Bundle("tool", {}, fetches.append)
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda _: bundle.ensure(), range(32)))
    assert fetches == list(folders)


@pytest.mark.usefixtures("_empty_stack")
def test_a_failed_fetch_gives_its_reason_and_is_tried_again_only_on_request():
    attempts = []

    def fetch(folder):
        attempts.append(folder)
        raise OSError("no route")

    bundle = install.Bundle("tool", {"tool": "bin/tool"}, fetch)
    for retry, expected_attempts in [(False, 1), (False, 1), (True, 2)]:
        with pytest.raises(Unavailable, match="cannot fetch tool: no route"):
            bundle.ensure(retry)
        assert len(attempts) == expected_attempts


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "outcome"), [("", "2 skipped"), ("true", "1 failed, 1 error")])
def test_what_is_unavailable_skips_with_its_reason_but_fails_in_ci(tmp_path, ci, outcome):
    (tmp_path / "test_it.py").write_text(
        "import pytest, tests.stack\n"
        "def fail(): raise tests.stack.Unavailable('no such server')\n"
        "server = pytest.fixture(fail, name='server')\n"
        "def test_fixture(server): pass\n"
        "def test_body(): fail()\n"
    )
    argv = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-ra", tmp_path]
    output = subprocess.run(argv, cwd=ROOT, env=os.environ | {"CI": ci}, capture_output=True, text=True).stdout
    assert outcome in output
    assert "no such server" in output


def test_a_child_dies_when_its_parent_is_killed():
    script = (
        "import time, tests.stack; p = tests.stack.Process(['sleep', '600']).start(); print(p.pid); time.sleep(600)"
    )
    with Process([sys.executable, "-u", "-c", script], cwd=ROOT) as parent:
        child = psutil.Process(int(wait_for(lambda: parent.output().endswith("\n") and parent.output(), "a pid")))
        wait_for(lambda: child.name() == "sleep", "the child to start")
        parent.stop(9)
        wait_for(lambda: _ended(child), "the child to end")


def _ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
