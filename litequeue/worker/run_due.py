"""Runs whatever is due in the calling thread, by the same loop as a started worker."""

import threading
from collections.abc import Callable
from contextlib import closing
from contextvars import copy_context

from litequeue.store.engine.database import Database
from litequeue.worker.chores.lock_keeper import LockKeeper
from litequeue.worker.failures import RaisedFailures
from litequeue.worker.loop import Loop
from litequeue.worker.parts import Setup, WorkerParts
from litequeue.worker.phase import Phase
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.events import Events
from litequeue.worker.reporting.log import log
from litequeue.worker.running.executor import Executor
from litequeue.worker.running.inline import InlineRunner
from litequeue.worker.running.runner import Runners


def run_due(
    db: Database, registry: Registry, raise_errors: bool, awaited: int | None = None
) -> int:
    """Returns how many attempts it ran. With `awaited`, it runs only what that job needs."""
    callers_variables, nested_counts = copy_context(), list[int]()
    # An async handler's awaited jobs run in other threads, which would otherwise overlap.
    running_awaited = threading.Lock()

    def run_awaited(job: int) -> None:
        if running_awaited.acquire(blocking=False):  # Or else at the handler's next look.
            try:
                context = callers_variables.copy()
                nested_counts.append(context.run(run_due, db, registry, raise_errors, job))
            finally:
                running_awaited.release()

    def runners(executor: Executor, wake: Callable[[], None]) -> Runners:
        executor.blocked.run_here = run_awaited
        runner = InlineRunner(executor, wake, raise_errors, only_awaited=awaited is not None)
        return Runners(runner, awaited=() if awaited is None else (awaited,))

    setup = Setup(
        runners,
        LockKeeper,
        Events(registry),
        RaisedFailures(),
        queues=None,
        patience=None,
        beats=False,
    )
    with (
        log.in_this_thread(),
        closing(WorkerParts(db, registry, setup)) as parts,
        parts.idle.asking(draining=False) as waiter,
    ):
        runner = parts.in_flight.runners.threads
        assert isinstance(runner, InlineRunner)
        loop = Loop(parts.chores(), parts.control, setup.failures)
        while True:
            try:
                loop.round()
                with running_awaited:  # The handler may have given up on a job that still runs.
                    pass
            except KeyboardInterrupt:
                # It came outside a handler. One more round hands back the job that was claimed.
                parts.control.advance(Phase.STOPPING)
                if parts.in_flight:
                    loop.round()
                raise
            if runner.error is not None:
                parts.control.advance(Phase.STOPPING)
                if parts.finished:
                    raise runner.error
            elif waiter.idle:
                return runner.count + sum(nested_counts)
            loop.nap()
