"""Keeps the lines that jobs log in memory, until a turn writes them."""

import threading
from collections import deque
from collections.abc import Sequence

from litequeue.model import clock
from litequeue.model.jobs import Outcome
from litequeue.store.logs import MOST_BYTES, Line, LogTail, size_of
from litequeue.worker.chore import NEVER

#: Seconds between writes of running jobs' lines, and the bytes after which one write takes no more.
INTERVAL, BYTES_PER_WRITE = 0.25, 2 << 20
# While more than this waits in all, a job that logs keeps only the second number of bytes.
_CROWDED, _CROWDED_BYTES = 32 << 20, 8 << 10
# Lines are sorted by job, and so come under its bound, once they are this many or this long.
_MOST_NEW, _LONG_LINE = 2000, 1000


class LogBuffer:
    """Its chore is to move the lines of running jobs to `batch`. Any thread may call `add`."""

    def __init__(self) -> None:
        # Reentrant, because a finalizer or a signal handler may log in the middle of `add`.
        self._lock = threading.RLock()
        self._new: deque[tuple[int, Line]] = deque()
        self._waiting: dict[int, LogTail] = {}
        self._size = 0
        # Whether any job has logged. `_new` and `_waiting` cannot tell that without the lock: both
        # are empty while another thread moves the only line from one to the other.
        self._used = False
        self._next_at = 0.0
        # Whether `batch` has lines from `run` that no turn has written yet.
        self._awaiting_turn = False
        #: What the next turn writes, by job. Only the loop touches it.
        self.batch: list[tuple[int, LogTail]] = []

    def add(self, job_id: int, line: Line) -> None:
        # Mostly without the lock, at which a worker's threads would queue up behind each other.
        self._used = True
        self._new.append((job_id, line))
        if len(self._new) > _MOST_NEW or len(line.message) > _LONG_LINE:
            with self._lock:
                self._sort_new()

    def _sort_new(self) -> None:
        """Call with the lock held. It takes only the lines so far, however fast more come."""
        new, waiting = self._new, self._waiting
        for _ in range(len(new)):
            if not new:  # A reentrant call has taken the rest.
                return
            job_id, line = new.popleft()
            if (tail := waiting.get(job_id)) is None:
                before, tail = 0, LogTail([line], size_of(line))
                waiting[job_id] = tail
            else:
                before = tail.size
                tail.add(line, MOST_BYTES if self._size < _CROWDED else _CROWDED_BYTES)
            self._size += tail.size - before

    def collect_for(self, outcomes: Sequence[Outcome]) -> None:
        """Has these attempts' lines commit with their outcomes, so the log is whole by then."""
        if outcomes and self._used:
            with self._lock:
                self._sort_new()
                self._collect([each.claim.id for each in outcomes])

    def next_at(self) -> float:
        # Until our last share of the batch is written, as while the database is down, lines stay
        # where they are bounded. Ended jobs' lines do not count, as a busy worker always has some.
        return self._next_at if (self._new or self._waiting) and not self._awaiting_turn else NEVER

    def run(self) -> None:
        """Takes the jobs that have waited longest, so that a chatty one crowds out no other."""
        with self._lock:
            self._sort_new()
            self._next_at, room, taken = clock.awake() + INTERVAL, BYTES_PER_WRITE, []
            for job_id, tail in list(self._waiting.items()):
                taken.append(job_id)
                if (room := room - tail.size) <= 0:
                    break
            self._collect(taken)
        self._awaiting_turn = bool(self.batch)

    def clear(self) -> None:
        """Call once the batch is written, or given up."""
        self.batch, self._awaiting_turn = [], False

    def _collect(self, job_ids: list[int]) -> None:
        for job_id in job_ids:
            if (tail := self._waiting.pop(job_id, None)) is not None:
                self.batch.append((job_id, tail))
                self._size -= tail.size
