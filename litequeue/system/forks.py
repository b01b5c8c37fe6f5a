"""Calls functions around a fork, whether Python makes it or uWSGI does."""

# Its own hook must be older than that of `importing`, and so run later. Or a fork would hold its
# lock while it waits for an import that makes a logger.
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Hook = Callable[[], object]

_child_hooks: list[Hook] = []


def on_fork(
    *, before: Hook = lambda: None, after_in_parent: Hook = lambda: None, after_in_child: Hook
) -> None:
    """As `os.register_at_fork`. If a fork skips `before`, the child calls that first."""
    prepared = False

    def prepare() -> None:
        nonlocal prepared
        before()
        prepared = True

    def in_parent() -> None:
        nonlocal prepared
        prepared = False
        after_in_parent()

    def in_child() -> None:
        nonlocal prepared
        if not prepared:
            before()
        prepared = False
        after_in_child()

    _child_hooks.append(in_child)
    if sys.platform != "win32":
        os.register_at_fork(before=prepare, after_in_parent=in_parent, after_in_child=in_child)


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


# uWSGI loads the application in its master process, and then forks in C whenever it needs another
# web process. It gives no warning, and does not even take the GIL, so a child would hang if a
# thread of ours had that. So the master must always be fit to fork: we start no thread in it, and
# keep no connection open between calls.

_uwsgi: Any = sys.modules.get("uwsgi")
_imported_by = os.getpid()
#: What each of uWSGI's web processes calls once it is forked, by whose call it is.
after_uwsgi_forks: dict[object, Hook] = {}


def in_uwsgi_master() -> bool:
    """Whether uWSGI may fork this process at any moment."""
    if not hasattr(_uwsgi, "worker_id") or os.getpid() != _imported_by:
        return False
    return not (_uwsgi.worker_id() or _uwsgi.mule_id() or _uwsgi.i_am_the_spooler())


class _UwsgiModule(ModuleType):
    """uWSGI calls the one `post_fork_hook` in its module's dictionary, and that must stay ours.

    Applications and `uwsgidecorators` assign to that name, so this keeps theirs beside it.
    """

    their_hook: Hook

    @property
    def post_fork_hook(self) -> Hook:
        return self.their_hook

    @post_fork_hook.setter
    def post_fork_hook(self, hook: Hook) -> None:
        self.their_hook = hook


def _after_uwsgi_fork() -> None:
    if os.getpid() != _imported_by:  # Without --master, the first process goes on to serve too.
        for hook in _child_hooks:
            hook()
    try:
        if theirs := getattr(_uwsgi, "their_hook", None):
            theirs()
    finally:
        for hook in list(after_uwsgi_forks.values()) if _uwsgi.worker_id() else ():
            hook()


if in_uwsgi_master():
    if hasattr(_uwsgi, "post_fork_hook"):
        _uwsgi.their_hook = _uwsgi.post_fork_hook
    _uwsgi.post_fork_hook = _after_uwsgi_fork
    _uwsgi.__class__ = _UwsgiModule
