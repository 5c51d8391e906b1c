from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from sla_planner import planning
from sla_planner.policy import PAUSE_ANNOTATION, Mode, parse_policy
from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.run import no_progress, run, run_planner
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.traffic.demand import Trace
from tests.simulation.small import AGGREGATED, HARDWARE, aggregated, poisson_trace, setup_of

SETUP = setup_of(ttft_s=0.6, itl_s=0.04, aggregated=True, startup_s=30)


def replicas_for(trace, setup=SETUP):
    outcome, _ = run_planner(setup, RequestFleet(trace, {AGGREGATED: HARDWARE}, 15), {AGGREGATED: 6}, no_progress)
    return outcome.replicas[AGGREGATED].tolist()


def test_a_replica_is_billed_from_when_it_is_asked_for_and_serves_a_start_up_later():
    setup, service = aggregated(poisson_trace((120, 2)), gpus_per_replica=4)
    seen = []

    def script(index, period, ready, desired):
        seen.append(ready[AGGREGATED])
        return {AGGREGATED: {0: 3, 4: 4, 5: 3}.get(index, desired[AGGREGATED])}

    outcome = run(setup, service, {AGGREGATED: 1}, script)
    assert seen == [1, 1, 1, 3, 3, 3, 3, 3]
    assert outcome.replicas[AGGREGATED].tolist() == [1, 3, 3, 3, 3, 4, 3, 3]
    assert outcome.gpu_hours == pytest.approx(23 * 4 * 15 / 3600)


def test_a_replica_with_no_node_is_not_billed_and_needs_a_new_start_up_when_one_returns():
    setup, service = aggregated(poisson_trace((120, 0.2)))
    setup, seen = replace(setup, room=lambda key, offset_s: 2 if 30 <= offset_s < 75 else 9), []
    outcome = run(setup, service, {AGGREGATED: 4}, lambda index, period, ready, _: seen.append(ready[AGGREGATED]) or {})
    assert seen == [4, 4, 2, 2, 2, 2, 2, 4]
    assert outcome.replicas[AGGREGATED].tolist() == [4, 4, 2, 2, 2, 4, 4, 4]


def test_a_run_stops_once_its_goal_is_out_of_reach():
    setup, service = aggregated(poisson_trace((300, 12)))
    whole, stopped = (run(setup, service, {AGGREGATED: 1}, goal=goal) for goal in (0, 0.95))
    assert stopped.attainment <= whole.attainment < 0.95
    assert stopped.gpu_hours < whole.gpu_hours / 4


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
    replicas_for(poisson_trace((900, 1)), Setup(parse_policy(resource)).changed(startup_s=30))
    policy = step.call_args.args[0]
    assert (policy.spec.mode, policy.paused) == (Mode.SCALE, False)
    assert (policy.workloads[AGGREGATED].startup_s, policy.spec.objective.window_s) == (30, 900)
