"""The SLAPolicy schema. The CRD and the policy reference are generated from it."""

from datetime import time
from enum import StrEnum
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from sla_planner.policy._units import Seconds, Share


class Role(StrEnum):
    PREFILL = "prefill"
    DECODE = "decode"
    AGGREGATED = "aggregated"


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
    GATEWAY_QUEUE = "gatewayQueue"
    RUNNING = "running"
    WAITING = "waiting"
    KV_USAGE = "kvUsage"


class _Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True)


class Objective(_Section):
    ttft_s: Seconds = Field(alias="ttft", gt=0)
    """The longest acceptable time to first token."""
    itl_s: Seconds = Field(alias="itl", gt=0)
    """The longest acceptable inter-token latency, as each request's mean."""
    attainment: Share = 0.95
    """The share of requests that must meet both."""


class ScaleTargetRef(_Section):
    api_version: str | None = None
    """Needed only for a kind that the planner does not know."""
    kind: str = "Deployment"
    """Deployment, StatefulSet, LeaderWorkerSet, DynamoGraphDeployment, or any kind with a scale subresource."""
    name: str
    """The workload's name, in the policy's namespace."""
    component: str | None = None
    """For a DynamoGraphDeployment, the service to scale."""


class Component(_Section):
    scale_target_ref: ScaleTargetRef
    """The workload to scale."""
    min_replicas: int = Field(1, ge=1)
    """The fewest replicas while the model is awake."""
    max_replicas: int = Field(ge=1, le=1000)
    """The most replicas."""
    selector: dict[str, str] | None = None
    """Prometheus labels that match this component's series. By default, series are matched by the target's pods."""
    gpus_per_replica: int | None = Field(None, ge=1)
    """By default, read from the pod template."""
    startup_s: Seconds | None = Field(None, alias="startupTime")
    """How long a new replica takes to serve. By default, measured on the pods."""
    queries: dict[Signal, str] = {}
    """PromQL that replaces `running`, `waiting` or `kvUsage`."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(f"minReplicas ({self.min_replicas}) is above maxReplicas ({self.max_replicas})")
        return self


class Frontend(_Section):
    selector: dict[str, str] | None = None
    """Prometheus labels that match the frontend's or gateway's series. By default, found by the served model."""


class Fallback(_Section):
    replicas: dict[Role, int] = {}
    """What each component rises to when there has been no data for `after`. By default, replicas are held."""
    after_s: Seconds = Field(300.0, alias="after")
    """How long to hold before rising."""


class GpuBudget(_Section):
    max: int | None = Field(None, ge=1)
    """The most GPUs that this policy's components may hold together."""
    pool: str | None = None
    """A budget shared with other policies, as named by the planner's `--gpu-pool`."""
    priority: float = Field(1.0, gt=0)
    """In a pool, how much one of this policy's missed requests counts against another policy's."""


class Schedule(_Section):
    days: tuple[Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], ...] = ()
    """The days on which the window starts. By default, every day."""
    start: time
    """When the replicas must be serving, such as "08:30". They are started one start-up time earlier."""
    end: time
    """When the window ends; at or before `start` means the next day."""
    time_zone: str = "UTC"
    """An IANA name, such as Europe/Berlin."""
    min_replicas: dict[Role, int]
    """The minimum for each component during the window."""


class ScaleToZero(_Section):
    after_s: Seconds = Field(900.0, alias="after")
    """How long nothing must arrive before every component goes to zero."""


class Spec(_Section):
    objective: Objective
    """The latency objective."""
    components: dict[Role, Component]
    """`prefill` and `decode`, or `aggregated` alone."""
    mode: Mode = Mode.SCALE
    """`Scale` writes replica counts. `DryRun` only reports. `Publish` leaves the writing to KEDA or an HPA."""
    engine: Literal["dynamo", "vllm", "sglang", "trtllm"] | None = None
    """By default, detected from the metric names."""
    frontend: Frontend = Frontend()
    """Where latency is measured as users feel it."""
    queries: dict[Signal, str] = {}
    """PromQL that replaces a traffic signal."""
    fallback: Fallback = Fallback()
    """What to do without data."""
    gpu_budget: GpuBudget = GpuBudget()
    """Limits on GPUs."""
    schedules: tuple[Schedule, ...] = ()
    """Minimums for known peaks."""
    scale_down_delay_s: Seconds | None = Field(None, alias="scaleDownDelay")
    """How long a replica must be unwanted before it goes. By default, this follows the start-up time."""
    scale_to_zero: ScaleToZero | None = None
    """Sleep when idle. Needs a frontend that counts arrivals while no worker runs."""
    profile: str | None = None
    """A folder with a Dynamo profile, used as a first guess until the model has learned."""

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if set(self.components) not in ({Role.PREFILL, Role.DECODE}, {Role.AGGREGATED}):
            raise ValueError("components must be prefill and decode, or aggregated alone")
        return self


class Metadata(_Section):
    model_config = ConfigDict(extra="ignore")

    name: str
    namespace: str = "default"
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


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
    def paused(self) -> bool:
        return self.metadata.annotations.get("sla-planner.dev/paused", "").strip().lower() == "true"
