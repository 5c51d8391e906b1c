"""Everything that is committed but derived from code. `python -m generate` rewrites it all."""

from collections.abc import Callable
from functools import partial

from generate import crd, dashboards, manifests, references

# In order: an output may be built from those before it.
OUTPUTS: dict[str, Callable[[], str]] = {
    "manifests/chart/crds/slapolicies.yaml": crd.render,
    "dashboards/fleet.json": dashboards.render_fleet,
    "dashboards/policy.json": dashboards.render_policy,
    "docs/engines.md": references.render_engines,
    "docs/metrics.md": references.render_metrics,
    "docs/policy.md": references.render_policy,
    "manifests/chart/files/fleet.json": partial(manifests.copy, "dashboards/fleet.json"),
    "manifests/chart/files/policy.json": partial(manifests.copy, "dashboards/policy.json"),
    "manifests/chart/files/rules.yaml": partial(manifests.copy, "alerts/rules.yaml"),
    "manifests/planner.yaml": manifests.render_plain,
}
