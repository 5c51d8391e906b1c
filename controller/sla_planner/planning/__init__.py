"""The pure heart: `step(policy, snapshot, state) -> (decision, state)`, with no clock, I/O or logging.

A snapshot moves through the sub-packages once, in this order: evidence, latency, demand, sizing, variants, guards.
"""

from sla_planner.planning.decision import (
    Adjustment,
    ComponentDecision,
    Decision,
    Latency,
    LatencyEstimate,
    RuleSettings,
    Verdict,
    describe,
)
from sla_planner.planning.guards.gpus import share_gpus
from sla_planner.planning.latency.objective import MissShare, miss_share
from sla_planner.planning.latency.timings import PerformanceModel
from sla_planner.planning.reasons import Reason
from sla_planner.planning.snapshot import (
    NO_REQUESTS,
    NOT_EXPOSED,
    Cause,
    DecodePoint,
    EngineReadings,
    Histogram,
    Missing,
    PrefillPoint,
    Profile,
    Reading,
    Readings,
    ReplicaReadings,
    Snapshot,
    Traffic,
    Workload,
    resources_of,
)
from sla_planner.planning.state import State, history_spans, model_of, warm_start
from sla_planner.planning.step import step, with_rules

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
    "MissShare",
    "Missing",
    "PerformanceModel",
    "PrefillPoint",
    "Profile",
    "Reading",
    "Readings",
    "Reason",
    "ReplicaReadings",
    "RuleSettings",
    "Snapshot",
    "State",
    "Traffic",
    "Verdict",
    "Workload",
    "describe",
    "history_spans",
    "miss_share",
    "model_of",
    "resources_of",
    "share_gpus",
    "step",
    "warm_start",
    "with_rules",
]
