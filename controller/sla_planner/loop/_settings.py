"""What the operator chose on the command line."""

from dataclasses import dataclass
from pathlib import Path

from sla_planner.telemetry import Connection


@dataclass(frozen=True, kw_only=True)
class Settings:
    policy_file: Path | None  # None to follow the cluster's SLAPolicy resources
    prometheus: Connection
    kubeconfig: Path | None
    interval_s: float
    listen: tuple[str, int] | None
    dry_run: bool
    namespaces: tuple[str, ...]  # none for all
    selector: str
    lease: tuple[str, str] | None  # namespace and name
    gpu_pools: dict[str, int]
    profile_dir: Path | None
    record_file: Path | None
    record_max_bytes: int
    json_logs: bool

    @property
    def shard(self) -> str:
        """Which policies this planner serves, in words."""
        where = ", ".join(sorted(set(self.namespaces))) or "all namespaces"
        return f"policies in {where}" + (f" with {self.selector}" if self.selector else "")
