"""Keeps the WAL and the database's file small: checkpoints, and `compact`.

We checkpoint while holding the write lock, in place of SQLite's automatic checkpoint. That one
races other processes' commits. Beside busy writers it never catches up, so the WAL grows, and
before SQLite 3.51.3 the race can corrupt the file.
"""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from litequeue.model import clock
from litequeue.model.errors import UnusableDatabase
from litequeue.store.engine.connections import ConnectionPool
from litequeue.store.engine.database import real_now_ns
from litequeue.store.engine.sqlite.open_files import FileLost, OpenFiles
from litequeue.store.engine.transaction import Transaction

#: The WAL is checkpointed when it passes this size, and then cut back to it.
WAL_LIMIT = 8 << 20
_CHECK_GAP = 0.005
# A sync takes half as long again while the file is growing, so small commits start it over early.
_SYNCED_COMMITS = 250


class Wal:
    def __init__(
        self,
        database: Path,
        connect: Callable[[], sqlite3.Connection],
        open_files: OpenFiles,
        synced: bool,
    ) -> None:
        self.path = f"{database}-wal"
        self.checkpointers = ConnectionPool(connect, 1, open_files.close)
        self._open_files = open_files
        self._next_check, self._checkpoint_at = 0.0, WAL_LIMIT
        self._synced, self._commits = synced, 0

    def tend(self, writer: sqlite3.Connection) -> None:
        """Call after a commit. That stands whatever happens here, and a later one tries again."""
        now = clock.awake()
        self._commits += self._synced
        if now < self._next_check:
            return
        self._next_check = now + _CHECK_GAP
        with suppress(OSError, sqlite3.Error, FileLost):
            size = os.stat(self.path).st_size
            if size <= WAL_LIMIT:
                self._checkpoint_at = WAL_LIMIT
            if size > self._checkpoint_at:
                self.checkpoint(writer)
                # If a reader pins the WAL, do not pay for a futile checkpoint at every commit.
                self._checkpoint_at = size + WAL_LIMIT // 16
            elif self._commits >= _SYNCED_COMMITS:
                self.checkpoint(writer)

    def checkpoint(self, writer: sqlite3.Connection) -> bool:
        """Returns whether the whole WAL is now in the database's file."""
        [pooled] = self.checkpointers.all
        try:
            writer.execute("BEGIN IMMEDIATE")
            with pooled.lock:
                connection = self._open_files.connection(pooled)
                report = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            [(busy, frames, copied)], self._commits = report, 0
            return not busy and frames == copied
        finally:
            writer.rollback()

    def written_within(self, seconds: float) -> bool:
        """Whether any process has written to it in the last so many seconds."""
        try:
            return real_now_ns() - os.stat(self.path).st_mtime_ns < seconds * 1e9
        except OSError:
            return False

    def close(self) -> None:
        self.checkpointers.close()


# Compacting, which gives a database's free pages back to the disk.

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
    # when it cannot get the write lock it goes on without, and so races other processes' commits.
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
