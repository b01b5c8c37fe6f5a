"""What the loop asks of each of its chores, and the chore that starts one of a worker's threads."""

import threading
from collections.abc import Callable
from contextvars import Context
from typing import Protocol

from litequeue.model import clock
from litequeue.model.errors import LiteQueueError

NOW = 0.0
NEVER = float("inf")


class Chore(Protocol):
    def next_at(self) -> float:
        """The awake time at which `run` has work to do. It is quick, and changes nothing."""

    def run(self) -> None:
        """Does a short piece of that work. It never calls or waits for users' code."""


def awake_time(instant: int | None, now: int) -> float:
    """When the wall clock, which shows `now`, should reach `instant`."""
    if instant is None:
        return NEVER
    return NOW if instant <= now else clock.awake() + (instant - now) / clock.SECOND


class NoThread(LiteQueueError):
    """The system would not start another thread, which can happen at any time."""


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """A daemon, so that the process can always exit."""
    # From Python 3.14, a thread may inherit the context variables of whoever starts it.
    thread = threading.Thread(target=Context().run, args=[target], name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise NoThread(
            f"The system refused to start a thread ({error}). Raise the limit on this user's or "
            "container's processes, or use fewer threads."
        ) from error
    return thread


class HelperThread:
    """The chore of starting one thread, once it is `wanted`. The loop tries until that works.

    If the thread dies of an error, the chore fails with that, and then starts another.
    """

    def __init__(self, name: str, target: Callable[[], object], *, wanted: bool = True) -> None:
        self._name, self._target, self.wanted = name, target, wanted
        self._thread: threading.Thread | None = None
        self._ident: int | None = None
        self._died_of: Exception | None = None

    def next_at(self) -> float:
        return NOW if self.wanted and (self._thread is None or self._died_of) else NEVER

    def run(self) -> None:
        if error := self._died_of:
            self.join()
            self._thread = self._died_of = None
            raise error
        self._thread = start_thread(self._name, self._serve)

    def _serve(self) -> None:
        self._ident = threading.get_ident()  # The target may ask before `run` has returned.
        try:
            self._target()
        except Exception as error:
            self._died_of = error
            raise  # For `threading.excepthook`, as the loop's own thread has no one else to tell.
        finally:
            self._ident = None

    @property
    def is_current(self) -> bool:
        return self._ident == threading.get_ident()

    @property
    def is_alive(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def join(self, timeout: float | None = None) -> None:
        if self._thread:
            self._thread.join(timeout)
