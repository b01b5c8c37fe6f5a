"""Runs one attempt in the calling thread or task: its middleware, its handler, its outcome."""

import inspect
import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from litequeue.model import clock, text
from litequeue.model.errors import LiteQueueError
from litequeue.store.engine.database import Database
from litequeue.store.workflows import journal
from litequeue.worker.registry import Registry
from litequeue.worker.running import calling, outcomes
from litequeue.worker.running.attempt import LiveAttempt
from litequeue.worker.running.channel import current_channel
from litequeue.worker.running.database_channel import DatabaseChannel, Surroundings
from litequeue.worker.running.shared_loop import NoEventLoop
from litequeue.worker.running.stop_signal import stop_signal

if TYPE_CHECKING:
    from litequeue.worker.running.event_loop import AttemptTask, EventLoop


class Executor:
    def __init__(self, db: Database, registry: Registry, worker: int) -> None:
        self._db, self._registry, self._pid = db, registry, os.getpid()
        self.worker = worker
        self._surroundings = Surroundings(db, registry, worker)
        self.progressed = self._surroundings.progressed
        self.blocked = self._surroundings.blocked
        self.log_buffer = self._surroundings.log_buffer
        self.event_loop = self._surroundings.event_loop

    def now(self) -> int:
        return self._db.now()

    def refresh_counts(self, attempt: LiveAttempt) -> None:
        """For a job in a child process, which resets its failures there when it gets somewhere."""
        claim = attempt.claim
        if claim.failures:
            with suppress(LiteQueueError):
                claim.failures, claim.crashes = self._db.read(lambda tx: journal.counts(tx, claim))

    def channel(self, attempt: LiveAttempt) -> DatabaseChannel:
        return DatabaseChannel(attempt, self._surroundings)

    def execute(self, attempt: LiveAttempt) -> None:
        """Sets `attempt.outcome`, unless it is not to start. Call it in a context of its own."""
        if (began := self._begin(attempt)) is None:
            return
        try:
            try:
                if attempt.info is not None:  # Only if there is an `around`.
                    value = self._call_wrapped(attempt)
                elif (value := calling.call(attempt)) is not None:
                    value = self._resolve(attempt, value, [])
            finally:
                if attempt.run is not None and os.getpid() == self._pid:
                    for seconds in _naps_until_steps_end(attempt):
                        time.sleep(seconds)
            attempt.outcome = outcomes.of_value(attempt, value, self._db.now())
        except BaseException as error:
            if os.getpid() != self._pid:
                raise  # The handler forked, and this is its child on the way out.
            by_signal = not self._registry.only_runs_commands and stop_signal.explains_failure()
            self._record_error(attempt, error, by_signal)
        if attempt.run is not None:
            attempt.run.let_go()
        attempt.seconds = clock.awake() - began

    async def execute_async(self, attempt: LiveAttempt) -> None:
        """`execute`, in a task of the attempt's own on the event loop."""
        if self._begin(attempt) is None:
            return
        try:
            try:
                with self.event_loop.get().cancelling(attempt):
                    wrappers = (
                        around(attempt.info) for around in self._registry.arounds if attempt.info
                    )
                    value = await calling.within(wrappers, partial(calling.call, attempt), attempt)
            finally:
                if attempt.run is not None:
                    await _let_steps_end(attempt)
            attempt.outcome = outcomes.of_value(attempt, value, self._db.now())
        except BaseException as error:
            self._record_error(attempt, error, await stop_signal.aexplains_failure())
        if attempt.run is not None:
            attempt.run.let_go()

    def _begin(self, attempt: LiveAttempt) -> float | None:
        """Returns the awake time, or None if the job is to be handed back."""
        began = clock.awake()
        if attempt.signalled or (attempt.start_by is not None and began > attempt.start_by):
            return None
        attempt.thread = threading.get_ident()
        if attempt.timeout:
            attempt.deadline = began + attempt.timeout / clock.SECOND
        current_channel.set(DatabaseChannel(attempt, self._surroundings))
        attempt.started_at = self._db.now()
        return began

    def _record_error(self, attempt: LiveAttempt, error: BaseException, by_signal: bool) -> None:
        counts = isinstance(error, KeyboardInterrupt) or not attempt.has_stopped_at_wait
        if attempt.on_error and counts:
            attempt.on_error(error)
        if isinstance(error, NoEventLoop):
            return  # The body has not begun, so the job is handed back.
        if by_signal:
            attempt.signal("stop")
        try:
            if attempt.run:
                outcomes.waits_despite(attempt, error)  # For its warning.
            outcome = outcomes.of_error(attempt, error, self.now())
            # A command's failure has no traceback of its own.
            plain = self._registry.only_runs_commands
            attempt.outcome = outcome if plain else outcomes.with_exception(outcome, error)
        except BaseException as second:
            attempt.outcome = outcomes.of_failure(attempt, text.describe(second), self.now())
        if not attempt.on_error:
            traceback.clear_frames(error.__traceback__)

    def _call_wrapped(self, attempt: LiveAttempt) -> Any:
        """Plain middleware and a plain handler run in this thread, and the rest on the loop."""
        assert attempt.info is not None
        task: AttemptTask | None = None
        put_off: list[Any] = []
        with calling.BodyRequired() as required, ExitStack() as stack:
            for around in self._registry.arounds:
                wrapper: Any = around(attempt.info)
                if isinstance(wrapper, calling.OnlyForCoroutines):
                    put_off.append(wrapper)
                elif hasattr(wrapper, "__aenter__") and not hasattr(wrapper, "__enter__"):
                    task = task or stack.enter_context(self._event_loop().task_for(attempt))
                    for each in (*put_off, wrapper):
                        stack.enter_context(task.inside(each))
                    put_off.clear()
                else:
                    stack.enter_context(wrapper)
            with required.watch(attempt):
                return self._resolve(attempt, calling.call(attempt), put_off, task)

    def _resolve(
        self,
        attempt: LiveAttempt,
        value: Any,
        wrappers: list[Any],
        task: "AttemptTask | None" = None,
    ) -> Any:
        """The handler's result. An awaitable runs on the event loop, inside `wrappers`."""
        if not inspect.isawaitable(value):
            return calling.returned(attempt, value)
        handler = partial(calling.within, wrappers, lambda: value, attempt)
        if task:
            return task.wait_for(handler)
        return self._event_loop(value).wait_for(handler(), attempt)

    def _event_loop(self, awaitable: object = None) -> "EventLoop":
        try:
            return self.event_loop.get()
        except NoEventLoop:
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            time.sleep(0.5)  # Or the job would be claimed and handed back at full speed.
            raise

    def close(self) -> None:
        self.event_loop.close()


def _naps_until_steps_end(attempt: LiveAttempt) -> Iterator[float]:
    """A step that outlasts its handler would otherwise run beside itself in the next attempt."""
    assert attempt.run is not None
    cancelled = False
    for seconds in attempt.run.naps_until_steps_end():
        if attempt.interrupted and not cancelled:
            cancelled = True
            for step in attempt.run.running.copy():
                step.cancel()
        yield seconds


async def _let_steps_end(attempt: LiveAttempt) -> None:
    import asyncio

    for seconds in _naps_until_steps_end(attempt):
        await asyncio.sleep(seconds)
