"""The command group, and the one place where a failure becomes a message and an exit code.

`--help` loads every command's module, so those import nothing heavy until the command runs.
"""

import click

from sla_planner.cli import checks, records, run, studies
from sla_planner.errors import PlannerError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # as added, where click would sort them

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except PlannerError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="sla-planner", prog_name="sla-planner")
def main() -> None:
    """Scale LLM replicas to meet a latency objective on few GPUs."""


_ON_A_CLUSTER = (studies.review, run.run, checks.init, checks.doctor, records.explain, records.replay)
for _command in (*_ON_A_CLUSTER, studies.demo, studies.backtest, studies.simulate, studies.plan):
    main.add_command(_command)
