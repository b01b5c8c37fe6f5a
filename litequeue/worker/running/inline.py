"""Runs attempts in the thread that drives the loop, for `run_due`."""

import sys
from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from litequeue.model.errors import LiteQueueError
from litequeue.model.jobs.signals import Abort, Snooze
from litequeue.worker.chores.chore import NEVER, NOW
from litequeue.worker.running import outcomes
from litequeue.worker.running.attempt import LiveAttempt
from litequeue.worker.running.executor import Executor
from litequeue.worker.running.runner import Runner
from litequeue.worker.workflows import transactions


class InlineRunner(Runner):
    """Its chore is to run the job. That comes after the turn, whose events are out by then."""

    def __init__(
        self, executor: Executor, wake: Callable[[], None], raise_errors: bool, only_awaited: bool
    ) -> None:
        super().__init__(wake, 1)
        self._executor, self._raise_errors = executor, raise_errors
        self._only_awaited = only_awaited
        self._waiting: list[LiveAttempt] = []
        #: How many attempts it has run.
        self.count = 0
        #: What to raise to the caller, once the outcome is written.
        self.error: BaseException | None = None

    @property
    def capacity(self) -> int:
        return int(self.error is None and not self._only_awaited)

    @property
    def reserve(self) -> int:
        return int(self.error is None and self._only_awaited)

    def _start(self, attempts: list[LiveAttempt]) -> None:
        self._waiting += attempts

    def withdraw(self) -> None:
        self._done += self._waiting
        self._waiting.clear()

    def next_at(self) -> float:
        return NOW if self._waiting else NEVER

    def run(self) -> None:
        attempt = self._waiting.pop()
        attempt.on_error = partial(self._keep, attempt)
        attempt.callers_error = sys.exception()
        # A copy, so that the job sees the caller's variables, and the caller none of the job's.
        context = copy_context()
        try:
            context.run(transactions.note_callers)
            context.run(self._executor.execute, attempt)
        finally:
            attempt.on_error = attempt.callers_error = None
            self.count += 1
            self._done.append(attempt)
            self._wake()

    def _keep(self, attempt: LiveAttempt, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            attempt.signal()  # Ctrl-C is no fault of the job's.
            self.error = error
        elif self._raise_errors and isinstance(error, outcomes.CannotRun):
            self.error = error.__cause__ or error
        elif self._raise_errors and not _is_deliberate(outcomes.signal_in(error)):
            self.error = error


def _is_deliberate(error: BaseException) -> bool:
    return isinstance(error, Snooze | Abort) and not isinstance(error, LiteQueueError)
