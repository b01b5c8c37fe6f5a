"""Loads whose cost could grow faster than their work, each at two sizes."""

import re
import resource
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure, ratio
from benchmarks.harness import SAMPLE_TIMEOUT, Run, meet, require, together, until
from litequeue import LiteQueue, LiteQueueError, Task, current_job

#: Milliseconds that upkeep may hold the write lock for.
LONGEST_HOLD = 250
_LARGE = "x" * (2**20 - 100)
_UNRELATED_JOBS = 20


class Sample:
    """A new queue. The lock is watched, and the clocks run, only inside `measured`."""

    def __init__(self, path: Path) -> None:
        self.path, self.lq = path, LiteQueue(path, durability="normal")
        self.task = self.lq.task(lambda value=None: None, name="work")
        self.milliseconds = self.cpu_milliseconds = 0.0

    def add(self, task: Task[..., Any], count: int, *args: object) -> None:
        with self.lq.batch() as batch:
            for _ in range(count):
                batch.add(task, *args)

    @contextmanager
    def measured(self) -> Iterator[None]:
        meet()
        began, cpu = time.perf_counter(), time.process_time()
        try:
            yield
        finally:
            self.milliseconds = (time.perf_counter() - began) * 1000
            self.cpu_milliseconds = (time.process_time() - cpu) * 1000
            self.path.with_name("done").touch()


def _longest_hold(path: Path) -> float:
    """The most milliseconds for which another process could not have the write lock."""
    meet()
    longest, free_at = 0.0, time.perf_counter()
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as db:
        while not path.with_name("done").exists():
            try:
                db.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                longest = max(longest, time.perf_counter() - free_at)
            else:
                db.rollback()
                free_at = time.perf_counter()
            time.sleep(0.001)
    return longest * 1000


def _beside_limited_jobs(sample: Sample, count: int, limit_key: str | None) -> float:
    lq = sample.lq
    limited = lq.task(lambda: None, name="limited", rate_limit="1/h").using(limit_key=limit_key)
    with lq.batch() as batch:
        for n in range(count + 1):
            batch.add(limited.using(namespace=f"tenant-{n}"))
    lq.start()
    sample.task.enqueue().result(SAMPLE_TIMEOUT)
    with sample.measured():
        for _ in range(_UNRELATED_JOBS):
            sample.task.enqueue().result(SAMPLE_TIMEOUT)
    require(lq.stats().ready == count, f"The limit left {lq.stats()}.")
    return sample.cpu_milliseconds / _UNRELATED_JOBS


def _same_key(sample: Sample, count: int) -> float:
    with sample.measured(), sample.lq.batch() as batch:
        for n in range(count):
            batch.add(sample.task.using(key="sync", namespace=f"tenant-{n}"))
    require(len(set(batch.jobs)) == count, "Some namespaces shared a job.")
    return sample.milliseconds


def _steps(sample: Sample, count: int) -> float:
    @sample.lq.task(name="steps")
    def steps() -> None:
        for n in range(count):
            current_job().step(f"step-{n}", int)

    job = steps.enqueue()
    with sample.measured():
        sample.lq.run_due()
    require(len(job.info().steps) == count, "Some steps were not stored.")
    return sample.cpu_milliseconds


def _delete_large(sample: Sample, count: int, prune: bool) -> float:
    lq = sample.lq
    echo = lq.task(lambda value: value, name="echo")
    for _ in range(count):
        echo.enqueue(_LARGE)
    require(lq.run_due() == count, "Some jobs did not run.")
    with LiteQueue(sample.path, durability="normal", retention=0) as pruner, sample.measured():
        if prune:
            pruner.task(lambda value: value, name="echo")
            pruner.start()
            until(lambda: not lq.stats().succeeded, "the pruning")
            pruner.wait_idle()
        else:
            require(lq.queue("default").purge(state="succeeded") == count, "Some jobs were left.")
    return sample.milliseconds


def _dependents(sample: Sample, count: int, cancel: bool) -> float:
    lq, first = sample.lq, sample.task.enqueue()
    lq.queue("later").pause()
    sample.add(sample.task.using(after=first, queue="later"), count)
    with sample.measured():
        if cancel:
            first.cancel()
        else:
            lq.start()
            until(lambda: not lq.stats().scheduled, "the dependents to be freed")
    stats = lq.stats(queue="later")
    require((stats.cancelled if cancel else stats.ready) == count, f"The dependents are {stats}.")
    return sample.milliseconds


def _slow_subscriber(sample: Sample, count: int) -> float:
    lq = sample.lq
    for _ in range(count):
        sample.task.enqueue("x" * 10**6)
    # Several times slower than the jobs. One that never returned would stop the worker's claims.
    lq.subscribe(lambda event: time.sleep(0.03))
    with sample.measured():
        lq.start()
        until(lambda: lq.stats().succeeded == count, "the jobs to run")
    [peak] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(peak) / 1024


def _too_large(sample: Sample, count: int, as_result: bool) -> float:
    value = ["x" * 10**6] * count
    job = sample.lq.task(lambda: value, name="large", retries=0).enqueue()
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    complaint = ""
    with sample.measured():
        try:
            sample.lq.run_due(raise_errors=False) if as_result else sample.task.enqueue(value)
        except LiteQueueError as error:
            complaint = str(error)
    if as_result and (note := job.info().error):
        complaint = note.message
    require("max_payload" in complaint, f"It was not refused for its size: {complaint!r}.")
    return sample.milliseconds


@dataclass(frozen=True)
class Load:
    name: str
    run: Callable[[Sample, int], float]
    #: The larger of its two sizes.
    count: int
    unit: str = "ms"
    #: Whether its cost should be the same at any size. Otherwise, that of an item should.
    flat: bool = False
    #: Whether all its writes should be short. One batch is one transaction, however large.
    brief: bool = True


_LIMITED = "CPU for a job, beside a rate-limited one{} in each of {{}} namespaces"
LOADS = [
    Load(_LIMITED.format(""), partial(_beside_limited_jobs, limit_key=None), 10_000, flat=True),
    Load(
        _LIMITED.format(" with a `limit_key`"),
        partial(_beside_limited_jobs, limit_key="user"),
        10_000,
        flat=True,
    ),
    Load("A batch with the same key in {} namespaces", _same_key, 5000, brief=False),
    Load("CPU for {} steps of one job", _steps, 30_000, brief=False),
    Load("Prune {} jobs with 1 MiB in and out", partial(_delete_large, prune=True), 300),
    Load("Purge {} jobs with 1 MiB in and out", partial(_delete_large, prune=False), 300),
    Load("Free {} dependents", partial(_dependents, cancel=False), 100_000),
    Load("Cancel {} dependents", partial(_dependents, cancel=True), 100_000),
    Load("Memory, with a slow subscriber and {} jobs of 1 MB", _slow_subscriber, 300, "MiB", True),
    Load("Refuse an argument of {} MB", partial(_too_large, as_result=False), 2000, flat=True),
    Load("Refuse a result of {} MB", partial(_too_large, as_result=True), 2000, flat=True),
]


def _cost(load: Load, path: Path, count: int) -> float:
    sample = Sample(path)
    with sample.lq:
        return load.run(sample, count)


def _sample(run: Run, load: Load, count: int) -> list[float]:
    path = run.new_file()
    cost_and_hold = together(partial(_cost, load, path, count), partial(_longest_hold, path))
    path.unlink()
    return cost_and_hold


def figures(run: Run, load: Load) -> Iterator[Figure]:
    small = run.count(load.count // 10, least=2)
    samples = run.interleave({n: partial(_sample, run, load, n) for n in (small, 10 * small)})
    costs = []
    for count, rounds in samples.items():
        name = load.name.format(f"{count:,}")
        costs.append(Figure(name, load.unit, [cost for cost, _ in rounds]))
        yield costs[-1]
        under = LONGEST_HOLD if load.brief else None
        yield Figure(f"{name}: longest hold", "ms", [hold for _, hold in rounds], under=under)
    work = 1 if load.flat else 10
    expected = Figure("", load.unit, [cost * work for cost in costs[0].samples])
    label = f"{costs[1].name} / {small:,}{'' if load.flat else ', per item'}"
    yield ratio(label, costs[1], expected, under=2)


def growth(run: Run) -> Iterator[Figure]:
    """Cost at one size and at ten times that"""
    for load in LOADS:
        yield from figures(run, load)
