"""What every dialect offers, and the patience that they share."""

import random
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import ClassVar, Protocol, TypeVar

from litequeue.model import clock
from litequeue.model.errors import DatabaseUnavailable, JobNotFound, UnusableDatabase
from litequeue.model.jobs import Stage
from litequeue.model.options import Lane
from litequeue.store.engine.borrowed import Borrowed, has_begun, unwrap
from litequeue.store.engine.changes import Changes, Listener
from litequeue.store.engine.sql_text import SqlText, to_json
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.system import clock as system_clock
from litequeue.system.threads import switches_quickly

T = TypeVar("T")
Work = Callable[[Transaction], T]

#: Seconds that a call waits for an unavailable database.
CALL_TIMEOUT = 30.0

#: This host's wall time, even under freezegun.
real_now_ns = system_clock.wall_ns

_random = random.SystemRandom()

_UNFINISHED = "SELECT id FROM litequeue_jobs WHERE stage + 0 NOT IN ({}) AND id ".format(
    ", ".join(str(stage.value) for stage in Stage if stage.finished)
)
_UNFINISHED_AMONG = SqlText(
    _UNFINISHED + "IN (SELECT value FROM json_each($ids))",
    postgresql=_UNFINISHED + "= ANY(CAST(translate($ids, '[]', '{}') AS BIGINT[]))",
)


class RowLocked(DatabaseUnavailable):
    """Another transaction is in this write's way. Writes to other rows may well work."""


class WorkerLock(Protocol):
    """A worker's lock, which proves that it lives, and its ear for other processes' hints."""

    def wait(self) -> bool:
        """Blocks until a hint arrives. Returns False when none ever will."""

    def watch(self) -> bool:
        """Asks for a hint at the next write by anyone, or jump of the clock. False if it cannot."""

    def stop_waiting(self) -> None:
        """Makes `wait` return False, now and from now on."""

    def close(self) -> None:
        """Releases the lock. Call it once `wait` has returned False."""


class Hold(Protocol):
    """Another process's share in a worker's lock."""

    def close(self) -> None:
        """Gives the share up. So does the end of the process, however it ends."""


class Database(ABC):
    """Runs store functions in transactions. A function may run more than once before it commits.

    Connections open on demand, so a worker that outlives `close` can still write its outcomes.
    """

    #: Whether several writes can be open at once. Its writes have `Transaction.concurrent` set.
    concurrent: ClassVar[bool]
    #: Whether `version` changes with every commit, and not only with those that wake workers.
    version_sees_every_commit: ClassVar[bool]
    #: The number of its stored format. Whoever opens it sets this.
    format: int
    _driver_error: ClassVar[type[Exception]]

    def __init__(self, location: str) -> None:
        #: The path or URL, without any password.
        self.location = location
        #: Why the last write failed, until a later one works.
        self.write_error: str | None = None
        #: Called after a commit of this object that should wake workers.
        self.listeners: set[Callable[[], None]] = set()
        #: False once its owner has closed it.
        self.wanted = True
        self.now: Callable[[], int] = clock.now
        #: For a framework: gives its connection, if the calling thread's writes to this database
        #: would wait for a commit, and otherwise None. Enqueues and sends go on that connection.
        self.open_transaction: Callable[[], object] | None = None
        self._lanes: dict[Lane, int] = {}
        # Weakly, so that a database which is dropped need not wait for the collector.
        me = weakref.proxy(self)
        self.changes = Changes(lambda: me._listen(), lambda ids: me._ended(ids))

    @property
    def holds_lock(self) -> bool:
        """False while a worker of ours has lost its lock, so that its claims would not last."""
        return True

    def has_returned(self, tx: Transaction, worker: int) -> bool:
        """Whether a worker that was given up for dead holds its lock again."""
        return False

    def is_reached_by(self, connection: object) -> bool | None:
        """Whether a caller's connection leads to this database. None if it cannot be asked."""
        return None

    def prepare_for_writes(self, is_new: bool) -> None:
        """Changes the database's own settings to suit us. `is_new` if it has no tables of ours."""
        return

    def make_tables(self, work: Work[T]) -> T:
        """`write`, for the one that creates our tables."""
        return self.write(work)

    def read(self, work: Work[T], patience: float | None = None) -> T:
        """Runs `work` on one snapshot."""
        return self._retry(lambda: self._read(work), deadline_for(patience))

    def read_job(self, work: Work[T]) -> T:
        """`read`, which also looks in `open_transaction` if `work` does not find its job."""
        try:
            return self.read(work)
        except JobNotFound:
            if (connection := self._begun_transaction()) is None:
                raise
        return self.write_with(connection, work)

    def write(
        self, work: Work[T], access: Access = Access.EXCLUSIVE, patience: float | None = None
    ) -> T:
        """Runs `work` and commits, or raises and changes nothing."""
        shared = access is Access.SHARED or access is Access.UNSYNCED
        if not shared and (connection := self.joined_transaction()) is not None:
            return self.write_with(connection, work)
        return self._write(work, access, deadline_for(patience))

    def joined_transaction(self) -> object:
        """The framework's connection that a `write` from this thread would join, or None."""
        # With a single writer, a framework's open transaction may hold the write lock, and a write
        # of our own would wait for its own thread. So it joins, unless it is shared, as a turn is.
        return None if self.concurrent else self._begun_transaction()

    def _begun_transaction(self) -> object:
        """`open_transaction`, unless autocommit is off and no statement has begun one yet."""
        connection = self.open_transaction and self.open_transaction()
        return connection if connection and has_begun(connection) else None

    @switches_quickly
    def write_with(self, connection: object, work: Work[T]) -> T:
        """Runs `work` inside the caller's transaction, which stays usable if `work` raises."""
        with self.reporting(), self._borrow(unwrap(connection)) as tx:
            result = work(tx)
            tx.flush()
            return result

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns the driver's errors into ours."""
        try:
            yield
        except self._driver_error as error:
            raise self._failure(error) from error

    def rest_after(self, seconds: float) -> float:
        """How long to leave the database to others, after a write of this length."""
        return 0.0

    def maintain(self, patience: float | None = None) -> None:
        """Does the dialect's own housekeeping. Call it now and then."""
        return

    def forget_dead(self, spare: Collection[int]) -> None:
        """Removes whatever the locks of dead workers have left behind, if anything."""
        return

    def close_if_unwanted(self) -> None:
        if not self.wanted:
            self.close()

    def knows(self, lane: Lane) -> bool:
        return lane in self._lanes

    def _retry(self, attempt: Callable[[], T], deadline: float) -> T:
        began = None
        while True:
            try:
                return attempt()
            except self._driver_error as error:
                now = clock.awake()
                if now >= deadline or self._cause(error) is None:
                    raise self._failure(error) from error
            began = began or now
            # SQLite's own busy handler soon sleeps 100 ms at a time, and then a busy writer
            # shuts it out. Short, uneven naps find the gaps between that writer's transactions.
            time.sleep(min(0.0005 + (now - began) / 100, 0.05) * _random.uniform(0.5, 1.5))

    def _failure(self, error: Exception) -> DatabaseUnavailable | UnusableDatabase:
        if cause := self._cause(error):
            return self._unavailable(cause)
        return UnusableDatabase(f"{self.location} failed: {error}. Run `litequeue doctor` on it.")

    def _unavailable(self, cause: str) -> DatabaseUnavailable:
        return DatabaseUnavailable(f"{self.location} is unavailable: {cause}")

    def _ended(self, ids: Collection[int]) -> set[int]:
        packed = to_json(list(ids))
        unfinished = self.read(lambda tx: tx.column(_UNFINISHED_AMONG, ids=packed), patience=1)
        return set(ids).difference(unfinished)

    def _announce(self) -> None:
        for listener in self.listeners.copy():
            listener()

    @abstractmethod
    def first_read(self, work: Work[T]) -> T:
        """`read`, which comes before any other use, and refuses a database that cannot serve."""

    @abstractmethod
    def _read(self, work: Work[T]) -> T:
        """One try at a read."""

    @abstractmethod
    def _write(self, work: Work[T], access: Access, deadline: float) -> T:
        """A whole write, with its retries."""

    @abstractmethod
    def _borrow(self, borrowed: Borrowed) -> AbstractContextManager[Transaction]:
        """A savepoint on a caller's connection. Refuses one to another database."""

    @abstractmethod
    def _cause(self, error: Exception) -> str | None:
        """The likely cause of a driver's error and the way out, or None if waiting is no use."""

    @abstractmethod
    def version(self) -> Hashable:
        """A cheap value that changes when there may be news."""

    @abstractmethod
    def _listen(self) -> Listener:
        """For the thread of `changes`."""

    @abstractmethod
    def take_worker_lock(self, worker: int) -> WorkerLock:
        """Takes a new worker's lock."""

    @abstractmethod
    def hold_for_worker(self, worker: int) -> Hold:
        """Keeps a worker among the `living`, even past its death, for as long as the hold lasts.

        For a process that runs the worker's jobs.
        """

    @abstractmethod
    def living(self, workers: Collection[int]) -> set[int]:
        """Those of the workers whose locks are held. Changes nothing."""

    @abstractmethod
    def grace(self, worker: int) -> float:
        """Seconds that a worker's lock must be missing before that proves its death."""

    @abstractmethod
    def backup(self, path: Path) -> None:
        """Writes a consistent copy."""

    @abstractmethod
    def compact(self) -> int:
        """Gives free space back to the disk, and returns how many bytes."""

    @abstractmethod
    def close(self) -> None:
        """Closes the open connections."""


def deadline_for(patience: float | None = None) -> float:
    """When a call that begins now gives up."""
    return clock.awake() + (CALL_TIMEOUT if patience is None else patience)
