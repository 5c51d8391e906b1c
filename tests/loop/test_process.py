"""The planner's own faults: each is confined, shown, and if it lasts ends in a restart."""

import logging
import time

from sla_planner.loop import cycle, process, server
from tests.kube.objects import policy_for, replicas_of
from tests.stack import deployment, wait_for


def test_a_fault_in_deciding_one_policy_stops_no_other(cluster, namespace, in_process, monkeypatch, caplog):
    cluster.apply(deployment("faulty", 0), deployment("sound", 0), namespace=namespace)
    real_step, attempts = cycle.step, []

    def step(policy, snapshot, state):
        if policy.metadata.name == "sound":
            return real_step(policy, snapshot, state)
        attempts.append(policy)
        raise ZeroDivisionError

    monkeypatch.setattr(cycle, "step", step)
    with in_process(*(policy_for(namespace, name, name=name) for name in ("faulty", "sound"))):
        wait_for(lambda: len(attempts) > 3 and replicas_of(cluster, namespace, "sound") == 1, "the sound policy to act")
    assert replicas_of(cluster, namespace, "faulty") == 0
    (traced,) = [record for record in caplog.records if record.exc_info]
    assert traced.getMessage().startswith(f"{namespace}/faulty: InternalError: ZeroDivisionError")


def test_health_fails_while_no_cycle_ends(monkeypatch):
    endpoints, later = server.Endpoints(15, scrape=None, records=dict), time.monotonic() + 3600

    def probes():
        return [endpoints.answer(path)[0] for path in ("/healthz", "/readyz")]

    assert probes() == [200, 503]
    endpoints.cycle_ended(all_decided=True)
    assert probes() == [200, 200]
    monkeypatch.setattr(server.time, "monotonic", lambda: later)
    assert probes() == [503, 503]
    endpoints.cycle_ended(all_decided=False)
    assert probes() == [200, 200]


def test_a_label_value_cannot_forge_a_line_of_the_log():
    record = logging.makeLogRecord({"msg": "found %s", "args": ("a\nERROR b\x1b[2J é",)})
    assert process._OneLine().format(record) == r"found a\nERROR b\x1b[2J é"
