"""`sla-planner demo`: the planner on a built-in simulated fleet."""

from pathlib import Path

import click

from sla_planner.cli._comparison import output_options, show


@click.command()
@output_options
def demo(gpu_price: float | None, as_json: bool, report: Path | None) -> None:
    """Watch the planner run a simulated day. No cluster is needed."""
    from sla_planner import simulation

    show(simulation.demo, gpu_price, as_json, report)
