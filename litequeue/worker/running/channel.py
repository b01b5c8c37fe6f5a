"""All that `current_job()` needs from whatever runs the job."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Protocol

from litequeue.model.values import ErrorInfo, Progress
from litequeue.system.forks import on_fork

if TYPE_CHECKING:  # Importing litequeue loads no other library.
    from litequeue.model.jobs.transitions import Claim
    from litequeue.worker.workflows.step import Step
    from litequeue.worker.workflows.workflow import Workflow


class Channel(Protocol):
    """One attempt's line to its worker. Any of the handler's threads may use it."""

    @property
    def claim(self) -> "Claim": ...

    @property
    def worker(self) -> int: ...

    @property
    def interrupted(self) -> bool:
        """Only for the handler to read. Once it has found it true, its return is no success."""

    @property
    def interruption(self) -> str:
        """Why it is `interrupted`, as a sentence."""

    @property
    def is_last_attempt(self) -> bool: ...

    @property
    def on_event_loop(self) -> bool:
        """Whether the caller is on the event loop that the worker's async handlers share."""

    def note_return(self) -> ErrorInfo | None:
        """For a framework whose own code runs on after the function that it wraps has returned.

        Raises if that return is no success, as the job has reached a wait or seen its interruption.
        Gives the job's error if its timeout has finished it already.
        """

    def fatal_error(self, error: BaseException) -> ErrorInfo | None:
        """What the job would be dead of if its handler raised this now, or None."""

    def sleep(self, seconds: float) -> None:
        """Returns early if the attempt is interrupted."""

    def report(self, progress: Progress) -> None: ...

    def log(self, level: str, message: str) -> None:
        """Adds a line to the job's log, without blocking. `level` is a name, such as "INFO"."""

    def awaiting(
        self, location: str, job: int
    ) -> AbstractContextManager[Callable[[], object] | None]:
        """Gives up the attempt's slot while it blocks on a job. See `BlockedHandlers.awaiting`."""

    def raise_if_told_to_stop(self) -> None:
        """Ends a wait for another job, which a worker that interrupts its jobs would not start."""

    def workflow(self) -> "Workflow": ...

    def complete(self, connection: object, value: object) -> None: ...


#: The channel of the job that this code runs in.
current_channel: ContextVar[Channel | None] = ContextVar("litequeue_job", default=None)
#: The step that this code runs in.
current_step: "ContextVar[Step | None]" = ContextVar("litequeue_step", default=None)

on_fork(after_in_child=partial(current_channel.set, None))  # It has no claims.
