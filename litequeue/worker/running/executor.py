"""Runs one attempt in the calling thread or task: its middleware, its handler, its outcome."""

import functools
import inspect
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    suppress,
)
from functools import partial
from types import AsyncGeneratorType, CodeType, GeneratorType
from typing import TYPE_CHECKING, Any, Self

from litequeue.model import clock, text
from litequeue.model.errors import ClaimLost, InvalidArguments, InvalidType, LiteQueueError
from litequeue.model.jobs import claim_lost
from litequeue.model.retries import hold_in
from litequeue.model.values import ErrorInfo
from litequeue.store import finish, journal
from litequeue.store.engine.database import Database
from litequeue.worker.attempts.attempt import LiveAttempt, WorkerState
from litequeue.worker.chore import NEVER, NOW, NoThread
from litequeue.worker.context import current_attempt
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.log import log
from litequeue.worker.running import commands, outcomes
from litequeue.worker.running.outcomes import CannotRun, NeedsNewerCode
from litequeue.worker.running.stop_signal import stop_signal

# For `current_job()`. A job that imported it would be slowed, and a fork meanwhile could hang.
from litequeue.worker.workflows import workflow  # noqa: F401

if TYPE_CHECKING:
    from litequeue.worker.running.event_loop import AttemptTask, EventLoop


_GENERATORS = (GeneratorType, AsyncGeneratorType)


class NoEventLoop(NoThread):
    """Async handlers cannot run, for want of a thread or of descriptors."""


class SharedLoop:
    """Starts a worker's event loop when the first handler needs it, as asyncio is slow to import.

    If that start fails, the worker's loop takes it over as a chore, and so reports it.
    """

    def __init__(self, worker: WorkerState) -> None:
        self._worker = worker
        self._loop: EventLoop | None = None
        self._lock = threading.Lock()
        self._wanted = self._borrowed = False

    def borrow(self, loop: "EventLoop") -> None:
        """Uses a loop that is running already, and that another will close. Call it first."""
        self._worker.event_loop_thread, self._loop, self._borrowed = loop.thread, loop, True

    def get(self) -> "EventLoop":
        if self._loop is None:
            from litequeue.worker.running.event_loop import OwnLoop

            with self._lock:
                try:
                    loop = self._loop or OwnLoop()
                except (NoThread, OSError) as error:
                    self._wanted = True
                    raise NoEventLoop(f"Async jobs cannot run. {error}") from error
                self._worker.event_loop_thread = loop.thread  # Before any handler can get the loop.
                self._loop = loop
        return self._loop

    @property
    def is_missing(self) -> bool:
        """Whether it has been wanted, and could not be started."""
        return self._wanted and self._loop is None

    def next_at(self) -> float:
        return NOW if self.is_missing else NEVER

    def run(self) -> None:
        self.get()

    def close(self) -> None:
        if self._loop and not self._borrowed:
            self._loop.close()


class Executor:
    def __init__(self, db: Database, registry: Registry, worker: int) -> None:
        self._db, self._registry, self._pid = db, registry, os.getpid()
        self.worker = WorkerState(db, registry, worker)
        self.event_loop = SharedLoop(self.worker)

    def now(self) -> int:
        return self._db.now()

    def refresh_counts(self, attempt: LiveAttempt) -> None:
        """For a job in a child process, which resets its failures there when it gets somewhere."""
        claim = attempt.claim
        if claim.failures:
            with suppress(LiteQueueError):
                claim.failures, claim.crashes = self._db.read(lambda tx: journal.counts(tx, claim))

    def execute(self, attempt: LiveAttempt) -> None:
        """Sets `attempt.outcome`, unless it is not to start. Call it in a context of its own."""
        if attempt.claim.attempt > 1:
            for seconds in commands.naps_to_end_leftovers(attempt.claim):
                time.sleep(seconds)
        if (began := self._begin(attempt)) is None:
            return
        try:
            try:
                if attempt.info is not None:  # Only if there is an `around`.
                    value = self._call_wrapped(attempt)
                elif (value := call(attempt)) is not None:
                    value = self._resolve(attempt, value, [])
            finally:
                if attempt.run is not None and os.getpid() == self._pid:
                    for seconds in _naps_until_steps_end(attempt):
                        time.sleep(seconds)
            attempt.outcome = outcomes.of_value(attempt, value, self._db.now())
        except BaseException as error:
            if os.getpid() != self._pid:
                raise  # The handler forked, and this is its child on the way out.
            by_signal = not self._registry.only_supervises and stop_signal.explains_failure()
            self._record_error(attempt, error, by_signal)
        if attempt.run is not None:
            attempt.run.let_go()
        attempt.seconds = clock.awake() - began

    async def execute_async(self, attempt: LiveAttempt) -> None:
        """`execute`, in a task of the attempt's own on the event loop."""
        if attempt.claim.attempt > 1:
            await _nap_through(commands.naps_to_end_leftovers(attempt.claim))
        if self._begin(attempt) is None:
            return
        try:
            try:
                with self.event_loop.get().cancelling(attempt):
                    wrappers = (
                        around(attempt.info) for around in self._registry.arounds if attempt.info
                    )
                    value = await within(wrappers, partial(call, attempt), attempt)
            finally:
                if attempt.run is not None:
                    await _nap_through(_naps_until_steps_end(attempt))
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
        current_attempt.set(attempt)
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
            # Another program's failure has no traceback of its own.
            plain = self._registry.only_supervises
            attempt.outcome = outcome if plain else outcomes.with_exception(outcome, error)
        except BaseException as second:
            attempt.outcome = outcomes.of_failure(attempt, text.describe(second), self.now())
        if (duration := hold_in(error)) is not None:
            outcomes.add_hold(attempt, duration)
        if not attempt.on_error:
            traceback.clear_frames(error.__traceback__)

    def _call_wrapped(self, attempt: LiveAttempt) -> Any:
        """Plain middleware and a plain handler run in this thread, and the rest on the loop."""
        assert attempt.info is not None
        task: AttemptTask | None = None
        put_off: list[Any] = []
        with BodyRequired() as required, ExitStack() as stack:
            for around in self._registry.arounds:
                wrapper: Any = around(attempt.info)
                if isinstance(wrapper, OnlyForCoroutines):
                    put_off.append(wrapper)
                elif hasattr(wrapper, "__aenter__") and not hasattr(wrapper, "__enter__"):
                    task = task or stack.enter_context(self._event_loop().task_for(attempt))
                    for each in (*put_off, wrapper):
                        stack.enter_context(task.inside(each))
                    put_off.clear()
                else:
                    stack.enter_context(wrapper)
            with required.watch(attempt):
                return self._resolve(attempt, call(attempt), put_off, task)

    def _resolve(
        self,
        attempt: LiveAttempt,
        value: Any,
        wrappers: list[Any],
        task: "AttemptTask | None" = None,
    ) -> Any:
        """The handler's result. An awaitable runs on the event loop, inside `wrappers`."""
        if not inspect.isawaitable(value):
            return returned(attempt, value)
        handler = partial(within, wrappers, lambda: value, attempt)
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
                if step.task is not None:  # Only a step that awaits can be cancelled.
                    attempt.saw_interruption = True  # Its work is left undone.
                    with suppress(RuntimeError):  # Its loop has closed.
                        step.task.get_loop().call_soon_threadsafe(step.task.cancel)
        yield seconds


async def _nap_through(naps: Iterator[float]) -> None:
    import asyncio

    for seconds in naps:
        await asyncio.sleep(seconds)


# Calling a handler, and making sure that the call has run its body.


def call(attempt: LiveAttempt) -> Any:
    claim, handler = attempt.claim, attempt.handler
    if claim.may_be_newer and (part := handler.codec.unknown_part(claim.arguments)):
        raise NeedsNewerCode(
            f"It has {part}, which a worker's {handler.name!r} lacks. It waits for a newer "
            "worker, until an hour after it was enqueued."
        )
    try:
        args, kwargs = handler.codec.decode_arguments(claim.arguments, claim.call_note)
    except InvalidArguments as error:
        raise CannotRun(str(error)) from error
    return handler.function(*args, **kwargs)


class BodyRequired:
    """Middleware may swallow a handler's error, but no job succeeds that could not be run.

    Enter this outside the middleware, and its `watch` inside. That also lets the middleware see a
    handler that has stopped at a wait as one that has returned.
    """

    _refusal: CannotRun | None = None

    def __enter__(self) -> Self:
        return self

    def watch(self, attempt: LiveAttempt) -> ExitStack:
        stack = ExitStack()
        stack.push(functools.partial(self._note, attempt))
        return stack

    def _note(
        self, attempt: LiveAttempt, kind: object, error: BaseException | None, traceback: object
    ) -> bool:
        if isinstance(error, CannotRun):
            self._refusal = error
        return error is not None and outcomes.waits_despite(attempt, error)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._refusal and kind is None:
            raise self._refusal


class OnlyForCoroutines(AbstractAsyncContextManager[Any]):
    """Async middleware that serves async code, and is not entered for a job that has none."""

    def __init__(self, wrapper: AbstractAsyncContextManager[Any]) -> None:
        self._wrapper = wrapper

    async def __aenter__(self) -> Any:
        return await self._wrapper.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._wrapper.__aexit__(*error)


async def within(wrappers: Iterable[Any], call: Callable[[], Any], attempt: LiveAttempt) -> Any:
    """Awaits what `call` gives, inside context managers of either kind."""
    import asyncio

    attempt.task_id = id(asyncio.current_task())
    with BodyRequired() as required:
        async with AsyncExitStack() as stack:
            for wrapper in wrappers:
                if hasattr(wrapper, "__aenter__"):
                    await stack.enter_async_context(wrapper)
                else:
                    stack.enter_context(wrapper)
            with required.watch(attempt):
                value = call()
                # An async decorator may itself give the coroutine of the function that it wraps.
                while value is not None and inspect.isawaitable(value):
                    value = await value
                return returned(attempt, value)


def returned(attempt: LiveAttempt, value: object) -> object:
    """Takes the handler's value. An interruption from now on is too late to undo its work."""
    _refuse_generator(attempt, value)
    attempt.returned = True
    return value


def _refuse_generator(attempt: LiveAttempt, value: object) -> None:
    """Refuses the generator of a task that a decorator hid from the check at its declaration."""
    if type(value) in _GENERATORS:
        code = getattr(value, "gi_code", None) or getattr(value, "ag_code", None)
        if any(code is each for each in _codes_behind(attempt.handler.function, depth=8)):
            message = (
                f"Task {attempt.handler.name!r} is a generator, whose body a call does not run. "
                "Make the task a function that loops over it."
            )
            raise CannotRun(message) from InvalidType(message)


def _codes_behind(function: Any, depth: int) -> Iterator[CodeType]:
    """The code of a callable, and of the functions that it wraps."""
    if code := getattr(function, "__code__", None):
        yield code
    inner = [getattr(function, "__wrapped__", None)]
    if isinstance(function, functools.partial):
        inner.append(function.func)
    elif not inspect.isroutine(function):
        inner.append(type(function).__call__)
    elif getattr(code, "co_flags", 0) & inspect.CO_VARARGS:
        # A wrapper without `functools.wraps` has the function only in its closure.
        for cell in getattr(function, "__closure__", None) or ():
            with suppress(ValueError):  # The cell is empty.
                inner.append(cell.cell_contents)
    for each in filter(callable, inner if depth else ()):
        yield from _codes_behind(each, depth - 1)


# What a running handler asks of its worker, beside steps, spawns and waits.


def sleep(attempt: LiveAttempt, seconds: float) -> None:
    """Returns early if the attempt is interrupted."""
    worker, handler = attempt.worker, attempt.handler
    if worker.on_event_loop and handler not in worker.warned_of_sleep:
        worker.warned_of_sleep.add(handler)
        log.warning(
            "Task %r calls current_job().sleep(), which holds up every async job of this "
            "worker. Use `await current_job().asleep(...)`.",
            handler.name,
        )
    attempt.sleep(seconds)


def complete(attempt: LiveAttempt, connection: object, value: object) -> None:
    if attempt.run:
        attempt.run.raise_if_ended()
    if attempt.saw_interruption:
        raise claim_lost(attempt.claim)
    result, note = outcomes.encode_result(attempt, value)
    try:
        attempt.worker.db.write_with(
            connection, lambda tx: finish.complete(tx, attempt.claim, result, note)
        )
    except ClaimLost:
        attempt.see_interruption()  # A handler that rolls back and returns has done nothing.
        raise
    attempt.completed = True


def note_return(attempt: LiveAttempt) -> ErrorInfo | None:
    """For a framework whose own code runs on after the function that it wraps has returned.

    Raises if that return is no success, as the job has reached a wait or seen its interruption.
    Gives the job's error if its timeout has finished it already.
    """
    if attempt.run:
        attempt.run.raise_if_ended()
    if attempt.saw_interruption:
        attempt.raise_interrupted()
    attempt.returned = True
    return outcomes.given_up_with(attempt, attempt.worker.db.now())
