"""The policy, metrics and engines references: each page's tables come from the code, and its prose from a template."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jinja2

from generate.schema import Schema, policy_schema
from sla_planner import metrics, yaml_documents
from sla_planner.telemetry.engines import load_engines

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TYPE_NAMES = ("latency", "duration", "share", "count", "number", "time of day", "date", "traffic")


class _Field(NamedTuple):
    path: str
    traits: str  # its type and its default
    description: str


def render_metrics() -> str:
    return _TEMPLATES.get_template("metrics.md").render(table=metrics)


def render_engines() -> str:
    known = load_engines()
    folder = "../controller/sla_planner/telemetry/engines"
    halves = {one.name for one in known if one.frontend} & {one.name for one in known if not one.frontend}
    files = {one: one.name + ("-frontend" if one.frontend else "-worker") * (one.name in halves) for one in known}
    return _TEMPLATES.get_template("engines.md").render(
        engines=known,
        links={one: f"{folder}/{name}.yaml" for one, name in files.items()},
        prefixes={one: ", ".join(f"`{prefix}`" if prefix else "none" for prefix in one.prefixes) for one in known},
        verified={"run": "Run", "dump": "Tested on a real dump", "read": "Only read"},
        measures=f"listed [with their meanings]({folder}/__init__.py)",
    )


def render_policy() -> str:
    policy = policy_schema()["properties"]
    component = policy["spec"]["properties"]["components"]["properties"]["prefill"]
    return _TEMPLATES.get_template("policy.md").render(
        metadata=_fields(policy["metadata"]),
        spec=_fields(policy["spec"]),
        component=_fields(component),
        limits=yaml_documents,
    )


def _fields(section: Schema, prefix: str = "") -> Iterator[_Field]:
    for name, node in section["properties"].items():
        default = (
            "required" if name in section.get("required", section.get("requiredInUsualForm", ())) else _default(node)
        )
        yield _Field(
            prefix + name, "; ".join(filter(None, (_type(node), default))), " ".join(node["description"].split())
        )
        inner, separator = (node["items"], "[].") if "items" in node else (node, ".")
        if inner.get("additionalProperties") is False and name != "variants":  # a section that is not listed elsewhere
            yield from _fields(inner, prefix + name + separator)


def _default(node: Schema) -> str:
    return "" if node.get("default", []) == [] else f"default `{node['default']}`"


def _type(node: Schema) -> str:
    if node.get("title") in _TYPE_NAMES:
        return str(node["title"])
    if "enum" in node:
        return _choices(node["enum"])
    if "items" in node:
        return f"list of {_type(node['items'])}" if "enum" in node["items"] else "list"
    if node["type"] != "object" or node.get("additionalProperties") is False:
        return ""  # text, or a section whose fields follow
    return f"map by {_choices(node['properties'])}" if "properties" in node else "map"


def _choices(values: list[str]) -> str:
    return ", ".join(f"`{value}`" for value in values)
