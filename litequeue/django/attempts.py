"""Gives each attempt what Django gives a request: working connections, closed when they are old."""

import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.db import connections

from litequeue.django import project
from litequeue.model.values import JobInfo
from litequeue.system.forks import on_fork
from litequeue.worker.running.executor import OnlyForCoroutines
from litequeue.worker.workflows.transactions import is_callers

#: The running job, as it was claimed.
claimed_job: ContextVar[JobInfo] = ContextVar("claimed_job")

_resizing = threading.Lock()
on_fork(after_in_child=lambda: globals().update(_resizing=threading.Lock()))


def _in_transaction() -> list[Any]:
    """This thread's connections inside a transaction. Only a caller of `run_due` has any."""
    return [each for each in connections.all(initialized_only=True) if is_callers(each)]


@contextmanager
def with_fresh_connections(job: JobInfo) -> Iterator[None]:
    claimed_job.set(job)
    if project.is_testing() and threading.current_thread() is threading.main_thread():
        yield  # They are the test's, which may not even be allowed to touch them.
        return
    callers = []
    for connection in connections.all(initialized_only=True):
        if is_callers(connection):
            callers.append(connection)
        elif connection.connection is not None:
            connection.queries_log.clear()
            connection.close_if_unusable_or_obsolete()
            # Whatever CONN_HEALTH_CHECKS says: a visitor can reload, but a job may have no retry.
            if connection.connection is not None and not connection.is_usable():
                connection.close()
    pools = _pools()
    _resize(pools, 1)
    try:
        yield
    finally:
        _resize(pools, -1)
        for connection in connections.all(initialized_only=True):
            if connection not in callers:
                connection.queries_log.clear()
                connection.close_if_unusable_or_obsolete()


@contextmanager
def closing_connections() -> Iterator[None]:
    """For a condition, whose thread ends with the call. Its connections would be left open."""
    try:
        yield
    finally:
        connections.close_all()


def _pools() -> list[Any]:
    """The pools of the PostgreSQL databases that have `"pool"` in their `OPTIONS`."""
    pooled = (
        connections[alias]
        for alias, given in connections.settings.items()
        if given["OPTIONS"].get("pool")
    )
    return [each.pool for each in pooled if each.vendor == "postgresql"]


def _resize(pools: list[Any], change: int) -> None:
    """A pool may have one more connection for each running job, which it opens only on demand.

    A job keeps its connection until it ends, which can take far longer than the pool's timeout. So
    jobs that shared the pool as it was sized for requests would fail each other, and the requests.
    """
    for pool in pools:
        with _resizing:
            pool.resize(pool.min_size, pool.max_size + change)


def with_own_sync_thread(job: JobInfo) -> AbstractAsyncContextManager[None]:
    """An async handler's queries run in a thread, by default one for the whole process."""
    return OnlyForCoroutines(_own_sync_thread(_in_transaction()))


@asynccontextmanager
async def _own_sync_thread(borrowed: list[Any]) -> AsyncIterator[None]:
    """As for a request under ASGI. The thread starts only if the handler needs it."""
    async with ThreadSensitiveContext():
        context = SyncToAsync.thread_sensitive_context.get()  # `run_due` may have set one.
        if borrowed:
            await sync_to_async(_borrow)(borrowed)
        try:
            yield
        finally:
            if context in SyncToAsync.context_to_thread_executor:
                await sync_to_async(_let_go)(borrowed)


def _borrow(borrowed: list[Any]) -> None:
    """So that a job sees the rows of a `TestCase`, whose thread is waiting for it."""
    for connection in borrowed:
        connection.inc_thread_sharing()
        connections[connection.alias] = connection


def _let_go(borrowed: list[Any]) -> None:
    for connection in borrowed:
        del connections[connection.alias]
        connection.dec_thread_sharing()
    connections.close_all()
