"""Handlers that block in `result()` or `aresult()`, and so give up their slots meanwhile.

Were they to keep them, enough such handlers would leave no slot for the jobs that they await.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from litequeue.model import clock
from litequeue.model.errors import LiteQueueError
from litequeue.model.text import some
from litequeue.worker.chores.chore import NEVER, NOW
from litequeue.worker.running.attempt import LiveAttempt
from litequeue.worker.running.runner import Runner, Runners

# Seconds between looks, and for which a runner must stand still before that is reported. A handler
# whose job has finished takes a moment to notice.
_INTERVAL, _STANDSTILL = 0.25, 1.0


class BlockedHandlers:
    """Those of one worker in one process. Any thread may use it."""

    def __init__(self) -> None:
        #: For each attempt, the jobs that its threads or asyncio tasks await. The latest is last.
        self.awaited: dict[LiveAttempt, tuple[int, ...]] = {}
        #: Is told of each change, in order.
        self.on_change: Callable[[LiveAttempt, tuple[int, ...]], object] = lambda *_: None
        #: Under `run_due`, which has no spares: runs a job in the calling thread if it is due.
        self.run_here: Callable[[int], object] | None = None
        self._lock = threading.RLock()

    def set(self, attempt: LiveAttempt, jobs: tuple[int, ...]) -> None:
        with self._lock:
            self.awaited.pop(attempt, None)
            if jobs:
                self.awaited[attempt] = jobs
            self.on_change(attempt, jobs)

    @contextmanager
    def awaiting(self, attempt: LiveAttempt, job: int) -> Iterator[Callable[[], object] | None]:
        """Gives a function to call between looks at the job, if no one else would run it."""
        if self.run_here:
            yield partial(self.run_here, job)
            return
        with self._lock:
            self.set(attempt, (*self.awaited.get(attempt, ()), job))
        try:
            yield None
        finally:
            with self._lock:
                rest = list(self.awaited.get(attempt, (job,)))
                rest.remove(job)
                self.set(attempt, tuple(rest))


class StandIns:
    """The chore that tells the runners of blocked handlers, and fails if the spares run out."""

    def __init__(
        self,
        blocked: BlockedHandlers,
        runners: Runners,
        wake: Callable[[], None],
        take_turn: Callable[[], None],
    ) -> None:
        self._blocked, self._runners = blocked, runners
        self._wake, self._take_turn = wake, take_turn
        self._changed, self._checked_at = False, 0.0
        self._still_since: dict[Runner, float] = {}
        blocked.on_change = self._note_change

    def _note_change(self, *_: object) -> None:
        self._changed = True
        self._wake()

    def next_at(self) -> float:
        if self._changed:
            return NOW
        return self._checked_at + _INTERVAL if self._blocked.awaited else NEVER

    def run(self) -> None:
        # Cleared before the handlers are read, so that a change which comes between is kept.
        changed, self._changed, self._checked_at = self._changed, False, clock.awake()
        if changed:
            self._still_since.clear()
        self._tell_runners()
        for runner in self._runners.all:
            if not (runner.blocked and runner.free <= 0 and runner.load == runner.held):
                self._still_since.pop(runner, None)
            elif clock.awake() > self._still_since.setdefault(runner, clock.awake()) + _STANDSTILL:
                ids = some([str(each) for each in sorted(a.claim.id for a in runner.blocked)], 10)
                raise LiteQueueError(
                    f"Other jobs cannot start, because jobs {ids} block in result() or aresult(), "
                    "and take up every slot and its spare. Have them wait with "
                    "current_job().gather(...), which holds none."
                )

    def _tell_runners(self) -> None:
        runners, awaited = self._runners, self._blocked.awaited.copy()
        # Its child process was killed, or a thread of its own has outlived the handler.
        for attempt in [each for each in awaited if each.outcome]:
            self._blocked.awaited.pop(attempt, None)
            del awaited[attempt]
        for runner in runners.all:
            blocked = {each for each in awaited if runners.of(each.handler) is runner}
            if blocked and not runner.blocked:
                runner.withdraw()  # Jobs that were claimed ahead would take the spares.
                self._wake()
            runner.blocked = blocked
        # The latest first, so that a chain of waits is followed to its end before the next begins.
        jobs = tuple(job for each in reversed(awaited.values()) for job in each)
        if jobs != runners.awaited:
            runners.awaited = jobs
            self._take_turn()
