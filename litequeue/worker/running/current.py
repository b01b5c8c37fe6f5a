"""What a handler can ask of, and tell, its own job."""

import inspect
import os
import sys
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from litequeue.model import checks, clock, text
from litequeue.model.errors import Interrupted
from litequeue.model.jobs.backoff import Duration
from litequeue.model.values import Progress
from litequeue.system.threads import in_thread, in_thread_to_the_end
from litequeue.worker.running.channel import Channel, current_channel
from litequeue.worker.workflows.calls import WorkflowCalls, refuse_awaitable

if TYPE_CHECKING:
    from litequeue.worker.workflows.workflow import Workflow

P = ParamSpec("P")
T = TypeVar("T")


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
        from litequeue.model.jobs import meta  # Importing litequeue loads no other library.

        return meta.decode(self._channel.claim.meta)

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
