"""Creates the schema."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import Index, MetaData, insert

from litequeue.store.engine.sql import Statement, dialect_for, p
from litequeue.store.engine.sql_text import Style
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema import format, tables

T = TypeVar("T")

_SET = Statement(insert(tables.meta).values(name=p.name, value=p.value))


def table_names(found: int) -> set[str]:
    """The tables that a database of format `found` has."""
    return set(tables.metadata.tables)


def upgrade(tx: Transaction, location: str) -> None:
    """Creates the schema, unless another process was quicker."""
    if not format.check(tx, location):
        for definition in _definitions(tx.style):
            tx.cursor.execute(definition)
        tx.run(_SET, name="format", value=format.FORMAT)
        tx.run(_SET, name="schedules", value=0)


@dataclass(frozen=True)
class Outdated:
    """A database that was opened in an older format, and may have been migrated since."""

    location: str

    def read(self, work: Callable[[Transaction], T], tx: Transaction) -> T:
        return work(tx)

    def write(self, work: Callable[[Transaction], T], tx: Transaction) -> T:
        return work(tx)


@cache
def _definitions(style: Style) -> tuple[str, ...]:
    from sqlalchemy.schema import CreateIndex, CreateTable

    dialect = dialect_for(style)
    # Indexes are built here, on copies, because merely naming `postgresql_where` at import
    # would load that dialect for every SQLite user.
    metadata = MetaData()
    copies = {table: table.to_metadata(metadata) for table in tables.metadata.sorted_tables}
    definitions = [str(CreateTable(copy).compile(dialect=dialect)) for copy in copies.values()]
    for each in tables.INDEXES:
        partial: dict[str, Any] = {f"{dialect.name}_where": each.where}
        columns = copies[each.table].c[*each.columns.split()]
        index = Index(f"{each.table.name}_{each.name}", *columns, unique=each.unique, **partial)
        definitions.append(str(CreateIndex(index).compile(dialect=dialect)))
    return tuple(definitions)
