"""One attempt, as its handler, its pool and the worker's loop share it."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Literal, NoReturn

from msgspec import Struct

from litequeue.model import clock, text
from litequeue.model.errors import Interrupted
from litequeue.model.jobs import Claim, Outcome
from litequeue.model.journal import Suspension
from litequeue.model.values import JobInfo, Progress
from litequeue.store.engine.database import Database
from litequeue.store.logs import LINE_LENGTH, Line
from litequeue.system.forks import on_fork
from litequeue.system.sessions import Program, Sleeper
from litequeue.system.signals import LONGEST_WAIT
from litequeue.system.threads import current_task
from litequeue.worker.attempts.handler_run import HandlerRun
from litequeue.worker.attempts.log_buffer import LogBuffer
from litequeue.worker.registry import Handler, Registry

Reason = Literal["cancel", "stop", "pause"]

#: A `start_by` that has always passed.
WITHDRAWN = float("-inf")

_storable_level = lru_cache(partial(text.storable, longest=30))

# One for all attempts, because an event for each would cost more than a short job does.
_signalled = threading.Condition()


def _after_fork() -> None:
    global _signalled
    _signalled = threading.Condition()


on_fork(after_in_child=_after_fork)


class LiveAttempt(Struct, eq=False):
    """Its fields are grouped by who writes them. Any of the handler's threads may call it."""

    claim: Claim
    handler: Handler
    worker: "WorkerState"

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
    #: Those of its threads that wait for a program.
    sleepers: tuple[Sleeper, ...] = ()
    outcome: Outcome | None = None

    # Written by `signal`, from any thread.
    signalled: bool = False
    #: What it was signalled for, if whoever did so said.
    reason: Reason | None = None
    #: Whether its worker is stopping or it is paused, even if a cancel is the `reason`.
    told_to_stop: bool = False

    def __post_init__(self) -> None:
        self.timeout = self.handler.timeout if self.claim.timeout is None else self.claim.timeout

    def begin_run(self) -> HandlerRun:
        """Two of the handler's threads may each make a run at once. Both get the first."""
        run = HandlerRun(self.worker.db, self.worker.registry, self.claim)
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
        if self.reason == "cancel" or (self.run is not None and self.run.has_cleaned_up):
            return False
        return not (self.timed_out and self.is_last)

    def see_interruption(self) -> bool:
        """`interrupted`, for the handler's eyes. Our own code reads that, which leaves no mark."""
        if (interrupted := self.interrupted) and not self.returned:
            self.saw_interruption = True
        return interrupted

    def raise_interrupted(self) -> NoReturn:
        self.saw_interruption = True
        timed_out = self.timed_out and self.reason != "cancel"
        raise Interrupted(
            self.interruption, reason="timeout" if timed_out else self.reason or "stop"
        )

    def note_found(self, error: Interrupted) -> None:
        """A spawn or a wait can find a cancel or a pause before the worker has."""
        self.saw_interruption = True
        if error.reason == "pause":
            self.signal("pause")  # After a quick resume no one else would, and this would fail.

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
        if self.reason == "pause":
            return f"Job {self.claim.id} was paused."
        cause = ", as its worker is stopping" if self.reason else ""
        return f"Job {self.claim.id} was told to stop{cause}."

    def signal(self, reason: Reason | None = None) -> None:
        """Asks the handler to stop. Any thread may call it."""
        if reason in ("stop", "pause"):
            self.told_to_stop = True
        if reason == "cancel" or (reason and not self.reason):
            self.reason = reason  # First, as the handler may look as soon as it is signalled.
        if not self.signalled:
            with _signalled:
                self.signalled = True
                _signalled.notify_all()
                for sleeper in self.sleepers:
                    sleeper.wake()
            if on_signal := self.on_signal:
                on_signal()

    def withdraw(self) -> None:
        """Has it handed back, unless its handler has begun. Any thread may call it."""
        self.start_by = WITHDRAWN

    def sleep(self, seconds: float) -> None:
        """Returns early if interrupted."""
        until = min(clock.awake() + seconds, self.deadline or float("inf"))
        with _signalled:
            while not self.signalled and (left := until - clock.awake()) > 0:
                _signalled.wait(min(left, LONGEST_WAIT))

    def wait_for(self, program: Program, give_up: Callable[[], bool]) -> None:
        """Returns once it has exited, or `give_up()` is true. An interruption has that asked."""
        with program.sleeper() as sleeper:
            with _signalled:
                self.sleepers += (sleeper,)
            try:
                for nap in program.naps_while_running():
                    left = (self.deadline or math.inf) - clock.awake()
                    if give_up():
                        return
                    sleeper.sleep(nap, at_most=left if left > 0 else math.inf)
            finally:
                with _signalled:  # So that `signal` writes to no closed descriptor.
                    self.sleepers = tuple(each for each in self.sleepers if each is not sleeper)

    def report(self, progress: Progress) -> None:
        self.progress = progress
        self.worker.progressed.add(self)
        self.worker.stir()

    def log(self, level: str, message: str) -> None:
        """Adds a line to the job's log, without blocking. `level` is a name, such as "INFO"."""
        claim, now = self.claim, self.worker.db.now()
        line = Line(now, claim.attempt, _storable_level(level), text.storable(message, LINE_LENGTH))
        self.worker.log_buffer.add(claim.id, line)
        self.worker.stir()

    def log_output(self, lines: list[str]) -> None:
        """Adds what a program has printed to the job's log."""
        for line in lines:
            self.log("INFO", line)

    def awaiting(
        self, location: str, job: int
    ) -> AbstractContextManager[Callable[[], object] | None]:
        """Gives up its place in its pool while it blocks on a job. See `BlockedHandlers`."""
        # No job has the id 0. That of a job in another database would name one of ours.
        ours = location == self.worker.db.location
        return self.worker.blocked.awaiting(self, job if ours else 0)


class BlockedHandlers:
    """The handlers that block in `result()` or `aresult()`. Any thread may use it."""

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


@dataclass(slots=True, eq=False)
class WorkerState:
    """What the attempts of one worker share, in one process."""

    db: Database
    registry: Registry
    id: int
    #: The attempts with progress that has not been collected yet.
    progressed: set[LiveAttempt] = field(default_factory=set)
    log_buffer: LogBuffer = field(default_factory=LogBuffer)
    #: Tells the loop that `progressed` or `log_buffer` has more.
    stir: Callable[[], None] = lambda: None
    #: In a child process, where no one writes `log_buffer`: has the parent call `log_output`.
    forward_output: Callable[[list[str]], object] | None = None
    #: Is given an attempt whose outcome has a `hold`, at once, in the thread that learns of it.
    on_hold: Callable[[LiveAttempt], object] = lambda _: None
    blocked: BlockedHandlers = field(default_factory=BlockedHandlers)
    warned_of_sleep: set[Handler] = field(default_factory=set)
    event_loop_thread: threading.Thread | None = None

    @property
    def on_event_loop(self) -> bool:
        """Whether the caller is on the event loop that the worker's async handlers share."""
        return threading.current_thread() is self.event_loop_thread
