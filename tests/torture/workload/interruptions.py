"""Tasks that are cancelled or time out, in threads and on the event loop."""

import asyncio
import time

from litequeue import Priority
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
