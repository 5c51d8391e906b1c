"""YAML documents as plain values, within stated limits and with the line of every field.

Scalars stay the text that was typed, and the schema gives them their types. So the label value `1.10` is not
shortened to 1.1, `no` is not false, and a quoted number is the same as a bare one.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from sla_planner.errors import InputError

MAX_BYTES = 2**20  # what a ConfigMap holds: about 2,000 policies
MAX_DEPTH = 32  # a policy needs 5 levels, and a resource's managedFields about 12
MAX_VALUES = 200_000  # counted with aliases expanded, which is what stops an alias bomb

FieldPath: TypeAlias = tuple[str | int, ...]


def format_path(path: FieldPath) -> str:
    """`spec.schedules[0].start`. A key that is not plain text is quoted."""
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{step[:80] if step.isprintable() else repr(step[:80])}"
        for step in path
    )
    return "".join(steps).removeprefix(".")


@dataclass
class Document:
    source: Path
    value: object = None
    lines: dict[FieldPath, int] = field(default_factory=dict)

    def locate(self, path: FieldPath) -> str:
        """`file:line` of a field or, if it is absent, of the nearest section that is there."""
        return f"{self.source}:{self.lines[path]}" if path in self.lines else self.locate(path[:-1])


def read_documents(source: Path) -> list[Document]:
    """The file's documents, without the empty ones."""
    try:
        with source.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the policy file {source}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_BYTES // 2**20} MiB for a policy file")
    builder = _Builder(source)
    try:
        documents = [builder.build(node) for node in YAML(typ="safe", pure=True).compose_all(content)]
    except RecursionError:
        raise InputError(f"{source} is nested beyond the limit of {MAX_DEPTH} levels") from None
    except MarkedYAMLError as error:
        raise InputError(_syntax_message(source, error)) from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # bad bytes, escapes and directives
        problem = str(error).partition("\n")[0]
        raise InputError(f"{source} is not YAML text: {problem}; save it as plain UTF-8") from None
    return [document for document in documents if document.value is not None]


def _syntax_message(source: Path, error: MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    fix = "indent with spaces, not tabs" if r"'\t'" in str(error.problem) else "check indentation, brackets and quotes"
    return f"{source}:{mark.line + 1}: not valid YAML: {error.problem}{context}; {fix}"


class _Builder:
    """Turns one file's nodes into values, counting them."""

    def __init__(self, source: Path) -> None:
        self._document = Document(source)
        self._values = 0

    def build(self, root: Node) -> Document:
        self._document = Document(self._document.source, lines={(): root.start_mark.line + 1})
        self._document.value = self._value(root, (), depth=0)
        return self._document

    def _value(self, node: Node, path: FieldPath, depth: int) -> object:
        self._values += 1
        self._document.lines.setdefault(path, node.start_mark.line + 1)
        if depth > MAX_DEPTH:
            raise self._error(node, f"nested beyond the limit of {MAX_DEPTH} levels")
        if self._values > MAX_VALUES:
            raise self._error(node, f"over the limit of {MAX_VALUES:,} values in a file, with its aliases expanded")
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python/" in str(node.tag):
            raise self._error(node, f"{format_path(path)}: YAML tags are not read; write the value itself")
        if isinstance(node, MappingNode):
            return self._mapping(node, path, depth + 1)
        if isinstance(node, SequenceNode):
            return [self._value(item, (*path, index), depth + 1) for index, item in enumerate(node.value)]
        return None if _is(node, "null") else node.value

    def _mapping(self, node: MappingNode, path: FieldPath, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error(key, f"{format_path(path)}: a key must be plain text; is a template unrendered?")
            child = (*path, key.value)
            if _is(key, "merge"):
                merged = self._merged(value, path, depth) | merged
            elif key.value in own:
                first = self._document.lines[child]
                raise self._error(
                    key,
                    f"{format_path(child)}: duplicate key, first given on line {first}; "
                    + ("keep one" if path else "put --- between policies"),
                )
            else:
                self._document.lines[child] = key.start_mark.line + 1
                own[key.value] = self._value(value, child, depth)
        return merged | own

    def _merged(self, node: Node, path: FieldPath, depth: int) -> dict[str, object]:
        """What `<<` brings in: a mapping, or several, of which the first wins."""
        merged: dict[str, object] = {}
        for part in node.value if isinstance(node, SequenceNode) else [node]:
            if not isinstance(value := self._value(part, path, depth), dict):
                raise self._error(part, f"{format_path(path)}: << can merge only mappings")
            merged = value | merged
        return merged

    def _error(self, node: Node, message: str) -> InputError:
        return InputError(f"{self._document.source}:{node.start_mark.line + 1}: {message}")


def _is(node: Node, tag: str) -> bool:
    return str(node.tag) == f"tag:yaml.org,2002:{tag}"
