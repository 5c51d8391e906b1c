"""What users write: the SLAPolicy schema, the same in a file and in the cluster."""

from sla_planner.policy._schema import Component, Mode, Objective, Policy, Role, ScaleTargetRef, Schedule, Signal
from sla_planner.policy._units import format_duration, parse_duration, parse_share

__all__ = [
    "Component",
    "Mode",
    "Objective",
    "Policy",
    "Role",
    "ScaleTargetRef",
    "Schedule",
    "Signal",
    "format_duration",
    "parse_duration",
    "parse_share",
]
