from unittest.mock import Mock

import numpy as np

from sla_planner import planning
from sla_planner.policy import PAUSE_ANNOTATION, Mode, parse_policy
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.run import no_progress, run_planner
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.studies.simulate import Plan
from sla_planner.simulation.traffic.demand import Trace
from tests.simulation.small import AGGREGATED, HARDWARE, poisson_trace

SETUP = Plan(ttft_s=0.6, itl_s=0.04, aggregated=True, startup_s=30).setup("test")


def replicas_for(trace, setup=SETUP):
    outcome, _ = run_planner(setup, RequestFleet(trace, {AGGREGATED: HARDWARE}, 15), {AGGREGATED: 6}, no_progress)
    return outcome.replicas[AGGREGATED].tolist()


def test_the_planner_is_never_shown_the_future():
    surge = poisson_trace((600, 4), (300, 20))
    kept = (surge.arrival_s < 600) | (np.arange(len(surge)) % 5 == 0)
    steady = Trace(surge.arrival_s[kept], surge.input_tokens[kept], surge.output_tokens[kept])
    with_surge, without = replicas_for(surge), replicas_for(steady)
    first_decided_after = 600 // 15 + 1
    assert with_surge[:first_decided_after] == without[:first_decided_after]
    assert with_surge[-1] > without[-1] < 6


def test_the_planner_is_in_charge_and_is_told_the_simulated_start_up_time_and_window(monkeypatch):
    resource = SETUP.policy.to_resource()
    resource["metadata"]["annotations"] = {PAUSE_ANNOTATION: "true"}
    resource["spec"]["mode"] = "DryRun"
    resource["spec"]["components"]["aggregated"]["startupTime"] = "20m"
    monkeypatch.setattr(planning, "step", step := Mock(wraps=planning.step))
    replicas_for(poisson_trace((900, 1)), Setup.of(parse_policy(resource), {}).changed(startup_s=30))
    policy = step.call_args.args[0]
    assert (policy.spec.mode, policy.paused) == (Mode.SCALE, False)
    assert (policy.workloads[AGGREGATED].startup_s, policy.spec.objective.window_s) == (30, 900)
