"""A simulated fleet that shows itself as Dynamo, vLLM or SGLang would: by pod, under their names and bucket edges."""

from bisect import bisect_left
from collections import Counter
from itertools import accumulate

import numpy as np

from sla_planner.planning import DecodePoint, PrefillPoint, Profile
from sla_planner.policy import Role
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import Pipeline
from sla_planner.simulation.traffic.demand import generate_trace

# Quick enough that a test sees whole requests within seconds. At 1,000 tokens in and 100 out, a prefill replica is
# full at 16 requests a second, and a decode replica's ITL goes from 10 ms when idle to 25 ms at 10 a second.
FAST_PROFILE = Profile(
    prefill=(PrefillPoint(10, 0.012), PrefillPoint(1000, 0.06), PrefillPoint(4000, 0.225), PrefillPoint(8000, 0.48)),
    decode=tuple(
        DecodePoint(batch, context, 0.0095 + batch * (0.0004 + context * 2e-7))
        for context in (200, 4000)
        for batch in (1, 64)
    ),
    kv_capacity_tokens=320_000,
)
FAST_HARDWARE = Hardware(FAST_PROFILE)
_BLOCK_TOKENS = 64


def _edges(text):
    return tuple(map(float, text.split()))


_DYNAMO_TTFT = _edges(".0022 .0047 .01 .022 .047 .1 .22 .47 1 2.2 4.7 10 22 48 100 220 480")
_DYNAMO_ITL = _edges(".0018 .0033 .0059 .011 .02 .035 .064 .12 .21 .38 .69 1.2 2.3 4.1 7.4")
_DYNAMO_INPUT = _edges("100 210 430 870 1800 3600 7400 15000 31000 63000 130000")
_DYNAMO_OUTPUT = _edges("100 210 430 880 1800 3700 7600 16000 32000")
_DYNAMO_DURATION = _edges("2 4 8 16 32 64 130 260 510")
_VLLM_TTFT = _edges(".001 .005 .01 .02 .04 .06 .08 .1 .25 .5 .75 1 2.5 5 7.5 10 20 40 80 160 640 2560")
_VLLM_ITL = _edges(".01 .025 .05 .075 .1 .15 .2 .3 .4 .5 .75 1 2.5 5 7.5 10 20 40 80")
_SGLANG_TTFT = _edges(".1 .2 .4 .6 .8 1 2 4 6 8 10 20 40 60 80 100 200 400")
_SGLANG_ITL = _edges(".002 .004 .006 .008 .01 .015 .02 .025 .03 .035 .04 .06 .08 .1 .2 .4 .6 .8 1 2 4 6 8")
_TOKENS = _edges("1 2 5 10 20 50 100 200 500 1000 2000 5000 10000 20000")
_DURATION = _edges(".3 .5 1 2 5 10 20 60 120 480")


class _Page:
    """One /metrics page. As on real engines, a series appears when it is first used."""

    def __init__(self):
        self.values = Counter()  # by (name, labels)
        self._buckets = {}

    def observe(self, name, labels, edges, value, times=1):
        if (name, labels) not in self._buckets:
            self._buckets[name, labels] = edges, [0] * (len(edges) + 1)
        self._buckets[name, labels][1][bisect_left(edges, value)] += times
        self.values[f"{name}_sum", labels] += value * times
        self.values[f"{name}_count", labels] += times

    def text(self, extra_labels="", suffix="", buckets=True):
        lines = [f"{name}{{{extra_labels}{labels}}} {value}{suffix}\n" for (name, labels), value in self.values.items()]
        for (name, labels), (edges, counts) in self._buckets.items() if buckets else ():
            for edge, count in zip((*edges, "+Inf"), accumulate(counts), strict=True):
                lines.append(f'{name}_bucket{{{extra_labels}{labels},le="{edge}"}} {count}{suffix}\n')
        return "".join(lines)


def _itl_s(request):
    return (request.finish_s - request.first_token_s) / max(request.output_tokens - 1, 1)


class _Worker:
    """One pod: its replica, and what it has counted."""

    def __init__(self, replica, role):
        self.replica, self.role, self.page = replica, role, _Page()
        self.arrived = self.generated = 0  # in the last run
        self._in_flight = self._kv_tokens = 0

    def output_tokens(self, request):
        return 1 if self.role == Role.PREFILL else request.output_tokens

    def take_stock(self):
        """Work out the last run's arrivals and tokens from what came, what left and what is still there."""
        replica = self.replica
        in_flight = replica.running + len(replica.waiting)
        self.arrived = len(replica.finished) + in_flight - self._in_flight
        self.generated = len(replica.started) + replica.kv_tokens - self._kv_tokens
        self.generated += sum(request.input_tokens + self.output_tokens(request) - 1 for request in replica.finished)
        self.generated -= sum(request.input_tokens for request in replica.started)
        self._in_flight, self._kv_tokens = in_flight, replica.kv_tokens


class ExposedFleet:
    def __init__(self, engine, roles, hardware=FAST_HARDWARE, model="demo", seed=0, components=None):
        self.engine, self.model, self.hardware = engine, model, hardware
        self.components = {Role.PREFILL: "prefill", Role.DECODE: "backend", Role.AGGREGATED: "backend"}
        self.components |= components or {}
        self.slowdown = 1.0
        self.now_s = 0.0
        self.workers = {}  # by pod, draining ones too
        self.frontend = _Page()
        self._fleet = Pipeline(dict.fromkeys(roles, hardware))
        self._rng = np.random.default_rng(seed)
        self._latencies = []
        self._arrived = self._answered = 0

    def set_pods(self, role, pods):
        """Make these the role's ready pods. One that is left out drains."""
        pool = self._fleet.pools[role]
        for pod, worker in self.workers.items():
            if pod not in pods and worker.replica in pool.ready:
                pool.retire(worker.replica)
        for pod in pods:
            if pod not in self.workers or self.workers[pod].replica not in pool.ready:
                self.workers[pod] = _Worker(pool.add(role), role)

    def advance(self, seconds, rate_per_s, input_tokens=1000, output_tokens=100):
        """Serve Poisson arrivals, with lognormal lengths of these means."""
        times = np.sort(self._rng.uniform(self.now_s, self.now_s + seconds, self._rng.poisson(rate_per_s * seconds)))
        self.replay(seconds, generate_trace(self._rng, times, input_tokens, output_tokens))

    def replay(self, seconds, trace):
        """Serve the trace's requests of the next `seconds`."""
        requests = trace.requests(self.now_s, self.now_s + seconds)
        self.now_s += seconds
        finished = self._fleet.serve(requests, self.now_s, self.slowdown)
        self._latencies += [(request.first_token_s - request.arrival_s, _itl_s(request)) for request in finished]
        for pod, worker in self.workers.items():
            worker.take_stock()
            getattr(self, f"_count_{self.engine}")(pod, worker)
        if self.engine == "dynamo":
            self._count_frontend(len(requests), finished)
        alive = {replica for pool in self._fleet.pools.values() for replica in pool.replicas}
        self.workers = {pod: worker for pod, worker in self.workers.items() if worker.replica in alive}

    def metrics(self, pod):
        return self.workers[pod].page.text() if pod in self.workers else ""

    def frontend_metrics(self):
        return self.frontend.text()

    def scrape(self, namespace, unix_s, worker_histograms=True):
        """What Prometheus would store of every pod now, as OpenMetrics for promtool."""
        pages = [(pod, worker.page, worker_histograms) for pod, worker in self.workers.items()]
        pages += [("frontend-0", self.frontend, True)] * (self.engine == "dynamo")
        texts = []
        for pod, page, buckets in pages:
            target = f'namespace="{namespace}",pod="{pod}",job="{self.engine}",instance="{pod}:8000"'
            texts.append(f"up{{{target}}} 1 {unix_s}\n{page.text(f'{target},', f' {unix_s}', buckets)}")
        return "".join(texts)

    def attainment(self, ttft_s, itl_s):
        """The share of finished requests that met both objectives."""
        return float(np.mean([ttft <= ttft_s and itl <= itl_s for ttft, itl in self._latencies]))

    def _count_frontend(self, arrived, finished):
        page, model = self.frontend, f'model="{self.model}"'
        endpoint = f'endpoint="chat_completions",{model},request_type="stream"'
        decoders = [worker for worker in self.workers.values() if worker.role != Role.PREFILL]
        started = [request for worker in decoders for request in worker.replica.started]
        for request in started:
            ttft_s = request.first_token_s - request.arrival_s
            page.observe("dynamo_frontend_time_to_first_token_seconds", model, _DYNAMO_TTFT, ttft_s)
            page.observe("dynamo_frontend_input_sequence_tokens", model, _DYNAMO_INPUT, request.input_tokens)
        for request in finished:
            duration_s, gaps = request.finish_s - request.arrival_s, request.output_tokens - 1
            page.observe("dynamo_frontend_inter_token_latency_seconds", model, _DYNAMO_ITL, _itl_s(request), gaps)
            page.observe("dynamo_frontend_output_sequence_tokens", model, _DYNAMO_OUTPUT, request.output_tokens)
            page.observe("dynamo_frontend_request_duration_seconds", model, _DYNAMO_DURATION, duration_s)
        self._arrived += arrived
        self._answered += len(started)
        if self._arrived:
            page.values["dynamo_frontend_requests_started_total", endpoint] = self._arrived
            page.values["dynamo_frontend_requests_total", f'{endpoint},status="success"'] = len(self._latencies)
            page.values["dynamo_frontend_output_tokens_total", model] += sum(worker.generated for worker in decoders)
        gauges = {
            "inflight_requests": self._arrived - len(self._latencies),
            "queued_requests": self._arrived - self._answered,
            "model_max_num_seqs": self.hardware.batch_limit,
            "model_total_kv_blocks": self.hardware.kv_capacity_tokens // _BLOCK_TOKENS,
            "model_kv_cache_block_size": _BLOCK_TOKENS,
        }
        for name, value in gauges.items():
            page.values[f"dynamo_frontend_{name}", model] = value

    def _count_dynamo(self, pod, worker):
        """As Dynamo's mock workers do: its own series, and the gauges and latencies of vLLM."""
        replica, page = worker.replica, worker.page
        labels = (
            f'dynamo_component="{self.components[worker.role]}",dynamo_endpoint="generate",'
            f'dynamo_namespace="dynamo",worker_id="{pod}"'
        )
        page.values["dynamo_component_requests_total", labels] += worker.arrived
        page.values["dynamo_component_inflight_requests", labels] = replica.running + len(replica.waiting)
        for request in replica.finished:
            queued_s, _, _, finish_s = self._times(worker, request)
            page.observe("dynamo_component_request_duration_seconds", labels, _DURATION, finish_s - queued_s)
        self._count_vllm_basics(worker)

    def _count_vllm_basics(self, worker):
        replica, page, labels = worker.replica, worker.page, f'engine="0",model_name="{self.model}"'
        page.values["vllm:num_requests_running", labels] = replica.running
        page.values["vllm:num_requests_waiting", labels] = len(replica.waiting)
        page.values["vllm:kv_cache_usage_perc", labels] = self._kv_usage(replica)
        for request in replica.started:
            queued_s, _, first_token_s, _ = self._times(worker, request)
            page.observe("vllm:time_to_first_token_seconds", labels, _VLLM_TTFT, first_token_s - queued_s)
        for request in replica.finished:
            queued_s, _, _, finish_s = self._times(worker, request)
            page.observe("vllm:e2e_request_latency_seconds", labels, _DURATION, finish_s - queued_s)
            if gaps := worker.output_tokens(request) - 1:
                page.observe("vllm:inter_token_latency_seconds", labels, _VLLM_ITL, _itl_s(request), gaps)
        return labels

    def _count_vllm(self, pod, worker):
        replica, page, labels = worker.replica, worker.page, self._count_vllm_basics(worker)
        page.values["vllm:prompt_tokens_total", labels] += sum(request.input_tokens for request in replica.started)
        page.values["vllm:generation_tokens_total", labels] += worker.generated
        page.values["vllm:request_success_total", f'{labels},finished_reason="stop"'] += len(replica.finished)
        for request in replica.finished:
            queued_s, admitted_s, first_token_s, _ = self._times(worker, request)
            itl_s = 0.0 if worker.role == Role.PREFILL else _itl_s(request)
            page.observe("vllm:request_time_per_output_token_seconds", labels, _VLLM_ITL, itl_s)
            page.observe("vllm:request_prompt_tokens", labels, _TOKENS, request.input_tokens)
            page.observe("vllm:request_generation_tokens", labels, _TOKENS, worker.output_tokens(request))
            page.observe("vllm:request_queue_time_seconds", labels, _DURATION, admitted_s - queued_s)
            page.observe("vllm:request_prefill_time_seconds", labels, _DURATION, first_token_s - admitted_s)

    def _count_sglang(self, pod, worker):
        replica, page = worker.replica, worker.page
        kind = "unified" if worker.role == Role.AGGREGATED else worker.role.value
        labels = f'engine_type="{kind}",model_name="{self.model}"'
        page.values["sglang:num_running_reqs", f'{labels},tp_rank="0"'] = replica.running
        page.values["sglang:num_queue_reqs", f'{labels},tp_rank="0"'] = len(replica.waiting)
        page.values["sglang:token_usage", f'{labels},tp_rank="0"'] = self._kv_usage(replica)
        page.values["sglang:http_requests_total", 'endpoint="/v1/chat/completions",method="POST"'] += worker.arrived
        for request in replica.started:
            queued_s, admitted_s, first_token_s, _ = self._times(worker, request)
            page.observe("sglang:queue_time_seconds", labels, _DURATION, admitted_s - queued_s)
            if worker.role != Role.PREFILL:  # SGLang's router calls both at once, so decode's clock includes prefill
                streaming = f'{labels},is_streaming="true"'
                ttft_s = first_token_s - request.arrival_s
                page.observe("sglang:time_to_first_token_seconds", streaming, _SGLANG_TTFT, ttft_s)
        for request in replica.finished:
            output_tokens, finish_s = worker.output_tokens(request), self._times(worker, request)[3]
            page.values["sglang:num_requests_total", labels] += 1
            page.values["sglang:prompt_tokens_total", labels] += request.input_tokens
            page.values["sglang:generation_tokens_total", labels] += output_tokens
            page.observe("sglang:prompt_tokens_histogram", labels, _TOKENS, request.input_tokens)
            page.observe("sglang:generation_tokens_histogram", labels, _TOKENS, output_tokens)
            page.observe("sglang:e2e_request_latency_seconds", labels, _DURATION, finish_s - request.arrival_s)
            if output_tokens > 1:
                itl_s = _itl_s(request)
                page.observe("sglang:inter_token_latency_seconds", labels, _SGLANG_ITL, itl_s, output_tokens - 1)
                page.observe("sglang:request_time_per_output_token_seconds", labels, _SGLANG_ITL, itl_s)

    def _kv_usage(self, replica):
        return min((replica.kv_tokens + replica.running * _BLOCK_TOKENS) / self.hardware.kv_capacity_tokens, 1.0)

    @staticmethod
    def _times(worker, request):
        """When the request reached this worker, was admitted, gave its first token and left."""
        if worker.role == Role.PREFILL:
            return request.arrival_s, request.prefill_start_s, request.queued_s, request.queued_s
        return request.queued_s, max(request.prefill_start_s, request.queued_s), request.first_token_s, request.finish_s
