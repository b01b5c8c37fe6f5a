"""The pipes whose end tells the watchdogs of `process_tree.py` that this process has died.

A forked copy of this process would keep the watchdogs waiting after our death. So it closes its
copies of the pipes. This module is imported early, as a fork that waits for a late import has
already run the `before` hooks, and would then release a lock that it never took.
"""

import os
import threading

from litequeue.system.forks import on_fork

#: Held so that no fork comes between the making of a pipe and its listing.
no_forks = threading.RLock()
open_ends: set[int] = set()


def _in_child() -> None:
    global no_forks
    no_forks = threading.RLock()
    while open_ends:
        os.close(open_ends.pop())


on_fork(
    before=lambda: no_forks.acquire(),
    after_in_parent=lambda: no_forks.release(),
    after_in_child=_in_child,
)
