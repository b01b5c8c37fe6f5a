"""Runs `process=True` jobs in child processes.

In the worker, `pool` gives batches of jobs to `parent`, which watches a `process`. In that process,
`serve` runs them, with the tasks that `loader` imports. The two sides exchange `messages`.

Three things reach above the worker, and they are all named here: the `ENTRY` of a child process,
`in_child` for the API, and `set_up_makers` for frameworks. An enqueue imports this module, so it
imports none of the others.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from litequeue.model.errors import InvalidValue

if TYPE_CHECKING:
    from litequeue.store.engine.database import Database

#: Where a child process starts. Only the API can find the application's `LiteQueue`.
ENTRY = "litequeue.api.child_main:main"

#: Sets a framework up in a child process. It is called before each task's import, with the task's
#: name and a function that gives the database. It must pickle.
SetUp = Callable[[str, Callable[[], "Database"]], None]
#: Each is called with a worker's database as that worker starts.
set_up_makers: list[Callable[["Database"], SetUp]] = []


class InChild:
    """Whether this is a worker's child process, where some calls must do less than they say."""

    active = False
    #: Whether it is importing the application, which may be a script that has no guard.
    is_importing = False

    @contextmanager
    def importing(self) -> Iterator[None]:
        self.is_importing = True
        try:
            yield
        finally:
            self.is_importing = False

    def enqueue_refused(self) -> InvalidValue:
        return InvalidValue(
            "A job was enqueued while a child process imported the application, so every child "
            'would enqueue it again. Put that code under `if __name__ == "__main__":`.'
        )


in_child = InChild()
