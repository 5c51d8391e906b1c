"""YAML documents as plain values, within stated limits and with the line of every field.

Scalars stay the text that was typed, and the schema gives them their types. So the label value `1.10` is not
shortened to 1.1, `no` is not false, and a quoted number is the same as a bare one.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from sla_planner.errors import InputError
from sla_planner.words import printable

_MAX_BYTES = 2**20  # what a ConfigMap holds: about 2,000 policies
_MAX_DEPTH = 32  # a policy needs 5 levels, and a resource's managedFields about 12
_MAX_VALUES = 200_000  # counted with aliases expanded, which is what stops an alias bomb
_TEXT_PER_VALUE = 100  # characters; a long text counts as many values, or aliases could multiply it freely
_TOO_DEEP = f"nested beyond the limit of {_MAX_DEPTH} levels"
_TOO_MANY = f"over the limit of {_MAX_VALUES:,} values in a file, with its aliases expanded"
_CORE_TAGS = "tag:yaml.org,2002:"

FieldPath: TypeAlias = tuple[str | int, ...]


def format_path(path: FieldPath) -> str:
    """Such as `spec.schedules[0].start`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{printable(step[:80])}" for step in path)
    return "".join(steps).removeprefix(".")


@dataclass
class Document:
    source: Path
    value: object = None
    lines: dict[FieldPath, int] = field(default_factory=dict)

    def locate(self, path: FieldPath) -> str:
        """`file:line` of a field or, if it is absent, of the nearest section that is there."""
        return f"{self.source}:{self.lines[path]}" if path in self.lines else self.locate(path[:-1])


def read_documents(source: Path, kind: str = "policy") -> list[Document]:
    """The file's documents, without the empty ones."""
    try:
        with source.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the {kind} file {source}: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise InputError(f"{source} is over the limit of {_MAX_BYTES // 2**20} MiB for {kind} files")
    try:
        _check_nesting(source, content)
        builder = _Builder(source)
        documents = [builder.build(node) for node in yaml.compose_all(content, yaml.CSafeLoader)]
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_message(source, error)) from None
    except (yaml.reader.ReaderError, UnicodeDecodeError) as error:
        raise InputError(f"{source} is not plain text ({error.reason}); save it as UTF-8") from None
    return [document for document in documents if document.value is not None]


def _check_nesting(source: Path, content: bytes) -> None:
    """The composer recurses in C, where going too deep is a crash, so the flat stream of events is checked first."""
    depth = 0
    for count, event in enumerate(yaml.parse(content, yaml.CSafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH or count > _MAX_VALUES:
            raise InputError(f"{source}:{_line(event.start_mark)}: {_TOO_DEEP if depth > _MAX_DEPTH else _TOO_MANY}")


def _syntax_message(source: Path, error: yaml.MarkedYAMLError) -> str:
    context = f" {error.context} from line {_line(error.context_mark)}" if error.context_mark else ""
    return (
        f"{source}:{_line(error.problem_mark)}: not valid YAML: {error.problem}{context}; "
        "check brackets, quotes and indentation, and use plain spaces, not tabs or no-break spaces"
    )


class _Builder:
    """Turns one file's nodes into values, counting them."""

    def __init__(self, source: Path) -> None:
        self._document = Document(source)
        self._values = 0

    def build(self, root: Node) -> Document:
        self._document = Document(self._document.source, lines={(): _line(root.start_mark)})
        self._document.value = self._value(root, (), depth=0)
        return self._document

    def _value(self, node: Node, path: FieldPath, depth: int) -> object:
        self._values += 1 + len(node.value) // _TEXT_PER_VALUE
        self._document.lines.setdefault(path, _line(node.start_mark))
        if depth > _MAX_DEPTH:
            raise self._error(node, _TOO_DEEP)
        if self._values > _MAX_VALUES:
            raise self._error(node, _TOO_MANY)
        if not node.tag.startswith(_CORE_TAGS) or "python/" in node.tag:
            raise self._error(node, f"{format_path(path)}: YAML tags are not read; write the value itself")
        if isinstance(node, MappingNode):
            return self._mapping(node, path, depth + 1)
        if isinstance(node, SequenceNode):
            return [self._value(item, (*path, index), depth + 1) for index, item in enumerate(node.value)]
        return None if node.tag == f"{_CORE_TAGS}null" else node.value

    def _mapping(self, node: MappingNode, path: FieldPath, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error(key, f"{format_path(path)}: a key must be plain text; is a template unrendered?")
            child = (*path, key.value)
            if key.tag == f"{_CORE_TAGS}merge":
                merged = self._merged(value, path, depth) | merged
            elif key.value in own:
                first = self._document.lines[child]
                fix = "put --- between policies" if not path and "apiVersion" in own else "keep one"
                raise self._error(key, f"{format_path(child)}: duplicate key, first given on line {first}; {fix}")
            else:
                self._document.lines[child] = _line(key.start_mark)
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
        return InputError(f"{self._document.source}:{_line(node.start_mark)}: {message}")


def _line(mark: Any) -> int:
    return int(mark.line) + 1
