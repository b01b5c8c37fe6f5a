"""SQL as text, with `$name` for each parameter, and its form for each driver.

A statement is written in one of three ways:

- `sql.Statement`, built with SQLAlchemy Core, is the usual one.
- `SqlText` is for what Core cannot say, and for opening a database and enqueueing a plain job,
  which load no SQLAlchemy.
- `InsertRows` is the `SqlText` that inserts many rows.

Only SQL that is for one dialect and takes nothing from a user, such as DDL, goes straight to
`Transaction.cursor`.
"""

import itertools
import re
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

import msgspec

#: A driver's placeholders. "qmark" is SQLite's; the others are PostgreSQL drivers'.
Style = Literal["qmark", "format", "numeric_dollar"]

#: Stands for the counter shard of the connection that runs the statement. It is in capitals, which
#: no parameter's name has.
SHARD = "$SHARD"

_encode = msgspec.json.Encoder().encode
_PARAMETER = re.compile(r"\$([a-z_]+)")


def to_json(value: object) -> str:
    return _encode(value).decode()


class Rendered(NamedTuple):
    """A statement's text, and the names of its parameters before and after any given rows."""

    text: str
    before: tuple[str, ...]
    after: tuple[str, ...]


class SqlText:
    """A statement. In it, `$rows` stands for the rows given to `Transaction.many`."""

    def __init__(self, text: str, *, postgresql: str | None = None) -> None:
        """With `postgresql`, which is that dialect's own text, `text` is SQLite's."""
        self._source, self._postgresql = text, postgresql or text
        self.render = cache(self._render)

    def _text(self, style: Style, rows: int) -> str:
        return self._source if style == "qmark" else self._postgresql

    def _typed_cells(self) -> Sequence[str]:
        """For each column of the given rows, SQL that gives `$cell` that column's type."""
        return ()

    def _render(self, style: Style, rows: int = 0) -> Rendered:
        shard = "0" if style == "qmark" else "pg_backend_pid()"
        text = self._text(style, rows).replace(SHARD, shard)
        before, _, after = text.partition("$rows")
        typed = self._typed_cells()
        values = [", ".join(["$cell"] * len(typed))] * rows
        if values and style != "qmark":
            # PostgreSQL cannot tell the type of a placeholder in VALUES, but goes by the first row.
            values[0] = ", ".join(typed)
        text = text.replace("$rows", "), (".join(values))
        numbers = itertools.count(1)
        mark = {"qmark": "?", "format": "%s", "numeric_dollar": "${}"}[style]
        text = _PARAMETER.sub(lambda _: mark.format(next(numbers)), text)
        return Rendered(text, *(tuple(_PARAMETER.findall(part)) for part in (before, after)))


class InsertRows(SqlText):
    """Inserts given rows of the columns `names`, each also with the `shared` values, as SQL."""

    def __init__(self, table: str, names: Sequence[str], tail: str = "", **shared: str) -> None:
        columns = ", ".join(f'"{name}"' for name in [*names, *shared])
        super().__init__(f"INSERT INTO {table} ({columns})")
        self._table, self._names, self._shared, self._tail = table, names, shared.values(), tail

    def _text(self, style: Style, rows: int) -> str:
        shared = "".join(f", {value}" for value in self._shared)
        if rows == 1:  # SQLite runs plain VALUES a quarter faster.
            return f"{self._source} VALUES ($rows{shared}) {self._tail}"
        # Without a WHERE, SQLite reads a following ON CONFLICT as part of a join.
        source = f"SELECT given.*{shared} FROM (VALUES ($rows)) AS given WHERE 1 = 1"
        return f"{self._source} {source} {self._tail}"

    def _typed_cells(self) -> Sequence[str]:
        # A null of the column's own type lends it that type, which we then need not know.
        return [f'COALESCE($cell, (NULL::{self._table})."{name}")' for name in self._names]
