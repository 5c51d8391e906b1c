"""Policies from a file or from a resource in the cluster, or one message that says what to mend."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sla_planner.errors import InputError
from sla_planner.policy.schema import FieldError, Policy
from sla_planner.policy.values import Role, closest, quote
from sla_planner.yaml_documents import Document, FieldPath, format_path, read_documents

_MAX_PROBLEMS = 10  # about a screenful

_MESSAGES = {
    "missing": "required, but not given",
    "dict_type": "expected a mapping of key: value, found {found}",
    "model_type": "expected a mapping of key: value, found {found}",
    "tuple_type": "expected a list, found {found}; write it like [a, b]",
    "string_type": "expected text, found {found}; put it in quotes",
    "bool_parsing": "expected true or false, found {found}",
    "string_too_short": "is empty; give a value or remove it",
    "string_too_long": "is over the limit of {max_length} characters",
    "too_short": "is empty; give an entry or remove it",
    "too_long": "is over the limit of {max_length} entries",
    "less_than_equal": "{found} is over the limit of {le}",
    "greater_than_equal": "{found} is under the limit of {ge}",
}
# Named one by one, so that a misspelt `namespace` is still an error and not the default namespace.
_SERVER_METADATA = frozenset(
    {
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "finalizers",
        "generateName",
        "generation",
        "managedFields",
        "ownerReferences",
        "resourceVersion",
        "selfLink",
        "uid",
    }
)


class Problem(NamedTuple):
    path: FieldPath
    message: str

    def __str__(self) -> str:
        return f"{format_path(self.path)}: {self.message}" if self.path else self.message


def _problems_in(error: ValidationError) -> list[Problem]:
    """What to mend. A misspelt key is one problem, not also a missing one."""
    # A list whose items are all wrong is also reported as too short.
    details = [one for one in error.errors() if one["type"] != "too_short" or not one["input"]][:_MAX_PROBLEMS]
    misspelt = {
        (*detail["loc"][:-1], closest(str(detail["loc"][-1]), _keys_at(detail["loc"][:-1])))
        for detail in details
        if detail["type"] == "extra_forbidden"
    }
    return [_problem(detail) for detail in details if detail["type"] != "missing" or detail["loc"] not in misspelt]


def _problem(detail: ErrorDetails) -> Problem:
    path = tuple(step for step in detail["loc"] if step != "[key]")
    context = detail.get("ctx", {})
    if isinstance(cause := context.get("error"), ValueError):
        return Problem((*path, *cause.path) if isinstance(cause, FieldError) else path, str(cause))
    if detail["type"] == "extra_forbidden":
        return Problem(path, _unknown_key(path))
    if detail["type"] in ("enum", "literal_error"):
        choices = re.findall("'([^']+)'", context["expected"])
        return Problem(path, f"{quote(detail['input'])} is unknown; {_suggest(detail['input'], choices)}")
    if template := _MESSAGES.get(detail["type"]):
        return Problem(path, template.format(found=quote(detail["input"]), **context))
    return Problem(path, detail["msg"])


def _suggest(given: object, choices: list[str]) -> str:
    match = closest(given, choices) if isinstance(given, str) else None
    return f"did you mean {match}?" if match else f"use {', '.join(choices)}"


def _unknown_key(path: FieldPath) -> str:
    siblings = _keys_at(path[:-1])
    homes = [section for section, keys in _sections().items() if path[-1] in keys and section]
    if homes and not closest(str(path[-1]), siblings):
        return f"unknown key here; it belongs under {' or '.join(map(format_path, homes))}"
    return f"unknown key; {_suggest(path[-1], siblings)}"


def _keys_at(path: FieldPath) -> list[str]:
    general = tuple("*" if isinstance(step, int) or step in set(Role) else step for step in path)
    return _sections().get(general, [])


@cache
def _sections() -> dict[FieldPath, list[str]]:
    """The keys of each section, by its path, in which * is any component or list item."""
    root = Policy.model_json_schema()

    def walk(schema: dict[str, Any], path: FieldPath) -> Iterator[tuple[FieldPath, list[str]]]:
        if "$ref" in schema:
            schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
        if "properties" in schema:
            yield path, list(schema["properties"])
        for key, child in schema.get("properties", {}).items():
            yield from walk(child, (*path, key))
        for option in schema.get("anyOf", ()):
            yield from walk(option, path)
        if member := schema.get("items") or schema.get("additionalProperties"):
            yield from walk(member, (*path, "*"))

    sections: dict[FieldPath, list[str]] = {}
    for path, keys in walk(root, ()):  # a component has two forms
        sections[path] = list(dict.fromkeys([*sections.get(path, ()), *keys]))
    return sections


def parse_policy(resource: Mapping[str, Any]) -> Policy:
    """One policy from its JSON form. What the API server adds to a resource is ignored."""
    try:
        return _validate(resource)
    except ValidationError as error:
        raise InputError("; ".join(map(str, _problems_in(error)))) from None


def load_policies(path: Path | str) -> list[Policy]:
    """Every policy in a YAML or JSON file: one a document, or the items of a List as `kubectl get` prints them."""
    policies: list[Policy] = []
    places: dict[str, str] = {}
    for document in read_documents(Path(path)):
        for prefix, resource in _resources(document):
            policy = _parse_at(resource, document, prefix)
            place = document.locate((*prefix, "metadata", "name"))
            if policy.key in places:
                first = places[policy.key]
                raise InputError(f"{place}: metadata.name: {policy.key} is already defined at {first}; rename one")
            places[policy.key] = place
            policies.append(policy)
    if not policies:
        raise InputError(f"{path} holds no policy; sla-planner init writes one from what is running")
    return policies


def _resources(document: Document) -> list[tuple[FieldPath, object]]:
    match document.value:
        case {"kind": "List" | "SLAPolicyList", "items": list(items)}:
            return [(("items", index), item) for index, item in enumerate(items)]
    return [((), document.value)]


def _parse_at(resource: object, document: Document, prefix: FieldPath) -> Policy:
    if not isinstance(resource, dict):
        raise InputError(f"{document.locate(prefix)}: expected an SLAPolicy, found {quote(resource)}")
    try:
        return _validate(resource)
    except ValidationError as error:
        problems = _problems_in(error)
    if {("apiVersion",), ("kind",)} <= {problem.path for problem in problems} and "kind" in resource:
        place = document.locate((*prefix, "kind"))
        raise InputError(f"{place}: kind: {quote(resource['kind'])} is not SLAPolicy; keep only policies in this file")
    raise InputError("\n".join(f"{document.locate((*prefix, *problem.path))}: {problem}" for problem in problems))


def _validate(resource: Mapping[str, Any]) -> Policy:
    written = {key: value for key, value in resource.items() if key != "status"}
    if isinstance(metadata := written.get("metadata"), Mapping):
        written["metadata"] = {key: value for key, value in metadata.items() if key not in _SERVER_METADATA}
    return Policy.model_validate(written)
