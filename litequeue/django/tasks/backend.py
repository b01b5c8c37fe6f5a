"""The class that `TASKS` names. Django makes one for each thread, so it holds no state."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.module_loading import import_string

from litequeue.api.task import Spawner
from litequeue.api.task import Task as OurTask
from litequeue.django.project_queue import is_from_backend, lq, state
from litequeue.django.tasks import framework, handlers
from litequeue.django.tasks.framework import (
    BaseTaskBackend,
    InvalidTask,
    base,
    exceptions,
    signals,
    task_backends,
)
from litequeue.model import checks, clock
from litequeue.model.checks import Duration
from litequeue.model.errors import InvalidType, InvalidValue, JobNotFound
from litequeue.model.jobs import Claim
from litequeue.model.values import JobInfo
from litequeue.worker.workflows.step import Call, Commit

_OPTIONS = ("retries", "timeout", "process", "retention")


class _FromOptions:
    def __repr__(self) -> str:
        return "<from OPTIONS>"

    def __reduce__(self) -> str:
        return "_FROM_OPTIONS"


_FROM_OPTIONS: Any = _FromOptions()


@dataclass(frozen=True, kw_only=True)
class Task(base.Task):
    """Django's, with the options that `@task(...)` passes on."""

    retries: int = _FROM_OPTIONS
    timeout: Duration | None = _FROM_OPTIONS
    process: bool = _FROM_OPTIONS
    retention: Duration = _FROM_OPTIONS

    def __getattr__(self, name: str) -> Any:
        advice = checks.instead_of_call(name) if name == "delay" else ""
        if name == "apply_async":
            advice = (
                ". In place of Celery's apply_async, use task.using(run_after=...).enqueue(...)"
            )
        raise AttributeError(f"'Task' object has no attribute {name!r}{advice}")


class Backend(BaseTaskBackend):
    """Runs `django.tasks` as jobs of `litequeue.django.lq`."""

    task_class = Task
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        for option in self.options.keys() - _OPTIONS:
            raise ImproperlyConfigured(
                f"TASKS[{alias!r}] has the option {option!r}. It takes {', '.join(_OPTIONS)}, and "
                f"the queue's own settings go in LITEQUEUE{checks.instead_of_option(option)}."
            )

    def validate_task(self, task: Any) -> None:
        """Django calls this as it makes a task, so importing one lets a worker run it."""
        super().validate_task(task)
        self._declare(task)

    def _declare(self, task: Any) -> handlers.Declared:
        try:
            return handlers.declare(task, self._options_of(task), type(self))
        except (InvalidValue, InvalidType) as error:
            raise InvalidTask(f"{task.module_path}: {error}") from error

    def _options_of(self, task: Any) -> dict[str, Any]:
        own = {name: getattr(task, name, _FROM_OPTIONS) for name in _OPTIONS}
        given = {name: value for name, value in own.items() if value is not _FROM_OPTIONS}
        return {"retries": 0, **self.options, **given}

    def _ours(self, task: Any) -> OurTask[..., Any]:
        """Our task for one of Django's, with the options of its `using`."""
        super().validate_task(task)
        declared, options = self._declare(task), self._options_of(task)
        using = {"queue": task.queue_name, "priority": int(task.priority)}
        if (at := task.run_after) is not None:
            zone = timezone.get_default_timezone()
            using["at"] = at if timezone.is_aware(at) else timezone.make_aware(at, zone)
        if options != declared.options:  # It was declared for another entry of `TASKS`.
            using |= {"retries": options["retries"], "timeout": options.get("timeout")}
        return declared.ours.using(**using)

    def _spawner(self, task: Any) -> Spawner:
        """For `Spawner.of`."""
        return _Spawner(task, self._ours(task), type(self))

    def enqueue(self, task: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        ours, (listed, named) = self._ours(task), framework.as_json([args, kwargs])
        # The result gets the time that is stored, so that it equals the one from `get_result`.
        times: list[int] = []
        ours._when_stored = lambda tx, ids: times.append(tx.now)
        ours._announces_work = False  # Under `eager`, it must not start before the signal below.
        job = ours.enqueue(listed, named)
        enqueued_at = clock.to_datetime(times[-1]) if times else None
        if enqueued_at is None:  # An earlier run of this workflow has enqueued it.
            with suppress(JobNotFound):
                enqueued_at = job.info().enqueued_at
        result = framework.new_result(task, job.id, listed, named, enqueued_at)
        signals.task_enqueued.send(type(self), task_result=result)
        if state.on_new_work:
            state.on_new_work(None)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            job = lq.job(int(result_id)).info() if _is_id(result_id) else None
        except JobNotFound:
            job = None
        if job is None or (declared := _task_of(job)) is None:
            raise exceptions.TaskResultDoesNotExist(result_id)
        result = framework.result_of(declared.theirs, job)
        if result.backend != self.alias:
            task = framework.changed(result.task, backend=self.alias)
            framework.update(result, backend=self.alias, task=task)
        return result


class _Spawner(Spawner):
    """Spawns one of Django's tasks, and sends Django's signal for each child."""

    def __init__(self, theirs: Any, ours: OurTask[..., Any], sender: type) -> None:
        super().__init__(ours)
        self._theirs, self._sender = theirs, sender

    def enqueue(self, parent: Claim, calls: Iterable[Call], commit: Commit) -> list[int]:
        stored = [framework.as_json(call) for call in calls]
        ids = super().enqueue(parent, [(tuple(call), {}) for call in stored], commit)
        for job_id, call in zip(ids, stored, strict=True):
            result = framework.new_result(self._theirs, job_id, *call)
            # Robust, as the spawn has committed, and a later run would not get this error.
            signals.task_enqueued.send_robust(self._sender, task_result=result)
        return ids


def _is_id(result_id: object) -> bool:
    return bool(re.fullmatch("[0-9]{1,18}", str(result_id)))


def _task_of(job: JobInfo) -> handlers.Declared | None:
    """None unless the back end has enqueued the job. It imports the task's module if need be."""
    if handlers.find(job.task) is None and is_from_backend(job):
        _import_task(job.task)
    return handlers.find(job.task)


def _import_task(name: str) -> None:
    try:
        task = import_string(name)
    except ImportError:
        return
    if isinstance(task, base.Task) and handlers.find(name) is None:
        # It is declared for another back end, and was sent to ours with `using`.
        ours = [each for each in task_backends.all() if isinstance(each, Backend)]
        for backend in ours[:1]:
            backend._declare(task)


state.import_task = _import_task
