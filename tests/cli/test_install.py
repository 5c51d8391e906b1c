"""The package installs with only its declared dependencies, and runs outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.simulation.small import poisson_trace, write_trace
from tests.stack import ROOT

UV = Path(sys.executable).with_name("uv")
PACKAGED = ("pyproject.toml", "README.md", "LICENSE", ".gitignore")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not UV.exists(), reason="it needs uv, from scripts/setup"),
]


def run(*argv, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    result = subprocess.run(list(map(str, argv)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as a commit, so that the test needs neither a clean tree nor a clone."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "controller", folder / "controller")
    for name in PACKAGED:
        shutil.copy(ROOT / name, folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--message", "Release"]):
        run(*git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The bin folder of a new environment. The tests share it, so that the dependencies are installed once."""
    home = tmp_path_factory.mktemp("home")
    run(UV, "venv", "--python", sys.executable, cwd=home)
    return home / ".venv/bin"


def install(programs, source):
    pinned = ("--python", programs / "python", "--constraint", ROOT / "constraints.txt")
    run(UV, "pip", "install", *pinned, "--reinstall-package", "sla-planner", source, cwd=programs)
    reuse_bytecode(programs)


def reuse_bytecode(programs):
    """Compiling the libraries would take most of the time. Python ignores a copied file if its source differs."""
    ours, (theirs,) = Path(sysconfig.get_path("purelib")), programs.parent.glob("lib/*/site-packages")
    for cache in ours.rglob("__pycache__"):
        target = theirs / cache.relative_to(ours)
        if target.parent.is_dir() and not target.exists():
            shutil.copytree(cache, target)


def test_the_wheel_runs_a_simulation_and_writes_its_report(repository, programs, tmp_path):
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, cwd=repository)
    install(programs, *tmp_path.glob("*.whl"))
    trace = write_trace(tmp_path, poisson_trace((60, 1)))
    options = "--profile", "demo", "--ttft", "2s", "--json", "--report", "report.html"
    result = json.loads(run(programs / "sla-planner", "simulate", trace, *options, cwd=tmp_path))
    assert result["planner"]["gpu_hours"] > 0
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_each_cloud_s_library_comes_with_its_extra_and_only_then():
    def resolved(*options):
        pinned = run(UV, "pip", "compile", "pyproject.toml", "--constraint", "constraints.txt", *options, cwd=ROOT)
        return {library for library in libraries.values() if f"\n{library}==" in pinned}

    libraries = {"aws": "botocore", "google": "google-auth", "azure": "azure-identity"}
    assert resolved() == set()
    for cloud, library in libraries.items():
        assert resolved("--extra", cloud) == {library}


def test_a_git_url_installs_every_module(repository, programs, tmp_path):
    install(programs, f"git+{repository.as_uri()}")
    assert run(programs / "sla-planner", "--version", cwd=tmp_path).startswith("sla-planner, version ")
    script = """
import importlib, pkgutil, sla_planner
for module in pkgutil.walk_packages(sla_planner.__path__, "sla_planner."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(sla_planner.__file__)
"""
    assert "site-packages" in run(programs / "python", "-c", script, cwd=tmp_path)
