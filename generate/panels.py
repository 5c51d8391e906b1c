"""The few kinds of panel that the dashboards are made of, on top of Grafana's SDK."""

import json
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

_SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "sla-planner"
_GPU_PRICE = "2.5"

Panel = stat.Panel | statetimeline.Panel | table.Panel | timeseries.Panel
Colors = Sequence[tuple[float | None, str]]  # each colour, from the value at which it starts
NEUTRAL: Colors = ((None, "text"),)
ORANGE_IF_ANY: Colors = ((None, "green"), (1, "orange"))
RED_IF_ANY: Colors = ((None, "green"), (1, "red"))
BUDGET_LEFT: Colors = ((None, "red"), (0, "green"))


class Line(NamedTuple):
    legend: str
    query: str
    dashed: bool = False  # for a limit or a prediction; measurements are solid


class Column(NamedTuple):
    title: str
    query: str
    unit: str = "none"
    colors: Colors = NEUTRAL
    label: str = ""  # show this label in place of the value


def _query(index: int, expression: str, legend: str = "") -> prometheus.Dataquery:
    query = prometheus.Dataquery().ref_id(ascii_uppercase[index]).datasource(_SOURCE).expr(expression)
    return query.legend_format(legend) if legend else query


def _thresholds(colors: Colors) -> dashboard.ThresholdsConfig:
    steps = [models.Threshold(value=value, color=color) for value, color in colors]
    return dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)


def _settings(**values: object) -> list[models.DynamicConfigValue]:
    """Field overrides; `custom_x` stands for Grafana's `custom.x`."""
    return [models.DynamicConfigValue(key.replace("_", "."), value) for key, value in values.items()]


def number(title: str, description: str, query: str, unit: str = "none", colors: Colors = NEUTRAL) -> stat.Panel:
    panel = stat.Panel().title(title).description(description).span(4).height(4).unit(unit).no_value("unknown")
    panel.thresholds(_thresholds(colors)).graph_mode(kinds.BigValueGraphMode.NONE)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.datasource(_SOURCE).with_target(_query(0, query).instant())


def word(title: str, description: str, query: str, colors: Colors) -> stat.Panel:
    """The `reason` label of each series, coloured by its value."""
    panel = number(title, description, query, colors=colors).text_mode(kinds.BigValueTextMode.NAME)
    return panel.targets([_query(0, query, "{{reason}}").instant()])


def graph(title: str, description: str, unit: str, *lines: Line, width: int = 12) -> timeseries.Panel:
    panel = timeseries.Panel().title(title).description(description).span(width).height(8).unit(unit)
    panel.datasource(_SOURCE).show_points(kinds.VisibilityMode.NEVER)
    panel.legend(common.VizLegendOptions().show_legend(True))
    panel.tooltip(common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI).sort(kinds.SortOrder.DESCENDING))
    for index, line in enumerate(lines):
        panel.with_target(_query(index, line.query, line.legend).range())
        if line.dashed:
            style = {"fill": "dash", "dash": [10, 10]}
            panel.override_by_query(ascii_uppercase[index], _settings(custom_lineStyle=style))
    return panel


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.min(0).fill_opacity(40).stacking(common.StackingConfig().mode(kinds.StackingMode.NORMAL))


def timeline(title: str, description: str, *lines: Line, width: int = 12) -> statetimeline.Panel:
    """A bar for each series, wherever it exists."""
    panel = statetimeline.Panel().title(title).description(description).span(width).height(8).unit("none")
    panel.datasource(_SOURCE).no_value("None in this period").show_value(kinds.VisibilityMode.NEVER)
    panel.color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("orange"))
    panel.legend(common.VizLegendOptions().show_legend(False))
    return panel.targets([_query(index, line.query, line.legend).range() for index, line in enumerate(lines)])


def policy_table(title: str, description: str, link: str, *columns: Column) -> table.Panel:
    """A row for each policy, whose name leads to `link`."""
    panel = table.Panel().title(title).description(description).span(24).height(10).unit("none").datasource(_SOURCE)
    names = {"policy_namespace": "Namespace", "policy": "Policy"}
    hidden = ["Time"]
    for index, column in enumerate(columns):
        panel.with_target(_query(index, column.query).instant().format(PromQueryFormat.TABLE))
        value = f"Value #{ascii_uppercase[index]}"
        names[column.label or value] = column.title
        hidden += [value] if column.label else []
        style = {"unit": column.unit, "thresholds": _thresholds(column.colors).build()}
        panel.override_by_name(column.title, _settings(**style, custom_cellOptions={"type": "color-text"}))
    arrangement = {
        "excludeByName": dict.fromkeys(hidden, True),
        "indexByName": {name: index for index, name in enumerate(names)},
        "renameByName": names,
    }
    panel.with_transformation(models.DataTransformerConfig(id_val="merge", options={}))
    panel.with_transformation(models.DataTransformerConfig(id_val="organize", options=arrangement))
    return panel.filterable(True).override_by_name("Policy", _settings(links=[{"title": "Open", "url": link}]))


def choice(name: str, label: str, query: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).label(label).datasource(_SOURCE).query(query)
    return variable.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(models.VariableSort.ALPHABETICAL_ASC)


def page(
    uid: str, title: str, description: str, variables: list[dashboard.QueryVariable], rows: dict[str, list[Panel]]
) -> str:
    """A dashboard's JSON."""
    price = dashboard.TextBoxVariable("gpu_price").label("Price of a GPU-hour").default_value(_GPU_PRICE)
    price.current(models.VariableOption(text=_GPU_PRICE, value=_GPU_PRICE))
    price.description("A placeholder: enter what you pay, in your own currency.")
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    others = dashboard.DashboardLink("sla-planner").type(models.DashboardLinkType.DASHBOARDS).tags([_TAG])
    board = dashboard.Dashboard(title).uid(uid).description(description).tags([_TAG]).link(others.keep_time(True))
    board.variables([source, *variables, price]).time("now-6h", "now").refresh("30s")
    board.tooltip(models.DashboardCursorSync.CROSSHAIR)
    for row, panels in rows.items():
        board.with_row(dashboard.Row(row))
        for panel in panels:
            board.with_panel(panel)
    return _to_json(board)


def _to_json(board: dashboard.Dashboard) -> str:
    """With panel ids, and without the defaults that the SDK writes but Grafana's schema does not have."""
    document = json.loads(JSONEncoder().encode(board.build()))
    for identifier, panel in enumerate(document["panels"], start=1):
        panel["id"] = identifier
        panel.get("options", {}).pop("footer", None)
    for variable in document["templating"]["list"]:
        for key in ("auto", "auto_count", "auto_min"):
            del variable[key]
    return json.dumps(document, indent=2, sort_keys=True) + "\n"
