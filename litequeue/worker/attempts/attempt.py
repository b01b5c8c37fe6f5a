"""One attempt, as its pool and the worker's loop share it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, NoReturn

from msgspec import Struct

from litequeue.model import clock
from litequeue.model.errors import Interrupted
from litequeue.model.jobs import Claim, Outcome
from litequeue.model.journal import Suspension
from litequeue.model.values import JobInfo, Progress
from litequeue.system.forks import on_fork
from litequeue.system.signals import LONGEST_WAIT
from litequeue.system.threads import current_task
from litequeue.worker.attempts.handler_run import HandlerRun
from litequeue.worker.registry import Handler

Reason = Literal["cancel", "stop"]

# One for all attempts, because an event for each would cost more than a short job does.
_signalled = threading.Condition()


def _in_child() -> None:
    global _signalled
    _signalled = threading.Condition()


on_fork(after_in_child=_in_child)


class LiveAttempt(Struct, eq=False):
    """Its fields are grouped by who writes them."""

    claim: Claim
    handler: Handler

    # Written by the loop.
    #: Whether its task was measured as very short.
    quick: bool = False
    #: The job's own, or else its task's. 0 is none.
    timeout: int = 0
    #: For a job claimed ahead, the awake time after which it is handed back instead of started.
    start_by: float | None = None
    #: The job as claimed, if middleware needs it.
    info: JobInfo | None = None
    #: The awake time at which the worker learned that the job was cancelled, or lost.
    cancelled_at: float | None = None
    #: What was recorded in its place while its handler was still busy.
    detached: Outcome | None = None
    #: Is given what the handler raised, with its frames intact.
    on_error: Callable[[BaseException], object] | None = None
    #: What the caller of `run_due` is handling, which is no error of the job's.
    callers_error: BaseException | None = None

    # Written where the handler runs.
    thread: int | None = None
    #: The `id` of an async handler's asyncio task.
    task_id: int | None = None
    #: Its steps, spawns and waits, from the first on.
    run: HandlerRun | None = None
    started_at: int | None = None
    deadline: float | None = None
    seconds: float = 0.0
    progress: Progress | None = None
    completed: bool = False
    #: Whether the handler has learned that it is `interrupted`. A return is then no success.
    saw_interruption: bool = False
    #: Whether the handler has returned, if middleware or a framework's code is still to run.
    returned: bool = False
    on_signal: Callable[[], object] | None = None
    outcome: Outcome | None = None

    # Written by `signal`, from any thread.
    signalled: bool = False
    #: What it was signalled for, if whoever did so said.
    reason: Reason | None = None
    #: Whether its worker is stopping, even if a cancel is the `reason`.
    told_to_stop: bool = False

    def __post_init__(self) -> None:
        self.timeout = self.handler.timeout if self.claim.timeout is None else self.claim.timeout

    def adopt(self, run: HandlerRun) -> HandlerRun:
        """Two of the handler's threads may each make a run at once. Both get the first."""
        with _signalled:
            self.run = self.run or run
        return self.run

    @property
    def has_stopped_at_wait(self) -> bool:
        """If so, the job waits whatever its handler goes on to do."""
        return self.run is not None and isinstance(self.run.end, Suspension)

    @property
    def timed_out(self) -> bool:
        return self.deadline is not None and clock.awake() >= self.deadline

    @property
    def interrupted(self) -> bool:
        return self.signalled or self.timed_out

    @property
    def is_last(self) -> bool:
        """Whether a failure now would leave no retry."""
        claim = self.claim
        return claim.failures >= (self.handler.retries if claim.retries is None else claim.retries)

    @property
    def runs_again(self) -> bool:
        """Whether the job of an `interrupted` attempt will have another."""
        return self.reason != "cancel" and not (self.timed_out and self.is_last)

    def see_interruption(self) -> bool:
        """`interrupted`, for the handler's eyes. Our own code reads that, which leaves no mark."""
        if (interrupted := self.interrupted) and not self.returned:
            self.saw_interruption = True
        return interrupted

    def raise_interrupted(self) -> NoReturn:
        self.saw_interruption = True
        raise Interrupted(self.interruption)

    def is_in_handler(self) -> bool:
        """Whether the caller is in the handler's own thread or, if it is async, its own task."""
        if self.task_id is None:
            return self.thread == threading.get_ident()
        return self.task_id == id(current_task())

    @property
    def interruption(self) -> str:
        """Why it is `interrupted`, as a sentence."""
        if self.reason == "cancel":
            return f"Job {self.claim.id} was cancelled."
        if self.timed_out:
            return f"Job {self.claim.id} ran past its timeout of {self.timeout / clock.SECOND:g} s."
        cause = ", as its worker is stopping" if self.reason else ""
        return f"Job {self.claim.id} was told to stop{cause}."

    def signal(self, reason: Reason | None = None) -> None:
        """Asks the handler to stop. Any thread may call it."""
        if reason == "stop":
            self.told_to_stop = True
        if reason and self.reason != "cancel":
            self.reason = reason  # First, as the handler may look as soon as it is signalled.
        if not self.signalled:
            with _signalled:
                self.signalled = True
                _signalled.notify_all()
            if on_signal := self.on_signal:
                on_signal()

    def sleep(self, seconds: float) -> None:
        """Returns early if interrupted."""
        until = min(clock.awake() + seconds, self.deadline or float("inf"))
        with _signalled:
            while not self.signalled and (left := until - clock.awake()) > 0:
                _signalled.wait(min(left, LONGEST_WAIT))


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
