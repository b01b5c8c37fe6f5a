"""The half of `LiteQueue` that opens its database and starts and stops its worker."""

import threading
import weakref
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, Self

from litequeue.api import deferred
from litequeue.api.handles import SharedState
from litequeue.model import checks, clock
from litequeue.model.checks import Duration
from litequeue.model.errors import InvalidValue, LiteQueueError
from litequeue.model.values import Health
from litequeue.system import forks, machine
from litequeue.system.threads import in_thread_to_the_end
from litequeue.worker.child import in_child

if TYPE_CHECKING:
    from litequeue.worker.worker import PoolSizes, Worker


class Predecessors:
    """The queues whose variable a new one takes, when a cell is run again or a module reloaded.

    Nothing names them any more, so nobody else could stop their workers.
    """

    def __init__(self, owner: "Lifecycle", made_by: FrameType) -> None:
        self._owner = weakref.ref(owner)
        is_top_level = made_by.f_code.co_name == "<module>"
        self._variables: dict[str, Any] = made_by.f_globals if is_top_level else {}
        self._run: CodeType = made_by.f_code
        # Which variable the owner goes into is not known yet. A loop that reuses one is no rerun.
        self._by_variable = {
            name: [each for each in (old, *old._predecessors.all()) if each._is_working]
            for name, old in self._queues().items()
            if old._predecessors._run is not self._run
        }

    def _queues(self) -> "dict[str, Lifecycle]":
        return {
            name: value
            for name, value in self._variables.copy().items()
            # `isinstance` would wake a lazy proxy. IPython keeps what cells have shown in `_1`.
            if issubclass(type(value), Lifecycle) and name.strip("_0123456789")
        }

    def all(self) -> "list[Lifecycle]":
        """Those on the owner's database and namespace, unless another variable has kept them."""
        owner = self._owner()
        if owner is None or not any(self._by_variable.values()):
            return []
        named = self._queues()
        return [
            old
            for name, earlier in self._by_variable.items()
            for old in earlier
            if named.get(name) is owner and old not in named.values() and old._place == owner._place
        ]

    def relieve(self) -> None:
        """Has each stop taking jobs, once the owner's worker can run all of its tasks."""
        if (owner := self._owner()) and owner._started:
            tasks = set(owner._shared.registry.handlers.copy())
            for old in self.all():
                if (worker := old._started) and tasks >= set(old._shared.registry.handlers.copy()):
                    worker.ask_to_stop(interrupt=False)


class Lifecycle:
    def __init__(self, shared: SharedState, durable: bool, made_by: FrameType) -> None:
        self._shared, self._durable = shared, durable
        self._predecessors: Predecessors = Predecessors(self, made_by)
        self._forget_workers()
        _instances.add(self)

    def _forget_workers(self) -> None:
        self._lock = threading.RLock()
        # Oldest first. All but the last have been told to stop, and wait for their handlers.
        self._workers: list[Worker] = []
        self._shared.is_on_host = lambda: False
        self._shared.registry.listeners.clear()
        if self._shared.open_db:
            self._shared.open_db.listeners.clear()

    @property
    def _started(self) -> "Worker | None":
        return next((worker for worker in self._workers if worker.started), None)

    @property
    def _is_working(self) -> bool:
        return not all(worker.ended for worker in self._workers)

    @property
    def _place(self) -> tuple[str | None, str | None]:
        db = self._shared.open_db
        return db.location if db else None, self._shared.registry.namespace

    def open(self, database: "deferred.opening.Location") -> Self:
        """Binds a path or an SQLAlchemy URL, and creates or checks the schema."""
        return self._open(database, create=True)

    def _open(self, database: object, *, create: bool) -> Self:
        with self._lock:
            if db := self._shared.open_db:
                raise InvalidValue(f"This LiteQueue is open on {db.location}. Call close() first.")
            connect = partial(
                deferred.opening.open_database, database, durable=self._durable, create=create
            )
            if in_child.is_importing:
                # The worker may be on another database by now, and then this one is never needed.
                self._shared.connect_later = connect
            else:
                self._shared.open_db = connect()
                self._shared.registry.database = deferred.opening.locate(database), self._durable
        return self

    def start(
        self,
        threads: int = 8,
        queues: Collection[str] | None = None,
        *,
        processes: int | None = None,
        coroutines: int | None = None,
        fair: bool = False,
        schedules: bool = True,
    ) -> None:
        """Runs jobs in the background, from all queues or just `queues`.

        Tasks with `process=True` run `processes` at once, by default one for each core. With
        `coroutines`, async tasks have that many, and otherwise they count against `threads`. With
        `fair`, namespaces take turns within each priority. With `schedules=False`, it fires none.

        A second call changes nothing. A forked child is not started, and may start. In a child
        that runs `process=True` jobs, this does nothing. In uWSGI's master, it has each web process
        start instead.
        """
        sizes = check_pool_sizes(threads, processes, coroutines, fair, schedules)
        if forks.in_uwsgi_master():
            start = partial(self._start, sizes, _check_queues(queues))
            _ = self._shared.db  # It raises `Closed` now, while there is a caller to tell.
            forks.after_uwsgi_forks.setdefault(self, start)
        elif not in_child.active:
            self._start(sizes, queues)

    def _start(self, sizes: "PoolSizes", queues: Collection[str] | None) -> "Worker":
        names = _check_queues(queues)
        deferred.import_all()
        with self._lock:
            if (worker := self._started) is None:
                worker = deferred.worker.Worker(
                    self._shared.db, self._shared.registry, sizes, names
                )
                self._shared.is_on_host = worker.is_on_host
                self._workers = [*(each for each in self._workers if not each.ended), worker]
            elif sizes.host:
                raise InvalidValue(
                    "This LiteQueue is started already, so its async jobs would not run on this "
                    "event loop. Leave out start(), or call stop() before serving()."
                )
        worker.wait_until_begun()
        if self._predecessors.all():
            self._shared.registry.listeners.add(self._predecessors.relieve)
            self._predecessors.relieve()
        return worker

    @asynccontextmanager
    async def serving(
        self,
        threads: int = 8,
        queues: Collection[str] | None = None,
        *,
        stop_timeout: Duration | None = 30,
        processes: int | None = None,
        coroutines: int | None = None,
        fair: bool = False,
        schedules: bool = True,
    ) -> AsyncIterator[None]:
        """`start` for an `async with` block, with async jobs on the caller's own event loop.

        The block's end stops the worker without blocking that loop. Jobs that still run after
        `stop_timeout` are interrupted. Raises a `ValueError` if a worker is started already.
        """
        from litequeue.worker.running.event_loop import HostLoop

        seconds = checks.wait_limit("stop_timeout", stop_timeout)
        sizes = check_pool_sizes(threads, processes, coroutines, fair, schedules)
        host = HostLoop()
        try:
            if not in_child.active:
                await in_thread_to_the_end(self._start, replace(sizes, host=host), queues)
            yield
        finally:
            try:
                # Found this way, as a cancel may have come while it was being started.
                for worker in [each for each in self._workers if each.host is host]:
                    await worker.astop(seconds)
            finally:
                host.leave()

    def stop(
        self, *, drain: bool = False, interrupt: bool = False, timeout: Duration | None = 30
    ) -> bool:
        """Takes no more jobs, and waits for the running ones. Returns whether they all ended.

        `drain` first finishes all jobs that are due, and `interrupt` signals the running ones
        before waiting. At the `timeout` they are signalled in any case. An interrupted job runs
        again later and spends no retry. From a handler, a subscriber or the event loop of
        `serving`, this does not wait.
        """
        checks.flag("drain", drain)
        checks.flag("interrupt", interrupt)
        seconds = checks.wait_limit("timeout", timeout)
        forks.after_uwsgi_forks.pop(self, None)
        # Only the latest is waited for: the handlers of an earlier one have had their time.
        queues = self, *self._predecessors.all()
        workers = [worker for each in queues for worker in each._workers[-1:]]
        if not drain:
            for worker in workers[1:]:  # Or they would take jobs while the first is waited for.
                worker.ask_to_stop(interrupt)
        began, ended = clock.awake(), True
        for worker in workers:
            left = seconds and max(began + seconds - clock.awake(), 0)
            ended &= worker.stop(drain=drain, interrupt=interrupt, timeout=left)
        return ended

    def close(self, timeout: Duration | None = 30) -> None:
        """Stops, and unbinds the database. Later use raises `Closed`, until `open`."""
        checks.wait_limit("timeout", timeout)
        try:
            # Handlers that an earlier `stop` gave up on are not waited for again.
            if not any(worker.given_up for worker in self._workers[-1:]):
                self.stop(timeout=timeout)
        finally:
            with self._lock:
                db, self._shared.open_db = self._shared.open_db, None
                self._shared.connect_later = None
                late = self._started  # Another thread may have started one meanwhile.
            if late:
                late.stop(timeout=0)
            if db:
                db.wanted = False
                db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(
        self,
        threads: int = 8,
        queues: Collection[str] | None = None,
        *,
        stop_timeout: Duration | None = 30,
        processes: int | None = None,
        coroutines: int | None = None,
        fair: bool = False,
        schedules: bool = True,
    ) -> None:
        """Starts, and blocks. SIGINT or SIGTERM stops gracefully, and a second one stops now.

        It logs to standard error, unless the application has set up logging.
        """
        seconds = checks.wait_limit("stop_timeout", stop_timeout)
        sizes = check_pool_sizes(threads, processes, coroutines, fair, schedules)
        if in_child.active:
            return
        deferred.foreground.log_by_default()
        deferred.foreground.run(lambda: self._start(sizes, queues), seconds)

    def wait_idle(self, timeout: Duration | None = None) -> bool:
        """Waits until nothing that this worker serves is running or able to start.

        All outcomes are committed by then. Returns False at the `timeout`.
        """
        seconds, db = checks.wait_limit("timeout", timeout), self._shared.db
        if worker := self._started:
            return worker.wait_idle(seconds)
        lanes = db.read(lambda tx: deferred.stats.by_lane(tx, self._shared.scope(None, None, None)))
        if any(
            n.ready and lane.task in self._shared.registry.handlers for lane, n in lanes.items()
        ):
            raise InvalidValue(
                "Jobs are ready, but no worker is started. Call start() or run_due()."
            )
        return all(worker.wait_idle(seconds) for worker in self._workers)

    def run_due(self, *, raise_errors: bool = True, schedules: bool = True) -> int:
        """For tests: fires schedules and runs jobs in this thread until none is due.

        Returns how many ran. A handler's error is recorded and then, by default, raised.
        """
        checks.flag("raise_errors", raise_errors)
        checks.flag("schedules", schedules)
        if in_child.is_importing:
            return 0
        return deferred.run_due.run_due(
            self._shared.db, self._shared.registry, raise_errors, schedules
        )

    def health(self) -> Health:
        """Whether this process's worker makes progress, and which workers are alive."""
        db, worker = self._shared.db, self._started
        error = worker.error if worker else db.write_error
        live = []
        try:
            live = deferred.live_workers.live(db, self._shared.visible(None), patience=1)
        except LiteQueueError as failure:
            error = error or str(failure)
        if worker is None:
            # A process that only looks on tells of the workers' conditions that raise or hang.
            unmet = [found for each in live for found in each.profile.report.unmet.values()]
            error = error or next((each.message for each in unmet if each.fault), None)
        return Health(
            ok=worker is not None and error is None,
            running=worker is not None,
            last_error=error,
            workers=tuple(each.info() for each in live),
        )


def _check_queues(queues: Collection[str] | None) -> tuple[str, ...] | None:
    names = None if queues is None else checks.names("queues", queues)
    if names == ():
        raise InvalidValue("queues is empty, so nothing would run. Leave it out to serve all.")
    return names


def check_pool_sizes(
    threads: object, processes: object, coroutines: object, fair: object, schedules: object
) -> "PoolSizes":
    processes = machine.usable_cores() if processes is None else processes
    return deferred.worker.PoolSizes(
        checks.integer("threads", threads, 1, checks.MOST_THREADS),
        checks.integer("processes", processes, 1, checks.MOST_PROCESSES),
        None
        if coroutines is None
        else checks.integer("coroutines", coroutines, 1, checks.MOST_COROUTINES),
        checks.flag("fair", fair),
        checks.flag("schedules", schedules),
    )


def instances() -> list[Lifecycle]:
    return list(_instances)


_instances: weakref.WeakSet[Lifecycle] = weakref.WeakSet()


def _after_fork() -> None:
    for instance in _instances:
        instance._forget_workers()


forks.on_fork(after_in_child=_after_fork)
