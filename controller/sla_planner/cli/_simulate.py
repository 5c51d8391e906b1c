"""`sla-planner simulate`: the planner and its rivals on a request trace."""

from pathlib import Path
from typing import Any

import click

from sla_planner.cli._comparison import output_options, show
from sla_planner.cli._options import Duration, option


def _share(text: str) -> float:
    from sla_planner.policy import parse_share

    return parse_share(text)


@click.command()
@click.argument("trace", type=click.Path(dir_okay=False, path_type=Path))
@option("profile", "A folder from Dynamo's profiler.", required=True, type=click.Path(path_type=Path), metavar="DIR")
@option("ttft", "The longest acceptable time to first token.", required=True, type=Duration("1ms", "1h"))
@option("itl", "The longest acceptable inter-token latency.", required=True, type=Duration("0.1ms", "1m"))
@option("attainment", "The share of requests that must meet both.", default="95%", type=_share, metavar="SHARE")
@option("aggregated", "One component does both prefill and decode.", is_flag=True)
@option("gpus-per-replica", "As in the profiled replica.", default=1, type=click.IntRange(1, 1024))
@option("startup", "How long a new replica takes to serve.", default="2m", type=Duration("0s", "2h"))
@option("max-replicas", "The most replicas of each component.", default=256, type=click.IntRange(1, 1000))
@option("time-column", "For another format: the column or key of the arrival time.", metavar="NAME")
@option("input-column", "That of the input tokens.", metavar="NAME")
@option("output-column", "That of the output tokens.", metavar="NAME")
@option("time-unit", "The unit of times that are plain numbers.", type=click.Choice(["s", "ms", "us", "ns"]))
@output_options
def simulate(
    trace: Path, profile: Path, gpu_price: float | None, as_json: bool, report: Path | None, **given: Any
) -> None:
    """Plan capacity from a request trace.

    Sets the planner against the best fixed fleet and a tuned HPA. TRACE is Azure's or BurstGPT's CSV, Mooncake's JSON
    Lines, or either kind of file with its columns named by the options.
    """
    from sla_planner import simulation
    from sla_planner.profiles import load_profile

    plan = simulation.Plan(
        ttft_s=given["ttft"],
        itl_s=given["itl"],
        attainment=given["attainment"],
        aggregated=given["aggregated"],
        gpus_per_replica=given["gpus_per_replica"],
        startup_s=given["startup"],
        max_replicas=given["max_replicas"],
    )
    columns = simulation.Columns(
        given["time_column"], given["input_column"], given["output_column"], given["time_unit"]
    )
    measurements, file = load_profile(profile), simulation.read_trace(trace, columns)
    show(lambda progress: simulation.simulate(file, measurements, plan, progress), gpu_price, as_json, report)
