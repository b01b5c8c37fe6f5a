"""Gets on beside the process's other threads: blocking calls from coroutines, and the GIL."""

import contextvars
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, TypeVarTuple

from litequeue.system.forks import on_fork

if TYPE_CHECKING:
    import asyncio

Args = TypeVarTuple("Args")
P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(fn: Callable[[*Args], T], /, *args: *Args) -> T:
    """Calls `fn(*args)` once, in the caller's context, and off the event loop if it can.

    `asyncio.to_thread` raises once the main thread has ended, as every pool is then shut down, and
    when no thread can be started. This tries a thread of its own next, and then blocks the loop.
    """
    import asyncio
    from concurrent.futures import Future

    context, first = contextvars.copy_context(), threading.Lock()
    outcome: Future[T] = Future()

    def call() -> None:
        # A pool queues the call, fails to start a thread and raises. We make the call ourselves,
        # and a thread of the pool still finds it later. Only the first to come may go on.
        if first.acquire(blocking=False) and outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(fn, *args))
            except BaseException as error:
                outcome.set_exception(error)

    try:
        await asyncio.get_running_loop().run_in_executor(None, call)
    except RuntimeError:
        try:
            threading.Thread(target=call, name="litequeue-call").start()
        except RuntimeError:
            call()
    return outcome.result() if outcome.done() else await asyncio.wrap_future(outcome)


async def in_thread_to_the_end(fn: Callable[[*Args], T], /, *args: *Args) -> T:
    """`in_thread`, which passes a cancel on only once the call has been made and has ended."""
    import asyncio

    call = asyncio.ensure_future(in_thread(fn, *args))
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        while not call.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([call])
        if not call.cancelled():
            call.exception()  # Or asyncio would log that no one has looked at it.
        raise


def current_task() -> "asyncio.Task[Any] | None":
    """The asyncio task that the caller runs in, if any. It does not import asyncio."""
    # Another thread may be half way through that import.
    running_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return sys.modules["asyncio"].current_task() if running_loop and running_loop() else None


def is_cancel(error: BaseException) -> bool:
    """Whether it is asyncio's `CancelledError`. It does not import asyncio."""
    return isinstance(error, getattr(sys.modules.get("asyncio"), "CancelledError", ()))


# Seconds. Windows waits in whole milliseconds, and would spin for anything less. The values are odd
# so that we can tell ours from one that the application has chosen.
_QUICK = 1e-6 * (1003 if sys.platform == "win32" else 53)
# Python rounds down to microseconds, so without this some intervals would shrink each time.
_ROUNDING = 5e-7
_entered: set["QuickSwitching"] = set()
_applications_interval = sys.getswitchinterval()


class QuickSwitching:
    """Shortens Python's switch interval while a thread is inside any instance. Each takes one.

    A database's driver lets go of the GIL at every statement, row and column. Beside a thread that
    computes, it waits a whole interval, 5 ms, to get it back each time, and keeps its locks.

    It has no lock, so neither a fork nor a signal handler can hang on it. If one thread enters just
    as the last one leaves, the worst outcome is one transaction at the application's interval.
    """

    def __enter__(self) -> None:
        global _applications_interval
        _entered.add(self)
        if (interval := sys.getswitchinterval()) > _QUICK + _ROUNDING:
            _applications_interval = interval
            sys.setswitchinterval(_QUICK + _ROUNDING)

    def __exit__(self, *exception: object) -> None:
        """Call it again after any exception, as a Ctrl-C can cut it or `__enter__` short."""
        _entered.discard(self)
        # Any other interval is one that the application has set meanwhile, and stays.
        if not _entered and abs(sys.getswitchinterval() - _QUICK) < _ROUNDING:
            sys.setswitchinterval(_applications_interval + _ROUNDING)


def switches_quickly(function: Callable[P, T]) -> Callable[P, T]:
    """Has each call run inside a `QuickSwitching`."""

    @wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        switching = QuickSwitching()
        try:
            with switching:
                return function(*args, **keywords)
        except BaseException:
            switching.__exit__()
            raise

    return call


def _forget_parents_transactions() -> None:
    _entered.clear()
    QuickSwitching().__exit__()


on_fork(after_in_child=_forget_parents_transactions)
