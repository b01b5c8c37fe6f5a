"""The threads that run jobs."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from queue import Empty, SimpleQueue

from litequeue.worker.run import Run
from litequeue.worker.runner import Runner


class Pool:
    """Daemon threads, as a ThreadPoolExecutor would keep the process from exiting."""

    def __init__(self, runner: Runner, wake: Callable[[], None]) -> None:
        self._runner, self._wake = runner, wake
        self._queue: SimpleQueue[Run | None] = SimpleQueue()
        self._finished: deque[Run] = deque()
        self._threads: list[threading.Thread] = []
        self._size = 0

    def submit(self, runs: Iterable[Run]) -> None:
        for run in runs:
            self._queue.put(run)

    def resize(self, least: int, most: int) -> None:
        """Starts threads only as they are needed, and retires spares that no longer are."""
        while self._size < least:
            thread = threading.Thread(target=self._serve, name="litequeue-job", daemon=True)
            thread.start()
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            self._size += 1
        while self._size > most:
            self._queue.put(None)
            self._size -= 1

    def finished(self) -> list[Run]:
        return [self._finished.popleft() for _ in range(len(self._finished))]

    def withdraw(self) -> list[Run]:
        """Takes back the runs that no thread has started."""
        runs: list[Run] = []
        while True:
            try:
                run = self._queue.get_nowait()
            except Empty:
                return runs
            if run is None:
                self._size += 1
            else:
                runs.append(run)

    def _serve(self) -> None:
        queue, finished, run_one = self._queue, self._finished, self._runner.run
        while (run := queue.get()) is not None:
            # The outcomes of very short jobs wait for each other, to share one turn. They never
            # wait for a longer job, or for an idle thread.
            if not run.quick and finished:
                self._wake()
            run_one(run)
            finished.append(run)
            if not run.quick or queue.empty():
                self._wake()
            del run

    def close(self) -> None:
        self.resize(0, 0)
        for thread in self._threads:
            thread.join()
