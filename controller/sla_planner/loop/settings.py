"""What the operator chose on the command line, and whether a policy keeps within it."""

from dataclasses import dataclass, field
from pathlib import Path

from sla_planner.errors import InputError
from sla_planner.planning import State
from sla_planner.policy import Policy
from sla_planner.profiles import load_profile
from sla_planner.telemetry.prometheus.connection import Connection
from sla_planner.telemetry.queries import custom as own_queries
from sla_planner.words import quoted

_ALL = "*"
Grants = tuple[tuple[str, str], ...]  # the policies' namespace or *, and what they are allowed


@dataclass(frozen=True, slots=True)
class Access:
    metrics: Grants = ()
    pools: Grants = ()
    served: tuple[str, ...] = ()  # the namespaces that the planner was given by name

    def readable(self, namespace: str) -> frozenset[str] | None:
        """The namespaces whose series this namespace's policies may read, or None for all."""
        granted = {other for holder, other in self.metrics if holder in (namespace, _ALL)}
        return None if _ALL in granted else frozenset({namespace, *granted})

    def may_join(self, namespace: str, pool: str) -> bool:
        """A pool that no grant names is open to the namespaces that the planner was given by name."""
        members = [holder for holder, granted in self.pools if granted == pool] or self.served
        return namespace in members or _ALL in members

    def check(self, policy: Policy) -> None:
        """Raises InputError if the policy asks for more than it is allowed."""
        namespace, pool = policy.metadata.namespace, policy.spec.gpu_budget.pool
        if pool is not None and not self.may_join(namespace, pool):
            raise InputError(
                f"spec.gpuBudget.pool: policies in {namespace} may not join a pool {quoted(pool)}; correct the name, "
                f"or have the planner started with --gpu-pool {pool}=GPUS and --allow-pool {namespace}={pool}"
            )
        if readable := self.readable(namespace):
            own_queries.check_confined(policy, readable)


UNLIMITED = Access(metrics=((_ALL, _ALL),), served=(_ALL,))


@dataclass(frozen=True, kw_only=True)
class Settings:
    policy_file: Path | None  # None to follow the cluster's SLAPolicy resources
    prometheus: Connection
    kubeconfig: Path | None
    interval_s: float
    listen: tuple[str, int] | None = None
    dry_run: bool = False
    namespaces: tuple[str, ...] = ()  # none for all
    selector: str = ""
    lease: tuple[str, str] | None = None  # namespace and name
    gpu_pools: dict[str, int] = field(default_factory=dict)
    allow_metrics: Grants = ()
    allow_pools: Grants = ()
    profile_dir: Path | None = None
    record: tuple[Path, int] | None = None  # the file, and the most bytes that it may take
    json_logs: bool = False

    @property
    def access(self) -> Access:
        return UNLIMITED if self.policy_file else Access(self.allow_metrics, self.allow_pools, self.namespaces)

    @property
    def shard(self) -> str:
        """Which policies this planner serves, in words."""
        where = ", ".join(sorted(set(self.namespaces))) or "all namespaces"
        return f"policies in {where}" + (f" with {self.selector}" if self.selector else "")

    def admit(self, policy: Policy) -> State:
        """The state that a policy starts from. Raises InputError if it asks for what this planner does not have."""
        self.access.check(policy)
        pool, profile = policy.spec.gpu_budget.pool, policy.spec.profile
        if pool is not None and pool not in self.gpu_pools:
            known = ", ".join(name for name in self.gpu_pools if self.access.may_join(policy.metadata.namespace, name))
            raise InputError(
                f"spec.gpuBudget.pool: the planner has no pool {quoted(pool)} (it has {known or 'none'}); "
                f"correct the name, or start the planner with --gpu-pool {pool}=GPUS"
            )
        return State.seeded(load_profile(self._profile_folder(profile))) if profile else State()

    def _profile_folder(self, name: str) -> Path:
        if self.policy_file:
            return (self.profile_dir or self.policy_file.parent) / name
        # Whoever may write a policy resource must not be able to make the planner open any path that it can read.
        if self.profile_dir is None:
            raise InputError("spec.profile: the planner was started without --profile-dir; add it, or remove the field")
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError("spec.profile: name a folder inside the planner's --profile-dir")
        return self.profile_dir / name
