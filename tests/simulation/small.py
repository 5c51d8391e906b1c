"""Hardware with round numbers, and short traces to serve on it."""

from dataclasses import replace

import numpy as np

from sla_planner.planning import DecodePoint, PrefillPoint, Profile
from sla_planner.policy import Role
from sla_planner.simulation.fleet.interface import Hardware
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.demand import generate_trace

PREFILL, DECODE, AGGREGATED = Role.PREFILL, Role.DECODE, Role.AGGREGATED

# 1,000 prompt tokens take 100 ms. A step takes 10 ms, and 1 ms more for each request.
PROFILE = Profile(
    prefill=(PrefillPoint(0, 0.0), PrefillPoint(1000, 0.1)),
    decode=(DecodePoint(1, 1000, 0.011), DecodePoint(10, 1000, 0.02)),
    kv_capacity_tokens=100_000,
)
HARDWARE = Hardware(PROFILE)


def setup_of(aggregated=False, **fields):
    return Setup.drafted("test", aggregated, **{"gpus_per_replica": 1, "startup_s": 120, "max_replicas": 256} | fields)


def aggregated(trace, **fields):
    """A setup with one component, and its fleet."""
    setup = setup_of(aggregated=True, **{"ttft_s": 0.6, "itl_s": 0.04, "startup_s": 30} | fields)
    return setup, RequestFleet(trace, {AGGREGATED: HARDWARE}, 15)


def slower(profile, prefill, decode):
    return replace(
        profile,
        prefill=tuple(replace(point, time_s=prefill * point.time_s) for point in profile.prefill),
        decode=tuple(replace(point, itl_s=decode * point.itl_s) for point in profile.decode),
    )


def write_trace(folder, trace):
    rows = zip(trace.arrival_s.round(3), trace.input_tokens, trace.output_tokens, strict=True)
    path = folder / "trace.csv"
    path.write_text("Timestamp,Request tokens,Response tokens\n" + "".join(f"{t},{i},{o}\n" for t, i, o in rows))
    return str(path)


def poisson_trace(*stretches, seed=0):
    """Requests of 1,000 tokens in and 100 out on average, for each (seconds, requests a second) in turn."""
    rng, start_s, times = np.random.default_rng(seed), 0, []
    for seconds, rate in stretches:
        times.append(np.sort(rng.uniform(start_s, start_s + seconds, rng.poisson(seconds * rate))))
        start_s += seconds
    return generate_trace(rng, np.concatenate(times), 1000, 100)
