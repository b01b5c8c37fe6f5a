"""Calls a handler with its stored arguments, and makes sure that the call has run its body."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, suppress
from types import AsyncGeneratorType, CodeType, GeneratorType
from typing import Any, Self

from litequeue.model.errors import InvalidArguments, InvalidType
from litequeue.worker.running import outcomes
from litequeue.worker.running.attempt import LiveAttempt
from litequeue.worker.running.outcomes import CannotRun, NeedsNewerCode

_GENERATORS = (GeneratorType, AsyncGeneratorType)


def call(attempt: LiveAttempt) -> Any:
    claim, handler = attempt.claim, attempt.handler
    if claim.may_be_newer and (part := handler.codec.unknown_part(claim.arguments)):
        raise NeedsNewerCode(
            f"It has {part}, which a worker's {handler.name!r} lacks. It waits for a newer "
            "worker, until an hour after it was enqueued."
        )
    try:
        args, kwargs = handler.codec.decode_arguments(claim.arguments, claim.call_note)
    except InvalidArguments as error:
        raise CannotRun(str(error)) from error
    return handler.function(*args, **kwargs)


class BodyRequired:
    """Middleware may swallow a handler's error, but no job succeeds that could not be run.

    Enter this outside the middleware, and its `watch` inside. That also lets the middleware see a
    handler that has stopped at a wait as one that has returned.
    """

    _refusal: CannotRun | None = None

    def __enter__(self) -> Self:
        return self

    def watch(self, attempt: LiveAttempt) -> ExitStack:
        stack = ExitStack()
        stack.push(functools.partial(self._note, attempt))
        return stack

    def _note(
        self, attempt: LiveAttempt, kind: object, error: BaseException | None, traceback: object
    ) -> bool:
        if isinstance(error, CannotRun):
            self._refusal = error
        return error is not None and outcomes.waits_despite(attempt, error)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._refusal and kind is None:
            raise self._refusal


class OnlyForCoroutines(AbstractAsyncContextManager[Any]):
    """Async middleware that serves async code, and is not entered for a job that has none."""

    def __init__(self, wrapper: AbstractAsyncContextManager[Any]) -> None:
        self._wrapper = wrapper

    async def __aenter__(self) -> Any:
        return await self._wrapper.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._wrapper.__aexit__(*error)


async def within(wrappers: Iterable[Any], call: Callable[[], Any], attempt: LiveAttempt) -> Any:
    """Awaits what `call` gives, inside context managers of either kind."""
    import asyncio

    attempt.task_id = id(asyncio.current_task())
    with BodyRequired() as required:
        async with AsyncExitStack() as stack:
            for wrapper in wrappers:
                if hasattr(wrapper, "__aenter__"):
                    await stack.enter_async_context(wrapper)
                else:
                    stack.enter_context(wrapper)
            with required.watch(attempt):
                value = call()
                # An async decorator may itself give the coroutine of the function that it wraps.
                while value is not None and inspect.isawaitable(value):
                    value = await value
                return returned(attempt, value)


def returned(attempt: LiveAttempt, value: object) -> object:
    """Takes the handler's value. An interruption from now on is too late to undo its work."""
    _refuse_generator(attempt, value)
    attempt.returned = True
    return value


def _refuse_generator(attempt: LiveAttempt, value: object) -> None:
    """Refuses the generator of a task that a decorator hid from the check at its declaration."""
    if type(value) in _GENERATORS:
        code = getattr(value, "gi_code", None) or getattr(value, "ag_code", None)
        if any(code is each for each in _codes_behind(attempt.handler.function, depth=8)):
            message = (
                f"Task {attempt.handler.name!r} is a generator, whose body a call does not run. "
                "Make the task a function that loops over it."
            )
            raise CannotRun(message) from InvalidType(message)


def _codes_behind(function: Any, depth: int) -> Iterator[CodeType]:
    """The code of a callable, and of the functions that it wraps."""
    if code := getattr(function, "__code__", None):
        yield code
    inner = [getattr(function, "__wrapped__", None)]
    if isinstance(function, functools.partial):
        inner.append(function.func)
    elif not inspect.isroutine(function):
        inner.append(type(function).__call__)
    elif getattr(code, "co_flags", 0) & inspect.CO_VARARGS:
        # A wrapper without `functools.wraps` has the function only in its closure.
        for cell in getattr(function, "__closure__", None) or ():
            with suppress(ValueError):  # The cell is empty.
                inner.append(cell.cell_contents)
    for each in filter(callable, inner if depth else ()):
        yield from _codes_behind(each, depth - 1)
