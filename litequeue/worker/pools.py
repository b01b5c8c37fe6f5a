"""Where attempts run. Each pool has room for so many, and only the worker's loop calls it."""

import os
import queue
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import Context
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

from litequeue.model import clock, text
from litequeue.model.errors import LiteQueueError
from litequeue.model.text import some
from litequeue.worker.attempts.attempt import BlockedHandlers, LiveAttempt
from litequeue.worker.chore import NEVER, NOW, NoThread, start_thread
from litequeue.worker.registry import Handler
from litequeue.worker.running.executor import Executor, NoEventLoop

Work = TypeVar("Work")


# The spares, as a multiple of a pool's size, that only the jobs which handlers await may take.
# With these, a job can always await one that awaits a third, whatever else has blocked.
_RESERVED_SPARES = 3


class Pool(ABC):
    """It is also a chore of the loop, for upkeep such as starting threads.

    To interrupt an attempt, call its `signal`. A pool that has more to do about that sets the
    attempt's `on_signal`.
    """

    #: Whether it takes very short jobs beyond its room. See `RunTimes`.
    prefetches = False

    def __init__(self, wake: Callable[[], None], size: int) -> None:
        self._wake = wake
        #: How many jobs it runs at once, not counting spares.
        self.size = size
        #: How many attempts it has, and how many of those are not known to be very short.
        self.load = self.slow_load = 0
        #: Attempts that ignore their timeout or their cancel. A spare stands in for each.
        self.stuck: set[LiveAttempt] = set()
        #: Attempts that block in `result()`. A spare stands in for each of these too.
        self.blocked: set[LiveAttempt] = set()
        # Any thread adds an attempt here once it is done with it, and then calls `_wake`.
        self._done: deque[LiveAttempt] = deque()

    @property
    def held(self) -> int:
        """How many of its attempts have given up their places."""
        return len(self.stuck | self.blocked) if self.blocked else len(self.stuck)

    @property
    def capacity(self) -> int:
        return self.size + min(self.held, self.size)

    @property
    def reserve(self) -> int:
        """Room beyond `capacity` for awaited jobs, as those in the spares may block too."""
        if not self.blocked:
            return 0
        return min(max(self.held - self.size, 0), _RESERVED_SPARES * self.size)

    @property
    def free(self) -> int:
        """Below zero while it has jobs that were claimed ahead."""
        return self.capacity - self.load

    @property
    def tops_up(self) -> bool:
        """Whether it takes more very short jobs while it still works through the last ones."""
        return False

    def submit(self, attempts: list[LiveAttempt]) -> None:
        self.load += len(attempts)
        self.slow_load += sum([not attempt.quick for attempt in attempts])
        self._start(attempts)

    def finished(self) -> list[LiveAttempt]:
        """The attempts that it is done with. One without an outcome was never started."""
        attempts = [self._done.popleft() for _ in range(len(self._done))]
        self.load -= len(attempts)
        if self.slow_load:
            self.slow_load -= sum([not attempt.quick for attempt in attempts])
        if self.stuck:
            self.stuck.difference_update(attempts)
        if self.blocked:
            self.blocked.difference_update(attempts)
        return attempts

    @abstractmethod
    def _start(self, attempts: list[LiveAttempt]) -> None:
        """Neither blocks nor raises."""

    def withdraw(self) -> None:
        """Gives up the attempts that have not started. They come out of `finished`."""
        return

    def whereabouts(self, attempt: LiveAttempt) -> str:
        """The stack of a handler that is still running, if it can be had."""
        return ""

    def next_at(self) -> float:
        return NEVER

    def run(self) -> None:
        return

    def close(self) -> None:
        """Call once it has no attempts."""
        return


@dataclass
class Pools:
    """A worker's pools, and which of them a task's jobs go to."""

    #: For all jobs that have no other pool.
    threads: Pool
    processes: Pool | None = None
    coroutines: Pool | None = None
    #: The jobs that blocked handlers await, which start before any others.
    awaited: tuple[int, ...] = ()
    #: Those that any declared task goes to. The others' room is of no use.
    used: frozenset[Pool] = field(init=False)

    def __post_init__(self) -> None:
        self.note_tasks(())

    def note_tasks(self, handlers: Iterable[Handler]) -> None:
        self.used = frozenset({self.threads, *map(self.of, handlers)})

    @cached_property
    def all(self) -> tuple[Pool, ...]:
        return tuple(each for each in (self.threads, self.processes, self.coroutines) if each)

    def of(self, handler: Handler) -> Pool:
        own = self.processes if handler.process else self.coroutines if handler.is_async else None
        return own or self.threads

    def divide(self, attempts: list[LiveAttempt]) -> list[tuple[Pool, list[LiveAttempt]]]:
        """Each pool's share of these attempts, in their order."""
        if len(self.used) == 1:
            return [(self.threads, attempts)]
        pools = {handler: self.of(handler) for handler in {each.handler for each in attempts}}
        return [
            (pool, [each for each in attempts if pools[each.handler] is pool])
            for pool in set(pools.values())
        ]


class PoolOfThreads(Pool, Generic[Work]):
    """A pool whose threads start as they are needed.

    They are daemons. A ThreadPoolExecutor would keep the process from exiting.
    """

    prefetches = True
    thread_name: ClassVar[str]

    def __init__(self, wake: Callable[[], None], size: int) -> None:
        super().__init__(wake, size)
        # None tells one thread to end.
        self._queue: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        #: The threads that have not been told to end.
        self._thread_count = 0
        self._refused_a_thread = False
        # The error of each thread that has died, until the loop has counted and reported it.
        self._deaths: deque[Exception] = deque()

    @abstractmethod
    def _serve(self) -> None:
        """One thread's life: it takes work from `_queue` until it gets None."""

    @abstractmethod
    def _give_up(self, work: Work) -> None:
        """Adds the attempts of work that no thread has taken to `_done`."""

    @property
    def capacity(self) -> int:
        return (
            min(super().capacity, self._thread_count)
            if self._refused_a_thread
            else super().capacity
        )

    @property
    def reserve(self) -> int:
        return 0 if self._refused_a_thread else super().reserve

    def withdraw(self) -> None:
        while True:
            try:
                work = self._queue.get_nowait()
            except queue.Empty:
                return
            if work is None:
                self._thread_count += (
                    1  # No thread has had this order to end, so `run` gives it again.
                )
            else:
                self._give_up(work)

    def next_at(self) -> float:
        most = super().capacity + super().reserve
        fits = min(self.load, most) <= self._thread_count <= most
        return NEVER if fits and not (self._refused_a_thread or self._deaths) else NOW

    def run(self) -> None:
        """Starts the threads that are missing, and retires the spares that are not needed."""
        death = None
        while self._deaths:
            death = self._deaths.pop()
            self._thread_count -= 1
        most, all_started = super().capacity + super().reserve, threading.Event()
        try:
            # Once the system has refused a thread, `capacity` keeps the load from asking for one
            # more. So we try one more regardless, to learn when the shortage is over.
            while self._thread_count < min(
                max(self.load, self._thread_count + self._refused_a_thread), most
            ):
                self._add_thread(all_started)
        finally:
            all_started.set()
        self._refused_a_thread = False
        self._shrink_to(most)
        if death:
            raise death

    def _add_thread(self, all_started: threading.Event) -> None:
        pid = os.getpid()

        def serve() -> None:
            all_started.wait()  # A job that computes would make each further start slower.
            try:
                self._serve()
            except Exception as error:
                if os.getpid() != pid:
                    raise  # A handler forked, and this is its child on the way out.
                self._deaths.append(error)
                self._wake()

        try:
            thread = start_thread(self.thread_name, serve)
        except NoThread as error:
            if self.load > self._thread_count:
                self.withdraw()  # Another worker may have a thread for those jobs.
                self._wake()
            self._refused_a_thread = True
            raise NoThread(
                f"It has {self._thread_count} of its {self.size} threads. {error}"
            ) from error
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        self._thread_count += 1
        self._refused_a_thread = False

    def _shrink_to(self, count: int) -> None:
        while self._thread_count > count:
            self._queue.put(None)
            self._thread_count -= 1

    def close(self) -> None:
        self._shrink_to(0)
        for thread in self._threads:
            thread.join()


class ThreadPool(PoolOfThreads[LiveAttempt]):
    """Runs each attempt in one of its threads."""

    thread_name = "litequeue-job"

    def __init__(self, executor: Executor, wake: Callable[[], None], size: int) -> None:
        super().__init__(wake, size)
        self._executor = executor

    def _start(self, attempts: list[LiveAttempt]) -> None:
        for attempt in attempts:
            self._queue.put(attempt)

    def _give_up(self, work: LiveAttempt) -> None:
        self._done.append(work)

    def whereabouts(self, attempt: LiveAttempt) -> str:
        frame = sys._current_frames().get(attempt.thread or 0)
        stack = "".join(traceback.format_stack(frame)) if frame else ""
        return text.storable(stack, text.TRACEBACK_LENGTH)

    def _serve(self) -> None:
        waiting, done, execute = self._queue, self._done, self._executor.execute
        while (attempt := waiting.get()) is not None:
            # The outcomes of very short jobs wait for each other, to share one turn. They never
            # wait for a longer job, or for an idle thread.
            if not attempt.quick and done:
                self._wake()
            try:
                Context().run(execute, attempt)  # So that no job sees another's variables.
            finally:
                done.append(attempt)
            if not attempt.quick or waiting.empty():
                self._wake()
            del attempt


class CoroutinePool(Pool):
    """Runs async handlers as tasks on the worker's event loop, with no thread for each.

    Its chore is to pass new attempts to that loop, whose start may fail.
    """

    def __init__(self, executor: Executor, wake: Callable[[], None], size: int) -> None:
        super().__init__(wake, size)
        self._executor = executor
        self._waiting: list[LiveAttempt] = []

    @property
    def capacity(self) -> int:
        return 0 if self._executor.event_loop.is_missing else super().capacity

    def _start(self, attempts: list[LiveAttempt]) -> None:
        self._waiting += attempts

    def withdraw(self) -> None:
        self._done += self._waiting
        self._waiting = []

    def next_at(self) -> float:
        return NOW if self._waiting else NEVER

    def run(self) -> None:
        try:
            loop = self._executor.event_loop.get()
        except NoEventLoop:  # Its own chore reports that, and tries again.
            self.withdraw()
            self._wake()
        else:
            attempts, self._waiting = self._waiting, []
            loop.start_each(self._run, attempts)

    async def _run(self, attempt: LiveAttempt) -> None:
        try:
            await self._executor.execute_async(attempt)
        finally:
            self._done.append(attempt)
            self._wake()


# Seconds between looks, and for which a pool must stand still before that is reported. A handler
# whose job has finished takes a moment to notice.
_INTERVAL, _STANDSTILL = 0.25, 1.0


class StandIns:
    """The chore that tells the pools of blocked handlers, and fails if the spares run out.

    A handler that blocks in `result()` or `aresult()` gives up its place meanwhile. Otherwise
    enough such handlers would leave no room for the jobs that they await.
    """

    def __init__(
        self,
        blocked: BlockedHandlers,
        pools: Pools,
        wake: Callable[[], None],
        take_turn: Callable[[], None],
    ) -> None:
        self._blocked, self._pools = blocked, pools
        self._wake, self._take_turn = wake, take_turn
        self._changed, self._checked_at = False, 0.0
        self._still_since: dict[Pool, float] = {}
        blocked.on_change = self._note_change

    def _note_change(self, *_: object) -> None:
        self._changed = True
        self._wake()

    def next_at(self) -> float:
        if self._changed:
            return NOW
        return self._checked_at + _INTERVAL if self._blocked.awaited else NEVER

    def run(self) -> None:
        # Cleared before the handlers are read, so that a change which comes between is kept.
        changed, self._changed, self._checked_at = self._changed, False, clock.awake()
        if changed:
            self._still_since.clear()
        self._tell_pools()
        for pool in self._pools.all:
            if not (pool.blocked and pool.free <= 0 and pool.load == pool.held):
                self._still_since.pop(pool, None)
            elif clock.awake() > self._still_since.setdefault(pool, clock.awake()) + _STANDSTILL:
                ids = some([str(each) for each in sorted(a.claim.id for a in pool.blocked)], 10)
                raise LiteQueueError(
                    f"Other jobs cannot start, because jobs {ids} block in result() or aresult(), "
                    "and take up every slot and its spare. Have them wait with "
                    "current_job().gather(...), which holds none."
                )

    def _tell_pools(self) -> None:
        pools, awaited = self._pools, self._blocked.awaited.copy()
        # Its child process was killed, or a thread of its own has outlived the handler.
        for attempt in [each for each in awaited if each.outcome]:
            self._blocked.awaited.pop(attempt, None)
            del awaited[attempt]
        for pool in pools.all:
            blocked = {each for each in awaited if pools.of(each.handler) is pool}
            if blocked and not pool.blocked:
                pool.withdraw()  # Jobs that were claimed ahead would take the spares.
                self._wake()
            pool.blocked = blocked
        # The latest first, so that a chain of waits is followed to its end before the next begins.
        jobs = tuple(job for each in reversed(awaited.values()) for job in each)
        if jobs != pools.awaited:
            pools.awaited = jobs
            self._take_turn()
