"""How long a removed pod goes on serving, read from its spec."""

import pytest
import yaml

from sla_planner.kube.workloads.pods import read_drain
from tests.kube import objects
from tests.kube.objects import COMPONENT_LABEL, GRAPH_LABEL, policy_for
from tests.stack import ROOT, deployment
from tests.stack.kubelet import Kubelet

GRACE, TIMEOUT, DYNAMO = (
    "terminationGracePeriodSeconds",
    "--shutdown-timeout",
    "DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS",
)


def engine(command="", image="engine", hook=None, **variables):
    env = [{"name": name} | ({"value": v} if v else {"valueFrom": {}}) for name, v in variables.items()]
    hook = {"exec": {"command": ["sh", "-c", hook]}} if isinstance(hook, str) else hook
    return {"image": image, "args": command.split(), "env": env, "lifecycle": {"preStop": hook}}


@pytest.mark.parametrize(
    ("container", "seconds", "setting"),
    [
        (engine("vllm serve m"), 0, TIMEOUT),
        (engine("--model m", "vllm/vllm-openai:v0.35.0"), 0, TIMEOUT),
        (engine("vllm serve m --shutdown-timeout 100"), 100, TIMEOUT),
        (engine("vllm serve m --shutdown_timeout=900"), 300, GRACE),
        (engine("vllm serve m --shutdown-timeout $(WAIT)", WAIT="70"), 70, TIMEOUT),
        (engine("vllm serve m --shutdown-timeout 100", hook={"sleep": {"seconds": 15}}), 115, TIMEOUT),
        (engine("vllm serve m", hook="deregister; sleep 2m"), 120, TIMEOUT),
        (engine("python3 -m dynamo.vllm"), 5, DYNAMO),
        (engine("python3 -m dynamo.sglang", **{DYNAMO: "45.5"}), 45.5, DYNAMO),
        (engine("python3 -m dynamo.trtllm", **{DYNAMO: "soon"}), 5, DYNAMO),
        (engine(image="huggingface/text-generation-inference:3.3"), 90, "preStop"),
        (engine("python3 -m sglang.launch_server"), 300, GRACE),
        (engine("python3 -m sglang.launch_server", SGLANG_FORCE_SHUTDOWN="true"), 0, "SGLANG_FORCE_SHUTDOWN"),
    ],
)
def test_the_first_limit_to_end_is_the_one_that_is_named(container, seconds, setting):
    drain = read_drain({GRACE: 300, "containers": [engine("proxy", hook="sleep 200"), container]})
    assert (drain.seconds, drain.unread) == (seconds, "")
    assert setting in drain.setting.split(" and ")[0]


@pytest.mark.parametrize(
    ("container", "unread"),
    [
        (engine("vllm serve m", hook="until idle; do sleep 1; done"), "preStop"),
        (engine("vllm serve m", hook={"httpGet": {"path": "/drain"}}), "preStop"),
        (engine("vllm serve --config serve.yaml"), TIMEOUT),
        (engine("vllm serve m --shutdown-timeout $WAIT", WAIT=None), TIMEOUT),
        (engine("python3 -m dynamo.vllm", **{DYNAMO: None}), DYNAMO),
    ],
)
def test_a_setting_that_cannot_be_read_leaves_the_grace_period_as_the_bound(container, unread):
    drain = read_drain({"containers": [container]})
    assert (drain.seconds, drain.setting) == (30, GRACE)
    assert unread in drain.unread


def test_the_example_lets_five_minute_requests_finish(cluster, namespace, observe):
    example = yaml.safe_load((ROOT / "manifests/examples/workloads/vllm.yaml").read_text())
    cluster.apply(example | {"metadata": {"name": "llama"}}, namespace=namespace)
    assert observe(policy_for(namespace), until=lambda found: found.pods).workload.drain_s == 310


def test_what_an_operator_put_in_the_pods_wins_over_the_template(cluster, namespace, observe):
    objects.install_crds(cluster, "dynamographdeployments", "dynamographdeploymentscalingadapters")
    main = {"name": "main", "args": ["python3 -m dynamo.vllm"]}
    cluster.apply(objects.graph(Worker={"extraPodSpec": {"mainContainer": main}}), namespace=namespace)
    policy = policy_for(namespace, kind="DynamoGraphDeployment", component="Worker")
    assert DYNAMO in observe(policy, drain_s=5).workload.drain_setting
    pod = objects.pod("worker", {GRAPH_LABEL: "llama", COMPONENT_LABEL: "Worker"})
    pod["spec"]["containers"][0] |= main | {"env": [{"name": DYNAMO, "value": "100"}]}
    pod["spec"][GRACE] = 60
    cluster.apply(pod, namespace=namespace)
    observe(policy, drain_s=60, drain_setting=GRACE)


def test_an_evicted_pod_holds_its_gpus_and_serves_no_more_while_its_replacement_starts(cluster, namespace, observe):
    cluster.apply(deployment("llama", replicas=2), namespace=namespace)
    policy = policy_for(namespace)
    with Kubelet(cluster, namespace, startup_s=0, drain_s=60) as kubelet:
        name = observe(policy, ready=2).pods[0].name
        kubelet.capacity = 2  # the node is cordoned, and no other has room
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        cluster.request(
            "POST", f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", json=eviction
        ).raise_for_status()
        observe(policy, desired=2, ready=1, draining=1, holding=2, unschedulable=1)
        kubelet.capacity = None
        observe(policy, desired=2, ready=2, draining=1, holding=3, stalled=0)
