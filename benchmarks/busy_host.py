"""Speed where it is felt: beside a thread that computes, the host's own writes, and a producer."""

import os
import random
import shutil
import sqlite3
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.contender import Kind, Place, drain_rate, fill, opened, timed
from benchmarks.figures import RATE, Figure, percentile, ratio
from benchmarks.harness import Run, alone, meet, require, together, until
from benchmarks.ledger import Ledger
from benchmarks.ours import Ours
from benchmarks.peers import APScheduler, Huey
from litequeue import LiteQueue
from tests.postgres_server import PostgresServer


@contextmanager
def _repeating(call: Callable[[], object]) -> Iterator[None]:
    """Has another thread make the call again and again."""
    over = threading.Event()

    def repeat() -> None:
        while not over.is_set():
            call()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
        require(thread.is_alive(), "The thread beside the sample has died.")
    finally:
        over.set()
        thread.join()


def _compute() -> int:
    return sum(n * n for n in range(1000))


def _enqueue_time(kind: Kind, path: Path, count: int) -> float:
    with opened(kind, path, True, Ledger(count)) as queue:
        queue.enqueue(0)
        with _repeating(_compute):
            seconds = [timed(partial(queue.enqueue, n)) for n in range(count)]
        require(queue.unfinished() == count + 1, f"{kind.name} did not store every job.")
    return statistics.mean(seconds) * 1000


def _busy_drain(kind: Kind, path: Path, count: int) -> float:
    with _repeating(_compute):
        return drain_rate(kind, path, True, count, 8)


def computing(run: Run) -> Iterator[Figure]:
    """Beside one thread of the host's that computes in Python, synced"""

    def sample(function: Callable[..., float], kind: Kind, count: int) -> float:
        return alone(partial(function, kind, run.new_file(), count=run.count(count, least=5)))

    counts = {Ours: 200, Huey: 20, APScheduler: 10}
    cases = {kind: partial(sample, _enqueue_time, kind, n) for kind, n in counts.items()}
    found = run.interleave(cases)
    times = {
        kind: Figure(f"A busy host's enqueue: {kind.name}", "ms", found[kind]) for kind in found
    }
    yield from times.values()
    yield ratio("A busy host's enqueue: litequeue / huey", times[Ours], times[Huey], under=0.5)

    counts = {Ours: 4000, Huey: 20, APScheduler: 10}
    drains = {f"A busy host's drain: {k.name}": (_busy_drain, k, n) for k, n in counts.items()}
    drains["A quiet host's drain"] = partial(drain_rate, synced=True, threads=8), Ours, 15_000
    found = run.interleave({name: partial(sample, *case) for name, case in drains.items()})
    ours, huey, _, quiet = rates = [Figure(name, RATE, found[name]) for name in drains]
    yield from rates
    yield ratio("A busy host's drain: litequeue / huey", ours, huey)
    yield ratio("A busy host's drain / a quiet one", ours, quiet, at_least=0.1)


def _write_as_host(path: Path, seconds: float) -> float:
    """The p99 of an application's small commits, which wait in SQLite's own busy handler."""
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
        meet()
        waits, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(random.uniform(0, 0.01))
            waits.append(timed(partial(connection.execute, "INSERT INTO orders VALUES (1)")))
        meet()
    return percentile(waits, 99) * 1000


def _work_beside_host(path: Path, state: str) -> float:
    """How many jobs leave this state in a second, while the host writes."""
    with LiteQueue(path, retention=0.001 if state == "succeeded" else 3600) as lq:
        lq.task(lambda n: None, name="work")
        lq.start(8)
        meet()
        before = getattr(lq.stats(), state)
        seconds, left = timed(meet), getattr(lq.stats(), state)
    require(0 < left <= before, "The work did not last as long as the host's writes.")
    return (before - left) / seconds


def _make_backlog(path: Path, state: str, count: int) -> None:
    fill(Ours, path, count)
    if state == "succeeded":
        with opened(Ours, path, False, Ledger(count)) as queue:
            queue.lq.start(1)
            queue.settle()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE orders (n)")


def host_writes(run: Run) -> Iterator[Figure]:
    """The host's own writes to the queue's file, synced"""
    seconds, files = run.seconds(2), {state: run.new_file() for state in ("ready", "succeeded")}
    for state, path in files.items():
        alone(partial(_make_backlog, path, state, round((seconds + 0.5) * 60_000)))

    def sample(state: str, workers: int) -> list[float]:
        path = shutil.copy(files[state], run.new_file())
        os.sync()  # Or the first commit would pay for the copy.
        work = partial(_work_beside_host, path, state)
        return together(partial(_write_as_host, path, seconds), *[work] * workers)[:2]

    cases = {
        "a drain": partial(sample, "ready", 1),
        "a drain by three workers": partial(sample, "ready", 3),
        "a prune": partial(sample, "succeeded", 1),
    }
    for name, samples in run.interleave(cases).items():
        waits, rates = zip(*samples, strict=True)
        yield Figure(f"The host's writes during {name}, p99", "ms", waits, under=80)
        yield Figure(f"Beside the host's writes, {name}", RATE, rates)


class WithKeys(Ours):
    def enqueue_many(self, numbers: range) -> None:
        with self.lq.batch() as batch:
            for n in numbers:
                batch.add(self.task.using(key=f"key-{n}"), n)


class Expiring(Ours):
    def open(self) -> None:
        super().open()
        self._by_queue = [self.task.using(expires=3600)]


def keys(run: Run) -> Iterator[Figure]:
    """Drain no-op jobs that have a `key` or `expires`, on 8 threads, synced"""

    def rate(kind: Kind) -> float:
        return alone(partial(drain_rate, kind, run.new_file(), True, run.count(8000), 8))

    kinds = {"Plain jobs": Ours, "Jobs with a key": WithKeys, "Jobs that expire": Expiring}
    found = run.interleave({name: partial(rate, kind) for name, kind in kinds.items()})
    plain, *others = rates = [Figure(name, RATE, found[name]) for name in kinds]
    yield from rates
    yield from (ratio(f"{each.name} / plain", each, plain, at_least=0.5) for each in others)


def _produce(place: Place, namespaces: int) -> None:
    with LiteQueue(place) as lq:
        task = lq.task(lambda: None, name="work")

        def enqueue() -> None:
            task.using(namespace=f"tenant-{random.randrange(namespaces)}").enqueue()
            time.sleep(0.005)

        with _repeating(enqueue):
            meet()
            meet()


def _fill_namespaces(place: Place, namespaces: int, count: int) -> None:
    with LiteQueue(place, durability="normal") as lq, lq.batch() as batch:
        task = lq.task(lambda: None, name="work")
        for n in range(count):
            batch.add(task.using(namespace=f"tenant-{n % namespaces}"))


def _cpu_per_job(place: Place, count: int) -> float:
    """The worker's own, in milliseconds. A server's is not in it."""
    with LiteQueue(place) as lq:
        done: list[None] = []
        lq.task(lambda: done.append(time.sleep(0.01)), name="work")
        lq.start(8, fair=True)
        meet()
        until(lambda: len(done) > 16, "the first jobs")
        first, cpu = len(done), time.process_time()
        until(lambda: len(done) >= first + count, "the jobs", pause=0.05)
        each = (time.process_time() - cpu) / (len(done) - first)
        meet()
    return each * 1000


def namespaces(run: Run) -> Iterator[Figure]:
    """A worker's CPU for a 10 ms job, with many busy namespaces and a producer, synced"""
    sizes, jobs = (run.count(300, least=3), run.count(3000, least=30)), run.count(400)

    def sample(place: Place, count: int) -> float:
        return together(partial(_cpu_per_job, place, jobs), partial(_produce, place, count))[0]

    with PostgresServer(fsync=True) as server:
        for name, new_place in ("SQLite", run.new_file), ("PostgreSQL", server.new_database):
            places = {n: new_place() for n in sizes}
            for n, place in places.items():  # With enough to keep all busy through every round.
                _fill_namespaces(place, n, 2 * (sizes[1] + run.rounds * jobs))
            found = run.interleave({n: partial(sample, places[n], n) for n in sizes})
            few, many = (Figure(f"{name}, {n:,} namespaces", "ms", found[n]) for n in sizes)
            yield from (few, many, ratio(f"{many.name} / {sizes[0]:,}", many, few, under=1.5))
