"""Turns SQLAlchemy Core statements into text for the driver, once each.

Constants are written into the text, so that the planner can match partial indexes. Whatever comes
from a user goes in through `p`, and never any other way.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import (
    ColumnClause,
    ColumnElement,
    FromClause,
    FunctionElement,
    Select,
    column,
    literal_column,
    quoted_name,
    table,
)
from sqlalchemy.dialects import registry
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import ClauseElement

from litequeue.store.engine.sql_text import SqlText, Style
from litequeue.store.engine.sql_text import to_json as to_json

_Rows = TypeVar("_Rows", bound=Select[Any])


class _Parameters:
    def __getattr__(self, name: str) -> ColumnClause[Any]:
        return literal_column(f"${name}")


#: `p.name` is the value passed as `name=` when the statement runs.
p = _Parameters()


class Either(ColumnElement[Any]):
    """An expression that each dialect spells in its own way."""

    inherit_cache = False

    def __init__(self, sqlite: ColumnElement[Any], postgresql: ColumnElement[Any]) -> None:
        self.forms = {"sqlite": sqlite, "postgresql": postgresql}


@compiles(Either)
def _compile_either(element: Either, compiler: Any, **options: Any) -> str:
    return str(compiler.process(element.forms[compiler.dialect.name], **options))


class ByteLength(FunctionElement[int]):
    """The bytes of a text."""

    inherit_cache = False


@compiles(ByteLength)
def _compile_byte_length(element: ByteLength, compiler: Any, **options: Any) -> str:
    # PostgreSQL's `length` would fetch the whole value, and SQLite before 3.43 has nothing else.
    form = "length(CAST({} AS BLOB))" if compiler.dialect.name == "sqlite" else "octet_length({})"
    return form.format(compiler.process(element.clauses, **options))


def among(value: ColumnElement[Any], name: str = "ids") -> ColumnElement[bool]:
    """Whether `value` is in a list of integers, which is passed as `name=to_json(ids)`."""
    return Either(
        value.op("IN")(literal_column(f"(SELECT value FROM json_each(${name}))")),
        value.op("=")(literal_column(f"ANY(CAST(translate(${name}, '[]', '{{}}') AS BIGINT[]))")),
    )


def unindexed(integer: ColumnElement[int]) -> ColumnElement[int]:
    """The same value, in a form for which neither planner can use an index."""
    return integer + 0


def locked(rows: _Rows, *, skip: bool = False) -> _Rows:
    """Locks the rows against other writers, or with `skip` leaves out those that are locked.

    It gets past `kept`, which only stands in the way of deleting them.
    """
    return rows.with_for_update(key_share=True, skip_locked=skip)


def kept(rows: _Rows) -> _Rows:
    """Keeps the rows from being deleted, and from nothing else."""
    return rows.with_for_update(read=True, key_share=True)


def given(width: int) -> FromClause:
    """The rows passed to `Transaction.many`, as a table of `column1`, `column2` and so on."""
    columns: list[ColumnClause[Any]] = [column(f"column{n + 1}") for n in range(width)]
    return table(quoted_name("(VALUES ($rows))", quote=False), *columns).alias("given")


@cache
def dialect_for(style: Style) -> Any:
    return registry.load("sqlite" if style == "qmark" else "postgresql.psycopg")()


class Statement(SqlText):
    """`row` names the columns whose types the `given` rows have. `tail` is appended as it is."""

    def __init__(
        self, clause: ClauseElement, *, row: Iterable[ColumnElement[Any]] = (), tail: str = ""
    ) -> None:
        super().__init__("")  # The text is compiled at its first use.
        self._clause, self._row, self._tail = clause, tuple(row), tail
        self._compiled: dict[Style, str] = {}

    def _text(self, style: Style, rows: int) -> str:
        if style not in self._compiled:
            compiled = self._clause.compile(
                dialect=dialect_for(style), compile_kwargs={"literal_binds": True}
            )
            self._compiled[style] = f"{compiled} {self._tail}"
        return self._compiled[style]

    def _typed_cells(self) -> list[str]:
        return [f"CAST($cell AS {column.type})" for column in self._row]
