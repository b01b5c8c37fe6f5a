"""How every command prints: tables, JSON and the log. Users' text always stays text."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from litequeue.model.text import printable

if TYPE_CHECKING:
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
    from rich.table import Table

    result = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*map(cell, row))
    return result


def show(*renderables: object) -> None:
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # In a pipe, a row stays one line.
    for each in renderables:
        console.print(each)


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("litequeue").setLevel(logging.INFO)
