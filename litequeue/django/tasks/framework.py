"""`django.tasks`, or its backport where the project uses that, and a job as a `TaskResult`."""

import dataclasses
import importlib
import json
from datetime import datetime
from typing import Any

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

import litequeue
from litequeue.model.codec.hooks import orm_advice
from litequeue.model.values import ErrorInfo, JobInfo, State
from litequeue.worker.attempts.handler_run import BrokenWorkflow
from litequeue.worker.running.outcomes import CannotRun

# The modules of the two are alike.
_is_backport = django.VERSION < (6,) or any(
    app.partition(".")[0] == "django_tasks" for app in settings.INSTALLED_APPS
)


def _module(name: str) -> Any:
    package = "django_tasks" if _is_backport else "django.tasks"
    try:
        return importlib.import_module(f"{package}.{name}".rstrip("."))
    except ModuleNotFoundError as error:
        raise ImproperlyConfigured(
            f"litequeue.django.Backend needs django.tasks, which Django {django.__version__} "
            "lacks. Upgrade to Django 6, or run pip install django-tasks."
        ) from error


base, signals, exceptions = _module("base"), _module("signals"), _module("exceptions")
task_backends = _module("").task_backends
BaseTaskBackend: Any = _module("backends.base").BaseTaskBackend
InvalidTask: type[Exception] = (
    getattr(exceptions, "InvalidTask", None) or exceptions.InvalidTaskError
)
normalize_json = importlib.import_module(
    "django_tasks.utils" if _is_backport else "django.utils.json"
).normalize_json


# A job as a `TaskResult`.

Status = base.TaskResultStatus
_STATUSES = {
    State.SCHEDULED: Status.READY,
    State.READY: Status.READY,
    State.PAUSED: Status.READY,
    State.RUNNING: Status.RUNNING,
    State.SUCCEEDED: Status.SUCCESSFUL,
    State.DEAD: Status.FAILED,
    State.CANCELLED: Status.FAILED,  # Django has no status for it.
}
#: Those that a job can die of, outside `model.errors`.
_PRIVATE_ERRORS = {each.__name__: each for each in (BrokenWorkflow, CannotRun)}


def as_json(value: object, verb: str = "Pass") -> Any:
    """What is left of a value after a round trip through JSON, which is Django's rule."""
    try:
        return json.loads(json.dumps(normalize_json(value), allow_nan=False))
    except TypeError as error:
        if advice := orm_advice(value, verb):
            raise TypeError(f"{error}. {advice}") from None
        raise


def update(frozen: Any, **fields: object) -> Any:
    for name, value in fields.items():
        object.__setattr__(frozen, name, value)
    return frozen


def new_result(
    task: Any,
    job_id: int,
    args: list[Any],
    kwargs: dict[str, Any],
    enqueued_at: datetime | None = None,
) -> Any:
    return base.TaskResult(
        task=task,
        id=str(job_id),
        status=Status.READY,
        enqueued_at=_local(enqueued_at) or timezone.now(),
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
    summary = f"{error.type}: {error.message}"
    return base.TaskError(
        exception_class_path=_class_path(error), traceback=error.traceback or summary
    )


def _class_path(error: ErrorInfo) -> str:
    """Django imports the class by this. A crash or a cancel has none, and so is a `JobFailed`."""
    if not error.module:
        return "builtins.TimeoutError" if error.type == "TimeoutError" else "litequeue.JobFailed"
    module = error.module
    # Our modules are private, so the one that another release has stored may be gone.
    if module.startswith("litequeue."):
        if error.type in litequeue.__all__:
            module = "litequeue"
        elif error.type in _PRIVATE_ERRORS:
            module = _PRIVATE_ERRORS[error.type].__module__
    return f"{module}.{error.type}"


def _local(instant: datetime | None) -> datetime | None:
    if instant is None or settings.USE_TZ:
        return instant
    return instant.astimezone(timezone.get_default_timezone()).replace(tzinfo=None)
