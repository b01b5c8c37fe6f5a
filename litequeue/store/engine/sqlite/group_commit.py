"""Lines up a process's writers, first come first served, and lets neighbours share a commit."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from litequeue.model import clock
from litequeue.model.errors import Interrupted
from litequeue.store.engine.database import Work
from litequeue.store.engine.transaction import Access, Transaction

T = TypeVar("T")


class _Request:
    result: Any = None
    done = False
    #: The leader is running it, so its owner may not give up.
    taken = False
    #: Released when it is done, or first in line.
    called: "threading.Lock | None" = None

    def __init__(self, work: Work[Any], access: Access) -> None:
        self.work, self.access, self.shares = work, access, access is Access.APPEND


class StillWaiting(Exception):
    """The deadline passed before the request's turn came."""


class GroupCommit:
    """The first in line leads: it runs its own work and that of the sharers right behind it."""

    def __init__(
        self,
        transact: Callable[[Work[Any], Access], Any],
        retry: Callable[[Callable[[], Any], float], Any],
        transient: Callable[[Exception], object],
    ) -> None:
        self._transact, self._retry, self._transient = transact, retry, transient
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._mutex = threading.Lock()
        self._line: deque[_Request] = deque()

    def submit(self, work: Work[T], access: Access, deadline: float) -> T:
        if self._pid != os.getpid():
            self._reset()  # Those in line were the parent's threads.
        request = _Request(work, access)
        try:
            with self._mutex:
                if self._line:
                    request.called = threading.Lock()
                    request.called.acquire()
                self._line.append(request)
                alone = len(self._line) == 1
            if alone:
                return self._retry(partial(self._transact, work, access), deadline)  # type: ignore[no-any-return]
            self._wait(request, deadline)
            while not request.done:
                self._retry(partial(self._lead, request), deadline)
            return request.result  # type: ignore[no-any-return]
        finally:
            self._leave(request)

    def _wait(self, request: _Request, deadline: float) -> None:
        called = request.called
        while called and not called.acquire(timeout=max(deadline - clock.awake(), 0.01)):
            with self._mutex:
                if request.called and not request.taken:
                    self._line.remove(request)
                    raise StillWaiting

    def _lead(self, leader: _Request) -> None:
        group: list[_Request] = []
        opened: list[Transaction] = []

        def run_group(tx: Transaction) -> None:
            opened.append(tx)
            # Gathered only now, with the write lock won, so that latecomers join too.
            with self._mutex:
                sharers = itertools.takewhile(lambda request: request.shares, self._line)
                group.extend(sharers if leader.shares else [leader])
                for request in group:
                    request.taken = True
            for request in group:
                request.result = request.work(tx)

        try:
            self._transact(run_group, leader.access)
        except (Exception, Interrupted) as error:  # The latter from the spawn of a cancelled job.
            if len(group) < 2 or (isinstance(error, Exception) and self._transient(error)):
                raise
            # One of them is at fault. Each now goes singly, and the error finds its owner.
            for request in group:
                request.shares = False
        finally:
            # Ask the transaction: Ctrl-C can raise here just after a commit that worked.
            committed = bool(opened) and opened[0].committed
            with self._mutex:
                for request in group:
                    request.taken, request.done = False, committed
                    if committed and request is not leader:
                        self._remove(request)
                        _call(request)

    def _leave(self, request: _Request) -> None:
        with self._mutex:
            self._remove(request)
            if self._line:
                _call(self._line[0])

    def _remove(self, request: _Request) -> None:
        if request in self._line:
            self._line.remove(request)


def _call(request: _Request) -> None:
    called, request.called = request.called, None
    if called:
        called.release()
