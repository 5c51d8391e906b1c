"""What keeps the chart and the plain manifests in step with their sources."""

from generate.crd import HEADER
from tests.stack import ROOT, run

_HELM_LINES = ("# Source:", "helm.sh/chart:", "app.kubernetes.io/managed-by:")
_PLAIN_VALUES = """
prometheus: {url: $(PROMETHEUS_URL)}
extraEnvFrom: [{configMapRef: {name: sla-planner}}]
"""


def render_plain() -> str:
    """The chart with its defaults, for kustomize, which supplies Prometheus's address."""
    chart = ROOT / "manifests/chart"
    arguments = ("template", "sla-planner", chart, "--namespace=sla-planner", "--values=-")
    lines = run("helm", *arguments, stdin=_PLAIN_VALUES).stdout.splitlines(keepends=True)
    return HEADER + "".join(line for line in lines if not line.lstrip().startswith(_HELM_LINES))


def copy(name: str) -> str:
    """Helm reads no file outside the chart, so the chart holds copies."""
    return (ROOT / name).read_text(encoding="utf-8")
