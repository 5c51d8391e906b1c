"""The SLAPolicy schema. The CRD and the policy reference are generated from it."""

import math
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator
from pydantic.alias_generators import to_camel

from sla_planner.policy.values import (
    ApiVersion,
    Date,
    Expected,
    Gpus,
    Kind,
    LatencySeconds,
    MinReplicas,
    Namespace,
    ObjectName,
    PlainName,
    Price,
    Priority,
    Replicas,
    ReplicasOrZero,
    Role,
    Seconds,
    Selector,
    Share,
    TimeOfDay,
    TimeZone,
    VariantName,
    Weight,
    WorkloadId,
    misspelt_annotation,
    quote,
)

PAUSE_ANNOTATION = "sla-planner.dev/paused"
SCALE_OWNED_ANNOTATION = "sla-planner.dev/scale-owned"
COMPOSITE_KINDS = ("DynamoGraphDeployment", "DisaggregatedSet")  # each holds several workloads
MOST_SCHEDULES = 64
_SHORTEST_WINDOW_S, _LONGEST_WINDOW_S = 600, 30 * 86_400


class Mode(StrEnum):
    SCALE = "Scale"
    DRY_RUN = "DryRun"
    PUBLISH = "Publish"


class Signal(StrEnum):
    """What a policy's own PromQL can replace."""

    ARRIVALS = "arrivals"
    COMPLETIONS = "completions"
    INPUT_TOKENS = "inputTokens"
    OUTPUT_TOKENS = "outputTokens"
    CACHED_SHARE = "cachedShare"
    TTFT = "ttft"
    ITL = "itl"
    E2E = "e2e"
    GATEWAY_QUEUE = "gatewayQueue"
    RUNNING = "running"
    WAITING = "waiting"
    KV_USAGE = "kvUsage"


_ENGINE_SIGNALS = (Signal.RUNNING, Signal.WAITING, Signal.KV_USAGE)
_TRAFFIC_SIGNALS = tuple(signal for signal in Signal if signal not in _ENGINE_SIGNALS)
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=8192)]


class FieldError(ValueError):
    """A check across fields that blames one of them, by its path below the section that made the check."""

    def __init__(self, *path: str | int, message: str) -> None:
        super().__init__(message)
        self.path = path


def _keys(signals: tuple[Signal, ...]) -> dict[str, Any]:
    return {"propertyNames": {"enum": [signal.value for signal in signals]}}


def _check_signals(queries: dict[Signal, str], allowed: tuple[Signal, ...], other_home: str) -> None:
    for signal in queries:
        if signal not in allowed:
            raise FieldError("queries", signal, message=f"this signal belongs under {other_home}")


class _Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, serialize_by_alias=True, extra="forbid", frozen=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: object) -> object:
        """A field with no value is unset, as it is to Kubernetes."""
        if not isinstance(given, dict):
            return given
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in given.items() if value is not None or key not in known}


class Objective(_Section):
    # A limit that is not given is infinite.
    ttft_s: LatencySeconds = Field(alias="ttft", default_factory=lambda: math.inf, exclude_if=math.isinf)
    """The longest acceptable time to first token, such as `500ms` or `2s`."""
    itl_s: LatencySeconds = Field(alias="itl", default_factory=lambda: math.inf, exclude_if=math.isinf)
    """The longest acceptable inter-token latency, as each request's mean."""
    e2e_s: LatencySeconds = Field(alias="e2e", default_factory=lambda: math.inf, exclude_if=math.isinf)
    """The longest acceptable time to the last token, for callers that do not stream."""
    attainment: Share = Field("95%", validate_default=True)
    """The share of requests that must meet every limit, as `95%` or `0.95`."""
    window_s: Seconds = Field("1d", alias="window", validate_default=True)
    """The period over which that share is promised, from `10m` to `30d`. The error budget covers this period."""
    priorities: tuple[Priority, ...] = Field(
        default_factory=tuple, min_length=1, max_length=32, exclude_if=lambda given: not given
    )
    """The values of the `priority` label that it covers; the other requests are batch. By default, all but those that
    the gateway may shed."""

    @property
    def limits_s(self) -> dict[str, float]:
        """The limits that are given, by the names `ttft`, `itl` and `e2e`."""
        limits = {"ttft": self.ttft_s, "itl": self.itl_s, "e2e": self.e2e_s}
        return {name: limit_s for name, limit_s in limits.items() if limit_s < math.inf}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.limits_s:
            raise ValueError("give at least one of ttft, itl and e2e, such as ttft: 500ms")
        if not _SHORTEST_WINDOW_S <= self.window_s <= _LONGEST_WINDOW_S:
            raise FieldError("window", message="give a period from 10m to 30d, such as 1d")
        return self


class ScaleTargetRef(_Section):
    api_version: ApiVersion | None = None
    """Needed only for a kind that the planner does not know."""
    kind: Kind = "Deployment"
    """Deployment, StatefulSet, LeaderWorkerSet, DisaggregatedSet, DynamoGraphDeployment, or any kind with /scale."""
    name: ObjectName
    """The workload's name, in the policy's namespace."""
    component: PlainName | None = None
    """The service of a DynamoGraphDeployment, or the role of a DisaggregatedSet."""

    @model_validator(mode="after")
    def _check_component(self) -> Self:
        if self.kind in COMPOSITE_KINDS and self.component is None:
            raise FieldError("component", message=f"a {self.kind} needs the name of the service or role to scale")
        if self.kind not in COMPOSITE_KINDS and self.component is not None:
            message = "only a DynamoGraphDeployment has components, and a DisaggregatedSet roles; remove it"
            raise FieldError("component", message=message)
        return self


class Component(_Section):
    scale_target_ref: ScaleTargetRef
    """The workload to scale."""
    min_replicas: MinReplicas = 1
    """The fewest replicas while the model is awake. For none when idle, use `scaleToZero`."""
    max_replicas: Replicas
    """The most replicas."""
    selector: Selector | None = None
    """Prometheus labels that match this component's series. By default, series are matched by the target's pods."""
    gpus_per_replica: Gpus | None = None
    """The GPUs that one replica holds. By default, read from the pod template."""
    cost_per_hour: Price | None = None
    """What one replica costs for an hour. By default, its GPUs at the other workloads' mean price, or at 1."""
    startup_s: Seconds | None = Field(None, alias="startupTime")
    """How long a new replica takes to serve. By default, measured on the pods."""
    queries: dict[Signal, _Text] = Field(default_factory=dict, json_schema_extra=_keys(_ENGINE_SIGNALS))
    """PromQL that replaces `running`, `waiting` or `kvUsage`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_replicas > self.max_replicas:
            message = f"{self.min_replicas} is above maxReplicas ({self.max_replicas}); lower it, or raise maxReplicas"
            raise FieldError("minReplicas", message=message)
        _check_signals(self.queries, _ENGINE_SIGNALS, "spec.queries")
        return self


class Variant(Component):
    name: VariantName
    """A name that is unique in the component, such as `h100`."""
    min_replicas: ReplicasOrZero = 1
    """The fewest replicas of this variant, which may be 0."""


class Variants(_Section):
    """A component that several workloads serve."""

    variants: tuple[Variant, ...] = Field(min_length=1, max_length=8, json_schema_extra={"listMapKey": "name"})
    """Several workloads, such as one for each GPU type. Each has a `name` and the fields above; its `minReplicas` may
    be 0. Only `minReplicas`, for their total, may stand beside `variants`."""
    min_replicas: Replicas = 1

    @property
    def max_replicas(self) -> int:
        return sum(variant.max_replicas for variant in self.variants)

    @model_validator(mode="before")
    @classmethod
    def _refuse_workload_fields(cls, given: object) -> object:
        for field in Component.model_fields.values():
            if isinstance(given, dict) and field.alias != "minReplicas" and given.get(field.alias) is not None:
                raise FieldError(str(field.alias), message="it cannot stand beside variants; give it in each variant")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [variant.name for variant in self.variants]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise FieldError("variants", index, "name", message=f"another variant is named {name}; rename one")
        if self.min_replicas > self.max_replicas:
            message = f"{self.min_replicas} is above the variants' maxReplicas together ({self.max_replicas})"
            raise FieldError("minReplicas", message=message)
        return self


def _one_or_several(given: object) -> Component | Variants:
    """Choose the form by its keys, so that an error describes only the form that was meant."""
    if not isinstance(given, dict):
        return given if isinstance(given, Variants) else Component.model_validate(given)
    if given.get("variants") is None:
        return Component.model_validate({key: value for key, value in given.items() if key != "variants"})
    return Variants.model_validate({key: value for key, value in given.items() if value is not None})


def _fewest_gpus(part: Component | Variants, replicas: int) -> int:
    """The GPUs of the component's minimum, or of `replicas` if that is more."""
    workloads = part.variants if isinstance(part, Variants) else (part,)
    further = max(replicas, part.min_replicas) - sum(each.min_replicas for each in workloads)
    smallest = min(each.gpus_per_replica or 1 for each in workloads)
    return sum(each.min_replicas * (each.gpus_per_replica or 1) for each in workloads) + max(further, 0) * smallest


class Frontend(_Section):
    selector: Selector | None = None
    """Prometheus labels that match the frontend's or gateway's series. By default, found by the served model."""


class Fallback(_Section):
    replicas: dict[Role, Replicas] = Field(default_factory=dict)
    """What each component rises to when there has been no data for `after`. By default, replicas are held."""
    after_s: Seconds = Field("5m", alias="after", validate_default=True)
    """How long to hold before rising."""


class GpuBudget(_Section):
    max: Gpus | None = None
    """The most GPUs that this policy's components may hold together."""
    pool: PlainName | None = None
    """A budget shared with other policies, as named by the planner's `--gpu-pool`."""
    priority: Weight = 1.0
    """In a pool, how much one of this policy's missed requests counts against another policy's."""


class Schedule(_Section):
    days: tuple[Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], ...] = Field((), max_length=7)
    """The days on which the window starts. By default, every day."""
    date: Date | None = None
    """The one day on which it starts, such as `2027-03-15`. With no `start` and `end`, it is that whole day."""
    end_date: Date | None = None
    """Makes the window one span, from `start` on `date` to `end` on this day, or to this day's end."""
    start: TimeOfDay | None = None
    """When the window opens, such as `"08:30"`. Replicas are started one start-up time earlier."""
    end: TimeOfDay | None = None
    """When the window ends; at or before `start` means the next day. Both are required without a `date`."""
    time_zone: TimeZone = "UTC"
    """An IANA name, such as `Europe/Berlin`."""
    min_replicas: dict[Role, Replicas] = Field(default_factory=dict, min_length=1, exclude_if=lambda given: not given)
    """The minimum for each component during the window."""
    expect: Expected | None = None
    """Traffic to be ready for: a multiple of the usual, such as `3x`, or requests such as `40/s` or `900/min`."""
    sleep: bool | None = None
    """`true` takes the model to zero once requests stop. It needs no frontend, and serves again at `end`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = {"minReplicas": self.min_replicas, "expect": self.expect, "sleep": self.sleep}
        first, *others = [name for name, value in given.items() if value] or [""]
        if not first:
            raise FieldError("minReplicas", message="give one of minReplicas, expect and sleep: true")
        if others:
            raise FieldError(others[0], message=f"it cannot stand beside {first}; give each an entry of its own")
        for name in ("start", "end"):
            if getattr(self, name) is None and not self.date:
                raise FieldError(name, message="required, unless the entry has a date")
        if self.date and self.days:
            raise FieldError("days", message="it cannot stand beside date; remove one")
        if self.end_date and not (self.date and self.date <= self.end_date):
            raise FieldError("endDate", message="it needs a date that is not after it")
        return self


class BatchWork(_Section):
    backlog: _Text
    """PromQL for the number of batch requests that have yet to be sent."""
    deadline: TimeOfDay
    """The time of day by which the whole backlog is due, such as `"06:00"`."""
    time_zone: TimeZone = "UTC"
    """An IANA name, such as `Europe/Berlin`."""


class ScaleToZero(_Section):
    after_s: Seconds = Field("15m", alias="after", validate_default=True)
    """How long nothing must arrive before every component goes to zero."""


class Spec(_Section):
    objective: Objective
    """The latency objective: one or more of `ttft`, `itl` and `e2e`."""
    components: dict[Role, Annotated[Component | Variants, BeforeValidator(_one_or_several)]]
    """`prefill` and `decode`, or `aggregated` alone."""
    mode: Mode = Mode.SCALE
    """`Scale` writes replica counts. `DryRun` only reports. `Publish` leaves the writing to KEDA or an HPA."""
    engine: PlainName | None = None
    """Whose metrics to read: a built-in engine or one from `--engine-file`. By default, it is detected."""
    frontend: Frontend = Field(default_factory=Frontend)
    """Where latency is measured as users feel it."""
    queries: dict[Signal, _Text] = Field(default_factory=dict, json_schema_extra=_keys(_TRAFFIC_SIGNALS))
    """PromQL that replaces a traffic signal."""
    fallback: Fallback = Field(default_factory=Fallback)
    """What to do without data."""
    gpu_budget: GpuBudget = Field(default_factory=GpuBudget)
    """Limits on GPUs."""
    schedules: tuple[Schedule, ...] = Field((), max_length=MOST_SCHEDULES)
    """Weekly or dated windows, each with one of `minReplicas`, `expect` and `sleep`."""
    batch: BatchWork | None = None
    """Work to finish by a deadline: in spare capacity, and on added replicas where that is not enough."""
    scale_down_delay_s: Seconds | None = Field(None, alias="scaleDownDelay")
    """How long a replica must be unwanted before it goes. By default, a replay of history chooses this."""
    scale_to_zero: ScaleToZero | None = None
    """Sleep when idle; `{}` turns it on. Needs a frontend that counts arrivals while no worker runs."""
    profile: _Text | None = None
    """A folder with a Dynamo profile, used as a first guess until the model has learned."""

    @property
    def may_sleep(self) -> bool:
        return self.scale_to_zero is not None or any(one.sleep for one in self.schedules)

    @property
    def workloads(self) -> dict[WorkloadId, Component]:
        workloads: dict[WorkloadId, Component] = {}
        for role in Role:
            if isinstance(part := self.components.get(role), Variants):
                workloads |= {WorkloadId.of(role, variant.name): variant for variant in part.variants}
            elif part:
                workloads[role] = part
        return workloads

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_components()
        _check_signals(self.queries, _TRAFFIC_SIGNALS, "a component's queries")
        self._check_minimums({}, "gpuBudget", "max")
        self._check_minimums(self.fallback.replicas, "fallback", "replicas")
        for index, schedule in enumerate(self.schedules):
            self._check_minimums(schedule.min_replicas, "schedules", index, "minReplicas")
        return self

    def _check_components(self) -> None:
        if set(self.components) not in ({Role.PREFILL, Role.DECODE}, {Role.AGGREGATED}):
            found = " and ".join(self.components) or "none"
            raise FieldError("components", message=f"give prefill and decode, or aggregated alone; found {found}")
        users: dict[tuple[str, str, str], WorkloadId] = {}
        for key, settings in self.workloads.items():
            ref, part = settings.scale_target_ref, self.components[key.role]
            first = users.setdefault((ref.kind, ref.name, (ref.component or "").lower()), key)
            if first != key:
                place = ("variants", part.variants.index(settings)) if isinstance(part, Variants) else ()
                fix = "where one workload does both, make it the aggregated component"
                fix = "each variant needs a workload of its own" if first.role is key.role else fix
                message = f"{first} has the same target; {fix}"
                raise FieldError("components", key.role, *place, "scaleTargetRef", message=message)

    def _check_minimums(self, raised: dict[Role, int], *path: str | int) -> None:
        """The minimums, with those `raised` at `path`, must fit the maximums and the GPU budget."""
        for role, count in raised.items():
            if role not in self.components:
                raise FieldError(*path, role, message=f"this policy has only {' and '.join(self.components)}")
            if count > (most := self.components[role].max_replicas):
                raise FieldError(*path, role, message=f"{count} is above the component's maxReplicas ({most})")
        gpus = sum(_fewest_gpus(part, raised.get(role, 0)) for role, part in self.components.items())
        if self.gpu_budget.max is not None and gpus > self.gpu_budget.max:
            message = f"the minimums need at least {gpus} GPUs, above gpuBudget.max ({self.gpu_budget.max})"
            raise FieldError(*path, message=message)


class Metadata(_Section):
    name: ObjectName
    """The policy's name, which its gauges carry as the `policy` label."""
    namespace: Namespace = "default"
    """The namespace of the workloads."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Kubernetes labels."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """`sla-planner.dev/paused: "true"` holds every count."""

    @model_validator(mode="after")
    def _check_annotations(self) -> Self:
        for key in self.annotations:
            if meant := misspelt_annotation(key, [PAUSE_ANNOTATION, SCALE_OWNED_ANNOTATION]):
                raise FieldError("annotations", key, message=f"unknown annotation; did you mean {meant}?")
        if (value := self.annotations.get(PAUSE_ANNOTATION, "false")).strip().lower() not in ("true", "false"):
            raise FieldError("annotations", PAUSE_ANNOTATION, message=f'write "true" or "false", not {quote(value)}')
        return self


class Policy(_Section):
    """One served model: its objective, and the workloads that the planner sizes for it."""

    api_version: Literal["sla-planner.dev/v1alpha1"]
    kind: Literal["SLAPolicy"]
    metadata: Metadata
    spec: Spec

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def workloads(self) -> dict[WorkloadId, Component]:
        """The settings of each workload that is scaled, in the order in which a request meets them."""
        return self.spec.workloads

    @property
    def paused(self) -> bool:
        return self.metadata.annotations.get(PAUSE_ANNOTATION, "").strip().lower() == "true"

    def to_resource(self) -> dict[str, Any]:
        """The policy as JSON values, which `parse_policy` reads back."""
        return self.model_dump(mode="json", exclude_none=True)
