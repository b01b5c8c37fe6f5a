"""Runs whatever is due in the calling thread, by the same loop as a started worker."""

from contextlib import closing

from litequeue.store.engine.database import Database
from litequeue.worker.chores.lock_keeper import LockKeeper
from litequeue.worker.failures import RaisedFailures
from litequeue.worker.loop import Loop
from litequeue.worker.parts import Setup, WorkerParts
from litequeue.worker.phase import Phase
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.events import Events
from litequeue.worker.reporting.log import log
from litequeue.worker.running.inline import InlineRunner
from litequeue.worker.running.runner import Runners


def run_due(db: Database, registry: Registry, raise_errors: bool) -> int:
    """Returns how many attempts it ran."""
    setup = Setup(
        lambda executor, wake: Runners(InlineRunner(executor, wake, raise_errors)),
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
                return runner.count
            loop.nap()
