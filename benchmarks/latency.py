"""How long things take to begin."""

import random
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.contender import Kind, fill, opened
from benchmarks.figures import Figure, percentile
from benchmarks.harness import Run, meet, together
from benchmarks.ledger import Ledger, check_each_once
from benchmarks.ours import Ours
from benchmarks.peers import Huey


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
