"""A durable job queue and cron runner that lives in one SQLite file.

The names here and in the modules `conditions`, `dashboard`, `django`, `otel` and `testing` are the
public API. The other modules are private.
"""

import importlib
import typing

from litequeue.api.current_job import current_job
from litequeue.model.errors import (
    Closed,
    DatabaseUnavailable,
    DuplicateJob,
    Interrupted,
    InvalidArguments,
    JobFailed,
    JobNotFound,
    LiteQueueError,
    Suspended,
)
from litequeue.model.retries import Abort, Backoff, Snooze
from litequeue.model.values import (
    Activity,
    Attempt,
    ErrorGroup,
    ErrorInfo,
    Event,
    Health,
    JobInfo,
    LimitInfo,
    LogLine,
    Priority,
    Progress,
    ScheduleInfo,
    State,
    Stats,
    Wait,
)
from litequeue.worker.reporting.job_log_handler import JobLogHandler

if typing.TYPE_CHECKING:
    from litequeue.api.handles import Job
    from litequeue.api.limits import Limit
    from litequeue.api.lite_queue import LiteQueue
    from litequeue.api.task import Task
    from litequeue.model.schedules.cron import Cron
else:
    # These need other libraries, and SQLAlchemy takes longer to import than all the rest. A module
    # that only uses `current_job` or an error, or a command that opens no database, never loads it.
    _LAZY = {
        "LiteQueue": "api.lite_queue",
        "Job": "api.handles",
        "Task": "api.task",
        "Limit": "api.limits",
        "Cron": "model.schedules.cron",
    }

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'litequeue' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"litequeue.{_LAZY[name]}"), name)
        return value

    def __dir__():
        return __all__


__all__ = [
    "Abort",
    "Activity",
    "Attempt",
    "Backoff",
    "Closed",
    "Cron",
    "DatabaseUnavailable",
    "DuplicateJob",
    "ErrorGroup",
    "ErrorInfo",
    "Event",
    "Health",
    "Interrupted",
    "InvalidArguments",
    "Job",
    "JobFailed",
    "JobInfo",
    "JobLogHandler",
    "JobNotFound",
    "Limit",
    "LimitInfo",
    "LiteQueue",
    "LiteQueueError",
    "LogLine",
    "Priority",
    "Progress",
    "ScheduleInfo",
    "Snooze",
    "State",
    "Stats",
    "Suspended",
    "Task",
    "Wait",
    "current_job",
]
