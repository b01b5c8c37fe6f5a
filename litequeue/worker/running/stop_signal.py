"""Tells a job's failure from the effect of a signal that was sent to the whole process group.

Ctrl-C at a terminal, and systemd's SIGTERM, also reach the subprocesses that jobs wait on. Those
die, and their jobs fail, for no fault of their own.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from litequeue.model import clock
from litequeue.system.forks import on_fork
from litequeue.system.signals import children_ended

# The signal reaches all at once, but a subprocess may act on it before our main thread does.
_LAG, _NAP = 0.05, 0.005


class StopSignal:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._watching = self.arrived = False
        self._ended_before: object = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Meanwhile a signal handler sets `arrived`."""
        self.note_ended_subprocesses()
        self._watching = True
        try:
            yield
        finally:
            self.reset()

    def note_ended_subprocesses(self) -> None:
        """Call it if it `has_unnoted_subprocesses`. Those from before a signal explain nothing."""
        ended = children_ended()
        if not self.arrived:
            self._ended_before = ended

    @property
    def has_unnoted_subprocesses(self) -> bool:
        return self._may_explain() and not self.arrived

    def explains_failure(self) -> bool:
        """Whether the signal has come, and a subprocess has ended since just before it."""
        if not self._may_explain():
            return False
        for seconds in self._naps():
            time.sleep(seconds)
        return self.arrived

    async def aexplains_failure(self) -> bool:
        """The same, without holding up the other jobs on the event loop."""
        import asyncio

        if not self._may_explain():
            return False
        with suppress(asyncio.CancelledError):  # The failure must still be recorded.
            for seconds in self._naps():
                await asyncio.sleep(seconds)
        return self.arrived

    def _may_explain(self) -> bool:
        return self._watching and children_ended() != self._ended_before

    def _naps(self) -> Iterator[float]:
        give_up_at = clock.awake() + _LAG
        while not self.arrived and clock.awake() < give_up_at:
            yield _NAP


stop_signal = StopSignal()

on_fork(after_in_child=stop_signal.reset)
