"""A process that is given over to a worker, by `lq.run` or a command: its signals and its log.

A library must leave both alone, so nothing else uses this module.
"""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any

from litequeue.model import clock
from litequeue.model.text import printable
from litequeue.system.forks import on_fork
from litequeue.system.signals import STOP_SIGNALS
from litequeue.worker.chores.idle import IdleWaiter
from litequeue.worker.reporting.job_log_handler import JobLogHandler, name_the_job
from litequeue.worker.reporting.log import log, logger
from litequeue.worker.running.stop_signal import stop_signal
from litequeue.worker.worker import Worker

# The main thread waits while the worker runs, and turns signals into a stop.

_replaced: dict[int, Any] = {}
_replaced_wakeup: list[int] = []


class _Signals:
    """The signals that ask for a stop. A wait for one ends early if another thread calls `wake`."""

    def __init__(self) -> None:
        # A SimpleQueue is the one primitive that a signal handler may safely touch.
        self._received: SimpleQueue[int] = SimpleQueue()
        self._ear, self.bell = socket.socketpair()
        self.bell.setblocking(False)

    def handle(self, number: int, frame: object) -> None:
        stop_signal.arrived = True
        self._received.put(number)
        self.wake()

    def wake(self) -> None:
        with suppress(OSError):  # It is full of earlier calls, or closed.
            self.bell.send(b".")

    def arrives(self, timeout: float | None) -> bool:
        if self._received.empty():
            self._ear.settimeout(timeout)
            with suppress(TimeoutError):
                self._ear.recv(4096)
        try:
            self._received.get_nowait()
        except Empty:
            return False
        return True

    def close(self) -> None:
        self._ear.close()
        self.bell.close()


@contextmanager
def _signals() -> Iterator[_Signals]:
    with closing(_Signals()) as signals:
        if threading.current_thread() is not threading.main_thread():
            yield signals
            return
        try:
            for number in STOP_SIGNALS:
                _replaced[number] = signal.signal(number, signals.handle)
            # The system may give a signal to any thread, and only this one runs its handler.
            bell = signals.bell.fileno()
            _replaced_wakeup.append(signal.set_wakeup_fd(bell, warn_on_full_buffer=False))
            with stop_signal.watched():
                yield signals
        finally:
            _restore_signals()


def _restore_signals() -> None:
    while _replaced:
        number, handler = _replaced.popitem()
        signal.signal(number, handler or signal.SIG_DFL)
    while _replaced_wakeup:
        signal.set_wakeup_fd(_replaced_wakeup.pop())


# Or a process that a handler forks would ignore `terminate()`.
on_fork(after_in_child=_restore_signals)


def run(start: Callable[[], Worker], stop_timeout: float | None, *, burst: bool = False) -> None:
    """Returns when the worker has stopped: on a signal, by `stop()`, or with `burst` when idle."""

    def wake_if_needed() -> None:
        if waiter.idle or not worker.started or stop_signal.has_unnoted_subprocesses:
            signals.wake()

    with _signals() as signals:
        worker = start()
        with worker.watching_for_idle() if burst else nullcontext(IdleWaiter(False)) as waiter:
            worker.after_round = wake_if_needed
            while worker.started and not (waiter.idle or signals.arrives(None)):
                stop_signal.note_ended_subprocesses()
        if worker.started and not waiter.idle:
            log.info("Stopping once the running jobs finish. Signal again to stop now.")
        # This thread does all the waiting, so a stop works even when no other can be started.
        worker.ask_to_stop(interrupt=False)
        deadline = clock.awake() + (float("inf") if stop_timeout is None else stop_timeout)
        while not worker.done and clock.awake() < deadline:
            if signals.arrives(0.02):
                worker.stop(interrupt=True, timeout=0.2)
                return
        worker.stop(timeout=0)


# The log.


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n\t")


def logging_is_set_up() -> bool:
    """Whether the application has added a handler, beside those that print nothing."""
    return bool(_root_handlers()) or any(
        not isinstance(handler, logging.NullHandler | JobLogHandler) for handler in logger.handlers
    )


def _root_handlers() -> list[logging.Handler]:
    return [each for each in logging.root.handlers if not isinstance(each, JobLogHandler)]


def _all_handlers() -> list[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    found = [handler for each in loggers for handler in getattr(each, "handlers", ())]
    return [each for each in found if not isinstance(each, logging.NullHandler)]


def log_to_stderr() -> None:
    """Handlers and a level that the application has set up stay."""
    logger.setLevel(logger.level or logging.INFO)
    if not _root_handlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_Printable("%(asctime)s %(levelname)s %(message)s"))
        logging.root.addHandler(handler)
    log.keep_enabled = True


def log_by_default() -> None:
    """For `lq.run`, which leaves alone whatever the application has set up."""
    if not logging_is_set_up():
        log_to_stderr()
    log.keep_enabled = True


def keep_job_logs(*, own_set_up: bool) -> None:
    """Installs a `JobLogHandler`, unless the application has, and names the job on its records.

    Without the application's `own_set_up`, Python would make no record below WARNING. Jobs then
    keep INFO too, while the other handlers get only what they would have got.
    """
    handlers = _all_handlers()
    if not any(isinstance(each, JobLogHandler) for each in handlers):
        logging.root.addHandler(JobLogHandler())
        if not own_set_up and logging.root.level == logging.WARNING:
            logging.root.setLevel(logging.INFO)
            for handler in handlers:
                handler.addFilter(_was_asked_for)
    for handler in handlers:
        handler.addFilter(name_the_job)


def _was_asked_for(record: logging.LogRecord) -> bool:
    """False for a record that was made only because we lowered the root logger's level."""
    if record.levelno >= logging.WARNING or logging.root.level != logging.INFO:
        return True
    source = logging.getLogger(record.name)
    while not source.level and source.parent:
        source = source.parent
    return source is not logging.root


def exit_if_blocked() -> None:
    """Call last in a command. Python's own exit would wait for a blocked log handler for ever."""
    if not log.flush():
        os._exit(0)
