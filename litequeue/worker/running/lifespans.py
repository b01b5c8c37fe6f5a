"""Enters the users' lifespans before a worker's first job, and leaves them after its last."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from litequeue.model import text
from litequeue.model.errors import InvalidType, LiteQueueError
from litequeue.worker.chore import NEVER, NOW, HelperThread
from litequeue.worker.registry import Lifespan
from litequeue.worker.reporting.log import log
from litequeue.worker.running.executor import Executor

if TYPE_CHECKING:
    from litequeue.worker.running.event_loop import AttemptTask, EventLoop

# Seconds before a lifespan that raised is tried again. It doubles each time.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0


class LifespanFailed(LiteQueueError):
    """Its cause is what the lifespan raised."""


class Lifespans:
    """Plain ones run in the calling thread. Async ones share one task on the handlers' loop."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._registry = executor, executor.worker.registry
        self._context, self._stack, self._entered = copy_context(), ExitStack(), 0
        self._task: AttemptTask | None = None

    @property
    def all_entered(self) -> bool:
        return self._entered >= len(self._registry.lifespans)

    @property
    def event_loop(self) -> "EventLoop | None":
        """The loop on which async ones are entered, if there are any."""
        return self._executor.event_loop.get() if self._task else None

    def enter(self) -> None:
        """Enters those that are not entered yet, in order. Raises `LifespanFailed`."""
        for factory in self._registry.lifespans[self._entered :]:
            try:
                self._context.run(self._enter, factory)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                cause = f"{type(error).__name__}: {text.message_of(error)}"
                raise LifespanFailed(
                    f"No job starts, because the lifespan {_name(factory)} raised {cause}"
                ) from error
            self._entered += 1

    def _enter(self, factory: Lifespan) -> None:
        manager: Any = factory()
        if hasattr(manager, "__aenter__"):
            if self._task is None:
                task = self._executor.event_loop.get().task_for(None)
                self._task = self._stack.enter_context(task)
            manager = self._task.inside(manager)
        elif not isinstance(manager, AbstractContextManager):
            raise InvalidType(f"It gave {type(manager).__name__}, which is no context manager.")
        manager.__enter__()
        self._stack.callback(_leave, factory, manager)

    def leave(self) -> None:
        """In the reverse order. Errors are logged, as the jobs have had their outcomes."""
        try:
            self._context.run(self._stack.close)
        except RuntimeError as error:
            log.error("The async lifespans could not be left: %s", error)
        self._entered, self._task = 0, None


def _leave(factory: Lifespan, manager: AbstractContextManager[Any]) -> None:
    try:
        manager.__exit__(None, None, None)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        log.error("The lifespan %s raised as it was left.", _name(factory), exc_info=error)


def _name(factory: Lifespan) -> str:
    return repr(getattr(factory, "__qualname__", type(factory).__qualname__))


class LifespanThread:
    """Holds a started worker's lifespans, as its loop may not wait for users' code.

    Its chore is to start that thread once there is a lifespan, and to report a failure.
    """

    def __init__(self, lifespans: Lifespans, wake: Callable[[], None]) -> None:
        self._lifespans, self._wake = lifespans, wake
        self.thread = HelperThread("litequeue-lifespan", self._serve)
        self._needed, self._closing = threading.Event(), threading.Event()
        self._failure: str | None = None

    def next_at(self) -> float:
        if self._lifespans.all_entered:
            return NEVER
        return NOW if self._failure or not self._needed.is_set() else NEVER

    def run(self) -> None:
        if self._lifespans.all_entered:
            return
        if self.thread.next_at() == NOW:
            self.thread.run()
        self._needed.set()
        if failure := self._failure:
            raise LiteQueueError(failure)  # For the log and `health()`.

    def _serve(self) -> None:
        pause = _FIRST_PAUSE
        while self._needed.wait() and not self._closing.is_set():
            try:
                self._lifespans.enter()
            except LifespanFailed as failure:
                if str(failure) != self._failure:
                    log.error("A lifespan could not be entered.", exc_info=failure.__cause__)
                self._failure = str(failure)
                self._wake()
                self._closing.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                self._failure = None
                self._needed.clear()
                self._wake()
                if self._closing.is_set():  # `close` may have set `_needed` before we cleared it.
                    break
        self._lifespans.leave()

    def close(self) -> None:
        self._closing.set()
        self._needed.set()
        self.thread.join()
