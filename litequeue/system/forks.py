"""Calls functions around a fork, on the systems that have one."""

# Its own hook must be older than that of `importing`, and so run later. Or a fork would hold its
# lock while it waits for an import that makes a logger.
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


def on_fork(**hooks: Callable[[], object]) -> None:
    """Takes `before`, `after_in_parent` and `after_in_child`, as `os.register_at_fork` does."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


class ClosedInChild(Generic[T]):
    """Lists what a forked child must not keep open, and has the child `close` its copies.

    Make one only in a module that is imported early. A fork that waits for a late import has
    already run the `before` hooks, and would then release a lock that it never took.
    """

    def __init__(self, close: Callable[[T], None]) -> None:
        #: Hold it from opening something until that is listed, so that no fork comes between.
        self.no_forks = threading.RLock()
        self.listed: set[T] = set()
        self._close = close
        on_fork(
            before=lambda: self.no_forks.acquire(),
            after_in_parent=lambda: self.no_forks.release(),
            after_in_child=self._in_child,
        )

    def _in_child(self) -> None:
        self.no_forks = threading.RLock()
        while self.listed:
            self._close(self.listed.pop())


#: Held during a late import, and a fork waits for it. Otherwise the child would inherit a module
#: that is locked by a thread which it lacks, and wait forever to import it. This hook is our
#: oldest, so it runs last, and a thread that imports inside a transaction can still end that.
importing = threading.RLock()
on_fork(
    before=importing.acquire, after_in_parent=importing.release, after_in_child=importing.release
)

#: The pipes whose end tells the watchdogs of child processes that this one has died. A forked copy
#: of it would keep them waiting. They are listed here as the code that makes them is imported late.
pipes = ClosedInChild[int](os.close)
