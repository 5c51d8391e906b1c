"""Decides again from recorded inputs, with the recorded policy or a changed one, and compares."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sla_planner.errors import InputError
from sla_planner.planning import Decision, State, step
from sla_planner.policy import Policy, WorkloadId
from sla_planner.records.files import RecordLine, load_checkpoint, read_entries

_MAX_DIFFERENCES = 1000  # kept one by one; all are counted


@dataclass(frozen=True, slots=True)
class Difference:
    place: str
    policy: str
    time_s: float
    recorded: str
    replayed: str


@dataclass
class Tally:
    """One policy's decisions. The means are of its target counts, over the decisions that had one."""

    decisions: int = 0
    different: int = 0
    recorded_mean_replicas: dict[WorkloadId, float] = field(default_factory=dict)
    replayed_mean_replicas: dict[WorkloadId, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ReplayResult:
    policies: dict[str, Tally] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what could not be replayed as it was recorded


def replay(paths: Sequence[Path], what_if: Sequence[Policy] = ()) -> ReplayResult:
    """Replay the files in order. A policy in `what_if` stands in for the recorded one of its namespace and name."""
    result, changed = ReplayResult(), {policy.key: policy for policy in what_if}
    counted: Counter[tuple[str, WorkloadId]] = Counter()
    lines = (line for path in paths for line in read_entries(path, result.notes.append))
    for line, replayed in _decide_again(lines, changed, result.notes):
        key, recorded = line.record.policy.key, line.record.decision
        tally = result.policies.setdefault(key, Tally())
        tally.decisions += 1
        for role in (role for role in recorded.targets if role in replayed.targets):
            counted[key, role] += 1
            for means, decision in ((tally.recorded_mean_replicas, recorded), (tally.replayed_mean_replicas, replayed)):
                mean = means.get(role, 0.0)
                means[role] = mean + (decision.targets[role] - mean) / counted[key, role]
        if (was := _counts_and_reasons(recorded)) != (now := _counts_and_reasons(replayed)):
            tally.different += 1
            if len(result.differences) < _MAX_DIFFERENCES:
                result.differences.append(Difference(line.place, key, recorded.time_s, was, now))
    unrecorded = [policy.key for policy in what_if if policy.key not in result.policies]
    if what_if and len(unrecorded) == len(what_if):
        names = ", ".join(sorted(result.policies)[:10])
        raise InputError(f"no policy in --policy was recorded; give it the namespace and name of {names}")
    result.notes.extend(f"{key} is in --policy but was not recorded" for key in unrecorded)
    return result


def _decide_again(
    lines: Iterable[RecordLine], changed: dict[str, Policy], notes: list[str]
) -> Iterator[tuple[RecordLine, Decision]]:
    states: dict[str, State] = {}
    relearning: set[str] = set()
    for line in lines:
        place, record, checkpoint = line
        key, policy = record.policy.key, changed.get(record.policy.key, record.policy)
        if policy.workloads.keys() != record.policy.workloads.keys():
            workloads = " and ".join(record.policy.workloads)
            raise InputError(f"{place}: {key} was recorded with {workloads}; give --policy the same")
        if checkpoint and (state := load_checkpoint(checkpoint)):
            states[key] = state
        elif (checkpoint or key not in states) and key not in relearning:
            relearning.add(key)
            cause = "this release cannot load the checkpoint" if checkpoint else "there is no checkpoint"
            notes.append(f"{place}: {cause}, so {key} relearns from the inputs and may differ")
        decision, states[key] = step(policy, record.snapshot, states.get(key) or State())
        yield line, decision


def _counts_and_reasons(decision: Decision) -> str:
    """Estimates are left out: their last digits vary with the processor."""
    chains = [
        f"{role} {' -> '.join(f'{link.after} ({link.reason})' for link in part.adjustments) or 'undecided'}"
        for role, part in sorted(decision.components.items(), reverse=True)
    ]
    return ", ".join([*chains, f"fallback {decision.fallback.reason}"] if decision.fallback else chains)
