import io
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from sla_planner.report.html import write_html
from sla_planner.report.terminal import print_report
from sla_planner.simulation.fleet.requests import Router
from sla_planner.simulation.run import no_progress
from sla_planner.simulation.simulate import simulate
from sla_planner.simulation.traffic.trace_files import TraceFile
from tests.simulation.small import PROFILE, poisson_trace, setup_of

HOSTILE = '<script>alert(1)</script> [bold red]"&\x1b[2J\n{{ 7 * 7 }}'


@pytest.fixture(scope="module")
def report():
    setup = replace(setup_of(ttft_s=1, itl_s=0.03, startup_s=15), gpu_price=2)
    file = TraceFile(HOSTILE, poisson_trace((60, 12), (540, 0.5)), [HOSTILE])
    return simulate(dict.fromkeys(setup.workloads, PROFILE), file, setup, Router.ROUND_ROBIN, no_progress).report()


@pytest.mark.parametrize(("width", "encoding"), [(80, "utf-8"), (200, "utf-8"), (50, "ascii")])
def test_the_terminal_view_fits_any_terminal_and_ends_with_the_verdict(report, width, encoding):
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    print_report(report, Console(file=file, width=width))
    file.seek(0)
    *lines, verdict = file.read().splitlines()
    assert verdict == report.verdict
    assert max(map(len, lines)) <= width
    assert "[bold red]" in " ".join(" ".join(lines[:2]).split())
    assert "\x1b" not in "".join(lines)
    for label in ("Requests a second", "Decode replicas", "TTFT p95", "ITL correction", "Fallback flag"):
        assert any(line.startswith(label) for line in lines)
    assert any(re.match(r"Fallback flag +\S", line) for line in lines)
    row = next(line for line in lines if line.startswith("sla-p"))
    assert width < 80 or re.match(r"sla-planner +[\d.]+%.* \$\d.* default settings", row)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_keeps_text_as_text(report, tmp_path):
    write_html(report, tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags
    assert page.text.count(HOSTILE) == 3
    assert re.search(r"fewer than the best fixed fleet, saving \$\d", page.text)
    assert all(address.startswith("data:") for address in page.addresses)
    figures = re.findall(r"<figure.*?</figure>", (tmp_path / "report.html").read_text(encoding="utf-8"), re.DOTALL)
    paths = [[path.get("d") for path in ElementTree.fromstring(each).iterfind("div/svg/svg/path")] for each in figures]
    assert len(paths) == 3
    assert all(paths)
    assert all(re.fullmatch(r"M[-\d., MHVZh]+", path) for chart in paths for path in chart)
