"""Finds the transactions of Django's that a handler has open around a wait or a step.

It imports nothing of Django's, so it serves any `LiteQueue`, and costs others nothing.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any

from litequeue.store.engine.borrowed import has_begun

# Those of the caller of `run_due`, such as a `TestCase`, which are not the job's.
_callers: ContextVar[Mapping[Any, int] | None] = ContextVar("litequeue_callers", default=None)

_NO_WRITES = ("SELECT", "SAVEPOINT", "RELEASE", "ROLLBACK")


def note_callers() -> None:
    """Call before an attempt that runs in its caller's thread, in the attempt's context."""
    _callers.set(_depths())


def is_callers(connection: Any) -> bool:
    """Whether the caller of `run_due` has a transaction on it. Ask before the handler runs."""
    if connection.in_atomic_block:
        return True
    is_manual = connection.connection is not None and not connection.autocommit
    return is_manual and _callers.get() is not None


def open_alias() -> str | None:
    """The alias of a database on which the handler has a transaction open in this thread."""
    callers = _callers.get() or {}
    own = (each.alias for each, depth in _depths().items() if depth > callers.get(each, 0))
    return next(own, None)


async def aopen_alias() -> str | None:
    """`open_alias` for the thread that runs an async handler's queries, if it has one."""
    to_async: Any = getattr(sys.modules.get("asgiref.sync"), "SyncToAsync", None)
    context = to_async and to_async.thread_sensitive_context.get(None)
    if context is None or context not in to_async.context_to_thread_executor:
        return None
    return await to_async(open_alias)()  # type: ignore[no-any-return]


def can_roll_back(connection: Any) -> bool:
    """Whether it is inside an `atomic` block of the handler's, whose commit calls `on_commit`."""
    in_block = getattr(connection, "in_atomic_block", False)
    return bool(
        in_block and connection.commit_on_exit and not (_callers.get() or {}).get(connection)
    )


def noting_writes(note: Callable[[Any], object]) -> AbstractContextManager[object]:
    """While entered, gives `note` each connection that writes in a block which is open already."""
    stack = ExitStack()
    for connection in filter(can_roll_back, _depths()):
        stack.enter_context(connection.execute_wrapper(partial(_execute, note)))
    return stack


def _execute(
    note: Callable[[Any], object], execute: Any, sql: object, values: Any, many: bool, context: Any
) -> Any:
    if not str(sql).lstrip().upper().startswith(_NO_WRITES):
        note(context["connection"])
    return execute(sql, values, many, context)


def _depths() -> dict[Any, int]:
    """For each of this thread's connections, how many transactions deep it is."""
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    # Its `settings` are there once it has been used. Before that, Django may not be configured.
    if connections is None or "settings" not in vars(connections):
        return {}
    return {
        each: len(each.atomic_blocks) or int(has_begun(each))
        for each in connections.all(initialized_only=True)
    }
