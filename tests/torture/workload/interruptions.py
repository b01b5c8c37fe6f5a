"""Tasks that are cancelled, paused or time out, in threads and on the event loop."""

import asyncio
import time
from contextlib import contextmanager, suppress

from litequeue import JobNotFound, Priority
from tests.torture.ledger import Kind
from tests.torture.workload.plan import DOOMED_RETRIES, TIMEOUT
from tests.torture.workload.witness import Planned


class Interruptions:
    def __init__(self, app):
        self._app, self._board = app, app.board
        overdue = {"timeout": TIMEOUT, "retries": DOOMED_RETRIES}
        app.declare("overdue", self._linger, **overdue)
        app.declare("overdue_async", self._linger_async, **overdue)
        app.declare("stuck", _look_too_late, **overdue)
        # With retries to spare, so that it succeeds however many of its returns a kill takes away.
        app.declare("latecomer", lambda job, ticket: time.sleep(0.6), timeout=TIMEOUT)
        app.declare("quitter", self._quit)
        app.declare("quitter_async", self._quit_async)
        app.declare("victim", _victim, priority=Priority.HIGH)
        app.declare("victim_async", _victim_async, priority=Priority.HIGH)
        app.declare("pausable", self._pausable, priority=Priority.HIGH)
        app.declare("pausable_async", self._pausable_async, priority=Priority.HIGH)
        app.declare("pauser", self._pause_itself, retries=0)
        app.declare("pauser_async", self._pause_itself_async, retries=0)

    def _linger(self, job, ticket):
        job.sleep(self._board.linger)

    async def _linger_async(self, job, ticket):
        await asyncio.sleep(self._board.linger)  # Not `asleep`, which would also look by itself.

    def _quit(self, job, ticket):
        self._app.cancel(job.id)
        self._linger(job, ticket)

    async def _quit_async(self, job, ticket):
        await asyncio.to_thread(self._app.cancel, job.id)
        await self._linger_async(job, ticket)

    def _pausable(self, job, ticket):
        self._note_meta(job)
        _victim(job, ticket)

    async def _pausable_async(self, job, ticket):
        self._note_meta(job)
        await _victim_async(job, ticket)

    def _note_meta(self, job):
        self._app.ledger.note(Kind.READ_META, job.id, job.meta.get("mark", 0), attempt=job.attempt)

    def _pause_itself(self, job, ticket):
        if job.attempt == 1:
            with self._own_pause(job):
                self._linger(job, ticket)

    async def _pause_itself_async(self, job, ticket):
        if job.attempt == 1:
            with self._own_pause(job):
                await self._linger_async(job, ticket)

    @contextmanager
    def _own_pause(self, job):
        self._app.ledger.note(Kind.PAUSING, job.id)
        with suppress(JobNotFound):  # It was taken from us, and has finished and been pruned.
            self._app.lq.job(job.id).pause()
        try:
            yield
        finally:
            self._app.resume(job.id)


def _look_too_late(job, ticket):
    """It returns, but only once it has seen its timeout."""
    time.sleep(0.6)
    return job.interrupted


def _victim(job, ticket):
    """A producer's cancel finds it ready, running, between attempts or finished."""
    job.sleep(0.01)
    if job.attempt == 1:
        raise Planned


async def _victim_async(job, ticket):
    await job.asleep(0.01)
    if job.attempt == 1:
        raise Planned
