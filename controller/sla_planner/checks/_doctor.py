"""Runs every check on the very inputs that the loop would get. What one failure hides is left out, not guessed."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from sla_planner.checks._check import Check, Status
from sla_planner.checks._metrics import check_metrics, check_trust
from sla_planner.checks._objective import check_objective
from sla_planner.checks._workloads import check_grace_period, check_permissions, check_workload
from sla_planner.errors import InputError
from sla_planner.kube import KubeError, Observed, connect, subject_of
from sla_planner.planning import Missing, Reason, Snapshot, State, step, warm_start
from sla_planner.policy import Policy, Role
from sla_planner.profiles import load_profile
from sla_planner.telemetry import Connection, PrometheusError, Subject, Telemetry

# Enough to learn a first model, from which the unloaded latency follows, in a few small range queries.
_HISTORY_S = 1800
_HISTORY_STEP_S = 15
_UNREAD = Missing(Reason.KUBERNETES_UNREACHABLE, "the cluster could not be read")


def examine(
    policies: Sequence[Policy], kubeconfig: Path | None, prometheus: Connection, profile_dir: Path = Path()
) -> Iterator[Check]:
    """The connections, then each policy's checks as they are made."""
    with ExitStack() as stack:
        cluster, observed = None, {}
        try:
            opened = stack.enter_context(connect(kubeconfig))
            yield Check("Kubernetes", Status.OK, f"{opened.version()} at {opened.address}")
            cluster, observed = opened, opened.observe(policies)
        except KubeError as error:
            yield Check.of("Kubernetes", error.cause)
        except InputError as error:
            yield Check("Kubernetes", Status.FAIL, str(error), "Name a working kubeconfig with --kubeconfig.")
        telemetry = Telemetry(prometheus)
        connection = _check_prometheus(telemetry, prometheus)
        yield connection
        for policy in policies:
            parts = observed.get(policy.key, {})
            checks = list(check_permissions(cluster, policy)) if cluster else []
            if policy.spec.profile:
                checks.append(_check_profile(profile_dir / policy.spec.profile))
            checks += [check for role, part in parts.items() for check in check_workload(policy, role, part)]
            if connection.status is Status.OK:
                checks += _check_data(telemetry, policy, parts)
            yield from (replace(check, policy=policy.key) for check in _each_cause_once(checks))


def _check_prometheus(telemetry: Telemetry, prometheus: Connection) -> Check:
    try:
        telemetry.check()
    except PrometheusError as error:
        return Check.of("Prometheus", error.cause)
    return Check("Prometheus", Status.OK, f"answers queries at {prometheus}")


def _check_profile(folder: Path) -> Check:
    try:
        profile = load_profile(folder)
    except InputError as error:
        return Check("profile", Status.FAIL, str(error), "Correct spec.profile or --profile-dir, or remove the field.")
    return Check("profile", Status.OK, f"{len(profile.prefill)} prefill and {len(profile.decode)} decode points")


def _check_data(telemetry: Telemetry, policy: Policy, parts: Mapping[Role, Observed | Missing]) -> Iterator[Check]:
    subject, now_s = subject_of(policy, parts), time.time()
    try:
        inspection = telemetry.inspect(subject, now_s)
    except PrometheusError as error:
        yield Check.of("Prometheus", error.cause)
        return
    found = {role: part for role, part in parts.items() if isinstance(part, Observed)}
    workloads = {role: found[role].workload if role in found else _UNREAD for role in policy.spec.components}
    snapshot = Snapshot(now_s, inspection.readings, workloads)
    decision, _ = step(policy, snapshot, _learn(telemetry, subject, now_s))
    yield from check_metrics(policy, inspection)
    if found.keys() == workloads.keys():
        yield check_trust(decision)
    yield from check_objective(policy, snapshot, decision)
    for role, part in found.items():
        if role is not Role.PREFILL:  # prefill holds a request only until its first token
            yield check_grace_period(role, part, inspection.request_duration_s)


def _learn(telemetry: Telemetry, subject: Subject, now_s: float) -> State:
    state = State()
    with suppress(PrometheusError):  # the planner too starts cold where there is no history
        for chunk in telemetry.history([subject], now_s - _HISTORY_S, now_s - _HISTORY_STEP_S, _HISTORY_STEP_S):
            state = warm_start(subject.policy, chunk.snapshots[subject.policy.key], state)
    return state


def _each_cause_once(checks: list[Check]) -> Iterator[Check]:
    """One wrong selector spoils every signal. It is one failure with one fix, and the rest point to it."""
    first: dict[tuple[Reason | None, str], str] = {}
    for check in checks:
        cause = (check.reason, check.detail)
        if check.status is not Status.FAIL or cause not in first:
            first |= {cause: check.name} if check.status is Status.FAIL else {}
            yield check
        elif check.series is not None:
            yield replace(check, status=Status.SKIP, detail=f"see {first[cause]}", fix=None)
