"""Runs each attempt in a child process, which a thread of this one looks after."""

import pickle
import queue
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from litequeue.model import clock, origin, text
from litequeue.model.errors import LiteQueueError
from litequeue.model.values import ErrorInfo
from litequeue.system import machine
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.child import messages, set_up_makers
from litequeue.worker.child.parent import Batch, ChildProcess
from litequeue.worker.chore import NOW
from litequeue.worker.dispatch import in_flight
from litequeue.worker.pools import PoolOfThreads
from litequeue.worker.registry import Handler
from litequeue.worker.reporting.log import log
from litequeue.worker.running import outcomes
from litequeue.worker.running.executor import Executor

#: Seconds without a job after which a child process leaves.
IDLE = 60.0
#: Seconds that an import gets without a `stall_timeout`, and at least with one.
USUAL_IMPORT_TIMEOUT, IMPORT_TIMEOUT = 60.0, 20.0
# Seconds for which no child process is started for a task that could not be loaded. It doubles each
# time.
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0


@dataclass(frozen=True, slots=True)
class _Unloadable:
    error: ErrorInfo
    pause: float
    until: float


class ProcessPool(PoolOfThreads[list[LiveAttempt]]):
    """Jobs that were claimed ahead are sent together, as a round trip costs more than one."""

    thread_name = "litequeue-child"

    def __init__(self, executor: Executor, wake: Callable[[], None], size: int) -> None:
        super().__init__(wake, size)
        db, registry = executor.worker.db, executor.worker.registry
        self._db, self._registry, self._executor = db, registry, executor
        self._hello = messages.Hello(
            executor.worker.id,
            *registry.database,
            registry.namespace,
            registry.max_payload,
            origin.script(),
            [pickle.dumps(make(db)) for make in set_up_makers],
        )
        self._unloadable: dict[Handler, _Unloadable] = {}
        self._batch_ended_at = 0.0
        # Why no child process could start, and the awake time until which that is reported.
        self._shortage = "", 0.0
        # An entry for each thread that has left with its idle child process, until the loop has
        # counted it.
        self._left: deque[None] = deque()

    @property
    def tops_up(self) -> bool:
        """Child processes have cores of their own, so they need not stand idle during a turn."""
        flowing = clock.awake() < self._batch_ended_at + 2 * in_flight.HORIZON
        return flowing and not self.slow_load and self.load <= self.size + in_flight.MOST

    def _start(self, attempts: list[LiveAttempt]) -> None:
        batch: list[LiveAttempt] = []
        # At least two batches, so that the turn which follows the first runs beside the second.
        longest = len(attempts) // max(self.size, 2) + 1
        for attempt in attempts:
            # Memory is measured from outside, so it must be plain which job has used it.
            alone = attempt.start_by is None or _has_memory_limit(attempt.handler)
            if batch and (alone or len(batch) == longest):
                self._queue.put(batch)
                batch = []
            if alone:
                self._queue.put([attempt])
            else:
                batch.append(attempt)
        if batch:
            self._queue.put(batch)

    def _give_up(self, work: list[LiveAttempt]) -> None:
        self._done += work

    def next_at(self) -> float:
        return NOW if self._left or clock.awake() < self._shortage[1] else super().next_at()

    def run(self) -> None:
        while self._left:
            self._left.pop()
            self._thread_count -= 1
        super().run()
        message, until = self._shortage
        if clock.awake() < until:
            raise LiteQueueError(message)  # For the log and `health()`.

    def _serve(self) -> None:
        child, revision = None, 0
        try:
            while (batch := self._queue.get(timeout=IDLE)) is not None:
                if not batch[0].quick and self._done:
                    self._wake()
                imported_at, revision = revision, self._registry.revision
                if child and imported_at != revision:  # A module has been reloaded since.
                    child.close()
                    child = None
                child = self._run(child, batch)
                if batch[-1].seconds:
                    self._batch_ended_at = clock.awake()
                if len(batch) > 1 or self._queue.empty():
                    self._wake()
                del batch
        except queue.Empty:
            self._left.append(None)
            self._wake()
        finally:
            if child:
                child.close()

    def _run(self, child: ChildProcess | None, batch: list[LiveAttempt]) -> ChildProcess | None:
        """Returns the child process to use next time."""
        waiting, attempt = deque(batch), batch[0]
        try:
            child = _if_fit(child, attempt.handler)
            for attempt in {each.claim.lane.task: each for each in reversed(batch)}.values():
                known = self._unloadable.get(attempt.handler)
                if known and clock.awake() < known.until:
                    attempt.outcome = outcomes.of_kill(attempt, known.error, self._db.now())
                    return child
                child = child or ChildProcess(self._hello)
                child.load(attempt, messages.Hooks.of(self._registry), self._import_timeout)
                if child.gone:
                    return None
                self._unloadable.pop(attempt.handler, None)
            assert child
            Batch(child, waiting, self._executor, self._finish).run()
        except Exception as error:
            if child:
                child.kill()
            if waiting:
                self._cannot_run(attempt if attempt in waiting else waiting[0], error)
        finally:
            if waiting:
                self._finish(list(waiting))
        return _if_fit(child, batch[-1].handler)

    def _finish(self, ended: list[LiveAttempt]) -> None:
        self._done += ended
        if not ended[-1].quick or ended[-1].outcome is None:
            self._wake()

    def _cannot_run(self, attempt: LiveAttempt, error: Exception) -> None:
        if isinstance(error, messages.NotNow) or machine.lacks_descriptors(error):
            self._shortage = str(error), clock.awake() + 4 * _FIRST_PAUSE
            # Or the job would be claimed and handed back at full speed.
            attempt.sleep(_FIRST_PAUSE)
        else:
            info = error.info if isinstance(error, messages.CannotLoad) else text.describe(error)
            self._pause(attempt.handler, info)
            attempt.outcome = attempt.outcome or outcomes.of_kill(attempt, info, self._db.now())

    @property
    def _import_timeout(self) -> float:
        given = self._registry.stall_timeout
        return max(given / clock.SECOND if given else USUAL_IMPORT_TIMEOUT, IMPORT_TIMEOUT)

    def _pause(self, handler: Handler, error: ErrorInfo) -> None:
        """Meanwhile that task's jobs fail with the same error, without a child process each."""
        last, now = self._unloadable.get(handler), clock.awake()
        if last is None or now >= last.until:
            pause = min(2 * last.pause, _LONGEST_PAUSE) if last else _FIRST_PAUSE
            self._unloadable[handler] = _Unloadable(error, pause, now + pause)
            log.error("%s", text.printable(error.message))


def _if_fit(child: ChildProcess | None, handler: Handler) -> ChildProcess | None:
    if child and not child.is_fit_for(handler):
        child.close()
        return None
    return child


def _has_memory_limit(handler: Handler) -> bool:
    return handler.process is not None and handler.process.max_memory is not None
