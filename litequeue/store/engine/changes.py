"""The one wait for changes to jobs, whichever process makes them.

However many callers wait, one thread listens to the database and wakes them. A caller makes its
`Waiter` first, and then goes round: `clear`, read, `wait`. So no change falls between the two.
"""

import atexit
import math
import os
import threading
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from litequeue.model import clock
from litequeue.system.forks import in_uwsgi_master
from litequeue.system.signals import InterruptibleEvent

if TYPE_CHECKING:
    import asyncio

#: Seconds between looks, wherever a change cannot be heard.
POLL = 0.1
# The thread ends after this many seconds with no one waiting. A script that asks for one result
# after another would otherwise pay for a new thread and connection each time.
_LINGER = 2.0

#: Gives those of the jobs that have finished or are gone.
Ended = Callable[[Collection[int]], Collection[int]]


class Listener(Protocol):
    """A dialect's way to learn of commits. It hears all those that follow its making."""

    #: False if it learns of every change only by polling, and so up to `POLL` late.
    is_prompt: bool

    def wait(self, seconds: float) -> bool:
        """Returns whether jobs may have changed. It may return early, and reads no table."""

    def wake(self) -> None:
        """Ends a `wait` from another thread."""

    def close(self) -> None: ...


class Flag:
    """A `threading.Event` for which one coroutine can wait too, without taking up a thread."""

    def __init__(self) -> None:
        self._event = InterruptibleEvent()
        self._future: asyncio.Future[None] | None = None
        self.is_set, self.clear = self._event.is_set, self._event.clear

    def set(self) -> None:
        if not self._event.is_set():
            self._event.set()
            if future := self._future:
                with suppress(RuntimeError):  # Its loop has closed.
                    future.get_loop().call_soon_threadsafe(_resolve, future)

    def wait(self, seconds: float) -> bool:
        return self._event.wait(min(seconds, threading.TIMEOUT_MAX / 2))

    async def await_set(self, seconds: float) -> bool:
        import asyncio

        loop = asyncio.get_running_loop()
        future = self._future = loop.create_future()  # Before the check, so `set` cannot miss it.
        timer = loop.call_later(seconds, _resolve, future) if seconds < math.inf else None
        try:
            if not self._event.is_set():
                await future
        finally:
            self._future = None
            if timer:
                timer.cancel()
        return self._event.is_set()


def _resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


class Waiter(Flag):
    """It is set after each change or, with `job`, once that job has ended. It may be set early."""

    def __init__(self, changes: "Changes", job: int | None = None) -> None:
        super().__init__()
        self._changes, self.job, self._began = changes, job, clock.awake()
        changes.add(self)

    def wait(self, seconds: float) -> bool:
        if (nap := self._nap()) is not None:
            super().wait(min(seconds, nap))
            self.set()
        return super().wait(seconds)

    async def await_set(self, seconds: float) -> bool:
        if (nap := self._nap()) is not None:
            await super().await_set(min(seconds, nap))
            self.set()
        return await super().await_set(seconds)

    def _nap(self) -> float | None:
        """None if it can rely on the listener. Or it polls, which adds a tenth to its wait."""
        listener = self._changes.listener_for(self)
        if listener and (listener.is_prompt or self.job is None):
            return None
        return min(0.001 + (clock.awake() - self._began) / 10, POLL)

    def close(self) -> None:
        self._changes.remove(self)


class _Listening:
    """One life of the thread."""

    def __init__(self, run: "Callable[[_Listening], None]") -> None:
        self.thread = threading.Thread(
            target=run, args=[self], name="litequeue-changes", daemon=True
        )
        self.stopped = threading.Event()
        self.listener: Listener | None = None


class Changes:
    """The waiters on one database. One that is no longer referred to drops out by itself."""

    def __init__(self, make_listener: Callable[[], Listener], ended: Ended) -> None:
        self._make_listener, self._ended = make_listener, ended
        self._is_closed = False
        self._begin()

    def _begin(self) -> None:
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._waiters: weakref.WeakSet[Waiter] = weakref.WeakSet()
        self._listening: _Listening | None = None
        self._needed_at = 0.0

    def _locked(self) -> threading.RLock:
        if self._pid != os.getpid():
            self._begin()  # A forked child has neither the thread nor those who waited.
        return self._lock

    def add(self, waiter: Waiter) -> None:
        with self._locked():
            self._waiters.add(waiter)

    def remove(self, waiter: Waiter) -> None:
        with self._locked():
            self._waiters.discard(waiter)

    def listener_for(self, waiter: Waiter) -> Listener | None:
        """Starts the thread if need be. There is no listener until that has made one, if it can."""
        with self._locked():
            if waiter not in self._waiters:
                # It has come through a fork, and no one has told it of the changes since then.
                self._waiters.add(waiter)
                waiter.set()
            self._needed_at = clock.awake()
            if self._listening is None and not (self._is_closed or in_uwsgi_master()):
                with suppress(RuntimeError):
                    listening = _Listening(self._run)
                    listening.thread.start()
                    self._listening = listening
                    atexit.register(self.close)
            return self._listening.listener if self._listening else None

    def close(self) -> None:
        """Ends the thread for good, and wakes all waiters.

        One that waits again, as a daemon thread does at the exit, polls. A new thread would have
        no one to end it, and would leave its files behind.
        """
        with self._locked():
            self._is_closed = True
            if listening := self._detach():
                listening.stopped.set()
                if listening.listener:
                    listening.listener.wake()
            for waiter in list(self._waiters):
                waiter.set()
        if listening and listening.thread is not threading.current_thread():
            listening.thread.join(1)  # It takes longer only if the server does not answer.

    def _detach(self) -> _Listening | None:
        listening, self._listening = self._listening, None
        if listening:
            atexit.unregister(self.close)
        return listening

    def _run(self, listening: _Listening) -> None:
        while self._is_needed(listening):
            try:
                self._relay(listening)
            except Exception:
                # Until it can listen again, each waiter looks for itself, and meets any error.
                for waiter in self._all():
                    waiter.set()
                listening.stopped.wait(POLL)

    def _relay(self, listening: _Listening) -> None:
        listener = listening.listener = self._make_listener()
        try:
            changed = True  # Whatever came before now, it has not heard.
            while self._is_needed(listening):
                if changed:
                    began = clock.awake()
                    self._wake_waiters()
                    # Beside a stream of commits, this leaves most of the time to other threads.
                    listening.stopped.wait(min(2 * (clock.awake() - began), POLL / 2))
                changed = listener.wait(_LINGER)
        finally:
            with self._lock:
                listening.listener = None
            listener.close()

    def _is_needed(self, listening: _Listening) -> bool:
        with self._lock:
            is_idle = not self._waiters and clock.awake() >= self._needed_at + _LINGER
            if is_idle and self._listening is listening:
                self._detach()
            return self._listening is listening

    def _all(self) -> list[Waiter]:
        with self._lock:
            return list(self._waiters)

    def _wake_waiters(self) -> None:
        waiters = self._all()
        # One read for all who await a job, where each would otherwise make its own at each commit.
        awaited = {waiter.job for waiter in waiters if waiter.job is not None}
        ended = self._ended(awaited) if awaited else ()
        for waiter in waiters:
            if waiter.job is None or waiter.job in ended:
                waiter.set()
