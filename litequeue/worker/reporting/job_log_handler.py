"""Connects Python's logging to the job that a record was made in."""

import logging
from collections.abc import Iterator
from contextvars import ContextVar

from litequeue.worker.context import current_attempt

_kept_already = ContextVar("litequeue_record_kept", default=False)


class JobLogHandler(logging.Handler):
    """Keeps the records that are made inside a job with that job, for `Job.logs()`.

    It never waits for the database, and ignores all other records. A job keeps its last 256 KiB.
    """

    def handle(self, record: logging.LogRecord) -> bool:
        # Without the handler's lock, under which one job's slow `__str__` would hold up the rest.
        if current_attempt.get() is None or _kept_already.get():
            return False
        if self.filters:
            if not (kept := self.filter(record)):
                return False
            record = kept if isinstance(kept, logging.LogRecord) else record
        self.emit(record)
        return True

    def emit(self, record: logging.LogRecord) -> None:
        if (attempt := current_attempt.get()) is not None:
            # Most records need only their message, which costs a third of formatting them.
            elaborate = self.formatter or record.exc_info or record.exc_text or record.stack_info
            try:
                attempt.log(
                    record.levelname, self.format(record) if elaborate else record.getMessage()
                )
            except Exception:
                self.handleError(record)


def handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    """The handlers on the way of a logger's records."""
    while logger:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


def keep_now(logger: logging.Logger, record: logging.LogRecord) -> None:
    """Gives a record to the `JobLogHandler`s on its way, which then ignore it in this context."""
    for handler in handlers_of(logger):
        if isinstance(handler, JobLogHandler) and record.levelno >= handler.level:
            handler.handle(record)
    _kept_already.set(True)


def name_the_job(record: logging.LogRecord) -> bool:
    """A filter that adds `job_id` and `task` to a record made inside a job, unless it has them."""
    if (attempt := current_attempt.get()) is not None:
        vars(record).setdefault("job_id", attempt.claim.id)
        vars(record).setdefault("task", attempt.claim.lane.task)
    return True
