"""Transactions on PostgreSQL: concurrent writers, kept in order by row locks and one other lock."""

import os
import secrets
import time
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import psycopg
from sqlalchemy import URL
from sqlalchemy.exc import ArgumentError

from litequeue.model import clock
from litequeue.model.errors import InvalidValue, UnusableDatabase
from litequeue.store.engine import database
from litequeue.store.engine.borrowed import Borrowed, unwrap
from litequeue.store.engine.changes import Listener
from litequeue.store.engine.connections import ConnectionPool
from litequeue.store.engine.database import (
    Database,
    Hold,
    RowLocked,
    Work,
    WorkerLock,
    deadline_for,
)
from litequeue.store.engine.postgres import upkeep
from litequeue.store.engine.postgres.borrowed import Identity, identify, savepoint
from litequeue.store.engine.postgres.session import (
    BEGIN_READ,
    FATE,
    JUST_RESTARTED,
    LIMIT_LOCK_WAITS,
    PRECEDES_CHECKPOINT,
    ROW_LOCKED,
    SYNC_COMMIT,
    Crowded,
    Session,
    SharedSession,
    begin_write,
    cannot_open,
    cause_of,
    was_dropped,
)
from litequeue.store.engine.postgres.worker_lock import (
    CHANGES,
    CHANNEL,
    NOTIFY_LISTENERS,
    SessionHold,
    SessionListener,
    SessionWorkerLock,
    living,
)
from litequeue.store.engine.transaction import Access, NeedsExclusive, Transaction
from litequeue.system.threads import QuickSwitching

T = TypeVar("T")

#: Seconds after a restart or an outage in which workers may still be finding their way back.
SETTLING = 5.0
#: Seconds between looks for news whose notification was lost.
FALLBACK = 2.0

_OLDEST_SERVER = 13
# After a shared write had to run as exclusive, the next ones start so for this many seconds.
_STAY_EXCLUSIVE = 0.05


@dataclass(frozen=True, slots=True)
class _Sent(Generic[T]):
    """A write whose commit has been asked for. Without `xid`, it changed nothing."""

    tx: Transaction
    result: T
    xid: int | None
    began: int


class Postgres(Database):
    concurrent, version_sees_every_commit = True, False
    _driver_error = psycopg.Error

    def __init__(self, url: URL, location: str, tables: Collection[str], *, durable: bool) -> None:
        """`location` is the URL as it may be shown. `tables` are the ones that are ours."""
        super().__init__(location)
        self._tables = tables
        self._connect, self._durable = lambda: Session(url), durable
        self._begin = {access: begin_write(access, durable) for access in Access}
        # Apart, so that enqueues which wait for a key cannot keep a worker from its turn.
        self._appenders = ConnectionPool(self._connect, 4)
        self._writers = ConnectionPool(self._connect, 2)
        self._readers = ConnectionPool(self._connect, 2)
        self._compactors = ConnectionPool(self._connect, 1)
        self._worker_locks: list[SessionWorkerLock] = []
        self._name, self._pid = secrets.token_hex(8), os.getpid()
        self._wake_count = self._offset = 0
        self._exclusive_until = 0.0
        self._just_restarted = False
        # Whether a worker has found that a pooler, if there is one, is in session mode.
        self._keeps_sessions = False
        self.now = lambda: clock.now() + self._offset

    def first_read(self, work: Work[T]) -> T:
        def checked(tx: Transaction) -> T:
            self._check_server(tx)
            return work(tx)

        try:
            # One try only: at the start, a server out of reach is most likely a mistake.
            result = self._read(checked)
        except (psycopg.Error, ArgumentError) as error:
            # No chain, because the driver's error carries the password in an attribute.
            raise cannot_open(self.location, error) from None
        self.read(self._identify)
        return result

    def make_tables(self, work: Work[T]) -> T:
        result = self.write(work)
        self.read(self._identify)  # Only now is there a schema that holds them.
        return result

    def _identify(self, tx: Transaction) -> None:
        self._identity = identify(tx.cursor)

    def _identity_beside(self, theirs: Identity) -> Identity:
        """Ours, which is asked for again if the server may have restarted or been replaced."""
        if theirs.server != self._identity.server and theirs.database == self._identity.database:
            # As a write, because after a failover the old primary may still answer reads.
            self._write(self._identify, Access.APPEND, deadline_for())
        return self._identity

    def is_reached_by(self, connection: object) -> bool | None:
        try:
            theirs = identify(unwrap(connection).dbapi.cursor())
        except Exception:  # Of whichever driver or framework. Its owner will meet the error too.
            return None
        ours = self._identity_beside(theirs)
        return (theirs.server, theirs.database) == (ours.server, ours.database)

    def _check_server(self, tx: Transaction) -> None:
        info = tx.cursor.connection.info
        if (release := info.server_version // 10_000) < _OLDEST_SERVER:
            raise UnusableDatabase(
                f"{self.location} is PostgreSQL {release}. Upgrade it to {_OLDEST_SERVER} or later."
            )
        if (encoding := info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise UnusableDatabase(
                f"{self.location} has the encoding {encoding}, which cannot hold all text. Use a "
                "database that was created with ENCODING 'UTF8'."
            )

    @contextmanager
    def _session(self, pool: ConnectionPool[Session]) -> Iterator[Session]:
        pooled = pool.pick()
        with pooled.lock:
            session = pooled.connection()
            if self._keeps_sessions or not session.pooled:
                session.prepare_statements()
            switching = QuickSwitching()
            try:
                with switching:
                    yield session
            except BaseException as error:
                switching.__exit__()
                # After a failover, the old primary may still answer, but only to reads.
                demoted = isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
                if demoted or not session.roll_back():
                    pooled.discard()
                raise

    def _start(self, session: Session, script: str) -> Any:
        """Begins a transaction, and sets our clock by the server's time, which comes back."""
        if session.plans_are_old():
            script = script.replace(";", "; DISCARD PLANS;", 1)
        before = database.real_now_ns() // 1000
        row = session.script(script)
        least, most = row[0] - database.real_now_ns() // 1000, row[0] - before
        if not least <= self._offset <= most:
            # The least, so that no job runs early. None at all, if the clocks may well agree.
            self._offset = 0 if least <= 0 <= most else least
        return row

    def read(self, work: Work[T], patience: float | None = None) -> T:
        def impatiently(tx: Transaction) -> T:
            # Or it would wait out a whole table's lock, as of `VACUUM FULL`, however long.
            tx.cursor.execute(LIMIT_LOCK_WAITS)
            return work(tx)

        return super().read(impatiently if patience else work, patience)

    def _read(self, work: Work[T]) -> T:
        with self._session(self._readers) as session:
            self._start(session, BEGIN_READ)
            result = work(Transaction(session.cursor, "numeric_dollar", self.now(), {}))
            session.script("COMMIT")
            return result

    def _write(self, work: Work[T], access: Access, deadline: float) -> T:
        if access is Access.UNSYNCED:
            # A worker outlives its server's crash, so a forgotten claim would run twice at once.
            access = Access.SHARED
        if access is Access.SHARED and clock.awake() < self._exclusive_until:
            access = Access.EXCLUSIVE
        try:
            sent = self._retry(lambda: self._attempt(work, access, deadline), deadline)
        except NeedsExclusive:
            sent = self._retry(lambda: self._attempt(work, Access.EXCLUSIVE, deadline), deadline)
            self._exclusive_until = clock.awake() + _STAY_EXCLUSIVE
        sent.tx.committed, self.write_error = True, None
        self._lanes.update(sent.tx.new_lanes)
        if sent.tx.wake_workers:
            self._hear()
            self._announce()
        return sent.result

    def _attempt(self, work: Work[T], access: Access, deadline: float) -> _Sent[T]:
        sent = None
        try:
            pool = self._appenders if access is Access.APPEND else self._writers
            with self._session(pool) as session:
                sent = self._prepare(session, work, access)
                session.script(f"{self._notification(sent)} COMMIT")
                return sent
        except psycopg.errors.LockNotAvailable:
            if access is not Access.APPEND:
                time.sleep(0.1)  # We held the others up, so let them have their turn.
            raise
        except psycopg.Error as error:
            if not isinstance(error, psycopg.errors.DeadlockDetected):
                self.write_error = self._cause(error) or self.write_error
            if sent and was_dropped(error) and self._went_through(sent, deadline):
                return sent
            raise

    def _notification(self, sent: _Sent[Any]) -> str:
        if sent.tx.wake_workers:
            notify = f"NOTIFY {CHANNEL}, '{self._sender}'"
        elif sent.xid is None or sent.tx.is_beat:
            return ""
        else:
            notify = NOTIFY_LISTENERS
        # Notifying takes a lock of the server's own, which is always worth the wait.
        return f"SET LOCAL lock_timeout = 0; {notify};"

    def _prepare(self, session: Session, work: Work[T], access: Access) -> _Sent[T]:
        try:
            began, xid = self._start(session, self._begin[access])
        except psycopg.errors.LockNotAvailable as error:
            raise Crowded(str(error)) from error
        tx = Transaction(session.cursor, "numeric_dollar", self.now(), self._lanes)
        tx.concurrent, tx.shared, tx.read_version = True, access is Access.SHARED, self.version
        result = work(tx)
        tx.flush()
        if xid is None:
            # Not asked for at the start, which would make an idle worker's look a write.
            (xid,) = session.script("SELECT pg_current_xact_id_if_assigned()")
        return _Sent(tx, result, xid and int(xid), began)

    def _went_through(self, sent: _Sent[Any], deadline: float) -> bool:
        """Asks the server about a commit whose answer was lost. To guess would lose or repeat."""

        def ask(tx: Transaction) -> bool | None:
            fate, restarted = tx.cursor.execute(FATE, [sent.xid, sent.began]).fetchone()
            if restarted and fate != "aborted":  # Its id may be another transaction's by now.
                (is_ours,) = tx.cursor.execute(PRECEDES_CHECKPOINT, [sent.xid]).fetchone()
                if not is_ours:
                    return False
            return None if fate == "in progress" else bool(fate == "committed")

        while sent.xid is not None:
            refused = False
            try:
                if (committed := self._read(ask)) is not None:
                    return committed
            except psycopg.errors.InvalidParameterValue:
                break  # This server has never heard of it.
            except psycopg.Error as error:
                refused = self._cause(error) is None  # To ask again would be no use.
            if refused or clock.awake() >= deadline:
                raise self._unavailable(
                    "the connection was lost during a commit, which may have gone through. Look "
                    "before you repeat it, or enqueue with a key, which makes a repeat safe."
                )
            time.sleep(0.02)
        return False

    @contextmanager
    def _borrow(self, borrowed: Borrowed) -> Iterator[Transaction]:
        with savepoint(borrowed, self.location, self._identity_beside) as (cursor, style):
            tx = Transaction(cursor, style, self.now(), self._lanes)
            tx.concurrent = True
            yield tx
            if self._durable:
                cursor.execute(SYNC_COMMIT)  # It outlasts the savepoint's release.
            # A transaction that has notified cannot be prepared. `FALLBACK` covers those.
            if not borrowed.two_phase:
                # The server sends it at the caller's commit.
                cursor.execute(f"NOTIFY {CHANNEL if tx.wake_workers else CHANGES}")

    def _cause(self, error: Exception) -> str | None:
        return cause_of(error)

    def _failure(self, error: Exception) -> Any:
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return cannot_open(self.location, error)
        if isinstance(error, SharedSession):
            return UnusableDatabase(
                f"A worker cannot use {self.location}, which is a pooler in transaction mode. It "
                "lends a session to other clients, so the lock that keeps the worker's jobs would "
                "not hold. Connect workers to the server itself, or to a pooler in session mode."
            )
        if self._cause(error) is ROW_LOCKED:
            return RowLocked(*self._unavailable(ROW_LOCKED).args)
        return super()._failure(error)

    @property
    def _sender(self) -> str:
        """Marks our own notifications, which we have counted already. A forked child's differ."""
        return f"{self._name}-{os.getpid()}"

    def _hear(self) -> None:
        self._wake_count += 1

    def version(self) -> Hashable:
        return self._wake_count, clock.awake() // FALLBACK

    def _listen(self) -> Listener:
        return SessionListener(self._connect)

    def take_worker_lock(self, worker: int) -> WorkerLock:
        worker_lock = self._retry(
            lambda: SessionWorkerLock(self._connect, worker, self._sender, self._hear),
            clock.awake() + min(database.CALL_TIMEOUT, 2),
        )
        self._worker_locks = [*self._open_worker_locks(), worker_lock]
        self._keeps_sessions = True
        return worker_lock

    def hold_for_worker(self, worker: int) -> Hold:
        self._keeps_sessions = True  # The worker has checked.
        return self._retry(lambda: SessionHold(self._connect, worker), deadline_for())

    def _open_worker_locks(self) -> list[SessionWorkerLock]:
        if self._pid != os.getpid():
            self._pid, self._worker_locks = os.getpid(), []
        return [each for each in self._worker_locks if not each.ended]

    @property
    def holds_lock(self) -> bool:
        return all(each.held for each in self._open_worker_locks())

    def grace(self, worker: int) -> float:
        # What took our own lock has probably taken everyone's.
        since = clock.awake() - SETTLING
        shaken = any(
            not each.held or each.returned_at > since for each in self._open_worker_locks()
        )
        return SETTLING if shaken or self._just_restarted else 1.0

    def living(self, workers: Collection[int]) -> set[int]:
        def look(tx: Transaction) -> set[int]:
            found = living(tx, workers)
            if len(found) < len(workers):
                tx.cursor.execute(JUST_RESTARTED, [int(SETTLING * clock.SECOND)])
                (self._just_restarted,) = tx.cursor.fetchone()
            return found

        # Every caller has just read the workers, so the server was there a moment ago.
        return self.read(look, patience=1) if workers else set()

    def has_returned(self, tx: Transaction, worker: int) -> bool:
        return bool(living(tx, [worker]))

    def maintain(self, patience: float | None = None) -> None:
        self.write(upkeep.fold, Access.SHARED, patience)

    def backup(self, path: Path) -> None:
        raise InvalidValue(
            f"{self.location} is a PostgreSQL database. Back it up with `pg_dump`, adding "
            "--table='litequeue_*' for the queue alone."
        )

    def compact(self) -> int:
        def rewrite(table: str) -> int:
            with self._session(self._compactors) as session:
                return upkeep.rewrite(session, table)

        freed = 0
        try:
            for table in self._tables:
                freed += self._retry(partial(rewrite, table), deadline_for())
        finally:
            self._compactors.close()
        return max(freed, 0)

    def close(self) -> None:
        self.changes.close()
        for each in (self._compactors, self._readers, self._writers, self._appenders):
            each.close()
