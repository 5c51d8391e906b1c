"""What one step decided, and why. Logs, Events, status, gauges and `explain` are all views of it.

Decision records store these types, so a field is never renamed and a new one has a default. None means unknown.
"""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from sla_planner.planning.reasons import URGENT_NOTES, Reason
from sla_planner.planning.snapshot import Cause
from sla_planner.policy import Policy, Role, WorkloadId
from sla_planner.words import format_time, number, percent

Latency: TypeAlias = Literal["ttft", "itl"]

# The latencies that each role answers for.
LATENCIES: dict[Role, tuple[Latency, ...]] = {
    Role.PREFILL: ("ttft",),
    Role.DECODE: ("itl",),
    Role.AGGREGATED: ("ttft", "itl"),
}


@dataclass(frozen=True, slots=True)
class Adjustment:
    reason: Reason
    before: int
    after: int
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Proposal:
    """One workload's count on its way through the guards, with each adjustment so far."""

    adjustments: tuple[Adjustment, ...]
    may_sleep: bool = False  # it may be below minReplicas
    from_policy: bool = False  # it comes from the policy and not from a reading, so no rate limit applies

    @classmethod
    def of(cls, current: int, replicas: int, reason: Reason, detail: str = "") -> "Proposal":
        return cls((Adjustment(reason, current, replicas, detail),))

    @property
    def current(self) -> int:
        return self.adjustments[0].before

    @property
    def replicas(self) -> int:
        return self.adjustments[-1].after

    def adjusted(self, replicas: int, reason: Reason, detail: str = "") -> "Proposal":
        return self if replicas == self.replicas else self.overruled(replicas, reason, detail)

    def overruled(self, replicas: int, reason: Reason, detail: str = "") -> "Proposal":
        """Like `adjusted`, but the reason is recorded even if the count stays the same."""
        return replace(self, adjustments=(*self.adjustments, Adjustment(reason, self.replicas, replicas, detail)))

    def kept_up_to(self, replicas: int, reason: Reason, detail: str = "") -> "Proposal":
        """Limit a shrink. It never adds a replica."""
        return self.adjusted(max(self.replicas, min(self.current, replicas)), reason, detail)


@dataclass(frozen=True, slots=True)
class LatencyEstimate:
    """One mean latency at the present load, as measured and as modelled before the correction."""

    observed_s: float | None = None
    predicted_s: float | None = None
    correction: float = 1.0
    model_error: float | None = None  # the mean relative error of recent predictions


@dataclass(frozen=True, slots=True)
class RuleSettings:
    """The rule that sizes a component, and what a replay of history showed of it."""

    headroom: float  # the capacity that is kept within the objective, over the load
    margin: float  # the factor in it that the state of the error budget sets; 1 leaves the replay's choice
    spare: float  # replicas, beyond those
    memory_s: float  # of the load's moving average
    hold_s: float  # how long a peak of that average is kept
    period_s: float | None  # set while earlier periods say that load is coming
    replayed_s: float
    replayed_attainment: float  # of the whole policy
    replayed_replicas: float  # the mean


@dataclass(frozen=True, slots=True)
class ComponentDecision:
    current: int | None  # None when the workload could not be read, and then so is the target
    ready: int | None
    adjustments: tuple[Adjustment, ...]  # the proposal, then each guard; a dry run starts from its own last count
    latencies: dict[Latency, LatencyEstimate]  # ttft for prefill, itl for decode, both for aggregated
    gpus_per_replica: int | None = None
    startup_s: float | None = None
    demand_tokens_per_s: float | None = None  # uncached input for prefill, output for decode, both for aggregated
    forecast_tokens_per_s: float | None = None  # one start-up time ahead
    expected_misses: dict[int, float] = field(default_factory=dict)  # share of requests, by replica count
    stuck_pods: tuple[str, ...] = ()  # they hold requests and make no progress, so they are the first to remove
    cost_per_hour: float | None = None  # of one replica: `costPerHour`, or else its GPUs
    load_share: float | None = None  # of a variant: its share of the component's requests, as the router deals them
    capacity_per_s: float | None = None  # of a variant: the requests that one replica can take within the objective
    rule: RuleSettings | None = None  # of the whole component, where it has variants

    @property
    def target(self) -> int | None:
        return self.adjustments[-1].after if self.adjustments else None

    @property
    def change(self) -> str:
        """Such as "4 -> 6", or in a dry run "stays at 2 (really 8)"."""
        before = self.adjustments[0].before
        text = f"stays at {before}" if self.target == before else f"{before} -> {self.target}"
        return text if before == self.current else f"{text} (really {self.current})"

    @property
    def limited_by(self) -> Reason | None:
        """The last guard that changed the proposal."""
        return self.adjustments[-1].reason if len(self.adjustments) > 1 else None


@dataclass(frozen=True, slots=True)
class Verdict:
    """A dry run's totals, for its own counts and for the actual ones. A replica of unknown size counts as one GPU."""

    since_s: float
    gpu_hours: float = 0.0
    actual_gpu_hours: float = 0.0
    requests: float = 0.0
    compared_requests: float = 0.0  # those for which misses were both estimated and measured
    estimated_misses: float = 0.0
    actual_misses: float = 0.0

    @property
    def attainments(self) -> tuple[float, float] | None:
        """The estimated one and the actual one, of the same requests."""
        if self.compared_requests < 1:
            return None
        return 1 - self.estimated_misses / self.compared_requests, 1 - self.actual_misses / self.compared_requests


@dataclass(frozen=True, slots=True)
class Decision:
    time_s: float
    components: dict[WorkloadId, ComponentDecision]
    fallback: Cause | None  # set while the data or the model cannot be trusted
    notes: tuple[Cause, ...] = ()
    model_trusted: bool = False
    arrivals_per_s: float | None = None
    miss_share: float | None = None  # of the requests in this window
    attainment: float | None = None  # over the objective's window
    error_budget_left: float | None = None  # 1 is untouched, 0 is spent, below 0 is overspent
    miss_price: float | None = None  # GPU-seconds that the planner would spend to save one request
    attainment_bounds: tuple[float, float] | None = None  # the lowest and highest that the counters allow
    attainment_coverage: float | None = None  # the share of requests whose latency was observed
    cost_per_hour: float | None = None  # of the replicas that hold GPUs now; None if any workload's is unknown
    cost_per_million_tokens: float | None = None  # that cost over the input and output tokens served in this window
    waiting: float | None = None  # requests in the engines' and the gateway's queues
    dry_run: Verdict | None = None
    spare_tokens_per_s: float | None = None  # input and output, that batch requests may take in all
    batch_tokens_per_s: float | None = None  # that they do take
    backlog: float | None = None  # batch requests that have yet to be sent

    @property
    def counts_gpus(self) -> bool:
        return all(part.gpus_per_replica for part in self.components.values())

    @property
    def targets(self) -> dict[WorkloadId, int]:
        return {role: part.target for role, part in self.components.items() if part.target is not None}


def describe(policy: Policy, decision: Decision) -> str:
    parts = decision.components
    if decision.fallback and all(part.target == part.current and not _moves(part) for part in parts.values()):
        counts = ", ".join(f"{role} {part.current}" for role, part in parts.items() if part.current is not None)
        clauses = [f"holding{' ' if counts else ''}{counts} {_cause(decision.fallback)}"]
        limited = (role for role, part in parts.items() if part.limited_by not in (None, Reason.INSUFFICIENT_EVIDENCE))
        clauses += [_component(role, parts[role]) for role in limited]
    else:
        clauses = [_component(role, part) for role, part in parts.items() if part.adjustments]
        clauses += [f"in fallback {_cause(decision.fallback)}"] if decision.fallback else []
    shrinks = any(_moves(part) < 0 for part in parts.values())
    urgent = (*URGENT_NOTES, Reason.STREAMS_CUT) if shrinks else URGENT_NOTES
    clauses += [_cause(note) for note in decision.notes if note.reason in urgent]
    return " ".join(f"{policy.key}: {' | '.join(filter(None, [observed(policy, decision), *clauses]))}".split())


def observed(policy: Policy, decision: Decision) -> str:
    """What the last window showed of the real fleet. What could not be read is left out."""
    facts = [] if decision.arrivals_per_s is None else [f"{number(decision.arrivals_per_s)} requests/s arrive"]
    if decision.waiting is not None:
        facts.append(f"{decision.waiting:,.0f} wait")
    if decision.miss_share is not None:
        allowed = 1 - policy.spec.objective.attainment
        over = f", OVER the {percent(allowed)} allowed" if round(decision.miss_share - allowed, 9) > 0 else ""
        facts.append(f"{percent(decision.miss_share, up=True)} miss{over}")
    return ", ".join(facts)


def describe_verdict(policy: Policy, decision: Decision, verdict: Verdict) -> str:
    hours, actual, unit = verdict.gpu_hours, verdict.actual_gpu_hours, "GPU" if decision.counts_gpus else "replica"
    text = f"Since {format_time(verdict.since_s)} the planner would have used {number(hours)} {unit}-hours"
    text += f", against {number(actual)} really held"
    if actual and (change := round(100 * (hours / actual - 1))):
        text += f" ({abs(change)}% {'more' if change > 0 else 'fewer'})"
    if not verdict.attainments:
        return f"{text}. Its attainment can be estimated once there is traffic and a trusted model."
    estimated, measured = map(percent, verdict.attainments)
    text += f". An estimated {estimated} of requests would have met the objective; {measured} really did"
    text += f", and {policy.spec.objective.attainment * 100:g}% must."
    if (compared := verdict.compared_requests / verdict.requests) < 0.99:
        text += f" Both cover the {percent(compared)} of requests that had a trusted model and a measured latency."
    return text


def _moves(part: ComponentDecision) -> int:
    return part.adjustments[-1].after - part.adjustments[0].before if part.adjustments else 0


def _component(role: WorkloadId, part: ComponentDecision) -> str:
    first, last = part.adjustments[0], part.adjustments[-1]
    if last.reason is Reason.SCHEDULED_MINIMUM:
        return f"{role} {part.change} {_cause(last)}"
    text = f"{role} {part.change}: {first.detail or first.reason}"
    if part.limited_by:
        text += f"; not {first.after} {_cause(last)}" if first.after != last.after else f" {_cause(last)}"
    return text


def _cause(cause: Cause | Adjustment) -> str:
    return f"({cause.reason}): {(cause.detail or cause.reason.advice).rstrip('.')}"
