"""Brings a database to the newest format, or lets a reader see it as if that had been done.

A migration only adds: the tables, columns and indexes that `tables.py` marks with its number. So
processes of an older release go on working beside it. A new database is one of format 0.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import Column, Index, MetaData, Table, cast, false, insert, null, select

from litequeue.store.engine.sql import Statement, dialect_for, locked, p
from litequeue.store.engine.sql_text import SqlText, Style
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema import format, tables

T = TypeVar("T")

_LOCK = Statement(locked(select(tables.meta.c.value).where(tables.meta.c.name == "format")))
_SET = Statement(insert(tables.meta).values(name=p.name, value=p.value))
_RECORD = Statement(insert(tables.migrations).values(number=p.number))

# A table's name where it is read from, with any alias. Before a dot, it only qualifies a column.
_SOURCE = re.compile(r"\b(litequeue_\w+)\b(?!\.)(?: AS (\w+))?")


def _since(part: Table | Column[Any]) -> int:
    return int(part.info.get("since", 1))


def table_names(found: int) -> set[str]:
    """The tables that a database of format `found` has."""
    return {name for name, table in tables.metadata.tables.items() if _since(table) <= found}


def upgrade(tx: Transaction, location: str) -> None:
    """Creates the schema or migrates it, unless another process was quicker."""
    if 0 < (found := format.check(tx, location)) < format.FORMAT:
        # A second opener waits here until the first has committed, and then finds nothing to do.
        # See test_many_openers_at_once_migrate_it_once.
        tx.all(_LOCK)
        found = format.check(tx, location)
    if format.is_outdated(found):
        migrate(tx, found)
    if not found:
        tx.run(_SET, name="format", value=format.BASE_FORMAT)
        tx.run(_SET, name="schedules", value=0)


@dataclass(frozen=True)
class Outdated:
    """A database that was opened in an older format, and may have been migrated since."""

    location: str

    def read(self, work: Callable[[Transaction], T], tx: Transaction) -> T:
        found = format.check(tx, self.location)
        return work(AsIfMigrated(tx, found) if found and format.is_outdated(found) else tx)

    def write(self, work: Callable[[Transaction], T], tx: Transaction) -> T:
        """Migrates first. If `work` fails, that is undone with it."""
        upgrade(tx, self.location)
        return work(tx)


def migrate(tx: Transaction, found: int) -> None:
    """Adds all that format `found` lacks."""
    for definition in _definitions(tx.style, found):
        tx.cursor.execute(definition)
    tx.run(_RECORD, number=format.FORMAT)


@cache
def _definitions(style: Style, found: int) -> tuple[str, ...]:
    from sqlalchemy.schema import CreateColumn, CreateIndex, CreateTable

    dialect = dialect_for(style)
    # Indexes are built here, on copies, because merely naming `postgresql_where` at import
    # would load that dialect for every SQLite user.
    metadata = MetaData()
    copies = {table: table.to_metadata(metadata) for table in tables.metadata.sorted_tables}
    definitions = []
    for table, copy in copies.items():
        if _since(table) > found:
            definitions.append(str(CreateTable(copy).compile(dialect=dialect)))
            continue
        for column in table.c:
            if _since(column) > found:
                added = CreateColumn(column).compile(dialect=dialect)
                definitions.append(f"ALTER TABLE {table.name} ADD COLUMN {added}")
    for each in tables.INDEXES:
        if max(each.since, _since(each.table)) > found:
            partial: dict[str, Any] = {f"{dialect.name}_where": each.where}
            columns = copies[each.table].c[*each.columns.split()]
            index = Index(f"{each.table.name}_{each.name}", *columns, unique=each.unique, **partial)
            definitions.append(str(CreateIndex(index).compile(dialect=dialect)))
    return tuple(definitions)


class AsIfMigrated(Transaction):
    """Reads a database of the older format `found`. Newer tables are empty, and columns blank.

    It puts a subquery in the place of each such table. Both planners see through that, and unlike
    a temporary view it needs no right to write.
    """

    def __init__(self, tx: Transaction, found: int) -> None:
        super().__init__(tx.cursor, tx.style, tx.now, tx.known_lanes)
        self._stand_ins = _stand_ins(tx.style, found)

    def run(self, statement: SqlText, /, **values: Any) -> int:
        text, names, _ = statement.render(self.style)
        self.cursor.execute(_SOURCE.sub(self._replace, text), [values[name] for name in names])
        return int(self.cursor.rowcount)

    def _replace(self, source: re.Match[str]) -> str:
        name, alias = source.groups()
        stand_in = self._stand_ins.get(name)
        return f"({stand_in}) AS {alias or name}" if stand_in else source[0]


@cache
def _stand_ins(style: Style, found: int) -> dict[str, str]:
    """For each table that format `found` lacks in whole or in part, a query of all its columns."""
    queries = {}
    for table in tables.metadata.sorted_tables:
        if _since(table) > found:
            queries[table.name] = select(*map(_blank, table.c)).where(false())
        elif any(_since(column) > found for column in table.c):
            queries[table.name] = select(*(_blank(c) if _since(c) > found else c for c in table.c))
    return {name: Statement(query).render(style).text for name, query in queries.items()}


def _blank(column: Column[Any]) -> Any:
    """What a migration would put in the column."""
    return cast(getattr(column.server_default, "arg", null()), column.type).label(column.name)
