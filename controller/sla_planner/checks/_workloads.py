"""Checks on Kubernetes: may the planner scale each workload, and is that safe?"""

from collections.abc import Iterator

from sla_planner.checks._check import Check, Status
from sla_planner.kube import DYNAMO_GRACE_VARIABLE, Cluster, KubeError, Observed
from sla_planner.planning import Cause, Histogram, Missing, Reason, miss_share
from sla_planner.policy import Mode, Policy, Role
from sla_planner.records import duration

_CUT_STREAMS = 0.01  # the share of requests that may outlast the grace period without a warning


def check_permissions(cluster: Cluster, policy: Policy) -> Iterator[Check]:
    try:
        denied = cluster.denied(policy)
    except KubeError as error:
        yield Check.of("permissions", error.cause)
        return
    if not denied:
        yield Check("permissions", Status.OK, "these credentials may do all that the planner does")
    for required, status in ((True, Status.FAIL), (False, Status.WARN)):
        if lacking := [f"{each} ({each.purpose})" for each in denied if each.required is required]:
            yield Check.of("permissions", Cause(Reason.PERMISSION_DENIED, f"may not {'; '.join(lacking)}"), status)


def check_workload(policy: Policy, role: Role, observed: Observed | Missing) -> Iterator[Check]:
    if isinstance(observed, Missing):
        yield Check.of(f"{role} workload", observed)
        return
    yield _replicas(f"{role} workload", policy, role, observed)
    yield _other_writers(f"{role} other writers", policy, observed)
    yield _gpu_count(f"{role} GPU count", policy, role, observed)


def check_grace_period(role: Role, observed: Observed, durations: Histogram | Missing) -> Check:
    name, grace_s = f"{role} grace period", observed.target.grace_period_s
    setting = "terminationGracePeriodSeconds"
    dynamo_s = min((pod.dynamo_grace_s for pod in observed.pods if pod.dynamo_grace_s is not None), default=grace_s)
    if dynamo_s < grace_s:
        grace_s, setting = dynamo_s, f"{DYNAMO_GRACE_VARIABLE} and {setting}"
    if isinstance(durations, Missing):
        return Check(name, Status.SKIP, f"{grace_s:g} s, with no finished request to compare it to")
    longer = miss_share(durations, grace_s).estimate if grace_s > 0 else 1.0
    if longer <= _CUT_STREAMS:
        return Check(name, Status.OK, f"{grace_s:g} s, and requests average {duration(durations.mean)}")
    return Check(
        name,
        Status.WARN,
        f"{grace_s:g} s is shorter than about {longer:.0%} of requests (they average {duration(durations.mean)}), "
        "so removing a replica can cut streams",
        f"Raise {setting} on {observed.target.ref.name} above the longest request.",
    )


def _replicas(name: str, policy: Policy, role: Role, observed: Observed) -> Check:
    workload, ref, component = observed.workload, observed.target.ref, policy.spec.components[role]
    detail = f"{ref.kind} {ref.name}: {workload.ready} of {workload.desired} ready"
    if workload.unschedulable:
        detail += f", {workload.unschedulable} unschedulable"
        return Check.of(name, Cause(Reason.UNSCHEDULABLE, detail), Status.WARN if workload.ready else Status.FAIL)
    if not workload.ready and (workload.desired or not policy.spec.scale_to_zero):
        return Check.of(name, Cause(Reason.NO_READY_WORKERS, detail))
    if workload.desired > component.max_replicas:
        detail += f", above maxReplicas ({component.max_replicas})"
        return Check(name, Status.WARN, detail, "Raise maxReplicas, or the planner will remove the rest.")
    startup_s = workload.startup_s if component.startup_s is None else component.startup_s
    return Check(name, Status.OK, detail if startup_s is None else f"{detail}; one starts in {startup_s:.0f} s")


def _other_writers(name: str, policy: Policy, observed: Observed) -> Check:
    if blocked := observed.workload.blocked:
        # A dry run beside the autoscaler that it is to replace is the usual way to start.
        return Check.of(name, blocked, Status.WARN if policy.spec.mode is Mode.DRY_RUN else Status.FAIL)
    return Check(name, Status.OK, "no competing autoscaler or owner")


def _gpu_count(name: str, policy: Policy, role: Role, observed: Observed) -> Check:
    given, seen = policy.spec.components[role].gpus_per_replica, observed.workload.gpus_per_replica
    if given and seen and given != seen:
        detail = f"the policy says {given} a replica, but the pod template asks for {seen}"
        return Check(name, Status.WARN, detail, "Remove gpusPerReplica, unless the template is the one that is wrong.")
    if given or seen:
        return Check(name, Status.OK, f"{given or seen} a replica, from the {'policy' if given else 'pod template'}")
    if policy.spec.gpu_budget.max or policy.spec.gpu_budget.pool:
        return Check.of(name, Cause(Reason.GPU_COUNT_UNKNOWN, "unreadable, so under a GPU budget it cannot grow"))
    return Check.of(name, Cause(Reason.GPU_COUNT_UNKNOWN, "unreadable, so its cost is not known"), Status.WARN)
