"""Every error of ours, and the signals that a handler raises or receives."""

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from litequeue.model.journal import Key
    from litequeue.model.values import JobInfo


class LiteQueueError(Exception):
    """The base of every error that litequeue raises."""

    #: If a wait gave it as its answer, that wait's job and key. Every later run would get it too.
    _wait: "tuple[int, Key] | None" = None


class InvalidValue(LiteQueueError, ValueError):
    """A value is out of range, or does not suit the call."""


class InvalidType(LiteQueueError, TypeError):
    """A value has the wrong type."""


class InvalidArguments(LiteQueueError, TypeError, ValueError):
    """A job's arguments do not fit the task's signature, or cannot be stored unchanged."""


class FixedAttribute(LiteQueueError, AttributeError):
    """Something was assigned to a task's option, where it would have had no effect."""


class Closed(LiteQueueError):
    """The `LiteQueue` has no database: it was closed, or never opened."""


class UnusableDatabase(LiteQueueError):
    """The database cannot serve as a queue, and waiting will not help."""


class DatabaseUnavailable(LiteQueueError):
    """The database is locked, full, read-only or out of reach. Trying later may work."""


class JobNotFound(LiteQueueError, LookupError):
    """No job has this id."""


class ScheduleNotFound(LiteQueueError, LookupError):
    """No schedule has this name."""


class TaskNotFound(LiteQueueError, LookupError):
    """No worker has declared a task of this name."""


class ResultTimeout(LiteQueueError, TimeoutError):
    """The job did not finish in the time given."""


class WaitTimeout(LiteQueueError, TimeoutError):
    """A `gather` or a `receive` did not end in the time given."""


class ResultNotStored(LiteQueueError):
    """The job has succeeded, but what it returned could not be stored."""


class ClaimLost(LiteQueueError):
    """This attempt no longer owns its job, so it may not write to it."""


class DuplicateJob(LiteQueueError):
    """Another job, `job_id`, holds the key or the uniqueness window."""

    def __init__(self, message: str, job_id: int) -> None:
        super().__init__(message)
        self.job_id = job_id

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.job_id)


class JobFailed(LiteQueueError):
    """The job is dead or cancelled. `info` tells why."""

    def __init__(self, message: str, info: "JobInfo") -> None:
        super().__init__(message)
        self.info = info

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.info)


def job_failed(info: "JobInfo") -> JobFailed:
    reason = f": {info.error.type}: {info.error.message[:500]}" if info.error else "."
    task = f" ({info.task})" if info.task else ""
    return JobFailed(f"Job {info.id}{task} is {info.state}{reason}", info)


def result_not_stored(job_id: int, cause: str) -> ResultNotStored:
    return ResultNotStored(f"Job {job_id} has succeeded, but its result was not stored. {cause}")


class Suspended(BaseException):
    """Raised in a handler by a wait that is not over. The job will run again from the top.

    It is a `BaseException`, so that `except Exception` does not swallow it.
    """


class Interrupted(BaseException):
    """Raised in a handler whose job was cancelled, timed out, told to stop or paused.

    `reason` says which. It is a `BaseException`, so that `except Exception` does not swallow it.
    """

    def __init__(
        self, *args: object, reason: Literal["cancel", "timeout", "stop", "pause"] = "stop"
    ) -> None:
        super().__init__(*args)
        self.reason = reason


class CommandFailed(LiteQueueError):
    """A crontab's command has failed. The message's first line says how, and the rest is output."""

    def __init__(self, message: str, exit_status: int | None = None) -> None:
        super().__init__(message)
        self.exit_status = exit_status
