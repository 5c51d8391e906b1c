import json

import pytest
from click.testing import CliRunner

from sla_planner.cli import main

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def result():
    return json.loads(CliRunner().invoke(main, ["demo", "--json"], catch_exceptions=False).stdout)


def during(result, series, start_h, end_h):
    timeline = result["timeline"]
    return [
        value
        for at_s, value in zip(timeline["start_s"], timeline[series], strict=True)
        if start_h <= at_s / 3600 < end_h
    ]


def test_the_planner_meets_the_objective_on_fewer_gpu_hours_than_the_best_fixed_fleet(result):
    assert min(result["planner"]["attainment"], result["fixed"]["attainment"]) >= 0.95
    assert result["planner"]["gpu_hours"] < 0.85 * result["fixed"]["gpu_hours"]


@pytest.mark.parametrize("series", ["prefill_replicas", "decode_replicas"])
def test_replicas_follow_the_load(result, series):
    assert (
        max(during(result, series, 2, 5)) < min(during(result, series, 10, 11.5)) > max(during(result, series, 23, 24))
    )


def test_the_outage_raises_the_flag_and_holds_the_replicas(result):
    (outage,) = (span for span in result["fallbacks"] if span["reason"] == "PrometheusUnreachable")
    assert (outage["start_s"], outage["end_s"]) == (12 * 3600, 12.5 * 3600)
    assert not [span for span in result["fallbacks"] if 13 * 3600 < span["end_s"] < 18 * 3600]
    assert len(set(during(result, "decode_replicas", 12.1, 12.5))) == 1


def test_slower_gpus_raise_the_correction_factor(result):
    assert max(during(result, "itl_correction", 18, 19)) > 1.05 > max(during(result, "itl_correction", 14, 18))


def test_it_reviews_an_invented_fleet(result):
    *judged, unscraped = result["models"]
    assert all(model["planner"]["attainment"] >= 0.95 for model in judged)
    assert result["totals"]["saved_cost"] == pytest.approx(sum(model["saved_cost"] for model in judged), abs=0.1)
    assert (judged[0]["obstacles"][0]["kind"], unscraped["obstacles"][0]["kind"]) == ("IdleAtNight", "NoMetrics")
