"""What users write: the SLAPolicy schema, the same in a file and in the cluster."""

from sla_planner.policy.load import load_policies, parse_policy
from sla_planner.policy.schema import (
    PAUSE_ANNOTATION,
    SCALE_OWNED_ANNOTATION,
    Component,
    Frontend,
    Metadata,
    Mode,
    Objective,
    Policy,
    ScaleTargetRef,
    Schedule,
    Signal,
    Variant,
    Variants,
)
from sla_planner.policy.values import Role, WorkloadId, format_duration, parse_duration, parse_share
