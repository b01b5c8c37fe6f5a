"""Gives a database's free pages back to the disk."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from litequeue.model.errors import UnusableDatabase
from litequeue.store.engine.sqlite.wal import WAL_LIMIT, Wal
from litequeue.store.engine.transaction import Transaction

# VACUUM numbers the rows of these afresh. It keeps a rowid that is a key, or that an index holds.
_KEYLESS = """
SELECT name FROM sqlite_master AS t
WHERE type = 'table' AND rootpage > 0 AND name NOT GLOB 'sqlite_*' AND name NOT GLOB 'litequeue_*'
    AND NOT EXISTS (SELECT 1 FROM pragma_table_info(t.name) WHERE pk)
    AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name))
"""


def size(path: Path) -> int:
    """The bytes that the file and its WAL take."""
    total = 0
    for name in (path, f"{path}-wal"):
        with suppress(FileNotFoundError):
            total += os.stat(name).st_size
    return total


def refuse_to_renumber(tx: Transaction) -> None:
    """Raises if VACUUM would change a rowid in one of the application's tables."""
    tables = [name for (name,) in tx.cursor.execute(_KEYLESS).fetchall() if _has_gaps(tx, name)]
    if tables:
        raise UnusableDatabase(
            f"Compacting would change the rowids of the application's table {', '.join(tables)}, "
            "so nothing was done. Give such a table an index or an INTEGER PRIMARY KEY, either of "
            "which keeps them, and compact again."
        )


def _has_gaps(tx: Transaction, table: str) -> bool:
    tx.cursor.execute("SELECT lower(name) FROM pragma_table_xinfo(?)", [table])
    columns = {name for (name,) in tx.cursor.fetchall()}
    # A column can take any of the rowid's names. If all are taken, no query can see it.
    for rowid in {"rowid", "_rowid_", "oid"} - columns:
        quoted = table.replace('"', '""')
        tx.cursor.execute(f'SELECT min({rowid}) <> 1 OR max({rowid}) <> count(*) FROM "{quoted}"')
        return bool(tx.cursor.fetchall()[0][0])
    return False


def rewrite(writer: sqlite3.Connection, check: Callable[[], None]) -> None:
    """Writes a packed copy of the whole database into the WAL, in one transaction.

    `check` may raise to prevent that. It is called once no one else can write.
    """
    failures: list[BaseException | None] = []

    # VACUUM cannot run inside a transaction of ours, so a check before it could be outdated by the
    # time that it has the lock. But it has that when it asks leave for its first insert.
    def authorize(action: int, *_: object) -> int:
        if action == sqlite3.SQLITE_INSERT and not failures:
            try:
                check()
                failures.append(None)
            except BaseException as error:  # The sqlite3 module would swallow it.
                failures.append(error)
        return sqlite3.SQLITE_DENY if any(failures) else sqlite3.SQLITE_OK

    writer.execute("PRAGMA temp_store = FILE")  # Or the copy would be built in memory.
    writer.set_authorizer(authorize)
    try:
        writer.execute("VACUUM")
    except sqlite3.Error:
        if failures and failures[0]:
            raise failures[0] from None
        raise
    finally:
        writer.set_authorizer(None)
        writer.execute("PRAGMA temp_store = MEMORY")


def shrink(writer: sqlite3.Connection, wal: Wal) -> bool:
    """Moves the WAL into the file, and cuts both. Returns False if a reader is in the way."""
    if not wal.checkpoint(writer):
        return False
    # The next write starts the WAL over and cuts it. A TRUNCATE checkpoint would do so too, but
    # when it cannot get the write lock it goes on without, which `wal.py` explains is unsafe.
    writer.execute("PRAGMA journal_size_limit = 0")
    try:
        writer.execute("BEGIN IMMEDIATE")
        [(version,)] = writer.execute("PRAGMA user_version").fetchall()
        writer.execute(f"PRAGMA user_version = {version}")  # A write that changes nothing.
        writer.execute("COMMIT")
    finally:
        writer.rollback()
        writer.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT}")
    return os.stat(wal.path).st_size <= WAL_LIMIT
