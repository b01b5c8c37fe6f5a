"""What a queue must offer to be measured, and the samples that are the same for all."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.harness import require, until
from benchmarks.ledger import NO_OP, Ledger, Load, check_each_once

Place = Path | str


class Contender(ABC):
    name: str

    def __init__(self, place: Place, synced: bool, ledger: Ledger) -> None:
        self.place, self.synced, self.ledger = place, synced, ledger
        self.open()

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def enqueue(self, n: int) -> None:
        """Commits one job."""

    def enqueue_many(self, numbers: range) -> None:
        for n in numbers:
            self.enqueue(n)

    @abstractmethod
    def prepare(self, threads: int) -> None:
        """Does as much of a worker's start-up as is possible without running jobs."""

    @abstractmethod
    def go(self) -> None: ...

    def settle(self) -> None:
        """After the last handler has returned, waits for the last write."""
        until(lambda: not self.unfinished(), "the last write", pause=0.001)

    @abstractmethod
    def unfinished(self) -> int:
        """The jobs that the database has not recorded as done."""

    @abstractmethod
    def check_durability(self) -> None:
        """Raises unless the connections that did the work have the setting asked for."""

    @abstractmethod
    def close(self) -> None: ...

    def check_pragmas(self, connections: Iterable[Any]) -> None:
        names = ("journal_mode", "synchronous")
        found = {
            tuple(each.execute(f"PRAGMA {name}").fetchall()[0][0] for name in names)
            for each in connections
        }
        wanted = ("wal", 2 if self.synced else 1)
        require(found == {wanted}, f"{self.name} ran with {names} at {found}, not {wanted}.")

    def synchronous(self) -> str:
        return f"PRAGMA synchronous = {'FULL' if self.synced else 'NORMAL'}"


Kind = type[Contender]


@contextmanager
def opened(kind: Kind, place: Place, synced: bool, ledger: Ledger) -> Iterator[Any]:
    with closing(kind(place, synced, ledger)) as queue:
        yield queue
        queue.check_durability()


def fill(kind: Kind, place: Place, count: int, load: Load = NO_OP) -> None:
    with closing(kind(place, False, Ledger(count, load))) as queue:
        for first in range(0, count, 1000):
            queue.enqueue_many(range(first, min(first + 1000, count)))


def drain_time(kind: Kind, place: Place, synced: bool, threads: int, ledger: Ledger) -> float:
    """Seconds from the start of the first handler to the commit of the last outcome."""
    fill(kind, place, ledger.expected, ledger.load)
    with opened(kind, place, synced, ledger) as queue:
        queue.prepare(threads)
        queue.go()
        ledger.wait()
        queue.settle()
        ended = time.perf_counter()
        require(not queue.unfinished(), f"{kind.name} left jobs unfinished.")
    check_each_once(ledger.done, ledger.expected)
    return ended - min(ledger.starts)


def drain_rate(
    kind: Kind, place: Place, synced: bool, count: int, threads: int, load: Load = NO_OP
) -> float:
    return count / drain_time(kind, place, synced, threads, Ledger(count, load))


def enqueue_rate(kind: Kind, place: Place, synced: bool, count: int, threads: int = 1) -> float:
    def produce(thread: int) -> None:
        for n in range(thread, count, threads):
            queue.enqueue(n)

    with opened(kind, place, synced, Ledger(count)) as queue:
        queue.enqueue_many(range(count, count + 1))  # Connects and compiles.
        before = queue.unfinished()
        with ThreadPoolExecutor(threads) as pool:
            seconds = timed(lambda: list(pool.map(produce, range(threads))))
        stored = queue.unfinished() - before
    require(stored == count, f"{kind.name} stored {stored} of {count} jobs.")
    return count / seconds


def timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began
