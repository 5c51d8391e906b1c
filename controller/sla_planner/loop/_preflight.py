"""The check before a policy file's first cycle. A planner that could do nothing at all says why and exits."""

from collections.abc import Sequence

from sla_planner.errors import InputError, PlannerError
from sla_planner.kube import Cluster
from sla_planner.loop._status import advise
from sla_planner.planning import Cause, Missing, Reason
from sla_planner.policy import Policy


def check_some_policy_can_run(cluster: Cluster, policies: Sequence[Policy], dry_run: bool) -> None:
    """While one policy can run, the others' problems are reported cycle by cycle instead."""
    observed = cluster.observe(policies)
    problems = []
    for policy in policies:
        problem: Cause | None = next(
            (each for each in observed[policy.key].values() if isinstance(each, Missing)), None
        )
        if problem is None and not dry_run:
            problem = _lacking_permission(cluster, policy)
        if problem is None:
            return
        problems.append(problem)
    error = InputError if problems[0].reason is Reason.TARGET_NOT_FOUND else PlannerError
    others = f" None of the other {len(policies) - 1} policies can run either." if len(policies) > 1 else ""
    raise error(f"{policies[0].key}: {advise(problems[0])}{others}")


def _lacking_permission(cluster: Cluster, policy: Policy) -> Cause | None:
    lacking = [str(permission) for permission in cluster.denied(policy) if permission.required]
    return Cause(Reason.PERMISSION_DENIED, f"RBAC forbids the planner to {' or '.join(lacking)}") if lacking else None
