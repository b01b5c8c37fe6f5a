"""The iterators of `watch` and `awatch`, which give a value again whenever it differs.

A watch reads only when its reader asks for the next value. So it needs no thread of its own, and a
slow reader gets the latest value and no backlog.
"""

import copy
import math
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from litequeue.model import clock
from litequeue.model.errors import LiteQueueError
from litequeue.store.engine.changes import Flag, Waiter
from litequeue.system.threads import in_thread

if TYPE_CHECKING:
    import asyncio

    from litequeue.store.engine.database import Database

T = TypeVar("T")

# From the start of one look to that of the next: these seconds, or this many times its duration.
_LEAST_GAP, _GAP_PER_SECOND = 0.1, 9
# All the watches of a process together take at most this share of a core.
_CPU_SHARE = 1 / 3
# The wall clock may jump, so a wait for a due time compares the two this often, in seconds.
_CLOCK_CHECK = 1.0
# An event loop's watches take up this many threads of its executor, which others need too.
_LOOKS_AT_ONCE = 2

# The awake time until which the looks so far have used up `_CPU_SHARE`.
_cpu_spent_until = 0.0
_turns: "weakref.WeakValueDictionary[object, asyncio.Semaphore]" = weakref.WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Look(Generic[T]):
    value: T
    #: When a job falls due, which changes the value without any write.
    changes_at: int | None = None
    is_last: bool = False


class _Watch(Generic[T]):
    def __init__(
        self, db: "Database", is_open_on: "Callable[[Database], bool]", look: Callable[[], Look[T]]
    ) -> None:
        """`is_open_on` says whether the `LiteQueue` is still open on `db`."""
        self._db, self._is_open_on, self._read = db, is_open_on, look
        self._changed, self._closed = Waiter(db.changes), Flag()
        self._changed.set()
        self._changes_at: int | None = None
        self._rests_until = 0.0
        # The seconds that the previous look took, on the clock and on the processor.
        self._last_took = self._last_cpu = 0.0
        self._given: T | None = None

    def close(self) -> None:
        """Ends the iteration, even while it waits. Any thread may call it."""
        self._closed.set()
        self._changed.set()
        self._changed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _is_over(self) -> bool:
        return self._closed.is_set() or not self._is_open_on(self._db)

    def _waits(self) -> Iterator[tuple[Flag, float]]:
        """What to wait for, and how long, until it is time to look."""
        if (rest := self._rests_until - clock.awake()) > 0 and not self._is_over:
            yield self._closed, rest
        while not self._is_over and not self._changed.is_set():
            if self._changes_at is None:
                yield self._changed, math.inf
            elif (left := self._changes_at - self._db.now()) > 0:
                yield self._changed, min(left / clock.SECOND, _CLOCK_CHECK)
            else:
                return

    def _look(self) -> Look[T] | None:
        """None if the watch was closed meanwhile."""
        began, cpu_before = clock.awake(), time.thread_time()
        try:
            look = self._read()
        except LiteQueueError:
            if self._is_over:
                return None
            raise
        finally:
            # A look is several reads. One that follows `lq.close()` opens a connection again.
            self._db.close_if_unwanted()
        self._plan_rest(began, clock.awake() - began, time.thread_time() - cpu_before)
        return look

    def _plan_rest(self, began: float, took: float, cpu: float) -> None:
        """The cheaper of the last two looks counts, as a single slow one says little of the query.

        The first may have imported the store, and any may have waited out an outage.
        """
        global _cpu_spent_until
        gap = max(_GAP_PER_SECOND * min(took, self._last_took), _LEAST_GAP)
        _cpu_spent_until = max(_cpu_spent_until, began) + min(cpu, self._last_cpu) / _CPU_SHARE
        self._rests_until = max(began + gap, _cpu_spent_until)
        self._last_took, self._last_cpu = took, cpu

    def _is_news(self, look: Look[T]) -> bool:
        is_news = look.value != self._given and not self._is_over
        # A copy, since the reader may sort or empty the list that it is given.
        self._given, self._changes_at = copy.copy(look.value), look.changes_at
        if look.is_last:
            self.close()
        return is_news


class Watch(_Watch[T]):
    """An iterator. It ends at `close()`, or when its `LiteQueue` is closed."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        while True:
            for flag, seconds in self._waits():
                flag.wait(seconds)
            if self._is_over:
                raise StopIteration
            try:
                self._changed.clear()
                look = self._look()
            except BaseException:
                self._changed.set()  # The reader may ask again, and has yet to see this change.
                raise
            if look and self._is_news(look):
                return look.value


class AsyncWatch(_Watch[T]):
    """`Watch`, for `async for`. A wait that is cancelled, as by a timeout, loses no change."""

    _turn: "asyncio.Semaphore"

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        import asyncio

        loop = asyncio.get_running_loop()
        self._turn = _turns.setdefault(loop, asyncio.Semaphore(_LOOKS_AT_ONCE))
        while True:
            for flag, seconds in self._waits():
                await flag.await_set(seconds)
            if self._is_over:
                raise StopAsyncIteration
            try:
                async with self._turn:
                    self._changed.clear()
                    look = await in_thread(self._look)
            except BaseException:
                self._changed.set()
                raise
            if look and self._is_news(look):
                return look.value

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
