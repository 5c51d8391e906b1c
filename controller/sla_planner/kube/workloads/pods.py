"""Pods, trimmed to what scaling needs: what stops them, and how long they take to start and to drain."""

import math
import re
from dataclasses import dataclass
from datetime import datetime

from sla_planner.kube.client.api import Json, dig, one_line
from sla_planner.kube.client.objects import DEPLOYMENT, Kind
from sla_planner.planning import Cause, Reason
from sla_planner.words import duration

_GRACE = "terminationGracePeriodSeconds"
_DEFAULT_GRACE_S = 30.0  # Kubernetes' own
_DYNAMO_GRACE = "DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS"
_DEFAULT_DYNAMO_GRACE_S = 5.0  # as of Dynamo 1.6
_TGI_LIMIT_S = 90.0  # its launcher kills the router after this long, and has no setting for it

_DYNAMO = re.compile(r"\bdynamo\.(vllm|sglang|trtllm)\b")
_VLLM = re.compile(r"\bvllm serve\b|\bvllm\.entrypoints|\bvllm-openai\b")
_TGI = re.compile(r"\btext-generation-(launcher|inference)\b")
_VLLM_TIMEOUT = re.compile(r"--shutdown[-_]timeout[\s=]+([^\s;]+)")
_VARIABLE = re.compile(r"\$[({]?(\w+)[)}]?")
_SLEEP = re.compile(r"\bsleep[ (]+(\d{1,9}(?:\.\d+)?)([smh]?)\b")
_LOOP = re.compile(r"\b(while|until|for)\b")
_UNIT_S = {"": 1, "s": 1, "m": 60, "h": 3600}

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
LWS_NAME_LABEL = "leaderworkerset.sigs.k8s.io/name"
_GROVE_WORKER = re.compile(r"-wkr(-\d+)?$")
_GROUP_LABELS = ("leaderworkerset.sigs.k8s.io/group-index", "grove.io/podcliquescalinggroup-replica-index")
_REVISION_LABELS = (  # the first that a pod has names its template
    "disaggregatedset.x-k8s.io/revision",
    "leaderworkerset.sigs.k8s.io/template-revision-hash",
    "pod-template-hash",
    "controller-revision-hash",
)
_ACCELERATOR = re.compile(r".+/(gpu(\.shared)?|mig-.+|tpu|gaudi|neuron)|gpu\.intel\.com/(i915|xe)")
_NODE_WAIT_S = 600.0  # a new node takes about this long; a longer wait is a shortage of GPUs, not a start-up
DOUBTFUL_STARTUP_S = 3600.0  # a pod that became ready later than this may have lost readiness and regained it
_UNPROBED_LOAD_S = 12 * 3600.0  # the longest that a container is believed to load for, if no probe limits it
_ON_THE_WAY = ("ContainerCreating", "PodInitializing")  # every other reason for a container to wait is a failure
_SHORTEST_STARTUP_S = 1.0  # pods' timestamps are whole seconds


@dataclass(frozen=True, slots=True)
class Drain:
    seconds: float  # an upper bound if something is unread
    setting: str  # what to raise
    unread: str = ""  # a setting that may shorten it, and that the pod spec does not show


def read_drain(pod_spec: Json) -> Drain:
    """How long a deleted pod goes on serving: `min(grace period, preStop + the engine's own limit after SIGTERM)`."""
    grace_s = pod_spec.get(_GRACE)
    kubelet = Drain(float(_DEFAULT_GRACE_S if grace_s is None else grace_s), _GRACE)
    engines = filter(None, map(_container_drain, pod_spec.get("containers") or ()))
    engine = min(engines, key=lambda each: each.seconds, default=None)
    if engine is None:
        return kubelet
    if engine.seconds < kubelet.seconds:
        return Drain(engine.seconds, f"{engine.setting} and {_GRACE}")
    return Drain(kubelet.seconds, _GRACE, engine.unread)


def _container_drain(container: Json) -> Drain | None:
    """None unless the container runs an engine that gives up on its requests by itself."""
    if (limit := _engine_limit(container)) is None:
        return None
    (limit_s, setting), hook_s = limit, _pre_stop_s(dig(container, "lifecycle", "preStop"))
    if limit_s is None:
        return Drain(math.inf, setting, setting)
    if hook_s is None:
        return Drain(math.inf, setting, "how long the preStop hook waits")
    return Drain(hook_s + limit_s, setting)


def _engine_limit(container: Json) -> tuple[float | None, str] | None:
    """The seconds from SIGTERM until the engine aborts its requests (None if unreadable), and the setting for them."""
    variables = {
        each["name"]: None if "valueFrom" in each else each.get("value", "") for each in container.get("env", ())
    }
    command = " ".join([*container.get("command", ()), *container.get("args", ()), container.get("image", "")])
    if _DYNAMO.search(command):
        text = variables.get(_DYNAMO_GRACE, "")
        limit_s = _seconds(text)
        return _DEFAULT_DYNAMO_GRACE_S if limit_s is None and text is not None else limit_s, _DYNAMO_GRACE
    if _VLLM.search(command):
        command = _VARIABLE.sub(lambda name: variables.get(name[1]) or name[0], command)
        default = None if re.search(r"--config[\s=]", command) else "0"
        return _seconds([default, *_VLLM_TIMEOUT.findall(command)][-1]), "vLLM's --shutdown-timeout"
    if _TGI.search(command):
        return _TGI_LIMIT_S, f"the preStop sleep (TGI stops {duration(_TGI_LIMIT_S)} after it)"
    if (variables.get("SGLANG_FORCE_SHUTDOWN") or "").lower() in ("true", "1", "yes", "y"):
        return 0.0, "the preStop sleep (or unset SGLANG_FORCE_SHUTDOWN)"
    return None


def _pre_stop_s(hook: Json | None) -> float | None:
    """None for a hook that does not simply sleep, such as one that polls until the engine is idle."""
    if not hook:
        return 0.0
    if "sleep" in hook:
        return float(dig(hook, "sleep", "seconds") or 0)
    script = " ".join(dig(hook, "exec", "command") or ())
    sleeps = [float(amount) * _UNIT_S[unit] for amount, unit in _SLEEP.findall(script)]
    return sum(sleeps) if sleeps and not _LOOP.search(script) else None


def _seconds(text: str | None) -> float | None:
    try:
        return max(0.0, float((text or "").strip("\"'")))
    except ValueError:
        return None


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    labels: dict[str, str]
    replica: str  # the same for the pods of one multi-node replica
    owner: tuple[str, str] | None  # kind and name, looking through a Deployment's ReplicaSet
    serves: bool  # only the leader of a multi-node replica takes requests and has metrics
    ready: bool  # and not terminating
    has_node: bool  # and so holds its GPUs
    obstacle: Cause | None  # what its spec or status says keeps it from starting
    created_s: float
    unready_since_s: float
    grace_ends_s: float | None  # set once it is being deleted
    ready_since_s: float | None  # Unix time
    startup_s: float | None
    gpus: int
    deletion_cost: str | None
    drain: Drain

    @property
    def terminating(self) -> bool:
        return self.grace_ends_s is not None

    @property
    def revision(self) -> str | None:
        return next((self.labels[label] for label in _REVISION_LABELS if label in self.labels), None)


def read_pod(_: Kind, pod: Json) -> Pod | None:
    """None for a pod that has finished, and so holds no GPU."""
    if dig(pod, "status", "phase") in ("Succeeded", "Failed"):
        return None
    metadata = pod["metadata"]
    labels = metadata.get("labels", {})
    conditions = {condition["type"]: condition for condition in dig(pod, "status", "conditions") or ()}
    created_s, grace_ends_s = (unix_time(metadata.get(key)) for key in ("creationTimestamp", "deletionTimestamp"))
    ready = dig(conditions, "Ready", "status") == "True" and grace_ends_s is None
    scheduled_s, changed_s = (
        unix_time(dig(conditions, key, "lastTransitionTime")) for key in ("PodScheduled", "Ready")
    )
    ready_since_s = changed_s if ready else None
    unready_since_s = changed_s or scheduled_s or created_s or 0.0
    group = [labels[label] for label in _GROUP_LABELS if label in labels]
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        labels=labels,
        replica=f"{labels.get(LWS_NAME_LABEL, '')}/{group[0]}" if group else metadata["name"],
        owner=_owner(metadata),
        serves=labels.get("leaderworkerset.sigs.k8s.io/worker-index", "0") == "0"
        and not _GROVE_WORKER.search(labels.get("grove.io/podclique", "")),
        ready=ready,
        has_node=bool(pod["spec"].get("nodeName")),
        obstacle=None if ready else _obstacle(pod, conditions.get("PodScheduled", {}), unready_since_s),
        created_s=created_s or 0.0,
        unready_since_s=unready_since_s,
        grace_ends_s=grace_ends_s,
        ready_since_s=ready_since_s,
        startup_s=_startup_s(pod, created_s, scheduled_s, ready_since_s),
        gpus=count_gpus(pod["spec"]),
        deletion_cost=dig(metadata, "annotations", DELETION_COST),
        drain=read_drain(pod["spec"]),
    )


def count_gpus(pod_spec: Json | None) -> int:
    """0 when none is to be seen, as with dynamic resource allocation."""
    amounts: list[str] = []
    for container in dig(pod_spec, "containers") or ():
        asked = (dig(container, "resources", "requests") or {}) | (dig(container, "resources", "limits") or {})
        amounts += [str(amount) for name, amount in asked.items() if _ACCELERATOR.fullmatch(name)]
    return sum(int(amount) for amount in amounts if amount.isdecimal())


def _owner(metadata: Json) -> tuple[str, str] | None:
    for owner in metadata.get("ownerReferences", ()):
        if owner["kind"] == "ReplicaSet" and "pod-template-hash" in metadata.get("labels", {}):
            return DEPLOYMENT.name, owner["name"].rpartition("-")[0]
        if owner.get("controller"):
            return owner["kind"], owner["name"]
    return None


def _obstacle(pod: Json, scheduled: Json, unready_since_s: float) -> Cause | None:
    name = f"pod {pod['metadata']['name']}"
    if gates := [gate["name"] for gate in pod["spec"].get("schedulingGates", ())]:
        return Cause(Reason.SCHEDULING_GATED, one_line(f"{name} waits at the scheduling gate {', '.join(gates)}"))
    if scheduled.get("reason") == "Unschedulable":
        return Cause(Reason.UNSCHEDULABLE, one_line(f"{name} cannot be scheduled", scheduled.get("message")))
    for key in ("initContainerStatuses", "containerStatuses"):
        for container in dig(pod, "status", key) or ():
            if failure := _failure(container, unready_since_s):
                return Cause(Reason.POD_NOT_STARTING, one_line(f"{name}, container {container['name']}", failure))
    return None


def _failure(container: Json, unready_since_s: float) -> str | None:
    waiting, last_run = dig(container, "state", "waiting") or {}, dig(container, "lastState", "terminated") or {}
    if waiting.get("reason") not in (None, *_ON_THE_WAY):
        return one_line(waiting["reason"], waiting.get("message"))
    # A model that crashes at the end of a long load spends most of its crash loop running.
    failed_to_start = (unix_time(last_run.get("startedAt")) or 0.0) >= unready_since_s
    if failed_to_start and container.get("restartCount", 0) > 1 and not container.get("ready"):
        return one_line("it keeps exiting before it is ready", last_run.get("reason"))
    return None


def _startup_s(pod: Json, created_s: float | None, scheduled_s: float | None, ready_s: float | None) -> float | None:
    """None if the pod was restarted, or took longer than its probes allow and so must have been ready before."""
    containers = dig(pod, "status", "containerStatuses") or ()
    if ready_s is None or created_s is None or ready_s < created_s or any(c.get("restartCount") for c in containers):
        return None
    began_s = max(created_s, (scheduled_s or created_s) - _NODE_WAIT_S)
    running_s = max([began_s, *(unix_time(dig(each, "state", "running", "startedAt")) or 0.0 for each in containers)])
    if ready_s - running_s > max(DOUBTFUL_STARTUP_S, _longest_load_s(pod["spec"])):
        return None
    return max(ready_s - began_s, _SHORTEST_STARTUP_S)


def _longest_load_s(pod_spec: Json) -> float:
    """How long the engine may take to answer before the kubelet restarts it."""
    containers = pod_spec["containers"]
    engine = next((each for each in containers if count_gpus({"containers": [each]})), containers[0])
    if not (probe := engine.get("startupProbe") or engine.get("livenessProbe")):
        return _UNPROBED_LOAD_S
    return float(
        probe.get("initialDelaySeconds", 0) + probe.get("failureThreshold", 3) * probe.get("periodSeconds", 10)
    )


def unix_time(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None
