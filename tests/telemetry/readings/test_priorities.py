"""Requests that the objective does not cover are read apart. Whatever is not shown to be one of them is covered."""

from sla_planner.checks import Status
from sla_planner.checks.metrics import Inspection
from sla_planner.planning import NO_REQUESTS, Reason
from sla_planner.planning.snapshot import Batch
from sla_planner.policy import Role
from tests.telemetry.scenes import (
    about,
    counter,
    gateway,
    given,
    pod,
    reasons,
    renamed,
    sglang,
    subject,
    vllm,
    without,
)

ONE = subject(aggregated=["a-1"])
SHED = 'llm_d_epp_request_error_total{target_model_name="llama",error_code="ResourceExhausted"'


def covering(*priorities):
    return subject(aggregated=["a-1"], spec={"objective": {"ttft": "500ms", "priorities": priorities}})


def ranked(priority, page):
    return renamed(renamed(page, ',priority="0"', ""), "{", f'{{priority="{priority}",')


INTERACTIVE = ranked(0, gateway(rate=4, queue=2, streamed=1) | {SHED + "}": counter(1)})
BATCH = ranked(-1, gateway(rate=6, queue=lambda time_s: 9000 - 6 * time_s, ttft=90) | {SHED + "}": counter(50)})
WORKER = pod("a-1", vllm(rate=10, waiting=5))


@given(WORKER, pod("epp-1", INTERACTIVE | BATCH))
def test_what_the_gateway_may_shed_is_read_apart_unless_the_policy_chooses_its_requests(stage):
    for readings in (stage.read(ONE), stage.history(ONE)[0][-1].readings, stage.read(covering(0))):
        traffic, batch = readings.traffic, readings.batch
        assert (traffic.arrivals_per_s, traffic.refused_per_s, traffic.gateway_queue) == about((5, 1, 2))
        assert (traffic.ttft_s.mean, traffic.ttft_s.rates) == about((0.4, (0, 0, 4, 0, 0, 0)))
        assert batch == Batch(*about((6, 6, 1000, 100)), in_queues=True)
        assert (readings.doubts, readings.notes) == ((), ())
    own_query = subject(aggregated=["a-1"], spec={"queries": {"cachedShare": "0"}})
    for everything in (covering(0, -1), covering(-1), own_query):
        assert (stage.read(everything).traffic.arrivals_per_s, stage.read(everything).batch) == (about(55), None)
    only_batch = subject(aggregated=["a-1"], spec={"frontend": {"selector": {"priority": "-1"}}})
    assert stage.read(only_batch).traffic.arrivals_per_s == about(50)


@given(WORKER, pod("epp-1", INTERACTIVE | BATCH))
def test_a_priority_that_no_series_has_is_named_and_hides_nothing(stage):
    readings = stage.read(covering(0, 10))
    assert (readings.traffic.arrivals_per_s, readings.batch) == (about(55), None)
    assert [(note.reason, note.detail) for note in readings.notes][:1] == [
        (Reason.PRIORITY_NOT_FOUND, 'spec.objective.priorities: no series has the priority "10"; found "-1" and "0"')
    ]


@given(WORKER)
def test_doctor_fails_priorities_on_vllm_which_has_none(stage):
    inspection = Inspection(stage.telemetry, covering(0), stage.time())
    (failure,) = (check for check in inspection.checks() if check.status is Status.FAIL)
    assert "none has a priority" in failure.detail
    assert inspection.readings.traffic.arrivals_per_s == about(10)


@given(WORKER, pod("dispatcher-1", {"pending": 700}))
def test_a_backlog_that_cannot_be_read_is_missing_and_casts_no_doubt_on_the_traffic(stage):
    read, misspelt = (
        subject(aggregated=["a-1"], spec={"batch": {"backlog": query, "deadline": "06:00"}})
        for query in ("pending", "pendnig")
    )
    inspection = Inspection(stage.telemetry, misspelt, stage.time())
    (failure,) = (check for check in inspection.checks() if check.status is Status.FAIL)
    assert 'spec.batch.backlog ("pendnig") returns nothing' in failure.detail
    assert (inspection.readings.doubts, stage.read(read).backlog) == ((), 700)


@given(pod("a-1", vllm(rate=6)), pod("epp-1", BATCH))
def test_batch_alone_is_no_traffic(stage):
    readings = stage.read(ONE)
    assert (readings.traffic.arrivals_per_s, readings.traffic.ttft_s, readings.doubts) == (0, NO_REQUESTS, ())


@given(WORKER, pod("epp-1", BATCH))
def test_requests_that_only_the_engines_count_are_not_taken_for_batch(stage):
    readings = stage.read(ONE)
    assert (readings.traffic.arrivals_per_s, reasons(readings.doubts)) == (about(4), [Reason.CONTRADICTORY_DATA])


LABELLED = ("request_total", "queue_size")
OLD = {name: value for name, value in (INTERACTIVE | BATCH).items() if any(word in name for word in LABELLED)}


@given(WORKER, pod("epp-1", OLD | without(gateway(), *LABELLED, "ttft", "tpot") | {SHED + "}": counter(3)}))
def test_without_a_priority_refusals_all_count_and_latencies_count_for_their_share(stage):
    readings = stage.read(ONE)
    traffic = readings.traffic
    assert (traffic.arrivals_per_s, traffic.completions_per_s, traffic.refused_per_s) == about((7, 4, 3))
    assert (sum(traffic.ttft_s.rates), traffic.ttft_s.mean, readings.batch.finished_per_s) == about((4, 0.2, 6))


def waiting(at_first, change_per_s):
    return lambda time_s: at_first + change_per_s * time_s


# A batch queue drains: 6 a second are served, and 1 arrives. Requests without a priority are "None" in the gauges.
SGLANG = (
    {name: value for name, value in sglang(running=24, waiting=waiting(2003, -5)).items() if "_reqs" in name}
    | ranked(5, sglang(rate=3, waiting=1))
    | ranked(1, sglang(rate=6, waiting=waiting(2000, -5), ttft=90))
    | without(sglang(rate=1), "_reqs")
    | {name: value for name, value in ranked("None", sglang(waiting=2)).items() if "_reqs" in name}
    | {'sglang:http_requests_total{method="POST",endpoint="/generate"}': counter(5)}
)


@given(pod("a-1", SGLANG))
def test_sglang_is_divided_only_as_the_policy_says(stage):
    whole, covered = stage.read(ONE), stage.read(covering(5))
    assert (whole.traffic.arrivals_per_s, whole.engines[Role.AGGREGATED].waiting, whole.batch) == about((5, 503, None))
    engine, traffic = covered.engines[Role.AGGREGATED], covered.traffic
    assert (traffic.arrivals_per_s, traffic.ttft_s.mean, engine.waiting, engine.running) == about((4, 0.2, 3, 24))
    assert covered.batch == Batch(*about((6, 6, 1000, 100)), in_queues=False)
