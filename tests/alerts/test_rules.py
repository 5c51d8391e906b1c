import re

import pytest
import requests
import yaml

from tests.stack import ROOT, Alertmanager, free_port, run, wait_for

ALERTS = ROOT / "alerts"
RULES = {
    rule["alert"]: rule
    for group in yaml.safe_load((ALERTS / "rules.yaml").read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
}


@pytest.mark.parametrize("promtool", ["promtool", "promtool3"])
def test_the_rules_pass_their_unit_tests(promtool):
    run(promtool, "check", "rules", "--lint=all", "--lint-fatal", ALERTS / "rules.yaml")
    run(promtool, "test", "rules", ALERTS / "rules_test.yaml")


def test_every_alert_is_tested_both_firing_and_not():
    tests = yaml.safe_load((ALERTS / "rules_test.yaml").read_text())["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", ())]
    covered = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert covered == {(name, firing) for name in RULES for firing in (True, False)}


def test_the_runbook_has_one_entry_for_each_alert():
    assert re.findall(r"^## (SLAPlanner\w+)$", (ROOT / "docs/runbooks.md").read_text(), re.MULTILINE) == list(RULES)


@pytest.mark.parametrize("name", RULES)
def test_an_alert_has_a_severity_a_runbook_and_a_summary_that_names_its_subject(name):
    rule = RULES[name]
    assert rule["labels"]["severity"] in ("critical", "warning", "info")
    assert rule["annotations"]["runbook_url"] == f"docs/runbooks.md#{name.lower()}"
    subject = "{{ $labels.policy_namespace }}/{{ $labels.policy }}" if "policy" in rule["expr"] else "$labels.lease"
    assert subject in rule["annotations"]["summary"]


def test_amtool_accepts_the_example_and_routes_only_critical_alerts_to_the_pager():
    config = ALERTS / "alertmanager.yaml"
    run("amtool", "check-config", config)
    assert set(re.findall(r"SLAPlanner\w+", config.read_text())) <= set(RULES)
    for name, rule in RULES.items():
        severity = rule["labels"]["severity"]
        receiver = "on-call" if severity == "critical" else "tickets"
        options = (f"--config.file={config}", f"--verify.receivers={receiver}")
        run("amtool", "config", "routes", "test", *options, f"alertname={name}", f"severity={severity}")


def test_a_cause_inhibits_its_symptom_only_for_the_same_policy():
    config = yaml.safe_load((ALERTS / "alertmanager.yaml").read_text())
    for receiver in config["receivers"]:
        receiver["webhook_configs"] = [{"url": f"http://127.0.0.1:{free_port()}"}]
    alerts = [("PodsUnschedulable", "llama"), ("AtMaximum", "llama"), ("AtMaximum", "qwen")]
    labels = [{"alertname": f"SLAPlanner{name}", "policy_namespace": "a", "policy": policy} for name, policy in alerts]
    with Alertmanager(config) as alertmanager:
        url = f"{alertmanager.url}/api/v2/alerts"
        requests.post(url, json=[{"labels": each} for each in labels], timeout=30).raise_for_status()

        def inhibited():
            return [alert["labels"] for alert in requests.get(url, timeout=30).json() if alert["status"]["inhibitedBy"]]

        assert wait_for(inhibited, "an inhibition") == [labels[1]]
