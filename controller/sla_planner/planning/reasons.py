"""Every reason that the planner gives. The names are stable: alerts, Events and runbooks refer to them."""

import re
from enum import StrEnum


class Reason(StrEnum):
    """A CamelCase name, with one sentence of `advice` on what it means or what to do."""

    advice: str

    def __new__(cls, value: str, advice: str = "") -> "Reason":
        reason = str.__new__(cls, value)
        reason._value_ = value
        reason.advice = advice
        return reason

    @classmethod
    def _missing_(cls, value: object) -> "Reason | None":
        """A decision record may hold a reason of another release. It keeps its name, and is not one of the members."""
        if not (isinstance(value, str) and re.fullmatch("[A-Z][A-Za-z0-9]*", value)):
            return None
        reason = str.__new__(cls, value)
        reason._name_ = reason._value_ = value
        reason.advice = "Another release recorded this reason; see that release's manual."
        return reason

    @property
    def is_outage(self) -> bool:
        """Prometheus as a whole gave no usable answer."""
        return self in (Reason.PROMETHEUS_UNREACHABLE, Reason.PROMETHEUS_DENIED, Reason.PROMETHEUS_BAD_REPLY)

    # Why a reading is missing.
    PROMETHEUS_UNREACHABLE = "PrometheusUnreachable", "Check that Prometheus is up and answers at --prometheus-url."
    PROMETHEUS_DENIED = "PrometheusDenied", "Check the planner's Prometheus credentials, certificates and headers."
    PROMETHEUS_BAD_REPLY = "PrometheusBadReply", "Check the URL's path, any proxy in between, and Prometheus's load."
    PARTIAL_RESPONSE = "PartialResponse", "A store behind the query endpoint is not answering; restore it."
    QUERY_FAILED = "QueryFailed", "Correct the query in the policy; sla-planner doctor shows what it returns."
    REPLY_TOO_LARGE = "ReplyTooLarge", "Aggregate or narrow the query that is named, for example with sum by (le)."
    NO_SERIES = "NoSeries", "Check that Prometheus scrapes the pods and gives them namespace and pod labels."
    SELECTOR_MATCHES_NOTHING = "SelectorMatchesNothing", "Correct the selector, or remove it to match by pod."
    AMBIGUOUS_SERIES = "AmbiguousSeries", "Add or narrow a selector so that each series belongs to one component."
    SIGNAL_MISSING = "SignalMissing", "Turn on the engine's metrics, or give PromQL for the signal under queries."
    PODS_NOT_SCRAPED = "PodsNotScraped", "Some ready pods have no fresh samples; check their scrape targets."
    STALE_DATA = "StaleData", "The newest samples are too old; check scraping, remote write and the clocks."
    INVALID_VALUE = "InvalidValue", "A query gave NaN, infinity or a negative number; run sla-planner doctor."
    CONTRADICTORY_DATA = "ContradictoryData", "The signals disagree; check that they all describe the same model."

    # Why a workload cannot be read or written.
    KUBERNETES_UNREACHABLE = "KubernetesUnreachable", "Check that the API server is up and reachable from the planner."
    PERMISSION_DENIED = "PermissionDenied", "Grant the planner's ServiceAccount the permission that is named."
    TARGET_NOT_FOUND = "TargetNotFound", "Correct scaleTargetRef, or create the workload in the policy's namespace."
    TARGET_OWNED = "TargetOwned", "Its owner undoes direct writes; point scaleTargetRef at the owner."
    COMPETING_WRITER = "CompetingWriter", "Remove the other autoscaler, or set mode: Publish and let it do the writing."
    NOT_CONSUMED = "NotConsumed", "Have an HPA or KEDA follow sla_planner_desired_replicas, or set mode: Scale."
    WRITE_CONFLICT = "WriteConflict", "The count changed meanwhile; if this repeats, find what else writes it."
    WRITE_FAILED = "WriteFailed", "The API server refused the new count; its answer is in the message."
    INVALID_POLICY = "InvalidPolicy", "Correct the field that is named."
    INTERNAL_ERROR = "InternalError", "This is a fault in the planner; report it with the log."

    # Why the data or the model is not trusted.
    LEARNING = "Learning", "No action is needed; the model is trusted once it has predicted some traffic well."
    MODEL_INACCURATE = "ModelInaccurate", "Latency does not follow load as modelled; look for a slow pod or neighbour."
    ZERO_PREDICTION = "ZeroPrediction", "The model predicts no latency at all; check the latency metrics' units."
    NO_READY_WORKERS = "NoReadyWorkers", "No replica is ready; check the pods' events and logs."
    ENGINE_STUCK = "EngineStuck", "Requests are in flight but no tokens come out; restart the stuck pods."
    LOW_COVERAGE = "LowCoverage", "Latency is measured on too few of the requests; scrape a source that sees them all."
    RECOVERING = "Recovering", "No action is needed; the flag clears after a few more good cycles."

    # What proposed a count.
    SIZED = "Sized", "The count follows the cheapest rule that met the objective in a replay of recent history."
    IDLE = "Idle", "Nothing arrives or waits, so the minimum is enough."
    UNDER_PRESSURE = "UnderPressure", "Queues or misses call for more replicas, though there is no model to say so."
    AMPLE_SLACK = "AmpleSlack", "There is no model yet, but so much slack that one replica can go."
    HOLDING = "Holding", "The evidence does not call for a change."
    FALLBACK_REPLICAS = "FallbackReplicas", "Data has been missing for fallback.after; restore it."
    ASLEEP = "Asleep", "The model was idle, under scaleToZero or a schedule; a request or the schedule wakes it."
    WAKING = "Waking", "A request arrived, or a scheduled sleep ends; replicas stay until they are ready."
    CHEAPEST_MIX = "CheapestMix", "This is the variant's part of the cheapest mix that meets the objective."
    TRYING_VARIANT = "TryingVariant", "No action is needed; one replica runs until the variant's speed is known."
    SPILL_OVER = "SpillOver", "Another variant's pods cannot be had, so this one takes their load until they can."

    # What changed a proposed count.
    AWAITING_REPLACEMENT = "AwaitingReplacement", "The replicas go once those of another variant are ready."
    PAUSED = "Paused", "Remove the sla-planner.dev/paused annotation to resume."
    INSUFFICIENT_EVIDENCE = "InsufficientEvidence", "No replica is removed on doubtful data; see the fallback reason."
    SCALE_DOWN_STABILIZED = "ScaleDownStabilized", "The replica was wanted lately, and goes once it has not been."
    RATE_LIMITED = "RateLimited", "A large change is made in steps; no action is needed."
    AT_MINIMUM = "AtMinimum", "Lower minReplicas to save more."
    AT_MAXIMUM = "AtMaximum", "Raise maxReplicas, or accept the misses."
    SCHEDULED_MINIMUM = "ScheduledMinimum", "A schedule in the policy holds the count up."
    BATCH_DEADLINE = "BatchDeadline", "The spare capacity would not finish the backlog by batch.deadline."
    BATCH_CROWDING = "BatchCrowding", "Keep batch to sla_planner_spare_tokens_per_second, or shed it sooner."
    REPLICAS_UNUSED = "ReplicasUnused", "Ready replicas get no traffic, so more would not help; check the router."
    GPU_BUDGET = "GpuBudget", "Raise the GPU budget or this policy's priority, or accept the misses."
    WAITING_FOR_GPUS = "WaitingForGpus", "Growth waits until the replicas that are leaving have freed their GPUs."
    GPU_COUNT_UNKNOWN = "GpuCountUnknown", "The pod template shows no GPU count; set gpusPerReplica."

    # What is worth knowing, though it changes no count.
    UNSCHEDULABLE = "Unschedulable", "The cluster has no room for a pod; add GPU nodes or free some."
    PODS_REFUSED = "PodsRefused", "A quota or an admission check refuses new pods; its answer is in the message."
    SCHEDULING_GATED = "SchedulingGated", "Pods wait at a scheduling gate; check the queue that holds them."
    POD_NOT_STARTING = "PodNotStarting", "A pod fails to start or to become ready; check its events and logs."
    POD_NOT_STOPPING = "PodNotStopping", "A pod has outlasted its grace period; check its node and its finalizers."
    STREAMS_CUT = "StreamsCut", "A removed pod stops before its requests end; raise the setting that is named."
    REPLICAS_LEFT_BEHIND = "ReplicasLeftBehind", "No policy scales this workload any more; set its replicas yourself."
    POD_STUCK = "PodStuck", "A ready pod holds requests and makes no progress; delete it, and add a liveness probe."
    PHANTOM_QUEUE = (
        "PhantomQueue",
        "A queue gauge is far above what the waits show; restart the process that reports it.",
    )
    OBJECTIVE_UNREACHABLE = "ObjectiveUnreachable", "Even an idle replica misses it; relax it or use faster replicas."
    VARIANT_TOO_SLOW = "VariantTooSlow", "Even an idle replica of it misses the objective; remove the variant."
    ROUTING_WASTES_MIX = "RoutingWastesMix", "Fast replicas get no more requests than slow ones; route by load."
    EXTRAPOLATING = "Extrapolating", "The load is beyond what the model has seen, so it is approached in steps."
    TTFT_ESTIMATED = "TtftEstimated", "No frontend measures TTFT, so it is built from the components' own timings."
    ARRIVALS_NOT_COUNTED = "ArrivalsNotCounted", "Set frontend.selector or queries.arrivals, or sleep by a schedule."
    SCHEDULE_PASSED = "SchedulePassed", "Correct the date, or remove the entry; keep one with expect for a week."
    SCHEDULE_WAITING = "ScheduleWaiting", "A schedule cannot be followed yet; the message says what it waits for."
    PRIORITY_NOT_FOUND = "PriorityNotFound", "Correct objective.priorities; until then, it covers every request."
    DEADLINE_AT_RISK = "DeadlineAtRisk", "Remove the cause that is named, or move batch.deadline."
    STARTUP_ASSUMED = "StartupAssumed", "No pod has shown its start-up time yet; set startupTime if the guess is off."


# Why a replica that was asked for is not on its way, and with them why a pod does not come or does not go.
NOT_ARRIVING = (Reason.PODS_REFUSED, Reason.SCHEDULING_GATED, Reason.UNSCHEDULABLE, Reason.POD_NOT_STARTING)
STALLS = (*NOT_ARRIVING, Reason.POD_NOT_STOPPING)
# The notes that each cycle's log line repeats.
URGENT_NOTES = (*STALLS, Reason.OBJECTIVE_UNREACHABLE, Reason.POD_STUCK, Reason.PHANTOM_QUEUE)
# What an edit of a policy can cause.
OF_EDITS = (Reason.INVALID_POLICY, Reason.REPLICAS_LEFT_BEHIND)
# The notes that get a warning and an Event.
WARNING_NOTES = (
    *URGENT_NOTES,
    *OF_EDITS,
    Reason.STREAMS_CUT,
    Reason.VARIANT_TOO_SLOW,
    Reason.ROUTING_WASTES_MIX,
    Reason.SCHEDULE_PASSED,
    Reason.SCHEDULE_WAITING,
    Reason.ARRIVALS_NOT_COUNTED,
    Reason.NOT_CONSUMED,
    Reason.BATCH_CROWDING,
    Reason.PRIORITY_NOT_FOUND,
    Reason.DEADLINE_AT_RISK,
)
# The fallbacks and limits that get none: they end by themselves, or the operator chose them.
EXPECTED = (Reason.LEARNING, Reason.RECOVERING, Reason.PAUSED, Reason.WAITING_FOR_GPUS)
# The guards that hold a count below what the objective needs, or stop it from moving at all.
LIMITS = (
    Reason.AT_MAXIMUM,
    Reason.GPU_BUDGET,
    Reason.WAITING_FOR_GPUS,
    Reason.GPU_COUNT_UNKNOWN,
    Reason.REPLICAS_UNUSED,
    Reason.PAUSED,
)
