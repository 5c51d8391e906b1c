"""The answers of a capacity plan, and their views: terminal, JSON and HTML."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sla_planner.policy import WorkloadId
from sla_planner.simulation.report.html import COLOURS, LIMIT, PAGE_WIDTH, Axis, Panel, Series, write_page
from sla_planner.simulation.report.terminal import print_section
from sla_planner.simulation.rivals import describe_counts
from sla_planner.words import number, percent, printable

_CURVES = {"ttft": "TTFT limit", "itl": "ITL limit", "e2e": "E2E limit", "attainment": "Attainment"}


@dataclass(frozen=True)
class Answer:
    """A fixed fleet that meets an objective at some traffic. Without replicas, there is no such fleet."""

    question: str
    requests_per_s: float | None  # the mean
    objective: dict[str, float]  # the attainment, and those of ttft_s, itl_s and e2e_s that are given
    replicas: dict[WorkloadId, int] | None = None
    gpus: int | None = None
    monthly_cost: float | None = None
    attainment: float | None = None
    extrapolated: bool = False  # a replica's load is beyond what was seen or measured


@dataclass(frozen=True)
class CapacityPlan:
    title: str
    summary: str
    priced: bool  # costs are in dollars; otherwise in GPU-hours
    traffic: Sequence[Answer]  # the first is for the present traffic and objective
    limits: Sequence[Answer]
    curves: dict[str, list[Answer]]  # keyed as in `_CURVES`, from the tightest objective to the loosest
    assumptions: Sequence[str]
    warnings: Sequence[str]

    @property
    def verdict(self) -> str:
        def takes(answer: Answer) -> str:
            at = f"at {number(answer.requests_per_s or 0)} requests a second"
            if answer.replicas is None:
                return f"cannot be met {at}"
            cost = f"{self.format_cost(answer)} a month{', extrapolated' * answer.extrapolated}"
            return f"takes {answer.gpus:,} GPUs {at} ({cost})"

        return f"The objective {', and '.join(map(takes, self.traffic[:2]))}."

    @property
    def tables(self) -> dict[str, list[list[str]]]:
        """Rows of text under each heading. The first row holds the columns' titles."""
        sections = {"More traffic": self.traffic, "The most traffic": self.limits}
        sections |= {_CURVES[name]: answers for name, answers in self.curves.items()}
        titles = ["", "Requests/s", "GPUs", "A month", "Attains", "Replicas"]
        return {heading: [titles, *map(self._row, answers)] for heading, answers in sections.items() if answers}

    def format_cost(self, answer: Answer) -> str:
        amount = "" if answer.monthly_cost is None else number(answer.monthly_cost)
        return amount and (f"${amount}" if self.priced else f"{amount} GPU-hours")

    def _row(self, answer: Answer) -> list[str]:
        rate = "" if answer.requests_per_s is None else number(answer.requests_per_s)
        if answer.replicas is None or answer.attainment is None:
            return [answer.question, rate, "", "", "", "no fleet meets the objective"]
        fleet = describe_counts(answer.replicas) + " (extrapolated)" * answer.extrapolated
        cost, attainment = self.format_cost(answer), percent(answer.attainment)
        return [answer.question, rate, str(answer.gpus), cost, attainment, fleet]

    def to_json(self) -> str:
        fields = asdict(self)
        fields["cost_unit"] = "dollars" if fields.pop("priced") else "GPU-hours"
        return json.dumps({"verdict": self.verdict} | fields, indent=2)

    def print(self, console: Console) -> None:
        console.print(Text(printable(self.title), "bold"))
        console.print(Text(self.summary), end="\n\n")
        print_section(console, "Assumed", self.assumptions, "dim")
        table = Table(box=None, pad_edge=False, show_header=False)
        for justify in ("left", "right", "right", "right", "right"):
            table.add_column(justify=justify, no_wrap=True)
        table.add_column(overflow="fold")
        for heading, (titles, *rows) in self.tables.items():
            table.add_row(heading, *titles[1:], style="bold")
            for row in (*rows, ()):
                table.add_row(*row)
        console.print(table)
        print_section(console, "Warning", self.warnings, "yellow")
        console.print(Text(self.verdict, "bold"), soft_wrap=True)

    def write_report(self, path: Path) -> None:
        write_page(path, "capacity.html", result=self, curves=[self._curve(name) for name in self.curves])

    def _curve(self, name: str) -> Panel:
        """The objectives that were tried stand evenly apart. One that cannot be met has no point."""
        answers = self.curves[name]
        costs = [float("nan") if each.monthly_cost is None else each.monthly_cost for each in answers]
        highest = max((each.monthly_cost or 0 for curve in self.curves.values() for each in curve), default=0)
        labels = {float(place): each.question.split(" (")[0] for place, each in enumerate(answers)}
        x = Axis(-0.4, len(answers) - 0.6, labels, "From tighter to looser")
        unit, suffix = (1e6, "M") if highest >= 5e6 else (1e3, "k") if highest >= 5e3 else (1, "")
        y = Axis.over(
            0, 1.1 * highest, lambda cost: f"{'$' * self.priced}{cost / unit:,g}{suffix * (cost > 0)}", ticks=6
        )
        series = [Series("", COLOURS["planner"], "line", list(labels), costs)]
        for label, colour, beyond in (
            ("Within the loads seen", COLOURS["planner"], False),
            ("Extrapolated", LIMIT, True),
        ):
            if places := [place for place, each in enumerate(answers) if each.extrapolated == beyond]:
                series.append(Series(label, colour, "points", places, [costs[place] for place in places]))
        return Panel(_CURVES[name], x, y, series, 190, PAGE_WIDTH // len(self.curves))
