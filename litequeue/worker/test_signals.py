"""Named moments in a worker's life, at which a test can count, wait or force a race.

A listener runs in the worker's own thread, which stands still meanwhile. Only tests add any.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Signal:
    def __init__(self) -> None:
        self._listeners: list[Callable[..., object]] = []

    def send(self, *values: object) -> None:
        for listener in self._listeners.copy():
            listener(*values)

    @contextmanager
    def connected(self, listener: Callable[..., object]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)


#: The loop has been through its chores. Gives the `Loop`.
round_ended = Signal()
#: Inside a turn's transaction, before the claim. Gives the attempts.
jobs_picked = Signal()
#: After a turn's commit, before any pool has its jobs. Gives the attempts.
turn_committed = Signal()
#: The worker looks idle, and is about to make sure.
checking_idle = Signal()
#: Another worker's jobs are about to be taken back. Gives that worker's id.
recovering = Signal()
