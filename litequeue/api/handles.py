"""The handles on stored jobs: one `Job`, a `Queue` or a `Selection`.

They reach the database through the `SharedState` of the `LiteQueue` that made them, as tasks do, so
they follow it when it is closed and opened again.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import msgspec

from litequeue.api import deferred
from litequeue.api.current_job import workflow_of
from litequeue.api.watching import AsyncWatch, Look, Watch
from litequeue.model import checks, clock, filters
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
from litequeue.model.filters import Filter
from litequeue.model.jobs import Stage
from litequeue.model.options import Changes, Scope
from litequeue.model.text import excerpt
from litequeue.model.values import DEFAULT, ErrorGroup, ErrorInfo, JobInfo, LogLine, State, Stats
from litequeue.store.engine.changes import POLL, Waiter
from litequeue.system.threads import in_thread
from litequeue.worker.context import current_attempt
from litequeue.worker.registry import Registry

if TYPE_CHECKING:
    from litequeue.store.engine.database import Database
    from litequeue.store.engine.transaction import Transaction
    from litequeue.store.logs import LogPage
    from litequeue.store.queries.listing import Brief
    from litequeue.store.queries.search import Search

R = TypeVar("R", covariant=True)
T = TypeVar("T")


class SharedState:
    """The declared code, and the database that it is bound to for now."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        registry.job_handle = self.job_handle
        self.open_db: Database | None = None
        #: For `eager`: is called after each enqueue and send, with its `connection` or None.
        self.on_new_work: Callable[[object], None] | None = None
        #: Keeps its `Declarations` alive for a worker whose `LiteQueue` is no longer referred to.
        self.declarations: object = None
        #: Opens the database that a child process's import named, if that is ever used.
        self.connect_later: Callable[[], Database] | None = None
        #: Whether the caller is on the event loop on which `serving` runs the async jobs.
        self.is_on_host: Callable[[], bool] = lambda: False

    @property
    def db(self) -> "Database":
        if (db := self.open_db) is None:
            if self.connect_later is None:
                raise Closed("This LiteQueue is closed or not yet opened. Call lq.open(database).")
            db = self.open_db = self.connect_later()
        return db

    def is_open_on(self, db: "Database") -> bool:
        return self.open_db is db

    async def off_the_loop(self, write: Callable[[], T]) -> T:
        """A framework may know a better thread than any, such as the one with its transaction."""
        return await in_thread(write)

    def job_handle(self, job_id: int) -> "Job[Any]":
        return Job(self, self.db.location, job_id)

    def visible(self, namespace: str | None) -> str | None:
        """The namespace that a call may look at. None is all of them."""
        own = self.registry.namespace
        if namespace is None:
            return own
        namespace = checks.name("namespace", namespace)
        if own not in (None, namespace):
            raise InvalidValue(
                f"namespace is {namespace!r}, but this LiteQueue is confined to {own!r}. Use one "
                "that was made without a namespace to reach others."
            )
        return namespace

    def namespace(self, namespace: str | None) -> str:
        """The one namespace that a call acts on."""
        return self.visible(namespace) or DEFAULT

    def checked_filter(self, call: str, given: Mapping[str, Any]) -> Filter:
        """Checks the filters that `call` was given."""
        checks.known(call, given, filters.Filters.__annotations__)
        return filters.check(self.visible(given.get("namespace")), given)

    def scope(self, namespace: str | None, queue: str | None, task: str | None) -> Scope:
        return Scope(
            self.visible(namespace),
            None if queue is None else checks.name("queue", queue),
            None if task is None else checks.name("task", task),
        )


class Job(JobHandle, Generic[R]):
    """One call of a task. Every method raises `JobNotFound` once the job is deleted or pruned."""

    __slots__ = ("_is_unique", "_location", "_shared", "id")

    def __init__(
        self, shared: SharedState, location: str, job_id: int, is_unique: bool = False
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
        limit, began = checks.wait_limit("timeout", timeout), clock.awake()
        with closing(Waiter(self._db.changes, self.id)) as ended:
            if (brief := self._read(self._succeeded)) is not None:
                return self._decode(brief)
            if timeout != 0 and self._shared.is_on_host():
                raise InvalidValue(
                    "result() would block the event loop that runs the async jobs. Use "
                    "`await job.aresult()`."
                )
            with self._awaited() as run_it:
                for seconds in _waits(began, limit, polls=bool(run_it)):
                    if run_it:
                        time.sleep(seconds)
                        run_it()
                    elif not ended.wait(seconds):
                        continue
                    ended.clear()
                    if (brief := self._read(self._succeeded)) is not None:
                        break
        if (brief := brief or self._read(self._succeeded)) is None:
            raise _result_timeout(self.info(), limit)
        return self._decode(brief)

    async def aresult(self, timeout: Duration | None = None) -> R:
        """`result`, without blocking the event loop."""
        import asyncio

        limit, began = checks.wait_limit("timeout", timeout), clock.awake()
        read = partial(in_thread, self._read, self._succeeded)
        with closing(Waiter(self._db.changes, self.id)) as ended:
            if (brief := await read()) is not None:
                return self._decode(brief)
            with self._awaited() as run_it:
                for seconds in _waits(began, limit, polls=bool(run_it)):
                    if run_it:
                        await asyncio.sleep(seconds)
                        await self._shared.off_the_loop(run_it)
                    elif not await ended.await_set(seconds):
                        continue
                    ended.clear()
                    if (brief := await read()) is not None:
                        break
        if (brief := brief or await read()) is None:
            raise _result_timeout(await in_thread(self.info), limit)
        return self._decode(brief)

    def watch(self) -> Watch[JobInfo]:
        """Yields `info()` at once, and again whenever it differs, until the job has finished.

        Any thread may call the iterator's `close()`.
        """
        return Watch(self._db, self._shared.is_open_on, self._look)

    def awatch(self) -> AsyncWatch[JobInfo]:
        """`watch`, for `async for`."""
        return AsyncWatch(self._db, self._shared.is_open_on, self._look)

    def _look(self) -> Look[JobInfo]:
        info = self.info()
        due_at = clock.from_datetime(info.due_at)
        has_delay = info.waiting_for and info.waiting_for.kind in ("time", "retry")
        is_last = info.state in (State.SUCCEEDED, State.DEAD, State.CANCELLED)
        return Look(info, due_at if has_delay and info.state is State.SCHEDULED else None, is_last)

    def _awaited(self) -> AbstractContextManager[Callable[[], object] | None]:
        attempt = current_attempt.get()
        return attempt.awaiting(self._location, self.id) if attempt else nullcontext()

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

        def send(on: object) -> None:
            self._write(partial(store, on))
            if shared.on_new_work:
                shared.on_new_work(on)

        return send

    def cancel(self) -> bool:
        """Returns False if the job has already finished.

        A waiting job never runs. A running one is signalled, and ends `succeeded` if its handler
        still returns, and otherwise `cancelled`. Its unfinished descendants are cancelled too.
        """
        return self._write(lambda db: deferred.repair.cancel_job(db, self.id))

    def pause(self) -> bool:
        """Keeps the job and its unfinished descendants from running until `resume`.

        A running job is interrupted, and spends no retry. It is `paused` once its handler has
        stopped, or succeeds if that returns without seeing it. Returns False if the job is paused
        already, has finished or is being cancelled.
        """
        return self._write(lambda db: deferred.steering.pause_job(db, self.id))

    def resume(self) -> bool:
        """Frees the job and the descendants that its pause reached. Returns False if none was."""
        return self._write(lambda db: deferred.steering.resume_job(db, self.id))

    def update(
        self,
        *,
        priority: int | None = None,
        at: datetime | None = None,
        queue: str | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> bool:
        """Changes what is given, and keeps all else. Returns False if the job has finished.

        `meta` is merged into the job's. `at` and `queue` raise a `ValueError` for a job that is
        running or at a wait.
        """
        changes = Changes.checked(priority=priority, at=at, queue=queue, meta=meta)
        return self._write(lambda db: deferred.steering.update_job(db, self.id, changes))

    async def apause(self) -> bool:
        """`pause`, without blocking the event loop."""
        return await self._shared.off_the_loop(self.pause)

    async def aresume(self) -> bool:
        """`resume`, without blocking the event loop."""
        return await self._shared.off_the_loop(self.resume)

    async def aupdate(
        self,
        *,
        priority: int | None = None,
        at: datetime | None = None,
        queue: str | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> bool:
        """`update`, without blocking the event loop."""
        update = partial(self.update, priority=priority, at=at, queue=queue, meta=meta)
        return await self._shared.off_the_loop(update)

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


def _waits(began: float, timeout: float | None, polls: bool) -> Iterator[float]:
    """The seconds of each wait for a result. They run out at the `timeout`.

    It `polls` under `run_due`, where no one else would run the awaited job when it falls due.
    """
    limit, attempt = math.inf if timeout is None else timeout, current_attempt.get()
    while (waited := clock.awake() - began) < limit:
        # A worker that interrupts its jobs would not start the one that is awaited.
        if attempt and attempt.told_to_stop:
            attempt.raise_interrupted()
        longest = POLL if attempt else math.inf
        yield min(0.001 + waited / 10 if polls else math.inf, longest, limit - waited)


def _result_timeout(job: JobInfo, limit: float | None) -> ResultTimeout:
    state = f"It is {job.state}"
    if (wait := job.waiting_for) is not None:
        name = "" if wait.name is None else f" {wait.name!r}"
        state += f" (waiting for: {wait.kind}{name})"
    if job.state is State.PAUSED:
        advice = "Resume it."
    elif error := job.error or (job.history[-1].error if job.history else None):
        advice = (
            f"Its last error was {error.type}: {excerpt(error.message, 500)}\n"
            "The job's info() has the traceback."
        )
    elif job.state is State.READY and wait is None:
        advice = "Wait longer, or check that a worker with its task is running."
    else:
        advice = "Wait longer, or look at the job's info()."
    return ResultTimeout(f"Job {job.id} did not finish within {limit:g} s. {state}. {advice}")


# Tells a filter that was left out from one that was given as None.
_LEFT_OUT: Any = ...


class Queue:
    """A queue needs no creating: it is there as soon as a job names it."""

    def __init__(self, shared: SharedState, namespace: str, name: str) -> None:
        self._shared = shared
        self.namespace, self.name = namespace, name

    def __repr__(self) -> str:
        return f"<Queue {self.name!r} in {self.namespace!r}>"

    def _scope(self, task: str = _LEFT_OUT) -> Scope:
        return self._shared.scope(self.namespace, self.name, None if task is _LEFT_OUT else task)

    @property
    def paused(self) -> bool:
        return (self.namespace, self.name) in self._shared.db.read(deferred.lanes.paused_queues)

    def pause(self) -> None:
        """Keeps every worker from starting this queue's jobs. It still accepts new ones."""
        self._set_paused(True)

    def resume(self) -> None:
        self._set_paused(False)

    def _set_paused(self, paused: bool) -> None:
        set_paused = deferred.lanes.set_paused
        self._shared.db.write(lambda tx: set_paused(tx, self.namespace, self.name, paused))

    def stats(self) -> Stats:
        return self._shared.db.read(lambda tx: deferred.stats.total(tx, self._scope()))

    def purge(self, *, state: State | str | None = None, task: str = _LEFT_OUT) -> int:
        """Deletes the waiting jobs, or those in `state`, and returns how many."""
        filters.refuse_none("delete", filters.named_none({"task": task}))
        chosen = None if state is None else checks.choice("state", state, list(State))
        if chosen is State.RUNNING:
            raise InvalidValue("state cannot be 'running': cancel running jobs, then purge them.")
        return deferred.repair.purge(self._shared.db, self._scope(task), chosen)

    def retry_dead(self, *, task: str = _LEFT_OUT) -> int:
        """Retries the dead jobs, and returns how many. One whose key is taken stays dead."""
        filters.refuse_none("retry", filters.named_none({"task": task}))
        return deferred.repair.retry_dead(self._shared.db, self._scope(task))


Action = Literal["retry", "cancel", "delete"]

_UNFINISHED = (State.SCHEDULED, State.READY, State.RUNNING, State.PAUSED)
#: The states of the jobs that each action does anything to.
_ACTS_ON: dict[str, tuple[State, ...]] = {
    "retry": (State.SCHEDULED, State.DEAD, State.CANCELLED),
    "cancel": _UNFINISHED,
    "pause": (State.SCHEDULED, State.READY, State.RUNNING),
    "resume": (State.RUNNING, State.PAUSED),
    "update": _UNFINISHED,
    "delete": tuple(state for state in State if state is not State.RUNNING),
}
_FAILING = (*_UNFINISHED, State.DEAD)


class Selection:
    """The jobs that match the filters of `lq.select`, to count, group and act on together.

    Its actions work in short transactions, and return a count of jobs. After `count`, they touch
    only jobs that were counted and still match. Without it, they take those that match when they
    begin. They refuse a filter that was given as None.
    """

    def __init__(self, shared: SharedState, wanted: Filter, ids: list[int] | None = None) -> None:
        self._shared, self._wanted, self._counted = shared, wanted, ids

    def count(self) -> int:
        """How many jobs match now. Until the next count, actions leave all others alone."""
        self._counted = deferred.search.Search(self._shared.db, self._wanted).ids()
        return len(self._counted)

    def errors(self) -> list[ErrorGroup]:
        """The jobs that have an error, by task and type of error, largest group first.

        Succeeded and cancelled jobs are left out, unless `state` asks for them.
        """
        return deferred.selections.groups(self._shared.db, self._failing())

    def retry(self) -> int:
        """`Job.retry` for the dead, cancelled and scheduled ones.

        It neither counts one that is refused, nor one that is due and only waits for other jobs.
        """
        return self._act("retry")

    def cancel(self) -> int:
        """`Job.cancel` for the unfinished ones."""
        return self._act("cancel")

    def delete(self) -> int:
        """`Job.delete` for all but those that a handler holds."""
        return self._act("delete")

    def pause(self) -> int:
        """`Job.pause` for the unfinished ones."""
        return deferred.steering.pause_matches(self._shared.db, *self._matches_for("pause"))

    def resume(self) -> int:
        """`Job.resume` for those that are paused, about to be, or have finished in spite of it."""
        db, steering = self._shared.db, deferred.steering
        resumed = steering.resume_matches(db, *self._matches_for("resume"))
        ended = self._in(state for state in State if state not in _UNFINISHED)
        left = set(deferred.selections.pausing_others(db, ended))
        if self._counted is not None:
            left.intersection_update(self._counted)
        for job_id in left:
            with suppress(JobNotFound):  # It was deleted meanwhile.
                resumed += steering.resume_job(db, job_id)
        return resumed

    def update(
        self,
        *,
        priority: int | None = None,
        at: datetime | None = None,
        queue: str | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> int:
        """`Job.update` for the unfinished ones. It leaves out, uncounted, any that is refused."""
        changes = Changes.checked(priority=priority, at=at, queue=queue, meta=meta)
        found, ids = self._matches_for("update")
        return deferred.steering.update_matches(self._shared.db, found, ids, changes)

    async def apause(self) -> int:
        """`pause`, without blocking the event loop."""
        return await self._shared.off_the_loop(self.pause)

    async def aresume(self) -> int:
        """`resume`, without blocking the event loop."""
        return await self._shared.off_the_loop(self.resume)

    async def aupdate(
        self,
        *,
        priority: int | None = None,
        at: datetime | None = None,
        queue: str | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> int:
        """`update`, without blocking the event loop."""
        update = partial(self.update, priority=priority, at=at, queue=queue, meta=meta)
        return await self._shared.off_the_loop(update)

    def _matches_for(self, action: str) -> "tuple[Search, list[int]]":
        found = self._search_for(action)
        return found, found.ids() if self._counted is None else self._counted

    def _act(self, action: Action) -> int:
        found, ids = self._matches_for(action)
        act = {
            "retry": deferred.repair.retry_matches,
            "cancel": deferred.repair.cancel_matches,
            "delete": deferred.repair.delete_matches,
        }
        return act[action](self._shared.db, found, ids)

    def _search_for(self, action: str) -> "Search":
        filters.refuse_vague(action, self._wanted)
        return deferred.search.Search(self._shared.db, self._in(_ACTS_ON[action]))

    def _failing(self) -> Filter:
        return self._wanted if self._wanted.has_states else self._in(_FAILING)

    def _in(self, states: Iterable[State]) -> Filter:
        both = tuple(state for state in states if state in self._wanted.states)
        return msgspec.structs.replace(self._wanted, states=both)
