"""A started worker: the thread that runs its loop, and how other threads wait for it or stop it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from litequeue.model import clock
from litequeue.model.errors import InvalidValue
from litequeue.store.engine.database import Database
from litequeue.system.clock import promise_reading
from litequeue.system.signals import InterruptibleEvent
from litequeue.worker import exiting
from litequeue.worker.chores.helper_thread import HelperThread
from litequeue.worker.chores.idle import IdleWaiter
from litequeue.worker.chores.janitor import Janitor
from litequeue.worker.chores.lock_keeper import ListeningLockKeeper
from litequeue.worker.chores.renamed_tasks import RenamedTasks
from litequeue.worker.failures import Failures
from litequeue.worker.loop import Loop
from litequeue.worker.parts import WRITE_TIMEOUT, Setup, WorkerParts
from litequeue.worker.phase import Phase
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.events import QueuedEvents
from litequeue.worker.reporting.log import LogThread, log
from litequeue.worker.running.channel import current_channel
from litequeue.worker.running.coroutines import CoroutineRunner
from litequeue.worker.running.executor import Executor
from litequeue.worker.running.processes.runner import ProcessRunner
from litequeue.worker.running.runner import Runners
from litequeue.worker.running.threads import ThreadRunner

# Seconds without a finished round after which the loop counts as stalled.
_STALLED = 10.0


@dataclass(frozen=True, slots=True)
class Slots:
    """How many jobs each runner runs at once. Without `coroutines`, async jobs take threads."""

    threads: int
    processes: int
    coroutines: int | None
    #: Whether namespaces take turns at them.
    fair: bool = False


class Worker:
    """Runs from construction until `stop`, and then lingers until its last handler returns."""

    def __init__(
        self, db: Database, registry: Registry, slots: Slots, queues: tuple[str, ...] | None
    ) -> None:
        def runners(executor: Executor, wake: Callable[[], None]) -> Runners:
            return Runners(
                ThreadRunner(executor, wake, slots.threads),
                ProcessRunner(db, registry, executor, wake, slots.processes),
                CoroutineRunner(executor, wake, slots.coroutines) if slots.coroutines else None,
            )

        self._db, self._events, self._failures = db, QueuedEvents(registry), Failures()
        #: Whether a `stop` has run out of time.
        self.given_up = False
        self._begun, self._abandoned, self._ended = (InterruptibleEvent() for _ in range(3))
        setup = Setup(
            runners,
            ListeningLockKeeper,
            self._events,
            self._failures,
            queues,
            WRITE_TIMEOUT,
            beats=True,
            fair=slots.fair,
        )
        self._parts = parts = WorkerParts(db, registry, setup)
        self._log_thread = LogThread()
        chores = parts.chores(
            (self._events.thread, Phase.ABANDONING),
            (self._events, Phase.DRAINING),
            (RenamedTasks(db, registry, WRITE_TIMEOUT), Phase.RUNNING),
            (Janitor(db, registry, parts.rest, WRITE_TIMEOUT), Phase.DRAINING),
        )
        # The log's thread comes first, so that a shortage of threads can still be told.
        self.loop = Loop(
            [(self._log_thread, Phase.ABANDONING), *chores], parts.control, self._failures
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
        return not self._parts.control.stopping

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
        return self._failures.first() or self._db.write_error

    def _serve(self) -> None:
        parts = self._parts
        try:
            while True:
                promise_reading(within=1)  # The nap's promise does not cover the first round.
                self.loop.round()
                self._begun.set()
                if parts.control.phase is Phase.ABANDONING and parts.dispatcher.settled:
                    self._abandoned.set()
                if parts.finished:
                    return
                self.loop.nap()
        finally:
            promise_reading(within=math.inf)  # Withdraws the loop's last promise.
            self._close()

    def _close(self) -> None:
        self._parts.control.advance(Phase.STOPPING)
        try:
            self._parts.close()
        finally:
            self._log_thread.close()
            self._db.close_if_unwanted()
            self._ended.set()
            self._abandoned.set()
            self._parts.idle.dismiss_waiters()
            exiting.discard(self._abandon)

    def _called_from_inside(self) -> bool:
        own_threads = (self._thread, self._events.thread, log)
        return self._in_handler() or any(thread.is_current for thread in own_threads)

    def _in_handler(self) -> bool:
        channel = current_channel.get()
        return channel is not None and channel.worker == self._parts.id

    def wait_idle(self, timeout: float | None, *, draining: bool = False) -> bool:
        """Once told to stop, a worker is idle when it has ended."""
        if self._in_handler():
            raise InvalidValue("wait_idle() in a handler would wait for itself. Call it outside.")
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
        with self._parts.idle.asking(draining=draining) as waiter:
            self._parts.control.wake.set()
            yield waiter

    def stop(self, *, drain: bool = False, interrupt: bool = False, timeout: float | None) -> bool:
        deadline = None if timeout is None else clock.awake() + timeout

        def left() -> float | None:
            return deadline and max(deadline - clock.awake(), 0)

        inside, drained = self._called_from_inside(), True
        try:
            if drain and self.started and not inside:
                self._parts.control.advance(Phase.DRAINING)
                drained = self.wait_idle(timeout, draining=True)
        finally:
            self.ask_to_stop(interrupt)
        if inside:
            return False
        if not self._ended.wait(left()):
            running = bool(self._parts.in_flight)
            self.given_up = True
            self.ask_to_stop(interrupt=True)
            # With nothing running, only our own tidying is left, which no caller means to cut.
            if running or not self._ended.wait(4 * WRITE_TIMEOUT):
                return False
        self._thread.join()
        self._events.thread.join(left())
        return drained

    def ask_to_stop(self, interrupt: bool) -> None:
        # The phase first. A turn adds its attempts to `in_flight`, and only then reads the phase.
        # So either we find an attempt here, or the turn sees the phase and hands it back.
        self._parts.control.advance(Phase.STOPPING)
        if interrupt:
            self._parts.in_flight.interrupt()

    def _abandon(self) -> None:
        """Stops because the process is ending, and records what still runs as interrupted."""
        self.ask_to_stop(interrupt=True)
        if not self._ended.wait(0.2):
            self._parts.control.advance(Phase.ABANDONING)
            self._abandoned.wait(2)
            log.flush()
