"""The one event loop on which a worker's async code runs: its own, or the application's."""

import asyncio
import os
import sys
import threading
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
from litequeue.worker.context import current_attempt
from litequeue.worker.loop import LONGEST_NAP

T = TypeVar("T")

# Seconds that the asyncio tasks which handlers left behind get for their `finally` blocks.
_CLEAN_UP = 1


class EventLoop:
    """Runs a worker's coroutines on a loop that `thread` is running. Any thread may call it.

    The loop is someone else's, so this never stops it, and cancels no task but a job's own.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
        self.loop, self.thread = loop, thread
        #: Whether the application has stopped waiting for the worker.
        self.has_left = False
        # asyncio itself keeps only weak references to tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_shutting_down(self) -> bool:
        """Whether a cancel that we did not send means that the loop's owner is leaving."""
        return False

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Call it on the loop. The task gets a copy of the caller's context."""
        task = self.loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def start_each(
        self, function: Callable[[T], Coroutine[Any, Any, None]], items: list[T]
    ) -> None:
        """Makes a task of `function(item)` for each item, in an empty context of its own."""

        def start() -> None:
            for item in items:
                self.start(function(item))

        self.loop.call_soon_threadsafe(start, context=Context())

    def cancelling(self, attempt: LiveAttempt) -> "Cancelling":
        return Cancelling(self, attempt)

    def task_for(self, attempt: LiveAttempt | None) -> "AttemptTask":
        return AttemptTask(self, attempt)

    def wait_for(self, coroutine: Coroutine[Any, Any, Any], attempt: LiveAttempt) -> Any:
        """Runs a handler's coroutine, with this thread's context, and gives its result."""
        call = _Call(lambda: coroutine, is_exit=False)

        async def run() -> None:
            try:
                with self.cancelling(attempt):
                    call.value = await coroutine
            except BaseException as error:  # Out of a task, `SystemExit` would stop the loop.
                call.errors.append(error)
            call.finished.set()

        self.loop.call_soon_threadsafe(self.start, run())
        self.wait_until_made(call, attempt)
        return call.outcome()

    def wait_until_made(self, call: "_Call", attempt: LiveAttempt | None) -> None:
        def wait() -> None:
            while not call.finished.wait(LONGEST_NAP):
                if self.loop.is_closed() and not call.finished.is_set():
                    raise RuntimeError("The event loop was closed before this call had ended.")

        try:
            wait()
        except KeyboardInterrupt:  # Under `run_due`. The job must not go on behind its caller.
            if attempt:
                attempt.signal()
                wait()
            raise

    def close(self) -> None:
        return


class OwnLoop(EventLoop):
    """A loop for the worker alone, in a thread of its own."""

    def __init__(self) -> None:
        # A loop takes three descriptors. One that lacks any prints a traceback as it is collected.
        with open(os.devnull, "rb"), open(os.devnull, "rb"), open(os.devnull, "rb"):
            pass
        self.loop = loop = asyncio.new_event_loop()
        # freezegun stops the loop's own clock, and `asyncio.sleep` would then never return.
        loop.time = clock.awake  # type: ignore[method-assign]
        loop.set_task_factory(_TaskFactory(None))
        self._closing = False
        try:
            super().__init__(loop, start_thread("litequeue-async", self._serve))
        except NoThread:
            loop.close()
            raise

    def _serve(self) -> None:
        loop = self.loop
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

    def close(self) -> None:
        self._closing = True
        with suppress(RuntimeError):
            self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join(_CLEAN_UP)


class HostLoop(EventLoop):
    """The application's loop, for `serving`. Make it and `leave` it on that loop."""

    def __init__(self) -> None:
        super().__init__(asyncio.get_running_loop(), threading.current_thread())
        self._serving = asyncio.current_task()
        self._factories: list[_TaskFactory] = []

    @property
    def is_shutting_down(self) -> bool:
        # `asyncio.run` ends by cancelling all tasks at once: the jobs', and the one that serves.
        return self.has_left or (self._serving is not None and self._serving.cancelling() > 0)

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        # For each job, as the application may set a factory of its own at any time.
        if not self.has_left:
            factory = self.loop.get_task_factory()
            if not isinstance(factory, _TaskFactory):
                self.loop.set_task_factory(factory := _TaskFactory(factory))
            if factory not in self._factories:
                self._factories.append(factory)
                factory.users += 1
        super().start(coroutine)

    def leave(self) -> None:
        """Gives the loop its own task factory back, unless another worker still needs ours."""
        self.has_left = True
        for factory in reversed(self._factories):
            factory.users -= 1
            if not factory.users and self.loop.get_task_factory() is factory:
                self.loop.set_task_factory(factory.inner)


class _TaskFactory:
    """A new task does not see the error that its maker is handling, so in a job this hands it on.

    Or a step would not count as a clean-up if `shield`, `gather` or `wait_for` ran it.
    """

    def __init__(self, inner: Any) -> None:
        #: The factory that the loop had before, which still makes every task.
        self.inner = inner
        self.users = 0

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if self.inner is None:
            make = partial(asyncio.Task, coroutine, loop=loop, **options)
        else:
            make = partial(self.inner, loop, coroutine, **options)
        if (error := sys.exception()) is None or current_attempt.get() is None:
            return make()
        # The task copies this context. Not every factory would take one as an argument.
        context = copy_context()
        context.run(inherited_error.set, error)
        return context.run(make)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)  # anyio looks into a factory, to see whether it is eager.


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

    def outcome(self) -> Any:
        if self.errors:
            raise self.errors.pop()  # No name may keep it: with its traceback, that is a cycle.
        return self.value


class AttemptTask:
    """An asyncio task that makes the async calls of an attempt that runs in a thread.

    So async middleware can wrap a plain handler, or plain middleware. All the calls share one task,
    as a timeout or a task group needs. The thread and the task take turns, and at each turn one
    takes over the other's context variables. Without an attempt, it serves async lifespans.
    """

    def __init__(self, event_loop: EventLoop, attempt: LiveAttempt | None) -> None:
        self._event_loop, self._loop = event_loop, event_loop.loop
        self._attempt, self.pid = attempt, os.getpid()
        self._calls: asyncio.Queue[_Call | None] = asyncio.Queue()
        self._in_thread, self._in_task = _Variables(), _Variables()

    def __enter__(self) -> Self:
        self._loop.call_soon_threadsafe(self._event_loop.start, self._serve())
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
        self._event_loop.wait_until_made(call, self._attempt)
        self._in_thread.take_over(call.context)
        return call.outcome()

    async def _serve(self) -> None:
        missed_a_cancel = False
        while True:
            try:
                call = await self._calls.get()
            except asyncio.CancelledError:
                if self._attempt is None and self._event_loop.has_left:
                    raise  # Or the application's exit would wait for a handler that is stuck.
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
        attempt = self._attempt
        if attempt and call.is_exit and attempt.interrupted:
            attempt = None
        try:
            with self._event_loop.cancelling(attempt) if attempt else nullcontext():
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

    def __init__(self, event_loop: EventLoop, attempt: LiveAttempt) -> None:
        self._attempt, self._event_loop, self._loop = attempt, event_loop, event_loop.loop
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
            left = (self._attempt.deadline or 0) - clock.awake()  # The loop has another clock.
            self._timer = self._loop.call_later(left, self._on_time)

    def _cancel(self) -> None:
        # Only once, so that the handler's `finally` blocks may await.
        task, self._task = self._task, None
        # Not once the handler has returned: a cancel in the middleware would have it run again.
        if task and not self._attempt.returned:
            self._attempt.saw_interruption = True
            task.cancel()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._attempt.on_signal = self._task = None
        is_ctrl_c = (
            isinstance(error, KeyboardInterrupt)
            and self._event_loop.thread is threading.main_thread()
        )
        is_leaving = self._event_loop.is_shutting_down
        if is_ctrl_c or (is_leaving and isinstance(error, asyncio.CancelledError)):
            self._attempt.signal("stop")  # It is no fault of the job's.
        if is_ctrl_c and not is_leaving:
            self._loop.call_soon(_pass_ctrl_c_on)
        if self._timer:
            self._timer.cancel()


def _pass_ctrl_c_on() -> None:
    """It was meant for the application, and struck a job only because that had the loop."""
    raise KeyboardInterrupt
