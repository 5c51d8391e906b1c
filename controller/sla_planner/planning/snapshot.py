"""What one decision is given: readings from Prometheus and workloads from Kubernetes, at one moment.

Decision records store these types, so a field is never renamed and a new one has a default.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from sla_planner.planning import constants
from sla_planner.planning.reasons import Reason
from sla_planner.policy import Policy, WorkloadId

_LONGEST_S = 1e6  # a longer start-up is a wrong clock


@dataclass(frozen=True, slots=True)
class Cause:
    """A reason with its particulars, such as the label values that do exist."""

    reason: Reason
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Missing(Cause):
    """Stands where a value could not be read."""


Reading: TypeAlias = float | Missing

NOT_EXPOSED = Missing(Reason.SIGNAL_MISSING, "the engine does not expose it")
NO_REQUESTS = Missing(Reason.IDLE, "no request was recorded in the window")


def known(reading: Reading) -> float | None:
    return None if isinstance(reading, Missing) else float(reading)


@dataclass(frozen=True, slots=True)
class Histogram:
    """Observations per second. `rates[i]` fell in (`edges[i-1]`, `edges[i]`], and the last rate is the overflow.

    A bare mean is a histogram with no edges and one rate.
    """

    edges: tuple[float, ...]
    rates: tuple[float, ...]
    mean: float
    per_token: bool = False  # it counts tokens, where the objective counts requests


@dataclass(frozen=True, slots=True)
class Traffic:
    """The model's requests as users see them. A mean or a histogram of no requests is `NO_REQUESTS`."""

    arrivals_per_s: Reading  # all demand, also requests that are then refused, aborted or failed
    completions_per_s: Reading  # served to the end
    input_tokens: Histogram | Missing  # of each request, cached ones included
    output_tokens: Histogram | Missing
    ttft_s: Histogram | Missing
    itl_s: Histogram | Missing
    cached_share: Reading = NOT_EXPOSED  # of input tokens, which cost no prefill time
    gateway_queue: Reading = NOT_EXPOSED  # requests held before any engine has them
    counted_at_frontend: bool = False  # arrivals are seen even when no worker runs
    refused_per_s: Reading = NOT_EXPOSED  # turned away for overload or for want of a replica
    failed_per_s: Reading = NOT_EXPOSED  # ended by a server error; a client's own error is not one
    aborted_per_s: Reading = NOT_EXPOSED  # given up by the client
    one_token_per_s: Reading = NOT_EXPOSED  # completions of one token, which have no ITL and are not in `itl_s`
    e2e_s: Histogram | Missing = NOT_EXPOSED  # from arrival to the last token

    @classmethod
    def missing(cls, cause: Missing) -> "Traffic":
        return cls(cause, cause, cause, cause, cause, cause, cause, cause)


@dataclass(frozen=True, slots=True)
class Batch:
    """The requests that the objective does not cover, as far as they reach the engines. They are not in `Traffic`."""

    started_per_s: float
    finished_per_s: float
    input_tokens: Reading  # the mean
    output_tokens: Reading
    in_queues: bool = True  # the engines do not tell them apart, so they are among those that wait there


@dataclass(frozen=True, slots=True)
class ReplicaReadings:
    """One replica's engines. `pod` is the pod that stands for it: the leader, where it has several."""

    pod: str
    running: Reading
    waiting: Reading
    tokens_per_s: Reading = NOT_EXPOSED  # read or generated; from a counter that moves while a request runs
    requests_per_s: Reading = NOT_EXPOSED  # that it finished


@dataclass(frozen=True, slots=True)
class EngineReadings:
    """One component's engines. Counts are totals over its pods, ready or not."""

    running: Reading
    waiting: Reading
    kv_usage: Reading = NOT_EXPOSED  # 0 to 1, the mean over pods
    tokens_per_s: Reading = NOT_EXPOSED  # being produced now; not from a counter that moves only at the finish
    prefill_time_s: Reading = NOT_EXPOSED  # each request's mean, without queueing
    kv_capacity_tokens: Reading = NOT_EXPOSED  # of one replica
    batch_limit: Reading = NOT_EXPOSED  # of one replica
    replicas: tuple[ReplicaReadings, ...] = ()  # each ready one; empty where series cannot be told apart by pod
    traffic: Traffic | None = None  # of a variant: the requests that its own pods served

    @classmethod
    def missing(cls, cause: Missing) -> "EngineReadings":
        return cls(cause, cause, cause, cause, cause, cause, cause)


@dataclass(frozen=True, slots=True)
class Readings:
    """Prometheus's account of one policy over the `window_s` before the snapshot."""

    window_s: float
    traffic: Traffic
    engines: dict[WorkloadId, EngineReadings]
    doubts: tuple[Cause, ...] = ()  # why the values that are present may be too low; any one forbids a shrink
    notes: tuple[Cause, ...] = ()  # worth telling, but no ground for distrust
    batch: Batch | None = None  # None unless some series has a priority that the objective does not cover
    backlog: Reading | None = None  # batch requests that have yet to be sent; None unless the policy asks for it


@dataclass(frozen=True, slots=True)
class Workload:
    """One component in Kubernetes. Counts are replicas, which for a LeaderWorkerSet are groups of pods."""

    desired: int  # spec.replicas
    ready: int  # serving now; above `desired` while a rollout surges
    draining: int = 0  # terminating, and still holding GPUs
    unschedulable: int = 0
    gpus_per_replica: int | None = None
    startup_s: float | None = None  # how long its pods took to be ready
    template: str = ""  # changes when the pod template does; empty when unknown
    blocked: Cause | None = None  # why it must not be written, such as another autoscaler
    stalled: int = 0  # asked for, not ready, and not on their way; the unschedulable ones are among them
    stalls: tuple[Cause, ...] = ()  # why pods do not come or do not go
    holding: int | None = None  # replicas that hold GPUs now, draining ones included; None if it was not counted
    drain_s: float | None = None  # how long a removed pod goes on serving its requests; None if unknown
    drain_setting: str = ""  # the setting that limits `drain_s`

    @property
    def expected(self) -> int:
        """The replicas that serve or are on their way."""
        return max(self.desired - max(self.stalled, self.unschedulable), 0)

    @property
    def is_stalled(self) -> bool:
        return self.expected < self.desired

    @property
    def held(self) -> int:
        """The replicas that hold GPUs now."""
        return max(self.expected, self.ready) + self.draining if self.holding is None else self.holding

    @property
    def claimed(self) -> int:
        """The replicas that would hold GPUs if every pod that was asked for came."""
        return max(self.holding or 0, self.desired + self.draining)


@dataclass(frozen=True, slots=True)
class Resources:
    """What one replica holds, costs and takes to start."""

    gpus: int | None  # None if neither the policy nor the pod template says
    startup_s: float
    startup_assumed: bool
    cost_per_hour: float  # in money if any workload of the policy has a price, and otherwise in GPUs
    priced: bool  # the cost is a price that was given


def resources_of(
    policy: Policy, workloads: Mapping[WorkloadId, Workload | Missing], gpu_price: float | None = None
) -> dict[WorkloadId, Resources]:
    """What the policy says overrides what was found in the cluster.

    A workload without `costPerHour` is charged `gpu_price` for each GPU, or else the mean GPU price of the others.
    """
    given = policy.workloads
    found = {key: one if isinstance(one := workloads.get(key), Workload) else Workload(0, 0) for key in given}
    gpus = {key: given[key].gpus_per_replica or found[key].gpus_per_replica or None for key in given}
    prices = [one.cost_per_hour / (gpus[key] or 1) for key, one in given.items() if one.cost_per_hour is not None]
    per_gpu = gpu_price if gpu_price is not None else sum(prices) / len(prices) if prices else 1.0
    resources = {}
    for key, settings in given.items():
        startup_s = found[key].startup_s if settings.startup_s is None else settings.startup_s
        known = startup_s is not None and 0 <= startup_s < _LONGEST_S
        resources[key] = Resources(
            gpus=gpus[key],
            startup_s=(startup_s or 0.0) if known else constants.ASSUMED_STARTUP_S,
            startup_assumed=not known,
            cost_per_hour=per_gpu * (gpus[key] or 1) if settings.cost_per_hour is None else settings.cost_per_hour,
            priced=settings.cost_per_hour is not None or gpu_price is not None,
        )
    return resources


@dataclass(frozen=True, slots=True)
class Snapshot:
    time_s: float  # Unix time
    readings: Readings
    workloads: dict[WorkloadId, Workload | Missing]
    gpu_allowance: int | None = None  # this policy's part of a shared pool, from `share_gpus`
    may_retune: bool = True  # False while it is other policies' turn to replay their history


@dataclass(frozen=True, slots=True)
class PrefillPoint:
    input_tokens: float
    time_s: float


@dataclass(frozen=True, slots=True)
class DecodePoint:
    batch: float
    context_tokens: float  # of each request in the batch
    itl_s: float


@dataclass(frozen=True, slots=True)
class Profile:
    prefill: tuple[PrefillPoint, ...]
    decode: tuple[DecodePoint, ...]
    kv_capacity_tokens: float
