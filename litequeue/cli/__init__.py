"""The `litequeue` command. Each subcommand's module is imported only when it is used."""

import importlib
from typing import Any

import click

from litequeue.model.errors import LiteQueueError
from litequeue.model.text import printable

# The module of each command, in the order that --help lists them.
_COMMANDS = {
    "worker": "worker",
    "cron": "cron",
    "next": "cron",
    "status": "status",
    "jobs": "jobs",
    "show": "jobs",
    "retry": "repair",
    "cancel": "repair",
    "pause": "repair",
    "resume": "repair",
    "purge": "repair",
    "schedules": "schedules",
    "backup": "upkeep",
    "doctor": "upkeep",
    "copy": "copy",
    "dashboard": "dashboard",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}")
        commands = (each for each in vars(module).values() if isinstance(each, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LiteQueueError as error:
            raise click.ClickException(printable(str(error), keep="\n")) from error


@click.group("litequeue", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="litequeue-jobs")
def main() -> None:
    """A durable job queue and cron runner in one SQLite file."""
