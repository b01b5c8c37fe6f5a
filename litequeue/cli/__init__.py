"""The `litequeue` command. Each subcommand's module is imported only when it is used."""

import importlib
import io
import os
import sys
from typing import Any

import click

from litequeue.model.errors import LiteQueueError
from litequeue.model.text import holds_password, printable
from litequeue.system import machine

# The module of each command, in the order that --help lists them.
_COMMANDS = {
    "worker": "worker",
    "cron": "cron",
    "next": "cron",
    "status": "status",
    "jobs": "jobs",
    "show": "jobs",
    "logs": "jobs",
    "errors": "jobs",
    "enqueue": "enqueue",
    "wait": "enqueue",
    "retry": "repair",
    "cancel": "repair",
    "send": "repair",
    "pause": "repair",
    "resume": "repair",
    "purge": "repair",
    "limits": "limits",
    "schedules": "schedules",
    "backup": "upkeep",
    "compact": "upkeep",
    "doctor": "upkeep",
    "upgrade": "upkeep",
    "copy": "upkeep",
    "dashboard": "status",
}
# The parameters that name a database, and those that match or carry a job's own data.
_MAY_HOLD_PASSWORD = {"db", "source", "destination", "key", "sequence", "search", "error", "value"}


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows, click would expand a cron expression's stars to the names of files.
        return super().main(*args, **{"windows_expand_args": False, **options})

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.commands.{_COMMANDS[cmd_name]}")
        commands = (each for each in vars(module).values() if isinstance(each, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing and any(map(holds_password, words)):
            _refuse_stray_password(click.Context(command, ctx, name, resilient_parsing=True), words)
        return name, command, words

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(_one_line(error, error.ctx or ctx)) from error
        except (LiteQueueError, OSError) as error:
            if machine.is_closed_pipe(error):
                # Or Python would complain at its exit, of the output that it cannot flush.
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
                ctx.exit(1)
            raise click.ClickException(printable(str(error), keep="\n")) from error


def _refuse_stray_password(ctx: click.Context, words: list[str]) -> None:
    """Before anything can quote it, store it as a name, or make a file of it."""
    given, _, _ = ctx.command.make_parser(ctx).parse_args(list(words))
    for param in ctx.command.params:
        if param.name not in _MAY_HOLD_PASSWORD and holds_password(str(given.get(str(param.name)))):
            raise click.BadParameter("it takes no database's URL.", ctx, param)


def _one_line(error: click.UsageError, ctx: click.Context) -> str:
    """In place of click's four, of which the last is the one that matters."""
    message = printable(error.format_message(), keep="\n")
    if holds_password(message):  # Click quotes a command or an argument that it does not expect.
        message = "A database's URL is in the wrong place. It is not shown, as it has a password."
    stop = "" if message.endswith((".", "?", "?)")) else "."
    return f"{message}{stop} See `{ctx.command_path} --help`."


_EPILOG = """\b
Examples:
  litequeue worker app:lq           Run the jobs of `lq` in app.py
  litequeue status jobs.db          Find out why jobs wait or fail
  litequeue retry jobs.db --dead    Run the dead jobs again

DB is a path or a URL. The exit code is 0, 1 for a failure, or 2 for wrong use.

\b
For tab completion, add a line to your shell's start-up file:
  bash:  eval "$(_LITEQUEUE_COMPLETE=bash_source litequeue)"
  zsh:   eval "$(_LITEQUEUE_COMPLETE=zsh_source litequeue)"
  fish:  _LITEQUEUE_COMPLETE=fish_source litequeue | source
"""


@click.group(
    "litequeue",
    cls=_Commands,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="litequeue-jobs")
def main() -> None:
    """A durable job queue and cron runner in one SQLite file."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
