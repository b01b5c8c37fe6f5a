"""How every command prints: tables, JSON and the log. Users' text always stays text."""

import json
import logging
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from litequeue.model.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat()
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, default=_plain, indent=2))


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
    """A command to paste. A URL may hold a password, so it is never repeated."""
    target = "DB" if "://" in database else database
    line = shlex.join(["litequeue", command, target, *map(str, words)])
    return verbatim(f"  $ {printable(line)}", "cyan")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def qualified(namespace: str, name: str) -> str:
    """The name of a queue or a schedule, with its namespace unless that is the default."""
    return name if namespace == "default" else f"{namespace}/{name}"


class _TextLog(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n\t")


class _JsonLog(logging.Formatter):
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
        return json.dumps(line, default=_plain, skipkeys=True)


def log_to_stderr(*, as_json: bool = False) -> None:
    """Shows our log. Handlers and a level that the application has set up stay."""
    root, ours = logging.getLogger(), logging.getLogger("litequeue")
    ours.setLevel(ours.level or logging.INFO)
    handler = logging.StreamHandler()
    if as_json:
        handler.setFormatter(_JsonLog())
        # Whatever reads the stream expects JSON on every line.
        others = [each for each in root.handlers if getattr(each, "stream", None) is not sys.stderr]
        root.handlers = [*others, handler]
    else:
        handler.setFormatter(_TextLog("%(asctime)s %(levelname)s %(message)s"))
        logging.basicConfig(handlers=[handler])
