"""A handle on one job."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from litequeue.api import deferred
from litequeue.api.current_job import workflow_of
from litequeue.model import checks, clock
from litequeue.model.checks import Duration
from litequeue.model.codec import calls, messages
from litequeue.model.codec.hooks import JobHandle
from litequeue.model.errors import (
    Closed,
    InvalidValue,
    JobNotFound,
    ResultTimeout,
    job_failed,
    result_not_stored,
)
from litequeue.model.jobs import Stage
from litequeue.model.values import ErrorInfo, JobInfo, LogLine
from litequeue.system.threads import in_thread
from litequeue.worker.context import current_attempt

if TYPE_CHECKING:
    from litequeue.api.shared_state import SharedState
    from litequeue.store.engine.database import Database
    from litequeue.store.engine.transaction import Transaction
    from litequeue.store.logs import LogPage
    from litequeue.store.queries.listing import Brief

R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Job(JobHandle, Generic[R]):
    """One call of a task. Every method raises `JobNotFound` once the job is deleted or pruned."""

    __slots__ = ("_is_unique", "_location", "_shared", "id")

    def __init__(
        self, shared: "SharedState", location: str, job_id: int, is_unique: bool = False
    ) -> None:
        # `is_unique`: it was enqueued with `unique_for`, which its `JobNotFound` then explains.
        self._shared, self._location, self._is_unique = shared, location, is_unique
        self.id = job_id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and (self.id, self._location) == (other.id, other._location)

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def _db(self) -> "Database":
        db = self._shared.db
        if db.location != self._location:
            raise Closed(f"Job {self.id} is in {self._location}, which has since been closed.")
        return db

    def _read(self, work: "Callable[[Transaction], T]") -> T:
        try:
            return self._db.read(work)
        except JobNotFound as error:
            raise self._explained(error) from None

    def _write(self, work: "Callable[[Database], T]") -> T:
        try:
            return work(self._db)
        except JobNotFound as error:
            raise self._explained(error) from None

    def _explained(self, error: JobNotFound) -> JobNotFound:
        if not self._is_unique:
            return error
        return JobNotFound(
            f"{error} It was enqueued with unique_for, whose window outlasts it: until that ends, "
            'on_duplicate="keep" returns this job and enqueues nothing. To run it again sooner, '
            "enqueue it without unique_for."
        )

    def info(self) -> JobInfo:
        """A snapshot of the job."""
        try:
            return self._db.read_job(self._info)
        except JobNotFound as error:
            raise self._explained(error) from None

    def _info(self, tx: "Transaction") -> JobInfo:
        for info in deferred.listing.infos(tx, [self.id]):
            return info
        raise deferred.job_rows.not_found(self.id)

    def logs(self) -> list[LogLine]:
        """The last 256 KiB that its attempts logged, oldest first. See `JobLogHandler`."""
        return self._log_page(0)[0].lines

    def _log_page(self, after: int) -> "tuple[LogPage, bool]":
        """The lines that follow the first `after`, and whether the job is over."""

        def read(tx: "Transaction") -> "tuple[LogPage, bool]":
            if (over := deferred.logs.is_complete(tx, self.id)) is None:
                raise deferred.job_rows.not_found(self.id)
            return deferred.logs.read(tx, self.id, after), over

        return self._read(read)

    def result(self, timeout: Duration | None = None) -> R:
        """Waits for the job, from any process, and returns what its handler returned.

        Raises `JobFailed` if it is dead or cancelled, a `LiteQueueError` if its result could not be
        stored, and a `TimeoutError` after `timeout`. A handler that calls it gives up its place
        among the `threads` meanwhile.
        """
        naps = self._naps(checks.wait_limit("timeout", timeout))
        if (brief := self._read(self._succeeded)) is None:
            with self._awaited() as run_it:
                while brief is None:
                    time.sleep(next(naps))
                    if run_it:
                        run_it()
                    brief = self._read(self._succeeded)
        return self._decode(brief)

    async def aresult(self, timeout: Duration | None = None) -> R:
        """`result`, without blocking the event loop."""
        import asyncio

        naps = self._naps(checks.wait_limit("timeout", timeout))
        if (brief := await in_thread(self._read, self._succeeded)) is None:
            with self._awaited() as run_it:
                while brief is None:
                    await asyncio.sleep(next(naps))
                    if run_it:
                        await self._shared.off_the_loop(run_it)
                    brief = await in_thread(self._read, self._succeeded)
        return self._decode(brief)

    def _awaited(self) -> AbstractContextManager[Callable[[], object] | None]:
        attempt = current_attempt.get()
        return attempt.awaiting(self._location, self.id) if attempt else nullcontext()

    def _naps(self, timeout: float | None) -> Iterator[float]:
        """Pauses that grow with the wait so far, so that polling adds about a tenth to it."""
        began = clock.awake()
        limit = float("inf") if timeout is None else timeout
        while (waited := clock.awake() - began) < limit:
            # A worker that interrupts its jobs would not start the one that is awaited.
            if (attempt := current_attempt.get()) and attempt.told_to_stop:
                attempt.raise_interrupted()
            yield min(0.001 + waited / 10, 0.1, limit - waited)
        raise ResultTimeout(
            f"Job {self.id} did not finish within {limit:g} s. Wait longer, or check that a "
            "worker with its task is running."
        )

    def _succeeded(self, tx: "Transaction") -> "Brief | None":
        brief = deferred.listing.brief(tx, self.id)
        if brief is None:
            raise deferred.job_rows.not_found(self.id)
        if brief.stage in (Stage.DEAD, Stage.CANCELLED):
            raise job_failed(self._info(tx))
        return brief if brief.stage == Stage.SUCCEEDED else None

    def _decode(self, brief: "Brief") -> R:
        if note := deferred.listing.decode(brief.error, ErrorInfo):
            raise result_not_stored(self.id, note.message)
        handler = self._shared.registry.handlers.get(brief.task)
        decode = handler.codec.decode_result if handler else calls.unhinted
        return decode(brief.result or "null")  # type: ignore[no-any-return]

    def send(self, name: str, value: object = None, *, connection: object = None) -> None:
        """Stores a message for the job's `receive`, and wakes the job if it waits for that.

        With `connection`, it is part of that open transaction. Raises a `ValueError` if the job
        has succeeded or been cancelled.
        """
        self._sender(name, value, connection)(connection)

    async def asend(self, name: str, value: object = None, *, connection: object = None) -> None:
        """`send`, without blocking the event loop. It also takes an async `connection`."""
        send = self._sender(name, value, connection)
        if connection is None:
            await self._shared.off_the_loop(partial(send, None))
        elif (asynchronous := deferred.borrowed.asynchronous(connection)) is not None:
            await asynchronous.run_sync(send)
        else:
            send(connection)  # A blocking connection belongs to this thread.

    def _sender(self, name: str, value: object, connection: object) -> Callable[[object], None]:
        name, shared = checks.name("A message's name", name), self._shared
        if connection is not None:
            deferred.borrowed.check(connection)
        most, attempt = shared.registry.max_payload, current_attempt.get()
        text = messages.encode(f"The message {name!r}", value, most, shared.job_handle)

        def store(on: object, db: "Database") -> None:
            if attempt:
                workflow_of(attempt).send(db, self.id, name, value, text, on)
            else:
                deferred.messages.send(db, self.id, name, text, on)

        return lambda on: self._write(partial(store, on))

    def cancel(self) -> bool:
        """Returns False if the job has already finished.

        A waiting job never runs. A running one is signalled, and ends `succeeded` if its handler
        still returns, and otherwise `cancelled`. Its unfinished descendants are cancelled too.
        """
        return self._write(lambda db: deferred.repair.cancel_job(db, self.id))

    def retry(self, *, restart: bool = False, forget: Collection[str] = ()) -> None:
        """Gives a dead or cancelled job fresh retries, or makes a scheduled one due now.

        Its dead and cancelled children are retried too, unless it handled their failure. `restart`
        cancels its descendants instead, and drops its journal and its progress. `forget` drops the
        records of these steps alone. A job that has cleaned up, or died of a handled error, needs
        one of the two. Raises `DuplicateJob` if its key has been taken.
        """
        names = checks.names("forget", forget)
        if checks.flag("restart", restart) and names:
            raise InvalidValue("restart forgets every step, so it cannot go with forget. Give one.")
        self._write(lambda db: deferred.repair.retry_job(db, self.id, restart, names))

    def delete(self) -> None:
        """Deletes the job, and cancels its descendants and dependents. A held job is refused."""
        self._write(lambda db: deferred.repair.delete_job(db, self.id))
