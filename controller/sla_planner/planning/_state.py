"""All that the planner remembers about one policy. It is immutable and bounded, and its shape is private."""

from dataclasses import dataclass, field

from sla_planner.planning._arrays import Array
from sla_planner.planning._buckets import BucketReader
from sla_planner.planning._demand import Demand
from sla_planner.planning._error_budget import ErrorBudget
from sla_planner.planning._forecaster import Forecaster
from sla_planner.planning._learner import Learner
from sla_planner.policy import Role


@dataclass(frozen=True, slots=True)
class Clock:
    time_s: float | None = None
    gaps_s: tuple[float, ...] = ()  # between the last few snapshots
    cycle_s: float = 1.0


@dataclass(frozen=True, slots=True)
class ComponentMemory:
    ready: tuple[int, ...] = ()  # in the cycles that a new pod takes to warm up, oldest first
    template: str = ""
    found: int | None = None  # the count when the planner first saw it
    wanted: tuple[tuple[float, int], ...] = ()  # (time, count) of each proposal that no later one has matched
    overloaded: bool = False
    pressed_cycles: int = 0  # in a row with a queue and misses
    slack_cycles: int = 0  # in a row with ample slack
    forecaster: Forecaster | None = None


@dataclass(frozen=True, slots=True)
class Spells:
    """When each condition that still holds began."""

    idle_s: float | None = None
    blind_s: float | None = None
    silent_s: float | None = None  # requests are in flight and nothing comes out
    recovering_cycles: int = 0  # good cycles still needed before the fallback flag clears


@dataclass(frozen=True, slots=True)
class State:
    """`State()` is a cold start."""

    clock: Clock = Clock()
    demand: Demand = field(default_factory=Demand)
    decode_load: Array | None = None  # arrivals, averaged over a request's lifetime
    ttft: Learner = field(default_factory=Learner)
    itl: Learner = field(default_factory=Learner)
    ttft_buckets: BucketReader = field(default_factory=BucketReader)
    itl_buckets: BucketReader = field(default_factory=BucketReader)
    lifetime_s: float | None = None  # of a request in decode
    engine_prefill_s: float | None = None
    kv_capacity_tokens: float | None = None
    batch_limit: float | None = None
    budget: ErrorBudget = field(default_factory=ErrorBudget)
    components: dict[Role, ComponentMemory] = field(default_factory=dict)
    spells: Spells = Spells()
