"""Fetches the servers into .stack/ from Debian, conda-forge and npm, with no root, conda or daemon."""

import asyncio
import fcntl
import os
import platform
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STACK = ROOT / ".stack"
PUBLIC_DATA = ROOT.parent / "shared" / "data"
DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
DOWNLOAD_TIMEOUT_S = 600
# A failed fetch is remembered for about one test run, so that each test need not wait for the same failure.
FAILURE_MEMORY_S = 900

servers_allowed = True  # pytest --no-servers clears it


class Unavailable(Exception):  # noqa: N818
    """A server or a data set cannot be had on this machine."""


def in_ci():
    return os.environ.get("CI") == "true"


def shared_data():
    """The public traces, GPU measurements, metric dumps and CRDs that lie beside the checkout."""
    if not PUBLIC_DATA.is_dir():
        raise Unavailable("the public test data is not at ../shared/data")
    return PUBLIC_DATA


def require_servers():
    if not servers_allowed:
        raise Unavailable("it needs a server, and --no-servers is given")


@dataclass(frozen=True)
class Bundle:
    """Programs that are fetched together, into a folder of their own."""

    name: str
    programs: dict[str, str]  # each one's path within the folder
    fetch: Callable[[Path], None]

    def ensure(self, retry=False):
        """Fetch unless that is done, and return the folder. Concurrent callers wait for the first."""
        folder, failure = STACK / self.name, STACK / f"{self.name}.failed"
        done = folder / ".complete"
        STACK.mkdir(exist_ok=True)
        with (STACK / f"{self.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if done.exists():
                return folder
            if not retry and failure.exists() and time.time() - failure.stat().st_mtime < FAILURE_MEMORY_S:
                raise Unavailable(failure.read_text())
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                self.fetch(folder)
            except Exception as error:  # rattler's errors share no base class
                failure.write_text(f"cannot fetch {', '.join(self.programs)}: {str(error) or repr(error)}")
                raise Unavailable(failure.read_text()) from error
            done.touch()
            return folder


def _from_conda_forge(specs, folder):
    import rattler

    cache = folder / "cache"

    async def install():
        records = await rattler.solve(
            ["conda-forge"], specs, rattler.Gateway(cache), virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, folder / "env", cache_dir=cache, show_progress=False)

    asyncio.run(asyncio.wait_for(install(), DOWNLOAD_TIMEOUT_S))
    shutil.rmtree(cache)


def _output(*argv, cwd=None):
    result = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, timeout=DOWNLOAD_TIMEOUT_S)
    if result.returncode:
        raise Unavailable(f"{argv[0]} failed: {result.stderr.strip()}")
    return result.stdout


def _debian_mirror():
    """The mirror from which this machine takes its own release."""
    release = platform.freedesktop_os_release()
    if release["ID"] != "debian":
        raise Unavailable("it comes from Debian's archive, and this machine does not run Debian")
    suites = {release.get("VERSION_CODENAME"), "oldstable", "stable", "testing", "unstable", "sid"}
    targets = _output("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(COMPONENT) $(REPO_URI)")
    for suite, component, mirror in (line.split(" ", 2) for line in targets.splitlines()):
        if suite in suites and component == "main":
            return mirror
    raise Unavailable("this machine's apt sources name no Debian mirror")


def _from_debian(suite, packages, folder):
    """Unpack signed packages. Apt keeps its state in the folder, so the machine's own is untouched."""
    state = folder / "apt"
    for part in ("lists/partial", "empty"):
        (state / part).mkdir(parents=True)
    (state / "sources.list").write_text(f"deb [signed-by={DEBIAN_KEYRING}] {_debian_mirror()} {suite} main\n")
    # The machine's other settings, its proxy above all, still apply. Its update hooks would need root.
    (state / "apt.conf").write_text(
        f"""
        Dir::Etc::SourceList "{state}/sources.list";
        Dir::Etc::SourceParts "{state}/empty";
        Dir::State::Lists "{state}/lists";
        Dir::State::Status "/dev/null";
        Dir::Cache "{state}";
        Acquire::Retries "3";
        Acquire::Languages "none";
        #clear APT::Update;
        """
    )
    apt = ("apt-get", "--quiet", "--config-file", str(state / "apt.conf"))
    _output(*apt, "update", "--error-on=any")
    _output(*apt, "download", *packages, cwd=state)
    for package in state.glob("*.deb"):
        _output("dpkg-deb", "--extract", str(package), str(folder))
    shutil.rmtree(state)


def _from_debian_stable(folder):
    packages = ["etcd-server", "prometheus", "promtool", "prometheus-alertmanager", "victoria-metrics"]
    _from_debian("trixie", packages, folder)
    # Debian's Alertmanager has its templates' path built in, and no flag for it. Relocate it as conda would, with a
    # path of the same length that is relative to this folder.
    program = folder / "usr/bin/prometheus-alertmanager"
    templates = b"usr/share/prometheus/alertmanager"
    program.write_bytes(program.read_bytes().replace(b"/" + templates, templates + b"/"))


def _grafana_schema(folder):
    """Grafana publishes its dashboard model as TypeScript types, so turn those into a JSON Schema."""
    packages = ("@grafana/schema@12.4.11", "ts-json-schema-generator@2.4.0", "typescript@5.9.3")
    _output("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", f"--prefix={folder}", *packages)
    shutil.copy(Path(__file__).with_name("grafana.ts"), folder)
    options = ("--path=grafana.ts", "--type=Grafana", "--expose=none", "--no-type-check", "--out=schema.json")
    _output("node_modules/.bin/ts-json-schema-generator", *options, cwd=folder)
    shutil.rmtree(folder / "node_modules")


BUNDLES = (
    Bundle(
        "kubernetes-1.34.3",
        {
            name: f"env/bin/{name}"
            for name in ("kube-apiserver", "kube-controller-manager", "kubectl", "helm", "kustomize")
        },
        partial(
            _from_conda_forge,
            ["kubernetes-server==1.34.3", "kubernetes-client==1.34.3", "kubernetes-helm 3.19.*", "kustomize 5.*"],
        ),
    ),
    Bundle(
        "debian-trixie",
        {
            "etcd": "usr/bin/etcd",
            "prometheus2": "usr/bin/prometheus",
            "promtool": "usr/bin/promtool",
            "alertmanager": "usr/bin/prometheus-alertmanager",
            "amtool": "usr/bin/amtool",
            "victoriametrics": "usr/bin/victoria-metrics",
        },
        _from_debian_stable,
    ),
    Bundle(
        "debian-sid",
        {"prometheus3": "usr/bin/prometheus", "promtool3": "usr/bin/promtool"},
        partial(_from_debian, "sid", ["prometheus", "promtool"]),
    ),
    Bundle("grafana-12.4.11", {"grafana-schema": "schema.json"}, _grafana_schema),
)


def binary(name):
    """The path of a program, which is fetched on first use."""
    require_servers()
    bundle = {program: bundle for bundle in BUNDLES for program in bundle.programs}[name]
    return bundle.ensure() / bundle.programs[name]
