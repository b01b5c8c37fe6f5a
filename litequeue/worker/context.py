"""What a handler can ask of, and tell, its own job."""

import inspect
import os
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property, partial
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeVar, overload

from litequeue.model import checks, clock, text
from litequeue.model.checks import Duration
from litequeue.model.errors import Interrupted, InvalidType, InvalidValue, JobFailed
from litequeue.model.values import ErrorInfo, Progress
from litequeue.system.forks import on_fork
from litequeue.system.threads import in_thread, in_thread_to_the_end

if TYPE_CHECKING:
    from litequeue.api.job import Job
    from litequeue.api.task import Task
    from litequeue.model.jobs import Claim
    from litequeue.worker.workflows.step import Spawn, Step
    from litequeue.worker.workflows.workflow import Find, Workflow

A = TypeVar("A")
P = ParamSpec("P")
T = TypeVar("T")


# All that `current_job()` needs from whatever runs the job.


class Channel(Protocol):
    """One attempt's line to its worker. Any of the handler's threads may use it."""

    @property
    def claim(self) -> "Claim": ...

    @property
    def worker(self) -> int: ...

    @property
    def interrupted(self) -> bool:
        """Only for the handler to read. Once it has found it true, its return is no success."""

    @property
    def interruption(self) -> str:
        """Why it is `interrupted`, as a sentence."""

    @property
    def is_last_attempt(self) -> bool: ...

    @property
    def on_event_loop(self) -> bool:
        """Whether the caller is on the event loop that the worker's async handlers share."""

    def note_return(self) -> ErrorInfo | None:
        """For a framework whose own code runs on after the function that it wraps has returned.

        Raises if that return is no success, as the job has reached a wait or seen its interruption.
        Gives the job's error if its timeout has finished it already.
        """

    def fatal_error(self, error: BaseException) -> ErrorInfo | None:
        """What the job would be dead of if its handler raised this now, or None."""

    def sleep(self, seconds: float) -> None:
        """Returns early if the attempt is interrupted."""

    def report(self, progress: Progress) -> None: ...

    def log(self, level: str, message: str) -> None:
        """Adds a line to the job's log, without blocking. `level` is a name, such as "INFO"."""

    def awaiting(
        self, location: str, job: int
    ) -> AbstractContextManager[Callable[[], object] | None]:
        """Gives up the attempt's slot while it blocks on a job. See `BlockedHandlers.awaiting`."""

    def raise_if_told_to_stop(self) -> None:
        """Ends a wait for another job, which a worker that interrupts its jobs would not start."""

    def workflow(self) -> "Workflow": ...

    def complete(self, connection: object, value: object) -> None: ...


#: The channel of the job that this code runs in.
current_channel: ContextVar[Channel | None] = ContextVar("litequeue_job", default=None)
#: The step that this code runs in.
current_step: "ContextVar[Step | None]" = ContextVar("litequeue_step", default=None)

on_fork(after_in_child=partial(current_channel.set, None))  # It has no claims.


# The calls with which a handler spawns children, and waits without holding a thread.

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


def current_job() -> "CurrentJob":
    """The job that this code runs in.

    Outside one it is inert: `id` is None, spawns and waits raise, and all else works.
    """
    channel = current_channel.get()
    return CurrentJob() if channel is None else _RunningJob(channel)


class CurrentJob(WorkflowCalls):
    """A handler's view of its job. It may be passed to the handler's own threads."""

    id: int | None = None
    attempt: int = 1
    """Counts from 1."""
    scheduled_for: datetime | None = None
    """When the job was first due. For a schedule's run, that is its slot."""
    task: str | None = None
    """The name under which the job is stored."""

    @cached_property
    def meta(self) -> dict[str, Any]:
        """What `using(meta=)` and `on_enqueue` stored with the job. Changes are not saved."""
        return self._meta()

    @property
    def is_last_attempt(self) -> bool:
        """Whether a failure now would leave no retry."""
        return False

    @property
    def interrupted(self) -> bool:
        """Whether the job was cancelled, timed out or told to stop.

        Once the handler has read it as true, the attempt counts as interrupted even if it returns.
        """
        return False

    def raise_if_interrupted(self) -> None:
        """Raises `Interrupted`, which says whether it was a cancel, a timeout or a stop."""

    def sleep(self, duration: Duration) -> None:
        """Sleeps, but raises `Interrupted` as soon as the job is interrupted."""
        self._sleep(checks.duration("duration", duration) / clock.SECOND)
        self.raise_if_interrupted()

    async def asleep(self, duration: Duration) -> None:
        """`sleep` for an async handler."""
        import asyncio

        until = clock.awake() + checks.duration("duration", duration) / clock.SECOND
        try:
            while not self.interrupted:
                left = until - clock.awake()
                await asyncio.sleep(min(max(left, 0), self._longest_nap()))
                if clock.awake() >= until:
                    break
        except asyncio.CancelledError:
            self.raise_if_interrupted()
            raise
        self.raise_if_interrupted()

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Reports progress. It never blocks, and is stored about ten times a second at most."""
        checks.number("done", done, 0, checks.INT64)
        if total is not None:
            checks.number("total", total, 0, checks.INT64)
        if not isinstance(message, str | None):
            raise checks.wrong_type("message", "a string", message)
        self._report(
            Progress(
                _plain(done), total and _plain(total), message and text.storable(message, 1000)
            )
        )

    def step(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls `fn`, commits its result and gives the stored copy. Later runs skip the call.

        The result is typed by the return hint of `fn`. If it cannot be stored, the job is dead. An
        error is recorded once the handler goes on from it. A name may succeed once in a run.
        """
        name, fn = checks.name("A step's name", name), checks.function("A step's fn", fn)
        if workflow := self._workflow:
            return workflow.step(name, fn, args, kwargs, sys._getframe(1)).call()  # type: ignore[no-any-return]
        return refuse_awaitable(name, fn(*args, **kwargs))

    @overload
    async def astep(
        self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def astep(
        self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    async def astep(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`step` for an async handler."""
        name, fn = checks.name("A step's name", name), checks.function("A step's fn", fn)
        if workflow := self._workflow:
            return await workflow.step(name, fn, args, kwargs, sys._getframe(1)).acall()
        value = fn(*args, **kwargs)
        while inspect.isawaitable(value):
            value = await value
        return value

    def forget(self, name: str) -> None:
        """Drops the record of a step or spawn, so that the next call under that name is made."""
        checks.name("A step's name", name)
        if workflow := self._workflow:
            workflow.forget(name)

    async def aforget(self, name: str) -> None:
        """`forget` for an async handler."""
        await in_thread_to_the_end(self.forget, name)

    def checkpoint(self, value: object) -> None:
        """Commits one value in place of the last, even if the job has been interrupted."""
        if workflow := self._workflow:
            workflow.checkpoint(value)()

    async def acheckpoint(self, value: object) -> None:
        """`checkpoint` for an async handler."""
        if workflow := self._workflow:
            await in_thread_to_the_end(workflow.checkpoint(value))

    @overload
    def last_checkpoint(self, type: type[T]) -> T | None: ...
    @overload
    def last_checkpoint(self, type: Any) -> Any: ...
    def last_checkpoint(self, type: Any) -> Any:
        """The value of the job's last `checkpoint`, as this type, or None."""
        workflow = self._workflow
        return workflow.last_checkpoint(type) if workflow else None

    @overload
    async def alast_checkpoint(self, type: type[T]) -> T | None: ...
    @overload
    async def alast_checkpoint(self, type: Any) -> Any: ...
    async def alast_checkpoint(self, type: Any) -> Any:
        """`last_checkpoint` for an async handler."""
        return await in_thread(self.last_checkpoint, type)

    @property
    def idempotency_key(self) -> str:
        """Text that is the same in every attempt of this job, or of this step, and in no other."""
        workflow = self._workflow
        return workflow.idempotency_key() if workflow else os.urandom(16).hex()

    def complete(self, connection: object, result: object = None) -> None:
        """Marks the job succeeded inside the open transaction of `connection`.

        Whatever else that transaction writes then happens exactly once. Raises if this attempt
        has lost the job, or has seen its interruption. If the transaction is not committed, the
        attempt counts as failed.
        """

    def _meta(self) -> dict[str, Any]:
        return {}

    def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def _longest_nap(self) -> float:
        return float("inf")

    def _report(self, progress: Progress) -> None:
        pass


def _plain(number: float) -> float:
    """Strips a subclass, such as NumPy's float, which JSON would refuse."""
    return int(number) if isinstance(number, int) else float(number)


class _RunningJob(CurrentJob):
    def __init__(self, channel: Channel) -> None:
        self._channel, claim = channel, channel.claim
        self.id, self.attempt, self.task = claim.id, claim.attempt, claim.lane.task
        first = claim.first_due_at
        self.scheduled_for = clock.to_datetime(claim.due_at if first is None else first)

    @property
    def interrupted(self) -> bool:
        return self._channel.interrupted

    def raise_if_interrupted(self) -> None:
        if self._channel.interrupted:
            raise Interrupted(self._channel.interruption)

    @property
    def is_last_attempt(self) -> bool:
        return self._channel.is_last_attempt

    def _meta(self) -> dict[str, Any]:
        from litequeue.model import options  # Importing litequeue loads no other library.

        return options.decode_meta(self._channel.claim.meta)

    def complete(self, connection: object, result: object = None) -> None:
        self._channel.complete(connection, result)

    @cached_property
    def _workflow(self) -> "Workflow":  # type: ignore[override]
        return self._channel.workflow()

    def _sleep(self, seconds: float) -> None:
        self._channel.sleep(seconds)

    def _longest_nap(self) -> float:
        # The worker cancels a handler on its own event loop. On any other, we have to look.
        return float("inf") if self._channel.on_event_loop else 0.05

    def _report(self, progress: Progress) -> None:
        self._channel.report(progress)
