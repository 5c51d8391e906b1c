"""Kubernetes: workloads, scaling, policy resources, Events and the Lease. The only importer of `kubernetes`."""

from sla_planner.kube._access import Permission
from sla_planner.kube._api import Json, KubeError
from sla_planner.kube._cluster import Cluster, Observed, connect
from sla_planner.kube._labels import Selector
from sla_planner.kube._lease import Lease
from sla_planner.kube._pods import DYNAMO_GRACE_VARIABLE, Pod
from sla_planner.kube._policies import PolicyResource, PolicyResources
from sla_planner.kube._reporter import Reporter
from sla_planner.kube._scaler import Scaler
from sla_planner.kube._subjects import subject_of
from sla_planner.kube._targets import ObjectRef, Target

__all__ = [
    "DYNAMO_GRACE_VARIABLE",
    "Cluster",
    "Json",
    "KubeError",
    "Lease",
    "ObjectRef",
    "Observed",
    "Permission",
    "Pod",
    "PolicyResource",
    "PolicyResources",
    "Reporter",
    "Scaler",
    "Selector",
    "Target",
    "connect",
    "subject_of",
]
