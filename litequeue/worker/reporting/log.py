"""The `litequeue` logger, behind a queue, so that no log handler can hold a worker up.

A handler is users' code: it may raise, or block on a pipe that nobody reads. While a worker is
started, one thread calls the handlers, and whoever logs only adds to its queue.

`logging.handlers.QueueListener` cannot be that thread. It dies of a handler that raises, and its
`stop` waits for ever for one that blocks. It also serves a fixed list of handlers, where ours are
whichever the application has set up by now, and it calls them without the job's context variables.
"""

import logging
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from litequeue.model import clock
from litequeue.model.raised import Raised, rebuild
from litequeue.system.forks import on_fork
from litequeue.worker.chore import NEVER, NOW, start_thread
from litequeue.worker.reporting.job_log_handler import JobLogHandler, handlers_of

#: The most lines that wait for the handlers. Further ones are dropped, and counted.
MOST_LINES = 10_000
#: Seconds that `flush` waits for the handlers.
FLUSH_TIMEOUT = 1.0

logger = logging.getLogger("litequeue")

_in_this_thread = ContextVar("litequeue_log_in_this_thread", default=False)
#: A line of the log, as the call that gives it to the handlers.
Emit = Callable[[], object]


class QueuedLog(logging.LoggerAdapter[logging.Logger]):
    """Has `info`, `warning` and the rest of a logger's methods, which never block or raise."""

    #: By default, `dictConfig` and `fileConfig` disable every logger that they do not name. A
    #: process that is nothing but a worker undoes that, whenever the application calls them.
    keep_enabled = False

    def __init__(self) -> None:
        super().__init__(logger)
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        # None while no worker is started. In the queue, None has the thread look whether to end.
        self._lines: queue.SimpleQueue[Emit | threading.Event | None] | None = None
        self._thread: threading.Thread | None = None
        self._workers = self._lost = 0
        self._brisk_until = 0.0

    def isEnabledFor(self, level: int) -> bool:
        if self.keep_enabled:
            logger.disabled = False
        return logger.isEnabledFor(level)

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        """`exc_info` may be a `Raised`, and `stack` is the text for the record's `stack_info`."""
        if self.isEnabledFor(level):
            error = options.get("exc_info")
            error = sys.exception() if error is True else error
            place = logger.findCaller(stacklevel=2)[:3]
            line = (
                time.time(),
                place,
                level,
                msg,
                args,
                error,
                options.get("extra"),
                options.get("stack"),
            )
            self.send(partial(_emit, *line))

    def send(self, line: Emit) -> None:
        """Calls `line`, which calls log handlers, with the context variables of this moment."""
        with self._lock:
            if self._lines is not None and not _in_this_thread.get():
                if self._lines.qsize() < MOST_LINES:
                    self._lines.put(partial(copy_context().run, line))
                else:
                    self._lost += 1
                return
        with suppress(Exception):
            line()

    @contextmanager
    def in_this_thread(self) -> Iterator[None]:
        """Has the calling thread call the handlers itself, whatever workers are started."""
        token = _in_this_thread.set(True)
        try:
            yield
        finally:
            _in_this_thread.reset(token)

    @property
    def catching_up(self) -> bool:
        """Whether quick handlers are behind, as under a flood of very short jobs.

        A worker waits a moment for those, so that no line is lost. For slow ones it does not.
        """
        lines = self._lines
        behind = lines is not None and lines.qsize() > MOST_LINES // 2
        return behind and clock.awake() < self._brisk_until

    @property
    def is_current(self) -> bool:
        """Whether this is the thread that calls the handlers."""
        return threading.current_thread() is self._thread

    def flush(self) -> bool:
        """Waits a moment for the lines so far. Returns whether the handlers took them all."""
        reached = threading.Event()
        with self._lock:
            if self._lines is None or self._thread is None or self.is_current:
                return True
            self._lines.put(reached)
        return reached.wait(FLUSH_TIMEOUT)

    def add_worker(self) -> None:
        with self._lock:
            self._workers += 1
            self._lines = self._lines or queue.SimpleQueue()

    def start(self) -> None:
        with self._lock:
            self._thread = self._thread or start_thread("litequeue-log", self._serve)

    def remove_worker(self) -> None:
        with self._lock:
            self._workers -= 1
            lines, thread, last = self._lines, self._thread, not self._workers
            if last and thread is None:
                self._lines = None
        if not last:
            self.flush()
        elif thread and lines:
            lines.put(None)
            thread.join(FLUSH_TIMEOUT)

    def _serve(self) -> None:
        lines, count = self._lines, 0
        assert lines is not None
        while True:
            line = lines.get()
            if isinstance(line, threading.Event):
                line.set()
            elif line:
                self._deliver(line)
                if (count := count + 1) % 100 == 0:
                    self._brisk_until = clock.awake() + 0.1
            with self._lock:
                if not self._workers and lines.empty():
                    self._lines, self._thread, self._lost = None, None, 0
                    return

    def _deliver(self, line: Emit) -> None:
        lost = 0
        try:
            line()
            if self._lost and (lines := self._lines) and lines.qsize() < MOST_LINES // 2:
                with self._lock:
                    lost, self._lost = self._lost, 0
                logger.warning("Lost %d lines of this log, as a handler blocked or raised.", lost)
        except BaseException:
            with self._lock:
                self._lost += lost or 1


def _emit(
    created: float,
    place: tuple[str, int, str],
    level: int,
    message: object,
    args: tuple[object, ...],
    error: BaseException | Raised | None,
    extra: dict[str, object] | None,
    stack: str | None,
) -> None:
    """Makes the record only now, because a record factory is users' code too."""
    file, number, function = place
    error = rebuild(error) if isinstance(error, Raised) else error
    exc_info = None if error is None else (type(error), error, error.__traceback__)
    record = logger.makeRecord(
        logger.name, level, file, number, message, args, exc_info, function, extra, stack
    )
    record.created, record.msecs = created, float(int(created % 1 * 1000))
    if not logger.disabled and (kept := logger.filter(record)):
        call_handlers(logger, kept if isinstance(kept, logging.LogRecord) else record)


def call_handlers(source: logging.Logger, record: logging.LogRecord) -> None:
    """Gives a record to its handlers. If it is ours and none prints, it goes to standard error.

    Python does that by itself only if there is no handler at all. A `JobLogHandler` would count as
    one, though it ignores what the worker logs.
    """
    handlers = list(handlers_of(source)) if source is logger else []
    source.callHandlers(record)
    none_prints = handlers and all(isinstance(each, JobLogHandler) for each in handlers)
    if none_prints and logging.lastResort and record.levelno >= logging.lastResort.level:
        logging.lastResort.handle(record)


log = QueuedLog()

on_fork(after_in_child=log.reset)


class LogThread:
    """One worker's share in the log's thread, and the chore of starting that."""

    def __init__(self) -> None:
        self._started = False
        log.add_worker()

    def next_at(self) -> float:
        return NEVER if self._started else NOW

    def run(self) -> None:
        log.start()
        self._started = True

    def close(self) -> None:
        log.remove_worker()
