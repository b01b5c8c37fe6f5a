"""`manage.py litequeue COMMAND`: every command, with the project's queue filled in."""

import argparse
import copy
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Any

import click
from django.core.management.base import BaseCommand, CommandError, CommandParser

from litequeue import cli
from litequeue.api.inspector import open_existing
from litequeue.cli.output import PROGRAM_WITH_DATABASE
from litequeue.django.project_queue import state
from litequeue.model.errors import LiteQueueError, UnusableDatabase
from litequeue.store import opening
from litequeue.store.schema.format import NeedsUpgrade

_PROGRAM = "manage.py litequeue"


def _database() -> str:
    place = opening.as_text(state.place)
    try:
        open_existing(place).close()
    except NeedsUpgrade:
        pass  # To open it as the project does would migrate it, which is for `upgrade` to do.
    except UnusableDatabase:
        # A new project's queue has no tables yet. Any other trouble is the command's to report.
        with suppress(LiteQueueError):
            state.db  # noqa: B018
    return place


_SUPPLIED: dict[str | None, Callable[[], str]] = {
    "db": _database,
    "target": lambda: "litequeue.django:lq",
}


def _without_database(text: str | None) -> str:
    """The examples of a command's help, as they are typed here."""
    text = re.sub(r"(litequeue \w+) (?:\S+\.db|[\w.]+:\w+)(?=\s|$)", r"\1", text or "")
    return text.replace("  litequeue ", f"  {_PROGRAM} ")


class _ProjectCommands(cli._Commands):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (original := super().get_command(ctx, cmd_name)) is None:
            return None
        ctx.meta[PROGRAM_WITH_DATABASE] = ["python", *_PROGRAM.split()]
        supplied = [
            each
            for each in original.params
            if isinstance(each, click.Argument) and each.name in _SUPPLIED
        ]

        def call(**given: Any) -> Any:
            if cmd_name == "worker":
                BaseCommand().check()  # This imports the URLs too, and so the views' tasks.
            assert original.callback
            found = {str(each.name): _SUPPLIED[each.name]() for each in supplied}
            return original.callback(**given, **found)

        command = copy.copy(original)
        command.params = [each for each in original.params if each not in supplied]
        command.callback, command.epilog = call, _without_database(original.epilog)
        command.help = re.sub(r"\n\s*MODULE is .*?\n\n", "\n", original.help or "", flags=re.S)
        return command


_commands = _ProjectCommands(
    "litequeue",
    callback=cli.main.callback,
    help="Run and look after this project's job queue.",
    context_settings=cli.main.context_settings,
)


class Command(BaseCommand):
    help = _commands.help or ""
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        # Django has acted on these two already. All the other words are for click.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        words = parser.parse_known_args(argv[2:])[1]
        try:
            _commands.main(words, _PROGRAM)
        except CommandError as error:  # A system check has failed.
            sys.exit(str(error))

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.handle("--help")

    # The rest is for `call_command`.
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def handle(self, *args: str, **options: Any) -> None:
        try:
            with redirect_stdout(options.get("stdout") or sys.stdout):
                code = _commands.main(args, _PROGRAM, standalone_mode=False)
        except click.ClickException as error:
            raise CommandError(error.format_message(), returncode=error.exit_code) from error
        if code:
            raise CommandError(f"{_PROGRAM} {args[0]} ended with code {code}.", returncode=code)
