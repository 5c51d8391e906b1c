"""The dashboards. All queries but those on variants and batch are run in tests/manifests/test_install.py."""

import itertools
import json
import re
from string import Template

import jsonschema
import pytest

from sla_planner.exporter import Exporter
from sla_planner.metrics import POLICY_METRICS, PROCESS_METRICS
from sla_planner.planning import Reason
from tests.stack import ROOT, Prometheus, binary
from tests.test_exporter import MIXED, MIXED_POLICY

# The schema takes any string for a unit, so a misspelt one would pass it.
UNITS = {"none", "locale", "percentunit", "s", "reqps", "opm", "si:tok/s"}


@pytest.fixture(params=["fleet", "policy"])
def name(request):
    return request.param


@pytest.fixture
def dashboard(name):
    return json.loads((ROOT / f"dashboards/{name}.json").read_text())


@pytest.fixture
def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


@pytest.fixture(scope="module")
def grafana():
    return jsonschema.Draft7Validator(json.loads(binary("grafana-schema").read_text()))


def test_a_dashboard_and_each_panel_fit_grafanas_schema(grafana, dashboard, panels):
    grafana.validate({"dashboard": dashboard})
    for panel in panels:
        custom = panel["fieldConfig"]["defaults"].get("custom")
        grafana.validate({panel["type"]: {"options": panel["options"]} | ({"custom": custom} if custom else {})})


def test_the_schema_catches_a_wrong_key_and_a_wrong_panel_type(grafana, dashboard, panels):
    panels[0]["titel"] = "Misspelt"
    assert not grafana.is_valid({"dashboard": dashboard})
    assert not grafana.is_valid({"stats": {"options": panels[0]["options"]}})


def test_the_uid_is_stable_and_every_panel_has_a_description_a_unit_and_the_chosen_source(name, dashboard, panels):
    assert dashboard["uid"] == f"sla-planner-{name}"
    for panel in panels:
        assert panel["description"].endswith(".")
        assert panel["fieldConfig"]["defaults"]["unit"] in UNITS
        assert {part["datasource"]["uid"] for part in (panel, *panel["targets"])} == {"${datasource}"}


def test_panels_fill_the_grid_without_overlap(dashboard):
    cells = [
        cell
        for box in (panel["gridPos"] for panel in dashboard["panels"])
        for cell in itertools.product(range(box["x"], box["x"] + box["w"]), range(box["y"], box["y"] + box["h"]))
    ]
    assert sorted(cells) == sorted(itertools.product(range(24), range(len(cells) // 24)))


@pytest.mark.parametrize("name", ["policy"])
def test_each_query_on_variants_or_batch_gives_the_labels_of_its_legend(panels):
    exporter, time_s = Exporter(interval_s=15), 1_700_000_000
    exporter.publish(MIXED_POLICY, MIXED, {})
    lines = exporter.render()[0].decode().splitlines()
    own = re.compile("sla_planner_(variant|batch|spare)_")
    targets = [target for panel in panels for target in panel["targets"] if own.search(target["expr"])]
    assert targets
    with Prometheus(history="".join(f"{line} {time_s}\n" for line in lines if line.startswith("sla_"))) as prometheus:
        for target in targets:
            query = Template(target["expr"]).substitute(namespace="serving", policy="mixed")
            labels, _ = prometheus.query(query, time_s)[0]
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(labels)


@pytest.mark.parametrize(
    "path",
    [
        *("dashboards/fleet.json", "dashboards/policy.json", "alerts/rules.yaml", "docs/runbooks.md"),
        *("manifests/examples/publish-keda.yaml", "manifests/examples/publish-hpa.yaml"),
    ],
)
def test_only_metrics_and_reasons_that_exist_are_named(path):
    """A branch of an `or` can be misspelt and the query still give a result."""
    text = (ROOT / path).read_text().replace('\\"', '"')
    metrics = {name.removesuffix("_bucket") for name in re.findall(r"sla_planner_\w+", text)}
    reasons = {reason for choice in re.findall(r'reason=~?"([\w|]+)"', text) for reason in choice.split("|")}
    assert metrics
    assert metrics <= {metric.name for metric in POLICY_METRICS + PROCESS_METRICS}
    assert reasons <= set(Reason)
