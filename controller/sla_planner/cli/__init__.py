"""The command line: one module a command, which only parses and prints."""

from sla_planner.cli._main import main

__all__ = ["main"]
