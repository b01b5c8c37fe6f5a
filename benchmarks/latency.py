"""How long things take to begin, and what waiting for them costs."""

import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from benchmarks import backlogs
from benchmarks.contender import Kind, fill, opened, timed
from benchmarks.figures import RATE, TIMES, Figure, percentile, ratio
from benchmarks.harness import Run, alone, meet, require, together, until
from benchmarks.ledger import Ledger, check_each_once
from benchmarks.ours import Ours
from benchmarks.peers import Huey
from litequeue import LiteQueue, current_job


def percentiles(name: str, rounds: list[list[float]], targets: dict) -> Iterator[Figure]:
    for percent, target in targets.items():
        samples = [percentile(seconds, percent) * 1000 for seconds in rounds]
        label = "worst" if percent == 100 else f"p{percent}"
        yield Figure(f"{name}, {label}", "ms", samples, under=target)


def wake(run: Run) -> Iterator[Figure]:
    """From the call of `enqueue` to the start of the handler in another process, synced"""
    rng = random.Random(0)
    # The long gaps let a worker fall into its deepest sleep.
    gaps = [1 if n % 50 == 49 else rng.uniform(0.005, 0.04) for n in range(run.count(100))]

    def sample(kind: Kind) -> list[float]:
        path = run.new_file()
        fill(kind, path, 0)
        starts, calls = together(
            partial(serve, kind, path, len(gaps)), partial(trickle, kind, path, gaps)
        )
        return [starts[n] - called for n, called in enumerate(calls)]

    waits = run.interleave({kind: partial(sample, kind) for kind in (Ours, Huey)})
    yield from percentiles("litequeue", waits[Ours], {50: 5, 99: 25})
    yield from percentiles("huey", waits[Huey], {50: None, 99: None})


def serve(kind: Kind, path: Path, count: int) -> dict[int, float]:
    ledger = Ledger(count)
    with opened(kind, path, True, ledger) as queue:
        queue.prepare(8)
        queue.go()
        meet()
        ledger.wait()
    check_each_once(ledger.done, count)
    return dict(zip(ledger.done, ledger.starts, strict=True))


def trickle(kind: Kind, path: Path, gaps: list[float]) -> list[float]:
    calls = []
    with opened(kind, path, True, Ledger(0)) as queue:
        meet()
        for n, gap in enumerate(gaps):
            time.sleep(gap)
            calls.append(time.perf_counter())
            queue.enqueue(n)
    return calls


def crowd(run: Run) -> Iterator[Figure]:
    """The workers' CPU time for a job, as one process enqueues to 1 and to 16 of them, synced"""

    def sample(workers: int) -> tuple[float, float]:
        path, count = run.new_file(), run.count(1500)
        LiteQueue(path).close()
        servers = [partial(_serve_in_a_crowd, path)] * workers
        wait, *seconds = together(partial(_feed_a_crowd, path, count), *servers)
        return sum(seconds) / count * 1e6, wait * 1000

    samples = run.interleave({workers: partial(sample, workers) for workers in (1, 16)})
    costs = {workers: [cost for cost, _ in each] for workers, each in samples.items()}
    for workers, name in (1, "1 worker"), (16, "16 workers"):
        yield Figure(f"{name}, CPU", "µs", costs[workers])
        yield Figure(f"{name}, median wait", "ms", [wait for _, wait in samples[workers]])
    shares = [many / one for many, one in zip(costs[16], costs[1], strict=True)]
    yield Figure("CPU, 16 workers / 1", TIMES, shares, under=1.5)


def _serve_in_a_crowd(path: Path) -> float:
    with LiteQueue(path) as lq:
        lq.task(lambda: None, name="work")
        lq.start()
        meet()
        began = time.process_time()
        meet()
        return time.process_time() - began


def _feed_a_crowd(path: Path, count: int) -> float:
    """Returns the median of the seconds that a job waited."""
    with LiteQueue(path) as lq:
        work = lq.task(lambda: None, name="work")
        meet()
        for _ in range(count):
            work.enqueue()
            time.sleep(0.002)
        until(lambda: lq.stats().succeeded == count, "the jobs")
        meet()
        waits = [(job.started_at - job.enqueued_at).total_seconds() for job in lq.jobs(limit=1000)]
    return percentile(waits, 50)


def contention(run: Run) -> Iterator[Figure]:
    """Enqueue from another process while a worker drains flat out, synced"""
    path = backlogs.build(run, "waiting", run.count(1_000_000, least=100_000))
    calls = partial(_drain_meanwhile, path), partial(_enqueue_meanwhile, path, run.seconds(3))
    rates, waits = zip(*(together(*calls) for _ in range(run.rounds)), strict=True)
    yield from percentiles("Enqueue", waits, {50: None, 99: 50, 100: None})
    yield Figure("The worker meanwhile", RATE, rates)


def _drain_meanwhile(path: Path) -> float:
    ledger = Ledger(1)
    with opened(Ours, path, True, ledger) as queue:
        queue.lq.start()
        ledger.wait()
        meet()
        before = len(ledger.done)
        seconds = timed(meet)
        rate = (len(ledger.done) - before) / seconds
        require(queue.lq.stats().ready > 1000, "The worker ran out of jobs.")
    return rate


def _enqueue_meanwhile(path: Path, seconds: float) -> list[float]:
    waits = []
    with opened(Ours, path, True, Ledger(0)) as queue:
        before = queue.lq.stats().total_enqueued
        meet()
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            waits.append(timed(partial(queue.enqueue, len(waits))))
            time.sleep(0.005)
        meet()
        require(queue.lq.stats().total_enqueued - before == len(waits), "Jobs were not stored.")
    return waits


def idle(run: Run) -> Iterator[Figure]:
    """An idle worker with 8 threads"""

    def sample(kind: Kind) -> float:
        return alone(partial(_idle_cpu, kind, run.new_file(), run.seconds(4)))

    used = run.interleave({kind: partial(sample, kind) for kind in (Ours, Huey)})
    yield Figure("CPU: litequeue", "% of a core", used[Ours], under=0.2)
    yield Figure("CPU: huey", "% of a core", used[Huey], note="still backing off")


def _idle_cpu(kind: Kind, path: Path, seconds: float) -> float:
    ledger = Ledger(1)
    with opened(kind, path, True, ledger) as queue:
        queue.enqueue(0)
        queue.prepare(8)
        queue.go()
        ledger.wait()  # It works, and its start-up is over.
        time.sleep(seconds / 3)
        before = time.process_time()
        elapsed = timed(partial(time.sleep, seconds))
        return (time.process_time() - before) / elapsed * 100


def schedules(run: Run) -> Iterator[Figure]:
    """A worker with 10,000 schedules"""
    path = run.new_file()
    alone(partial(_add_schedules, path, run.count(10_000)))
    samples = run.interleave(
        {
            "idle": partial(alone, partial(_idle_cpu, Ours, path, run.seconds(5))),
            "late": partial(alone, partial(_lateness, path, run.count(30, least=3))),
        }
    )
    yield Figure("Idle CPU", "% of a core", samples["idle"], under=0.3)
    yield from percentiles("From a slot to its handler", samples["late"], {50: 20, 100: 20})


def _add_schedules(path: Path, count: int) -> None:
    with closing(Ours(path, False, Ledger(0))) as queue:
        for n in range(count):
            at = datetime.now(UTC) + timedelta(hours=2, minutes=n % 1200)
            daily = f"{at.minute} {at.hour} * * *"
            queue.lq.schedules.add(f"daily-{n}", queue.task, daily, (n,), tz="UTC")
        require(len(queue.lq.schedules.list()) == count, "Schedules are missing.")


def _lateness(path: Path, slots: int) -> list[float]:
    late = []
    with opened(Ours, path, True, Ledger(1)) as queue:

        @queue.lq.task(name="probe")
        def probe() -> None:
            late.append((datetime.now(UTC) - current_job().scheduled_for).total_seconds())

        queue.enqueue(0)
        queue.lq.start()
        queue.settle()
        queue.lq.schedules.add("probe", probe, 0.1, tz="UTC", overlap="allow")
        until(lambda: len(late) >= slots, "the slots", pause=0.25)
        queue.lq.schedules.remove("probe")
        queue.settle()
    return late


_PRODUCER = """
import sys
from litequeue import LiteQueue

@LiteQueue(sys.argv[1]).task
def work(n: int): ...

work.enqueue(1)
"""


def startup(run: Run) -> Iterator[Figure]:
    """Whole processes, from launch to exit"""
    path = run.new_file()
    fill(Ours, path, 100)
    commands = {
        "Python alone": ["-c", "pass"],
        "`import litequeue`": ["-c", "import litequeue"],
        "`from litequeue import LiteQueue`": ["-c", "from litequeue import LiteQueue"],
        "Import, open and enqueue": ["-c", _PRODUCER, str(path)],
        "`import sqlalchemy`": ["-c", "import sqlalchemy"],
        "`import huey`": ["-c", "import huey"],
        "`litequeue status`": ["-m", "litequeue", "status", str(path)],
    }
    launch = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    cases = {
        name: partial(timed, partial(launch, [sys.executable, *words]))
        for name, words in commands.items()
    }
    for warm_up in cases.values():
        warm_up()
    figures = {
        name: Figure(name, "ms", [each * 1000 for each in seconds])
        for name, seconds in run.interleave(cases).items()
    }
    yield from figures.values()
    ours, floor = figures["Import, open and enqueue"], figures["`import sqlalchemy`"]
    yield ratio("Import, open and enqueue / `import sqlalchemy`", ours, floor, under=1.2)
