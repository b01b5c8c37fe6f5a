"""SQL as text, with `$name` for each parameter, and its form for each driver.

Opening a database and enqueueing a plain job need only this, and so never load SQLAlchemy. All
other statements are built with `sql.py`.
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

    def __init__(self, text: str) -> None:
        self._source = text
        self.render = cache(self._render)

    def _text(self, style: Style, rows: int) -> str:
        return self._source

    def _row_types(self, style: Style) -> Sequence[str | None]:
        """The SQL type of each column of the given rows, or None where the driver needs none."""
        return ()

    def _render(self, style: Style, rows: int = 0) -> Rendered:
        shard = "0" if style == "qmark" else "pg_backend_pid()"
        text = self._text(style, rows).replace(SHARD, shard)
        before, _, after = text.partition("$rows")
        # PostgreSQL cannot tell the type of a placeholder in VALUES.
        row = ", ".join(f"CAST($cell AS {t})" if t else "$cell" for t in self._row_types(style))
        text = text.replace("$rows", "), (".join([row] * rows))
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

    def _row_types(self, style: Style) -> Sequence[str | None]:
        if style == "qmark":
            return [None] * len(self._names)
        from litequeue.store.schema.tables import metadata  # PostgreSQL has loaded it already.

        return [str(metadata.tables[self._table].c[name].type) for name in self._names]
