"""Notices when the files that our connections have open are no longer the ones at their paths.

SQLite does not: it goes on committing to a deleted file. And when its last connection closes, it
copies its WAL into the database and deletes whatever is then named -wal, even another process's.
"""

import errno
import os
import sqlite3
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from litequeue.model import clock
from litequeue.model.errors import UnusableDatabase
from litequeue.store.engine.connections import PooledConnection
from litequeue.store.engine.sqlite import errors
from litequeue.store.engine.sqlite.lasting_locks import LastingLocks, close_spares
from litequeue.system import files
from litequeue.system.files import Identity

# Seconds: more than one tick of the clock by which the usual file systems stamp their changes.
_TICK = 0.02
_FOR_THE_DATABASE = (
    "Stop every process that uses it. Then put it back, or remove any -wal and -shm files that "
    "it left behind, and start again."
)
_FOR_THE_WAL = (
    "The latest jobs may be lost. Stop every process that uses the database before you start "
    "any again, and run `litequeue doctor` on it."
)


class FileLost(UnusableDatabase):
    """The database, its -wal or its -shm was deleted, moved or replaced while it was open."""


class _FolderWatch:
    """Deleting or renaming a file changes its folder's time, so one `stat` can stand for three."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._stamp: tuple[int, int] | None = None
        self._changed_at = self._looked_at = 0.0

    def may_have_changed(self) -> bool:
        try:
            status = os.stat(self._path)
        except OSError:
            return True
        stamp, now = (status.st_ino, status.st_ctime_ns), clock.awake()
        if stamp != self._stamp:
            self._changed_at, self._stamp = now, stamp
        # Two changes in one tick leave the same time, so a new time proves nothing until it has
        # aged. And we look once a tick anyway, for file systems whose ticks are longer.
        if self._looked_at < self._changed_at + _TICK or now > self._looked_at + _TICK:
            self._looked_at = now
            return True
        return False


class OpenFiles:
    """One database's files. Once it has lost any, it refuses everything for good."""

    def __init__(self, path: Path, durable: bool) -> None:
        self._path, self._folder, self._durable = path, _FolderWatch(path.parent), durable
        self.locks = LastingLocks(path)
        self._lost: str | None = None
        self._mutex = threading.Lock()
        # The connections that have the WAL open. The last one to close, in any process, rightly
        # deletes the -wal and the -shm, so those are expected only while we have one.
        self._in_wal: set[sqlite3.Connection] = set()
        self._expected: dict[str, Identity | None] = {}

    def begin(self) -> None:
        """Call once the database's file exists."""
        if files.OPEN_FILES_CAN_VANISH:
            self._expected = {str(self._path): files.identity(self._path)}

    @property
    def in_wal(self) -> bool:
        return bool(self._in_wal)

    def check(self) -> None:
        """Raises `FileLost` if it should. This is on the path of every enqueue."""
        if self._expected and self._folder.may_have_changed():
            self._compare()
        if self._lost:
            raise FileLost(self._lost)

    def _compare(self) -> None:
        expected = self._expected
        for name, identity in expected.items():
            try:
                found = files.identity(name)
            except OSError:
                continue  # Out of our sight, which is not to say gone.
            # If `_expected` is new, another thread has just closed our last connection.
            if (found is None or found != identity) and expected is self._expected:
                self._lost = self._lost or self._describe(name, found)

    def _describe(self, name: str, found: Identity | None) -> str:
        fate = "deleted or moved" if found is None else "replaced by another file"
        advice = _FOR_THE_DATABASE if name == str(self._path) else _FOR_THE_WAL
        return f"{name} was {fate} while process {os.getpid()} had it open. {advice}"

    def connection(self, pooled: PooledConnection[sqlite3.Connection]) -> sqlite3.Connection:
        """The connection, if it is safe to use."""
        self.check()  # First, as a new connection would make a new -wal in place of a lost one.
        connection = pooled.connection()
        if connection not in self._in_wal:
            self._watch(connection)
        return connection

    def _watch(self, connection: sqlite3.Connection) -> None:
        connection.executescript("PRAGMA schema_version")  # A read, which opens any WAL.
        if connection.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
            return
        with self._mutex, suppress(OSError):
            if not self._in_wal:
                self._join_wal()
            self._in_wal.add(connection)
        self._compare()
        self.check()

    def _join_wal(self) -> None:
        # A writer that is killed before its sync leaves a commit in the system's cache alone. No
        # one sees it until a first connection reads the whole WAL, as ours may just have done.
        # Without this, any call could report a job, a result or a step that a power cut undoes.
        self.sync_wal()
        names = [f"{self._path}-wal", f"{self._path}-shm"]
        found = {name: files.identity(name) for name in names}
        # In a read-only folder, SQLite can do without the -shm.
        if self._expected and (all(found.values()) or os.access(self._path.parent, os.W_OK)):
            self._expected = self._expected | found
        for name in names:
            files.share_with_group(name, self._path)  # SQLite copies only the mode.
        self.locks.take()

    def sync_wal(self) -> None:
        """Puts every commit so far on the disk, whoever made it. SQLite has no lock on the -wal."""
        try:
            if self._durable and os.stat(wal := f"{self._path}-wal").st_size:
                files.sync(wal)
        except OSError as error:
            # With no -wal, all is in the database. The others mean that we may only look.
            if error.errno not in (errno.ENOENT, errno.EACCES, errno.EROFS, errno.EINVAL):
                raise errors.like_sqlites(sqlite3.SQLITE_IOERR, str(error)) from error

    def close(self, connection: sqlite3.Connection) -> None:
        """Closes a connection, without harm to files that have taken the place of ours.

        If ours are merely deleted, SQLite's last checkpoint is welcome: it runs only when no other
        process has the database open, and it saves the jobs in the deleted WAL.
        """
        with self._mutex, ExitStack() as afterwards:
            if self._superseded():
                # Only the last connection checkpoints, and a read-only one cannot.
                with suppress(sqlite3.Error):
                    last = sqlite3.connect(
                        f"{files.as_uri(self._path)}?mode=ro", uri=True, timeout=0
                    )
                    afterwards.enter_context(closing(last))
                    last.executescript("PRAGMA schema_version")
            self._in_wal.discard(connection)
            if not self._in_wal:
                self._expected = dict(list(self._expected.items())[:1])
                self.locks.release()
            connection.close()
            close_spares()

    def _superseded(self) -> bool:
        """Whether the database has a -wal or a -shm other than ours."""
        with suppress(OSError):
            found = [(files.identity(name), ours) for name, ours in self._expected.items()]
            # If the database itself has moved, SQLite sees that, and leaves everything alone.
            if found and found[0][0] == found[0][1]:
                return any(now not in (None, ours) for now, ours in found[1:])
        return False

    def abandon(self) -> None:
        """Call before Python closes the connections by itself, which would not go by `close`."""
        if self._superseded():
            self._lost = self._lost or self._describe(f"{self._path}-wal", None)
            for connection in list(self._in_wal):
                self.close(connection)
        self.locks.release()  # Or the last connection would leave its WAL behind.
