"""What a handler can ask of, and tell, its own job.

Arguments are checked here, and the worker does the rest. `import litequeue` loads this module, so
whatever needs another library is imported only inside a job, where the worker has loaded it.
"""

import inspect
import os
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, overload

from litequeue.model import checks, clock, text
from litequeue.model.checks import Duration
from litequeue.model.errors import InvalidValue, JobFailed
from litequeue.model.values import Progress
from litequeue.system.threads import in_thread, in_thread_to_the_end
from litequeue.worker.context import current_attempt, refuse_awaitable

if TYPE_CHECKING:
    from litequeue.api.handles import Job
    from litequeue.api.task import Task
    from litequeue.system.sessions import Program
    from litequeue.worker.attempts.attempt import LiveAttempt
    from litequeue.worker.workflows.workflow import BegunWait, Workflow

A = TypeVar("A")
P = ParamSpec("P")
T = TypeVar("T")


def current_job() -> "CurrentJob":
    """The job that this code runs in.

    Outside one it is inert: `id` is None, spawns and waits raise, and all else works.
    """
    return CurrentJob(current_attempt.get())


def workflow_of(attempt: "LiveAttempt") -> "Workflow":
    from litequeue.worker.workflows.workflow import Workflow

    return Workflow(attempt)


def wait_for_program(program: "Program") -> None:
    """For the crontab runner: returns once it has exited, or the job has seen an interruption."""
    if attempt := current_attempt.get():
        attempt.wait_for(program, attempt.see_interruption)
    else:
        for seconds in program.naps_while_running():
            time.sleep(seconds)


class CurrentJob:
    """A handler's view of its job. It may be passed to the handler's own threads."""

    id: int | None = None
    attempt: int = 1
    """Counts from 1."""
    scheduled_for: datetime | None = None
    """When the job was first due. For a schedule's run, that is its slot."""
    task: str | None = None
    """The name under which the job is stored."""

    def __init__(self, live: "LiveAttempt | None" = None) -> None:
        self._live = live
        if live is not None:
            claim = live.claim
            self.id, self.attempt, self.task = claim.id, claim.attempt, claim.lane.task
            first = claim.first_due_at
            self.scheduled_for = clock.to_datetime(claim.due_at if first is None else first)

    @cached_property
    def meta(self) -> dict[str, Any]:
        """What `using(meta=)` and `on_enqueue` stored with the job. Changes are not saved."""
        if self._live is None:
            return {}
        from litequeue.model.options import decode_meta

        return decode_meta(self._live.claim.meta)

    @property
    def is_last_attempt(self) -> bool:
        """Whether a failure now would leave no retry."""
        return self._live is not None and self._live.is_last

    @property
    def interrupted(self) -> bool:
        """Whether the job was cancelled, timed out, told to stop or paused.

        Once the handler has read it as true, the attempt counts as interrupted even if it returns.
        """
        return self._live is not None and self._live.see_interruption()

    def raise_if_interrupted(self) -> None:
        """Raises `Interrupted`, whose `reason` is "cancel", "timeout", "stop" or "pause"."""
        if self._live and self._live.see_interruption():
            self._live.raise_interrupted()

    def sleep(self, duration: Duration) -> None:
        """Sleeps, but raises `Interrupted` as soon as the job is interrupted."""
        seconds = checks.duration("duration", duration) / clock.SECOND
        if self._live is None:
            time.sleep(seconds)
        else:
            from litequeue.worker.running import executor

            executor.sleep(self._live, seconds)
        self.raise_if_interrupted()

    async def asleep(self, duration: Duration) -> None:
        """`sleep` for an async handler."""
        import asyncio

        until = clock.awake() + checks.duration("duration", duration) / clock.SECOND
        # The worker cancels a handler on its own event loop. On any other, we have to look.
        must_look = self._live is not None and not self._live.worker.on_event_loop
        longest_nap = 0.05 if must_look else float("inf")
        try:
            while not self.interrupted:
                left = until - clock.awake()
                await asyncio.sleep(min(max(left, 0), longest_nap))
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
        if self._live:
            message = message and text.storable(message, 1000)
            self._live.report(Progress(_plain(done), total and _plain(total), message))

    def run_command(
        self,
        args: Sequence[str | os.PathLike[str]],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        input: str | bytes | None = None,
        on_line: Callable[[str], object] | None = None,
    ) -> str:
        """Runs a program, logs its output with the job, and returns the last 64 KiB of that.

        Raises `CalledProcessError` unless it exits with 0. If the job is interrupted, this ends the
        program and all in its session, and raises `Interrupted`. They end with the worker too.
        """
        from litequeue.worker.running.commands import CommandRun

        return CommandRun(self._live, args, cwd, env, input, on_line).call()

    async def arun_command(
        self,
        args: Sequence[str | os.PathLike[str]],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        input: str | bytes | None = None,
        on_line: Callable[[str], object] | None = None,
    ) -> str:
        """`run_command` for an async handler. Cancelling it ends the program too."""
        from litequeue.worker.running.commands import CommandRun

        return await CommandRun(self._live, args, cwd, env, input, on_line).acall()

    # Steps and checkpoints.

    @cached_property
    def _workflow(self) -> "Workflow | None":
        return None if self._live is None else workflow_of(self._live)

    def _in_job(self, call: str) -> "Workflow":
        if workflow := self._workflow:
            return workflow
        raise InvalidValue(
            f"current_job().{call}() works only inside a job, and this function was called "
            "directly. Enqueue the task, and in a test call lq.run_due()."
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
            workflow.run.forget(name)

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

    @overload
    def last_result(self, type: type[T]) -> T | None: ...
    @overload
    def last_result(self, type: Any) -> Any: ...
    def last_result(self, type: Any) -> Any:
        """The result of the latest success of this job's schedule, as this type, or None."""
        workflow = self._workflow
        return workflow.last_result(type) if workflow else None

    @overload
    async def alast_result(self, type: type[T]) -> T | None: ...
    @overload
    async def alast_result(self, type: Any) -> Any: ...
    async def alast_result(self, type: Any) -> Any:
        """`last_result` for an async handler."""
        return await in_thread(self.last_result, type)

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
        if self._live:
            from litequeue.worker.running import executor

            executor.complete(self._live, connection, result)

    # Spawns.

    def _spawn(
        self, name: str, task: object, args: Any, kwargs: Any, items: Iterable[Any] | None = None
    ) -> "Callable[[], list[Job[Any]]]":
        """Begins a spawn where the handler calls, and returns the part that blocks."""
        workflow = self._in_job("spawn" if items is None else "spawn_all")
        from litequeue.api.task import Spawner

        name = checks.name("A spawn's name", name)
        workflow.check_going_on("spawn")
        spawner = Spawner.of(task)
        spawner.check(workflow.run.db.location, many=items is not None)
        spawn = workflow.spawn(name, spawner.enqueue, args, kwargs, sys._getframe(2), items)
        return lambda: spawner.jobs(spawn.call())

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
        return self._spawn(name, task, args, kwargs)()[0]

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
        return (await in_thread_to_the_end(self._spawn(name, task, args, kwargs)))[0]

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
        return self._spawn(name, task, (), {}, _items(items))()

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
        spawn = self._spawn(name, task, (), {}, _items(items))
        return await in_thread_to_the_end(spawn)

    # Waits. One that is not over raises `Suspended`, and the job later runs from the top.

    def _gather(self, jobs: Any, return_errors: bool, timeout: Duration | None) -> "BegunWait":
        flag = checks.flag("return_errors", return_errors)
        return self._in_job("gather").gather(jobs, flag, _timeout(timeout))

    def _suspend(self, name: str, until: Duration | datetime) -> "BegunWait":
        workflow, name = self._in_job("suspend"), checks.name("A suspend's name", name)
        if isinstance(until, datetime):
            return workflow.suspend(name, None, checks.instant("until", until))
        return workflow.suspend(name, checks.duration("until", until), None)

    def _receive(self, name: str, kind: object, timeout: Duration | None) -> "BegunWait":
        workflow = self._in_job("receive")
        return workflow.receive(checks.name("A message's name", name), kind, _timeout(timeout))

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
        return self._gather(jobs, return_errors, timeout).call()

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
        return await self._gather(jobs, return_errors, timeout).acall()

    def suspend(self, name: str, until: Duration | datetime) -> None:
        """Waits until an instant, or for a duration from when this call is first reached."""
        self._suspend(name, until).call()

    async def asuspend(self, name: str, until: Duration | datetime) -> None:
        """`suspend` for an async handler."""
        await self._suspend(name, until).acall()

    @overload
    def receive(self, name: str, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    def receive(self, name: str, type: Any, *, timeout: Duration | None = None) -> Any: ...
    def receive(self, name: str, type: Any, *, timeout: Duration | None = None) -> Any:
        """Waits for the oldest untaken message of this name that fits `type`. See `Job.send`.

        Raises a `TimeoutError` after `timeout`, and then takes no message.
        """
        return self._receive(name, type, timeout).call()

    @overload
    async def areceive(self, name: str, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def areceive(self, name: str, type: Any, *, timeout: Duration | None = None) -> Any: ...
    async def areceive(self, name: str, type: Any, *, timeout: Duration | None = None) -> Any:
        """`receive` for an async handler."""
        return await self._receive(name, type, timeout).acall()


def _items(items: Iterable[A]) -> Iterable[A]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise checks.wrong_type("items", "a list with each child's argument", items)
    return items


def _timeout(timeout: Duration | None) -> int | None:
    return None if timeout is None else checks.duration("timeout", timeout)


def _plain(number: float) -> float:
    """Strips a subclass, such as NumPy's float, which JSON would refuse."""
    return int(number) if isinstance(number, int) else float(number)
