"""A handler's plain enqueues and sends, which its runs after a wait must not make again.

Most handlers never wait. So a run only keeps a short note of each in memory, and they are added to
the journal with the outcome of a run that does wait.
"""

import hashlib
import itertools
import threading
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from litequeue.model.jobs.journal import Entry, Key, Unsaved


def digest(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(parts).encode(), digest_size=8).digest())


class Effects:
    """Those of one kind. Each is known by its digest, and by how many like it came before."""

    def __init__(self, kind: Literal["enqueue", "send"]) -> None:
        self._kind, self._lock = kind, threading.Lock()
        # From the journal: for each digest and count, the job.
        self._recorded: dict[int, dict[int, int]] | None = None
        self._reached: Counter[int] = Counter()
        # The digest, the job and the receipt of each that this run has made, packed tightly.
        self._made = array("Q")

    def replay(self, entries: Mapping[Key, Entry], digests: Sequence[int]) -> list[int | None]:
        """For each call, the job that an earlier run got from it, or None if it is to be made."""
        with self._lock:
            if self._recorded is None:
                self._recorded = defaultdict(dict)
                for entry in [each for each in list(entries.values()) if each.kind == self._kind]:
                    self._recorded[int(entry.name, 16)][entry.repeat] = int(entry.value or 0)
            recorded = self._recorded
            return [self._next(recorded, each) if each in recorded else None for each in digests]

    def _next(self, recorded: dict[int, dict[int, int]], known_by: int) -> int | None:
        self._reached[known_by] += 1
        return recorded[known_by].get(self._reached[known_by] - 1)

    def add(self, digests: Sequence[int], jobs: Sequence[int], receipt: int) -> None:
        with self._lock:
            for each, job in zip(digests, jobs, strict=True):
                self._made.extend((each, job, receipt))

    def to_record(self) -> Iterator[Unsaved]:
        made, recorded = self._made[:], self._recorded or {}
        counts: dict[int, Iterator[int]] = defaultdict(itertools.count)
        for each, job, receipt in zip(made[::3], made[1::3], made[2::3], strict=True):
            repeat = next(n for n in counts[each] if n not in recorded.get(each, ()))
            yield Unsaved(Entry(self._kind, f"{each:016x}", repeat, value=str(job)), receipt)
