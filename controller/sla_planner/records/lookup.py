"""Finds the decisions to explain: a running planner's last ones, or those in force at some time in a record."""

from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

import requests
from pydantic import TypeAdapter, ValidationError
from urllib3.exceptions import HTTPError

from sla_planner.errors import InputError, PlannerError
from sla_planner.records.files import Record, decode_record, read_entries
from sla_planner.threads import within

_TIMEOUT_S = 10.0  # the planner answers from memory
_MAX_REPLY_BYTES = 4 * 2**20  # a record is a few kilobytes
_MAX_UNASKED = 5  # with more policies than fit a few screens, ask which one
_KEYS = TypeAdapter(list[str])
_FIX = "give --url the planner's --listen address (in a cluster, through kubectl port-forward)"


def fetch_records(url: str, policy: str | None) -> list[Record]:
    """The last record of `policy` (NAME or NAMESPACE/NAME), or of every policy if there are only a few."""
    base, shown = _address(url)
    try:
        keys = _KEYS.validate_json(_get(f"{base}/decisions", shown))
    except ValidationError:
        raise PlannerError(f"{shown} did not answer as a planner does; {_FIX}") from None
    if not keys:
        raise PlannerError(f"the planner at {shown} has made no decision yet; check its log, and that it has a policy")
    records = []
    for key in _choose(keys, policy, f"the planner at {shown}"):
        try:
            records.append(decode_record(_get(f"{base}/decisions/{key}", shown))[0])
        except InputError as error:
            raise PlannerError(f"cannot read the answer of {shown}: {error}") from None
    return records


def find_records(path: Path, policy: str | None, at_s: float) -> list[Record]:
    """The same from a record file: the last decisions made up to the second `at_s`."""
    records = (entry.record for entry in read_entries(path, note=lambda _: None))
    last = {record.policy.key: record for record in records if record.decision.time_s < at_s + 1}
    if not last:
        raise PlannerError(f"{path} starts after that time; earlier decisions may be in {path}.1")
    return [last[key] for key in _choose(last, policy, str(path))]


def _address(url: str) -> tuple[str, str]:
    """The URL to call, and the same without credentials for messages."""
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.query
    except ValueError:
        valid = False
    if not valid:
        raise InputError("--url is not an address; write it like http://HOST:PORT")
    return parts.geturl().rstrip("/"), f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _choose(keys: Collection[str], policy: str | None, source: str) -> list[str]:
    chosen = sorted(key for key in keys if policy in (None, key, key.partition("/")[2]))
    if not chosen:
        raise PlannerError(f"{source} has no decision for {policy!r}; it has {', '.join(sorted(keys))}")
    if len(chosen) > _MAX_UNASKED:
        raise InputError(f"name one of the {len(chosen)} policies: {', '.join(chosen)}")
    return chosen


def _get(url: str, shown: str) -> bytes:
    def download() -> bytes:
        with requests.get(url, timeout=_TIMEOUT_S, stream=True, allow_redirects=False) as response:
            if response.status_code != requests.codes.ok:
                raise PlannerError(f"{shown} answered HTTP {response.status_code}; {_FIX}")
            return response.raw.read(_MAX_REPLY_BYTES, decode_content=True)

    try:
        return within(_TIMEOUT_S, download)
    except (TimeoutError, requests.Timeout):
        raise PlannerError(f"{shown} did not answer within {_TIMEOUT_S:g} s; {_FIX}") from None
    except (requests.RequestException, HTTPError):
        raise PlannerError(f"cannot reach a planner at {shown}; {_FIX}") from None
