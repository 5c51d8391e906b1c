"""The deployment that is simulated: its policy, and what its replicas hold, cost and take to start."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, permutations, product
from math import ceil
from typing import TypeAlias

from sla_planner.planning.snapshot import Resources, Workload, resources_of
from sla_planner.policy import Component, Objective, Policy, Role, WorkloadId, format_duration, parse_policy
from sla_planner.simulation.fleet.interface import PATIENCE_S
from sla_planner.words import duration, percent

Counts: TypeAlias = dict[WorkloadId, int]
Totals: TypeAlias = dict[Role, int]

_FIX = "If that is wrong, set {} in the policy or give --kubeconfig."


@dataclass(frozen=True)
class Setup:
    """What all the options of one comparison share."""

    policy: Policy
    found: Mapping[WorkloadId, Workload] = field(default_factory=dict)  # in the cluster
    gpu_price: float | None = None  # for workloads with no costPerHour
    start_s: float = 0.0  # Unix time, where the traffic has one
    room: Callable[[WorkloadId, float], int] | None = None  # the replicas that the nodes hold at a time

    @classmethod
    def drafted(cls, name: str, aggregated: bool, **fields: float) -> "Setup":
        """With a policy made of these fields, which are named as for `changed`."""
        roles = [Role.AGGREGATED] if aggregated else [Role.PREFILL, Role.DECODE]
        components = {r.value: {"scaleTargetRef": {"name": r.value}} | _as_written(Component, fields) for r in roles}
        spec = {"objective": _as_written(Objective, fields), "components": components}
        resource = {"apiVersion": "sla-planner.dev/v1alpha1", "kind": "SLAPolicy", "metadata": {"name": name}}
        return cls(parse_policy(resource | {"spec": spec}))

    def changed(self, **fields: float) -> "Setup":
        """With other values for fields of the `Objective`, or of every workload's `Component`."""
        resource = self.policy.to_resource()
        resource["spec"]["objective"] |= _as_written(Objective, fields)
        for component in resource["spec"]["components"].values():
            for workload in component.get("variants", [component]):
                workload |= _as_written(Component, fields)
        return replace(self, policy=parse_policy(resource))

    @property
    def objective(self) -> Objective:
        return self.policy.spec.objective

    @cached_property
    def workloads(self) -> dict[WorkloadId, Component]:
        return self.policy.workloads

    @cached_property
    def resources(self) -> dict[WorkloadId, Resources]:
        return resources_of(self.policy, self.found, self.gpu_price)

    @property
    def startups_s(self) -> dict[WorkloadId, float]:
        return {key: each.startup_s for key, each in self.resources.items()}

    @property
    def has_variants(self) -> bool:
        return any(key.variant for key in self.workloads)

    @property
    def priced(self) -> bool:
        return all(each.priced for each in self.resources.values())

    @property
    def gpus_assumed(self) -> bool:
        return not all(each.gpus for each in self.resources.values())

    def gpus(self, key: WorkloadId) -> int:
        return self.resources[key].gpus or 1

    def cost_per_hour(self, replicas: Mapping[WorkloadId, float]) -> float:
        """In dollars if every workload has a price, and otherwise in GPUs."""
        price = (lambda key: self.resources[key].cost_per_hour) if self.priced else self.gpus
        return sum(count * price(key) for key, count in replicas.items())

    def startup_intervals(self, key: WorkloadId, interval_s: float) -> int:
        return ceil(self.resources[key].startup_s / interval_s)

    def scheduled(self, key: WorkloadId, replicas: int, offset_s: float) -> int:
        return min(replicas, self.room(key, offset_s)) if self.room else replicas

    def filled(self, totals: Totals, order: Sequence[WorkloadId]) -> Counts:
        """Give each workload its minimum, and the rest of a component's total to the first in `order` with room."""
        counts = {key: settings.min_replicas for key, settings in self.workloads.items()}
        for key in order:
            wanted = max(totals[key.role], self.policy.spec.components[key.role].min_replicas)
            lacking = max(wanted - totals_of(counts)[key.role], 0)
            counts[key] = min(counts[key] + lacking, self.workloads[key].max_replicas)
        return counts

    def orders(self) -> Iterator[Sequence[WorkloadId]]:
        """In each component, one variant alone, or one that overflows into each of the others, or into them all."""
        choices = []
        for role in self.policy.spec.components:
            keys = [key for key in self.workloads if key.role == role]
            by_price = tuple(sorted(keys, key=lambda key: self.cost_per_hour({key: 1})))
            choices.append(dict.fromkeys([*permutations(keys, 1), *permutations(keys, 2), by_price]))
        return (tuple(chain(*orders)) for orders in product(*choices))

    def describe_replicas(self, interval_s: float = 1.0) -> str:
        """Start-up times are rounded up to a multiple of `interval_s`."""
        replicas = " ".join(
            f"A replica of {key} holds {self.gpus(key)} GPU{'s' * (self.gpus(key) > 1)} and starts in "
            f"{duration(self.startup_intervals(key, interval_s) * interval_s)}."
            for key in self.workloads
        )
        price = f" Without a costPerHour, a GPU-hour costs ${self.gpu_price:.2f}." if self.gpu_price else ""
        return f"{replicas} Starting replicas are billed, and GPUs are always to be had.{price}"

    def objective_data(self) -> dict[str, float]:
        limits_s = {f"{name}_s": limit_s for name, limit_s in self.objective.limits_s.items()}
        return limits_s | {"attainment": self.objective.attainment}

    def describe_objective(self) -> str:
        limits_s = self.objective.limits_s
        limits = " and ".join(f"{duration(limit_s)} {name.upper()}" for name, limit_s in limits_s.items())
        waits = f" A wait of over {duration(PATIENCE_S)} also counts as a miss." * (set(limits_s) == {"itl"})
        return f"Objective: {percent(self.objective.attainment)} within {limits}.{waits}"

    @property
    def warnings(self) -> dict[str, str]:
        """One for each kind of value that nothing gave."""
        warnings = {}
        if self.gpus_assumed:
            warnings["gpus"] = f"A replica is taken to hold 1 GPU. {_FIX.format('gpusPerReplica')}"
        if assumed_s := [each.startup_s for each in self.resources.values() if each.startup_assumed]:
            startup = duration(assumed_s[0])
            warnings["startup"] = f"A replica is taken to start in {startup}. {_FIX.format('startupTime')}"
        unpriced = [key for key, each in self.resources.items() if not each.priced]
        if 0 < len(unpriced) < len(self.resources):
            names = " and ".join(unpriced)
            warnings["prices"] = f"Costs are in GPU-hours, as {names} has no costPerHour. Set it to see money."
        return warnings


def _as_written(section: type[Objective | Component], fields: Mapping[str, float]) -> dict[str, object]:
    """Those of `fields` that this section of a policy has, as it writes them: `ttft_s=0.5` is `ttft: 500ms`."""
    return {
        known.alias or name: format_duration(fields[name]) if name.endswith("_s") else fields[name]
        for name, known in section.model_fields.items()
        if name in fields
    }


def totals_of(replicas: Counts) -> Totals:
    totals: Totals = {}
    for key, count in replicas.items():
        totals[key.role] = totals.get(key.role, 0) + count
    return totals


def describe_counts(replicas: Counts) -> str:
    return " + ".join(f"{count} {key}" for key, count in replicas.items() if count or not key.variant)
