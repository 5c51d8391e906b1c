"""The troubleshooting page and the planner's reasons stay in step."""

import re

from sla_planner.planning import Reason
from tests.stack import ROOT


def test_every_reason_has_one_entry_and_every_entry_a_reason():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    entries = re.findall(r"^### (\w+)\n\n[^#\n]", page, re.MULTILINE)
    assert sorted(entries) == sorted(Reason)
