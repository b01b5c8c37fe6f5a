"""Plain jobs in a file that holds much else, beside the same jobs in an empty one."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import backlogs
from benchmarks.backlogs import Controlled
from benchmarks.contender import Kind, opened, time_enqueues, timed
from benchmarks.figures import RATE, Figure, ratio
from benchmarks.harness import Run, alone, require
from benchmarks.ledger import Ledger
from benchmarks.ours import Ours

_KINDS = ("waiting", "paused", "delayed", "finished")
_UNITS = {"enqueue": RATE, "drain": RATE, "stats": "ms", "first": "ms", "memory": "MB"}


@dataclass(frozen=True)
class Shift:
    """One stint of a worker."""

    drain: float
    stats: float
    first: float
    memory: float


def work_shift(kind: Kind, path: Path, count: int) -> Shift:
    """Runs at least `count` plain jobs, synced, and stops."""
    ledger, began = Ledger(count), time.perf_counter()
    with opened(kind, path, True, ledger) as queue:
        before = queue.unfinished()
        queue.lq.start()
        ledger.wait()
        queue.lq.stop(interrupt=True)
        ended, first = time.perf_counter(), min(ledger.starts)
        status = Path("/proc/self/status").read_text()
        recorded, ran = before - queue.unfinished(), len(ledger.done)
        stats = timed(queue.lq.stats)
    require(
        count <= ran == recorded == len(set(ledger.done)),
        f"{ran} jobs ran, {len(set(ledger.done))} of them distinct, and {recorded} were recorded.",
    )
    peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
    return Shift(ran / (ended - first), stats * 1000, (first - began) * 1000, peak)


def _produce(kind: Kind, path: Path, singly: int, total: int) -> float:
    with opened(kind, path, False, Ledger(0)) as queue:
        # Jobs may be left from an earlier round, so these are numbered after them.
        base = queue.lq.stats().total_enqueued
        rate = time_enqueues(queue, singly, base=base)
        for first in range(singly + 1, total, 1000):
            queue.enqueue_many(range(base + first, base + min(first + 1000, total)))
    return rate


def _compare(
    run: Run, files: Mapping[str, tuple[Kind, Path | None]]
) -> dict[str, dict[str, Figure]]:
    """Enqueues to and drains each file in turn. None stands for a new file each round."""
    singly, total = run.count(6000), run.count(25_000, least=40)

    def sample(kind: Kind, path: Path | None) -> dict[str, float]:
        path = path or run.new_file()
        rate = alone(partial(_produce, kind, path, singly, total))
        return {"enqueue": rate, **vars(alone(partial(work_shift, kind, path, total), bare=True))}

    rounds = run.interleave({name: partial(sample, *file) for name, file in files.items()})
    return {
        name: {
            field: Figure(f"{name}: {field}", unit, [each[field] for each in samples])
            for field, unit in _UNITS.items()
        }
        for name, samples in rounds.items()
    }


def _against_empty(
    found: dict[str, dict[str, Figure]], name: str, target: float
) -> Iterator[Figure]:
    for field in "drain", "enqueue":
        pair = found[name][field], found["Empty"][field]
        yield ratio(f"{name}: {field} / empty", *pair, at_least=target)


def _backlog(run: Run, full: int) -> Iterator[Figure]:
    files = {kind.title(): (Ours, backlogs.build(run, kind, run.count(full))) for kind in _KINDS}
    small = backlogs.build(run, "waiting", run.count(100_000))
    found = _compare(run, {"Empty": (Ours, None), "100,000 waiting": (Ours, small), **files})
    baseline = found["100,000 waiting"]["memory"]
    yield from (found["Empty"]["drain"], found["Empty"]["enqueue"], baseline)
    for name in files:
        stats, first, memory = (found[name][field] for field in ("stats", "first", "memory"))
        yield from _against_empty(found, name, 0.8)
        yield Figure(f"{name}: `stats()`", "ms", stats.samples, under=10)
        yield Figure(f"{name}: from opening to the first job", "ms", first.samples, under=1000)
        yield Figure(memory.name, "MB", memory.samples, under=80)
        yield ratio(f"{name}: memory / that at 100,000", memory, baseline, under=1.1)


def backlog_1m(run: Run) -> Iterator[Figure]:
    """With a million jobs in the file"""
    return _backlog(run, 1_000_000)


def backlog_10m(run: Run) -> Iterator[Figure]:
    """With ten million jobs in the file"""
    return _backlog(run, 10_000_000)


def controls(run: Run) -> Iterator[Figure]:
    """Plain jobs beside jobs that use the controls"""
    count, used = run.count(200_000), run.new_file()
    with closing(Controlled(used, False, Ledger(0))) as queue:
        queue.use_everything()
    cases = {
        "200,000 parked": (Controlled, backlogs.build(run, "parked", count), 0.8),
        "200,000 paused": (Ours, backlogs.build(run, "paused", count), 0.8),
        "Every control in use": (Controlled, used, 0.9),
    }
    found = _compare(
        run, {"Empty": (Ours, None)} | {name: case[:2] for name, case in cases.items()}
    )
    for name, (_, _, target) in cases.items():
        yield from _against_empty(found, name, target)
