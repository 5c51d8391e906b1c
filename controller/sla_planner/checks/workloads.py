"""Checks on Kubernetes: may the planner scale each workload, and is that safe?"""

from collections.abc import Iterator

from sla_planner.checks import Check, Status
from sla_planner.kube.client.api import KubeError
from sla_planner.kube.workloads.access import denied_of, lease_permissions
from sla_planner.kube.workloads.cluster import Cluster
from sla_planner.kube.workloads.observed import Observed
from sla_planner.planning import Cause, Decision, Histogram, Missing, Reason, miss_share, resources_of
from sla_planner.policy import Mode, Policy, WorkloadId
from sla_planner.words import duration, percent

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


def check_lease(cluster: Cluster, lease: tuple[str, str] | None) -> Check:
    if lease is None:
        return Check("Lease", Status.SKIP, "to check the permissions for leader election, give the planner's --lease")
    if denied := denied_of(cluster.api, lease_permissions(*lease)):
        return Check.of("Lease", Cause(Reason.PERMISSION_DENIED, f"may not {'; '.join(map(str, denied))}"))
    return Check("Lease", Status.OK, f"these credentials may hold {'/'.join(lease)}")


def check_workload(policy: Policy, key: WorkloadId, observed: Observed | Missing) -> Iterator[Check]:
    if isinstance(observed, Missing):
        yield Check.of(f"{key} workload", observed)
        return
    workload = observed.workload
    for stall in workload.stalls:
        harmless = workload.ready or key.variant or stall.reason is Reason.POD_NOT_STOPPING  # other variants take over
        yield Check.of(f"{key} workload", stall, Status.WARN if harmless else Status.FAIL)
    if not workload.stalled:
        yield _count(f"{key} workload", policy, key, observed)
    blocked, dry = workload.blocked, policy.spec.mode is Mode.DRY_RUN
    if blocked and dry and blocked.reason is Reason.COMPETING_WRITER:
        yield Check(f"{key} other writers", Status.OK, f"{blocked.detail}, which can stay until mode: Scale")
    elif blocked:
        yield Check.of(f"{key} other writers", blocked, Status.WARN if dry else Status.FAIL)
    else:
        yield Check(f"{key} other writers", Status.OK, "no competing autoscaler or owner")
    yield _gpu_count(f"{key} GPU count", policy, key, observed)


def check_grace_period(
    key: WorkloadId, observed: Observed, durations: Histogram | Missing, decision: Decision
) -> Check:
    """Warns whenever the loop would, and also by the last hour's requests, which show the rare long ones."""
    name, drain = f"{key} grace period", observed.drain
    if drain is None:
        return Check(name, Status.SKIP, "there is no pod or pod template to read it from")
    fix = f"Raise {drain.setting} on {observed.target.ref.name} above the longest request."
    grace = duration(drain.seconds)
    if drain.seconds == 0:
        return Check(name, Status.WARN, "0 s, so removing a replica cuts all its streams", fix, Reason.STREAMS_CUT)
    for note in decision.notes:
        if note.reason is Reason.STREAMS_CUT and key in note.detail.split():
            return Check(name, Status.WARN, f"{grace}: {note.detail}", fix, note.reason)
    if isinstance(durations, Missing):
        return Check(name, Status.SKIP, f"{grace}, with no finished request to compare it to")
    mean = duration(durations.mean)
    if (longer := miss_share(durations, drain.seconds).estimate) > _CUT_STREAMS:
        detail = f"{grace} is shorter than about {percent(longer, up=True)} of requests (they average {mean})"
        return Check(name, Status.WARN, f"{detail}, so removing a replica can cut streams", fix, Reason.STREAMS_CUT)
    if drain.unread:
        return Check(name, Status.SKIP, f"at most {grace}; the pod spec does not show {drain.unread}")
    return Check(name, Status.OK, f"{grace}, and requests average {mean}")


def _count(name: str, policy: Policy, key: WorkloadId, observed: Observed) -> Check:
    workload, ref, component = observed.workload, observed.target.ref, policy.workloads[key]
    detail = f"{ref.kind} {ref.name}: {workload.ready} of {workload.desired} ready"
    if not workload.ready and (workload.desired or not (policy.spec.may_sleep or key.variant)):
        return Check.of(name, Cause(Reason.NO_READY_WORKERS, detail), Status.WARN if key.variant else Status.FAIL)
    if workload.desired > component.max_replicas:
        detail += f", above maxReplicas ({component.max_replicas})"
        return Check(name, Status.WARN, detail, "Raise maxReplicas, or the planner will remove the rest.")
    replica = resources_of(policy, {key: workload})[key]
    detail += "" if replica.startup_assumed else f"; one starts in {duration(replica.startup_s)}"
    return Check(name, Status.OK, detail)


def _gpu_count(name: str, policy: Policy, key: WorkloadId, observed: Observed) -> Check:
    given, seen = policy.workloads[key].gpus_per_replica, observed.workload.gpus_per_replica
    if given and seen and given != seen:
        detail = f"the policy says {given} a replica, but the pod template asks for {seen}"
        return Check(name, Status.WARN, detail, "Remove gpusPerReplica, unless the template is the one that is wrong.")
    if given or seen:
        return Check(name, Status.OK, f"{given or seen} a replica, from the {'policy' if given else 'pod template'}")
    if policy.spec.gpu_budget.max or policy.spec.gpu_budget.pool:
        return Check.of(name, Cause(Reason.GPU_COUNT_UNKNOWN, "unreadable, so under a GPU budget it cannot grow"))
    if policy.workloads[key].cost_per_hour is not None:
        return Check(name, Status.SKIP, "unreadable, and not needed with costPerHour")
    return Check.of(name, Cause(Reason.GPU_COUNT_UNKNOWN, "unreadable, so its cost is not known"), Status.WARN)
