"""All that the planner remembers about one policy, and how a snapshot, live or past, is added to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sla_planner.planning import constants
from sla_planner.planning.arrays import TINY
from sla_planner.planning.constants import DAY_S, MINUTE_S
from sla_planner.planning.decision import Verdict
from sla_planner.planning.demand import KEPT_S, REPLAYED_S, History, Served
from sla_planner.planning.dry_run import DryRun
from sla_planner.planning.evidence.assessment import Evidence, EvidenceState, Grade, assess, validated
from sla_planner.planning.evidence.replicas import Streams, count_cut
from sla_planner.planning.guards.growth import GrowthState, judge_growth
from sla_planner.planning.guards.limits import RecentPeaks
from sla_planner.planning.latency.learning import LatencyState, Window, learn, refit
from sla_planner.planning.latency.model import WorkloadModel
from sla_planner.planning.latency.timings import PerformanceModel, performance_of, seeded_by
from sla_planner.planning.sizing.batch import BatchState
from sla_planner.planning.sizing.budget import ErrorBudget
from sla_planner.planning.sizing.proposals import WorkloadSignals
from sla_planner.planning.sizing.rule import Tuning
from sla_planner.planning.snapshot import Missing, Profile, Snapshot, Workload
from sla_planner.planning.variants.members import VariantState, learn_variants, pooled
from sla_planner.planning.variants.mix import ExcessCost
from sla_planner.policy import Mode, Policy, Role, WorkloadId

_FINE_CYCLES = 240  # an hour at the default interval
_COARSE_STEP_S = 1800.0


@dataclass(frozen=True, slots=True)
class State:
    """`State()` is a cold start."""

    evidence: EvidenceState = field(default_factory=EvidenceState)
    latency: LatencyState = field(default_factory=LatencyState)
    models: dict[WorkloadId, WorkloadModel] = field(default_factory=dict)
    history: History = field(default_factory=History)
    error_budget: ErrorBudget = field(default_factory=ErrorBudget)
    tuning: Tuning | None = None
    slack_s: dict[WorkloadId, float] = field(default_factory=dict)
    peaks: dict[WorkloadId, RecentPeaks] = field(default_factory=dict)
    growth: dict[WorkloadId, GrowthState] = field(default_factory=dict)
    streams: dict[WorkloadId, Streams] = field(default_factory=dict)
    variants: dict[WorkloadId, VariantState] = field(default_factory=dict)
    regrets: dict[Role, ExcessCost] = field(default_factory=dict)
    recovering: int = 0  # good readings that are still needed before the fallback flag clears
    limited: bool = False  # at the last decision, more replicas could not be had or would not have helped
    dry_run: DryRun | None = None
    batch: BatchState = field(default_factory=BatchState)

    @classmethod
    def seeded(cls, profile: Profile | None) -> "State":
        """A profile is only a first guess: the model is trusted once live traffic has borne it out."""
        return cls() if profile is None else cls(latency=seeded_by(profile))


def under(policy: Policy, state: State, time_s: float) -> State:
    """An edit ends a dry run, and what was remembered of its counts goes with it. In that mode, another begins."""
    if state.dry_run and state.dry_run.spec != policy.spec:
        variants = {key: replace(one, planned=None, trial_s=None) for key, one in state.variants.items()}
        state = replace(state, dry_run=None, slack_s={}, peaks={}, variants=variants, regrets={}, limited=False)
    if policy.spec.mode is Mode.DRY_RUN and not state.dry_run:
        return replace(state, dry_run=DryRun(policy.spec, Verdict(time_s)))
    return state


def model_of(state: State, key: WorkloadId | None = None) -> PerformanceModel | None:
    """With a `key`, that workload's own timings. The phase that it does not serve is taken from another."""
    own = state.variants[key].latency.hardware if key and key in state.variants else {}
    return performance_of(replace(state.latency, hardware=state.latency.hardware | own), key)


def observe(
    policy: Policy, snapshot: Snapshot, state: State
) -> tuple[Evidence, Window, dict[WorkloadId, WorkloadSignals], State]:
    """Weigh the evidence, then add what can be believed to the model, the demand history and the error budget."""
    snapshot = state.batch.without_queue(snapshot, state.history)
    whole = pooled(policy, snapshot)
    evidence, evidence_state = assess(policy, whole, state.latency.lifetime_s, state.evidence)
    taught = (
        replace(evidence, grade=Grade.PARTIAL) if any(one.hides_load for one in state.growth.values()) else evidence
    )
    batch_load, batch = state.batch.after(snapshot, evidence.elapsed_s, state.latency.mix)
    window, latency = learn(policy, whole, taught, state.latency, batch=batch_load)
    symptoms, variants = learn_variants(policy, snapshot, taught, window, state.variants)
    growth = judge_growth(policy, whole, evidence, window, latency.lifetime_s, state.growth)
    cut, streams = count_cut(snapshot, latency.lifetime_s, state.streams)
    evidence = replace(evidence, requests=evidence.requests.with_failures(cut))
    history = state.history
    if window.load is not None and evidence.elapsed_s:
        served, sound = _served(taught, window), not snapshot.readings.doubts
        history = history.after(window.load, served, snapshot.time_s, evidence.elapsed_s, sound)
    blocked = any(isinstance(workload, Workload) and workload.blocked for workload in snapshot.workloads.values())
    accountable = not (policy.spec.mode is Mode.DRY_RUN or policy.paused or blocked or state.limited)
    objective, requests = policy.spec.objective, evidence.requests
    if "e2e" in objective.limits_s and isinstance(snapshot.readings.traffic.e2e_s, Missing):
        requests = requests._replace(with_ttft=0.0)  # no served request can be judged
    budget = state.error_budget.after(objective, snapshot.time_s, requests, window.judged, accountable)
    state = replace(
        state, evidence=evidence_state, latency=latency, history=history, error_budget=budget, variants=variants
    )
    return evidence, window, symptoms, replace(state, growth=growth, streams=streams, batch=batch)


def _served(evidence: Evidence, window: Window) -> dict[Role, Served]:
    """A late first token is put down to decode while requests wait there, and otherwise to prefill.

    Requests are not judged in a queue that has stood for long: they are late because of a load that has passed.
    """
    requests, decode = evidence.requests, evidence.workloads.get(Role.DECODE)
    late, slow = (window.misses[name].estimate if name in window.misses else 0.0 for name in ("ttft", "itl"))
    late, slow = late * requests.with_ttft + requests.refused, slow * requests.with_itl
    total, decode_waits = requests.with_ttft + requests.refused, decode is not None and decode.queued_s >= 0
    either = late + slow * (1 - late / max(total, TINY))
    counts = {
        Role.PREFILL: (0.0, 0.0) if decode_waits else (total, late),
        Role.DECODE: (total, either) if decode_waits else (requests.with_itl, slow),
        Role.AGGREGATED: (total, either),
    }
    # A long window hides the loads within it.
    believed = evidence.grade is Grade.SOUND and evidence.elapsed_s <= constants.SETTLING_S
    served = {}
    for key, own in evidence.workloads.items():
        standing = own.overloaded and own.queued_s > constants.SETTLING_S
        judged = counts[key.role] if believed and not standing else (0.0, 0.0)
        served[key.role] = Served(own.ready * evidence.elapsed_s, *judged)
    return served


def refitted(state: State, after_samples: int | None = None) -> State:
    variants = {key: replace(one, latency=refit(one.latency, after_samples)) for key, one in state.variants.items()}
    return replace(state, latency=refit(state.latency, after_samples), variants=variants)


def history_spans(interval_s: float, window_s: float = DAY_S) -> tuple[tuple[float, float], ...]:
    """The history that `warm_start` wants, as (how far back, step), oldest and coarsest first.

    It covers two days for the replay, last week for the periods, and the objective's `window_s` for the error budget.
    """
    fine_s = _FINE_CYCLES * interval_s
    coarse = ((max(KEPT_S, window_s), _COARSE_STEP_S), (REPLAYED_S, max(MINUTE_S, interval_s)))
    return (
        *((back_s, step_s) for back_s, step_s in coarse if back_s > fine_s and step_s >= interval_s),
        (fine_s, interval_s),
    )


def warm_start(policy: Policy, history: Iterable[Snapshot], state: State) -> State:
    """Learn from past snapshots, oldest first, without deciding."""
    for snapshot in history:
        *_, state = observe(policy, validated(policy, snapshot), state)
        # Reading ITL buckets needs a rough model soon. After that, refits can wait.
        rough = state.latency.windows_since(0.0) < 2 * constants.RECENT_WINDOWS
        state = refitted(state, constants.RECENT_WINDOWS * (1 if rough else 6))
    return refitted(state, 1)
