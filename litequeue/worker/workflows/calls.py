"""The calls with which a handler spawns children, and waits without holding a thread."""

import inspect
import sys
from collections.abc import Coroutine, Iterable
from datetime import datetime
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, overload

from litequeue.model import checks
from litequeue.model.errors import InvalidType, InvalidValue, JobFailed
from litequeue.model.jobs.backoff import Duration

if TYPE_CHECKING:
    from litequeue.api.job import Job
    from litequeue.api.task import Task
    from litequeue.worker.workflows.step import Spawn
    from litequeue.worker.workflows.workflow import Find, Workflow

P = ParamSpec("P")
A = TypeVar("A")
T = TypeVar("T")

#: The arguments of one child.
Call = tuple[tuple[Any, ...], dict[str, Any]]


def refuse_awaitable(step: str, value: T) -> T:
    # The full test takes as long as a short step, so it is only for the types that could pass it.
    if (hasattr(type(value), "__await__") or type(value) is GeneratorType) and inspect.isawaitable(
        value
    ):
        if inspect.iscoroutine(value):
            value.close()
        raise InvalidType(f"Step {step!r} is async. Use `await current_job().astep(...)`.")
    return value


def _timeout(timeout: Duration | None) -> int | None:
    return None if timeout is None else checks.duration("timeout", timeout)


class WorkflowCalls:
    """A part of `CurrentJob`. A wait raises `Suspended`, and the job later runs from the top."""

    #: None outside a job.
    _workflow: "Workflow | None" = None

    def _in_job(self, call: str) -> "Workflow":
        if workflow := self._workflow:
            return workflow
        raise InvalidValue(
            f"current_job().{call}() works only inside a job, and this function was called "
            "directly. Enqueue the task, and in a test call lq.run_due()."
        )

    def _spawn(self, name: str, task: object, args: Any, kwargs: Any) -> "Spawn":
        workflow, name = self._in_job("spawn"), checks.name("A spawn's name", name)
        return workflow.spawn(name, task, args, kwargs, None, sys._getframe(2))

    def _spawn_all(self, name: str, task: object, items: Iterable[Any]) -> "Spawn":
        workflow, name = self._in_job("spawn_all"), checks.name("A spawn's name", name)
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise checks.wrong_type("items", "a list with each child's argument", items)
        return workflow.spawn(name, task, (), {}, items, sys._getframe(2))

    def _gather(self, jobs: Any, return_errors: bool, timeout: Duration | None) -> "Find":
        flag = checks.flag("return_errors", return_errors)
        return self._in_job("gather").gather(jobs, flag, _timeout(timeout))

    def _suspend(self, name: str, until: Duration | datetime) -> "Find":
        workflow, name = self._in_job("suspend"), checks.name("A suspend's name", name)
        if isinstance(until, datetime):
            return workflow.suspend(name, None, checks.instant("until", until))
        return workflow.suspend(name, checks.duration("until", until), None)

    def _receive(self, name: str, kind: object, timeout: Duration | None) -> "Find":
        workflow = self._in_job("receive")
        return workflow.receive(checks.name("A message's name", name), kind, _timeout(timeout))

    def _wait(self, find: "Find") -> Any:
        return self._in_job("wait").wait(find)

    async def _await(self, find: "Find") -> Any:
        return await self._in_job("wait").await_(find)

    @overload
    def spawn(
        self,
        name: str,
        task: "Task[P, Coroutine[Any, Any, T]]",
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> "Job[T]": ...
    @overload
    def spawn(
        self, name: str, task: "Task[P, T]", /, *args: P.args, **kwargs: P.kwargs
    ) -> "Job[T]": ...
    def spawn(self, name: str, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Enqueues a child exactly once, however often the handler runs.

        The child takes this job's namespace and `meta`. `task` may carry `using` options.
        """
        return self._spawn(name, task, args, kwargs).call()[0]

    @overload
    async def aspawn(
        self,
        name: str,
        task: "Task[P, Coroutine[Any, Any, T]]",
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> "Job[T]": ...
    @overload
    async def aspawn(
        self, name: str, task: "Task[P, T]", /, *args: P.args, **kwargs: P.kwargs
    ) -> "Job[T]": ...
    async def aspawn(self, name: str, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`spawn` for an async handler."""
        return (await self._spawn(name, task, args, kwargs).acall())[0]

    @overload
    def spawn_all(
        self, name: str, task: "Task[[A], Coroutine[Any, Any, T]]", items: Iterable[A]
    ) -> "list[Job[T]]": ...
    @overload
    def spawn_all(self, name: str, task: "Task[[A], T]", items: Iterable[A]) -> "list[Job[T]]": ...
    def spawn_all(self, name: str, task: Any, items: Iterable[Any]) -> Any:
        """Spawns a child for each item, as its one argument, in one transaction.

        A later run that has the same items in another order gets the children in its own order.
        """
        return self._spawn_all(name, task, items).call()

    @overload
    async def aspawn_all(
        self, name: str, task: "Task[[A], Coroutine[Any, Any, T]]", items: Iterable[A]
    ) -> "list[Job[T]]": ...
    @overload
    async def aspawn_all(
        self, name: str, task: "Task[[A], T]", items: Iterable[A]
    ) -> "list[Job[T]]": ...
    async def aspawn_all(self, name: str, task: Any, items: Iterable[Any]) -> Any:
        """`spawn_all` for an async handler."""
        return await self._spawn_all(name, task, items).acall()

    @overload
    def gather(
        self,
        jobs: "Job[T]",
        *,
        return_errors: Literal[False] = False,
        timeout: Duration | None = None,
    ) -> T: ...
    @overload
    def gather(
        self, jobs: "Job[T]", *, return_errors: bool, timeout: Duration | None = None
    ) -> T | JobFailed: ...
    @overload
    def gather(
        self,
        jobs: "Iterable[Job[T]]",
        *,
        return_errors: Literal[False] = False,
        timeout: Duration | None = None,
    ) -> list[T]: ...
    @overload
    def gather(
        self, jobs: "Iterable[Job[T]]", *, return_errors: bool, timeout: Duration | None = None
    ) -> list[T | JobFailed]: ...
    def gather(
        self, jobs: Any, *, return_errors: bool = False, timeout: Duration | None = None
    ) -> Any:
        """Waits until the jobs have all finished, and gives their results in order.

        One that is dead, cancelled, deleted or held behind a dead one raises `JobFailed`, and one
        whose result was not stored a `LiteQueueError`. With `return_errors`, that error is in its
        place. Raises a `TimeoutError` after `timeout`.
        """
        return self._wait(self._gather(jobs, return_errors, timeout))

    @overload
    async def agather(
        self,
        jobs: "Job[T]",
        *,
        return_errors: Literal[False] = False,
        timeout: Duration | None = None,
    ) -> T: ...
    @overload
    async def agather(
        self, jobs: "Job[T]", *, return_errors: bool, timeout: Duration | None = None
    ) -> T | JobFailed: ...
    @overload
    async def agather(
        self,
        jobs: "Iterable[Job[T]]",
        *,
        return_errors: Literal[False] = False,
        timeout: Duration | None = None,
    ) -> list[T]: ...
    @overload
    async def agather(
        self, jobs: "Iterable[Job[T]]", *, return_errors: bool, timeout: Duration | None = None
    ) -> list[T | JobFailed]: ...
    async def agather(
        self, jobs: Any, *, return_errors: bool = False, timeout: Duration | None = None
    ) -> Any:
        """`gather` for an async handler."""
        return await self._await(self._gather(jobs, return_errors, timeout))

    def suspend(self, name: str, until: Duration | datetime) -> None:
        """Waits until an instant, or for a duration from when this call is first reached."""
        self._wait(self._suspend(name, until))

    async def asuspend(self, name: str, until: Duration | datetime) -> None:
        """`suspend` for an async handler."""
        await self._await(self._suspend(name, until))

    @overload
    def receive(self, name: str, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    def receive(self, name: str, type: Any, *, timeout: Duration | None = None) -> Any: ...
    def receive(self, name: str, type: Any, *, timeout: Duration | None = None) -> Any:
        """Waits for the oldest untaken message of this name that fits `type`. See `Job.send`.

        Raises a `TimeoutError` after `timeout`, and then takes no message.
        """
        return self._wait(self._receive(name, type, timeout))

    @overload
    async def areceive(self, name: str, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def areceive(self, name: str, type: Any, *, timeout: Duration | None = None) -> Any: ...
    async def areceive(self, name: str, type: Any, *, timeout: Duration | None = None) -> Any:
        """`receive` for an async handler."""
        return await self._await(self._receive(name, type, timeout))
