"""Blocks the main thread while a worker runs, and turns signals into a stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from queue import Empty, SimpleQueue
from typing import Any

from litequeue.model import clock
from litequeue.system.forks import on_fork
from litequeue.system.signals import STOP_SIGNALS
from litequeue.worker.chores.idle import IdleWaiter
from litequeue.worker.reporting.log import log
from litequeue.worker.running.stop_signal import stop_signal
from litequeue.worker.worker import Worker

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
