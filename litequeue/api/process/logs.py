"""Sets up logging, for `run` and the command line alone."""

import logging
import os

from litequeue.model.text import printable
from litequeue.worker.reporting.job_log_handler import JobLogHandler, name_the_job
from litequeue.worker.reporting.log import log, logger


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n\t")


def are_set_up() -> bool:
    """Whether the application has added a handler, beside those that print nothing."""
    return bool(_of_root()) or any(
        not isinstance(handler, logging.NullHandler | JobLogHandler) for handler in logger.handlers
    )


def _of_root() -> list[logging.Handler]:
    return [each for each in logging.root.handlers if not isinstance(each, JobLogHandler)]


def _all_handlers() -> list[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    found = [handler for each in loggers for handler in getattr(each, "handlers", ())]
    return [each for each in found if not isinstance(each, logging.NullHandler)]


def to_stderr() -> None:
    """Handlers and a level that the application has set up stay."""
    logger.setLevel(logger.level or logging.INFO)
    if not _of_root():
        handler = logging.StreamHandler()
        handler.setFormatter(_Printable("%(asctime)s %(levelname)s %(message)s"))
        logging.root.addHandler(handler)
    log.keep_enabled = True


def keep_with_jobs(*, own_set_up: bool) -> None:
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
