"""What the planner would do: simulated fleets, the traffic to feed them, the rivals to beat, and the report."""

from sla_planner.simulation._backtest import Backtest, backtest
from sla_planner.simulation._comparison import Comparison
from sla_planner.simulation._demo import demo
from sla_planner.simulation._json import to_json
from sla_planner.simulation._report import write_report
from sla_planner.simulation._run import Progress
from sla_planner.simulation._simulate import Plan, simulate
from sla_planner.simulation._terminal import print_comparison, progress_bar
from sla_planner.simulation._trace_files import Columns, read_trace

__all__ = [
    "Backtest",
    "Columns",
    "Comparison",
    "Plan",
    "Progress",
    "backtest",
    "demo",
    "print_comparison",
    "progress_bar",
    "read_trace",
    "simulate",
    "to_json",
    "write_report",
]
