"""A process that is given over to a worker, by `lq.run` or a command: its signals and its log.

A library must leave both alone, so nothing else uses this module.
"""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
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


@contextmanager
def _signals() -> Iterator[SimpleQueue[int]]:
    # A SimpleQueue is the one primitive that a signal handler may safely touch.
    received: SimpleQueue[int] = SimpleQueue()
    in_main = threading.current_thread() is threading.main_thread()
    numbers = STOP_SIGNALS if in_main else ()

    def handle(number: int, frame: object) -> None:
        stop_signal.arrived = True
        received.put(number)

    for number in numbers:
        _replaced[number] = signal.signal(number, handle)
    try:
        with stop_signal.watched() if in_main else nullcontext():
            yield received
    finally:
        if in_main:
            _restore_signals()


def _restore_signals() -> None:
    while _replaced:
        number, handler = _replaced.popitem()
        signal.signal(number, handler or signal.SIG_DFL)


# Or a process that a handler forks would ignore `terminate()`.
on_fork(after_in_child=_restore_signals)


def _arrives(signals: SimpleQueue[int], timeout: float) -> bool:
    try:
        signals.get(timeout=timeout)
    except Empty:
        return False
    return True


def run(start: Callable[[], Worker], stop_timeout: float | None, *, burst: bool = False) -> None:
    """Returns when the worker has stopped: on a signal, by `stop()`, or with `burst` when idle."""
    with _signals() as signals:
        worker = start()
        with worker.watching_for_idle() if burst else nullcontext(IdleWaiter(False)) as waiter:
            while worker.started and not (waiter.idle or _arrives(signals, 0.05 if burst else 0.5)):
                stop_signal.note_ended_subprocesses()
        if worker.started and not waiter.idle:
            log.info("Stopping once the running jobs finish. Signal again to stop now.")
        # This thread does all the waiting, so a stop works even when no other can be started.
        worker.ask_to_stop(interrupt=False)
        deadline = clock.awake() + (float("inf") if stop_timeout is None else stop_timeout)
        while not worker.done and clock.awake() < deadline:
            if _arrives(signals, 0.02):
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
