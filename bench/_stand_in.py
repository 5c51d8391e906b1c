"""The project's own request-level fleet in the place of the referee's simulator, which is twenty times slower.

It takes the referee's scenarios and shows a policy the same views, so the referee's adapter and rivals run unchanged.
"""

import copy
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from sla_planner.planning import DecodePoint, PrefillPoint, Profile
from sla_planner.policy import Role
from sla_planner.simulation.fleet.interface import Finished, Hardware
from sla_planner.simulation.fleet.requests import FOREVER_S, Pipeline, Router
from sla_planner.simulation.traffic.demand import Trace

REFEREE = Path(__file__).resolve().parents[2] / "shared/referee"
if not REFEREE.is_dir():
    sys.exit("The referee is expected in ../shared/referee, beside the checkout.")
sys.path.insert(0, str(REFEREE))

import cluster  # noqa: E402

ROUTERS = {"round_robin": Router.ROUND_ROBIN, "kv_router": Router.LEAST_LOADED}


@cache
def hardware_of(measured):
    """From the timing tables that the referee's simulator reads."""
    table = np.load(measured.folder / "timing.npz")
    prefill = map(PrefillPoint, table["prefill_isl"].tolist(), (table["prefill_ttft_ms"] / 1000).tolist())
    decode = (
        DecodePoint(tokens / context, context, itl_ms / 1000)
        for context, column in zip(table["decode_context_length"].tolist(), table["decode_itl"].T.tolist(), strict=True)
        for tokens, itl_ms in zip(table["decode_active_kv_tokens"].tolist(), column, strict=True)
        if context
    )
    return Hardware(Profile(tuple(prefill), tuple(decode), measured.kv_tokens))


def serve(scenario, rows, observer):
    """As `cluster.serve`. An observer of None keeps the starting fleet."""
    trace = Trace(rows[:, 0], rows[:, 1].astype(int), rows[:, 2].astype(int))
    ready = {Role(role): count for role, count in scenario.start.items()}
    pipeline = Pipeline(dict.fromkeys(ready, hardware_of(scenario.hardware)), ROUTERS[scenario.router])
    starting, replica_s = {role: [] for role in ready}, dict.fromkeys(ready, 0.0)
    scrape, outcomes, starts = cluster.Scrape.empty(scenario.buckets), [], 0

    def advance(start_s, end_s):
        pipeline.resize(ready)
        requests = trace.requests(start_s, end_s)
        for request in requests if scenario.prefixes else ():
            block = cluster.TRACE_BLOCK_TOKENS
            request.unread_tokens -= int(request.input_tokens * cluster.PREFIX_SHARE) // block * block
        done = pipeline.serve(requests, end_s)
        finished = Finished.of(done)
        late, slow = finished.ttft_s > scenario.ttft_s, finished.itl_s > scenario.itl_s
        outcomes.append(np.c_[[request.arrival_s for request in done], late, slow])
        if observer:
            _count(scrape, len(requests), finished)
        for role, pool in pipeline.pools.items():
            scored_s = min(end_s, rows[-1, 0]) - max(start_s, scenario.history_s)
            replica_s[role] += max(scored_s, 0.0) * (len(pool.replicas) + len(starting[role]))

    advance(0, now_s := cluster.SCRAPE_AGE_S)
    while now_s < rows[-1, 0]:
        advance(now_s, scrape_s := now_s + cluster.SCRAPE_S - cluster.SCRAPE_AGE_S)
        seen = observer and _scraped(scrape, scrape_s, pipeline, scenario)
        advance(scrape_s, now_s := now_s + cluster.SCRAPE_S)
        for role, times in starting.items():
            ready[role] += sum(at_s <= now_s for at_s in times)
            starting[role] = [at_s for at_s in times if at_s > now_s]
        if observer:
            replicas = {
                r.value: cluster.Replicas(ready[r], len(starting[r]), len(pipeline.pools[r].draining)) for r in ready
            }
            view = cluster.View(now_s, seen, replicas, now_s >= scenario.history_s)
            for role, target in observer.policy(view).items():
                if view.in_charge:
                    target = min(max(target, 1), scenario.max_replicas)
                    starts += max(target - ready[role] - len(starting[role]), 0)
                    ready[role] = min(ready[role], target)
                    starting[role] = (starting[role] + [now_s + scenario.startup_s] * target)[: target - ready[role]]
    advance(now_s, FOREVER_S)
    every = np.concatenate(outcomes)
    missed = every[every[:, 0] >= scenario.history_s, 1:]
    hours = {role.value: seconds / 3600 * scenario.hardware.gpus_per_replica for role, seconds in replica_s.items()}
    attainment = 1 - float(missed.any(axis=1).mean())
    return cluster.Score(attainment, sum(hours.values()), *missed.mean(axis=0).tolist(), hours, starts), every


def _count(scrape, arrivals, finished):
    scrape.requests_started += arrivals
    scrape.requests_finished += len(finished.ttft_s)
    for histogram, values in (
        (scrape.input_tokens, finished.input_tokens),
        (scrape.output_tokens, finished.output_tokens),
        (scrape.ttft, finished.ttft_s),
        (scrape.itl, finished.itl_s[finished.itl_s > 0]),
    ):
        counts = np.bincount(np.searchsorted(histogram.edges, values), minlength=len(histogram.counts))
        histogram.counts, histogram.sum = (counts + histogram.counts).tolist(), histogram.sum + float(values.sum())


def _scraped(scrape, time_s, pipeline, scenario):
    pools = {role.value: pool.replicas for role, pool in pipeline.pools.items()}
    waiting = {role: sum(len(replica.waiting) for replica in replicas) for role, replicas in pools.items()}
    in_flight = {role: waiting[role] + sum(replica.running for replica in replicas) for role, replicas in pools.items()}
    decoding = pools.get("decode") or pools["aggregated"]
    usage = sum(replica.kv_tokens for replica in decoding) / len(decoding) / scenario.hardware.kv_tokens
    histograms = {name: copy.copy(getattr(scrape, name)) for name in ("ttft", "itl", "input_tokens", "output_tokens")}
    return replace(scrape, time_s=time_s, in_flight=in_flight, waiting=waiting, kv_usage=usage, **histograms)
