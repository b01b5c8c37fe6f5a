"""Which attempt the calling code runs in.

`import litequeue` loads this module, so it imports no library, and nothing else of the worker.
"""

import inspect
from contextvars import ContextVar
from functools import partial
from types import GeneratorType
from typing import TYPE_CHECKING, TypeVar

from litequeue.model.errors import InvalidType
from litequeue.system.forks import on_fork

if TYPE_CHECKING:
    from litequeue.worker.attempts.attempt import LiveAttempt

T = TypeVar("T")

#: None outside a job.
current_attempt: "ContextVar[LiveAttempt | None]" = ContextVar("litequeue_job", default=None)

on_fork(after_in_child=partial(current_attempt.set, None))  # A forked process has no claims.


def refuse_awaitable(step: str, value: T) -> T:
    """Checks what a plain step has returned, in a job or outside one."""
    # The full test takes as long as a short step, so it is only for the types that could pass it.
    if (hasattr(type(value), "__await__") or type(value) is GeneratorType) and inspect.isawaitable(
        value
    ):
        if inspect.iscoroutine(value):
            value.close()
        raise InvalidType(f"Step {step!r} is async. Use `await current_job().astep(...)`.")
    return value
