"""Carries a child process's log records to its parent's logging."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from litequeue.model import raised
from litequeue.worker.child.messages import Logged
from litequeue.worker.reporting.job_log_handler import keep_now
from litequeue.worker.reporting.log import handle, log

_PLAIN = (str, int, float, bool, type(None))
_STANDARD = ("datetime", "decimal", "uuid", "zoneinfo")


def levels() -> dict[str, int]:
    """The level of each logger that has one of its own."""
    return {logger.name: logger.level for logger in _loggers() if logger.level}


def _loggers() -> list[logging.Logger]:
    others = logging.root.manager.loggerDict.copy().values()
    return [logging.root, *(each for each in others if isinstance(each, logging.Logger))]


class ToParent(logging.Handler):
    def __init__(self, send: Callable[[Logged], None]) -> None:
        super().__init__()
        self._send, self._pid = send, os.getpid()

    def take_over(self, parent_levels: dict[str, int]) -> None:
        """Removes the handlers that imports set up. The parent has those, and would log twice."""
        for logger in _loggers():
            logger.handlers, logger.propagate, logger.disabled = [], True, False
        logging.root.setLevel(logging.NOTSET)
        for name, level in parent_levels.items():
            logging.getLogger(name).setLevel(level)
        logging.root.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if os.getpid() != self._pid:
            # A job has forked. Were both to use the socket, their messages would interleave.
            logging.StreamHandler().emit(record)
            return
        try:
            # structlog and JSON formatters take a dict for the message, and need it to stay one.
            keeps_message = type(record.msg) is dict and not record.args
            text = record.msg if keeps_message else record.getMessage()
            fields = vars(record) | {"msg": text, "args": None, "exc_info": None}
            if record.exc_info and not record.exc_text:
                fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
            message = Logged({name: _plain(value) for name, value in fields.items()})
            if record.exc_info and (error := record.exc_info[1]):
                message.record["exc_info"] = raised.capture(error)
        except Exception:
            self.handleError(record)
        else:
            with suppress(OSError):  # The parent has gone.
                self._send(message)


def _plain(value: Any, depth: int = 8) -> Any:
    """What was passed as `extra=`, in a form that the parent can read without any import."""
    if type(value) in _PLAIN:
        return value
    if type(value).__module__ in _STANDARD:
        zone = getattr(value, "tzinfo", None)
        return value if zone is None or type(zone).__module__ in _STANDARD else str(value)
    if depth and type(value) in (list, tuple):
        return type(value)(_plain(each, depth - 1) for each in value)
    if depth and type(value) is dict:
        return {_plain(key, 0): _plain(each, depth - 1) for key, each in value.items()}
    return str(value)


def _emit(fields: dict[str, Any]) -> None:
    """In the parent. It calls log handlers."""
    logger = logging.getLogger(fields["name"])
    if logger.isEnabledFor(fields["levelno"]):
        handle(logger, _record(fields))


def _record(fields: dict[str, Any]) -> logging.LogRecord:
    record = logging.makeLogRecord(fields)
    if isinstance(fields["exc_info"], raised.Raised):
        error = raised.rebuild(fields["exc_info"])
        record.exc_info = type(error), error, error.__traceback__
    return record


def emit_without_job(received: Iterable[object]) -> None:
    """In the parent. Logs the records among these messages."""
    for message in received:
        if isinstance(message, Logged):
            log.send(partial(_emit, message.record))


def emit_for_job(fields: dict[str, Any]) -> None:
    """In the parent, in a context of its own where the job that logged is the current one.

    The job's own log gets the record at once, so that it commits no later than the job's outcome,
    and is not lost if other handlers are slow. Those get it from the log's thread.
    """
    with suppress(Exception):
        keep_now(logging.makeLogRecord(fields | {"exc_info": None}))  # It has `exc_text`.
    log.send(partial(_emit, fields))
