"""Jobs a second, in and out. Each target is a floor, about a fifth below what has been reached."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from benchmarks.contender import Kind, Place, drain_rate, enqueue_rate, fill, opened
from benchmarks.figures import RATE, Figure, ratio, setting
from benchmarks.harness import Run, alone, require
from benchmarks.ledger import NO_OP, Ledger, Load
from benchmarks.ours import Ours
from benchmarks.peers import APScheduler, Bare, Huey, PersistQueue
from litequeue import JobLogHandler

# The jobs in a sample. A slower contender gets fewer, so that all samples take a similar time.
_SYNCED_PEERS = {Huey: 700, PersistQueue: 700, APScheduler: 400, Bare: 700}
_UNSYNCED_PEERS = {Huey: 5000, PersistQueue: 8000, APScheduler: 800, Bare: 15_000}

Rates = dict[tuple[Kind, int], Figure]


def race(
    run: Run,
    title: str,
    sample: Callable[..., float],
    counts: Mapping[Kind, int],
    threads: Sequence[int],
    new_place: Callable[[], Place] | None = None,
) -> Rates:
    """The rate of each contender at each number of threads."""

    def take(kind: Kind, threads: int) -> float:
        place = (new_place or run.new_file)()
        return alone(partial(sample, kind, place, count=run.count(counts[kind]), threads=threads))

    cases = {(kind, n): partial(take, kind, n) for n in threads for kind in counts}
    return {
        (kind, n): Figure(f"{title}: {kind.name}", RATE, rates, note=f"{n} thread{'s' * (n > 1)}")
        for (kind, n), rates in run.interleave(cases).items()
    }


def best(rates: Rates) -> dict[Kind, Figure]:
    return {
        kind: max((rates[key] for key in rates if key[0] is kind), key=lambda rate: rate.median)
        for kind, _ in rates
    }


def drain(run: Run) -> Iterator[Figure]:
    """Drain no-op jobs"""
    for synced, peers, floor in (True, _SYNCED_PEERS, 9.8), (False, _UNSYNCED_PEERS, 4.7):
        title, counts = f"Drain, {setting(synced)}", {Ours: 25_000, **peers}
        top = best(race(run, title, partial(drain_rate, synced=synced), counts, (1, 4, 8)))
        yield from top.values()
        yield ratio(f"{title}: litequeue / huey", top[Ours], top[Huey], at_least=floor)


def enqueue(run: Run) -> Iterator[Figure]:
    """Enqueue, one job a call"""
    for synced, threads, count, floor in (
        (True, 1, 700, 0.9),
        (False, 1, 8000, 0.69),
        (True, 8, 2500, 2),
    ):
        title = f"Enqueue{' from 8 threads' * (threads > 1)}, {setting(synced)}"
        counts = {Ours: count, **(_SYNCED_PEERS if synced else _UNSYNCED_PEERS)}
        top = best(race(run, title, partial(enqueue_rate, synced=synced), counts, [threads]))
        yield from top.values()
        yield ratio(f"{title}: litequeue / huey", top[Ours], top[Huey], at_least=floor)


class InNamespaces(Ours):
    """Has a namespace in place of each of the load's queues."""

    def open(self) -> None:
        super().open()
        others = range(1, self.ledger.load.queues)
        self._by_queue = [self.task, *(self.task.using(namespace=f"tenant-{n}") for n in others)]


class Logging(Ours):
    """Each job carries `meta`, and logs a line that is kept with it."""

    def open(self) -> None:
        log, work = logging.getLogger("benchmark"), self.ledger.work
        logging.disable(logging.NOTSET)
        log.setLevel(logging.INFO)
        log.handlers = [JobLogHandler()]

        def logged(n: int) -> None:
            log.info("Sent the receipt for order %d.", n)
            work(n)

        self.ledger.work = logged
        super().open()
        self._by_queue = [self.task.using(meta={"request": "0" * 32, "tenant": "acme"})]

    def settle(self) -> None:
        super().settle()
        require(len(self.lq.job(1).logs()) == 1, "The first job has not kept its line.")


class Timed(Ours):
    """Has `paused` jobs of its own task in front of the load, and notes its drain's CPU time."""

    paused, cpu_seconds = 0, 0.0

    def go(self) -> None:
        self._began = time.process_time()
        super().go()

    def settle(self) -> None:
        super().settle()
        Timed.cpu_seconds = time.process_time() - self._began

    def unfinished(self) -> int:
        return super().unfinished() - self.paused


def _rates_beside(paused: int, place: Place, count: int) -> tuple[float, float]:
    Timed.paused = paused  # Each sample has a process of its own.
    fill(Timed, place, paused)
    with opened(Timed, place, False, Ledger(0)) as queue:
        require(queue.lq.select().pause() == paused, "Not every job was paused.")
    return drain_rate(Timed, place, True, count, 8), count / Timed.cpu_seconds


def paused(run: Run) -> Iterator[Figure]:
    """Drain no-op jobs on 8 threads, beside 100,000 paused jobs of the same task"""

    def rates(paused: int) -> tuple[float, float]:
        return alone(partial(_rates_beside, paused, run.new_file(), run.count(30_000)))

    cases = {"Plain": partial(rates, 0), "Beside them": partial(rates, run.count(100_000))}
    samples = run.interleave(cases)
    for place, clock in enumerate(("by the clock", "by CPU time")):
        plain, beside = (
            Figure(f"{name}, {clock}", RATE, [each[place] for each in samples[name]])
            for name in cases
        )
        yield plain
        yield ratio(f"Beside them / plain, {clock}", beside, plain, at_least=0.9)


def features(run: Run) -> Iterator[Figure]:
    """Drain no-op jobs on 8 threads, with features on"""
    variants: dict[str, tuple[Kind, Load, float | None]] = {
        "Plain": (Ours, NO_OP, None),
        "100 queues": (Ours, Load(queues=100), 0.41),
        "10,000 namespaces": (InNamespaces, Load(queues=run.count(10_000)), 0.36),
        "`meta` and a logged line": (Logging, NO_OP, 0.4),
    }

    def rate(kind: Kind, load: Load) -> float:
        return alone(partial(drain_rate, kind, run.new_file(), True, run.count(30_000), 8, load))

    rates = run.interleave({name: partial(rate, *each[:2]) for name, each in variants.items()})
    plain, *others = (Figure(name, RATE, each) for name, each in rates.items())
    yield plain
    for figure in others:
        yield ratio(f"{figure.name} / plain", figure, plain, at_least=variants[figure.name][2])
