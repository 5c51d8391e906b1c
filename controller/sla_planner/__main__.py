"""`python -m sla_planner`."""

from sla_planner.cli import main

main()
