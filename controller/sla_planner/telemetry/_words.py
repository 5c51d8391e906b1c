"""Names from outside, as they appear in messages: quoted, on one line, and never too many."""

import json
from collections.abc import Iterable, Mapping

_MOST_NAMED = 8
_LONGEST_CHARS = 200


def quoted(value: str) -> str:
    return json.dumps(value if len(value) <= _LONGEST_CHARS else f"{value[:_LONGEST_CHARS]}...", ensure_ascii=False)


def listed(values: Iterable[str]) -> str:
    """`"a", "b" and "c"`, in the order given."""
    names = [quoted(value) for value in dict.fromkeys(values)]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def as_yaml(selector: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{label}: {quoted(value)}" for label, value in selector.items()) + "}"
