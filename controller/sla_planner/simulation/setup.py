"""The deployment that is simulated: its policy, and what its replicas hold, cost and take to start."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, inf
from typing import Any, TypeAlias

from sla_planner.planning import Workload
from sla_planner.policy import (
    PAUSE_ANNOTATION,
    Component,
    Mode,
    Objective,
    Policy,
    Role,
    WorkloadId,
    format_duration,
    parse_policy,
)

Counts: TypeAlias = dict[WorkloadId, int]
Totals: TypeAlias = dict[Role, int]

DEFAULT_STARTUP_S = 120.0  # to load a model's weights on a node that has the image
_OBJECTIVE_FIELDS = {"ttft_s": "ttft", "itl_s": "itl", "e2e_s": "e2e", "attainment": "attainment", "window_s": "window"}
_WORKLOAD_FIELDS = {
    "min_replicas": "minReplicas",
    "max_replicas": "maxReplicas",
    "gpus_per_replica": "gpusPerReplica",
    "startup_s": "startupTime",
}


@dataclass(frozen=True)
class Setup:
    """What all the alternatives of one comparison share."""

    policy: Policy
    gpus_per_replica: Counts
    startup_s: dict[WorkloadId, float]
    start_s: float = 0.0  # Unix time, where the traffic has one
    assumed: frozenset[str] = frozenset()  # those of `gpus_per_replica` and `startup_s` that nothing gave
    gpu_price: float | None = None  # for workloads with no costPerHour
    room: Callable[[WorkloadId, float], int] | None = None  # the replicas that the nodes hold at a time

    @classmethod
    def of(cls, policy: Policy, workloads: Mapping[WorkloadId, Workload], start_s: float = 0.0) -> "Setup":
        """GPU counts and start-up times come from the policy, or else from the cluster.

        The simulated planner is in charge, even if the real one is paused or in a dry run.
        """
        resource = policy.to_resource()
        resource["spec"]["mode"] = Mode.SCALE.value
        resource["metadata"].get("annotations", {}).pop(PAUSE_ANNOTATION, None)
        gpus, startups_s, assumed = {}, {}, set()
        for key, settings in policy.workloads.items():
            workload = workloads.get(key, Workload(0, 0))
            known_gpus = settings.gpus_per_replica or workload.gpus_per_replica
            known_s = workload.startup_s if settings.startup_s is None else settings.startup_s
            gpus[key], startups_s[key] = known_gpus or 1, DEFAULT_STARTUP_S if known_s is None else known_s
            assumed |= {name for name, v in (("gpus_per_replica", known_gpus), ("startup_s", known_s)) if v is None}
        return cls(parse_policy(resource), gpus, startups_s, start_s, frozenset(assumed))

    def changed(self, **fields: Any) -> "Setup":
        """With other values for the objective's fields, or for those of every workload."""
        resource = self.policy.to_resource()
        resource["spec"]["objective"] |= objective_of(fields)
        for component in resource["spec"]["components"].values():
            for workload in component.get("variants", [component]):
                workload |= _as_written(fields, _WORKLOAD_FIELDS)
        each: dict[str, Any] = {
            name: dict.fromkeys(self.workloads, fields[name])
            for name in {"gpus_per_replica", "startup_s"} & set(fields)
        }
        return replace(self, policy=parse_policy(resource), assumed=self.assumed - set(each), **each)

    @property
    def objective(self) -> Objective:
        return self.policy.spec.objective

    @cached_property
    def workloads(self) -> dict[WorkloadId, Component]:
        return self.policy.workloads

    @property
    def has_variants(self) -> bool:
        return any(key.variant for key in self.workloads)

    @property
    def prices(self) -> dict[WorkloadId, float] | None:
        """Dollars for a replica-hour, if every workload has a price."""
        prices = {}
        for key, settings in self.workloads.items():
            if settings.cost_per_hour is not None:
                prices[key] = settings.cost_per_hour
            elif self.gpu_price is not None:
                prices[key] = self.gpu_price * self.gpus_per_replica[key]
        return prices if len(prices) == len(self.workloads) else None

    def cost_per_hour(self, replicas: Mapping[WorkloadId, float]) -> float:
        """In dollars, or without prices in GPUs."""
        prices = self.prices or self.gpus_per_replica
        return sum(count * prices[key] for key, count in replicas.items())

    def filled(self, totals: Totals, order: Sequence[WorkloadId]) -> Counts:
        """Give each workload its minimum, and the rest of a component's total to the first in `order` with room."""
        counts = {key: settings.min_replicas for key, settings in self.workloads.items()}
        placed = totals_of(counts)
        for key in order:
            wanted = max(totals[key.role], self.policy.spec.components[key.role].min_replicas) - placed[key.role]
            added = min(max(wanted, 0), self.workloads[key].max_replicas - counts[key])
            counts[key] += added
            placed[key.role] += added
        return counts

    def scheduled(self, key: WorkloadId, replicas: int, offset_s: float) -> int:
        return min(replicas, self.room(key, offset_s)) if self.room else replicas

    def startup_intervals(self, key: WorkloadId, interval_s: float) -> int:
        return ceil(self.startup_s[key] / interval_s)

    @property
    def cautions(self) -> dict[str, str]:
        """A warning for each value that is missing."""
        cautions = {
            name: f"A replica is taken to {text}. If that is wrong, set {field} in the policy or give --kubeconfig."
            for name, field, text in (
                ("gpus_per_replica", "gpusPerReplica", "hold 1 GPU"),
                ("startup_s", "startupTime", f"start in {DEFAULT_STARTUP_S:g} s"),
            )
            if name in self.assumed
        }
        unpriced = [key for key, settings in self.workloads.items() if settings.cost_per_hour is None]
        if not self.prices and len(unpriced) < len(self.workloads):
            names = " and ".join(unpriced)
            cautions["prices"] = f"Costs are in GPU-hours, as {names} has no costPerHour. Set it to see money."
        return cautions


def objective_of(fields: Mapping[str, float]) -> dict[str, object]:
    return _as_written(fields, _OBJECTIVE_FIELDS)


def _as_written(fields: Mapping[str, float], names: Mapping[str, str]) -> dict[str, object]:
    """Those of `fields` that are in `names` and finite, as a policy writes them."""
    given = (name for name in names if fields.get(name, inf) < inf)
    return {names[name]: format_duration(fields[name]) if name.endswith("_s") else fields[name] for name in given}


def totals_of(replicas: Counts) -> Totals:
    totals: Totals = {}
    for key, count in replicas.items():
        totals[key.role] = totals.get(key.role, 0) + count
    return totals
