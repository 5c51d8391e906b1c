"""The policy's JSON Schema as a plain tree, which both the CRD and the reference walk."""

from typing import Any, TypeAlias

from sla_planner.policy import Policy

Schema: TypeAlias = dict[str, Any]


def policy_schema() -> Schema:
    """With no references and no nulls, and with a map that has fixed keys spelt out as an object."""
    root = Policy.model_json_schema()
    return _inline(root, root["$defs"])


def _inline(node: Schema, definitions: dict[str, Schema]) -> Schema:
    node = {key: value for key, value in node.items() if value is not None and key != "$defs"}
    if reference := node.pop("$ref", None):
        return _inline(definitions[reference.rpartition("/")[2]] | node, definitions)
    if choices := node.pop("anyOf", None):
        usual, *others = (_inline(node | choice, definitions) for choice in choices if choice.get("type") != "null")
        for other in others:  # a section with several forms becomes one with the fields of all
            added = {name: child for name, child in other["properties"].items() if name not in usual["properties"]}
            usual |= {"properties": usual["properties"] | added, "requiredInUsualForm": usual.pop("required")}
        return usual
    if keys := _inline(node["propertyNames"], definitions).get("enum") if "propertyNames" in node else None:
        del node["propertyNames"]
        node["properties"] = dict.fromkeys(keys, node.pop("additionalProperties"))
    if "properties" in node:
        node["properties"] = {name: _inline(child, definitions) for name, child in node["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _inline(node[key], definitions)
    return node
