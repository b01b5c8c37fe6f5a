"""What a handler can ask of, and tell, its own job."""

import inspect
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import cached_property
from typing import Any, ParamSpec, TypeVar, overload

from litequeue.model import checks, clock, text
from litequeue.model.errors import Interrupted, InvalidType
from litequeue.model.jobs.backoff import Duration
from litequeue.model.values import Progress
from litequeue.system.threads import in_thread
from litequeue.worker.running.channel import Channel, Step, current_channel, current_step
from litequeue.worker.workflows.calls import Workflow, WorkflowCalls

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
        """Whether the job was cancelled, timed out or told to stop."""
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
        """Calls `fn` and commits its result. A later attempt gets that result without the call.

        The result is typed by the return hint of `fn`, and raises `InvalidArguments` if it cannot
        be stored. A name may be used once in a run of the handler.
        """
        step = self._begin_step(name, fn)
        if step and not step.is_new and step.load():
            return step.result  # type: ignore[no-any-return]
        outside = current_step.set((self.id, name))
        try:
            value = fn(*args, **kwargs)
        finally:
            current_step.reset(outside)
        if inspect.isawaitable(value):
            if inspect.iscoroutine(value):
                value.close()
            raise InvalidType(f"Step {name!r} is async. Use `await current_job().astep(...)`.")
        if step:
            step.save(value)
        return value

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
        step = self._begin_step(name, fn)
        if step and not step.is_new and await in_thread(step.load):
            return step.result
        outside = current_step.set((self.id, name))
        try:
            value = fn(*args, **kwargs)
            while inspect.isawaitable(value):
                value = await value
        finally:
            current_step.reset(outside)
        if step:
            await in_thread(step.save, value)
        return value

    def complete(self, connection: object, result: object = None) -> None:
        """Marks the job succeeded inside the open transaction of `connection`.

        Whatever else that transaction writes then happens exactly once. Raises if this attempt
        has lost the job. If the transaction is not committed, the attempt counts as failed.
        """

    def _begin_step(self, name: str, fn: Callable[..., Any]) -> Step | None:
        return self._step(checks.name("A step's name", name), checks.function("A step's fn", fn))

    def _step(self, name: str, fn: Callable[..., Any]) -> Step | None:
        return None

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

    def _step(self, name: str, fn: Callable[..., Any]) -> Step:
        return self._channel.step(name, fn)

    def _workflow(self, call: str) -> Workflow:
        return self._channel.workflow()

    def _sleep(self, seconds: float) -> None:
        self._channel.sleep(seconds)

    def _longest_nap(self) -> float:
        # The worker cancels a handler on its own event loop. On any other, we have to look.
        return float("inf") if self._channel.on_event_loop else 0.05

    def _report(self, progress: Progress) -> None:
        self._channel.report(progress)
