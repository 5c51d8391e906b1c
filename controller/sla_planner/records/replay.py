"""Decides again from recorded inputs, with the recorded policy or a changed one, and compares."""

from collections.abc import Sequence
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
    replayer = _Replayer({policy.key: policy for policy in what_if})
    result = replayer.result
    for path in paths:
        for entry in read_entries(path, result.notes.append):
            replayer.decide(entry)
    unrecorded = [policy.key for policy in what_if if policy.key not in result.policies]
    if what_if and len(unrecorded) == len(what_if):
        recorded = ", ".join(sorted(result.policies)[:10])
        raise InputError(f"no policy in --policy was recorded; give it the namespace and name of {recorded}")
    result.notes.extend(f"{key} is in --policy but was not recorded" for key in unrecorded)
    return result


class _Replayer:
    def __init__(self, what_if: dict[str, Policy]) -> None:
        self.result = ReplayResult()
        self._what_if = what_if
        self._states: dict[str, State] = {}
        self._relearning: set[str] = set()
        self._counted: dict[tuple[str, WorkloadId], int] = {}

    def decide(self, entry: RecordLine) -> None:
        key = entry.record.policy.key
        decision, self._states[key] = step(self._policy(entry), entry.record.snapshot, self._state(entry))
        self._compare(entry, decision)

    def _policy(self, entry: RecordLine) -> Policy:
        recorded = entry.record.policy
        policy = self._what_if.get(recorded.key, recorded)
        if policy.workloads.keys() != recorded.workloads.keys():
            workloads = " and ".join(recorded.workloads)
            raise InputError(f"{entry.place}: {policy.key} was recorded with {workloads}; give --policy the same")
        return policy

    def _state(self, entry: RecordLine) -> State:
        key = entry.record.policy.key
        if entry.checkpoint and (state := load_checkpoint(entry.checkpoint)) is not None:
            return state
        if (entry.checkpoint or key not in self._states) and key not in self._relearning:
            self._relearning.add(key)
            cause = "this release cannot load the checkpoint" if entry.checkpoint else "there is no checkpoint"
            self.result.notes.append(f"{entry.place}: {cause}, so {key} relearns from the inputs and may differ")
        return self._states[key] if key in self._states else State()

    def _compare(self, entry: RecordLine, replayed: Decision) -> None:
        key, recorded = entry.record.policy.key, entry.record.decision
        tally = self.result.policies.setdefault(key, Tally())
        tally.decisions += 1
        for role in (role for role in recorded.targets if role in replayed.targets):
            count = self._counted[key, role] = self._counted.get((key, role), 0) + 1
            for means, decision in ((tally.recorded_mean_replicas, recorded), (tally.replayed_mean_replicas, replayed)):
                mean = means.get(role, 0.0)
                means[role] = mean + (decision.targets[role] - mean) / count
        if (was := _verdict(recorded)) != (now := _verdict(replayed)):
            tally.different += 1
            if len(self.result.differences) < _MAX_DIFFERENCES:
                self.result.differences.append(Difference(entry.place, key, recorded.time_s, was, now))


def _verdict(decision: Decision) -> str:
    """The counts and their reasons. Estimates are left out: their last digits vary with the processor."""
    chains = [
        f"{role} {' -> '.join(f'{link.after} ({link.reason})' for link in part.adjustments) or 'undecided'}"
        for role, part in sorted(decision.components.items(), reverse=True)
    ]
    return ", ".join([*chains, f"fallback {decision.fallback.reason}"] if decision.fallback else chains)
