"""Where policies come from, a file or the cluster, and the checks that they pass before they run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sla_planner.errors import InputError, PlannerError
from sla_planner.kube.client.objects import Selector
from sla_planner.kube.policies import PolicyResource, PolicyResources
from sla_planner.kube.workloads.cluster import Cluster
from sla_planner.loop.settings import Settings
from sla_planner.loop.status import advise
from sla_planner.planning import Cause, Missing, Reason, State
from sla_planner.policy import Policy, load_policies
from sla_planner.profiles import load_profile


@dataclass(frozen=True, slots=True)
class Entry:
    """One policy as its source has it now."""

    key: str
    policy: Policy | None  # an invalid resource may still name its workloads
    resource: PolicyResource | None = None
    invalid: Cause | None = None
    stale: Missing | None = None  # why it may be out of date
    refused: Cause | None = None  # why `policy` is an earlier version than the source has


class PolicyFile:
    """A file's policies, as of its last version that could run. Raises InputError if the first cannot."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self._is_regular = path.is_file()  # a pipe can be read only once
        self._seen = self._read = self._version()
        self._refused: Cause | None = None
        self.policies = read_file(path, settings)

    def entries(self) -> list[Entry]:
        """A change is read once it has stood for a cycle, so that a half-written file is not taken for the whole."""
        before, self._seen = self._seen, self._version()
        if self._is_regular and before == self._seen != self._read:
            self._read = self._seen
            try:
                self.policies, self._refused = read_file(self._path, self._settings), None
            except InputError as error:
                detail = "the edit is refused, and the file's last valid version is followed until the planner stops"
                self._refused = Cause(Reason.INVALID_POLICY, f"{detail}: {' '.join(str(error).split())}")
        return [Entry(policy.key, policy, refused=self._refused) for policy in self.policies]

    def _version(self) -> object:
        with suppress(OSError):
            found = self._path.stat()
            return found.st_ino, found.st_size, found.st_ctime_ns
        return None


def read_file(path: Path, settings: Settings) -> list[Policy]:
    """The file's policies that are in this planner's shard. A file is refused whole if one of them cannot run."""
    selector = Selector.parse(settings.selector)
    policies = [
        policy
        for policy in load_policies(path)
        if selector.matches(policy.metadata.labels)
        and (not settings.namespaces or policy.metadata.namespace in settings.namespaces)
    ]
    if not policies:
        raise InputError(f"{path} has no {settings.shard}. Check --namespace and --selector.")
    for policy in policies:
        try:
            admit(policy, settings)
        except InputError as error:
            raise InputError(f"{path}: {policy.key}: {error}") from None
    return policies


def resource_entries(resources: PolicyResources) -> list[Entry]:
    return [Entry(each.key, each.policy, each, each.invalid, stale) for each, stale in resources]


def admit(policy: Policy, settings: Settings) -> State:
    """The state that a policy starts from. Raises InputError if it asks for what this planner does not have."""
    settings.access.check(policy)
    pool = policy.spec.gpu_budget.pool
    if pool is not None and pool not in settings.gpu_pools:
        may_join = partial(settings.access.may_join, policy.metadata.namespace)
        known = ", ".join(filter(may_join, settings.gpu_pools)) or "none"
        raise InputError(
            f"spec.gpuBudget.pool: the planner has no pool {pool!r} (it has {known}); "
            f"correct the name, or start the planner with --gpu-pool {pool}=GPUS"
        )
    if policy.spec.profile is None:
        return State()
    return State.seeded(load_profile(_profile_folder(policy.spec.profile, settings)))


def _profile_folder(name: str, settings: Settings) -> Path:
    if settings.policy_file:
        return (settings.profile_dir or settings.policy_file.parent) / name
    # Whoever may write a policy resource must not be able to make the planner open any path that it can read.
    if settings.profile_dir is None:
        raise InputError("spec.profile: the planner was started without --profile-dir; add that, or remove the field")
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError("spec.profile: name a folder inside the planner's --profile-dir")
    return settings.profile_dir / name


def check_some_policy_can_run(cluster: Cluster, policies: Sequence[Policy], dry_run: bool) -> None:
    """Raise if no policy of a file can run. If one can, the others' problems are reported in each cycle instead."""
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
