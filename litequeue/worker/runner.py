"""Runs one attempt in the calling thread, and turns its end into an outcome."""

import os
import threading
import traceback
from contextlib import ExitStack
from contextvars import copy_context
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from litequeue.model import checks, clock, text
from litequeue.model.backoff import Backoff
from litequeue.model.errors import InvalidArguments
from litequeue.model.signals import Abort, Snooze
from litequeue.model.transitions import Ending, Outcome
from litequeue.model.values import ErrorInfo
from litequeue.store import finish, steps
from litequeue.store.database import Database
from litequeue.store.transaction import Access
from litequeue.worker.current import current
from litequeue.worker.registry import Registry
from litequeue.worker.report import log
from litequeue.worker.run import Run

if TYPE_CHECKING:
    from litequeue.worker.event_loop import EventLoop

_ROLLED_BACK = ErrorInfo(
    "RolledBack", "The handler called complete(), but did not commit that transaction."
)


class _Unfit(Abort):
    """The stored arguments no longer fit the task, and no retry would change that."""


class Runner:
    def __init__(self, db: Database, registry: Registry) -> None:
        self._db, self._registry, self._pid = db, registry, os.getpid()
        self.max_payload = registry.max_payload
        #: Runs with progress that the dispatcher has not yet taken.
        self.progressed: set[Run] = set()
        self._loop: EventLoop | None = None
        self._loop_lock = threading.Lock()

    def run(self, run: Run, errors: list[BaseException] | None = None) -> None:
        """Sets `run.outcome`. A handler's error is added to `errors`, and never raised."""
        # Its own context, so that no job sees the variables that another has set.
        copy_context().run(self._run, run, errors)

    def _run(self, run: Run, errors: list[BaseException] | None) -> None:
        began, now = clock.awake(), self._db.now
        if run.interrupted or (run.start_by is not None and began > run.start_by):
            run.outcome = run.unstarted(now())
            return
        if run.timeout:
            run.thread, run.deadline = threading.get_ident(), began + run.timeout / clock.SECOND
        current.set((run, self))
        run.started_at = started_at = now()
        try:
            value = self._call(run) if run.info is None else self._call_wrapped(run)
            if run.deadline is not None and run.timed_out:
                run.outcome = self.timed_out(run, "")
            elif run.completed:
                # If the transaction did commit, the row says so and this is ignored.
                run.outcome = self._failed(run, Ending.FAILED, _ROLLED_BACK)
            else:
                result, note = (None, None) if value is None else self._encode(run, value)
                run.outcome = Outcome(run.claim, Ending.SUCCEEDED, started_at, now(), result, note)
        except BaseException as error:
            if os.getpid() != self._pid:
                raise  # The handler forked, and this is its child on the way out.
            try:
                run.outcome = self._raised(run, error)
            except BaseException as second:
                run.outcome = self._failed(run, Ending.FAILED, text.describe(second))
            if errors is None:
                traceback.clear_frames(error.__traceback__)
            elif isinstance(error, _Unfit):
                errors.append(error.__cause__ or error)
            elif not isinstance(error, Snooze | Abort):
                errors.append(error)
        run.seconds = clock.awake() - began

    def _call_wrapped(self, run: Run) -> Any:
        assert run.info is not None
        with ExitStack() as stack:
            for around in self._registry.arounds:
                stack.enter_context(around(run.info))
            return self._call(run)

    def _call(self, run: Run) -> Any:
        handler = run.handler
        try:
            args, kwargs = handler.codec.decode_arguments(run.claim.arguments)
        except InvalidArguments as error:
            raise _Unfit(str(error)) from error
        value = handler.function(*args, **kwargs)
        return self._event_loop().wait_for(value, run) if type(value) is CoroutineType else value

    def _event_loop(self) -> "EventLoop":
        from litequeue.worker.event_loop import EventLoop  # asyncio is slow to import.

        with self._loop_lock:
            self._loop = self._loop or EventLoop()
            return self._loop

    def _encode(self, run: Run, value: object) -> tuple[str | None, ErrorInfo | None]:
        """The result, or a note on why it is missing. The work is done, so it is no failure."""
        try:
            return run.handler.codec.encode_result(value), None
        except Exception as error:
            return None, ErrorInfo("ResultNotStored", text.describe(error).message)

    def _raised(self, run: Run, error: BaseException) -> Outcome:
        if isinstance(error, Snooze) and not run.timed_out:
            return self._ended(run, Ending.SNOOZED, None, error._delay)
        info = text.describe(error.__cause__ or error if isinstance(error, _Unfit) else error)
        if isinstance(error, Abort):
            return self._ended(run, Ending.FAILED, info)
        if run.timed_out:
            return self.timed_out(run, info.traceback)
        if run.interrupted:
            # Whatever it raised: a handler that is cut short often fails in its own words.
            return self._ended(run, Ending.INTERRUPTED, info)
        return self._failed(run, Ending.FAILED, info)

    def timed_out(self, run: Run, where: str) -> Outcome:
        message = f"The attempt ran past its timeout of {run.timeout / clock.SECOND:g} s."
        return self._failed(run, Ending.TIMED_OUT, ErrorInfo("TimeoutError", message, where))

    def _failed(self, run: Run, ending: Ending, error: ErrorInfo) -> Outcome:
        claim, handler = run.claim, run.handler
        if claim.failures >= (handler.retries if claim.retries is None else claim.retries):
            return self._ended(run, ending, error)
        try:
            delay = checks.duration("backoff's result", handler.backoff(claim.failures + 1))
        except BaseException:
            log.exception("The backoff of task %r failed, so the default is used.", handler.name)
            delay = checks.duration("backoff", Backoff()(claim.failures + 1))
        return self._ended(run, ending, error, delay)

    def _ended(
        self, run: Run, ending: Ending, error: ErrorInfo | None, delay: int | None = None
    ) -> Outcome:
        now = self._db.now()
        return Outcome(run.claim, ending, run.started_at or now, now, None, error, delay)

    def load_step(self, run: Run, name: str) -> str | None:
        return self._db.read(lambda tx: steps.step_result(tx, run.claim.id, name))

    def save_step(self, run: Run, name: str, result: str) -> None:
        self._db.write(lambda tx: steps.save_step(tx, run.claim, name, result), Access.APPEND)

    def complete(self, run: Run, connection: object, value: object) -> None:
        if run.timed_out:
            raise finish.claim_lost(run.claim)
        result, note = (None, None) if value is None else self._encode(run, value)
        self._db.write_with(connection, lambda tx: finish.complete(tx, run.claim, result, note))
        run.completed = True

    def close(self) -> None:
        if self._loop:
            self._loop.close()
