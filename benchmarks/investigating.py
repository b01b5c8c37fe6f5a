"""What it costs to search jobs, group their errors, give them context, and scrape metrics."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import backlogs
from benchmarks.contender import timed
from benchmarks.figures import RATE, Figure, ratio, setting
from benchmarks.harness import SAMPLE_TIMEOUT, Run, alone, meet, require, together
from benchmarks.viewing import dashboard
from litequeue import JobLogHandler, LiteQueue

_WRITING = 1.5  # Seconds.
_log = logging.getLogger("benchmark")


def _search(lq: LiteQueue, text: str) -> None:
    require(not lq.jobs(search=text), "The search was to look at every job, but found one.")


def _errors(lq: LiteQueue, **filters: str) -> None:
    groups = lq.select(**filters).errors()
    require(sum(each.count for each in groups) == lq.stats().dead > 0, f"It found {groups}.")


_QUERIES: dict[str, Callable[[LiteQueue], None]] = {
    "A search with no match": partial(_search, text="ann@example.com"),
    "The same, beyond ASCII": partial(_search, text="Müller"),
    "`errors()`": _errors,
    "`errors()` with `error=`": partial(_errors, error="planned"),
}


def _write(path: Path, seconds: float) -> float:
    with LiteQueue(path, durability="normal") as lq:
        task = lq.task(lambda: None, name="written")
        meet()
        began, count = time.perf_counter(), 0
        while time.perf_counter() < began + seconds:
            task.enqueue()
            count += 1
        return count / (time.perf_counter() - began)


def _keep_busy(path: Path, seconds: float, searching: bool) -> None:
    """Either way it uses a core, so that the writer's rates differ only by the searches' locks."""
    with LiteQueue(path) as lq:
        meet()
        until = time.perf_counter() + seconds
        while time.perf_counter() < until:
            if searching:
                _search(lq, "ann@example.com")


def search(run: Run) -> Iterator[Figure]:
    """Searching a million jobs, of which a tenth are dead"""
    path, seconds = backlogs.build_mixed(run, run.count(1_000_000)), run.seconds(_WRITING)
    with LiteQueue(path) as lq:
        times = run.interleave(
            {name: partial(timed, partial(q, lq)) for name, q in _QUERIES.items()}
        )
    for name, samples in times.items():
        yield Figure(name, "ms", [each * 1000 for each in samples], under=2000)

    def rate(searching: bool) -> float:
        beside = partial(_keep_busy, path, seconds, searching)
        return together(partial(_write, path, seconds), beside)[0]

    rates = run.interleave({searching: partial(rate, searching) for searching in (False, True)})
    pair = (
        Figure("Enqueues beside searches", RATE, rates[True]),
        Figure("Enqueues beside a busy loop", RATE, rates[False]),
    )
    yield from pair
    yield ratio("Beside searches / beside a busy loop", *pair, at_least=0.8)


def _drain(path: Path, count: int, synced: bool, handler: type[logging.Handler] | None) -> float:
    """Without a `handler`, the jobs are plain."""
    with_context, kept = handler is not None, handler is JobLogHandler
    logging.disable(logging.NOTSET)
    _log.setLevel(logging.INFO)
    _log.addHandler((handler or JobLogHandler)())
    with LiteQueue(path, durability="full" if synced else "normal") as lq:

        @lq.task(name="work")
        def work(n: int) -> None:
            if with_context:
                _log.info("Sent the receipt for order %d.", n)

        with lq.batch() as batch:
            for n in range(count):
                meta = {"request": f"{n:032x}", "tenant": "acme"} if with_context else None
                batch.add(work.using(meta=meta), n)
        began = time.perf_counter()
        lq.start()
        lq.wait_idle(SAMPLE_TIMEOUT)
        seconds = time.perf_counter() - began
        require(lq.stats().succeeded == count, f"The drain left {lq.stats()}.")
        for job_id in (1, count // 2, count):
            require(len(lq.job(job_id).logs()) == kept, f"Job {job_id} has the wrong log.")
    return count / seconds


def context(run: Run) -> Iterator[Figure]:
    """Draining jobs that carry `meta` and log a line, and plain ones"""
    count = run.count(30_000)

    def rate(synced: bool, handler: type[logging.Handler] | None) -> float:
        return alone(partial(_drain, run.new_file(), count, synced, handler))

    handlers = {
        "Plain": None,
        "With `meta` and a line": JobLogHandler,
        "With `meta` and a line that is thrown away": logging.NullHandler,
    }
    for synced in (True, False):
        cases = {name: partial(rate, synced, handler) for name, handler in handlers.items()}
        plain, kept, thrown_away = (
            Figure(f"{name}, {setting(synced)}", RATE, rates)
            for name, rates in run.interleave(cases).items()
        )
        yield from (plain, kept, thrown_away)
        yield ratio(f"With / plain, {setting(synced)}", kept, plain, at_least=0.6)
        yield ratio(f"Thrown away / plain, {setting(synced)}", thrown_away, plain)


def metrics(run: Run) -> Iterator[Figure]:
    """`/metrics` with 1,000 namespaces, each with five tasks and a schedule"""
    path = run.new_file()
    with LiteQueue(path, durability="normal") as lq:
        tasks = [lq.task(lambda: None, name=f"task-{n}") for n in range(5)]
        namespaces = [f"tenant-{n}" for n in range(run.count(1000))]
        with lq.batch() as batch:
            for namespace in namespaces:
                for task in tasks:
                    batch.add(task.using(namespace=namespace))
        for namespace in namespaces:
            lq.schedules.add("monthly", tasks[0].using(namespace=namespace), backlogs.MONTH)
        lq.start()
        lq.wait_idle(SAMPLE_TIMEOUT)
    with dashboard(path) as fetch:
        require(namespaces[-1] in fetch("/metrics"), "The last namespace has no series.")
        samples = [timed(partial(fetch, "/metrics")) * 1000 for _ in range(run.rounds)]
    yield Figure("A scrape", "ms", samples, under=1000)
