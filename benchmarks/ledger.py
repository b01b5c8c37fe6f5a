"""The handler that every contender runs, and its record, kept outside any database."""

import threading
import time
from collections.abc import Collection
from dataclasses import dataclass

from benchmarks.harness import SAMPLE_TIMEOUT, require


@dataclass(frozen=True)
class Load:
    seconds: float = 0
    queues: int = 1


NO_OP = Load()


class Ledger:
    def __init__(self, expected: int, load: Load = NO_OP) -> None:
        self.load = load
        self.done: list[int] = []
        self.starts: list[float] = []
        #: The seconds that each job took, if the load has any.
        self.lengths: list[float] = []
        self.expected = expected
        self._full = threading.Event()

    def work(self, n: int) -> None:
        start = time.perf_counter()
        if self.load.seconds:
            time.sleep(self.load.seconds)
            self.lengths.append(time.perf_counter() - start)
        self.done.append(n)
        self.starts.append(start)
        if len(self.starts) >= self.expected:
            self._full.set()

    def wait(self) -> None:
        full = self._full.wait(SAMPLE_TIMEOUT)
        require(full, f"Only {len(self.starts)} of {self.expected} jobs ran.")


def check_each_once(done: Collection[int], count: int) -> None:
    """Raises unless the jobs numbered from 0 to `count` each succeeded exactly once."""
    missing, repeats = len(set(range(count)) - set(done)), len(done) - len(set(done))
    require(
        not missing and len(done) == count,
        f"Of {count} jobs, {missing} did not run and {repeats} ran again.",
    )
