import pytest

from sla_planner.simulation.fleet.requests import RequestFleet
from sla_planner.simulation.fleet.steady import SteadyFleet, SteadyReplica
from sla_planner.simulation.rivals import run_fixed
from tests.simulation.small import AGGREGATED, DECODE, HARDWARE, PREFILL, poisson_trace, setup_of


@pytest.mark.parametrize("counts", [{PREFILL: 3, DECODE: 4}, {PREFILL: 5, DECODE: 3}, {AGGREGATED: 7}])
def test_it_agrees_with_serving_every_request(counts):
    setup = setup_of(ttft_s=0.5, itl_s=0.035, aggregated=AGGREGATED in counts)
    exact = run_fixed(setup, RequestFleet(poisson_trace((600, 20)), dict.fromkeys(counts, HARDWARE), 60), counts)
    steady = run_fixed(setup, SteadyFleet({key: SteadyReplica(key, HARDWARE, 1000, 100) for key in counts}, 20), counts)
    assert 0.5 < exact.attainment < 0.999
    assert steady.attainment == pytest.approx(exact.attainment, abs=0.05)
