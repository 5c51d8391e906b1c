"""Runs every check on the inputs that the loop would get. A check whose input could not be read is left out."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from sla_planner.checks import Check, Status
from sla_planner.checks.metrics import Inspection, check_objective, check_trust, check_variants
from sla_planner.checks.workloads import check_grace_period, check_lease, check_permissions, check_workload
from sla_planner.errors import InputError, PlannerError
from sla_planner.kube.client.api import KubeError
from sla_planner.kube.client.objects import Selector
from sla_planner.kube.policies import PolicyResource, PolicyResources
from sla_planner.kube.workloads.cluster import connect, subject_of
from sla_planner.kube.workloads.observed import Observed
from sla_planner.loop.settings import UNLIMITED, Access
from sla_planner.planning import Cause, Missing, Reason, Snapshot, State, step, warm_start
from sla_planner.planning.schedules import passed
from sla_planner.policy import Policy, Role, WorkloadId
from sla_planner.profiles import load_profile
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.history import past_snapshots
from sla_planner.telemetry.live import Telemetry
from sla_planner.telemetry.prometheus.client import Client, PrometheusError
from sla_planner.telemetry.prometheus.connection import Connection

# Enough history to fit a first model, which gives the unloaded latency. It takes a few small range queries.
_HISTORY_S = 1800
_HISTORY_STEP_S = 15
_UNREAD = Missing(Reason.KUBERNETES_UNREACHABLE, "the cluster could not be read")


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
            yield check_lease(opened, lease)
        except KubeError as error:
            yield Check.of("Kubernetes", error.cause)
        except InputError as error:
            yield Check("Kubernetes", Status.FAIL, str(error), "Name a working kubeconfig with --kubeconfig.")
        connection = _check_prometheus(prometheus)
        yield connection
        for policy in policies:
            workloads = observed.get(policy.key, {})
            checks = list(check_permissions(cluster, policy)) if cluster else []
            checks += [Check.of("schedules", cause) for cause in passed(policy, time.time())]
            if policy.spec.profile:
                checks.append(_check_profile(profile_dir, policy.spec.profile))
            checks += [check for key, each in workloads.items() for check in check_workload(policy, key, each)]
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
            return Check("planner", Status.WARN, detail, "See kubectl describe slapolicy, and the planner's log.")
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
        yield check_grace_period(key, each, held, decision)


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
