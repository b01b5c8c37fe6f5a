"""Runs samples in turn, each in processes of its own."""

import logging
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

ROOT = Path(__file__).parents[1]
#: Seconds after which a sample that has not finished is called stuck.
SAMPLE_TIMEOUT = 120

_barrier: Any = None


class Invalid(Exception):
    """A sample did not do what it was meant to, so its time means nothing."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)


def until(condition: Callable[[], object], what: str, pause: float = 0.01) -> None:
    deadline = time.monotonic() + SAMPLE_TIMEOUT
    while not condition():
        require(time.monotonic() < deadline, f"Gave up waiting for {what}.")
        time.sleep(pause)


@dataclass(frozen=True)
class Run:
    rounds: int
    scale: float
    folder: Path

    def count(self, full: int, least: int = 20) -> int:
        return max(round(full * self.scale), least)

    def seconds(self, full: float) -> float:
        return max(full * self.scale, 0.2)

    def new_file(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder)) / "jobs.db"

    def interleave(self, cases: Mapping[K, Callable[[], T]]) -> dict[K, list[T]]:
        """Samples each case once a round. Every other round goes backwards."""
        samples: dict[K, list[T]] = {key: [] for key in cases}
        for number in range(self.rounds):
            for key in reversed(list(cases)) if number % 2 else cases:
                samples[key].append(cases[key]())
        return samples


def together(*calls: Callable[[], Any]) -> list[Any]:
    """Runs each call in a new process, forked with the imports done, to `meet` the others."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.ours", "benchmarks.peers"])
    barrier = context.Barrier(len(calls), timeout=SAMPLE_TIMEOUT)
    with ProcessPoolExecutor(len(calls), context, _prepare, (barrier,)) as pool:
        futures = [pool.submit(call) for call in calls]
        try:
            for future in as_completed(futures):
                future.result()
        finally:
            barrier.abort()
    return [future.result() for future in futures]


def alone(call: Callable[[], T]) -> T:
    return together(call)[0]


def meet() -> None:
    _barrier.wait()


def _prepare(barrier: Any) -> None:
    global _barrier
    _barrier = barrier
    logging.disable()  # Each contender logs a different amount by default.
