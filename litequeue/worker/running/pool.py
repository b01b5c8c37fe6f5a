"""A runner whose slots are threads, which start as they are needed."""

import queue
import threading
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar

from litequeue.worker.chores.chore import NEVER, NOW
from litequeue.worker.chores.helper_thread import NoThread, start_thread
from litequeue.worker.running.runner import Runner

Work = TypeVar("Work")


class PooledRunner(Runner, Generic[Work]):
    """Its threads are daemons. A ThreadPoolExecutor would keep the process from exiting."""

    prefetches = True
    thread_name: ClassVar[str]

    def __init__(self, wake: Callable[[], None], slots: int) -> None:
        super().__init__(wake, slots)
        # None tells one thread to end.
        self._queue: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        #: The threads that have not been told to end.
        self.size = 0
        self._refused_a_thread = False

    @abstractmethod
    def _serve(self) -> None:
        """One thread's life: it takes work from `_queue` until it gets None."""

    @abstractmethod
    def _give_up(self, work: Work) -> None:
        """Adds the attempts of work that no thread has taken to `_done`."""

    @property
    def capacity(self) -> int:
        return min(super().capacity, self.size) if self._refused_a_thread else super().capacity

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
                self.size += 1  # No thread has had this order to end, so `run` gives it again.
            else:
                self._give_up(work)

    def next_at(self) -> float:
        most = super().capacity + super().reserve
        fits = min(self.load, most) <= self.size <= most
        return NEVER if fits and not self._refused_a_thread else NOW

    def run(self) -> None:
        """Starts the threads that are missing, and retires the spares that are not needed."""
        most, all_started = super().capacity + super().reserve, threading.Event()
        try:
            # Once the system has refused a thread, `capacity` keeps the load from asking for one
            # more. So we try one more regardless, to learn when the shortage is over.
            while self.size < min(max(self.load, self.size + self._refused_a_thread), most):
                self._add_thread(all_started)
        finally:
            all_started.set()
        self._refused_a_thread = False
        self._shrink_to(most)

    def _add_thread(self, all_started: threading.Event) -> None:
        def serve() -> None:
            all_started.wait()  # A job that computes would make each further start slower.
            self._serve()

        try:
            thread = start_thread(self.thread_name, serve)
        except NoThread as error:
            if self.load > self.size:
                self.withdraw()  # Another worker may have a thread for those jobs.
                self._wake()
            self._refused_a_thread = True
            raise NoThread(f"It has {self.size} of its {self.slots} threads. {error}") from error
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        self.size += 1
        self._refused_a_thread = False

    def _shrink_to(self, size: int) -> None:
        while self.size > size:
            self._queue.put(None)
            self.size -= 1

    def close(self) -> None:
        self._shrink_to(0)
        for thread in self._threads:
            thread.join()
