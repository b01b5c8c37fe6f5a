"""Gives a database the tables and indexes of `tables.py`, whichever it has now.

`expand` adds all that is missing, and `contract` removes what is left over. In between, a migration
can read the old columns and write the new ones. The application's own objects stay as they are.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Index, MetaData
from sqlalchemy.schema import CreateColumn, CreateIndex, CreateTable

from litequeue.store.engine.sql import Either, dialect_for
from litequeue.store.engine.sql_text import SqlText, Style
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema import tables

_COLUMNS = SqlText(
    "SELECT name FROM pragma_table_info($table)",
    postgresql="SELECT attname FROM pg_attribute "
    "WHERE attrelid = to_regclass($table) AND attnum > 0 AND NOT attisdropped",
)
_SQLITE_DEFINITION = SqlText("SELECT sql FROM sqlite_master WHERE type = 'table' AND name = $table")
_SQLITE_ATTACHED = SqlText(
    "SELECT sql FROM sqlite_master "
    "WHERE lower(tbl_name) = $table AND type IN ('index', 'trigger') AND sql IS NOT NULL"
)
# What makes a table that does not exist yet belong to the same roles as the table of jobs.
_POSTGRES_RIGHTS = SqlText("""
SELECT 'OWNER', relowner::regrole::text FROM pg_class
WHERE oid = 'litequeue_jobs'::regclass AND pg_get_userbyid(relowner) != current_user
UNION ALL
SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
FROM pg_class, aclexplode(relacl) WHERE oid = 'litequeue_jobs'::regclass
""")


@dataclass(frozen=True, slots=True)
class _Definition:
    """A table in SQL. Its columns and indexes are by name."""

    create: str
    #: Each as it is added to a table that has rows.
    columns: dict[str, str]
    #: The defaults that are no constants. Such a column is added with 0, which the old rows keep.
    computed: dict[str, str]
    indexes: dict[str, str]


@cache
def _definitions(style: Style) -> dict[str, _Definition]:
    def sql(element: Any) -> str:
        return str(element.compile(dialect=dialect)).strip()

    dialect, metadata, found = dialect_for(style), MetaData(), {}
    for table in tables.metadata.sorted_tables:
        # Indexes are built here, on a copy, because merely naming `postgresql_where` at import
        # would load that dialect for every SQLite user.
        copy, indexes = table.to_metadata(metadata), {}
        for each in (each for each in tables.INDEXES if each.table is table):
            name, columns = f"{table.name}_{each.name}", copy.c[*each.columns.split()]
            partial: dict[str, Any] = {f"{dialect.name}_where": each.where}
            indexes[name] = sql(CreateIndex(Index(name, *columns, unique=each.unique, **partial)))
        added = {column.name: sql(CreateColumn(column)) for column in copy.c}
        computed = {}
        for column in copy.c:
            if isinstance(default := getattr(column.server_default, "arg", None), Either):
                added[column.name] = f'"{column.name}" {sql(column.type)} DEFAULT 0 NOT NULL'
                computed[column.name] = sql(default)
        found[table.name] = _Definition(sql(CreateTable(copy)), added, computed, indexes)
    return found


def columns_of(tx: Transaction, table: str) -> set[str]:
    """Empty if there is no such table."""
    return set(tx.column(_COLUMNS, table=table))


def create(tx: Transaction) -> None:
    """For a database that has none of our tables."""
    for definition in _definitions(tx.style).values():
        tx.cursor.execute(definition.create)
    _create_indexes(tx)


def expand(tx: Transaction, old_indexes: Collection[str]) -> None:
    """Adds the missing tables and columns. Until `contract`, only primary keys have an index."""
    for index in old_indexes:
        tx.cursor.execute(f"DROP INDEX IF EXISTS {index}")
    rights = tx.all(_POSTGRES_RIGHTS) if tx.dialect == "postgresql" else []
    for table, definition in _definitions(tx.style).items():
        if present := columns_of(tx, table):
            for name, column in definition.columns.items():
                if name not in present:
                    tx.cursor.execute(f"ALTER TABLE {table} ADD COLUMN {column}")
            continue
        tx.cursor.execute(definition.create)
        for right, role in rights:
            if right == "OWNER":
                tx.cursor.execute(f"ALTER TABLE {table} OWNER TO {role}")
            else:
                tx.cursor.execute(f"GRANT {right} ON {table} TO {role}")


def contract(tx: Transaction, old_tables: Collection[str]) -> None:
    """Drops the tables and columns that the format no longer has, and builds the indexes."""
    for table in old_tables:
        if table not in tables.metadata.tables:
            tx.cursor.execute(f"DROP TABLE IF EXISTS {table}")
    for table, definition in _definitions(tx.style).items():
        if tx.dialect == "postgresql":
            for name in columns_of(tx, table).difference(definition.columns):
                tx.cursor.execute(f'ALTER TABLE {table} DROP COLUMN "{name}"')
            for name, default in definition.computed.items():
                tx.cursor.execute(f'ALTER TABLE {table} ALTER "{name}" SET DEFAULT {default}')
        elif tx.column(_SQLITE_DEFINITION, table=table) != [definition.create]:
            _rebuild(tx, table, definition)
    _create_indexes(tx)


def _rebuild(tx: Transaction, table: str, definition: _Definition) -> None:
    """Copies an SQLite table into a new one.

    SQLite's own DROP COLUMN fails if any view in the file is broken, and corrupts files in some
    versions that we support.
    """
    run, attached = tx.cursor.execute, tx.column(_SQLITE_ATTACHED, table=table)
    names = ", ".join(f'"{name}"' for name in definition.columns)
    # Or the application's views, triggers and foreign keys would follow the table to its new name.
    run("PRAGMA legacy_alter_table = ON")
    run(f"ALTER TABLE {table} RENAME TO litequeue_old")
    run("PRAGMA legacy_alter_table = OFF")
    run(definition.create)
    # The highest id ever given, which may be that of a job that has been deleted.
    run("UPDATE sqlite_sequence SET name = ? WHERE name = 'litequeue_old'", [table])
    run(f"INSERT INTO {table} ({names}) SELECT {names} FROM litequeue_old")
    run("DROP TABLE litequeue_old")
    for statement in attached:  # Only now, so that no trigger takes the copied rows for new ones.
        run(statement)


def _create_indexes(tx: Transaction) -> None:
    for definition in _definitions(tx.style).values():
        for statement in definition.indexes.values():
            tx.cursor.execute(statement)
