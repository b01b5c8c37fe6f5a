"""Holds connections, one thread at a time each, and closes them all before a fork.

An SQLite connection that crosses a fork makes the child's later commits vanish without an error,
even those on a new connection.
"""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from litequeue.system.forks import in_uwsgi_master, on_fork


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)


class _ClosingLock:
    """For uWSGI's master, which forks without warning: each use of a connection ends by closing it.

    In the forked processes it is a plain lock.
    """

    def __init__(self, close: Callable[[], None]) -> None:
        lock, self._close = threading.Lock(), close
        self.acquire, self.release, self.locked = lock.acquire, lock.release, lock.locked

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        try:
            if in_uwsgi_master():
                self._close()
        finally:
            self.release()


class PooledConnection(Generic[C]):
    """Room for one connection. Hold `lock` to use it."""

    def __init__(self, connect: Callable[[], C], close: Callable[[C], None]) -> None:
        self.lock = _ClosingLock(self.discard) if in_uwsgi_master() else threading.Lock()
        self._connect, self._close = connect, close
        self._connection: C | None = None

    def connection(self) -> C:
        if self._connection is None:
            self._connection = self._connect()
        return self._connection

    def discard(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            self._close(connection)


class ConnectionPool(Generic[C]):
    """A thread that needs two connections takes them in the order that their pools were made."""

    def __init__(
        self, connect: Callable[[], C], count: int, close: Callable[[C], None] = lambda c: c.close()
    ) -> None:
        self.all = [PooledConnection(connect, close) for _ in range(count)]
        self._next = 0
        with _forking:
            _pools[self] = None

    def pick(self) -> PooledConnection[C]:
        """The first that is free, so that few are opened, or else each in turn."""
        for pooled in self.all:
            if not pooled.lock.locked():
                return pooled
        self._next += 1
        return self.all[self._next % len(self.all)]

    def close(self) -> None:
        for pooled in self.all:
            with pooled.lock:
                pooled.discard()

    def close_idle(self) -> None:
        """Closes those that no thread is using, this one included, and so never waits."""
        for pooled in self.all:
            if pooled.lock.acquire(blocking=False):
                try:
                    pooled.discard()
                finally:
                    pooled.lock.release()


_forking = threading.Lock()
_pools: weakref.WeakKeyDictionary[ConnectionPool[Any], None] = weakref.WeakKeyDictionary()
_locked: list[PooledConnection[Any]] = []
# The files that this process had open at its birth, by descriptor.
_inherited: dict[int, tuple[int, int]] = {}


def _identity(file: int | os.PathLike[str]) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def inherited(path: os.PathLike[str]) -> bool:
    """Whether this process still has the file open from before a fork."""
    wanted = _identity(path)
    for descriptor, identity in list(_inherited.items()):
        if identity == wanted:
            if _identity(descriptor) == wanted:
                return True
            # It was closed. Forget it, as our own connection may be given the same number.
            _inherited.pop(descriptor, None)
    return False


def _before_fork() -> None:
    _forking.acquire()
    for pool in list(_pools):
        for pooled in pool.all:
            pooled.lock.acquire()
            _locked.append(pooled)
            pooled.discard()


def _after_fork() -> None:
    while _locked:
        _locked.pop().lock.release()
    _forking.release()


def _in_child() -> None:
    _after_fork()
    _inherited.clear()
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            if identity := _identity(descriptor):
                _inherited[descriptor] = identity


on_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)

#: Held while a connection outside the pools opens or closes, and a fork waits for it. It is here
#: because its user is imported late, perhaps while a fork waits for that import. A hook that was
#: added then would miss its `before`, and release a lock that it never took.
unpooled = threading.Lock()
on_fork(before=unpooled.acquire, after_in_parent=unpooled.release, after_in_child=unpooled.release)
