"""Runs every check on the inputs that the loop would get. A check whose input could not be read is left out."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from sla_planner.checks import Check, Status
from sla_planner.checks.metrics import Inspection, check_objective, check_trust, check_variants
from sla_planner.errors import InputError, PlannerError
from sla_planner.kube.client.api import KubeError
from sla_planner.kube.client.objects import Selector
from sla_planner.kube.policies import PolicyResource, PolicyResources
from sla_planner.kube.workloads.access import denied_of, lease_permissions
from sla_planner.kube.workloads.cluster import Cluster, connect, subject_of
from sla_planner.kube.workloads.observed import Observed
from sla_planner.loop.settings import UNLIMITED, Access
from sla_planner.planning import (
    Cause,
    Decision,
    Histogram,
    Missing,
    Reason,
    Snapshot,
    State,
    miss_share,
    resources_of,
    step,
    warm_start,
)
from sla_planner.planning.schedules import passed
from sla_planner.policy import Mode, Policy, Role, WorkloadId
from sla_planner.profiles import load_profile
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.history import past_snapshots
from sla_planner.telemetry.live import Telemetry
from sla_planner.telemetry.prometheus.client import Client, PrometheusError
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.words import duration, percent

# Enough history to fit a first model, which gives the unloaded latency. It takes a few small range queries.
_HISTORY_S = 1800
_HISTORY_STEP_S = 15
_UNREAD = Missing(Reason.KUBERNETES_UNREACHABLE, "the cluster could not be read")
_CUT_STREAMS = 0.01  # the share of requests that may outlast the grace period without a warning


def examine(
    policies: Sequence[Policy],
    kubeconfig: Path | None,
    prometheus: Connection,
    profile_dir: Path | None = Path(),
    lease: tuple[str, str] | None = None,
    access: Access = UNLIMITED,
) -> Iterator[Check]:
    """Check the connections, then each policy. Profiles are skipped if there is no `profile_dir`."""
    with ExitStack() as stack:
        cluster, observed = None, {}
        try:
            opened = stack.enter_context(connect(kubeconfig))
            yield Check("Kubernetes", Status.OK, f"{opened.version()} at {opened.address}")
            cluster, observed = opened, opened.observe(policies)
            yield _check_lease(opened, lease)
        except KubeError as error:
            yield Check.of("Kubernetes", error.cause)
        except InputError as error:
            yield Check("Kubernetes", Status.FAIL, str(error), "Name a working kubeconfig with --kubeconfig.")
        connection = _check_prometheus(prometheus)
        yield connection
        for policy in policies:
            workloads = observed.get(policy.key, {})
            checks = list(_check_permissions(cluster, policy)) if cluster else []
            checks += [Check.of("schedules", cause) for cause in passed(policy, time.time())]
            if policy.spec.profile:
                checks.append(_check_profile(profile_dir, policy.spec.profile))
            checks += [check for key, each in workloads.items() for check in _check_workload(policy, key, each)]
            if connection.status is Status.OK:
                checks += _check_data(Telemetry(prometheus), policy, workloads, access)
            if prometheus.matchers and any(check.reason is Reason.NO_SERIES for check in checks):
                fix = "Check that the engine's series have these labels, or correct --prometheus-matcher."
                checks.append(Check("matcher", Status.WARN, f"only series with {prometheus.scope} are read", fix))
            yield from (replace(check, policy=policy.key) for check in _without_repeated_failures(checks))


def examine_applied(
    namespace: str | None,
    name: str,
    kubeconfig: Path | None,
    prometheus: Connection,
    profile_dir: Path | None,
    lease: tuple[str, str] | None = None,
    access: Access = UNLIMITED,
) -> Iterator[Check]:
    """Check an SLAPolicy in the cluster. By default, the namespace is that of the kubeconfig's context."""
    with connect(kubeconfig) as cluster:
        namespace = namespace or cluster.namespace
        with closing(PolicyResources(cluster.api, [namespace], Selector())) as resources:
            resources.problems()  # waits for the list, and raises if it cannot be read
            applied = {resource.ref.name: resource for resource, _ in resources}
    if (resource := applied.get(name)) is None:
        others = f"it has {', '.join(sorted(applied))}" if applied else "name its namespace with --namespace"
        raise PlannerError(f"namespace {namespace} has no SLAPolicy {name}; {others}")
    invalid = resource.invalid
    if resource.policy and not invalid:
        try:
            access.check(resource.policy)
        except InputError as error:
            invalid = Cause(Reason.INVALID_POLICY, str(error))
        else:
            yield from examine([resource.policy], kubeconfig, prometheus, profile_dir, lease, access)
    yield replace(Check.of("policy", invalid) if invalid else _check_planner(resource), policy=resource.key)


def _check_planner(resource: PolicyResource) -> Check:
    """The running planner has its own credentials, so it can fail where the other checks pass."""
    if resource.status.get("observedGeneration") != resource.generation:
        fix = "Check that a planner runs without --dry-run, and that its --namespace and --selector cover this policy."
        return Check("planner", Status.WARN, "no planner has reported on this version of the policy", fix)
    for condition in resource.status.get("conditions", ()):
        if (condition["type"], condition["status"]) == ("Ready", "False"):
            detail = f"it reports {condition['reason']}: {condition.get('message', '')}"
            status = Status.FAIL if condition["reason"] == Reason.NOT_CONSUMED else Status.WARN  # only it can time that
            return Check("planner", status, detail, "See kubectl describe slapolicy, and the planner's log.")
    return Check("planner", Status.OK, "one has reported on this version of the policy")


def _check_prometheus(prometheus: Connection) -> Check:
    try:
        Client(prometheus).at(time.time()).all(["vector(1)"])
    except PrometheusError as error:
        return Check.of("Prometheus", error.cause)
    return Check("Prometheus", Status.OK, f"answers queries at {prometheus}")


def _check_profile(profile_dir: Path | None, name: str) -> Check:
    if profile_dir is None:
        return Check("profile", Status.SKIP, f"{name} is in the planner's pod; to check a copy, give --profile-dir")
    try:
        profile = load_profile(profile_dir / name)
    except InputError as error:
        return Check("profile", Status.FAIL, str(error), "Correct spec.profile or --profile-dir, or remove the field.")
    return Check("profile", Status.OK, f"{len(profile.prefill)} prefill and {len(profile.decode)} decode points")


def _check_data(
    telemetry: Telemetry, policy: Policy, observed: Mapping[WorkloadId, Observed | Missing], access: Access
) -> Iterator[Check]:
    subject = replace(subject_of(policy, observed), namespaces=access.readable(policy.metadata.namespace))
    now_s = time.time()
    try:
        inspection = Inspection(telemetry, subject, now_s)
        durations = inspection.request_durations()
    except PrometheusError as error:
        yield Check.of("Prometheus", error.cause)
        return
    found = {key: each for key, each in observed.items() if isinstance(each, Observed)}
    workloads = {key: subject.workloads.get(key, _UNREAD) for key in policy.workloads}
    snapshot = Snapshot(now_s, inspection.readings, workloads)
    decision, _ = step(policy, snapshot, _warm_state(telemetry, subject, now_s))
    yield from inspection.checks()
    if found.keys() == workloads.keys():
        yield check_trust(decision)
    yield from check_objective(policy, snapshot, decision)
    yield from check_variants(policy, decision)
    for key, each in found.items():
        # Prefill holds a request only until its first token.
        held = inspection.readings.traffic.ttft_s if key.role is Role.PREFILL else durations
        yield _check_grace_period(key, each, held, decision)


def _warm_state(telemetry: Telemetry, subject: Subject, now_s: float) -> State:
    with suppress(PrometheusError):  # without history, the loop also starts from an empty state
        past = past_snapshots(telemetry.client, subject, now_s - _HISTORY_S, now_s - _HISTORY_STEP_S, _HISTORY_STEP_S)
        return warm_start(subject.policy, past, State())
    return State()


def _without_repeated_failures(checks: list[Check]) -> Iterator[Check]:
    """One cause, such as a wrong selector, can fail every signal. Report it once, and refer the others to it."""
    first: dict[tuple[Reason | None, str], str] = {}
    for check in checks:
        cause = (check.reason, check.detail)
        if check.status is not Status.FAIL or cause not in first:
            first |= {cause: check.name} if check.status is Status.FAIL else {}
            yield check
        elif check.series is not None:
            yield replace(check, status=Status.SKIP, detail=f"see {first[cause]}", fix=None)


def _check_permissions(cluster: Cluster, policy: Policy) -> Iterator[Check]:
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


def _check_lease(cluster: Cluster, lease: tuple[str, str] | None) -> Check:
    if lease is None:
        return Check("Lease", Status.SKIP, "to check the permissions for leader election, give the planner's --lease")
    if denied := denied_of(cluster.api, lease_permissions(*lease)):
        return Check.of("Lease", Cause(Reason.PERMISSION_DENIED, f"may not {'; '.join(map(str, denied))}"))
    return Check("Lease", Status.OK, f"these credentials may hold {'/'.join(lease)}")


def _check_workload(policy: Policy, key: WorkloadId, observed: Observed | Missing) -> Iterator[Check]:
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
    if observed.unconsumed:
        yield Check.of(f"{key} consumer", observed.unconsumed)
    yield _gpu_count(f"{key} GPU count", policy, key, observed)


def _check_grace_period(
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
