"""A job as a `TaskResult`."""

import dataclasses
import json
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from litequeue.django.tasks.framework import base, normalize_json
from litequeue.model.values import ErrorInfo, JobInfo, State

Status = base.TaskResultStatus
_STATUSES = {
    State.SCHEDULED: Status.READY,
    State.READY: Status.READY,
    State.RUNNING: Status.RUNNING,
    State.SUCCEEDED: Status.SUCCESSFUL,
    State.DEAD: Status.FAILED,
    State.CANCELLED: Status.FAILED,  # Django has no status for it.
}


def as_json(value: object) -> Any:
    """What is left of a value after a round trip through JSON, which is Django's rule."""
    return json.loads(json.dumps(normalize_json(value), allow_nan=False))


def update(frozen: Any, **fields: object) -> Any:
    for name, value in fields.items():
        object.__setattr__(frozen, name, value)
    return frozen


def new_result(task: Any, job_id: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return base.TaskResult(
        task=task,
        id=str(job_id),
        status=Status.READY,
        enqueued_at=timezone.now(),
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def result_of(task: Any, job: JobInfo) -> Any:
    """`task` is as it was declared."""
    # A retry moves the due time, and then the first is no longer known.
    deferred = job.due_at != job.enqueued_at and not job.history
    run_after = _local(job.due_at) if deferred else None
    if (job.priority, job.queue, run_after) != (task.priority, task.queue_name, task.run_after):
        task = changed(task, priority=job.priority, queue_name=job.queue, run_after=run_after)
    workers = {each.number: each.worker for each in job.history}
    workers.setdefault(job.attempt, job.worker)
    # An attempt can succeed after its timeout was recorded.
    good = job.attempt if job.state is State.SUCCEEDED else None
    errors = [a.error for a in job.history if a.outcome != "interrupted" and a.number != good]
    if job.state is State.CANCELLED:
        errors.append(job.error)
    return update(
        new_result(task, job.id, job.arguments.get("args", []), job.arguments.get("kwargs", {})),
        status=_STATUSES[job.state],
        enqueued_at=_local(job.enqueued_at),
        started_at=_local(job.history[0].started_at if job.history else job.started_at),
        last_attempted_at=_local(job.started_at),
        finished_at=_local(job.finished_at),
        errors=[task_error(error) for error in errors if error],
        worker_ids=[workers.get(number) or "litequeue" for number in range(1, job.attempt + 1)],
        _return_value=job.result,
    )


def changed(task: Any, **fields: object) -> Any:
    """Not `using`, which would refuse a queue that has since left the settings."""
    own = {field.name: getattr(task, field.name) for field in dataclasses.fields(task)}
    return update(object.__new__(type(task)), **own | fields)


def task_error(error: ErrorInfo) -> Any:
    """Django imports the class. A crash or a cancel has none, and so is a `JobFailed`."""
    if error.module:
        path = f"{error.module}.{error.type}"
    else:
        path = "builtins.TimeoutError" if error.type == "TimeoutError" else "litequeue.JobFailed"
    summary = f"{error.type}: {error.message}"
    return base.TaskError(exception_class_path=path, traceback=error.traceback or summary)


def _local(instant: datetime | None) -> datetime | None:
    if instant is None or settings.USE_TZ:
        return instant
    return instant.astimezone(timezone.get_default_timezone()).replace(tzinfo=None)
