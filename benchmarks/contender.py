"""What a queue must offer to be measured, and the samples that are the same for all."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import alone, meet, require, together, until
from benchmarks.ledger import NO_OP, Ledger, Load, check_each_once

Place = Path | str


class Contender(ABC):
    name: str

    def __init__(self, place: Place, synced: bool, ledger: Ledger) -> None:
        self.place, self.synced, self.ledger = place, synced, ledger
        self.text = ("x" * ledger.load.payload,) if ledger.load.payload else ()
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


def drain_rate(
    kind: Kind, place: Place, synced: bool, count: int, threads: int, load: Load = NO_OP
) -> float:
    """From the start of the first handler to the commit of the last outcome."""
    fill(kind, place, count, load)
    ledger = Ledger(count, load)
    with opened(kind, place, synced, ledger) as queue:
        queue.prepare(threads)
        queue.go()
        ledger.wait()
        queue.settle()
        ended = time.perf_counter()
        require(not queue.unfinished(), f"{kind.name} left jobs unfinished.")
    check_each_once(ledger.done, count)
    return count / (ended - min(ledger.starts))


def team_rate(kind: Kind, place: Place, count: int, threads: list[int], load: Load) -> float:
    """A synced drain by a process for each entry of `threads`, to the end of the last handler."""
    alone(partial(fill, kind, place, count, load))
    shares = together(*(partial(_share, kind, place, count, each, load) for each in threads))
    done, starts, ends = zip(*shares, strict=True)
    check_each_once([n for share in done for n in share], count)
    return count / (max(ends) - min(start for share in starts for start in share))


def _share(
    kind: Kind, place: Place, count: int, threads: int, load: Load
) -> tuple[list[int], list[float], float]:
    ledger = Ledger(count, load)
    with opened(kind, place, True, ledger) as queue:
        queue.prepare(threads)
        meet()
        queue.go()
        until(lambda: not queue.unfinished(), "the drain", pause=0.25)
        meet()
    return ledger.done, ledger.starts, ledger.last_end


def enqueue_rate(
    kind: Kind, place: Place, synced: bool, count: int, threads: int = 1, batch: int = 1
) -> float:
    with opened(kind, place, synced, Ledger(count)) as queue:
        return time_enqueues(queue, count, threads, batch)


def time_enqueues(
    queue: Contender, count: int, threads: int = 1, batch: int = 1, base: int = 0
) -> float:
    end = base + count

    def produce(thread: int) -> None:
        if batch == 1:
            for n in range(base + thread, end, threads):
                queue.enqueue(n)
        else:
            for first in range(base + thread * batch, end, threads * batch):
                queue.enqueue_many(range(first, min(first + batch, end)))

    queue.enqueue_many(range(end, end + batch))  # Connects and compiles.
    before = queue.unfinished()
    with ThreadPoolExecutor(threads) as pool:
        seconds = timed(lambda: list(pool.map(produce, range(threads))))
    stored = queue.unfinished() - before
    require(stored == count, f"{queue.name} stored {stored} of {count} jobs.")
    return count / seconds


def timed(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began
