"""The one event loop on which a worker's async handlers and async middleware run."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from contextvars import Context, ContextVar, Token, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

from litequeue.model import clock
from litequeue.system.signals import InterruptibleEvent
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.attempts.step_errors import inherited_error
from litequeue.worker.chore import NoThread, start_thread

T = TypeVar("T")

# Seconds that the asyncio tasks which handlers left behind get for their `finally` blocks.
_CLEAN_UP = 1


class EventLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        # freezegun stops the loop's own clock, and `asyncio.sleep` would then never return.
        self._loop.time = clock.awake  # type: ignore[method-assign]
        self._loop.set_task_factory(_make_task)
        self._closing = False
        # asyncio itself keeps only weak references to tasks.
        self._tasks: set[asyncio.Task[None]] = set()
        try:
            self.thread = start_thread("litequeue-async", self._serve)
        except NoThread:
            self._loop.close()
            raise

    def _serve(self) -> None:
        loop = self._loop
        while not self._closing:
            # SystemExit from any task, even one that a handler left behind, ends `run_forever`.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
        left_behind = asyncio.all_tasks(loop)
        for task in left_behind:
            task.cancel()
        with suppress(BaseException):
            if left_behind:
                loop.run_until_complete(asyncio.wait(left_behind, timeout=_CLEAN_UP))
            loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

    def start_each(
        self, function: Callable[[T], Coroutine[Any, Any, None]], items: list[T]
    ) -> None:
        """Makes a task of `function(item)` for each item, in an empty context of its own."""

        def start() -> None:
            for item in items:
                task = self._loop.create_task(function(item), context=Context())
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

        self._loop.call_soon_threadsafe(start)

    def cancelling(self, attempt: LiveAttempt) -> "Cancelling":
        return Cancelling(attempt)

    def task_for(self, attempt: LiveAttempt) -> "AttemptTask":
        return AttemptTask(self._loop, attempt)

    def wait_for(self, coroutine: Coroutine[Any, Any, Any], attempt: LiveAttempt) -> Any:
        """Runs a handler's coroutine, with this thread's context, and gives its result."""
        finished = InterruptibleEvent()
        tasks: list[asyncio.Task[Any]] = []

        async def run() -> Any:
            with Cancelling(attempt):
                return await coroutine

        def start() -> None:
            tasks.append(self._loop.create_task(run()))
            tasks[0].add_done_callback(lambda _: finished.set())

        self._loop.call_soon_threadsafe(start)
        try:
            _wait(finished, attempt)
        except KeyboardInterrupt:
            with suppress(BaseException):
                tasks.pop().result()
            raise
        # No name may keep the task: with its error's traceback, it would form a cycle.
        return tasks.pop().result()

    def close(self) -> None:
        self._closing = True
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._loop.stop)
        self.thread.join(_CLEAN_UP)


def _make_task(
    loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any
) -> "asyncio.Task[Any]":
    """A new task does not see the error that its maker is handling, so this hands it on.

    Or a step would not count as a clean-up if `shield`, `gather` or `wait_for` ran it.
    """
    if (error := sys.exception()) is not None and options.get("context") is None:
        options["context"] = context = copy_context()
        context.run(inherited_error.set, error)
    return asyncio.Task(coroutine, loop=loop, **options)


def _wait(finished: InterruptibleEvent, attempt: LiveAttempt) -> None:
    try:
        finished.wait()
    except KeyboardInterrupt:  # Under `run_due`. The job must not go on behind its caller.
        attempt.signal()
        finished.wait()
        raise


@dataclass(slots=True)
class _Call:
    function: Callable[[], Awaitable[Any]]
    #: Whether it leaves a context manager, and so must be made whatever has happened.
    is_exit: bool
    #: The thread's context variables, and afterwards the task's.
    context: Context = field(default_factory=copy_context)
    finished: InterruptibleEvent = field(default_factory=InterruptibleEvent)
    value: Any = None
    errors: list[BaseException] = field(default_factory=list)


class AttemptTask:
    """An asyncio task that makes the async calls of an attempt that runs in a thread.

    So async middleware can wrap a plain handler, or plain middleware. All the calls share one task,
    as a timeout or a task group needs. The thread and the task take turns, and at each turn one
    takes over the other's context variables.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, attempt: LiveAttempt) -> None:
        self._loop, self._attempt, self.pid = loop, attempt, os.getpid()
        self._calls: asyncio.Queue[_Call | None] = asyncio.Queue()
        self._in_thread, self._in_task = _Variables(), _Variables()

    def __enter__(self) -> Self:
        self._loop.call_soon_threadsafe(self._start)
        return self

    def __exit__(self, *error: object) -> None:
        if os.getpid() == self.pid:
            self._loop.call_soon_threadsafe(self._calls.put_nowait, None)

    def inside(self, wrapper: AbstractAsyncContextManager[Any]) -> "_Inside":
        """A plain context manager that enters and leaves an async one."""
        return _Inside(self, wrapper)

    def wait_for(self, function: Callable[[], Awaitable[Any]], *, is_exit: bool = False) -> Any:
        call = _Call(function, is_exit)
        self._loop.call_soon_threadsafe(self._calls.put_nowait, call)
        _wait(call.finished, self._attempt)
        self._in_thread.take_over(call.context)
        if call.errors:
            raise call.errors.pop()  # No name may keep it: with its traceback, that is a cycle.
        return call.value

    def _start(self) -> None:
        self._task = self._loop.create_task(self._serve())  # asyncio keeps it only weakly.

    async def _serve(self) -> None:
        missed_a_cancel = False
        while True:
            try:
                call = await self._calls.get()
            except asyncio.CancelledError:
                # From the middleware, such as its `asyncio.timeout`. No thread can be cancelled.
                missed_a_cancel = True
                continue
            if call is None:
                return
            if missed_a_cancel and not call.is_exit:
                missed_a_cancel = False
                call.errors.append(asyncio.CancelledError())
            else:
                await self._make(call)
            call.finished.set()

    async def _make(self, call: _Call) -> None:
        self._in_task.take_over(call.context)
        # The way out of an interrupted attempt must be able to await.
        cleans_up = call.is_exit and self._attempt.interrupted
        try:
            with nullcontext() if cleans_up else Cancelling(self._attempt):
                call.value = await call.function()
        except BaseException as error:
            call.errors.append(error)
        call.context = copy_context()


@dataclass(frozen=True, slots=True)
class _Inside:
    task: AttemptTask
    wrapper: AbstractAsyncContextManager[Any]

    def __enter__(self) -> None:
        self.task.wait_for(self.wrapper.__aenter__)

    def __exit__(self, *error: Any) -> bool:
        if os.getpid() != self.task.pid:
            return False  # The handler forked, and its child has no event loop.
        return bool(self.task.wait_for(partial(self.wrapper.__aexit__, *error), is_exit=True))


class _Variables:
    """Keeps one context's variables equal to another's, as two threads cannot share a context."""

    def __init__(self) -> None:
        # For the variables that we were the first to set. Only a token can unset one.
        self._tokens: dict[ContextVar[Any], Token[Any]] = {}

    def take_over(self, other: Context) -> None:
        for variable, value in other.items():
            if (token := variable.set(value)).old_value is Token.MISSING:
                self._tokens[variable] = token
        for variable in [each for each in self._tokens if each not in other]:
            variable.reset(self._tokens.pop(variable))


class Cancelling:
    """While entered, cancels the current task if the attempt is interrupted or times out."""

    def __init__(self, attempt: LiveAttempt) -> None:
        self._attempt, self._loop = attempt, asyncio.get_running_loop()
        self._task = asyncio.current_task()
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        self._attempt.on_signal = self._on_signal
        if self._attempt.interrupted:
            self._on_signal()
        elif self._attempt.deadline is not None:
            self._on_time()

    def _on_signal(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, so the task is over.
            self._loop.call_soon_threadsafe(self._cancel)

    def _on_time(self) -> None:
        if self._attempt.timed_out:
            self._on_signal()
        else:  # At first, and if a coarse timer has fired a little early.
            self._timer = self._loop.call_at(self._attempt.deadline or 0, self._on_time)

    def _cancel(self) -> None:
        # Only once, so that the handler's `finally` blocks may await.
        task, self._task = self._task, None
        # Not once the handler has returned: a cancel in the middleware would have it run again.
        if task and not self._attempt.returned:
            self._attempt.saw_interruption = True
            task.cancel()

    def __exit__(self, *error: object) -> None:
        self._attempt.on_signal = self._task = None
        if self._timer:
            self._timer.cancel()
