"""A worker: how it is put together, the thread that runs its loop, and how it is stopped."""

import math
import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from litequeue.model import clock
from litequeue.model.errors import InvalidValue, LiteQueueError
from litequeue.store import workers
from litequeue.store.engine.database import Database
from litequeue.store.workers import Profile
from litequeue.system.clock import promise_reading
from litequeue.system.signals import InterruptibleEvent
from litequeue.worker import exiting
from litequeue.worker.child.pool import ProcessPool
from litequeue.worker.chore import Chore, HelperThread
from litequeue.worker.chores.idle import IdleCheck, IdleWaiter
from litequeue.worker.chores.janitor import Janitor, RenamedTasks
from litequeue.worker.chores.liveness import ListeningLockKeeper, Liveness, LockKeeper
from litequeue.worker.chores.overdue import Overdue
from litequeue.worker.chores.scheduler import Scheduler
from litequeue.worker.context import current_attempt
from litequeue.worker.dispatch.conditions import Conditions
from litequeue.worker.dispatch.dispatcher import Dispatcher, Rest
from litequeue.worker.dispatch.heartbeat import Heartbeat, frozen_after
from litequeue.worker.dispatch.in_flight import InFlight
from litequeue.worker.dispatch.outbox import Outbox
from litequeue.worker.loop import Control, Failures, Loop, Phase
from litequeue.worker.pools import CoroutinePool, Pools, StandIns, ThreadPool
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.events import Events, QueuedEvents
from litequeue.worker.reporting.log import LogThread, log
from litequeue.worker.running.executor import Executor
from litequeue.worker.running.lifespans import Lifespans, LifespanThread

if TYPE_CHECKING:
    from litequeue.worker.running.event_loop import EventLoop

#: Seconds that one write of a started worker waits for the database, before it is reported.
WRITE_TIMEOUT = 0.5
# Seconds without a finished round after which the loop counts as stalled.
_STALLED = 10.0
# Seconds that `astop` gives the handlers which it has interrupted, for their `finally` blocks.
_UNWIND = 3.0


@dataclass(frozen=True, slots=True)
class CoreOptions:
    """All in which a started worker and `run_due` differ."""

    #: Makes the pools, from the executor and the function by which they wake the loop.
    make_pools: Callable[[Executor, Callable[[], None]], Pools]
    lock_keeper: type[LockKeeper]
    events: Events
    failures: Failures
    queues: tuple[str, ...] | None
    #: Seconds that one write waits for the database. None is as long as any call does.
    patience: float | None
    #: False if the worker cannot beat while it runs a job, so that it never counts as frozen.
    beats: bool
    fair: bool = False
    #: Whether it fires schedules.
    schedules: bool = True
    #: Where async code runs, if not on a loop of the worker's own.
    event_loop: "EventLoop | None" = None
    #: False if its jobs run inside the lifespans of another worker.
    has_lifespans: bool = True


class WorkerCore:
    """A worker without a thread: its chores, wired together, for a `Loop` to run.

    It holds the worker's lock from construction until `close`.
    """

    def __init__(self, db: Database, registry: Registry, options: CoreOptions) -> None:
        self._db, self._registry, self._events = db, registry, options.events
        self.id = worker = secrets.randbits(52) + 1
        self.control, self.rest = Control(), Rest(db)
        self._executor = Executor(db, registry, worker)
        state = self._executor.worker
        if options.event_loop:
            self._executor.event_loop.borrow(options.event_loop)
        self.lifespans = Lifespans(self._executor)
        self.lifespan_thread = LifespanThread(self.lifespans, self.control.wake.set)
        self._pools = options.make_pools(self._executor, lambda: self.in_flight.wake())
        self._log_buffer = state.log_buffer
        self._outbox = Outbox(
            db, options.events, state.progressed, self._log_buffer, options.patience
        )
        self.conditions: Conditions = Conditions(
            db,
            registry,
            self.control.wake.set,
            lambda: self.dispatcher.look_again(),
            lambda: self._heartbeat.profile,
            options.patience,
        )
        self.in_flight = InFlight(
            state,
            self._pools,
            self._outbox,
            self.control,
            lambda: self.lifespans.all_entered or not options.has_lifespans,
            self.conditions,
        )
        self._overdue = Overdue(db, self.in_flight)
        processes, coroutines = self._pools.processes, self._pools.coroutines
        profile = Profile(
            socket.gethostname(),
            os.getpid(),
            self._pools.threads.size,
            db.now(),
            registry.namespace,
            options.queues,
            fair=options.fair,
            fires_schedules=options.schedules,
            frozen_after=frozen_after(registry.stall_timeout) if options.beats else None,
            processes=processes.size if processes else 0,
            coroutines=coroutines.size if coroutines else 0,
        )
        self._heartbeat = Heartbeat(
            db,
            registry,
            worker,
            profile,
            self.in_flight,
            self._outbox,
            options.failures,
            registry.stall_timeout if options.beats else None,
            options.patience,
        )
        self.dispatcher = Dispatcher(
            db,
            registry,
            self._heartbeat,
            self.in_flight,
            self._outbox,
            options.events,
            self.control,
            self.rest,
            options.patience,
        )
        self._stand_ins = StandIns(
            state.blocked, self._pools, self.in_flight.wake, self.dispatcher.look_again
        )
        self._liveness = Liveness(db, worker, options.events, self.dispatcher, options.patience)
        self._scheduler = Scheduler(
            db, registry, self.dispatcher, options.patience, options.schedules
        )
        self.idle = IdleCheck(
            self.dispatcher, self._liveness, self._scheduler, self.conditions, options.failures
        )
        self._lock_keeper = options.lock_keeper(db, worker, self.dispatcher)
        for each in (db, registry):
            each.listeners.add(self.dispatcher.hint)

    def chores(self, *more: tuple[Chore, Phase]) -> Sequence[tuple[Chore, Phase]]:
        """In the order of a round, each with the last phase in which it runs."""
        always = Phase.ABANDONING
        return [
            (self._heartbeat, always),
            (self.in_flight, always),
            (self._overdue, always),
            (self._stand_ins, always),
            (self.conditions, always),
            (self._liveness, Phase.DRAINING),
            (self._scheduler, Phase.RUNNING),
            (self._outbox, always),
            (self._log_buffer, always),
            (self._lock_keeper, always),
            (self.dispatcher, always),
            *((pool, always) for pool in self._pools.all),
            (self._executor.event_loop, always),
            *more,
            (self.idle, Phase.DRAINING),
        ]

    @property
    def finished(self) -> bool:
        """Whether it was told to stop, and has nothing left to run or to write."""
        return self.control.stopping and not (self.in_flight or self._outbox.pending)

    def close(self) -> None:
        try:
            for each in (self._db, self._registry):
                each.listeners.discard(self.dispatcher.hint)
            with suppress(LiteQueueError):  # Then another worker's janitor does it.
                self._db.write(lambda tx: workers.leave(tx, self.id), patience=WRITE_TIMEOUT)
        finally:
            for pool in self._pools.all:
                pool.close()
            self._lock_keeper.close()
            self.lifespan_thread.close()
            self.lifespans.leave()  # Those that `run_due` has entered, in its caller's thread.
            self._executor.close()
            self._events.close()


@dataclass(frozen=True, slots=True)
class PoolSizes:
    """How many jobs each pool runs at once. Without `coroutines`, async jobs take threads."""

    threads: int
    processes: int
    coroutines: int | None
    #: Whether namespaces take turns at them.
    fair: bool = False
    #: Whether the worker fires schedules too.
    schedules: bool = True
    #: The application's event loop, on which async jobs run under `serving`.
    host: "EventLoop | None" = field(default=None, kw_only=True)


class Worker:
    """A started worker: the thread that runs its loop, and how others wait for it or stop it.

    It runs from construction until `stop`, and then lingers until its last handler returns.
    """

    def __init__(
        self, db: Database, registry: Registry, sizes: PoolSizes, queues: tuple[str, ...] | None
    ) -> None:
        def make_pools(executor: Executor, wake: Callable[[], None]) -> Pools:
            return Pools(
                ThreadPool(executor, wake, sizes.threads),
                ProcessPool(executor, wake, sizes.processes),
                CoroutinePool(executor, wake, sizes.coroutines) if sizes.coroutines else None,
            )

        self._db, self._events, self._failures = db, QueuedEvents(registry), Failures()
        self.host = sizes.host
        #: Whether a `stop` has run out of time.
        self.given_up = False
        #: Its thread calls this after each round, and as it ends.
        self.after_round: Callable[[], None] = lambda: None
        self._begun, self._abandoned, self._ended = (InterruptibleEvent() for _ in range(3))
        options = CoreOptions(
            make_pools,
            ListeningLockKeeper,
            self._events,
            self._failures,
            queues,
            WRITE_TIMEOUT,
            beats=True,
            fair=sizes.fair,
            schedules=sizes.schedules,
            event_loop=sizes.host,
        )
        self._core = core = WorkerCore(db, registry, options)
        self._log_thread = LogThread()
        chores = core.chores(
            (self._events.thread, Phase.ABANDONING),
            (self._events, Phase.DRAINING),
            (core.lifespan_thread, Phase.DRAINING),
            (RenamedTasks(db, registry, WRITE_TIMEOUT), Phase.RUNNING),
            (Janitor(db, registry, core.rest, WRITE_TIMEOUT), Phase.DRAINING),
        )
        # The log's thread comes first, so that a shortage of threads can still be told.
        self.loop = Loop(
            [(self._log_thread, Phase.ABANDONING), *chores], core.control, self._failures
        )
        self._thread = HelperThread("litequeue", self._serve)
        exiting.add(self._abandon)
        try:
            self._thread.run()
        except Exception:
            self._close()
            raise

    def wait_until_begun(self) -> None:
        self._begun.wait(2)

    @property
    def started(self) -> bool:
        return not self._core.control.stopping

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    @property
    def done(self) -> bool:
        """Whether it has ended, and its subscribers have had every event."""
        return self.ended and not self._events.thread.is_alive

    @property
    def error(self) -> str | None:
        if clock.awake() - self.loop.round_ended_at > _STALLED:
            return f"The worker's loop has made no progress for over {_STALLED:g} s."
        return self._failures.first() or self._db.write_error or self._core.conditions.fault

    def _serve(self) -> None:
        core = self._core
        try:
            while True:
                promise_reading(within=1)  # The nap's promise does not cover the first round.
                self.loop.round()
                self._begun.set()
                self.after_round()
                if core.control.phase is Phase.ABANDONING and core.dispatcher.settled:
                    self._abandoned.set()
                if core.finished:
                    return
                self.loop.nap()
        finally:
            promise_reading(within=math.inf)  # Withdraws the loop's last promise.
            self._close()

    def _close(self) -> None:
        self._core.control.advance(Phase.STOPPING)
        try:
            self._core.close()
        finally:
            self._log_thread.close()
            self._db.close_if_unwanted()
            self._ended.set()
            self._abandoned.set()
            self._core.idle.dismiss_waiters()
            self.after_round()
            exiting.discard(self._abandon)

    def _called_from_inside(self) -> bool:
        own_threads = (self._thread, self._events.thread, self._core.lifespan_thread.thread, log)
        return (
            self._in_handler() or self.is_on_host() or any(each.is_current for each in own_threads)
        )

    def is_on_host(self) -> bool:
        """Whether the caller would keep the async jobs from ending, if it waited for them."""
        if self.host is None or self.ended:
            return False
        return self.host.thread is threading.current_thread()

    def _in_handler(self) -> bool:
        attempt = current_attempt.get()
        return attempt is not None and attempt.worker.id == self._core.id

    def wait_idle(self, timeout: float | None, *, draining: bool = False) -> bool:
        """Once told to stop, a worker is idle when it has ended."""
        if self._in_handler():
            raise InvalidValue("wait_idle() in a handler would wait for itself. Call it outside.")
        if self.is_on_host():
            raise InvalidValue(
                "wait_idle() would block the event loop that runs the async jobs. Use "
                "`await asyncio.to_thread(lq.wait_idle)`."
            )
        if not self.started:
            return self._ended.wait(timeout)
        with self.watching_for_idle(draining=draining) as waiter:
            if not self.ended:
                waiter.answered.wait(timeout)
        if waiter.idle:
            log.flush()
        return waiter.idle

    @contextmanager
    def watching_for_idle(self, *, draining: bool = False) -> Iterator[IdleWaiter]:
        with self._core.idle.asking(draining=draining) as waiter:
            self._core.control.wake.set()
            yield waiter

    def stop(self, *, drain: bool = False, interrupt: bool = False, timeout: float | None) -> bool:
        deadline = None if timeout is None else clock.awake() + timeout

        def left() -> float | None:
            return deadline and max(deadline - clock.awake(), 0)

        inside, drained = self._called_from_inside(), True
        try:
            if drain and self.started and not inside:
                self._core.control.advance(Phase.DRAINING)
                drained = self.wait_idle(timeout, draining=True)
        finally:
            self.ask_to_stop(interrupt)
        if inside:
            return False
        if not self._ended.wait(left()):
            running = bool(self._core.in_flight)
            self.given_up = True
            self.ask_to_stop(interrupt=True)
            # With nothing running, only our own tidying is left, which no caller means to cut.
            if running or not self._ended.wait(4 * WRITE_TIMEOUT):
                return False
        self._thread.join()
        self._events.thread.join(left())
        return drained

    async def astop(self, timeout: float | None) -> None:
        """`stop`, for the host's loop. A cancel cuts the wait short, as the `timeout` does."""
        self.ask_to_stop(interrupt=False)
        try:
            await self._until_done(math.inf if timeout is None else timeout)
        finally:
            if not self.done:
                self.given_up = True
                self.ask_to_stop(interrupt=True)
                # The application closes its clients next, and then its loop.
                await self._until_done(_UNWIND)

    async def _until_done(self, timeout: float) -> None:
        """It polls, as the handlers may have taken all of the loop's threads."""
        import asyncio

        deadline = clock.awake() + timeout
        while not self.done and clock.awake() < deadline:
            await asyncio.sleep(0.01)

    def ask_to_stop(self, interrupt: bool) -> None:
        # The phase first. A turn adds its attempts to `in_flight`, and only then reads the phase.
        # So either we find an attempt here, or the turn sees the phase and hands it back.
        self._core.control.advance(Phase.STOPPING)
        if interrupt:
            self._core.in_flight.interrupt()

    def _abandon(self) -> None:
        """Stops because the process is ending, and records what still runs as interrupted."""
        self.ask_to_stop(interrupt=True)
        if not self._ended.wait(0.2):
            self._core.control.advance(Phase.ABANDONING)
            self._abandoned.wait(2)
            log.flush()
