"""The pure heart: `step(policy, snapshot, state) -> (decision, state)`, with no clock, I/O or logging."""

from sla_planner.planning._decision import Adjustment, ComponentDecision, Decision, Latency, LatencyEstimate
from sla_planner.planning._profile import DecodePoint, PrefillPoint, Profile
from sla_planner.planning._reasons import Reason
from sla_planner.planning._snapshot import (
    NO_REQUESTS,
    NOT_EXPOSED,
    Cause,
    EngineReadings,
    Histogram,
    Missing,
    Reading,
    Readings,
    Snapshot,
    Traffic,
    Workload,
)

__all__ = [
    "NOT_EXPOSED",
    "NO_REQUESTS",
    "Adjustment",
    "Cause",
    "ComponentDecision",
    "Decision",
    "DecodePoint",
    "EngineReadings",
    "Histogram",
    "Latency",
    "LatencyEstimate",
    "Missing",
    "PrefillPoint",
    "Profile",
    "Reading",
    "Readings",
    "Reason",
    "Snapshot",
    "Traffic",
    "Workload",
]
