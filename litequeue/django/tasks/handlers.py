"""Makes each of Django's tasks one of ours, under its own name, and sends Django's signals."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import msgspec
from asgiref.sync import sync_to_async
from django.utils import timezone

from litequeue.api.task import Task
from litequeue.django.attempts import claimed_job
from litequeue.django.project_queue import lq
from litequeue.django.tasks import framework
from litequeue.django.tasks.framework import base, signals
from litequeue.model.codec.calls import Codec
from litequeue.model.codec.signature import signature_of
from litequeue.model.errors import Interrupted
from litequeue.model.options import Options
from litequeue.model.outline import TaskOutline
from litequeue.model.values import ErrorInfo
from litequeue.worker.context import current_attempt
from litequeue.worker.running import executor, outcomes

# Not a workflow's wait, or Ctrl-C.
_FAILURES = (Exception, Interrupted, SystemExit, asyncio.CancelledError)


@dataclass(frozen=True, slots=True)
class Declared:
    theirs: Any
    ours: Task[[list[Any], dict[str, Any]], Any]
    options: dict[str, Any]
    #: The back end's class, which sends the signals.
    sender: type


_declared: dict[str, Declared] = {}
_declaring = threading.RLock()


def declare(task: Any, options: dict[str, Any], sender: type) -> Declared:
    name = task.module_path
    if (known := _declared.get(name)) and known.theirs.func is task.func:
        return known
    with _declaring:
        if known := _declared.get(name):  # Its module was loaded again.
            _declared[name] = replace(known, theirs=task)
            return _declared[name]
        handler = _handler(name, task.func)
        ours = lq.task(handler, name=name, **options)
        _declared[name] = Declared(task, ours, options, sender)
        registry = lq._shared.registry
        codec = _Codec(handler, name, registry.max_payload)
        outline = cache(partial(_outline, task, ours._options))
        registry.handlers[name] = replace(registry.handlers[name], codec=codec, outline=outline)
        return _declared[name]


def _outline(task: Any, options: Options) -> TaskOutline:
    """With the parameters of Django's task, and not those of its handler."""
    context = [*signature_of(task.func).parameters][: int(task.takes_context)]
    options = options.using({"queue": task.queue_name, "priority": int(task.priority)})
    outline = TaskOutline.of(task.func, context, options, limited=False)
    return msgspec.structs.replace(outline, packs_call=True)


def find(name: str) -> Declared | None:
    return _declared.get(name)


def _handler(name: str, function: Callable[..., Any]) -> Any:
    # Django applies no type hints, and gives `args` and `kwargs` back as they were passed.
    def run(args: list[Any], kwargs: dict[str, Any]) -> Any:
        attempt = _Attempt(name)
        attempt.begin()
        try:
            value = attempt.checked(attempt.call(args, kwargs))
        except _FAILURES as error:
            attempt.fail(error)  # In here, as Django's logger reads the current exception.
            raise
        attempt.succeed(value)
        return value

    async def run_async(args: list[Any], kwargs: dict[str, Any]) -> Any:
        attempt = _Attempt(name)
        await sync_to_async(attempt.begin)()
        try:
            value = attempt.checked(await attempt.call(args, kwargs))
        except _FAILURES as error:
            await sync_to_async(attempt.fail)(error)
            raise
        await sync_to_async(attempt.succeed)(value)
        return value

    handler = run_async if inspect.iscoroutinefunction(function) else run
    # A child process imports a task by these. Not `functools.wraps`, as the signature is another.
    handler.__module__, handler.__qualname__ = function.__module__, function.__qualname__
    return handler


class _Attempt:
    def __init__(self, name: str) -> None:
        with _declaring:  # A worker can claim the job a moment before `declare` has returned.
            self._declared = _declared[name]
        self._result = framework.result_of(self._declared.theirs, claimed_job.get())
        self._live = current_attempt.get()
        self._given_up_with: ErrorInfo | None = None

    def _send(self, signal: Any) -> None:
        # Robust, so that a receiver's error never makes a job that has done its work run again.
        signal.send_robust(self._declared.sender, task_result=self._result)

    def begin(self) -> None:
        self._send(signals.task_started)

    def call(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        task = self._declared.theirs
        context = [base.TaskContext(task_result=self._result)] if task.takes_context else []
        return task.func(*context, *args, **kwargs)

    def checked(self, value: object) -> Any:
        stored = None if value is None else framework.as_json(value, "Return")
        self._given_up_with = executor.note_return(self._live) if self._live else None
        return stored

    def succeed(self, value: object) -> None:
        if self._given_up_with:
            self._finish_as_failed(self._given_up_with)
        else:
            self._finish(framework.Status.SUCCESSFUL, _return_value=value)

    def fail(self, error: BaseException) -> None:
        if self._live and (info := outcomes.fatal_error(self._live, error)):
            self._finish_as_failed(info)

    def _finish_as_failed(self, error: ErrorInfo) -> None:
        self._result.errors.append(framework.task_error(error))
        self._finish(framework.Status.FAILED)

    def _finish(self, status: object, **fields: object) -> None:
        framework.update(self._result, status=status, finished_at=timezone.now(), **fields)
        self._send(signals.task_finished)


class _Codec(Codec):
    def unknown_part(self, text: str) -> str | None:
        """Looks inside `args` and `kwargs`, which are the handler's only parameters."""
        with _declaring:
            task = _declared[self._name].theirs
        try:
            call = msgspec.json.decode(text, type=_Call)
            context = [None] if task.takes_context else []
            signature_of(task.func).bind_partial(*context, *call.args, **call.kwargs)
        except msgspec.DecodeError:
            pass
        except TypeError as error:
            return f"an argument ({error})"
        return None


class _Call(msgspec.Struct):
    args: list[msgspec.Raw]
    kwargs: dict[str, msgspec.Raw]
