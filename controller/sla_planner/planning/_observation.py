"""Taking in one snapshot, the same way whether it is live or from the past."""

from dataclasses import replace

from sla_planner.planning._demand import Demand
from sla_planner.planning._evidence import Evidence, weigh
from sla_planner.planning._learning import Window, learn
from sla_planner.planning._reasons import Reason
from sla_planner.planning._snapshot import EngineReadings, Missing, Snapshot
from sla_planner.planning._state import State
from sla_planner.planning._trust import cross_checked, with_spells
from sla_planner.planning._validity import validated
from sla_planner.policy import Policy, Role


def completed(policy: Policy, snapshot: Snapshot) -> Snapshot:
    """The snapshot with exactly the policy's components, and no impossible value."""
    roles = [role for role in Role if role in policy.spec.components]
    unread = Missing(Reason.NO_SERIES, "the component was not read")
    engines = {role: snapshot.readings.engines.get(role) or EngineReadings.missing(unread) for role in roles}
    workloads = {role: snapshot.workloads.get(role, Missing(Reason.TARGET_NOT_FOUND, unread.detail)) for role in roles}
    return replace(snapshot, readings=validated(snapshot.readings, engines), workloads=workloads)


def observe(policy: Policy, snapshot: Snapshot, state: State) -> tuple[Evidence, Window, State, Demand]:
    """Also gives the demand to remember: demand that may be too low serves this cycle, and is then forgotten."""
    evidence = weigh(policy, snapshot)
    window, learned = learn(policy, snapshot, evidence, state)
    if (spells := with_spells(policy, snapshot, evidence, state.spells)) != state.spells:
        learned = replace(learned, spells=spells)
    demand = state.demand if snapshot.readings.doubts else learned.demand
    return cross_checked(policy, snapshot, evidence, learned), window, learned, demand
