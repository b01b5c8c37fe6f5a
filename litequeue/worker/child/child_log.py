"""Carries a child process's log records to its parent's logging."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from litequeue.model import raised
from litequeue.model.origin import SCRIPT
from litequeue.worker.child import child_context
from litequeue.worker.child.messages import Logged, SpanEnded
from litequeue.worker.reporting.job_log_handler import keep_now
from litequeue.worker.reporting.log import call_handlers, log

_PLAIN = (str, int, float, bool, type(None))
_STANDARD = ("datetime", "decimal", "uuid", "zoneinfo")


def levels() -> dict[str, int]:
    """The level of each logger that has one of its own."""
    return {logger.name: logger.level for logger in loggers() if logger.level}


def loggers() -> list[logging.Logger]:
    others = logging.root.manager.loggerDict.copy().values()
    return [logging.root, *(each for each in others if isinstance(each, logging.Logger))]


class ToParent(logging.Handler):
    def __init__(self, send: Callable[[Logged], None]) -> None:
        super().__init__()
        self._send, self._pid = send, os.getpid()

    def take_over(self, parent_levels: dict[str, int]) -> None:
        """Removes the handlers that imports set up. The parent has those, and would log twice."""
        for logger in loggers():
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
            if _has_plain_arguments(record):  # Filters redact them, and Sentry groups without them.
                fields |= {"msg": record.msg, "args": record.args}
            if record.name.startswith(SCRIPT[1]):
                fields["name"] = record.name.replace(SCRIPT[1], SCRIPT[0], 1)
            if record.exc_info and not record.exc_text:
                fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
            message = Logged(
                {name: _plain(value) for name, value in fields.items()},
                [*map(_name_of, logging.getLogger(record.name).filters)],
                child_context.capture_variables(),
                child_context.current_span(),
            )
            if record.exc_info and (error := record.exc_info[1]):
                message.record["exc_info"] = raised.capture(error)
        except Exception:
            self.handleError(record)
        else:
            with suppress(OSError):  # The parent has gone.
                self._send(message)


def _has_plain_arguments(record: logging.LogRecord) -> bool:
    if type(record.msg) is not str or type(record.args) is not tuple:
        return False
    return all(type(each) in _PLAIN for each in record.args)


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


def _name_of(log_filter: object) -> str:
    """A name that a filter has in both processes."""
    named: Any = log_filter if hasattr(log_filter, "__qualname__") else type(log_filter)
    line = getattr(getattr(named, "__code__", None), "co_firstlineno", "")  # Tells lambdas apart.
    return f"{named.__module__}.{named.__qualname__}:{line}"


def take_without_job(received: Iterable[object]) -> None:
    """In the parent. Passes on the records and spans among these messages."""
    for message in received:
        if isinstance(message, Logged):
            Context().run(emit, message)
        elif isinstance(message, SpanEnded):
            child_context.export_span(message)


def emit(message: Logged) -> None:
    """In the parent, in a context of its own where the job that logged is the current one.

    The job's own log gets the record at once, so that it commits no later than the job's outcome,
    and is not lost if other handlers are slow. Those get it from the log's thread.
    """
    logger = logging.getLogger(message.record["name"])
    if not logger.isEnabledFor(message.record["levelno"]):
        return
    child_context.set_variables(message.variables)
    if message.span:
        child_context.set_current_span(message.span)
    with suppress(Exception):
        if record := _filtered(logger, message):
            with suppress(Exception):
                keep_now(logger, record)
            log.send(partial(call_handlers, logger, record))


def _filtered(logger: logging.Logger, message: Logged) -> logging.LogRecord | None:
    """The record, after those of the logger's filters that only the parent has."""
    record = logging.makeLogRecord(message.record)
    if isinstance(captured := message.record["exc_info"], raised.Raised):
        error = raised.rebuild(captured)
        record.exc_info = type(error), error, error.__traceback__
    remaining = logging.Filterer()
    for each in logger.filters:
        if (name := _name_of(each)) in message.passed:
            message.passed.remove(name)
        else:
            remaining.addFilter(each)
    kept = remaining.filter(record)
    return kept if isinstance(kept, logging.LogRecord) else record if kept else None
