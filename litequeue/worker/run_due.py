"""Runs whatever is due in the calling thread, by the same loop as a started worker."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING

from litequeue.model.errors import LiteQueueError
from litequeue.model.retries import Abort, Snooze, signal_in
from litequeue.store.engine.database import Database
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.chore import NEVER, NOW
from litequeue.worker.chores.liveness import LockKeeper
from litequeue.worker.loop import Loop, Phase, RaisedFailures
from litequeue.worker.pools import Pool, Pools
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.events import Events
from litequeue.worker.reporting.log import log
from litequeue.worker.running import outcomes
from litequeue.worker.running.executor import Executor
from litequeue.worker.running.lifespans import LifespanFailed, Lifespans
from litequeue.worker.worker import CoreOptions, WorkerCore
from litequeue.worker.workflows import transactions

if TYPE_CHECKING:
    from litequeue.worker.running.event_loop import EventLoop


class InlinePool(Pool):
    """Runs attempts in the thread that drives the loop.

    Its chore is to run the job. That comes after the turn, whose events are out by then.
    """

    def __init__(
        self, executor: Executor, wake: Callable[[], None], raise_errors: bool, only_awaited: bool
    ) -> None:
        super().__init__(wake, 1)
        self._executor, self._raise_errors = executor, raise_errors
        self._only_awaited = only_awaited
        self._waiting: list[LiveAttempt] = []
        #: How many attempts it has run.
        self.count = 0
        #: What to raise to the caller, once the outcome is written.
        self.error: BaseException | None = None

    @property
    def capacity(self) -> int:
        return int(self.error is None and not self._only_awaited)

    @property
    def reserve(self) -> int:
        return int(self.error is None and self._only_awaited)

    def _start(self, attempts: list[LiveAttempt]) -> None:
        self._waiting += attempts

    def withdraw(self) -> None:
        self._done += self._waiting
        self._waiting.clear()

    def next_at(self) -> float:
        return NOW if self._waiting else NEVER

    def run(self) -> None:
        attempt = self._waiting.pop()
        attempt.on_error = partial(self._keep, attempt)
        attempt.callers_error = sys.exception()
        # A copy, so that the job sees the caller's variables, and the caller none of the job's.
        context = copy_context()
        try:
            context.run(transactions.note_callers)
            context.run(self._execute, attempt)
        finally:
            attempt.on_error = attempt.callers_error = None
            self.count += 1
            self._done.append(attempt)
            self._wake()

    def _execute(self, attempt: LiveAttempt) -> None:
        with _outside_sync_to_async():
            self._executor.execute(attempt)

    def _keep(self, attempt: LiveAttempt, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            attempt.signal()  # Ctrl-C is no fault of the job's.
            self.error = error
        elif attempt.reason == "pause":
            pass  # Whatever it has raised, the job was only interrupted.
        elif self._raise_errors and isinstance(error, outcomes.CannotRun):
            self.error = error.__cause__ or error
        elif self._raise_errors and not _is_deliberate(signal_in(error)):
            self.error = error


@contextmanager
def _outside_sync_to_async() -> Iterator[None]:
    """Under `await sync_to_async(lq.run_due)()`, gives a job's own such calls another thread.

    asgiref would queue them for the caller's, which is waiting for the job.
    """
    sync = sys.modules.get("asgiref.sync")
    if sync is None or not getattr(sync.SyncToAsync.threadlocal, "main_event_loop", None):
        yield
        return
    executors = sync.AsyncToSync.executors
    callers, executors.current = getattr(executors, "current", None), None
    sync.SyncToAsync.thread_sensitive_context.set(sync.ThreadSensitiveContext())
    try:
        yield
    finally:
        executors.current = callers  # Before asgiref 3.9, the caller's context shares it.


def _is_deliberate(error: BaseException) -> bool:
    return isinstance(error, Snooze | Abort) and not isinstance(error, LiteQueueError)


def _enter(lifespans: Lifespans) -> None:
    """Raises a lifespan's own error, as `run_due` does a handler's."""
    try:
        return lifespans.enter()
    except LifespanFailed as failure:
        error = failure.__cause__ or failure
    raise error


def run_due(
    db: Database,
    registry: Registry,
    raise_errors: bool,
    schedules: bool,
    awaited: int | None = None,
    event_loop: "EventLoop | None" = None,
) -> int:
    """Returns how many attempts it ran. With `awaited`, it runs only what that job needs."""
    callers_variables, nested_counts = copy_context(), list[int]()
    # An async handler's awaited jobs run in other threads, which would otherwise overlap.
    running_awaited = threading.Lock()

    def run_awaited(job: int) -> None:
        if running_awaited.acquire(blocking=False):  # Or else at the handler's next look.
            try:
                context = callers_variables.copy()
                # What an async lifespan has opened works on its own loop alone.
                shared = core.lifespans.event_loop or event_loop
                if shared and shared.thread is threading.current_thread():
                    shared = None  # The handler blocks that loop.
                nested_counts.append(
                    context.run(run_due, db, registry, raise_errors, schedules, job, shared)
                )
            finally:
                running_awaited.release()

    def make_pools(executor: Executor, wake: Callable[[], None]) -> Pools:
        executor.worker.blocked.run_here = run_awaited
        pool = InlinePool(executor, wake, raise_errors, only_awaited=awaited is not None)
        return Pools(pool, awaited=() if awaited is None else (awaited,))

    options = CoreOptions(
        make_pools,
        LockKeeper,
        Events(registry),
        RaisedFailures(),
        queues=None,
        patience=None,
        beats=False,
        schedules=schedules,
        event_loop=event_loop,
        has_lifespans=awaited is None,
    )
    with (
        log.in_this_thread(),
        closing(WorkerCore(db, registry, options)) as core,
        core.idle.asking(draining=False) as waiter,
    ):
        pool = core.in_flight.pools.threads
        assert isinstance(pool, InlinePool)
        loop = Loop(core.chores(), core.control, options.failures)
        while True:
            try:
                if options.has_lifespans:
                    _enter(core.lifespans)
                loop.round()
                with running_awaited:  # The handler may have given up on a job that still runs.
                    pass
            except KeyboardInterrupt:
                # It came outside a handler. One more round hands back the job that was claimed.
                core.control.advance(Phase.STOPPING)
                if core.in_flight:
                    loop.round()
                raise
            if pool.error is not None:
                core.control.advance(Phase.STOPPING)
                if core.finished:
                    raise pool.error
            elif waiter.idle:
                return pool.count + sum(nested_counts)
            loop.nap()
