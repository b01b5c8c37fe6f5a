"""How every command prints: as text, tables or JSON. Users' text always stays text."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from litequeue.model.text import printable
from litequeue.system import machine

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text


#: A key of click's `meta`: the words that run this program, if it supplies the database itself.
PROGRAM_WITH_DATABASE = "litequeue.program"


def as_plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if is_dataclass(value) and not isinstance(value, type):
        names = (each.name for each in fields(value) if not each.name.startswith("_"))
        return {name: getattr(value, name) for name in names}
    return str(value)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, default=as_plain, indent=2))


def cell(value: object, style: str = "") -> "Text":
    """Text that rich will not read as markup, and that a terminal will not obey."""
    from rich.text import Text

    return value if isinstance(value, Text) else Text(printable(str(value)), style)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    from litequeue.cli.table import QuickTable

    result = QuickTable(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*map(cell, row))
    return result


def console() -> "Console":
    from rich.console import Console

    result = Console(markup=False, emoji=False, highlight=False)
    if not result.is_terminal:
        result.width = 10_000  # In a pipe, a row stays one line.
    return result


def show(*renderables: object) -> None:
    screen = console()
    for each in renderables:
        screen.print(each, soft_wrap=getattr(each, "overflow", None) == "ignore")


def say(text: str, *, err: bool = False) -> None:
    """One line, without the cost of importing rich."""
    click.echo(printable(text), err=err)


def clipped(text: str, style: str = "") -> "Text":
    """Text that is cut short where its line or its column ends."""
    from rich.text import Text

    short = text if len(text) <= 200 else f"{text[:199]}…"
    return Text(printable(short), style, no_wrap=True, overflow="ellipsis")


def verbatim(text: str, style: str = "") -> "Text":
    """Lines that `show` neither cuts nor breaks, so that they can be copied."""
    from rich.text import Text

    return Text(printable(text, keep="\n\t"), style, overflow="ignore")


def suggestion(command: str, database: str, *words: object) -> "Text":
    """A command to paste."""
    context = click.get_current_context(silent=True)
    program = context.meta.get(PROGRAM_WITH_DATABASE) if context else None
    start = [*program, command] if program else ["litequeue", command, _named(database)]
    return _to_paste([*start, *map(str, words)])


def runner_suggestion(database: str, arguments: Sequence[str]) -> "Text":
    """The command that starts a crontab's runner, which takes its database as an option."""
    return _to_paste(["litequeue", "cron", *arguments, "--db", _named(database)])


def _named(database: str) -> str:
    """A URL may hold a password, so it is never repeated."""
    return "DB" if "://" in database else database


def _to_paste(words: Sequence[str]) -> "Text":
    return verbatim(f"  $ {printable(machine.join(words))}", "cyan")


class _JsonLog(logging.Formatter):
    """An object on each line."""

    _STANDARD = frozenset([*vars(logging.makeLogRecord({})), "message", "asctime"])

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        for name, value in vars(record).items():
            if name not in self._STANDARD:
                line.setdefault(name, value)
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        elif record.stack_info:
            line["traceback"] = record.stack_info
        return json.dumps(line, default=as_plain, skipkeys=True)


def log_as_json() -> None:
    """Replaces the handlers that write there, as whatever reads it expects JSON on every line."""
    root, handler = logging.getLogger(), logging.StreamHandler()
    handler.setFormatter(_JsonLog())
    others = [each for each in root.handlers if getattr(each, "stream", None) is not sys.stderr]
    root.handlers = [*others, handler]
