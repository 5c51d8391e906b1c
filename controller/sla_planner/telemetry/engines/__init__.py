"""What each serving engine and gateway calls the things that the planner measures: one YAML file each, one schema."""

import functools
import re
from collections.abc import Sequence
from difflib import get_close_matches
from enum import StrEnum
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from sla_planner.errors import InputError
from sla_planner.yaml_documents import Document, format_path, read_documents

_LABEL = r"[A-Za-z_]\w*"
_MATCHER = rf'{_LABEL}(?:=|!=|=~|!~)"[^"\\\n]*"'
_SELECTOR = re.compile(rf"[A-Za-z_:][\w:]*(?:\{{{_MATCHER}(?:,{_MATCHER})*\}})?", re.ASCII)
_TO_BASE_UNIT = {"milliseconds": 1e-3, "microseconds": 1e-6, "percent": 1e-2}


class Measure(StrEnum):
    """What is read from an engine. The order matters: the sets below are runs of it."""

    # Gauges.
    RUNNING = "running"
    WAITING = "waiting"
    HELD = "held"  # running or waiting, where the two are not told apart
    KV_USAGE = "kvUsage"
    GATEWAY_QUEUE = "gatewayQueue"
    BEFORE_FIRST_TOKEN = "beforeFirstToken"  # at the frontend, so it includes what waits in the engines
    BATCH_LIMIT = "batchLimit"
    KV_TOKENS = "kvTokens"
    KV_BLOCKS = "kvBlocks"
    KV_BLOCK_TOKENS = "kvBlockTokens"
    # Gauges of which the change each second is read.
    BACKLOG_GROWTH = "backlogGrowth"  # of what has arrived and is not yet dispatched, or else not yet finished
    QUEUE_GROWTH = "queueGrowth"  # of what has not started
    # Counters of requests.
    ARRIVALS = "arrivals"  # also those that are then refused
    FIRST_REQUESTS = "firstRequests"  # a counter that first appears with a request in it, which its rate never shows
    DISPATCHES = "dispatches"  # sent on to an engine
    RESPONSES = "responses"  # ended in any way but a client's error
    ERROR_RESPONSES = "errorResponses"  # refused or failed
    COMPLETIONS = "completions"  # served to the end
    REFUSED = "refused"
    TURNED_AWAY = "turnedAway"  # refused before the counter of arrivals, and not among `refused`
    FAILED = "failed"
    ABORTED = "aborted"
    CLIENT_ERRORS = "clientErrors"  # rejected as invalid, as with a 400; they are taken out of arrivals and dispatches
    # Counters of tokens.
    PROMPT_TOKENS = "promptTokens"
    FINISHED_TOKENS = "finishedTokens"  # output tokens, whenever they are counted
    LIVE_TOKENS = "liveTokens"  # output tokens, counted as they are produced
    STEPS = "steps"  # the gaps that a `perToken` ITL times, where one may yield several tokens
    CACHE_HITS = "cacheHits"
    CACHE_LOOKUPS = "cacheLookups"
    # Histograms.
    TTFT = "ttft"
    ITL = "itl"
    ROUTER_ITL = "routerItl"  # by request, but with no model label, so of use only where a frontend serves one model
    INPUT_TOKENS = "inputTokens"
    OUTPUT_TOKENS = "outputTokens"
    DURATION = "duration"
    QUEUE_TIME = "queueTime"
    # Histograms of which only the mean is read.
    PREFILL_TIME = "prefillTime"
    CACHED_TOKENS = "cachedTokens"
    SEQUENCES = "sequences"  # that one request asks for: the API's `n`
    # Not in engine files. It has a value if some pod has enough samples in the window for its rates to be right.
    WINDOW_FILLED = "windowFilled"


def _between(first: Measure, last: Measure) -> frozenset[Measure]:
    """These two, and the measures that are declared between them."""
    measures = list(Measure)
    return frozenset(measures[measures.index(first) : measures.index(last) + 1])


GAUGES = _between(Measure.RUNNING, Measure.KV_BLOCK_TOKENS)
LIMITS = _between(Measure.BATCH_LIMIT, Measure.KV_BLOCK_TOKENS)
GROWTHS = _between(Measure.BACKLOG_GROWTH, Measure.QUEUE_GROWTH)  # the only measures that may be negative
# An HTTP server may count these, without the engine's labels.
OUTCOMES = _between(Measure.RESPONSES, Measure.CLIENT_ERRORS) - {Measure.COMPLETIONS, Measure.ABORTED}
HISTOGRAMS = _between(Measure.TTFT, Measure.SEQUENCES)
MEANS = _between(Measure.PREFILL_TIME, Measure.SEQUENCES)


def _check_selector(text: str) -> str:
    if not _SELECTOR.fullmatch(text):
        raise ValueError('write a metric like name or name{label="value",other=~"a|b"}, without spaces or backslashes')
    return text


_Metric = Annotated[str, AfterValidator(_check_selector)]
_Label = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel)


class MeasureSpec(_Model):
    """Where one measure is found. In a file, a metric or a list of them is short for `{metrics: [...]}`."""

    metrics: tuple[_Metric, ...] = Field(
        min_length=1, description="Names without the prefix, with any matchers. The first that a pod has is used."
    )
    add: bool = Field(False, description="Add the metrics up instead.")
    prefixed: bool = Field(True, description="`false` for names that lack the engine's prefix.")
    unit: Literal["milliseconds", "microseconds", "percent"] | None = Field(
        None, description="`milliseconds`, `microseconds` or `percent`, where it is not seconds or 0 to 1."
    )
    recorded: Literal["firstToken", "finish"] = Field(
        "finish", description="`firstToken` for a TTFT recorded then. It also counts requests that are later aborted."
    )
    partial: bool = Field(False, description="It may see only some requests, so another source is compared with it.")
    per_token: tuple[_Metric, ...] = Field((), description="Those of the metrics that count tokens, not requests.")
    zero_for_one_token: bool = Field(False, description="A one-token request is recorded as an ITL of 0.")
    includes_prefill: bool = Field(False, description="An ITL that is prefill plus decode, over all the tokens.")
    repeats_after_tokens: int = Field(
        0, ge=0, description="A prompt is recorded again, with the answer so far, after each this many output tokens."
    )
    all_models: bool = Field(
        False, description="A frontend's metric has no model label, so needs it to serve only one."
    )
    from_labels: tuple[tuple[_Label, ...], ...] = Field(
        (), description="The value is in labels: one that is for each rank, or several whose product is for a server."
    )
    needs: str = Field("", description="The engine setting that turns it on.")

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        given = given if isinstance(given, dict) else {"metrics": given}
        return given | {"metrics": [given["metrics"]]} if isinstance(given.get("metrics"), str) else given

    @property
    def scale(self) -> float:
        return _TO_BASE_UNIT[self.unit] if self.unit else 1.0


class _Adapters(_Model):
    metric: _Metric
    label: _Label


class _Priorities(_Model):
    label: _Label
    shed_below: int | None = None  # the lowest priority that it never sheds, if it has one
    gauge_totals: bool = False  # a gauge's series without the label is the total of those with it


class Engine(_Model):
    """One serving engine, frontend or gateway."""

    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$", description="What a policy's `engine` calls it.")
    title: str = Field("", description="Its name in messages.")
    frontend: bool = Field(False, description="It is a frontend or gateway, before the workers.")
    verified: Literal["run", "dump", "read"] = Field("read", description="`run`, `dump` or `read`, for this page.")
    verified_on: str = Field("", description="The version or source that was checked.")
    precedence: int = Field(0, description="Where a pod exposes two engines, the lower is read first.")
    prefixes: tuple[Annotated[str, Field(pattern=r"^([A-Za-z_][A-Za-z0-9_:]*)?$")], ...] = Field(
        min_length=1, description="Each spelling of the start of its metrics' names."
    )
    presence: tuple[_Metric, ...] = Field(min_length=1, description="Any of these metrics shows that a pod runs it.")
    needs: str = Field("", description="The setting without which it exposes nothing.")
    mistaken_for: tuple[str, ...] = Field((), description="Engines whose presence metrics it also has.")
    wraps_engine: bool = Field(False, description="Another engine runs inside it, and both are read.")
    decode_waits_for_prefill: bool = Field(False, description="Decode's TTFT may include prefill.")
    rank_labels: tuple[_Label, ...] = Field(
        (), description="Series that differ in these are data-parallel, and add up."
    )
    repeat_labels: tuple[_Label, ...] = Field((), description="Series that differ only in these count once.")
    stage_label: _Label | None = Field(None, description="The pipeline stage. Only stage 0 counts.")
    adapters: _Adapters | None = Field(None, description="A `metric` whose `label` lists the LoRA adapters in use.")
    priorities: _Priorities | None = Field(None, description="The `label` that holds a request's priority.")
    measures: dict[Measure, MeasureSpec] = Field(description="Where each measure is found.")

    # Each is loaded once, and is a key of many dictionaries.
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    @functools.cached_property
    def of_all_models(self) -> frozenset[Measure]:
        """The measures that have no model label."""
        return frozenset({Measure.ROUTER_ITL, *(measure for measure, spec in self.measures.items() if spec.all_models)})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if Measure.WINDOW_FILLED in self.measures:
            raise ValueError(f"{Measure.WINDOW_FILLED} is worked out by the planner; leave it out")
        self._check_unprefixed("presence", self.presence)
        for measure, spec in self.measures.items():
            self._check_unprefixed(f"measures.{measure}", spec.metrics if spec.prefixed else ())
            for metric in spec.metrics if measure in HISTOGRAMS else ():
                if part := re.search(r"_(bucket|sum|count)$", metric.partition("{")[0]):
                    raise ValueError(f"measures.{measure}: write the histogram {metric} without {part[0]}")
            if not set(spec.per_token) <= set(spec.metrics):
                raise ValueError(f"measures.{measure}.perToken names a metric that is not among its metrics")
        return self

    def _check_unprefixed(self, path: str, metrics: Sequence[str]) -> None:
        for metric, prefix in product(metrics, filter(None, self.prefixes)):
            if metric.startswith(prefix):
                raise ValueError(f"{path}: write {metric} without the prefix {prefix}, which is added to every name")


@functools.cache
def load_engines(files: tuple[Path, ...] = ()) -> Sequence[Engine]:
    """All engines, in order of precedence. A file of the user's replaces a built-in one of its name and kind."""
    loaded = (
        [*load_engines(), *map(_load, files)] if files else map(_load, sorted(Path(__file__).parent.glob("*.yaml")))
    )
    return sorted({(one.name, one.frontend): one for one in loaded}.values(), key=lambda one: one.precedence)


def _load(path: Path) -> Engine:
    if len(documents := read_documents(path, "engine")) != 1:
        raise InputError(f"{path} must describe one engine, but holds {len(documents)} documents")
    try:
        return Engine.model_validate(documents[0].value)
    except ValidationError as error:
        # A list whose items are all wrong is also reported as too short.
        problems = [one for one in error.errors() if one["type"] != "too_short" or not one["input"]]
        raise InputError("\n".join(_describe(documents[0], problem) for problem in problems[:5])) from None


def _describe(document: Document, problem: ErrorDetails) -> str:
    keys, message = tuple(key for key in problem["loc"] if key != "[key]"), problem["msg"].removeprefix("Value error, ")
    if problem["type"] in ("extra_forbidden", "enum"):
        fields = Engine.model_fields if len(keys) == 1 else MeasureSpec.model_fields
        known = list(Measure) if problem["type"] == "enum" else [to_camel(name) for name in fields]
        meant = get_close_matches(str(keys[-1]), known, n=1)
        message = f"unknown key, did you mean {meant[0]}?" if meant else "unknown key"
    elif problem["type"] in ("tuple_type", "too_short"):
        message = "give a list of one or more, like [a, b]"
    return f"{document.locate(keys)}: {format_path(keys) or 'the engine'}: {message}"
