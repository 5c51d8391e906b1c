import io
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from sla_planner.simulation.report.comparison import to_json
from sla_planner.simulation.report.html import write_report
from sla_planner.simulation.report.terminal import print_comparison
from sla_planner.simulation.studies.simulate import demo

HOSTILE = '<script>alert(1)</script> [bold red]"&\x1b[2J\n{{ 7 * 7 }}'


@pytest.fixture(scope="module")
def day():
    return demo()


@pytest.fixture(scope="module")
def result(day):
    return json.loads(to_json(day))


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


@pytest.mark.parametrize(("width", "encoding"), [(80, "utf-8"), (200, "utf-8"), (50, "ascii")])
def test_the_terminal_view_fits_any_terminal_and_ends_with_the_verdict(day, width, encoding):
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    print_comparison(replace(day, title=HOSTILE), Console(file=file, width=width))
    file.seek(0)
    *lines, verdict = file.read().splitlines()
    assert verdict == day.verdict
    assert max(map(len, lines)) <= width
    assert "[bold red]" in lines[0]
    assert "\x1b" not in "".join(lines)
    for label in ("Requests a second", "Decode replicas", "TTFT p95", "ITL correction", "Fallback flag"):
        assert any(line.startswith(label) for line in lines)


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


def test_the_report_stands_alone_and_keeps_text_as_text(day, tmp_path):
    write_report(replace(day, title=HOSTILE, cautions=[HOSTILE], gpu_price=2), tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags
    assert page.text.count(HOSTILE) == 3
    assert re.search(r"fewer than the best fixed fleet, saving \$\d", page.text)
    assert all(address.startswith("data:") for address in page.addresses)
    figures = re.findall(r"<figure.*?</figure>", (tmp_path / "report.html").read_text(encoding="utf-8"), re.DOTALL)
    paths = [[path.get("d") for path in ElementTree.fromstring(each).iterfind("svg/svg/path")] for each in figures]
    assert len(paths) == 5
    assert all(re.fullmatch(r"M[-\d., MHVZh]+", path) for chart in paths for path in chart)
