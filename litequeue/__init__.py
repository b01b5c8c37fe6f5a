"""A durable job queue and cron runner that lives in one SQLite file.

The names here and in `litequeue.dashboard` are the public API. The other modules are private.
"""

from litequeue.api.front import LiteQueue
from litequeue.api.job import Job
from litequeue.api.task import Task
from litequeue.model.backoff import Backoff
from litequeue.model.cron import Cron
from litequeue.model.errors import (
    Closed,
    DatabaseUnavailable,
    DuplicateJob,
    Interrupted,
    InvalidArguments,
    JobFailed,
    JobNotFound,
    LiteQueueError,
)
from litequeue.model.signals import Abort, Snooze
from litequeue.model.values import (
    Activity,
    Attempt,
    ErrorInfo,
    Event,
    Health,
    JobInfo,
    Priority,
    Progress,
    ScheduleInfo,
    State,
    Stats,
)
from litequeue.worker.current import current_job

__all__ = [
    "Abort",
    "Activity",
    "Attempt",
    "Backoff",
    "Closed",
    "Cron",
    "DatabaseUnavailable",
    "DuplicateJob",
    "ErrorInfo",
    "Event",
    "Health",
    "Interrupted",
    "InvalidArguments",
    "Job",
    "JobFailed",
    "JobInfo",
    "JobNotFound",
    "LiteQueue",
    "LiteQueueError",
    "Priority",
    "Progress",
    "ScheduleInfo",
    "Snooze",
    "State",
    "Stats",
    "Task",
    "current_job",
]
