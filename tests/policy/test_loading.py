"""Policy files as people save and type them: the same policy, or a message with the line, the field and the fix."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sla_planner.errors import InputError
from sla_planner.policy import Role, load_policies

CLEAN = """\
apiVersion: sla-planner.dev/v1alpha1
kind: SLAPolicy
metadata: {name: llama, namespace: serving}
spec:
  objective: {ttft: 500ms, itl: 50ms, attainment: 95%}
  components:
    prefill:
      scaleTargetRef: {kind: Deployment, name: llama-prefill}
      minReplicas: 1
      maxReplicas: 16
    decode:
      scaleTargetRef: {kind: Deployment, name: llama-decode}
      maxReplicas: 16
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "policy.yaml"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_policies(path)

    return load


@pytest.fixture
def refusal(load):
    def refusal(content):
        with pytest.raises(InputError) as caught:
            load(content)
        return str(caught.value)

    return refusal


def test_ten_lines_are_a_whole_policy(load):
    (policy,) = load(CLEAN)
    objective = policy.spec.objective
    assert (policy.key, objective.ttft_s, objective.itl_s, objective.attainment) == ("serving/llama", 0.5, 0.05, 0.95)
    assert [(part.min_replicas, part.max_replicas) for part in policy.spec.components.values()] == [(1, 16), (1, 16)]


SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16 from powershell": CLEAN.encode("utf-16"),
    "comments": "# für Llama\n" + CLEAN.replace("16\n", "16  # enough\n"),
    "empty documents": f"---\n---\n{CLEAN}---\n# the end\n",
    "seconds": CLEAN.replace("500ms", "0.5s").replace("50ms", ".05 s"),
    "fraction": CLEAN.replace("95%", "0.95"),
    "spaced percentage": CLEAN.replace("95%", "95 %"),
    "quoted numbers": CLEAN.replace("16", '"16"').replace("95%", "'0.95'"),
    "whole float": CLEAN.replace("16", "16.0"),
    "empty sections": CLEAN + "      selector:\n  fallback:\n  schedules: ~\n",
    "anchors": CLEAN.replace("  prefill:", "  prefill: &common").replace(
        "decode}\n      maxReplicas: 16", "decode}\n      <<: *common"
    ),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_another_spelling_gives_the_same_policy(load, content):
    assert load(content) == load(CLEAN)


def test_json_and_a_list_from_kubectl_are_read(load):
    (policy,) = load(CLEAN)
    served = policy.to_resource() | {"status": {"conditions": []}}
    served["metadata"] |= {"uid": "1", "generation": 3, "managedFields": [{"fieldsV1": {"f:spec": {}}}]}
    assert load(json.dumps({"apiVersion": "v1", "kind": "List", "items": [served]}, indent="\t")) == [policy]


def test_several_documents_are_several_policies(load):
    policies = load(f"{CLEAN}---\n{CLEAN.replace('llama', 'qwen')}")
    assert [policy.key for policy in policies] == ["serving/llama", "serving/qwen"]


def test_selector_values_stay_as_typed(load):
    (policy,) = load(CLEAN + """      selector: {version: 1.10, rank: 007, canary: no, model: 'a"}|.*'}\n""")
    selector = policy.spec.components[Role.DECODE].selector
    assert selector == {"version": "1.10", "rank": "007", "canary": "no", "model": 'a"}|.*'}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("500ms", "500", ":5: spec.objective.ttft: 500 has no unit; write 500ms or 500s"),
        ("500ms", "500m", ":5: spec.objective.ttft: 500m could mean minutes or milliseconds; write 500ms"),
        ("500ms", "0s", "spec.objective.ttft: no request can meet"),
        ("500ms", "-1s", 'spec.objective.ttft: "-1s" is not a latency'),
        ("500ms", "'0,5s'", 'spec.objective.ttft: "0,5s" is not a latency'),
        ("95%", "95", ":5: spec.objective.attainment: 95 is ambiguous; write 95% or 0.95"),
        ("95%", "0.95%", "attainment: 0.95% is ambiguous; write 95% or 0.95"),
        ("95%", "100%", 'attainment: "100%" is not a share above 0 and below 100%'),
        ("95%", ".nan", 'attainment: ".nan" is not a share'),
        ("minReplicas: 1", "minReplicas: true", ':9: spec.components.prefill.minReplicas: "true" is not a count'),
        ("minReplicas: 1", "minReplicas: 1.5", 'minReplicas: "1.5" is not a count'),
        ("minReplicas: 1", "minReplicas: 010", "no leading zero"),
        ("minReplicas: 1", "minReplicas: 5000", "5000 is over the limit of 1000"),
        ("minReplicas: 1", "minReplicas: 0", "set spec.scaleToZero"),
        ("minReplicas: 1", "minReplicas: 17", ":9: spec.components.prefill.minReplicas: 17 is above maxReplicas (16)"),
        ("minReplicas: 1", "maxReplicas: 1", ":10: spec.components.prefill.maxReplicas: duplicate key, first given on"),
        ("minReplicas: 1", "min_replicas: 1", "prefill.min_replicas: unknown key; did you mean minReplicas?"),
        ("minReplicas: 1", "ttft: 1s", "prefill.ttft: unknown key here; it belongs under spec.objective"),
        ("minReplicas: 1", "zzz:", "prefill.zzz: unknown key; use scaleTargetRef, minReplicas"),
        ("namespace:", "namspace:", ":3: metadata.namspace: unknown key; did you mean namespace?"),
        ("name: llama,", "name: Llama_3,", 'metadata.name: "Llama_3" is not a Kubernetes name'),
        ("name: llama,", r'name: "llama\n",', r'metadata.name: "llama\n" is not a Kubernetes name'),
        ("llama-decode", "../secrets", 'scaleTargetRef.name: "../secrets" is not a Kubernetes name'),
        ("llama-decode", "llama-prefill", ":12: spec.components.decode.scaleTargetRef: prefill has the same target"),
        ("Deployment", "deployment", '"deployment" is not a kind; write it like Deployment'),
        ("Deployment", "DynamoGraphDeployment", "scaleTargetRef.component: a DynamoGraphDeployment needs"),
        ("llama-decode", "llama-decode, component: x", "only a DynamoGraphDeployment has components"),
        ("decode:", "decoder:", ':11: spec.components.decoder: "decoder" is unknown; did you mean decode?'),
        ("decode:", "aggregated:", ":6: spec.components: give prefill and decode, or aggregated alone"),
        ("ttft: 500ms, itl: 50ms, ", "", ":5: spec.objective: give at least one of ttft, itl and e2e"),
        ("v1alpha1", "v1", "did you mean sla-planner.dev/v1alpha1?"),
        ("serving}", "serving, annotations: {sla-planner.dev/paused: yes}}", 'write "true" or "false"'),
        ("      minReplicas", "\tminReplicas", "use plain spaces, not tabs"),
        ("95%}", "95%", "not valid YAML"),
        ("500ms", "{{ .Values.ttft }}", "is a template unrendered?"),
        ("500ms", "!!python/name:os.getcwd ''", "YAML tags are not read"),
    ],
)
def test_a_wrong_value_is_named_with_its_fix(refusal, old, new, message):
    assert message in refusal(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("      selector: {app.kubernetes.io/name: x}", 'would store it as "app_kubernetes_io_name"'),
        ("      selector: {__name__: up}", '"__name__" is not a Prometheus label name'),
        ("      selector: {matchLabels: {app: x}}", "a selector is plain label: value pairs"),
        ("      selector: {}", "decode.selector: is empty"),
        ("      queries: {ttft: x}", "decode.queries.ttft: this signal belongs under spec.queries"),
        ("      startupTime: 120", "startupTime: 120 has no unit"),
        ("  queries: {waiting: x}", "spec.queries.waiting: this signal belongs under a component's queries"),
        ("  queries: {ttft: ' '}", "spec.queries.ttft: is empty"),
        ("  mode: dry-run", 'spec.mode: "dry-run" is unknown; did you mean DryRun?'),
        ("  fallback: {replicas: {aggregated: 2}}", "replicas.aggregated: this policy has only prefill and decode"),
        ("  fallback: {replicas: {decode: 17}}", "17 is above the component's maxReplicas (16)"),
        ("  gpuBudget: 8", "spec.gpuBudget: expected a mapping"),
        ("      gpusPerReplica: 8\n  gpuBudget: {max: 8}", "spec.gpuBudget.max: the minimums need at least 9 GPUs"),
        (
            "  gpuBudget: {max: 8}\n  schedules: [{start: 8:30, end: 9:00, minReplicas: {decode: 8}}]",
            ":15: spec.schedules[0].minReplicas: the minimums need at least 9 GPUs",
        ),
        ("  schedules: [{start: 8am, end: 9:00, minReplicas: {decode: 2}}]", 'schedules[0].start: "8am" is not a time'),
        ("  schedules: [{start: 8:00, end: 9:00, timeZone: berlin, minReplicas: {decode: 2}}]", "like Europe/Berlin"),
        ("  schedules: [{start: 8:00, end: 9:00, days: [monday], minReplicas: {decode: 2}}]", "did you mean Mon?"),
        (f"---\n{CLEAN}", ":17: metadata.name: serving/llama is already defined at"),
        (CLEAN, ":14: apiVersion: duplicate key, first given on line 1; put --- between policies"),
        ("---\napiVersion: apps/v1\nkind: Deployment", ':16: kind: "Deployment" is not SLAPolicy'),
        ("---\n[a, b]", ":15: expected an SLAPolicy, found a list"),
    ],
)
def test_a_wrong_addition_is_named_with_its_fix(refusal, lines, message):
    assert message in refusal(CLEAN + lines)


def test_every_problem_is_reported_once(refusal):
    problems = refusal(CLEAN.replace("ttft", "tftt").replace("50ms", "50")).splitlines()
    assert sorted(problem.split(": ")[1] for problem in problems) == ["spec.objective.itl", "spec.objective.tftt"]


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20))
UNREADABLE = {
    "holds no policy": "# nothing yet\n",
    "over the limit of 1 MiB": CLEAN + "#" * 2**20,
    "limit of 32 levels": "a: " + "[" * 40 + "]" * 40,
    ":1: nested beyond": "- " * 100_000,
    "nested beyond the limit": "a: &a [*a]",
    "limit of 200,000 values": ALIAS_BOMB,
    "200,000 values in a file": f"a: [{'a,' * 500_000}]",
    "with its aliases expanded": f"a: &a {'x' * 500_000}\nb: [{'*a,' * 1000}]",
    "save it as UTF-8": "# für\n".encode("cp1252") + CLEAN.encode(),
}


@pytest.mark.parametrize("message", UNREADABLE)
def test_a_file_that_cannot_be_a_policy_is_refused(refusal, message):
    assert message in refusal(UNREADABLE[message])


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "absent.yaml", tmp_path):
        with pytest.raises(InputError, match=f"cannot read the policy file {path}"):
            load_policies(path)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, 1700), st.integers(0, 12), st.text("{}[]:,&*!<|>'\"%#?-\\ \n\t01a~\ufeff", max_size=4))
def test_any_slip_of_the_hand_gives_a_policy_or_a_message(load, start, length, typed):
    text = Path(__file__).with_name("v1alpha1.yaml").read_text()
    try:
        outcome = load(text[:start] + typed + text[start + length :])[0].key
    except InputError as error:
        outcome = str(error).partition("policy.yaml")[2]
    assert outcome
