"""Transactions on SQLite: one writing connection per process, and a few readers."""

import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

from litequeue.model import clock
from litequeue.model.errors import DatabaseUnavailable, DuplicateJob, InvalidValue, UnusableDatabase
from litequeue.store.engine import connections
from litequeue.store.engine.borrowed import Borrowed, another_database
from litequeue.store.engine.changes import Listener
from litequeue.store.engine.connections import ConnectionPool, PooledConnection
from litequeue.store.engine.database import (
    Database,
    Hold,
    Work,
    WorkerLock,
    deadline_for,
    real_now_ns,
)
from litequeue.store.engine.sql_text import SqlText
from litequeue.store.engine.sqlite import errors, files, wal
from litequeue.store.engine.sqlite.group_commit import GroupCommit, StillWaiting
from litequeue.store.engine.sqlite.open_files import FileLost, OpenFiles
from litequeue.store.engine.sqlite.wal import WAL_LIMIT, Wal
from litequeue.store.engine.sqlite.worker_lock import (
    FileHold,
    FileListener,
    FileWorkerLock,
    WorkerFolder,
)
from litequeue.store.engine.transaction import Access, NeedsSync, Transaction
from litequeue.system.files import as_uri, sync_name
from litequeue.system.threads import switches_quickly

T = TypeVar("T")

_ANY_READ = SqlText("SELECT count(*) FROM sqlite_master")
# It takes the write lock, and comes first: SQLite does not wait when a read turns into a write.
_EMPTY_WRITE = "UPDATE litequeue_meta SET value = value WHERE 0"
# Seconds that a worker's write may keep losing the lock to others' commits before that is an error.
_LONGEST_IN_A_CROWD = 5.0

_BOOK = SqlText(
    """
    INSERT INTO litequeue_meta (name, value) SELECT 'rest_until', $earliest + $length
    WHERE EXISTS (
        SELECT 1 FROM sqlite_master
        WHERE type = 'table' AND name NOT GLOB 'litequeue_*' AND name NOT GLOB 'sqlite_*'
    )
    ON CONFLICT (name) DO UPDATE
    SET value = min(max(value + $owed + $length, excluded.value), $latest)
    RETURNING value
    """
)


class _Rests:
    """Leaves a file that has tables of the application's free for more than half of the time.

    The application's writes wait in SQLite's busy handler, which tries only eight times in 80 ms,
    and so misses short gaps. If each of our processes rested by itself, they would fill each
    other's gaps. So every write books its time and its rest in the file, after those before it.
    """

    # What a write books, as a multiple of the time for which it holds the lock.
    _MULTIPLE = 2.5
    # Microseconds. Writes may come back to back for this long, so that a lone job is not delayed.
    _BURST = 5000
    # No rest is longer, even if the clock is set back.
    _LONGEST = 250_000

    def __init__(self) -> None:
        self._until = self._booked_at = self._owed = 0

    @staticmethod
    def _now() -> int:
        return real_now_ns() // 1000

    def begin(self, access: Access) -> int | None:
        """The time, if this write is to be booked.

        The application's own calls, such as enqueues or a loop of cancels, take no rests. If they
        booked any, it is the workers who would wait.
        """
        if access is Access.APPEND:
            return None
        now = self._now()
        return None if self._BURST < self._until - now <= self._LONGEST else now

    def book(self, tx: Transaction, began: int) -> None:
        now = self._booked_at = self._now()
        row = tx.first(
            _BOOK,
            earliest=began - self._BURST,
            latest=now + self._LONGEST,
            length=self._with_rest(now - began),
            owed=self._owed,
        )
        self._until = row[0] if row else 0

    def note_commit(self) -> None:
        """Its time is known only now, so the next write books it."""
        self._owed = self._with_rest(self._now() - self._booked_at)

    def _with_rest(self, held: int) -> int:
        return min(round(max(held, 0) * self._MULTIPLE), self._LONGEST)

    def seconds_left(self) -> float:
        return min(self._until - self._now(), self._LONGEST) / clock.SECOND


class SQLite(Database):
    concurrent, version_sees_every_commit = False, True
    _driver_error = sqlite3.Error

    def __init__(self, path: Path, *, durable: bool, create: bool) -> None:
        super().__init__(str(path))
        self.path = path
        self._durable, self._create = durable, create
        self._folder = WorkerFolder(path)
        self._files = OpenFiles(path, durable)
        weakref.finalize(self, self._files.abandon)
        self._writers = ConnectionPool(self._connect_writer, 1, self._files.close)
        self._wal = Wal(path, self._connect, self._files, durable)
        self._readers = ConnectionPool(self._connect_reader, 4, self._files.close)
        # Its own connection, as `data_version` means nothing on another.
        self._listening = ConnectionPool(self._connect_listener, 1, self._files.close)
        self._listeners_opened = 0
        self._writer = self._writers.all[0]
        self._line = GroupCommit(self._transact, self._retry, errors.cause)
        # `data_version` is blind to the writer's own commits, so they are counted here.
        self._wake_count = 0
        self._rests = _Rests()
        # Whether the latest write made no sync, as when it changed nothing.
        self._unsynced = False
        # Whether the writer's connection may still be set to skip syncs.
        self._skips_sync = False

    def first_read(self, work: Work[T]) -> T:
        if sqlite3.sqlite_version_info < (3, 35):
            raise UnusableDatabase(
                f"litequeue needs SQLite 3.35, and this Python has {sqlite3.sqlite_version}."
            )
        if not self._create:
            self._folder.raise_any_error()
        files.prepare(self.path, self._create)
        self._files.begin()
        return self.read(work)

    def prepare_for_writes(self, is_new: bool) -> None:
        if self._durable and is_new:
            sync_name(self.path)  # Before the tables, by which others know that it is done.
        # The switch ignores `busy_timeout` beside a writer, so it needs our own retries.
        self._retry(self._switch_to_wal, deadline_for())

    def _switch_to_wal(self) -> None:
        with self._writer.lock:
            connection = self._writer.connection()
            # It only affects a new file. A commit writes whole pages, and ours change few bytes.
            connection.execute("PRAGMA page_size = 2048")
            [(mode,)] = connection.execute("PRAGMA journal_mode = WAL").fetchall()
        if mode != "wal":
            raise UnusableDatabase(f"{self.path} cannot use WAL mode. Move it to a local disk.")

    def _connect(self, mode: str = "rw") -> sqlite3.Connection:
        if connections.inherited(self.path):
            raise UnusableDatabase(
                f"This process was forked while another connection had {self.path} open, and "
                "SQLite would lose its writes. Close the application's own connections to that "
                "file before forking."
            )
        connection = sqlite3.connect(
            f"{as_uri(self.path)}?mode={mode}",
            uri=True,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        # By default one damaged value would fail every query that meets it, and stop its lane.
        connection.text_factory = methodcaller("decode", "utf-8", "backslashreplace")
        try:
            connection.executescript(
                f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'};"
                f"PRAGMA fullfsync = ON; PRAGMA journal_size_limit = {WAL_LIMIT};"
                "PRAGMA wal_autocheckpoint = 0; PRAGMA temp_store = MEMORY;"
                # Some builds have them on. A migration would then delete the application's rows.
                "PRAGMA foreign_keys = OFF;"
            )
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect_writer(self) -> sqlite3.Connection:
        self._wake_count += 1  # A new connection's `data_version` starts over.
        return self._connect()

    def _connect_reader(self) -> sqlite3.Connection:
        # The last writable connection to close folds the WAL into the file, which an onlooker
        # must not do. But with no WAL there, a read-only one would leave an empty one behind.
        return self._connect("ro" if not self._create and os.path.exists(self._wal.path) else "rw")

    def _connect_listener(self) -> sqlite3.Connection:
        self._listeners_opened += 1
        return self._connect_reader()

    def _connection(self, pooled: PooledConnection[sqlite3.Connection]) -> sqlite3.Connection:
        """Call with its lock held."""
        try:
            return self._files.connection(pooled)
        except FileLost as error:
            pooled.discard()
            self._give_up(error)
            raise

    def _give_up(self, error: FileLost) -> None:
        """Lets go of the lost files at once, so that a process which starts now does not mix them
        with its own. A connection that is in use closes at the next call, which fails likewise.
        """
        self.write_error = str(error)
        for pool in (self._listening, self._readers, self._wal.checkpointers, self._writers):
            pool.close_idle()
        self._folder.leave_error(str(error))

    @switches_quickly
    def _read(self, work: Work[T]) -> T:
        pooled = self._readers.pick()
        with pooled.lock:
            connection = self._connection(pooled)
            with self._files.locks.reading():
                try:
                    return work(Transaction(connection.execute("BEGIN"), "qmark", self.now(), {}))
                finally:
                    connection.rollback()

    def _write(self, work: Work[T], access: Access, deadline: float) -> T:
        try:
            result = self._wait_in_line(work, access, deadline)
        except NeedsSync:
            return self._write(work, Access.SHARED, deadline)
        except DuplicateJob:
            self._retry(self._files.sync_wal, deadline)
            raise
        # As with a duplicate, the caller will rely on what it found, such as a job that it keeps.
        # That may come from a connection that does not sync, such as the application's.
        if self._unsynced and access in (Access.APPEND, Access.EXCLUSIVE):
            self._retry(self._files.sync_wal, deadline)
        return result

    def _wait_in_line(self, work: Work[T], access: Access, deadline: float) -> T:
        """A short deadline is for a lock that is stuck, and moves on while others commit."""
        began = since = clock.awake()
        patience = deadline - began
        while True:
            try:
                try:
                    return self._line.submit(work, access, since + patience)
                except StillWaiting:
                    raise self._unavailable(self.write_error or errors.LOCKED) from None
            except DatabaseUnavailable as error:
                now = clock.awake()
                crowded = errors.LOCKED in str(error) and self._wal.written_within(now - since)
                if not crowded or now + patience > began + _LONGEST_IN_A_CROWD:
                    raise
                since = now

    @switches_quickly
    def _transact(self, work: Work[T], access: Access) -> T:
        """One try at a write, for whoever leads the line."""
        with self._writer.lock:
            connection = self._connection(self._writer)
            self._set_syncing(connection, skip=self._durable and access is Access.UNSYNCED)
            changes = connection.total_changes
            try:
                self._files.locks.begin_write()
                tx, result = self._commit(work, access, connection)
            finally:
                self._files.locks.end_write()
            if tx.has_news:
                self._folder.hint()
            elif connection.total_changes != changes and not tx.is_beat:
                self._folder.hint_listeners()
        if tx.new_lanes:
            self._lanes.update(tx.new_lanes)
        if tx.has_news:
            self._announce()
        return result

    def _set_syncing(self, connection: sqlite3.Connection, skip: bool) -> None:
        """SQLite allows it only between transactions. The next sync covers those that had none."""
        # In this order, so that a Ctrl-C at any point leaves no later write without its sync.
        if skip:
            self._skips_sync = True
            connection.execute("PRAGMA synchronous = NORMAL")
        elif self._skips_sync:
            connection.execute("PRAGMA synchronous = FULL")
            self._skips_sync = False

    def _commit(
        self, work: Work[T], access: Access, connection: sqlite3.Connection
    ) -> tuple[Transaction, T]:
        tx, changes = None, connection.total_changes
        try:
            cursor = connection.execute("BEGIN IMMEDIATE")
            tx = Transaction(cursor, "qmark", self.now(), self._lanes)
            tx.read_version, tx.skips_sync = self._version, self._skips_sync
            began = self._rests.begin(access)
            result = work(tx)
            tx.flush()
            only_read = connection.total_changes == changes
            if began and not only_read:
                self._rests.book(tx, began)
            # Set first, as Ctrl-C can raise between a COMMIT that worked and the next line.
            # The group would then take its jobs for lost, and store them a second time.
            tx.committed = True
            cursor.execute("COMMIT")
        except BaseException as error:
            # Still open, or refused by SQLite: either way there was no commit after all.
            if tx and (connection.in_transaction or isinstance(error, sqlite3.Error)):
                tx.committed = False
            self._recover(error)
            raise
        finally:
            if tx and tx.committed and tx.has_news:
                self._wake_count += 1
        self._unsynced = only_read or tx.skips_sync
        if not only_read:
            self.write_error = None
            self._wal.tend(connection)
            if began:
                self._rests.note_commit()
        return tx, result

    def _recover(self, error: BaseException) -> None:
        # The method, not the statement: on a full disk, SQLite has already rolled back.
        self._writer.connection().rollback()
        if (cause := errors.cause(error)) not in (None, errors.LOCKED):
            self.write_error = cause
            self._writer.discard()  # One that was opened read-only would stay so.
        if errors.code(error) == sqlite3.SQLITE_READONLY:
            # A process maps the WAL's index once, so any other connection would keep that so too.
            self._wal.close()
            self._readers.close()
            self._listening.close()

    @contextmanager
    def _borrow(self, borrowed: Borrowed) -> Iterator[Transaction]:
        if not self._files.in_wal:
            # As after a fork. Only a connection of our own tells us which -wal to expect.
            pooled = self._readers.pick()
            with pooled.lock, suppress(sqlite3.Error, UnusableDatabase):
                self._connection(pooled)
        try:
            self._files.check()
        except FileLost as error:
            self._give_up(error)
            raise
        with _savepoint(borrowed, self.path, self._files.sync_wal) as cursor:
            yield Transaction(cursor, "qmark", self.now(), self._lanes)
        # We will not see the commit, but a hinted worker polls quickly for a while.
        self._folder.hint()
        self._announce()

    def _cause(self, error: Exception) -> str | None:
        if errors.code(error) == sqlite3.SQLITE_NOTADB:
            raise errors.not_a_database(self.path) from error
        return errors.cause(error)

    def rest_after(self, seconds: float) -> float:
        # SQLite's lock is not fair: without a gap, back-to-back writes shut other processes out.
        return max(min(seconds / 5, 0.005), self._rests.seconds_left())

    @switches_quickly
    def version(self) -> Hashable:
        with self._writer.lock:
            try:
                self._connection(self._writer)
                return self._version()
            except (sqlite3.Error, FileLost):
                return object()  # Unknown, so the worker tries a write, and reports that.

    def _version(self) -> Hashable:
        [row] = self._writer.connection().execute("PRAGMA data_version").fetchall()
        return row, self._wake_count

    def _listen(self) -> Listener:
        return FileListener(self._folder, self._version_for_listener, self._listening.close)

    def _version_for_listener(self) -> Hashable:
        """Unlike `version`, it sees all our own commits, and never waits for the writer."""

        def read() -> Hashable:
            with (pooled := self._listening.all[0]).lock:
                connection = self._connection(pooled)
                with self._files.locks.reading():
                    [row] = connection.execute("PRAGMA data_version").fetchall()
                return row, self._listeners_opened

        return self._retry(read, deadline_for(1))

    def take_worker_lock(self, worker: int) -> WorkerLock:
        self._files.check()
        return FileWorkerLock(self._folder, worker)

    def hold_for_worker(self, worker: int) -> Hold:
        return FileHold(self._folder, worker)

    def has_returned(self, tx: Transaction, worker: int) -> bool:
        return bool(self.living([worker]))

    def forget_dead(self, spare: Collection[int]) -> None:
        self._folder.sweep(spare)

    def living(self, workers: Collection[int]) -> set[int]:
        return set(filter(self._folder.alive, workers))

    def grace(self, worker: int) -> float:
        return self._folder.grace(worker)

    def backup(self, path: Path) -> None:
        def copy(tx: Transaction) -> None:
            tx.all(_ANY_READ)  # It fixes the snapshot.
            files.back_up(tx.cursor.connection, self.path, path)

        self.read(copy)

    def compact(self) -> int:
        self.read(wal.refuse_to_renumber)  # First without making any writer wait.
        before, deadline = wal.size(self.path), deadline_for()
        try:
            self._retry(self._rewrite, deadline)
        except DatabaseUnavailable:
            with suppress(sqlite3.Error):
                self._shrink()  # It may have left much of its copy in the WAL.
            raise
        deadline = deadline_for()
        while not self._retry(self._shrink, deadline):
            if clock.awake() >= deadline:
                raise self._unavailable(
                    "a long read, such as an open SQL shell, keeps the compacted file from "
                    "shrinking. End that read, and compact again."
                )
            time.sleep(0.01)
        return max(before - wal.size(self.path), 0)

    def _rewrite(self) -> None:
        check = partial(self._read, wal.refuse_to_renumber)
        try:
            self._outside_transaction(partial(wal.rewrite, check=check))
        except sqlite3.Error as error:
            if errors.cause(error) in (None, errors.LOCKED):
                raise
            # Not tried again, as each try would hold the write lock and fill the disk anew.
            raise self._unavailable(
                f"{errors.cause(error)} Compacting needs room for the data in use, both beside "
                "the database and in the temporary folder."
            ) from error

    def _shrink(self) -> bool:
        return self._outside_transaction(partial(wal.shrink, wal=self._wal))

    def _outside_transaction(self, write: Callable[[sqlite3.Connection], T]) -> T:
        """Takes the locks that `_transact` does, for a write that cannot be in a transaction."""
        with self._writer.lock:
            connection = self._connection(self._writer)
            self._set_syncing(connection, skip=False)
            try:
                self._files.locks.begin_write()
                return write(connection)
            finally:
                self._files.locks.end_write()

    def close(self) -> None:
        self.changes.close()
        for each in (self._listening, self._readers, self._wal, self._writers):
            each.close()


@contextmanager
def _savepoint(borrowed: Borrowed, path: Path, sync: Callable[[], None]) -> Iterator[Any]:
    """Yields a cursor that holds the write lock on `path`, inside a caller's transaction.

    Calls `sync` unless the outcome rests on a commit that the caller has yet to make.
    """
    driver = borrowed.driver
    with _plain_cursor(borrowed, path) as cursor:
        cursor.execute("PRAGMA database_list")
        file = cursor.fetchall()[0][2]
        if not (file and os.path.exists(file) and path.samefile(file)):
            raise another_database(str(path), file or "in memory")
        begins, changes = not driver.in_transaction, driver.total_changes
        if not begins:
            cursor.execute("SAVEPOINT litequeue")
        try:
            cursor.execute(_EMPTY_WRITE)
            # A driver that does not autocommit has begun a transaction for that write. Its
            # settings would not tell: they vary with Python's version, and aiosqlite hides one.
            if autocommits := not driver.in_transaction:
                cursor.execute("BEGIN IMMEDIATE")
            yield cursor
            if autocommits:
                cursor.execute("COMMIT")
            elif not begins:
                cursor.execute("RELEASE litequeue")
        except BaseException as error:
            if driver.in_transaction and begins:
                cursor.execute("ROLLBACK")
            elif driver.in_transaction:
                cursor.execute("ROLLBACK TO litequeue")
                cursor.execute("RELEASE litequeue")
            if isinstance(error, DuplicateJob):
                sync()
            raise
        if autocommits or driver.total_changes == changes:
            sync()


@contextmanager
def _plain_cursor(borrowed: Borrowed, path: Path) -> Iterator[Any]:
    """A cursor that gives tuples and strings, whatever factories the caller has set."""
    driver = borrowed.driver
    if not hasattr(driver, "text_factory"):
        raise another_database(str(path), "not SQLite")
    try:
        cursor = borrowed.dbapi.cursor()
    except sqlite3.ProgrammingError as error:
        raise InvalidValue(f"connection cannot be used: {error}") from error
    if isinstance(cursor, sqlite3.Cursor):
        cursor.row_factory = None
    theirs, driver.text_factory = driver.text_factory, str
    try:
        yield cursor
    finally:
        driver.text_factory = theirs


class Scratch(SQLite):
    """A database for one of an application's tests, whose changes can be taken back.

    It stands in for the application's database, so a write on any `connection` lands here.
    """

    def __init__(self, path: Path, before_joining: Callable[[], None]) -> None:
        """`before_joining` is called before each write that was meant for a connection."""
        self._before_joining = before_joining
        super().__init__(path, durable=False, create=True)

    def write_with(self, connection: object, work: Work[T]) -> T:
        self._before_joining()
        return self._write(work, Access.EXCLUSIVE, deadline_for())

    def snapshot(self) -> bytes:
        with self._writer.lock:
            return self._connection(self._writer).serialize()

    def restore(self, snapshot: bytes) -> None:
        with closing(sqlite3.connect(":memory:")) as copy, self._writer.lock:
            # Bytes 18 and 19 of the header say "WAL", which a database in memory cannot be.
            copy.deserialize(snapshot[:18] + b"\x01\x01" + snapshot[20:])
            copy.backup(self._connection(self._writer))
            self._lanes.clear()
            self._wake_count += 1
