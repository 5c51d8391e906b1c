"""`explain --at` and `--since` on a real Prometheus that holds what the real `step` and exporter gave in bad nights."""

import json
import time

import pytest
from click.testing import CliRunner

from sla_planner.cli import main
from sla_planner.exporter import Exporter
from sla_planner.planning import Cause, Histogram, Reason
from sla_planner.words import format_time
from tests.planning.world import MONDAY_S, A, aggregated, blind, policy, with_readings, with_traffic, with_workload
from tests.stack import Prometheus, free_port

CALM, SURGE = 3, 14  # requests a second; a replica can take about 3


class Night:
    """A simulated fleet, with its planners scraped every other cycle. It is calm until BEGIN_S."""

    def __init__(self, calm, name, **spec):
        self.world, self.lines = calm.fork(), []
        self.world.policy = policy(name, roles=(A,), **spec)
        self.planners, self.scraped = {pod: Exporter(15) for pod in "abc"}, ["a"]
        self.steady = []  # what a planner that never stopped would have left
        self.run(CALM, 20)

    def run(self, rate, cycles, distort=lambda snapshot: snapshot, act=True):
        world = self.world
        for _ in range(cycles):
            decision = world.run(rate, 1, distort, act)
            for exporter in self.planners.values():
                exporter.publish(world.policy, decision, world.snapshots[-1].workloads)
            if world.time_s % 30 == 0:
                self.lines += [line for pod in self.scraped for line in self.scrape(pod)]
                self.steady += self.scrape("c")
        return self

    def scrape(self, pod):
        for line in self.planners[pod].render()[0].decode().splitlines():
            if "policy_namespace=" in line:
                yield line.replace("{", f'{{pod="planner-{pod}",', 1) + f" {self.world.time_s + 2}"


def unschedulable(snapshot):
    workload = snapshot.workloads[A]
    absent = workload.desired - workload.ready
    stalls = (Cause(Reason.UNSCHEDULABLE, "no GPU"),) * bool(absent)
    return with_workload(snapshot, A, unschedulable=absent, stalled=absent, stalls=stalls)


def unscraped(snapshot):
    return with_readings(snapshot, doubts=(Cause(Reason.PODS_NOT_SCRAPED, "one pod"),))


def slow_tokens(snapshot):
    """A fifth of the requests miss, with no queue and no change in the mean."""
    itl = snapshot.readings.traffic.itl_s
    return with_traffic(snapshot, itl_s=Histogram((0.05,), (0.8 * sum(itl.rates), 0.2 * sum(itl.rates)), itl.mean))


@pytest.fixture(scope="module")
def nights():
    calm = aggregated(3)
    calm.startup_s = 120
    calm.run(CALM, 40)
    nights = {name: Night(calm, name) for name in ("quiet", "surge", "pending", "blind", "handover", "twice", "gap")}
    nights["capped"] = Night(calm, "capped", component={"maxReplicas": 3}).run(SURGE, 30)
    nights["dry"] = Night(calm, "dry", mode="DryRun").run(SURGE, 30, act=False)
    nights["refused"] = Night(calm, "refused").run(SURGE, 30, act=False)
    nights["crash"] = crash = Night(calm, "crash", component={"maxReplicas": 2})
    crash.world.ready[A], crash.world.starting[A] = 1, [crash.world.time_s + 120]
    crash.run(2 * CALM, 8).run(CALM, 22)
    nights["doubt"] = Night(calm, "doubt").run(CALM, 30, lambda snapshot: unscraped(slow_tokens(snapshot)))
    nights["quiet"].run(CALM, 30)
    nights["surge"].run(SURGE, 30)
    nights["pending"].world.startup_s = 9000
    nights["pending"].run(SURGE, 30, lambda snapshot: with_workload(unschedulable(snapshot), A, startup_s=120))
    nights["blind"].run(CALM, 20, blind).run(CALM, 10)
    handover = nights["handover"].run(SURGE, 6)
    handover.scraped = ["b"]
    handover.run(SURGE, 16).planners["b"] = Exporter(15)  # its container restarts
    handover.run(SURGE, 8)
    nights["twice"].scraped = ["a", "b"]
    nights["twice"].run(SURGE, 30)
    nights["gap"].scraped = []
    nights["gap"].run(CALM, 16).scraped = ["b"]
    nights["gap"].run(CALM, 14)
    return nights


def history(nights):
    lines = [line for night in nights.values() for line in night.lines]
    for name in nights.keys() & {"handover", "twice"}:
        lines += [line.replace('"serving"', '"steady"') for line in nights[name].steady]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def store(nights):
    with Prometheus(history=history(nights)) as prometheus:
        yield prometheus


BEGIN_S, END_S = MONDAY_S + 900, MONDAY_S + 1355  # of the trouble, and of the night


def invoke(*arguments):
    return CliRunner().invoke(main, ["explain", *map(str, arguments)], catch_exceptions=False, env={"COLUMNS": "120"})


@pytest.fixture
def explain(store):
    def explain(name, *options, at_s=END_S, since=("--since", "12m"), url=store.url):
        return invoke(name, "--prometheus-url", url, "--at", format_time(at_s), *since, *options)

    return explain


@pytest.fixture
def found(explain):
    return lambda name, **options: json.loads(explain(name, "--json", **options).stdout)


def causes(report):
    return [[cause["kind"] for cause in incident["causes"]] for incident in report["incidents"]]


def test_a_quiet_night_has_no_incident(found):
    report = found("quiet")
    assert (report["incidents"], report["warnings"]) == ([], [])
    assert report["verdict"].startswith("No incident. ")
    assert report["requests"] == pytest.approx(CALM * 690, rel=0.1)


def test_a_surge_is_named_with_its_start_up_and_what_it_cost(found, nights):
    report = found("surge")
    (incident,) = report["incidents"]
    assert causes(report) == [["surge"]]
    assert "a surge faster than a start-up: the load rose from " in report["verdict"]
    assert "one takes 2 min to start" in report["verdict"]
    assert incident["start_unix_s"] == pytest.approx(BEGIN_S, abs=30)
    decisions = [one for one in nights["surge"].world.decisions if BEGIN_S < one.time_s <= incident["end_unix_s"]]
    assert incident["misses"] == pytest.approx(sum(15 * one.arrivals_per_s * one.miss_share for one in decisions))
    mean_per_s = (CALM * 20 + SURGE * 30) / 50
    assert incident["error_budget_spent"] == pytest.approx(incident["misses"] / (0.05 * mean_per_s * 86_400), rel=0.1)


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("capped", "maximum", "aggregated was held at 3 where up to "),
        ("pending", "pods_did_not_come", "to start (Unschedulable)"),
        ("dry", "not_applied", "DryRun"),
        ("refused", "not_applied", "aggregated had 2 ready where up to "),
        ("crash", "pods_lost", "aggregated had 1 ready where up to 2 were asked for"),
        ("doubt", "bad_data", "PodsNotScraped"),
        ("blind", "bad_data", "misses could not be counted. The cause was bad data: the planner reported PrometheusUn"),
    ],
)
def test_the_conclusion_names_the_cause(found, name, kind, words):
    report = found(name)
    assert [first for first, *_ in causes(report)] == [kind]
    assert words in report["verdict"]


def test_what_could_not_be_counted_is_not_zero(found):
    report = found("blind", at_s=BEGIN_S + 200)
    assert (report["at"]["arrivals_per_s"], report["at"]["fallback"]) == (None, "PrometheusUnreachable")
    assert (report["incidents"][0]["misses"], report["incidents"][0]["error_budget_spent"]) == (None, None)


def test_a_reason_that_has_ended_does_not_linger(found):
    assert found("blind")["at"]["fallback"] == ""


def test_two_planners_at_once_count_each_request_once(found):
    twice, once = found("serving/twice"), found("steady/twice")
    assert twice["timeline"] == once["timeline"]
    assert "Several planners reported at once" in twice["warnings"][0]


def test_a_new_leader_and_a_restart_lose_one_scrape_each_and_invent_nothing(found):
    changed, steady = found("serving/handover"), found("steady/handover")
    pairs = zip(changed["timeline"], steady["timeline"], strict=True)
    differing = [one for one, other in pairs if one["misses"] != pytest.approx(other["misses"])]
    assert [one["misses"] for one in differing] == [None, None]
    assert (causes(changed), changed["warnings"]) == ([["surge"]], [])


def test_a_gap_is_an_incident_and_no_older_decision_is_shown_for_it(found, explain):
    (incident,) = found("gap")["incidents"]
    assert (incident["start_unix_s"], incident["end_unix_s"]) == (BEGIN_S, BEGIN_S + 270)
    assert (incident["causes"][0]["kind"], incident["requests"]) == ("no_report", None)
    assert "No planner reported at that time" in explain("gap", at_s=BEGIN_S + 200).stdout


def test_a_time_gets_the_hour_around_it_and_the_reason_for_its_count(explain, nights, tmp_path):
    result = explain("surge", "--report", tmp_path / "night.html", at_s=BEGIN_S + 90, since=())
    text, page = " ".join(result.stdout.split()), (tmp_path / "night.html").read_text()
    part = next(one for one in nights["surge"].world.decisions if one.time_s == BEGIN_S + 90).components[A]
    for view in (text, page):
        assert f"aggregated: {part.target} asked for, {part.ready} ready. {part.adjustments[0].reason} proposed" in view
        assert "from 2026-01-04 23:46:30 UTC to 2026-01-05 00:46:30 UTC" in view
        assert "No planner reported on this policy before" in view
        assert "a surge faster than a start-up" in view


@pytest.mark.parametrize("flavor", ["prometheus3", "victoriametrics"])
def test_other_stores_give_the_same_timeline(found, nights, flavor):
    with Prometheus(flavor, history=history({"handover": nights["handover"]})) as other:
        theirs, ours = found("serving/handover", url=other.url), found("serving/handover")
    assert (causes(theirs), theirs["misses"]) == (causes(ours), pytest.approx(ours["misses"]))


def test_a_wrong_name_or_time_says_what_to_do(explain, store):
    assert 'no decision for "x\\"}"; it has serving/blind, ' in explain('x"}').stderr
    assert "name one of these policies: serving/twice, steady/twice" in explain("twice").stderr
    assert "check the time, Prometheus's retention" in explain("surge", at_s=MONDAY_S - 86_400).stderr
    assert "cannot reach Prometheus" in explain("surge", url=f"http://127.0.0.1:{free_port()}").stderr
    an_hour_on = time.time() + 3600
    assert "in the future" in explain("surge", at_s=an_hour_on).stderr
    yesterday = invoke("--prometheus-url", store.url, "--since", "1m", "--at", format_time(an_hour_on)[11:])
    assert f"to {format_time(an_hour_on - 86_400)}" in yesterday.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--at", "last night"), "write a time like"),
        (("--at", "25:00"), "write a time like"),
        (("--at", "0001-01-01"), "check the year"),
        (("--since", "0s"), "between 1m and 7d"),
        (("--since", "1h"), "give --prometheus-url"),
        (("--at", "3:10"), "--record FILE or --prometheus-url"),
    ],
)
def test_bad_usage_is_refused(options, words):
    result = invoke("llama", *options)
    assert (result.exit_code, words in result.stderr) == (2, True)
