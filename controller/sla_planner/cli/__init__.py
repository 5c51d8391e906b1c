"""The command group, and the one place where a failure becomes a message and an exit code.

`--help` loads every command's module, so those import nothing heavy until the command runs.
"""

from importlib import import_module

import click

from sla_planner.errors import PlannerError

# Each command, and the module that defines it.
_COMMANDS = {
    "run": "run",
    "demo": "studies",
    "init": "checks",
    "doctor": "checks",
    "explain": "records",
    "replay": "records",
    "backtest": "studies",
    "simulate": "studies",
    "plan": "studies",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"sla_planner.cli.{_COMMANDS[cmd_name]}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except PlannerError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="sla-planner", prog_name="sla-planner")
def main() -> None:
    """Keep the fewest LLM replicas that meet a latency objective."""
