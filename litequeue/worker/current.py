"""What a handler can ask of, and tell, its own job."""

import inspect
import os
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from litequeue.model import checks, clock, text
from litequeue.model.backoff import Duration
from litequeue.model.codec import Codec
from litequeue.model.errors import Interrupted, InvalidType, InvalidValue
from litequeue.model.values import Progress

if TYPE_CHECKING:
    from litequeue.worker.run import Run
    from litequeue.worker.runner import Runner

P = ParamSpec("P")
T = TypeVar("T")

current: "ContextVar[tuple[Run, Runner] | None]" = ContextVar("litequeue_job", default=None)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(current.set, None))  # A child has no claims.


def current_job() -> "CurrentJob":
    """The job that this code runs in. Outside one it is inert: `id` is None, and all else works."""
    running = current.get()
    return CurrentJob() if running is None else _RunningJob(*running)


class CurrentJob:
    """A handler's view of its job. It may be passed to the handler's own threads."""

    id: int | None = None
    attempt: int = 1
    """Counts from 1."""
    scheduled_for: datetime | None = None
    """When the job was first due. For a schedule's run, that is its slot."""

    @property
    def interrupted(self) -> bool:
        """Whether the job was cancelled, timed out or told to stop."""
        return False

    def raise_if_interrupted(self) -> None:
        if self.interrupted:
            raise Interrupted(f"Job {self.id} was cancelled, timed out or told to stop.")

    def sleep(self, duration: Duration) -> None:
        """Sleeps, but raises `Interrupted` as soon as the job is interrupted."""
        self._sleep(checks.duration("duration", duration) / clock.SECOND)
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
        be stored. A name may be used once per attempt.
        """
        name, codec = self._begin_step(name, fn)
        if (stored := self._load_step(name)) is not None:
            return codec.decode_result(stored)  # type: ignore[no-any-return]
        value = fn(*args, **kwargs)
        if inspect.iscoroutine(value):
            value.close()
            raise InvalidType(f"Step {name!r} is async. Use `await current_job().astep(...)`.")
        self._save_step(name, codec, value)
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
        import asyncio

        name, codec = self._begin_step(name, fn)
        if (stored := await asyncio.to_thread(self._load_step, name)) is not None:
            return codec.decode_result(stored)
        value = fn(*args, **kwargs)
        if inspect.isawaitable(value):
            value = await value
        await asyncio.to_thread(self._save_step, name, codec, value)
        return value

    def complete(self, connection: object, result: object = None) -> None:
        """Marks the job succeeded inside the open transaction of `connection`.

        Whatever else that transaction writes then happens exactly once. Raises if this attempt
        has lost the job. If the transaction is not committed, the attempt counts as failed.
        """

    def _begin_step(self, name: str, fn: Callable[..., Any]) -> tuple[str, Codec]:
        name = checks.name("A step's name", name)
        return name, Codec(checks.function("A step's fn", fn), name)

    def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def _report(self, progress: Progress) -> None:
        pass

    def _load_step(self, name: str) -> str | None:
        return None

    def _save_step(self, name: str, codec: Codec, value: object) -> None:
        pass


def _plain(number: float) -> float:
    """Strips a subclass, such as NumPy's float, which JSON would refuse."""
    return int(number) if isinstance(number, int) else float(number)


class _RunningJob(CurrentJob):
    def __init__(self, run: "Run", runner: "Runner") -> None:
        self._run, self._runner = run, runner
        claim = run.claim
        self.id, self.attempt = claim.id, claim.attempt
        first = claim.first_due_at
        self.scheduled_for = clock.to_datetime(claim.due_at if first is None else first)

    @property
    def interrupted(self) -> bool:
        return self._run.interrupted

    def complete(self, connection: object, result: object = None) -> None:
        self._runner.complete(self._run, connection, result)

    def _begin_step(self, name: str, fn: Callable[..., Any]) -> tuple[str, Codec]:
        name, _ = super()._begin_step(name, fn)
        if name in self._run.steps:
            raise InvalidValue(
                f"Step {name!r} was already used in this attempt. Give each step its own name, "
                "with the loop's index if it is in a loop."
            )
        self._run.steps.add(name)
        return name, Codec(fn, name, self._runner.max_payload)

    def _sleep(self, seconds: float) -> None:
        self._run.sleep(seconds)

    def _report(self, progress: Progress) -> None:
        self._run.progress = progress
        self._runner.progressed.add(self._run)

    def _load_step(self, name: str) -> str | None:
        return self._runner.load_step(self._run, name)

    def _save_step(self, name: str, codec: Codec, value: object) -> None:
        self._runner.save_step(self._run, name, codec.encode_result(value))
