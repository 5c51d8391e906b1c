"""The planner's own faults: each is confined, shown, and if it lasts ends in a restart."""

import logging
import time

import pytest

from sla_planner import loop
from sla_planner.loop import _cycle, _health, _logs, _process
from sla_planner.telemetry import Connection
from tests.kube.objects import policy_for, replicas_of
from tests.stack import deployment, free_port
from tests.stack.planner import write_policies


def test_a_fault_in_deciding_one_policy_stops_no_other(cluster, namespace, tmp_path, monkeypatch, caplog):
    cluster.apply(deployment("faulty", 0), deployment("sound", 0), namespace=namespace)
    real_step, attempts = _cycle.step, []

    def step(policy, snapshot, state):
        if policy.metadata.name == "sound":
            return real_step(policy, snapshot, state)
        attempts.append(policy)
        if len(attempts) > 3 and replicas_of(cluster, namespace, "sound") == 1:
            raise KeyboardInterrupt
        raise ZeroDivisionError

    monkeypatch.setattr(_cycle, "step", step)
    monkeypatch.setattr(_process, "configure_logs", lambda _: None)
    settings = loop.Settings(
        policy_file=write_policies(tmp_path, [policy_for(namespace, name, name=name) for name in ("faulty", "sound")]),
        prometheus=Connection(f"http://127.0.0.1:{free_port()}"),
        kubeconfig=cluster.kubeconfig,
        interval_s=0.1,
    )
    with pytest.raises(KeyboardInterrupt):
        loop.run(settings)
    assert replicas_of(cluster, namespace, "faulty") == 0
    (traced,) = [record for record in caplog.records if record.exc_info]
    assert traced.getMessage().startswith(f"{namespace}/faulty: InternalError: ZeroDivisionError")


def test_health_fails_while_no_cycle_ends(monkeypatch):
    health, later = _health.Health(interval_s=15), time.monotonic() + 3600
    assert health.alive
    monkeypatch.setattr(_health.time, "monotonic", lambda: later)
    assert not health.alive
    health.cycle_ended()
    assert health.alive


def test_a_label_value_cannot_forge_a_line_of_the_log():
    record = logging.makeLogRecord({"msg": "found %s", "args": ("a\nERROR b\x1b[2J é",)})
    assert _logs._OneLine().format(record) == r"found a\nERROR b\x1b[2J é"
