"""Scenes: a few minutes of what Prometheus scraped from some pods. A module's share one server, hours apart.

A page maps each series, as `name` or `name{labels}`, to a number or to a function of the seconds into the scene.
"""

import itertools
import json
from dataclasses import dataclass, field

import pytest

from sla_planner.planning import Missing, Snapshot, State, Workload, step
from sla_planner.policy import Role, parse_policy
from sla_planner.telemetry.attribution.series import Pods, Subject
from sla_planner.telemetry.history import read_history
from sla_planner.telemetry.live import Telemetry
from sla_planner.telemetry.prometheus.connection import Connection

_FIRST_S = 1_700_006_400
_APART_S = 3 * 3600
_NUMBERS = itertools.count()

TTFT_EDGES = (0.1, 0.25, 0.5, 1, 2.5)
ITL_EDGES = (0.01, 0.025, 0.05, 0.1)
TOKEN_EDGES = (1, 200, 2000, 20000)


@dataclass
class Target:
    labels: dict
    page: dict
    start_s: float = 0
    end_s: float | None = None
    up: object = 1  # None where the store holds no `up`
    every_s: float | None = None
    phase_s: float = 0


def pod(name, page, namespace="serving", labels=None, **options):
    target = {"namespace": namespace, "pod": name, "job": "pods", "instance": f"{name}.{namespace}:8000"}
    return Target(target | (labels or {}), page, **options)


def static(instance, page, labels=None, **options):
    """A target of a static scrape configuration, which has no namespace or pod label."""
    return Target({"job": "llm", "instance": instance} | (labels or {}), page, **options)


class Scene:
    def __init__(self, *targets, scrape_s=15, length_s=300):
        self.targets, self.scrape_s, self.length_s = targets, scrape_s, length_s
        self.start_s = _FIRST_S + next(_NUMBERS) * _APART_S

    def lines(self):
        for target in self.targets:
            shared = ",".join(f"{name}={json.dumps(value)}" for name, value in target.labels.items())
            every_s = target.every_s or self.scrape_s
            last_s = self.length_s if target.end_s is None else target.end_s
            times = [
                target.start_s + target.phase_s + n * every_s
                for n in range(int((last_s - target.start_s) / every_s) + 1)
            ]
            for series, value in (target.page | {"up": target.up}).items():
                name, _, own = series.removesuffix("}").partition("{")
                head = f"{name}{{{','.join(filter(None, (shared, own)))}}}"
                for time_s in times:
                    if (number := value(time_s) if callable(value) else value) is not None:
                        yield f"{head} {number} {self.start_s + time_s:.3f}\n"


def given(*targets, **options):
    """Give the test a `stage` on which these targets were scraped."""
    return pytest.mark.parametrize("scene", [Scene(*targets, **options)], ids=[""])


def each_of(**scenes):
    return pytest.mark.parametrize("scene", scenes.values(), ids=scenes.keys())


@dataclass
class Stage:
    """One planner's view of a scene. Times are seconds into it, and by default just after its end."""

    url: str
    scene: Scene
    interval_s: float = 15
    options: dict = field(default_factory=dict)  # of the connection
    telemetry: Telemetry = field(init=False)

    def __post_init__(self):
        self.telemetry = Telemetry(Connection(self.url, timeout_s=60, **self.options), self.interval_s)

    def time(self, at_s=None):
        return self.scene.start_s + (self.scene.length_s + 0.5 if at_s is None else at_s)

    def observe(self, *subjects, at_s=None):
        found = {one.subject.policy.key: one for one in self.telemetry.read(subjects, self.time(at_s))}
        return [found[one.policy.key] for one in subjects]

    def read(self, subject, at_s=None):
        return self.observe(subject, at_s=at_s)[0].readings

    def decide(self, subject, replicas, since_s=60, until_s=None, every_s=30):
        """Each decision of a planner that watches the scene, while the workloads stay as they are."""
        state, decisions = State(), []
        workloads = dict.fromkeys(subject.policy.spec.components, Workload(replicas, replicas, gpus_per_replica=1))
        for at_s in range(since_s, (until_s or self.scene.length_s) + 1, every_s):
            snapshot = Snapshot(self.time(at_s + 0.5), self.read(subject, at_s + 0.5), workloads)
            decision, state = step(subject.policy, snapshot, state)
            decisions.append(decision)
        return decisions

    def history(self, *subjects, step_s=30, since_s=60):
        chunks = list(read_history(self.telemetry.client, subjects, self.time(since_s), self.time(), step_s))
        return [[snapshot for chunk in chunks for snapshot in chunk.snapshots[one.policy.key]] for one in subjects]


def subject(name="llama", namespace="serving", spec=None, **components):
    """A component is a list of its ready pods, or a dict of its fields with those under `pods`."""
    fields = {role: part if isinstance(part, dict) else {"pods": part} for role, part in components.items()}
    document = {
        "apiVersion": "sla-planner.dev/v1alpha1",
        "kind": "SLAPolicy",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "objective": {"ttft": "500ms", "itl": "50ms"},
            "components": {
                role: {
                    "scaleTargetRef": {"name": name if role == "aggregated" else f"{name}-{role}"},
                    "maxReplicas": 16,
                }
                | {key: value for key, value in part.items() if key not in ("pods", "unready")}
                for role, part in fields.items()
            },
        }
        | (spec or {}),
    }
    pods = {
        Role(role): Pods(frozenset(part["pods"]), frozenset(part.get("unready", ())))
        for role, part in fields.items()
        if "pods" in part
    }
    return Subject(parse_policy(document), pods)


def about(value, rel=0.02):
    """Numbers, alone or in a collection, match nearly; anything else exactly."""
    if isinstance(value, dict):
        return {key: about(part, rel) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(about(part, rel) for part in value)
    return pytest.approx(value, rel=rel, abs=1e-9) if isinstance(value, int | float) else value


def reason(reading):
    assert isinstance(reading, Missing), f"{reading} is not missing"
    return reading.reason


def reasons(causes):
    return [cause.reason for cause in causes]


def counter(per_s, start=100_000):
    return lambda time_s: start + per_s * time_s


def histogram(name, labels, edges, value, per_s):
    """Every observation is `value`."""
    page = {f"{name}_sum{{{labels}}}": counter(per_s * value), f"{name}_count{{{labels}}}": counter(per_s)}
    for edge in (*edges, "+Inf"):
        page[f'{name}_bucket{{{labels},le="{edge}"}}'] = counter(per_s if value <= float(edge) else 0)
    return page


def without(page, *words):
    return {series: value for series, value in page.items() if not any(word in series for word in words)}


def until(end_s, page):
    return {name: lambda t, v=value: None if t > end_s else v(t) if callable(v) else v for name, value in page.items()}


def renamed(page, old, new):
    return {series.replace(old, new): value for series, value in page.items()}


def vllm(rate=5, running=8, waiting=0, kv=0.25, ttft=0.2, itl=0.02, tokens=(1000, 100), model="llama", engine=0):
    labels = f'engine="{engine}",model_name="{model}"'
    return {
        f"vllm:num_requests_running{{{labels}}}": running,
        f"vllm:num_requests_waiting{{{labels}}}": waiting,
        f"vllm:kv_cache_usage_perc{{{labels}}}": kv,
        f'vllm:request_success_total{{{labels},finished_reason="stop"}}': counter(rate * 0.8),
        f'vllm:request_success_total{{{labels},finished_reason="length"}}': counter(rate * 0.2),
        f"vllm:prompt_tokens_total{{{labels}}}": counter(rate * tokens[0]),
        f"vllm:generation_tokens_total{{{labels}}}": counter(rate * tokens[1]),
        **histogram("vllm:time_to_first_token_seconds", labels, TTFT_EDGES, ttft, rate),
        **histogram("vllm:request_time_per_output_token_seconds", labels, ITL_EDGES, itl, rate),
        **histogram("vllm:inter_token_latency_seconds", labels, ITL_EDGES, itl, rate * (tokens[1] - 1)),
        **histogram("vllm:request_prompt_tokens", labels, TOKEN_EDGES, tokens[0], rate),
        **histogram("vllm:request_generation_tokens", labels, TOKEN_EDGES, tokens[1], rate),
    }


def sglang(rate=5, running=8, waiting=0, kv=0.25, ttft=0.2, duration=2.2, kind="unified", ranks=('tp_rank="0"',)):
    labels = f'engine_type="{kind}",model_name="llama"'
    page = {
        f"sglang:num_requests_total{{{labels}}}": counter(rate),
        **histogram("sglang:prompt_tokens_histogram", labels, TOKEN_EDGES, 1000, rate),
        **histogram("sglang:generation_tokens_histogram", labels, TOKEN_EDGES, 1 if kind == "prefill" else 100, rate),
        **histogram("sglang:e2e_request_latency_seconds", labels, TTFT_EDGES, duration, rate),
    }
    for rank in ranks:
        page[f"sglang:num_running_reqs{{{labels},{rank}}}"] = running
        page[f"sglang:num_queue_reqs{{{labels},{rank}}}"] = waiting
        page[f"sglang:token_usage{{{labels},{rank}}}"] = kv
    if kind != "prefill":
        page |= histogram("sglang:time_to_first_token_seconds", f'{labels},is_streaming="true"', TTFT_EDGES, ttft, rate)
        page |= histogram("sglang:inter_token_latency_seconds", labels, ITL_EDGES, 0.02, rate * 99)
    return page


def trtllm(rate=5, prefix="trtllm_"):
    labels = 'engine_type="trtllm",model_name="llama"'
    return {
        f"{prefix}num_requests_running{{{labels}}}": 8,
        f"{prefix}num_requests_waiting{{{labels}}}": 0,
        f"{prefix}kv_cache_utilization{{{labels}}}": 0.25,
        f'{prefix}request_success_total{{{labels},finished_reason="stop"}}': counter(rate),
        f"{prefix}prompt_tokens_total{{{labels}}}": counter(rate * 1000),
        f"{prefix}generation_tokens_total{{{labels}}}": counter(rate * 100),
        **histogram(f"{prefix}time_to_first_token_seconds", labels, TTFT_EDGES, 0.2, rate),
        **histogram(f"{prefix}time_per_output_token_seconds", labels, ITL_EDGES, 0.02, rate),
    }


def dynamo_worker(component="backend", rate=5, held=8, dynamo_namespace="dynamo"):
    labels = f'dynamo_component="{component}",dynamo_namespace="{dynamo_namespace}"'
    return {
        f'dynamo_component_inflight_requests{{{labels},dynamo_endpoint="generate"}}': held,
        f'dynamo_component_inflight_requests{{{labels},dynamo_endpoint="clear_kv_blocks"}}': 3,
        f'dynamo_component_requests_total{{{labels},dynamo_endpoint="generate"}}': counter(rate),
        f'dynamo_component_request_duration_seconds_count{{{labels},dynamo_endpoint="generate"}}': counter(rate),
    }


def frontend(rate=10, finished=None, inflight=16, queued=0, ttft=0.4, model="llama"):
    labels, finished = f'model="{model}"', rate if finished is None else finished
    return {
        f'dynamo_frontend_requests_started_total{{{labels},endpoint="chat_completions"}}': counter(rate * 0.5),
        f'dynamo_frontend_requests_started_total{{{labels},endpoint="completions"}}': counter(rate * 0.5),
        f'dynamo_frontend_requests_total{{{labels},endpoint="completions",status="success"}}': counter(finished),
        f"dynamo_frontend_inflight_requests{{{labels}}}": inflight,
        f"dynamo_frontend_queued_requests{{{labels}}}": queued,
        f"dynamo_frontend_model_max_num_seqs{{{labels}}}": 256,
        **histogram("dynamo_frontend_time_to_first_token_seconds", labels, TTFT_EDGES, ttft, finished),
        **histogram("dynamo_frontend_inter_token_latency_seconds", labels, ITL_EDGES, 0.02, finished * 99),
        **histogram("dynamo_frontend_input_sequence_tokens", labels, TOKEN_EDGES, 1000, finished),
        **histogram("dynamo_frontend_output_sequence_tokens", labels, TOKEN_EDGES, 100, finished),
    }


def gateway(rate=10, queue=0, ttft=0.4, streamed=0.5, with_usage=1):
    labels = 'model_name="chat",target_model_name="llama"'
    return {
        f"llm_d_epp_request_total{{{labels}}}": counter(rate),
        f'llm_d_epp_flow_control_queue_size{{{labels},priority="0"}}': queue,
        **histogram("llm_d_epp_request_ttft_seconds", f'{labels},streaming="true"', TTFT_EDGES, ttft, rate * streamed),
        **histogram(
            "llm_d_epp_request_ttft_seconds", f'{labels},streaming="false"', TTFT_EDGES, 9, rate * (1 - streamed)
        ),
        **histogram("llm_d_epp_request_streaming_tpot_seconds", labels, ITL_EDGES, 0.03, rate * streamed),
        **histogram("llm_d_epp_request_input_tokens", labels, TOKEN_EDGES, 1000, rate * with_usage),
        **histogram("llm_d_epp_request_output_tokens", labels, TOKEN_EDGES, 100, rate * with_usage),
        **histogram("llm_d_epp_request_duration_seconds", labels, TTFT_EDGES, 2.4, rate),
    }
