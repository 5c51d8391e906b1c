"""Since when a workload's pods have all had its present template, which is as far back as its model may learn."""

import math
import time

import pytest

from sla_planner.kube.workloads.writes import Scaler
from tests.kube.objects import policy_for
from tests.stack import deployment
from tests.stack.kubelet import Kubelet


def since_s(found):
    return found.target.template_since_s(found.pods)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_it_is_the_end_of_the_last_rollout_and_scaling_does_not_move_it(cluster, namespace, kube, observe, kind):
    policy, scaler = policy_for(namespace, kind=kind), Scaler(kube.api, lambda: True)
    cluster.apply(deployment("llama", replicas=1) | {"kind": kind}, namespace=namespace)
    with Kubelet(cluster, namespace, startup_s=0) as kubelet:
        time.sleep(2)  # an edit in the second after the creation counts as part of it
        assert scaler.scale(observe(policy, ready=1), 2, {}) is None
        old = observe(policy, ready=2)
        assert since_s(old) == 0

        kubelet.startup_s = 3600
        cluster.apply(deployment("llama", replicas=2, gpus=8) | {"kind": kind}, namespace=namespace)
        observe(policy, until=lambda found: len({pod.gpus for pod in found.pods}) == 2 and since_s(found) == math.inf)
        resumed_s, kubelet.startup_s = time.time(), 0

        def has_ended(found):
            return [(pod.gpus, pod.ready) for pod in found.pods] == [(8, True)] * 2 and since_s(found) < math.inf

        new = observe(policy, until=has_ended)
        assert math.floor(resumed_s) <= since_s(new) <= time.time()
        if kind == "Deployment":  # no other kind records the end
            time.sleep(1)
            assert scaler.scale(new, 3, {}) is None
            assert since_s(observe(policy, until=lambda found: found.target.reported_ready == 3)) == since_s(new)
