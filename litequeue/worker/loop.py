"""Runs a worker's chores when they are due, and naps until the next one is."""

import threading
from collections.abc import Sequence
from enum import IntEnum

from litequeue.model import clock
from litequeue.model.errors import LiteQueueError
from litequeue.model.text import printable
from litequeue.system.clock import promise_reading
from litequeue.worker import test_signals
from litequeue.worker.chore import NEVER, Chore
from litequeue.worker.reporting.log import log

# Seconds before a chore that failed is tried again.
_RETRY = 0.05
#: Seconds that a nap lasts at most, even if the dispatcher is sure to be woken for any change.
LONGEST_NAP = 3.0


class Phase(IntEnum):
    """How far a worker is on its way to stopping. Each phase gives up more than the last."""

    RUNNING = 0
    DRAINING = 1
    """It fires no more schedules."""
    STOPPING = 2
    """It claims nothing, and ends once every outcome is written."""
    ABANDONING = 3
    """It records every attempt as interrupted, without waiting for the handler."""


class Control:
    """How other threads steer a worker's loop: they change something, and then set `wake`."""

    def __init__(self) -> None:
        self.phase = Phase.RUNNING
        self.wake = threading.Event()
        self._lock = threading.RLock()  # Reentrant, as a signal handler may call `stop`.

    def advance(self, phase: Phase) -> None:
        """A worker never goes back, so an earlier phase than its own changes nothing."""
        with self._lock:
            self.phase = max(self.phase, phase)
        self.wake.set()

    @property
    def stopping(self) -> bool:
        return self.phase >= Phase.STOPPING


class Failures:
    """What is going wrong in a worker's loop. No failure ends it, and each is logged once."""

    def __init__(self) -> None:
        self._messages: dict[Chore, str] = {}
        #: For each chore that failed when it last ran, the awake time of its next try.
        self.retry_at: dict[Chore, float] = {}

    def first(self, besides: Chore | None = None) -> str | None:
        """The oldest failure's message. Any thread may call it."""
        for chore, message in self._messages.copy().items():
            if chore is not besides:
                return message
        return None

    def add(self, chore: Chore, error: Exception) -> None:
        message = printable(str(error) or repr(error))
        if message not in self._messages.values():
            ours = isinstance(error, LiteQueueError)
            log.error("The worker will keep trying: %s", message, exc_info=None if ours else error)
        self._messages[chore], self.retry_at[chore] = message, clock.awake() + _RETRY

    def clear(self, chore: Chore) -> None:
        if chore in self.retry_at:
            del self._messages[chore], self.retry_at[chore]
            if not self._messages:
                log.info("The worker has recovered.")


class RaisedFailures(Failures):
    """For a loop that has a caller to raise to."""

    def add(self, chore: Chore, error: Exception) -> None:
        raise error


class Loop:
    """`chores` are in the order of a round, each with the last phase in which it runs."""

    def __init__(
        self, chores: Sequence[tuple[Chore, Phase]], control: Control, failures: Failures
    ) -> None:
        self._chores, self._control, self._failures = chores, control, failures
        #: The awake time at which the last round ended.
        self.round_ended_at = clock.awake()

    def round(self) -> None:
        """Gives each due chore one go. One that fails keeps no other from its own."""
        control, failures = self._control, self._failures
        control.wake.clear()
        for chore, last_phase in self._chores:
            if control.phase > last_phase:
                failures.clear(chore)
            elif self._due_at(chore) <= clock.awake():
                try:
                    chore.run()
                except Exception as error:
                    failures.add(chore, error)
                else:
                    failures.clear(chore)
        self.round_ended_at = clock.awake()
        test_signals.round_ended.send(self)

    def next_at(self) -> float:
        phase = self._control.phase
        times = [self._due_at(chore) for chore, last_phase in self._chores if phase <= last_phase]
        return min(times, default=NEVER)

    def nap(self) -> None:
        """Returns when a chore is due, or when another thread wakes the loop."""
        if (seconds := min(self.next_at() - clock.awake(), LONGEST_NAP)) > 0:
            promise_reading(within=max(2 * seconds, 1))
            self._control.wake.wait(max(seconds, 0.0002))

    def _due_at(self, chore: Chore) -> float:
        try:
            due_at = chore.next_at()
        except Exception as error:
            self._failures.add(chore, error)
            due_at = NEVER
        if (retry_at := self._failures.retry_at.get(chore)) is None:
            return due_at
        # One that failed runs again even if it is no longer due, to show that it works.
        return retry_at if due_at == NEVER else max(due_at, retry_at)
